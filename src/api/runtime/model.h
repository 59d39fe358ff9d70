// A loaded model file, as the C API and Python see it, and the loading of .fusee files. This folder needs no compiler.
#pragma once

#include <atomic>
#include <functional>
#include <map>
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
  std::set<int> unranked;             ///< The inputs that take their rank from each call. Their ports have rank 0.
  std::vector<Port> optional_inputs;  ///< Further inputs, with the types of their defaults.
};

/// The shapes of a model's inputs and outputs, as its graph for some call has them.
struct Outline {
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;
  std::vector<Requirement> guards;
  std::vector<int64_t> sizes;  ///< Those of that call.
  std::set<int> open;          ///< The symbols that the call did not give, and the model did not settle.
  int given_symbols = 0;       ///< How many of the symbols a call gives. Sizes from data come after those.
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
  /// Whether the output's shape is known only after the run.
  bool is_sized_by_data(size_t output) const;
  /// For any other output. With its length in the place of a capacity.
  std::vector<int64_t> output_shape(size_t output) const;

  std::shared_ptr<const Runnable> runnable;
  /// The model's sizes, and then the program's own symbols. A capacity starts as the length of its output.
  std::vector<int64_t> sizes;
  std::vector<const void*> inputs;
  std::vector<std::optional<void*>> outputs;
  std::vector<bool> in_place;  ///< For each output, whether its memory is that of the input which it aliases.
  RunProgress progress;
  int64_t number = 0;  ///< Among the model's calls.
};

/// A loaded model. It may be called from many threads at once, and in a forked child.
class Model {
 public:
  /// Without a `seed`, random numbers differ from one load to the next.
  Model(Interface interface, Threads threads, std::optional<int64_t> seed);
  virtual ~Model() = default;

  const Interface& interface() const { return interface_; }

  /// Throws an Error that names the input whose dtype or shape does not fit.
  /// `optional` has values for some of the optional inputs, by their indices.
  void run(std::span<const TensorView> inputs, const Allocate& allocate,
           const std::map<size_t, TensorView>& optional = {}) const;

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
  /// The same model for inputs of these shapes, which do not fit this one's interface. Null if there is none.
  virtual const Model* adapted_to(const InputShapes& /*shapes*/) const { return nullptr; }
  /// Called after each successful run, to verify the outputs. It may throw.
  virtual void check(const BoundCall& /*call*/, std::span<const TensorView> /*outputs*/) const {}
  /// Gives the symbols that random numbers follow from their values in that call.
  void set_random_symbols(std::span<int64_t> sizes, std::span<const Symbol> symbols, int64_t call_number) const;

 private:
  std::optional<std::vector<int64_t>> plain_sizes_of(std::span<const TensorView> inputs) const;
  std::vector<int64_t> sizes_of(std::span<const TensorView> inputs) const;
  BoundCall bind(std::span<const TensorView> inputs, std::vector<int64_t> sizes) const;

  Interface interface_;
  Threads threads_;
  int64_t seed_;
  mutable std::atomic<int64_t> calls_ = 0;
};

/// Throws an Error for an input that has the wrong dtype, a negative size or no data.
void check_input(const Port& port, const TensorView& input);

/// A model's sizes, followed by the hints of its program's own symbols, and by the least capacities.
std::vector<int64_t> program_sizes(std::span<const int64_t> sizes, const Runnable& runnable);

/// The outline of code that serves all sizes. The symbols in `open` get the size that its requirements leave them,
/// or 1.
Outline outline_of(const Runnable& runnable, const Interface& interface, std::vector<int64_t> sizes,
                   const std::set<int>& open);

/// The kind of file access that the option `map_weights` asks for.
FileAccess file_access(const Options& options);

/// The file's bytes. Throws an Error for one that is empty, or is a Git LFS pointer.
Bytes read_model(const std::string& path, FileAccess access);

/// Loads a .fusee file, with the best of its ISAs that this CPU runs, unless the options name one. It also reads the
/// options `threads`, `seed` and `check_weights`.
std::unique_ptr<Model> load_artefact(const Bytes& file, const std::string& path, const Options& options,
                                     Executor& executor);

/// What messages call a model that was loaded from bytes.
inline constexpr const char* kModelInMemory = "the model in memory";

/// Returns read(), and prefixes any Error that it throws with the file's name.
template <class Read>
auto naming_file(const std::string& path, Read read) {
  try {
    return read();
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}: {}", path, error.what());
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

}  // namespace fusee::api
