#pragma once

#include <limits>

#include "graph/infer.h"
#include "import/onnx/call.h"
#include "ops/contractions.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"

// The entries, in files by family.
namespace fusee::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Results : std::vector<Item> {
  using vector::vector;
  Results(Value only) : vector{only} {}                                       // NOLINT(google-explicit-constructor)
  Results(std::vector<Item> items) : vector(std::move(items)) {}              // NOLINT(google-explicit-constructor)
  Results(const std::vector<Value>& all) : vector(all.begin(), all.end()) {}  // NOLINT(google-explicit-constructor)
};

/// What is done around an entry.
enum Traits : uint8_t {
  kPlain = 0,
  kWide = 1,     ///< Half inputs become f32, and f32 results are rounded to the first of their dtypes.
  kAligned = 2,  ///< The inputs' sizes are made to broadcast.
  kPointwise = kWide | kAligned,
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
Entries sampling_entries();
Entries quantization_entries();
Entries recurrent_entries();
Entries control_entries();
Entries transformer_entries();
Entries signal_entries();
Entries microsoft_entries();

/// Null if there is none.
const Entry* find_entry(const NodeProto& node);
Results run_entry(const Entry& entry, Call& call);

// What several families use.

/// Floats as integers of `dtype`: truncated, and held at the ends of its range. NaN gives the lower end.
Value saturated(Value x, DType dtype);
/// `exact`, which are integers that may have wrapped, but an end of their range where `estimate` is at or beyond it.
Value saturated(Value estimate, Value exact);
/// Appends `fill` along `axis` until the axis has `size` elements.
Value padded_to(Value x, int axis, const Dim& size, Value fill);
/// NumPy's matmul.
Value multiply_matrices(const Call& c, Value a, Value b, Value (*multiply)(Value, Value) = ops::matmul);
Value gemm(const Call& c);
/// With the attributes of Conv.
Value convolve(const Call& c, Value x, Value weight, Value bias);
/// The same, exactly, for differences of 8-bit integers in i32.
Value convolve_centred(const Call& c, Value x, Value weight);
/// log(sums), to more digits, if they are the sums of a softmax's exponentials. Else it is empty.
Value recognise_softmax_log(Value sums);
/// Of values less their zero points, as i32.
Value integer_matmul(const Call& c, Value a, Value b, Value a_zero, Value b_zero);
Value block_quantized_matmul(const Call& c);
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
/// x is [B, H, S, D], and the angles' tables broadcast to [B, H, S, R / 2]. The first R of D are turned.
Value rotate(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace fusee::onnx
