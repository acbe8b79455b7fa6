"""What torch.export loses and its file still shows: tcc restores it, or refuses the file."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from harness import Function, Model, Net, leaf
from torch import nn
from torch.utils.checkpoint import checkpoint


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        scaled = x * 4
        return scaled.round() / 4

    @staticmethod
    def backward(ctx, gradient):
        return gradient


rounded = Round.apply


class Quantized(nn.Linear):
    def forward(self, x):
        x = Round.apply(x) + x  # direct
        x = super().forward(x)
        return rounded(x) + x  # indirect


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Quantized(4, 4), Quantized(4, 4))

    def forward(self, x):
        return self.layers(x).sum()


class Scale(nn.Module):
    factor = 2

    def forward(self, x):
        x = x.sin()
        return x * self.factor


class Shifted(nn.Linear):
    def forward(self, x):
        return super().forward(x) + 1


def forward(x):
    return x.cos()


class Lookalikes(nn.Module):
    """Each call leaves a frame named `forward` that belongs to no module of the model."""

    def __init__(self):
        super().__init__()
        self.shifted = Shifted(4, 4)

    def forward(self, x):
        x = self.shifted(x)
        x = self.shifted.forward(x)
        x = forward(x)
        x = Scale()(x)
        x = checkpoint(self.shifted, x, use_reentrant=False)
        return nn.MSELoss()(x, x.flip(0))


class Reentrant(nn.Linear):
    def forward(self, x):
        return x.cos(), checkpoint(torch.sin, x, use_reentrant=True)  # checkpointed


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (x.detach() > 0).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


def net(function, **members):
    return Net(function, first=nn.Linear(4, 4), last=nn.Linear(4, 4), **members)


@pytest.fixture
def saved(tcc, tmp_path):
    """Exports the very module, where the `export` fixture takes a copy."""

    def save(module, example=None, decompose=False, strict=False):
        example = example or {"x": torch.randn(3, 4)}
        program = torch.export.export(module, (), example, strict=strict)
        torch.export.save(
            program.run_decompositions() if decompose else program, tmp_path / "m.pt2"
        )
        return Model(tcc, tmp_path / "m.pt2", module, example)

    return save


def errors_of(model, mode="grad", *flags):
    """The comment on each line that gets an error, with the error's text."""
    messages = model.tcc(model.path, f"--mode={mode}", "--emit=prim", *flags, status=1).stderr
    source = Path(__file__).read_text().splitlines()
    found = re.findall(rf"{re.escape(__file__)}:(\d+): error: (.*)", messages)
    assert len(found) == messages.count("error:"), messages
    return [(source[int(line) - 1].partition("# ")[2], text) for line, text in found]


def trusting(message):
    return re.findall(r"--trust-gradient=\S+", message)


@pytest.mark.parametrize(("mode", "strict"), [("grad", False), ("train", False), ("grad", True)])
def test_each_line_that_calls_a_function_gets_one_error(saved, mode, strict):
    errors = errors_of(saved(Stack(), strict=strict), mode)
    assert sorted(line for line, _ in errors) == ["direct", "indirect"]
    assert all(re.search("autograd.Function.*tcc.export", text) for _, text in errors)


def test_trust_covers_only_its_line(saved):
    model = saved(Stack())
    [(_, direct), _] = errors_of(model)
    assert [line for line, _ in errors_of(model, "grad", *trusting(direct))] == ["indirect"]
    other_file = trusting(direct)[0].replace("=test_", "=")
    assert len(errors_of(model, "grad", other_file)) == 2
    assert (
        "as in model.py:12" in model.tcc("check", model.path, "--trust-gradient=7", status=2).stderr
    )


def test_text_remembers_a_lost_gradient(saved, tcc, tmp_path):
    model, text = saved(Stack()), tmp_path / "m.mlir"
    text.write_text(model.emit("aten"))
    assert "autograd.Function" in tcc(text, "--mode=grad", "--emit=prim", status=1).stderr
    tcc(text, "--emit=prim")


