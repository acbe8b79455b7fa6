"""Plain SGD on an embedding touches only the rows that the batch names."""

import pytest
import torch
from harness import Net
from torch import nn
from training import Recipe, check_training, report_of

ROWS, WIDTH = 4096, 16
TABLE_BYTES = ROWS * WIDTH * 4


def recommender(export, dtype=torch.float32):
    def loss(m, ids):
        return m.head(m.table(ids)).float().square().mean()

    net = Net(loss, table=nn.Embedding(ROWS, WIDTH, padding_idx=9), head=nn.Linear(WIDTH, 3))
    return export(net.to(dtype), {"x": torch.tensor([[5, 9, 4095], [0, 5, 5]])})


@pytest.mark.parametrize(
    ("options", "extras"),
    [
        ({}, {}),
        ({"weight_decay": 0.1}, {"clip_norm": 0.5}),
        pytest.param({"weight_decay": 0.1}, {"no_decay": ("table.*",)}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_it_follows_pytorch(export, options, extras):
    check_training(recommender(export), Recipe("sgd", {"lr": 0.1} | options, **extras))


def test_the_report_and_the_simulator_count_only_those_rows(export):
    model = recommender(export)
    report = report_of(model, ["--optimizer=sgd"])
    assert report["copies"] == 0
    assert report["kernel_bytes"] < TABLE_BYTES / 50
    counters = model.counters("train", flags=["--optimizer=sgd"])
    assert counters["kernel_bytes"] < TABLE_BYTES / 20
    decaying = report_of(model, ["--optimizer=sgd", "--weight-decay=0.1"])
    assert decaying["kernel_bytes"] >= 2 * TABLE_BYTES
