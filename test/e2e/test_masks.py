"""Masks and written-out attention: what each spelling becomes, and that PyTorch's answer stays."""

import json
import math
import re

import models
import pytest
import torch
import torch.nn.functional as F
from any_size import Library
from harness import leaf
from torch import nn

BF16 = torch.bfloat16
INF = math.inf
LOWEST = torch.finfo(BF16).min
#: Two tiles and a part of a third.
LENGTH = 136
SDPA = F.scaled_dot_product_attention


def features(model, flags=()):
    """What each attention op has beside query, key and value, in the program's order."""
    found = []
    for line in model.emit("prim", flags=flags).splitlines():
        if "prim.attention" in line:
            names = re.findall(r"\b(mask|bias|tiles|state) %", line)
            names += [f"diagonal={d}" for d in re.findall(r"diagonal = #prim.expr<(-?\d+)>", line)]
            found.append(" ".join(names))
    return found


def check_cases(export, cases, inputs, mode="grad", **options):
    """Each case is what its attention should have, and a function of q, k, v and the inputs.

    A case has operands of its own, so that its NaNs hide no fault of another.
    """

    def forward(q, k, v, padding):
        return [case(q[i], k[i], v[i], padding) for i, (_, case) in enumerate(cases)]

    operands = {name: leaf(len(cases), 2, 2, LENGTH, 16, dtype=BF16) for name in "qkv"}
    model = export(forward, operands | {"padding": inputs}, **options)
    assert features(model) == [expected for expected, _ in cases if expected is not None]
    model.check(mode)
    return model


def distance():
    """Key minus query."""
    return torch.arange(LENGTH) - torch.arange(LENGTH).unsqueeze(1)


def padding(*kept):
    """[B, 1, 1, N], true in the given range of keys of each sequence."""
    keys = torch.arange(LENGTH)
    return torch.stack([(start <= keys) & (keys < end) for start, end in kept])[:, None, None]


def additive(mask, fill, like):
    return torch.zeros(mask.shape, dtype=like.dtype).masked_fill(~mask, fill)


def masked(make_mask):
    return lambda q, k, v, pad: SDPA(q, k, v, make_mask(q, pad))


def written(change_scores):
    return lambda q, k, v, pad: change_scores(q @ k.mT / 4, pad).softmax(-1) @ v


@pytest.mark.parametrize("mode", ["infer", pytest.param("grad", marks=pytest.mark.slow)])
def test_causal_masks_and_near_misses(export, mode):
    def square(q, value):
        return torch.full((LENGTH, LENGTH), value, dtype=q.dtype)

    cases = [
        ("diagonal=0", lambda q, pad: square(q, 1).tril().bool()),
        ("diagonal=0", lambda q, pad: square(q, -INF).triu(1)),
        ("bias tiles", lambda q, pad: (1 - square(q, 1).tril()) * -1e9),
        ("diagonal=-1", lambda q, pad: distance() < 0),
        ("", lambda q, pad: distance() < LENGTH),
        ("mask tiles diagonal=0", lambda q, pad: (distance() <= 0) & (distance() > -5)),
        ("mask tiles diagonal=0", lambda q, pad: ~((distance() > 0) | ~pad)),
        (
            "mask tiles diagonal=0",
            lambda q, pad: additive(distance() <= 0, -INF, q) + additive(pad, -INF, q),
        ),
        ("mask tiles", lambda q, pad: (distance() <= 0) | (torch.arange(LENGTH) < 70)),
        ("mask tiles diagonal=0", lambda q, pad: pad.expand(2, 1, LENGTH, LENGTH).tril()),
        ("mask tiles diagonal=0", lambda q, pad: ((distance() <= 0).to(q) * pad.to(q)).log()),
        ("mask tiles", lambda q, pad: distance() >= 0),
        ("mask tiles", lambda q, pad: (distance() <= 0) ^ (distance() == -100)),
    ]
    cases = [(expected, masked(mask)) for expected, mask in cases]
    check_cases(export, cases, padding((0, 50), (70, LENGTH)), mode)


