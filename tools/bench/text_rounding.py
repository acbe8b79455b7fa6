"""Gives Transformers tcc's quantized weights, since their rounding would hide a wrong kernel."""

import copy
from collections.abc import Mapping

import torch
from text_models import GROUP, SCALE_BITS
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

#: Relative to a matrix. Four bits lose about 0.08.
MOST_ROUNDING = 0.2


def dequantize(stored: Tensor, count: int) -> Tensor:
    """Reads `count` weights in the layout of include/tcc/Support/Quantization.h."""
    start_of_scales = len(stored) - count // GROUP * SCALE_BITS // 8
    groups = stored[:start_of_scales].view(torch.int8).view(count // GROUP, -1)
    if groups.shape[1] < GROUP:
        groups = torch.cat([groups << 4, groups], 1) >> 4
    return groups * stored[start_of_scales:].view(torch.bfloat16).float()[:, None]


def with_rounded_weights(model: nn.Module, quantized: Mapping[str, Tensor]) -> nn.Module:
    rounded = copy.deepcopy(model)
    for name, stored in quantized.items():
        weight = rounded.get_parameter(name).detach()
        if isinstance(rounded.get_submodule(name.rpartition(".")[0]), Conv1D):
            weight = weight.T
        values = dequantize(stored, weight.numel()).view(weight.shape).to(weight)
        if not torch.dist(values, weight) <= MOST_ROUNDING * weight.norm():
            raise RuntimeError(f"the quantized {name} is far from the original")
        weight.copy_(values)
    return rounded
