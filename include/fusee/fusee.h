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

/// A loaded model. It may be called from many threads at once. Copies share one model.
class Model {
 public:
  explicit Model(const std::string& path, const std::map<std::string, std::string>& options = {}) {
    std::vector<const char*> words;
    for (const auto& [name, value] : options) words.insert(words.end(), {name.c_str(), value.c_str()});
    words.push_back(nullptr);
    fusee_model* loaded = nullptr;
    check(fusee_load(path.c_str(), words.data(), &loaded));
    model_.reset(loaded, fusee_free);
  }

  std::vector<std::string> input_names() const { return names(fusee_input_name); }
  std::vector<std::string> output_names() const { return names(fusee_output_name); }

  /// An input's dtype and shape, with -1 for each size that varies. `data` is null.
  View input_type(size_t index) const {
    const fusee_tensor* type = fusee_input_type(model_.get(), index);
    if (type == nullptr) throw std::out_of_range("the model has no such input");
    return {type->dtype, {type->shape, type->shape + type->rank}, nullptr};
  }

  std::vector<Array> operator()(const std::vector<View>& inputs) const {
    std::vector<Array> outputs;
    outputs.reserve(fusee_output_count(model_.get()));
    const auto allocate = [](void* list, size_t /*index*/, const fusee_tensor* type, size_t bytes) noexcept -> void* {
      try {
        Array array{type->dtype, {type->shape, type->shape + type->rank}, std::vector<std::byte>(bytes)};
        return static_cast<std::vector<Array>*>(list)->emplace_back(std::move(array)).bytes.data();
      } catch (const std::exception&) {
        return nullptr;
      }
    };
    check(fusee_run(model_.get(), tensors(inputs).data(), inputs.size(), allocate, &outputs));
    return outputs;
  }

  /// Each buffer must have its output's dtype and shape, and overlap nothing else.
  void operator()(const std::vector<View>& inputs, const std::vector<Buffer>& outputs) const {
    check(fusee_run_into(model_.get(), tensors(inputs).data(), inputs.size(), tensors(outputs).data(), outputs.size()));
  }

 private:
  static void check(fusee_status status) {
    if (status != FUSEE_OK) throw Error(status);
  }

  template <class T>
  static std::vector<fusee_tensor> tensors(const std::vector<T>& given) {
    std::vector<fusee_tensor> list;
    for (const T& x : given) list.push_back({x.dtype, x.shape.size(), x.shape.data(), const_cast<void*>(x.data)});
    return list;
  }

  std::vector<std::string> names(const char* (*name_of)(const fusee_model*, size_t)) const {
    std::vector<std::string> list;
    while (const char* name = name_of(model_.get(), list.size())) list.emplace_back(name);
    return list;
  }

  std::shared_ptr<fusee_model> model_;
};

}  // namespace v1
}  // namespace fusee
