// The stand-in for libcuda: the part of CUDA's driver API that Fusee uses, with the signatures of cuda.h.
//
// All work is done before the call returns, under one lock, so streams order nothing. Unlike on a GPU, a fault is
// returned by the launch itself and leaves the context usable. docs/development/emulated-gpu.md describes what is
// checked.
#include <algorithm>
#include <cstdio>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "error.h"
#include "machine.h"

namespace emulated_gpu {

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelCall {
  void* function;
  Dim3 grid;
  Dim3 block;
  unsigned shared_bytes;
  void** parameters;
  void** extra;
  void* kernel;
  void* context;
};

namespace {

/// Owns the objects of one kind, whose addresses are their handles.
template <class T>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  void* add(std::unique_ptr<T> object) {
    void* handle = object.get();
    objects_[handle] = std::move(object);
    return handle;
  }

  T& at(const void* handle) const {
    auto found = objects_.find(handle);
    if (found == objects_.end()) fail(Status::kInvalidHandle, "invalid handle of ", kind_);
    return *found->second;
  }

  void remove(const void* handle) {
    at(handle);
    objects_.erase(handle);
  }

 private:
  const char* kind_;
  std::unordered_map<const void*, std::unique_ptr<T>> objects_;
};

struct Stream {};

struct Event {
  bool has_timing = true;
  bool recorded = false;
  double nanoseconds = 0;
};

struct GraphNode {
  Launch launch;
  std::vector<size_t> dependencies;
};

struct Graph {
  std::vector<GraphNode> nodes;
  std::unordered_map<const void*, size_t> indices;  ///< By the nodes' handles.
  /// The handles die with the graph that they were added to, though its executable copies live on.
  std::shared_ptr<bool> nodes_live = std::make_shared<bool>(true);

  size_t index_of(const void* node) const {
    auto found = indices.find(node);
    if (found == indices.end()) fail(Status::kInvalidValue, "the node is not in this graph");
    return found->second;
  }
};

using Buffers = std::unordered_map<uint64_t, std::unique_ptr<DeviceBuffer>>;

struct Driver {
  std::mutex mutex;
  bool initialized = false;
  Machine machine;
  Buffers device_buffers;
  Buffers host_buffers;
  Handles<Module> modules{"a module"};
  std::unordered_map<const void*, const Module*> kernels;
  Handles<Stream> streams{"a stream"};
  Handles<Event> events{"an event"};
  Handles<Graph> graphs{"a graph"};
  Handles<Graph> executables{"an executable graph"};
  uintptr_t graph_nodes = 0;
  uint64_t launches = 0;
  uint64_t graph_launches = 0;
  std::array<uint64_t, 4> counts_taken = {};
};

/// Never destroyed, since other libraries' destructors may still call it. Its address is the primary context.
Driver& driver() {
  static Driver& instance = *new Driver;
  return instance;
}

thread_local int context_depth = 0;

/// The message of this thread's latest failure. A plain array has no destructor, so it is valid during exit too.
thread_local Status last_status = Status::kSuccess;
thread_local std::array<char, 2048> last_message;

Status record(Status status, const char* message) {
  std::snprintf(last_message.data(), last_message.size(), "%s", message);
  return last_status = status;
}

/// What a call needs to have happened before it.
enum class Needs : uint8_t { kNothing, kInit, kContext };

template <class Body>
Status call(Needs needs, Body body) {
  Driver& d = driver();
  std::lock_guard lock(d.mutex);
  try {
    if (needs != Needs::kNothing && !d.initialized) fail(Status::kNotInitialized, "cuInit has not been called");
    if (needs == Needs::kContext && context_depth == 0)
      fail(Status::kInvalidContext, "this thread has no current context");
    body(d);
    return Status::kSuccess;
  } catch (const Error& error) {
    return record(error.status, error.what());
  } catch (const std::bad_alloc&) {
    return record(Status::kOutOfMemory, "out of memory");
  }
}

void require(bool condition, const char* problem) {
  if (!condition) fail(Status::kInvalidValue, problem);
}

void check_device(int device) {
  if (device != 0) fail(Status::kInvalidDevice, "there is no device ", device);
}

void check_stream(const Driver& d, const void* stream) {
  // 0, 1 and 2 name the default streams.
  if (reinterpret_cast<uintptr_t>(stream) > 2) d.streams.at(stream);
}

void* device_bytes(const Driver& d, uint64_t address, size_t bytes) {
  try {
    if (bytes != 0) d.machine.allocations.find(address, bytes, "a copy or fill");
  } catch (const Error& error) {
    fail(Status::kInvalidValue, error.what());
  }
  return reinterpret_cast<void*>(address);
}

void copy(void* to, const void* from, size_t bytes) {
  if (bytes != 0) std::memmove(to, from, bytes);
}

uint64_t allocate(Driver& d, Buffers& buffers, size_t bytes) {
  require(bytes != 0, "an allocation of 0 bytes");
  auto buffer = std::make_unique<DeviceBuffer>(d.machine.allocations, bytes);
  const uint64_t address = buffer->address();
  buffers[address] = std::move(buffer);
  return address;
}

const Function& kernel_at(const Driver& d, const void* handle) {
  if (!d.kernels.contains(handle)) fail(Status::kInvalidHandle, "invalid handle of a function");
  return *static_cast<const Function*>(handle);
}

/// Checks a launch, and copies the values of its parameters.
Launch prepare(const Driver& d, const KernelCall& call) {
  const Function& kernel = kernel_at(d, call.function);
  Launch launch{d.kernels.at(&kernel), &kernel, call.grid, call.block, call.shared_bytes};
  check_launch(launch);
  require(!call.extra, "the emulator takes parameters only through kernelParams");
  require(call.parameters || kernel.parameters.empty(), "kernelParams is null");
  launch.parameters.resize(kernel.parameter_bytes);
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    copy(launch.parameters.data() + kernel.parameters[i].offset, call.parameters[i], kernel.parameters[i].bytes);
  }
  return launch;
}

