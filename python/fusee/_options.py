"""Converts the options that Python code passes into the native `Options`."""

from collections.abc import Mapping

from fusee import _native


def parse(options: Mapping[str, object]) -> _native.Options:
    for name, kind in (("dump", "folder"), ("cache_dir", "folder"), ("trace", "file")):
        if isinstance(options.get(name), bool):
            raise ValueError(f"the option {name} cannot be {options[name]}; its value is a {kind}")
    return _native.parse_options([(name, str(value)) for name, value in options.items() if value is not None])
