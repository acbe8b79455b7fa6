"""Everyday ways to write a model that need more than a definition of one operator."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from any_size import Library, all_dimensions
from harness import leaf
from torch.ao import quantization
from torch.export import Dim


def check_sizes(export, function, *calls, mode="infer", dynamic=None):
    """Exports with the first inputs, and runs one library on all."""
    model = export(function, calls[0], dynamic=dynamic or all_dimensions(calls[0]))
    library = Library(model, mode)
    for inputs in calls:
        library.check(inputs)
    return library


def test_operators_made_of_products_under_autocast(export):
    def f(x):
        with torch.autocast("cpu", torch.bfloat16):
            return (
                [torch.linalg.matrix_power(x, n) for n in range(5)],
                x.matrix_power(2),
                torch.rnn_tanh_cell(x, x, x, x),
            )

    export(f, {"x": leaf(6, 6)}).check(precision=torch.bfloat16)


@pytest.mark.parametrize("factors", [(0.8, 1 / 3), (0.7, 1.1)], ids=str)
def test_a_dynamic_image_resized_by_a_decimal_factor(export, factors):
    """In doubles, 90 * 0.7 is less than 63."""
    calls = [{"x": torch.randn(1, 2, height, width)} for height, width in [(20, 15), (90, 50)]]
    sizes = {"x": {2: Dim.AUTO, 3: Dim.AUTO}}
    resize = lambda x: F.interpolate(x, scale_factor=factors, mode="bilinear")  # noqa: E731
    check_sizes(export, resize, *calls, dynamic=sizes)


def test_bits_and_fractions_of_a_size(export):
    def f(x):
        n = x.size(0)
        return (
            x * ((n + 7) & ~7),
            x * (n & 5 | 16),
            x.new_ones((n + 3) & -4),
            x.new_ones(torch.sym_int(n * 0.7)),
        )

    check_sizes(export, f, *({"x": torch.randn(n)} for n in (13, 16, 90, 31)))


def test_shuffles_of_a_dynamic_image(export):
    calls = [{"x": leaf(1, 3, 8, 12)}, {"x": leaf(1, 3, 14, 6)}]
    sizes = {"x": {2: Dim.AUTO, 3: Dim.AUTO}}
    library = check_sizes(
        export, lambda x: F.pixel_unshuffle(x, 2), *calls, mode="grad", dynamic=sizes
    )
    assert "x.size(2)" in library.refusal({"x": leaf(1, 3, 9, 6)})


def test_group_norm_of_dynamic_channels(export):
    calls = [{"x": leaf(3, 6, 4, 5)}, {"x": leaf(2, 10, 3, 7)}]
    check_sizes(export, lambda x: F.group_norm(x, 2), *calls, mode="grad")


def test_an_indexed_write_whose_sizes_export_does_not_relate(export):
    def write(cache, places, rows):
        cache[places] = rows
        return cache.sum(0)

    def inputs(size, count, *row):
        places = torch.randperm(size)[:count]
        return {
            "cache": torch.randn(size, *row),
            "places": places,
            "rows": torch.randn(count, *row),
        }

    library = check_sizes(export, write, inputs(10, 3, 4, 4), inputs(7, 5, 2, 6))
    assert "rule" in library.refusal(inputs(10, 3, 4, 4) | {"rows": torch.randn(2, 4, 4)})


def test_a_derived_size_of_one_broadcasts(export):
    calls = [{"a": leaf(4), "b": leaf(n)} for n in (8, 20)]
    check_sizes(export, lambda a, b: a.view(-1, 4) * b.view(-1, 4), *calls, mode="grad")


def test_an_input_with_capitals_in_its_name(export):
    export(lambda Q, inOut: Q * inOut.add_(1), {"Q": leaf(3), "inOut": torch.randn(3)}).check()


def test_narrow_at_a_tensor(export):
    def f(x):
        y = x * 2
        y.narrow(1, torch.tensor(1), 2).add_(1)
        return [x.narrow(1, torch.tensor(start), 3) for start in (0, 5, -4)], y

    export(f, {"x": leaf(2, 8)}).check()


@pytest.mark.parametrize("decompose", [False, True])
def test_operators_on_lists(export, decompose):
    def f(a, b, x, y):
        state, new = [a, b], [x.detach(), y.detach()]
        torch._foreach_lerp_(state, new, 0.1)
        torch._foreach_mul_(state, [2, 3])
        torch._foreach_add_(state, new, alpha=0.5)
        torch._foreach_addcmul_(state, new, new, 0.25)
        torch._foreach_maximum_(state, -0.5)
        torch._foreach_pow_(state, 2)
        scratch = torch._foreach_neg(new)
        torch._foreach_zero_(scratch[:1])
        torch._foreach_copy_(scratch[1:], state[1:])
        return (
            scratch,
            torch._foreach_norm([x, y], 1),
            torch._foreach_div([x, y], new[0].sum()),
            torch._foreach_pow(2.0, new),
            torch._foreach_minimum(new, state),
            torch._foreach_lerp(new, state, new),
        )

    inputs = {"a": torch.randn(4), "b": torch.randn(2, 3), "x": leaf(4), "y": leaf(2, 3)}
    export(f, inputs, decompose=decompose).check("infer" if decompose else "grad")


def test_experts_split_by_their_counts(export):
    def f(x, expert):
        counts = torch.bincount(expert, minlength=3)[:3].tolist()
        parts = x[expert.argsort(stable=True)].split(counts)
        return torch.cat([part * (i + 1) for i, part in enumerate(parts)])

    calls = [{"x": leaf(n, 4), "expert": torch.randint(top, (n,))} for n, top in [(7, 3), (12, 2)]]
    rows = {0: Dim("rows")}
    library = check_sizes(export, f, *calls, mode="grad", dynamic={"x": rows, "expert": rows})
    assert "assertion failed" in library.refusal(calls[0] | {"expert": torch.arange(7)})


class Observers(torch.nn.Module):
    """Those of quantization-aware training: fresh, warmed up, frozen, off, and for each channel."""

    def __init__(self):
        super().__init__()
        qconfig = quantization.get_default_qat_qconfig("x86")
        symmetric = quantization.default_fused_wt_fake_quant
        makers = [qconfig.activation] * 4 + [symmetric, qconfig.weight]
        self.parts = torch.nn.ModuleList(make() for make in makers)
        for part in self.parts[1:]:
            part(torch.randn(5, 40) / 2)
        self.parts[2].disable_observer()
        self.parts[3].disable_fake_quant()

    def forward(self, x):
        return [part(x) for part in self.parts]


def test_fake_quantizers_that_observe(export):
    model = export(Observers(), {"x": leaf(5, 40)})
    library = Library(model)
    for x in (torch.randn(5, 40), torch.rand(5, 40), torch.zeros(5, 40), torch.randn(5, 40) / 1e4):
        library.check({"x": x.requires_grad_()}, widen=False)


def test_decomposed_fake_quantizers(export):
    def f(x, scales, zeros):
        by_rows = torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, 0, 15)
        return by_rows, torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15)

    inputs = {"x": torch.randn(3, 9), "scales": torch.rand(3), "zeros": torch.arange(3).int()}
    export(f, inputs, decompose=True).check(widen=False)


def test_the_operators_of_a_quantized_model(export):
    ops, levels = torch.ops.quantized_decomposed, (-128, 127, torch.int8)

    def f(x, scales, zeros):
        def both_ways(kind, *arguments, extra=(), output=()):
            q = getattr(ops, f"quantize_per_{kind}")(x, *arguments, *levels, *extra)
            return q, getattr(ops, f"dequantize_per_{kind}")(
                q, *arguments, *levels, *extra, *output
            )

        f32 = [torch.float32]
        return (
            both_ways("tensor", 0.01, 3),
            ops.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8),
            ops.choose_qparams_symmetric.tensor(x, -128, 127, 1e-7, torch.int8),
            both_ways("tensor", scales[0, 0], zeros[0, 0]),
            both_ways("channel", scales[:, 0], zeros[:, 0], 0),
            both_ways("channel", scales[0].repeat(8).double(), zeros[0].repeat(8), 1),
            both_ways("token", scales[:, :1], zeros[:, :1], output=f32),
            both_ways("channel_group", scales, zeros, extra=[8], output=f32),
        )

    inputs = {"x": torch.randn(5, 16), "scales": torch.rand(5, 2) / 50 + 0.005}
    export(f, inputs | {"zeros": torch.randint(-9, 9, (5, 2))}).check(exact=True)
