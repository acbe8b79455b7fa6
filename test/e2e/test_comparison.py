"""The comparison with PyTorch finds each kind of planted fault."""

import pytest
import torch
import torch.nn.functional as F
from comparison import faults
from harness import Function, leaf
from reference import run_eager


class Layer(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y, y.argmax(1), y.log().detach()


def scale(name, factor):
    return lambda results: results[name].mul_(factor)


PLANTED = {
    "output.0: the relative error": scale("output.0", 1.0001),
    "grad.state.bias: the relative error": scale("grad.state.bias", 0),
    "output.0: 1 of 40000 elements": lambda results: results["output.0"][7, 7].add_(5e-4),
    "output.0: 200 of": lambda results: results["output.0"][3].fill_(torch.nan),
    "output.1: 1 of": lambda results: results["output.1"][0].add_(1),
    "not nan": lambda results: results["output.2"].nan_to_num_(),
    "grad.input.x: missing": lambda results: results.pop("grad.input.x"),
    "output.3: PyTorch has no": lambda results: results.update({"output.3": torch.ones(1)}),
    "state.bias: changed": lambda results: results.update({"state.bias": torch.ones(200)}),
    "output.1: torch.int32": lambda results: results.update(
        {"output.1": results["output.1"].int()}
    ),
}


@pytest.mark.parametrize("message", PLANTED)
def test_planted_fault_is_found(message):
    module, inputs = Layer(8, 200), {"x": leaf(200, 8)}
    eager = run_eager(module, inputs, "grad")
    precise = run_eager(module, inputs, "grad", torch.float64)
    results = {name: t.clone() for name, t in eager.produced.items()}
    results["output.2"] = precise.produced["output.2"].float()
    assert faults(results, eager, precise, torch.float32) == []

    PLANTED[message](results)
    (fault,) = faults(results, eager, precise, torch.float32)
    assert message in fault


def gelu(x, factor=1.0):
    return factor * x * (1 + torch.erf(x / 2**0.5)) / 2


def attention(x, factor=1.0):
    q, k, v = x
    return (q @ k.mT * factor / q.shape[-1] ** 0.5).softmax(-1) @ v


def norm(x, correction=0):
    return (x - x.mean(-1, True)) * (x.var(-1, correction=correction, keepdim=True) + 1e-5).rsqrt()


#: PyTorch's operator, another spelling of it, and the argument that makes that spelling wrong.
SMALL_FAULTS = {
    "a GELU scaled by 1.02": (lambda x: F.gelu(x), gelu, 1.02),
    "an attention scale 1% off": (lambda x: F.scaled_dot_product_attention(*x), attention, 1.01),
    "a norm that divides by n - 1": (lambda x: F.layer_norm(x, x.shape[-1:]), norm, 1),
}


@pytest.mark.parametrize("mode", ["infer", "grad"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", SMALL_FAULTS)
def test_a_small_fault_in_16_bits_is_found(name, dtype, mode):
    operator, spelling, mistake = SMALL_FAULTS[name]
    inputs = {"x": leaf(3, 2, 2, 70, 64, dtype=dtype)}
    eager, precise = (run_eager(Function(operator), inputs, mode, t) for t in (None, torch.float64))

    def faulty_results(*arguments):
        module = Function(lambda x: spelling(x.float(), *arguments).to(dtype))
        found = faults(run_eager(module, inputs, mode).produced, eager, precise, dtype)
        return {fault.partition(":")[0] for fault in found}

    assert faulty_results() == set()
    assert "output.0" in faulty_results(mistake)
