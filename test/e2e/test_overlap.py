"""Work that runs beside other work, and the simulator's checks of its order."""

import json

import pytest
import torch
from comparison import assert_identical
from harness import Net
from torch import nn
from training import Recipe, check_training, report_of, train
from tuning import choosing

RECIPE = Recipe("adamw", {"lr": 0.01, "eps": 1e-3})
HOPPER = ["--arch=sm_90"]


@pytest.fixture
def layers(export):
    """Each weight is large enough for an update of its own, and backward frees room for it."""
    chain = nn.Sequential(*(nn.Linear(768, 768, bias=False) for _ in range(3)))
    net = Net(lambda m, x: m.chain(x).square().mean(), chain=chain)
    return export(net, {"x": torch.randn(1024, 768)})


def test_updates_run_beside_backward(layers, monkeypatch):
    monkeypatch.delenv("TCC_SIM_GLOBAL_RACES")
    report = report_of(layers)
    assert any(step.get("on_branch") for step in report["steps"])
    serial = report_of(layers, choosing(layers, "train", {"updates beside backward": "off"}))
    assert not any(step.get("on_branch") for step in serial["steps"])
    assert report["peak_bytes"] == serial["peak_bytes"]

    def stepped(**env):
        return layers.run("train", flags=["--steps=2"], env=env, device="sim")

    assert_identical(stepped(), stepped(TCC_DISABLE="branch"))
    lost = {"TCC_SIM_PLANT": "lost-join"}
    assert "race" in layers.run_error("train", flags=["--steps=2"], env=lost, device="sim")


@pytest.fixture
def small(export):
    chain = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 4))
    return export(
        Net(lambda m, x: m.chain(x).square().mean(), chain=chain), {"x": torch.randn(6, 8)}
    )


@pytest.mark.gpu_code
def test_kernels_that_start_early_wait_first(small):
    assert "griddepcontrol" not in small.emit("ptx", "train", flags=HOPPER)
    flags = choosing(small, "train", {"programmatic dependent launch": "on"})
    assert "griddepcontrol.wait" in small.emit("ptx", "train", flags=[*flags, *HOPPER])
    check_training(small, RECIPE, flags=flags)
    message = small.run_error(
        "train", flags=flags, env={"TCC_SIM_PLANT": "lost-wait"}, device="sim"
    )
    assert "comes before griddepcontrol.wait" in message


@pytest.mark.slow
def test_an_object_with_early_starts_runs_on_an_earlier_gpu(small):
    flags = [*choosing(small, "train", {"programmatic*": "on"}), "--arch=sm_80,sm_90"]
    check_training(small, RECIPE, flags=flags, env={"TCC_SIM_ARCH": "sm_80"})


def test_a_step_with_ranks_replays_between_its_collectives(small, tmp_path):
    counters = tmp_path / "counters.json"
    flags = [*RECIPE.flags(), "--data-parallel", "--device=sim"]
    replayed = train(small, flags, env={"TCC_SIM_COUNTERS": counters})[0]
    assert json.loads(counters.read_text())["graph_launches"] >= 2 * 3
    assert_identical(replayed, train(small, flags, env={"TCC_NO_GRAPHS": 1})[0])
