// The interface of the importers of files: a Source is a parsed model file, which is imported for an example call.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "shape/requirement.h"
#include "support/bytes.h"
#include "support/error.h"

namespace fusee {

/// The call that a model is imported for.
struct Example {
  std::vector<int64_t> sizes;
  /// For each input its elements, or null if they are not known. It may be empty.
  std::vector<const void*> inputs;
  /// The symbols whose sizes are only guesses. The import changes one where the model needs another size.
  std::set<int> open;
};

/// The result of an import.
struct Imported {
  /// Its symbols are the source's, with the example's sizes as hints. Its parameters are the inputs, then the weights.
  Module module;
  /// Dense, but not always aligned, which no kernel needs.
  std::vector<Bytes> weights;
  /// The module is valid for the sizes that meet these, and while the inputs in `inspected` have the example's values.
  std::vector<Requirement> guards;
  std::vector<size_t> inspected;
  /// Whether a call that breaks a guard is an error, and so needs no other import.
  bool guards_are_limits = true;
};

/// A shape, a branch or a loop depends on the values of an input, and the example has none.
class NeedsValues : public Error {
 public:
  using Error::Error;
};

/// A model file. It is immutable, and may be used from many threads.
class Source {
 public:
  /// A tensor that the model itself updates. It is among the inputs, and its new values are among the outputs.
  struct Buffer {
    int input = 0;
    int output = 0;
    Bytes initial;
  };

  virtual ~Source() = default;

  /// A graph whose symbols and parameters are those that a caller gives. Its other nodes mean nothing.
  virtual const Graph& inputs() const = 0;
  virtual std::vector<std::string> output_names() const = 0;
  virtual std::vector<Buffer> buffers() const { return {}; }
  virtual Imported import(const Example& example) const = 0;
};

/// A Source for .fir text. It has no weights: its frozen parameters are inputs.
std::unique_ptr<const Source> fir_source(std::string_view text, std::string_view name);

void set_hints(Module& module, std::span<const int64_t> sizes);

}  // namespace fusee
