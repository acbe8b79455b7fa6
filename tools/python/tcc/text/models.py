"""Makes the copy of a Transformers model that is traced, or says why there can be none."""

import copy
import inspect
import warnings
from typing import Any

import torch
from torch import nn

from ..adapters import peft_layers
from ..errors import Error
from ..exporting import initial_buffers
from .cache import ATTENTION

DEFAULT_CONTEXT = 2048


def is_whisper(config: Any) -> bool:
    return bool(config.model_type == "whisper" and config.is_encoder_decoder)


def require_supported(model: nn.Module) -> None:
    config = model.config.get_text_config()
    if model.config.is_encoder_decoder and not is_whisper(model.config):
        raise Error("of the models with an encoder, only Whisper is supported")
    if model.get_output_embeddings() is None or not model.can_generate():
        raise Error("it has no head that predicts the next token")
    if getattr(model.config, "quantization_config", None):
        raise Error("its weights are quantized; export the original, and compile with --quantize")
    if any(peft_layers(model)):
        raise Error("it has a LoRA adapter; export what its merge_and_unload() returns")
    if model._is_stateful:
        raise Error("it has recurrent state, and only a cache of keys and values is supported")
    for kind in getattr(config, "layer_types", None) or ():
        if kind not in ("full_attention", "sliding_attention"):
            raise Error(f"it has '{kind}' layers; only full and sliding attention are supported")
    is_bidirectional = getattr(config, "use_bidirectional_attention", False)
    if is_bidirectional or not getattr(config, "is_causal", True):
        raise Error("its attention is not causal")
    if any(hasattr(module, "create_position_ids_from_input_ids") for module in model.modules()):
        raise Error("it counts its positions from its padding token, not from 0")
    takes = inspect.signature(model.forward).parameters
    if "position_ids" not in takes and "decoder_position_ids" not in takes:
        raise Error("it takes no position_ids, so its sequences cannot each have their own length")


def windows_of(model: nn.Module, context: int) -> dict[int, int]:
    """For each layer that cannot see the whole cache, how many positions it sees."""
    config = model.config.get_text_config()
    size = getattr(config, "sliding_window", None)
    if not size or size >= context:
        return {}
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    return {layer: size for layer, kind in enumerate(kinds) if kind == "sliding_attention"}


def changing_rotations(model: nn.Module) -> list[tuple[nn.Module, int]]:
    """The rotary embeddings whose frequencies change past some length, each with that length."""
    found = []
    for module in model.modules():
        kind = getattr(module, "rope_type", None)
        if kind == "longrope":
            limit = module.config.rope_parameters["original_max_position_embeddings"]
            found.append((module, limit))
        elif kind == "dynamic":
            found.append((module, module.config.max_position_embeddings))
    return found


def choose_context(model: nn.Module, wanted: int | None) -> int:
    config = model.config.get_text_config()
    limits = {n: "its rotary frequencies change" for _, n in changing_rotations(model)}
    names = "max_position_embeddings", "max_target_positions"
    trained = next(filter(None, (getattr(config, name, None) for name in names)), None)
    if wanted is None:
        return int(min(DEFAULT_CONTEXT, trained or DEFAULT_CONTEXT, *limits))
    if trained and not getattr(config, "rope_parameters", None):
        limits[trained] = "it has no positions"
    if limits and wanted > (limit := min(limits)):
        raise Error(f"{limits[limit]} past {limit} tokens, so the context cannot be {wanted}")
    if trained and wanted > trained:
        warnings.warn(f"the model was made for {trained} tokens, not {wanted}", stacklevel=3)
    return wanted


def twin_of(model: nn.Module, dtype: torch.dtype | None, device: str = "meta") -> nn.Module:
    """A copy that attends through `attend`. On the meta device its buffers still have values."""
    dtype = None if dtype == model.dtype else dtype
    replaced: dict[int, Any] = {
        id(p): nn.Parameter(p.detach().to(device, dtype if p.is_floating_point() else None), False)
        for p in model.parameters()
    }
    # Buffers keep their types: rotary frequencies in 16 bits would spoil the later positions.
    values = initial_buffers(model)
    for name, buffer in model.named_buffers():
        replaced[id(buffer)] = values.get(name, buffer) if buffer.is_meta else buffer.cpu().clone()
    twin = copy.deepcopy(model, replaced).eval()
    for module in twin.modules():
        if hasattr(getattr(module, "config", None), "_attn_implementation"):
            module.config._attn_implementation = ATTENTION
    if twin.dtype != torch.bfloat16:  # PyTorch traces a grouped matmul in no other type.
        twin.set_experts_implementation("batched_mm")
    for module, _ in changing_rotations(twin):  # The context ends before they change.
        module.rope_type, module.inv_freq = "default", module.original_inv_freq.clone()
    return twin
