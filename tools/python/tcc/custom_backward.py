"""Keeps the backward of each torch.autograd.Function in an exported graph.

Export records only forward. So while it traces, each forward also runs its backward, on stand-ins
for the gradients. Two operators mark the stand-ins and the results for the compiler.
"""

import contextlib
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction

from .errors import Error


@torch.library.custom_op("tcc::incoming_gradient", mutates_args=())
def incoming_gradient(output: Tensor, inputs: list[Tensor]) -> Tensor:
    return torch.zeros_like(output)


@torch.library.custom_op("tcc::with_backward", mutates_args=())
def with_backward(
    outputs: list[Tensor], incoming: list[Tensor], inputs: list[Tensor], gradients: list[Tensor]
) -> list[Tensor]:
    return [output.clone() for output in outputs]


incoming_gradient.register_fake(lambda output, inputs: torch.empty_like(output))
with_backward.register_fake(lambda outputs, *_: [torch.empty_like(output) for output in outputs])


class Context(torch.autograd.function.FunctionCtx):
    """Serves forward and then backward."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.needs_input_grad = tuple(torch.is_tensor(a) and a.requires_grad for a in arguments)
        self.to_save: tuple[Tensor, ...] = ()
        self.dirty_tensors: tuple[Tensor, ...] = ()
        self.non_differentiable: tuple[Tensor, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Tensor, ...]:
        return self.to_save


class Tracing(TorchFunctionMode):
    """Follows the grad mode that the file will record. Function.apply turns it off unseen."""

    def __init__(self) -> None:
        super().__init__()
        self.grad_enabled = True

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch._C._set_grad_enabled:
            self.grad_enabled = args[0]
        elif function is Tensor.register_hook:
            warnings.warn(
                "export drops this tensor hook; write it as an autograd.Function", stacklevel=4
            )
        return function(*args, **(kwargs or {}))


class Current(threading.local):
    tracing: Tracing | None = None
    #: Whether a Function's own code is running.
    is_inside = False


current = Current()
patching = threading.RLock()


@contextlib.contextmanager
def inside_function() -> Iterator[None]:
    torch._C._set_grad_enabled(False)
    before, current.is_inside = current.is_inside, True
    try:
        yield
    finally:
        current.is_inside = before
        torch._C._set_grad_enabled(True)


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def trace_backward(cls: Any, context: Context, arguments: tuple[Any, ...], result: Any) -> Any:
    if context.dirty_tensors:
        raise Error(f"{cls.__name__} changes its input in place; return a new tensor instead")
    results = list(as_tuple(result))
    fixed = {id(tensor) for tensor in context.non_differentiable}
    floats = [i for i, r in enumerate(results) if torch.is_tensor(r) and r.is_floating_point()]
    places = [index for index in floats if id(results[index]) not in fixed]
    inputs = {i: a for i, a in enumerate(arguments) if context.needs_input_grad[i]}
    incoming = {i: incoming_gradient(results[i], list(inputs.values())) for i in places}
    if not incoming:
        return result
    given = [
        incoming.get(i, torch.zeros_like(r)) if torch.is_tensor(r) else None
        for i, r in enumerate(results)
    ]
    with inside_function():
        backward = cls.backward if cls.vjp is Function.vjp else cls.vjp
        returned = as_tuple(backward(context, *given))
        gradients = [
            torch.zeros_like(x)
            if returned[i] is None
            else returned[i].sum_to_size(x.shape).to(x.dtype)
            for i, x in inputs.items()
        ]
    outputs = [results[index] for index in places]
    joined = with_backward(outputs, list(incoming.values()), list(inputs.values()), gradients)
    for index in floats:
        results[index] = joined[places.index(index)] if index in places else results[index].detach()
    return tuple(results) if isinstance(result, tuple) else results[0]


def keeping_backward(cls: Any, forward: Callable[..., Any]) -> Callable[..., Any]:
    takes_context = cls.setup_context is Function.setup_context

    @functools.wraps(forward)
    def traced(*given: Any, **named: Any) -> Any:
        if not current.tracing or not current.tracing.grad_enabled or current.is_inside:
            return forward(*given, **named)
        arguments = given[1:] if takes_context else given
        context = Context(arguments)
        if not any(context.needs_input_grad):
            with inside_function():
                return forward(*given, **named)
        if cls is CheckpointFunction:  # tcc chooses for itself what to recompute.
            torch._C._set_grad_enabled(True)
            return arguments[0](*arguments[2:])
        with inside_function():
            result = forward(*((context, *arguments) if takes_context else arguments), **named)
            if not takes_context:
                cls.setup_context(context, arguments, result)
        return trace_backward(cls, context, arguments, result)

    traced.original = forward  # type: ignore[attr-defined]
    return traced


def subclasses_of(cls: Any) -> set[type]:
    return {every for child in cls.__subclasses__() for every in (child, *subclasses_of(child))}


@contextlib.contextmanager
def backwards_kept() -> Iterator[None]:
    """Other threads' Functions work as ever meanwhile."""
    with patching, contextlib.ExitStack() as undo:

        def replace(cls: type, name: str, value: object) -> None:
            if name in vars(cls):
                undo.callback(setattr, cls, name, vars(cls)[name])
            else:
                undo.callback(delattr, cls, name)
            setattr(cls, name, value)

        def patch(cls: Any) -> None:
            # PyTorch's private ones serve custom ops and control flow, which export keeps whole.
            if not cls.__module__.startswith("torch._") and "GeneratedBackward" not in cls.__name__:
                forward = inspect.unwrap(cls.forward, stop=lambda f: not hasattr(f, "original"))
                replace(cls, "forward", staticmethod(keeping_backward(cls, forward)))

        for cls in subclasses_of(Function):
            patch(cls)
        replace(Function, "__init_subclass__", classmethod(patch))
        undo.callback(setattr, current, "tracing", None)
        current.tracing = undo.enter_context(Tracing())
        yield
