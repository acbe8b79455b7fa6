"""Generates text with Transformers, in a loop that does less for each token than `generate`."""

from typing import Any

import torch
import transformers
from text_turns import Generator
from torch import Tensor


class Eager(Generator):
    """With a cache that grows."""

    def __init__(self, model: Any) -> None:
        self.model, self.vocabulary = model, model.config.vocab_size
        self.weight_bytes = sum(weight.nbytes for weight in model.parameters())
        self.cache: Any = None
        self.tokens = self.logits = torch.empty(0)

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(tokens, past_key_values=self.cache, use_cache=True, logits_to_keep=1)
        return output.logits.argmax(-1), output.logits

    def restart(self, prompt: Tensor) -> None:
        self.cache = transformers.DynamicCache(config=self.model.config)
        self.tokens = prompt.to(self.model.device)

    def prefill(self) -> None:
        with torch.no_grad():
            self.tokens, self.logits = self.step(self.tokens)

    def decode(self) -> None:
        self.prefill()

    def latest(self) -> tuple[int, Tensor]:
        return int(self.tokens), self.logits.flatten().to("cpu", torch.float32, copy=True)


class Compiled(Eager):
    """With a static cache. As in `generate`, only the decoding step is compiled."""

    def __init__(self, model: Any, context: int) -> None:
        super().__init__(model)
        self.cache = transformers.StaticCache(config=model.config, max_cache_len=context)
        self.compiled_step = torch.compile(
            self.step, mode="reduce-overhead", fullgraph=True, dynamic=False
        )

    def restart(self, prompt: Tensor) -> None:
        self.cache.reset()
        self.tokens = prompt.to(self.model.device)

    def decode(self) -> None:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.no_grad():
            tokens, self.logits = self.compiled_step(self.tokens)
        self.tokens = tokens.clone()  # The graph's next launch overwrites its outputs.
