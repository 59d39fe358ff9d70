// The table that maps ONNX ops to the entries that import them. The entries are in files by family.
#pragma once

#include <limits>

#include "graph/infer.h"
#include "import/onnx/call.h"
#include "ops/contractions.h"
#include "ops/indexing.h"
#include "ops/integer_products.h"
#include "ops/math.h"
#include "ops/reductions.h"

namespace fusee::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Results : std::vector<Item> {
  using vector::vector;
  Results(Value only) : vector{only} {}                                       // NOLINT(google-explicit-constructor)
  Results(std::vector<Item> items) : vector(std::move(items)) {}              // NOLINT(google-explicit-constructor)
  Results(const std::vector<Value>& all) : vector(all.begin(), all.end()) {}  // NOLINT(google-explicit-constructor)
};

/// Conversions that run_entry() applies around an entry.
enum Traits : uint8_t {
  kPlain = 0,
  kWide = 1,     ///< Half inputs become f32. If the first float input was a half, f32 results round to its dtype.
  kAligned = 2,  ///< The inputs go through Call::align().
  kPointwise = kWide | kAligned,
  kTakesCodes = 4,  ///< Inputs may have fewer than 8 bits, which is otherwise refused.
};

struct Entry {
  std::string_view op;  ///< As NodeProto::full_op.
  Traits traits;
  std::function<Results(Call&)> run;
};

using Entries = std::vector<Entry>;

Entries pointwise_entries();
Entries view_entries();
Entries indexing_entries();
Entries selection_entries();
Entries reduction_entries();
Entries product_entries();
Entries window_entries();
Entries norm_entries();
Entries resize_entries();
Entries sampling_entries();
Entries quantization_entries();
Entries block_quantization_entries();
Entries recurrent_entries();
Entries control_entries();
Entries transformer_entries();
Entries signal_entries();
Entries random_entries();
Entries text_entries();
Entries microsoft_entries();
Entries microsoft_attention_entries();
Entries microsoft_quantized_entries();

/// Null if the op has no entry.
const Entry* find_entry(std::string_view op);
Results run_entry(const Entry& entry, Call& call);

// Helpers that several families share.

/// The term may be empty.
inline Value plus(Value x, Value term) { return term ? x + term : x; }
/// Converts integers to floats: f32 for up to 16 bits, and else f64. Floats are unchanged.
inline Value as_floats(Value x) {
  return is_float(x.dtype()) ? x : cast(x, size_of(x.dtype()) <= 2 ? DType::kF32 : DType::kF64);
}
/// Converts floats to integers of `dtype`, truncating and saturating. NaN gives the lowest value.
Value saturated(Value x, DType dtype);
/// Saturates the integers `exact`, which may have wrapped. Where the float `estimate` of the same result reaches a
/// limit of their dtype, the result is that limit.
Value saturated(Value estimate, Value exact);
/// Appends `fill` along `axis` until the axis has `size` elements.
Value padded_to(Value x, int axis, const Dim& size, Value fill);
/// NumPy's matmul.
Value multiply_matrices(const Call& c, Value a, Value b,
                        const std::function<Value(Value, Value)>& multiply = ops::matmul);
Value gemm(const Call& c);
/// A convolution, with the attributes of Conv.
Value convolve(const Call& c, Value x, Value weight, Value bias);
/// Like convolve(), but exact, in i32, for 8-bit codes.
Value convolve_codes(const Call& c, const ops::Codes& x, const ops::Codes& weight);
/// The entry of another op, for these inputs and the node's own attributes.
Results run_as(std::string_view op, Call& c, std::vector<Item> inputs);
/// A more precise log(sums), if `sums` are the denominators of a softmax. Otherwise an empty Value.
Value recognise_softmax_log(Value sums);
/// The matmul (a - a_zero) @ (b - b_zero), in i32. Either zero point may be empty.
Value multiply_codes(const Call& c, Value a, Value b, Value a_zero, Value b_zero);
/// DequantizeLinear of a weight matrix by blocks or channels, as f32. For any other input, an empty Value.
Value dequantized_matrix(const Call& c);
Results grouped_query_attention(Call& c);
Results dynamic_quantize(Value x);
/// Keeps the digits of a log-probability near 0, which log(1 + small) would round away.
Value precise_log_softmax(Value x, int axis);
Value rms_norm(Value x, int first_axis, Value weight, double epsilon);
/// The attribute `scale`, or 1 / sqrt(head size of q) if the attribute is absent or 0.
double attention_scale(const Call& c, Value q);
/// [B, S, H * D] to [B, H, S, D], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);
/// Rotary embedding of the first R features of x[B, H, S, D]. `cosines` and `sines` broadcast to [B, H, S, R / 2].
Value rotate(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace fusee::onnx
