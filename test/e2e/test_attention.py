"""The attention kernels: their results, and what the simulator and ptxas count of them."""

import json
import math

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_identical, value_fault
from harness import Function, Model, Net, leaf
from training import report_of

BF16, F16 = torch.bfloat16, torch.float16
sdpa = F.scaled_dot_product_attention


def operands(queries, keys, head, value=None, *, batch=1, heads=2, key_heads=None, dtype=BF16):
    key_heads = key_heads or heads
    return {
        "q": leaf(batch, heads, queries, head, dtype=dtype),
        "k": leaf(batch, key_heads, keys, head, dtype=dtype),
        "v": leaf(batch, key_heads, keys, value or head, dtype=dtype),
    }


def attend(**options):
    return lambda q, k, v: sdpa(q, k, v, enable_gqa=True, **options)


def attend_with_mask(q, k, v, mask):
    return sdpa(q, k, v, mask, enable_gqa=True)


def attention_launches(model, **options):
    counters = model.counters("grad", **options)
    return [launch for launch in counters["per_launch"] if launch["name"].startswith("attention")]


@pytest.fixture
def of_sizes(tcc, tmp_path):
    """Writes one prim.attention. Sizes may be symbols, and `mask` is a mask's or a bias's type."""

    def write(batch, heads, key_heads, queries, keys, head, *, causal=False, mask=None, dropout=0):
        def tensor(*sizes, dtype="bf16"):
            return f"!prim.tensor<{json.dumps(sizes)}, {dtype}>"

        q, k = tensor(batch, heads, queries, head), tensor(batch, key_heads, keys, head)
        rows = tensor(batch, heads, queries, 2, dtype="f32")
        types, extra = {"q": q, "k": k, "v": k}, ""
        if mask:
            types["mask"] = tensor(1, 1, queries, keys, dtype=mask)
            extra = " mask %mask" if mask == "bool" else " bias %mask"
        ports = {
            name: f'input "{name}"' + ", requires_grad = true" * ("bool" not in type)
            for name, type in types.items()
        }
        attributes = f"scale = {head**-0.5} : f64" + ", diagonal = #prim.expr<0>" * causal
        if dropout:
            types["state"], ports["state"] = tensor(2, dtype="i64"), 'input "s"'
            extra += " state %state"
            attributes += f", dropout = {dropout} : f64"
        arguments = ", ".join(
            f"%{n}: {types[n]} {{prim.port = #prim.port<{ports[n]}>}}" for n in types
        )
        path = tmp_path / "attention.mlir"
        path.write_text(f"""
            func.func @forward({arguments}) -> {q} {{
              %o, %statistics = prim.attention %q, %k, %v{extra} {{{attributes}}}
                  : ({", ".join(types.values())}) -> ({q}, {rows})
              return %o : {q}
            }}""")
        return Model(
            tcc, path, Function(attend_with_mask if mask else attend(is_causal=causal)), {}
        )

    return write


#: Tiles are chosen for the typical sizes, so a small run can have those of a large model.
BATCH, QUERIES, KEYS = "b{1,1000000,256}", "q{1,1000000,2048}", "k{1,1000000,2048}"


def test_ragged_lengths_with_grouped_heads(of_sizes):
    model = of_sizes(BATCH, 2, 1, QUERIES, KEYS, 64, causal=True)
    model.check(inputs=operands(333, 193, 64, key_heads=1))


def test_unequal_head_sizes_and_a_negative_scale(export):
    export(attend(scale=-0.3), operands(65, 63, 40, 24, dtype=F16)).check()


def test_the_largest_heads(export):
    export(attend(is_causal=True), operands(70, 45, 256, heads=1)).check()


def test_one_query_and_one_key(export):
    def both(q, k, v):
        return sdpa(q[:, :, :1], k, v), sdpa(q, k[:, :, :1], v[:, :, :1])

    export(both, operands(5, 70, 16)).check()


