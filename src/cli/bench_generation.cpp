#include "cli/bench_generation.h"

#include <algorithm>

#include "import/source/npy.h"
#include "support/stopwatch.h"

namespace fusee::cli {
namespace {

enum class Role : uint8_t { kTokens, kMask, kPositions };

Role role_of(const Port& port) {
  const auto is_named = [&](std::string_view word) { return port.name.find(word) != std::string::npos; };
  const int rank = port.type.rank();
  if (is_named("mask") && rank == 2) return Role::kMask;
  if (is_named("position") && (rank == 1 || rank == 2)) return Role::kPositions;
  require(is_integer(port.type.dtype) && rank == 2,
          "generation gives a decoder tokens, a mask and positions, and the input {} is none of these", port.name);
  return Role::kTokens;
}

/// The last axis of the logits, which are the first output.
int64_t vocabulary_of(const api::Session& session) {
  const api::Interface& interface = session.model().interface();
  std::set<int> all;
  for (int symbol = 0; symbol < std::ssize(interface.symbols); ++symbol) all.insert(symbol);
  const api::Outline outline =
      session.model().outline(hints_of(interface.symbols), all, std::vector<const void*>(interface.inputs.size()));
  require(!session.outputs().empty() && !outline.outputs[session.outputs()[0]].empty(), "the model gives no logits");
  return std::max<int64_t>(outline.outputs[session.outputs()[0]].back().evaluate(outline.sizes), 1);
}

/// The input of the call that reads the tokens from `begin` up to `end`.
Tensor input_of(const Port& port, int64_t batch, int64_t begin, int64_t end, int64_t vocabulary) {
  constexpr int64_t kPrime = 7919;
  const Role role = role_of(port);
  const int64_t length = role == Role::kMask ? end : end - begin;
  Tensor input = Tensor::zeros(DType::kI64, port.type.rank() == 1 ? std::vector{length} : std::vector{batch, length});
  for (int64_t i = 0; i < input.numel(); ++i) {
    const int64_t position = begin + i % length;
    const int64_t token = (1 + position + i / length) * kPrime % vocabulary;
    input.data<int64_t>()[i] = role == Role::kMask ? 1 : role == Role::kPositions ? position : token;
  }
  return converted(input, port.type.dtype);
}

}  // namespace

std::vector<Tensor> generation_inputs(const api::Session& session, const GenerationSizes& sizes) {
  require(!session.state_inputs().empty(),
          "generation needs a cache: inputs past_key_values.* with outputs present.*, or buffers that a .pt2 file "
          "updates");
  std::vector<Port> ports;
  for (const int input : session.inputs()) ports.push_back(session.model().interface().inputs[input]);
  const auto count = std::ranges::count(ports, Role::kTokens, role_of);
  require(count == 1, "generation needs one input of tokens, and the model has {}", count);
  const bool takes_one_token = std::ranges::find(ports, Role::kTokens, role_of)->type.shape[1] == 1;
  const int64_t vocabulary = vocabulary_of(session);

  std::vector<Tensor> inputs;
  int64_t begin = 0;
  for (int64_t end = takes_one_token ? 1 : sizes.prompt; end <= sizes.prompt + sizes.reply; begin = end++) {
    for (const Port& port : ports) inputs.push_back(input_of(port, sizes.batch, begin, end, vocabulary));
  }
  return inputs;
}

Generation::Generation(std::shared_ptr<const api::Model> model, std::span<const Tensor> inputs, int64_t reply_tokens,
                       api::Allocate allocate)
    : start_(std::move(model), std::nullopt), allocate_(std::move(allocate)) {
  for (const Tensor& input : inputs) timed_inputs_.push_back({input.dtype, input.shape, input.bytes.data()});
  if (reply_tokens == 0) return;
  const auto reply = timed_inputs_.end() - reply_tokens * std::ssize(start_.inputs());
  make_calls(start_, {timed_inputs_.begin(), reply});
  timed_inputs_.erase(timed_inputs_.begin(), reply);
}

double Generation::run() {
  api::Session session = start_;
  const Stopwatch calls;
  make_calls(session, timed_inputs_);
  return calls.seconds();
}

void Generation::make_calls(api::Session& session, std::span<const api::TensorView> inputs) const {
  const size_t count = session.inputs().size();
  for (; !inputs.empty(); inputs = inputs.subspan(count)) session.run(inputs.first(count), allocate_);
}

}  // namespace fusee::cli
