"""ONNX Runtime's options. Those that only steer its own optimiser, arenas and logs are accepted, and do nothing."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from fusee._onnxruntime import errors


def lacking(what: str, advice: str = "") -> Callable[..., NoReturn]:
    """A method that Fusee cannot honour."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise errors.NotImplemented(f"Fusee stands in for ONNX Runtime here, and has no {what}. {advice}".strip())

    return refuse


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no configuration with the key {key}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0  # 0 is one for each core.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    # A session refuses these two, since their callers wait for a file.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _named_sizes: dict[str, int] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._named_sizes[name] = size

    add_free_dimension_override_by_denotation = lacking("denotations", "Fix the axis by its name.")
    add_initializer = add_external_initializers = add_external_initializers_from_files_in_memory = lacking(
        "initializers from outside the model", "Save them with it."
    )
    register_custom_ops_library = lacking("custom ops")
    add_provider = add_provider_for_devices = set_provider_selection_policy = lacking("execution providers to add")


@dataclass(slots=True, eq=False)
class RunOptions:
    terminate: bool = False  # Read as a run starts.
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    add_active_adapter = lacking("LoRA adapters", "Merge them into the weights.")
