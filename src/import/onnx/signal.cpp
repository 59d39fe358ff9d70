// Fourier transforms and window functions.
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

constexpr double kTurn = 2 * std::numbers::pi;

/// Transforms rows of complex numbers, [rows, points, parts], where one part is a real number. The work is in f64,
/// because the terms cancel.
class Fourier {
 public:
  Fourier(const Call& c, bool inverse) : c_(c), turn_(inverse ? kTurn : -kTurn) {}

  /// The first `bins` results of each row, unscaled, as [rows, bins, 2].
  Value operator()(Value x, int64_t bins) const {
    const int64_t length = fix(x.size(1));
    if (length <= kLongestDirect) return direct(x, bins);
    int64_t radix = std::min<int64_t>(kLargestRadix, std::lround(std::sqrt(length)));
    while (radix > 1 && length % radix != 0) --radix;
    for (int64_t larger = kLargestRadix + 1; radix == 1 && larger <= kLongestDirect; ++larger) {
      if (length % larger == 0) radix = larger;
    }
    return slice(radix > 1 ? in_two_steps(x, radix) : as_convolution(x), 1, 0, bins);
  }

 private:
  static constexpr int64_t kLongestDirect = 128;
  static constexpr int64_t kLargestRadix = 32;

  /// A part of the unit root exp(turn * i * numerator / denominator).
  double root(int64_t numerator, int64_t denominator, int64_t part) const {
    const double angle = turn_ * static_cast<double>(numerator % denominator) / static_cast<double>(denominator);
    return part == 0 ? std::cos(angle) : std::sin(angle);
  }

  static Value times(Value x, Value y) {
    const auto part = [](Value z, int which) { return slice(z, z.rank() - 1, which, 1); };
    if (x.size(-1) == 1) return x * y;
    return concat(std::array{part(x, 0) * part(y, 0) - part(x, 1) * part(y, 1),
                             part(x, 0) * part(y, 1) + part(x, 1) * part(y, 0)},
                  x.rank() - 1);
  }

  /// One product with a matrix.
  Value direct(Value x, int64_t bins) const {
    const int64_t length = fix(x.size(1));
    const int64_t parts = fix(x.size(2));
    const Value matrix = c_.table(DType::kF64, {length * parts, bins * 2}, [&](int64_t i) {
      const int64_t row = i / (bins * 2);
      const int64_t column = i % (bins * 2);
      const double value = root(row / parts * (column / 2), length, row % parts == column % 2 ? 0 : 1);
      return row % parts > column % 2 ? -value : value;
    });
    return split_axis(matmul(merge_axes(x, 1), matrix), 1, bins, 2);
  }

  /// One step of Cooley and Tukey's method.
  Value in_two_steps(Value x, int64_t radix) const {
    const int64_t length = fix(x.size(1));
    const int64_t rest = length / radix;
    const Value columns = direct(merge_axes(transpose(split_axis(x, 1, radix, rest), 1, 2), 0), radix);
    const Value twiddles = c_.table(DType::kF64, {rest, radix, 2},
                                    [&](int64_t i) { return root(i / 2 / radix * (i / 2 % radix), length, i % 2); });
    const Value turned = times(split_axis(columns, 0, x.size(0), rest), twiddles);
    const Value rows = (*this)(merge_axes(transpose(turned, 1, 2), 0), rest);
    return merge_axes(transpose(split_axis(rows, 0, x.size(0), radix), 1, 2), 1);
  }

  /// Bluestein's method, for a length with no small factor: a convolution with a chirp, by transforms of a power of
  /// two.
  Value as_convolution(Value x) const {
    const int64_t length = fix(x.size(1));
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
    const Value chirp =
        c_.table(DType::kF64, {length, 2}, [&](int64_t i) { return root(i / 2 * (i / 2), 2 * length, i % 2); });
    const Value filter = c_.table(DType::kF64, {1, padded, 2}, [&](int64_t i) {
      const int64_t distance = std::min(i / 2, padded - i / 2);
      return distance < length ? root(-distance * distance, 2 * length, i % 2) / static_cast<double>(padded) : 0;
    });
    const Fourier forward(c_, false);
    const Value spectrum =
        times(forward(pad_with_zeros(times(x, chirp), 1, 0, padded - length), padded), forward(filter, padded));
    return times(Fourier(c_, true)(spectrum, length), chirp);
  }

  const Call& c_;
  double turn_;
};

/// The first and the middle bin of a real signal's spectrum are real. PyTorch exports their angle as +pi only if the
/// imaginary part is above zero, and models rely on ONNX Runtime, whose rounding leaves a part there unless the length
/// is a power of two. The least positive number gives them the angle that they were trained with.
Value with_positive_zeros(Value spectrum, int64_t length) {
  if (std::has_single_bit<uint64_t>(length)) return spectrum;
  const Value is_real = equal(positions(spectrum, 1), 0) | equal(2 * positions(spectrum, 1), length);
  return select(is_real & equal(positions(spectrum, 2), 1), std::numeric_limits<float>::min(), spectrum);
}

