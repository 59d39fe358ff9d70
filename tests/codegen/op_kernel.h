#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/scalar.h"
#include "plan/target.h"
#include "runtime/code.h"

// Kernels that apply one scalar op to arrays.
namespace fusee::codegen {

/// Elements as a kernel sees them.
class Column {
 public:
  Column(DType dtype, int64_t size) : dtype_(dtype), size_(size), bytes_(size * size_of(dtype)) {}

  int64_t size() const { return size_; }
  Scalar operator[](int64_t i) const { return load_scalar(bytes_.data(), dtype_, i); }
  void set(int64_t i, Scalar value) { store_scalar(bytes_.data(), dtype_, i, value); }
  template <class T = std::byte>
  T* data() {
    return reinterpret_cast<T*>(bytes_.data());
  }

 private:
  DType dtype_;
  int64_t size_;
  std::vector<std::byte> bytes_;
};

struct OpCase {
  ScalarOp op;
  DType dtype;  ///< Of the last operand.
  DType result;
  int lanes = 1;
  /// This operand is a scalar: `constant`, or else the element of the vector's first lane.
  std::optional<int> scalar_operand;
  std::optional<Scalar> constant;
  /// Whether one more column, of bools, says which lanes are active.
  bool masked = false;

  DType operand_dtype(int operand) const { return op == ScalarOp::kSelect && operand == 0 ? DType::kBool : dtype; }
  std::string describe() const;
};

/// One kernel for all the cases, as LLVM takes longer over many small ones. The frame's first size picks the case.
KernelImage assemble_cases(Isa isa, std::span<const OpCase> cases);

class OpKernel {
 public:
  OpKernel(Isa isa, std::vector<OpCase> cases);

  struct Outcome {
    Column values;
    Fault fault;
  };
  /// The columns' size must be a multiple of the case's lanes.
  Outcome run(size_t index, std::span<Column> columns) const;

 private:
  std::vector<OpCase> cases_;
  MappedCode code_;
};

/// The ISAs for which host_runs gives `runs`.
std::vector<Isa> isas_where_host_runs(bool runs = true);
inline std::string isa_name(const ::testing::TestParamInfo<Isa>& test) { return std::string(to_string(test.param)); }

/// Equal bits, or both NaN.
bool identical(Scalar a, Scalar b);

/// The distance from an f32 to the true value, in units of the f32 spacing at the true value. It is infinite if
/// the sign is wrong, or if either is an infinity or a NaN that the other does not round to.
double ulp_error(float value, double truth);

}  // namespace fusee::codegen
