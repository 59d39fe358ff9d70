// Fourier transforms and window functions.
#include <cmath>
#include <numbers>

#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

constexpr double kTurn = 2 * std::numbers::pi;

/// The DFT along the second-to-last axis. The last axis holds a real part and perhaps an imaginary one. The transform
/// is a product with a matrix, in f64 because its terms cancel.
Value fourier(const Call& c, Value signal, int64_t length, bool inverse, bool one_sided) {
  constexpr int64_t kLongest = 4096;
  require<Unsupported>(length >= 1 && length <= kLongest, "Fusee takes transforms of 1 to {} points, not {}", kLongest,
                       length);
  const int last = signal.rank() - 1;
  const int64_t parts = fix(signal.size(last));
  require(parts == 1 || parts == 2, "its last axis has the size {}", parts);
  const bool to_real = inverse && one_sided;
  const int64_t points = std::min(fix(signal.size(last - 1)), to_real ? length / 2 + 1 : length);
  const int64_t bins = one_sided && !inverse ? length / 2 + 1 : length;
  const int64_t results = to_real ? 1 : 2;
  const Value matrix = c.table(DType::kF64, {points * parts, bins * results}, [&](int64_t i) {
    const int64_t row = i / (bins * results);
    const int64_t column = i % (bins * results);
    const int64_t point = row / parts;
    const double angle = (inverse ? kTurn : -kTurn) * static_cast<double>(point * (column / results) % length) /
                         static_cast<double>(length);
    // A bin of a one-sided spectrum stands for its mirror image too.
    const double weight =
        (to_real && point != 0 && 2 * point != length ? 2.0 : 1.0) / static_cast<double>(inverse ? length : 1);
    if (row % parts == column % results) return weight * std::cos(angle);
    return (row % parts == 0 ? weight : -weight) * std::sin(angle);
  });
  Shape shape(signal.shape().begin(), signal.shape().end() - 2);
  const Value rows = reshape(slice(cast(signal, DType::kF64), last - 1, 0, points), {numel(shape), points * parts});
  shape.insert(shape.end(), {bins, results});
  return cast(reshape(multiply_matrices(c, rows, matrix), shape), signal.dtype());
}

Value dft(const Call& c) {
  const Value x = c.ranked(0, 2, kMaxRank);
  const int axis = axis_of(c.has(2) ? c.integers(2).at(0) : c.integer("axis", c.opset() < 20 ? 1 : -2), x.rank());
  require(axis < x.rank() - 1, "the last axis cannot be transformed");
  const int64_t size = fix(x.size(axis));
  const int64_t usual = c.flag("inverse") && c.flag("onesided") ? 2 * (size - 1) : size;
  const Value result = fourier(c, move_axes(x, axis, x.rank() - 2), c.has(1) ? c.integers(1).at(0) : usual,
                               c.flag("inverse"), c.flag("onesided"));
  return move_axes(result, x.rank() - 2, axis);
}

Value stft(const Call& c) {
  const Value x = c[0].rank() == 2 ? unsqueeze(c[0], 2) : c.ranked(0, 3, 3);
  const int64_t length = c.has(3) ? c.integers(3).at(0) : fix(c.has(2) ? c[2].size(0) : x.size(1));
  const int64_t step = c.integers(1).at(0);
  require(step >= 1 && length >= 1 && c.at_most(length, x.size(1)), "the frames do not fit the signal");
  const Value frames = transpose(unfold(x, 1, length, step), 2, 3);
  return fourier(c, c.has(2) ? frames * along(c[2], 2, 4) : frames, length, false, c.flag("onesided", true));
}

/// a - b cos(t) + d cos(2 t)
Value window(const Call& c, double a, double b, double d = 0) {
  constexpr int64_t kLongest = 1 << 22;
  const int64_t size = c.integers(0).at(0);
  require<Unsupported>(size <= kLongest, "Fusee takes windows of up to {} points, not {}", kLongest, size);
  const auto period = static_cast<double>(size) - (c.flag("periodic", true) ? 0 : 1);
  return c.table(dtype_of(c.integer("output_datatype", 1)), {size}, [&](int64_t i) {
    const double angle = kTurn * static_cast<double>(i) / period;
    return a - b * std::cos(angle) + d * std::cos(2 * angle);
  });
}

Value hamming_window(const Call& c) {
  return c.opset() < 29 ? window(c, 25.0 / 46, 21.0 / 46) : window(c, c.real("alpha", 0.54F), c.real("beta", 0.46F));
}

}  // namespace

Entries signal_entries() {
  return {
      {"DFT", kWide, dft},
      {"STFT", kWide, stft},
      {"HannWindow", kPlain, [](Call& c) { return window(c, 0.5, 0.5); }},
      {"HammingWindow", kPlain, hamming_window},
      {"BlackmanWindow", kPlain, [](Call& c) { return window(c, 0.42, 0.5, 0.08); }},
  };
}

}  // namespace fusee::onnx
