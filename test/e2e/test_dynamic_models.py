"""Transformers with a dynamic batch and length, marked in each of the ways that export has."""

import models
import pytest
import torch
from any_size import Library
from torch.export import Dim

pytestmark = pytest.mark.slow

ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def text(batch, length, label_length=None):
    ids = torch.randint(1, models.VOCABULARY, (batch, length))
    mask = torch.ones_like(ids)
    mask[0, length // 2 + 1 :] = 0
    labels = torch.randint(1, models.VOCABULARY, (batch, label_length or length))
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def decoder_text(batch, length):
    return text(batch, length) | {"use_cache": False}


def translation(batch, length):
    return text(batch, length, length // 2 + 3) | {"use_cache": False}


def images(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 8, 8), "labels": torch.randint(2, (batch,))}


def bert():
    hf = models.transformers()
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=models.VOCABULARY, **ENCODER, **NO_DROPOUT))


def vit():
    hf = models.transformers()
    config = hf.ViTConfig(image_size=8, patch_size=4, **ENCODER, **NO_DROPOUT)
    return hf.ViTForImageClassification(config)


MODELS = {
    "gpt2": (lambda: models.gpt2()[0], decoder_text),
    "llama": (lambda: models.llama()[0], decoder_text),
    "llama_bf16": (lambda: models.llama_bf16()[0], decoder_text),
    "t5": (lambda: models.t5()[0], translation),
    "bert": (bert, text),
    "vit": (vit, images),
}


def marked(inputs, marking):
    named = {3: Dim("batch"), 12: Dim("length", max=32), 9: Dim("target", min=3, max=32)}

    def dims(tensor):
        sizes = tensor.shape if tensor.dim() == 2 else tensor.shape[:1]
        return {
            i: named[n] if marking == "named" else getattr(Dim, marking)
            for i, n in enumerate(sizes)
        }

    return {name: dims(x) if torch.is_tensor(x) else None for name, x in inputs.items()}


@pytest.mark.parametrize(
    ("marking", "decompose"), [("named", False), ("DYNAMIC", False), ("AUTO", True)]
)
@pytest.mark.parametrize("name", MODELS)
def test_model_takes_any_batch_and_length(export, name, marking, decompose):
    make, inputs_of = MODELS[name]
    example = inputs_of(3, 12)
    module = make().eval()
    if decompose and name == "gpt2":
        # PyTorch fails to decompose a view of fused attention's result at dynamic sizes.
        module.set_attn_implementation("eager")
    model = export(module, example, dynamic=marked(example, marking), decompose=decompose)
    library = Library(model)
    for batch, length in [(2, 31), (1, 5), (2, 1)]:
        library.check(inputs_of(batch, length))
