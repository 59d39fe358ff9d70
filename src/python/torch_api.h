// Reads and allocates PyTorch tensors from C++, without linking to PyTorch.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "python/dlpack.h"
#include "shape/dtype.h"

namespace fusee::python {

namespace nb = nanobind;

/// What a tensor looked like when it was borrowed. The spans last until Python code next runs.
struct BorrowedTensor {
  void* data = nullptr;        ///< The first element. Null for a tensor with no memory of its own.
  std::optional<DType> dtype;  ///< Empty for a dtype that Fusee lacks.
  bool on_cpu = false;
  std::optional<int> gpu;  ///< For a CUDA tensor.
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;
};

nb::object to_tuple(std::span<const int64_t> numbers);

/// PyTorch, reached through Python and DLPack, so that one binary serves every version. Needs the GIL.
class TorchApi {
 public:
  TorchApi();

  bool is_tensor(nb::handle object) const;
  BorrowedTensor borrow(nb::handle tensor) const;
  /// Whether the tensor's memory holds the negatives of its values, which DLPack does not tell.
  bool is_negated(nb::handle tensor) const;
  /// The count of in-place writes. Inference tensors keep none.
  std::optional<int64_t> version(nb::handle tensor) const;
  /// A CPU tensor, whatever the default device. `shape` and `strides` are tuples.
  nb::object allocate(DType dtype, nb::handle shape, nb::handle strides) const;
  nb::object allocate_on_gpu(int gpu, DType dtype, nb::handle shape, nb::handle strides) const;
  void* current_stream(int gpu) const;
  int thread_count() const;
  /// Whether torch.profiler is recording.
  bool is_profiling() const;

 private:
  const dlpack::ExchangeApi* exchange_ = nullptr;
  nb::object tensor_type_;
  nb::object is_neg_;
  nb::object version_name_;
  nb::object empty_strided_;
  nb::object empty_strided_on_current_gpu_;
  nb::object empty_strided_anywhere_;
  nb::object get_current_gpu_;
  nb::object get_num_threads_;
  nb::object profiler_;
  nb::object profiling_name_;
  std::array<nb::object, kDTypes.size()> dtypes_;
};

}  // namespace fusee::python
