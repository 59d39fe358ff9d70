#pragma once

#include "import/pt2/translation.h"

// How each op of a program is imported.
namespace fusee::pt2 {

using Importer = Items (*)(Translation&, const Operation&, const Scope&);

/// Null for an op that Fusee lacks.
Importer find_importer(std::string_view target);

/// Through an entry of the ATen importer, with the op's views and writes.
Items import_aten(Translation& translation, const Operation& operation, const Scope& scope);
/// Of the ops that call graphs. Null for any other.
Importer find_control(std::string_view target);

}  // namespace fusee::pt2
