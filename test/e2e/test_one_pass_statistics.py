"""A variance that no thread group can hold is found in the pass that finds the mean."""

import pytest
import torch
import torch.nn.functional as F
from harness import leaf
from torch.export import Dim
from training import report_of

slow = pytest.mark.slow


def batch_norm(x):
    return F.batch_norm(x, None, None, training=True)


def offset(*shape):
    """A sum of squares would cancel to nothing in f32, and so would one about the first element."""
    x = 1000 + torch.randn(shape)
    x[0] += 200
    return {"x": x}


@pytest.mark.parametrize(
    "shape",
    [
        (3, 4, 50),
        (70001, 8),
        pytest.param((3000, 5), marks=slow),
        pytest.param((2, 1, 600011), marks=slow),
        pytest.param((2, 3, 20000), marks=slow),
    ],
    ids=str,
)
def test_a_large_mean_costs_no_precision(export, shape):
    def program(x):
        others = [0, *range(2, x.dim())]
        return x.var(others)

    inputs = offset(*shape)
    model = export(program, inputs)
    results = model.check()
    exact = program(inputs["x"].double())
    torch.testing.assert_close(results["output.0"].double(), exact, rtol=2e-5, atol=0)


def test_batch_norm_reads_its_input_twice(export):
    x = torch.randn(8, 64, 40, 40)
    assert report_of(export(batch_norm, {"x": x}), mode="infer")["kernel_bytes"] < 3.1 * x.nbytes


@slow
def test_a_batch_of_any_size(export):
    model = export(batch_norm, {"x": leaf(70001, 8)}, dynamic={"x": {0: Dim("batch", min=2)}})
    for batch in (5, 300, 9001):
        model.check(inputs={"x": leaf(batch, 8)})
