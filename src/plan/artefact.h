#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "support/bytes.h"

// The .fusee format. docs/deployment.md has its layout.
namespace fusee {

/// Version 1 has the same layout, and its kernels do not read KernelFrame::resumes.
inline constexpr uint32_t kArtefactVersion = 2;

/// Where one of a program's inputs comes from.
struct Feed {
  int input = -1;  ///< The caller's, or else:
  Bytes weight;    ///< Empty if no kernel reads it.
};

struct Artefact {
  std::vector<Port> inputs;
  std::vector<Feed> feeds;
  /// One for each ISA, with the same symbols and ports, and nothing to prepare.
  std::vector<Program> programs;
  /// As .fir text, for the commands that show kernels. Its parameters that are not frozen are the inputs.
  std::string graph;
};

bool is_artefact(std::string_view bytes);

void write_artefact(const std::filesystem::path& path, const Artefact& artefact);

/// The weights stay in `file`, and are read only to check them. Throws an Error for a file that is damaged.
Artefact read_artefact(const Bytes& file, bool check_weights);

}  // namespace fusee
