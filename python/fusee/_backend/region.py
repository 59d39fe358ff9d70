"""Imports FX nodes into one native graph."""

import functools
import operator
from collections.abc import Callable, Sequence, Set
from typing import Any

import torch
from torch import fx

from fusee import _native
from fusee._backend.decompose import has_entry, import_decomposed
from fusee._backend.sizes import UNKNOWN_HINT, Computed, Dims, Size, SizeSources, specialise
from fusee._native import DType, TensorHandle, Unsupported
from fusee._recording.op_facts import facts_of, is_random
from fusee._torch import RELEASE, internals

aten = torch.ops.aten

_CLAMPS = frozenset({aten.clamp, aten.clamp_min, aten.clamp_max})
_DTYPES = {
    torch.bool: DType.bool,
    torch.uint8: DType.u8,
    torch.int8: DType.i8,
    torch.int16: DType.i16,
    torch.int32: DType.i32,
    torch.int64: DType.i64,
    torch.float16: DType.f16,
    torch.bfloat16: DType.bf16,
    torch.float32: DType.f32,
    torch.float64: DType.f64,
}
# These treat a second operand of rank 0 as they treat a number.
_ARITHMETIC = frozenset({aten.add, aten.sub, aten.rsub, aten.mul, aten.div})
# These raise on an empty axis. Tracing checks that, unless the size depends on data.
_EXTREMES = frozenset({aten.max, aten.min, aten.amax, aten.amin, aten.aminmax, aten.argmax, aten.argmin})
# These take a number or a tensor of rank 0 alike, as the pointwise ops do.
_FILLS = frozenset({aten.full, aten.full_like, aten.new_full, aten.fill, aten.masked_fill})
# The flag half_to_float of these is an error on the CPU, and on CUDA asks for a dtype.
_WIDENING_SOFTMAXES = {aten._softmax.default: aten.softmax.int, aten._log_softmax.default: aten.log_softmax.int}
# For `a op b`: pairs of a sign and a least value, such that `sign * (a - b)` is at least that value.
_SLACKS: dict[Any, list[tuple[int, int]]] = {
    operator.ge: [(1, 0)],
    operator.gt: [(1, 1)],
    operator.le: [(-1, 0)],
    operator.lt: [(-1, 1)],
    operator.eq: [(1, 0), (-1, 0)],
}
CONTROL = frozenset({torch.ops.higher_order.cond, torch.ops.higher_order.while_loop})
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_PLAIN = frozenset({type(None), bool, int, float, str, TensorHandle})
_name_of = functools.cache(str)  # PyTorch formats an op's name anew each time.


