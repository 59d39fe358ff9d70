"""Looks into a `functools.lru_cache` without running the function behind it."""

import functools
import gc
from typing import Any

from fusee._jit.state import ABSENT


def _entries_of(wrapper: Any) -> dict[Any, Any]:
    """The cache's dict, which only the garbage collector can see. Any earlier dict among the referents is a cached
    result."""
    parts = gc.get_referents(wrapper)
    entries: dict[Any, Any] = [part for part in parts if type(part) is dict and part is not vars(wrapper)][-1]
    return entries


def _keyword_marker() -> object:
    """What separates the positional arguments from the keywords in a cache's key."""
    sample = functools.cache(lambda keyword: keyword)
    sample(keyword=0)
    return next(iter(_entries_of(sample)))[0]


_MARKER = _keyword_marker()


def remembered_answer(wrapper: Any, names: tuple[str, ...], *arguments: object) -> object:
    """The cached result for these arguments, or ABSENT. The last `len(names)` arguments are keyword arguments."""
    count = len(arguments) - len(names)
    keywords = dict(zip(names, arguments[count:], strict=True))
    key: Any = (*arguments[:count], *((_MARKER,) if names else ()), *(x for item in keywords.items() for x in item))
    if wrapper.cache_parameters()["typed"]:
        key += tuple(map(type, arguments))
    elif len(key) == 1 and type(key[0]) in (int, str):
        key = key[0]
    return wrapper(*arguments[:count], **keywords) if key in _entries_of(wrapper) else ABSENT
