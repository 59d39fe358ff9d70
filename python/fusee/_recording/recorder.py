"""Writes the ops of a real run to a tape."""

import contextlib
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import torch

from fusee import _fork
from fusee._recording import guards
from fusee._recording.deferral import RUN_NOW, Deferral
from fusee._recording.op_facts import Facts, facts_of
from fusee._recording.refusal import CannotFollow, Line, NeedsEager, users_line
from fusee._recording.tape import Layout, Memory, Slot, Step, Tape, Variation, WholeCall
from fusee._recording.whole_ops import run_whole, stays_whole
from fusee._torch import internals
from fusee._torch.internals import OpOverload, TorchDispatchMode, storage_address

aten = torch.ops.aten

PLAIN_TYPES = frozenset({torch.Tensor, torch.nn.Parameter})
_CONSTANTS = frozenset(
    {type(None), bool, int, float, complex, str, torch.dtype, torch.device, torch.layout, torch.memory_format}
)
_PRODUCTS = frozenset({aten.mm.default, aten.addmm.default, aten.bmm.default})
# Ops that return a Python bool, each rewritten as tensor ops and one guarded read.
_AS_READS: dict[str, Callable[..., Any]] = {
    "equal": lambda a, b: a.shape == b.shape and bool((a == b).all()),
    "allclose": lambda *arguments, **keywords: bool(torch.isclose(*arguments, **keywords).all()),
}


def is_plain(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
    )


def _layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def _is_unread_product(step: Step) -> bool:
    """Whether a strict recorder may skip this step: it is a matrix product whose values Python cannot read, since a
    strict recorder allows reads only of values that are the same in every call."""
    return (
        step.op in _PRODUCTS
        and len({slot.layout.dtype for slot in step.operands}) == 1
        and any(slot.memory.variation != Variation.NOTHING for slot in step.operands)
    )


