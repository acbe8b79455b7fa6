"""Lets export trace torchvision's detectors, whose Python asks how many boxes there are.

That number depends on data, so export stops at each such question. While it traces, those
functions are replaced by ones that give the same results without asking.
"""

import contextlib
import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .grad_modes import patching, replace


@functools.cache
def original(name: str) -> Callable[..., Tensor]:
    """A copy of a function of torchvision.ops, as it is before its code is replaced."""
    function = getattr(importlib.import_module("torchvision.ops"), name)
    return types.FunctionType(function.__code__, function.__globals__, name)


@torch.library.custom_op(
    "tcc::nms",
    mutates_args=(),
    schema="(Tensor boxes, Tensor scores, float iou_threshold, Tensor? idxs) -> Tensor",
)
def suppress(boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None) -> Tensor:
    if idxs is None:
        return original("nms")(boxes, scores, iou_threshold)
    return original("batched_nms")(boxes, scores, idxs, iou_threshold)


@suppress.register_fake
def any_number_of_indices(boxes: Tensor, *_: Any) -> Tensor:
    """torchvision's own rule has export assume two at least."""
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


# These two run with torchvision's globals, of which they need only `torch`.
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Any:
    return torch.ops.tcc.nms(boxes, scores, iou_threshold, None)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
    return torch.ops.tcc.nms(boxes, scores, iou_threshold, idxs)


def decode(coder: Any, rel_codes: Tensor, boxes: list[Tensor]) -> Any:
    """BoxCoder.decode, which reshapes only if there are boxes."""
    joined = torch.cat(boxes)
    return coder.decode_single(rel_codes.flatten(1), joined).unflatten(1, (-1, 4))


def length(items: Any) -> Any:
    return items.shape[0] if isinstance(items, Tensor) else len(items)


@contextlib.contextmanager
def detectors_kept() -> Iterator[None]:
    with patching, contextlib.ExitStack() as undo:
        if operators := sys.modules.get("torchvision.ops"):
            # A model may have imported these by name, so the functions themselves must change.
            for stand_in in (nms, batched_nms):
                original(stand_in.__name__)
                function = getattr(operators, stand_in.__name__)
                undo.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = stand_in.__code__
            replace(undo, operators.poolers, "len", length)
        if helpers := sys.modules.get("torchvision.models.detection._utils"):
            replace(undo, helpers.BoxCoder, "decode", decode)
        yield
