// Complex arithmetic on pairs of real tensors. Each step appends an op to a block of an exported program.
#pragma once

#include "import/pt2/program.h"

namespace fusee::pt2 {

class BlockWriter;

/// A real tensor of the block that is being written.
struct Part {
  BlockWriter* writer = nullptr;
  Argument name;

  const TensorInfo& info() const;
};

struct Complex {
  Part real;
  Part imag;
  bool is_real = false;  ///< The imaginary part is known to be zero.
};

/// Appends the real ops that stand for one op on complex values.
class BlockWriter {
 public:
  explicit BlockWriter(Block& block) : block_(block) {}

  const Block& block() const { return block_; }
  /// Starts on the next op. `result` has the sizes that its operands broadcast to.
  void start(std::string module, TensorInfo result);
  const TensorInfo& result() const { return result_; }

  /// A new name, which nothing defines yet, for a real tensor of this dtype and layout.
  Part declare(TensorInfo info);
  void append(Operation operation);
  /// Appends an ATen op with one result. `op` is named as in "add.Tensor".
  Part call(std::string_view op, Argument::List arguments, const TensorInfo& result);
  /// Like call(), for operands that broadcast. The result has the dtype of the last, unless another is given.
  Part elementwise(std::string_view op, const std::vector<Part>& operands, std::optional<DType> dtype = {});
  /// A copy of a tensor in the result's dtype, or a number as such a tensor of rank 0.
  Part converted(const Argument& argument);

 private:
  Block& block_;
  std::string module_;
  TensorInfo result_;
};

Complex from_real(const Part& x);
Complex polar(const Part& magnitude, const Part& angle);
Part magnitude(const Complex& z);
Part angle(const Complex& z);
Complex conjugate(const Complex& z);
Complex exp(const Complex& z);
Complex log(const Complex& z);
Complex operator-(const Complex& z);
Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);
Complex operator/(const Complex& a, const Complex& b);
/// Extends a product of real tensors that is linear in each, such as a matmul.
Complex product(const Complex& a, const Complex& b, const std::function<Part(const Part&, const Part&)>& times);

}  // namespace fusee::pt2
