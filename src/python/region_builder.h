#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/control.h"
#include "python/compiled_region.h"
#include "support/options.h"

namespace fusee::python {

/// For the regions of one graph. A compilation outlives the Python object, and must not need the GIL to end.
struct Budget {
  std::shared_ptr<tune::SharedBudget> shared = std::make_shared<tune::SharedBudget>();
};

/// Builds a CompiledRegion from Python's description of ATen ops.
///
/// A size is an int or a Dim, and a type is a pair of a DType and a sequence of sizes. The builder stays usable after
/// it throws Unsupported.
class RegionBuilder {
 public:
  using Step = std::function<ops::Values(const ops::Values&)>;

  /// An integer that each call passes.
  Dim integer(const std::string& name, int64_t hint, bool may_be_negative);
  /// A tensor that each call passes, unless nothing reads it.
  Value input(const std::string& name, nb::handle type, nb::handle strides, bool frozen);
  /// A Value or None for each of `result_types`. Only a random op needs a seed.
  nb::list apply(std::string op, nb::handle arguments, const nb::dict& keywords, nb::handle result_types,
                 std::string module, std::optional<Value> seed);
  /// As ops::branch. The conditions here have one element.
  ops::Values branch(Value condition, const Step& if_true, const Step& if_false);
  /// Replaces the states by what `body` gives, while `condition` holds for them.
  ops::Values loop(const Step& condition, const Step& body, const ops::Values& states);
  /// `strides` must be those of a dense order of the axes.
  void output(std::string name, Value value, nb::handle strides);

  /// Ends the graph, and returns the names of the inputs that it reads.
  std::vector<std::string> finish();
  /// `positions` gives the place, among `arguments` many, of each integer and then of each input that finish() named.
  std::unique_ptr<CompiledRegion> compile(const std::vector<size_t>& positions, size_t arguments,
                                          const Options& options, std::string dump, const Budget& budget,
                                          nb::object restride);

 private:
  Builder builder_;
  Module module_;
  /// Until compile(), a size's `argument` counts integers.
  Signature signature_;
  size_t integers_ = 0;
};

Dim to_dim(nb::handle size);

}  // namespace fusee::python
