"""Times engines that each need a process of their own. They take turns, and are suspended in between, so that the
machine's drift hits all alike and no idle thread pool spins against another."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

# Sets an engine up, and returns the function that makes one measurement.
Builder: TypeAlias = Callable[[], Callable[[], Any]]


def _serve(build: Builder, channel: Connection) -> None:
    measure = build()
    while channel.recv():
        channel.send(measure())


def take_turns(builders: Sequence[Builder], rounds: int) -> list[list[Any]]:
    """For each builder, what its function returned in each round. A process starts when its first turn comes."""
    context = multiprocessing.get_context("spawn")
    workers: list[tuple[Any, Connection]] = []
    results: list[list[Any]] = [[] for _ in builders]
    try:
        for _ in range(rounds):
            for index, build in enumerate(builders):
                if index == len(workers):
                    ours, theirs = context.Pipe()
                    process = context.Process(target=_serve, args=(build, theirs))
                    process.start()
                    theirs.close()
                    workers.append((process, ours))
                process, channel = workers[index]
                os.kill(process.pid, signal.SIGCONT)
                channel.send(True)
                results[index].append(channel.recv())
                os.kill(process.pid, signal.SIGSTOP)
    finally:
        for process, _ in workers:
            process.kill()
    return results
