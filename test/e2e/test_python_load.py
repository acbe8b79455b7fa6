"""tcc.load, in the simulator."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from harness import leaf
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.offset = torch.arange(8.0)

    def forward(self, x):
        y = self.second(self.norm(self.first(x).sin()).tanh()) + self.offset
        return y.square().mean(), y, y.argmax(1)


@pytest.fixture
def library(export):
    def compile_library(module, inputs, *flags, **options):
        model = export(module, inputs, **options)
        model.tcc(model.path, "-o", model.path.with_suffix(".so"), "--arch=sm_90", *flags)
        return model.path.with_suffix(".so")

    return compile_library


def gradients(module):
    return {name: p.grad for name, p in module.named_parameters(remove_duplicate=False)}


def test_takes_part_in_autograd(package, library):
    eager = Net()
    ours = package.load(
        library(eager, {"x": leaf(6, 8)}, "--mode=grad", dynamic={"x": {0: Dim("n", min=3)}})
    )
    assert ours.state_dict().keys() == eager.state_dict().keys()
    x, z, found = leaf(8, 5), leaf(9, 8), []
    for module in (ours, eager):
        # Two calls await their backward, and one has a transposed input.
        (loss, y, _), (_, other, best) = module(x.t().cos()), module(x=z)
        found.append([y, best, *torch.autograd.grad(y.sum() * loss, x, retain_graph=True)])
        (loss + other.mul_(2).sum()).backward()
    assert_close(found[0], found[1], rtol=1e-5, atol=1e-5)
    assert_close(gradients(ours), gradients(eager), rtol=1e-5, atol=1e-5)
    assert_close(ours.state_dict(), eager.state_dict())


def test_shares_the_tensors_of_a_module(package, library):
    eager, x = Net().eval(), torch.randn(6, 8)
    ours = package.load(library(eager, {"x": x}), eager)
    assert ours.first.weight is eager.first.weight
    eager.first.weight.data *= 2
    assert_close(ours(x), eager(x))


def test_module_and_a_file_without_weights_complete_each_other(package, library):
    eager, x = Net().eval(), torch.randn(6, 8)
    path = library(eager, {"x": x})
    package.export(copy.deepcopy(eager).to("meta"), (x.to("meta"),), path.with_suffix(".pt2"))
    assert_close(package.load(path, eager.state_dict())(x), eager(x))


def test_buffer_changed_before_backward_is_an_error(package, library):
    ours = package.load(library(Net().eval(), {"x": leaf(6, 8)}, "--mode=grad"))
    loss = ours(leaf(6, 8))[0]
    ours.offset.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_parameter_that_thaws_later_gets_a_warning(package, library):
    ours = package.load(library(Net(), {"x": leaf(6, 8)}, "--mode=grad", "--freeze=norm.bias"))
    ours.norm.bias.requires_grad_()
    with pytest.warns(UserWarning, match=r"'norm\.bias' requires a gradient, but gets none"):
        ours(leaf(6, 8))


def test_whole_steps_and_checkpoints(package, library, tmp_path):
    eager, x = Net(), torch.randn(6, 8)
    path = library(
        eager, {"x": x}, "--mode=train", "--optimizer=sgd", "--momentum=0.5", "--accumulate"
    )
    ours, optimizer = package.load(path), torch.optim.SGD(eager.parameters(), 0.01, momentum=0.5)
    ours.set_hyperparameter("lr", 0.01)
    for _ in range(2):
        ours.accumulate(x * 2)
        optimizer.zero_grad()
        losses = [eager(x * 2)[0], eager(x)[0]]
        assert_close(ours(x), losses[1])
        (sum(losses) / 2).backward()
        optimizer.step()
        ours.save_checkpoint(tmp_path / "checkpoint")
        ours = package.load(path)
        ours.load_checkpoint(tmp_path / "checkpoint")
    assert_close(ours.state_dict(), eager.state_dict())


def test_dropout_repeats_under_checkpointing(package, library):
    ours = package.load(library(lambda x: F.dropout(x.exp()), {"x": leaf(400)}, "--mode=grad"))
    x = leaf(400)
    y = checkpoint(ours, x, use_reentrant=False)
    assert_close(*torch.autograd.grad(y.sum(), x), y)
    assert not torch.equal(ours(x), y)


def test_writes_numbers_and_sizes_that_depend_on_data(package, library):
    def keep(x, count):
        x.mul_(2)
        return x[x > 0] + count

    ours = package.load(
        library(keep, {"x": torch.randn(9), "count": 3}, dynamic={"x": None, "count": Dim.DYNAMIC})
    )
    mine = torch.randn(18)
    theirs = mine.clone()
    assert_close(ours(mine[::2], 7), keep(theirs[::2], 7))
    assert_close(mine, theirs)


def test_rebuilt_library_is_read_again(package, library, tmp_path):
    path, x = tmp_path / "same.so", torch.ones(3)
    for factor in (2, 3):
        library(lambda x, factor=factor: x * factor, {"x": x}).replace(path)
        assert_close(package.load(path)(x), x * factor)


def test_threads(package, library):
    eager = Net().eval()
    ours, inputs = package.load(library(eager, {"x": torch.randn(6, 8)})), torch.randn(8, 6, 8)
    with ThreadPoolExecutor(4) as threads:
        assert_close(list(threads.map(ours, inputs)), [eager(x) for x in inputs])


def test_mistakes_are_named(package, library, monkeypatch, tmp_path):
    table, rows = nn.Embedding(4, 2), torch.tensor([1, 3])
    path = library(table, {"input": rows}, "--mode=grad")
    ours = package.load(path, copy.deepcopy(table))
    for call, message in [
        (lambda: ours(rows.int()), "'input' is torch.int32 on cpu, but must be torch.int64"),
        (lambda: ours(rows[:1]), "input"),
        (lambda: ours(rows + 1), "out of range"),
        (lambda: package.load(path, nn.Embedding(5, 2)), r"has the shape \[5, 2\]"),
        (lambda: package.load(path, {"other": rows}), "needs 'weight'"),
        (lambda: package.load(path.with_suffix(".pt2")), "not a library"),
        (
            lambda: package.load(library(lambda x: x + 1, {"x": rows / 2}))(leaf(2)),
            "requires a gradient",
        ),
    ]:
        with pytest.raises(package.Error, match=message):
            call()
    with pytest.raises(TypeError, match=r"takes \(input\)"):
        ours(rows, rows)

    y = ours(rows)
    ours.weight.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()

    monkeypatch.delenv("TCC_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(package.Error, match="TCC_DEVICE=sim"):
        package.load(path)
    assert_close(package.load(path, device="sim")(rows), table(rows))
