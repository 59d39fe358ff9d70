"""Converts the options that Python code passes into the native `Options`."""

from collections.abc import Mapping

from fusee import _native


def parse(options: Mapping[str, object]) -> _native.Options:
    for name, kind in (("dump", "folder"), ("cache_dir", "folder"), ("trace", "file")):
        if isinstance(options.get(name), bool):
            raise ValueError(f"the option {name} cannot be {options[name]}; its value is a {kind}")
    return _native.parse_options([(name, _text(name, value)) for name, value in options.items() if value is not None])


def _text(name: str, value: object) -> str:
    if name != "shape" or not isinstance(value, Mapping):
        return str(value)
    # A name or None leaves an axis open, as in a model's `inputs`.
    return ";".join(
        f"{port}={'x'.join('?' if size is None or isinstance(size, str) else str(size) for size in shape)}"
        for port, shape in value.items()
    )
