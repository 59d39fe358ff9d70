#include "python/compiled_region.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cuda/runtime/executable.h"
#include "python/gil.h"
#include "python/observer.h"
#include "python/overlap.h"
#include "python/profiler.h"
#include "shape/integer.h"
#include "support/call_log.h"
#include "support/error.h"

namespace fusee::python {
namespace {

bool is_on(const BorrowedTensor& tensor, std::optional<int> gpu) { return gpu ? tensor.gpu == gpu : tensor.on_cpu; }

std::string device_name(std::optional<int> gpu) { return gpu ? fmt::format("GPU {}", *gpu) : "the CPU"; }

bool has_type(const BorrowedTensor& tensor, const Type& type, std::span<const int64_t> sizes) {
  return tensor.dtype == type.dtype && std::ranges::equal(tensor.shape, type.shape, [&](int64_t size, const Dim& dim) {
           return size == dim.evaluate(sizes);
         });
}

/// Whether a kernel may use the memory of a tensor that has the right type.
bool has_layout(const BorrowedTensor& tensor, const StridedType& layout, std::span<const int64_t> sizes) {
  if (std::ranges::find(tensor.shape, 0) != tensor.shape.end()) return true;
  if (tensor.data == nullptr) return false;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != layout.strides[axis].evaluate(sizes)) return false;
  }
  return true;
}

int64_t bytes_at(const Type& type, std::span<const int64_t> sizes) {
  int64_t bytes = size_of(type.dtype);
  for (const Dim& size : type.shape) bytes = checked_mul(bytes, size.evaluate(sizes));
  return bytes;
}

std::string describe(std::optional<DType> dtype, std::span<const int64_t> shape) {
  const Shape dims(shape.begin(), shape.end());
  return dtype ? to_string(Type{*dtype, dims}) : "another dtype";
}

/// The memory of a tensor that PyTorch has just made for us. A dispatch mode may have put anything in its place.
void* memory_of_new(const TorchApi& torch, nb::handle object, const StridedType& layout, std::span<const int64_t> sizes,
                    std::optional<int> gpu) {
  const BorrowedTensor tensor = torch.is_tensor(object) ? torch.borrow(object) : BorrowedTensor{};
  if (!is_on(tensor, gpu) || !has_type(tensor, layout.type, sizes) || !has_layout(tensor, layout, sizes))
    fail("Fusee's kernels need tensors in {} memory, and this {} has none", gpu ? "GPU" : "CPU",
         nb::inst_name(object).c_str());
  return tensor.data;
}

/// For each input of the program, its size in bytes if the prepare plan reads it, and else 0. A frozen input that is
/// only read in place, as an embedding table is, leaves nothing to go stale.
std::vector<size_t> prepared_bytes(const Program& program) {
  std::vector<size_t> bytes(program.inputs().size());
  for (const Step& step : program.prepare.steps) {
    for (const Location& buffer : step.buffers) {
      if (buffer.space == Location::Space::kInput)
        bytes[buffer.index] = bytes_at(program.inputs()[buffer.index].type, {});
    }
  }
  return bytes;
}

}  // namespace

struct CompiledRegion::Call {
  std::vector<nb::object> arguments;
  std::vector<int64_t> sizes;
  std::vector<const void*> inputs;
  std::vector<nb::object> owners;  ///< For each port, its argument or a copy of that.
  std::vector<bool> copied;
  std::vector<Weight> weights;
  std::vector<void*> outputs;
  nb::list results;
};

CompiledRegion::CompiledRegion(TorchApi torch, std::unique_ptr<CompiledFunction> function, Signature signature,
                               std::optional<int> threads, nb::object copy_input)
    : torch_(std::move(torch)),
      function_(std::move(function)),
      prepared_bytes_(prepared_bytes(function_->first_executable()->program())),
      signature_(std::move(signature)),
      threads_(threads),
      copy_input_(std::move(copy_input)) {
  if (!signature_.sizes.empty()) return;
  const trace::Span span("describe outputs");
  for (const StridedType& output : signature_.outputs) fixed_allocations_.push_back(allocation(output, {}));
}

nb::list CompiledRegion::operator()(const nb::list& arguments) {
  const calls::Charge charge(calls::Work::kBinding);
  const bool first = !first_listeners_.empty();
  const bool profiling = torch_.is_profiling();
  if (!first && !profiling) return run(arguments);
  trace::Listeners listeners = std::exchange(first_listeners_, {});
  if (profiling) listeners.push_back(profiler_listener());
  const trace::Listening listening(listeners);
  const trace::Span span(first ? "first run" : "call");
  return run(arguments);
}

