// Runs a Python function, and shows a handler the operands of each bytecode instruction before it executes. That is
// how fusee.jit learns what a function reads, writes and calls. What an instruction means is left to the handlers.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <tuple>
#include <vector>

namespace fusee::python {

namespace nb = nanobind;

/// Where an instruction's operands are, and so what its handler is called with.
enum class Operands : uint8_t {
  kNone,          ///< It needs no handler.
  kStack,         ///< `(argument, *stack)`, unless all those values are of inert types.
  kAttribute,     ///< `(name, *stack)`. The object is on top.
  kGlobal,        ///< `(name, globals, builtins)`.
  kCell,          ///< `(cell,)`.
  kKeywordNames,  ///< It needs no handler, and names the keywords of the call that follows.
  kCall,          ///< `(keyword_names, callee, *arguments)`, unless the callee is a Python function.
  kKeywordCall,   ///< The same, with the names on top of the stack.
};

/// Describes an opcode: where its operands are; how many values it takes from the stack; the bits of its argument that
/// add one more value; and the right shift that turns its argument into the index of a name.
using OperandLayout = std::tuple<Operands, int, int, int>;

/// Whether the tracer reports the instructions of a function, and of the functions that it calls.
enum class Visibility : uint8_t {
  kTraced,
  kHidden,                  ///< Its instructions are not traced, and nor are those of what it calls.
  kTransparent,             ///< Its instructions are not traced, but those of what it calls are.
  kHiddenUntilTransparent,  ///< As kHidden, but tracing resumes below a transparent callee.
};

struct TracerSettings {
  std::vector<OperandLayout> operand_layouts;  ///< By opcode.
  std::vector<nb::object> inert_types;         ///< Operands of these types have no state to watch.
  nb::object visibility_of;  ///< Gives a function's Visibility, which then holds for all that have its code.
  nb::object stack_depths;   ///< Gives a code object's depth before each instruction, where Python does not store it.
};

/// Returns the result of `function(*arguments, **keywords)`, and None or the exception that ended the tracing early.
///
/// `handlers` has one for each opcode, and `enter` is called with each function that starts and is not hidden. A
/// handler of an attribute, global or cell, or `enter`, may return True to stop further reports about that object,
/// which it must then keep alive. If a handler raises an Exception, the function runs on without tracing, and `give_up`
/// is called as each further function starts, until it returns True.
///
/// A handler may add a frame to the dict `followers`. Each instruction of that frame is then first shown to the frame's
/// value there, as `(frame, *stack)` with the top two values of the stack at most. If that returns True, the
/// opcode's handler is not called.
nb::tuple trace_instructions(const TracerSettings& settings, const nb::list& handlers, const nb::dict& followers,
                             nb::handle enter, nb::handle give_up, nb::handle function, const nb::tuple& arguments,
                             const nb::dict& keywords);

/// Shows this thread's tracer the instruction that `frame` is about to run, and does nothing on a thread that is not
/// tracing. Returns false if it has set an exception.
bool report_instruction(PyFrameObject* frame);

/// Whether this thread is inside `trace_instructions`.
bool is_tracing_instructions();

/// Calls a function at full speed, unseen by any trace function.
nb::object call_untraced(nb::handle function, const nb::args& arguments);

}  // namespace fusee::python
