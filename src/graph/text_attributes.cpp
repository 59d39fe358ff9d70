#include "graph/text_attributes.h"

#include <unordered_map>
#include <utility>

#include "support/overloaded.h"

namespace fusee::text {
namespace {

using List = std::vector<Attribute>;
constexpr bool kRequired = true;

List conv_attributes(op::Conv& conv) {
  return {{"window", WindowColumn<int64_t>{&conv.window, &op::WindowAxis::size}, kRequired},
          {"strides", WindowColumn<int64_t>{&conv.window, &op::WindowAxis::stride}},
          {"dilations", WindowColumn<int64_t>{&conv.window, &op::WindowAxis::dilation}},
          {"before", WindowColumn<Dim>{&conv.window, &op::WindowAxis::before}},
          {"after", WindowColumn<Dim>{&conv.window, &op::WindowAxis::after}},
          {"groups", &conv.groups},
          {"packed_columns", &conv.packed_columns},
          {"winograd", &conv.winograd},
          {"pairs", &conv.pairs},
          {"skips_padding", &conv.skips_padding}};
}

template <size_t... Kinds>
std::unordered_map<std::string_view, Op> ops_by_name(std::index_sequence<Kinds...> /*kinds*/) {
  std::unordered_map<std::string_view, Op> ops;
  for (const Op& op : {Op(std::in_place_index<Kinds>)...}) ops.emplace(name_of(op), op);
  for (const ScalarOpInfo& scalar : scalar_ops()) ops.emplace(scalar.name, op::Elementwise{scalar.op});
  return ops;
}

}  // namespace

std::vector<Attribute> attributes_of(Op& op, Origin& origin) {
  const auto own = Overloaded{
      [](op::Parameter& p) -> List { return {{"frozen", &p.frozen}, {"name", &p.name}}; },
      [](op::Constant&) -> List { return {}; },
      [](op::Iota& i) -> List { return {{"size", &i.size, kRequired}, {"start", &i.start}, {"step", &i.step}}; },
      [](op::Elementwise& e) {
        if (e.op == ScalarOp::kBitCast) return List{{"to", &e.to, kRequired}};
        return e.op == ScalarOp::kCast ? List{{"to", &e.to, kRequired}, {"skippable", &e.skippable}} : List{};
      },
      [](op::View& v) -> List {
        return {{"shape", &v.shape, kRequired}, {"strides", &v.strides, kRequired}, {"offset", &v.offset}};
      },
      [](op::Pad& p) -> List { return {{"before", &p.before, kRequired}, {"after", &p.after, kRequired}}; },
      [](op::Concat& c) -> List { return {{"axis", &c.axis, kRequired}}; },
      [](op::Reduce& r) -> List { return {{"kind", &r.kind, kRequired}, {"axes", &r.axes, kRequired}}; },
      [](op::Scan& s) -> List { return {{"kind", &s.kind, kRequired}, {"axis", &s.axis, kRequired}}; },
      [](op::Gather& g) -> List { return {{"wrap", &g.wrap}}; },
      [](op::Scatter& s) -> List { return {{"combine", &s.combine}, {"kind", &s.kind}, {"clears_to", &s.clears_to}}; },
      [](op::Sort& s) -> List { return {{"descending", &s.descending}, {"first", &s.first}}; },
      [](op::Dequantize& d) -> List {
        return {{"bits", &d.bits, kRequired}, {"block", &d.block}, {"packed_rows", &d.packed_rows}};
      },
      [](op::MatMul& m) -> List {
        return {{"packed_columns", &m.packed_columns}, {"pairs", &m.pairs}, {"left_block", &m.left_block}};
      },
      [](op::Conv& c) { return conv_attributes(c); },
      [](op::Attention& a) -> List {
        return {{"scale", &a.scale},         {"causal", &a.causal},        {"plain_softmax", &a.plain_softmax},
                {"nan_guard", &a.nan_guard}, {"bounded", &a.bounded},      {"cap", &a.cap},
                {"sinks", &a.sinks},         {"chunk", &a.chunk},          {"merges_chunks", &a.merges_chunks},
                {"dropout", &a.dropout},     {"log_totals", &a.log_totals}};
      },
      [](op::AttentionGradient& a) -> List {
        return {{"scale", &a.scale}, {"causal", &a.causal}, {"dropout", &a.dropout}};
      },
      [](op::Call& c) -> List { return {{"result", &c.result}}; },
      [](op::Loop& l) -> List { return {{"trips", &l.trips}}; },
      [](op::State& s) -> List { return {{"axes", &s.axes}, {"sizes", &s.sizes}}; },
      [](op::Capture&) -> List { return {}; },
      [](op::Repeat&) -> List { return {}; },
      [](op::Final& f) -> List { return {{"axes", &f.axes}, {"sizes", &f.sizes}}; },
      [](op::Stacked& s) -> List { return {{"trips", &s.trips, kRequired}}; },
      [](op::ReadSizes& r) -> List { return {{"symbols", &r.symbols, kRequired}}; },
      [](op::Assert& a) -> List {
        Requirement& r = a.requirement;
        return {{"slack", &r.slack, kRequired}, {"elements", &r.elements}, {"failure", &r.failure}};
      },
  };
  List attributes = std::visit(own, op);
  attributes.insert(attributes.end(), {{"from", &origin.op}, {"in", &origin.module}});
  return attributes;
}

std::optional<Op> blank_op(std::string_view word) {
  static const auto kOps = ops_by_name(std::make_index_sequence<std::variant_size_v<Op>>());
  const auto found = kOps.find(word);
  return found == kOps.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace fusee::text
