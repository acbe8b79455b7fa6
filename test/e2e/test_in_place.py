"""State and mutated inputs are updated where they lie, and a write to a part costs that part."""

import pytest
import torch
from comparison import assert_identical
from harness import Net
from test_bad_calls import load
from torch import nn
from training import report_of


def shift(m, x):
    m.b.copy_(torch.cat([x.flatten()[:1], m.b[:-1]]))
    return x + 1


#: The shapes of the buffer and of the input. Each leaves some threads past the end of its kernel.
IN_PLACE = {
    "loop": ((5, 36), (5, 36), lambda m, x: m.b.mul_(0.9).add_(x) * 2),
    "row_statistics": ((5,), (5, 300), lambda m, x: x * m.b.add_(x.sum(1))[:, None]),
    "column_statistics": ((36,), (70, 36), lambda m, x: m.b.lerp_(x.mean(0), 0.1) * 2),
    "short_rows": ((5, 100), (5, 100), lambda m, x: m.b.add_(x).softmax(1)),
    "long_rows": ((2, 40001), (2, 40001), lambda m, x: m.b.add_(x).softmax(1)),
    "read_afterwards": ((8, 8), (8, 8), lambda m, x: (m.b.clone(), m.b.add_(1))[0] @ (x @ x)),
}
#: A thread would read what another has overwritten, or one kernel needs both values.
COPIED_BACK = {
    "old_and_new": ((5,), (5, 300), lambda m, x: x * m.b[:, None] + m.b.add_(x.sum(1))[:, None]),
    "transpose": ((40, 50), (50, 40), lambda m, x: m.b.add_(x.t()) * 2),
    "shift": ((2000,), (3,), shift),
}


@pytest.mark.parametrize("name", IN_PLACE | COPIED_BACK)
def test_an_update_is_copied_back_only_if_it_could_race(export, name):
    buffer, x, function = (IN_PLACE | COPIED_BACK)[name]
    model = export(Net(function, b=torch.randn(buffer)), {"x": torch.randn(x)})
    model.check("infer")
    assert report_of(model, mode="infer")["copies"] == (name in COPIED_BACK)


class Cache(nn.Module):
    """Writes to one layer of a stacked cache, by index and by slice, and to the caller's tensor."""

    def __init__(self, checks_late):
        super().__init__()
        self.register_buffer("stacked", torch.randn(3, 2, 512, 16))
        self.checks_late = checks_late

    def forward(self, x, at, given, bound):
        self.stacked[0, :, at] = x[:, :1]
        self.stacked[2].index_copy_(1, at + torch.arange(2), x)
        self.stacked[1, :1, 7:9] = self.stacked[1, 1:, 8:10]
        self.stacked[1, :, 20:22] += x
        self.stacked[1, :, at[0]] = x[:, 1]
        given[5:7] = x[0]
        seen = self.stacked[:, :, :12].sum() + given[:8].sum()
        torch._assert_async(((seen.abs() if self.checks_late else 0) < bound), "too large")
        return seen


def cache_inputs(at=3, bound=1e9):
    tensors = {"x": torch.randn(2, 2, 16), "at": torch.tensor([at]), "given": torch.ones(512, 16)}
    return tensors | {"bound": torch.tensor(bound)}


@pytest.mark.parametrize("checks_late", [False, True])
def test_writing_a_row_of_a_cache_costs_that_row(package, export, checks_late):
    model = export(Cache(checks_late), cache_inputs())
    model.check("infer")
    if not checks_late:  # A check of the new value must be able to go back to the old one.
        report = report_of(model, mode="infer")
        assert report["copies"] == 0
        assert report["kernel_bytes"] < model.inputs["given"].nbytes / 2

    loaded = load(package, model)
    for bad in (cache_inputs(at=511), cache_inputs(at=-1), cache_inputs(bound=-1.0)):
        loaded(**bad)
        with pytest.raises((IndexError, RuntimeError)):
            loaded.check()
        assert_identical(loaded.state_dict(), model.module.state_dict())
        assert bad["given"].eq(1).all()
