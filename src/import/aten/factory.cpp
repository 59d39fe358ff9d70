// Ops that make a tensor, or copy one.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/view.h"
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/math.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// The dtype that the options ask for. They must describe an ordinary tensor on the CPU.
DType requested_dtype(const Call& c, DType otherwise) {
  require(!c.has("device") || c.text("device") == "cpu", "the device is {}, not cpu", c.text("device"));
  require(!c.has("layout") || c.text("layout") == "strided", "the layout is {}, not strided", c.text("layout"));
  require(!c.flag("pin_memory"), "the memory is pinned");
  return c.dtype("dtype", otherwise);
}

DType self_dtype(const Call& c) { return requested_dtype(c, c.tensor(0).dtype()); }

/// Sizes and dtype come from `size` and the options where they are given, and else from `self`.
Type requested_type(const Call& c, DType otherwise) {
  return {c.has("self") ? self_dtype(c) : requested_dtype(c, otherwise),
          c.has("size") ? c.sizes("size") : c.tensor("self").shape()};
}

template <int kValue>
Value filled(const Call& c) {
  const Type type = requested_type(c, c.default_float());
  return broadcast_to(constant(c.builder(), type.dtype, kValue), type.shape);
}

/// Values have no strides, so a write could not reach the other elements that share its memory.
Value empty_strided(const Call& c) {
  const std::vector<Dim> sizes = c.sizes("size");
  const std::vector<Dim> strides = c.sizes("stride");
  std::vector<std::pair<double, double>> axes;
  for (size_t i = 0; i < sizes.size() && numel(sizes) != 0; ++i) {
    if (sizes[i] != 1) axes.emplace_back(nominal(strides.at(i)), nominal(sizes[i]));
  }
  std::ranges::sort(axes);
  double extent = 1;
  for (const auto& [stride, size] : axes) {
    require(stride >= extent, "its strides let elements share memory");
    extent += stride * (size - 1);
  }
  return filled<0>(c);
}

Value full(const Call& c) {
  const Type type = requested_type(c, common_dtype(c, {"fill_value"}));
  return broadcast_to(c.checked_operand("fill_value", type.dtype), type.shape);
}

Value fill(const Call& c) { return broadcast_to(c.checked_operand(1, c.tensor(0).dtype()), c.tensor(0).shape()); }

Value integer_range(const Call& c, DType dtype) {
  const Dim start = c.has("start") ? c.size("start") : 0;
  const Dim step = c.has("step") ? c.size("step") : 1;
  require(step != 0, "the step is 0");
  const Dim size = -floor_div(start - c.size("end"), step);
  return cast(iota(c.builder(), c.result_size(0, size), start, step), dtype);
}

Value float_range(const Call& c, DType dtype) {
  require(is_float(dtype), "the bounds are floats, but the dtype is {}", to_string(dtype));
  const double start = c.has("start") ? c.number("start") : 0;
  const double step = c.has("step") ? c.number("step") : 1;
  const double size = std::ceil((c.number("end") - start) / step);
  require(size >= 0 && size < 0x1p62, "the range has {} elements", size);
  const Value index = cast(iota(c.builder(), static_cast<int64_t>(size)), is_half(dtype) ? DType::kF32 : DType::kF64);
  return cast(start + step * index, dtype);
}

Value arange(const Call& c) {
  const auto is_float_argument = [&](Key key) { return c.has(key) && c.is<double>(key); };
  const bool floats = is_float_argument("start") || is_float_argument("end") || is_float_argument("step");
  const DType dtype = requested_dtype(c, floats ? c.default_float() : DType::kI64);
  require(dtype != DType::kBool, "it does not make bools");
  return floats ? float_range(c, dtype) : integer_range(c, dtype);
}

Value eye(const Call& c) {
  const Value rows = ops::unsqueeze(iota(c.builder(), c.size("n")), 1);
  const Value columns = iota(c.builder(), c.size(c.has("m") ? "m" : "n"));
  return cast(equal(rows, columns), requested_dtype(c, c.default_float()));
}

Value copy(const Call& c) { return expand(c.operand("src", c.tensor(0).dtype()), c.tensor(0).shape()); }

Value converted(const Call& c) { return cast(c.tensor(0), self_dtype(c)); }
Value converted_like(const Call& c) { return cast(c.tensor(0), c.tensor("other").dtype()); }

