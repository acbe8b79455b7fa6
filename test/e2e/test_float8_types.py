"""float8 as an element type, and the products that a graph already has in it."""

import pytest
import torch
from comparison import value_fault
from harness import leaf
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
each_type = pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=["e4m3", "e5m2"])
#: sm_80 converts in software, and the others with an instruction.
each_arch = pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90"])


def every_value(dtype):
    integer = {1: torch.uint8, 2: torch.int16}[dtype.itemsize]
    return torch.arange(2 ** (8 * dtype.itemsize)).to(integer).view(dtype)


def around_the_ties(dtype, wide):
    """Each value, each midpoint and what would follow the largest, with their neighbours."""
    values = every_value(dtype).double()
    values = values[values.isfinite()].unique()
    beyond = values[-1:] + (values[-1] - values[-2])
    values = torch.cat([-beyond, values, beyond])
    special = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, -torch.nan, 1e30, -1e-30])
    points = torch.cat([values, (values[1:] + values[:-1]) / 2, special]).to(wide)
    return torch.cat([points, *(points.nextafter(points * factor) for factor in (0, 2))])


def cast_in_pytorch(source, dtype):
    """e4m3 saturates, as it does in PyTorch 2.14. Older releases overflow to NaN."""
    wide, limit = source.double(), torch.finfo(dtype).max
    bits, largest = source.to(dtype).view(torch.uint8), (limit * wide.sign()).to(dtype)
    saturates = (wide.abs() > limit) & (dtype == E4M3)
    return torch.where(saturates, largest.view(torch.uint8), bits).view(dtype)


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    assert actual.view(torch.uint8).tolist() == expected.view(torch.uint8).tolist()


@each_arch
@each_type
def test_casts_match_bit_for_bit(export, arch, dtype):
    def cast(a, b, c, d, e, f):
        return [x.to(dtype) for x in (a, b, c, d, e, f)]

    other = E5M2 if dtype == E4M3 else E4M3
    sources = [
        every_value(torch.float16),
        every_value(torch.bfloat16),
        around_the_ties(dtype, torch.float32),
        around_the_ties(dtype, torch.float64),
        every_value(other),
        torch.arange(-70000, 70000, 29),
    ]
    results = export(cast, dict(zip("abcdef", sources, strict=True))).run(flags=[f"--arch={arch}"])
    for index, source in enumerate(sources):
        assert_same_bits(results[f"output.{index}"], cast_in_pytorch(source, dtype))


@each_arch
@each_type
def test_widening_is_exact(export, arch, dtype):
    types = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    values = every_value(dtype)
    results = export(lambda x: [x.to(t) for t in types], {"x": values}).run(
        flags=[f"--arch={arch}"]
    )
    for index, wide in enumerate(types):
        actual, expected = results[f"output.{index}"], values.to(wide)
        assert torch.equal(actual.isnan(), expected.isnan())
        assert_same_bits(actual[~actual.isnan()], expected[~expected.isnan()])


@each_type
def test_a_round_trip_is_kept_and_passes_gradients(export, dtype):
    export(lambda x: (x * 3).to(dtype).float() * x, {"x": leaf(5, 37)}).check(widen=False)


@each_type
def test_movement_keeps_the_bits(export, dtype):
    def move(x, rows):
        joined = torch.cat([x.t()[1:], x[:3]])
        return joined, x[rows], x.view(torch.uint8), torch.full((3,), 1.3, dtype=dtype)

    inputs = {"x": every_value(dtype).view(16, 16), "rows": torch.tensor([15, 7, 7])}
    results = export(move, inputs).run()
    for index, expected in enumerate(move(**inputs)):
        assert_same_bits(results[f"output.{index}"], expected)


def test_weights_in_float8_load(export):
    class Quantized(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.randn(7, 5).to(E4M3))

        def forward(self, x):
            return x @ self.weight.float()

    module, x = Quantized(), torch.randn(3, 7)
    torch.testing.assert_close(export(module, {"x": x}).run()["output.0"], module(x))


def factors(m, k, n, types, rowwise):
    shapes = [(m, 1), (1, n)] if rowwise else [(), ()]
    matrices = [torch.randn(m, k).to(types[0]), torch.randn(n, k).to(types[1])]
    scales = [torch.rand(shape) + 0.5 for shape in shapes]
    return dict(zip(("a", "b", "scale_a", "scale_b"), matrices + scales, strict=True))


def exact_product(a, b, scale_a, scale_b):
    return (a.double() * scale_a) @ (b.double().t() * scale_b)


@pytest.mark.parametrize(
    ("types", "out", "rowwise", "has_bias", "arch", "in_float8"),
    [
        ((E4M3, E4M3), torch.float32, False, False, "sm_90", 1),
        ((E5M2, E4M3), torch.bfloat16, False, True, "sm_89", 1),
        ((E4M3, E5M2), torch.float16, False, False, "sm_90", 1),
        ((E4M3, E4M3), torch.bfloat16, True, True, "sm_90", 1),
        ((E5M2, E5M2), torch.float32, False, False, "sm_90", 0),
        ((E4M3, E4M3), torch.float32, False, False, "sm_80", 0),
    ],
)
def test_scaled_mm(export, types, out, rowwise, has_bias, arch, in_float8):
    bias = torch.randn(48).to(out) if has_bias else None

    def multiply(a, b, scale_a, scale_b, bias):
        return torch._scaled_mm(a, b.t(), scale_a, scale_b, bias, out_dtype=out)

    inputs = factors(21, 32, 48, types, rowwise)
    model, flags = export(multiply, inputs | {"bias": bias}), [f"--arch={arch}"]
    expected = exact_product(**inputs) + (bias if has_bias else 0)
    torch.testing.assert_close(model.run(flags=flags)["output.0"], expected.to(out))
    assert model.report(flags=flags)["fp8_matmuls"] == in_float8


