// An exported program as its archive describes it. PyTorch's torch/_export/serde/schema.py defines the JSON.
#pragma once

#include <complex>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "import/pt2/archive.h"
#include "shape/dtype.h"

namespace fusee::pt2 {

inline constexpr int kMaxNesting = 32;

/// A size, a stride or an offset: its value during tracing, and its symbolic form.
struct Size {
  int64_t traced = -1;     ///< Negative if it depends on data.
  std::string expression;  ///< As SymPy's srepr writes it. Empty for a constant.
};

struct TensorInfo {
  DType dtype = DType::kF32;
  std::vector<Size> sizes;
  std::vector<Size> strides;
  Size offset;
  std::string device;       ///< The device during tracing, used only to tell whether `to` made a copy.
  bool is_complex = false;  ///< If so, `dtype` is that of each part.
};

struct Block;

struct Argument {
  /// A reference to a tensor or a number that an earlier node defined.
  struct Name {
    std::string text;
  };
  using List = std::vector<Argument>;

  std::variant<std::monostate, Name, int64_t, double, bool, DType, std::string, List, std::shared_ptr<const Block>>
      value;
};

/// Empty unless the argument is a name.
std::string name_of(const Argument& argument);

struct Operation {
  std::string target;  ///< "aten.add.Tensor", "higher_order.cond", "_operator.mul".
  Argument::List arguments;
  std::vector<std::pair<std::string, Argument>> keywords;
  Argument::List results;  ///< With lists flattened.
  std::string module;
};

/// Calls `visit` for each positional and keyword argument, with lists flattened.
void for_each_argument(const Operation& operation, const std::function<void(const Argument&)>& visit);

/// The program's graph, or one that an op calls.
struct Block {
  Argument::List inputs;
  Argument::List outputs;
  std::vector<Operation> operations;
  std::unordered_map<std::string, TensorInfo> tensors;

  /// Null unless the argument names a tensor.
  const TensorInfo* info(const Argument& argument) const;
};

struct Weight {
  TensorInfo info;
  Bytes storage;
};

struct Input {
  enum class Kind : uint8_t { kUser, kConstant, kWeight };
  Kind kind = Kind::kUser;
  std::string name;  ///< For a weight, its path in the module.
  std::optional<Weight> weight;
  /// In a program without in-place ops, the output of `main` that holds this input's new values.
  std::optional<size_t> update;
  DType dtype = DType::kI64;  ///< For a user's input that is a number.
  std::string symbol;         ///< For a user's input that is an integer: its key in Program::ranges.
};

/// An output that is returned to the user.
struct Output {
  std::string name;
  size_t place = 0;  ///< The index in Program::main.outputs.
};

struct Range {
  std::optional<int64_t> least;
  std::optional<int64_t> most;
};

struct Program {
  Block main;
  std::vector<Input> inputs;  ///< One for each input of `main`.
  std::vector<Output> outputs;
  std::map<std::string, Range> ranges;
  /// Conditions on the inputs, in Python.
  std::vector<std::string> guards;
  /// The complex constants among the arguments, by the names that stand for them there.
  std::unordered_map<std::string, std::complex<double>> complex_numbers;
  bool has_complex_numbers = false;  ///< Whether any tensor or constant was complex in the archive.
  /// The dtypes, layouts and kinds of argument in it that Fusee lacks.
  std::set<std::string> missing;
};

/// Nothing is unpickled. Throws an Error for an archive that is damaged, or is no exported program.
Program read_program(const Archive& archive);

}  // namespace fusee::pt2
