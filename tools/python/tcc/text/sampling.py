"""Draws a token from logits.

Nothing here indexes with a value that depends on the logits. tcc would check that index, and so
would have to save each row of a cache before it overwrites it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Candidates(NamedTuple):
    """The vocabulary of each sequence, from the likeliest token down."""

    tokens: Tensor
    #: In proportion to the probabilities.
    weights: Tensor
    #: The sum of the weights of the likelier tokens.
    ahead: Tensor
    is_kept: Tensor


def candidates(logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor) -> Candidates:
    """Keeps what Transformers' warpers do, in their order: temperature, top-k, top-p."""
    temperature, top_k, top_p = temperature[:, None], top_k[:, None], top_p[:, None]
    scores, tokens = logits.sort(dim=-1, descending=True, stable=True)
    scores = scores.float()
    rank = torch.arange(scores.shape[-1], device=scores.device)

    # Tokens that tie with the k-th stay too.
    least = torch.where((rank < top_k) | (top_k == 0), scores, math.inf).amin(-1, keepdim=True)
    scaled = (scores - scores[:, :1]) / torch.where(temperature > 0, temperature, 1.0)
    weights = torch.where(scores >= least, scaled.exp(), 0.0)

    sums = weights.cumsum(-1)
    ahead = sums - weights
    in_nucleus = (ahead < top_p * sums[:, -1:]) | (top_p >= 1)
    is_kept = (rank == 0) | (in_nucleus & (weights > 0) & (temperature > 0))
    return Candidates(tokens, weights, ahead, is_kept)


def sample(logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    tokens, weights, ahead, is_kept = candidates(logits, temperature, top_k, top_p)
    total = torch.where(is_kept, ahead + weights, 0.0).amax(-1, keepdim=True)
    drawn = torch.rand_like(total) * total
    # With the rank above the token, one reduction finds the last rank reached and its token.
    size = tokens.shape[-1]
    rank = torch.arange(size, device=tokens.device)
    is_reached = (rank == 0) | (is_kept & (ahead <= drawn))
    return torch.where(is_reached, rank * size + tokens, 0).amax(-1) % size
