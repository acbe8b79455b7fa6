"""The key-value cache and the attention that a Transformers model is given for one call."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from ..errors import Error

#: The name under which Transformers finds `attend`.
ATTENTION = "tcc"


def zeros(*shape: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """For a model without weights, a single zero that is repeated, and so takes no room."""
    if device.type == "meta":
        return torch.zeros((), dtype=dtype, device="cpu").expand(shape)
    return torch.zeros(shape, dtype=dtype, device=device)


class Rows(nn.Module):
    """One layer's keys and values, each as [batch, positions, heads, head size]."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.register_buffer("keys", keys, persistent=False)
        self.register_buffer("values", values, persistent=False)

    def by_head(self) -> tuple[Tensor, Tensor]:
        return self.keys.transpose(1, 2), self.values.transpose(1, 2)


class UnknownLength:
    """Many models ask their cache for one length, and then have no use for it. Each sequence has
    its own here, so a model that does use it would go wrong."""

    def refuse(self, *_: object) -> NoReturn:
        raise Error("it takes its positions from the length of its cache, not from position_ids")

    __add__ = __radd__ = __sub__ = __rsub__ = __index__ = __bool__ = refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = refuse


class Cache:
    """Writes a call's keys and values at `positions`, which is [batch, tokens].

    `windows` has the size of the sliding window of each layer that has one. A layer that `layers`
    lacks is added, so one call finds the shapes.
    """

    is_compileable = True

    def __init__(
        self, layers: dict[int, Rows], positions: Tensor, context: int, windows: Mapping[int, int]
    ) -> None:
        self.rows, self.positions, self.context = layers, positions, context
        self.sequences = torch.arange(positions.shape[0], device=positions.device)[:, None]
        keys, queries = torch.arange(context, device=positions.device), positions[:, None, :, None]
        self.mask = keys <= queries
        sliding = {n: self.mask & (keys > queries - n) for n in sorted(set(windows.values()))}
        self.sliding_masks = {layer: sliding[size] for layer, size in windows.items()}
        self.written: list[int] = []
        self.attended: list[int] = []

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any) -> tuple[Tensor, Tensor]:
        if layer not in self.rows:
            empty = [
                new.new_zeros(new.shape[0], self.context, new.shape[1], new.shape[3])
                for new in (keys, values)
            ]
            self.rows[layer] = Rows(*empty)
        rows = self.rows[layer]
        rows.keys[self.sequences, self.positions] = keys.transpose(1, 2)
        rows.values[self.sequences, self.positions] = values.transpose(1, 2)
        self.written.append(layer)
        return rows.by_head()

    def get_seq_length(self, *_: Any, **__: Any) -> UnknownLength:
        return UnknownLength()

    def mask_for(self, layer: int) -> Tensor:
        self.attended.append(layer)
        return self.sliding_masks.get(layer, self.mask)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)
        if not self.written or len(set(self.written)) < len(self.written):
            raise Error("its layers do not each keep one set of keys and values")
        if not set(self.written) <= set(self.attended):
            raise Error("its attention does not go through Transformers' AttentionInterface")


#: Not every model passes extra arguments down to its attention.
current: ContextVar[Cache] = ContextVar("cache")


class CacheWithEncoder(transformers.EncoderDecoderCache):
    """Adds the keys and values of the encoder's output, which a decoder only reads."""

    def __init__(self, own: Cache, encoded: Sequence[Rows]) -> None:
        pairs = [rows.by_head() for rows in encoded]
        layers = [SimpleNamespace(keys=keys, values=values) for keys, values in pairs]
        self.self_attention_cache = own
        self.cross_attention_cache = SimpleNamespace(layers=layers)
        self.is_updated = dict.fromkeys(range(len(layers)), True)


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name, other in others.items():
        if isinstance(other, Tensor) and other.is_floating_point():
            raise Error(f"its attention takes '{name}', which is not supported")
    mask = None
    if attention_mask is not None:
        if attention_mask is not current.get().mask:
            raise Error("it changes its attention mask")
        if not getattr(module, "is_causal", True):
            raise Error("its attention is not causal")
        mask = current.get().mask_for(module.layer_idx)
    group = query.shape[1] // key.shape[1]
    if softcap is None:
        result = F.scaled_dot_product_attention(
            query, key, value, mask, scale=scaling, enable_gqa=group > 1
        )
    else:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
        scores = query @ key.mT * (query.shape[-1] ** -0.5 if scaling is None else scaling)
        scores = (scores / softcap).tanh() * softcap
        scores = scores if mask is None else scores.masked_fill(~mask, -torch.inf)
        result = scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value
    return result.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(ATTENTION, attend)
