#include "python/onnx_metadata.h"

#include "api/runtime/model.h"
#include "import/onnx/proto.h"

namespace fusee::python {
namespace {

namespace nb = nanobind;

nb::object text_of(std::string_view bytes) {
  PyObject* const text = PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace");
  if (text == nullptr) throw nb::python_error();
  return nb::steal(text);
}

/// A (name, type, shape) for each, as the file declares it. An axis is a number, a name or None.
nb::list describe(const std::vector<onnx::ValueInfo>& ports) {
  nb::list described;
  for (const onnx::ValueInfo& port : ports) {
    nb::list shape;
    for (const auto& [size, name] : port.shape.value_or(std::vector<onnx::ValueInfo::Axis>())) {
      shape.append(size >= 0 ? nb::cast(size) : name.empty() ? nb::none() : text_of(name));
    }
    const std::string type = fmt::format("{}({})", port.kind, onnx::name_of_type(port.type));
    described.append(nb::make_tuple(text_of(port.name), text_of(type), shape));
  }
  return described;
}

nb::tuple describe(const onnx::ModelProto& model) {
  const nb::dict properties;
  for (const auto& [key, value] : model.metadata) properties[text_of(key)] = text_of(value);
  return nb::make_tuple(
      describe(model.graph.inputs), describe(model.graph.outputs),
      nb::make_tuple(text_of(model.producer), text_of(model.graph.name), text_of(model.domain),
                     text_of(model.description), text_of(model.graph.description), model.version, properties));
}

}  // namespace

void bind_onnx_metadata(nb::module_& module) {
  module.def("describe_onnx", [](const nb::bytes& path_or_model, bool is_path) {
    const std::string_view given(path_or_model.c_str(), path_or_model.size());
    const std::string path(is_path ? given : "");
    const Bytes file = is_path ? api::read_model(path, FileAccess::kMap) : Bytes{given};
    return describe(api::naming_file(is_path ? path : api::kModelInMemory,
                                     [&] { return onnx::decode_model(file, path, FileAccess::kMap); }));
  });
}

}  // namespace fusee::python