def test_rows_without_a_key_keep_pytorchs_answer(export):
    """With a finite mask such a row attends to every key, and with -inf a softmax gives NaN."""

    def causal(pad):
        return (distance() <= 0) & pad

    def fill(scores, mask, value):
        return scores.masked_fill(~mask, value)

    cases = [
        ("mask bias tiles", lambda s, pad: fill(s, distance() <= 0, -1e9)),
        ("diagonal=0", lambda s, pad: s + additive(distance() <= 0, LOWEST, s)),
        ("diagonal=0", lambda s, pad: fill(s, distance() <= 0, LOWEST)),
        ("bias tiles", lambda s, pad: s + additive(distance() < 0, LOWEST, s)),
        ("bias tiles", lambda s, pad: s + additive(causal(pad), LOWEST, s)),
        ("mask bias tiles", lambda s, pad: fill(s, causal(pad), -1e9)),
        ("mask tiles diagonal=0", lambda s, pad: fill(s, causal(pad), -INF)),
        ("mask tiles diagonal=0", lambda s, pad: s + additive(causal(pad), -INF, s)),
        ("mask bias tiles", lambda s, pad: fill(s, causal(pad), -3)),
        ("mask bias tiles", lambda s, pad: fill(s + additive(pad, -INF, s), distance() != 0, 1)),
    ]
    cases = [(expected, written(change)) for expected, change in cases]
    model = check_cases(export, cases, padding((0, 50), (70, LENGTH)))
    assert features(model, ["--exact-rounding"]) == []


def test_large_scores_outweigh_a_finite_mask(export):
    """Powers of two make the scores exact, so that the winners are the same in every precision."""

    def forward(q, k, v, bias):
        past = distance() <= 0
        return (
            SDPA(q, k, v, bias),
            SDPA(q, k, v, additive(past, -(2.0**30), q)),
            (q @ k.mT + additive(past, -(2.0**16), q)).softmax(-1) @ v,
            (q @ k.mT).masked_fill(~past, -(2.0**16)).softmax(-1) @ v,
        )

    q, k = torch.zeros(2, 1, 2, LENGTH, 16, dtype=BF16)
    q[..., 0] = 2.0**20
    k[0, 0, -1, 0] = 2.0**20  # The last key wins although it is masked.
    k[0, 1, :, 0] = -(2.0**20)  # Filled scores are the highest, and added ones are not.
    k[0, 1, 0, 0] = -(2.0**19)
    inputs = {
        "q": q,
        "k": k,
        "v": torch.randn_like(k),
        "bias": additive(distance() <= 0, LOWEST, q),
    }
    model = export(forward, inputs)
    assert len(features(model)) == 4
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        model.check()
        model.check(inputs=inputs | {"bias": additive(distance() <= 0, -(2.0**30), q)})


def test_finfo_min_is_outweighed_where_the_scale_allows_it(export):
    def forward(q, k, v, bias):
        return [
            SDPA(q, k, v, mask, scale=1) for mask in (bias, additive(distance() <= 0, LOWEST, q))
        ]

    q, k = torch.zeros(2, 1, 1, LENGTH, 16, dtype=BF16)
    q[..., 0], k[..., 0] = 1.25 * 2.0**63, -1.5 * 2.0**64
    k[..., -1, 0] *= -1
    inputs = {
        "q": q,
        "k": k,
        "v": torch.randn_like(k),
        "bias": additive(distance() <= 0, LOWEST, q),
    }
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        results = export(forward, inputs).check()
    assert results["output.1"][0, 0, 0].equal(inputs["v"][0, 0, -1])


@pytest.mark.gpu_code
def test_a_finite_mask_is_skipped_while_the_scores_are_small(export):
    def forward(q, k, v):
        return SDPA(q, k, v, torch.full((1024, 1024), -6e4, dtype=q.dtype).triu(1))

    small = {name: torch.randn(1, 1, 1024, 16).half() for name in "qkv"}
    large = {name: t.clone() for name, t in small.items()}
    large["q"][..., 0] = large["k"][..., -1, 0] = 1024
    spoiled = small | {"v": small["v"].index_fill(2, torch.tensor(1023), math.nan)}
    model = export(forward, small)
    library, counters = Library(model, "infer"), model.path.with_name("counters.json")

    def multiplications(inputs):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            library.check(inputs, env={"TCC_SIM_COUNTERS": counters}, device="sim")
        launches = json.loads(counters.read_text())["per_launch"]
        return sum(launch["mma_instructions"] for launch in launches)

    assert 0 < multiplications(small) / 0.6 <= multiplications(large) == multiplications(spoiled)


