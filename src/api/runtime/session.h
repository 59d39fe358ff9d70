// A session: the calls of one model that share state, such as the turns of a conversation or the frames of a stream.
#pragma once

#include <atomic>
#include <optional>

#include "api/runtime/model.h"
#include "api/runtime/state_array.h"

namespace fusee::api {

/// An input that takes the values which an output had in the call before.
struct Carry {
  std::string input;
  std::string output;
};

/// The pairs of a decoder's ONNX file: "past_key_values.*" or "past*" with "present*".
std::vector<Carry> usual_carries(const Interface& interface);

/// Many sessions may use one model at once, but each serves one thread at a time: another gets an Error.
class Session {
 public:
  /// It carries the buffers that the model updates, and `carries`, or without those the usual_carries().
  Session(std::shared_ptr<const Model> model, const std::optional<std::vector<Carry>>& carries);
  /// Copies the state.
  Session(const Session& other);
  Session& operator=(const Session&) = delete;
  ~Session() = default;

  const Model& model() const { return *model_; }
  /// The indices of the model's inputs and outputs that are not carried, and of the inputs that are.
  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }
  std::vector<int> state_inputs() const;

  /// Takes inputs(), and allocates by the index in outputs(). After a failure the state is as it was, or else every
  /// call but reset() is refused.
  void run(std::span<const TensorView> inputs, const Allocate& allocate);
  void reset();
  /// For a host that fails a call after run() has returned, as Python does for Ctrl-C.
  void refuse_until_reset();

  /// These take an index in state_inputs(), and copy the elements.
  void read_state(size_t index, const Allocate& allocate) const;
  void write_state(size_t index, const TensorView& values);

 private:
  struct Variable {
    int input = 0;
    int output = 0;
    std::string_view initial;  ///< As in UpdatedBuffer.
    /// Empty until a call or the caller gives it a shape.
    std::optional<StateArray> array;
  };
  class Use;

  void carry(int input, int output, std::string_view initial);
  void require_whole() const;
  const Variable& variable(size_t index) const;
  /// The first values of the variables that have none, for a call with these inputs. Without any, the sizes that those
  /// would give are 1.
  std::vector<std::optional<StateArray>> first_values(std::optional<std::span<const TensorView>> given) const;
  void run_with_state(std::span<const TensorView> given, const Allocate& allocate);
  void check_output(const Variable& carried, DType dtype, std::span<const int64_t> shape) const;
  void choose_capacities(BoundCall& call) const;

  std::shared_ptr<const Model> model_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::vector<Variable> variables_;
  /// For a variable that is not updated in place, the memory of its previous value, which the next can use.
  std::vector<std::optional<StateArray>> spares_;
  bool is_half_written_ = false;
  mutable std::atomic<bool> is_in_use_ = false;
};

}  // namespace fusee::api
