"""Tells the recordings of fusee.jit from its replays. A counter inside the function would itself rule out a replay."""

import torch

import fusee


def count_recordings(jitted):
    """Returns a list that grows by one with each. Where nothing has warned, every other call was a replay."""
    recordings, record = [], jitted._record

    def counting(*arguments):
        recordings.append(1)
        return record(*arguments)

    jitted._record = counting
    return recordings


class Counted:
    """A jitted function that compares each call with eager, and returns the number of recordings so far."""

    def __init__(self, function, **options):
        self.function = function
        self.jitted = fusee.jit(lambda *args, **kwargs: function(*args, **kwargs), fallback="error", **options)
        self.runs = count_recordings(self.jitted)

    def __call__(self, *arguments, **keywords):
        actual = self.jitted(*arguments, **keywords)
        torch.testing.assert_close(actual, self.function(*arguments, **keywords), equal_nan=True)
        return len(self.runs)
