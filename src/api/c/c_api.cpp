// Implements the C API over api::Model, and turns exceptions into status codes.
#include <fusee/c_api.h>

#include <algorithm>

#include "api/c/load_file.h"
#include "support/fork.h"

using namespace fusee;  // NOLINT(google-build-using-namespace)

struct fusee_model {  // NOLINT(readability-identifier-naming)
  std::unique_ptr<api::Model> model;
  std::vector<std::vector<int64_t>> shapes;
  std::vector<fusee_tensor> types;
};

namespace {

/// In the order of kDTypes.
constexpr std::array<fusee_dtype, kDTypes.size()> kCodes = {FUSEE_BOOL, FUSEE_U8,  FUSEE_U16, FUSEE_U32, FUSEE_U64,
                                                            FUSEE_I8,   FUSEE_I16, FUSEE_I32, FUSEE_I64, FUSEE_F16,
                                                            FUSEE_BF16, FUSEE_F32, FUSEE_F64};

thread_local std::string last_error;

fusee_dtype code_of(DType dtype) { return kCodes[static_cast<size_t>(dtype)]; }

api::TensorView view_of(const fusee_tensor& tensor) {
  const auto* found = std::ranges::find(kCodes, tensor.dtype);
  require(found != kCodes.end(), "there is no dtype {}", static_cast<int>(tensor.dtype));
  require(tensor.shape != nullptr || tensor.rank == 0, "a tensor's shape is NULL");
  return {kDTypes[found - kCodes.begin()], {tensor.shape, tensor.rank}, tensor.data};
}

Type type_of(DType dtype, std::span<const int64_t> shape) { return {dtype, {shape.begin(), shape.end()}}; }

fusee_status failure(fusee_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // Short enough to need no allocation.
  }
  return status;
}

template <class Work>
fusee_status guarded(Work work) noexcept {
  try {
    work();
    return FUSEE_OK;
  } catch (const Error& error) {
    return failure(FUSEE_BAD_INPUT, error.what());
  } catch (const std::exception& error) {
    return failure(FUSEE_FAULT, error.what());
  } catch (...) {
    return failure(FUSEE_FAULT, "an exception of an unknown type was thrown");
  }
}

void run(const fusee_model* model, const fusee_tensor* inputs, size_t count, const api::Allocate& allocate) {
  require(model != nullptr && (inputs != nullptr || count == 0), "the model or its inputs are NULL");
  std::vector<api::TensorView> views;
  for (const fusee_tensor& input : std::span(inputs, count)) views.push_back(view_of(input));
  model->model->run(views, [&](size_t index, DType dtype, std::span<const int64_t> shape) {
    void* data = allocate(index, dtype, shape);
    require(data != nullptr || std::ranges::count(shape, 0) > 0, "there is no memory for the output {}",
            fusee_output_name(model, index));
    return data;
  });
}

}  // namespace

const char* fusee_last_error() { return last_error.c_str(); }

fusee_status fusee_load(const char* path, const char* const* options, fusee_model** model) {
  return guarded([&] {
    require(path != nullptr && model != nullptr, "the path, or the place for the model, is NULL");
    *model = nullptr;
    const ForkDelay delay;
    std::vector<std::pair<std::string, std::string>> given;
    for (; options != nullptr && options[0] != nullptr; options += 2) {
      require(options[1] != nullptr, "the option {} has no value", options[0]);
      given.emplace_back(options[0], options[1]);
    }
    auto loaded = std::make_unique<fusee_model>(fusee_model{api::load_file(path, parse_options(given))});
    for (const Port& port : loaded->model->interface().inputs) {
      std::vector<int64_t>& shape = loaded->shapes.emplace_back();
      for (const Dim& size : port.type.shape) shape.push_back(size.is_constant() ? size.constant() : -1);
      loaded->types.push_back({code_of(port.type.dtype), shape.size(), shape.data(), nullptr});
    }
    *model = loaded.release();
  });
}

void fusee_free(fusee_model* model) { delete model; }

size_t fusee_input_count(const fusee_model* model) { return model ? model->types.size() : 0; }
size_t fusee_output_count(const fusee_model* model) { return model ? model->model->interface().outputs.size() : 0; }

const char* fusee_input_name(const fusee_model* model, size_t index) {
  return index < fusee_input_count(model) ? model->model->interface().inputs[index].name.c_str() : nullptr;
}

const char* fusee_output_name(const fusee_model* model, size_t index) {
  return index < fusee_output_count(model) ? model->model->interface().outputs[index].c_str() : nullptr;
}

const fusee_tensor* fusee_input_type(const fusee_model* model, size_t index) {
  return index < fusee_input_count(model) ? &model->types[index] : nullptr;
}

fusee_status fusee_run(const fusee_model* model, const fusee_tensor* inputs, size_t input_count,
                       fusee_allocator allocate, void* context) {
  return guarded([&] {
    require(allocate != nullptr, "the allocator is NULL");
    run(model, inputs, input_count, [&](size_t index, DType dtype, std::span<const int64_t> shape) {
      const fusee_tensor type{code_of(dtype), shape.size(), shape.data(), nullptr};
      return allocate(context, index, &type, type_of(dtype, shape).bytes().constant());
    });
  });
}

fusee_status fusee_run_into(const fusee_model* model, const fusee_tensor* inputs, size_t input_count,
                            const fusee_tensor* outputs, size_t output_count) {
  return guarded([&] {
    require(outputs != nullptr || output_count == 0, "the outputs are NULL");
    require(output_count == fusee_output_count(model), "the model has {} outputs, not {}", fusee_output_count(model),
            output_count);
    run(model, inputs, input_count, [&](size_t index, DType dtype, std::span<const int64_t> shape) {
      const api::TensorView given = view_of(outputs[index]);
      if (given.dtype != dtype || !std::ranges::equal(given.shape, shape)) {
        fail("the output {} is {}, but its buffer is {}", fusee_output_name(model, index),
             to_string(type_of(dtype, shape)), to_string(type_of(given.dtype, given.shape)));
      }
      return outputs[index].data;
    });
  });
}
