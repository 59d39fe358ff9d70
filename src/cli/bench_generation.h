// Text generation as a benchmark: makes up the calls of a decoder, and makes those calls through a session.
#pragma once

#include "api/runtime/session.h"
#include "shape/tensor.h"

namespace fusee::cli {

struct GenerationSizes {
  int64_t batch = 1;
  int64_t prompt = 0;
  int64_t reply = 0;
};

/// The inputs that `session` takes in each call, one call after the other: for the prompt, and then for each token of
/// the reply. The tokens do not depend on any result, so that all engines get the same. Throws an Error if the model is
/// not a decoder.
std::vector<Tensor> generation_inputs(const api::Session& session, const GenerationSizes& sizes);

/// Times either a prompt, or the reply that follows it.
class Generation {
 public:
  /// `inputs` are those of generation_inputs(), and must outlive this. With a reply, this reads the prompt.
  Generation(std::shared_ptr<const api::Model> model, std::span<const Tensor> inputs, int64_t reply_tokens,
             api::Allocate allocate);

  /// Makes the timed calls, each time from the same state. Returns the seconds that they took.
  double run();

 private:
  void make_calls(api::Session& session, std::span<const api::TensorView> inputs) const;

  api::Session start_;
  std::vector<api::TensorView> timed_inputs_;
  api::Allocate allocate_;
};

}  // namespace fusee::cli
