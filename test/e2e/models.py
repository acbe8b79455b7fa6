"""Small whole models. Each function returns a module and the inputs that give its loss."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY = 163


def transformers():
    module = pytest.importorskip("transformers")
    module.logging.set_verbosity_error()
    return module


def randomize_vectors(module):
    """Biases start at 0 and norm weights at 1, where leaving them out would change nothing."""
    for parameter in module.parameters():
        if parameter.ndim == 1:
            parameter.data.add_(torch.empty_like(parameter).uniform_(-0.2, 0.2))
    return module.eval()


def padded_tokens(lengths=(24, 13, 20)):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths).unsqueeze(1)
    ids = torch.randint(2, VOCABULARY, mask.shape)
    return {
        "input_ids": torch.where(mask, ids, 0),
        "attention_mask": mask.long(),
        "labels": torch.where(mask, ids, -100),
        "use_cache": False,
    }


class Mnist(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(28 * 28, 128)
        self.digits = nn.Linear(128, 10)

    def forward(self, images, labels):
        scores = self.digits(torch.tanh(self.hidden(images.flatten(1))))
        return F.cross_entropy(scores, labels, label_smoothing=0.05), scores


def mnist():
    return Mnist(), {"images": torch.rand(24, 1, 28, 28), "labels": torch.randint(10, (24,))}


def gpt2_config(**changes):
    sizes = {"n_embd": 64, "n_head": 2, "n_layer": 2, "n_positions": 32, "vocab_size": VOCABULARY}
    return transformers().GPT2Config(**(sizes | changes))


def llama_config(**changes):
    sizes = {
        "hidden_size": 128,
        "intermediate_size": 176,
        "num_attention_heads": 4,
        "num_hidden_layers": 2,
        "num_key_value_heads": 2,
        "vocab_size": VOCABULARY,
    }
    return transformers().LlamaConfig(**(sizes | changes))


def causal_model(config, dtype=torch.float32):
    # The transformers that goes with PyTorch 2.4 has another name for the argument.
    options = {} if dtype == torch.float32 else {"dtype": dtype}
    model = transformers().AutoModelForCausalLM.from_config(config, **options)
    return randomize_vectors(model)


def gpt2():
    return causal_model(gpt2_config()), padded_tokens()


def llama():
    return causal_model(llama_config()), padded_tokens()


def llama_bf16():
    return causal_model(llama_config(), torch.bfloat16), padded_tokens()


def llama_without_weights(**sizes):
    """By default Llama 2 7B, on 2 x 2,048 tokens."""
    with torch.device("meta"):
        module = transformers().LlamaForCausalLM(transformers().LlamaConfig(**sizes)).bfloat16()
        ids = torch.zeros(2, 2048, dtype=torch.long)
    return module, {"input_ids": ids, "labels": ids.clone(), "use_cache": False}


def t5():
    hf = transformers()
    config = hf.T5Config(
        d_ff=80,
        d_kv=16,
        d_model=48,
        decoder_start_token_id=0,
        num_heads=3,
        num_layers=2,
        # No distance then falls on a bucket's edge, where CPU and GPU logarithms may disagree.
        relative_attention_max_distance=90,
        vocab_size=VOCABULARY,
    )
    inputs = padded_tokens() | {"labels": padded_tokens((9, 14, 6))["labels"]}
    return randomize_vectors(hf.T5ForConditionalGeneration(config)), inputs


class Transcriber(nn.Module):
    """An encoder over padded audio features, and a decoder whose output layer is its embedding."""

    width = 48

    def __init__(self):
        super().__init__()
        shape = {"nhead": 3, "dim_feedforward": 72, "dropout": 0.0, "batch_first": True}
        self.features = nn.Linear(40, self.width)
        self.feature_norm = nn.LayerNorm(self.width)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(self.width, **shape), 2, enable_nested_tensor=False
        )
        self.characters = nn.Embedding(VOCABULARY, self.width, padding_idx=0)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(self.width, **shape), 1)

    def with_positions(self, x):
        rates = torch.exp(torch.arange(0, self.width, 2) * (-math.log(1e4) / self.width))
        angles = torch.arange(x.shape[1]).unsqueeze(1) * rates
        return x + torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    def forward(self, audio, durations, text):
        silence = durations.unsqueeze(1) <= torch.arange(audio.shape[1])
        heard = self.with_positions(self.feature_norm(self.features(audio)))
        heard = self.encoder(heard, src_key_padding_mask=silence)
        written, following = text[:, :-1], text[:, 1:]
        steps = torch.arange(written.shape[1])
        decoded = self.decoder(
            self.with_positions(self.characters(written)),
            heard,
            tgt_mask=steps > steps.unsqueeze(1),
            memory_key_padding_mask=silence,
            tgt_is_causal=True,
        )
        scores = decoded @ self.characters.weight.T * self.width**-0.5
        return F.cross_entropy(scores.transpose(1, 2), following, ignore_index=0), scores


def speech():
    text = padded_tokens((10, 7, 11))["input_ids"]
    inputs = {
        "audio": torch.randn(3, 29, 40),
        "durations": torch.tensor([29, 17, 25]),
        "text": text,
    }
    return randomize_vectors(Transcriber()).train(), inputs


ALL = [mnist, gpt2, llama, llama_bf16, t5, speech]