nb::list CompiledRegion::run(const nb::list& arguments) {
  trace::Span span("bind inputs");
  require(arguments.size() == signature_.arguments, "the compiled graph takes {} arguments, not {}",
          signature_.arguments, arguments.size());
  Call call;
  call.arguments.reserve(signature_.arguments);
  for (const nb::handle argument : arguments) call.arguments.push_back(nb::borrow(argument));
  if (PyList_SetSlice(arguments.ptr(), 0, PY_SSIZE_T_MAX, nullptr) != 0) throw nb::python_error();

  call.outputs.resize(signature_.outputs.size());
  for (size_t i = 0; i < call.outputs.size(); ++i) call.results.append(nb::none());
  bind_sizes(call);
  bind_inputs(call);
  if (signature_.gpu) {
    span.close();
    launch(call);
    return std::move(call.results);
  }
  const Threads threads{.executor = &shared_executor(), .count = threads_ ? *threads_ : torch_.thread_count()};
  std::shared_ptr<const Executable> executable = function_->executable_for(call.sizes);
  const int64_t cycles = call.weights.empty() ? 0 : executable->cycles(call.sizes, threads.count);
  if (!call.weights.empty()) span.next("check weights");
  const std::shared_ptr<const Prepared> prepared = weights_.get(torch_, call.weights, cycles, threads, [&] {
    const WithoutGil release;
    span.close();
    std::shared_ptr<const Prepared> made = function_->prepare(call.inputs, threads);
    span.next("watch weights");
    return made;
  });
  if (function_->wants_tuning(call.sizes)) {
    span.close();
    tune(call, prepared.get());
    executable = function_->executable_for(call.sizes);
  }
  log_store_problem(*compilation());
  span.next("allocate outputs");
  call.arguments.clear();
  if (!executable->program().run.phases.empty()) {
    span.close();
    run_in_phases(call, *executable, prepared.get(), threads);
    return std::move(call.results);
  }
  const SegmentHook hook = bind_outputs(call, executable->program());
  span.close();
  {
    const WithoutGil release;
    executable->run(call.sizes, call.inputs, prepared.get(), call.outputs, threads, hook);
    span.next("release inputs");
  }
  return std::move(call.results);
}

void CompiledRegion::run_in_phases(Call& call, const Executable& executable, const Prepared* prepared,
                                   Threads threads) const {
  if (!executable.program().aliases.empty()) reuse_inputs(call, executable.program());
  std::vector<std::optional<void*>> outputs;
  for (void* const output : call.outputs) outputs.push_back(output ? std::optional(output) : std::nullopt);
  const auto allocate = [&](size_t output, std::span<const int64_t> sizes) {
    const WithGil gil;
    allocate_output(call, output, sizes);
    return call.outputs[output];
  };
  const WithoutGil release;
  executable.run_allocating(call.sizes, call.inputs, prepared, std::move(outputs), allocate, threads);
}

void CompiledRegion::launch(Call& call) {
  const auto on_gpu = [&] {
    return std::static_pointer_cast<const cuda::Executable>(function_->executable_for(call.sizes));
  };
  const cuda::Stream stream = torch_.current_stream(*signature_.gpu);
  if (function_->wants_tuning(call.sizes) && !on_gpu()->is_captured(stream)) tune(call, nullptr);
  const std::shared_ptr<const cuda::Executable> executable = on_gpu();

  trace::Span span("allocate outputs");
  bind_outputs(call, executable->program());
  // The allocator hands this memory out again only to work that comes later on the same stream.
  nb::object workspace;
  void* memory = nullptr;
  if (const int64_t bytes = executable->workspace_bytes(call.sizes); bytes > 0) {
    workspace = torch_.allocate_on_gpu(*signature_.gpu, DType::kU8, nb::make_tuple(bytes), nb::make_tuple(1));
    memory = memory_of_new(torch_, workspace, {{DType::kU8, {bytes}}, {1}}, {}, signature_.gpu);
  }
  span.close();
  const WithoutGil release;
  const calls::Charge charge(calls::Work::kKernels);
  executable->launch(call.sizes, call.inputs, call.outputs, memory, stream);
}

void CompiledRegion::tune(const Call& call, const Prepared* prepared) {
  const WithoutGil release;
  measure_interruptibly(
      [&](const tune::Observer& observer) { function_->tune(call.inputs, prepared, shared_executor(), observer); });
}

CompiledRegion::Allocation CompiledRegion::allocation(const StridedType& layout, std::span<const int64_t> sizes) {
  return {to_tuple(evaluate(layout.type.shape, sizes)), to_tuple(evaluate(layout.strides, sizes)),
          bytes_at(layout.type, sizes)};
}

void CompiledRegion::bind_sizes(Call& call) const {
  call.sizes.reserve(signature_.sizes.size());
  for (const auto [argument, part] : signature_.sizes) {
    if (part == Signature::Part::kFromData) {
      call.sizes.push_back(function_->first_executable()->program().symbols[call.sizes.size()].hint);
      continue;
    }
    int64_t value = 0;
    require(nb::try_cast(call.arguments[argument], value) && value != INT64_MIN,
            "argument {} of the compiled graph must be an integer of magnitude below 2^63", argument);
    if (part == Signature::Part::kNegative) value = -value;
    call.sizes.push_back(part == Signature::Part::kWhole ? value : std::max<int64_t>(value, 0));
  }
}

