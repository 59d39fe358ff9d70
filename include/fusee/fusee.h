// Fusee's C++ API. It is a header over the C API, so it works with either library and with any C++17 compiler.
#pragma once

#include <fusee/c_api.h>

#include <cstddef>
#include <exception>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace fusee {
inline namespace v1 {

/// A failure of loading or running. The message names the cause.
class Error : public std::runtime_error {
 public:
  explicit Error(fusee_status status) : std::runtime_error(fusee_last_error()), status_(status) {}
  fusee_status status() const { return status_; }

 private:
  fusee_status status_;
};

/// An input: dense, row-major memory that the caller owns.
struct View {
  fusee_dtype dtype;
  std::vector<int64_t> shape;
  const void* data;
};

/// An output: dense, row-major memory that the caller owns and the model writes.
struct Buffer {
  fusee_dtype dtype;
  std::vector<int64_t> shape;
  void* data;
};

/// An output that owns its elements.
struct Array {
  fusee_dtype dtype;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;

  template <class T>
  const T* data() const {
    return reinterpret_cast<const T*>(bytes.data());
  }
};

namespace detail {

inline void check(fusee_status status) {
  if (status != FUSEE_OK) throw Error(status);
}

template <class T>
std::vector<fusee_tensor> tensors(const std::vector<T>& given) {
  std::vector<fusee_tensor> list;
  for (const T& x : given) list.push_back({x.dtype, x.shape.size(), x.shape.data(), const_cast<void*>(x.data)});
  return list;
}

/// Pairs as the C API takes them.
inline std::vector<const char*> words(const std::map<std::string, std::string>& pairs) {
  std::vector<const char*> list;
  for (const auto& [first, second] : pairs) list.insert(list.end(), {first.c_str(), second.c_str()});
  list.push_back(nullptr);
  return list;
}

template <class Owner>
std::vector<std::string> names(const Owner* owner, const char* (*name_of)(const Owner*, size_t)) {
  std::vector<std::string> list;
  while (const char* name = name_of(owner, list.size())) list.emplace_back(name);
  return list;
}

/// A fusee_allocator that appends to a std::vector<Array>.
inline void* add_array(void* list, size_t /*index*/, const fusee_tensor* type, size_t bytes) noexcept {
  try {
    Array array{type->dtype, {type->shape, type->shape + type->rank}, std::vector<std::byte>(bytes)};
    return static_cast<std::vector<Array>*>(list)->emplace_back(std::move(array)).bytes.data();
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace detail

/// The calls of one model that share state. It serves one thread at a time. A copy has a state of its own.
class Session {
 public:
  Session(const Session& other) {
    fusee_session* copy = nullptr;
    detail::check(fusee_session_copy(other.session_.get(), &copy));
    session_.reset(copy);
  }
  Session(Session&&) = default;
  Session& operator=(const Session& other) { return *this = Session(other); }
  Session& operator=(Session&&) = default;
  ~Session() = default;

  /// The inputs and outputs that are not carried, and the inputs that are.
  std::vector<std::string> input_names() const { return detail::names(session_.get(), fusee_session_input_name); }
  std::vector<std::string> output_names() const { return detail::names(session_.get(), fusee_session_output_name); }
  std::vector<std::string> state_names() const { return detail::names(session_.get(), fusee_session_state_name); }

  std::vector<Array> operator()(const std::vector<View>& inputs) {
    std::vector<Array> outputs;
    detail::check(
        fusee_session_run(session_.get(), detail::tensors(inputs).data(), inputs.size(), detail::add_array, &outputs));
    return outputs;
  }

  /// Each buffer must have its output's dtype and shape, and overlap nothing else.
  void operator()(const std::vector<View>& inputs, const std::vector<Buffer>& outputs) {
    detail::check(fusee_session_run_into(session_.get(), detail::tensors(inputs).data(), inputs.size(),
                                         detail::tensors(outputs).data(), outputs.size()));
  }

  void reset() { detail::check(fusee_session_reset(session_.get())); }

  /// These take an index in state_names(), and copy the elements.
  Array state(size_t index) const {
    std::vector<Array> one;
    detail::check(fusee_session_get_state(session_.get(), index, detail::add_array, &one));
    return std::move(one.front());
  }
  void set_state(size_t index, const View& values) {
    detail::check(fusee_session_set_state(session_.get(), index, detail::tensors(std::vector{values}).data()));
  }

 private:
  friend class Model;

  Session(const fusee_model* model, const char* const* carry) {
    fusee_session* created = nullptr;
    detail::check(fusee_session_create(model, carry, &created));
    session_.reset(created);
  }

  std::unique_ptr<fusee_session, void (*)(fusee_session*)> session_{nullptr, fusee_session_free};
};

/// A loaded model. It may be called from many threads at once. Copies share one model.
class Model {
 public:
  explicit Model(const std::string& path, const std::map<std::string, std::string>& options = {}) {
    fusee_model* loaded = nullptr;
    detail::check(fusee_load(path.c_str(), detail::words(options).data(), &loaded));
    model_.reset(loaded, fusee_free);
  }

  std::vector<std::string> input_names() const { return detail::names(model_.get(), fusee_input_name); }
  std::vector<std::string> output_names() const { return detail::names(model_.get(), fusee_output_name); }

  /// An input's dtype and shape, with -1 for each size that varies. `data` is null.
  View input_type(size_t index) const {
    const fusee_tensor* type = fusee_input_type(model_.get(), index);
    if (type == nullptr) throw std::out_of_range("the model has no such input");
    return {type->dtype, {type->shape, type->shape + type->rank}, nullptr};
  }

  std::vector<Array> operator()(const std::vector<View>& inputs) const {
    std::vector<Array> outputs;
    outputs.reserve(fusee_output_count(model_.get()));
    detail::check(fusee_run(model_.get(), detail::tensors(inputs).data(), inputs.size(), detail::add_array, &outputs));
    return outputs;
  }

  /// Each buffer must have its output's dtype and shape, and overlap nothing else.
  void operator()(const std::vector<View>& inputs, const std::vector<Buffer>& outputs) const {
    detail::check(fusee_run_into(model_.get(), detail::tensors(inputs).data(), inputs.size(),
                                 detail::tensors(outputs).data(), outputs.size()));
  }

  /// A session that carries the model's usual state, or else each of these inputs from its output.
  Session session() const { return {model_.get(), nullptr}; }
  Session session(const std::map<std::string, std::string>& carry) const {
    return {model_.get(), detail::words(carry).data()};
  }

 private:
  std::shared_ptr<fusee_model> model_;
};

}  // namespace v1
}  // namespace fusee
