"""Failures that users reported against torch.compile, each ruled out here."""

import contextlib

import models
import pytest
import torch
import torch.nn.functional as F
from comparison import assert_identical
from compiled_model import CompiledModel
from harness import INPUTS, leaf, read_tensors
from tcc.program import Role
from torch import nn
from torch.utils.checkpoint import checkpoint

# ---- A real tensor (saved random state) met fake ones, on one PyTorch release only ----


@pytest.mark.parametrize(
    "release", ["2.4", "2.6", "2.7", "2.8", "2.9", "2.10", "2.12", "2.13", "2.14"]
)
def test_file_of_every_supported_release_runs(tcc, tmp_path, release):
    stem = INPUTS / f"versions/torch-{release}"
    files = [f"--inputs={stem}.inputs.safetensors", f"--outputs={tmp_path / 'out.safetensors'}"]
    tcc("run", f"{stem}.pt2", f"--device={tcc.device}", *files)
    torch.testing.assert_close(
        read_tensors(tmp_path / "out.safetensors"), read_tensors(f"{stem}.expected.safetensors")
    )


def test_random_state_under_checkpointing_is_an_ordinary_input(export):
    def checkpointed(x):
        return checkpoint(lambda t: F.dropout(t.exp(), 0.5), x, use_reentrant=False)

    model = export(checkpointed, {"x": leaf(40, 64)})
    results = model.run("grad", inputs=model.inputs | {"grad.output.0": torch.ones(40, 64)})
    assert 0.4 < (results["output.0"] == 0).float().mean() < 0.6
    torch.testing.assert_close(results["grad.input.x"], results["output.0"])


# ---- A module with a rolling history of maxima was functionalized twice ----


class DelayedScaling(nn.Module):
    """The bookkeeping of a float8 layer, here around a cast to float16."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 24)
        self.register_buffer("maxima", torch.tensor([2.0, 8.0, 4.0]))

    def forward(self, x):
        scale = self.maxima.max()
        with torch.no_grad():
            self.maxima[1:] = self.maxima[:-1].clone()
            self.maxima[0] = x.abs().max()
        return self.linear((x / scale).half().to(x.dtype) * scale)


def test_mutation_is_functionalized_once(export):
    x = torch.randn(5, 16)
    model = export(DelayedScaling(), {"x": x})
    model.check("grad")
    given = {"x": x, "grad.output.0": torch.ones_like(model.module.linear(x))}
    twice = model.run("grad", inputs=given, flags=["--steps=2"])
    assert twice["state.maxima"].tolist() == [x.abs().max(), x.abs().max(), 2]


# ---- Backward read garbage: a saved value was also the base of an output view ----


class ViewOfSavedValue(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.LayerNorm(256) for _ in range(6))

    def forward(self, x):
        views = []
        for block in self.blocks:
            x = block(x).tanh()  # The gradient of tanh reads its result.
            views.append(x.view(-1, 256))
        return *views[-2:], x, x[1].T


def test_saved_value_that_is_the_base_of_an_output_view(export):
    export(models.randomize_vectors(ViewOfSavedValue()), {"x": leaf(3, 10, 256)}).check()


def test_caller_may_overwrite_an_output_before_backward(export, tcc, simulator_in_process):
    x = leaf(6, 64)
    model = export(lambda x: x.softmax(1).view(-1), {"x": x})
    library = model.path.with_suffix(".so")
    tcc(model.path, "--mode=grad", "-o", library)
    gradient, garbage = torch.randn(6 * 64), torch.full((6 * 64,), torch.nan)

    with CompiledModel(library, model.path, "sim") as compiled:
        forward, backward = compiled.entries
        compiled.upload(model.inputs, gradient)
        forward()
        (output,) = (a for a in compiled.arguments.values() if a.role == Role.OUTPUT)
        compiled.write(output, garbage)
        backward()
        actual = compiled.download("x", x)
    torch.testing.assert_close(actual, *torch.autograd.grad(model.module(x), x, gradient))


# ---- Inference mode leaked into fake propagation ----


class CachedTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(16, 16)
        with torch.inference_mode():
            self.register_buffer("phases", torch.rand(7, 16) * 6, persistent=False)

    def forward(self, x):
        q = self.query(x)
        return q * self.phases.cos() - q.roll(8, -1) * self.phases.sin()


def test_grad_mode_at_export_changes_nothing(export):
    module, inputs = CachedTable(), {"x": leaf(2, 7, 16)}
    plain, *others = (
        export(module, inputs, under=mode)
        for mode in (contextlib.nullcontext, torch.no_grad, torch.inference_mode)
    )
    results, code = plain.check("grad"), plain.emit("ptx", "grad")
    for model in others:
        assert model.emit("ptx", "grad") == code
        assert_identical(model.check("grad"), results)


# ---- An MNIST example under DataParallel tripped over thread-local state ----
# Two threads compile and run at once in test/unit/Driver.


class Parallel(nn.DataParallel):
    def __init__(self, module):
        # With a GPU present, DataParallel would move the module there.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: False)
            super().__init__(module)

    def forward(self, images, labels):
        return super().forward(images, labels)


def test_mnist_under_data_parallel(export):
    module, inputs = models.mnist()
    export(Parallel(module), inputs).check("grad")
