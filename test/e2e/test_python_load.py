"""tcc.load, on a GPU or else in the simulator."""

import copy
import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from against_eager import on_device
from harness import leaf
from python_overhead import without_device_work
from torch import nn
from torch.export import Dim
from torch.nn.utils import prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.offset = torch.arange(8.0)

    def to(self, place):
        self.offset = self.offset.to(
            place
        )  # It is no buffer, so that it is exported as a constant.
        return super().to(place)

    def forward(self, x):
        y = self.second(self.norm(self.first(x).sin()).tanh()) + self.offset
        return y.square().mean(), y, y.argmax(1)


@pytest.fixture
def library(tcc, export, place):
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability()) if place == "cuda" else "sm_90"
    arch = "cpu" if tcc.device == "cpu" else arch

    def compile_library(module, inputs, *flags, **options):
        model = export(module, inputs, **options)
        model.tcc(model.path, "-o", model.path.with_suffix(".so"), f"--arch={arch}", *flags)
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
    (eager, x, z), found = on_device((eager, leaf(8, 5), leaf(9, 8))), []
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
    path = library(eager, {"x": x})
    eager, x = on_device((eager, x))
    ours = package.load(path, eager)
    assert ours.first.weight is eager.first.weight
    eager.first.weight.data *= 2
    assert_close(ours(x), eager(x))


def test_module_and_a_file_without_weights_complete_each_other(package, library):
    eager, x = Net().eval(), torch.randn(6, 8)
    path = library(eager, {"x": x})
    empty = nn.Module.to(copy.deepcopy(eager), "meta")  # The constant keeps its value.
    package.export(empty, (x.to("meta"),), path.with_suffix(".pt2"))
    eager, x = on_device((eager, x))
    assert_close(package.load(path, eager.state_dict())(x), eager(x))


def test_buffer_changed_before_backward_is_an_error(package, library):
    ours = package.load(library(Net().eval(), {"x": leaf(6, 8)}, "--mode=grad"))
    loss = ours(on_device(leaf(6, 8)))[0]
    ours.offset.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_parameter_that_thaws_later_gets_a_warning(package, library):
    ours = package.load(library(Net(), {"x": leaf(6, 8)}, "--mode=grad", "--freeze=norm.bias"))
    ours.norm.bias.requires_grad_()
    with pytest.warns(UserWarning, match=r"'norm\.bias' requires a gradient, but gets none"):
        ours(on_device(leaf(6, 8)))


def test_whole_steps_and_checkpoints(package, library, tmp_path):
    eager, x = Net(), torch.randn(6, 8)
    path = library(
        eager, {"x": x}, "--mode=train", "--optimizer=sgd", "--momentum=0.5", "--accumulate"
    )
    eager, x = on_device((eager, x))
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


def replacements():
    """Each gives a module another tensor in the place of `norm.weight`."""
    values = on_device(torch.randn(3, 8))

    def through_data(module):
        module.norm.weight.data = values[0]

    def through_attribute(module):
        module.norm.weight = nn.Parameter(values[1])

    def with_its_module(module):
        module.norm = copy.deepcopy(module.norm)
        module.norm.weight.data.copy_(values[2])

    def by_pruning(module):
        prune.l1_unstructured(module.norm, "weight", 3)

    return through_data, through_attribute, with_its_module, by_pruning


def test_replaced_parameters_are_used_and_checked(package, library):
    eager, x = Net().eval(), torch.randn(6, 8)
    ours = package.load(library(eager, {"x": x}))
    eager, x = on_device((eager, x))
    for replace in replacements():
        before = ours(x)
        replace(ours), replace(eager)
        assert_close(ours(x), eager(x))
        assert not torch.equal(ours(x)[1], before[1])

    bias = ours.norm.bias.data
    for wrong, message in [(bias[:4], "has the shape"), (bias.view(torch.int32), "is torch.int32")]:
        ours.norm.bias.requires_grad_(False).data = wrong  # At the same address.
        with pytest.raises(package.Error, match=message):
            ours(x)
    eager.norm.bias.data = ours.norm.bias.data = on_device(torch.randn(16))[::2]
    assert_close(ours(x), eager(x))

    ours.second.weight = nn.Parameter(ours.first.weight + 1)
    with pytest.raises(package.Error, match="compiled with them tied"):
        ours(x)


def test_model_holds_the_address_of_a_replaced_parameter(package, library):
    """The simulator gets fresh copies for each call, so it would not show a stale address."""
    ours, x = package.load(library(Net().eval(), {"x": torch.randn(6, 8)})), torch.randn(6, 8)
    instance, address = ours._caller.instance, ctypes.c_void_p()
    with without_device_work(ours):
        for replace in (lambda module: None, *replacements()):
            replace(ours)
            ours(on_device(x))
            state = instance.model, b"norm.weight", ctypes.byref(address), None
            instance.program.call("model_state", *state)
            assert address.value == ours.norm.weight.data_ptr()


