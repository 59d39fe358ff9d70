// Finds the function that imports each op of a program.
#pragma once

#include "import/pt2/translation.h"

namespace fusee::pt2 {

using Importer = Items (*)(Translation&, const Operation&, const Scope&);

/// The importer of an op, or null if Fusee lacks that op.
Importer find_importer(std::string_view target);

/// Imports an op through the ATen importer's table, and tracks its views and writes.
Items import_aten(Translation& translation, const Operation& operation, const Scope& scope);
/// The importer of a higher-order op, or null for any other op.
Importer find_control(std::string_view target);

}  // namespace fusee::pt2
