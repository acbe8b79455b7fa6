"""A Python number whose value is known only when the compiled step runs."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from ..graphs import aten, value_of
from .passage import Value, refuse

LOST = (
    "it uses NaN, or a number that has passed through a function which tcc cannot follow; use "
    "Python's operators, the math module or tensors"
)


class Number(float):
    """It is a float so that PyTorch's functions take it. Code in C that reads it finds NaN."""

    value: Value
    kind: type

    def __new__(cls, value: Value, kind: type = float) -> "Number":
        number = super().__new__(cls, math.nan)
        number.value, number.kind = value, kind
        return number

    def __bool__(self) -> bool:
        truth = self if self.kind is bool else compute(aten.ne.Tensor, [self, 0])
        return self.value.passage.decide(truth.value)

    def __float__(self) -> float:
        return float(self.value.passage.concrete(self.value, "float()"))

    def __int__(self) -> int:
        return int(self.value.passage.concrete(self.value, "int(), an index or a range"))

    __index__ = __int__

    def __hash__(self) -> int:
        return hash(self.value.passage.concrete(self.value, "a dict or a cache"))

    def __repr__(self) -> str:
        return "<traced number>"

    def __format__(self, form: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: object) -> "Number":
        return self

    def __round__(self, digits: Any = None) -> Any:
        if digits is None:
            return compute(aten.round.default, [self], int)
        return round(self * 10**digits) / 10**digits

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def is_integer(self) -> Any:
        return self % 1 == 0

    def __array_ufunc__(self, function: Any, method: str, *operands: Any) -> Any:
        """NumPy's functions have the names of PyTorch's, but for one."""
        packet = getattr(aten, {"power": "pow"}.get(function.__name__, function.__name__), None)
        if packet is None or method != "__call__" or not all(map(is_number, operands)):
            refuse(f"numpy.{function.__name__} gets a number that changes; use tensors")
        overloads = [name for name in ("Tensor_Tensor", "Tensor") if name in packet.overloads()]
        return compute(getattr(packet, (overloads or ["default"])[0]), operands)


def is_number(value: object) -> bool:
    return isinstance(value, int | float)


def kind_of(number: float) -> type:
    if isinstance(number, Number):
        return number.kind
    return next(kind for kind in (bool, int, float) if isinstance(number, kind))


def compute(op: Any, operands: Any, kind: type | None = float) -> Number:
    """In f64, as Python does. With no `kind`, ints give an int."""
    values = [operand.value for operand in operands if isinstance(operand, Number)]
    passage = values[0].passage
    nodes, owner = passage.combine(values)

    def node_of(operand: float) -> fx.Node:
        if isinstance(operand, Number):
            return passage.graph.convert(nodes.pop(0), torch.float64)
        if operand != operand:
            refuse(LOST)
        return passage.graph.constant(operand)

    node = passage.graph.call(op, *map(node_of, operands))
    if value_of(node).dtype == torch.bool:
        kind = bool
    kind = kind or (float if float in map(kind_of, operands) else int)
    return Number(Value(node, owner, passage), kind)


def method(op: Any, kind: type | None = None, is_reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if not all(map(is_number, operands)):
            return NotImplemented
        return compute(op, operands[::-1] if is_reflected else operands, kind)

    return apply


ARITHMETIC: dict[str, tuple[Any, type | None]] = {
    "add": (aten.add.Tensor, None),
    "sub": (aten.sub.Tensor, None),
    "mul": (aten.mul.Tensor, None),
    "truediv": (aten.div.Tensor, float),
    "floordiv": (aten.floor_divide.default, None),
    "mod": (aten.remainder.Tensor, None),
    "pow": (aten.pow.Tensor_Tensor, float),
}
OTHERS: dict[str, tuple[Any, type | None]] = {
    **{name: (getattr(aten, name).Tensor, bool) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: (getattr(aten, name).default, int) for name in ("floor", "ceil", "trunc")},
    "neg": (aten.neg.default, None),
    "pos": (aten.clone.default, None),
    "abs": (aten.abs.default, None),
}
for name, (op, kind) in (ARITHMETIC | OTHERS).items():
    setattr(Number, f"__{name}__", method(op, kind))
for name, (op, kind) in ARITHMETIC.items():
    setattr(Number, f"__r{name}__", method(op, kind, is_reflected=True))
