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

/// Both paths are canonical. A folder that could not be resolved is an empty path, and contains nothing.
bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Hugging Face's cache keeps large files once for all its repositories, as CACHE/blobs/PREFIX/HASH.
bool is_shared_blob_of_its_cache(const fs::path& file, const fs::path& model) {
  const fs::path store = file.parent_path().parent_path();
  std::error_code ignored;
  return fs::exists(store / ".huggingface-shared-blobs", ignored) && is_inside(model, store.parent_path());
}

}  // namespace

Bytes ExternalData::read(std::string_view location) const {
  require(!model_.empty(), "it has external data, '{}', so it must be loaded from its path", location);
  const fs::path given(location);
  require(!given.empty() && given.is_relative() && std::ranges::find(given, "..") == given.end() &&
              location.find('\0') == std::string_view::npos,
          "the path of its external data, '{}', leaves the model's folder", location);
  std::error_code ignored;
  const fs::path path = model_.parent_path() / given;
  const fs::path real = fs::canonical(path, ignored);
  require(fs::is_regular_file(real, ignored), "its external data {} is missing", path.string());
  const fs::path real_model = fs::canonical(model_, ignored);
  // In Hugging Face's cache, both the model and its data are links into one other folder.
  require(is_inside(real, fs::canonical(model_.parent_path() / ".", ignored)) ||
              is_inside(real, real_model.parent_path()) || is_shared_blob_of_its_cache(real, real_model),
          "its external data {} is a link to {}, which leaves the model's folder", location, real.string());
  Bytes file = Bytes::of_file(real, access_);
  require(!file.view.starts_with("version https://git-lfs"),
          "its external data {} is a Git LFS pointer; run 'git lfs pull'", location);
  return file;
}

Bytes ExternalData::find(const TensorProto& tensor) {
  require(tensor.external.contains("location"), "the tensor '{}' is external, but names no file", tensor.name);
  const std::string_view location = tensor.external.at("location");
  if (!files_.contains(location)) files_[location] = read(location);
  const Bytes& file = files_[location];
  const uint64_t offset = number_of(tensor, "offset", 0);
  const uint64_t length = number_of(tensor, "length", tensor.needed_bytes());
  require(offset <= file.view.size() && length <= file.view.size() - offset,
          "its external data {} is cut short: it has {} bytes, and the tensor '{}' takes {} from byte {}", location,
          file.view.size(), tensor.name, length, offset);
  return file.part(file.view.substr(offset, length));
}

std::vector<fs::path> ExternalData::locations() const {
  std::vector<fs::path> paths;
  for (const auto& entry : files_) paths.emplace_back(entry.first);
  return paths;
}

}  // namespace fusee::onnx
