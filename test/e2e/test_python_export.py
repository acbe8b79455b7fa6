"""tcc.export and tcc.verify, on a GPU or else in the simulator."""

import inspect

import models
import pytest
import torch
import torch.nn.functional as F
from against_eager import on_device
from harness import Function, Model, leaf, write_tensors
from torch import nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint
from training import check_training, sgd


class Clipped(torch.autograd.Function):
    """Its backward is not linear, so no forward could imply it."""

    @staticmethod
    def forward(ctx, x, limit):
        ctx.limit = limit
        return x.round()

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        return gradient.clamp(-ctx.limit, ctx.limit), None


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(x, scale):
        return x * scale, x.sin(), x.cos(), x.argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output[1])
        ctx.mark_non_differentiable(output[2])

    @staticmethod
    def backward(ctx, first, second, *_):
        x, scale, sine = ctx.saved_tensors
        return first * scale + second * sine + 1, 13 * first * x


clipped = Clipped.apply


class Custom(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.scale = nn.Linear(6, 6), nn.Parameter(torch.randn(6))

    def forward(self, x):
        class Reversed(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x.view_as(x))
            backward = staticmethod(lambda ctx, gradient: -gradient)

        a, b, c, _ = Pair.apply(clipped(self.layer(x) * 4, 0.02), self.scale)
        with torch.no_grad():
            fixed = clipped(a, 1)
        d = checkpoint(lambda t: Reversed.apply(self.layer(t)), a, use_reentrant=True)
        only_first, *_ = Pair.apply(d * fixed + b * c, self.scale)
        return only_first.mean()


def test_custom_backward_is_kept(exported):
    model = exported(Custom(), {"x": leaf(5, 6)})
    model.check("grad")
    model.check("infer")
    check_training(model, sgd(lr=0.001))
    assert model.tcc(model.path, "--mode=grad", "--emit=prim").stderr == ""
    assert not hasattr(Clipped.forward, "original")


def test_custom_backward_with_dynamic_sizes(exported):
    model = exported(Custom(), {"x": leaf(5, 6)}, dynamic_shapes={"x": {0: torch.export.Dim("n")}})
    model.check(inputs={"x": leaf(9, 6)})
    model.check(inputs={"x": leaf(1, 6)})


def test_one_tensor_as_two_inputs(exported):
    x = torch.randn(4)
    model = exported(Function(lambda a, b: a * 2 + b), {"a": x, "b": x})
    model.check(inputs={"a": x, "b": x + 1})


@pytest.mark.parametrize("on_meta", [False, True], ids=["dropped", "meta"])
def test_model_without_weights_keeps_ties_and_buffers(package, tcc, tmp_path, on_meta):
    config = models.llama_config(tie_word_embeddings=True, num_hidden_layers=1)
    real, tokens = models.causal_model(config), torch.randint(50, (2, 6))
    inputs = {"input_ids": tokens, "labels": tokens, "use_cache": False}
    with torch.device("meta" if on_meta else "cpu"):
        empty = type(real)(config)
    path = package.export(empty, inputs, tmp_path / "model.pt2", weights=False)
    weights = write_tensors(tmp_path / "weights.safetensors", dict(real.named_parameters()))
    assert path.stat().st_size < weights.stat().st_size
    Model(tcc, path, real, inputs).check(flags=[f"--weights={weights}"])


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


class Block(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(16, 32), middle, nn.Linear(32, 16)

    def forward(self, x):
        x = self.middle(self.first(x).relu_())
        return self.last(F.gelu(x))


def test_verify_gives_the_errors_of_a_right_model(package):
    model = on_device(Block(nn.BatchNorm1d(32)))
    errors = package.verify(model, on_device(leaf(8, 16)))
    assert {"output 0", "the gradient of 'last.weight'", "the gradient of input 0"} <= errors.keys()
    assert 0 < max(errors.values()) < 1e-4
    assert model.middle.num_batches_tracked == 0
    assert package.verify(*on_device((Custom(), {"x": leaf(5, 6)})))


def test_verify_names_the_first_op_that_differs(package):
    with pytest.raises(package.Mismatch, match="part at linear") as caught:
        package.verify(
            *on_device((Block(nn.Tanh()), leaf(8, 16))),
            flags=["--fp8=rowwise", "--fp8-layers=*last"],
        )
    assert caught.value.source == line_of(Block.forward, "self.last")

    with pytest.raises(package.Mismatch, match=r"part at dropout.*call eval"):
        package.verify(*on_device((Block(nn.Dropout()), leaf(8, 16))))


def test_verify_names_where_a_gradient_goes_wrong(package):
    def hooked(x):
        y = x.sin()
        z = y * 3
        z.grad_fn.register_prehook(lambda gradients: (-gradients[0],))
        return z.exp()

    with pytest.raises(package.Mismatch, match="the gradient") as caught:
        package.verify(*on_device((Block(Function(hooked)), leaf(8, 16))))
    assert caught.value.source in (line_of(hooked, "y * 3"), line_of(hooked, "x.sin()"))
