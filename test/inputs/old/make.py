"""Writes this folder's files for one old release. Run it here, with PyTorch 2.4 and with 2.7."""

import re
import zipfile

import torch
from safetensors.torch import save_file

# Compiled under a bare name, because a file records the path of its source.
SOURCE = """
class Quirks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(4, 4, bias=False)
        self.second = torch.nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.first.weight.note = {1, 2.5}
        self.register_buffer("table", torch.arange(8.0).bfloat16()[4:])
        self.table.note = "an attribute"
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        self.calls.add_(1)
        y = self.second(self.first(x).tanh())
        with torch.no_grad():
            scale = y.abs().amax() + self.table.float()
        window = (x * 2)[1:, 1:].as_strided((2, 2), (4, 1))
        return (y * scale).masked_fill(x > 9, float("-inf")).sum() + window.square().sum()
"""


def drop_folders(path: str) -> None:
    """Compresses the file, and takes PyTorch's own folder out of its stack traces."""
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for entry, data in entries.items():
            archive.writestr(entry, re.sub(rb'[^"]*/site-packages/', b"", data))


def main() -> None:
    names = {"torch": torch, "__name__": __name__}
    exec(compile(SOURCE, "model.py", "exec"), names)
    stem = "torch-" + ".".join(torch.__version__.split(".")[:2])
    torch.manual_seed(0)
    model, x = names["Quirks"](), torch.randn(3, 4, requires_grad=True)
    torch.export.save(torch.export.export(model, (x,), strict=False), f"{stem}.pt2")
    drop_folders(f"{stem}.pt2")

    model.calls.zero_()
    loss = model(x)
    loss.backward()
    expected = {"output.0": loss, "state.calls": model.calls, "grad.input.x": x.grad}
    for name in ("first", "second"):
        expected[f"grad.state.{name}.weight"] = model.first.weight.grad.clone()
    save_file({"x": x}, f"{stem}.inputs.safetensors")
    save_file(expected, f"{stem}.expected.safetensors")


if __name__ == "__main__":
    main()
