"""Generates text with a library that was compiled from an export."""

import importlib
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..errors import Error
from ..module import load
from ..weights import File

Prompt: TypeAlias = str | Sequence[int]
#: How many tokens a GPU is given before the host waits, to look for stop tokens.
QUEUED_TOKENS = 16


class Generator:
    """`options` go to tcc.load, and `module` is what that returns."""

    def __init__(self, library: File, folder: File, **options: Any) -> None:
        folder = Path(folder)
        description = json.loads((folder / "text.json").read_text())
        self.context: int = description["context"]
        self.batch: int = description["batch"]
        self.greedy: bool = description["greedy"]
        self.stop_tokens: list[int] = description["stop_tokens"]
        self.chat: dict[str, str] | None = description["chat"]
        self.has_encoder = (folder / "encode.pt2").exists()
        self.tokenizer = None
        if (folder / "tokenizer.json").exists():
            tokenizers = importlib.import_module("tokenizers")  # Only text needs it.
            self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            self.tokenizer.no_padding()
            self.tokenizer.no_truncation()
        names = ["prefill.pt2", "decode.pt2", *["encode.pt2"] * self.has_encoder, "weights"]
        options.setdefault("weights", [folder / name for name in names])
        options.setdefault("check", False)
        self.module = load(library, **options)

    def generate(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int | None = None,
        *,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        chat: bool = False,
        features: Tensor | None = None,
    ) -> list[Prompt]:
        """What follows each prompt, up to its stop token: text for text, and ids for ids.

        Without `max_new_tokens`, it may go on to the end of the cache. With `chat`, each prompt is
        a user's first message. `features` has the encoder's input for each prompt.
        """
        if isinstance(prompts, str):
            raise Error("`prompts` must be a list, even of one prompt")
        if self.greedy and temperature != 0:
            raise Error("the model was exported with --greedy, so it takes no temperature")
        if self.has_encoder != (features is not None):
            raise Error("a model with an encoder needs `features`, and no other takes them")
        if features is not None and len(features) != len(prompts):
            raise Error(f"there are {len(prompts)} prompts, but features for {len(features)}")
        rows = [self._ids_of(prompt, chat) for prompt in prompts]
        longest = max(map(len, rows), default=0)
        room = self.context + 1 - longest  # The last token needs no place in the cache.
        count = max(room, 1) if max_new_tokens is None else max_new_tokens
        if count < 1:
            raise Error("max_new_tokens must be at least 1")
        if count > room:
            raise Error(
                f"a prompt of {longest} tokens and {count} new ones go past the end of the cache, "
                f"which has {self.context} positions; export with a larger --context"
            )

        settings = [] if self.greedy else [float(temperature), int(top_k), float(top_p)]
        answers: list[Prompt] = []
        for first in range(0, len(rows), self.batch):
            # The last prompt fills up the last batch.
            chosen = [min(first + place, len(rows) - 1) for place in range(self.batch)]
            if features is not None:
                self.module.encode(features[chosen].to(self.module.tokens.device, torch.float32))
            batch = [rows[index] for index in chosen]
            self._prefill(batch, settings)
            answers += self._decode(batch[: len(rows) - first], count)
        return [
            self.tokenizer.decode(ids) if self.tokenizer and isinstance(prompt, str) else ids
            for prompt, ids in zip(prompts, answers, strict=True)
        ]

    def _ids_of(self, prompt: Prompt, chat: bool) -> list[int]:
        if chat:
            if self.chat is None or not isinstance(prompt, str):
                raise Error("`chat` needs prompts that are text, and a model with a chat template")
            prompt = self.chat["first"] + prompt + self.chat["after"]
        if isinstance(prompt, str):
            if self.tokenizer is None:
                raise Error("the export has no tokenizer.json, so prompts must be lists of ids")
            # A template, and a prompt for Whisper, spell out their special tokens.
            is_plain = not chat and not self.has_encoder
            prompt = self.tokenizer.encode(prompt, add_special_tokens=is_plain).ids
        if len(prompt) == 0:
            raise Error("a prompt is empty")
        return [int(token) for token in prompt]

    def _prefill(self, rows: list[list[int]], settings: list[float]) -> None:
        counts = [len(row) for row in rows]
        padded = [row + [0] * (max(counts) - len(row)) for row in rows]
        inputs = [torch.tensor(values) for values in (padded, [0] * self.batch, counts)]
        for value in settings:
            dtype = torch.float32 if isinstance(value, float) else torch.int64
            inputs.append(torch.full([self.batch], value, dtype=dtype))
        self.module.prefill(*(tensor.to(self.module.tokens.device) for tensor in inputs))

    def _decode(self, rows: list[list[int]], count: int) -> list[list[int]]:
        made, queued = 1, QUEUED_TOKENS if self.module.tokens.is_cuda else 1
        while True:
            self.module.check()
            answers = []
            for row, tokens in zip(rows, self.module.tokens, strict=False):
                new = tokens[len(row) : len(row) + made].tolist()
                answers.append([*itertools.takewhile(lambda t: t not in self.stop_tokens, new)])
            if made == count or all(len(answer) < made for answer in answers):
                return answers
            for _ in range(min(queued, count - made)):
                self.module.decode()
                made += 1