def test_attention_is_never_narrower_than_the_model(export):
    """Keys and values share an offset, which a rounding in the wrong place does not cancel."""

    f32, f64 = torch.float32, torch.float64
    # Of the first product, the softmax and the second product.
    types = [
        (f32, f32, f32),
        (BF16, f32, f32),
        (BF16, f64, BF16),
        (f32, f32, BF16),
        (BF16, f32, BF16),
    ]

    def attend(q, k, v, own):
        first, softmax, second = (torch.promote_types(dtype, q.dtype) for dtype in own)
        weights = (q.to(first) @ k.to(first).mT / 4).to(softmax).softmax(-1)
        return (weights.to(second) @ v.to(second)).to(q.dtype)

    def forward(q, k, v):
        return [attend(q[i], k[i], v[i], own) for i, own in enumerate(types)]

    offsets = {"q": 0, "k": 8, "v": 8}
    inputs = {n: (torch.randn(len(types), 1, 2, 70, 16) + o).to(BF16) for n, o in offsets.items()}
    model = export(forward, {name: t.requires_grad_() for name, t in inputs.items()})
    assert len(features(model)) == 2
    assert model.emit("prim", "grad").count("prim.attention %") == 1
    model.check()


@pytest.mark.slow
@pytest.mark.parametrize("decompose", [False, True])
def test_spellings_of_attention(export, decompose):
    def in_three_dimensions(q, k, v, pad):
        q, k, v = (x.flatten(0, 1) for x in (q, k, v))
        weights = torch.bmm(q * 0.25, k.mT).softmax(-1, dtype=torch.float32)
        return torch.bmm(weights.to(v.dtype), v)

    def keys_first(q, k, v, pad):
        scores = torch.einsum("bhjd,bhid->bhji", k, q) / torch.tensor(16.0).sqrt()
        return torch.einsum("bhjd,bhji->bhid", v, scores.softmax(2))

    def one_head(q, k, v, pad):
        return SDPA(q, k[:, :1].expand_as(q), v[:, :1].expand_as(q))

    def over_queries(q, k, v, pad):
        return (q @ k.mT / 4).softmax(-2) @ v

    def weights_are_returned(q, k, v, pad):
        weights = (q @ k.mT / 4).softmax(-1)
        return weights @ v, weights

    cases = [
        ("", in_three_dimensions),
        ("", keys_first),
        (None if decompose else "", one_head),  # PyTorch decomposes it into f32 products.
        (None, over_queries),
        (None, weights_are_returned),
    ]
    check_cases(export, cases, padding((0, 1), (0, 1)), decompose=decompose)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "fill"), [(BF16, -INF), (BF16, -1e9), (torch.float16, -INF), (torch.float16, -6e4)]
)
def test_grouped_heads_with_a_cache_and_a_learned_bias(export, dtype, fill):
    def forward(q, k, v, bias, keep):
        k, v = (x.repeat_interleave(2, dim=2).transpose(1, 2) for x in (k, v))
        seen = torch.ones(70, LENGTH, dtype=torch.bool).tril(LENGTH - 70)
        scores = (q @ k.mT + bias.tanh()).masked_fill(~(seen & keep), fill) / 4
        plain = (q @ k.mT / 4 + bias + additive(seen, -INF, q)).softmax(-1) @ v
        return scores.softmax(-1) @ v, plain

    inputs = {
        "q": leaf(2, 4, 70, 16, dtype=dtype),
        "k": leaf(2, LENGTH, 2, 16, dtype=dtype),
        "v": leaf(2, LENGTH, 2, 16, dtype=dtype),
        "bias": leaf(4, 70, LENGTH, dtype=dtype),
        "keep": padding((0, 50), (100, LENGTH)),
    }
    model = export(forward, inputs)
    assert len(features(model)) == 2
    assert f"[2, 4, {LENGTH}, 16]" not in model.emit("prim")
    model.check()


