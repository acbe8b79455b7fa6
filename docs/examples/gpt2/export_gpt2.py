"""Exports GPT-2 with its loss as gpt2.pt2, and writes a text file's tokens to tokens.bin."""

import argparse
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def export(
    text: Path, folder: Path, name: str, batch: int, length: int, bf16: bool, dropout: bool
) -> None:
    tokens = AutoTokenizer.from_pretrained(name)(text.read_text("utf-8"), verbose=False).input_ids
    if len(tokens) < batch * length:
        raise ValueError(f"{text} has {len(tokens)} tokens, and a batch takes {batch * length}")

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if length > (limit := model.config.max_position_embeddings):
        raise ValueError(f"--length is {length}, and {name} takes at most {limit} tokens")
    # Two tensors: export would take one that is passed twice for a single input.
    input_ids, labels = (torch.zeros(batch, length, dtype=torch.int64) for _ in range(2))
    inputs = {"input_ids": input_ids, "labels": labels, "use_cache": False}
    # Under autocast the weights stay in float32, where small updates are not rounded away.
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        program = torch.export.export(model.train(dropout), (), inputs)

    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, folder / "gpt2.pt2")
    torch.tensor(tokens, dtype=torch.int64).numpy().tofile(folder / "tokens.bin")
    print(f"{len(tokens)} tokens, in steps of {batch} x {length}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="in UTF-8")
    parser.add_argument("folder", type=Path, help="for gpt2.pt2 and tokens.bin")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--batch", type=int, default=4, help="sequences in a step (default: 4)")
    parser.add_argument("--length", type=int, default=64, help="tokens in each (default: 64)")
    parser.add_argument("--bf16", action="store_true", help="products and attention in bfloat16")
    parser.add_argument("--no-dropout", action="store_false", dest="dropout", help="turn it off")
    args = parser.parse_args(arguments)
    if args.batch < 1 or args.length < 2:
        parser.error("--batch must be at least 1, and --length at least 2")
    try:
        export(args.text, args.folder, args.model, args.batch, args.length, args.bf16, args.dropout)
    except UnicodeDecodeError as error:
        sys.exit(f"error: {args.text} is not UTF-8: {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
