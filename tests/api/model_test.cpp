#include <latch>
#include <protozero/pbf_writer.hpp>
#include <thread>

#include "api/compiler/ahead_of_time.h"
#include "api/compiler/load.h"
#include "graph/interpreter.h"
#include "plan/serial.h"
#include "support/hash.h"
#include "testing/graphs.h"
#include "testing/scratch_folder.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

std::vector<Tensor> call(const api::Model& model, const Tensor& x) {
  std::vector<Tensor> outputs;
  model.run(std::array{api::TensorView{x.dtype, x.shape, x.bytes.data()}},
            [&](size_t, DType dtype, std::span<const int64_t> shape) {
              return outputs.emplace_back(Tensor::zeros(dtype, {shape.begin(), shape.end()})).bytes.data();
            });
  return outputs;
}

class CompiledFile : public ::testing::Test {
 protected:
  CompiledFile() {
    const Bytes weights{{inputs_[1].data<char>(), inputs_[1].bytes.size()}};
    const std::vector<Port> ports{{"x", module_.main()[0].type}, {}};
    write_artefact(path_, api::make_artefact({module_, {std::nullopt, weights}, ports, {}, api::host_family()}, {}));
  }

  Module module_ = module_of(R"(symbol n = 3; x = parameter f32[2*n + 1, 40]; w = parameter f32[40, 24] frozen
                                p = matmul x, w; y = tanh p; output y)");
  std::vector<int64_t> sizes_{150};
  std::vector<Tensor> inputs_ = random_inputs(module_.main(), 0, sizes_);
  ScratchFolder folder_;
  std::string path_ = folder_ / "m.fusee";
};

/// Eight threads start together, and each makes a few calls.
void call_from_threads(const std::function<void(int caller, int round)>& make_call) {
  constexpr int kCallers = 8;
  std::latch start(kCallers);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < kCallers; ++caller) {
    callers.emplace_back([&, caller] {
      start.arrive_and_wait();
      for (int round = 0; round < 3; ++round) make_call(caller, round);
    });
  }
}

TEST_F(CompiledFile, RunsOnEachIsaOfTheHostFromManyThreads) {
  for (const Isa isa : api::host_family()) {
    if (!host_runs(isa)) continue;
    const std::unique_ptr<api::Model> model = api::load(path_, {.threads = 2, .isa = isa, .check_weights = true});
    call_from_threads([&](int caller, int round) {
      const std::vector<int64_t> sizes{150 - 20 * caller + round};
      const std::vector<Tensor> inputs{random_inputs(module_.main(), caller, sizes)[0], inputs_[1]};
      expect_close(call(*model, inputs[0]), interpret(module_, inputs, sizes), 1e-5);
    });
  }
}

