#pragma once

#include <map>

#include "import/onnx/proto.h"

namespace fusee::onnx {

/// The files beside a model that hold its tensors. Each is mapped once.
class ExternalData {
 public:
  explicit ExternalData(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Throws an Error if the file is missing or too short, or if its path leaves the folder.
  Bytes find(const TensorProto& tensor);

 private:
  std::filesystem::path folder_;
  std::map<std::string_view, Bytes> files_;
};

}  // namespace fusee::onnx
