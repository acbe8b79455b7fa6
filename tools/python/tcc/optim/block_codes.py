"""Moments in 8 bits, in the format that lib/Train/SmallState.h describes."""

import torch
from torch import Tensor

BLOCK_LENGTH = 256
SIGNED_LEVELS, UNSIGNED_LEVELS, SIGNED_ZERO = 127, 255, 128


def spread(scales: Tensor, like: Tensor) -> Tensor:
    return scales.repeat_interleave(BLOCK_LENGTH)[: like.numel()].reshape(like.shape)


def decode(codes: Tensor, scales: Tensor) -> Tensor:
    scale = spread(scales, codes)
    signed = (codes.float() - SIGNED_ZERO) / SIGNED_LEVELS
    unsigned = (codes.float() / UNSIGNED_LEVELS) ** 4
    return scale.abs() * torch.where(scale < 0, signed * signed.abs(), unsigned)


def encode(moment: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest codes, and the scales."""
    x = moment.float()
    rows = torch.nn.functional.pad(x.flatten(), (0, -x.numel() % BLOCK_LENGTH)).view(
        -1, BLOCK_LENGTH
    )
    scales = rows.abs().amax(1) * torch.where(rows.amin(1) < 0, -1, 1)
    scale = spread(scales, x)
    root = (x / scale).abs().nan_to_num(0).sqrt()
    signed = (x.sign() * root * SIGNED_LEVELS).round() + SIGNED_ZERO
    unsigned = (root.sqrt() * UNSIGNED_LEVELS).round().clamp(min=1) * (x > 0)
    return torch.where(scale < 0, signed, unsigned).to(torch.uint8), scales
