#include <sstream>

#include "cli/command_line.h"
#include "cli/file_names.h"
#include "import/source/npy.h"
#include "plan/target.h"
#include "support/files.h"
#include "testing/graphs.h"
#include "testing/scratch_folder.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

constexpr std::string_view kLinear = R"(
  symbol n = 4
  x = parameter f32[n, 2]
  w = parameter f32[2, 3] frozen
  y = matmul x, w
  output y
)";

class RunCommand : public ::testing::Test {
 protected:
  int execute(const Words& words) {
    std::vector<const char*> arguments{"fusee"};
    for (const std::string& word : words) arguments.push_back(word.c_str());
    std::ostringstream out;
    std::ostringstream err;
    const int code = cli::execute(arguments, out, err);
    out_ = out.str();
    err_ = err.str();
    return code;
  }

  int run(std::string_view graph, Words words = {}) {
    write_file(folder_ / "g.fir", fmt::format("fir 1\n{}", graph));
    words.insert(words.begin(),
                 {"run", folder_ / "g.fir", "--output", folder_ / "out/deep", "--cache-dir", folder_ / "cache"});
    return execute(words);
  }

  void expect_refused(std::string_view graph, const Words& words, const std::string& cause) {
    EXPECT_EQ(run(graph, words), cli::kExitBadInput) << cause;
    EXPECT_THAT(err_, AllOf(::testing::StartsWith("fusee: "), HasSubstr(cause)));
  }

  /// Saves the tensor, and returns the flag that names it.
  std::string input(const std::string& name, const Tensor& tensor) {
    write_file(folder_ / (name + ".npy"), encode_npy(tensor));
    return fmt::format("--input={}={}", name, folder_ / (name + ".npy"));
  }

  Tensor output(const std::string& name) const {
    return decode_npy(read_file(folder_ / ("out/deep/" + name + ".npy")));
  }

  ScratchFolder folder_;
  std::string out_;
  std::string err_;
};

TEST_F(RunCommand, ComputesFromGivenInputs) {
  const std::string x = input("x", tensor(DType::kF32, {1, 2}, {1, 10}));
  const std::string w = input("w", tensor(DType::kF32, {2, 3}, {1, 2, 3, 4, 5, 6}));
  for (const std::string option : {"--freeze=on", "--freeze=off", "--threads=3"}) {
    ASSERT_EQ(run(kLinear, {x, w, option}), cli::kExitDone) << err_;
    expect_same_bits(output("y"), tensor(DType::kF32, {1, 3}, {41, 52, 63}));
  }
  EXPECT_THAT(out_, AllOf(HasSubstr("x: f32[n, 2], from "), HasSubstr("n = 1 (from x)"), HasSubstr("3 threads"),
                          HasSubstr("latency"), HasSubstr("y: f32[n, 3] = [41, 52, 63]")));
  EXPECT_EQ(err_, "");
}

TEST_F(RunCommand, MakesUpTheSameInputsAtTheHintsOrAGivenShape) {
  ASSERT_EQ(run(kLinear), cli::kExitDone) << err_;
  EXPECT_THAT(out_, AllOf(HasSubstr("n = 4 (from its hint)"), HasSubstr("1 frozen input, made up")));
  const Tensor first = output("y");
  ASSERT_EQ(run(kLinear, {"--shape", "x=4x2"}), cli::kExitDone) << err_;
  expect_same_bits(output("y"), first);
  ASSERT_EQ(run(kLinear, {"--shape", "x=0x2"}), cli::kExitDone) << err_;
  EXPECT_THAT(output("y").shape, ElementsAre(0, 3));
}

TEST_F(RunCommand, MakesUpValidIndicesVariancesAndDivisors) {
  ASSERT_EQ(run(R"(
    function embed { t = parameter f32[7]; i = parameter i32[99]; j = cast i to=i64; e = gather t, j; output e }
    table = parameter f32[7] frozen
    ids = parameter i32[99]
    embedded = call embed(table, ids)
    variance = parameter f32[99] frozen
    root = sqrt variance
    normal = div embedded, root
    position = parameter i64[]
    six = constant i64 6
    shifted = add position, six
    last = gather table, shifted
    count = parameter i64[]
    share = div six, count
    output normal, ids, last, share)"),
            cli::kExitDone)
      << err_;
  EXPECT_THAT(values_of(output("normal")), Each(AllOf(::testing::Gt(-2), ::testing::Lt(2))));
  EXPECT_THAT(values_of(output("ids")), ::testing::IsSupersetOf({0, 1, 2, 3, 4, 5, 6}));
  EXPECT_THAT(values_of(output("share")), ElementsAre(6));
}

