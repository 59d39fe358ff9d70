"""Decides which calls of a jitted function are not worth recording, and runs those in eager or under torch.compile."""

import functools
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fusee import _accounts, _fork, _native
from fusee._jit import causes
from fusee._recording.refusal import CannotFollow, NeedsEager
from fusee._torch import internals

# The number of calls after which a function that needed eager is recorded again. The count then doubles.
_FIRST_RETRY = 16


@dataclass
class _Refusal:
    needs_eager: bool
    account: _native.Account
    calls: int = 0

    def is_due_for_retry(self) -> bool:
        """Counts a call, and tells whether to record again. The cause may have gone, as when a hook is removed."""
        self.calls += 1
        return self.needs_eager and self.calls >= _FIRST_RETRY and self.calls.bit_count() == 1


class HandOver:
    """Remembers the calls that cannot be replayed. A key is a call's `hand_over_key` or, for calls that have no
    signature, the reason why."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, object], most_signatures: int) -> None:
        self._function = function
        self._options = options
        self._most_signatures = most_signatures
        self._refusals: dict[Hashable, _Refusal] = {}  # The key None refuses all signatures.
        self._excused: set[Hashable] = set()  # The keys that were excused since the last recording that was kept.
        self._warned: set[str] = set()

    def runner_for(self, key: Hashable) -> Callable[..., Any] | None:
        """The function that runs a refused call, or None if the call is to be recorded."""
        refusal = self._refusals.get(key) or self._refusals.get(None)
        if refusal is None or refusal.is_due_for_retry():
            return None
        return _accounts.charged(refusal.account, self._function if refusal.needs_eager else self._run_compiled)

    def excuses(self, key: Hashable) -> bool:
        """Whether to overlook a side effect this once. A first call may import modules and fill caches, so only a
        second one shows that the function always has an effect."""
        if key in self._excused or len(self._excused) >= self._most_signatures or self._is_refused(key):
            return False
        self._excused.add(key)
        return True

    def refuse(self, key: Hashable, cause: CannotFollow) -> None:
        """Hands over the later calls with this key, or all later calls if the key is None."""
        if self._is_refused(key):  # A retry has failed.
            return
        has_many = max(len(self._refusals), len(self._excused)) >= self._most_signatures
        self._refusals[None if has_many else key] = _Refusal(isinstance(cause, NeedsEager), causes.handed_over(cause))
        self.warn(cause)

    def accept(self, key: Hashable) -> None:
        """Lifts the refusals that covered this key, since a recording for it has been kept."""
        self._excused.clear()
        for each in (key, None):
            self._refusals.pop(each, None)

    def _is_refused(self, key: Hashable) -> bool:
        return key in self._refusals or None in self._refusals

    def _run_compiled(self, /, *args: Any, **kwargs: Any) -> Any:
        compiled = self._compiled  # First, since it imports Dynamo under the lock.
        dynamo, inductor = internals.dynamo_config, internals.inductor_config
        # By default Dynamo misses a hook that is added to a module which had none, and random numbers are not eager's.
        with dynamo.patch(skip_nnmodule_hook_guards=False), inductor.patch(fallback_random=True):
            return compiled(*args, **kwargs)

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        with _fork.importing:
            from fusee._backend.entry_point import backend
            from fusee._torch.internals import inductor_config  # noqa: F401 (It too is imported under the lock.)

        options: Any = dict(self._options)
        return torch.compile(self._function, backend=backend, options=options)

    def warn(self, cause: CannotFollow) -> None:
        """Warns once for each reason, wherever the call is made from."""
        if cause.reason not in self._warned:
            self._warned.add(cause.reason)
            name = _accounts.name_of(self._function)
            where = "in eager" if isinstance(cause, NeedsEager) else "through torch.compile"
            warnings.warn(f"Fusee cannot replay {name}, and runs it {where}. {cause}", stacklevel=1)
