"""Runs a function's Python once for each signature, and after that replays what it did."""

import contextlib
import functools
import operator
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling

from fusee import _fork, _graph, _guards, _native, _options, _tracing
from fusee._effects import SetUp, harmless_changes
from fusee._programs import Programs, TooMany
from fusee._reads import ReadCatcher
from fusee._recorder import Recorder
from fusee._refusal import CannotFollow
from fusee._results import take_apart
from fusee._signature import Nested, Observed, reader
from fusee._state import Ignored, State, Transparent
from fusee._variant import MISSED, Variant, placement_finder, replay_any

_MOST_SIGNATURES = 4096  # Of one state. Beyond that, the oldest must be recorded again.
_MOST_STATES = 4

_read, _first_change = reader.read, reader.first_change


class _Locks:
    compiling = threading.RLock()  # PyTorch's tracing is not safe on two threads at once.
    owners: ClassVar["weakref.WeakSet[Jitted]"] = weakref.WeakSet()

    @classmethod
    def renew(cls) -> None:
        """In a forked child, where the threads that held them are gone."""
        for owner in cls.owners:
            owner._recording = threading.RLock()


os.register_at_fork(after_in_child=_Locks.renew)
_fork.wait_for(_Locks.compiling)


class _Table(NamedTuple):
    """The recordings of one state, by signature."""

    state: State
    variants: dict[bytes, tuple[Variant, ...]]


class _Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    table: _Table
    key: bytes
    tensors: list[torch.Tensor]


