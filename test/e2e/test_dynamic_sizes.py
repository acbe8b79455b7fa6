"""Ops, guards and ranges of models that are exported with dynamic sizes."""

import math

import pytest
import torch
import torch.nn.functional as F
from any_size import Library, all_dimensions
from harness import leaf
from torch.export import Dim

slow = pytest.mark.slow


def x_of(*shape):
    return {"x": leaf(*shape)}


def positions(x, axis):
    return torch.arange(x.size(axis))


def written(x, change):
    y = x.clone()
    change(y)
    return y


#: Functions of an [n, t, 6] tensor that hold for every n and t.
ANY_SIZE = {
    "views": lambda x: (
        x.view(-1, 3),
        x.view(x.size(0), -1, 2, 3).transpose(1, 2).reshape(x.size(0), 2, -1),
        x.flatten(1),
        x[:, :, 1::2],
        x[:, -1],
        x[0, :, :4],
        *x.split(4, dim=2),
        *torch.cat([x, x], 1).chunk(2, dim=1),
        x[:, None].expand(-1, 3, -1, -1),
        x.sum(1, keepdim=True).expand_as(x),
        x.repeat(2, 1, 1),
        x.flip(1),
        F.pad(x, (0, 0, 2, 1), value=3.0),
    ),
    "numbers": lambda x: (
        x * x.size(0) + x.size(1) // 2 - x.size(1) % 3,
        x * x.size(1) ** -0.5 + x.size(0) / x.size(1),
        x / torch.sym_sqrt(x.size(0)) + torch.sym_max(x.size(0), x.size(1)),
        x + torch.full((x.size(1), 1), x.size(0)),
        x.clamp(max=x.size(1) / 4),
        x * (positions(x, 1) < x.size(0))[:, None],
        torch.arange(0, x.size(1), 0.5),
        torch.eye(x.size(0), x.size(1)),
    ),
    "reductions": lambda x: (
        x.mean(),
        x.mean(1),
        x.var(1, correction=0),
        x.amax(0),
        x.argmax(1),
        x.softmax(1),
        x.cumsum(1),
        x.logsumexp((0, 1)),
        F.layer_norm(x, (6,)),
    ),
    "products": lambda x: (
        (x @ x.mT).tril(),
        torch.einsum("ntc,mtc->nm", x, x),
        F.scaled_dot_product_attention(x, x, x, is_causal=True),
    ),
    "indices": lambda x: (
        x[:, positions(x, 1) // 2],
        x[positions(x, 0), positions(x, 0) % x.size(1)],
        x.gather(1, x.argmin(1, keepdim=True)),
        x.index_add(1, positions(x, 1) // 3, x),
        F.cross_entropy(x.flatten(0, 1), torch.arange(x.size(0) * x.size(1)) % 6),
        written(x, lambda y: y[:, -1].mul_(2)),
        written(x, lambda y: y[..., 2:4].copy_(x[..., :2])),
    ),
}


@pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize(
    "family", ["views", "numbers", *(pytest.param(name, marks=slow) for name in list(ANY_SIZE)[2:])]
)
def test_one_library_takes_every_size(export, family, decompose):
    dynamic = {"x": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}}
    model = export(ANY_SIZE[family], x_of(3, 7, 6), dynamic=dynamic, decompose=decompose)
    library = Library(model)
    for n, t in [(2, 33), (1, 5), (4, 1), (1, 1)]:
        library.check(x_of(n, t, 6))


#: A function of a matrix, sizes at which it is right, and sizes with the rule that refuses them.
GUARDED = {
    "index": (lambda x: x[:, 1], [(1, 2)], {(3, 1): "x.size(1) > 1"}),
    "last_two": (lambda x: x[:, -2:], [(1, 9)], {(3, 1): "x.size(1) is 1"}),
    "first_five": (lambda x: x[:, :5], [(1, 6)], {(3, 4): "is 4, but must be at least 5"}),
    "shifted": (lambda x: x[:, 1:] - x[:, :-1], [(1, 4), (2, 19)], {}),
    "stepped": (lambda x: x[::2, 1::3], [(5, 9), (4, 11)], {}),
    "squeeze": (lambda x: x.squeeze(), [(2, 2)], {(1, 4): "x.size(0) != 1"}),
    "quarters": (lambda x: x.view(-1, 4), [(5, 12)], {(5, 7): "% 4) == 0"}),
    "halves": (lambda x: x.unflatten(1, (2, -1)), [(1, 6)], {(3, 7): "a multiple of 2"}),
    "split": (lambda x: x.split(3, 1), [(4, 9)], {(3, 10): "x.size(1) is 10"}),
    "chunk": (lambda x: x.chunk(3, 1), [(4, 20)], {(3, 4): "x.size(1) is 4"}),
    "windows": (lambda x: x.unfold(1, 3, 2), [(1, 12)], {(3, 2): "x.size(1) is 2"}),
    "diagonal": (lambda x: x.diagonal(1), [(4, 11)], {}),
    "roll": (lambda x: x.roll(3, 1), [(2, 11)], {}),
    "reflect": (lambda x: F.pad(x, (2, 1), "reflect"), [(2, 5)], {(3, 2): "x.size(1) is 2"}),
    "by_another": (lambda x: x[:, : x.size(0)], [(2, 7)], {(5, 4): "x.size(0) <= x.size(1)"}),
    "rounded": (lambda x: x[:, : math.trunc(x.size(1) * 0.75)], [(2, 7), (2, 13)], {}),
    "branch": (
        lambda x: x * 2 if 1.5 * x.size(0) < x.size(1) else x,
        [(4, 7)],
        {(4, 6): "x.size(0) is 4, x.size(1) is 6"},
    ),
    "scale": (
        lambda x: F.scaled_dot_product_attention(x, x, x, scale=x.size(1) ** -0.5),
        [(5, 8)],
        {(3, 9): "the model takes [3, 8]"},
    ),
    "view_at_one": (
        lambda x: written(x, lambda y: y.t().reshape(-1).zero_()),
        [(2, 2)],
        {(1, 4): "write to a view"},
    ),
}


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("quarters", "view_at_one") else pytest.param(name, marks=slow)
        for name in GUARDED
    ],
)
def test_size_is_right_or_refused_with_its_rule(export, name):
    function, right, refused = GUARDED[name]
    example = x_of(3, 8)
    library = Library(export(function, example, dynamic=all_dimensions(example)))
    for shape in right:
        library.check(x_of(*shape))
    for shape, rule in refused.items():
        assert rule in library.refusal(x_of(*shape))


