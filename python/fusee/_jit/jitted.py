"""Runs a function's Python once for each signature, and after that replays what it did."""

import collections
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling

from fusee import _accounts, _fork, _native, _options
from fusee._backend import pipeline, spans
from fusee._backend.assemble import BoxedFunction
from fusee._backend.placement import placement_finder
from fusee._backend.wrapper_writes import pass_on_writes
from fusee._capture import call_untraced, is_tracing_instructions
from fusee._jit import bytecode, causes
from fusee._jit.accesses import Accesses
from fusee._jit.edits import Snapshot, adds_tensors
from fusee._jit.effects import first_effect, kept_tensor
from fusee._jit.hand_over import HandOver
from fusee._jit.new_shapes import NewShapes
from fusee._jit.object_kinds import CONSTANTS
from fusee._jit.programs import Programs, TooManyVariants
from fusee._jit.replayable import check_arguments, check_counters, finish_recording
from fusee._jit.signature import Call, Nested, objects_in, reader
from fusee._jit.state import ABSENT, State
from fusee._jit.variant import MISSED, Variant, replay_any
from fusee._recording import guards
from fusee._recording.deferral import Deferral
from fusee._recording.reads import ReadCatcher
from fusee._recording.recorder import Recorder
from fusee._recording.refusal import CannotFollow, NeedsEager
from fusee._torch import internals

_MOST_SIGNATURES = 4096  # For each state. Beyond that, the oldest is dropped and must be recorded again.
_MOST_STATES = 4

_read = reader.read


class _Locks:
    compiling = threading.RLock()  # PyTorch's tracing is not safe on two threads at once.
    owners: ClassVar["weakref.WeakSet[Jitted]"] = weakref.WeakSet()

    @classmethod
    def renew(cls) -> None:
        """Replaces the recording locks in a forked child, where the threads that held them are gone."""
        for owner in cls.owners:
            owner._recording = threading.Lock()


os.register_at_fork(after_in_child=_Locks.renew)
_fork.wait_for(_Locks.compiling)


class _Table(NamedTuple):
    """The recordings that are valid while one watched state holds, by signature."""

    state: State
    variants: dict[bytes, tuple[Variant, ...]]


class _Kept(NamedTuple):
    variant: Variant
    is_new: bool  # Whether its program was compiled for it.
    has_edits: bool  # Whether it changes the arguments.
    tunes: bool  # Whether to replay it at once in order to tune it, which requires a new program with no side effect.


