"""Runs a function under the native tracer, and tells `Accesses` and `Calls` what each bytecode instruction does.

The table covers Python 3.11 to 3.14. An instruction that it lacks rules out a replay.
"""

import dis
import functools
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch

from fusee import _capture
from fusee._capture import Operands, Visibility
from fusee._jit.accesses import Accesses
from fusee._jit.calls import Calls
from fusee._jit.known_functions import for_names
from fusee._jit.object_kinds import CONSTANTS
from fusee._jit.visibility import visibility_of
from fusee._recording.refusal import CannotFollow, NeedsEager
from fusee._torch.internals import can_suspend_dynamo, without_dynamo
from fusee._torch.tables import COMPILE_WRAPPER

_SUBSCRIPT = 26  # The argument of BINARY_OP that, from Python 3.14 on, stands for `a[b]`.


def _refuse_padded_batch(arguments: Mapping[str, Any]) -> None:
    """While ops are recorded, the encoder would not take the path that zeroes its padded positions."""
    encoder, is_padded = arguments["self"], arguments["src_key_padding_mask"] is not None
    if is_padded and arguments["mask"] is None and getattr(encoder, "use_nested_tensor", False):
        raise CannotFollow("gives a padded batch to an nn.TransformerEncoder, which makes a nested tensor of it")


class _Handlers:
    """The handlers of instructions. `Operands` defines their parameters: usually the instruction's argument, and then
    its operands from the stack."""

    def __init__(self, accesses: Accesses, calls: Calls) -> None:
        self._accesses, self._calls = accesses, calls
        self.load_global, self.store_global = accesses.load_global, accesses.store_global
        self.load_cell, self.store_cell = accesses.load_cell, accesses.store_cell
        self.call = calls.follow

    def enter(self, function: FunctionType) -> bool:
        if function is torch.cond or function is torch.while_loop:
            raise CannotFollow(f"calls {function.__name__}")
        if function is torch.manual_seed:  # A clearer message than following its body would give.
            raise NeedsEager("seeds the random generator")
        if function.__code__.co_qualname == COMPILE_WRAPPER and not can_suspend_dynamo():
            raise NeedsEager("calls code under torch.compile, which needs torch 2.14 or newer")
        is_settled = self._accesses.enter(function)
        if function is torch.nn.TransformerEncoder.forward:
            _refuse_padded_batch(sys._getframe(1).f_locals)
            return False
        if function.__closure__ and visibility_of(function) is Visibility.transparent:
            for cell in function.__closure__:  # One of them holds the function that it wraps.
                self._accesses.load_cell(cell)
        return is_settled

    def refuse(self, _argument: int) -> None:
        frame = sys._getframe(1)
        name = dis.opname[frame.f_code.co_code[frame.f_lasti]]
        raise NeedsEager("defines a class" if name == "LOAD_BUILD_CLASS" else f"runs the instruction {name}")

    def make_function(self, _flags: int, code: CodeType) -> None:
        self._accesses.make_function(code)

    def import_module(self, name: str, _level: int, _names: object) -> None:
        self._accesses.imports.add(name)

    def load_attribute(self, name: str, subject: Any) -> bool:
        if type(subject) in CONSTANTS:
            return False
        if self._accesses.counters.follow_load(sys._getframe(1), subject, name, self._accesses.has_plain_access):
            return False
        self._calls.load_attribute(subject, name)
        return self._accesses.is_old(subject)

    def load_inherited(self, name: str, _super: Any, cls: type, subject: Any) -> None:
        self._calls.follow_accessors(self._accesses.watch_inherited(cls, subject, name), subject)

    def assign_attribute(self, name: str, *value_and_subject: Any) -> None:
        self._calls.assign_attribute(value_and_subject[-1], name, *value_and_subject[:-1])

    def load_item(self, _: int, container: Any, key: Any) -> None:
        self._accesses.watch_item(container, key)

    def store_item(self, _: int, value: Any, container: Any, key: Any) -> None:
        self._calls.set_item(container, key, value)

    def delete_item(self, _: int, container: Any, key: Any) -> None:
        self._accesses.watch_items(container)
        self._accesses.watch_item(container, key)

    def contains(self, _: int, key: Any, container: Any) -> None:
        if isinstance(container, (dict, type(vars(type)), set)):
            self._accesses.watch_item(container, key)
        else:
            self._accesses.watch_contents(container, key)

    def binary(self, operator: int, left: Any, right: Any) -> None:
        if operator == _SUBSCRIPT:
            self._accesses.watch_item(left, right)
        elif isinstance(left, (str, bytes)):  # It may be a template for `%`.
            self._accesses.watch_text(left, right)
        else:
            self._accesses.watch_contents(left, right)

    def is_same(self, _: int, left: Any, right: Any) -> None:
        """Handles `is`. The signature tells which arguments are the same object, except among tuples."""
        if type(left) is type(right) is tuple and {id(left), id(right)} <= self._accesses.arguments.keys():
            self._calls.follow((), id, left)

    def length(self, _: int, container: Any) -> None:
        self._accesses.watch_length(container)

    def items(self, _: int, *containers: Any) -> None:
        for container in containers:
            self._accesses.watch_items(container)

    def contents(self, _: int, *values: Any) -> None:
        self._accesses.watch_contents(*values)

    def text(self, _: int, *values: Any) -> None:
        self._accesses.watch_text(*values)

    def match_class(self, _: int, subject: Any, cls: type, names: tuple[str, ...]) -> None:
        self._calls.load_attribute(cls, "__match_args__")
        self._accesses.watch_type_of(subject)
        for name in (*getattr(cls, "__match_args__", ()), *names) if isinstance(subject, cls) else ():
            self._calls.load_attribute(subject, name)

    def call_unpacked(self, _: int, callee: Any, arguments: Any, keywords: Any = None) -> None:
        """Handles `f(*arguments, **keywords)`. An iterable other than a tuple or list must not be consumed here, so it
        is passed whole in place of its items."""
        self.items(0, arguments, keywords)
        if type(callee) is not FunctionType:
            given = arguments if type(arguments) in (tuple, list) else (arguments,)
            named = keywords if type(keywords) is dict else {}
            self._calls.follow(tuple(named), callee, *given, *named.values())


