"""Loops that have a gradient: recurrent layers, scan, map and a bounded while_loop."""

import pytest
import torch
from harness import leaf
from test_control_flow import cond, while_loop
from torch import nn
from torch._higher_order_ops import map as exported_map
from torch._higher_order_ops import scan as exported_scan
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

slow = pytest.mark.slow
LENGTH, BATCH = Dim("length", min=2, max=300), Dim("batch", min=2, max=8)


def scan(step, state, xs, reverse=False):
    """The reference is a Python loop."""
    if torch.compiler.is_exporting():
        return exported_scan(step, state, xs, reverse=reverse)
    ys = []
    for x in xs.flip(0) if reverse else xs:
        state, y = step(state, x)
        ys.append(y)
    return state, torch.stack(ys[::-1] if reverse else ys)


def map_rows(function, xs, *others):
    if torch.compiler.is_exporting():
        return exported_map(function, xs, *others)
    return torch.stack([function(x, *others) for x in xs])


class FromState(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def state(self, h):
        return (h[..., :3].tanh(), h) if isinstance(self.layer, nn.LSTM) else h

    def forward(self, x, h):
        return self.layer(x, self.state(h))


LAYERS = [
    pytest.param(lambda: nn.LSTM(5, 4, bidirectional=True, proj_size=3), id="lstm"),
    pytest.param(lambda: nn.GRU(5, 4, 2, bias=False), id="gru", marks=slow),
    pytest.param(lambda: nn.RNN(5, 4, bidirectional=True), id="tanh", marks=slow),
    pytest.param(lambda: nn.RNN(5, 4, 2, "relu"), id="relu", marks=slow),
]


@pytest.mark.parametrize("layer", LAYERS)
def test_recurrent_layer_of_any_length(exported, layer):
    sizes = {"x": {0: LENGTH, 1: BATCH}, "h": {1: BATCH}}
    inputs = {"x": leaf(4, 3, 5), "h": leaf(2, 3, 4)}
    model = exported(FromState(layer()), inputs, dynamic_shapes=sizes)
    model.check(inputs={"x": leaf(7, 2, 5), "h": leaf(2, 2, 4)})


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_long_layer_is_a_loop_and_a_short_one_is_not(export, dtype):
    layer = nn.GRU(3, 4, batch_first=True).to(dtype)
    assert "prim.while" not in export(layer, {"input": leaf(2, 5, 3, dtype=dtype)}).emit("prim")
    model = export(layer, {"input": leaf(2, 130, 3, dtype=dtype)})
    model.check()
    # The inputs' projection and a step. Backward adds a step, and three gradients after its loop.
    assert model.emit("prim", "grad").count("prim.matmul") == 6
    # Inference keeps only the outputs.
    assert model.emit("prim").count("prim.update_slice") == 1


@slow
def test_dropout_between_the_layers_of_a_loop(exported):
    rnn = nn.RNN(8, 8, 2, "relu", bias=False, dropout=0.25)
    for name, weight in rnn.named_parameters():
        weight.data = torch.eye(8) * ("ih" in name)
    model = exported(rnn, {"input": torch.ones(3, 300, 8)}, dynamic_shapes={"input": {0: LENGTH}})
    output = model.run()["output.0"]
    assert output.unique().tolist() == pytest.approx([0, 4 / 3])
    assert output.mean() == pytest.approx(1, abs=0.04)


class Packing(FromState):
    def __init__(self, layer, keeps_length):
        super().__init__(layer)
        self.keeps_length = keeps_length

    def forward(self, x, h, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        packed, last = self.layer(packed, self.state(h))
        total = x.shape[1] if self.keeps_length else None
        y, _ = pad_packed_sequence(packed, True, padding_value=-1.0, total_length=total)
        return y if self.keeps_length else y.mean(1), last


def sequences(steps, lengths):
    x = torch.randn(len(lengths), steps, 5)
    x[torch.arange(steps) >= torch.tensor(lengths)[:, None]] = torch.nan
    h = leaf(2, len(lengths), 4)
    return {"x": x.requires_grad_(), "h": h, "lengths": torch.tensor(lengths)}


@slow
@pytest.mark.parametrize("keeps_length", [True, False])
@pytest.mark.parametrize("layer", LAYERS[:2])
def test_packed_sequences(exported, layer, keeps_length):
    sizes = {"x": {1: LENGTH}, "h": None, "lengths": None}
    model = exported(Packing(layer(), keeps_length), sequences(4, [2, 4, 3]), dynamic_shapes=sizes)
    model.check(inputs=sequences(7, [5, 1, 6]))
    assert "assertion" in model.run_error(inputs=sequences(7, [5, 0, 6]))


def test_packed_sequences_of_a_short_static_length(exported):
    model = exported(Packing(nn.GRU(5, 4, bidirectional=True), True), sequences(3, [2, 3, 1]))
    model.check(inputs=sequences(3, [1, 2, 2]))


@slow
def test_packed_sequences_with_dropout_pass_the_check_against_the_model(exported):
    model = exported(Packing(nn.GRU(5, 4, 2, dropout=0.5), True), sequences(3, [2, 3, 1]))
    assert "prim.random" in model.emit("prim")


def test_the_data_of_a_packed_sequence_is_refused(package, exported):
    with pytest.raises(package.Error, match=r"reads the data of a PackedSequence"):
        exported(lambda x: pack_padded_sequence(x, [2, 1]).data, {"x": leaf(2, 2, 3)})
    assert len(pack_padded_sequence(torch.ones(2, 2, 3), [2, 1]).data) == 3


def filtered(xs, h, w):
    def step(state, x):
        h, count = state
        h = torch.tanh(h @ w + x * count + h.detach())
        return (h, count + 1), h.sum(1) * w[0, 0]

    return scan(step, (h, torch.tensor(1.0)), xs, reverse=True)


def test_scan(export):
    inputs = {"xs": leaf(4, 2, 3), "h": leaf(2, 3), "w": leaf(3, 3)}
    model = export(filtered, inputs, dynamic={"xs": {0: LENGTH}, "h": None, "w": None})
    model.check(inputs=inputs | {"xs": leaf(6, 2, 3)})


def nested(xs, w, table, i):
    def row(x, w):
        def step(total, element):
            total = cond(
                element > 0, lambda t: t * element.sqrt(), lambda t: t + table[i].sum(), (total,)
            )
            return total.sin(), total * 2

        return scan(step, w, x)[1]

    return map_rows(row, xs, w)


@slow
def test_a_cond_in_a_scan_in_a_map(exported):
    inputs = {"xs": leaf(3, 4), "w": leaf(2), "table": leaf(5), "i": torch.tensor([1, 3])}
    model = exported(nested, inputs)
    model.check()
    bad = inputs | {"xs": -torch.ones(3, 4), "i": torch.tensor([1, 5])}
    assert "out of range" in model.run_error(inputs=bad)


@slow
def test_backward_sees_the_numbers_that_each_trip_drew(export):
    model = export(lambda x: map_rows(lambda r: r * torch.rand_like(r), x).sum(), {"x": leaf(3, 8)})
    results = model.run("grad")
    drawn = results["grad.input.x"]
    assert len(drawn.unique()) == drawn.numel()
    torch.testing.assert_close(results["output.0"], (drawn * model.inputs["x"]).sum())


def newton(a, start):
    def is_far(i, x):
        return (i < 20) & ((x * x - a).abs().max() > 1e-2)

    return while_loop(is_far, lambda i, x: (i + 1, (x + a / x) / 2), (start, a + 1))


def test_a_bounded_while_loop(export):
    def given(a, start=0):
        return {"a": torch.tensor(a, requires_grad=True), "start": torch.tensor(start)}

    model = export(newton, given([2.0, 90.0]))
    model.check()
    model.check(inputs=given([2.0, 90.0], start=20))


def damped(x, start):
    return while_loop(
        lambda i, y: i <= x.shape[0], lambda i, y: (i + 2, y.sin() * x), (start, x * 2)
    )[1]


@slow
def test_a_size_bounds_a_loop_whose_counter_must_not_start_below_zero(export):
    inputs = {"x": leaf(3), "start": torch.tensor(0)}
    model = export(damped, inputs, dynamic={"x": {0: LENGTH}, "start": None})
    model.check(inputs=inputs | {"x": leaf(6)})
    early = inputs | {"start": torch.tensor(-4)}
    model.check("infer", inputs=early)
    assert "assertion" in model.run_error("grad", inputs=early)


@slow
def test_a_body_without_a_derivative_is_refused_only_for_a_gradient(export):
    def halve(x):
        return while_loop(lambda t: t.abs().sum() > 1, lambda t: (t / 2,), (x,))[0].clone()

    model = export(lambda x: map_rows(halve, x), {"x": leaf(2, 4)})
    model.check("infer")
    assert "unless a counter bounds its trips" in model.run_error("grad")


@slow
def test_a_loop_over_a_length_that_depends_on_data(exported):
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.GRU(5, 4), nn.LSTM(4, 3, bidirectional=True)

        def forward(self, x, lengths):
            y, _ = pad_packed_sequence(self.first(pack_padded_sequence(x, lengths))[0])
            y, (h, _) = self.second(y)
            return y.sum(0), h

    exported(Twice(), {"x": leaf(5, 2, 5), "lengths": torch.tensor([3, 2])}).check()


@slow
def test_a_weight_that_each_trip_narrows(export):
    def narrowed(xs, w):
        def step(h, x):
            h = torch.tanh((h.bfloat16() @ w.bfloat16()).float() + x)
            return h, h * 2

        return scan(step, torch.zeros(2, 8), xs)[1]

    model = export(narrowed, {"xs": leaf(5, 2, 8), "w": (torch.randn(8, 8) / 4).requires_grad_()})
    model.check(precision=torch.bfloat16)


@slow
@pytest.mark.parametrize("derivative", ["grad", "jvp", "beside"])
def test_a_derivative_in_forward_is_refused_with_a_dynamic_length(package, exported, derivative):
    class Slope(nn.GRU):
        def outputs(self, x):
            return super().forward(x)[0]

        def forward(self, x):
            if derivative == "jvp":
                return torch.func.jvp(self.outputs, (x,), (x,))[1]
            y = self.outputs(x)
            energy = y.sum() if derivative == "grad" else x.sin().sum()
            return y + torch.autograd.grad(energy, x, create_graph=True)[0]

    with pytest.raises(package.Error, match="recurrent layer of dynamic length"):
        exported(Slope(3, 3), {"x": leaf(4, 2, 3)}, dynamic_shapes={"x": {0: LENGTH}}, check=False)
