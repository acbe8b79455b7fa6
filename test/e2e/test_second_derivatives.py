"""The reverse sweep, applied to its own result, against PyTorch's double backward."""

import dataclasses

import torch
import torch.nn.functional as F
from harness import Function, Model, leaf
from torch import special

DOUBLE = torch.float64


def with_gradients(model):
    """A model that also takes its output's gradient, and returns those of its inputs."""
    optimizer = dataclasses.replace(model.tcc, path=model.tcc.path.with_name("tcc-opt"))
    source, path = model.path.with_name("aten.mlir"), model.path.with_name("gradients.mlir")
    source.write_text(model.emit("aten"))
    optimizer(source, "--tcc-functionalize", "--tcc-differentiate=create-graph", "-o", path)

    def in_eager(grad_output0, **inputs):
        output = model.module(**inputs)
        leaves = [t for t in inputs.values() if t.requires_grad]
        return output, *torch.autograd.grad(output, leaves, grad_output0, create_graph=True)

    gradient = torch.randn_like(model.module(**model.inputs)).requires_grad_()
    return Model(model.tcc, path, Function(in_eager), model.inputs | {"grad_output0": gradient})


def of_each_row(*functions):
    """An error names the row, and so the function."""
    return lambda x: torch.stack([f(row) for f, row in zip(functions, x, strict=True)])


def test_special_functions(export):
    def around_zero(function):
        return lambda x: function(4 * x - 2)

    def of_two(function):
        return lambda x: function(x, x.flip(0) + x[:1])

    functions = [
        *(torch.asin, torch.acos, torch.erfinv, torch.logit, special.ndtri, special.entr),
        lambda x: torch.acosh(x + 1),
        *map(around_zero, (torch.erfc, special.erfcx, special.log_ndtr, torch.asinh, F.elu)),
        *map(around_zero, (special.i0, special.i0e, F.logsigmoid)),
        *(special.i1, special.i1e, torch.sinc),
        *map(of_two, (torch.hypot, torch.xlogy, special.xlog1py, torch.copysign)),
        lambda x: torch.logaddexp(x, x.flip(0)) + torch.logaddexp2(x, x.flip(0)),
    ]
    # At 0.5 the functions around zero are at zero, and a row ties with its mirror image.
    x = torch.tensor([0.1, 0.3, 0.5, 0.65, 0.9], dtype=DOUBLE).repeat(len(functions), 1)
    with_gradients(export(of_each_row(*functions), {"x": x.requires_grad_()})).check()


def test_gamma_functions(export):
    """PyTorch's own trigamma is off by 5e-10 at 0.9, so its zeta function is the reference."""
    x = torch.tensor([0.1, 0.3, 0.5, 0.65, 0.9], dtype=DOUBLE).repeat(2, 1)
    model = with_gradients(
        export(of_each_row(torch.lgamma, torch.digamma), {"x": x.clone().requires_grad_()})
    )
    ones = torch.ones_like(x)
    inputs = {"x": x, "grad_output0": ones, "grad.output.0": 0 * ones, "grad.output.1": ones}
    expected = torch.stack([special.zeta(2, x[0]), -2 * special.zeta(3, x[1])])
    actual = model.run("grad", inputs=inputs)["grad.input.x"]
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=0)


def test_composites(export):
    def scalar(function):
        return lambda x: function(x).expand(x.shape)

    functions = [
        *(torch.sigmoid, F.silu, F.gelu, lambda x: F.gelu(x, approximate="tanh")),
        *(lambda x: x.softmax(0), lambda x: x.log_softmax(0), lambda x: x.logcumsumexp(0)),
        *(lambda x: F.layer_norm(x, (6,)), lambda x: F.rms_norm(x, (6,), eps=1e-6)),
        lambda x: x.sort().values ** 3,
        lambda x: F.binary_cross_entropy(x.sigmoid(), x.flip(0).sigmoid(), reduction="none"),
        scalar(lambda x: F.cosine_similarity(x[:3], x[3:], dim=0)),
        *(scalar(torch.std), scalar(lambda x: x.logsumexp(0))),
        *[scalar(lambda x: x.prod(0))] * 3,
    ]
    x = torch.randn(len(functions), 6, dtype=DOUBLE)
    x[-2, 1] = x[-1, 2] = x[-1, 4] = 0
    with_gradients(export(of_each_row(*functions), {"x": x.requires_grad_()})).check()


def test_a_network_with_indexing_and_a_branch(export):
    def function(table, first, second, ids, labels):
        hidden = F.linear(table[ids], first).tanh()
        pooled = torch.zeros_like(hidden).index_add(0, labels, hidden)
        scores = F.linear(pooled, second)
        operands = (scores, hidden)
        taken, other = (
            lambda s, h: s * h.sum(1, True),
            lambda s, h: (-h).square().neg().sqrt()[:, :3] * s,
        )
        if torch.compiler.is_exporting():
            scores = torch.cond(ids.sum() > 0, taken, other, operands)  # The other is NaN.
        else:
            scores = taken(*operands)
        return F.cross_entropy(scores, labels, label_smoothing=0.1)

    inputs = {
        "table": leaf(7, 4, dtype=DOUBLE),
        "first": leaf(5, 4, dtype=DOUBLE),
        "second": leaf(3, 5, dtype=DOUBLE),
        "ids": torch.tensor([6, 1, 1, 0]),
        "labels": torch.tensor([2, 0, 2, 1]),
    }
    with_gradients(export(function, inputs)).check()


LOW_LEVEL = """
!x = !prim.tensor<[6], f64>
!positions = !prim.tensor<[6], i64>
!bounds = !prim.tensor<[3], i64>
!sums = !prim.tensor<[3], f64>
func.func @forward(%x: !x, %order: !positions, %begin: !bounds, %end: !bounds) -> (!x, !sums) {
  %stored = prim.materialize %x : !x
  %placed = prim.place %stored, %order : (!x, !positions) -> !x
  %sums = prim.segment_sum %x, %order, %begin, %end {axis = 0}
      : (!x, !positions, !bounds, !bounds) -> !sums
  return %placed, %sums : !x, !sums
}
"""


def test_what_decompositions_emit(tcc, tmp_path):
    def in_eager(arg0, arg1, arg2, arg3):
        sums = [arg0[arg1[begin:end]].sum() for begin, end in zip(arg2, arg3, strict=True)]
        return arg0[arg1.argsort()], torch.stack(sums)

    path = tmp_path / "model.mlir"
    path.write_text(LOW_LEVEL)
    lists = {"arg1": [3, 0, 5, 1, 2, 4], "arg2": [1, 3, 4], "arg3": [3, 3, 5]}
    inputs = {name: torch.tensor(values) for name, values in lists.items()}
    Model(tcc, path, Function(in_eager), {"arg0": leaf(6, dtype=DOUBLE)} | inputs).check()
