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

/// Adds all but the model as flags, which both `fusee` and the Python modules read.
void add_model_flags(const ModelRequest& request, std::vector<std::string>& command);

/// A model file, imported for the sizes and the values that the request gives.
struct Model {
  /// Whether the graph may depend on the values of an input.
  enum class Values : uint8_t { kAllowed, kRefused };

  explicit Model(const ModelRequest& request, Values values = Values::kAllowed);

  /// Says which inputs and sizes are used.
  void describe(std::ostream& out) const;
  Example example() const;

  CompileSettings settings;
  Bytes file;
  std::unique_ptr<const Source> source;
  Inputs inputs;
  Imported imported;
};

/// Does `work` as the span "first call", and returns its spans. With the option `trace` it also writes them to that
/// file, even if the work fails.
std::vector<trace::Event> trace_first_call(const ModelRequest& request, const std::function<void()>& work);

/// A line of a command's account of what it does.
void print(std::ostream& out, std::string_view heading, std::string_view text);

}  // namespace fusee::cli
