#include "graph/text.h"

#include <bit>
#include <cmath>

#include "graph/interpreter.h"
#include "graph/scalar.h"
#include "graph/value.h"
#include "testing/graphs.h"
#include "testing/random_graph.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

constexpr std::string_view kPrinted = R"(fir 1
entry name="forward"
symbol n = 32

function twice {
  x = parameter f32[1, n, 4]
  y: f32[1, n, 4] = add x, x
  output y
}

x = parameter f32[1, n, 8]
v0 = parameter f32[3, 8, 4] frozen name="fc weight"
v1: f32[1, n, 4] = conv x, v0 window=[3] before=[1] after=[1] from="aten.conv1d" in="fc"
y: f32[1, n, 4] = call twice(v1)
output y
output y name="again"
)";

std::string replaced(std::string_view text, char from, std::string_view to) {
  std::string result;
  for (const char c : text) result += c == from ? to : std::string_view(&c, 1);
  return result;
}

TEST(Text, PrintsWhatItRead) { EXPECT_EQ(to_text(parse_module(kPrinted)), kPrinted); }

TEST(Text, ReadsFilesAsEditorsSaveThem) {
  const std::string text(kPrinted);
  for (const std::string& variant :
       {"\xef\xbb\xbf" + text, replaced(text, '\n', "\r\n"), replaced(text, '\n', "\r"), replaced(text, '\n', " \t\n"),
        replaced(text, '\n', " # caf\xc3\xa9 \"\n"), replaced(text, '\n', ";"), replaced(text, '=', "\t=\t"),
        replaced(text, '[', "[\n"), replaced(text, ',', ",\xc2\xa0"), "\n\n" + text, text.substr(0, text.size() - 1)}) {
    EXPECT_EQ(to_text(parse_module(variant)), kPrinted) << variant;
  }
}

TEST(Text, SimplifiesNothing) {
  EXPECT_EQ(graph_of("x = parameter f32[2]; v = view x shape=[2] strides=[1]; c = cast v to=f32; output c").size(), 3);
}

TEST(Text, ReservesNoWord) {
  const Graph graph = graph_of(
      "symbol min = 2; output = parameter f32[min(min, 3)]; symbol: f32[min(min, 3)] = neg output\n"
      "from = add output, symbol; call = neg from; function = neg call; output function, from");
  EXPECT_EQ(graph.size(), 5);
  EXPECT_EQ(graph.outputs[1].name, "from");
}