TEST_F(RunCommand, ReadsAndWritesBfloat16AsFloat32) {
  ASSERT_EQ(run("x = parameter bf16[2]; output x", {input("x", tensor(DType::kF32, {2}, {257, -1.5}))}), cli::kExitDone)
      << err_;
  expect_same_bits(output("x"), tensor(DType::kF32, {2}, {256, -1.5}));
}

TEST_F(RunCommand, WritesEachOutputToAFileOfItsOwn) {
  EXPECT_THAT(cli::file_names(Words{"a/b", "a_b", "y", "Y", "y", "y_2", "", "../up", "-x", "layer.0"}),
              ElementsAre("a_b_2", "a_b", "y", "Y_3", "y_4", "y_2", "output", "_._up", "_x", "layer.0"));
  ASSERT_EQ(run(R"(a = constant i8 1; b = constant i8 2; output a name="../y"; output b name="../y")"), cli::kExitDone)
      << err_;
  EXPECT_THAT(values_of(output("_._y")), ElementsAre(1));
  EXPECT_THAT(values_of(output("_._y_2")), ElementsAre(2));
}

TEST_F(RunCommand, RunsEveryGraphThatItDumps) {
  // Without freezing, the graph that prepares the weights has no outputs.
  ASSERT_EQ(run(kLinear, {"--dump", folder_ / "dump/thawed", "--freeze", "off"}), cli::kExitDone) << err_;
  ASSERT_EQ(run(kLinear, {"--dump", folder_ / "dump/frozen"}), cli::kExitDone) << err_;
  int graphs = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder_ / "dump")) {
    if (file.path().extension() != ".fir") continue;
    ++graphs;
    EXPECT_EQ(execute({"run", file.path()}), cli::kExitDone) << err_;
  }
  EXPECT_GT(graphs, 1);
}

TEST_F(RunCommand, NamesTheCauseOfBadInput) {
  const std::string x = input("x", Tensor::zeros(DType::kF32, {1, 2}));
  expect_refused("y = add x", {}, "g.fir:2:9: x is not defined above");
  expect_refused(kLinear, {"--input", "x"}, "expected --input NAME=FILE.npy, but got 'x'");
  expect_refused(kLinear, {"--input", "z=z.npy"}, "the graph has no input 'z'; its inputs are x, w");
  expect_refused(kLinear, {"--input", "x=" + folder_ / "none.npy"}, "none.npy: No such file or directory");
  expect_refused(kLinear, {"--input", "x=" + folder_ / "g.fir"}, "g.fir: it is not a .npy file");
  expect_refused(kLinear, {x, x}, "the input x is given twice");
  expect_refused(kLinear, {x, "--shape", "x=3x2"}, "must have the shape [n, 2], not [3, 2]");
  expect_refused(kLinear, {input("w", Tensor::zeros(DType::kF64, {2, 3}))},
                 "it holds f64, but the input w needs a file of f32");
  for (const std::string shape : {"2x", "x2", "-1x2", "2*2", "2.5x2"}) {
    expect_refused(kLinear, {"--shape", "x=" + shape}, "is not a shape such as 1x128");
  }
  expect_refused(kLinear, {"--shape", "x=4611686018427387904x2"}, "overflows");
  expect_refused(kLinear, {"--threads", "0"}, "threads cannot be '0'");
  expect_refused(kLinear, {"--isa", host_runs(Isa::kNeon) ? "avx2" : "neon"}, "this CPU cannot run");
  expect_refused(kLinear, {"--frobnicate"}, "--frobnicate");
}

TEST_F(RunCommand, AFaultingKernelIsBadInput) {
  const std::string_view graph = "x = parameter i64[2]; i = parameter i64[]; g = gather x, i; y = div g, i; output y";
  const std::string x = input("x", Tensor::zeros(DType::kI64, {2}));
  expect_refused(graph, {x, input("i", tensor(DType::kI64, {}, {2}))}, "index 2 ");
  expect_refused(graph, {input("i", tensor(DType::kI64, {}, {0}))}, "some inputs were made up");
}

TEST_F(RunCommand, ExplainsItsUsage) {
  EXPECT_EQ(execute({"--version"}), cli::kExitDone);
  EXPECT_THAT(out_, ::testing::MatchesRegex("fusee [0-9]+\\.[0-9]+\\.[0-9]+\n"));
  EXPECT_EQ(execute({"run", "--help"}), cli::kExitDone);
  for (const OptionInfo& option : option_table()) EXPECT_THAT(out_, HasSubstr(fmt::format("--{} ", option.name)));
  for (const Words& words : {Words{}, {"run"}, {"walk"}, {"run", folder_ / ""}, {"run", folder_ / "none.fir"}}) {
    EXPECT_EQ(execute(words), cli::kExitBadInput);
    EXPECT_EQ(out_, "");
    EXPECT_THAT(err_, ::testing::StartsWith("fusee: "));
  }
}

}  // namespace
}  // namespace fusee::test
