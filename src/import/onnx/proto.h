// Decodes the parts of onnx.proto that inference needs. Every string_view points into the file's bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shape/tensor.h"
#include "support/bytes.h"

namespace fusee::onnx {

/// The limit on the depth of nested graphs and function calls.
inline constexpr int kMaxNesting = 32;

/// For a value of TensorProto.DataType. Throws Unsupported, with the type's name, for one that Fusee lacks.
DType dtype_of(int64_t code);

/// As the specification spells it: "float", "int64".
std::string name_of_type(int64_t code);

/// An integer type of fewer than 8 bits, such as int4. Only quantised weights and their zero points can have one.
struct CodeType {
  DType dtype;  ///< The type of a byte with the same sign.
  int bits;
};
std::optional<CodeType> code_type_of(int64_t code);

struct TensorProto {
  std::string_view name;
  int64_t type = 0;
  std::vector<int64_t> shape;
  Bytes bytes;  ///< Little-endian, from whichever field held the elements.
  std::map<std::string_view, std::string_view> external;

  int64_t needed_bytes() const;
  /// Throws an Error unless the number of bytes matches the shape and type.
  void check() const;
  Tensor copy() const;
};

struct GraphProto;

struct Attribute {
  std::string_view name;
  std::string_view reference;  ///< Inside a function: the name of the caller's attribute that supplies the value.
  /// A single value is a list of one.
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string_view> texts;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string_view name;
  std::string_view domain;  ///< Empty for ai.onnx.
  std::string_view op;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;

  /// "Relu", or "com.microsoft.Gelu".
  std::string full_op() const;
};

struct ValueInfo {
  struct Axis {
    int64_t size = -1;  ///< Negative if it is not fixed.
    std::string_view name;
  };

  std::string_view name;
  std::string_view kind = "tensor";  ///< Or "sequence", "map" and so on.
  int64_t type = 0;
  std::optional<std::vector<Axis>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::map<std::string_view, TensorProto> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::string_view name;
  std::string_view description;
};

struct FunctionProto {
  GraphProto body;
  std::vector<Attribute> defaults;
  std::optional<int64_t> opset;
};

struct ModelProto {
  Bytes file;
  int64_t ir_version = 0;
  std::optional<int64_t> opset;  ///< Of ai.onnx.
  GraphProto graph;              ///< Without the inputs that only list a weight, and that no call may give.
  std::vector<std::filesystem::path> data_files;   ///< Of its external data, relative to its folder.
  std::map<std::string, FunctionProto> functions;  ///< Keyed by key_of() a node that calls them.
  std::string_view producer;
  std::string_view domain;
  std::string_view description;
  int64_t version = 0;
  std::map<std::string_view, std::string_view> metadata;
};

std::string key_of(const NodeProto& call);

/// `path` is that of the file, beside which its external data lies. Throws an Error for anything malformed.
ModelProto decode_model(const Bytes& file, const std::filesystem::path& path, FileAccess access);

/// Whether the file is in ONNX Runtime's own format, which decode_model() refuses.
bool is_ort_format(std::string_view file);

/// A .pb file that holds one TensorProto.
Tensor decode_tensor(const Bytes& file);

}  // namespace fusee::onnx
