#include "import/onnx/proto.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "graph/infer.h"
#include "graph/scalar.h"
#include "import/onnx/external_data.h"
#include "import/onnx/node_order.h"
#include "shape/integer.h"
#include "support/error.h"

namespace fusee::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
  std::optional<CodeType> code;
};

constexpr auto kTypes = std::to_array<ElementType>({
    {"undefined"},
    {"float", DType::kF32},
    {"uint8", DType::kU8},
    {"int8", DType::kI8},
    {"uint16", DType::kU16},
    {"int16", DType::kI16},
    {"int32", DType::kI32},
    {"int64", DType::kI64},
    {"string"},
    {"bool", DType::kBool},
    {"float16", DType::kF16},
    {"double", DType::kF64},
    {"uint32", DType::kU32},
    {"uint64", DType::kU64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::kBF16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4", {}, CodeType{DType::kU8, 4}},
    {"int4", {}, CodeType{DType::kI8, 4}},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", {}, CodeType{DType::kU8, 2}},
    {"int2", {}, CodeType{DType::kI8, 2}},
    {"float6e2m3"},
    {"float6e3m2"},
});

std::optional<DType> known_dtype(int64_t code) {
  return code >= 0 && code < std::ssize(kTypes) ? kTypes[code].dtype : std::nullopt;
}

/// Reads one field, and checks that it has the wire type of what is asked for.
class Field {
 public:
  explicit Field(pbf_reader& reader) : reader_(reader) {}

  uint32_t number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  std::string_view text() {
    expect(Wire::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  int64_t integer() {
    expect(Wire::varint);
    return reader_.get_int64();
  }

  /// A repeated field may be packed or not.
  void add_integers(std::vector<int64_t>& list) {
    if (reader_.wire_type() == Wire::varint) return list.push_back(integer());
    expect(Wire::length_delimited);
    for (const int64_t value : reader_.get_packed_int64()) list.push_back(value);
  }

  template <class Real>
  void add_real_bytes(std::string& bytes) {
    if (reader_.wire_type() == Wire::length_delimited) return static_cast<void>(bytes += text());
    expect(sizeof(Real) == 4 ? Wire::fixed32 : Wire::fixed64);
    const uint64_t bits = sizeof(Real) == 4 ? reader_.get_fixed32() : reader_.get_fixed64();
    bytes.append(reinterpret_cast<const char*>(&bits), sizeof(Real));
  }

 private:
  void expect(Wire wire) const {
    require(reader_.wire_type() == wire, "it is corrupt: field {} has another type", number());
  }

  pbf_reader& reader_;
};

template <class Visit>
void for_each_field(std::string_view message, Visit visit) {
  try {
    pbf_reader reader(message.data(), message.size());
    for (Field field(reader); reader.next();) visit(field);
  } catch (const protozero::end_of_buffer_exception&) {
    fail("it is cut short or corrupt");
  } catch (const protozero::exception& error) {
    fail("it is corrupt: {}", error.what());
  }
}

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

void read_opset(std::string_view message, std::optional<int64_t>& opset) {
  std::string_view domain;
  int64_t version = 0;
  for_each_field(message, [&](Field& f) {
    switch (f.number()) {
      case 1: domain = plain_domain(f.text()); break;
      case 2: version = f.integer(); break;
      default: f.skip();
    }
  });
  if (domain.empty()) opset = version;
}

/// Calls `visit` with each field of this number.
template <class Visit>
void for_each_message(std::string_view message, uint32_t number, Visit visit) {
  for_each_field(message, [&](Field& f) { f.number() == number ? visit(f.text()) : f.skip(); });
}

void read_tensor_type(std::string_view message, ValueInfo& info) {
  const auto add_axis = [&](std::string_view dimension) {
    ValueInfo::Axis& axis = info.shape->emplace_back();
    for_each_field(dimension, [&](Field& f) {
      switch (f.number()) {
        case 1: axis.size = f.integer(); break;
        case 2: axis.name = f.text(); break;
        default: f.skip();
      }
    });
  };
  for_each_field(message, [&](Field& f) {
    switch (f.number()) {
      case 1: info.type = f.integer(); break;
      case 2:
        info.shape.emplace();
        for_each_message(f.text(), 1, add_axis);
        break;
      default: f.skip();
    }
  });
}

ValueInfo read_value_info(std::string_view message) {
  ValueInfo info;
  const auto read_type = [&](Field& f) {
    static const std::map<uint32_t, std::string_view> kKinds{
        {4, "sequence"}, {5, "map"}, {8, "sparse tensor"}, {9, "optional"}};
    if (kKinds.contains(f.number())) info.kind = kKinds.at(f.number());
    f.number() == 1 ? read_tensor_type(f.text(), info) : f.skip();
  };
  for_each_field(message, [&](Field& f) {
    switch (f.number()) {
      case 1: info.name = f.text(); break;
      case 2: for_each_field(f.text(), read_type); break;
      default: f.skip();
    }
  });
  return info;
}

/// The fields that hold a tensor's elements if raw_data does not. The tensor's type decides which field is used.
struct TypedFields {
  std::string floats;
  std::string doubles;
  std::vector<int64_t> int32s;  ///< Also narrower integers, bools and the bits of half types.
  std::vector<int64_t> int64s;
  std::vector<int64_t> uint64s;  ///< Also uint32.

  std::string bytes(DType dtype, std::string_view name) && {
    if (dtype == DType::kF32) return std::move(floats);
    if (dtype == DType::kF64) return std::move(doubles);
    const bool long_unsigned = dtype == DType::kU32 || dtype == DType::kU64;
    std::string result;
    for (int64_t value : dtype == DType::kI64 ? int64s : long_unsigned ? uint64s : int32s) {
      if (dtype == DType::kBool) value = value != 0 ? 1 : 0;
      // Some writers leave the sign of an int32 out of its varint.
      const bool fits = !is_integer(dtype) || dtype == DType::kI32 || convert(value, dtype) == Scalar(value);
      require(fits, "the tensor '{}' holds {}, which is no {}", name, value, to_string(dtype));
      result.append(reinterpret_cast<const char*>(&value), size_of(dtype));
    }
    return result;
  }
};

/// Normalises bools to 0 and 1. In the file any nonzero byte is true, but kernels expect 1.
Bytes as_flags(const Bytes& bytes) {
  const auto is_other = [](char byte) { return byte != 0 && byte != 1; };
  if (std::ranges::none_of(bytes.view, is_other)) return bytes;
  std::string flags(bytes.view);
  std::ranges::replace_if(flags, is_other, 1);
  return Bytes::of(std::move(flags));
}

class Decoder {
 public:
  /// Without `external`, a tensor must hold its own data.
  Decoder(Bytes file, ExternalData* external) : file_(std::move(file)), external_(external) {}

  ModelProto model() {
    require<Unsupported>(
        !is_ort_format(file_.view),
        "Fusee does not support ONNX Runtime's .ort format; load the .onnx file that it was made from");
    ModelProto model{file_};
    bool has_graph = false;
    for_each_field(file_.view, [&](Field& f) {
      switch (f.number()) {
        case 1: model.ir_version = f.integer(); break;
        case 2: model.producer = f.text(); break;
        case 4: model.domain = f.text(); break;
        case 5: model.version = f.integer(); break;
        case 6: model.description = f.text(); break;
        case 7:
          model.graph = graph(f.text(), 0);
          has_graph = true;
          break;
        case 8: read_opset(f.text(), model.opset); break;
        case 14: add_entry(f.text(), model.metadata); break;
        case 25: add_function(f.text(), model); break;
        default: f.skip();
      }
    });
    require(has_graph, "it has no graph, so it is cut short or is no ONNX model");
    // Before version 4 of the format, every weight had to be listed as an input.
    std::erase_if(model.graph.inputs, [&](const ValueInfo& input) {
      return model.graph.initializers.contains(input.name) &&
             (model.ir_version < 4 || input.type == 0 || code_type_of(input.type));
    });
    return model;
  }

  TensorProto tensor(std::string_view message) {
    TensorProto tensor;
    TypedFields typed;
    bool outside = false;
    for_each_field(message, [&](Field& f) {
      switch (f.number()) {
        case 1: f.add_integers(tensor.shape); break;
        case 2: tensor.type = f.integer(); break;
        case 4: f.add_real_bytes<float>(typed.floats); break;
        case 10: f.add_real_bytes<double>(typed.doubles); break;
        case 5: f.add_integers(typed.int32s); break;
        case 7: f.add_integers(typed.int64s); break;
        case 11: f.add_integers(typed.uint64s); break;
        case 8: tensor.name = f.text(); break;
        case 9: tensor.bytes = file_.part(f.text()); break;
        case 13: add_entry(f.text(), tensor.external); break;
        case 14: outside = f.integer() == 1; break;
        default: f.skip();
      }
    });
    const std::optional<DType> dtype = code_type_of(tensor.type) ? DType::kU8 : known_dtype(tensor.type);
    if (!dtype) return tensor;
    if (tensor.bytes.view.empty()) tensor.bytes = Bytes::of(std::move(typed).bytes(*dtype, tensor.name));
    require(!outside || external_, "its data is in another file");
    if (outside) tensor.bytes = external_->find(tensor);
    tensor.check();
    if (dtype == DType::kBool) tensor.bytes = as_flags(tensor.bytes);
    return tensor;
  }

 private:
  static void add_entry(std::string_view message, std::map<std::string_view, std::string_view>& entries) {
    std::string_view key;
    for_each_message(message, 1, [&](std::string_view text) { key = text; });
    for_each_message(message, 2, [&](std::string_view text) { entries[key] = text; });
  }

  Attribute attribute(std::string_view message, int depth) {
    enum Kind : uint8_t { kUndeclared = 0, kFloat = 1, kInteger = 2, kText = 3 };
    Attribute attribute;
    std::string reals;
    // The fields for a single value. If one is repeated, the last occurrence wins.
    std::string real;
    std::optional<int64_t> integer;
    std::optional<std::string_view> text;
    int64_t kind = kUndeclared;
    for_each_field(message, [&](Field& f) {
      switch (f.number()) {
        case 1: attribute.name = f.text(); break;
        case 2: f.add_real_bytes<float>(real.erase()); break;
        case 3: integer = f.integer(); break;
        case 4: text = f.text(); break;
        case 5: attribute.tensor = std::make_shared<const TensorProto>(tensor(f.text())); break;
        case 6: attribute.graph = std::make_shared<const GraphProto>(graph(f.text(), depth + 1)); break;
        case 7: f.add_real_bytes<float>(reals); break;
        case 8: f.add_integers(attribute.integers); break;
        case 9: attribute.texts.push_back(f.text()); break;
        case 20: kind = f.integer(); break;
        case 21: attribute.reference = f.text(); break;
        default: f.skip();
      }
    });
    // The kind decides which field is used. A proto3 writer omits a field whose value is zero.
    const auto is = [&](Kind single, bool given) { return kind == single || (kind == kUndeclared && given); };
    if (is(kFloat, !real.empty())) reals = real.empty() ? std::string(sizeof(float), 0) : real;
    if (is(kInteger, integer.has_value())) attribute.integers = {integer.value_or(0)};
    if (is(kText, text.has_value())) attribute.texts = {text.value_or("")};
    for (size_t at = 0; at + sizeof(float) <= reals.size(); at += sizeof(float)) {
      float value = 0;
      std::memcpy(&value, &reals[at], sizeof value);
      attribute.reals.push_back(value);
    }
    return attribute;
  }

  NodeProto node(std::string_view message, int depth) {
    NodeProto node;
    for_each_field(message, [&](Field& f) {
      switch (f.number()) {
        case 1: node.inputs.push_back(f.text()); break;
        case 2: node.outputs.push_back(f.text()); break;
        case 3: node.name = f.text(); break;
        case 4: node.op = f.text(); break;
        case 5: node.attributes.push_back(attribute(f.text(), depth)); break;
        case 7: node.domain = plain_domain(f.text()); break;
        case 8: node.overload = f.text(); break;
        default: f.skip();
      }
    });
    return node;
  }

  GraphProto graph(std::string_view message, int depth) {
    require(depth <= kMaxNesting, "its graphs are nested more than {} deep", kMaxNesting);
    GraphProto graph;
    for_each_field(message, [&](Field& f) {
      switch (f.number()) {
        case 1: graph.nodes.push_back(node(f.text(), depth)); break;
        case 2: graph.name = f.text(); break;
        case 5: {
          TensorProto initializer = tensor(f.text());
          const std::string_view name = initializer.name;
          graph.initializers[name] = std::move(initializer);
          break;
        }
        case 10: graph.description = f.text(); break;
        case 11: graph.inputs.push_back(read_value_info(f.text())); break;
        case 12: graph.outputs.push_back(read_value_info(f.text())); break;
        case 15: fail<Unsupported>("it has a sparse initializer, which Fusee does not read");
        default: f.skip();
      }
    });
    sort_nodes(graph);
    return graph;
  }

  void add_function(std::string_view message, ModelProto& model) {
    NodeProto call;
    FunctionProto function;
    for_each_field(message, [&](Field& f) {
      switch (f.number()) {
        case 1: call.op = f.text(); break;
        case 4: function.body.inputs.push_back({f.text()}); break;
        case 5: function.body.outputs.push_back({f.text()}); break;
        case 7: function.body.nodes.push_back(node(f.text(), 0)); break;
        case 9: read_opset(f.text(), function.opset); break;
        case 10: call.domain = plain_domain(f.text()); break;
        case 11: function.defaults.push_back(attribute(f.text(), 0)); break;
        case 13: call.overload = f.text(); break;
        default: f.skip();
      }
    });
    model.functions[key_of(call)] = std::move(function);
  }

  Bytes file_;
  ExternalData* external_;
};

}  // namespace

DType dtype_of(int64_t code) {
  if (const std::optional<DType> dtype = known_dtype(code)) return *dtype;
  fail<Unsupported>("Fusee has no element type {}", name_of_type(code));
}

std::string name_of_type(int64_t code) {
  return code >= 0 && code < std::ssize(kTypes) ? std::string(kTypes[code].name) : std::to_string(code);
}

std::optional<CodeType> code_type_of(int64_t code) {
  return code >= 0 && code < std::ssize(kTypes) ? kTypes[code].code : std::nullopt;
}

int64_t TensorProto::needed_bytes() const {
  int64_t count = 1;
  for (const int64_t size : shape) {
    require(size >= 0, "the tensor '{}' has a negative size", name);
    count = checked_mul(count, size);
  }
  const std::optional<CodeType> code = code_type_of(type);
  return code ? ceil_quotient(count, 8 / code->bits) : checked_mul(count, size_of(dtype_of(type)));
}

void TensorProto::check() const {
  require(shape.size() <= kMaxRank, "the tensor '{}' has rank {}, and the limit is {}", name, shape.size(), kMaxRank);
  const int64_t needed = needed_bytes();
  require(needed == std::ssize(bytes.view), "the tensor '{}' needs {} bytes, but has {}", name, needed,
          bytes.view.size());
}

Tensor TensorProto::copy() const {
  check();
  const auto* first = reinterpret_cast<const std::byte*>(bytes.view.data());
  return {dtype_of(type), shape, {first, first + bytes.view.size()}};
}

std::string NodeProto::full_op() const { return fmt::format("{}{}{}", domain, domain.empty() ? "" : ".", op); }

std::string key_of(const NodeProto& call) { return fmt::format("{}:{}:{}", call.domain, call.op, call.overload); }

ModelProto decode_model(const Bytes& file, const std::filesystem::path& path, FileAccess access) {
  ExternalData external(path, access);
  ModelProto model = Decoder(file, &external).model();
  model.data_files = external.locations();
  return model;
}

bool is_ort_format(std::string_view file) {
  // A flatbuffer starts with a small offset of four bytes. Its zeros rule out a producer whose name starts with ORTM.
  return file.size() >= 8 && file.substr(2, 6) == std::string_view("\0\0ORTM", 6);
}

Tensor decode_tensor(const Bytes& file) { return Decoder(file, nullptr).tensor(file.view).copy(); }

}  // namespace fusee::onnx
