"""Writes quantizer.pt2, and PyTorch's results for it in expected.txt."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


@torch.library.custom_op("demo::quantize", mutates_args=())
def quantize(x: Tensor, step: float) -> Tensor:
    """Rounds to a multiple of `step` in [-1, 1]. Inside that range its slope counts as 1."""
    return (x.clamp(-1, 1) / step).round() * step


def keep_input(ctx: Any, inputs: tuple[Tensor, float], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])


def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
    return gradient * (ctx.saved_tensors[0].abs() <= 1), None


quantize.register_fake(lambda x, step: torch.empty_like(x))
quantize.register_autograd(backward, setup_context=keep_input)


class Quantizer(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return quantize(2 * x, 0.25).square().sum()


def main() -> None:
    here = Path(__file__).parent
    x = torch.tensor([-0.9, -0.2, 0.1, 0.4], requires_grad=True)  # As in main.c.

    program = torch.export.export(Quantizer(), (x,))
    # The file is published, so its stack traces keep file names and lose this machine's folders.
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/', 'File "', trace)
    torch.export.save(program, here / "quantizer.pt2")

    loss = Quantizer()(x)
    (gradient,) = torch.autograd.grad(loss, x)
    slopes = " ".join(f"{abs(slope) and slope:g}" for slope in gradient.tolist())
    (here / "expected.txt").write_text(f"loss: {loss:g}\ngradient: {slopes}\n")


if __name__ == "__main__":
    main()
