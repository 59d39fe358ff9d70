// Reads and writes .fusee files, which hold compiled programs and their weights. docs/deployment.md has the layout.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "support/bytes.h"

namespace fusee {

/// Version 1 has the same layout, and its kernels do not read KernelFrame::resumes.
inline constexpr uint32_t kArtefactVersion = 2;

/// The source of one of a program's inputs: an input of the caller's, or a weight.
struct Feed {
  int input = -1;  ///< The index of the caller's input, or -1 for a weight.
  Bytes weight;    ///< Empty if no kernel reads it.
};

/// The contents of a .fusee file.
struct Artefact {
  std::vector<Port> inputs;
  std::vector<Feed> feeds;
  /// One program for each ISA. All have the same symbols and ports, and an empty prepare plan.
  std::vector<Program> programs;
  /// The graph as .fir text, for the commands that show kernels. Its non-frozen parameters are the inputs.
  std::string graph;
};

bool is_artefact(std::string_view bytes);

void write_artefact(const std::filesystem::path& path, const Artefact& artefact);

/// The weights are views of `file`, and are read only if `check_weights` is set. Throws an Error for a damaged file.
Artefact read_artefact(const Bytes& file, bool check_weights);

}  // namespace fusee