void run(Driver& d, const Launch& launch) {
  ++d.launches;
  run_launch(d.machine, launch);
}

/// Runs the latest node that is ready first, so that a missing dependency shows as a wrong result.
void run_graph(Driver& d, const Graph& graph) {
  std::vector<bool> done(graph.nodes.size());
  std::vector<size_t> waiting;
  for (size_t index = 0; index < graph.nodes.size(); ++index) waiting.push_back(index);
  while (!waiting.empty()) {
    const size_t index = waiting.back();
    const GraphNode& node = graph.nodes[index];
    auto missing = std::ranges::find_if(node.dependencies, [&](size_t earlier) { return !done[earlier]; });
    if (missing != node.dependencies.end()) {
      waiting.push_back(*missing);
      continue;
    }
    waiting.pop_back();
    if (!done[index]) run(d, node.launch);
    done[index] = true;
  }
}

/// A made-up time that grows with the work done, so that the tuner's choices can be repeated. It predicts nothing.
double nanoseconds(const Driver& d) {
  const Counts& counts = d.machine.counts;
  return 2000.0 * d.launches + (counts.instructions + counts.bank_conflicts) / 64.0 +
         (counts.sectors_read + counts.sectors_written) / 32.0;
}

int device_attribute(int attribute) {
  switch (attribute) {
    case 1: return 1024;        // MAX_THREADS_PER_BLOCK
    case 8: return 48 * 1024;   // MAX_SHARED_MEMORY_PER_BLOCK
    case 10: return kLanes;     // WARP_SIZE
    case 12: return 65536;      // MAX_REGISTERS_PER_BLOCK
    case 13: return 1980000;    // CLOCK_RATE, in kHz
    case 16: return 132;        // MULTIPROCESSOR_COUNT
    case 36: return 2619000;    // MEMORY_CLOCK_RATE, in kHz
    case 37: return 5120;       // GLOBAL_MEMORY_BUS_WIDTH, in bits
    case 38: return 50 << 20;   // L2_CACHE_SIZE
    case 39: return 2048;       // MAX_THREADS_PER_MULTIPROCESSOR
    case 75: return 8;          // COMPUTE_CAPABILITY_MAJOR
    case 76: return 0;          // COMPUTE_CAPABILITY_MINOR
    case 81: return 228 << 10;  // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
    case 82: return 65536;      // MAX_REGISTERS_PER_MULTIPROCESSOR
    case 106: return 32;        // MAX_BLOCKS_PER_MULTIPROCESSOR
    default: fail(Status::kInvalidValue, "unknown device attribute ", attribute);
  }
}

