// The option `shape`, for any kind of file.
#include <algorithm>
#include <map>

#include "graph/builder.h"
#include "import/source/source.h"
#include "shape/solve.h"

namespace fusee {
namespace {

using Values = std::map<int, int64_t>;  ///< By symbol.

Type substituted(Type type, const Values& fixed) {
  for (Dim& size : type.shape) {
    size = substitute(size, [&](const Atom& atom) {
      return fixed.contains(atom.id) ? std::optional<Dim>(fixed.at(atom.id)) : std::nullopt;
    });
  }
  return type;
}

Values symbols_fixed_by(const Graph& inputs, const InputShapes& shapes) {
  std::vector<GivenShape> given;
  std::set<int> symbols;
  for (const auto& [name, sizes] : shapes) {
    const auto found =
        std::ranges::find(inputs.parameters, name, [&](NodeId id) { return inputs[id].as<op::Parameter>()->name; });
    require(found != inputs.parameters.end(), "the option shape names '{}', and the model has no such input", name);
    const Type& type = inputs[*found].type;
    require(type.shape.size() == sizes.size(), "the option shape gives {} axes to the input {}, which is {}",
            sizes.size(), name, to_string(type, names_of(inputs.symbols)));
    GivenShape& entry = given.emplace_back(GivenShape{name, type.shape, sizes});
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] < 0) entry.declared[axis] = entry.actual[axis] = 1;
      add_symbols(entry.declared[axis], symbols);
    }
  }
  const std::vector<int64_t> values = solve_sizes(inputs.symbols, given).values;
  Values fixed;
  for (const int symbol : symbols) fixed[symbol] = values[symbol];
  return fixed;
}

InputShapes without_optional_inputs(InputShapes shapes, const Source& source) {
  for (const Source::OptionalInput& input : source.optional_inputs()) shapes.erase(input.name);
  return shapes;
}

/// Its symbols are the other source's. A fixed one is in no input's shape, and has its value as its hint.
class FixedSource final : public Source {
 public:
  FixedSource(std::unique_ptr<const Source> source, InputShapes shapes)
      : source_(std::move(source)),
        shapes_(std::move(shapes)),
        fixed_(symbols_fixed_by(source_->inputs(), without_optional_inputs(shapes_, *source_))) {
    const Graph& open = source_->inputs();
    std::vector<Symbol> symbols = open.symbols;
    for (const auto& [symbol, value] : fixed_) symbols[symbol].hint = value;
    Builder builder(std::move(symbols));
    for (const NodeId id : open.parameters) {
      const op::Parameter& parameter = *open[id].as<op::Parameter>();
      builder.parameter(parameter.name, substituted(parameter.type, fixed_), parameter.frozen);
    }
    inputs_ = builder.finish();
  }

  const Graph& inputs() const override { return inputs_; }
  std::vector<std::string> output_names() const override { return source_->output_names(); }
  std::vector<Buffer> buffers() const override { return source_->buffers(); }
  std::vector<std::filesystem::path> data_files() const override { return source_->data_files(); }
  bool is_adaptable() const override { return source_->is_adaptable(); }
  std::set<int> unranked_inputs() const override { return source_->unranked_inputs(); }
  std::vector<OptionalInput> optional_inputs() const override { return source_->optional_inputs(); }

  Imported import(const Example& example) const override {
    Example own = example;
    for (const auto& entry : fixed_) {
      own.fixed.insert(entry.first);
      own.open.erase(entry.first);
      own.sizes[entry.first] = entry.second;
    }
    return source_->import(own);
  }

  std::unique_ptr<const Source> adapted_to(const InputShapes& shapes) const override {
    std::unique_ptr<const Source> adapted = source_->adapted_to(shapes);
    return adapted ? std::make_unique<FixedSource>(std::move(adapted), shapes_) : nullptr;
  }

 private:
  std::unique_ptr<const Source> source_;
  InputShapes shapes_;
  Values fixed_;
  Graph inputs_;
};

}  // namespace

std::unique_ptr<const Source> with_fixed_shapes(std::unique_ptr<const Source> source, const InputShapes& shapes) {
  if (shapes.empty()) return source;
  // Refuses a bad shape of an optional input now, and not in the call that gives it.
  if (const std::unique_ptr<const Source> with_all = source->adapted_to(shapes))
    symbols_fixed_by(with_all->inputs(), shapes);
  if (std::unique_ptr<const Source> adapted = source->adapted_to(without_optional_inputs(shapes, *source)))
    source = std::move(adapted);
  return std::make_unique<FixedSource>(std::move(source), shapes);
}

}  // namespace fusee
