"""A graph of ATen operators without writes, in which equal expressions are one node.

An input stands for the parameter, state or hyper-parameter of whichever parameter is being updated.
Parameters that are treated alike therefore share their nodes.
"""

import operator
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate

from ..graphs import aten, value_of

#: What holds a value, such as "state" or "group", and then the keys that lead to it.
Key: TypeAlias = tuple[Any, ...]
Shape: TypeAlias = tuple[int, ...]

OWN_FOLDER, TORCH_FOLDER = (str(Path(file).parent) for file in (__file__, torch.__file__))


@dataclass(frozen=True)
class Input:
    #: One that is "gathered" is the gradient of one certain parameter, or a hyper-parameter of one
    #: group. Its key is that owner, and the input that it is there.
    role: Literal["parameter", "gradient", "state", "hyperparameter", "random", "gathered"]
    key: Key = ()
    shape: Shape = ()
    dtype: torch.dtype = torch.float64


def is_of_optimizer(file: str) -> bool:
    is_library = file.startswith((f"{OWN_FOLDER}/", f"{TORCH_FOLDER}/"))
    return not is_library or file.startswith(f"{TORCH_FOLDER}/optim/")


def optimizers_frame() -> FrameType:
    """The innermost that is neither the tracer's nor that of a function of PyTorch's."""
    frame = sys._getframe()
    while frame.f_back and not is_of_optimizer(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def inputs_of(node: fx.Node) -> frozenset[Input]:
    return frozenset(node.meta["inputs"])


def is_gathered(node: fx.Node) -> bool:
    """Such a node has one value for the whole step."""
    return {given.role for given in inputs_of(node)} == {"gathered"}


def form_of(node: fx.Node) -> tuple[Shape, torch.dtype]:
    return tuple(value_of(node).shape), value_of(node).dtype


def frozen(argument: Any) -> Hashable:
    if isinstance(argument, list | tuple):
        return tuple(map(frozen, argument))
    # 1, 1.0 and True are equal in Python, and so are 0.0 and -0.0.
    return (repr(argument),) if isinstance(argument, int | float) else argument


def execute(node: fx.Node, values: Mapping[fx.Node, Any], device: str) -> Any:
    args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
    if node.target.__name__ in ("mm.dtype", "bmm.dtype"):  # PyTorch has these only on a GPU.
        return args[0].to(args[2]) @ args[1].to(args[2])
    return node.target(*args, **(dict(kwargs) | ({"device": device} if "device" in kwargs else {})))


def needed_by(
    results: Sequence[fx.Node], is_given: Callable[[fx.Node], bool] = lambda _: False
) -> list[fx.Node]:
    """Each node after its operands, unless it is given."""
    found: dict[fx.Node, None] = {}
    pending = list(reversed(results))
    while pending:
        operands = [] if is_given(pending[-1]) else pending[-1].all_input_nodes
        if missing := [node for node in operands if node not in found]:
            pending += reversed(missing)
        else:
            found[pending.pop()] = None
    return list(found)


def evaluate(results: Sequence[fx.Node], given: Mapping[Input, Tensor]) -> list[Tensor]:
    values: dict[fx.Node, Any] = {}
    with outside_modes():
        for node in needed_by(results):
            is_input = node.op == "placeholder"
            values[node] = given[node.meta["input"]] if is_input else execute(node, values, "cpu")
    return [values[node] for node in results]


class outside_modes:
    """Within this, PyTorch's functions do what they usually do."""

    def __enter__(self) -> None:
        self.guards = torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch()
        for guard in self.guards:
            guard.__enter__()

    def __exit__(self, *failure: object) -> None:
        for guard in reversed(self.guards):
            guard.__exit__(*failure)


class Graph:
    def __init__(self) -> None:
        self.nodes = fx.Graph()
        self.known: dict[Hashable, fx.Node] = {}

    def input(self, given: Input) -> fx.Node:
        if given not in self.known:
            node = self.known[given] = self.nodes.placeholder(given.role)
            with outside_modes():
                value = torch.empty(given.shape, dtype=given.dtype, device="meta")
            node.meta.update(val=value, input=given, inputs=frozenset([given]))
        return self.known[given]

    def call(self, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
        key = op, frozen(args), frozen(list(kwargs.items()))
        if key not in self.known:
            self.known[key] = self.add(op, args, kwargs)
        return self.known[key]

    def draw(self, op: Any, shape: Shape, dtype: torch.dtype, occasion: Hashable) -> fx.Node:
        """Draws on different occasions are different nodes."""
        key = op, shape, dtype, occasion
        if key not in self.known:
            node = self.known[key] = self.add(op, (list(shape),), {"dtype": dtype, "device": None})
            node.meta["inputs"] = frozenset([Input("random")])
        return self.known[key]

    def add(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> fx.Node:
        node = self.nodes.call_function(op, args, kwargs)
        operands, frame = node.all_input_nodes, optimizers_frame()
        with outside_modes():
            value = execute(node, {operand: value_of(operand) for operand in operands}, "meta")
        node.meta.update(
            val=value,
            inputs=frozenset().union(*map(inputs_of, operands)),
            stack_trace=f'File "{frame.f_code.co_filename}", line {frame.f_lineno}, in step',
        )
        return node

    def constant(self, value: float, dtype: torch.dtype = torch.float64) -> fx.Node:
        exact = float(value) if dtype.is_floating_point else value
        return self.call(aten.scalar_tensor.default, exact, dtype=dtype, device=None)

    def convert(self, node: fx.Node, dtype: torch.dtype) -> fx.Node:
        is_same = value_of(node).dtype == dtype
        return node if is_same else self.call(aten._to_copy.default, node, dtype=dtype)

    def reshape(self, node: fx.Node, shape: Shape) -> fx.Node:
        is_same = value_of(node).shape == shape
        return node if is_same else self.call(aten.reshape.default, node, list(shape))

    def fit(self, node: fx.Node, shape: Shape, dtype: torch.dtype) -> fx.Node:
        """What `copy_` would make of it."""
        node = self.convert(node, dtype)
        is_same = value_of(node).shape == shape
        return node if is_same else self.call(aten.expand.default, node, list(shape))

    def gathered(self, result: fx.Node, owner: tuple[int, ...]) -> fx.Node:
        """What `result` is for `owner`, in terms that mean the same for every parameter."""
        copies: dict[fx.Node, fx.Node] = {}
        for node in needed_by([result], is_gathered):
            if is_gathered(node) or not inputs_of(node):
                copies[node] = node
            elif given := node.meta.get("input"):
                key = owner[:1] if given.role == "hyperparameter" else owner, given
                copies[node] = self.input(Input("gathered", key, given.shape, given.dtype))
            else:
                args, kwargs = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
                copies[node] = self.call(node.target, *args, **kwargs)
        return copies[result]

    def choose(self, condition: fx.Node, a: fx.Node, b: fx.Node) -> fx.Node:
        """`where`, but as early as it can be, so that what the sides share is computed once."""
        if a is b:
            return a
        key = "choose", condition, a, b
        if key not in self.known:
            if are_congruent(a, b):
                others = iter(operands_of(b))
                args, kwargs = fx.map_arg(
                    (a.args, a.kwargs), lambda x: self.choose(condition, x, next(others))
                )
                chosen = self.call(a.target, *args, **kwargs)
            else:
                chosen = self.call(aten.where.self, condition, a, b)
            chosen.meta["stack_trace"] = a.meta.get("stack_trace")
            self.known[key] = chosen
        return self.known[key]


def operands_of(node: fx.Node) -> list[fx.Node]:
    """With repeats."""
    found: list[fx.Node] = []
    fx.map_arg((node.args, node.kwargs), found.append)
    return found


def are_congruent(a: fx.Node, b: fx.Node) -> bool:
    """Whether they differ only in the values of their operands."""
    if a.target is not b.target or a.target is operator.getitem or not a.all_input_nodes:
        return False
    if a in b.all_input_nodes or b in a.all_input_nodes or is_gathered(a) or is_gathered(b):
        return False

    def outline(node: fx.Node) -> Any:
        return map_aggregate(
            (node.args, node.kwargs), lambda x: form_of(x) if isinstance(x, fx.Node) else frozen(x)
        )

    return bool(outline(a) == outline(b))
