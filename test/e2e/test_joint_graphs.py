"""Files that hold a forward and a backward pass."""

import pytest
import torch
import torch.nn.functional as F
from harness import Model, leaf
from torch import nn
from torch.export.experimental import _export_forward_backward

aten = torch.ops.aten


def joint(tcc, folder, module, inputs):
    program = _export_forward_backward(torch.export.export(module, tuple(inputs.values())))
    # PyTorch leaves an internal name on the gradient of an input, and then fails to save it.
    wanted = (name for name, value in inputs.items() if value.requires_grad)
    for spec in program.graph_signature.output_specs:
        if spec.kind.name == "GRADIENT_TO_USER_INPUT":
            spec.target = next(wanted)
    torch.export.save(program, folder / "model.pt2")
    return Model(tcc, folder / "model.pt2", module, inputs)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.scores = nn.Linear(6, 8), nn.Linear(7, 5)
        self.hidden.bias.requires_grad_(False)

    def forward(self, x, labels):
        scores = self.scores(F.gelu(self.hidden(x))[:, 1:])
        return F.cross_entropy(scores, labels), scores.detach()


def test_joint_graph_in_every_mode(tcc, tmp_path):
    inputs = {"x": leaf(4, 6), "labels": torch.tensor([0, 4, -100, 2])}
    model = joint(tcc, tmp_path, Classifier(), inputs)
    model.check("grad")

    gradients, outputs = model.run("grad"), model.run()
    names = ["state.hidden.weight", "state.scores.weight", "state.scores.bias", "input.x"]
    for position, name in enumerate(names, 2):
        torch.testing.assert_close(outputs[f"output.{position}"], gradients[f"grad.{name}"])

    trained = model.run("train", flags=["--optimizer=sgd", "--lr=0.5"])
    step = model.module.scores.weight - trained["state.scores.weight"]
    torch.testing.assert_close(step, 0.5 * gradients["grad.state.scores.weight"])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Parameter(torch.randn(2, 4, 5, 8))
        self.key, self.value = (nn.Parameter(torch.randn(2, 2, 5, 8)) for _ in range(2))

    def forward(self, x):
        operands = self.query, self.key, self.value
        return (
            F.scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True) * x
        ).sum()


@pytest.mark.slow
def test_joint_attention(tcc, tmp_path):
    joint(tcc, tmp_path, Attention(), {"x": torch.randn(2, 4, 5, 8)}).check("grad")


@pytest.mark.slow
def test_joint_llama(tcc, tmp_path):
    hf = pytest.importorskip("transformers")

    class Loss(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
            config = hf.LlamaConfig(vocab_size=30, num_hidden_layers=1, **sizes)
            self.model = hf.LlamaForCausalLM(config)

        def forward(self, ids):
            return self.model(ids, labels=ids, use_cache=False).loss

    joint(tcc, tmp_path, Loss(), {"ids": torch.randint(30, (2, 5))}).check("grad", widen=False)


def test_backward_operators(export):
    def gradients(g, x, p, classes):
        scalar, weight = g[0, 0], p[0]
        return (
            aten.tanh_backward(g, p),
            aten.sigmoid_backward(g, p),
            aten.logit_backward(g, p),
            aten.logit_backward(g, p, 0.3),
            aten.silu_backward(g, x),
            aten.mish_backward(g, x),
            aten.gelu_backward(g, x),
            aten.gelu_backward(g, x, approximate="tanh"),
            aten.glu_backward(g[:, :3], x, -1),
            aten.threshold_backward(g, x, 0.5),
            aten.leaky_relu_backward(g, x, 0.1, False),
            aten.hardtanh_backward(g, x, -1, 2),
            aten.hardsigmoid_backward(g, x),
            aten.hardswish_backward(g, x),
            aten.softplus_backward(g, x, 2, 3),
            aten.softshrink_backward(g, x, 1),
            aten.hardshrink_backward(g, x, 1),
            aten.log_sigmoid_backward(g, x, (-x.abs()).exp()),
            aten.elu_backward(g, 1.5, 2, 0.5, False, x),
            aten.elu_backward(g, 1.5, 2, 0.5, True, x),
            aten._softmax_backward_data(g, p, -1, g.dtype),
            aten._log_softmax_backward_data(g, p.log(), 0, g.dtype),
            aten.native_dropout_backward(g, x > 0, 2),
            aten.slice_backward(g, [4, 14], -1, -12, 2**62, 2),
            aten.select_backward(g, [4, 3, 6], 1, -1),
            aten.nll_loss_backward(scalar, x, classes, weight, 1, 2, p[1, 1]),
            aten.nll_loss_backward(g[:, 0], x, classes, None, 0, -100, p[1, 1]),
            aten.nll_loss2d_backward(
                scalar, x.view(1, 6, 2, 2), classes.view(1, 2, 2), None, 2, 0, p[1, 1]
            ),
            *aten.nll_loss_forward(x, classes, weight, 1, 2),
            *aten.nll_loss_forward(x, classes, None, 0, 2),
            aten.mse_loss_backward(scalar, x, p, 1),
            aten.huber_loss_backward(g, x, p, 0, 1.5),
            aten.smooth_l1_loss_backward(scalar, x, p, 2, 1.5),
            aten.binary_cross_entropy_backward(scalar, p, p.flip(0), weight),
        )

    inputs = {"g": torch.randn(4, 6), "x": 3 * torch.randn(4, 6), "p": torch.rand(4, 6)}
    export(gradients, inputs | {"classes": torch.tensor([5, 2, 0, 1])}).check(widen=False)
