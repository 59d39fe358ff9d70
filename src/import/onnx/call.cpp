#include "import/onnx/call.h"

#include <algorithm>

#include "graph/infer.h"
#include "graph/scalar.h"

namespace fusee::onnx {

Value Call::operator[](size_t i) const {
  require<Unsupported>(i < count() && inputs_[i].value, "its input {} is missing, or is no tensor", i);
  return inputs_[i].value;
}

Value Call::ranked(size_t i, int least, int most) const {
  const Value x = (*this)[i];
  require<Unsupported>(x.rank() >= least && x.rank() <= most, "its input {} cannot have rank {}", i, x.rank());
  return x;
}

std::vector<Value> Call::all() const {
  std::vector<Value> values{(*this)[0]};
  for (size_t i = 1; i < count(); ++i) values.push_back((*this)[i]);
  return values;
}

const std::vector<Value>& Call::sequence(size_t i) const {
  if (i >= count() || !inputs_[i].sequence) fail<Unsupported>("its input {} is missing, or is no sequence", i);
  return *inputs_[i].sequence;
}

std::vector<Value> Call::scalars(size_t i, std::string_view name) const {
  std::optional<std::vector<Dim>> listed = attribute(name) ? dims_from(name, i) : std::nullopt;
  if (!listed && has(i)) listed = draft().known_dims((*this)[i]);
  if (!listed) return has(i) ? draft().elements((*this)[i]) : std::vector<Value>();
  std::vector<Value> values;
  for (const Dim& dim : *listed) values.push_back(size(dim));
  return values;
}

std::optional<Dim> Call::known(Value x) const {
  const std::optional<std::vector<Dim>> dims = draft().known_dims(x);
  return dims ? std::optional(dims->at(0)) : std::nullopt;
}

Integers Call::integers(size_t i) const {
  Integers values;
  for (const Dim& dim : translation_.constants().dims((*this)[i])) values.push_back(fix(dim));
  return values;
}

std::vector<double> Call::reals(size_t i) const {
  const Tensor& known = tensor(i);
  std::vector<double> values;
  for (int64_t at = 0; at < known.numel(); ++at) {
    values.push_back(std::get<double>(convert(load_scalar(known.bytes.data(), known.dtype, at), DType::kF64)));
  }
  return values;
}

std::optional<std::vector<Dim>> Call::dims_from(std::string_view name, size_t i) const {
  if (const Attribute* found = attribute(name)) return std::vector<Dim>(found->integers.begin(), found->integers.end());
  return has(i) ? std::optional(translation_.constants().dims((*this)[i])) : std::nullopt;
}

std::optional<std::vector<Dim>> Call::listed(std::string_view name, size_t i) const {
  std::optional<std::vector<Dim>> list = dims_from(name, i);
  return list && !list->empty() ? list : std::nullopt;
}

const Attribute* Call::attribute(std::string_view name) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) return nullptr;
  read_.insert(found->first);
  return found->second;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  const Attribute* found = attribute(name);
  if (!found && otherwise) return *otherwise;
  if (!found || found->integers.size() != 1) fail<Unsupported>("its attribute {} is missing, or is no integer", name);
  return found->integers[0];
}

double Call::real(std::string_view name, std::optional<double> otherwise) const {
  const Attribute* found = attribute(name);
  if (!found && otherwise) return *otherwise;
  if (!found || found->reals.size() != 1) fail<Unsupported>("its attribute {} is missing, or is no float", name);
  return found->reals[0];
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const Attribute* found = attribute(name);
  if (!found) return *choices.begin();
  const std::string_view text = found->texts.empty() ? "" : found->texts[0];
  require<Unsupported>(std::ranges::count(choices, text) > 0, "Fusee does not support {}='{}'", name, text);
  return text;
}

Integers Call::list(std::string_view name, size_t length, int64_t otherwise) const {
  constexpr int64_t kLargest = int64_t{1} << 31;
  const Attribute* found = attribute(name);
  Integers values = found && !found->integers.empty() ? found->integers : Integers(length, otherwise);
  require<Unsupported>(values.size() == length, "its attribute {} has {} values, not {}", name, values.size(), length);
  for (const int64_t value : values)
    require<Unsupported>(value > -kLargest && value < kLargest, "its attribute {} holds {}", name, value);
  return values;
}

const GraphProto& Call::graph(std::string_view name) const {
  const Attribute* found = attribute(name);
  if (!found || !found->graph) fail<Unsupported>("its attribute {} is missing, or is no graph", name);
  return *found->graph;
}

std::vector<Item> Call::run(const GraphProto& graph, std::vector<Item> arguments) const {
  return translation_.run_nested(graph, scope_, std::move(arguments));
}

