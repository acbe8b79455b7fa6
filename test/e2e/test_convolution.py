"""Convolutions through cuDNN, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from harness import leaf
from torch import nn
from torch.export import Dim


def variety(x, w, t, b):
    """Takes [2, 4, 5, 6, 7], [6, 2, 2, 3, 2], [4, 3, 2, 3, 2] and [6]."""
    image, line = x[:, :, 1], x[:, :, 0, 2]
    return (
        F.conv1d(line, w[:, :, 0, :, 1], b, stride=2, padding=4, groups=2),
        F.conv1d(line[0], w[:, :, 0, 0], None, padding="same", dilation=3, groups=2),
        F.conv2d(image, w[:, :, 0], b, (2, 3), (1, 0), (1, 2), 2),
        F.conv2d(image, t[:, :1, 0], padding="valid", groups=4),
        F.conv3d(x, w, b, (1, 2, 2), 1, groups=2),
        F.conv_transpose1d(line, t[:, :, 0, 0], b, 1, 1, output_padding=2, groups=2, dilation=3),
        F.conv_transpose2d(image[1], t[:, :, 1], None, (2, 3), (1, 0), (1, 2)),
        F.conv_transpose3d(x, t, b, 2, groups=2),
    )


def operands(dtype):
    shapes = {"x": (2, 4, 5, 6, 7), "w": (6, 2, 2, 3, 2), "t": (4, 3, 2, 3, 2), "b": (6,)}
    return {name: leaf(*shape, dtype=dtype) for name, shape in shapes.items()}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("dtype", "decompose"),
    [
        (torch.float32, False),
        pytest.param(torch.bfloat16, False, marks=pytest.mark.slow),
        pytest.param(torch.float16, True, marks=pytest.mark.slow),
        pytest.param(torch.float64, True, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_every_kind(export, dtype, decompose):
    export(variety, operands(dtype), decompose=decompose).check()


def test_backward_operator_and_halved_batches(export):
    def backward(g, x, w):
        op = torch.ops.aten.convolution_backward
        window = ([2], [1], [1])
        return (
            *op(g, x, w, [6], *window, False, [0], 2, [True, True, True]),
            op(x, g, w, None, *window, True, [0], 2, [True, False, False])[0],
            op(x, g, w, None, *window, True, [0], 2, [False, True, False])[1],
        )

    inputs = {"g": torch.randn(3, 6, 4), "x": torch.randn(3, 4, 7), "w": torch.randn(6, 2, 3)}
    model = export(backward, inputs)
    model.check(env={"TCC_SIM_NO_EPILOGUES": 1}, device="sim")


def test_dynamic_sizes(export):
    def down_and_up(x, w):
        return F.conv_transpose2d(F.conv2d(x, w, None, 2, 1).tanh(), w, None, 2, 1)

    w = leaf(4, 3, 3, 3)
    sizes = {"x": {0: Dim("n", min=0, max=8), 2: Dim.AUTO, 3: Dim.AUTO}, "w": None}
    model = export(down_and_up, {"x": leaf(2, 3, 8, 9), "w": w}, dynamic=sizes)
    for shape in [(1, 3, 71, 66), (0, 3, 7, 7)]:
        model.check(inputs={"x": leaf(*shape), "w": w})


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(32, 32, 3, padding=1, bias=i != 1) for i in range(3))

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            x = self.layers[0](x).tanh()
            y = self.layers[1](x).float()
            y = (y - y.mean((0, 2, 3), keepdim=True)) / y.std((0, 2, 3), keepdim=True)
            return self.layers[2](x + y.tanh())


def test_channels_stay_last_under_autocast(export):
    model = export(Residual(), {"x": torch.randn(2, 32, 8, 8)})
    model.check(precision=torch.bfloat16)
    report = model.report("grad")
    calls = [step for step in report["steps"] if step["kind"] == "convolution"]
    assert all(call["channels_last"] and call["dtype"] == "bf16" for call in calls)
    assert len(calls) == report["library_calls"] == 8
    assert report["matmul_flops"] == 8 * 2 * (2 * 32 * 8 * 8) * (32 * 3 * 3)
    # Only the last bias's gradient, which sums the caller's tensor, is in PyTorch's order.
    lines = model.emit("prim", "grad").splitlines()
    work = [line for line in lines if "prim.reduce" in line or "prim.tanh" in line]
    assert len(work) > 5
    assert sum("[2, 32, 8, 8]" in line for line in work) == 1


def test_channels_stay_last_with_tf32(export):
    layers = nn.Sequential(nn.Conv2d(3, 32, 3), nn.Tanh(), nn.ConvTranspose2d(32, 8, 2, 2))
    model = export(layers, {"input": leaf(2, 3, 9, 8)})
    model.check(flags=["--tf32"], precision=torch.float16)  # It has as many bits as TF32.
    for flags, is_last in [([], False), (["--tf32"], True)]:
        steps = model.report("grad", flags=["--arch=sm_80", *flags])["steps"]
        assert [s["channels_last"] for s in steps if s["kind"] == "convolution"] == [is_last] * 6
    lines = model.emit("prim", flags=["--tf32"]).splitlines()
    assert all("[2, 7, 6, 32]" in line for line in lines if "prim.tanh" in line)


@pytest.mark.slow
def test_tf32_is_opt_in(export):
    model = export(
        lambda x, w: F.conv1d(x, w),
        {"x": torch.full((1, 1, 4), 1 + 2**-20), "w": torch.ones(1, 1, 1)},
    )
    assert model.run(device="sim")["output.0"].eq(1 + 2**-20).all()
    assert model.run(device="sim", flags=["--tf32"])["output.0"].eq(1).all()
