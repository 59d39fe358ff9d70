// Reads and writes .fusee files, which hold compiled programs and their weights. docs/reference/compiled-files.md has
// the layout.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "plan/state.h"
#include "support/bytes.h"

namespace fusee {

/// Versions 1 and 2 have no sections, and their kernels read fewer fields of the KernelFrame.
inline constexpr uint32_t kArtefactVersion = 3;

/// The source of one of a program's inputs: an input of the caller's, or a weight.
struct Feed {
  int input = -1;  ///< The index of the caller's input, or -1 for a weight.
  Bytes weight;    ///< Empty if no kernel reads it.
};

/// The contents of a .fusee file.
struct Artefact {
  std::vector<Port> inputs;
  std::vector<Feed> feeds;
  /// One program for each ISA. All have the same symbols, ports and aliases, and an empty prepare plan.
  std::vector<Program> programs;
  /// The graph as .fir text, for the commands that show kernels. Its non-frozen parameters are the inputs.
  std::string graph;
  std::vector<Append> appends;
  std::vector<UpdatedBuffer> buffers;
};

bool is_artefact(std::string_view bytes);

void write_artefact(const std::filesystem::path& path, const Artefact& artefact);

/// The weights are views of `file`, and are read only if `check_weights` is set. Throws an Error for a damaged file.
Artefact read_artefact(const Bytes& file, bool check_weights);

}  // namespace fusee