std::string_view Call::unread_attribute() const {
  for (const auto& [name, given] : attributes_) {
    const bool zero = given->integers == Integers{0} || given->reals == std::vector{0.0};
    if (!zero && !read_.contains(name)) return name;
  }
  return {};
}

void Call::insist_at_most(const Dim& a, const Dim& b, const std::string& failure) const {
  // A branch that is not taken raises no error.
  if (builder().body() != kNoLoop) return require_at_most(a, b, failure);
  translation_.assumptions().insist({b - a, 1, failure});
}

Value Call::with_size(Value x, int axis, const Dim& size) const {
  const Shape& shape = x.shape();
  if (shape.at(axis) == size) return x;
  const std::vector<std::string> names = names_of(builder().symbols());
  translation_.assumptions().make_same(shape[axis], size);
  require_same(
      shape[axis], size,
      fmt::format("axis {} of {} must have the size {}", axis, to_string(x.type(), names), to_string(size, names)));
  return with_equal_size(x, axis, size);
}

/// Returns false, and does nothing, if the example tells all the sizes along the `back`th axis from the end.
bool Call::align_unknown_sizes(std::span<Value> values, int back) const {
  std::vector<Value*> sized;
  for (Value& x : values) {
    if (x.rank() >= back && x.size(-back) != 1) sized.push_back(&x);
  }
  if (std::ranges::none_of(sized, [&](const Value* x) { return is_unknown(x->size(-back)); })) return false;
  // The first value gets the size of all, and then gives that to each of the others.
  for (int round = 0; round < 2; ++round) {
    for (Value* x : sized) {
      const Dim& size = sized[0]->size(-back);
      if (x->size(-back) == size) continue;
      if (translation_.assumptions().decide_same(x->size(-back), size) == true) {
        *x = with_size(*x, x->rank() - back, size);
      } else {
        draft().broadcast_when_run(*sized[0], *x, back);
      }
    }
  }
  return true;
}

void Call::align(std::span<Value> values, int kept) const {
  const auto example = [&](const Dim& dim) { return translation_.assumptions().example(dim); };
  int rank = 0;
  for (const Value& x : values) rank = std::max(rank, x.rank());
  for (int back = kept + 1; back <= rank; ++back) {
    if (align_unknown_sizes(values, back)) continue;
    // Choose the size that the others broadcast to: one that is not 1 in the example, and a constant if possible.
    const auto priority = [&](const Dim& dim) { return std::tuple(dim != 1, example(dim) != 1, dim.is_constant()); };
    Dim common = 1;
    for (const Value& x : values) {
      if (x.rank() >= back && priority(x.size(-back)) > priority(common)) common = x.size(-back);
    }
    for (Value& x : values) {
      if (x.rank() < back || x.size(-back) == 1 || x.size(-back) == common) continue;
      const bool stretches = example(x.size(-back)) != example(common);
      if (stretches && example(x.size(-back)) != 1) translation_.assumptions().make_same(x.size(-back), common);
      require(!stretches || same(x.size(-back), 1), "the sizes {} and {} do not broadcast", example(x.size(-back)),
              example(common));
      x = with_size(x, x.rank() - back, stretches ? 1 : common);
    }
  }
}

Value Call::table(DType dtype, Integers shape, const std::function<Scalar(int64_t)>& element) const {
  constexpr int64_t kMostElements = int64_t{1} << 26;
  const int64_t count = numel(Shape(shape.begin(), shape.end())).constant();
  require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), "a size is negative");
  require<Unsupported>(count <= kMostElements, "it needs a table of {} elements, and the limit is {}", count,
                       kMostElements);
  Tensor tensor = Tensor::zeros(dtype, std::move(shape));
  for (int64_t i = 0; i < count; ++i) store_scalar(tensor.bytes.data(), dtype, i, element(i));
  return translation_.draft().weight(tensor);
}

int axis_of(int64_t axis, int rank) {
  require<Unsupported>(axis >= -rank && axis < rank, "a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

ops::Axes axes_of(const std::vector<Dim>& axes, int rank) {
  require<Unsupported>(rank <= kMaxRank, "the rank is above {}", kMaxRank);
  ops::Axes result;
  for (const Dim& given : axes) {
    const int axis = axis_of(fix(given), rank);
    require<Unsupported>(std::ranges::count(result, axis) == 0, "it names the axis {} twice", axis);
    result.push_back(axis);
  }
  return result;
}

Value scalar(Value x) {
  if (!x) return x;
  require(x.type().numel() == 1, "an input of shape {} must have one element", to_string(x.shape()));
  return reshape(x, {});
}

Value stack(std::vector<Value> values, int axis) {
  for (Value& value : values) value = ops::unsqueeze(value, axis_of(axis, value.rank() + 1));
  return concat(values, axis);
}

}  // namespace fusee::onnx
