"""The header calls each output what the model does."""

import collections
import re
import subprocess
from typing import NamedTuple

import torch
from harness import ROOT, Function, Model, leaf


class Prediction(NamedTuple):
    energy: torch.Tensor
    forces: torch.Tensor


def parameters_of(model, entry):
    header = model.path.with_suffix(".h").read_text()
    return re.findall(r"\*(\w+),", header.split(f"model_{entry}(")[1].split(";")[0])[1:-1]


def test_named_tuples_need_no_registration(package, tcc, tmp_path):
    def predict(x):
        return Prediction(x.sum(), -x), x.max(0), collections.defaultdict(list, extra=x + 1)

    module, inputs = Function(predict), {"x": leaf(3, 2)}
    model = Model(tcc, package.export(module, inputs, tmp_path / "model.pt2"), module, inputs)
    model.report("grad")
    names = ["x", "energy", "forces", "values", "indices", "extra"]
    assert parameters_of(model, "forward") == names
    assert {"grad_energy", "grad_forces", "grad_x"} < set(parameters_of(model, "backward"))
    assert {"output.0", "output.4"} < model.check().keys()


def test_a_named_tuple_as_an_argument(package, tcc, tmp_path):
    module, given = (
        Function(lambda last: last.forces * last.energy),
        Prediction(*torch.rand(2, 3).clone()),
    )
    path = package.export(module, {"last": given}, tmp_path / "model.pt2")
    inputs = {"last_energy": given.energy, "last_forces": given.forces}
    assert torch.equal(Model(tcc, path, module, inputs).run()["output.0"], module(given))


def test_any_key_gives_a_header_that_compiles(export):
    keys = "x", "int", "stream", "Top-1 */ #error\n", "2d", "größe", "", "loss", "LOSS"
    model = export(lambda x: {key: x + i for i, key in enumerate(keys)}, {"x": leaf(3)})
    model.report("grad")
    names = parameters_of(model, "forward")
    assert len(set(names)) == 1 + len(keys)
    assert "loss" in names
    header = model.path.with_suffix(".h")
    subprocess.run(
        ["cc", "-std=c99", "-Werror", "-fsyntax-only", f"-I{ROOT}/include", header], check=True
    )