def test_trusted_function_gets_the_gradient_of_its_forward(saved):
    model = saved(net(lambda m, x: Cube.apply(m.first(x))))
    model.check(flags=trusting(model.run_error("grad")))


def test_other_functions_named_forward_are_no_error(saved):
    saved(Lookalikes(), {"x": leaf(3, 4)}).check()


def test_reentrant_checkpoint_gets_its_own_remedy(saved):
    [(line, text)] = errors_of(saved(Reentrant(4, 4), {"x": leaf(3, 4)}))
    assert line == "checkpointed"
    assert "use_reentrant=False" in text


def test_function_in_a_forward_of_another_name(saved):
    model = saved(Function(lambda x: Round.apply(x.sum())), {"x": leaf(4)})
    assert "autograd.Function" in model.run_error("grad")


def test_hooks_around_the_model_are_no_function(saved):
    module = net(lambda m, x: m.first(x).sin())
    module.register_forward_hook(lambda _, __, y: y * 2)
    saved(module).check()


def test_published_function_with_the_plain_derivative_compiles(saved):
    activations = pytest.importorskip("timm.layers.activations_me")
    kinds = ("SwishMe", "MishMe", "HardSigmoidMe", "HardSwishMe", "HardMishMe")
    layers = nn.ModuleList(getattr(activations, kind)() for kind in kinds)
    saved(Net(lambda m, x: [f(x * 3) for f in m.fs], fs=layers), {"x": leaf(9, 4)}).check()


def teacher(m, x):
    with torch.no_grad():
        target = m.last(x)
    return (m.first(x) - target).square().sum()


def teacher_in_autocast(m, x):
    with torch.autocast("cpu", enabled=False):
        return teacher(m, x)


def clamped_through_detach(m, x):
    y = m.first(x)
    y.detach()[0].clamp_(0, 1)
    return y * x


def after_a_frozen_checkpoint(m, x):
    return m.last(checkpoint(torch.sin, x, use_reentrant=True))


def hooked():
    module = net(lambda m, x: m.last(m.first(x)))
    module.last.register_full_backward_hook(lambda _, given, __: (-given[0],))
    return module


def listed():
    module = net(lambda m, x: m.first(x) * m.shared[0])
    module.shared = [module.first.bias]
    return module


def of(function):
    return lambda: net(function)


@pytest.mark.parametrize(
    ("make", "decompose", "words"),
    [
        (of(lambda m, x: Reversed.apply(m.first(x))), False, "returns its input"),
        (of(lambda m, x: Step.apply(m.first(x)) * m.last(x)), False, "autograd.Function"),
        (of(lambda m, x: Round.apply(m.first(x))), True, "autograd.Function"),
        (of(lambda m, x: x.clone().add_(Round.apply(m.first(x)))[0]), False, "autograd.Function"),
        (of(lambda m, x: Reversed.apply(m.first(x))), True, "returns its input"),
        (hooked, False, "backward hook"),
        (hooked, True, "backward hook"),
        (of(after_a_frozen_checkpoint), False, "reentrant"),
        (of(lambda m, x: checkpoint(m.last, m.first(x), use_reentrant=True)), True, "reentrant"),
        (of(teacher), True, "no_grad"),
        (of(teacher_in_autocast), False, "within torch.autocast"),
        (of(clamped_through_detach), True, "writes to the result of detach()"),
        (listed, False, "through a list"),
    ],
    ids=lambda value: value if isinstance(value, str | bool) else "",
)
def test_lost_gradient_is_refused(saved, make, decompose, words):
    model = saved(make(), decompose=decompose)
    message = model.run_error("grad")
    assert words in message
    assert "tcc.export" in message
    model.tcc(model.path, "--emit=prim")


def test_trusted_region_is_restored(saved):
    model = saved(net(teacher), decompose=True)
    model.check(flags=trusting(model.run_error("grad")))


