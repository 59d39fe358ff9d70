// Imports a program's assertions. One on sizes becomes a guard, and one on values becomes a check in the compiled code.
#pragma once

#include <span>

#include "import/pt2/operations.h"

namespace fusee::pt2 {

/// The importer of an assertion op, or null for any other op.
Importer find_assertion(std::string_view target);

/// Whether there is an assertion in a graph that the op calls, at any depth.
bool calls_assertions(const Operation& operation);

/// Checks an integer input against the range that it was exported for.
void check_range(Translation& t, const std::string& name, const Number& number, const Range& range);

/// A graph computes only what its outputs need, so this makes the smallest output depend on `passed`
/// (Translation::passed()), without changing its values. Throws Unsupported if all outputs are empty.
void depend_on_assertions(std::span<Value> outputs, Value passed, const Assumptions& assumptions);

}  // namespace fusee::pt2