TEST(Text, KeepsEveryConstantsBits) {
  for (const DType dtype : kDTypes) {
    std::vector<Scalar> values = awkward_values(dtype);
    Random random(0);
    for (int i = 0; i < 500; ++i) {
      const uint64_t bits = random.bits();
      values.push_back(load_scalar(&bits, dtype, 0));
    }
    if (is_float(dtype)) values.insert(values.end(), {-std::nan(""), std::bit_cast<double>(0x7ff8'0400'0000'0000)});
    for (const Scalar& value : values) {
      Builder builder;
      builder.output("c", builder.add(op::Constant{dtype, value}));
      const std::string text = to_text(builder.finish());
      ASSERT_EQ(bits_of(parse_module(text).main()[0].as<op::Constant>()->value), bits_of(value)) << text;
    }
  }
}

TEST(Text, KeepsAnyName) {
  for (const std::string& name :
       {""s, "a b"s, "\"\\\n\t\r"s, "\0\xff"s, "caf\xc3\xa9"s, "1st"s, "v0"s, "s0"s, "output"s, "#"s}) {
    Builder builder;
    const Dim first = builder.symbol(name, 2);
    const Dim second = builder.symbol(name, 3);
    const Value a = builder.parameter(name, {DType::kF32, {first, second}});
    const Value b = builder.parameter(name, a.type());
    builder.set_origin({name, name + "!"});
    builder.output(name, -(a + b));
    builder.output(name, a);
    const Graph graph = builder.finish(name);
    const Module module = parse_module(to_text(Module{{graph, graph, graph}}));
    ASSERT_EQ(module.functions.size(), 3);
    for (const Graph& read : module.functions) {
      EXPECT_EQ(read.name, name);
      EXPECT_TRUE(read.symbols == graph.symbols);
      for (NodeId id = 0; id < graph.size(); ++id) {
        EXPECT_TRUE(read[id].op == graph[id].op && read[id].origin == graph[id].origin);
      }
      for (const Output& output : read.outputs) EXPECT_EQ(output.name, name);
    }
  }
}

TEST(Text, ReadsSizeExpressions) {
  const auto size = [](const std::string& text) {
    return graph_of("symbol n; symbol m; i = iota size=1 start=" + text + "; output i")[0].as<op::Iota>()->start;
  };
  const Dim n = Dim::symbol(0);
  const Dim m = Dim::symbol(1);
  EXPECT_EQ(size("2*n + floordiv(m + 1, 2)"), 2 * n + floor_div(m + 1, 2));
  EXPECT_EQ(size("-(n-1)*(m - 2)*-3"), 3 * (n - 1) * (m - 2));
  EXPECT_EQ(size("max(n, min(m, 4)) - n"), max(n, min(m, 4)) - n);
  EXPECT_EQ(size("n - 9223372036854775808"), n + std::numeric_limits<int64_t>::min());
}

TEST(Text, TakesFunctionsInAnyOrderAndToAnyDepth) {
  constexpr int kDepth = 20'000;
  std::string text = "x = parameter i64[]; y = call f0(x); output y\n";
  for (int i = 0; i < kDepth; ++i) {
    text += fmt::format("function f{} {{ x = parameter i64[]; y = call f{}(x); output y }}\n", i, i + 1);
  }
  text += fmt::format("function f{} {{ x = parameter i64[]; y = neg x; output y }}", kDepth);
  EXPECT_THAT(values_of(interpret(module_of(text), std::vector{tensor(DType::kI64, {}, {5})})[0]), ElementsAre(-5));
}

void expect_mistake(const std::string& text, const std::string& message) {
  EXPECT_THAT([&] { parse_module(text, "m.fir"); },
              ::testing::ThrowsMessage<Error>(::testing::StartsWith("m.fir:" + message)))
      << text;
}

TEST(Text, RefusesWhatIsNotItsFormat) {
  expect_mistake("", "1:1: expected the header 'fir 1', but found the end of the file");
  expect_mistake("x = parameter f32[]", "1:1: expected the header 'fir 1', but found 'x'");
  expect_mistake("fir 2\n@ ?", "1:5: the file has version 2 of the .fir form, and this Fusee reads up to version 1");
  expect_mistake("fir 0", "1:5: there is no version 0");
  expect_mistake("\xff\xfe"s + "f\0i\0r\0"s, "1:1: the file is UTF-16");
  expect_mistake("\0f\0i\0r"s, "1:1: the file is UTF-16");
  expect_mistake("\x89PNG", "1:1: unexpected byte 0x89");
  expect_mistake("fir 1\n\0"s, "2:1: unexpected byte 0x00");
  expect_mistake("fir 1\r\n\r\nx\xe2\x80\x9c", "3:2: unexpected character U+201C");
}

TEST(Text, GivesEachMistakesLineColumnAndCause) {
  const auto mistakes = std::to_array<std::pair<const char*, const char*>>({
      {"y = frob x", "5: there is no op frob"},
      {"y = add x, z", "12: z is not defined above"},
      {"y = neg y", "9: y is not defined above"},
      {"x = neg x", "1: x is defined twice"},
      {"y = add x", "5: add of f32[n, 2]: it takes 2 operands, not 1"},
      {"y = add x x", "11: add has no attribute 'x'"},
      {"y = add x,", "11: expected an operand, but found the end of the line"},
      {"y neg x", "3: expected '=', but found 'neg'"},
      {"= neg x", "1: expected a statement, but found '='"},
      {"}", "1: expected a statement, but found '}'"},
      {"y: f32[2] = neg x", "1: y is said to be f32[2], but it is f32[n, 2]"},
      {"y = cast x", "5: cast needs the attribute to"},
      {"y = cast x to=float", "15: expected a dtype (bool, u8,"},
      {"y = scan x axis=0 axis=0", "19: axis is given twice"},
      {"y = scan x kind=mean", "17: expected sum, prod, min or max"},
      {"y = scan x kind=sum axis=4294967296", "26: 4294967296 does not fit in i32"},
      {"y = conv x, x window=[1] strides=[1, 1]", "34: this list has 2 values, but an earlier one has 1"},
      {"y = parameter f32[k]", "19: there is no symbol k"},
      {"y = parameter f32[2 3]", "21: expected ',' or ']'"},
      {"y = parameter f32[1.5]", "19: expected an integer, but found '1.5'"},
      {"y = parameter f32[-1]", "5: parameter: a size is negative"},
      {"y = parameter f32[mod(n, 2)]", "19: a size can call floordiv, min or max"},
      {"y = parameter f32[floordiv(n, 0)]", "19: a size is divided by zero"},
      {"y = parameter f32[4294967296, 4294967296]", "5: a size overflows 64 bits"},
      {"y = parameter f32[99999999999999999999]", "19: '99999999999999999999' does not fit in i64"},
      {"y = constant u8 256", "17: 256 does not fit in u8"},
      {"y = constant f32 1e39", "18: '1e39' does not fit in f32"},
      {"y = constant f16 70000", "18: '70000' does not fit in f16"},
      {"y = constant f32 1,5", "19: expected an attribute or the end of the line"},
      {"y = constant f32 0x10", "18: expected a number, but found '0x10'"},
      {"y = constant f32 nan(0)", "22: a NaN's bits are from 1"},
      {"y = constant bool 2", "19: expected true or false"},
      {"y = neg x from=\"open", "16: the string does not end on its line"},
      {"y = neg x from=\"\xc3\xa9\\q\"", "18: a string's escapes are"},
      {"y = neg x @", "11: unexpected character '@'"},
      {"output z", "8: z is not defined above"},
      {"symbol n", "8: the symbol n is defined twice"},
      {"symbol k = -1", "8: the hint for k is negative"},
      {"y = call g(x)", "10: there is no function g"},
      {"y = call f(x, x)", "5: f takes 1 operands, not 2"},
      {"y = call f(x)", "5: f takes f32[] for a, not f32[n, 2]"},
      {"c = constant f32 1; y = call f(c) result=1", "25: f has no output 1"},
      {"function f {}", "10: the function f is defined twice"},
      {"function g {", "10: the function g has no closing '}'"},
      {"function g { symbol k }", "14: 'symbol' cannot be inside the function g"},
      {"function g { y = neg x }", "22: x is not defined above"},
      {"function g { y = call g() }", "23: the function g calls itself;"},
      {"function g { y = call h() }; function h { y = call g() }", "52: the function g calls itself by way of h"},
  });
  for (const auto& [line, message] : mistakes) {
    expect_mistake(
        "fir 1\nsymbol n\nfunction f { a = parameter f32[]; output a }\nx = parameter f32[n, 2]\n"s + line + "\n",
        "5:"s + message);
  }
}

TEST(Text, LimitsNesting) {
  expect_mistake("fir 1\nx = parameter f32[" + std::string(100'000, '('), "2:120: a size is nested more than 100 deep");
}

TEST(Text, LocatesTheMistakeInAnyDamagedFile) {
  for (const uint64_t seed : seeds(100)) {
    Random random(seed);
    const std::string intact = to_text(RandomGraph::make(seed, true).module);
    for (int trial = 0; trial < 20; ++trial) {
      std::string text = intact;
      const size_t at = random.below(std::ssize(text));
      const size_t removed = random.chance(0.1) ? std::string::npos : random.below(4);
      text.replace(at, removed,
                   random.pick({"", "0", "-", "9999999999", "n", ",", "(", "]", "}", "\"", "\n", "=", "\xff"}));
      try {
        parse_module(text, "m");
      } catch (const Error& error) {
        ASSERT_THAT(error.what(), ::testing::ContainsRegex("^m:[0-9]+:[0-9]+: ")) << "seed " << seed << "\n" << text;
      }
    }
  }
}

}  // namespace
}  // namespace fusee::test
