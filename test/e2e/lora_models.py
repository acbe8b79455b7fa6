"""Models with PEFT's adapters, and PyTorch's training of them."""

import copy

import models
import pytest
import torch
from torch import nn

LEARNING_RATE = 1e-3
TRAIN = ["--mode=train", f"--lr={LEARNING_RATE}"]


def peft():
    return pytest.importorskip("peft")


class LossOf(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, labels):
        return self.model(input_ids=input_ids, labels=labels, use_cache=False).loss


class Tagger(nn.Module):
    """It has each kind of layer that an adapter can change, and a head that is tied."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(48, 32), nn.Linear(32, 48, bias=False)
        self.head.weight = self.embed.weight
        self.up, self.down, self.norm = nn.Linear(32, 64), nn.Linear(64, 32), nn.LayerNorm(32)

    def forward(self, tokens, labels):
        hidden = self.norm(self.down(self.up(self.embed(tokens)).tanh()))
        return nn.functional.cross_entropy(self.head(hidden) / 4, labels)


def tagged():
    return {"tokens": torch.randint(48, (24,)), "labels": torch.randint(48, (24,))}


def adapted(base, **settings):
    """A copy of `base` with a new adapter."""
    settings = {"r": 4, "lora_alpha": 12, "target_modules": ["up", "down"]} | settings
    return peft().get_peft_model(copy.deepcopy(base), peft().LoraConfig(**settings))


def as_if_trained(model):
    """A new adapter changes nothing, so losing it would not show."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.add_(torch.randn_like(parameter) / 10)
    return model


def small_llama():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = models.llama_config(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    return models.causal_model(config)


def train_eagerly(model, batches):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer, losses = torch.optim.AdamW(trained, LEARNING_RATE), []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(**batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
