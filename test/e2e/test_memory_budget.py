"""--memory-budget, and the peak that the report promises."""

import dataclasses
import json
import re

import models
import pytest
import torch
import torch.nn.functional as F
from comparison import assert_identical
from harness import Net
from torch import nn
from training import report_of

WIDTH = 16


class Residual(nn.Module):
    """Its activations outweigh its weights."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(WIDTH),
                nn.Linear(WIDTH, 4 * WIDTH),
                nn.GELU(),
                nn.Linear(4 * WIDTH, WIDTH),
                nn.Dropout(0.2),
            )
            for _ in range(6)
        )

    def forward(self, x, labels):
        for block in self.blocks:
            x = x + block(x)
        return F.cross_entropy(x, labels)


def residual(dtype=torch.float32):
    inputs = {"x": torch.randn(96, WIDTH).to(dtype), "labels": torch.randint(WIDTH, (96,))}
    return Residual().to(dtype), inputs


def gpt2_with_dropout():
    config = models.gpt2_config(n_embd=WIDTH, n_layer=3, vocab_size=2311)
    return models.causal_model(config, torch.bfloat16).train(), models.padded_tokens()


def run_and_measure(model, mode, budget=None):
    """The results of two steps, and the planned peak, which must be the simulator's too."""
    report, counters = (model.path.with_name(f"{name}.json") for name in ["report", "counters"])
    flags = ["--steps=2", "--arch=sm_80", f"--report={report}"]
    flags += [f"--memory-budget={budget}"] if budget else []
    results = model.run(mode, flags=flags, env={"TCC_SIM_COUNTERS": counters}, device="sim")
    planned, allocated = (json.loads(path.read_text())["peak_bytes"] for path in (report, counters))
    assert allocated == planned
    return results, planned


@pytest.mark.parametrize("mode", ["grad", "train"])
def test_every_budget_gives_the_same_bits(export, mode):
    model = export(*residual())
    expected, most = run_and_measure(model, mode)
    results, least = run_and_measure(model, mode, "min")
    assert least < most
    assert_identical(results, expected)

    peaks = []
    for budget in [(2 * least + most) // 3, most - 1]:
        results, peak = run_and_measure(model, mode, budget)
        assert least <= peak <= budget
        assert_identical(results, expected)
        peaks.append(peak)
    assert peaks[-1] > least, "a loose budget recomputes only what it must"


def test_large_temporaries_overwrite_spent_ones_under_a_budget(export):
    inputs = {"x": torch.randn(1024, WIDTH), "labels": torch.randint(WIDTH, (1024,))}
    model = export(Residual(), inputs)

    def ties(*flags):
        return model.emit("plan", "grad", flags=flags).count("overwrites")

    assert ties("--memory-budget=min") > ties()
    assert_identical(model.run("grad", flags=["--memory-budget=min"]), model.run("grad"))


@pytest.mark.parametrize("stage", ["prim", "kernel", "plan"])
def test_cse_undoes_no_recomputation(export, stage):
    model = export(*residual())
    tcc_opt = dataclasses.replace(model.tcc, path=model.tcc.path.with_name("tcc-opt"))
    before, after = (model.path.with_name(f"{name}.mlir") for name in ("before", "after"))
    before.write_text(model.emit(stage, "train", flags=["--memory-budget=min"]))
    tcc_opt(before, "--cse", "-o", after)
    expected, actual = (report_of(dataclasses.replace(model, path=p)) for p in (before, after))
    assert actual["matmul_flops"] == expected["matmul_flops"] > report_of(model)["matmul_flops"]
    assert actual["peak_bytes"] <= expected["peak_bytes"]


def test_attention_dropout_and_a_chunked_loss_give_the_same_bits(export):
    model = export(*gpt2_with_dropout())
    expected, most = run_and_measure(model, "train")
    results, least = run_and_measure(model, "train", "min")
    assert least < most
    assert_identical(results, expected)


@pytest.mark.parametrize("mode", ["grad", "train"])
def test_the_error_names_the_least_budget(export, mode):
    model = export(*residual())
    message = model.run_error(mode, flags=["--memory-budget=1KiB"])
    least = int(re.search(r"the least that can is (\d+) bytes", message)[1])
    assert re.search(r"state [\d.]+ KiB.*workspace [\d.]+ [KM]iB", message)
    flags = [f"--memory-budget={least}", *["--arch=cpu"] * (model.tcc.device == "cpu")]
    assert report_of(model, flags, mode)["peak_bytes"] == least
    assert f"is {least} bytes" in model.run_error(mode, flags=[f"--memory-budget={least - 1}"])


def test_a_budget_that_is_met_anyway_changes_nothing(export):
    model = export(*residual())
    report = report_of(model)
    assert report_of(model, [f"--memory-budget={report['peak_bytes']}"]) == report


class Wide(nn.Module):
    """Its weights outweigh its activations."""

    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(width, width) for _ in range(6)))

    def forward(self, x):
        return self.layers(x).square().mean()


@pytest.mark.parametrize("kind", ["8bit", "Adafactor", "Muon"])
def test_an_update_of_several_steps_frees_its_gradient_early(export, package, kind):
    layers = nn.Sequential(*(nn.Linear(768, 768, bias=False) for _ in range(24)))
    model = export(
        Net(lambda m, x: m.layers(x).square().mean(), layers=layers), {"x": torch.randn(4, 768)}
    )
    if kind != "8bit":
        optimizer = getattr(torch.optim, kind)(model.module.parameters())
        package.export(model.module, model.inputs, model.path, optimizer=optimizer, check=False)
    report = report_of(model, ["--optimizer-state=8bit"] * (kind == "8bit"))
    assert max(step["live_bytes"] for step in report["steps"]) < 8 * layers[0].weight.nbytes


@pytest.mark.parametrize("width", [320, 512], ids=["small_enough_to_share_a_launch", "large"])
def test_gradients_exist_all_at_once_only_when_they_must(export, width):
    model = export(Wide(width), {"x": torch.randn(4, width)})
    one_gradient = width * width * 4
    plain = report_of(model, ["--optimizer=sgd"])
    beside_the_weights = plain["peak_bytes"] - plain["memory"]["state"]
    library_workspace = 1 << 20
    assert beside_the_weights - library_workspace < 2 * one_gradient
    assert plain["notes"] == ["each parameter is updated as soon as its gradient is ready"]

    for flag, reason in [("--clip-norm=1", "clipping"), ("--accumulate", "accumulation")]:
        report = report_of(model, ["--optimizer=sgd", flag])
        assert 4 * one_gradient < report["peak_bytes"] - plain["peak_bytes"] < 7 * one_gradient
        assert f"all gradients exist at once, because {reason}" in report["notes"][0]
