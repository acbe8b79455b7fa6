#!/usr/bin/env python3
"""Measures what quantizing costs: a model's perplexity on the CPU target, beside Transformers'."""

import argparse
import hashlib
import math
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from compiled_model import CompiledModel
from contenders import run_compiler
from location import TCC
from tables import table
from text_models import SMOL
from text_tcc import quantize_flags
from torch import Tensor, nn

#: The Free Software Foundation's text, which Debian and its relatives install.
TEXT = Path("/usr/share/common-licenses/GPL-3")
WINDOW = 512


class WindowLoss(nn.Module):
    """The mean loss of a window's tokens, each predicted from those before it in the window."""

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.model(tokens, use_cache=False).logits
        return nn.functional.cross_entropy(logits[0, :-1].float(), tokens[0, 1:])


def windows_of(text: str, name: str) -> Tensor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    return torch.tensor(tokens[: len(tokens) // WINDOW * WINDOW]).view(-1, 1, WINDOW)


def perplexity(losses: Sequence[Tensor]) -> float:
    return math.exp(torch.stack(losses).double().mean())


def with_transformers(name: str, windows: Tensor) -> float:
    loss = WindowLoss(name, torch.float32)
    with torch.no_grad():
        return perplexity([loss(window) for window in windows])


def with_tcc(compiler: Path, file: Path, bits: int, windows: Tensor) -> float:
    library, losses = file.with_name(f"loss_{bits}.so"), []
    flags = ["--mode=infer", "--arch=cpu", *quantize_flags(bits)]
    run_compiler([str(compiler), str(file), *flags, "-o", str(library)])
    with CompiledModel(library, file, "cpu") as model:
        for window in windows:
            model.upload({"tokens": window}, output_gradient=torch.empty(0))
            model()
            losses.append(model.download("output", like=torch.zeros(())))
    return perplexity(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default=SMOL, help="a name or folder; default: %(default)s")
    add("--text", type=Path, default=TEXT, metavar="FILE", help="default: %(default)s")
    add("--windows", type=int, default=16, help=f"the most windows of {WINDOW} tokens to use")
    add("--bits", type=int, choices=(16, 8, 4), nargs="+", default=(16, 8, 4))
    add("--tcc", type=Path, default=TCC)
    args = parser.parse_args()
    if args.windows < 1:
        parser.error("--windows must be at least 1")
    if not args.text.is_file():
        parser.error(f"there is no {args.text}; give another --text")
    if not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")
    text = args.text.read_bytes()
    windows = windows_of(text.decode(errors="replace"), args.model)[: args.windows]
    if not len(windows):
        parser.error(f"{args.text} has fewer than {WINDOW} tokens")

    expected = with_transformers(args.model, windows)
    rows = [["Transformers", "f32", f"{expected:.3f}", ""]]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "loss.pt2")
        loss = WindowLoss(args.model, torch.bfloat16).eval()
        torch.export.save(torch.export.export(loss, (windows[0].clone(),)), file)
        for bits in args.bits:
            kind = "bf16" if bits == 16 else f"int{bits}"
            print("measuring", kind, file=sys.stderr)
            found = with_tcc(args.tcc.absolute(), file, bits, windows)
            rows.append(["tcc", kind, f"{found:.3f}", f"{found / expected - 1:+.1%}"])
    print(table(["Computed by", "Weights", "Perplexity", "Change"], rows))
    digest = hashlib.sha256(text).hexdigest()[:12]
    print(f"\n{args.model} on the first {windows.numel():,} tokens of {args.text} ({digest}).")


if __name__ == "__main__":
    main()
