"""Export traces no size below 2. The user may vouch for one, or tcc.export may trace it."""

import json
import re

import models
import pytest
import torch
import torch.nn.functional as F
from any_size import Library, all_dimensions
from archives import PROGRAM, unpack
from harness import Function, Model, Net
from torch import nn
from torch.export import Dim


def rows(n):
    return {"x": torch.randn(n, 3)}


@pytest.mark.parametrize("mark", [Dim.AUTO, Dim("n", min=2)], ids=["auto", "named"])
def test_size_below_the_recorded_range_is_refused(export, mark):
    model = export(lambda x: x.sin(), rows(4), dynamic={"x": {0: mark}})
    message = model.run_error(inputs=rows(1))
    assert re.search(
        "x.size.0. is 1, but must be at least 2.*tcc.export.*--min-size=x:0=1", message
    )
    model.check(inputs=rows(1), flags=["--min-size=x:0=1"])


def test_min_size(export, tcc):
    example = {"x": torch.randn(4, 3), "y": torch.randn(12)}
    model = export(lambda x, y: x.flatten() * y, example, dynamic=all_dimensions(example))
    column = {"x": torch.randn(5, 1), "y": torch.randn(5)}
    library = Library(model, "infer", ["--min-size=x:1=1", "--min-size=x:0=3"], vouches=False)
    library.check(column)
    assert "at least 3" in library.refusal({"x": torch.randn(2, 2), "y": torch.randn(4)})
    single = {"x": torch.randn(1, 1), "y": torch.randn(1)}
    model.check(inputs=single, flags=["--min-size=1"])
    model.check(inputs=single, flags=[f"--min-size={size}=1" for size in ("x:0", "x:1", "y:0")])
    assert "not a dynamic size" in tcc("check", model.path, "--min-size=x:2=1", status=1).stderr
    assert "a dimension and a size" in tcc("check", model.path, "--min-size=5", status=2).stderr


def test_min_size_of_a_derived_size(export):
    model = export(lambda x: x.view(-1, 6), rows(8), dynamic={"x": {0: 2 * Dim("n", min=2)}})
    assert "at least 4" in model.run_error(inputs=rows(2))
    model.check(inputs=rows(2), flags=["--min-size=x:0=2"])


@pytest.fixture
def minima(package, tmp_path):
    """The recorded lower bound of each dynamic size of each input."""

    def export_model(module, inputs, marks):
        module = module if isinstance(module, nn.Module) else Function(module)
        path = package.export(module, inputs, tmp_path / "model.pt2", dynamic_shapes=marks)
        program = json.loads(unpack(path)[PROGRAM])
        tensors = program["graph_module"]["graph"]["tensor_values"]
        sizes = str([tensors[name]["sizes"] for name in inputs if name in tensors])
        return [program["range_constraints"][s]["min_val"] for s in re.findall(r"'(s\d+)'", sizes)]

    return export_model


@pytest.mark.parametrize(
    ("function", "mark", "least"),
    [
        (lambda x: x.t().contiguous()[:, : x.size(0)] * x.t() / x.size(0), Dim.DYNAMIC, 0),
        (lambda x: x.view(x.size(0), -1) / x.size(0) ** 0.5, Dim.AUTO, 1),
        (lambda x: x.sum(0) if x.numel() else x.new_ones(3), Dim("n"), 1),
        (lambda x: F.batch_norm(x, None, None, training=True), Dim("n"), 2),
        (torch.sin, Dim("n", min=2), 2),
        (torch.sin, Dim("n", min=1), 1),
        (torch.sin, Dim.AUTO(min=2), 2),
        (torch.sin, Dim.DYNAMIC(min=1), 1),
    ],
)
def test_recorded_bound(minima, function, mark, least):
    assert minima(lambda x: function(x), rows(4), ({0: mark},)) == [least]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x - x.mean(0) if x.size(0) > 1 else x * 1,
        lambda m, x: x / (x.size(0) - 1 or 1),
        lambda m, x: x * (m.a if x.size(0) > 1 else m.b),
        lambda m, x: (x * 2, x * 3)[:: 1 if x.size(0) > 1 else -1],
    ],
    ids=["branch", "number", "parameter", "order"],
)
def test_branch_on_a_size_of_one_raises_the_bound(minima, function):
    module = Net(function, a=nn.Parameter(torch.ones(3)), b=nn.Parameter(torch.ones(3)))
    with pytest.warns(UserWarning, match=r"when x.size\(0\) is 1"):
        assert minima(module, rows(4), {"x": {0: Dim("n")}}) == [2]


def test_branch_on_two_sizes(minima):
    with pytest.warns(UserWarning, match="is 1"):
        found = minima(lambda x: x * 2 if x.numel() > 1 else -x, rows(4), all_dimensions(rows(4)))
    assert max(found) == 2


@pytest.mark.filterwarnings("error:.*the model does something else")
def test_size_that_a_guard_rules_out_is_no_branch(minima):
    inputs = {"x": torch.randn(9), "y": torch.randn(3)}
    assert minima(lambda x, y: x[: y.size(0)] * y, inputs, all_dimensions(inputs)) == [2, 0]


def test_batch_of_one_just_works(package, tcc, tmp_path):
    module = Net(lambda m, x: m.layer(x).tanh().sum(), layer=nn.Linear(3, 2))
    marks = {"x": {0: Dim.DYNAMIC}}
    path = package.export(module, rows(4), tmp_path / "model.pt2", dynamic_shapes=marks)
    library = Library(Model(tcc, path, module, rows(4)), vouches=False)
    for size in (1, 0, 5):
        library.check(rows(size))


def test_sizes_that_must_be_equal_fall_together(package, tcc, tmp_path):
    module = models.causal_model(models.llama_config(num_hidden_layers=1))
    inputs, marks = models.padded_tokens((6, 4)), {0: Dim.DYNAMIC}
    shapes = {name: marks if torch.is_tensor(value) else None for name, value in inputs.items()}
    path = package.export(module, inputs, tmp_path / "model.pt2", dynamic_shapes=shapes)
    Model(tcc, path, module, inputs).check("infer", inputs=models.padded_tokens((6,)))
