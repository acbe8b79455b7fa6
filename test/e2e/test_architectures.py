"""Vision, speech and diffusion models give PyTorch's outputs and gradients."""

import architectures
import pytest
import torch
from any_size import Library, all_dimensions

QUICK = {"torchvision-mobilenet_v3"}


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


#: The input whose sizes vary, and another shape for it. In a large one, some ReLU's argument is
#: within a rounding of zero, where the gradient jumps.
RESIZED = {
    "torchvision-resnet": ("x", (3, 3, 43, 57)),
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
    library.check(inputs | {key: torch.randn(shape)})
