#include "import/onnx/external_data.h"

#include <algorithm>
#include <charconv>

#include "shape/integer.h"
#include "support/error.h"

namespace fusee::onnx {
namespace {

namespace fs = std::filesystem;

uint64_t number_of(const TensorProto& tensor, std::string_view key, uint64_t otherwise) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return otherwise;
  const std::string_view text = found->second;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), otherwise);
  require(error == std::errc() && end == text.data() + text.size(), "the {} of the tensor '{}' is no number", key,
          tensor.name);
  return otherwise;
}

/// Links are followed, since Hugging Face's cache is made of them. So only the path that the model gives is judged.
Bytes map_data(const fs::path& folder, std::string_view location) {
  const fs::path path(location);
  require(!path.empty() && path.is_relative() && std::ranges::find(path, "..") == path.end() &&
              location.find('\0') == std::string_view::npos,
          "the path of its external data, '{}', leaves the model's folder", location);
  std::error_code ignored;
  require(fs::is_regular_file(folder / path, ignored), "its external data {} is missing", (folder / path).string());
  Bytes file = Bytes::of_file(folder / path);
  require(!file.view.starts_with("version https://git-lfs"),
          "its external data {} is a Git LFS pointer; run 'git lfs pull'", location);
  return file;
}

}  // namespace

Bytes ExternalData::find(const TensorProto& tensor) {
  require(tensor.external.contains("location"), "the tensor '{}' is external, but names no file", tensor.name);
  const std::string_view location = tensor.external.at("location");
  if (!files_.contains(location)) files_[location] = map_data(folder_, location);
  const Bytes& file = files_[location];
  int64_t needed = size_of(dtype_of(tensor.type));
  for (const int64_t size : tensor.shape) needed = checked_mul(needed, std::max<int64_t>(size, 0));
  const uint64_t offset = number_of(tensor, "offset", 0);
  const uint64_t length = number_of(tensor, "length", needed);
  require(offset <= file.view.size() && length <= file.view.size() - offset,
          "its external data {} is cut short: it has {} bytes, and the tensor '{}' takes {} from byte {}", location,
          file.view.size(), tensor.name, length, offset);
  return file.part(file.view.substr(offset, length));
}

}  // namespace fusee::onnx
