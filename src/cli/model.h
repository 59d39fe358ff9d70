// What the subcommands that take a MODEL share: importing it for the given inputs, tracing and printing.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "cli/inputs.h"
#include "compiler/compile.h"
#include "import/source/source.h"
#include "support/trace.h"
#include "tools/report/text.h"

namespace fusee::cli {

using report::count_text;

/// The arguments that every command with a MODEL takes, as they were typed.
struct ModelRequest {
  std::string model;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  std::vector<std::pair<std::string, std::string>> options;
};

/// The files that the request reads.
std::vector<std::string> files_of(const ModelRequest& request);

/// Appends the request's inputs, shapes and options to `command`, as flags that `fusee gate count` and the Python tools
/// read.
void add_model_flags(const ModelRequest& request, std::vector<std::string>& command);

/// A model file, imported for the sizes and the values that the request gives.
struct Model {
  /// Whether the graph may depend on the values of an input.
  enum class Values : uint8_t { kAllowed, kRefused };

  explicit Model(const ModelRequest& request, Values values = Values::kAllowed);

  /// Prints the inputs and sizes that are used.
  void describe(std::ostream& out) const;
  Example example() const;

  CompileSettings settings;
  Bytes file;
  std::unique_ptr<const Source> source;
  Inputs inputs;
  Imported imported;
};

/// Runs `work` inside a span named "first call", and returns all the recorded spans. With the option `trace` it also
/// writes them to that file, even if the work throws.
std::vector<trace::Event> trace_first_call(const ModelRequest& request, const std::function<void()>& work);

/// Prints one line of a command's output, with the heading in a column of its own.
void print(std::ostream& out, std::string_view heading, std::string_view text);

}  // namespace fusee::cli
