"""Which of a model's tensors are one, and which share memory. A file may show neither."""

import itertools
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from .examples import is_plain


def ties_in(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """The first name for each later name of a tensor."""
    first: dict[int, str] = {}
    return {n: first[id(t)] for n, t in tensors.items() if first.setdefault(id(t), n) != n}


def extent_of(tensor: Tensor) -> range:
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start, width = tensor.storage_offset(), tensor.element_size()
    return range(start * width, (start + last + 1) * width)


def share_elements(a: Tensor, b: Tensor) -> bool:
    first, second = extent_of(a), extent_of(b)
    if first.stop <= second.start or second.stop <= first.start:
        return False
    if a.dtype != b.dtype or (a.is_contiguous() and b.is_contiguous()):
        return True
    count = max(first.stop, second.stop) // a.element_size()
    taken = torch.zeros(count, dtype=torch.bool, device="cpu")
    taken.as_strided(a.shape, a.stride(), a.storage_offset()).fill_(True)
    return bool(taken.as_strided(b.shape, b.stride(), b.storage_offset()).any())


def overlaps_in(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """For each tensor that shares memory with another, the name of one such."""
    by_storage = defaultdict(list)
    for name, tensor in tensors.items():
        if is_plain(tensor) and tensor.numel():
            by_storage[tensor.untyped_storage()._cdata].append((name, tensor))
    return {
        name: other
        for group in by_storage.values()
        for (name, a), (other, b) in itertools.permutations(group, 2)
        if a is not b and share_elements(a, b)
    }
