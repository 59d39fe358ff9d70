// Random ops. Their numbers are Fusee's own, as the specification allows.
#include <bit>

#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

Random generator(const Call& c) {
  const Attribute* seed = c.attribute("seed");
  if (!seed) return c.draft().random();
  return c.draft().random(seed->reals.empty() ? c.integer("seed")
                                              : std::bit_cast<int32_t>(static_cast<float>(c.real("seed"))));
}

/// The attribute `shape` and f32, or the type of the input, unless the attribute `dtype` says otherwise.
Type result_type(const Call& c) {
  const std::optional<std::vector<Dim>> shape = c.has(0) ? c[0].shape() : c.dims_from("shape", 0);
  require<Unsupported>(shape.has_value(), "its attribute shape is missing");
  return {c.attribute("dtype") ? dtype_of(c.integer("dtype")) : c.has(0) ? c[0].dtype() : DType::kF32, *shape};
}

DType drawn_as(DType dtype) { return dtype == DType::kF64 ? dtype : DType::kF32; }

Value normal(const Call& c) {
  const auto [dtype, shape] = result_type(c);
  return cast(generator(c).normal(shape, drawn_as(dtype)) * c.real("scale", 1) + c.real("mean", 0), dtype);
}

Value uniform(const Call& c) {
  const auto [dtype, shape] = result_type(c);
  require(is_float(dtype), "it cannot give {}", to_string(dtype));
  const double low = c.real("low", 0);
  return cast(widen(generator(c).uniform(shape, dtype)) * (c.real("high", 1) - low) + low, dtype);
}

Value bernoulli(const Call& c) {
  const Value chance = widen(c[0]);
  return cast(generator(c).uniform(chance.shape(), drawn_as(chance.dtype())) < chance, result_type(c).dtype);
}

/// Counts the classes whose running total of weights a uniform point has passed.
Value multinomial(const Call& c) {
  const Value logits = cast(c.ranked(0, 2, 2), DType::kF64);
  c.require_at_most(1, logits.size(1), "there are no classes");
  const Value totals = scan(ReduceKind::kSum, exp(logits - amax(logits, {1})), 1);
  const Value points = generator(c).uniform({logits.size(0), c.list("sample_size", 1, 1)[0]}, DType::kF64) *
                       slice(totals, 1, logits.size(1) - 1, 1);
  const Value passed = sum(cast(unsqueeze(totals, 1) <= unsqueeze(points, 2), DType::kI64), {2});
  return cast(squeeze(passed, {2}), dtype_of(c.integer("dtype", 6)));
}

Results dropout(Call& c) {
  const DType mask_dtype = c.opset() < 10 ? c[0].dtype() : DType::kBool;
  const Value training = c.has(2) ? scalar(c[2]) : c.number(DType::kBool, 0);
  if (constant_value(training) == Scalar(int64_t{0}))
    return {c[0], broadcast_to(c.number(mask_dtype, 1), c[0].shape())};
  const Value x = widen(c[0]);
  const Value ratio = select(training, c.has(1) ? cast(scalar(c[1]), x.dtype()) : c.number(x.dtype(), 0.5), 0);
  const Value kept = generator(c).uniform(x.shape(), drawn_as(x.dtype())) >= ratio;
  return {cast(x * cast(kept, x.dtype()) / (1 - ratio), c[0].dtype()), kept};
}

}  // namespace

Entries random_entries() {
  return {
      {"RandomNormal", kPlain, normal},   {"RandomNormalLike", kPlain, normal},
      {"RandomUniform", kPlain, uniform}, {"RandomUniformLike", kPlain, uniform},
      {"Bernoulli", kPlain, bernoulli},   {"Multinomial", kPlain, multinomial},
      {"Dropout", kPlain, dropout},
  };
}

}  // namespace fusee::onnx
