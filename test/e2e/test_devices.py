"""One object gives the same results on every device, thread order and library path."""

import models
import pytest
import torch
from comparison import assert_identical
from harness import leaf
from torch.nn import functional as F


@pytest.fixture
def gpt2(export):
    config = models.gpt2_config(n_layer=1)
    return export(models.causal_model(config), models.padded_tokens())


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_90"])
def test_default_object_runs_on(gpt2, arch):
    gpt2.check(device="sim", env={"TCC_SIM_ARCH": arch})


def test_object_for_a_newer_gpu_is_refused(export):
    model = export(lambda x: x + 1, {"x": torch.ones(4)})
    message = model.run_error(flags=["--arch=sm_90"], device="sim", env={"TCC_SIM_ARCH": "sm_80"})
    assert "compile it with --arch=sm_80" in message


def test_order_of_threads_and_blocks_changes_no_bit(gpt2):
    first, *others = (gpt2.run("grad", device="sim", env={"TCC_SIM_SEED": n}) for n in (1, 2, 3))
    for results in others:
        assert_identical(results, first)


def test_matmuls_without_epilogues_take_the_fallback(export):
    model = export(*models.mnist())
    env = {"TCC_SIM_NO_EPILOGUES": 1}
    model.check(device="sim", env=env)
    assert model.counters(env=env)["launches"] == model.counters()["launches"] + 2


def test_report_agrees_with_the_simulator(gpt2):
    report, counted = gpt2.report("grad"), gpt2.counters("grad")
    for total in ("launches", "library_calls", "matmul_flops"):
        assert report[total] == counted[total] > 0, total


INDEXED = {
    "embedding": lambda table, at: F.embedding(at, table),
    "index": lambda table, at: table[at],
    "gather": lambda table, at: table.gather(1, at.unsqueeze(1)),
    "cross_entropy": lambda table, at: F.cross_entropy(table, at),
}


@pytest.mark.parametrize("name", INDEXED)
def test_index_out_of_range_is_an_error(export, name):
    model = export(INDEXED[name], {"table": leaf(4, 4), "at": torch.tensor([3, 0, 2, 1])})
    for index in (4, -5, 2**32 + 1):
        inputs = model.inputs | {"at": torch.tensor([3, 0, index, 1])}
        assert "out of range" in model.run_error("grad", inputs=inputs)
