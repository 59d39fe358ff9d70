#include "codegen/op_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "codegen/assemble.h"
#include "codegen/scalar_ops.h"

namespace fusee::codegen {
namespace {

/// Buffer 0 is the result, and the columns follow it.
void emit_case(Emitter& emitter, const OpCase& c) {
  emitter.loop(emitter.first_task(), emitter.end_task(), c.lanes, [&](Val i) {
    const int arity = info(c.op).arity;
    Vals operands;
    for (int k = 0; k < arity; ++k) {
      const bool is_scalar = c.scalar_operand == k;
      operands.push_back(is_scalar && c.constant
                             ? emitter.constant(c.operand_dtype(k), *c.constant)
                             : load(emitter.buffer(1 + k, c.operand_dtype(k)) + i, is_scalar ? 1 : c.lanes));
    }
    const Val active = c.masked ? load(emitter.buffer(1 + arity, DType::kBool) + i, c.lanes) : Val{};
    store(emitter.buffer(0, c.result) + i, splat(emit_scalar_op(c.op, c.result, operands, active), c.lanes));
  });
}

}  // namespace

std::string OpCase::describe() const {
  std::string text =
      fmt::format("{} of {} to {} in {} lanes", info(op).name, to_string(dtype), to_string(result), lanes);
  if (scalar_operand) text += fmt::format(", operand {} a {}", *scalar_operand, constant ? "constant" : "scalar");
  return text;
}

KernelImage assemble_cases(Isa isa, std::span<const OpCase> cases) {
  Emitter emitter(Target::of(isa), "cases");
  for (size_t i = 0; i < cases.size(); ++i) {
    emitter.when(equal(emitter.size(0), i), [&] { emit_case(emitter, cases[i]); });
  }
  return assemble(emitter);
}

OpKernel::OpKernel(Isa isa, std::vector<OpCase> cases)
    : cases_(std::move(cases)), code_(std::array{assemble_cases(isa, cases_)}) {}

OpKernel::Outcome OpKernel::run(size_t index, std::span<Column> columns) const {
  Column values(cases_[index].result, columns.front().size());
  std::vector<void*> buffers = {values.data()};
  for (Column& column : columns) buffers.push_back(column.data());
  // The kernel may load the pointers of all its cases before it picks one: a result, three operands and a mask.
  buffers.resize(5);
  const auto pick = static_cast<int64_t>(index);
  KernelFrame frame{.buffers = buffers.data(), .sizes = &pick, .math = math_table()};
  code_[0](&frame, 0, values.size());
  return {std::move(values), static_cast<Fault>(frame.fault)};
}

std::vector<Isa> isas_where_host_runs(bool runs) {
  std::vector<Isa> isas = {Isa::kAvx512, Isa::kAvx2, Isa::kNeon, Isa::kBaseline};
  std::erase_if(isas, [&](Isa isa) { return host_runs(isa) != runs; });
  return isas;
}

bool identical(Scalar a, Scalar b) {
  const auto is_nan = [](Scalar x) { return std::holds_alternative<double>(x) && std::isnan(std::get<double>(x)); };
  return bits_of(a) == bits_of(b) || (is_nan(a) && is_nan(b));
}

double ulp_error(float value, double truth) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  if (std::isnan(value) || std::isnan(truth)) return std::isnan(value) && std::isnan(truth) ? 0 : kWrong;
  if (std::signbit(value) != std::signbit(truth)) return kWrong;
  const auto rounded = static_cast<float>(truth);
  if (std::isinf(value) || std::isinf(rounded)) return value == rounded ? 0 : kWrong;
  return std::ldexp(std::abs(value - truth), 23 - std::max(std::ilogb(truth), -126));
}

}  // namespace fusee::codegen