class Jitted(Transparent):
    def __init__(self, function: Callable[..., Any], options: Mapping[str, object]) -> None:
        self.__wrapped__ = self._function = function
        self._given = dict(options)
        self._options = _options.parse(options)
        self._programs = Programs(self._options)
        self._tables: list[_Table] = []  # The latest first. The list is replaced, never changed.
        self._ignored: Ignored = {}
        self._changes_in_a_row = 0
        self._setting_up: set[bytes] = set()
        self._refused: set[bytes] = set()
        self._is_full = False
        self._warned: set[str] = set()
        self._recording = threading.RLock()
        _Locks.owners.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self._function(*args, **kwargs)
        for table in self._tables:
            state, variants = table
            if _first_change(state.watch) < 0:
                try:
                    key, tensors = _read(args, kwargs, state.tensors)
                except (CannotFollow, Nested, RecursionError):
                    break
                found = variants.get(key, ())
                if found and (variant := found[0]).is_unconditional:
                    self._changes_in_a_row = 0
                    return variant.build(variant.program(tensors + variant.held))
                if (result := replay_any(found, tensors)) is not MISSED:
                    self._changes_in_a_row = 0
                    return result
                break
        return self._plan(args, kwargs)()

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
        """For a call that no recording has served. The result runs it, outside the lock and any handler."""
        in_eager = functools.partial(self._function, *args, **kwargs)
        try:
            if torch.autograd.forward_ad._current_level >= 0:
                raise Observed("is called under forward-mode differentiation")
            key, _ = _read(args, kwargs, {})
            if key not in self._refused and not self._is_full:
                return functools.partial(self._record_once, args, kwargs, key)
        except Nested:
            return in_eager
        except Observed as refusal:
            self._warn(refusal, "in eager")
            return in_eager
        except RecursionError:
            self._warn(CannotFollow("is given an argument that is nested too deeply"))
        except CannotFollow as refusal:
            self._warn(refusal)
        return functools.partial(self._compiled, *args, **kwargs)

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        with _fork.importing:
            from fusee._backend import backend

        options: Any = self._given
        return torch.compile(self._function, backend=backend, options=options)

    def _warn(self, refusal: CannotFollow, where: str = "through torch.compile") -> None:
        """Once for a cause, wherever the call is made from."""
        if refusal.reason not in self._warned:
            self._warned.add(refusal.reason)
            name = getattr(self._function, "__qualname__", type(self._function).__name__)
            warnings.warn(f"Fusee cannot replay {name}, and runs it {where}. {refusal}", stacklevel=1)

    def _record_once(self, args: tuple[Any, ...], kwargs: dict[str, Any], bare_key: bytes) -> Any:
        """Of the threads that make a first call together, one records, and the others then replay."""
        with self._recording:
            if bare_key not in self._refused and not self._is_full:
                table = self._current_table()
                call = _Call(args, kwargs, table, *_read(args, kwargs, table.state.tensors))
                result = replay_any(table.variants.get(call.key, ()), call.tensors)
                return self._record(call, bare_key) if result is MISSED else result
        return self._compiled(*args, **kwargs)

    def _current_table(self) -> _Table:
        for table in self._tables:
            if _first_change(table.state.watch) < 0:
                self._changes_in_a_row = 0
                return table
        if self._tables:
            self._changes_in_a_row += 1
            if self._changes_in_a_row > self._options.max_variants:
                state = self._tables[0].state
                names = ", ".join(sorted(set(map(state.name_of, state.changes()))))
                self._is_full = True
                self._warn(CannotFollow(f"finds its state changed on every call ({names})"))
        return self._add_table({})

    def _add_table(self, variants: dict[bytes, tuple[Variant, ...]]) -> _Table:
        with _native.Span("find the state"):
            table = _Table(State(self._function, self._ignored), variants)
        # An earlier state may come back, as eval() does. One with other tensors would only keep those alive.
        kept = [
            t
            for t in self._tables
            if t.state.tensors.keys() == table.state.tensors.keys() and t.variants is not variants
        ]
        self._tables = [table, *kept][:_MOST_STATES]
        return table

    def _record(self, call: _Call, bare_key: bytes) -> Any:
        with _tracing.first_call(self._options.trace):
            recorder = Recorder(call.tensors, call.table.state.modules)
            with _native.Span("record"), recorder.recording(), ReadCatcher(recorder):
                result = self._function(*call.args, **call.kwargs)
            try:
                variant, tunes = self._keep(call, recorder, result)
            except TooMany:
                self._is_full = True
                most = self._options.max_variants
                self._warn(
                    CannotFollow(f"needs more variants than max_variants, which is {most}", recorder.tape.last_read)
                )
                return result
            except CannotFollow as refusal:
                if isinstance(refusal, SetUp) and bare_key not in self._setting_up:
                    self._setting_up.add(bare_key)
                    return result
                self._refused.add(bare_key)
                self._is_full |= len(self._refused) > self._options.max_variants
                self._warn(refusal)
                return result
        self._setting_up.discard(bare_key)
        if tunes:  # Only a run of the native code can.
            with contextlib.suppress(_guards.Miss):
                variant.replay(call.tensors + variant.held)
        return result

    def _keep(self, call: _Call, recorder: Recorder, result: object) -> tuple[Variant, bool]:
        """Also returns whether its program is to be tuned, and can run again without a trace."""
        state, tape = call.table.state, recorder.tape
        if recorder.refusal:
            raise recorder.refusal
        outputs, build = take_apart(result, state.objects)
        for output in outputs:
            if not recorder.find(output) and id(output) not in state.tensors:
                raise CannotFollow("returns a tensor that no op of this thread has made")
        held = recorder.finish(outputs)
        inputs = call.tensors + held
        written = [x for x, slot in zip(inputs, tape.inputs, strict=True) if slot.memory.is_written]
        if (torch.is_grad_enabled() and any(x.requires_grad for x in outputs)) or any(x.grad_fn for x in written):
            raise CannotFollow("needs a gradient; for inference, call it under torch.no_grad()")
        key, tensors = _read(call.args, call.kwargs, state.tensors)
        if key != call.key or not all(map(operator.is_, tensors, call.tensors)):
            raise CannotFollow("changes a list, a dict or the shape of a tensor that it is given, or a mode of PyTorch")
        changes = harmless_changes(state, recorder, outputs)
        for x, slot in zip(inputs, tape.inputs, strict=True):
            if slot.line and id(x) not in state.tensors:
                raise CannotFollow("uses a tensor from a place that cannot be watched for a new one", slot.line)
        earlier = call.table.variants.get(key, ())
        if len(earlier) == self._options.max_variants:
            raise TooMany

        frozen = {
            place
            for place, (x, slot) in enumerate(zip(inputs, tape.inputs, strict=True))
            if self._options.freeze and slot.line and not (slot.memory.is_written or x.is_inference())
        }
        find_placement = placement_finder(tape)
        placement = find_placement(inputs) if find_placement else None
        with _Locks.compiling:
            program, integers, is_new = self._programs.fit(tape, inputs, frozen, placement)
        variant = Variant(tape, program.function, [*held, *integers], build, placement)

        variants = call.table.variants
        if changes:
            self._ignored.update({(id(change.container), change.key): change.container for change in changes})
            self._add_table(variants)
        variants[key] = (*earlier, variant)
        if len(variants) > _MOST_SIGNATURES:
            del variants[next(iter(variants))]
        return variant, is_new and program.is_pure and _graph.wants_tuning(program.function)
