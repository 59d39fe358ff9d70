#pragma once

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

// An exported program as its archive describes it. torch/_export/serde/schema.py defines the JSON.
namespace fusee::pt2 {

inline constexpr int kMaxNesting = 32;

struct Size {
  int64_t traced = -1;     ///< Negative if it depends on data.
  std::string expression;  ///< As SymPy's srepr writes it. Empty for a constant.
};

struct TensorInfo {
  DType dtype = DType::kF32;
  std::vector<Size> sizes;
  std::vector<Size> strides;
  Size offset;
  std::string device;  ///< That it was traced on. It tells only whether `to` made a copy.
};

struct Block;

struct Argument {
  /// Of a tensor or a number that a node gave.
  struct Name {
    std::string text;
  };
  using List = std::vector<Argument>;

  std::variant<std::monostate, Name, int64_t, double, bool, DType, std::string, List, std::shared_ptr<const Block>>
      value;
};

struct Operation {
  std::string target;  ///< "aten.add.Tensor", "higher_order.cond", "_operator.mul".
  Argument::List arguments;
  std::vector<std::pair<std::string, Argument>> keywords;
  Argument::List results;  ///< With lists flattened.
  std::string module;
};

/// Calls `visit` for each argument that is no list.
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
  std::string name;  ///< Of a weight, its path in the module.
  std::optional<Weight> weight;
  /// The output of main that holds its new values, in a program without ops in place.
  std::optional<size_t> update;
  DType dtype = DType::kI64;  ///< Of a user's input that is a number.
  std::string symbol;         ///< Of one that is an integer: its key in Program::ranges.
};

/// One that the user gets.
struct Output {
  std::string name;
  size_t place = 0;  ///< Among main's.
};

struct Range {
  std::optional<int64_t> least;
  std::optional<int64_t> most;
};

struct Program {
  Block main;
  std::vector<Input> inputs;  ///< One for each of main's.
  std::vector<Output> outputs;
  std::map<std::string, Range> ranges;
  /// Conditions on the inputs, in Python.
  std::vector<std::string> guards;
  /// The dtypes, layouts and kinds of argument in it that Fusee lacks.
  std::set<std::string> missing;
};

/// Nothing is unpickled. Throws an Error for an archive that is damaged, or is no exported program.
Program read_program(const Archive& archive);

}  // namespace fusee::pt2
