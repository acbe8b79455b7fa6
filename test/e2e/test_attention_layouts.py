"""Attention among its neighbours: the views that feed it, and those that read its results."""

import torch
import torch.nn.functional as F
from harness import leaf

attend = F.scaled_dot_product_attention
B, T, H, D = 2, 11, 3, 16


def half(*shape):
    return leaf(*shape, dtype=torch.bfloat16)


def split_then_heads(x):
    q, k, v = (part.view(B, T, H, D).transpose(1, 2) for part in x.split(H * D, -1))
    return attend(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


def heads_then_unbind(x):
    return attend(*x.view(B, T, 3, H, D).permute(2, 0, 3, 1, 4).unbind()).transpose(1, 2).flatten(2)


def interleaved(x):
    v, q, k = x.view(B, T, H, 3 * D).transpose(1, 2).chunk(3, -1)
    return attend(q, k, v).transpose(1, 2).flatten(2)


def grouped_in_one(x):
    q, k, v = x.view(B, T, 9, D).transpose(1, 2).split([7, 1, 1], 1)
    return attend(q, k, v, enable_gqa=True)


def test_joint_projections_get_their_gradient_without_a_copy(export):
    def all_spellings(a, b, c, d):
        return split_then_heads(a), heads_then_unbind(b), interleaved(c), grouped_in_one(d)

    model = export(all_spellings, {name: half(B, T, 3 * H * D) for name in "abcd"})
    model.check()
    steps = model.emit("kernel", "grad").partition("@backward")[2]
    assert steps.count("kernel.launch") == steps.count("kernel.launch @attention") == 4 * 2


def test_other_ranks_broadcast_batches_and_odd_heads(export):
    def odd(flat, deep, shared, bias):
        return (
            attend(flat, flat, flat[:, 3:]),
            attend(deep, shared, shared, bias, scale=-0.4),
            attend(deep[0].transpose(-1, -2), deep[1].mT, deep[1].mT),
        )

    inputs = {
        "flat": half(9, 20),
        "deep": half(2, 3, 2, 8, 16),
        "shared": half(3, 1, 13, 16),
        "bias": half(2, 1, 1, 1, 13),
    }
    export(odd, inputs).check()


def test_only_the_wanted_gradients_are_computed(export):
    def frozen_query(q, kv):
        return attend(q, *kv.chunk(2, -1))

    model = export(frozen_query, {"q": half(1, 2, 7, D).detach(), "kv": half(1, 2, 9, 2 * D)})
    model.check()
    assert "query_gradient" not in model.emit("kernel", "grad")


def test_recomputed_attention_drops_the_same_weights(export):
    def layers(x, w):
        for _ in range(4):
            x = x + attend(x @ w, x, x, dropout_p=0.3, is_causal=True) @ w
        return x

    model = export(
        layers, {"x": half(1, 2, 40, D), "w": (half(D, D) / 8).detach().requires_grad_()}
    )
    inputs = model.inputs | {"grad.output.0": half(1, 2, 40, D)}
    least = ["--memory-budget=min"]
    assert model.emit("kernel", "grad", flags=least).count("launch @attention") > 4 * 3
    saved, recomputed = (model.run("grad", inputs=inputs, flags=flags) for flags in ([], least))
    assert all(torch.equal(saved[name], recomputed[name]) for name in saved)