int function_attribute(const Function& kernel, int attribute) {
  switch (attribute) {
    case 0: return kernel.max_threads;          // MAX_THREADS_PER_BLOCK
    case 1: return kernel.static_shared_bytes;  // SHARED_SIZE_BYTES
    case 3: {                                   // LOCAL_SIZE_BYTES
      int bytes = 0;
      for (Range variable : kernel.local_variables) bytes += variable.end - variable.start;
      return bytes;
    }
    case 4: return 32;  // NUM_REGS
    default: fail(Status::kInvalidValue, "unknown function attribute ", attribute);
  }
}

/// Writes a message to the buffer that the JIT options ERROR_LOG_BUFFER and ERROR_LOG_BUFFER_SIZE_BYTES give.
void write_error_log(std::span<const int> options, void** values, const char* message) {
  const size_t buffer = std::ranges::find(options, 5) - options.begin();
  const size_t size = std::ranges::find(options, 6) - options.begin();
  if (buffer == options.size() || size == options.size()) return;
  const size_t capacity = static_cast<unsigned>(reinterpret_cast<uintptr_t>(values[size]));
  if (capacity == 0) return;
  std::snprintf(static_cast<char*>(values[buffer]), capacity, "%s", message);
  values[size] = reinterpret_cast<void*>(std::min(std::strlen(message), capacity - 1));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
#pragma GCC visibility push(default)
extern "C" {

// Devices and contexts.

Status cuInit(unsigned flags) {
  return call(Needs::kNothing, [&](Driver& d) {
    require(flags == 0, "cuInit takes no flags");
    d.initialized = true;
  });
}

Status cuGetErrorString(Status status, const char** message) {
  const char* otherwise = status == Status::kSuccess ? "no error" : "an earlier error of the emulated GPU";
  *message = status != Status::kSuccess && status == last_status ? last_message.data() : otherwise;
  return Status::kSuccess;
}

Status cuDeviceGetCount(int* count) {
  return call(Needs::kInit, [&](Driver&) { *count = 1; });
}

Status cuDeviceGet(int* device, int ordinal) {
  return call(Needs::kInit, [&](Driver&) {
    check_device(ordinal);
    *device = ordinal;
  });
}

Status cuDeviceGetName(char* name, int capacity, int device) {
  return call(Needs::kInit, [&](Driver&) {
    check_device(device);
    require(capacity > 0, "no room for the name");
    std::snprintf(name, capacity, "emulated GPU");
  });
}

Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return call(Needs::kInit, [&](Driver&) {
    check_device(device);
    *value = device_attribute(attribute);
  });
}

Status cuDevicePrimaryCtxRetain(void** context, int device) {
  return call(Needs::kInit, [&](Driver& d) {
    check_device(device);
    *context = &d;
  });
}

Status cuCtxPushCurrent_v2(void* context) {
  return call(Needs::kInit, [&](Driver& d) {
    if (context != &d) fail(Status::kInvalidContext, "invalid context");
    ++context_depth;
  });
}

Status cuCtxPopCurrent_v2(void** context) {
  return call(Needs::kContext, [&](Driver& d) {
    --context_depth;
    if (context) *context = &d;
  });
}

// Modules and launches.

Status cuModuleLoadDataEx(void** handle, const void* image, unsigned option_count, const int* options, void** values) {
  return call(Needs::kContext, [&](Driver& d) {
    require(image != nullptr, "the image is null");
    auto module = std::make_unique<Module>();
    try {
      parse_module(static_cast<const char*>(image), d.machine.allocations, *module);
    } catch (const Error& error) {
      write_error_log({options, option_count}, values, error.what());
      throw;
    }
    write_error_log({options, option_count}, values, "");
    *handle = d.modules.add(std::move(module));
  });
}

Status cuModuleGetFunction(const void** function, void* handle, const char* name) {
  return call(Needs::kContext, [&](Driver& d) {
    const Module& module = d.modules.at(handle);
    auto found = module.functions.find(std::string_view(name));
    if (found == module.functions.end() || !found->second.is_kernel || found->second.code.empty()) {
      fail(Status::kNotFound, "the module has no kernel named ", name);
    }
    *function = &found->second;
    d.kernels[*function] = &module;
  });
}

Status cuFuncGetAttribute(int* value, int attribute, void* function) {
  return call(Needs::kContext, [&](Driver& d) { *value = function_attribute(kernel_at(d, function), attribute); });
}

Status cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** parameters,
                      void** extra) {
  return call(Needs::kContext, [&](Driver& d) {
    check_stream(d, stream);
    run(d,
        prepare(d, {function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters, extra}));
  });
}

