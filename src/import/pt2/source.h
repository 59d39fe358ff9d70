// The entry point of the importer of torch.export archives (.pt2).
#pragma once

#include "import/source/source.h"

namespace fusee::pt2 {

bool is_archive(std::string_view bytes);

/// Reads what torch.export.save wrote. One Error lists all the ops and types in it that Fusee lacks.
std::unique_ptr<const Source> open(const Bytes& file);

}  // namespace fusee::pt2
