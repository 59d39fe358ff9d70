// A loaded model file, as the C API and Python see it, and the loading of .fusee files. This folder needs no compiler.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "plan/artefact.h"
#include "runtime/executable.h"
#include "support/error.h"

namespace fusee::api {

/// A dense, row-major tensor in the caller's memory.
struct TensorView {
  DType dtype;
  std::span<const int64_t> shape;
  const void* data;
};

/// Returns the memory for an output. It may throw.
using Allocate = std::function<void*(size_t output, DType dtype, std::span<const int64_t> shape)>;

/// A model's symbolic sizes, typed inputs and output names.
struct Interface {
  std::vector<Symbol> symbols;
  std::vector<Port> inputs;
  std::vector<std::string> outputs;
  std::vector<UpdatedBuffer> buffers;
};

/// The shapes of a model's inputs and outputs, as its graph for some call has them.
struct Outline {
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;
  std::vector<Requirement> guards;
  std::vector<int64_t> sizes;  ///< Those of that call.
  std::set<int> open;          ///< The symbols that the call did not give, and the model did not settle.
};

/// Code with its weights.
struct Runnable {
  /// The addresses of all the program's inputs: the caller's `inputs` and the weights, in the order of `feeds`.
  std::vector<const void*> bind(std::span<const void* const> inputs) const;

  std::shared_ptr<const Executable> executable;
  std::vector<Feed> feeds;
  std::shared_ptr<const Prepared> prepared;
  std::vector<Append> appends;
};

/// A call whose code has been chosen. Its caller may then choose the memory of some tensors.
struct BoundCall {
  /// With the output's length in the place of a capacity.
  std::vector<int64_t> output_shape(size_t output) const;

  std::shared_ptr<const Runnable> runnable;
  /// The model's sizes, and then the capacities, which start as the lengths of their outputs.
  std::vector<int64_t> sizes;
  std::vector<const void*> inputs;
  std::vector<std::optional<void*>> outputs;
  std::vector<bool> in_place;  ///< For each output, whether its memory is that of the input which it aliases.
  RunProgress progress;
};

/// A loaded model. It may be called from many threads at once, and in a forked child.
class Model {
 public:
  Model(Interface interface, Threads threads) : interface_(std::move(interface)), threads_(threads) {}
  virtual ~Model() = default;

  const Interface& interface() const { return interface_; }

  /// Throws an Error that names the input whose dtype or shape does not fit.
  void run(std::span<const TensorView> inputs, const Allocate& allocate) const;

  // The two halves of run(), for sessions.

  /// An input's data may be null, unless the model's graph depends on its values.
  BoundCall bind(std::span<const TensorView> inputs) const;
  /// Allocates the outputs that have no memory yet, and runs.
  void run(BoundCall& call, const Allocate& allocate) const;

  /// For a call in which the symbols in `open` have no sizes yet. Their inputs are null.
  virtual Outline outline(std::vector<int64_t> sizes, const std::set<int>& open,
                          std::span<const void* const> inputs) const = 0;

 protected:
  const Threads& threads() const { return threads_; }
  /// The code and weights for a call with these sizes and inputs, which it may have to compile.
  virtual std::shared_ptr<const Runnable> select(std::span<const int64_t> sizes,
                                                 std::span<const void* const> inputs) const = 0;
  /// Called after each successful run, to verify the outputs. It may throw.
  virtual void check(std::span<const int64_t> /*sizes*/, std::span<const void* const> /*inputs*/,
                     std::span<void* const> /*outputs*/) const {}

 private:
  std::vector<int64_t> sizes_of(std::span<const TensorView> inputs) const;

  Interface interface_;
  Threads threads_;
};

/// Throws an Error for an input that has the wrong dtype, a negative size or no data.
void check_input(const Port& port, const TensorView& input);

/// A model's sizes, followed by the least capacities.
std::vector<int64_t> with_capacities(std::vector<int64_t> sizes, std::span<const Append> appends);

/// The outline of code that serves all sizes. The symbols in `open` get the size that its requirements leave them,
/// or 1.
Outline outline_of(const Runnable& runnable, const Interface& interface, std::vector<int64_t> sizes,
                   const std::set<int>& open);

/// The kind of file access that the option `map_weights` asks for.
FileAccess file_access(const Options& options);

/// The file's bytes. Throws an Error for one that is empty, or is a Git LFS pointer.
Bytes read_model(const std::string& path, FileAccess access);

/// Loads a .fusee file, with the best of its ISAs that this CPU runs, unless the options name one. It also reads the
/// options `threads` and `check_weights`.
std::unique_ptr<Model> load_artefact(const Bytes& file, const std::string& path, const Options& options,
                                     Executor& executor);

/// Returns read(), and prefixes any Error that it throws with the file's name.
template <class Read>
auto naming_file(const std::string& path, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

}  // namespace fusee::api
