"""Pooling, resizing, sampling and recurrent layers give eager PyTorch's values and gradients."""

import re

import pytest
import torch
import vision_samples as samples
from harness import leaf
from test_operators import check_samples
from torch import nn

slow = pytest.mark.slow
FORMS = [pytest.param(False, id="default"), pytest.param(True, id="decomposed", marks=slow)]
QUICK = {"max pooling", "interpolation"}


@pytest.mark.parametrize("decompose", FORMS)
@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=() if name in QUICK else slow) for name in samples.FAMILIES]
)
def test_values_and_gradients(export, family, decompose):
    text = samples.FAMILIES[family]
    if decompose:  # PyTorch cannot decompose these.
        text = re.sub(r".*affine_grid.*\n", "", text)
    check_samples(export, text, decompose=decompose, operands=samples.operands)


@slow
@pytest.mark.parametrize("family", samples.FAMILIES)
def test_double_precision(export, family):
    check_samples(export, samples.FAMILIES[family], torch.float64, operands=samples.operands)


@slow
@pytest.mark.parametrize("decompose", FORMS)
def test_antialiasing(export, decompose):
    check_samples(export, samples.ANTIALIASED, decompose=decompose, operands=samples.operands)


@slow
def test_half_precision_rounds_once(export):
    text = """
        F.avg_pool2d(image, (4, 3), 2, 1), F.adaptive_avg_pool2d(image, (3, 1))
        *F.max_pool2d(ties, 3, 2, 1, return_indices=True), F.adaptive_max_pool2d(ties, 3)
        F.interpolate(image, (9, 4), mode="bicubic"), F.interpolate(image, (9, 4))
        F.fold(columns, (4, 5), 2), F.affine_grid(theta, (2, 1, 3, 4), False)
    """
    check_samples(export, text, torch.bfloat16, operands=samples.operands)


@slow
def test_backward_operators_and_integers(export):
    check_samples(export, samples.FORWARD_ONLY, mode="infer", operands=samples.operands)


class Layers(nn.ModuleList):
    def forward(self, x):
        return [layer(x) for layer in self]


@pytest.mark.parametrize("decompose", FORMS)
def test_recurrent_layers(export, decompose):
    layers = [nn.LSTM(5, 4, bidirectional=True, batch_first=True), nn.GRU(5, 4, bias=False)]
    export(Layers(layers), {"x": leaf(2, 3, 5)}, decompose=decompose).check()


class WithState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 4, 2, bidirectional=True, proj_size=3, dropout=0.5).eval()
        self.stacks = nn.ModuleList(
            [nn.GRU(5, 4, 4), nn.RNN(5, 4, 2, bidirectional=True), nn.RNN(5, 4, 4, "relu")]
        )
        self.lstm_cell = nn.LSTMCell(5, 4)
        self.cells = nn.ModuleList(
            [nn.GRUCell(5, 4), nn.RNNCell(5, 4, bias=False), nn.RNNCell(5, 4, nonlinearity="relu")]
        )

    def forward(self, x, h):
        return (
            self.lstm(x, (h[..., :3].tanh(), h)),
            [stack(x, h) for stack in self.stacks],
            self.lstm_cell(x[0], (h[0], h[1])),
            [cell(x[0], h[0]) for cell in self.cells],
        )


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_recurrent_state_projections_and_cells(export, dtype):
    inputs = {"x": leaf(3, 2, 5, dtype=dtype), "h": leaf(4, 2, 4, dtype=dtype)}
    export(WithState().to(dtype), inputs).check()


@slow
def test_dropout_acts_between_recurrent_layers_only(export):
    rnn = nn.RNN(8, 8, 2, "relu", bias=False, dropout=0.25)
    for name, weight in rnn.named_parameters():
        weight.data = torch.eye(8) * ("ih" in name)
    output = export(rnn, {"input": torch.ones(2, 500, 8)}).run()["output.0"]
    assert output.unique().tolist() == pytest.approx([0, 4 / 3])
    assert output.mean() == pytest.approx(1, abs=0.04)


@slow
def test_unpooling_reports_an_index_out_of_range(export):
    inputs = {"input": torch.ones(1, 1, 1, 2), "indices": torch.tensor([[[[0, 7]]]])}
    model = export(nn.MaxUnpool2d(2), inputs)
    assert "out of range" in model.run_error(inputs=inputs | {"indices": inputs["indices"] + 1})
