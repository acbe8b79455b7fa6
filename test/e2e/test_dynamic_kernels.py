"""Kernels are planned for the example's sizes, and must be right far below and above them."""

import dataclasses

import models
import pytest
import torch
import torch.nn.functional as F
from any_size import Library
from comparison import assert_identical
from harness import leaf, read_tensors
from torch import nn
from torch.export import Dim
from training import assert_follows_pytorch, moments_in, report_of, sgd

slow = pytest.mark.slow


def matrix(rows=None, columns=None):
    return {0: Dim("rows", min=0, max=rows), 1: Dim("columns", min=0, max=columns)}


def reductions(x):
    return (
        x.sum(0),
        x.sum(1),
        (x * x).sum(),
        x.softmax(1),
        x.cumsum(1),
        x.cumsum(0),
        x.t() * 2,
        torch.cat([x.new_ones(3), (x + x.sum(0)).flatten()]),
        x @ x.t().tanh(),
    )


@pytest.mark.parametrize(
    ("example", "bounds"),
    [
        ((5, 7), (None, None)),
        pytest.param((5, 7), (300, 700), marks=slow),
        pytest.param((2, 300_000), (None, None), marks=slow),
        pytest.param((3000, 200), (None, None), marks=slow),
    ],
    ids=["open", "bounded", "split_rows", "split_columns"],
)
def test_reductions_scans_and_products(export, example, bounds):
    library = Library(export(reductions, {"x": leaf(*example)}, dynamic={"x": matrix(*bounds)}))
    for shape in [(0, 0), (0, 5), (3, 0), (1, 1), (2, 3), (4, 8), (70, 33), (3, 700), (300, 12)]:
        library.check({"x": leaf(*shape)})


@slow
def test_rows_of_a_product_of_sizes(export):
    def shifted(x):
        return x[:, :, 1:].square().sum((1, 2)), x[:, :, 1:].transpose(0, 2).exp()

    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC, 2: Dim.DYNAMIC}
    library = Library(export(shifted, {"x": leaf(3, 4, 6)}, dynamic={"x": sizes}), "infer")
    for shape in [(2, 3, 3), (1, 1, 9), (20, 8, 41)]:
        library.check({"x": leaf(*shape)})


@slow
def test_split_scan(export):
    model = export(lambda x: x.cumsum(0), {"x": leaf(5000)}, dynamic={"x": {0: Dim.DYNAMIC}})
    assert model.emit("prim").count("prim.cumulative sum") == 2
    library = Library(model)
    for length in (2, 6, 5000, 20_001):
        library.check({"x": leaf(length)})


@slow
def test_variants_give_the_same_bits(export, tcc):
    model = export(reductions, {"x": torch.randn(5, 7)}, dynamic={"x": matrix()})
    path = model.path.with_name("plan.mlir")
    path.write_text(model.emit("plan"))
    optimizer = dataclasses.replace(tcc, path=tcc.path.with_name("tcc-opt"))
    text = optimizer(path, "--tcc-add-variants").stdout
    conditions = "kernel.conditions = #prim.exprs<["
    assert conditions in text
    path.write_text(text.replace(conditions, conditions + "-1, "))
    inputs = {"x": torch.randn(72, 520)}
    general = dataclasses.replace(model, path=path).run(inputs=inputs)
    assert_identical(model.run(inputs=inputs), general)


@slow
def test_bands_of_a_norm(export):
    norm = models.randomize_vectors(nn.LayerNorm(256))
    model = export(norm, {"input": leaf(2100, 256)}, dynamic={"input": {0: Dim("rows", min=0)}})
    assert "kernel.accumulate" in model.emit("kernel", "grad")
    library = Library(model)
    for rows in (0, 1, 17, 2100, 5003):
        library.check({"input": leaf(rows, 256)})


@slow
@pytest.mark.parametrize(
    ("most", "counts"),
    [(None, (0, 1, 256, 257, 9000)), (None, (270_000,)), (2000, (0, 1, 33, 2000))],
)
def test_scatter_sorts_any_number_of_indices(export, most, counts):
    def indices(count):
        chosen = torch.randint(50, (count,))
        chosen[count // 2 :] = 7
        return {"input": chosen}

    sizes = {"input": {0: Dim("count", min=0, max=most)}}
    library = Library(export(nn.Embedding(50, 4), indices(6), dynamic=sizes))
    for count in counts:
        library.check(indices(count))


@slow
def test_scatter_of_nothing_reads_nothing(export):
    def inputs(count):
        return {"x": leaf(9, 4), "at": torch.randperm(9)[:count], "new": leaf(count, 4)}

    count = {0: Dim("count", min=0, max=9)}
    sizes = {"x": None, "at": count, "new": count}
    library = Library(export(lambda x, at, new: x.index_put((at,), new), inputs(3), dynamic=sizes))
    for count in (0, 9):
        library.check(inputs(count))


def launches_of(library, **inputs):
    library.check(inputs)
    return library.model.counters(inputs=inputs, flags=library.flags)["per_launch"]


@pytest.mark.gpu_code
def test_aligned_sizes_get_vector_accesses(export):
    def three_kinds(x, y, z):
        return x.softmax(1), y * y[:1], z.sum(0)

    def inputs(*shape):
        return {name: torch.randn(shape) for name in "xyz"}

    model = export(three_kinds, inputs(5, 7), dynamic=dict.fromkeys("xyz", matrix()))
    library = Library(model, "infer")
    for launch in launches_of(library, **inputs(9, 200)):
        assert launch["name"].endswith("_aligned")
        assert launch["bytes_loaded"] == 16 * launch["loads_128"] > 0
        assert launch["bytes_stored"] == 16 * launch["stores_128"] > 0
    assert all(k["name"].endswith("_narrow") for k in launches_of(library, **inputs(9, 201)))


@slow
def test_offsets_past_31_bits(export):
    def last_columns(x):
        return x[:, -8:] + 1, x[:, ::4099].sum(1)

    sizes = {"x": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}}
    example = torch.zeros(3, 9000, dtype=torch.uint8)
    library = Library(export(last_columns, {"x": example}, dynamic=sizes), "infer")
    x = torch.zeros(33_000, 65_544, dtype=torch.uint8)
    for part in (x[:, -8:], x[:, ::4099]):
        part.copy_(torch.randint(200, part.shape))
    assert x.numel() > 2**31
    results = library.model.run(inputs={"x": x}, flags=library.flags)
    library.model.path.with_name("inputs.safetensors").unlink()
    assert_identical(results, {f"output.{i}": y for i, y in enumerate(last_columns(x))})


class Predictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(1531, 8)
        self.norm = nn.LayerNorm(8)
        self.head = nn.Linear(8, 1531)

    def forward(self, tokens):
        logits = self.head(self.norm(self.embedding(tokens).cumsum(1)).tanh())
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


def tokens(*shape):
    return {"tokens": torch.randint(1531, shape)}


def export_predictor(export):
    return export(Predictor(), tokens(3, 19), dynamic={"tokens": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}})


def train_on(model, flags, batches):
    library = Library(model, "train", flags)
    path = model.path.with_name("checkpoint.safetensors")
    for step, batch in enumerate(batches):
        files = [*library.flags, f"--checkpoint={path}", *[f"--resume={path}"] * (step > 0)]
        results = library.model.run("train", inputs=batch, flags=files)
    return results | moments_in(read_tensors(path))


def test_steps_of_different_sizes(export):
    model, recipe = export_predictor(export), sgd()
    assert any("never exist whole" in note for note in report_of(model)["notes"])
    batches = [tokens(*shape) for shape in [(2, 5), (1, 3), (9, 33), (3, 19), (4, 9)]]
    results = train_on(model, recipe.flags(), batches)
    assert_follows_pytorch(results, model.module, recipe, [[batch] for batch in batches])


@slow
def test_budget_holds_at_the_largest_sizes(export, tcc):
    model = export_predictor(export)
    command = [model.path, "-o", model.path.with_suffix(".o"), "--mode=train"]
    refusal = tcc(*command, "--memory-budget=1GiB", status=1).stderr
    assert "--max-size=tokens:0=N" in refusal
    assert report_of(model)["largest_peak_bytes"] is None

    bounds = ["--max-size=tokens:0=64", "--max-size=tokens:1=512"]
    report = report_of(model, bounds)
    assert report["input_shapes"] == {"tokens": [3, 19]}
    too_little = f"--memory-budget={2 * report['peak_bytes']}"
    assert "cannot be met" in tcc(*command, *bounds, too_little, status=1).stderr
    least = report_of(model, [*bounds, "--memory-budget=min"])["largest_peak_bytes"]
    assert least <= report["largest_peak_bytes"]

    batches = [tokens(4, 9), tokens(3, 14)]
    tight = train_on(model, [*bounds, f"--memory-budget={least}"], batches)
    assert_identical(tight, train_on(model, bounds, batches))


@slow
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_causal_attention_needs_no_mask(export, name):
    def text(*shape):
        ids = torch.randint(models.VOCABULARY, shape)
        return {"input_ids": ids, "labels": ids.clone(), "use_cache": False}

    changes = {"num_hidden_layers": 1, "max_position_embeddings": 256}
    module = models.causal_model(getattr(models, f"{name}_config")(**changes), torch.bfloat16)
    both = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    sizes = {"input_ids": both, "labels": both, "use_cache": None}
    model = export(module, text(3, 24), dynamic=sizes)
    kernels = model.emit("kernel", "grad")
    parts = [line for line in kernels.splitlines() if "kernel.attention" in line]
    assert len(parts) == 3
    assert all("diagonal = #prim.expr<0>" in part for part in parts)
    assert not any(f"kernel.tensor {role} " in kernels for role in ("mask", "bias", "tiles"))
    library = Library(model)
    for shape in [(1, 3), (2, 137)]:
        library.check(text(*shape))


@slow
def test_attention_with_a_mask_and_a_bias(export):
    def attend(q, k, mask, bias):
        return F.scaled_dot_product_attention(q, k, k, mask) + F.scaled_dot_product_attention(
            q, k, k, bias
        )

    def inputs(queries, keys):
        mask = torch.rand(queries, keys) < 0.7
        mask[:, :1] = True
        return {
            "q": leaf(1, 2, queries, 16, dtype=torch.bfloat16),
            "k": leaf(1, 2, keys, 16, dtype=torch.bfloat16),
            "mask": mask,
            "bias": leaf(queries, keys, dtype=torch.bfloat16),
        }

    scores = matrix()
    sizes = {"q": {2: scores[0]}, "k": {2: scores[1]}, "mask": scores, "bias": scores}
    library = Library(export(attend, inputs(5, 7), dynamic=sizes))
    for shape in [(0, 3), (3, 0), (1, 1), (70, 136), (130, 67)]:
        library.check(inputs(*shape))
