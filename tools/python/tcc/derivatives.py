"""Traces a model that takes derivatives in forward.

Export records each call before autograd sees it, and so misses the tensors that autograd saves and
all the work of torch.func. Here the same graph takes the operators that reach the back end instead.
Those spell out each derivative, and tcc differentiates them like any others.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental import proxy_tensor
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

from .errors import Error
from .examples import tensors_in
from .grad_modes import current, replace
from .graphs import aten

#: Autograd asks these of tensors. The answers are no part of the model.
QUESTIONS = {
    torch.ops.prim.device.default,
    aten.is_same_size.default,
    aten._has_same_storage_numel.default,
}
#: For each operator, the operands of which one zero makes the result zero.
FACTORS = {
    **dict.fromkeys((aten.mul.Tensor, aten.mm.default, aten.bmm.default), (0, 1)),
    aten.div.Tensor: (0,),
}


class TakesDerivatives(BaseException):
    """Leaves a trace, which must start again below autograd."""


def takes_derivative(function: Any, name: str, arguments: Any) -> bool:
    # Not at a call without tensors, which may be the one that ends a transform.
    is_transformed = torch._C._are_functorch_transforms_active() and bool(tensors_in(arguments))
    if function is not torch.autograd.grad and name != "_make_dual" and not is_transformed:
        return False
    if any(isinstance(tensor, FunctionalTensor) for tensor in tensors_in(arguments)):
        raise Error(f"PyTorch {torch.__version__} cannot export a derivative; use a later release")
    return True


def is_below_autograd() -> bool:
    key = torch._C.DispatchKey.AutogradFunctionality
    return bool(torch._C._dispatch_tls_is_dispatch_key_excluded(key))


class Recorder(TorchDispatchMode):
    """Adds to the graph where autograd lets a gradient pass, which the operators do not show."""

    supports_higher_order_operators = True

    def __init__(self, tracer: Any, refuse: Callable[[str], Error]) -> None:
        super().__init__()
        self.tracer, self.refuse = tracer, refuse
        self.is_enabled = True
        #: By id, a result of a Function, and the same with its backward attached.
        self.offers: dict[int, tuple[Tensor, Tensor]] = {}
        #: By id, the tangents that forward mode knows to be zero. Nothing writes to them.
        self.zeros: dict[int, Tensor] = {}

    def redirect(self, tensor: Tensor, other: Tensor) -> None:
        """From now on `tensor` stands for the node of `other`."""
        if slot := proxy_tensor.get_proxy_slot(other, self.tracer, None):
            self.tracer.tensor_tracker[tensor] = slot

    def saved_copy(self, tensor: Tensor) -> Tensor:
        with proxy_tensor.disable_proxy_modes_tracing():
            copy = aten.detach.default(tensor)
        self.redirect(copy, tensor)
        return copy

    def offer_gradients(self, results: list[Tensor], joined: list[Tensor]) -> None:
        """A Function's forward cannot tell whether autograd will give its results a gradient."""
        self.offers |= {id(r): (r, j) for r, j in zip(results, joined, strict=True)}

    def settle_offers(self, tensors: list[Tensor]) -> None:
        for tensor in [t for t in tensors if id(t) in self.offers]:
            if tensor.requires_grad:
                self.redirect(*self.offers.pop(id(tensor)))
            elif torch.is_grad_enabled() and not current.is_inside:
                del self.offers[id(tensor)]

    def record_grad_mode(self, is_enabled: bool) -> None:
        if is_enabled != self.is_enabled:
            switch = torch._C._set_grad_enabled
            self.tracer.create_node("call_function", switch, (is_enabled,), {}).meta["val"] = None
            self.is_enabled = is_enabled

    def known_zero(self, tensor: Tensor) -> Tensor:
        self.zeros[id(tensor)] = tensor
        return tensor

    def record(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function is aten._new_zeros_with_same_feature_meta.default:
            batch = args[0].shape[: kwargs.get("self_num_batch_dims", 0)]
            return args[1].new_zeros([*batch, *args[1].shape])
        if function is aten._efficientzerotensor.default:
            return self.known_zero(aten.zeros.default(*args, **kwargs))
        result = function(*args, **kwargs)
        # As in eager mode, a zero tangent times infinity is zero, and costs no product.
        if any(id(args[place]) in self.zeros for place in FACTORS.get(function, ())):
            return self.known_zero(torch.zeros_like(result))
        if function.is_view and id(args[0]) in self.zeros and isinstance(result, Tensor):
            return self.known_zero(result)
        return result

    def record_custom_op(self, function: Any, args: Any, kwargs: Any) -> Any:
        """PyTorch runs it with gradients off, whether or not its results will get one."""
        self.record_grad_mode(True)
        result = function(*args, **kwargs)
        if function.name() not in ("tcc::incoming_gradient", "tcc::with_backward"):
            floats = [t for t in tensors_in(result) if t.is_floating_point()]
            self.offer_gradients(floats, [self.saved_copy(t) for t in floats])
            for tensor in floats:
                self.redirect(tensor, aten.detach.default(tensor))
        return result

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if isinstance(function, torch._ops.HigherOrderOperator):
            raise self.refuse(
                f"calls {function.name()} in a model that takes derivatives; use torch.where or a "
                "Python loop, or export that part as a model of its own"
            )
        if function in QUESTIONS:
            with proxy_tensor.disable_proxy_modes_tracing():
                return function(*args, **(kwargs or {}))
        self.settle_offers(tensors_in((args, kwargs)))
        # Autograd saves a result as a detached copy, and later gives it its history back. Unlike
        # the model's detach(), that call has not come through autograd's own dispatch.
        if function is aten.detach.default and not is_below_autograd():
            return self.saved_copy(args[0])
        if function.namespace != "aten" and not current.is_inside:
            return self.record_custom_op(function, args, kwargs or {})
        self.record_grad_mode(torch.is_grad_enabled())
        return self.record(function, args, kwargs or {})


def replace_in_this_thread(
    undo: contextlib.ExitStack, module: Any, name: str, function: Callable[..., Any]
) -> None:
    real = getattr(module, name)
    replace(undo, module, name, lambda *a, **k: (function if current.recorder else real)(*a, **k))


def inline_checkpoints(undo: contextlib.ExitStack) -> None:
    """A checkpoint detaches what it recomputes. tcc chooses for itself what to recompute."""
    for name in [name for name in vars(checkpoint) if "without_reentrant_generator" in name]:
        replace_in_this_thread(undo, checkpoint, name, lambda *_, **__: (s for s in [None]))


def batched_gradients(gradients_of: Callable[..., Any], *_: Any, **__: Any) -> Callable[..., Any]:
    """For `is_grads_batched`, in place of PyTorch's older vmap, which takes no dynamic sizes."""

    def of_batch(incoming: Any) -> tuple[Tensor | None, ...]:
        is_used: list[bool] = []

        def of_one(one: Any) -> list[Tensor]:
            gradients = gradients_of(one)
            is_used.extend(gradient is not None for gradient in gradients)
            return tensors_in(gradients)

        batches = iter(torch.vmap(of_one)(incoming))
        return tuple(next(batches) if used else None for used in is_used)

    return of_batch


def refuse_once_differentiable(undo: contextlib.ExitStack, refuse: Callable[[str], Error]) -> None:
    """Eager mode would fail only in backward, and the file would just stop the gradient."""

    def fail(*_: Any) -> None:
        raise refuse(
            "differentiates a Function that is once_differentiable, and asks for a graph; remove "
            "that decorator, or use torch.autograd.grad with create_graph=False"
        )

    replace_in_this_thread(undo, torch._C._functions, "DelayedError", fail)


@contextlib.contextmanager
def below_autograd(refuse: Callable[[str], Error]) -> Iterator[None]:
    """For use within torch.export. `refuse` makes an error about the model's current line."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(proxy_tensor._temp_remove_pre_dispatch_torch_function_mode())
        usual = stack.enter_context(proxy_tensor.disable_proxy_modes_tracing())
        stack.enter_context(
            proxy_tensor.ProxyTorchDispatchMode(
                usual.tracer,
                usual.tracing_mode,
                _allow_fake_constant=usual._allow_fake_constant,
                _error_on_data_dependent_ops=usual._error_on_data_dependent_ops,
            )
        )
        inline_checkpoints(stack)
        replace_in_this_thread(stack, torch._vmap_internals, "_vmap", batched_gradients)
        refuse_once_differentiable(stack, refuse)
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        recorder = current.recorder = stack.enter_context(Recorder(usual.tracer, refuse))
        stack.callback(setattr, current, "recorder", None)
        yield
        recorder.settle_offers([result for result, _ in recorder.offers.values()])
        recorder.record_grad_mode(True)
