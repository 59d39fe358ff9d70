#include "runtime/code.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/perf_map.h"
#include "shape/integer.h"

namespace fusee {
namespace {

/// AArch64 code finds its constants by 4 KiB page, whatever the system's page size.
constexpr int64_t kImageAlignment = 4096;

size_t footprint(const KernelImage& image) { return round_up_to(std::ssize(image.bytes), kImageAlignment); }

size_t footprint(std::span<const KernelImage> images) {
  size_t bytes = 0;
  for (const KernelImage& image : images) bytes += footprint(image);
  return bytes;
}

template <class T>
const void* unary(T (*function)(T)) {
  return reinterpret_cast<const void*>(function);
}

template <class T>
const void* binary(T (*function)(T, T)) {
  return reinterpret_cast<const void*>(function);
}

/// std::lgamma writes its sign to a global, for which threads would race.
template <class T, T (*kFunction)(T, int*)>
T log_gamma(T x) {
  int sign = 0;
  return kFunction(x, &sign);
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): `arity` names a template.
#define BOTH(arity, name) arity<float>(std::name), arity<double>(std::name)
const std::array kMathTable = {
    BOTH(unary, exp),
    BOTH(unary, log),
    BOTH(unary, tanh),
    BOTH(unary, erf),
    BOTH(unary, sin),
    BOTH(unary, cos),
    BOTH(unary, tan),
    BOTH(unary, asin),
    BOTH(unary, acos),
    BOTH(unary, atan),
    BOTH(unary, sinh),
    BOTH(unary, cosh),
    BOTH(unary, asinh),
    BOTH(unary, acosh),
    BOTH(unary, atanh),
    BOTH(unary, exp2),
    BOTH(unary, expm1),
    BOTH(unary, log2),
    BOTH(unary, log10),
    BOTH(unary, log1p),
    BOTH(unary, erfc),
    BOTH(binary, pow),
    BOTH(binary, atan2),
    BOTH(binary, hypot),
    BOTH(binary, fmod),
    unary(log_gamma<float, lgammaf_r>),
    unary(log_gamma<double, lgamma_r>),
};
#undef BOTH
static_assert(std::tuple_size_v<decltype(kMathTable)> == 2 * (static_cast<size_t>(MathFunction::kLgamma) + 1));

}  // namespace

MappedCode::MappedCode(std::span<const KernelImage> images, Tenure tenure)
    : pages_(std::make_shared<Pages>(footprint(images))) {
  std::byte* next = pages_->data();
  for (const KernelImage& image : images) {
    std::ranges::copy(image.bytes, next);
    entries_.push_back(reinterpret_cast<KernelFunction>(next + image.entry));
    if (tenure == Tenure::kLasting && perf_map_enabled())
      add_to_perf_map(image.name, {next, image.bytes.size()}, pages_);
    next += footprint(image);
  }
  pages_->make_executable();
}

const void* const* math_table() { return kMathTable.data(); }

}  // namespace fusee
