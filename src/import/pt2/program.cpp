#include "import/pt2/program.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "graph/infer.h"
#include "import/source/draft.h"
#include "support/error.h"
#include "support/trace.h"

namespace fusee::pt2 {
namespace {

using Json = nlohmann::json;

constexpr int kSchemaVersion = 8;
// The schema's numbers for the complex dtypes.
constexpr int kComplex32 = 9;
constexpr int kComplex64 = 10;
constexpr int kComplex128 = 11;

const Json::array_t& items(const Json& json) { return json.get_ref<const Json::array_t&>(); }
const std::string& text(const Json& json) { return json.get_ref<const std::string&>(); }

int64_t integer(const Json& json) {
  require(json.is_number_integer(), "it is corrupt: an integer is {}", json.type_name());
  return json.get<int64_t>();
}

/// JSON has no infinity or NaN, so those are strings.
double real(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  if (json == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return (json == "-Infinity" ? -1 : 1) * std::numeric_limits<double>::infinity();
}

/// A union is an object with one field.
std::pair<std::string_view, const Json&> alternative(const Json& json) {
  require(json.is_object() && json.size() == 1, "it is corrupt: a union does not have one field");
  return {json.begin().key(), json.begin().value()};
}

Json parse(const Archive& archive, const std::string& name) {
  const Bytes bytes = archive.read(name);
  return Json::parse(bytes.view);
}

/// The innermost of "key,path,type;key,path,type".
std::string module_of(const Json& node) {
  const Json& metadata = node.at("metadata");
  if (!metadata.contains("nn_module_stack")) return "";
  std::string_view stack = text(metadata.at("nn_module_stack"));
  stack.remove_prefix(stack.rfind(';') + 1);
  stack.remove_prefix(stack.find(',') + 1);
  return std::string(stack.starts_with("_empty_") ? "" : stack.substr(0, stack.find(',')));
}

/// Names each leaf of a pytree by the keys and places on the way to it.
void name_leaves(const Json& spec, const std::string& path, int depth, std::vector<std::string>& names) {
  require(depth <= kMaxNesting, "its outputs are nested more than {} deep", kMaxNesting);
  if (spec.at("type").is_null()) return names.push_back(path.empty() ? "output" : path);
  const Json& context = spec.at("context");
  const Json keys = context.is_string() ? Json::parse(text(context), nullptr, false) : Json();
  const Json::array_t& children = items(spec.at("children_spec"));
  for (size_t i = 0; i < children.size(); ++i) {
    const bool named = keys.is_array() && keys.size() == children.size() && keys[i].is_string();
    const std::string step = named ? text(keys[i]) : std::to_string(i);
    name_leaves(children[i], named && path.empty() ? step : fmt::format("{}_{}", path.empty() ? "output" : path, step),
                depth + 1, names);
  }
}

class Reader {
 public:
  explicit Reader(const Archive& archive) : archive_(archive), model_(model_name()) {}

  Program read() && {
    trace::Span span("parse");
    const Json root = parse(archive_, fmt::format("models/{}.json", model_));
    const int64_t version = integer(root.at("schema_version").at("major"));
    require<Unsupported>(version == kSchemaVersion, "it has version {} of PyTorch's schema, and Fusee reads version {}",
                         version, kSchemaVersion);
    const Json& module = root.at("graph_module");
    program_.main = block(module.at("graph"), 0);
    for (const auto& [symbol, range] : root.at("range_constraints").items()) {
      const auto bound = [](const Json& json) { return json.is_null() ? std::nullopt : std::optional(integer(json)); };
      program_.ranges[symbol] = {bound(range.at("min_val")), bound(range.at("max_val"))};
    }
    if (root.contains("guards_code")) root.at("guards_code").get_to(program_.guards);
    span.next("check the weights");
    read_inputs(module);
    read_outputs(module);
    return std::move(program_);
  }

 private:
  std::string model_name() const {
    require<Unsupported>(!archive_.has("data.pkl"),
                         "it is a pickle from torch.save or torch.jit.save, which Fusee does not load; save the model "
                         "with torch.export.save");
    require<Unsupported>(!archive_.has("serialized_exported_program.json"),
                         "its weights are pickled, as PyTorch 2.7 and older wrote them; save it with a newer release");
    require(archive_.has("archive_format") && archive_.read("archive_format").view == "pt2",
            "it is a zip archive, but not one from torch.export.save");
    require<Unsupported>(!archive_.has("byteorder") || archive_.read("byteorder").view == "little", "it is big-endian");
    std::vector<std::string> models;
    for (const std::string& name : archive_.names()) {
      if (name.starts_with("models/") && name.ends_with(".json")) models.push_back(name.substr(7, name.size() - 12));
    }
    if (std::ranges::count(models, "model") > 0) return "model";
    require<Unsupported>(models.size() == 1, "it holds {} exported programs, where Fusee needs one", models.size());
    return models[0];
  }

  /// For a complex dtype, that of its parts.
  DType dtype(const Json& json) {
    using enum DType;
    static const std::map<int64_t, DType> kTypes{{1, kU8},   {2, kI8},   {3, kI16}, {4, kI32},   {5, kI64},
                                                 {6, kF16},  {7, kF32},  {8, kF64}, {12, kBool}, {13, kBF16},
                                                 {28, kU16}, {34, kU32}, {35, kU64}};
    const int64_t code = integer(json);
    if (kTypes.contains(code)) return kTypes.at(code);
    if (code == kComplex64 || code == kComplex128) return code == kComplex64 ? kF32 : kF64;
    program_.missing.insert(code == kComplex32         ? "complex32"
                            : code >= 29 && code <= 33 ? "8-bit floats"
                                                       : fmt::format("the dtype number {}", code));
    return kU8;
  }

  /// Always gives "strided". Any other layout is recorded as a feature that Fusee lacks.
  std::string layout(const Json& json) {
    constexpr int kStrided = 7;
    if (json != kStrided) program_.missing.insert("sparse tensors");
    return "strided";
  }

  static Size size(const Json& json) {
    const auto [kind, value] = alternative(json);
    if (kind == "as_int") return {integer(value)};
    const Json& hint = value.at("hint");
    return {hint.is_null() ? -1 : integer(hint.at("as_int")), text(value.at("expr_str"))};
  }

  TensorInfo tensor_info(const Json& json) {
    layout(json.at("layout"));
    TensorInfo info{.dtype = dtype(json.at("dtype")), .offset = size(json.at("storage_offset"))};
    info.is_complex = json.at("dtype") == kComplex64 || json.at("dtype") == kComplex128;
    if (info.is_complex) program_.has_complex_numbers = true;
    if (json.contains("device")) info.device = text(json.at("device").at("type"));
    for (const Json& each : items(json.at("sizes"))) info.sizes.push_back(size(each));
    for (const Json& each : items(json.at("strides"))) info.strides.push_back(size(each));
    require(info.sizes.size() <= kMaxRank, "a tensor has rank {}, and the limit is {}", info.sizes.size(), kMaxRank);
    for (const Size& each : info.sizes)
      require(each.traced >= 0 || !each.expression.empty(), "it is corrupt: a size is negative");
    info.strides.resize(info.sizes.size());
    return info;
  }

  Argument complex_number(const Json& json) {
    std::string name = fmt::format("complex {}", program_.complex_numbers.size());
    program_.complex_numbers[name] = {real(json.at("real")), real(json.at("imag"))};
    program_.has_complex_numbers = true;
    return {Argument::Name{std::move(name)}};
  }

  Argument argument(const Json& json, int depth) {
    const auto [kind, value] = alternative(json);
    return argument(kind, value, depth);
  }

  Argument argument(std::string_view kind, const Json& json, int depth) {
    require(depth <= kMaxNesting, "its graphs are nested more than {} deep", kMaxNesting);
    if (kind == "as_none") return {};
    if (kind == "as_tensor") return {Argument::Name{text(json.at("name"))}};
    if (kind == "as_name") return {Argument::Name{text(json)}};
    if (kind == "as_int") return {integer(json)};
    if (kind == "as_float") return {real(json)};
    if (kind == "as_complex") return complex_number(json);
    if (kind == "as_bool") return {json.get<bool>()};
    if (kind == "as_string" || kind == "as_operator") return {text(json)};
    if (kind == "as_scalar_type") return {dtype(json)};
    if (kind == "as_layout") return {layout(json)};
    // Whatever device it was traced on, it runs on the CPU, where a memory format changes no value.
    if (kind == "as_device") return {std::string("cpu")};
    if (kind == "as_memory_format") return {};
    if (kind == "as_graph") return {std::make_shared<const Block>(block(json.at("graph"), depth + 1))};
    if (kind == "as_sym_int" || kind == "as_sym_float" || kind == "as_sym_bool" || kind == "as_optional_tensor")
      return argument(json, depth + 1);
    if (json.is_array() && kind.ends_with('s')) {
      const std::string_view item_kind = kind == "as_nested_tensors" ? "as_tensors"
                                         : kind == "as_int_lists"    ? "as_ints"
                                         : kind == "as_float_lists"  ? "as_floats"
                                                                     : kind.substr(0, kind.size() - 1);
      Argument::List list;
      for (const Json& item : json) list.push_back(argument(item_kind, item, depth + 1));
      return {std::move(list)};
    }
    program_.missing.insert(fmt::format("arguments of the kind {}", kind));
    return {};
  }

  Operation operation(const Json& json, int depth) {
    constexpr std::string_view kPrefix = "torch.ops.";
    constexpr int kPositional = 1;
    const std::string& target = text(json.at("target"));
    Operation result{.target = target.substr(target.starts_with(kPrefix) ? kPrefix.size() : 0),
                     .module = module_of(json)};
    for (const Json& input : items(json.at("inputs"))) {
      Argument value = argument(input.at("arg"), depth);
      if (text(input.at("name")).empty() || (input.contains("kind") && input.at("kind") == kPositional)) {
        result.arguments.push_back(std::move(value));
      } else {
        result.keywords.emplace_back(text(input.at("name")), std::move(value));
      }
    }
    for (const Json& output : items(json.at("outputs"))) {
      const Argument value = argument(output, depth);
      const auto* list = std::get_if<Argument::List>(&value.value);
      result.results.insert(result.results.end(), list ? list->data() : &value,
                            list ? list->data() + list->size() : &value + 1);
    }
    return result;
  }

  Block block(const Json& json, int depth) {
    Block result;
    for (const Json& input : items(json.at("inputs"))) result.inputs.push_back(argument(input, depth));
    for (const Json& output : items(json.at("outputs"))) result.outputs.push_back(argument(output, depth));
    nodes_ += std::ssize(items(json.at("nodes")));
    require(nodes_ <= kMaxNodes, "it has more than {} nodes", kMaxNodes);
    for (const Json& node : json.at("nodes")) result.operations.push_back(operation(node, depth));
    for (const auto& [name, info] : json.at("tensor_values").items()) result.tensors[name] = tensor_info(info);
    return result;
  }

  /// Parameters and most buffers are in the first folder; constants and the buffers that no state dict holds, in the
  /// second.
  Weight weight(const std::string& name) {
    for (const std::string_view folder : {"weights", "constants"}) {
      const std::string table = fmt::format("data/{0}/{1}_{0}_config.json", folder, model_);
      require<Unsupported>(archive_.has(table) || !archive_.has(fmt::format("data/{}/{}.pt", folder, model_)),
                           "its weights are pickled, as PyTorch 2.8 wrote them; save it with a newer release");
      if (!tables_.contains(table)) tables_[table] = parse(archive_, table);
      const Json& entries = tables_[table].at("config");
      if (!entries.contains(name)) continue;
      const Json& entry = entries.at(name);
      require<Unsupported>(
          !entry.at("use_pickle").get<bool>(),
          "the weight '{}' is pickled, as a tensor subclass is, and Fusee never unpickles; for a model "
          "from torchao, call torchao.utils.unwrap_tensor_subclass(model) before exporting it",
          name);
      const std::string path = fmt::format("data/{}/{}", folder, text(entry.at("path_name")));
      if (!storages_.contains(path)) storages_[path] = archive_.read(path);
      return {tensor_info(entry.at("tensor_meta")), storages_[path]};
    }
    fail("the archive lacks the weight '{}'", name);
  }

  /// "s0" for an integer whose expression is "Symbol('s0', integer=True)".
  static std::string symbol_of(const Json& graph, const std::string& name) {
    constexpr std::string_view kStart = "Symbol('";
    const std::string expression = size(graph.at("sym_int_values").at(name)).expression;
    if (!expression.starts_with(kStart)) return "";
    return expression.substr(kStart.size(), expression.find('\'', kStart.size()) - kStart.size());
  }

  void read_inputs(const Json& module) {
    const Json& specs = module.at("signature").at("input_specs");
    require(items(specs).size() == program_.main.inputs.size(), "it is corrupt: its signature does not fit its graph");
    for (const Json& spec : specs) {
      const auto [kind, value] = alternative(spec);
      const auto* name = std::get_if<Argument::Name>(&program_.main.inputs[program_.inputs.size()].value);
      Input& input = program_.inputs.emplace_back(Input{Input::Kind::kConstant});
      if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
        const std::string& path = text(value.at(fmt::format("{}_name", kind)));
        input = {Input::Kind::kWeight, path, weight(path)};
      } else if (kind == "user_input" && name) {
        const std::string_view form = alternative(value.at("arg")).first;
        input = {Input::Kind::kUser, name->text};
        input.dtype = form == "as_sym_float" ? DType::kF64 : form == "as_sym_bool" ? DType::kBool : DType::kI64;
        if (form == "as_sym_int") input.symbol = symbol_of(module.at("graph"), name->text);
      } else if (kind != "user_input" && kind != "constant_input") {
        program_.missing.insert(fmt::format("inputs of the kind {}", kind));
      }
    }
  }

  void read_outputs(const Json& module) {
    std::vector<std::string> names;
    const Json& signature = module.at("module_call_graph").at(0).at("signature");
    if (!signature.is_null()) name_leaves(Json::parse(text(signature.at("out_spec"))).at(1), "", 0, names);
    const Json::array_t& specs = items(module.at("signature").at("output_specs"));
    require(specs.size() == program_.main.outputs.size(), "it is corrupt: its signature does not fit its graph");
    std::map<std::pair<bool, std::string_view>, Input*> inputs;
    for (Input& input : program_.inputs) inputs[{input.weight.has_value(), input.name}] = &input;
    size_t next = 0;
    for (size_t place = 0; place < specs.size(); ++place) {
      const auto [kind, value] = alternative(specs[place]);
      if (kind.ends_with("_mutation")) {
        const std::string_view updated = kind.substr(0, kind.rfind('_'));
        const auto found = inputs.find({updated != "user_input", text(value.at(fmt::format("{}_name", updated)))});
        require(found != inputs.end(), "it is corrupt: it updates a tensor that it lacks");
        found->second->update = place;
        continue;
      }
      if (kind == "token") program_.missing.insert("ops with effects");
      const auto& given = program_.main.outputs[place].value;
      if (!std::holds_alternative<std::monostate>(given) && !std::holds_alternative<std::string>(given))
        program_.outputs.push_back({next < names.size() ? names[next] : fmt::format("output_{}", next), place});
      ++next;
    }
  }

  const Archive& archive_;
  std::string model_;
  Program program_;
  std::map<std::string, Json> tables_;
  std::map<std::string, Bytes> storages_;
  int64_t nodes_ = 0;
};

void visit_leaves(const Argument& argument, const std::function<void(const Argument&)>& visit) {
  const auto* list = std::get_if<Argument::List>(&argument.value);
  if (!list) return visit(argument);
  for (const Argument& item : *list) visit_leaves(item, visit);
}

}  // namespace

std::string name_of(const Argument& argument) {
  const auto* name = std::get_if<Argument::Name>(&argument.value);
  return name ? name->text : "";
}

void for_each_argument(const Operation& operation, const std::function<void(const Argument&)>& visit) {
  for (const Argument& argument : operation.arguments) visit_leaves(argument, visit);
  for (const auto& [name, argument] : operation.keywords) visit_leaves(argument, visit);
}

const TensorInfo* Block::info(const Argument& argument) const {
  const auto* name = std::get_if<Argument::Name>(&argument.value);
  const auto found = name ? tensors.find(name->text) : tensors.end();
  return found == tensors.end() ? nullptr : &found->second;
}

Program read_program(const Archive& archive) {
  try {
    return Reader(archive).read();
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail("it is corrupt: in its JSON, {}", cause.substr(cause.find(']') + 2, 200));
  }
}

}  // namespace fusee::pt2
