#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plan/artefact.h"
#include "runtime/executable.h"
#include "support/error.h"

// A loaded model file, as the C API and Python see it. This folder needs only the runtime.
namespace fusee::api {

/// Dense and row-major.
struct TensorView {
  DType dtype;
  std::span<const int64_t> shape;
  const void* data;
};

/// Returns the memory for an output. It may throw.
using Allocate = std::function<void*(size_t output, DType dtype, std::span<const int64_t> shape)>;

struct Interface {
  std::vector<Symbol> symbols;
  std::vector<Port> inputs;
  std::vector<std::string> outputs;
};

/// Code with its weights.
struct Runnable {
  /// The program's inputs, for the caller's.
  std::vector<const void*> bind(std::span<const void* const> inputs) const;

  std::shared_ptr<const Executable> executable;
  std::vector<Feed> feeds;
  std::shared_ptr<const Prepared> prepared;
};

/// It may be called from many threads at once, and in a forked child.
class Model {
 public:
  Model(Interface interface, Threads threads) : interface_(std::move(interface)), threads_(threads) {}
  virtual ~Model() = default;

  const Interface& interface() const { return interface_; }

  /// Throws an Error that names the input whose dtype or shape does not fit.
  void run(std::span<const TensorView> inputs, const Allocate& allocate) const;

 protected:
  const Threads& threads() const { return threads_; }
  virtual std::shared_ptr<const Runnable> select(std::span<const int64_t> sizes,
                                                 std::span<const void* const> inputs) const = 0;
  /// Sees each call that has ended, and may throw.
  virtual void check(std::span<const int64_t> /*sizes*/, std::span<const void* const> /*inputs*/,
                     std::span<void* const> /*outputs*/) const {}

 private:
  std::vector<int64_t> sizes_of(std::span<const TensorView> inputs) const;

  Interface interface_;
  Threads threads_;
};

/// As the option `map_weights` asks.
FileAccess file_access(const Options& options);

/// The file's bytes. Throws an Error for one that is empty, or is a Git LFS pointer.
Bytes read_model(const std::string& path, FileAccess access);

/// With the best ISA in it that this CPU runs, unless the options name one. It also reads `threads` and
/// `check_weights`.
std::unique_ptr<Model> load_artefact(const Bytes& file, const std::string& path, const Options& options,
                                     Executor& executor);

/// Returns what `read` does. An Error of that gains the file's name.
template <class Read>
auto naming_file(const std::string& path, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

}  // namespace fusee::api
