#include "import/pt2/source.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "import/pt2/complex.h"
#include "import/pt2/operations.h"
#include "import/pt2/sharing.h"
#include "import/pt2/zero_points.h"
#include "support/trace.h"

namespace fusee::pt2 {
namespace {

void find_missing_ops(const Block& block, std::set<std::string>& missing) {
  for (const Operation& operation : block.operations) {
    if (!find_importer(operation.target)) missing.insert(operation.target);
    for_each_argument(operation, [&](const Argument& argument) {
      if (const auto* inner = std::get_if<std::shared_ptr<const Block>>(&argument.value))
        find_missing_ops(**inner, missing);
    });
  }
}

void refuse_what_is_missing(const Program& program) {
  std::set<std::string> missing = program.missing;
  find_missing_ops(program.main, missing);
  const bool may_decompose =
      std::ranges::any_of(missing, [](const std::string& name) { return name.starts_with("aten."); });
  require<Unsupported>(
      missing.empty(), "Fusee does not support: {}{}", fmt::join(missing, ", "),
      may_decompose ? "; the program's run_decompositions() may replace such ops, before it is saved" : "");
}

Imported import_program(const Program& program, const Signature& signature, const Example& example) {
  trace::Span span("import");
  span.describe("{} nodes", program.main.operations.size());
  const auto attempt = [&](bool trusting) {
    return import_draft({{signature.inputs()}}, example,
                        [&](Draft& draft) { Translation(program, signature, draft, trusting).run(); });
  };
  try {
    return attempt(true);
  } catch (const TracedSizesInvalid&) {
    return attempt(false);
  }
}

/// The weights that the program updates, and on which its results or other such weights depend. Only an import can
/// tell. One that fails for another reason will fail again when it is needed, and be reported then.
std::set<size_t> find_state(const Program& program) {
  std::set<size_t> state;
  for (bool more = !updated_inputs(program, Input::Kind::kWeight).empty(); more;) {
    more = false;
    try {
      const Signature signature(program, state);
      import_program(program, signature, {hints_of(signature.inputs().symbols)});
    } catch (const NeedsState& missing) {
      state.insert(missing.inputs.begin(), missing.inputs.end());
      more = !missing.inputs.empty();
    } catch (const Error&) {
      break;
    }
  }
  return state;
}

class ProgramSource final : public Source {
 public:
  explicit ProgramSource(Program program) : program_(std::move(program)), signature_(program_, find_state(program_)) {}

  const Graph& inputs() const override { return signature_.inputs(); }

  std::vector<std::string> output_names() const override { return signature_.outputs(); }

  std::vector<Buffer> buffers() const override {
    std::vector<Buffer> list;
    auto input = static_cast<int>(inputs().parameters.size() - signature_.state().size());
    auto output = static_cast<int>(signature_.outputs().size() - signature_.state().size());
    for (const size_t weight : signature_.state())
      list.push_back({input++, output++, dense_elements(program_.inputs[weight].weight.value()).value()});
    return list;
  }

  Imported import(const Example& example) const override { return import_program(program_, signature_, example); }

 private:
  Program program_;
  Signature signature_;
};

}  // namespace

bool is_archive(std::string_view bytes) { return bytes.starts_with("PK\x03\x04"); }

std::unique_ptr<const Source> open(const Bytes& file) {
  trace::Span span("list the archive");
  const Archive archive(file);
  span.close();
  Program program = read_program(archive);
  span.next("verify");
  lower_complex_numbers(program);
  refuse_what_is_missing(program);
  drop_null_zero_points(program);
  return std::make_unique<ProgramSource>(std::move(program));
}

}  // namespace fusee::pt2
