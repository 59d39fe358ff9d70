#include "import/source/source.h"

#include "graph/text.h"
#include "support/trace.h"

namespace fusee {
namespace {

class FirSource final : public Source {
 public:
  explicit FirSource(Module module) : module_(std::move(module)) {}

  const Graph& inputs() const override { return module_.main(); }

  std::vector<std::string> output_names() const override {
    std::vector<std::string> names;
    for (const Output& output : module_.main().outputs) names.push_back(output.name);
    return names;
  }

  Imported import(const Example& example) const override {
    const trace::Span span("import");
    Imported imported{module_};
    set_hints(imported.module, example.sizes);
    return imported;
  }

 private:
  Module module_;
};

}  // namespace

std::unique_ptr<const Source> fir_source(std::string_view text, std::string_view name) {
  return std::make_unique<FirSource>(parse_module(text, name));
}

void set_hints(Module& module, std::span<const int64_t> sizes) {
  for (Graph& function : module.functions) {
    for (size_t i = 0; i < std::min(function.symbols.size(), sizes.size()); ++i) function.symbols[i].hint = sizes[i];
  }
}

}  // namespace fusee
