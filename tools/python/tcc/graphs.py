"""Questions about the nodes of an ATen graph."""

import operator
import re
import zlib
from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool


def operator_name(target: object) -> str:
    """Such as "aten::add.Tensor", or empty if it is no operator."""
    return target.name() if isinstance(target, torch._ops.OpOverload) else ""


def value_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def tensors_of(node: fx.Node) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value_of(node)) if isinstance(leaf, Tensor)]


def nodes_in(program: torch.export.ExportedProgram) -> list[fx.Node]:
    """With those of its regions."""
    graphs = [m.graph for m in program.graph_module.modules() if isinstance(m, fx.GraphModule)]
    return [node for graph in graphs for node in graph.nodes]


def is_getitem(node: fx.Node) -> bool:
    return node.target is operator.getitem


def is_random(node: fx.Node) -> bool:
    """Attention has this tag too, with or without dropout."""
    if not operator_name(node.target) or torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    return bool(arguments_of(node).get("dropout_p", "attention" not in node.target.name()))


def arguments_of(node: fx.Node) -> dict[str, Any]:
    names = (argument.name for argument in node.target._schema.arguments)
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def expression(size: Any) -> sympy.Expr:
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.Integer(size)


def symbols_in(sizes: Iterable[Any]) -> list[sympy.Symbol]:
    return [s for size in sizes for s in sorted(expression(size).free_symbols, key=str)]


def generic_value(size: Any) -> int:
    """Its value for some large sizes. Asking PyTorch would add a guard."""
    formula, divisible = expression(size), 720720
    chosen = {s: divisible * (1 + zlib.crc32(s.name.encode()) % 997) for s in formula.free_symbols}
    return int(formula.xreplace(chosen))


def memory_order(tensor: Tensor) -> tuple[list[int], bool]:
    """The axes from the slowest to the fastest, and whether they have no gaps or overlaps."""
    sizes, strides = ([generic_value(n) for n in part] for part in (tensor.shape, tensor.stride()))
    moving = [axis for axis, size in enumerate(sizes) if size > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    order = [next(by_stride) if axis in moving else axis for axis in range(len(sizes))]
    expected, is_dense = 1, True
    for axis in reversed(order):
        is_dense &= sizes[axis] == 1 or strides[axis] == expected
        expected *= sizes[axis]
    return order, is_dense or 0 in sizes


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def source_of(node: fx.Node) -> str:
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return ":".join(lines[-1]) if lines else "the model"