// Memory.

Status cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return call(Needs::kContext, [&](Driver& d) { *address = allocate(d, d.device_buffers, bytes); });
}

Status cuMemFree_v2(uint64_t address) {
  return call(Needs::kContext, [&](Driver& d) {
    require(address == 0 || d.device_buffers.erase(address) == 1, "the address is not from cuMemAlloc");
  });
}

Status cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return call(Needs::kContext, [&](Driver& d) {
    require(flags < 8, "unknown flags for cuMemHostAlloc");
    *pointer = reinterpret_cast<void*>(allocate(d, d.host_buffers, bytes));
  });
}

Status cuMemFreeHost(void* pointer) {
  return call(Needs::kContext, [&](Driver& d) {
    require(d.host_buffers.erase(reinterpret_cast<uint64_t>(pointer)) == 1, "the address is not from cuMemHostAlloc");
  });
}

Status cuMemHostGetDevicePointer_v2(uint64_t* address, void* pointer, unsigned flags) {
  return call(Needs::kContext, [&](Driver& d) {
    require(flags == 0, "cuMemHostGetDevicePointer takes no flags");
    device_bytes(d, reinterpret_cast<uint64_t>(pointer), 1);
    *address = reinterpret_cast<uint64_t>(pointer);
  });
}

Status cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, void* stream) {
  return call(Needs::kContext, [&](Driver& d) {
    check_stream(d, stream);
    copy(device_bytes(d, to, bytes), from, bytes);
  });
}

Status cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, void* stream) {
  return call(Needs::kContext, [&](Driver& d) {
    check_stream(d, stream);
    copy(to, device_bytes(d, from, bytes), bytes);
  });
}

Status cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void* stream) {
  return call(Needs::kContext, [&](Driver& d) {
    check_stream(d, stream);
    copy(device_bytes(d, to, bytes), device_bytes(d, from, bytes), bytes);
  });
}

Status cuMemsetD32Async(uint64_t to, unsigned value, size_t count, void* stream) {
  return call(Needs::kContext, [&](Driver& d) {
    check_stream(d, stream);
    require(to % 4 == 0, "the address of a fill is misaligned");
    require(count <= SIZE_MAX / 4, "the fill is out of bounds");
    std::fill_n(static_cast<uint32_t*>(device_bytes(d, to, 4 * count)), count, value);
  });
}

// Streams and events.

Status cuStreamCreate(void** stream, unsigned flags) {
  return call(Needs::kContext, [&](Driver& d) {
    require(flags <= 1, "unknown flags for a stream");
    *stream = d.streams.add(std::make_unique<Stream>());
  });
}

Status cuStreamDestroy_v2(void* stream) {
  return call(Needs::kInit, [&](Driver& d) { d.streams.remove(stream); });
}

Status cuStreamSynchronize(void* stream) {
  return call(Needs::kContext, [&](Driver& d) { check_stream(d, stream); });
}

Status cuStreamIsCapturing(void* stream, int* capturing) {
  return call(Needs::kContext, [&](Driver& d) {
    check_stream(d, stream);
    *capturing = 0;
  });
}

Status cuEventCreate(void** event, unsigned flags) {
  constexpr unsigned kDisableTiming = 2;
  return call(Needs::kContext,
              [&](Driver& d) { *event = d.events.add(std::make_unique<Event>(Event{!(flags & kDisableTiming)})); });
}