void CompiledRegion::bind_inputs(Call& call) const {
  call.inputs.resize(prepared_bytes_.size());
  call.owners.resize(call.inputs.size());
  call.copied.resize(call.inputs.size());
  call.weights.reserve(call.inputs.size());
  for (const Signature::Input& input : signature_.inputs) {
    const nb::handle object = call.arguments[input.argument];
    const Type& type = input.layout.type;
    if (!torch_.is_tensor(object)) fail("{} must be a tensor, not {}", input.name, nb::inst_name(object).c_str());
    const bool negated = torch_.is_negated(object);
    const BorrowedTensor tensor = torch_.borrow(object);
    const bool is_here = is_on(tensor, signature_.gpu);
    if (!is_here || !has_type(tensor, type, call.sizes)) {
      fail("{} must be {} on {}, not {}{}", input.name, describe(type.dtype, evaluate(type.shape, call.sizes)),
           device_name(signature_.gpu), describe(tensor.dtype, tensor.shape), is_here ? "" : " on another device");
    }
    const bool laid_out = has_layout(tensor, input.layout, call.sizes);
    if (const size_t bytes = prepared_bytes_[input.port]; bytes > 0)
      call.weights.push_back({object, {static_cast<const std::byte*>(tensor.data), laid_out ? bytes : 0}});

    if (laid_out && !negated) {
      call.inputs[input.port] = tensor.data;
      call.owners[input.port] = nb::borrow(object);
    } else {
      call.owners[input.port] =
          copy_input_(input.name.c_str(), object, to_tuple(evaluate(input.layout.strides, call.sizes)));
      call.inputs[input.port] =
          memory_of_new(torch_, call.owners[input.port], input.layout, call.sizes, signature_.gpu);
      call.copied[input.port] = true;
    }
  }
}

void CompiledRegion::reuse_inputs(Call& call, const Program& program) const {
  std::vector<std::span<const std::byte>> ranges(call.inputs.size());
  for (const Signature::Input& input : signature_.inputs) {
    ranges[input.port] = std::span(static_cast<const std::byte*>(call.inputs[input.port]),
                                   bytes_at(program.inputs()[input.port].type, call.sizes));
  }
  const std::vector<bool> is_unaliased = find_unaliased(ranges);
  for (const auto [output, input] : program.aliases) {
    if (!is_unaliased[input] || call.copied[input]) continue;
    call.outputs[output] = torch_.borrow(call.owners[input]).data;
    call.results[output] = call.owners[input];
  }
}

void CompiledRegion::allocate_output(Call& call, size_t index, std::span<const int64_t> sizes) const {
  const StridedType& output = signature_.outputs[index];
  const auto [shape, strides, bytes] = sizes.empty() ? fixed_allocations_[index] : allocation(output, sizes);
  if (signature_.gpu) {
    const nb::object tensor = torch_.allocate_on_gpu(*signature_.gpu, output.type.dtype, shape, strides);
    call.outputs[index] = memory_of_new(torch_, tensor, output, sizes, signature_.gpu);
    call.results[index] = tensor;
    return;
  }
  const nb::object tensor = torch_.allocate(output.type.dtype, shape, strides);
  call.outputs[index] = torch_.borrow(tensor).data;
  prefer_huge_pages(call.outputs[index], bytes);
  call.results[index] = tensor;
}

bool CompiledRegion::should_free_inputs_early(const Call& call, const Program& program) const {
  constexpr int64_t kLeastBytes = int64_t{8} << 20;
  if (Target::of(program.isa).is_gpu()) return false;
  if (!program.aliases.empty()) return false;  // A failure to allocate must not come after a write.
  int64_t bytes = 0;
  for (const Signature::Input& input : signature_.inputs) {
    if (Py_REFCNT(call.owners[input.port].ptr()) == 1) bytes += bytes_at(input.layout.type, call.sizes);
  }
  return bytes >= kLeastBytes;
}

SegmentHook CompiledRegion::bind_outputs(Call& call, const Program& program) const {
  if (should_free_inputs_early(call, program)) {
    return [this, &call](const Segment& segment) {
      const WithGil gil;
      for (const size_t input : segment.spent_inputs) {
        if (input < call.owners.size()) call.owners[input].reset();
      }
      for (const size_t output : segment.new_outputs) allocate_output(call, output, call.sizes);
    };
  }
  if (!program.aliases.empty()) reuse_inputs(call, program);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (call.outputs[i] == nullptr) allocate_output(call, i, call.sizes);
  }
  return {};
}

}  // namespace fusee::python
