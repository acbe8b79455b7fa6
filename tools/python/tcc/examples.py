"""Example inputs, and the tensors of a model."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

Example: TypeAlias = Tensor | tuple[Any, ...] | list[Any] | Mapping[str, Any]
Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]


def arguments_in(example: Example) -> Arguments:
    if isinstance(example, Mapping):
        return (), dict(example)
    return (tuple(example) if isinstance(example, tuple | list) else (example,)), {}


def own_copy(tensor: Tensor, device: torch.device | str | None = None) -> Tensor:
    return tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def state_of(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers, under all their names."""
    parameters = model.named_parameters(remove_duplicate=False)
    return dict([*parameters, *model.named_buffers(remove_duplicate=False)])


def is_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_quantized
    return type(tensor) in (Tensor, nn.Parameter) and is_dense
