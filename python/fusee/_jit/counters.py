"""Lets one recording serve many values of a *counter*: an integer attribute of an argument that the function steps.

A cache with a sliding window counts its tokens in Python, so its signature would be new in each call. But the function
only adds to that count and compares it. So the recording holds for the whole range of values in which those comparisons
keep their outcomes, and a replay adds the same amount.

To prove that, each integer attribute is followed from the instruction that loads it, through the stack and the local
variables of that one frame. Any other use *pins* the attribute, so that the recording holds only for its present value.
"""

import dis
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

from fusee._jit.signature import attributes_of, plain_classes

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_SIGNS = {"+": 1, "+=": 1, "-": -1, "-=": -1}
_LOCAL_LOADS = frozenset(
    {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"}
)
# These push values, and take none.
_OTHER_LOADS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF", "PUSH_NULL", "KW_NAMES", "NOP"})
# These replace their operands by one value, and leave the stack below those alone.
_CALLS = frozenset({"PRECALL", "CALL", "CALL_KW", "BINARY_SUBSCR"})
_MOST_LOCALS = 256  # Beyond that an instruction needs a prefix, and Python may report only the prefix.


class Counter(NamedTuple):
    """What a recording requires of a counter, and does to it."""

    place: int  # Of the dict that holds the attribute, among the call's objects.
    name: str
    least: float
    most: float
    step: int | None  # What the call adds. None if the attribute is pinned, when a change is an edit like any other.


@dataclass(eq=False)
class _Attribute:
    first: int  # Its value before the call.
    step: int = 0  # What has been added to it so far.
    is_pinned: bool = False


class _Term(NamedTuple):
    """The value that an attribute had before the call, plus a constant."""

    attribute: _Attribute
    offset: int


class _Comparison(NamedTuple):
    compare: Callable[[int, int], bool]
    values: tuple[int, int]
    terms: tuple[_Term | None, _Term | None]


class Counters:
    """Follows the integer attributes of one call's arguments."""

    def __init__(self, objects: Sequence[Any]) -> None:
        self.followers: dict[FrameType, _Follower] = {}  # For the tracer.
        self.comparisons: list[_Comparison] = []
        self._objects = objects
        self._loaded: dict[tuple[int, type, str], _Attribute] = {}  # By the id and class of the subject, and the name.
        # By the id of each plain object, and also by that of its dict.
        self._attributes: dict[int, dict[str, _Attribute]] = {}
        for subject in (each for each in objects if plain_classes[type(each)]):
            own = attributes_of(subject)
            integers = {name: _Attribute(value) for name, value in own.items() if type(value) is int}
            self._attributes[id(subject)] = self._attributes.setdefault(id(own), integers)

    def pin(self, subject: object, name: str | None = None) -> None:
        """Pins an attribute of an object, or all of them. The subject may also be the object's dict."""
        for each, attribute in self._attributes.get(id(subject), {}).items():
            attribute.is_pinned |= name in (None, each)

    def follow_load(
        self, frame: FrameType, subject: object, name: str, has_plain_access: Callable[[Any, str], bool]
    ) -> bool:
        """Starts to follow the value that the frame's present instruction loads. Returns False if it cannot.

        `has_plain_access(subject, name)` tells whether loads and stores go straight to the subject's dict.
        """
        attribute = self._attributes[id(subject)].get(name) if id(subject) in self._attributes else None
        if not attribute or attribute.is_pinned or frame.f_code.co_nlocals > _MOST_LOCALS:
            return False
        instruction, next_offset = _instructions(frame.f_code)[frame.f_lasti]
        if instruction.opname != "LOAD_ATTR" or _stack_effect(instruction) != 0 or not has_plain_access(subject, name):
            return False
        self._loaded[id(subject), type(subject), name] = attribute
        follower = self.followers.setdefault(frame, _Follower(self, frame.f_code))
        follower.note_load(_Term(attribute, attribute.step), next_offset)
        return True

    def follow_store(self, term: _Term | None, subject: object, name: str) -> bool:
        """Notes a store, if it puts a term back into the attribute that it came from. Returns False for any other."""
        if term and term.attribute is self._loaded.get((id(subject), type(subject), name)):
            term.attribute.step = term.offset
            return True
        _pin(term)
        return False

    def stepped_names(self) -> set[str]:
        """The names of the attributes that now hold another integer than before the call."""
        return {
            name
            for _, own, name, attribute in self._all()
            if type(name) is str and type(own.get(name)) is int and own[name] != attribute.first
        }

    def finish(self, names: Set[str]) -> list[Counter]:
        """The attributes that have these names. All others must be part of the signature."""
        found = [(place, name, attribute) for place, _, name, attribute in self._all() if name in names]
        free = {attribute for _, _, attribute in found if not attribute.is_pinned}
        for _, _, terms in self.comparisons:
            if all(term and term.attribute in free for term in terms):
                free -= {term.attribute for term in terms if term}
        ranges = dict.fromkeys(free, (-math.inf, math.inf))
        for comparison in self.comparisons:
            for side, term in enumerate(comparison.terms):
                if term and term.attribute in free:
                    ranges[term.attribute] = _narrowed(*ranges[term.attribute], comparison, side, term)
        return [
            Counter(place, name, *ranges.get(each, (each.first, each.first)), each.step if each in free else None)
            for place, name, each in found
        ]

    def _all(self) -> Iterable[tuple[int, dict[str, Any], str, _Attribute]]:
        for place, own in enumerate(self._objects):
            if isinstance(own, dict):
                yield from ((place, own, *entry) for entry in self._attributes.get(id(own), {}).items())


def _narrowed(least: float, most: float, comparison: _Comparison, side: int, term: _Term) -> tuple[float, float]:
    """The part of a range of first values in which the comparison keeps its outcome. `term` is its operand `side`."""
    value, limit = comparison.values[side], comparison.values[1 - side]
    for other in (limit - 1, limit, limit + 1):  # The outcome can change only here.
        if comparison.compare(*((limit, other) if side else (other, limit))) != comparison.compare(*comparison.values):
            if other > value:
                most = min(most, other - 1 - term.offset)
            else:
                least = max(least, other + 1 - term.offset)
    return least, most


class _Follower:
    """Knows which of one frame's variables, and which values on its stack, are terms."""

    def __init__(self, counters: Counters, code: CodeType) -> None:
        self._counters = counters
        self._instructions = _instructions(code)
        self._locals: dict[str, _Term | None] = {}
        self._stack: list[_Term | None] = []  # The top of the stack. There is no term below it.
        self._next_offset = 0

    def note_load(self, term: _Term, next_offset: int) -> None:
        self._stack[-1:] = [term]
        self._next_offset = next_offset

    def __call__(self, frame: FrameType, *values: Any) -> bool:
        """Follows the instruction that is about to run, on a stack that ends with `values`. Returns True for the store
        of a counter, which needs no other handler."""
        if frame.f_lasti != self._next_offset:  # A jump, or an exception.
            self._pin_stack()
        instruction, self._next_offset = self._instructions[frame.f_lasti]
        name, argument, stack = instruction.opname, instruction.argval, self._stack
        if name in _LOCAL_LOADS:
            stack += map(self._locals.get, argument if type(argument) is tuple else [argument])
        elif name in ("STORE_FAST", "STORE_FAST_STORE_FAST"):
            for variable in argument if type(argument) is tuple else [argument]:
                self._locals[variable] = self._pop()
        elif name == "STORE_FAST_LOAD_FAST":
            self._locals[argument[0]] = self._pop()
            stack.append(self._locals.get(argument[1]))
        elif name in _OTHER_LOADS:
            stack += [None] * _stack_effect(instruction)
        elif name in _CALLS:
            _pin(*[self._pop() for _ in range(1 - _stack_effect(instruction))])
            stack.append(None)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            _pin(self._pop())
            stack += [None] * (1 + _stack_effect(instruction))
        elif name in ("COPY", "SWAP"):
            stack[:0] = [None] * (argument - len(stack))
            if name == "COPY":
                stack.append(stack[-argument])
            else:
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
        elif name in ("BINARY_OP", "COMPARE_OP"):
            right, left = self._pop(), self._pop()
            stack.append(self._combine(instruction, (left, right), values))
        elif name == "STORE_ATTR":
            _pin(self._pop())
            return self._counters.follow_store(self._pop(), values[-1], argument)
        else:
            self._pin_stack()
            if instruction.opcode in dis.haslocal:
                _pin(*self._locals.values())
            if name in ("RETURN_VALUE", "RETURN_CONST"):
                del self._counters.followers[frame]
        return False

    def _combine(
        self, instruction: dis.Instruction, terms: tuple[_Term | None, _Term | None], values: tuple[Any, ...]
    ) -> _Term | None:
        left, right = terms
        if any(terms) and all(type(value) is int for value in values):
            if instruction.opname == "COMPARE_OP":
                comparison = _Comparison(_COMPARISONS[instruction.argval], (values[0], values[1]), terms)
                self._counters.comparisons.append(comparison)
                return None
            sign = _SIGNS.get(instruction.argrepr)
            if left and sign:
                _pin(right)
                return _Term(left.attribute, left.offset + sign * values[1])
            if right and sign == 1:
                return _Term(right.attribute, right.offset + values[0])
        _pin(left, right)
        return None

    def _pop(self) -> _Term | None:
        return self._stack.pop() if self._stack else None

    def _pin_stack(self) -> None:
        _pin(*self._stack)
        self._stack.clear()


def _pin(*terms: _Term | None) -> None:
    for term in terms:
        if term:
            term.attribute.is_pinned = True


def _stack_effect(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg)


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> dict[int, tuple[dis.Instruction, int]]:
    """By offset: each instruction, and the offset of the one after it."""
    instructions = list(dis.get_instructions(code))
    next_offsets = [*(each.offset for each in instructions[1:]), -1]
    return {each.offset: (each, after) for each, after in zip(instructions, next_offsets, strict=True)}