/// Eager counts up from the start for the first half, and down from the end for the rest.
Value linspace(const Call& c) {
  const DType dtype = requested_dtype(c, c.default_float());
  require(dtype == DType::kF32 || dtype == DType::kF64, "eager rounds its steps in {}", to_string(dtype));
  const Dim steps = c.size("steps");
  const Value start = c.operand("start", dtype);
  const Value end = c.operand("end", dtype);
  const Value step = (end - start) / ops::size_as(c.builder(), max(steps - 1, 1), dtype);
  const Value index = iota(c.builder(), steps);
  return select(index < size_value(c.builder(), max(floor_div(steps, 2), 1)), start + step * cast(index, dtype),
                end - step * cast(iota(c.builder(), steps, steps - 1, -1), dtype));
}

Value linspace_between_tensors(const Call& c) {
  const DType dtype = requested_dtype(c, c.default_float());
  return cast(call(c, "linspace", {c.argument(0), c.argument(1), c.argument(2), {compute_dtype(dtype)}})[0], dtype);
}

Value hann_window(const Call& c) {
  const DType dtype = requested_dtype(c, c.default_float());
  require(is_float(dtype), "it cannot give {}", to_string(dtype));
  const Dim size = c.size("window_length");
  const Dim period = !c.has("periodic") || c.flag("periodic") ? size : size - 1;
  const Value step = cast(2 * std::numbers::pi / ops::size_as(c.builder(), period, DType::kF64), compute_dtype(dtype));
  const Value cosine = elementwise(ScalarOp::kCos, {cast(iota(c.builder(), size), step.dtype()) * step});
  return cast(select(size_value(c.builder(), size) > 1, 0.5 - 0.5 * cosine, 1), dtype);
}

constexpr Sharing kMayCopy = Sharing::kIfUnchanged;

// Memory formats and strides matter only at the graph's outputs. Uninitialised memory reads as zeros.
constexpr Entry kEntries[] = {
    {"zeros", "size, OPTIONS", filled<0>},
    {"ones", "size, OPTIONS", filled<1>},
    {"full", "size, fill_value, OPTIONS", full},
    {"empty.memory_format", "size, OPTIONS, memory_format=None", filled<0>},
    {"empty_strided", "size, stride, OPTIONS", empty_strided},
    {"empty_permuted", "size, physical_layout, OPTIONS", filled<0>},
    {"zeros_like, empty_like", "self, OPTIONS, memory_format=None", filled<0>},
    {"ones_like", "self, OPTIONS, memory_format=None", filled<1>},
    {"full_like", "self, fill_value, OPTIONS, memory_format=None", full},
    {"new_zeros, new_empty", "self, size, OPTIONS", filled<0>},
    {"new_empty_strided", "self, size, stride, OPTIONS", empty_strided},
    {"new_ones", "self, size, OPTIONS", filled<1>},
    {"new_full", "self, size, fill_value, OPTIONS", full},
    {"zero", "self", filled<0>},
    {"fill.Scalar, fill.Tensor", "self, value", fill},
    {"scalar_tensor", "s, OPTIONS",
     [](const Call& c) { return c.checked_operand(0, requested_dtype(c, c.default_float())); }},
    {"arange", "end, OPTIONS", arange},
    {"arange.start", "start, end, OPTIONS", arange},
    {"arange.start_step", "start, end, step=1, OPTIONS", arange},
    {"linspace", "start, end, steps, OPTIONS", linspace},
    {"linspace.Tensor_Tensor, linspace.Tensor_Scalar, linspace.Scalar_Tensor", "start, end, steps, OPTIONS",
     linspace_between_tensors},
    {"hann_window", "window_length, OPTIONS", hann_window},
    {"hann_window.periodic", "window_length, periodic, OPTIONS", hann_window},
    {"eye", "n, OPTIONS", eye},
    {"eye.m", "n, m, OPTIONS", eye},

    {"clone", "self, memory_format=None", [](const Call& c) { return c.tensor(0); }},
    {"copy", "self, src, non_blocking=False", copy},
    {"_to_copy", "self, OPTIONS, non_blocking=False, memory_format=None", converted},
    {"prims.convert_element_type.default", "a, dtype", converted},
    {"contiguous", "self, memory_format=0", [](const Call& c) { return c.tensor(0); }, kMayCopy},
    {"to.dtype", "self, dtype, non_blocking=False, copy=False, memory_format=None", converted, kMayCopy},
    {"to.device", "self, device, dtype, non_blocking=False, copy=False, memory_format=None", converted, kMayCopy},
    {"to.dtype_layout", "self, OPTIONS, non_blocking=False, copy=False, memory_format=None", converted, kMayCopy},
    {"to.other", "self, other, non_blocking=False, copy=False, memory_format=None", converted_like, kMayCopy},
    {"type_as", "self, other", converted_like, kMayCopy},
};

}  // namespace

std::span<const Entry> factory_entries() { return kEntries; }

}  // namespace fusee::aten
