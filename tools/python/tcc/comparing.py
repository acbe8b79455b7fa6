"""Runs a model forward and backward, and measures how far two such runs are apart."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .examples import is_plain, own_copy, tensors_in

TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


@dataclass
class Run:
    outputs: list[Tensor]
    #: Gradients and changed state, by a description.
    others: dict[str, Tensor]
    #: Of the inputs that are tensors, or None.
    input_gradients: list[Tensor | None]


def tolerance_for(tensors: Iterable[Tensor]) -> float:
    """That of the coarsest type."""
    known = (TOLERANCE[tensor.dtype] for tensor in tensors if tensor.dtype in TOLERANCE)
    return max(known, default=TOLERANCE[torch.float32])


def size_of(tensor: Tensor) -> float:
    squares = (
        (tensor.abs() if tensor.is_complex() else tensor).double().nan_to_num(0, 0, 0).square()
    )
    return float(squares.mean().sqrt()) if tensor.numel() else 0.0


def relative_error(actual: Tensor, expected: Tensor, least_size: float = 0) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if expected.dtype in TOLERANCE and torch.equal(actual, expected):
        return 0.0
    if expected.is_complex():
        actual, expected = (torch.stack((z.real, z.imag)) for z in (actual, expected))
    if not expected.is_floating_point():
        return 0.0 if torch.equal(actual, expected) else math.inf
    actual, expected = actual.detach().double(), expected.detach().double()
    differs = (actual != expected) & ~(actual.isnan() & expected.isnan())
    gaps = (actual - expected)[differs]
    if not gaps.isfinite().all():
        return math.inf
    error = float(gaps.norm()) / math.sqrt(max(expected.numel(), 1))
    return error and error / max(size_of(expected), least_size, 1e-300)


def execute(
    call: Any, example: Any, state: Callable[[], Mapping[str, Tensor]], roots: int | None
) -> Run:
    """Backward starts from the first `roots` outputs, or from all, with fixed gradients."""
    args, kwargs = tree_map_only(Tensor, own_copy, example)
    inputs = tensors_in((args, kwargs))
    outputs = tensors_in(call(args, kwargs))
    ends = {index: y for index, y in enumerate(outputs[:roots]) if y.requires_grad}
    drawn = [
        torch.randn(y.shape, generator=torch.Generator().manual_seed(i)) for i, y in ends.items()
    ]
    torch.autograd.backward(
        list(ends.values()), [g.to(y) for g, y in zip(drawn, ends.values(), strict=True)]
    )
    named = {f"'{name}'": tensor for name, tensor in state().items() if is_plain(tensor)}
    others = {
        f"the {'parameter' if isinstance(tensor, nn.Parameter) else 'buffer'} {name}": tensor
        for name, tensor in named.items()
    }
    for name, leaf in (named | {f"input {index}": x for index, x in enumerate(inputs)}).items():
        if name not in named:
            others[name] = leaf
        if leaf.requires_grad and leaf.is_leaf:
            gradient = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.to_dense()
            others[f"the gradient of {name}"] = gradient
    return Run(outputs, others, [x.grad for x in inputs])


def is_gradient(description: str) -> bool:
    return description.startswith("the gradient")


def errors_of(actual: Run, expected: Run) -> dict[str, float]:
    pairs = zip(actual.outputs, expected.outputs, strict=False)
    errors = {f"output {index}": relative_error(*pair) for index, pair in enumerate(pairs)}
    if len(actual.outputs) != len(expected.outputs):
        errors["the number of outputs"] = math.inf
    # Terms that cancel exactly, as for the bias of attention's keys, leave only rounding.
    sizes = [size_of(t) for name, t in expected.others.items() if is_gradient(name)]
    for name in [name for name in expected.others if name in actual.others]:
        least = 1e-2 * max(sizes) if is_gradient(name) else 0
        errors[name] = relative_error(actual.others[name], expected.others[name], least)
    return errors
