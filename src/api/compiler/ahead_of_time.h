// Ahead-of-time compilation: turns a module and its weights into the contents of a .fusee file.
#pragma once

#include <optional>

#include "compiler/compilation.h"
#include "plan/artefact.h"

namespace fusee::api {

struct ArtefactContents {
  Module module;
  /// The weight of each parameter. A parameter without one is an input, whose port has the same index in `declared`.
  std::vector<std::optional<Bytes>> weights;
  std::vector<Port> declared;
  std::vector<Requirement> guards;
  std::vector<Isa> isas;
  std::vector<UpdatedBuffer> buffers;
};

/// Compiles for each ISA, and folds and packs the weights here. Only the code of `settings.target`, which this CPU
/// must run, is tuned.
Artefact make_artefact(ArtefactContents contents, CompileSettings settings, const tune::Observer& observer = {});

/// The default ISAs of a .fusee file: those of this CPU's architecture without dot products, and those with dot
/// products that suit this CPU.
std::vector<Isa> host_family();

}  // namespace fusee::api
