#include "python/compiled_region.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "python/gil.h"
#include "python/observer.h"
#include "python/overlap.h"
#include "python/profiler.h"
#include "shape/integer.h"
#include "support/error.h"

namespace fusee::python {
namespace {

bool has_type(const BorrowedTensor& tensor, const Type& type, std::span<const int64_t> sizes) {
  return tensor.on_cpu && tensor.dtype == type.dtype &&
         std::ranges::equal(tensor.shape, type.shape,
                            [&](int64_t size, const Dim& dim) { return size == dim.evaluate(sizes); });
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

/// The memory of a copy that PyTorch has just made for us. A dispatch mode may have put anything in its place.
void* memory_of_new(const TorchApi& torch, nb::handle object, const StridedType& layout,
                    std::span<const int64_t> sizes) {
  const BorrowedTensor tensor = torch.is_tensor(object) ? torch.borrow(object) : BorrowedTensor{};
  require(has_type(tensor, layout.type, sizes) && has_layout(tensor, layout, sizes),
          "Fusee's kernels need tensors in CPU memory, and this {} has none", nb::inst_name(object).c_str());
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
      prepared_bytes_(prepared_bytes(function_->executable()->program())),
      signature_(std::move(signature)),
      threads_(threads),
      copy_input_(std::move(copy_input)) {
  if (!signature_.sizes.empty()) return;
  const trace::Span span("describe outputs");
  for (const StridedType& output : signature_.outputs) fixed_allocations_.push_back(allocation(output, {}));
}

nb::list CompiledRegion::operator()(const nb::list& arguments) {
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

  bind_sizes(call);
  bind_inputs(call);
  const Threads threads{.executor = &shared_executor(), .count = threads_ ? *threads_ : torch_.thread_count()};
  std::shared_ptr<const Executable> executable = function_->executable();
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
    executable = function_->executable();
  }
  span.next("allocate outputs");
  call.arguments.clear();
  const SegmentHook hook = bind_outputs(call, executable->program());
  span.close();
  {
    const WithoutGil release;
    executable->run(call.sizes, call.inputs, prepared.get(), call.outputs, threads, hook);
    span.next("release inputs");
  }
  return std::move(call.results);
}

void CompiledRegion::tune(const Call& call, const Prepared* prepared) {
  {
    const WithoutGil release;
    measure_interruptibly(
        [&](const tune::Observer& observer) { function_->tune(call.inputs, prepared, shared_executor(), observer); });
  }
  log_store_problem(*compilation());
}

CompiledRegion::Allocation CompiledRegion::allocation(const StridedType& layout, std::span<const int64_t> sizes) {
  return {to_tuple(evaluate(layout.type.shape, sizes)), to_tuple(evaluate(layout.strides, sizes)),
          bytes_at(layout.type, sizes)};
}

void CompiledRegion::bind_sizes(Call& call) const {
  call.sizes.reserve(signature_.sizes.size());
  for (const auto [argument, part] : signature_.sizes) {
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
    if (!has_type(tensor, type, call.sizes)) {
      fail("{} must be {} on the CPU, not {}{}", input.name, describe(type.dtype, evaluate(type.shape, call.sizes)),
           describe(tensor.dtype, tensor.shape), tensor.on_cpu ? "" : " on another device");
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
      call.inputs[input.port] = memory_of_new(torch_, call.owners[input.port], input.layout, call.sizes);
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

void CompiledRegion::allocate_output(Call& call, size_t index) const {
  const StridedType& output = signature_.outputs[index];
  const auto [shape, strides, bytes] = call.sizes.empty() ? fixed_allocations_[index] : allocation(output, call.sizes);
  const nb::object tensor = torch_.allocate(output.type.dtype, shape, strides);
  call.outputs[index] = torch_.borrow(tensor).data;
  prefer_huge_pages(call.outputs[index], bytes);
  call.results[index] = tensor;
}

bool CompiledRegion::should_free_inputs_early(const Call& call, const Program& program) const {
  constexpr int64_t kLeastBytes = int64_t{8} << 20;
  if (!program.aliases.empty()) return false;  // A failure to allocate must not come after a write.
  int64_t bytes = 0;
  for (const Signature::Input& input : signature_.inputs) {
    if (Py_REFCNT(call.owners[input.port].ptr()) == 1) bytes += bytes_at(input.layout.type, call.sizes);
  }
  return bytes >= kLeastBytes;
}

SegmentHook CompiledRegion::bind_outputs(Call& call, const Program& program) const {
  call.outputs.resize(signature_.outputs.size());
  for (size_t i = 0; i < call.outputs.size(); ++i) call.results.append(nb::none());
  if (should_free_inputs_early(call, program)) {
    return [this, &call](const Segment& segment) {
      const WithGil gil;
      for (const size_t input : segment.spent_inputs) {
        if (input < call.owners.size()) call.owners[input].reset();
      }
      for (const size_t output : segment.new_outputs) allocate_output(call, output);
    };
  }
  if (!program.aliases.empty()) reuse_inputs(call, program);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (call.outputs[i] == nullptr) allocate_output(call, i);
  }
  return {};
}

}  // namespace fusee::python
