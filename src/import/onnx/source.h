// The interface of the ONNX importer: opens a file as a Source, which imports it for example sizes.
#pragma once

#include "import/source/source.h"

namespace fusee::onnx {

inline constexpr int kOldestOpset = 7;
inline constexpr int kNewestOpset = 29;

/// Reads a model, with the external data beside its `path`. One Error lists all the ops and types that Fusee lacks.
std::unique_ptr<const Source> open(const Bytes& file, const std::filesystem::path& path,
                                   FileAccess access = FileAccess::kCopy);

/// The model's Source::inputs(), even if the model has ops that Fusee lacks.
Graph inputs_of(const Bytes& file, const std::filesystem::path& path);

/// Whether a value of this shape may be given for a scalar. ONNX Runtime allows any rank, and callers do give a list of
/// one number.
bool is_wrapped_scalar(std::span<const int64_t> shape);

}  // namespace fusee::onnx
