"""The models that are timed on a CPU, in float32 and at sizes that suit a few cores."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from force_field import force_matching
from torch import Tensor, nn
from torch.nn import functional
from workloads import Call, Workload, next_token

CLASSES = 10


def classification_loss(model: nn.Module, *shape: int) -> Workload:
    def loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(images), labels)

    inputs = {"images": torch.randn(shape), "labels": torch.randint(CLASSES, shape[:1])}
    return Workload(Call(loss, model), inputs)


def mnist() -> Workload:
    layers = nn.Sequential(nn.Linear(784, 128), nn.Sigmoid(), nn.Linear(128, CLASSES))
    return classification_loss(layers, 100, 784)


def lstm() -> Workload:
    """Two layers classify sequences that are too long to unroll."""

    def loss(model: nn.ModuleList, frames: Tensor, labels: Tensor) -> Tensor:
        recurrent, head = model
        return functional.cross_entropy(head(recurrent(frames)[0].mean(1)), labels)

    layers = nn.ModuleList([nn.LSTM(80, 256, 2, batch_first=True), nn.Linear(256, CLASSES)])
    inputs = {"frames": torch.randn(32, 200, 80), "labels": torch.randint(CLASSES, (32,))}
    return Workload(Call(loss, layers), inputs)


def vision_model(name: str, **settings: Any) -> nn.Module:
    import torchvision  # A process whose memory is measured loads only what its model needs.

    return torchvision.models.get_model(name, **settings)


def image_batch(name: str, side: int, **settings: Any) -> Workload:
    model = vision_model(name, num_classes=CLASSES, **settings)
    return classification_loss(model, 16, 3, side, side)


def one_image(name: str, **settings: Any) -> Workload:
    module = Call(lambda model, image: model(image), vision_model(name, **settings))
    return Workload(module.eval(), {"image": torch.randn(1, 3, 224, 224)})


def text_model(auto_class: str, family: str, **sizes: int) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()
    config = transformers.AutoConfig.for_model(family, **sizes)
    return getattr(transformers, auto_class).from_config(config, dtype=torch.float32).eval()


def gpt2() -> Workload:
    model = text_model("AutoModelForCausalLM", "gpt2")
    model.loss_type = "ForCausalLM"  # Else it logs a warning, which breaks torch.compile's graph.
    return next_token(model, 4, 64, "train")


def llama() -> Workload:
    sizes = {"hidden_size": 512, "intermediate_size": 1376, "vocab_size": 8000}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4}
    model = text_model("AutoModelForCausalLM", "llama", num_hidden_layers=2, **sizes, **heads)
    return next_token(model, 2, 512, "train")


def smollm_lora() -> Workload:
    """SmolLM2-135M's layers, with an adapter of rank 16 on each projection."""
    import peft

    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
    sizes |= {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
    model = text_model("AutoModelForCausalLM", "llama", tie_word_embeddings=True, **sizes)
    config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    return next_token(peft.get_peft_model(model, config).eval(), 2, 256, "train")


def minilm() -> Workload:
    def encode(model: nn.Module, **inputs: Tensor) -> Tensor:
        return model(**inputs).last_hidden_state

    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12}
    model = text_model("AutoModel", "bert", num_hidden_layers=6, **sizes)
    tokens = torch.randint(model.config.vocab_size, (8, 128))
    mask = torch.ones_like(tokens)
    for row in range(len(mask)):
        mask[row, 72 + 8 * row :] = 0
    return Workload(Call(encode, model).eval(), {"input_ids": tokens, "attention_mask": mask})


#: A name ends with the mode.
CPU_WORKLOADS: dict[str, Callable[[], Workload]] = {
    "gpt2-train": gpt2,
    "llama-train": llama,
    "smollm-lora-train": smollm_lora,
    "mnist-train": mnist,
    "lstm-train": lstm,
    "resnet18-train": partial(image_batch, "resnet18", 64),
    "mobilenet-train": partial(image_batch, "mobilenet_v2", 96, dropout=0.0),
    "forces-train": force_matching,
    "minilm-infer": minilm,
    "resnet18-infer": partial(one_image, "resnet18"),
    "mobilenet-infer": partial(one_image, "mobilenet_v2"),
    "resnext-infer": partial(one_image, "resnext50_32x4d"),
    # At the default scale of 1e-6, a wrong block would not show in the output.
    "convnext-infer": partial(one_image, "convnext_tiny", layer_scale=0.1),
}


def mode_of(name: str) -> str:
    return name.rpartition("-")[2]


def make_workload(name: str) -> Workload:
    torch.manual_seed(0)
    return CPU_WORKLOADS[name]()
