"""Records ctc_loss as one operator. PyTorch's own reads the lengths, so export cannot trace it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .grad_modes import current, patching, replace

EAGER_CTC_LOSS = torch.ctc_loss
NO_REDUCTION, MEAN = 0, 1


@torch.library.custom_op(
    "tcc::ctc_loss",
    mutates_args=(),
    schema="(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
    "int blank, int reduction, bool zero_infinity) -> Tensor",
)
def ctc_loss(*arguments: Any) -> Tensor:
    return EAGER_CTC_LOSS(*arguments)


@ctc_loss.register_fake
def empty_loss(log_probs: Tensor, *arguments: Any) -> Tensor:
    *_, reduction, _ = arguments
    return log_probs.new_empty(log_probs.shape[1:-1] if reduction == NO_REDUCTION else ())


def save_arguments(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def eager_gradient(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
    """For the check against the live model. The compiler has its own derivative."""
    log_probs, *tensors = ctx.saved_tensors
    others = [*tensors, *ctx.options]
    with torch.enable_grad():
        leaf = log_probs.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(EAGER_CTC_LOSS(leaf, *others), leaf, incoming)
    return gradient, *[None] * len(others)


ctc_loss.register_autograd(eager_gradient, setup_context=save_arguments)


def record_ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = MEAN,
    zero_infinity: bool = False,
) -> Any:
    lengths = [
        given if isinstance(given, Tensor) else torch.tensor(given, dtype=torch.int64)
        for given in (input_lengths, target_lengths)
    ]
    if torch.is_autocast_enabled(log_probs.device.type) and log_probs.dtype != torch.float64:
        log_probs = log_probs.float()
    return ctc_loss(log_probs, targets, *lengths, blank, reduction, zero_infinity)


@contextlib.contextmanager
def ctc_loss_kept() -> Iterator[None]:
    """Other threads' calls work as ever meanwhile."""

    def either(*args: Any, **kwargs: Any) -> Any:
        return (record_ctc_loss if current.modes else EAGER_CTC_LOSS)(*args, **kwargs)

    with patching, contextlib.ExitStack() as undo:
        replace(undo, torch, "ctc_loss", either)
        yield
