// The option `verify` for model files: compares compiled code with the interpreter, and finds the op that disagrees.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "import/source/source.h"
#include "shape/tensor.h"

namespace fusee::api {

/// Runs a graph as compiled code.
using Engine = std::function<std::vector<Tensor>(const Graph&, std::span<const Tensor>, std::span<const int64_t>)>;

/// An Engine that compiles with these settings, without tuning or dumps.
Engine engine_of(CompileSettings settings);

/// Compares `outputs`, which compiled code gave for the example, with the interpreter's results. If rounding cannot
/// explain a difference, throws an Error that names the first op to disagree. A reproducer is then written to a new
/// folder in `parent`, or in the temporary folder if `parent` is empty.
void cross_check(const Imported& model, const Example& example, std::span<const Tensor> outputs, const Engine& engine,
                 const std::string& parent);

/// Copies the dense tensor of type `type` at `data`.
Tensor tensor_at(const void* data, const Type& type, std::span<const int64_t> sizes);

}  // namespace fusee::api
