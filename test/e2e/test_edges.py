"""Elementwise functions and their slopes at the ends of their domains, at zero and at one."""

import pytest
import torch
import torch.nn.functional as F

POINTS = [-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0]
UNARY = """
    abs acos acosh asin asinh atan atanh cos cosh erf erfc erfinv exp exp2 expm1 frac i0
    lgamma log log10 log1p log2 logit reciprocal rsqrt sigmoid sin sinc sinh sqrt square tan tanh
    entr erfcx i0e i1 i1e log_ndtr ndtr ndtri celu logsigmoid mish selu softplus softsign tanhshrink
"""
BINARY = """
    atan2 copysign div float_power fmax fmod hypot logaddexp logaddexp2 pow remainder xlogy xlog1py
"""


def function_named(name):
    return next(getattr(space, name) for space in (torch, torch.special, F) if hasattr(space, name))


@pytest.mark.parametrize(
    ("names", "arity"),
    [(UNARY, 1), pytest.param(BINARY, 2, marks=pytest.mark.slow)],
    ids=["1", "2"],
)
def test_values_and_slopes(export, names, arity):
    grids = torch.meshgrid([torch.tensor(POINTS)] * arity, indexing="ij")
    inputs = {
        f"{name}_{place}": grid.clone().requires_grad_()
        for name in names.split()
        for place, grid in enumerate(grids)
    }

    def apply(**given):
        return [
            function_named(name)(*(given[f"{name}_{place}"] for place in range(arity)))
            for name in names.split()
        ]

    export(apply, inputs).check()


def test_margin_losses_on_their_margins(export):
    def losses(x, y, sign):
        return [
            F.margin_ranking_loss(x, y, sign, reduction="none"),
            F.hinge_embedding_loss(x, -sign, reduction="none"),
            F.multi_margin_loss(torch.stack([x, y], 1), (sign > 0).long(), reduction="none"),
        ]

    x, y = (
        values.clone().requires_grad_()
        for values in torch.cartesian_prod(*[torch.tensor(POINTS)] * 2).T
    )
    export(losses, {"x": x, "y": y, "sign": torch.ones(len(x))}).check()


def test_weight_norm_of_a_vector_takes_each_element_alone(export):
    inputs = {name: torch.randn(5, requires_grad=True) for name in ("v", "g")}
    model = export(lambda v, g: torch._weight_norm(v, g, 0), inputs)
    torch.testing.assert_close(model.run()["output.0"], inputs["v"].sign() * inputs["g"])
