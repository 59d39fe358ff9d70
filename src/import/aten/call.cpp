#include "import/aten/call.h"

#include <algorithm>
#include <cmath>

#include "import/aten/sizes.h"
#include "ops/math.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

double as_double(Scalar number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

/// PyTorch's rule for a number that becomes an element. A negative integer may wrap into an unsigned type.
bool fits(Scalar number, DType dtype) {
  const double value = as_double(number);
  if (dtype == DType::kBool) return true;
  if (is_float(dtype)) return !std::isfinite(value) || std::abs(value) <= ops::largest_finite(dtype);
  const double greatest = as_double(identity(ReduceKind::kMin, dtype));
  const bool wraps = is_unsigned(dtype) && std::holds_alternative<int64_t>(number);
  return value <= greatest && value >= (wraps ? -greatest : as_double(identity(ReduceKind::kMax, dtype)));
}

int wrap_axis(int64_t axis, int rank) {
  const int count = std::max(rank, 1);
  require(axis >= -count && axis < count, "a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

}  // namespace

int Call::position(Key key) const {
  if (key.name == nullptr) return key.position;
  const std::optional<int> found = signature_.position(key.name);
  if (!found) internal_error("an entry reads an argument that its signature lacks");
  return *found;
}

template <class T>
const T& Call::get(const Argument& argument, Key key, std::string_view expected) const {
  const T* value = std::get_if<T>(&argument.value);
  if (value == nullptr) fail("'{}' is not {}", signature_.name(position(key)), expected);
  return *value;
}

int64_t Call::constant_of(const Dim& size, Key key) const {
  require(size.is_constant(), "'{}' is symbolic", signature_.name(position(key)));
  return size.constant();
}

std::optional<Scalar> Call::constant_number(Key key) const {
  const auto& value = argument(key).value;
  if (const auto* number = std::get_if<double>(&value)) return *number;
  if (const auto* truth = std::get_if<bool>(&value)) return int64_t{*truth};
  if (const auto* size = std::get_if<Dim>(&value); size && size->is_constant()) return size->constant();
  return std::nullopt;
}

bool Call::has(Key key) const {
  const bool exists = key.name ? signature_.position(key.name).has_value() : key.position < std::ssize(arguments_);
  return exists && !is<std::monostate>(key);
}

Value Call::tensor(Key key) const {
  const Value value = get<Value>(argument(key), key, "a tensor");
  require(static_cast<bool>(value), "'{}' has no value", signature_.name(position(key)));
  return value;
}

std::vector<Value> Call::tensors(Key key) const {
  std::vector<Value> values = optional_tensors(key);
  require(!values.empty() && std::ranges::all_of(values, &Value::operator bool), "it needs a list of tensors");
  return values;
}

std::vector<Value> Call::optional_tensors(Key key) const {
  std::vector<Value> values;
  for (const Argument& item : get<Argument::List>(argument(key), key, "a list")) {
    values.push_back(std::holds_alternative<std::monostate>(item.value) ? Value() : get<Value>(item, key, "tensors"));
  }
  return values;
}

Dim Call::size(Key key) const { return get<Dim>(argument(key), key, "an integer"); }

std::vector<Dim> Call::sizes(Key key) const {
  if (is<Dim>(key)) return {size(key)};
  std::vector<Dim> values;
  for (const Argument& item : get<Argument::List>(argument(key), key, "a list")) {
    values.push_back(get<Dim>(item, key, "integers"));
  }
  return values;
}

int64_t Call::integer(Key key) const { return constant_of(size(key), key); }

std::vector<int64_t> Call::integers(Key key, size_t count) const {
  std::vector<int64_t> values;
  for (const Dim& value : sizes(key)) values.push_back(constant_of(value, key));
  if (values.size() == 1) values.resize(count, values[0]);
  require(values.size() == count, "'{}' has {} values, not {}", signature_.name(position(key)), values.size(), count);
  return values;
}

double Call::number(Key key) const {
  const std::optional<Scalar> value = constant_number(key);
  if (!value) fail("'{}' is not a constant number", signature_.name(position(key)));
  return as_double(*value);
}

std::vector<double> Call::numbers(Key key) const {
  std::vector<double> values;
  for (const Argument& item : get<Argument::List>(argument(key), key, "a list")) {
    const Dim* whole = std::get_if<Dim>(&item.value);
    values.push_back(whole ? static_cast<double>(constant_of(*whole, key)) : get<double>(item, key, "numbers"));
  }
  return values;
}

bool Call::equals(Key key, double number) const {
  const std::optional<Scalar> value = constant_number(key);
  return value && as_double(*value) == number;
}

bool Call::flag(Key key) const { return has(key) && number(key) != 0; }

std::string_view Call::text(Key key) const {
  return has(key) ? get<std::string>(argument(key), key, "a string") : std::string_view();
}

DType Call::dtype(Key key, DType otherwise) const {
  return has(key) ? get<DType>(argument(key), key, "a dtype") : otherwise;
}

int Call::axis(Key key, int rank) const { return wrap_axis(integer(key), rank); }

ops::Axes Call::axes(Key key, int rank) const {
  ops::Axes axes;
  for (const Dim& given : sizes(key)) {
    const int axis = wrap_axis(constant_of(given, key), rank);
    require(std::ranges::count(axes, axis) == 0, "axis {} is given twice", axis);
    axes.push_back(axis);
  }
  return axes;
}

Value Call::operand(Key key, DType dtype) const {
  if (const std::optional<Scalar> number = constant_number(key)) return constant(builder_, dtype, *number);
  if (is<Dim>(key)) return ops::size_as(builder_, size(key), dtype);
  return cast(result() ? align(tensor(key), result()->shape) : tensor(key), dtype);
}

Value Call::checked_operand(Key key, DType dtype) const {
  if (const std::optional<Scalar> number = constant_number(key); number && !fits(*number, dtype)) {
    fail("{} overflows {}", as_double(*number), to_string(dtype));
  }
  const bool narrow = dtype == DType::kF16 || (is_integer(dtype) && size_of(dtype) < 4);
  require<Unsupported>(!narrow || !is<Dim>(key) || constant_number(key).has_value(), "a symbolic value may overflow {}",
                       to_string(dtype));
  return operand(key, dtype);
}

Value Call::bound(Key key, DType dtype) const {
  require(!is_unsigned(dtype) || is<Value>(key) || number(key) >= 0, "a bound is negative, for unsigned input");
  return checked_operand(key, dtype);
}

Value Call::seed() const {
  require(static_cast<bool>(invocation_.seed), "it is random");
  return invocation_.seed;
}

ops::Selector& Call::selector() const {
  require(invocation_.selector != nullptr, "the size of its result depends on data");
  return *invocation_.selector;
}

Invocation Call::nested(Argument::List arguments) const {
  return {.arguments = std::move(arguments), .seed = invocation_.seed, .selector = invocation_.selector};
}

const Type* Call::result(size_t index) const {
  if (index >= result_count()) return nullptr;
  const std::optional<Type>& type = invocation_.result_types[index];
  return type ? &*type : nullptr;
}

Dim Call::result_size(int axis, const Dim& computed, size_t index) const {
  const Type* type = result(index);
  if (computed.is_constant() || type == nullptr || axis >= type->rank()) return computed;
  require_same_size(builder_, computed, type->shape[axis]);
  return type->shape[axis];
}

DType Call::default_float() const { return result() && is_float(result()->dtype) ? result()->dtype : DType::kF32; }

}  // namespace fusee::aten
