#pragma once

#include "import/aten/aliases.h"
#include "import/pt2/program.h"

// Which tensors of a program lie in the same memory. The file leaves that to the ops and the strides.
namespace fusee::pt2 {

/// The op whose entry imports this one: its functional form, or itself.
std::string entry_of(std::string_view target);

/// Whether it puts its result into its first argument.
bool writes_in_place(const Operation& operation);

using aten::OperandPlace;

const Argument& operand_at(const Operation& operation, const OperandPlace& place);

/// The value to take for a size or a stride. Negative if there is none.
using SizeValue = std::function<int64_t(const Size&)>;

/// The operand in whose memory eager's result `index` lies: at the sizes that `value` gives, or else at those traced.
std::optional<OperandPlace> viewed_operand(const Operation& operation, size_t index, const Block& block,
                                           const SizeValue& value = {});

/// Whether the result is a view of the first argument at some sizes, as that of `reshape` or `contiguous` can be.
bool may_be_view(const Operation& operation, const Block& block);

/// Whether two weights lie in one storage, and one begins before the other ends.
bool overlap(const Weight& a, const Weight& b);

/// The places among the program's inputs of those of the user that it updates.
std::set<size_t> updated_inputs(const Program& program);

}  // namespace fusee::pt2
