// Implements the C API over api::Model and api::Session, and turns exceptions into status codes.
#include <fusee/c_api.h>

#include <algorithm>

#include "api/c/load_file.h"
#include "api/runtime/session.h"
#include "support/fork.h"

using namespace fusee;  // NOLINT(google-build-using-namespace)

struct fusee_model {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<const api::Model> model;
  std::vector<std::vector<int64_t>> shapes;
  std::vector<fusee_tensor> types;
};

struct fusee_session {  // NOLINT(readability-identifier-naming)
  api::Session session;
  std::vector<int> state_inputs = session.state_inputs();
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

/// The name of a model's or a session's output.
using OutputName = std::function<const char*(size_t index)>;

std::vector<api::TensorView> views_of(const fusee_tensor* inputs, size_t count) {
  require(inputs != nullptr || count == 0, "the inputs are NULL");
  std::vector<api::TensorView> views;
  for (const fusee_tensor& input : std::span(inputs, count)) views.push_back(view_of(input));
  return views;
}

void* checked_memory(void* data, std::span<const int64_t> shape, const char* name) {
  require(data != nullptr || std::ranges::count(shape, 0) > 0, "there is no memory for the output {}", name);
  return data;
}

api::Allocate from_allocator(fusee_allocator allocate, void* context, const OutputName& name_of) {
  require(allocate != nullptr, "the allocator is NULL");
  return [=](size_t index, DType dtype, std::span<const int64_t> shape) {
    const fusee_tensor type{code_of(dtype), shape.size(), shape.data(), nullptr};
    void* data = allocate(context, index, &type, type_of(dtype, shape).bytes().constant());
    return checked_memory(data, shape, name_of(index));
  };
}

api::Allocate from_buffers(const fusee_tensor* outputs, size_t count, size_t expected, const OutputName& name_of) {
  require(outputs != nullptr || count == 0, "the outputs are NULL");
  require(count == expected, "the model has {} outputs, not {}", expected, count);
  return [=](size_t index, DType dtype, std::span<const int64_t> shape) {
    const api::TensorView given = view_of(outputs[index]);
    if (given.dtype != dtype || !std::ranges::equal(given.shape, shape)) {
      fail("the output {} is {}, but its buffer is {}", name_of(index), to_string(type_of(dtype, shape)),
           to_string(type_of(given.dtype, given.shape)));
    }
    return checked_memory(outputs[index].data, shape, name_of(index));
  };
}

/// Reads a list of words that come in pairs.
std::vector<std::pair<std::string, std::string>> pairs_of(const char* const* words, std::string_view first_is,
                                                          std::string_view second_is) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (; words != nullptr && words[0] != nullptr; words += 2) {
    require(words[1] != nullptr, "the {} {} has no {}", first_is, words[0], second_is);
    pairs.emplace_back(words[0], words[1]);
  }
  return pairs;
}

const api::Model& model_of(const fusee_model* model) {
  require(model != nullptr, "the model is NULL");
  return *model->model;
}

auto& session_of(auto* session) {
  require(session != nullptr, "the session is NULL");
  return session->session;
}

}  // namespace

const char* fusee_last_error() { return last_error.c_str(); }

fusee_status fusee_load(const char* path, const char* const* options, fusee_model** model) {
  return guarded([&] {
    require(path != nullptr && model != nullptr, "the path, or the place for the model, is NULL");
    *model = nullptr;
    const ForkDelay delay;
    const Options given = parse_options(pairs_of(options, "option", "value"));
    auto loaded = std::make_unique<fusee_model>(fusee_model{api::load_file(path, given)});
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
    const auto name = [&](size_t index) { return fusee_output_name(model, index); };
    model_of(model).run(views_of(inputs, input_count), from_allocator(allocate, context, name));
  });
}

fusee_status fusee_run_into(const fusee_model* model, const fusee_tensor* inputs, size_t input_count,
                            const fusee_tensor* outputs, size_t output_count) {
  return guarded([&] {
    const auto name = [&](size_t index) { return fusee_output_name(model, index); };
    model_of(model).run(views_of(inputs, input_count),
                        from_buffers(outputs, output_count, fusee_output_count(model), name));
  });
}

fusee_status fusee_session_create(const fusee_model* model, const char* const* carry, fusee_session** session) {
  return guarded([&] {
    require(model != nullptr && session != nullptr, "the model, or the place for the session, is NULL");
    *session = nullptr;
    std::vector<api::Carry> carries;
    for (const auto& [input, output] : pairs_of(carry, "carried input", "output")) carries.push_back({input, output});
    *session = new fusee_session{{model->model, carry ? std::optional(carries) : std::nullopt}};
  });
}

fusee_status fusee_session_copy(const fusee_session* session, fusee_session** copy) {
  return guarded([&] {
    require(copy != nullptr, "the place for the copy is NULL");
    *copy = nullptr;
    *copy = new fusee_session{session_of(session)};
  });
}

fusee_status fusee_session_reset(fusee_session* session) {
  return guarded([&] { session_of(session).reset(); });
}

void fusee_session_free(fusee_session* session) { delete session; }

size_t fusee_session_input_count(const fusee_session* session) {
  return session ? session->session.inputs().size() : 0;
}
size_t fusee_session_output_count(const fusee_session* session) {
  return session ? session->session.outputs().size() : 0;
}
size_t fusee_session_state_count(const fusee_session* session) { return session ? session->state_inputs.size() : 0; }

const char* fusee_session_input_name(const fusee_session* session, size_t index) {
  if (index >= fusee_session_input_count(session)) return nullptr;
  return session->session.model().interface().inputs[session->session.inputs()[index]].name.c_str();
}

const char* fusee_session_output_name(const fusee_session* session, size_t index) {
  if (index >= fusee_session_output_count(session)) return nullptr;
  return session->session.model().interface().outputs[session->session.outputs()[index]].c_str();
}

const char* fusee_session_state_name(const fusee_session* session, size_t index) {
  if (index >= fusee_session_state_count(session)) return nullptr;
  return session->session.model().interface().inputs[session->state_inputs[index]].name.c_str();
}

fusee_status fusee_session_run(fusee_session* session, const fusee_tensor* inputs, size_t input_count,
                               fusee_allocator allocate, void* context) {
  return guarded([&] {
    const auto name = [&](size_t index) { return fusee_session_output_name(session, index); };
    session_of(session).run(views_of(inputs, input_count), from_allocator(allocate, context, name));
  });
}

fusee_status fusee_session_run_into(fusee_session* session, const fusee_tensor* inputs, size_t input_count,
                                    const fusee_tensor* outputs, size_t output_count) {
  return guarded([&] {
    const auto name = [&](size_t index) { return fusee_session_output_name(session, index); };
    session_of(session).run(views_of(inputs, input_count),
                            from_buffers(outputs, output_count, fusee_session_output_count(session), name));
  });
}

fusee_status fusee_session_get_state(const fusee_session* session, size_t index, fusee_allocator allocate,
                                     void* context) {
  return guarded([&] {
    const auto name = [&](size_t state) { return fusee_session_state_name(session, state); };
    session_of(session).read_state(index, from_allocator(allocate, context, name));
  });
}

fusee_status fusee_session_set_state(fusee_session* session, size_t index, const fusee_tensor* values) {
  return guarded([&] {
    require(values != nullptr, "the values are NULL");
    session_of(session).write_state(index, view_of(*values));
  });
}