def patchy_mask(queries, keys):
    """Each square of 64 is empty, full or random, and row 7 sees nothing."""
    kinds = torch.randint(3, (1, 1, queries // 64 + 1, keys // 64 + 1)) / 2
    density = kinds.repeat_interleave(64, 2).repeat_interleave(64, 3)[..., :queries, :keys]
    mask = torch.rand(density.shape) < density
    mask[..., 7, :] = False
    return mask


def test_a_mask_that_hides_rows_and_tiles(of_sizes):
    inputs = operands(200, 270, 32, batch=2, heads=1) | {"mask": patchy_mask(200, 270)}
    results = of_sizes(BATCH, 1, 1, 200, 270, 32, mask="bool").check(inputs=inputs)
    assert not results["output.0"][..., 7, :].any()
    assert not results["grad.input.q"][..., 7, :].any()


def test_a_shared_bias_and_its_gradient(export):
    bias = torch.randn(1, 2, 70, 72).to(BF16)
    bias[0, 0, 3] = bias[0, 1, :, 5:30] = -math.inf
    inputs = operands(70, 72, 32, batch=3, key_heads=1) | {"mask": bias.requires_grad_()}
    export(attend_with_mask, inputs).check()


def test_a_padding_mask_with_a_gradient_for_values_alone(export):
    mask = (torch.arange(100) < torch.tensor([[100], [37]])).view(2, 1, 1, 100)
    inputs = operands(20, 100, 16, batch=2) | {"mask": mask}
    inputs["q"].requires_grad_(False)
    inputs["k"].requires_grad_(False)
    export(attend_with_mask, inputs).check()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "learned"),
    [
        ((2, 1, 1, 67), "q mask"),
        ((1, 2, 66, 1), "k"),
        ((2, 1, 66, 67), "mask"),
        ((2, 2, 66, 67), "v mask"),
    ],
)
def test_other_biases_and_sets_of_gradients(export, shape, learned):
    inputs = operands(66, 67, 24, 136, batch=2, dtype=F16) | {"mask": leaf(*shape, dtype=F16)}
    for name, tensor in inputs.items():
        tensor.requires_grad_(name in learned.split())
    export(attend_with_mask, inputs).check()


@pytest.mark.slow
def test_dropping_everything_gives_zeros(export):
    model = export(attend(dropout_p=1.0), operands(20, 20, 16))
    given = model.inputs | {"grad.output.0": torch.ones(1, 2, 20, 16, dtype=BF16)}
    results = model.run("grad", inputs=given)
    for name in ["output.0", "grad.input.q", "grad.input.k", "grad.input.v"]:
        assert not results[name].any()


def test_a_row_of_the_lowest_bias_is_an_average(export):
    bias = torch.zeros(40, 40)
    bias[:, 30:] = bias[4] = torch.finfo(torch.float32).min

    model = export(attend_with_mask, operands(40, 40, 16) | {"mask": bias})
    # PyTorch's fused backward loses the row's sum beside such a maximum.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        model.check()


def test_nan_spreads_and_huge_scores_do_not_overflow(export):
    inputs = operands(20, 70, 16, heads=3)
    with torch.no_grad():
        inputs["q"][0, 0, 3, 1] = inputs["k"][0, 1, 66, 0] = math.nan
        inputs["q"][0, 2] *= 2.0**40
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        export(attend(), inputs).check("infer")


