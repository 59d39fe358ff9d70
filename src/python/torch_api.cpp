#include "python/torch_api.h"

#include <cstddef>

#include "support/error.h"

namespace fusee::python {
namespace {

struct DTypeNames {
  const char* torch;
  dlpack::DataType dlpack;
};

/// In the order of kDTypes.
constexpr std::array<DTypeNames, kDTypes.size()> kNames = {{
    {"bool", {dlpack::TypeCode::kBool, 8, 1}},
    {"uint8", {dlpack::TypeCode::kUInt, 8, 1}},
    {"uint16", {dlpack::TypeCode::kUInt, 16, 1}},
    {"uint32", {dlpack::TypeCode::kUInt, 32, 1}},
    {"uint64", {dlpack::TypeCode::kUInt, 64, 1}},
    {"int8", {dlpack::TypeCode::kInt, 8, 1}},
    {"int16", {dlpack::TypeCode::kInt, 16, 1}},
    {"int32", {dlpack::TypeCode::kInt, 32, 1}},
    {"int64", {dlpack::TypeCode::kInt, 64, 1}},
    {"float16", {dlpack::TypeCode::kFloat, 16, 1}},
    {"bfloat16", {dlpack::TypeCode::kBFloat, 16, 1}},
    {"float32", {dlpack::TypeCode::kFloat, 32, 1}},
    {"float64", {dlpack::TypeCode::kFloat, 64, 1}},
}};

std::optional<DType> from_dlpack(dlpack::DataType type) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i].dlpack == type) return kDTypes[i];
  }
  return std::nullopt;
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object interned(const char* text) { return checked(PyUnicode_InternFromString(text)); }

const dlpack::ExchangeApi* find_exchange_api(nb::handle tensor_type) {
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  const dlpack::ExchangeApi* api = nullptr;
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::kExchangeCapsule) != 0) {
    api = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), dlpack::kExchangeCapsule));
  }
  while (api != nullptr && api->major_version != dlpack::kMajorVersion) api = api->older;
  require(api != nullptr && api->borrow != nullptr,
          "this PyTorch lacks version 1 of DLPack's C exchange API; Fusee needs torch 2.11 or newer");
  return api;
}

}  // namespace

nb::object to_tuple(std::span<const int64_t> numbers) {
  nb::object tuple = checked(PyTuple_New(std::ssize(numbers)));
  for (Py_ssize_t i = 0; i < std::ssize(numbers); ++i) {
    PyTuple_SetItem(tuple.ptr(), i, checked(PyLong_FromLongLong(numbers[i])).release().ptr());
  }
  return tuple;
}

TorchApi::TorchApi() {
  const nb::module_ torch = nb::module_::import_("torch");
  tensor_type_ = torch.attr("Tensor");
  exchange_ = find_exchange_api(tensor_type_);
  is_neg_ = tensor_type_.attr("is_neg");
  version_name_ = interned("_version");
  // Inductor's allocator, which skips the argument parser and the dispatcher, and so takes a third of the time.
  const nb::object allocators = torch.attr("_C").attr("_dynamo").attr("guards");
  empty_strided_ = allocators.attr("_empty_strided_cpu");
  empty_strided_on_current_gpu_ = allocators.attr("_empty_strided_cuda");
  get_current_gpu_ = nb::getattr(torch.attr("_C"), "_cuda_getDevice", nb::none());  // A build for CPUs lacks it.
  empty_strided_anywhere_ = torch.attr("empty_strided");
  get_num_threads_ = torch.attr("get_num_threads");
  profiler_ = torch.attr("autograd").attr("profiler");
  profiling_name_ = interned("_is_profiler_enabled");
  for (size_t i = 0; i < kNames.size(); ++i) dtypes_[i] = torch.attr(kNames[i].torch);
}

bool TorchApi::is_tensor(nb::handle object) const {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
}

BorrowedTensor TorchApi::borrow(nb::handle tensor) const {
  dlpack::Tensor lent{};
  if (exchange_->borrow(tensor.ptr(), &lent) != 0) throw nb::python_error();
  const auto rank = static_cast<size_t>(lent.rank);
  return {.data = lent.data == nullptr ? nullptr : static_cast<std::byte*>(lent.data) + lent.byte_offset,
          .dtype = from_dlpack(lent.dtype),
          .on_cpu = lent.device_type == dlpack::kCpu,
          .gpu = lent.device_type == dlpack::kCuda ? std::optional(lent.device_id) : std::nullopt,
          .shape = {lent.shape, rank},
          .strides = {lent.strides, rank}};
}

bool TorchApi::is_negated(nb::handle tensor) const {
  PyObject* const argument = tensor.ptr();
  return checked(PyObject_Vectorcall(is_neg_.ptr(), &argument, 1, nullptr)).ptr() == Py_True;
}

std::optional<int64_t> TorchApi::version(nb::handle tensor) const {
  PyObject* version = PyObject_GetAttr(tensor.ptr(), version_name_.ptr());
  if (version == nullptr && PyErr_ExceptionMatches(PyExc_RuntimeError) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  return nb::cast<int64_t>(checked(version));
}

nb::object TorchApi::allocate(DType dtype, nb::handle shape, nb::handle strides) const {
  const std::array arguments = {shape.ptr(), strides.ptr(), dtypes_[static_cast<size_t>(dtype)].ptr()};
  return checked(PyObject_Vectorcall(empty_strided_.ptr(), arguments.data(), arguments.size(), nullptr));
}

nb::object TorchApi::allocate_on_gpu(int gpu, DType dtype, nb::handle shape, nb::handle strides) const {
  const nb::handle type = dtypes_[static_cast<size_t>(dtype)];
  if (nb::cast<int>(get_current_gpu_()) == gpu) return empty_strided_on_current_gpu_(shape, strides, type);
  return empty_strided_anywhere_(shape, strides, nb::arg("dtype") = type, nb::arg("device") = gpu);
}

void* TorchApi::current_stream(int gpu) const {
  // Fusee's launches leave no context current. If cuBLAS came next on autograd's thread, PyTorch would warn of that.
  thread_local bool has_context = false;
  if (!has_context && nb::cast<int>(get_current_gpu_()) == gpu) {
    nb::module_::import_("torch.cuda").attr("set_device")(gpu);
    has_context = true;
  }
  void* stream = nullptr;
  if (exchange_->current_stream(dlpack::kCuda, gpu, &stream) != 0) throw nb::python_error();
  return stream;
}

int TorchApi::thread_count() const { return nb::cast<int>(get_num_threads_()); }

bool TorchApi::is_profiling() const { return nb::getattr(profiler_, profiling_name_, nb::none()).ptr() == Py_True; }

}  // namespace fusee::python