TEST_F(CompiledFile, APlanThatIsChangedBehindItsChecksumIsReadWithinBounds) {
  Artefact artefact = read_artefact(Bytes::of_file(path_), false);
  artefact.programs[0].kernels.clear();
  serial::Writer writer;
  writer(artefact.programs[0]);
  const std::string whole = std::move(writer).finish();
  int refused = 0;
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string changed = whole;
    changed[place] = static_cast<char>(hash_combine(0, place));
    try {
      Program program;
      serial::Reader{changed}(program);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  write_artefact(path_, artefact);
  EXPECT_THAT([&] { api::load(path_, {}); }, throws("its plan does not fit its kernels"));
}

class CompiledFileLoop : public ::testing::Test {
 protected:
  Module module_ = module_of(R"(symbol n = 3; x = parameter f32[n, 4]; go = parameter bool[] frozen
    yes = constant bool true; i = loop yes trips=n; row = gather x, i
    j = loop go, i trips=2; s = state row, j; t = tanh s; inner = repeat j, go, s, t; r = final inner, s
    outer = repeat i, yes; y = stacked outer, r trips=n; output y)");
  Tensor yes_ = tensor(DType::kBool, {}, {1});
  Artefact artefact_ = api::make_artefact({module_,
                                           {std::nullopt, Bytes{{yes_.data<char>(), 1}}},
                                           {{"x", module_.main()[0].type}, {}},
                                           {},
                                           {best_host_isa()}},
                                          {});
  ScratchFolder folder_;
  std::string path_ = folder_ / "m.fusee";
};

TEST_F(CompiledFileLoop, RunsAtAnyLength) {
  write_artefact(path_, artefact_);
  const std::unique_ptr<api::Model> model = api::load(path_, {});
  for (const int64_t length : {0, 1, 30}) {
    const std::vector inputs{random_inputs(module_.main(), 0, std::array{length})[0], yes_};
    expect_close(call(*model, inputs[0]), interpret(module_, inputs, std::array{length}));
  }
}

TEST_F(CompiledFileLoop, IsRefusedIfItLeavesItsPlan) {
  const auto expect_refused = [&](void (*change)(Loop& outer, Loop& inner)) {
    Artefact changed = artefact_;
    change(changed.programs[0].run.loops.at(0), changed.programs[0].run.loops.at(1));
    write_artefact(path_, changed);
    EXPECT_THAT([&] { api::load(path_, {}); }, throws("its plan does not fit"));
  };
  expect_refused([](Loop& outer, Loop&) { outer.end += 1; });
  expect_refused([](Loop& outer, Loop&) { outer.begin = -1; });
  expect_refused([](Loop& outer, Loop& inner) { std::swap(outer, inner); });
  expect_refused([](Loop& outer, Loop&) { outer.index = {Location::Space::kInput, 0}; });
  expect_refused([](Loop& outer, Loop&) { outer.cursors.at(0).buffer = 2; });
  expect_refused([](Loop&, Loop& inner) { inner.next_condition.value().index = 99; });
}

/// x[n, 4] to Softmax(Reshape(x, Concat(Shape(x)[:1], [2, -1]))).
std::string onnx_model() {
  std::string bytes;
  protozero::pbf_writer model(bytes);
  {
    protozero::pbf_writer graph(model, 7);
    const auto node = [&](const char* op, std::initializer_list<const char*> inputs, const char* output,
                          const char* name, int64_t value) {
      protozero::pbf_writer writer(graph, 1);
      for (const char* input : inputs) writer.add_string(1, input);
      writer.add_string(2, output);
      writer.add_string(4, op);
      protozero::pbf_writer attribute(writer, 5);
      attribute.add_string(1, name);
      attribute.add_int64(3, value);
    };
    node("Shape", {"x"}, "a", "end", 1);
    node("Concat", {"a", "k"}, "b", "axis", 0);
    node("Reshape", {"x", "b"}, "c", "allowzero", 0);
    node("Softmax", {"c"}, "y", "axis", 2);
    {
      protozero::pbf_writer tensor(graph, 5);
      tensor.add_int64(1, 2);
      tensor.add_int32(2, 7);
      for (const int64_t value : {2, -1}) tensor.add_int64(7, value);
      tensor.add_string(8, "k");
    }
    protozero::pbf_writer(graph, 12).add_string(1, "y");
    protozero::pbf_writer input(graph, 11);
    input.add_string(1, "x");
    protozero::pbf_writer type(input, 2);
    protozero::pbf_writer tensor(type, 1);
    tensor.add_int32(1, 1);
    protozero::pbf_writer shape(tensor, 2);
    protozero::pbf_writer(shape, 1).add_string(2, "n");
    protozero::pbf_writer(shape, 1).add_int64(1, 4);
  }
  protozero::pbf_writer(model, 8).add_int64(2, 18);
  return bytes;
}

Imported imported(std::string bytes) {
  const std::unique_ptr<const Source> source = api::open_source(Bytes::of(std::move(bytes)), "m.onnx");
  return source->import({hints_of(source->inputs().symbols)});
}

TEST(Onnx, ShapeArithmeticBecomesDimsWithNoGuardOrWeight) {
  const Imported result = imported(onnx_model());
  const Graph& graph = result.module.main();
  EXPECT_EQ(to_string(graph[graph.outputs[0].node].type, names_of(graph.symbols)), "f32[n, 2, 2]");
  EXPECT_TRUE(result.guards.empty());
  EXPECT_TRUE(result.weights.empty());
}

TEST(Onnx, ManyThreadsMayMakeTheFirstCallWhichCompilesAndTunes) {
  const ScratchFolder folder;
  write_file(folder / "m.onnx", onnx_model());
  const Module module = imported(onnx_model()).module;
  std::atomic<int> compiles = 0;
  const std::unique_ptr<api::Model> model =
      api::load(folder / "m.onnx", {.threads = 2, .tune_seconds = 0.5, .cache_dir = folder.path()},
                {.on_compile = [&](const auto&, const auto&) { ++compiles; }});
  call_from_threads([&](int caller, int round) {
    const std::vector<int64_t> sizes{round == 1 ? 1 + caller : 4000 + caller / 2};
    const std::vector<Tensor> inputs = random_inputs(module.main(), caller, sizes);
    expect_close(call(*model, inputs[0]), interpret(module, inputs, sizes), 1e-5);
  });
  EXPECT_EQ(compiles, 1);
}

TEST(Onnx, AnyCutOrChangedByteIsImportedOrRefused) {
  const std::string whole = onnx_model();
  for (size_t place = 0; place < whole.size(); ++place) {
    EXPECT_THROW(imported(whole.substr(0, place)), Error) << place;
    for (const int byte : {0, 1, 2, 3, 7, 0x7f, 0xff}) {
      std::string changed = whole;
      changed[place] = static_cast<char>(byte);
      try {
        imported(changed);
      } catch (const Error& error) {
        EXPECT_STRNE(error.what(), "");
      }
    }
  }
}

}  // namespace
}  // namespace fusee::test
