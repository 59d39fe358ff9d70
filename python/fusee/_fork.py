"""Makes a fork wait while another thread is tracing or importing. The native code protects its own locks."""

import os
import threading
from typing import Any

# The wait is limited, since the thread that holds the lock might itself be waiting for the one that forks.
_LONGEST_WAIT_SECONDS = 120


class _Forking(threading.local):
    has_lock = False


def wait_for(lock: "threading.RLock") -> None:
    """From now on a fork waits until no other thread holds `lock`. Otherwise the child would find it held for good,
    beside half-imported modules and PyTorch's global patches."""
    forking = _Forking()

    def before() -> None:
        forking.has_lock = lock.acquire(timeout=_LONGEST_WAIT_SECONDS)

    def release() -> None:
        if forking.has_lock:
            forking.has_lock = False
            lock.release()

    def in_child() -> None:
        if not forking.has_lock:  # Python forks all the same after a time-out or Ctrl-C.
            private: Any = lock
            private._at_fork_reinit()
        release()

    os.register_at_fork(before=before, after_in_parent=release, after_in_child=in_child)


# Held during each lazy import. A forked child would wait forever for a module that was half imported.
importing = threading.RLock()
wait_for(importing)