def _zeros_for(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left.new_zeros((*left.shape[:-1], right.shape[-1]))


class ThreadMode(TorchDispatchMode):
    """A dispatch mode that `with` activates on this thread alone. PyTorch's own `with` would turn torch.compile off for
    every thread."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # To skip Dynamo, PyTorch would have to import it.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """If Dynamo cannot be suspended, a frame that it met under this mode would never be compiled again."""
        return not internals.can_suspend_dynamo()

    def __enter__(self) -> None:
        internals.push_dispatch_mode(self)

    def __exit__(self, *error: Any) -> None:
        internals.pop_dispatch_mode(None)


class Recorder(ThreadMode):
    """A dispatch mode that writes each op to a tape. It holds tensors weakly, so the run needs no more memory than
    eager.

    At the first thing that it cannot follow, it sets `refusal` and lets the run go on. A `strict` recorder raises
    instead, before the op runs, and also raises for every side effect and read of a varying value, so an abandoned run
    has changed nothing. It also skips matrix products, since its caller needs no values and the importer checks the
    shapes.
    """

    def __init__(
        self,
        arguments: Sequence[torch.Tensor],
        modules: dict[int, str],
        *,
        strict: bool = False,
        deferral: Deferral | None = None,
        call_untraced: Callable[..., Any] = operator.call,
    ) -> None:
        """`modules` maps the id of each module to its path. A recorder that is not strict adds any others that it
        meets. With a `deferral`, the caller must end by catching up, unless it discards the run's results.
        `call_untraced` runs the recorder's own work, out of sight of the caller's instruction tracer."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape = Tape()
        self.refusal: CannotFollow | None = None
        self.module = ""  # The module path of the next op. The caller of a strict recorder sets it.
        self.call_untraced = call_untraced
        self._modules = modules
        self._strict = strict
        self._deferral = deferral
        self._count = 0
        self._slots: dict[int, tuple[weakref.ref[torch.Tensor], Slot]] = {}
        self._input_memories: dict[int, Memory] = {}
        self._held: list[torch.Tensor | weakref.ref[torch.Tensor]] = []
        # Tensors that wrap an array, each with a copy of its bytes when it was wrapped.
        self._foreign: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._generator = torch.get_rng_state()
        self._data_sizes: Any = None  # Made when the first size comes from data.
        for argument in arguments:
            self._add_input(argument, Variation.EVERY_CALL)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        # A cast from autocast's cache would look like a weight of its own, and never be made again.
        enabled = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        try:
            with self:
                yield
        finally:
            torch.set_autocast_cache_enabled(enabled)

    def refuse(self, reason: str) -> None:
        self._note(CannotFollow(reason))

    def catch_up(self) -> None:
        """Gives every tensor its true values."""
        if self._deferral:
            self.call_untraced(self._deferral.catch_up)

    def slot_of(self, tensor: torch.Tensor) -> Slot:
        """The tensor's slot. A tensor that has not been seen yet, such as a weight, becomes a new input of the tape."""
        if slot := self.find(tensor):
            return slot
        if not is_plain(tensor):
            raise CannotFollow(f"uses {described(tensor)}")
        self._held.append(weakref.ref(tensor))
        return self._add_input(tensor, Variation.STATE, users_line())

    def find(self, tensor: torch.Tensor) -> Slot | None:
        known = self._slots.get(id(tensor))
        return known[1] if known and known[0]() is tensor else None

    def read(self, tensor: torch.Tensor) -> None:
        """Records a guard on a tensor whose values Python is about to read, unless they are the same in every call."""
        if self.refusal:
            return
        with internals.without_function_modes(), internals.without_dispatch_modes(), self._following():
            slot, steps = self.slot_of(tensor), self.tape.steps
            if self._deferral and self._deferral.is_deferred(slot):
                self.catch_up()
            is_repeat = bool(steps) and steps[-1].op is guards.MARKER and steps[-1].operands == [slot]
            if slot.memory.variation == Variation.NOTHING or is_repeat:
                return
            if self._strict:
                raise CannotFollow("reads a value")
            steps.append(Step(guards.MARKER, [slot, guards.label(len(self.tape.reads))], {}, [slot], [], None, ""))
            self.tape.reads.append(guards.text_of(tensor))
            self.tape.last_read = users_line()

    def end_call(
        self, start: int, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        """For a tape with sizes from data: a native function of PyTorch has returned, whose steps begin at `start`."""
        if self.refusal:
            return
        with internals.without_function_modes(), internals.without_all_dispatch_modes(), self._following():
            if self._data_sizes is None:
                with _fork.importing:
                    from fusee._recording.data_sizes import DataSizes  # It imports SymPy, which takes a second.
                self._data_sizes = DataSizes(self.slot_of, self.find)
            self.tape.steps[start:] = self._data_sizes.joined(self.tape.steps[start:], function, args, kwargs, result)

    def finish(self, outputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Completes the tape, and returns its inputs other than the arguments. Raises the refusal, if there is one."""
        if self.refusal:
            raise self.refusal
        for step in self.tape.steps if self.tape.has_sizes_from_data else ():
            is_near = step.counts or any(slot.has_size_from_data for slot in step.operands)
            if is_near and type(step.op) is not WholeCall:
                raise CannotFollow(f"calls {step.op} where a size depends on data, by no function of PyTorch")
        self.tape.outputs = [self.slot_of(output) for output in outputs]
        self._require_written(self.tape.outputs)
        if self.tape.is_random:
            self._require_same_generator()
        if not all(torch.equal(_bytes_of(tensor), before) for tensor, before in self._foreign):
            raise NeedsEager("changes an array after a tensor has wrapped it")
        held = []
        for each, slot in zip(self._held, self.tape.inputs[len(self.tape.inputs) - len(self._held) :], strict=True):
            if (tensor := each() if isinstance(each, weakref.ref) else each) is None:
                raise NeedsEager("uses a tensor that no op of this thread has made", slot.line)
            held.append(tensor)
        return held

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return self.call_untraced(self._dispatch, op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not isinstance(op, OpOverload):
            self.refuse(f"calls {op}")
        if self.refusal or (facts := facts_of(op)).is_ignored:
            return op(*args, **kwargs)
        with internals.without_function_modes():
            if facts.name in _AS_READS:
                op(*args, **kwargs)  # For its errors.
                with self:
                    return _AS_READS[facts.name](*args, **kwargs)
            if facts.is_composite and not stays_whole(op, args, kwargs):
                with self:
                    return op._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            if facts.name == "_local_scalar_dense":
                self.read(args[0])
            elif facts.name == "lift_fresh":
                with self._following():
                    self._add_constant(args[0])
            else:
                return self._run(op, facts, args, kwargs)
            return op(*args, **kwargs)

    @contextlib.contextmanager
    def _following(self) -> Iterator[None]:
        try:
            yield
        except CannotFollow as refusal:
            self._note(refusal)

    def _note(self, refusal: CannotFollow) -> None:
        if self._strict:
            raise refusal
        self.refusal = self.refusal or refusal.with_traceback(None)
        self.catch_up()

    def _run(self, op: OpOverload, facts: Facts, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            step = self._begin(op, facts, args, kwargs)
        except CannotFollow as refusal:
            self._note(refusal)
            return op(*args, **kwargs)
        try:
            result = self._deferral.results_for(step, facts, args, kwargs) if self._deferral else RUN_NOW
            if self._strict and _is_unread_product(step):
                result = _zeros_for(*args[-2:])
            elif result is RUN_NOW:
                result = run_whole(op, args, kwargs) if facts.is_composite else op._op(*args, **kwargs)
        except Exception:
            # If the function catches it, its path may depend on values that no guard has seen.
            self.refusal = CannotFollow(f"catches an error from {op}")
            self.catch_up()
            raise
        try:
            self._end(step, facts, result)
        except CannotFollow as refusal:
            self._note(refusal)
        return result

    def _begin(self, op: OpOverload, facts: Facts, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Step:
        operands: list[Slot] = []

        def convert(argument: Any) -> Any:
            if type(argument) in _CONSTANTS:
                return argument
            if isinstance(argument, torch.Tensor):
                operands.append(self.slot_of(argument))
                return operands[-1]
            if isinstance(argument, (list, tuple)):
                return [convert(item) for item in argument]
            raise CannotFollow(f"passes a {type(argument).__name__} to {op}")

        given = [convert(argument) for argument in args]
        named = {name: convert(argument) for name, argument in kwargs.items()}
        written = _written(facts, given, named) if facts.written or facts.name == "native_batch_norm" else []
        if facts.name == "_reshape_alias":
            op, given = aten.view.default, given[:2]

        if written and (facts.name == "set_" or any(slot.memory.is_foreign for slot in written)):
            raise CannotFollow(f"changes memory that is not its own, in {op}")
        counts = facts.counts and _counts(op, operands, named)
        if counts and self._strict:
            raise CannotFollow(f"calls {op}, whose size depends on data")
        self.tape.has_sizes_from_data |= counts
        if self._strict and (facts.is_random or not facts.name or any(s.memory.is_input for s in written)):
            raise CannotFollow(f"calls {op}, which may have an effect")
        if not facts.reads_only_layouts:
            self._require_written([slot for slot in operands if slot not in written] if written else operands)
        if facts.is_random:
            self._require_same_generator()
        module = self.module if self._strict else self._module_path()
        return Step(op, given, named, operands, written, None, module, counts)

    def _end(self, step: Step, facts: Facts, result: Any) -> None:
        tape = self.tape
        variation = max([slot.memory.variation for slot in step.operands], default=Variation.NOTHING)
        if facts.is_random or not facts.name:
            variation = Variation.EVERY_CALL
        if facts.is_random:
            tape.is_random, self._generator = True, torch.get_rng_state()
        if facts.uses_strides:
            tape.uses_strides = True
            tape.uses_offsets |= step.operands[0].memory.is_input
        for slot in step.written:
            slot.memory.variation, slot.memory.is_written, slot.memory.is_blank = variation, True, False
        line = users_line()

        def slot_for(tensor: Any) -> Slot | None:
            if tensor is None:
                return None
            if not isinstance(tensor, torch.Tensor) or not is_plain(tensor):
                raise CannotFollow(f"gets {described(tensor)} from {step.op}")
            if (slot := self.find(tensor)) and slot in step.written:
                return slot
            address = storage_address(tensor)
            memory = next((each.memory for each in step.operands if each.memory.address == address), None)
            return self._add(tensor, memory or Memory(address, variation, is_blank=facts.gives_blanks), line)

        step.results = [slot_for(each) for each in result] if isinstance(result, (list, tuple)) else slot_for(result)
        tape.steps.append(step)

    def _add(self, tensor: torch.Tensor, memory: Memory, line: Line | None) -> Slot:
        slot = Slot(self._count, memory, _layout_of(tensor), line)
        self._count += 1
        self._slots[id(tensor)] = weakref.ref(tensor), slot
        return slot

    def _add_input(self, tensor: torch.Tensor, variation: Variation, line: Line | None = None) -> Slot:
        address = storage_address(tensor)
        memory = self._input_memories.setdefault(address, Memory(address, variation, is_input=True))
        self.tape.inputs.append(self._add(tensor, memory, line))
        return self.tape.inputs[-1]

    def _add_constant(self, tensor: torch.Tensor) -> None:
        """Each replay starts from a copy of what torch.tensor made, or of the array that from_numpy wraps."""
        if not is_plain(tensor):
            raise CannotFollow(f"makes {described(tensor)}")
        is_foreign = not tensor.untyped_storage().resizable()
        variation = Variation.STATE if is_foreign else Variation.NOTHING
        kept = tensor.detach() if is_foreign else tensor.clone()
        self._held.append(kept)
        if is_foreign:
            self._foreign.append((kept, _bytes_of(kept)))
        source = self._add_input(kept, variation)
        copy = self._add(tensor, Memory(storage_address(tensor), variation, is_foreign=is_foreign), users_line())
        self.tape.steps.append(Step(aten.clone.default, [source], {}, [source], [], copy, self.module))

    @staticmethod
    def _require_written(slots: Sequence[Slot]) -> None:
        for slot in slots:
            if slot.memory.is_blank and all(slot.layout.shape):
                raise CannotFollow("uses a tensor that no op has written", slot.line)

    def _require_same_generator(self) -> None:
        if not torch.equal(self._generator, torch.get_rng_state()):
            raise CannotFollow("sets the state of the random generator")

    def _module_path(self) -> str:
        frame: FrameType | None = sys._getframe(4)
        running: list[torch.nn.Module] = []  # From the innermost outward, up to one whose path is known.
        while frame is not None and not (running and id(running[-1]) in self._modules):
            if frame.f_code is internals.MODULE_CALL_CODE:
                running.append(frame.f_locals["self"])
            frame = frame.f_back
        for module in reversed(running):
            if id(module) not in self._modules:
                self._modules.update({id(each): path for path, each in module.named_modules()} | self._modules)
        return self._modules[id(running[0])] if running else ""


def _written(facts: Facts, given: Sequence[Any], named: Mapping[str, Any]) -> list[Slot]:
    targets = [given[at] if at < len(given) else named.get(name) for at, name in facts.written]
    if facts.name == "native_batch_norm" and given[5]:  # Its schema does not say that training writes the statistics.
        targets += given[3:5]
    return [slot for each in targets for slot in (each if type(each) is list else [each]) if slot is not None]


def _counts(op: OpOverload, operands: Sequence[Slot], keywords: Mapping[str, Any]) -> bool:
    if op is aten.index.Tensor:
        return any(index.layout.dtype in (torch.bool, torch.uint8) for index in operands[1:])
    return keywords.get("output_size") is None


def described(value: object) -> str:
    if not isinstance(value, torch.Tensor) or type(value) not in PLAIN_TYPES:
        return f"a {type(value).__name__}"
    kind = "nested" if value.is_nested else str(value.layout).removeprefix("torch.")
    return f"a {kind} tensor of {value.dtype} on {value.device}"


# A part of the recorded function may be under torch.compile.
internals.hide_from_dynamo(Recorder.__torch_dispatch__)