class _Rule(NamedTuple):
    """Which method of `_Handlers` handles an opcode, and where the tracer finds the operands."""

    handler: str
    operands: Operands = Operands.stack
    taken: int = 0  # The number of values that the instruction takes from the stack.
    one_more_if: int = 0  # It takes one more value if its argument has any of these bits.
    name_shift: int = 0  # The right shift that turns its argument into the index of a name.


# These need no handler: they move values, make containers, jump, or use an iterator that an earlier handler has seen.
_HARMLESS = """
    CACHE NOP NOT_TAKEN RESUME POP_TOP POP_ITER PUSH_NULL COPY SWAP LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT
    LOAD_ASSERTION_ERROR LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW
    LOAD_FAST_BORROW_LOAD_FAST_BORROW STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST DELETE_FAST MAKE_CELL
    LOAD_CLOSURE COPY_FREE_VARS SET_FUNCTION_ATTRIBUTE BUILD_TUPLE BUILD_LIST BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP
    BUILD_SLICE BUILD_STRING LIST_APPEND SET_ADD MAP_ADD LIST_TO_TUPLE JUMP_FORWARD JUMP_BACKWARD
    JUMP_BACKWARD_NO_INTERRUPT POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE
    POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE FOR_ITER END_FOR SEND END_SEND
    CLEANUP_THROW RETURN_GENERATOR RETURN_CONST RAISE_VARARGS RERAISE PUSH_EXC_INFO POP_EXCEPT CHECK_EXC_MATCH
    WITH_EXCEPT_START
"""
_TRUTH_TESTS = """
    TO_BOOL UNARY_NOT GET_LEN POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE
    POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP
"""
_ITERATIONS = """
    GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND SET_UPDATE DICT_UPDATE DICT_MERGE MATCH_MAPPING
    MATCH_SEQUENCE BEFORE_WITH LOAD_SPECIAL
"""
# What a function returns or yields may go to native code, such as `sum` or `map`.
_UNARY = "UNARY_POSITIVE UNARY_NEGATIVE UNARY_INVERT CALL_INTRINSIC_1 RETURN_VALUE YIELD_VALUE"
_RULES = {
    **for_names(_HARMLESS, _Rule("refuse", Operands.none)),
    **for_names(_TRUTH_TESTS, _Rule("length", taken=1)),
    **for_names(_ITERATIONS, _Rule("items", taken=1)),
    **for_names(_UNARY, _Rule("contents", taken=1)),
    **for_names("CONVERT_VALUE FORMAT_SIMPLE", _Rule("text", taken=1)),
    **for_names("STORE_GLOBAL DELETE_GLOBAL", _Rule("store_global", Operands.global_)),
    **for_names("STORE_DEREF DELETE_DEREF", _Rule("store_cell", Operands.cell)),
    **for_names("LOAD_METHOD IMPORT_FROM", _Rule("load_attribute", Operands.attribute, 1)),
    "LOAD_GLOBAL": _Rule("load_global", Operands.global_, name_shift=1),
    "IMPORT_NAME": _Rule("import_module", Operands.attribute, 2, name_shift=2 * (sys.version_info >= (3, 15))),
    "LOAD_DEREF": _Rule("load_cell", Operands.cell),
    "LOAD_ATTR": _Rule("load_attribute", Operands.attribute, 1, name_shift=int(sys.version_info >= (3, 12))),
    "LOAD_SUPER_ATTR": _Rule("load_inherited", Operands.attribute, 3, name_shift=2),
    "STORE_ATTR": _Rule("assign_attribute", Operands.attribute, 2),
    "DELETE_ATTR": _Rule("assign_attribute", Operands.attribute, 1),
    "BINARY_SUBSCR": _Rule("load_item", taken=2),
    "STORE_SUBSCR": _Rule("store_item", taken=3),
    "DELETE_SUBSCR": _Rule("delete_item", taken=2),
    "BINARY_SLICE": _Rule("items", taken=3),
    "STORE_SLICE": _Rule("contents", taken=4),
    "BINARY_OP": _Rule("binary", taken=2),
    "CONTAINS_OP": _Rule("contains", taken=2),
    "IS_OP": _Rule("is_same", taken=2),
    "COMPARE_OP": _Rule("contents", taken=2),
    "FORMAT_VALUE": _Rule("text", taken=1, one_more_if=4),
    "FORMAT_WITH_SPEC": _Rule("text", taken=2),
    "MATCH_KEYS": _Rule("items", taken=2),
    "MATCH_CLASS": _Rule("match_class", taken=3),
    "MAKE_FUNCTION": _Rule("make_function", taken=1),
    "KW_NAMES": _Rule("refuse", Operands.keyword_names),
    # In Python 3.11, PRECALL stands before each CALL, and has the operands as they were pushed.
    "CALL": _Rule("call", Operands.none if "PRECALL" in dis.opmap else Operands.call, 2),
    "PRECALL": _Rule("call", Operands.call, 2),
    "CALL_KW": _Rule("call", Operands.keyword_call, 3),
    "CALL_FUNCTION_EX": _Rule("call_unpacked", taken=3 + (sys.version_info >= (3, 14)), one_more_if=1),
}
_BY_OPCODE = [_RULES.get(name, _Rule("refuse")) for name in dis.opname[:256]]
_NO_NEXT = frozenset(
    {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
    | {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
)


@functools.lru_cache(maxsize=1024)
def stack_depths(code: CodeType) -> dict[int, int]:
    """The depth of the value stack before each instruction, by its offset. Python 3.12 and 3.13 do not store it."""
    bytecode: Any = dis.Bytecode(code)
    instructions = list(bytecode)
    places = {instruction.offset: place for place, instruction in enumerate(instructions)}
    waiting = [(0, 0), *((entry.target, entry.depth + entry.lasti + 1) for entry in bytecode.exception_entries)]
    depths: dict[int, int] = {}
    while waiting:
        offset, depth = waiting.pop()
        if offset in depths:
            continue
        depths[offset], instruction = depth, instructions[places[offset]]
        effect = functools.partial(dis.stack_effect, instruction.opcode, instruction.arg)
        if instruction.opcode in dis.hasjrel:
            waiting.append((instruction.argval, depth + effect(jump=True)))
        if instruction.opname not in _NO_NEXT:
            # A generator starts with the value that it is first sent.
            change = 1 if instruction.opname == "RETURN_GENERATOR" else effect(jump=False)
            waiting.append((instructions[places[offset] + 1].offset, depth + change))
    return depths


_tracer = _capture.InstructionTracer(
    [rule[1:] for rule in _BY_OPCODE],
    [*(CONSTANTS - {CodeType}), torch.Tensor, torch.nn.Parameter],
    visibility_of,
    stack_depths,
)


def follow(
    accesses: Accesses,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    give_up: Callable[[], bool] = lambda: True,
) -> tuple[Any, CannotFollow | None]:
    """Calls the function under the tracer. Returns its result, and a refusal for the first thing it did that cannot be
    watched, if any. After such a refusal, `give_up` is called until it returns True."""
    calls = Calls(accesses)
    handlers = _Handlers(accesses, calls)
    accesses.state.add(function)
    failure: Exception | None = None
    try:
        calls.follow(tuple(kwargs), function, *args, *kwargs.values())
    except Exception as error:
        failure = error
    if failure:
        give_up()
        result = function(*args, **kwargs)
    else:
        by_opcode = [getattr(handlers, rule.handler) for rule in _BY_OPCODE]
        followers = accesses.counters.followers
        with without_dynamo():
            result, failure = _tracer.run(by_opcode, followers, handlers.enter, give_up, function, args, dict(kwargs))
        followers.clear()  # A frame that ended with an exception is still there, and holds tensors.
    accesses.state.sealed()
    if failure is None or isinstance(failure, CannotFollow):
        return result, failure and failure.with_traceback(None)
    return result, NeedsEager(f"cannot be followed ({type(failure).__name__}: {failure})")
