"""Fine-tunes a Hugging Face chat model on a JSONL file with LoRA, and saves the adapter."""

import argparse
import math
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import tcc
import torch
from compiling import DEVICE, compile_library
from conversations import IGNORED, Batch, Document, pack, read_documents
from huggingface_hub import snapshot_download
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import tqdm
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

#: Each is a step, and a loss.
Curve = dict[int, float]


class LossOf(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, position_ids: Tensor, labels: Tensor) -> Tensor:
        inputs = {"input_ids": input_ids, "position_ids": position_ids, "labels": labels}
        return self.model(**inputs, use_cache=False).loss


def build(args: argparse.Namespace, base: Path, example: Batch) -> Any:
    """PyTorch never holds the base's weights: tcc reads them from their folder."""
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=args.rank, lora_alpha=2 * args.rank, target_modules="all-linear"
    )
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(base), dtype=dtype)
        model.name_or_path = str(base.resolve()) if Path(args.model).is_dir() else args.model
        module = LossOf(peft.get_peft_model(model, config))
    step = tcc.export(module.train(), example, args.folder / "step.pt2")
    evaluate = tcc.export(module.eval(), example, args.folder / "evaluate.pt2")

    flags = ["--mode=train", "--weight-decay=0", "--clip-norm=1"]
    flags += [f"--quantize={args.quantize}"] if args.quantize else []
    flags += [f"--memory-budget={args.memory_budget}"] if args.memory_budget else []
    library = args.folder / "finetune.so"
    compile_library(library, f"step={step}", f"evaluate={evaluate}", *flags)
    return tcc.load(library, [step, evaluate, base], device=DEVICE)


def on_device(batch: Batch) -> Batch:
    return {name: tensor.to(DEVICE) for name, tensor in batch.items()}


def mean_loss(module: Any, batches: Sequence[Batch]) -> float:
    """For each token of an answer."""
    counts = [int((batch["labels"] != IGNORED).sum()) for batch in batches]
    losses = [float(module.evaluate(**on_device(batch))) for batch in batches]
    return sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)


def learning_rate(step: int, steps: int, peak: float) -> float:
    """It rises for a tenth of the steps, and then falls along a cosine."""
    return peak * min(1, 10 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2


def draw_curves(training: Curve, held_out: Curve, path: Path) -> None:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.plot(list(training), list(training.values()), label="training")
    axes.plot(list(held_out), list(held_out.values()), "o-", label="held out")
    axes.set(xlabel="step", ylabel="loss")
    axes.legend()
    figure.savefig(path)


def train(
    args: argparse.Namespace, module: Any, documents: list[Document], held_out: Sequence[Batch]
) -> None:
    epochs = [
        pack(random.sample(documents, len(documents)), args.batch, args.length)
        for _ in range(args.epochs)
    ]
    losses: Curve = {}
    held_out_losses = {0: mean_loss(module, held_out)}
    print(f"held-out loss before training: {held_out_losses[0]:.4f}")
    with tqdm(total=sum(map(len, epochs)), unit="step") as bar:
        for number, batches in enumerate(epochs, 1):
            for batch in batches:
                module.set_hyperparameter("lr", learning_rate(len(losses), bar.total, args.lr))
                loss = losses[len(losses) + 1] = float(module.step(**on_device(batch)))
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                bar.update()
            loss = held_out_losses[len(losses)] = mean_loss(module, held_out)
            bar.write(f"held-out loss after epoch {number}: {loss:.4f}")
            module.save_adapter(args.folder / "adapter")
            draw_curves(losses, held_out_losses, args.folder / "loss.png")
    if skipped := module.skipped_steps():
        print(f"{skipped} steps were skipped, because their loss or gradients were not finite")
    print(f"wrote {args.folder / 'adapter'} and {args.folder / 'loss.png'}")


def finetune(args: argparse.Namespace) -> None:
    if (args.folder / "adapter").exists():
        raise ValueError(f"{args.folder / 'adapter'} exists; remove it, or name another folder")
    random.seed(args.seed)
    torch.manual_seed(args.seed)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    if not tokenizer.chat_template:
        raise ValueError(f"{args.model} has no chat template; choose an instruction-tuned model")
    documents = read_documents(args.data, tokenizer, args.length)
    if len(documents) < 2:
        raise ValueError(f"{args.data} needs a conversation to train on, and one to hold out")
    random.shuffle(documents)
    kept = max(1, len(documents) // 10)
    held_out = pack(documents[:kept], args.batch, args.length)
    print(f"{len(documents) - kept} conversations to train on, and {kept} held out")

    base = Path(args.model)
    if not base.is_dir():
        base = Path(snapshot_download(args.model, allow_patterns=["*.json", "*.safetensors"]))
    args.folder.mkdir(parents=True, exist_ok=True)
    train(args, build(args, base, held_out[0]), documents[kept:], held_out)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help='a line for each conversation: {"messages": [...]}')
    add("folder", type=Path, help="for the adapter, the loss curve and the compiled step")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    add("--epochs", type=int, default=3, help="passes over the data (default: 3)")
    add("--batch", type=int, default=1, help="rows in a step (default: 1)")
    add("--length", type=int, default=256, help="tokens in a row (default: 256)")
    add("--rank", type=int, default=16, help="of the adapter (default: 16)")
    add("--lr", type=float, default=1e-3, help="the peak learning rate (default: 0.001)")
    add("--quantize", choices=["int8", "int4"], help="keep the base in 8 or 4 bits")
    add("--memory-budget", help="such as 7GiB, or min")
    add("--seed", type=int, default=0, help="for the adapter and the order of the data")
    args = parser.parse_args(arguments)
    if min(args.epochs, args.batch, args.length, args.rank) < 1 or not 0 < args.lr < math.inf:
        parser.error("--epochs, --batch, --length, --rank and --lr must be positive")
    try:
        finetune(args)
    except (OSError, ValueError, tcc.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