def test_scaled_mm_with_any_number_of_rows(export):
    def multiply(a, b, scale_a, scale_b):
        return torch._scaled_mm(a, b.t(), scale_a, scale_b, out_dtype=torch.float32)

    dynamic = {"a": {0: torch.export.Dim("rows")}, "b": None, "scale_a": None, "scale_b": None}
    model = export(multiply, factors(16, 32, 16, (E4M3, E4M3), False), dynamic=dynamic)
    for rows in (0, 1, 70):
        inputs = factors(rows, 32, 16, (E4M3, E4M3), False)
        expected = exact_product(**inputs).float()
        torch.testing.assert_close(model.run(inputs=inputs)["output.0"], expected)


def test_scaled_mm_has_no_gradient(export):
    def multiply(x, b, scale):
        return torch._scaled_mm(x.to(E4M3), b.t(), scale, scale, out_dtype=torch.float32)

    inputs = {"x": leaf(16, 16), "b": torch.randn(16, 16).to(E4M3), "scale": torch.ones(())}
    assert "_scaled_mm has no gradient" in export(multiply, inputs).run_error("grad")


@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "rowwise_with_gw_hp"])
def test_training_graph_of_torchao(export, recipe):
    """Export fails on these modules, but takes a trace of their forward and backward."""
    float8 = pytest.importorskip("torchao.float8")
    # The products are bf16, so many lie on a tie of float8, which GELU's last bit would decide.
    module = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 16, bias=False))
    config = float8.Float8LinearConfig.from_recipe_name(recipe)
    float8.convert_to_float8_training(module, config=config)

    def step(x, first, second):
        weights = {"0.weight": first.detach(), "2.weight": second.detach()}
        leaves = [weight.requires_grad_() for weight in weights.values()]
        y = torch.func.functional_call(module, weights, (x,))
        return y.detach(), *torch.autograd.grad(y.square().sum(), leaves)

    inputs = {"x": torch.randn(16, 32), "first": torch.randn(64, 32), "second": torch.randn(16, 64)}
    traced = make_fx(step)(*inputs.values())
    model = export(lambda x, first, second: traced(x, first, second), inputs)
    results = model.run()
    for index, expected in enumerate(step(**inputs)):
        assert (
            value_fault(results[f"output.{index}"], expected, expected, 1e-5, expected.std())
            is None
        )
    assert model.report(flags=[])["fp8_matmuls"] == (3 if "hp" in recipe else 5)


@pytest.mark.parametrize("decompose", [False, True], ids=["default", "decomposed"])
@pytest.mark.parametrize("activations", [False, True], ids=["weights", "activations_too"])
def test_quantized_modules_of_torchao(export, activations, decompose):
    quantization = pytest.importorskip("torchao.quantization")
    from torchao.quantization.quantize_.workflows import QuantizeTensorToFloat8Kwargs

    module = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 16, bias=False))
    # quantize_ makes the same tensors, but wants a GPU for the activations.
    settings = QuantizeTensorToFloat8Kwargs() if activations else None
    for layer in module[::2]:
        weight = quantization.Float8Tensor.from_hp(
            layer.weight.detach(),
            mm_config=quantization.Float8MMConfig(use_fast_accum=True),
            act_quant_kwargs=settings,
        )
        layer.weight = nn.Parameter(weight, requires_grad=False)
    x = torch.randn(16, 32)
    model = export(module, {"input": x}, decompose=decompose)
    torch.testing.assert_close(model.run()["output.0"], module(x))
    assert model.report(flags=[])["fp8_matmuls"] == 2 * activations


@pytest.mark.parametrize("block", [(6, 8), (1, 8), (3, 2)], ids=["tensor", "rows", "blocks"])
def test_operators_of_torchao(export, block):
    pytest.importorskip("torchao.quantization")
    ops = torch.ops.torchao

    def round_trip(x):
        scale = ops.choose_scale_float8(x, block, hp_value_lb=0.9, hp_value_ub=1.7)
        narrow = ops.quantize_affine_float8_non_decomposed(x, scale)
        return scale, ops.dequantize_affine_float8_non_decomposed(narrow, scale, x.dtype)

    export(round_trip, {"x": torch.randn(6, 8).bfloat16()}).check(exact=True)


def test_subclass_that_the_graph_does_not_open_is_refused(export):
    quantization = pytest.importorskip("torchao.quantization")

    class Passing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", quantization.Float8Tensor.from_hp(torch.randn(16, 16)))

        def forward(self, x):
            return x + 1, self.table

    assert (
        "cannot use 'table': it is a pickled tensor subclass"
        in export(Passing(), {"x": torch.ones(2)}).run_error()
    )
