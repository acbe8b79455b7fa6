"""Corners where a fused kernel could part from eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from any_size import Library
from comparison import assert_identical
from harness import leaf
from reference import identical


def test_first_of_equal_extremes_wins_and_nan_beats_all(export):
    x = torch.randn(5, 3001)
    x[0, [2999, 40, 1500]] = 9
    x[1, [2100, 77]] = torch.nan
    x[2] = -torch.inf
    x[3:, 12] = -9

    def extremes(x):
        return x.argmax(-1), x.argmin(-1), x.argmin(0), x.amax(-1), x.amin(0)

    export(extremes, {"x": x}).check(exact=True)


def test_softmax_subtracts_the_rounded_maximum(export):
    """An FMA of the product with the maximum would leave an error that overflows exp."""
    inputs = {"x": torch.randn(9, 130), "temperature": torch.tensor(3.7e15)}
    export(lambda x, temperature: torch.softmax(temperature * x, 1), inputs).check()


def test_variance_of_values_far_from_zero(export):
    x = torch.randint(-64, 64, (4, 512)) / 16 + 256
    export(lambda x: F.layer_norm(x, (512,)), {"x": x}).check()


def test_half_precision_sums_accumulate_in_f32(export):
    x = torch.ones(3, 4096, dtype=torch.bfloat16)
    export(lambda x: (x.sum(1), x.T.sum(0), x.mean()), {"x": x}).check(exact=True)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32], ids=str)
def test_division_and_remainder_for_every_pair_of_signs(export, dtype):
    def divide(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b

    inputs = {
        "a": torch.arange(-7, 8).to(dtype),
        "b": torch.tensor([[-3], [-1], [2], [7]]).to(dtype),
    }
    export(divide, inputs).check(exact=True)


def test_reduction_computes_in_the_type_of_out(export):
    x = torch.full((3, 40), 4000.0, dtype=torch.float16)
    model = export(lambda x, out: torch.sum(x, 1, out=out), {"x": x, "out": torch.zeros(3)})
    assert model.run()["output.0"].tolist() == [160_000] * 3


@pytest.mark.parametrize("place", ["query", "scores"])
def test_written_attention_keeps_a_rounding_to_float8(export, place):
    def attention(q, k, v):
        def rounded(x, here):
            return x.to(torch.float8_e5m2).to(x.dtype) if here == place else x

        return rounded(rounded(q, "query") @ k.mT, "scores").softmax(-1) @ v

    inputs = {name: torch.randn(1, 2, 32, 64).half() for name in "qkv"}
    # Whole numbers make the scores exact, so both sides round them alike.
    inputs |= {"q": torch.randint(-15, 16, (1, 2, 32, 64)).half() / 8, "k": inputs["k"].round()}
    actual = export(attention, inputs).run()["output.0"]
    torch.testing.assert_close(actual, attention(**inputs), rtol=1e-2, atol=1e-2)


def test_exact_rounding_lasts_through_a_file_of_primitives(export, tcc):
    inputs = {name: torch.randn(64, 64).bfloat16() for name in "abcd"}
    model = export(lambda a, b, c, d: a @ b + c @ d, inputs)
    assert " plus %" in model.emit("plan")
    path = model.path.with_suffix(".mlir")
    path.write_text(model.emit("prim", flags=["--exact-rounding"]))
    assert " plus %" not in tcc(path, "--emit=plan", "--no-locations").stdout


def test_casts_inside_a_kernel_still_round(export):
    def round_trips(x):
        return x.to(torch.float16).to(torch.float32), x - x.to(torch.bfloat16), x.long() + x

    x = torch.tensor([4098.0, 4102.0, 1 / 3, 65520.0, -3e-8, 257.0, -2.75])
    export(round_trips, {"x": x}).check(exact=True)


def test_cast_to_a_promoted_type(export):
    def widen(x):
        return x.to(torch.promote_types(x.dtype, torch.float32)) * 3

    export(widen, {"x": torch.randn(50).half()}).check(exact=True)


def test_each_fused_half_precision_op_rounds(export):
    inputs = {name: torch.randn(1000).bfloat16() for name in "abc"}
    export(lambda a, b, c: (a * b + c) * c - a, inputs).check(exact=True)


def test_concatenation_skips_a_one_dimensional_empty_tensor(export):
    inputs = {"past": torch.empty(0), "new": torch.randn(2, 4, 5, 18)}
    export(lambda past, new: 1 + torch.cat([past, new], dim=2), inputs).check()


def test_input_copied_before_its_source_changes(export):
    def shift(old, new):
        old.copy_(new)
        new.sub_(3)
        return old * new

    export(shift, {"old": torch.randn(6, 11), "new": torch.randn(6, 11)}).check()


def test_update_in_place_reads_rows_of_other_blocks(export):
    def mirror(x):
        x -= 1
        x *= x.flip(0)
        return x[-1].mean()

    export(mirror, {"x": torch.randn(300, 520)}).check()


def test_gradient_through_an_overwritten_slice(export):
    def patch(base, part):
        result = base * 2
        result[:, 3:8] = part
        return result.sum(dim=1)

    export(patch, {"base": leaf(3, 10, 35), "part": leaf(3, 5, 35)}).check()


def test_attention_row_with_nothing_to_attend_to(export):
    def attend(q, k, v, allowed):
        return F.scaled_dot_product_attention(q, k, v, attn_mask=allowed)

    allowed = torch.ones(14, 17, dtype=torch.bool).tril()
    allowed[[0, 9]] = False
    inputs = {"q": leaf(1, 3, 14, 32), "k": leaf(1, 3, 17, 32), "v": leaf(1, 3, 17, 32)}
    export(attend, inputs | {"allowed": allowed}).check()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_decomposed_attention_row_with_nothing_to_attend_to(export, dtype):
    def f(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask)

    mask = torch.ones(4, 4, dtype=torch.bool).tril(-1)
    inputs = {name: leaf(1, 2, 4, 8, dtype=dtype) for name in "qkv"} | {"mask": mask}
    results = export(f, inputs, decompose=True).check()
    assert results["grad.input.q"].isfinite().all()


def test_slopes_of_xlogy_where_x_is_zero(export):
    x = torch.tensor([0.0, 0, 0, 0, 0, 1, 2], requires_grad=True)
    y = torch.tensor([0.0, 2, -1, torch.inf, torch.nan, 0, 3], requires_grad=True)
    export(lambda x, y: torch.xlogy(x, y), {"x": x, "y": y}).check()


def test_bad_data_is_an_error_where_pytorch_raises_one(export):
    def f(p, target, chance, deviation):
        losses = F.binary_cross_entropy(p, target, reduction="none")
        return losses, torch.bernoulli(chance), torch.normal(0.0, deviation)

    good = {name: torch.tensor([0.0, 1.0]) for name in ("p", "chance", "deviation")}
    good["target"] = torch.tensor([1.0, 0.0])
    library = Library(export(f, good), "infer")
    assert library.model.run(flags=library.flags)["output.0"].tolist() == [100, 100]
    for name in good:
        for bad in [-0.1, torch.nan] + [1.1] * (name != "deviation"):
            assert "assertion failed" in library.refusal(good | {name: torch.tensor([0.5, bad])})


def test_x_times_a_logarithm_at_its_edges(export):
    def f(x, y, z, row, kept):
        both = torch.xlogy(x, y), torch.special.xlog1py(x, z)
        return [result.where(kept, 0) for result in both], torch.xlogy(x[:, :1].detach(), row)

    edges = torch.tensor([0, -1, -2, 1.5, torch.inf, torch.nan])
    x = torch.tensor([[0.0], [2.0], [0.0], [-3.0]]).expand(4, 6)
    inputs = {"x": x, "y": edges.expand(4, 6), "z": edges.expand(4, 6), "row": edges}
    inputs = {name: t.clone().requires_grad_() for name, t in inputs.items()}
    export(f, inputs | {"kept": torch.arange(4).unsqueeze(1) < 2}).check()


def test_an_empty_batch_leaves_batch_norms_statistics(export):
    norm = torch.nn.BatchNorm1d(3)
    export(norm, {"input": torch.randn(0, 3)}).check("infer")
    sizes = {"input": {0: torch.export.Dim("batch", min=0)}}
    library = Library(export(norm, {"input": torch.randn(4, 3)}, dynamic=sizes), "infer")
    for batch in (0, 5):
        library.check({"input": torch.randn(batch, 3)})


def test_resizing_that_keeps_or_doubles_one_side(export):
    """PyTorch's shortcuts for such sides ignore the factor, but only some kernels have them."""

    def resize(x, wide):
        line, image, volume = x[..., 0, 0], x[..., 0], x
        cases = [
            (t, {"mode": m}) for t in (line, image, volume) for m in ("nearest", "nearest-exact")
        ]
        cases += [(line, {"mode": "linear"}), (volume, {"mode": "trilinear"}), (wide, {})]
        cases += [
            (image, {"mode": mode, "antialias": antialias})
            for mode in ("bilinear", "bicubic")
            for antialias in (False, True)
        ]
        return [
            F.interpolate(t, scale_factor=factors[: t.dim() - 2], **options)
            for t, options in cases
            for factors in [(1.2, 1.5, 1.5), (2.2, 1.1, 1.1), (1.2, 1.1, 1.1)]
        ]

    export(resize, {"x": torch.randn(1, 2, 4, 6, 3), "wide": torch.randn(1, 1, 4, 130)}).check()


