#pragma once

#include <optional>

#include "compiler/compilation.h"
#include "plan/artefact.h"

namespace fusee::api {

struct ArtefactContents {
  Module module;
  /// For each parameter. One that has none is an input, with the port of the same place in `declared`.
  std::vector<std::optional<Bytes>> weights;
  std::vector<Port> declared;
  std::vector<Requirement> guards;
  std::vector<Isa> isas;
};

/// Compiles for each ISA, and folds and packs the weights here. Only the code of `settings.target`, which this CPU
/// must run, is tuned.
Artefact make_artefact(ArtefactContents contents, const CompileSettings& settings, const tune::Observer& observer = {});

/// The plain ones of this CPU's architecture, and those with dot products that suit this CPU.
std::vector<Isa> host_family();

}  // namespace fusee::api