def test_every_part_drops_the_same_weights(export):
    """With the identity for values, the output is the weights, which shows the mask."""
    rate, keys = 0.3, 72
    inputs = operands(83, keys, 32, keys, batch=2, key_heads=1, dtype=F16)
    inputs["v"] = torch.eye(keys, dtype=F16).repeat(2, 1, 1, 1).requires_grad_()
    inputs["mask"] = leaf(83, keys, dtype=F16)
    model = export(lambda q, k, v, mask: sdpa(q, k, v, mask, rate, scale=0.05), inputs)
    gradient = torch.randn(2, 2, 83, keys).to(F16)
    given = inputs | {"grad.output.0": gradient}
    results = model.run("grad", inputs=given)

    kept = results["output.0"] != 0
    assert abs(kept.double().mean() - (1 - rate)) < 0.015
    for axis, shift in [(0, 1), (1, 1), (2, 1), (2, 8), (2, 16), (3, 1), (3, 8), (3, 16)]:
        both = (kept & kept.roll(shift, axis)).double().mean()
        assert abs(both - (1 - rate) ** 2) < 0.025

    wide = {name: t.detach().double().requires_grad_() for name, t in inputs.items()}
    weights = (wide["q"] @ wide["k"].mT * 0.05 + wide["mask"]).softmax(-1)
    output = (weights * kept / (1 - rate)) @ wide["v"]
    output.backward(gradient.double())
    expected = {"output.0": output.detach()} | {f"grad.input.{n}": t.grad for n, t in wide.items()}
    for name, precise in expected.items():
        size = precise.square().mean().sqrt().item()
        assert value_fault(results[name], precise.to(F16), precise, 3e-3, size) is None, name

    assert_identical(model.run("grad", inputs=given, env={"TCC_SIM_SEED": 5}), results)


def test_causal_attention_skips_what_it_hides(export):
    def mma_instructions(causal):
        model = export(attend(is_causal=causal), operands(2048, 2048, 16, heads=1))
        return [launch["mma_instructions"] for launch in attention_launches(model)]

    dense, causal = mma_instructions(False), mma_instructions(True)
    assert len(dense) == 3
    assert all(0 < some <= 0.56 * every for some, every in zip(causal, dense, strict=True))


def test_accesses_use_their_sectors_and_avoid_bank_conflicts(of_sizes):
    inputs = operands(128, 128, 64, heads=1) | {"mask": leaf(1, 1, 128, 128)}
    model = of_sizes(BATCH, 1, 1, 128, 128, 64, mask="f32")
    assert_efficient(model, inputs)


def assert_efficient(model, inputs):
    launches = attention_launches(model, inputs=inputs, env={"TCC_SIM_TRANSACTIONS": 1})
    assert len(launches) >= 3
    for launch in launches:
        assert launch["bank_conflicts"] == 0, launch["worst_accesses"]
        assert launch["sector_bytes_used"] >= 0.9 * 32 * launch["sectors"], launch["worst_accesses"]


def assert_no_spills(model, archs):
    kernels = model.report("grad", flags=[f"--arch={archs}"])["kernels"]
    assert sum(kernel["kind"] == "attention" for kernel in kernels) >= 3
    assert [kernel for kernel in kernels if kernel["spill_bytes"]] == []
    assert max(kernel["shared_bytes"] for kernel in kernels) <= 99 * 1024


def test_a_large_model_spills_nothing(of_sizes):
    assert_no_spills(of_sizes(4, 32, 32, 2048, 2048, 128, causal=True), "sm_90")


HEADS = [32, 64, 80, 96, 128, 192, 256]


@pytest.mark.slow
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    ("length", "features"),
    [
        (2048, {}),
        (2048, {"causal": True}),
        (2047, {"causal": True}),
        (2048, {"causal": True, "dropout": 0.1}),
        (2048, {"mask": "bool"}),
        (2048, {"mask": "bf16"}),
        (2047, {"mask": "f32", "dropout": 0.1}),
    ],
    ids=str,
)
def test_no_head_size_spills(of_sizes, head, length, features):
    assert_no_spills(of_sizes(4, 16, 4, length, length, head, **features), "sm_80,sm_90")


@pytest.mark.slow
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("mask", [None, "bool", "bf16"])
def test_every_head_size_is_right_and_efficient(of_sizes, head, mask):
    def inputs(queries, keys):
        given = operands(queries, keys, head, key_heads=1)
        if mask:
            given["mask"] = patchy_mask(queries, keys)
        if mask == "bf16":
            bias = torch.randn(queries, keys).masked_fill(~given["mask"], -math.inf)
            given["mask"] = bias.to(BF16).requires_grad_()
        return given

    of_sizes("b{1,9999,999}", 2, 1, 255, 191, head, causal=not mask, mask=mask).check(
        inputs=inputs(255, 191)
    )
    model = of_sizes("b{1,9999,999}", 2, 1, 256, 256, head, causal=not mask, mask=mask)
    assert_efficient(model, inputs(256, 256))


