"""Weights that --quantize, or torchao, keeps in 8 or 4 bits."""

import pytest
import torch
from harness import write_tensors
from torch import nn


def on_the_grid(rows, columns, bits):
    """A weight that quantization does not change, with a scale of either sign for each group."""
    most = {4: 8, 8: 127}[bits]
    groups = torch.randint(1 - most, most, (rows * columns // 32, 32)).float()
    groups[torch.arange(len(groups)), torch.randint(32, (len(groups),))] = -most
    groups[0] = 0
    scales = torch.tensor([2.0**-9, -(2.0**-8), 2.0**-11])[torch.randint(3, (len(groups), 1))]
    return nn.Parameter((groups * scales).view(rows, columns))


class Tiny(nn.Module):
    """It has a head that is tied to the embedding, and a weight that is stored as GPT-2's are."""

    def __init__(self, bits):
        super().__init__()
        self.embed, self.head = nn.Embedding(45, 96), nn.Linear(96, 45, bias=False)
        self.embed.weight = self.head.weight = on_the_grid(45, 96, 8)
        self.up = nn.Linear(96, 1120)
        self.up.weight = on_the_grid(1120, 96, bits)
        self.down = nn.Parameter(on_the_grid(96, 1120, bits).detach().T.contiguous())

    def forward(self, tokens):
        return self.head(self.up(self.embed(tokens)).relu() @ self.down)


@pytest.mark.parametrize(
    ("bits", "rows", "dtype"),
    [
        (4, 1, torch.bfloat16),
        (8, 3, torch.float16),
        (4, 7, torch.float32),
        (8, 2, torch.float32),
        (4, 20, torch.float32),
        (8, 20, torch.float16),
    ],
    ids=str,
)
def test_weights_on_the_grid_give_the_same_result(export, bits, rows, dtype):
    model = export(Tiny(bits).to(dtype), {"tokens": torch.randint(45, (rows,))})
    model.check("infer", flags=[f"--quantize=int{bits}"])


def test_weights_stay_quantized_in_memory(export):
    model = export(Tiny(4), {"tokens": torch.tensor([3])})

    def parameter_bytes(*flags):
        return model.report(flags=["--quantize=int4", *flags])["memory"]["state"]

    head, layer, bias = 45 * 96, 1120 * 96, 4 * 1120
    assert parameter_bytes() == head * 34 // 32 + 2 * layer * 18 // 32 + bias
    assert parameter_bytes("--quantize-layers=up") == 4 * (head + layer) + layer * 18 // 32 + bias


@pytest.mark.parametrize(("bits", "allowed"), [(8, 0.006), (4, 0.086)])
def test_the_error_of_normal_weights(export, bits, allowed):
    """Rounding to the nearest step, with the largest element at the end, gives 0.0054 and 0.086."""
    layer = nn.Linear(64, 512, bias=False)
    nn.init.normal_(layer.weight)
    restored = export(layer, {"input": torch.eye(64)}).run(flags=[f"--quantize=int{bits}"])[
        "output.0"
    ]
    assert 0 < (restored.T - layer.weight).norm() / layer.weight.norm() < allowed


def test_frozen_weights_stay_quantized_in_backward(export):
    module = Tiny(4).requires_grad_(False)
    module.up.bias.requires_grad_()
    model = export(module, {"tokens": torch.randint(45, (20,))})
    model.check("grad", flags=["--quantize=int4"])
    saved = model.report("grad", flags=["--quantize=int4", *model.tcc.arch_flags])["saved"]
    assert all(20 in value["shape"] for value in saved), "only activations are saved"


def test_torchao_int8_weights_take_the_same_kernel(export):
    quantization = pytest.importorskip("torchao.quantization")
    module = nn.Sequential(nn.Linear(160, 70))
    quantization.quantize_(module, quantization.Int8WeightOnlyConfig())
    model = export(module, {"input": torch.randn(2, 160)})
    torch.testing.assert_close(model.run()["output.0"], module(model.inputs["input"]))
    assert [step["kind"] for step in model.report()["steps"]] == ["matvec"]


def test_what_cannot_be_quantized_is_refused(export, tmp_path):
    model = export(
        nn.Sequential(nn.Linear(64, 40), nn.Linear(40, 8)), {"input": torch.randn(1, 64)}
    )

    def refusal(*flags, mode="infer"):
        return model.run_error(mode, flags=["--quantize=int8", *flags])

    assert "its 40 inputs are not whole groups of 32" in refusal("--quantize-layers=1")
    assert "--quantize-layers=fc matches no linear layer" in refusal("--quantize-layers=fc")
    assert "0.weight, as it is trained" in refusal(mode="grad")
    for weight, cause in (
        (torch.full((40, 64), torch.nan), "an infinity or a NaN"),
        (torch.zeros(64, 40), "shape [64, 40] there and [40, 64] in the model"),
        (torch.zeros(40, 64, dtype=torch.uint8), "needs the weight in floats"),
    ):
        weights = model.module.state_dict() | {"0.weight": weight}
        assert cause in refusal(f"--weights={write_tensors(tmp_path / 'w.safetensors', weights)}")


def test_a_loaded_module_keeps_the_bytes_and_loads_them_again(export, tcc, package, place):
    model = export(Tiny(4), {"tokens": torch.tensor([3, 44])})
    library, tokens = model.path.with_suffix(".so"), model.inputs["tokens"].to(place)
    tcc(model.path, "-o", library, "--quantize=int4", *tcc.arch_flags)
    loaded = package.load(library, device=tcc.device)
    assert (loaded.up.weight.dtype, loaded.up.weight.shape) == (torch.uint8, (1120 * 54,))
    torch.testing.assert_close(loaded(tokens).cpu(), model.module(**model.inputs))

    saved = write_tensors(library.with_suffix(".safetensors"), loaded.state_dict())
    assert torch.equal(package.load(library, saved, device=tcc.device)(tokens), loaded(tokens))
