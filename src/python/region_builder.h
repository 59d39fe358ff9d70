// RegionBuilder, through which Python imports the ATen ops of one region, one at a time, and then compiles them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "import/aten/aliases.h"
#include "ops/control.h"
#include "python/compiled_region.h"
#include "support/options.h"

namespace fusee::python {

/// For the regions of one graph. A compilation outlives the Python object, and must not need the GIL to end.
struct Budget {
  std::shared_ptr<tune::SharedBudget> shared = std::make_shared<tune::SharedBudget>();
};

/// A tensor of a region, through all the writes to its memory.
struct TensorHandle {
  aten::Aliases::Id id = 0;
};

using TensorHandles = std::vector<TensorHandle>;

/// Builds a CompiledRegion from Python's description of ATen ops.
///
/// A size is an int or a Dim, and a type is a pair of a DType and a sequence of sizes. The builder stays usable after
/// it throws Unsupported.
class RegionBuilder {
 public:
  using Step = std::function<TensorHandles(const TensorHandles&)>;

  /// With `allows_phases`, sizes may come from data.
  explicit RegionBuilder(bool allows_phases) : allows_phases_(allows_phases) {}

  /// The value of an integer tensor with one element, as a size from data.
  Dim read_size(TensorHandle tensor, int64_t hint);
  Shape shape(TensorHandle tensor) { return read(tensor).shape(); }
  /// Makes a call raise an Error with this message unless `slack` is at least 0.
  void assert_size(nb::handle slack, const std::string& failure);
  /// An integer that each call passes.
  Dim integer(const std::string& name, int64_t hint, bool may_be_negative);
  /// A tensor that each call passes, unless nothing reads it.
  TensorHandle input(const std::string& name, nb::handle type, nb::handle strides, bool frozen);
  /// A tensor or None for each of `result_types`. Only a random op needs a seed. With `is_view`, the results share the
  /// memory of the first argument.
  nb::list apply(std::string op, nb::handle arguments, const nb::dict& keywords, nb::handle result_types,
                 std::string module, std::optional<TensorHandle> seed, bool channels_last, bool is_view);
  /// Gives `target` the values of `source`, and so changes all tensors that share its memory.
  void write(TensorHandle target, TensorHandle source) { tensors_.write(target.id, read(source)); }
  /// As ops::branch. The conditions here have one element.
  TensorHandles branch(TensorHandle condition, const Step& if_true, const Step& if_false);
  /// Replaces the states by what `body` gives, while `condition` holds for them.
  TensorHandles loop(const Step& condition, const Step& body, const TensorHandles& states);
  /// `strides` must be those of a dense order of the axes.
  void output(std::string name, TensorHandle tensor, nb::handle strides);
  /// An output whose memory order finish() chooses.
  void free_output(std::string name, TensorHandle tensor);
  /// After finish(): the axes of each free output, from outermost to innermost. For any other, none.
  const std::vector<std::vector<int>>& output_orders() const { return output_orders_; }
  /// After finish(): where that is safe, a call writes the output into the input's tensor, and returns that tensor.
  void overwrite(size_t output, const std::string& input);

  /// Ends the graph, and returns the names of the inputs that it reads.
  std::vector<std::string> finish();
  /// `positions` gives the place, among `arguments` many, of each integer and then of each input that finish() named.
  /// With `gpu`, the tensors are on that one.
  std::unique_ptr<CompiledRegion> compile(const std::vector<size_t>& positions, size_t arguments,
                                          const Options& options, std::string dump, const Budget& budget,
                                          nb::object copy_input, std::optional<int> gpu);

 private:
  Value read(TensorHandle tensor) { return tensors_.read(tensor.id); }
  ops::Values read(const TensorHandles& tensors);
  TensorHandles add(const ops::Values& values);
  aten::Argument to_argument(nb::handle object);
  aten::Argument::List to_arguments(nb::handle objects);
  Graph with_free_outputs_laid_out(Graph graph);
  void note_sizes_from_data();

  bool allows_phases_;
  Builder builder_;
  ops::Selector selector_;
  aten::Aliases tensors_;
  Module module_;
  /// Until compile(), a size's `argument` counts integers.
  Signature signature_;
  size_t integers_ = 0;
  std::vector<size_t> free_outputs_;
  std::vector<std::vector<int>> output_orders_;
  std::vector<OutputAlias> aliases_;
};

Dim to_dim(nb::handle size);

}  // namespace fusee::python