def test_evaluating_never_trains(package, library):
    x = torch.randn(6, 8)
    step = package.load(library(Net(), {"x": x}, "--mode=train", "--accumulate"))
    others = {
        "updates 'norm.running_mean'": library(Net(), {"x": x}),
        "draws random numbers": library(nn.Dropout(), {"input": leaf(6, 8)}, "--mode=grad"),
    }
    exported_after_eval, x = library(Net().eval(), {"x": x}), on_device(x)
    before = copy.deepcopy(step.state_dict())
    for call in (step, step.accumulate):
        step.eval()
        with pytest.raises(package.Error, match="refused after eval"):
            call(x)
        step.train()
        for without_gradients in (torch.no_grad, torch.inference_mode):
            with without_gradients(), pytest.raises(package.Error, match="gradients turned off"):
                call(x)
    assert_close(step.state_dict(), before, rtol=0, atol=0)
    for message, path in others.items():
        with pytest.raises(package.Error, match=message):
            package.load(path).eval()(x)

    # The remedy that the message gives.
    evaluate, eager = package.load(exported_after_eval, step).eval(), on_device(Net().eval())
    step(x)
    eager.load_state_dict(step.state_dict())
    assert not torch.equal(eager.first.weight, before["first.weight"])
    assert_close(evaluate(x), eager(x))


def test_copy_goes_on_alike_and_alone(package, library):
    class Dropping(Net):
        def forward(self, x):
            return super().forward(F.dropout(x))

    x = torch.randn(6, 8)
    original = package.load(library(Dropping(), {"x": x}, "--mode=train", "--accumulate"))
    x = on_device(x)
    original.set_hyperparameter("lr", 0.1)
    original(x)
    original.accumulate(x * 2)
    twin, copied = copy.deepcopy(original), copy.deepcopy(original.state_dict())
    assert twin.first.weight is twin.second.weight

    losses = [original(x) for _ in range(2)]
    assert_close(twin.state_dict(), copied, rtol=0, atol=0)
    trained = copy.deepcopy(original.state_dict())
    del original
    assert_close([twin(x) for _ in range(2)], losses, rtol=0, atol=0)
    assert_close(twin.state_dict(), trained, rtol=0, atol=0)


def test_dropout_repeats_under_checkpointing(package, library):
    ours = package.load(library(lambda x: F.dropout(x.exp()), {"x": leaf(400)}, "--mode=grad"))
    x = on_device(leaf(400))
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
    mine = on_device(torch.randn(18))
    theirs = mine.clone()
    assert_close(ours(mine[::2], 7), keep(theirs[::2], 7))
    assert_close(mine, theirs)


def test_rebuilt_library_is_read_again(package, library, tmp_path):
    path, x = tmp_path / "same.so", torch.ones(3)
    for factor in (2, 3):
        library(lambda x, factor=factor: x * factor, {"x": x}).replace(path)
        assert_close(package.load(path)(on_device(x)).cpu(), x * factor)


def test_threads(package, library):
    eager = Net().eval()
    ours, inputs = package.load(library(eager, {"x": torch.randn(6, 8)})), torch.randn(8, 6, 8)
    eager, inputs = on_device((eager, inputs))
    with ThreadPoolExecutor(4) as threads:
        assert_close(list(threads.map(ours, inputs)), [eager(x) for x in inputs])


def test_mistakes_are_named(package, library, place, monkeypatch, tmp_path):
    table, rows = nn.Embedding(4, 2), torch.tensor([1, 3])
    path = library(table, {"input": rows}, "--mode=grad")
    adds = library(lambda x: x + 1, {"x": rows / 2})
    ours, rows = package.load(path, on_device(copy.deepcopy(table))), on_device(rows)
    for call, message in [
        (lambda: ours(rows.int()), f"'input' is torch.int32 on {place}.*, but must be torch.int64"),
        (lambda: ours(rows[:1]), "input"),
        (lambda: ours(rows + 1), "out of range"),
        (lambda: package.load(path, on_device(nn.Embedding(5, 2))), r"has the shape \[5, 2\]"),
        (lambda: package.load(path, {"other": rows}), "lack:\n  weight"),
        (lambda: package.load(path.with_suffix(".pt2")), "not a library"),
        (lambda: package.load(adds)(on_device(leaf(2))), "requires a gradient"),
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
    portable = library(table, {"input": rows.cpu()}, "--arch=sm_80")
    with pytest.raises(package.Error, match=r'--arch=cpu, or give device="sim"'):
        package.load(portable)
    assert_close(package.load(portable, device="sim")(rows.cpu()), table(rows.cpu()))