def test_sizes_that_only_a_guard_equates(export):
    def make(a, b, c, d):
        return {"x": leaf(a, b), "y": leaf(c, d)}

    example = make(3, 8, 4, 6)
    model = export(lambda x, y: x.flatten() * y.flatten(), example, dynamic=all_dimensions(example))
    library = Library(model)
    library.check(make(1, 10, 5, 2))
    assert "y.size(0)*y.size(1)" in library.refusal(make(3, 8, 4, 5))


def test_derived_sizes_and_their_messages(export):
    def make(n, m):
        return {"x": leaf(n), "y": leaf(m)}

    n = Dim("n", min=2, max=20)
    dynamic = {"x": {0: 2 * n + 1}, "y": {0: n}}
    library = Library(
        export(lambda x, y: x[1:].view(-1, 2) * y[:, None], make(9, 4), dynamic=dynamic)
    )
    library.check(make(3, 1))
    library.check(make(41, 20))
    assert "is 43, but must be at most 41" in library.refusal(make(43, 21))
    assert "x.size(0) is 8, but must be a multiple of 2 plus 1" in library.refusal(make(8, 4))
    assert "'y' has shape [3], but the model takes [4]" in library.refusal(make(9, 3))


@slow
def test_named_dimension_may_be_empty(export):
    function = lambda x: (x.sin(), x.sum(0), x.mean(0), x.t() @ x, torch.cat([x, x]))  # noqa: E731
    Library(export(function, x_of(3, 4), dynamic={"x": {0: Dim("n")}})).check(x_of(0, 4))


