"""What an export keeps of a PEFT model's LoRA adapter: its configuration, and its first values."""

import copy
import dataclasses
import importlib
import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .errors import Error
from .examples import state_of

#: What PEFT's own wrappers put before each name in an adapter's file.
FILE_PREFIX = "base_model.model."


def peft_layers(model: nn.Module, kind: str = "tuners.lora.LoraLayer") -> Iterator[tuple[str, Any]]:
    if "peft" in sys.modules:  # Otherwise the model can have none.
        home, _, name = f"peft.{kind}".rpartition(".")
        wanted = getattr(importlib.import_module(home), name)
        yield from ((path, m) for path, m in model.named_modules() if isinstance(m, wanted))


def adapted_model(model: nn.Module) -> Any:
    """The module that PEFT has put its layers into. Its wrappers hold the configuration too."""
    holders = {module for module in model.modules() if vars(module).get("peft_config")}
    innermost = [holder for holder in holders if holders.intersection(holder.modules()) == {holder}]
    if len(innermost) != 1:
        raise Error(f"the export holds {len(innermost)} models that PEFT has adapted, and not one")
    return innermost[0]


def active_adapter(model: nn.Module) -> str:
    layers = [layer for _, layer in peft_layers(model)]
    if any(layer.merged or layer.disable_adapters for layer in layers):
        raise Error("it was merged or disabled when the model was exported")
    names = sorted({name for layer in layers for name in layer.active_adapters})
    if len(names) != 1:
        raise Error(f"{len(names)} adapters were active when the model was exported, and not one")
    return str(names[0])


def require_configured_scales(model: nn.Module, adapter: str, config: Any) -> None:
    """set_scale() changes the graph and not the configuration."""
    for path, layer in peft_layers(model):
        if adapter in layer.scaling:
            rank = layer.r[adapter]
            scale = layer.lora_alpha[adapter] / (math.sqrt(rank) if config.use_rslora else rank)
            if not math.isclose(layer.scaling[adapter], scale):
                raise Error(
                    f"'{path}' was exported with a scale of {layer.scaling[adapter]}, and its "
                    f"configuration gives {scale}"
                )


def describe(model: nn.Module) -> dict[str, Any]:
    adapted = adapted_model(model)
    adapter = active_adapter(adapted)
    config = adapted.peft_config[adapter]
    if config.peft_type != "LORA":
        raise Error(f"it is of the type {config.peft_type.value}, and tcc saves only LoRA")
    require_configured_scales(adapted, adapter, config)
    saved = importlib.import_module("peft").get_peft_model_state_dict(
        adapted, adapted.state_dict(keep_vars=True), adapter, save_embedding_layers=False
    )
    names = {id(tensor): name for name, tensor in state_of(model).items()}
    if strays := [key for key, tensor in saved.items() if id(tensor) not in names]:
        raise Error(f"PEFT would save '{strays[0]}', which is no parameter or buffer of the model")
    settings = config.to_dict() | {"inference_mode": True}
    settings["base_model_name_or_path"] = (
        config.base_model_name_or_path or getattr(adapted, "name_or_path", None) or None
    )
    if config.task_type is None:  # AutoPeftModel then needs the class.
        kind = type(adapted)
        settings["auto_mapping"] = {
            "base_model_class": kind.__name__,
            "parent_library": kind.__module__,
        }
    return {
        "config": json.dumps(settings, indent=2, default=as_json) + "\n",
        "tensors": {FILE_PREFIX + key: names[id(tensor)] for key, tensor in saved.items()},
    }


def as_json(value: Any) -> Any:
    if isinstance(value, set):
        return sorted(value)
    if dataclasses.is_dataclass(value):
        return vars(value)
    raise Error(f"its configuration holds a {type(value).__name__}, which JSON cannot")


def record_of(model: nn.Module) -> dict[str, str]:
    """For the file. An adapter that cannot be saved still trains, so the reason waits in there."""
    if not any(peft_layers(model)):
        return {}
    try:
        record = describe(model)
    except Error as error:
        record = {"refusal": str(error)}
    return {"adapter": json.dumps(record)}


def initialized_again(layer: Any, adapter: str, method: bool | str) -> dict[str, Tensor]:
    """What PEFT's own initialization gives a layer that is on the meta device."""
    twin = copy.copy(layer)
    names = "lora_A", "lora_B", "lora_embedding_A", "lora_embedding_B"
    twin._modules = {n: copy.deepcopy(getattr(layer, n)).to_empty(device="cpu") for n in names}
    twin.reset_lora_parameters(adapter, method)
    return {name: p for name, p in twin.named_parameters() if name.split(".")[1] == adapter}


def first_values(model: nn.Module) -> dict[str, Tensor]:
    """An adapter's weights, for a file without weights. No file of the base will have them."""
    values: dict[str, Tensor] = {}
    configs = {n: c for m in model.modules() for n, c in vars(m).get("peft_config", {}).items()}
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        for path, layer in peft_layers(model):
            for adapter in [name for name in layer.r if name in configs and is_on_meta(layer)]:
                # Any other method needs the base's weights, or data.
                if (method := configs[adapter].init_lora_weights) in (True, "gaussian"):
                    fresh = initialized_again(layer, adapter, method)
                    values |= {f"{path}.{name}": tensor for name, tensor in fresh.items()}
    for path, layer in [*peft_layers(model), *peft_layers(model, "utils.ModulesToSaveWrapper")]:
        for name, parameter in layer.named_parameters(remove_duplicate=False):
            if name.partition(".")[0] in layer.adapter_layer_names and not parameter.is_meta:
                values[f"{path}.{name}"] = parameter
    return values


def is_on_meta(layer: nn.Module) -> bool:
    return all(parameter.is_meta for parameter in layer.parameters())