def test_slopes_at_kinks_and_ties(export):
    def kinks(x):
        return torch.abs(x), F.relu(x), x.clamp(-1, 2), x.amax(), x.amin(1), x.minimum(x.roll(1, 1))

    x = torch.tensor([[2.0, 2.0, 0.0, -1.0, -1.0], [0.0, 0.0, 1.0, 2.0, -3.0]])
    export(kinks, {"x": x.requires_grad_()}).check()


@pytest.fixture
def dropout(export):
    def two_dropouts(x):
        return F.dropout(x, 0.2), F.dropout(x, 0.2)

    return export(two_dropouts, {"x": (1 + torch.rand(160, 250)).requires_grad_()})


def test_dropout_keeps_its_share_and_backward_uses_the_same_mask(dropout):
    x, gradient = dropout.inputs["x"].detach(), torch.randn(160, 250)
    results = dropout.run("grad", inputs={"x": x, "grad.output.0": gradient})
    first, second = ((results[f"output.{i}"] != 0).float() for i in range(2))

    def assert_share(mask, expected, dim=None):
        share = mask.mean(dim)
        deviation = (expected * (1 - expected) * share.numel() / mask.numel()) ** 0.5
        assert (share - expected).abs().max() < 5 * deviation

    for dim in (None, 0, 1):
        assert_share(first, 0.8, dim)
    assert_share(first * second, 0.64)
    assert_share(first[:, ::2] * first[:, 1::2], 0.64)
    torch.testing.assert_close(results["output.0"], x * first / 0.8)
    torch.testing.assert_close(results["grad.input.x"], gradient * first / 0.8)


def test_dropout_depends_on_the_seed_and_the_step_alone(dropout):
    first = dropout.run(flags=["--seed=5"])
    assert_identical(dropout.run(flags=["--seed=5"], env={"TCC_SIM_SEED": 3}), first)
    for flags in (["--seed=6"], ["--seed=5", "--steps=2"]):
        assert not torch.equal(dropout.run(flags=flags)["output.0"], first["output.0"])


def test_division_by_a_count_is_rounded_correctly(export):
    def quotients(x):
        return [x / torch.full_like(x, count) for count in (3, 49, 768, 50257, 2**24 - 1)]

    edges = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, 3.4e38, 49, 768])
    x = torch.cat([edges, torch.randn(20000) * torch.logspace(-20, 30, 20000)])
    results = export(quotients, {"x": x}).run()
    for number, exact in enumerate(quotients(x.double())):
        assert identical(results[f"output.{number}"], exact.float())
