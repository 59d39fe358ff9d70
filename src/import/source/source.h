// The interface of the importers of files: a Source is a parsed model file, which is imported for an example call.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "ops/selection.h"
#include "shape/requirement.h"
#include "support/bytes.h"
#include "support/error.h"
#include "support/options.h"

namespace fusee {

/// The call that a model is imported for.
struct Example {
  std::vector<int64_t> sizes;
  /// For each input its elements, or null if they are not known. It may be empty.
  std::vector<const void*> inputs;
  /// The symbols whose sizes are only guesses. The import changes one where the model needs another size.
  std::set<int> open;
  std::set<int> fixed;  ///< The symbols to take as constants.
  /// Whether the graph may have sizes from data. Without them it is valid only for the example's values.
  bool allows_phases = true;
};

/// An input whose values an import has read.
struct Inspection {
  size_t input = 0;
  std::string cause;  ///< Names the op that needed them.
};

/// The result of an import.
struct Imported {
  /// Its symbols are the source's, with the example's sizes as hints, and then those that a call does not give.
  /// Its parameters are the inputs, then the weights.
  Module module;
  /// Dense, but not always aligned, which no kernel needs.
  std::vector<Bytes> weights;
  /// The module is valid for the sizes that meet these, and while the inputs in `inspected` have the example's values.
  std::vector<Requirement> guards;
  std::vector<Inspection> inspected;
  /// Whether a call that breaks a guard is an error, and so needs no other import.
  bool guards_are_limits = true;
};

using ops::NeedsValues;

/// A model file. It is immutable, and may be used from many threads.
class Source {
 public:
  /// A tensor that the model itself updates. It is among the inputs, and its new values are among the outputs.
  struct Buffer {
    int input = 0;
    int output = 0;
    Bytes initial;
  };

  /// An input that a call may leave out.
  struct OptionalInput {
    std::string name;
    Type type;
  };

  virtual ~Source() = default;

  /// A graph whose symbols and parameters are those that a caller gives. Its other nodes mean nothing.
  virtual const Graph& inputs() const = 0;
  virtual std::vector<std::string> output_names() const = 0;
  virtual std::vector<Buffer> buffers() const { return {}; }
  virtual Imported import(const Example& example) const = 0;
  /// The other files that it has read, relative to the folder of its own.
  virtual std::vector<std::filesystem::path> data_files() const { return {}; }

  // A file may say less of its inputs than a graph must.

  /// The inputs that have no rank. They stand as scalars, and the source cannot be imported before it is adapted.
  virtual std::set<int> unranked_inputs() const { return {}; }
  /// The inputs that have a default, and are not among inputs().
  virtual std::vector<OptionalInput> optional_inputs() const { return {}; }
  /// A source whose inputs can have these shapes, or null if no other is needed or possible. It gives a rank to inputs
  /// that lack one, has the optional inputs that are named after the others, and gives each axis its own symbol if axes
  /// of one name differ in size.
  virtual std::unique_ptr<const Source> adapted_to(const InputShapes& /*shapes*/) const { return nullptr; }
  /// False if adapted_to() is null for all shapes.
  virtual bool is_adaptable() const { return false; }
};

/// A Source for .fir text. It has no weights: its frozen parameters are inputs.
std::unique_ptr<const Source> fir_source(std::string_view text, std::string_view name);

/// The source with these sizes of its inputs as constants. Throws an Error for a shape that does not fit its input.
/// An optional input stays so, and has its sizes fixed once the source is adapted to take it.
std::unique_ptr<const Source> with_fixed_shapes(std::unique_ptr<const Source> source, const InputShapes& shapes);

void set_hints(Module& module, std::span<const int64_t> sizes);

}  // namespace fusee
