#include "testing/tensors.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "graph/scalar.h"
#include "support/error.h"

namespace fusee::test {
namespace {

Scalar element(const Tensor& tensor, int64_t i) { return load_scalar(tensor.bytes.data(), tensor.dtype, i); }

std::string text_of(Scalar value) {
  return std::visit([](auto number) { return fmt::format("{}", number); }, value);
}

/// Elements agree if they have the same bytes, or are both NaN, or are floats that `close` accepts.
template <class Close>
void expect_agreement(const Tensor& actual, const Tensor& expected, Close close) {
  ASSERT_EQ(to_string(actual.dtype), to_string(expected.dtype));
  ASSERT_EQ(actual.shape, expected.shape);
  const int size = size_of(actual.dtype);
  const auto agree = [&](int64_t i) {
    if (std::memcmp(&actual.bytes[i * size], &expected.bytes[i * size], size) == 0) return true;
    if (!is_float(actual.dtype)) return false;
    const double a = std::get<double>(element(actual, i));
    const double b = std::get<double>(element(expected, i));
    return (std::isnan(a) && std::isnan(b)) || close(a, b);
  };
  constexpr int kShown = 4;
  int64_t wrong = 0;
  std::string examples;
  for (int64_t i = 0, count = actual.numel(); i < count; ++i) {
    if (agree(i) || ++wrong > kShown) continue;
    examples +=
        fmt::format("\n  element {} is {}, not {}", i, text_of(element(actual, i)), text_of(element(expected, i)));
  }
  if (wrong > 0) ADD_FAILURE() << wrong << " of " << actual.numel() << " elements differ:" << examples;
}

template <class Expect>
void expect_each(std::span<const Tensor> actual, std::span<const Tensor> expected, Expect expect) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    SCOPED_TRACE(fmt::format("output {}", i));
    expect(actual[i], expected[i]);
  }
}

}  // namespace

Tensor tensor(DType dtype, std::vector<int64_t> shape, const std::vector<double>& values) {
  Tensor result = Tensor::zeros(dtype, std::move(shape));
  invariant(result.numel() == std::ssize(values), "the values do not fill the shape");
  for (int64_t i = 0; i < result.numel(); ++i) store_scalar(result.bytes.data(), dtype, i, values[i]);
  return result;
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values;
  for (int64_t i = 0; i < tensor.numel(); ++i)
    values.push_back(std::get<double>(convert(element(tensor, i), DType::kF64)));
  return values;
}

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, Random& random) {
  Tensor result = Tensor::zeros(dtype, std::move(shape));
  for (int64_t i = 0, count = result.numel(); i < count; ++i) {
    const Scalar value = is_float(dtype)         ? Scalar(random.real(-1, 1))
                         : dtype == DType::kBool ? random.between(0, 1)
                                                 : random.between(-8, 8);
    store_scalar(result.bytes.data(), dtype, i, value);
  }
  return result;
}

std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed, std::span<const int64_t> sizes) {
  Random random(seed);
  std::vector<Tensor> inputs;
  for (const NodeId id : graph.parameters) {
    inputs.push_back(random_tensor(graph[id].type.dtype, evaluate(graph[id].type.shape, sizes), random));
  }
  return inputs;
}

void expect_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  expect_agreement(actual, expected, [&](double a, double b) {
    return std::isfinite(b) && std::abs(a - b) <= tolerance * (1 + std::abs(b));
  });
}

void expect_close(std::span<const Tensor> actual, std::span<const Tensor> expected, double tolerance) {
  expect_each(actual, expected, [&](const Tensor& a, const Tensor& b) { expect_close(a, b, tolerance); });
}

void expect_same_bits(const Tensor& actual, const Tensor& expected) {
  expect_agreement(actual, expected, [](double, double) { return false; });
}

void expect_same_bits(std::span<const Tensor> actual, std::span<const Tensor> expected) {
  expect_each(actual, expected, [](const Tensor& a, const Tensor& b) { expect_same_bits(a, b); });
}

}  // namespace fusee::test
