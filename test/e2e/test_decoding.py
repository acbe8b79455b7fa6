"""The kernels of a language model's decode step: matrix-vector products and one-query attention."""

import models
import pytest
import torch
from harness import Net
from torch import nn
from torch.nn import functional


def kinds(model, **options):
    return [step["kind"] for step in model.report(**options)["steps"]]


class Block(nn.Module):
    """A norm and a gated MLP with a residual, then a norm and three projections of two widths."""

    def __init__(self, width, inner):
        super().__init__()
        self.norms = nn.ModuleList([nn.RMSNorm(width), nn.LayerNorm(width)])
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, width)
        self.heads = nn.ModuleList(nn.Linear(width, n, bias=n > 50) for n in (111, 37, 37))

    def forward(self, x):
        normed = self.norms[0](x)
        x = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        normed = self.norms[1](x)
        return x, *(head(normed) for head in self.heads)


@pytest.mark.parametrize(
    ("rows", "width", "inner", "dtype"),
    [(1, 128, 1184, torch.float32), (3, 160, 352, torch.bfloat16), (2, 2080, 128, torch.float16)],
)
def test_a_few_rows_take_three_launches(export, rows, width, inner, dtype):
    model = export(Block(width, inner).to(dtype), {"x": torch.randn(rows, 1, width, dtype=dtype)})
    model.check("infer")
    assert kinds(model) == ["matvec"] * 3


def test_only_the_rows_that_are_used_are_multiplied(export):
    def last_logits(m, x):
        return m.head(x).float()[:, -1]

    model = export(
        Net(last_logits, head=nn.Linear(128, 301).half()), {"x": torch.randn(2, 40, 128).half()}
    )
    model.check("infer")
    assert model.report()["matmul_flops"] == 2 * 2 * 128 * 301


def attend(q, k, v, mask):
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def cache_of(batch, heads, key_heads, keys, size, value_size, dtype):
    sizes = {
        "q": (heads, 1, size),
        "k": (key_heads, keys, size),
        "v": (key_heads, keys, value_size),
    }
    return {name: torch.randn(batch, *own, dtype=dtype) for name, own in sizes.items()}


@pytest.mark.parametrize(
    "sizes",
    [
        (3, 6, 2, 333, 64, 64, torch.float32),
        (3, 11, 1, 200, 24, 40, torch.float16),
        (3, 16, 2, 130, 256, 128, torch.bfloat16),
        (3, 96, 96, 70, 8, 8, torch.bfloat16),
    ],
    ids=str,
)
def test_one_query_attends_to_caches_of_different_lengths(export, sizes):
    keys = sizes[3]
    mask = torch.arange(keys) < torch.tensor([keys, 5, 0]).view(3, 1, 1, 1)
    model = export(attend, cache_of(*sizes) | {"mask": mask})
    model.check("infer")
    assert kinds(model).count("attention") == 1


def test_one_query_with_a_bias_for_each_head_and_any_number_of_keys(export):
    def given(keys):
        bias = torch.randn(2, 4, 1, keys)
        bias[0, 1, 0, :70] = -torch.inf
        return cache_of(2, 4, 2, keys, 32, 32, torch.float32) | {"mask": bias}

    keys = torch.export.Dim("keys", max=5000)
    dynamic = {"q": None, "k": {2: keys}, "v": {2: keys}, "mask": {3: keys}}
    model = export(attend, given(100), dynamic=dynamic)
    for count in (3, 2200):
        model.check("infer", inputs=given(count))


@pytest.mark.gpu_code
def test_attention_reads_only_the_live_part_of_a_cache(export):
    inputs = cache_of(1, 2, 2, 2048, 64, 64, torch.bfloat16)
    masks = {length: (torch.arange(2048) < length).view(1, 1, 1, -1) for length in (128, 2048)}
    model = export(attend, inputs | {"mask": masks[128]})
    short, whole = (
        model.counters(inputs=inputs | {"mask": mask})["bytes_loaded"] for mask in masks.values()
    )
    assert whole - short >= (2048 - 128) * 2 * 2 * 64 * 2


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.randn(3, 500, 2, 16))

    def forward(self, sequences, positions, new):
        self.rows[sequences, positions] = new
        return self.rows[:, 7] * 1


def test_each_sequence_writes_its_own_row_in_place(export):
    def given(sequences, positions):
        indices = {"sequences": torch.tensor(sequences), "positions": torch.tensor(positions)}
        return indices | {"new": torch.randn(3, 2, 16)}

    model = export(Cache(), given([0, 1, 2], [7, 499, 0]))
    model.check("infer", exact=True)
    model.check("infer", exact=True, inputs=given([1, 0, 1], [7, -1, 7]))  # The last one wins.
    assert model.report()["kernel_bytes"] < 4096
    assert "out of range" in model.run_error(inputs=given([0, 1, 2], [7, 500, 0]))


class LooksUpLate(Cache):
    """Its index is known only after the write, as an expert's or a sampled token's is."""

    def forward(self, sequences, positions, new):
        self.rows[2, 3:5] = new[:2]
        chosen = super().forward(sequences, positions, new).amax().long()
        return new[0, 0][chosen[None]]


def test_a_check_after_the_write_undoes_it(export, tcc, package, place):
    indices = {"sequences": torch.arange(3), "positions": torch.tensor([7, 499, 3])}
    model = export(LooksUpLate(), indices | {"new": torch.randn(3, 2, 16)})
    model.check("infer", exact=True)
    assert model.report()["kernel_bytes"] < 8192

    library = model.path.with_suffix(".so")
    tcc(model.path, "-o", library, *tcc.arch_flags)
    loaded = package.load(library, device=tcc.device)

    def write():
        loaded(*(x.to(place) for x in (*indices.values(), torch.full((3, 2, 16), 99.0))))
        loaded.check()

    with pytest.raises(package.Error, match="out of range"):
        write()
    assert torch.equal(loaded.rows.cpu(), model.module.rows)


@pytest.mark.parametrize(
    "careful",
    [False, pytest.param(True, marks=pytest.mark.slow)],
    ids=["torch_export", "tcc_export"],
)
def test_transformers_own_static_cache(tcc, package, place, tmp_path, careful):
    hf = models.transformers()
    llama, tokens = models.causal_model(models.llama_config()), torch.tensor([[5, 17, 3, 99]])
    expected = llama(tokens).logits
    llama.generation_config = hf.GenerationConfig(use_cache=True, cache_implementation="static")
    wrapper = pytest.importorskip("transformers.integrations.executorch")
    module = wrapper.TorchExportableModuleWithStaticCache(llama, 1, 16)
    example = {"input_ids": tokens[:, :1].clone(), "cache_position": torch.tensor([0])}
    path, library = tmp_path / "step.pt2", tmp_path / "step.so"
    if careful:
        package.export(module, example, path)
    else:
        torch.export.save(torch.export.export(module, (), example), path)
    tcc(path, "-o", library, *tcc.arch_flags)
    step = package.load(library, path, device=tcc.device)
    for at in range(4):
        logits = step(tokens[:, at : at + 1].clone().to(place), torch.tensor([at], device=place))
        torch.testing.assert_close(logits[0, 0].cpu(), expected[0, at].detach())
