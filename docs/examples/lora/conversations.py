"""Reads conversations from a JSONL file, and packs them into batches."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

IGNORED = -100
Batch = dict[str, Tensor]


@dataclass
class Document:
    tokens: list[int]
    #: The tokens of the assistant's answers, and IGNORED for the rest.
    labels: list[int]


def messages_in(line: str) -> list[dict[str, str]]:
    record = json.loads(line)
    messages = record.get("messages") if isinstance(record, dict) else None
    if not isinstance(messages, list):
        raise ValueError('it is not an object with a list of "messages"')
    for message in messages:
        fields = message if isinstance(message, dict) else {}
        if not all(isinstance(fields.get(key), str) for key in ("role", "content")):
            raise ValueError('each message needs a "role" and a "content", both strings')
    if not any(message["role"] == "assistant" for message in messages[1:]):
        raise ValueError("it has no answer from the assistant to learn")
    return messages


def tokenize(messages: list[dict[str, str]], tokenizer: Any) -> Document:
    def render(count: int, asks: bool = False) -> str:
        part = messages[:count]
        return str(tokenizer.apply_chat_template(part, tokenize=False, add_generation_prompt=asks))

    text, answers = render(len(messages)), []
    for turn in range(1, len(messages)):
        if messages[turn]["role"] == "assistant":
            before, through = render(turn, asks=True), render(turn + 1)
            if not (through.startswith(before) and text.startswith(through)):
                raise ValueError("the chat template rewrites its earlier turns")
            answers.append(range(len(before), len(through)))
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    labels = [
        token if any(end - 1 in answer for answer in answers) else IGNORED
        for token, (_, end) in zip(encoded.input_ids, encoded.offset_mapping, strict=True)
    ]
    # Nothing in its own document predicts the first token.
    return Document(encoded.input_ids, [IGNORED, *labels[1:]])


def read_documents(path: Path, tokenizer: Any, length: int) -> list[Document]:
    documents = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            documents.append(tokenize(messages_in(line.decode("utf-8-sig")), tokenizer))
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
        if (count := len(documents[-1].tokens)) > length:
            raise ValueError(f"{path}:{number}: it has {count} tokens, and --length is {length}")
    return documents


def pack(documents: Sequence[Document], batch: int, length: int) -> list[Batch]:
    """Positions start again at each document, so attention stays within it."""
    rows: list[list[Document]] = []
    room = 0
    for document in documents:
        if len(document.tokens) > room:
            rows.append([])
            room = length
        rows[-1].append(document)
        room -= len(document.tokens)

    shape = -(-len(rows) // batch) * batch, length
    tokens, positions = torch.zeros(2, *shape, dtype=torch.int64)
    labels = torch.full(shape, IGNORED)
    for row, members in enumerate(rows):
        start = 0
        for document in members:
            end = start + len(document.tokens)
            tokens[row, start:end] = torch.tensor(document.tokens)
            labels[row, start:end] = torch.tensor(document.labels)
            positions[row, start:end] = torch.arange(end - start)
            start = end
    whole = {"input_ids": tokens, "position_ids": positions, "labels": labels}
    return [
        {name: tensor[first : first + batch] for name, tensor in whole.items()}
        for first in range(0, len(tokens), batch)
    ]
