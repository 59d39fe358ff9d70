// A compiled part of a PyTorch graph, as a Python callable that binds tensors to the program's inputs and outputs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/compiled_function.h"
#include "python/torch_api.h"
#include "python/weight_cache.h"
#include "support/trace.h"

namespace fusee::python {

/// A tensor as PyTorch sees it.
struct StridedType {
  Type type;
  std::vector<Dim> strides;
  bool operator==(const StridedType&) const = default;
};

/// How a call's arguments map to a program's symbols and inputs, and what its outputs look like.
struct Signature {
  /// An integer that may be negative is the difference of two symbols. A size from data is no part of an argument.
  enum class Part : uint8_t { kWhole, kPositive, kNegative, kFromData };

  struct Size {
    size_t argument = 0;
    Part part = Part::kWhole;
  };

  struct Input {
    size_t argument = 0;
    size_t port = 0;
    std::string name;
    StridedType layout;
    bool frozen = false;
  };

  size_t arguments = 0;
  std::vector<Size> sizes;    ///< One for each symbol.
  std::vector<Input> inputs;  ///< Only those that the program reads.
  std::vector<StridedType> outputs;
  std::optional<int> gpu;  ///< The one that holds all the tensors, unless they are on the CPU.
};

/// A program that takes and returns PyTorch tensors. Its first call sends its trace spans to the
/// listeners that were active during the compile. It may be called from many threads at once.
class CompiledRegion {
 public:
  /// Without `threads`, each call asks PyTorch. `copy_input(name, tensor, strides)` returns a plain copy with those
  /// strides.
  CompiledRegion(TorchApi torch, std::unique_ptr<CompiledFunction> function, Signature signature,
                 std::optional<int> threads, nb::object copy_input);

  /// Empties `arguments`, as AOTAutograd's boxed convention asks, so that they die with the call.
  nb::list operator()(const nb::list& arguments);

  /// Starts to reserve memory for the first call's packed weights, while Dynamo builds its guards on one core.
  void reserve() { function_->reserve(); }

  size_t prepared_count() const { return weights_.size(); }
  const std::shared_ptr<Compilation>& compilation() const { return function_->compilation(); }

 private:
  struct Call;

  /// The arguments of torch.empty_strided, and the size of its result.
  struct Allocation {
    nb::object shape;
    nb::object strides;
    int64_t bytes = 0;
  };

  static Allocation allocation(const StridedType& layout, std::span<const int64_t> sizes);
  nb::list run(const nb::list& arguments);
  /// Starts the kernels of a call with CUDA tensors, on PyTorch's stream and in memory from its allocator.
  void launch(Call& call);
  void tune(const Call& call, const Prepared* prepared);
  /// Runs a program whose sizes come from data, which allocates some outputs only after the run.
  void run_in_phases(Call& call, const Executable& executable, const Prepared* prepared, Threads threads) const;
  void bind_sizes(Call& call) const;
  void bind_inputs(Call& call) const;
  /// Binds each output that may overwrite an input in this call to that input's memory.
  void reuse_inputs(Call& call, const Program& program) const;
  void allocate_output(Call& call, size_t index, std::span<const int64_t> sizes) const;
  /// Whether this call is the last owner of large inputs, as a backward pass is of its saved tensors.
  bool should_free_inputs_early(const Call& call, const Program& program) const;
  /// Allocates the outputs now, or else returns a hook that allocates each when it is needed and frees each input after
  /// its last use.
  SegmentHook bind_outputs(Call& call, const Program& program) const;

  TorchApi torch_;
  std::unique_ptr<CompiledFunction> function_;
  std::vector<size_t> prepared_bytes_;  ///< For each input port, its size if the prepare plan reads it, and else 0.
  Signature signature_;
  std::optional<int> threads_;
  nb::object copy_input_;
  std::vector<Allocation> fixed_allocations_;  ///< Made once, if there are no symbols.
  WeightCache weights_;
  trace::Listeners first_listeners_ = trace::listeners();  ///< The GIL guards it.
};

}  // namespace fusee::python
