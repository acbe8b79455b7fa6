"""ATen takes a Scalar only as a constant. This rewrites such calls to take tensors of rank 0.

As PyTorch's kernels do, the result is computed in at least f32 and rounded once.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from ..graphs import aten, value_of
from .graph import Graph, form_of


@dataclass(frozen=True)
class Symbol:
    """Stands among the arguments of a call for a Scalar that is not constant."""

    node: fx.Node
    kind: type


#: These are rewritten for constants too. Then the first step, in which more numbers are constant,
#: has the same operators as the others, and Graph.choose can join them.
ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "addcmul", "addcdiv", "lerp"}
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
WITH_TENSORS = {
    **{
        name: getattr(aten, name).Tensor
        for name in [*COMPARISONS, "clamp", "clamp_min", "clamp_max", "remainder", "fmod", "lerp"]
    },
    "mul": aten.mul.Tensor,
    "copysign": aten.copysign.Tensor,
    "pow": aten.pow.Tensor_Tensor,
    "floor_divide": aten.floor_divide.default,
}


def compute_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def scalar_node(graph: Graph, scalar: Any, dtype: torch.dtype) -> fx.Node:
    if isinstance(scalar, Symbol | fx.Node):
        return graph.convert(scalar.node if isinstance(scalar, Symbol) else scalar, dtype)
    is_float = dtype.is_floating_point
    return graph.convert(graph.constant(scalar, torch.float64 if is_float else dtype), dtype)


def formula(graph: Graph, op: Any, args: Any, kwargs: Any, dtype: torch.dtype) -> fx.Node | None:
    name = op.overloadpacket.__name__

    def wide(x: Any) -> Any:
        return None if x is None else scalar_node(graph, x, dtype)

    add, sub, mul, div = (
        functools.partial(graph.call, packet.Tensor)
        for packet in (aten.add, aten.sub, aten.mul, aten.div)
    )

    def scaled(x: fx.Node, factor: Any) -> fx.Node:
        return x if factor == 1 else mul(wide(factor), x)

    def product(packet: Any) -> fx.Node:
        is_wide = value_of(args[1]).dtype == dtype
        overload, more = (packet.default, ()) if is_wide else (packet.dtype, (dtype,))
        terms = scaled(graph.call(overload, *args[1:], *more), kwargs.get("alpha", 1))
        beta = kwargs.get("beta", 1)
        return terms if beta == 0 else add(scaled(wide(args[0]), beta), terms)

    alpha, value = kwargs.get("alpha", args[2] if len(args) > 2 else 1), kwargs.get("value", 1)
    formulas: dict[str, Callable[[], fx.Node]] = {
        "add": lambda: add(wide(args[0]), scaled(wide(args[1]), alpha)),
        "sub": lambda: sub(wide(args[0]), scaled(wide(args[1]), alpha)),
        "rsub": lambda: sub(wide(args[1]), scaled(wide(args[0]), alpha)),
        "div": lambda: graph.call(
            aten.div.Tensor_mode if kwargs else aten.div.Tensor, *map(wide, args), **kwargs
        ),
        "addcmul": lambda: add(wide(args[0]), mul(scaled(wide(args[1]), value), wide(args[2]))),
        "addcdiv": lambda: add(wide(args[0]), div(scaled(wide(args[1]), value), wide(args[2]))),
        "addmm": lambda: product(aten.mm),
        "baddbmm": lambda: product(aten.bmm),
        "masked_fill": lambda: graph.call(aten.where.self, args[1], wide(args[2]), wide(args[0])),
    }
    if name in WITH_TENSORS:
        return graph.call(WITH_TENSORS[name], *map(wide, args))
    return formulas[name]() if name in formulas else None


def call_with_scalars(graph: Graph, op: Any, args: Any, kwargs: dict[str, Any]) -> fx.Node | None:
    """None if the operator can only take constants."""
    name = op.overloadpacket.__name__
    has_symbols = any(isinstance(x, Symbol) for x in [*args, *kwargs.values()])

    def example(x: Any) -> Any:
        return x.kind(1) if isinstance(x, Symbol) else x

    plain = graph.call(op, *map(example, args), **{key: example(x) for key, x in kwargs.items()})
    if not has_symbols and name not in ARITHMETIC:
        return plain
    if not isinstance(value_of(plain), torch.Tensor):
        return None
    dtype = form_of(plain)[1]
    operand_type = form_of(args[0])[1] if name in COMPARISONS else dtype
    wide = compute_type(operand_type) if operand_type.is_floating_point else torch.float64
    if not has_symbols and not dtype.is_floating_point:
        return plain
    result = formula(graph, op, args, kwargs, wide)
    return None if result is None else graph.convert(result, dtype)