/// The DFT along the second-to-last axis. The last axis holds a real part and perhaps an imaginary one.
Value fourier(const Call& c, Value signal, int64_t length, bool inverse, bool one_sided) {
  constexpr int64_t kLongest = 1 << 22;
  require<Unsupported>(length >= 1 && length <= kLongest, "Fusee takes transforms of 1 to {} points, not {}", kLongest,
                       length);
  const int last = signal.rank() - 1;
  const int64_t parts = fix(signal.size(last));
  require(parts == 1 || parts == 2, "its last axis has the size {}", parts);
  const bool to_real = inverse && one_sided;
  const Dim points = c.smaller(signal.size(last - 1), to_real ? length / 2 + 1 : length);
  Shape shape(signal.shape().begin(), signal.shape().end() - 2);
  Value rows = reshape(slice(cast(signal, DType::kF64), last - 1, 0, points), {numel(shape), points, parts});
  // A bin of a one-sided spectrum stands for its mirror image too.
  if (to_real) rows = select(equal(positions(rows, 1), 0) | equal(2 * positions(rows, 1), length), rows, 2 * rows);
  const int64_t bins = one_sided && !inverse ? length / 2 + 1 : length;
  Value result = Fourier(c, inverse)(pad_with_zeros(rows, 1, 0, length - points), bins);
  if (!inverse && parts == 1) result = with_positive_zeros(result, length);
  if (inverse) result = slice(result, 2, 0, to_real ? 1 : 2) / length;
  shape.insert(shape.end(), {bins, result.size(2)});
  return cast(reshape(result, shape), signal.dtype());
}

Value dft(const Call& c) {
  const Value x = c.ranked(0, 2, kMaxRank);
  const int axis = axis_of(c.has(2) ? c.integers(2).at(0) : c.integer("axis", c.opset() < 20 ? 1 : -2), x.rank());
  require(axis < x.rank() - 1, "the last axis cannot be transformed");
  const Dim usual = c.flag("inverse") && c.flag("onesided") ? 2 * (x.size(axis) - 1) : x.size(axis);
  const Value result = fourier(c, move_axes(x, axis, x.rank() - 2), c.has(1) ? c.integers(1).at(0) : fix(usual),
                               c.flag("inverse"), c.flag("onesided"));
  return move_axes(result, x.rank() - 2, axis);
}

Value stft(const Call& c) {
  const Value x = c[0].rank() == 2 ? unsqueeze(c[0], 2) : c.ranked(0, 3, 3);
  const int64_t length = c.has(3) ? c.integers(3).at(0) : fix(c.has(2) ? c[2].size(0) : x.size(1));
  const int64_t step = c.integers(1).at(0);
  require(step >= 1 && length >= 1, "the frames do not fit the signal");
  c.require_at_most(length, x.size(1), "the frames do not fit the signal");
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

/// Triangles whose corners are evenly spaced on the mel scale, and rounded down to bins.
Value mel_weights(const Call& c) {
  const int64_t bands = c.integers(0).at(0);
  const int64_t length = c.integers(1).at(0);
  const double rate = c.reals(2).at(0);
  const double low = std::log1p(c.reals(3).at(0) / 700);
  const double step = (std::log1p(c.reals(4).at(0) / 700) - low) / (static_cast<double>(bands) + 2);
  const auto corner = [&](int64_t i) {
    return std::floor((static_cast<double>(length) + 1) * 700 * std::expm1(low + static_cast<double>(i) * step) / rate);
  };
  return c.table(dtype_of(c.integer("output_datatype", 1)), {length / 2 + 1, bands}, [&](int64_t i) {
    const int64_t row = i / bands;
    const auto bin = static_cast<double>(row);
    const double peak = corner(i % bands + 1);
    const double foot = corner(i % bands + (bin < peak ? 0 : 2));
    return bin == peak ? 1 : foot == peak ? 0 : std::max((bin - foot) / (peak - foot), 0.0);
  });
}

}  // namespace

Entries signal_entries() {
  return {
      {"DFT", kWide, dft},
      {"STFT", kWide, stft},
      {"MelWeightMatrix", kPlain, mel_weights},
      {"HannWindow", kPlain, [](Call& c) { return window(c, 0.5, 0.5); }},
      {"HammingWindow", kPlain, hamming_window},
      {"BlackmanWindow", kPlain, [](Call& c) { return window(c, 0.42, 0.5, 0.08); }},
  };
}

}  // namespace fusee::onnx
