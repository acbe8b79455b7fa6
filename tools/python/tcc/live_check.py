"""Compares a traced program with the live model, both in PyTorch."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_map_only

from .comparing import Run, errors_of, execute, is_gradient, relative_error, tolerance_for
from .errors import Error, Mismatch
from .examples import Arguments, is_plain, own_copy, state_of, tensors_in
from .graphs import nodes_in, operator_name, tensors_of
from .python_state import Changes, Snapshot
from .replay import replay
from .tracing import Trace


def can_run(model: nn.Module, arguments: Arguments, trace: Trace) -> bool:
    """A collective would wait for the other ranks."""
    tensors = [*state_of(model).values(), *tensors_in(arguments)]
    is_alone = not any("c10d" in operator_name(node.target) for node in nodes_in(trace.program))
    return is_alone and not any(tensor.is_meta or is_fake(tensor) for tensor in tensors)


def state_error(changes: Changes) -> Error:
    listed = ", ".join(f"'{name}'" for name in list(dict.fromkeys(changes.values()))[:3])
    return Error(
        f"a call changes Python state ({listed}), and export would fix what it first held. Keep it "
        "in a buffer that forward updates in place, or pass it as an input. If it is a cache, call "
        "the model once before the export"
    )


@contextlib.contextmanager
def restored(model: nn.Module, others: list[Tensor]) -> Iterator[None]:
    """Undoes what happens meanwhile to the model, and to the other tensors."""
    state = Snapshot(model)
    tensors = {id(t): t for t in [*(t for _, t in state.tensors.values()), *others]}
    tensors = {key: t for key, t in tensors.items() if is_plain(t) and not t.is_meta}
    copies = {key: own_copy(t) for key, t in tensors.items()}
    leaves = [(t, t.grad) for t in state_of(model).values() if t.is_leaf]
    try:
        yield
    finally:
        state.restore()
        for key, tensor in tensors.items():
            if relative_error(tensor, copies[key]):
                tensor.data.copy_(copies[key])
        for tensor, gradient in leaves:
            (tensor if tensor.is_leaf else tensor.detach_()).grad = gradient


class Comparison:
    def __init__(self, model: nn.Module, arguments: Arguments, trace: Trace) -> None:
        self.model, self.program = model, trace.program
        self.constants = {n: t for n, t in self.program.constants.items() if torch.is_tensor(t)}
        tensors = [*state_of(model).values(), *tensors_in(arguments)]
        gpus = sorted({tensor.device.index for tensor in tensors if tensor.is_cuda})
        self.generators_kept = functools.partial(torch.random.fork_rng, gpus)
        values = [tensor for node in nodes_in(self.program) for tensor in tensors_of(node)]
        self.tolerance = tolerance_for(values)

    def run(self, call: Any, state: Callable[[], Any], arguments: Arguments, roots: Any) -> Run:
        for tensor in state().values():
            tensor.grad = None
        with self.generators_kept():
            run = execute(call, arguments, state, roots)
        # The next call, or the undoing, may write to them.
        changing = {n: t.clone() for n, t in run.others.items() if not is_gradient(n)}
        return Run([y.detach().clone() for y in run.outputs], run.others | changing, [])

    def live(self, arguments: Arguments, roots: int | None) -> Run:
        model = self.model
        return self.run(lambda a, k: model(*a, **k), lambda: state_of(model), arguments, roots)

    def require_same(
        self, expected: Run, state: dict[str, Tensor], arguments: Arguments, roots: int | None
    ) -> None:
        def call(*given: Any) -> Any:
            return replay(self.program, state, given, self.generators_kept)

        try:
            errors = errors_of(self.run(call, lambda: state, arguments, roots), expected)
        except Exception as error:
            raise Mismatch(
                f"the traced program fails where the live model does not: {error}. "
                "check=False skips this comparison"
            ) from error
        for name in [name for name, error in errors.items() if error > self.tolerance]:
            raise Mismatch(
                f"export has lost part of the model: {name} has a relative error of "
                f"{errors[name]:.3g} against the live model's. Look for a hook on a grad_fn or on "
                "saved tensors, a write through .data, Python state that a call changes, and code "
                "that asks whether it is being traced. check=False skips this comparison"
            )

    def traced_state(self) -> dict[str, Tensor]:
        named = self.constants | state_of(self.model)
        copies = {id(t): copy_of(t) for t in named.values()}
        return {name: copies[id(t)] for name, t in named.items()}

    def first_call(self, arguments: Arguments) -> tuple[Run, int | None] | None:
        """With the number of outputs that PyTorch can differentiate: all, or none."""
        for roots in (None, 0):
            try:
                with restored(self.model, list(self.constants.values())):
                    return self.live(arguments, roots), roots
            except Exception as error:
                reason = error
        warnings.warn(
            f"the model fails on its example, so it is not checked: {reason}", stacklevel=4
        )
        return None

    def settles(self, arguments: Arguments, state: dict[str, Tensor], roots: int | None) -> bool:
        """Whether a second call, with other inputs and parameters, still does what was traced."""
        others = tree_map_only(Tensor, varied, arguments)
        with restored(self.model, list(self.constants.values())):
            self.live(arguments, roots)
            for name, parameter in self.model.named_parameters(remove_duplicate=False):
                if parameter.requires_grad and is_plain(parameter):
                    parameter.data.copy_(state[name].data.mul_(0.5))
            settled = Snapshot(self.model)
            try:
                self.require_same(self.live(others, roots), state, others, roots)
            except RuntimeError:
                return False
            return set(settled.changes().values()) <= state.keys()


def copy_of(tensor: Tensor) -> Tensor:
    if not is_plain(tensor):
        return tensor.detach().requires_grad_(tensor.requires_grad)
    copy = own_copy(tensor)
    return nn.Parameter(copy, copy.requires_grad) if isinstance(tensor, nn.Parameter) else copy


def varied(tensor: Tensor) -> Tensor:
    values = tensor.detach().flatten().roll(1).view(tensor.shape)
    return (values * 0.5 if values.is_floating_point() else values).requires_grad_(
        tensor.requires_grad
    )


def check_against_model(
    model: nn.Module, arguments: Arguments, trace: Trace, doubtful: Changes
) -> None:
    """`doubtful` is the Python state that a call reads and changes. It must be a cache."""
    comparison = Comparison(model, arguments, trace)
    first = comparison.first_call(arguments) if can_run(model, arguments, trace) else None
    if first is not None:
        expected, roots = first
        state = comparison.traced_state()
        comparison.require_same(expected, state, arguments, roots)
    if doubtful and (first is None or not comparison.settles(arguments, state, roots)):
        raise state_error(doubtful)
