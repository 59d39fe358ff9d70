#include "import/pt2/source.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "import/pt2/operations.h"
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

class ProgramSource final : public Source {
 public:
  explicit ProgramSource(Program program) : program_(std::move(program)), signature_(program_) {}

  const Graph& inputs() const override { return signature_.inputs(); }

  std::vector<std::string> output_names() const override { return signature_.outputs(); }

  Imported import(const Example& example) const override {
    trace::Span span("import");
    span.describe("{} nodes", program_.main.operations.size());
    const auto attempt = [&](bool trusting) {
      return import_draft({{inputs()}}, example,
                          [&](Draft& draft) { Translation(program_, signature_, draft, trusting).run(); });
    };
    try {
      return attempt(true);
    } catch (const TracedSizesInvalid&) {
      return attempt(false);
    }
  }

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
  refuse_what_is_missing(program);
  return std::make_unique<ProgramSource>(std::move(program));
}

}  // namespace fusee::pt2
