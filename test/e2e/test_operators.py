"""Each ATen operator gives eager PyTorch's values and gradients."""

import re

import operator_samples as samples
import pytest
import torch
import torch.nn.functional as F
from harness import leaf
from torch import nn

NAMES = {
    "torch": torch,
    "F": F,
    "aten": torch.ops.aten,
    "attend": F.scaled_dot_product_attention,
    "INF": torch.inf,
}


class Samples(nn.Module):
    """Many lines in one program, to share a compile. Line 7 has its own `x`, the input `x_7`."""

    def __init__(self, text, dtype, operands=samples.operands):
        super().__init__()
        self.lines = [line.strip() for line in text.strip().splitlines()]
        self.inputs = {
            f"{name}_{number}": tensor
            for name, tensor in operands(dtype).items()
            for number, line in enumerate(self.lines)
            if re.search(rf"(?<![.\w]){name}\b", line)
        }

    def evaluate(self, number, inputs):
        suffix = f"_{number}"
        own = {name.removesuffix(suffix): t for name, t in inputs.items() if name.endswith(suffix)}
        return eval(f"[{self.lines[number]}\n]", NAMES | own)

    def forward(self, **inputs):
        return [self.evaluate(number, inputs) for number in range(len(self.lines))]

    def explain(self, message):
        """Adds to each fault the line that it belongs to."""
        places = {
            f"grad.input.{name}": self.lines[int(name.rpartition("_")[2])] for name in self.inputs
        }
        outputs = [
            f"item {item} of {line}"
            for line, results in zip(self.lines, self(**self.inputs), strict=True)
            for item in range(len(results))
        ]
        places |= {f"output.{index}": place for index, place in enumerate(outputs)}
        return re.sub(r"(?m)^  (\S+): .*", lambda m: f"{m[0]}\n    {places.get(m[1], '')}", message)


def check_samples(
    export, text, dtype=torch.float32, decompose=False, operands=samples.operands, **options
):
    module = Samples(text, dtype, operands)
    try:
        export(module, module.inputs, decompose=decompose).check(**options)
    except AssertionError as error:
        raise AssertionError(module.explain(str(error))) from None


#: Families whose other types always run: those that accumulate, or that hold constants of a type.
QUICK = {
    torch.bfloat16: {"products", "attention", "norms", "losses"},
    torch.float16: {"activations"},
    torch.float64: {"maths"},
}


def float_cases():
    for family in samples.FLOATS:
        yield pytest.param(family, torch.float32)
        for dtype, quick in QUICK.items():
            yield pytest.param(family, dtype, marks=() if family in quick else pytest.mark.slow)


@pytest.mark.parametrize(("family", "dtype"), list(float_cases()), ids=str)
def test_values_and_gradients(export, family, dtype):
    check_samples(export, samples.FLOATS[family], dtype)


@pytest.mark.parametrize("family", samples.EXACT)
def test_exact_values(export, family):
    check_samples(export, samples.EXACT[family], mode="infer", exact=True)


def test_decomposed_forms(export):
    check_samples(export, samples.DECOMPOSED, decompose=True)


@pytest.mark.parametrize("decompose", [False, True], ids=["default", "decomposed"])
def test_norms_update_their_running_statistics(export, decompose):
    module = nn.Sequential(
        nn.BatchNorm2d(3, momentum=0.3), nn.Tanh(), nn.InstanceNorm2d(3, track_running_stats=True)
    )
    export(module, {"input": leaf(4, 3, 2, 5)}, decompose=decompose).check()


def test_distributions(export):
    def draw(ones):
        def fresh():
            return torch.empty_like(ones)

        # Each has a mean and a variance.
        return {
            (0.5, 1 / 12): [torch.rand(ones.shape), torch.rand_like(ones, dtype=torch.float64)],
            (1, 3): [fresh().uniform_(-2, 4), F.dropout(ones, 0.75), F.dropout1d(ones, 0.75)],
            (0, 1): [torch.randn(ones.shape), torch.randn_like(ones, dtype=torch.float16)],
            (3, 4): [fresh().normal_(3, 2)],
            (0.25, 3 / 16): [fresh().bernoulli_(0.25), (ones / 4).bernoulli()],
            (2, 2): [torch.randint(5, ones.shape)],
            (-2, 2 / 3): [torch.randint(-3, 0, ones.shape)],
        }

    def program(ones):
        return list(draw(ones).values()), torch.rand_like(ones, dtype=torch.bfloat16)

    ones = torch.ones(20000, 2)
    results = export(program, {"ones": ones}).run()
    moments = [key for key, draws in draw(ones).items() for _ in draws]
    for index, (mean, variance) in enumerate(moments):
        drawn = results[f"output.{index}"].double()
        assert drawn.mean() == pytest.approx(mean, abs=5 * (variance / len(ones)) ** 0.5), index
        assert drawn.var() == pytest.approx(variance, rel=0.05), index
    assert results[f"output.{len(moments)}"].max() == 1 - 2**-8
    by_channel = results["output.4"]
    assert torch.equal(by_channel[:, 0], by_channel[:, 1])


def test_attention_drops_weights_after_the_softmax(export):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.5)

    q, k = torch.randn(2, 1, 64, 8), torch.randn(2, 1, 32, 8)
    identity = torch.eye(32).expand(2, 1, 32, 32)
    weights = export(attend, {"q": q, "k": k, "v": identity}).run()["output.0"]
    kept = weights != 0
    assert kept.float().mean() == pytest.approx(0.5, abs=0.04)
    torch.testing.assert_close(weights, 2 * kept * (q @ k.mT / 8**0.5).softmax(-1))
