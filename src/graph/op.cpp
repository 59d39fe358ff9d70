#include "graph/op.h"

#include <array>

#include "graph/scalar.h"
#include "support/hash.h"
#include "support/overloaded.h"

namespace fusee {
namespace {

uint64_t hash_dims(uint64_t seed, const std::vector<Dim>& dims) {
  for (const Dim& dim : dims) seed = hash_combine(seed, dim.hash());
  return seed;
}

}  // namespace

bool op::Constant::operator==(const Constant& other) const {
  return dtype == other.dtype && bits_of(value) == bits_of(other.value);
}

std::string_view name_of(const Op& op) {
  if (const auto* elementwise = std::get_if<op::Elementwise>(&op)) return info(elementwise->op).name;
  static constexpr std::array kNames = {
      "parameter",  "constant", "iota",    "",       "view",       "pad",
      "concat",     "reduce",   "scan",    "gather", "matmul",     "conv",
      "attention",  "call",     "scatter", "sort",   "dequantize", "attention_gradient",
      "loop",       "state",    "capture", "repeat", "final",      "stacked",
      "read_sizes", "assert"};
  static_assert(kNames.size() == std::variant_size_v<Op>);
  return kNames[op.index()];
}

bool may_fault(const Op& op, DType dtype) {
  const auto* elementwise = std::get_if<op::Elementwise>(&op);
  return std::holds_alternative<op::Gather>(op) || std::holds_alternative<op::Scatter>(op) ||
         (elementwise && can_fault(elementwise->op, dtype));
}

uint64_t hash_of(const Op& op) {
  // Covers the attributes in which many nodes over the same operands can differ.
  const auto attributes = Overloaded{
      [](const op::Parameter& p) -> uint64_t { return p.index; },
      [](const op::Constant& c) { return bits_of(c.value); },
      [](const op::Iota& i) { return hash_dims(0, {i.size, i.start, i.step}); },
      [](const op::Elementwise& e) { return static_cast<uint64_t>(e.op); },
      [](const op::View& v) { return hash_dims(hash_dims(v.offset.hash(), v.shape), v.strides); },
      [](const op::Pad& p) { return hash_dims(hash_dims(0, p.before), p.after); },
      [](const op::Call& c) { return hash_combine(c.callee, c.result); },
      [](const op::Assert& a) { return a.requirement.slack.hash(); },
      [](const auto&) -> uint64_t { return 0; },
  };
  return hash_combine(op.index(), std::visit(attributes, op));
}

}  // namespace fusee