@pytest.mark.filterwarnings("ignore:To copy construct")
def test_decomposed_detach_is_restored(saved):
    def forward(m, x):
        y = m.first(x)
        copy = torch.tensor(y) * torch.detach(m.last.bias)
        return y[...] * F.softmax(m.last(x).detach(), 1) + copy

    saved(net(forward), decompose=True).check()


@pytest.mark.parametrize("decompose", [False, True])
def test_no_error_where_no_gradient_would_pass(saved, decompose):
    def forward(m, x):
        y = m.first(Round.apply(x))
        with torch.no_grad():
            positions = x.cos()
        z = y * positions + Round.apply(y).detach()
        with torch.no_grad():
            m.mean.lerp_(y.mean(0), 0.1)
        return z

    saved(net(forward, mean=torch.zeros(4)), decompose=decompose).check()


def test_function_under_no_grad_is_no_error(saved):
    def forward(m, x):
        with torch.no_grad():
            target = Round.apply(m.last(x))
        return m.first(x) * target

    saved(net(forward)).check()


def test_only_the_gradients_that_are_asked_for_count(saved):
    def forward(m, x):
        return m.last(Round.apply(m.first(x))).sum(), m.last(x), x

    model = saved(net(forward), {"x": leaf(3, 4)})
    assert model.emit("prim", "train", flags=["--freeze=first.*"])
    assert model.emit("prim", "grad", flags=["--grad-outputs=1"])
    assert "autograd.Function" in model.run_error("grad", flags=["--freeze=first.*"])


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_one_tensor_as_two_examples_is_refused(saved, device):
    x = torch.ones(4, device=device)
    model = saved(Function(lambda a, n, b: a * n), {"a": x, "n": 2, "b": x})
    message = model.tcc("check", model.path, status=1).stderr
    assert re.search("the input 'a' and the input 'b'.*clone", message)


def test_file_without_examples_that_looks_merged_is_refused(tcc, tmp_path):
    x = torch.ones(4)
    program = torch.export.export(Function(lambda a, b: a * 2 - b), (x, x))
    program.example_inputs = None
    torch.export.save(program, tmp_path / "model.pt2")
    message = tcc("check", tmp_path / "model.pt2", status=1).stderr
    assert re.search("error: the model never reads its input 'a'.*for 'b'.*clone", message)


def test_parameter_as_an_example_is_refused(saved):
    module = net(lambda m, x: m.last(x) * m.first.bias)
    model = saved(module, {"x": module.first.bias})
    assert "the parameter 'first.bias' and the input 'x'" in model.run_error()


def test_views_of_one_example_and_unread_inputs_stay_apart(saved):
    x = torch.randn(4)
    model = saved(Function(lambda a, b, c: b * b - c), {"a": x, "b": x.view(4), "c": x.detach()})
    model.check(inputs={name: torch.randn(4) for name in "abc"})
    assert model.tcc("check", model.path).stderr == ""


def test_parameters_that_share_memory_do_not_train_apart(saved):
    module = net(lambda m, x: m.last(m.first(x)).sum())
    module.last.weight = nn.Parameter(module.first.weight.t())
    model = saved(module)
    assert "'first.weight' shares memory with 'last.weight'" in model.run_error("train")
    model.check("grad")
    assert model.emit("prim", "train", flags=["--freeze=*.weight"])


def test_column_blocks_of_one_matrix_share_nothing(saved):
    module = net(lambda m, x: m.last(m.first(x)).sum())
    module.first.weight, module.last.weight = map(nn.Parameter, torch.randn(4, 8).chunk(2, 1))
    assert saved(module).emit("prim", "train")


def test_a_renormalized_table_keeps_its_gradient_after_decompositions(export):
    def looked_up(table, words):
        copy = table * 1
        return F.embedding(words, copy, max_norm=1.0), copy.sum()

    inputs = {"table": leaf(7, 5), "words": torch.tensor([1, 3, 3])}
    export(looked_up, inputs, decompose=True).check()
