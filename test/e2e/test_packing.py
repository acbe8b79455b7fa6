"""Several documents in one row: attention stays within each, and skips the tiles between them."""

import json

import models
import pytest
import torch
import torch.nn.functional as F
from any_size import Library
from harness import leaf
from test_masks import features
from torch.export import Dim

BF16 = torch.bfloat16


def documents(*rows):
    """For each token, the number of its document. A row is the lengths of its documents."""
    return torch.stack(
        [torch.arange(len(row)).repeat_interleave(torch.tensor(row)) for row in rows]
    )


def positions(*rows):
    return torch.stack([torch.cat([torch.arange(length) for length in row]) for row in rows])


def within(doc):
    return (doc[:, :, None] == doc[:, None, :])[:, None]


def causal(q, k, v, doc):
    past = torch.ones(doc.shape[1], doc.shape[1], dtype=torch.bool).tril()
    return F.scaled_dot_product_attention(q, k, v, within(doc) & past)


def with_tril(q, k, v, doc):
    return F.scaled_dot_product_attention(q, k, v, within(doc).tril())


def both_ways(q, k, v, doc):
    return F.scaled_dot_product_attention(q, k, v, (doc[0, :, None] == doc[0, None, :]))


def written_out(q, k, v, doc):
    return (q @ k.mT / 4).masked_fill(~within(doc), -torch.inf).softmax(-1) @ v


def operands(rows, length, dtype=BF16):
    return {name: leaf(rows, 1, length, 16, dtype=dtype) for name in "qkv"}


def multiplications(library, inputs):
    """Of each launch of attention: forward, and the two of backward. It checks the results too."""
    path = library.model.path.with_name("counters.json")
    library.check(inputs, env={"TCC_SIM_COUNTERS": path}, device="sim")
    launches = json.loads(path.read_text())["per_launch"]
    return [launch["mma_instructions"] for launch in launches if launch["mma_instructions"]]


@pytest.mark.gpu_code
@pytest.mark.parametrize(
    ("attend", "share"),
    [
        (with_tril, 4 / 10),
        pytest.param(both_ways, 4 / 16, marks=pytest.mark.slow),
        pytest.param(written_out, 4 / 16, marks=pytest.mark.slow),
        pytest.param(causal, 4 / 10, marks=pytest.mark.slow),
    ],
)
def test_tiles_between_documents_are_not_multiplied(export, attend, share):
    inputs = operands(1, 256) | {"doc": documents([256])}
    library = Library(export(attend, inputs))
    whole = multiplications(library, inputs)
    packed = multiplications(library, inputs | {"doc": documents([64] * 4)})
    assert len(whole) == 3
    assert [own / all for own, all in zip(packed, whole, strict=True)] == pytest.approx([share] * 3)


@pytest.mark.parametrize(
    "dtype", [BF16, pytest.param(torch.float32, marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("attend", [causal, pytest.param(written_out, marks=pytest.mark.slow)])
def test_documents_that_end_within_tiles(export, attend, dtype):
    doc = documents([1, 70, 150, 3, 43], [130, 137])
    export(attend, operands(2, doc.shape[1], dtype) | {"doc": doc}).check()


def test_another_documents_values_are_not_read(export):
    """A tile that is multiplied passes a NaN on, even with weights of zero. So this shows the
    skipping on a target that has no counters."""
    inputs = operands(1, 192) | {"doc": documents([64, 128])}
    spoiled = {name: t.detach().clone() for name, t in inputs.items()}
    gradient = torch.randn(1, 1, 192, 16, dtype=BF16)
    for tensor in (*(spoiled[name] for name in "qkv"), spoiled_gradient := gradient.clone()):
        tensor[:, :, :64] = torch.nan
    library = Library(export(both_ways, inputs))
    clean, other = (
        library.model.run("grad", inputs=values | {"grad.output.0": g}, flags=library.flags)
        for values, g in ((inputs, gradient), (spoiled, spoiled_gradient))
    )
    assert len(clean) == 4
    for name, tensor in clean.items():
        assert other[name][:, :, :64].isnan().all()
        assert other[name][:, :, 64:].equal(tensor[:, :, 64:])


@pytest.mark.slow
def test_a_dynamic_length(export):
    def inputs(*lengths):
        return operands(1, sum(lengths)) | {"doc": documents(lengths)}

    length = Dim("length", max=1024)
    sizes = {"q": {2: length}, "k": {2: length}, "v": {2: length}, "doc": {1: length}}
    model = export(causal, inputs(100, 156), dynamic=sizes)
    assert features(model) == ["mask tiles diagonal=0"]
    library = Library(model)
    for lengths in (1,), (3, 60), (65, 2, 131), (128, 128):
        library.check(inputs(*lengths))


@pytest.mark.parametrize(
    ("implementation", "is_dynamic", "expected"),
    [
        ("sdpa", False, "mask tiles diagonal=0"),
        pytest.param("sdpa", True, "mask tiles diagonal=0", marks=pytest.mark.slow),
        pytest.param("eager", False, "bias tiles", marks=pytest.mark.slow),
        pytest.param("eager", True, "bias tiles", marks=pytest.mark.slow),
    ],
)
def test_transformers_packs_by_position_ids(export, tcc, implementation, is_dynamic, expected):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = models.llama_config(num_hidden_layers=1, num_key_value_heads=1, **sizes)
    hf = models.transformers()
    module = hf.AutoModel.from_config(config, attn_implementation=implementation, dtype=BF16)
    ids = torch.randint(models.VOCABULARY, (1, 256))
    inputs = {"input_ids": ids, "position_ids": positions([256]), "use_cache": False}
    length = {1: Dim("length", min=2, max=1024)}
    sizes = {"input_ids": length, "position_ids": length, "use_cache": None}
    model = export(models.randomize_vectors(module), inputs, dynamic=sizes if is_dynamic else None)
    assert features(model) == [expected]
    library = Library(model)
    if is_dynamic:
        library.check(inputs | {"input_ids": ids[:, :131], "position_ids": positions([66, 65])})
    library.check(inputs | {"position_ids": positions([70, 1, 185])})
    if tcc.device == "sim":
        whole = multiplications(library, inputs)
        packed = multiplications(library, inputs | {"position_ids": positions([64] * 4)})
        assert [own / all for own, all in zip(packed, whole, strict=True)] == pytest.approx(
            [0.4] * 3
        )
