"""Makes a model return its intermediate values, and take their gradients, in eager mode and in
export alike."""

import inspect
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .grad_modes import current
from .python_state import LIBRARIES


class Site(NamedTuple):
    """The nth call of an op at a line. That survives code that runs only while exporting."""

    op: str
    source: str
    nth: int


def calling_line() -> str | None:
    """The user's. None within a Function's own code, which export runs in another order."""
    frame, line = inspect.currentframe(), None
    while frame and frame.f_code is not Probed.forward.__code__:
        code = frame.f_code
        if isinstance(frame.f_locals.get("ctx"), torch.autograd.function.FunctionCtx):
            return None
        if line is None and not code.co_filename.startswith(LIBRARIES):
            line = f"{code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None if current.is_inside else line or "a module of PyTorch's"


class Recorder(TorchFunctionMode):
    def __init__(self, nudges: Mapping[Site, Tensor]) -> None:
        super().__init__()
        self.nudges = nudges
        self.values: dict[Site, Tensor] = {}
        #: The results that are no views and take a gradient.
        self.fresh: list[Site] = []
        self.counts: Counter[tuple[str, str]] = Counter()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        op = getattr(function, "__name__", str(function))
        tensors = [t for t in tree_leaves(result) if isinstance(t, Tensor) and not t.is_complex()]
        is_own = str(function).startswith("tcc.") or "empty" in op or op == "__get__"
        # A value within a transform of torch.func cannot leave it.
        is_hidden = is_own or torch._C._are_functorch_transforms_active()
        source = calling_line() if tensors and not is_hidden else None
        for tensor in tensors if source else ():
            self.counts[op, str(source)] += 1
            site = Site(op, str(source), self.counts[op, str(source)])
            self.values[site] = tensor.detach().clone()
            is_new = tensor is result and not any(tensor is given for given in args)
            if is_new and tensor.requires_grad and not tensor._is_view():
                self.fresh.append(site)
            if site in self.nudges and is_new:
                result = result + self.nudges[site]
        return result


class Probed(nn.Module):
    """Adds zeros to intermediate values. Their gradients are then those of the values."""

    def __init__(self, model: nn.Module, nudged: list[Site], recorders: list[Recorder]) -> None:
        super().__init__()
        self.model = model

        # Export would undo a change to an attribute, but not one through a function.
        def start(zeros: list[Tensor]) -> Recorder:
            recorders.append(Recorder(dict(zip(nudged, zeros, strict=True))))
            return recorders[-1]

        self.start = start

    def forward(self, args: tuple[Any, ...], kwargs: dict[str, Any], zeros: list[Tensor]) -> Any:
        with self.start(zeros) as recorder:
            outputs = self.model(*args, **kwargs)
        return [t for t in tree_leaves(outputs) if isinstance(t, Tensor)], list(
            recorder.values.values()
        )
