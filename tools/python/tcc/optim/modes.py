"""Lets a step see its own Parameter objects, which may be keys or have attributes, while PyTorch's
functions get other tensors in their place."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .numbers import Number
from .operators import Recorder
from .passage import Owner, refuse
from .scalars import ARITHMETIC, WITH_TENSORS
from .tensors import Traced

#: Where a method of Tensor has another name than the function for lists.
FOREACH = {"maximum": "clamp_min", "minimum": "clamp_max"}
#: These hand a number on to an operator as it is. Another function may compute with it first.
PASS_NUMBERS = {
    *ARITHMETIC,
    *WITH_TENSORS,
    *("addmm", "baddbmm", "masked_fill", "where", "clip", "fill", "copy", "normalize"),
    *("full", "full_like", "new_full", "tensor", "as_tensor", "new_tensor", "scalar_tensor"),
    *("truediv", "true_divide", "divide", "multiply", "subtract", "floordiv", "mod"),
    *("normal", "uniform", "bernoulli"),
}


@dataclass
class StandIn:
    owner: Owner
    parameter: Tensor
    value: Tensor
    gradient: Tensor | None


def attribute_of(function: Any) -> tuple[str, str]:
    """Such as ("grad", "__get__"), or else the function's name second."""
    name = getattr(function, "__name__", "")
    is_access = name in ("__get__", "__set__")
    return getattr(function.__self__, "__name__", "") if is_access else "", name


class Replacing(TorchFunctionMode):
    def __init__(self, stand_ins: list[StandIn]) -> None:
        super().__init__()
        self.stand_ins = {id(each.parameter): each for each in stand_ins}

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        first = self.stand_ins.get(id(args[0])) if args else None
        attribute, name = attribute_of(function)
        if first and attribute in ("grad", "_grad"):
            if name == "__set__":
                first.gradient = args[1]
            return self.gradient_of(first)
        if first and attribute == "requires_grad":
            return function(*args)
        result = self.run(function, self.replaced(args), self.replaced(kwargs or {}))
        return first.parameter if first and result is first.value else result

    def replaced(self, argument: Any) -> Any:
        if type(argument) in (list, tuple):
            return type(argument)(map(self.replaced, argument))
        if type(argument) is dict:
            return {key: self.replaced(value) for key, value in argument.items()}
        found = self.stand_ins.get(id(argument))
        return found.value if found else argument

    def gradient_of(self, stand_in: StandIn) -> Tensor | None:
        return stand_in.gradient

    def run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)


class Tracing(Replacing):
    """Also carries each Number into the operators, and out of `item()`."""

    def __init__(self, stand_ins: list[StandIn], recorder: Recorder) -> None:
        super().__init__(stand_ins)
        self.recorder, self.passage = recorder, recorder.passage

    def gradient_of(self, stand_in: StandIn) -> Tensor | None:
        self.passage.latest_parameter = stand_in.owner
        return stand_in.gradient

    def run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        attribute, name = attribute_of(function)
        if name.startswith("_foreach_"):
            return self.run_for_each(name.removeprefix("_foreach_"), args, kwargs)
        # These would put the number in a tensor before any operator sees it.
        if name == "__setitem__" and isinstance(args[2], Number):
            args = *args[:2], Traced.holding(self.recorder.filled(args[2], (), args[0].dtype))
        if name in ("tensor", "as_tensor", "new_tensor") and args and isinstance(args[-1], Number):
            usual = args[0].dtype if name == "new_tensor" else torch.tensor(args[-1].kind(0)).dtype
            return Traced.holding(self.recorder.filled(args[-1], (), kwargs.get("dtype") or usual))
        if args and isinstance(args[0], Traced):
            if (attribute, name) == ("data", "__set__"):
                return self.rebind(*args)
            if name == "item" or (name == "tolist" and args[0].ndim == 0):
                return self.recorder.item(args[0])
            if name in ("__bool__", "is_nonzero", "__float__", "__int__", "__index__"):
                kind = {"__float__": float, "__int__": int, "__index__": int}.get(name, bool)
                return kind(self.recorder.item(args[0]))
            if name in ("tolist", "numpy", "__array__"):
                refuse(f"{name}() takes a tensor out of PyTorch; compute with tensors and item()")
            if name == "__format__":
                return repr(args[0])

        stem = re.sub(r"^__[ir](?=add|sub|mul|\w*div|pow|mod)", "", name).strip("_")

        def tagged(argument: Any) -> Any:
            if type(argument) in (list, tuple):
                return type(argument)(map(tagged, argument))
            if not isinstance(argument, Number):
                return argument
            if stem in PASS_NUMBERS:
                return self.recorder.tag(argument)
            return argument.kind(self.passage.concrete(argument.value, f"{name}()"))

        try:
            return function(*tagged(args), **{key: tagged(x) for key, x in kwargs.items()})
        finally:
            self.recorder.tagged.clear()

    def rebind(self, tensor: Traced, new: Tensor) -> None:
        if (tensor.shape, tensor.dtype) != (new.shape, new.dtype):
            refuse("it assigns a tensor of another shape or type to .data; use a new variable")
        other = new if isinstance(new, Traced) else Traced.holding(self.recorder.read(new))
        tensor.memory, tensor.views = other.memory, other.views

    def run_for_each(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        stem = name.removesuffix("_")
        name = name.replace(stem, FOREACH.get(stem, stem))
        if stem.startswith("addc") and len(args) > 3:
            args, kwargs = args[:3], {"value": args[3]}
        if stem == "norm" and "ord" in kwargs:
            kwargs["p"] = kwargs.pop("ord")
        method = getattr(torch if name == "pow" else Tensor, name)
        lists = [x for x in [*args, *kwargs.values()] if isinstance(x, list | tuple)]

        def element(argument: Any, index: int) -> Any:
            return argument[index] if isinstance(argument, list | tuple) else argument

        results = [
            self.run(
                method,
                [element(x, index) for x in args],
                {key: element(x, index) for key, x in kwargs.items()},
            )
            for index in range(len(lists[0]))
        ]
        return args[0] if name.endswith("_") else tuple(results)
