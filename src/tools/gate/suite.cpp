#include "tools/gate/suite.h"

#include <fmt/format.h>

#include <array>
#include <vector>

namespace fusee::gate {
namespace {

using Label = std::string;

/// Writes a .fir file, and gives each node a label.
class Text {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  template <class... Args>
  Label node(fmt::format_string<Args...> format, Args&&... args) {
    Label label = fmt::format("v{}", nodes_++);
    line("{} = {}", label, fmt::format(format, std::forward<Args>(args)...));
    return label;
  }

  Label weight(std::string_view shape) { return node("parameter f32[{}] frozen", shape); }
  Label spread(const Label& x, std::string_view shape, std::string_view strides) {
    return node("view {} shape=[{}] strides=[{}]", x, shape, strides);
  }
  Label filled(double value, std::string_view shape, std::string_view zeros) {
    return spread(node("constant f32 {}", value), shape, zeros);
  }

  std::string finish(const Label& output) { return fmt::format("fir 1\n{}output {}\n", text_, output); }

 private:
  std::string text_;
  int nodes_ = 0;
};

/// Each of `depth` functions calls the next, and the last adds 1.
std::string call_chain(int depth, int calls) {
  Text text;
  for (int level = 0; level < depth; ++level) {
    text.line("function f{} {{", level);
    const Label x = text.node("parameter f32[10]");
    const bool last = level == depth - 1;
    text.line("output {}\n}}",
              last ? text.node("add {}, {}", x, text.filled(1, "10", "0")) : text.node("call f{}({})", level + 1, x));
  }
  Label x = text.node("parameter f32[10]");
  for (int call = 0; call < calls; ++call) x = text.node("call f0({})", x);
  return text.finish(x);
}

/// A module of depth 0 is a linear layer and a ReLU. Each of the others runs four of the depth below.
std::string nested_modules(int scale) {
  constexpr int kDepth = 3;
  constexpr int kWidth = 4;
  Text text;
  const auto children = [&](Label x, int depth, int count, std::string_view mark) {
    int layers = 1;
    for (int level = 0; level < depth; ++level) layers *= kWidth;
    for (int child = 0; child < count; ++child) {
      std::vector<Label> operands{x};
      for (int layer = 0; layer < layers; ++layer) {
        for (const char* shape : {"32, 32", "32"}) operands.push_back(text.node("parameter f32[{}]{}", shape, mark));
      }
      x = text.node("call module{}({})", depth, fmt::join(operands, ", "));
    }
    return x;
  };
  text.line("function module0 {{");
  const Label x = text.node("parameter f32[8, 32]");
  const Label product = text.node("matmul {}, {}", x, text.node("parameter f32[32, 32]"));
  const Label sum = text.node("add {}, {}", product, text.spread(text.node("parameter f32[32]"), "8, 32", "0, 1"));
  text.line("output {}\n}}", text.node("max {}, {}", sum, text.filled(0, "8, 32", "0, 0")));
  for (int depth = 1; depth <= kDepth; ++depth) {
    text.line("function module{} {{", depth);
    text.line("output {}\n}}", children(text.node("parameter f32[8, 32]"), depth - 1, kWidth, ""));
  }
  return text.finish(children(text.node("parameter f32[8, 32]"), kDepth, scale, " frozen"));
}

std::string pointwise_chain(int scale) {
  static constexpr std::array kOps = {"add", "mul", "neg", "sub", "max", "abs", "min"};
  Text text;
  Label x = text.node("parameter f32[1000]");
  const Label other = text.node("parameter f32[1000]");
  for (int i = 0; i < 1000 * scale; ++i) {
    const std::string_view op = kOps[i % kOps.size()];
    x = op == "neg" || op == "abs" ? text.node("{} {}", op, x) : text.node("{} {}, {}", op, x, other);
  }
  return text.finish(x);
}

std::string matmul_chain(int scale) {
  Text text;
  Label x = text.node("parameter f32[64, 128]");
  for (int i = 0; i < 200 * scale; ++i) x = text.node("matmul {}, {}", x, text.weight("128, 128"));
  return text.finish(x);
}

std::string many_ports(int scale) {
  Text text;
  std::vector<Label> inputs(100 * static_cast<size_t>(scale));
  for (Label& input : inputs) input = text.node("parameter f32[256]");
  std::vector<Label> outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    outputs.push_back(text.node("add {}, {}", text.node("tanh {}", inputs[i]), inputs[(i + 1) % inputs.size()]));
  }
  return text.finish(fmt::format("{}", fmt::join(outputs, ", ")));
}

std::string symbolic_sum(int scale) {
  Text text;
  std::vector<std::string> sizes;
  for (int i = 0; i < 200 * scale; ++i) text.line("symbol {} = 3", sizes.emplace_back(fmt::format("s{}", i)));
  const std::string sum = fmt::format("{}", fmt::join(sizes, " + "));
  const Label positions = text.node("cast {} to=f32", text.node("iota size={}", sum));
  return text.finish(text.node("mul {}, {}", positions, text.node("parameter f32[{}]", sum)));
}

/// A transformer layer of BERT's size, on 128 tokens.
std::string transformer_block(int scale) {
  Text text;
  const auto shape_of = [](int width) { return fmt::format("128, {}", width); };
  const auto columns = [&](int width) {
    return text.spread(text.weight(std::to_string(width)), shape_of(width), "0, 1");
  };
  const auto linear = [&](const Label& x, int from, int to) {
    const Label product = text.node("matmul {}, {}", x, text.weight(fmt::format("{}, {}", from, to)));
    return text.node("add {}, {}", product, columns(to));
  };
  const auto mean = [&](const Label& x) {
    const Label sum = text.node("reduce {} kind=sum axes=[1]", x);
    return text.node("div {}, {}", sum, text.filled(768, "128, 1", "0, 0"));
  };
  const auto norm = [&](const Label& x) {
    const Label centred = text.node("sub {}, {}", x, text.spread(mean(x), "128, 768", "1, 0"));
    const Label variance = mean(text.node("mul {0}, {0}", centred));
    const Label deviation =
        text.node("sqrt {}", text.node("add {}, {}", variance, text.filled(1e-5, "128, 1", "0, 0")));
    const Label unit = text.node("div {}, {}", centred, text.spread(deviation, "128, 768", "1, 0"));
    const Label scaled = text.node("mul {}, {}", unit, columns(768));
    return text.node("add {}, {}", scaled, columns(768));
  };
  const auto gelu = [&](const Label& x) {
    const auto with = [&](const char* op, const Label& y, double value) {
      return text.node("{} {}, {}", op, y, text.filled(value, "128, 3072", "0, 0"));
    };
    const Label gate = with("add", text.node("erf {}", with("mul", x, 0.70710678)), 1);
    return text.node("mul {}, {}", with("mul", x, 0.5), gate);
  };

  Label x = text.node("parameter f32[128, 768]");
  for (int block = 0; block < scale; ++block) {
    std::array<Label, 3> heads;
    for (Label& head : heads) head = text.spread(linear(x, 768, 768), "1, 128, 12, 64", "0, 768, 64, 1");
    const Label mixed =
        text.spread(text.node("attention {} scale=0.125", fmt::join(heads, ", ")), "128, 768", "768, 1");
    x = norm(text.node("add {}, {}", x, linear(mixed, 768, 768)));
    x = norm(text.node("add {}, {}", x, linear(gelu(linear(x, 768, 3072)), 3072, 768)));
  }
  return text.finish(x);
}

/// Two 3x3 convolutions with batch norm, as in ResNet-18.
std::string residual_block(int scale) {
  constexpr std::string_view kShape = "1, 56, 56, 64";
  Text text;
  const auto channels = [&] { return text.spread(text.weight("64"), kShape, "0, 0, 0, 1"); };
  const auto layer = [&](const Label& x) {
    const Label sums =
        text.node("conv {}, {} window=[3, 3] before=[1, 1] after=[1, 1]", x, text.weight("3, 3, 64, 64"));
    const Label scaled = text.node("mul {}, {}", sums, channels());
    return text.node("add {}, {}", scaled, channels());
  };
  const auto relu = [&](const Label& x) { return text.node("max {}, {}", x, text.filled(0, kShape, "0, 0, 0, 0")); };
  Label x = text.node("parameter f32[{}]", kShape);
  for (int block = 0; block < scale; ++block) x = relu(text.node("add {}, {}", x, layer(relu(layer(x)))));
  return text.finish(x);
}

constexpr auto kSuite = std::to_array<Benchmark>({
    {"inlining", [](int scale) { return call_chain(10, 1000 * scale); }},
    {"deep_calls", [](int scale) { return call_chain(1000 * scale, 10); }},
    {"nested_modules", nested_modules},
    {"pointwise_chain", pointwise_chain},
    {"matmul_chain", matmul_chain},
    {"many_ports", many_ports},
    {"symbolic_sum", symbolic_sum},
    {"transformer_block", transformer_block},
    {"residual_block", residual_block},
});

}  // namespace

std::span<const Benchmark> suite() { return kSuite; }

}  // namespace fusee::gate
