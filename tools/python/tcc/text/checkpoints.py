"""Finds a model's files on Hugging Face or in a folder, and puts its weights beside an export."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from torch import nn
from transformers.utils import cached_file

from ..errors import Error
from .models import is_whisper

#: Marks a folder of weights that an export wrote, and that the next one may replace.
COPY_MARK = ".written-by-tcc"


def find_file(source: str, name: str) -> Path | None:
    """Downloads it, unless `source` is a folder."""
    found = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def auto_class(config: Any) -> Any:
    if is_whisper(config):
        return transformers.AutoModelForSpeechSeq2Seq
    if config.is_encoder_decoder:
        raise Error("of the models with an encoder, only Whisper is supported")
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise Error(f"'{config.model_type}' is not a causal language model")
    return transformers.AutoModelForCausalLM


def without_weights(source: str, dtype: torch.dtype | None) -> nn.Module:
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except ValueError as error:
        raise Error(str(error)) from None
    with torch.device("meta"):
        model = auto_class(config).from_config(config, dtype=dtype or config.dtype or torch.float32)
    if find_file(source, "generation_config.json"):
        model.generation_config = transformers.GenerationConfig.from_pretrained(source)
    return model


def weight_files(source: str) -> list[Path]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if whole := find_file(source, name):
            return [whole]
        if index := find_file(source, f"{name}.index.json"):
            shards = sorted(set(json.loads(index.read_text())["weight_map"].values()))
            return [Path(cached_file(source, shard)) for shard in shards]
    raise Error("it has neither model.safetensors nor pytorch_model.bin, nor an index of shards")


def names_in(file: Path) -> list[str]:
    if file.suffix != ".safetensors":
        return list(torch.load(file, map_location="meta", weights_only=True))
    with safe_open(file, "pt") as opened:
        return list(opened.keys())


def loads_as_it_is(model: nn.Module, files: list[Path]) -> bool:
    """Transformers renames or merges the tensors of some checkpoints. The runtime does not."""
    prefix = f"{model.base_model_prefix}."
    stored = {name.removeprefix(prefix) for file in files for name in names_in(file)}
    named = model.named_parameters(remove_duplicate=False)
    found = {id(parameter) for name, parameter in named if name.removeprefix(prefix) in stored}
    return all(id(parameter) in found for parameter in model.parameters())


def clear(weights: Path) -> None:
    """Writing through an old link would overwrite the checkpoint that it leads to."""
    if weights.is_symlink():
        weights.unlink()
    elif (weights / COPY_MARK).exists():
        shutil.rmtree(weights)
    elif weights.exists():
        raise Error(f"{weights} is in the way, and no export wrote it")


def save_weights(model: nn.Module, weights: Path) -> None:
    clear(weights)
    weights.mkdir()
    (weights / COPY_MARK).touch()
    model.save_pretrained(weights, save_original_format=False)


def link_weights(source: str, model: nn.Module, weights: Path) -> None:
    files = weight_files(source)
    home = files[0].parent.resolve()
    is_in_place = not weights.is_symlink() and home.is_relative_to(weights.resolve())
    if loads_as_it_is(model, files):
        if home != weights.resolve():
            if is_in_place:
                raise Error(f"{weights} is in the way, and holds the model itself")
            clear(weights)
            weights.symlink_to(home, target_is_directory=True)
        return
    if is_in_place:
        raise Error(f"its tensors must be renamed, which would overwrite {weights}")
    loaded, found = type(model).from_pretrained(source, dtype=model.dtype, output_loading_info=True)
    if missing := sorted(found["missing_keys"]):
        raise Error(f"its checkpoint lacks '{missing[0]}'")
    save_weights(loaded, weights)