@pytest.mark.slow
def test_sweeps_of_more_steps_than_a_warp_looks_ahead(of_sizes):
    inputs = operands(2200, 2300, 16, heads=1) | {"mask": patchy_mask(2200, 2300)}
    of_sizes(BATCH, 1, 1, 2200, 2300, 16, mask="bool").check(inputs=inputs)


@pytest.mark.slow
def test_offsets_past_two_to_the_31(tcc, tmp_path):
    """One kernel writes its two batches 4 GiB apart, and another reads them there."""
    strides = {"near": 256, "far": 2**31}
    types = {name: f"!prim.tensor<[{stride + 256}], bf16>" for name, stride in strides.items()}
    text = ""
    for source, target in [("near", "far"), ("far", "near")]:
        places = [(role, "in", source) for role in ("query", "key", "value")]
        tensors = "\n".join(
            f"kernel.tensor {role} %{buffer} at<0> strides<[{strides[place]}, 0, 16, 1]>"
            " : !kernel.buffer<bf16>"
            for role, buffer, place in [*places, ("output", "out", target)]
        )
        text += f"""
            kernel.func @to_{target} inputs 1 bytes<0> {{
            ^bb0(%in: !kernel.buffer<bf16>, %out: !kernel.buffer<bf16>):
              kernel.attention forward <[2, 1, 1, 16, 16, 16, 16]>
                  attributes {{scale = 0.25, dropout = 0.0}} {{ {tensors} }}
            }}"""
    near, far = types.values()
    path = tmp_path / "far.mlir"
    path.write_text(f"""{text}
        func.func @forward(%x: {near} {{prim.port = #prim.port<input "x">}}) -> {near} {{
          %y = kernel.launch @to_far(%x) : ({near}) -> {far}
          %z = kernel.launch @to_near(%y) : ({far}) -> {near}
          return %z : {near}
        }}""")

    def twice(x):
        x = x.view(2, 1, 16, 16)
        y = sdpa(x, x, x)
        return sdpa(y, y, y).flatten()

    Model(tcc, path, Function(twice), {"x": torch.randn(512).to(BF16)}).check()


F32 = torch.float32


def assert_on_chip(model):
    assert sum(step["kind"] == "attention" for step in report_of(model, mode="grad")["steps"]) >= 3


def test_f32_keeps_its_precision_on_tensor_cores(export):
    model = export(attend(is_causal=True), operands(257, 270, 24, key_heads=1, dtype=F32))
    assert_on_chip(model)
    model.check()


@pytest.mark.slow
@pytest.mark.parametrize("head", [64, 128])
def test_f32_with_a_bias_written_out(export, head):
    def written(q, k, v, bias):
        return (q @ k.transpose(2, 3) / 9 + bias).softmax(-1) @ v

    model = export(written, operands(256, 300, head, dtype=F32) | {"bias": leaf(2, 256, 300)})
    assert_on_chip(model)
    model.check()
    assert_no_spills(model, "sm_80,sm_90")


@pytest.mark.parametrize("joint", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_backward_sums_the_gradients_of_the_projections_biases(export, joint):
    def layer(m, x):
        parts = m.qkv(x).split(48, 2) if joint else [each(x) for each in m.separate]
        return sdpa(*(part.view(2, 150, 2, 24).transpose(1, 2) for part in parts), is_causal=True)

    separate = torch.nn.ModuleList(torch.nn.Linear(16, 48) for _ in range(3))
    members = {"qkv": torch.nn.Linear(16, 144)} if joint else {"separate": separate}
    model = export(Net(layer, **members).to(BF16), {"x": leaf(2, 150, 16, dtype=BF16)})
    model.check()
    gradient_bytes = 2 * 150 * 144 * 2  # A kernel of its own would read them all again.
    steps = report_of(model, mode="grad")["steps"]
    sums = [step["bytes"] for step in steps if step["kind"] in ("column", "pack")]
    assert 0 < sum(sums) < gradient_bytes / 4