class Jitted:
    """A callable that replays a matching recording of its function, or else records one or hands the call over."""

    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, object], *, shapes_recur: bool = True
    ) -> None:
        """Without `shapes_recur`, all calls count as occasional, as `NewShapes` describes."""
        self._shapes_recur = shapes_recur
        self.__wrapped__ = self._function = function
        self._given = dict(options)
        self._options = _options.parse(options)
        self._log = _native.CallLog(_accounts.name_of(function), causes.GUARDS)
        self._programs = Programs(self._options)
        self._hand_over = HandOver(function, self._given, self._options.max_variants)
        self._tables: list[_Table] = []  # The latest first. The list is replaced, never changed.
        self._counter_names: frozenset[str] = frozenset()  # The integer attributes that a recording has stepped.
        self._new_shapes: dict[Hashable, NewShapes] = collections.defaultdict(NewShapes)  # By outline.
        self._changes_in_a_row = 0
        self._recording = threading.Lock()
        _Locks.owners.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or is_tracing_instructions():
            return self._function(*args, **kwargs)
        end_call = self._log.begin()
        try:
            for state, variants in self._tables:
                if state.watch.holds():
                    try:
                        key, tensors, objects = _read(args, kwargs, state.objects, self._counter_names)
                    except (CannotFollow, Nested, RecursionError):
                        break
                    found = variants.get(key, ())
                    if found and (variant := found[0]).is_unconditional:
                        self._changes_in_a_row = 0
                        return variant.build([*objects, *tensors, *variant.program(tensors + variant.held)])
                    if (result := replay_any(found, tensors, objects)) is not MISSED:
                        self._changes_in_a_row = 0
                        return result
            return self._runner(args, kwargs)(*args, **kwargs)
        finally:
            end_call()

    def _runner(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        """Chooses the function for a call that no recording serves. The caller runs it, so that its errors are not
        chained to an exception that was caught here."""
        try:
            if getattr(torch.autograd.forward_ad, internals.FORWARD_AD_LEVEL) >= 0:
                raise NeedsEager("is called under forward-mode differentiation")
            call = Call.read(args, kwargs, self._counter_names)
        except Nested:
            return self._function
        except NeedsEager as refusal:
            self._hand_over.warn(refusal)
            return _accounts.charged(causes.handed_over(refusal), self._function)
        except RecursionError:
            return self._runner_without_signature(CannotFollow("is given an argument that is nested too deeply"))
        except CannotFollow as refusal:
            return self._runner_without_signature(refusal.with_traceback(None))
        if runner := self._hand_over.runner_for(call.hand_over_key()):
            return runner
        if (shapes := self._new_shapes.get(call.outline)) and shapes.is_better_in_eager(call):
            return _accounts.charged(causes.RARE_SHAPE, lambda *_, **__: shapes.run_in_eager(self._function, call))
        return lambda *_, **__: self._record_unless_busy(call)

    def _runner_without_signature(self, cause: CannotFollow) -> Callable[..., Any]:
        """Chooses the function for a call whose arguments have no signature. The first such call is still traced, to
        learn whether torch.compile would run it correctly."""
        key = cause.reason.encode()

        def run_and_classify(*args: Any, **kwargs: Any) -> Any:
            accesses = Accesses({})
            result, failure = bytecode.follow(accesses, self._function, args, kwargs)
            effect = failure or first_effect(accesses)
            if not (effect and self._hand_over.excuses(key)):
                self._refuse(key, effect or cause, accesses)
            return result

        return self._hand_over.runner_for(key) or _accounts.charged(causes.FIRST_RECORDING, run_and_classify)

    def _refuse(self, key: Hashable, cause: CannotFollow, accesses: Accesses) -> None:
        cause.__traceback__ = None  # Its frames hold the call's tensors.
        self._hand_over.refuse(key, NeedsEager(cause.reason, cause.line) if accesses.misleads_dynamo else cause)

    def _record_unless_busy(self, call: Call) -> Any:
        """Runs the call in eager if another thread is recording, since that thread might be waiting for this one."""
        lock = self._recording
        if not lock.acquire(blocking=False):
            with causes.BUSY.charge():
                return self._function(*call.args, **call.kwargs)
        # A first recording runs in eager, which is quicker than packing the weights.
        deferral = Deferral() if self._tables else None
        try:
            with self._why_recorded(call).charge():
                return self._record(call, deferral)
        finally:
            lock.release()
            if deferral:
                deferral.catch_up()

    def _why_recorded(self, call: Call) -> _native.Account:
        if not (tables := self._tables):
            return causes.FIRST_RECORDING
        current = next((table for table in tables if table.state.watch.holds()), None)
        if not current:
            return causes.changed_state(_changed_names(tables[0].state))
        return causes.NEW_READ if call.key in current.variants else causes.NEW_ARGUMENTS

    def _record(self, call: Call, deferral: Deferral | None) -> Any:
        start = time.perf_counter()
        with spans.first_call(self._options.trace):
            accesses = Accesses(objects_in([*call.args, *call.kwargs.values()]), call.objects)
            snapshot, key = Snapshot(call.objects, call.tensors), call.hand_over_key()
            accesses.watch_attribute(torch.autograd.forward_ad, internals.FORWARD_AD_LEVEL)
            recorder = Recorder(
                call.tensors, _module_paths(self._function), deferral=deferral, call_untraced=call_untraced
            )
            accesses.before_buffer = recorder.catch_up
            catcher = ReadCatcher(recorder)
            with _native.Span("record"), recorder.recording(), catcher:
                result, failure = bytecode.follow(accesses, self._function, call.args, call.kwargs, catcher.leave_early)
            if effect := failure or first_effect(accesses) or kept_tensor(accesses, recorder):
                if not self._hand_over.excuses(key):
                    self._refuse(key, effect, accesses)
                return result
            try:
                kept = self._keep(call, accesses, recorder, snapshot, result)
            except TooManyVariants:
                reason = f"needs more variants than max_variants, which is {self._options.max_variants}"
                self._refuse(None, CannotFollow(reason, recorder.tape.last_read), accesses)
                return result
            except CannotFollow as refusal:
                self._refuse(key, refusal, accesses)
                return result
        if deferral and deferral.has_pending and not kept.has_edits:
            recorded = time.perf_counter()
            with contextlib.suppress(guards.Miss):
                result = kept.variant.replay(call.tensors, call.objects)
                deferral.drop()
            if not kept.is_new:
                self._new_shapes[call.outline].note_recording(call, recorded - start, time.perf_counter() - recorded)
        elif kept.tunes:  # Tuning happens only in a run of the native code.
            with contextlib.suppress(guards.Miss):
                kept.variant.replay(call.tensors, call.objects)
        return result

    def _keep(self, call: Call, accesses: Accesses, recorder: Recorder, snapshot: Snapshot, result: object) -> _Kept:
        """Compiles and stores a recording."""
        edits = snapshot.edits()
        check_arguments(call, accesses, snapshot, edits)
        counter_names = self._counter_names | accesses.counters.stepped_names()
        counters = accesses.counters.finish(counter_names)
        held, build = finish_recording(call, accesses, recorder, result, edits, counters)
        tape, inputs = recorder.tape, call.tensors + held
        current = next((table for table in self._tables if table.state.watch.holds()), None)
        state = current.state.joined_with(accesses.finish()) if current else accesses.finish().sealed()
        self._counter_names = counter_names
        with snapshot.restored():
            key, _, _ = _read(call.args, call.kwargs, state.objects, self._counter_names)
        earlier = current.variants.get(key, ()) if current else ()
        if len(earlier) == self._options.max_variants:
            raise TooManyVariants
        check_counters(counters, earlier)

        frozen = {
            place
            for place, (x, slot) in enumerate(zip(inputs, tape.inputs, strict=True))
            if self._options.freeze and slot.line and not (slot.memory.is_written or x.is_inference())
        }
        find_placement = placement_finder(tape)
        placement = find_placement(inputs) if find_placement else None
        is_occasional = adds_tensors(edits) or not self._shapes_recur
        with _Locks.compiling:
            program, integers, is_new = self._programs.fit(tape, inputs, frozen, placement, is_occasional)
        function = _seeing_writes_to(accesses.state.wrappers() if frozen else [], program.function)
        variant = Variant(tape, function, [*held, *integers], build, placement, counters)

        self._count_changes(call, has_changed_state=bool(self._tables) and not current, has_edits=bool(edits))
        if is_occasional:
            self._new_shapes[call.outline].note_occasional(call)
        variants = self._table_for(state, current).variants
        variants[key] = (*earlier, variant)
        if len(variants) > _MOST_SIGNATURES:
            del variants[next(iter(variants))]
        may_replay = is_new and program.is_pure and not (edits or is_occasional)
        return _Kept(variant, is_new, bool(edits), may_replay and pipeline.wants_tuning(program.function))

    def _count_changes(self, call: Call, has_changed_state: bool, has_edits: bool) -> None:
        """Stops recording if the state, or the function's own edits, have made too many calls in a row new. Recording
        each call is slower than eager."""
        self._changes_in_a_row = self._changes_in_a_row + 1 if has_changed_state or has_edits else 0
        if self._changes_in_a_row < self._options.max_variants:
            self._hand_over.accept(call.hand_over_key())
        elif not has_changed_state:
            self._hand_over.refuse(None, NeedsEager("changes its arguments, and is never given the same ones again"))
        else:
            names = _changed_names(self._tables[0].state)
            self._hand_over.refuse(None, NeedsEager(f"finds its state changed on every call ({names})"))

    def _table_for(self, state: State, current: _Table | None) -> _Table:
        """Finds or makes the table for `state`, which includes the state of `current`, the table that holds now."""
        if current and current.state is state:
            return current
        # Another thread may have checked only the smaller state, so it must not find the new recording.
        table = _Table(state, dict(current.variants) if current else {})
        others = [each for each in self._tables if each is not current and _may_recur(each.state)]
        self._tables = [table, *others][:_MOST_STATES]
        return table


def _seeing_writes_to(wrappers: list[torch.Tensor], function: BoxedFunction) -> BoxedFunction:
    def run(arguments: list[Any], /) -> Any:
        pass_on_writes(wrappers)
        return function(arguments)

    return run if wrappers else function


def _changed_names(state: State) -> str:
    return ", ".join(sorted(set(map(state.name_of, state.changes()))))


def _may_recur(state: State) -> bool:
    """Whether a state may hold again, as after `train()` and then `eval()`: only constants have changed. Keeping a
    state whose objects were replaced would only keep those objects alive."""

    def is_constant(value: object) -> bool:
        return all(map(is_constant, value)) if type(value) is tuple else type(value) in CONSTANTS or value is ABSENT

    return all(is_constant(change.old) for change in state.changes())


def _module_paths(function: Callable[..., Any]) -> dict[int, str]:
    """The path of each submodule, by id. Reports name each op by the module that ran it."""
    root = getattr(function, "__self__", function)
    return {id(module): path for path, module in root.named_modules()} if isinstance(root, torch.nn.Module) else {}
