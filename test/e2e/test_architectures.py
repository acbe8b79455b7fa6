"""Vision, speech and diffusion models give PyTorch's outputs and gradients."""

import architectures
import pytest

QUICK = {"torchvision-mobilenet_v3"}


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in architectures.ALL],
)
def test_architecture(export, name):
    export(*architectures.ALL[name]()).check("grad")
