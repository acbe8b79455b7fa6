"""The modules that become the entry points. They share their state by its names."""

import contextlib
import inspect
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..exporting import buffers_on_meta
from .cache import Cache, CacheWithEncoder, Rows, zeros
from .models import is_whisper, windows_of
from .sampling import sample


@dataclass(frozen=True)
class Options:
    context: int
    batch: int
    greedy: bool
    logits: bool


class Entry(nn.Module):
    """`tokens[b, :lengths[b]]` are in the cache, and `tokens[b, lengths[b]]` comes next."""

    def __init__(self, model: nn.Module, options: Options) -> None:
        super().__init__()
        self.model, self.options = model, options
        self.windows = windows_of(model, options.context)
        self.add_state("tokens", torch.int64, options.context + 1)
        self.add_state("lengths", torch.int64)
        if not options.greedy:
            self.add_state("temperature", torch.float32)
            self.add_state("top_k", torch.int64)
            self.add_state("top_p", torch.float32)

        self.encoded = nn.ModuleList()
        if is_whisper(config := model.config):
            heads = config.decoder_attention_heads
            shape = options.batch, config.max_source_positions, heads, config.d_model // heads
            for _ in range(config.decoder_layers):
                pair = [zeros(*shape, dtype=model.dtype, device=model.device) for _ in range(2)]
                self.encoded.append(Rows(*pair))
        self.add_cache_and_bans()

    def add_state(self, name: str, dtype: torch.dtype, *sizes: int) -> None:
        initial = zeros(self.options.batch, *sizes, dtype=dtype, device=self.model.device)
        self.register_buffer(name, initial, persistent=False)

    def add_cache_and_bans(self) -> None:
        """One call shows their shapes, which no field of a configuration gives for every model."""
        device, found = self.model.device, dict[int, Rows]()
        start = torch.zeros(self.options.batch, 1, dtype=torch.int64, device=device)
        with buffers_on_meta(self) if device.type == "meta" else contextlib.nullcontext():
            vocabulary = self.last_logits(start, start, found).shape[-1]
        self.cache = nn.ModuleDict()
        for layer, rows in found.items():
            pair = [zeros(*t.shape, dtype=t.dtype, device=device) for t in (rows.keys, rows.values)]
            self.cache[str(layer)] = Rows(*pair)

        settings = self.model.generation_config
        always = [*(settings.suppress_tokens or ())]
        at_first = [*always, *(settings.begin_suppress_tokens or ())]
        for name, listed in ("suppressed", always), ("suppressed_at_first", at_first):
            banned = torch.isin(torch.arange(vocabulary), torch.tensor(listed, dtype=torch.int64))
            self.register_buffer(name, banned if listed else None, persistent=False)

    def last_logits(self, tokens: Tensor, positions: Tensor, layers: dict[int, Rows]) -> Tensor:
        cache = Cache(layers, positions, self.options.context, self.windows)
        given = {"attention_mask": cache.mask, "position_ids": positions, "use_cache": True}
        with cache.in_use():
            if self.encoded:
                both = CacheWithEncoder(cache, self.encoded)
                # With its keys and values cached, the encoder's output need only be present.
                unread = self.encoded[0].keys.flatten(2)
                decoder = self.model.get_decoder()
                hidden = decoder(
                    tokens, encoder_hidden_states=unread, past_key_values=both, **given
                )
                return self.model.get_output_embeddings()(hidden[0][:, -1])
            if "logits_to_keep" in inspect.signature(self.model.forward).parameters:
                given["logits_to_keep"] = 1
            return self.model(tokens, past_key_values=cache, **given).logits[:, -1]

    def advance(
        self, tokens: Tensor, positions: Tensor, banned: Tensor | None
    ) -> dict[str, Tensor]:
        """Runs the tokens, and chooses the one that follows the last column."""
        lengths = positions[:, -1] + 1
        fits = (lengths <= self.options.context).all()
        torch._assert_async(fits, "a sequence goes past the end of the cache")
        layers = {int(layer): rows for layer, rows in self.cache.items()}
        logits = self.last_logits(tokens, positions, layers)
        allowed = logits if banned is None else logits.masked_fill(banned, -torch.inf)
        if self.options.greedy:
            chosen = allowed.argmax(-1)
        else:
            chosen = sample(allowed, self.temperature, self.top_k, self.top_p)
        self.tokens[self.sequences(), lengths] = chosen
        self.lengths.copy_(lengths)
        return (
            {"next": chosen, "logits": logits.float()} if self.options.logits else {"next": chosen}
        )

    def sequences(self) -> Tensor:
        return torch.arange(self.options.batch, device=self.lengths.device)


class Prefill(Entry):
    def forward(
        self,
        tokens: Tensor,
        starts: Tensor,
        counts: Tensor,
        temperature: Tensor | None = None,
        top_k: Tensor | None = None,
        top_p: Tensor | None = None,
    ) -> dict[str, Tensor]:
        width = tokens.shape[1]
        # Past its length, a sequence's cache still holds an earlier conversation.
        is_valid = (starts >= 0) & (starts <= self.lengths) & (counts > 0) & (counts <= width)
        torch._assert_async(is_valid.all(), "a start or a count is out of range")
        if temperature is not None and top_k is not None and top_p is not None:
            is_valid = (temperature >= 0) & (top_k >= 0) & (top_p >= 0) & (top_p <= 1)
            torch._assert_async(is_valid.all(), "temperature, top_k or top_p is out of range")
            self.temperature.copy_(temperature)
            self.top_k.copy_(top_k)
            self.top_p.copy_(top_p)

        # Padding repeats the last real token, at that token's position. So it stays within the
        # cache and writes nothing new, and the last column has the logits of every sequence.
        columns = torch.arange(width, device=tokens.device).minimum(counts[:, None] - 1)
        tokens, positions = tokens.gather(1, columns), starts[:, None] + columns
        self.tokens[self.sequences()[:, None], positions] = tokens
        return self.advance(tokens, positions, self.suppressed_at_first)


class Decode(Entry):
    def forward(self) -> dict[str, Tensor]:
        positions = self.lengths[:, None].clone()
        return self.advance(self.tokens.gather(1, positions), positions, self.suppressed)


class Encode(Entry):
    def forward(self, features: Tensor) -> None:
        hidden = self.model.get_encoder()(features.to(self.model.dtype))[0]
        for rows, layer in zip(self.encoded, self.model.get_decoder().layers, strict=True):
            rows.keys.copy_(layer.encoder_attn.k_proj(hidden).view_as(rows.keys))
            rows.values.copy_(layer.encoder_attn.v_proj(hidden).view_as(rows.values))
