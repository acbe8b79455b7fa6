"""The language models that generate text in the benchmark, and the bytes that a token must read."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import nn

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: Llamas with random weights: their layers, width, inner width, heads and vocabulary.
RANDOM = {"llama7b": (32, 4096, 11008, 32, 32000), "tiny": (2, 128, 256, 2, 256)}
#: tcc and llama.cpp both keep a 16-bit scale for each group of 32 weights.
GROUP, SCALE_BITS = 32, 16
SHARDS = 8


@dataclass(frozen=True)
class Source:
    """A key of RANDOM, or the name or folder of a pretrained model."""

    name: str
    layers: int | None = None

    @property
    def is_random(self) -> bool:
        return self.name in RANDOM

    @property
    def stem(self) -> str:
        return Path(self.name).name + (f"-{self.layers}-layers" if self.layers else "")

    def architecture(self, place: str) -> nn.Module:
        layers, width, inner, heads, vocabulary = RANDOM[self.name]
        config = transformers.LlamaConfig(
            num_hidden_layers=self.layers or layers,
            hidden_size=width,
            intermediate_size=inner,
            num_attention_heads=heads,
            vocab_size=vocabulary,
            max_position_embeddings=4096,
            rms_norm_eps=1e-5,
        )
        with torch.device(place):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        return model.eval()

    def load(self, place: str) -> nn.Module:
        """In bfloat16."""
        if not self.is_random:
            auto = transformers.AutoModelForCausalLM
            return auto.from_pretrained(self.name, dtype=torch.bfloat16).to(place)
        torch.manual_seed(0)
        model = self.architecture(place)
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                fill_with_quantizable_values(layer.weight.detach())
        return model


def fill_with_quantizable_values(weight: torch.Tensor) -> None:
    """Four bits hold these exactly. Rounding other random weights would swamp any check."""
    rows, columns = weight.shape
    like = {"dtype": weight.dtype, "device": weight.device}
    levels = torch.randint(-7, 8, (rows, columns // GROUP, GROUP), **like)
    levels[..., 0] = 7
    scales = torch.randint(-32, 33, (rows, columns // GROUP, 1), **like)
    deviation = 80  # Of a level times a scale.
    unit = 2.0 ** -round(math.log2(deviation * math.sqrt(columns)))
    weight.copy_((levels * (scales * unit)).view(rows, columns))


def in_float32(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).float()


def save_weights(model: nn.Module, folder: Path) -> list[Path]:
    """Writes the files that are missing, side by side, since one writer is slow for 13 GB."""
    weights = list(model.state_dict().items())

    def save(shard: int) -> Path:
        file = folder / f"{shard}.safetensors"
        if not file.exists():
            unfinished = file.with_suffix(".part")
            save_file({name: value.cpu() for name, value in weights[shard::SHARDS]}, unfinished)
            unfinished.rename(file)
        return file

    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(SHARDS) as writers:
        return list(writers.map(save, range(SHARDS)))


def floor_bytes(model: Any, bits: int, live_rows: float) -> float:
    """What one token must read: every weight but the embedding tables, and the live cache."""
    plain_bits = max(bits, 16)
    matrix_bits = bits + SCALE_BITS / GROUP if bits < 16 else bits
    total = 0.0
    for layer in model.modules():
        if not isinstance(layer, nn.Embedding):
            for weight in layer.parameters(recurse=False):
                total += weight.numel() * (matrix_bits if weight.dim() == 2 else plain_bits)
    config = model.config
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    total += 2 * config.num_hidden_layers * heads * size * live_rows * plain_bits
    return float(total / 8)
