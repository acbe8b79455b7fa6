"""While a step is traced, `math`, `float`, `int`, `min` and `max` take a Number."""

import builtins
import contextlib
import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import torch

from ..graphs import aten
from .graph import is_of_optimizer
from .numbers import Number, compute, is_number
from .tensors import Traced

UNARY = "sqrt exp expm1 exp2 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf"
MATH: dict[str, Callable[..., Any]] = {
    **{
        name: functools.partial(lambda op, *x: compute(op, x), getattr(aten, name).default)
        for name in [*UNARY.split(), "erfc", "isnan", "isinf", "isfinite", "atan2", "hypot"]
    },
    "log": lambda x, *b: math.log(x) / math.log(*b) if b else compute(aten.log.default, [x]),
    "pow": lambda x, y: x**y,
    "fabs": lambda x: compute(aten.abs.default, [x]),
    "fmod": lambda *x: compute(aten.fmod.Tensor, x),
    "copysign": lambda *x: compute(aten.copysign.Tensor, x),
    "floor": lambda x: x.__floor__(),
    "ceil": lambda x: x.__ceil__(),
    "trunc": lambda x: x.__trunc__(),
}  # fmt: skip


def as_number(value: Any) -> Any:
    return value.item() if isinstance(value, Traced) else value


def following(original: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `math`."""

    def concrete(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [concrete(item) for item in x]
        is_traced = isinstance(x, Number)
        return x.value.passage.concrete(x.value, f"math.{original.__name__}") if is_traced else x

    def apply(*args: Any, **kwargs: Any) -> Any:
        numbers = [as_number(x) for x in args]
        if original.__name__ in MATH and any(isinstance(x, Number) for x in numbers):
            return MATH[original.__name__](*numbers)
        return original(*concrete(numbers), **kwargs)

    return apply


def extreme(original: Callable[..., Any], op: Any) -> Callable[..., Any]:
    """Python's own would be a branch."""

    def apply(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not all(map(is_number, args)) or not any(isinstance(x, Number) for x in args):
            return original(*args, **kwargs)
        return functools.reduce(pair, args)

    def pair(*both: Any) -> Any:
        is_traced = any(isinstance(x, Number) for x in both)
        return compute(op, both, None) if is_traced else original(both)

    return apply


def conversion(kind: type, op: Any) -> type:
    """Stands for `float` or `int`, also in `isinstance`."""

    class Conversion(type):
        def __instancecheck__(cls, value: object) -> bool:
            if isinstance(value, Number):
                return issubclass(value.kind, kind)
            return isinstance(value, kind)

        def __call__(cls, *args: Any) -> Any:
            number = as_number(args[0]) if len(args) == 1 else None
            if not isinstance(number, Number):
                return kind(*args)
            return number if number.kind is kind is float else compute(op, [number], kind)

    return Conversion(kind.__name__, (kind,), {})


def namespaces_of(classes: Iterable[type]) -> list[dict[str, Any]]:
    """The globals of their methods, and of the functions and modules that those can name."""
    found: dict[int, dict[str, Any]] = {}
    pending = [member for each in classes for member in vars(each).values()]
    while pending:
        member = pending.pop()
        if isinstance(member, FunctionType | staticmethod | classmethod):
            namespace = getattr(inspect.unwrap(member), "__globals__", {})  # type: ignore[arg-type]
        elif isinstance(member, ModuleType) and member.__name__.split(".")[0] in packages(classes):
            namespace = vars(member)
        else:
            continue
        package = str(namespace.get("__name__")).split(".")[0]
        is_wanted = is_of_optimizer(namespace.get("__file__") or "")
        if id(namespace) not in found and is_wanted and package not in LEFT_ALONE:
            found[id(namespace)] = namespace
            if package in packages(classes):
                pending += namespace.values()
    return list(found.values())


def packages(classes: Iterable[type]) -> set[str]:
    return {each.__module__.split(".")[0] for each in classes}


LEFT_ALONE = {*sys.stdlib_module_names, "numpy", "sympy", "tcc"}
MATH_FUNCTIONS = {
    member: following(member)
    for name, member in vars(math).items()
    if isinstance(member, BuiltinFunctionType) and name != "prod"  # That one only multiplies.
}
BUILTINS = {
    "float": conversion(float, aten.clone.default),
    "int": conversion(int, aten.trunc.default),
    "min": extreme(builtins.min, aten.minimum.default),
    "max": extreme(builtins.max, aten.maximum.default),
}


@contextlib.contextmanager
def taking_numbers(optimizers: Iterable[torch.optim.Optimizer]) -> Iterator[None]:
    """For any other argument, the replacements do what the originals do."""
    namespaces = namespaces_of([each for one in optimizers for each in type(one).__mro__])
    with contextlib.ExitStack() as undo:
        for namespace in [vars(math), *namespaces]:
            for name, member in list(namespace.items()):
                if isinstance(member, BuiltinFunctionType) and member in MATH_FUNCTIONS:
                    undo.callback(namespace.__setitem__, name, member)
                    namespace[name] = MATH_FUNCTIONS[member]
        for namespace in namespaces:
            for name in BUILTINS.keys() - namespace.keys():
                undo.callback(namespace.pop, name)
                namespace[name] = BUILTINS[name]
        yield