def test_max_size_bounds_an_open_range(export, tcc):
    model = export(lambda x: x.sin(), x_of(6, 3), dynamic={"x": {0: Dim.DYNAMIC}})
    library = Library(model, "infer", ["--max-size=x:0=4"])
    library.check(x_of(4, 3))
    assert "x.size(0) is 5, but must be at most 4" in library.refusal(x_of(5, 3))
    message = tcc("check", model.path, "--max-size=x:1=4", status=1).stderr
    assert "not a dynamic size; the model has x:0" in message
    assert "as in input_ids:1=2048" in tcc("check", model.path, "--max-size=x=4", status=2).stderr


def test_guard_over_rounded_floats_is_refused(export, tcc):
    example = x_of(3, 8)
    function = lambda x: x * 2 if x.size(0) * 0.1 < x.size(1) * 0.3 else x  # noqa: E731
    model = export(function, example, dynamic=all_dimensions(example))
    assert "cannot check the guard" in tcc("check", model.path, status=1).stderr


@slow
@pytest.mark.parametrize(
    "options", [{}, {"strict": True}, {"prefer_deferred_runtime_asserts_over_guards": True}]
)
def test_guards_find_nested_inputs(tcc, tmp_path, options):
    class Nested(torch.nn.Module):
        def forward(self, first, *rest, **named):
            return (
                first["a"].view(-1, 4).sum()
                + rest[0][1].view(-1, 3).sum()
                + named["z"].view(2, -1).sum()
            )

    dynamic = torch.export.ShapesCollection()
    a, b, z = torch.randn(8), torch.randn(9), torch.randn(10)
    for tensor in (a, b, z):
        dynamic[tensor] = {0: Dim.DYNAMIC}
    arguments = ({"a": a}, [torch.randn(2), b])
    program = torch.export.export(Nested(), arguments, {"z": z}, dynamic_shapes=dynamic, **options)
    torch.export.save(program, tmp_path / "model.pt2")
    tcc(tmp_path / "model.pt2", "-o", tmp_path / "model.mlir", "--emit=prim")
    text = (tmp_path / "model.mlir").read_text()
    assert "first_a.size(0)" in text
    assert "z.size(0)" in text


def test_python_int_as_a_size(export):
    def function(x, n):
        return x[:n].sum(0) * n, torch.arange(n) + x.size(0)

    dynamic = {"x": {0: Dim.DYNAMIC}, "n": Dim.DYNAMIC}
    library = Library(export(function, x_of(9, 4) | {"n": 3}, dynamic=dynamic))
    for rows, n in [(9, 3), (20, 17), (4, 2)]:
        library.check(x_of(rows, 4) | {"n": n}, numbers=["n"])
    assert "n is -2, but must be at least" in library.refusal(x_of(4, 4) | {"n": torch.tensor(-2)})
    assert "x.size(0) is 4, n is 7" in library.refusal(x_of(4, 4) | {"n": torch.tensor(7)})


@pytest.mark.parametrize("name", ["i", "r"])
def test_python_int_named_as_a_kernel_variable(export, name):
    def function(x, **numbers):
        return x * numbers[name], (x + numbers[name]).sum(1)

    class Named(torch.nn.Module):
        forward = {
            "i": lambda self, x, i: function(x, i=i),
            "r": lambda self, x, r: function(x, r=r),
        }[name]

    model = export(Named(), x_of(9, 4) | {name: 3}, dynamic={"x": None, name: Dim.DYNAMIC})
    model.check("infer", inputs=x_of(9, 4) | {name: 5}, numbers=[name])


def test_hash_of_positions_wraps_around(export):
    def hashed(x):
        return torch.arange(x.size(0)) * 2654435761 * 2654435761 % 1000

    model = export(hashed, x_of(9), dynamic={"x": {0: Dim.DYNAMIC}})
    model.check("infer", inputs=x_of(50), exact=True)


def test_returned_size_is_left_out_with_a_warning(export, tcc):
    model = export(lambda x: (x + 1, x.size(0)), x_of(9), dynamic={"x": {0: Dim.DYNAMIC}})
    assert "result 1 is a Python number" in tcc("check", model.path).stderr
