#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "import/source/source.h"
#include "shape/tensor.h"

// The option `verify`, for model files.
namespace fusee::api {

/// Runs a graph as compiled code.
using Engine = std::function<std::vector<Tensor>(const Graph&, std::span<const Tensor>, std::span<const int64_t>)>;

/// It compiles with these settings, and does not measure.
Engine engine_of(CompileSettings settings);

/// Compares what compiled code gave for the example with the interpreter's results. If more than rounding explains a
/// difference, it throws an Error that names the first op to disagree, and writes a reproducer into a new folder in
/// `parent`, or else among the temporary files.
void cross_check(const Imported& model, const Example& example, std::span<const Tensor> outputs, const Engine& engine,
                 const std::string& parent);

/// A copy of dense elements.
Tensor tensor_at(const void* data, const Type& type, std::span<const int64_t> sizes);

}  // namespace fusee::api