Status cuEventRecord(void* handle, void* stream) {
  return call(Needs::kContext, [&](Driver& d) {
    check_stream(d, stream);
    Event& event = d.events.at(handle);
    event.recorded = true;
    event.nanoseconds = nanoseconds(d);
  });
}

Status cuEventSynchronize(void* event) {
  return call(Needs::kInit, [&](Driver& d) { d.events.at(event); });
}

Status cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  return call(Needs::kInit, [&](Driver& d) {
    auto time = [&](void* handle) {
      const Event& event = d.events.at(handle);
      if (!event.recorded || !event.has_timing) fail(Status::kInvalidHandle, "the event has recorded no time");
      return event.nanoseconds;
    };
    *milliseconds = (time(end) - time(start)) / 1e6;
  });
}

Status cuEventDestroy_v2(void* event) {
  return call(Needs::kInit, [&](Driver& d) { d.events.remove(event); });
}

// Graphs.

Status cuGraphCreate(void** graph, unsigned flags) {
  return call(Needs::kInit, [&](Driver& d) {
    require(flags == 0, "cuGraphCreate takes no flags");
    *graph = d.graphs.add(std::make_unique<Graph>());
  });
}

Status cuGraphAddKernelNode_v2(void** handle, void* graph_handle, void* const* dependencies, size_t dependency_count,
                               const KernelCall* kernel_call) {
  return call(Needs::kContext, [&](Driver& d) {
    Graph& graph = d.graphs.at(graph_handle);
    GraphNode node{prepare(d, *kernel_call)};
    for (size_t i = 0; i < dependency_count; ++i) node.dependencies.push_back(graph.index_of(dependencies[i]));
    *handle = reinterpret_cast<void*>(++d.graph_nodes);
    graph.indices[*handle] = graph.nodes.size();
    graph.nodes.push_back(std::move(node));
  });
}

Status cuGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long /*flags*/) {
  return call(Needs::kContext,
              [&](Driver& d) { *executable = d.executables.add(std::make_unique<Graph>(d.graphs.at(graph))); });
}

Status cuGraphExecKernelNodeSetParams_v2(void* executable, void* node, const KernelCall* kernel_call) {
  return call(Needs::kContext, [&](Driver& d) {
    Graph& graph = d.executables.at(executable);
    require(*graph.nodes_live, "the node's graph has been destroyed");
    graph.nodes[graph.index_of(node)].launch = prepare(d, *kernel_call);
  });
}

Status cuGraphLaunch(void* executable, void* stream) {
  return call(Needs::kContext, [&](Driver& d) {
    check_stream(d, stream);
    const Graph& graph = d.executables.at(executable);
    ++d.graph_launches;
    run_graph(d, graph);
  });
}

Status cuGraphExecDestroy(void* executable) {
  return call(Needs::kInit, [&](Driver& d) { d.executables.remove(executable); });
}

Status cuGraphDestroy(void* graph) {
  return call(Needs::kInit, [&](Driver& d) {
    *d.graphs.at(graph).nodes_live = false;
    d.graphs.remove(graph);
  });
}

// The emulator's own functions.

/// Gives what has happened since the last call: the 32-byte sectors of global memory read and written, the extra
/// wavefronts that bank conflicts cost, and the launches of graphs.
void emulated_gpu_take_counts(uint64_t counts[4]) {
  call(Needs::kNothing, [&](Driver& d) {
    const Counts& all = d.machine.counts;
    const std::array totals = {all.sectors_read, all.sectors_written, all.bank_conflicts, d.graph_launches};
    for (size_t i = 0; i < totals.size(); ++i) counts[i] = totals[i] - d.counts_taken[i];
    d.counts_taken = totals;
  });
}

/// Makes a range of the caller's memory count as a device allocation. Ranges may overlap or repeat.
void emulated_gpu_register(void* start, size_t bytes) {
  const auto address = reinterpret_cast<uint64_t>(start);
  call(Needs::kNothing, [&](Driver& d) { d.machine.allocations.add({address, address + bytes}); });
}

/// Undoes one registration with this start.
void emulated_gpu_unregister(void* start) {
  call(Needs::kNothing, [&](Driver& d) { d.machine.allocations.remove(reinterpret_cast<uint64_t>(start)); });
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace emulated_gpu
