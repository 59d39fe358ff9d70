#include "import/pt2/complex_parts.h"

#include <algorithm>

#include "support/error.h"

namespace fusee::pt2 {
namespace {

bool same_sizes(const TensorInfo& a, const TensorInfo& b) {
  return std::ranges::equal(a.sizes, b.sizes, [](const Size& x, const Size& y) {
    return x.traced == y.traced && x.expression == y.expression;
  });
}

Part unary(std::string_view op, const Part& x) { return x.writer->elementwise(op, {x}); }
Part operator-(const Part& x) { return unary("neg.default", x); }
Part operator+(const Part& a, const Part& b) { return a.writer->elementwise("add.Tensor", {a, b}); }
Part operator-(const Part& a, const Part& b) { return a.writer->elementwise("sub.Tensor", {a, b}); }
Part operator*(const Part& a, const Part& b) { return a.writer->elementwise("mul.Tensor", {a, b}); }
Part operator/(const Part& a, const Part& b) { return a.writer->elementwise("div.Tensor", {a, b}); }
Part compare(std::string_view op, const Part& a, const Part& b) {
  return a.writer->elementwise(op, {a, b}, DType::kBool);
}
Part where(const Part& condition, const Part& a, const Part& b) {
  return a.writer->elementwise("where.self", {condition, a, b});
}

}  // namespace

const TensorInfo& Part::info() const { return *writer->block().info(name); }

void BlockWriter::start(std::string module, TensorInfo result) {
  module_ = std::move(module);
  result_ = std::move(result);
}

Part BlockWriter::declare(TensorInfo info) {
  info.is_complex = false;
  std::string name = fmt::format("part {}", block_.tensors.size());
  require(block_.tensors.emplace(name, std::move(info)).second, "it is corrupt: a tensor is named '{}'", name);
  return {this, {Argument::Name{std::move(name)}}};
}

void BlockWriter::append(Operation operation) {
  operation.module = module_;
  block_.operations.push_back(std::move(operation));
}

Part BlockWriter::call(std::string_view op, Argument::List arguments, const TensorInfo& result) {
  Part part = declare(result);
  append({.target = fmt::format("aten.{}", op), .arguments = std::move(arguments), .results = {part.name}});
  return part;
}

Part BlockWriter::elementwise(std::string_view op, const std::vector<Part>& operands, std::optional<DType> dtype) {
  Argument::List arguments;
  TensorInfo info = operands.back().info();
  for (const Part& operand : operands) {
    arguments.push_back(operand.name);
    if (!same_sizes(operand.info(), info)) info = result_;
  }
  // A tensor with the result's sizes may become one of its parts, whose strides decide what is a view of it.
  if (same_sizes(info, result_)) info = result_;
  info.dtype = dtype.value_or(operands.back().info().dtype);
  return call(op, std::move(arguments), info);
}

Part BlockWriter::converted(const Argument& argument) {
  const TensorInfo* given = block_.info(argument);
  TensorInfo info = given ? *given : TensorInfo{.device = result_.device};
  info.dtype = result_.dtype;
  Part part = declare(info);
  append({.target = given ? "aten._to_copy.default" : "aten.scalar_tensor.default",
          .arguments = {argument},
          .keywords = {{"dtype", {info.dtype}}},
          .results = {part.name}});
  return part;
}

Complex from_real(const Part& x) { return {x, x.writer->call("zeros_like.default", {x.name}, x.info()), true}; }

Complex polar(const Part& magnitude, const Part& angle) {
  return {magnitude * unary("cos.default", angle), magnitude * unary("sin.default", angle)};
}

Part magnitude(const Complex& z) { return z.real.writer->elementwise("hypot.default", {z.real, z.imag}); }

Part angle(const Complex& z) { return z.real.writer->elementwise("atan2.default", {z.imag, z.real}); }

Complex conjugate(const Complex& z) { return {unary("clone.default", z.real), -z.imag}; }

Complex exp(const Complex& z) {
  const Complex turned = polar(unary("exp.default", z.real), z.imag);
  // On the real axis, an infinite magnitude must not make the imaginary part NaN.
  return {turned.real, where(compare("eq.Tensor", z.imag, from_real(z.imag).imag), z.imag, turned.imag)};
}

Complex log(const Complex& z) { return {unary("log.default", magnitude(z)), angle(z)}; }

Complex operator-(const Complex& z) { return {-z.real, -z.imag}; }

Complex operator+(const Complex& a, const Complex& b) { return {a.real + b.real, a.imag + b.imag}; }

Complex operator-(const Complex& a, const Complex& b) { return {a.real - b.real, a.imag - b.imag}; }

Complex operator*(const Complex& a, const Complex& b) {
  return product(a, b, [](const Part& x, const Part& y) { return x * y; });
}

// Smith's algorithm, as in eager. It divides by the larger part of b first, so that no square overflows.
Complex operator/(const Complex& a, const Complex& b) {
  if (b.is_real) return {a.real / b.real, a.imag / b.real};
  const Part is_flat = compare("ge.Tensor", unary("abs.default", b.real), unary("abs.default", b.imag));
  const Part larger = where(is_flat, b.real, b.imag);
  const Part smaller = where(is_flat, b.imag, b.real);
  const Part zero = from_real(larger).imag;
  const Part is_zero = compare("eq.Tensor", larger, zero);
  const Part ratio = where(is_zero, zero, smaller / larger);
  const Part divisor = where(is_zero, zero, larger + smaller * ratio);
  return {where(is_flat, a.real + a.imag * ratio, a.real * ratio + a.imag) / divisor,
          where(is_flat, a.imag - a.real * ratio, a.imag * ratio - a.real) / divisor};
}

Complex product(const Complex& a, const Complex& b, const std::function<Part(const Part&, const Part&)>& times) {
  if (a.is_real) return {times(a.real, b.real), times(a.real, b.imag)};
  if (b.is_real) return {times(a.real, b.real), times(a.imag, b.real)};
  const Part plus = times(a.real, b.real);
  const Part minus = times(a.imag, b.imag);
  const Part first = times(a.real, b.imag);
  return {plus - minus, first + times(a.imag, b.real)};
}

}  // namespace fusee::pt2
