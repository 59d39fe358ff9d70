#pragma once

#include "import/pt2/program.h"

// Which tensors of a program lie in the same memory. The file leaves that to the ops and the strides.
namespace fusee::pt2 {

/// The op whose entry imports this one: its functional form, or itself.
std::string entry_of(std::string_view target);

/// Whether it puts its result into its first argument.
bool writes_in_place(const Operation& operation);

/// Whether eager's result `index` lay in the first argument's memory, for the tensors that were traced.
bool shares_memory(const Operation& operation, size_t index, const Block& block);

/// The places among the program's inputs of those of the user that it updates.
std::set<size_t> updated_inputs(const Program& program);

}  // namespace fusee::pt2
