// Which tensors of a program alias each other. The file does not say, so this is inferred from the ops and the strides.
#pragma once

#include "import/aten/aliases.h"
#include "import/pt2/program.h"

namespace fusee::pt2 {

/// The name under which the ATen importer's table has this op: its functional form, or else its own name.
std::string entry_of(std::string_view target);

/// Whether the op is an ATen op, in any overload or in place, that is among these names: "add, sub".
bool is_one_of(const Operation& operation, std::string_view names);

/// Whether the op writes its result into its first argument.
bool writes_in_place(const Operation& operation);

/// The positions of the arguments that the op writes to.
std::vector<size_t> written_arguments(const Operation& operation);

using aten::OperandPlace;

const Argument& operand_at(const Operation& operation, const OperandPlace& place);

/// The value to take for a size or a stride. Negative if there is none.
using SizeValue = std::function<int64_t(const Size&)>;

/// The operand that result `index` aliases in eager, if any: at the sizes that `value` gives, or else at those traced.
std::optional<OperandPlace> viewed_operand(const Operation& operation, size_t index, const Block& block,
                                           const SizeValue& value = {});

/// Whether the result is a view of the first argument at some sizes, as that of `reshape` or `contiguous` can be.
bool may_be_view(const Operation& operation, const Block& block);

/// Whether two weights lie in one storage, and one begins before the other ends.
bool overlap(const Weight& a, const Weight& b);

/// The bytes of a weight, if it is dense and row-major.
std::optional<Bytes> dense_elements(const Weight& weight);

/// The indices in Program::inputs of the inputs of this kind that the program writes to.
std::set<size_t> updated_inputs(const Program& program, Input::Kind kind);

}  // namespace fusee::pt2
