"""A tensor that has an expression in place of values. A write replaces the expression."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from ..graphs import aten, inverse
from .graph import Graph, form_of, outside_modes
from .passage import Value, refuse

#: An operator, and its arguments after the tensor.
View = tuple[Any, tuple[Any, ...]]

SCATTERS = {
    aten.select.int: aten.select_scatter.default,
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.diagonal.default: aten.diagonal_scatter.default,
}


@dataclass(eq=False)
class Memory:
    contents: Value


def written_through(graph: Graph, base: fx.Node, views: tuple[View, ...], new: fx.Node) -> fx.Node:
    if not views:
        return new
    op, args = views[0]
    part = written_through(graph, graph.call(op, base, *args), views[1:], new)
    if op in SCATTERS:
        return graph.call(SCATTERS[op], base, part, *args)
    if op is aten.reshape.default:
        return graph.reshape(part, form_of(base)[0])
    if op is aten.permute.default:
        return graph.call(op, part, inverse([axis % len(args[0]) for axis in args[0]]))
    if op not in (aten.t.default, aten.transpose.int):
        refuse(f"it writes through the view {op}; compute a new tensor, and copy_() it")
    return graph.call(op, part, *args)


class Traced(Tensor):
    memory: Memory
    views: tuple[View, ...]
    #: A tensor on the meta device with the same strides, which decide whether a reshape is a view.
    layout_like: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, memory: Memory, views: tuple[View, ...], like: Tensor) -> "Traced":
        with outside_modes():
            tensor: Traced = Tensor._make_wrapper_subclass(
                cls, like.shape, like.stride(), dtype=like.dtype, device="cpu"
            )
        tensor.memory, tensor.views, tensor.layout_like = memory, views, like
        return tensor

    @classmethod
    def holding(cls, value: Value) -> "Traced":
        with outside_modes():
            shape, dtype = form_of(value.node)
            return cls(Memory(value), (), torch.empty(shape, dtype=dtype, device="meta"))

    @classmethod
    def __torch_dispatch__(cls, op: Any, *_: Any, **__: Any) -> Any:
        raise RuntimeError(f"{op} got a tensor that is left from tcc's trace of an optimizer")

    def __repr__(self, **_: Any) -> str:
        return "<traced tensor>"

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()

    def read(self) -> Value:
        contents = self.memory.contents
        node = contents.node
        for op, args in self.views:
            node = contents.passage.graph.call(op, node, *args)
        return Value(node, contents.owner, contents.passage)

    def write(self, new: Value) -> None:
        old, graph = self.memory.contents, new.passage.graph
        nodes, owner = new.passage.combine([old, new] if self.views else [new])
        with outside_modes():
            node = graph.fit(nodes[-1], tuple(self.shape), self.dtype)
        node = written_through(graph, nodes[0], self.views, node)
        self.memory.contents = Value(node, owner, new.passage)
