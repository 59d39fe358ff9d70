// The inputs of a model's call, from the flags --input and --shape.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "shape/solve.h"
#include "shape/tensor.h"
#include "support/options.h"

namespace fusee::cli {

/// The tensors and sizes of one call.
struct Inputs {
  Sizes sizes;
  std::vector<Tensor> tensors;
  /// For each tensor, the file that it was read from. Empty for a synthetic input.
  std::vector<std::string> files;
};

/// Reads the `files` (NAME=FILE.npy, or an ONNX tensor in FILE.pb), and solves the symbolic sizes from them and the
/// `shapes` (NAME=1x128). The other tensors are left for fill_synthetic_inputs.
Inputs read_inputs(const Graph& graph, std::span<const std::string> files, std::span<const std::string> shapes);

/// Fills each tensor that has no file with synthetic_input (cli/synthetic_inputs.h). Frozen parameters are filled only
/// if `with_frozen` is set.
void fill_synthetic_inputs(const Module& module, int64_t filler, bool with_frozen, Inputs& inputs);

/// What the arguments of --shape say. Those that are malformed are left for read_inputs() to refuse.
InputShapes shapes_named_in(std::span<const std::string> shapes);

}  // namespace fusee::cli