class Region:
    """Nodes that run as one native call, after PyTorch stage `index`.

    A method that raises Unsupported leaves the region usable. `views` are the graph's importable views, which belong
    to no region: each one that reads a view imports it again, from its base.
    """

    def __init__(
        self,
        graph: fx.Graph,
        index: int,
        sources: SizeSources,
        views: Set[fx.Node],
        frozen: Set[fx.Node],
        device: torch.device,
        allows_phases: bool,
    ) -> None:
        self.builder = _native.RegionBuilder(allows_phases)
        self.has_assertions = False
        self.dims = Dims(self.builder, sources, index)
        self._graph = graph
        self._views = views
        self._frozen = frozen
        self._device = device
        self._is_on_gpu = device.type == "cuda"
        self._values: dict[fx.Node, Any] = {}  # A TensorHandle, or a list of them.
        self._scalars: dict[str, TensorHandle] = {}
        self._inputs: dict[str, fx.Node | Computed] = {}

    def add(self, node: fx.Node, is_view: bool = False) -> None:
        """With `is_view`, the result shares its operand's memory, and so sees later writes to it."""
        if node.target is operator.getitem:
            results, index = node.args
            assert isinstance(results, fx.Node)
            self._values[node] = self._value_of(results)[index]
            return

        if node.target in CONTROL:
            self._values[node] = self._control(node)
            return

        assert isinstance(node.target, internals.OpOverload)
        self._values[node] = self._import(node, node.target, is_view)

    def read_size(self, node: fx.Node) -> None:
        """Imports an `item()` whose result is a size."""
        size = node.meta["val"]
        if not self.dims.is_new(size):
            raise Unsupported
        self.dims.define(size, self.builder.read_size(self._argument(node.args[0]), UNKNOWN_HINT))

    def assert_sizes(self, node: fx.Node) -> bool:
        """Takes over an `_assert_scalar` if it compares sizes, of which the region finds at least one in data."""
        comparison, message = node.args
        if not isinstance(comparison, fx.Node) or comparison.target not in _SLACKS:
            return False
        sides: Any = fx.node.map_arg(comparison.args, lambda side: side.meta.get("val"))
        if not any(map(self.dims.finds, sides)) or not all(isinstance(side, (int, torch.SymInt)) for side in sides):
            return False
        try:
            left, right = map(self.dims.of, sides)
        except Unsupported:
            return False
        for sign, least in _SLACKS[comparison.target]:
            excess = _native.dim_mul(sign, _native.dim_add(left, _native.dim_mul(-1, right)))
            self.builder.assert_size(_native.dim_add(excess, -least), str(message))
        self.has_assertions = True
        return True

    def write(self, node: fx.Node, functional: internals.OpOverload) -> None:
        """Imports an op that writes to its first argument, through the op that returns the same values."""
        self.builder.write(self._argument(node.args[0]), self._import(node, functional, False))

    def export(self, node: fx.Node) -> bool:
        """Makes a node the next output. Returns whether it has its own strides; if not, it is contiguous."""
        tensor, value = node.meta["val"], self._values[node]
        try:
            self.builder.output(node.name, value, self._strides_of(tensor))
        except Unsupported:
            contiguous: list[Size] = [1] * tensor.dim()
            for axis in reversed(range(tensor.dim() - 1)):
                contiguous[axis] = _native.dim_mul(contiguous[axis + 1], self.dims.of(tensor.shape[axis + 1]))
            self.builder.output(node.name, value, contiguous)
            return False
        return True

    def export_freely(self, node: fx.Node) -> None:
        """Makes a node the next output, in the memory order that costs least."""
        self.builder.free_output(node.name, self._values[node])

    def finish(self) -> list[fx.Node | Computed]:
        """Ends the graph, and returns what each call must pass."""
        return [*self.dims.integers, *(self._inputs[name] for name in self.builder.finish())]

    def _import(self, node: fx.Node, op: internals.OpOverload, is_view: bool) -> Any:
        module = module_path(node)
        example = node.meta.get("val")
        if op.overloadpacket in _EXTREMES and _may_be_unexpectedly_empty(node.all_input_nodes[0].meta["val"]):
            raise Unsupported("whether its operand is empty depends on data")
        if RELEASE < (2, 14) and op.overloadpacket in _CLAMPS and any(bound != bound for bound in node.args[1:]):
            raise Unsupported("this release of torch has its own rule for a bound that is NaN")
        if op is aten.convolution.default:  # Its kernels need a constant window.
            assert isinstance(node.args[1], fx.Node)
            for size in node.args[1].meta["val"].shape[2:]:
                specialise(size)
        if has_entry(op):
            seed = (
                self._scalar(
                    f"{node.name}_seed", torch.int64, Computed(functools.partial(_draw_seed, self._device), ())
                )
                if is_random(node.target)
                else None
            )
            args, kwargs = self._with_float_inputs(node)
            if self._is_on_gpu and op in _WIDENING_SOFTMAXES and args[2]:
                op, args = _WIDENING_SOFTMAXES[op], (*args[:2], torch.float32)
            values = self._apply(op, args, kwargs, example, module, seed, is_view)
        else:
            values = import_decomposed(
                node, self._value_of, functools.partial(self._apply, module=module, is_view=is_view)
            )

        if isinstance(example, torch.Tensor):
            read = [0]
        else:
            read = [user.args[1] for user in node.users if user.users and isinstance(user.args[1], int)]
        if missing := [index for index in read if values[index] is None]:
            raise Unsupported(f"its result {missing[0]} is used")
        return values[0] if isinstance(example, torch.Tensor) else values

    def _control(self, node: fx.Node) -> list[TensorHandle]:
        def step(graph: Any, fixed: Sequence[Any]) -> Callable[[list[TensorHandle]], list[TensorHandle]]:
            inner = operator.attrgetter(graph.target)(node.graph.owning_module).graph
            operands = [self._value_of(each) if _is_tensor(each) else None for each in fixed]
            return lambda states: self._inline(inner, [*states, *operands])

        args: Any = node.args
        if node.target is torch.ops.higher_order.cond:
            condition = self._value_of(args[0]) if _is_tensor(args[0]) else self._number(args[0], torch.bool)
            results = self.builder.branch(condition, step(args[1], args[3]), step(args[2], args[3]))
        elif all(map(_is_tensor, args[2])):
            states = [self._value_of(state) for state in args[2]]
            results = self.builder.loop(step(args[0], args[3]), step(args[1], args[3]), states)
        else:
            raise Unsupported("it carries a number")
        pairs = zip(results, node.meta["val"], strict=True)
        return [self._typed_as(example, value, module_path(node)) for value, example in pairs]

    def _typed_as(self, example: Any, value: TensorHandle, module: str) -> TensorHandle:
        """Gives the value the type that PyTorch inferred, whose new symbols take their values from it."""
        for size, dim in zip(getattr(example, "shape", ()), self.builder.shape(value), strict=False):
            if self.dims.is_new(size):
                self.dims.define(size, dim)
        typed: TensorHandle = self._apply(aten.alias.default, [value], {}, example, module)[0]
        return typed

    def _inline(self, graph: fx.Graph, operands: Sequence[TensorHandle | None]) -> list[TensorHandle]:
        self._values.update(zip(graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in graph.nodes:
            if node.op == "get_attr" and _is_tensor(node):
                raise Unsupported("it holds a constant tensor")
            if node.target is aten._assert_scalar.default and self.assert_sizes(node):
                continue
            # Sizes are read from their examples.
            if node.op == "call_function" and not isinstance(node.meta.get("val"), _NUMBERS):
                is_plain = isinstance(node.target, internals.OpOverload) and not (
                    is_random(node.target) or facts_of(node.target).written
                )
                if not (is_plain or node.target is operator.getitem or node.target in CONTROL):
                    raise Unsupported(f"it holds {node.target}")
                try:
                    self.add(node)
                except Unsupported as refusal:
                    raise Unsupported(f"it holds {node.target}") from refusal
        results = internals.tree_leaves(graph.output_node().args)
        if not all(map(_is_tensor, results)):
            raise Unsupported("it gives a number")
        return [self._values[result] for result in results]

    def _apply(
        self,
        op: internals.OpOverload,
        args: Any,
        kwargs: Any,
        example: Any,
        module: str,
        seed: TensorHandle | None = None,
        is_view: bool = False,
    ) -> list[Any]:
        results = example if isinstance(example, (list, tuple)) else (example,)
        if not any(isinstance(result, torch.Tensor) for result in results):
            raise Unsupported("it returns no tensor")
        finds_sizes = not is_view and any(self._has_new_size(result) for result in results)
        values = self.builder.apply(
            _name_of(op),
            [self._argument(argument) for argument in args],
            {name: self._argument(argument) for name, argument in kwargs.items()},
            [None if result is None or finds_sizes else self._type_of(result) for result in results],
            module,
            seed,
            "upsample_nearest" in _name_of(op) and _is_tensor(args[0]) and _is_channels_last(args[0]),
            is_view,
        )
        if finds_sizes:
            return [
                value and self._typed_as(result, value, module) for result, value in zip(results, values, strict=True)
            ]
        return values

    def _has_new_size(self, example: Any) -> bool:
        is_symbolic = isinstance(example, torch.Tensor) and example._has_symbolic_sizes_strides
        return is_symbolic and any(map(self.dims.is_new, example.shape))

    def _argument(self, argument: Any) -> Any:
        if type(argument) in _PLAIN:
            return argument
        if isinstance(argument, fx.Node):
            example = argument.meta.get("val")
            if isinstance(example, torch.Tensor):
                return self._value_of(argument)
            if example is None:
                raise Unsupported(f"the type of {argument.name} is not known")
            return self._argument(example)
        if isinstance(argument, (list, tuple)):
            return [self._argument(item) for item in argument]
        if isinstance(argument, torch.SymInt):
            return self.dims.of(argument)
        if isinstance(argument, torch.dtype):
            return _dtype_of(argument)
        if isinstance(argument, torch.device) and argument.type == self._device.type:
            return "cpu"  # The importer's word for where the region runs.
        if isinstance(argument, (torch.device, torch.layout, torch.memory_format)):
            return str(argument).removeprefix("torch.")
        if isinstance(argument, torch.SymFloat) and argument.node.expr.is_number:
            return float(argument.node.expr)
        raise Unsupported(f"an argument is a {type(argument).__name__}")

    def _value_of(self, node: fx.Node) -> Any:
        chain = []
        base = node
        while base not in self._values and base in self._views:
            chain.append(base)
            base = base.all_input_nodes[0]
        if base not in self._values:
            self._values[base] = self._input(base)
        for view in reversed(chain):
            self.add(view, is_view=True)
        return self._values[node]

    def _input(self, node: fx.Node) -> TensorHandle:
        tensor = node.meta["val"]
        if self._is_on_gpu and _is_tensor(node) and tensor.is_cpu and tensor.dim() == 0:
            moved = Computed(functools.partial(_as_tensor, tensor.dtype, self._device), (node,))
            return self._scalar(node.name, tensor.dtype, moved)
        value = self.builder.input(node.name, self._type_of(tensor), self._strides_of(tensor), node in self._frozen)
        self._inputs[node.name] = node
        return value

    def _with_float_inputs(self, node: fx.Node) -> Any:
        """The node's arguments and keywords. Python floats that vary become inputs, in the op's precision."""
        op: Any = node.target
        if not any(map(_is_varying_float, node.all_input_nodes)):
            return node.args, node.kwargs
        dtypes = {each.meta["val"].dtype for each in (node, *node.all_input_nodes) if _is_tensor(each)} - {torch.bool}
        if op.overloadpacket in _ARITHMETIC and _is_varying_float(node.args[1]):
            dtypes = {torch.promote_types(node.meta["val"].dtype, torch.float32)}
        elif torch.Tag.pointwise not in op.tags and op.overloadpacket not in _FILLS:
            return node.args, node.kwargs
        if dtypes not in ({torch.float32}, {torch.float64}):  # PyTorch checks that it fits any other.
            return node.args, node.kwargs
        (dtype,) = dtypes
        return internals.tree_map_only(_is_varying_float, lambda x: self._number(x, dtype), (node.args, node.kwargs))

    def _number(self, node: fx.Node, dtype: torch.dtype) -> TensorHandle:
        if not isinstance(node, fx.Node) or node.graph is not self._graph:
            raise Unsupported("a number is computed inside a branch or a loop")
        value = Computed(functools.partial(_as_tensor, dtype, self._device), (node,))
        return self._scalar(f"{node.name}_{_dtype_of(dtype).name}", dtype, value)

    def _scalar(self, name: str, dtype: torch.dtype, value: Computed) -> TensorHandle:
        if name not in self._scalars:
            self._scalars[name] = self.builder.input(name, (_dtype_of(dtype), []), [], False)
            self._inputs[name] = value
        return self._scalars[name]

    def _type_of(self, tensor: Any) -> tuple[DType, list[Size]]:
        if not isinstance(tensor, torch.Tensor):
            raise Unsupported(f"a result is a {type(tensor).__name__}")
        if self._is_on_gpu and tensor.device != self._device:
            raise Unsupported(f"a tensor is on {tensor.device}, not {self._device}")
        if tensor.layout != torch.strided:
            raise Unsupported(f"a tensor's layout is {tensor.layout}")
        return _dtype_of(tensor.dtype), [size if type(size) is int else self.dims.of(size) for size in tensor.shape]

    def _strides_of(self, tensor: torch.Tensor) -> list[Size]:
        return [self.dims.of(stride) for stride in tensor.stride()]


def _dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise Unsupported(f"Fusee has no {dtype}")
    return _DTYPES[dtype]


def _draw_seed(device: torch.device) -> torch.Tensor:
    return torch.empty((), dtype=torch.int64, device=device).random_()


def _as_tensor(dtype: torch.dtype, device: torch.device, number: Any) -> torch.Tensor:
    """`number` may be a tensor of rank 0 on the CPU."""
    on_cpu = number if isinstance(number, torch.Tensor) else torch.tensor(number, dtype=dtype, device="cpu")
    # A copy to a GPU would wait for its stream, and cannot be captured.
    return on_cpu if device.type == "cpu" else torch.full((), on_cpu.item(), dtype=dtype, device=device)


def _is_tensor(node: Any) -> bool:
    return isinstance(node, fx.Node) and isinstance(node.meta.get("val"), torch.Tensor)


def _is_channels_last(node: Any) -> bool:
    x: torch.Tensor = node.meta["val"]
    if x._has_symbolic_sizes_strides:
        return internals.is_channels_last_or_false(x)  # It imports SymPy.
    return x.is_contiguous(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)


def _is_varying_float(node: Any) -> bool:
    example = node.meta.get("val") if isinstance(node, fx.Node) else None
    return isinstance(example, torch.SymFloat) and not example.node.expr.is_number


def _may_be_unexpectedly_empty(tensor: torch.Tensor) -> bool:
    return any(
        isinstance(size, torch.SymInt) and not size.node.shape_env.bound_sympy(size.node.expr).lower > 0
        for size in tensor.shape
    )


def module_path(node: fx.Node) -> str:
    """Dynamo's "L['self'].encoder.layer.0" as "encoder.layer.0"."""
    stack = node.meta.get("nn_module_stack")
    if not stack:
        return ""
    path: str = next(reversed(stack.values()))[0]
    return path.partition(".")[2]
