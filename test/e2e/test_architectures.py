"""Vision, speech and diffusion models give PyTorch's outputs and gradients."""

import copy
import random

import architectures
import pytest
import torch
import torch.nn.functional as F
from any_size import Library, all_dimensions
from torch.overrides import TorchFunctionMode

QUICK = {"torchvision-mobilenet_v3", *random.Random(0).sample(sorted(architectures.ALL), 7)}


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in architectures.ALL],
)
def test_architecture(export, name):
    export(*architectures.ALL[name]()).check("grad")


@pytest.mark.slow
@pytest.mark.parametrize("name", architectures.ALL)
def test_decomposed_architecture(export, name):
    export(*architectures.ALL[name](), decompose=True).check("grad")


class NearestKink(TorchFunctionMode):
    """How close the argument of any ReLU comes to zero, as a share of that argument's scale."""

    distance = 1.0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function is F.relu:
            x = arguments[0].detach()
            self.distance = min(self.distance, x[x != 0].abs().min() / x.square().mean().sqrt())
        return function(*arguments, **(keywords or {}))


def draw_clear_of_kinks(module, inputs, key, shape):
    """Within a rounding of a kink, either slope is right, so no comparison could hold."""
    for _ in range(100):
        drawn = inputs | {key: torch.randn(shape)}
        with NearestKink() as nearest:
            copy.deepcopy(module)(**drawn)
        if nearest.distance > 4e-6:
            return drawn
    raise AssertionError("every draw came close to a kink")


#: The input whose sizes vary, and another shape for it.
RESIZED = {
    "torchvision-resnet": ("x", (3, 3, 75, 97)),
    "torchvision-deeplab": ("input", (3, 3, 13, 18)),
    "torchvision-squeezenet": ("x", (1, 3, 61, 50)),
    "transformers-wav2vec2": ("input_values", (1, 333)),
    "diffusers-unet": ("sample", (4, 3, 12, 6)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESIZED)
def test_architecture_takes_other_sizes(export, name):
    module, inputs = architectures.ALL[name]()
    key, shape = RESIZED[name]
    library = Library(export(module, inputs, dynamic=all_dimensions(inputs)))
    library.check(draw_clear_of_kinks(module, inputs, key, shape))
