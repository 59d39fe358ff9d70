// Reads the tensors that an ONNX model keeps in separate files.
#pragma once

#include <map>

#include "import/onnx/proto.h"

namespace fusee::onnx {

/// The files beside a model that hold its tensors. Each is read once.
class ExternalData {
 public:
  /// `model` is the path of the model's own file, or empty if it has none.
  ExternalData(std::filesystem::path model, FileAccess access) : model_(std::move(model)), access_(access) {}

  /// Throws an Error if the file is missing or too short, or if it is outside the model's folder.
  Bytes find(const TensorProto& tensor);
  /// The files that have been read, as the model names them.
  std::vector<std::filesystem::path> locations() const;

 private:
  Bytes read(std::string_view location) const;

  std::filesystem::path model_;
  FileAccess access_;
  std::map<std::string_view, Bytes> files_;
};

}  // namespace fusee::onnx