@pytest.mark.slow
def test_a_row_of_minus_infinity_in_a_learned_bias(export):
    bias = torch.randn(2, LENGTH, LENGTH, dtype=BF16)
    bias[1, 70] = -INF
    inputs = {name: leaf(2, 2, LENGTH, 16, dtype=BF16) for name in "qkv"}
    model = export(
        lambda q, k, v, bias: (q @ k.mT / 4 + bias).softmax(-1) @ v,
        inputs | {"bias": bias.requires_grad_()},
    )
    assert features(model) == ["bias"]
    assert model.check()["output.0"][:, 1, 70].isnan().all()


def test_a_mask_in_a_buffer_is_data(export):
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", torch.full((LENGTH, LENGTH), -INF, dtype=BF16).triu(1))

        def forward(self, q):
            return SDPA(q, q, q, self.mask)

    model = export(Masked(), {"q": torch.randn(1, 1, LENGTH, 16, dtype=BF16)})
    assert features(model) == ["bias tiles"]
    model.check()


def test_folded_indices_give_the_same_values(export):
    def forward(table):
        steps = torch.arange(6)
        restarts = torch.diff(steps % 4, prepend=steps[:1] - 1) != 1
        return (
            table[torch.ones(2, 6, dtype=torch.long).cumsum(1)],
            table[steps * 2 + 1],
            table[-steps],
            table[restarts.cumsum(0)],
            table[(steps * 100).to(torch.uint8).long() // 20],
            torch.cat([steps, steps + 6]) - torch.cat([steps, steps]) > 0,
            (torch.arange(260).to(BF16) == torch.arange(260.0)).sum(),
        )

    export(forward, {"table": leaf(13, 3)}).check()


def test_a_constant_index_out_of_range_is_still_reported(export):
    model = export(lambda table: table[torch.arange(5)], {"table": torch.randn(4)})
    assert "out of range" in model.run_error()


def hugging_face(name, implementation):
    hf = models.transformers()
    common = {"vocab_size": models.VOCABULARY, "num_hidden_layers": 1}
    config = {
        "gpt2": lambda: models.gpt2_config(n_positions=LENGTH, n_layer=1),
        "llama": lambda: models.llama_config(num_hidden_layers=1),
        "bert": lambda: hf.BertConfig(
            hidden_size=32,
            intermediate_size=32,
            num_attention_heads=2,
            initializer_range=0.15,
            **common,
        ),
        "t5": lambda: hf.T5Config(
            d_model=32,
            d_kv=16,
            d_ff=32,
            dense_act_fn="gelu",
            initializer_factor=0.7,
            num_heads=2,
            num_decoder_layers=1,
            relative_attention_max_distance=90,
            **common,
        ),
    }[name]()
    model = hf.AutoModel.from_config(config, attn_implementation=implementation, dtype=BF16)
    return models.randomize_vectors(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "implementation", "padded", "expected"),
    [
        ("gpt2", "sdpa", False, ["diagonal=0"]),
        ("gpt2", "eager", False, ["diagonal=0"]),
        ("llama", "sdpa", True, ["mask tiles diagonal=0"]),
        ("llama", "eager", True, ["bias tiles"]),
        ("bert", "eager", True, ["bias tiles"]),
        ("t5", "eager", True, ["bias tiles", "bias tiles", "bias tiles"]),
    ],
)
def test_hugging_face_models(export, name, implementation, padded, expected):
    ids = torch.randint(2, models.VOCABULARY, (2, LENGTH))
    inputs = {"input_ids": ids, "use_cache": False}
    if padded:
        inputs["attention_mask"] = padding((0, 50), (70, LENGTH)).flatten(1).long()
    if name == "t5":
        inputs["decoder_input_ids"] = ids.clone()
    model = export(hugging_face(name, implementation), inputs)
    assert features(model) == expected
    model.check()


@pytest.mark.slow
def test_multihead_attention(export):
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(32, 2, batch_first=True, dtype=BF16)

        def forward(self, x, hidden):
            return self.attention(x, x, x, key_padding_mask=hidden, attn_mask=distance() > 0)[0]

    hidden = ~padding((0, 50), (0, LENGTH)).flatten(1)
    model = export(Layer(), {"x": leaf(2, LENGTH, 32, dtype=BF16), "hidden": hidden})
    assert features(model) == ["mask tiles diagonal=0"]
    model.check()
