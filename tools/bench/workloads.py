"""What the benchmarks run. Each returns one tensor, and has a small size for the simulator."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from float8_baseline import ScaledLinear
from float8_emulation import emulate, replace_linear_layers
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode


@dataclass
class Workload:
    module: nn.Module
    inputs: dict[str, Tensor]
    #: Operations in forward's matrix products. Causal attention counts only the visible scores.
    flops: int = 0
    #: Backward makes two products for each of those, except where an operand takes no gradient.
    unneeded_backward_flops: int = 0
    #: Changes a copy of the module to the fastest form that PyTorch has for the same function.
    tune_for_pytorch: Callable[[nn.Module], None] = lambda module: None
    #: For tcc. With any, it also runs without them, as the contender "plain".
    flags: tuple[str, ...] = ()
    #: Changes a copy of the module to round as `flags` make tcc round.
    round_like_tcc: Callable[[nn.Module], None] = lambda module: None
    #: torch.export alone cannot save such a module.
    takes_derivatives: bool = False

    @property
    def uses_ranks(self) -> bool:
        return "--data-parallel" in self.flags

    @property
    def dtype(self) -> torch.dtype:
        tensors = [*self.module.parameters(), *self.inputs.values()]
        return next(tensor.dtype for tensor in tensors if tensor.is_floating_point())

    def export(self, path: Path) -> None:
        if self.takes_derivatives:
            import tcc

            tcc.export(self.module, self.inputs, path)
        else:
            torch.export.save(torch.export.export(self.module, (), self.inputs), path)


class Call(nn.Module):
    """Gives a function the parameters of `layer`, which is its first argument."""

    def __init__(self, function: Callable[..., Tensor], layer: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, **inputs: Tensor) -> Tensor:
        return self.function(self.layer, **inputs)


class GivenGradient(nn.Module):
    """A loss whose gradient is its input, since tcc has no optimizer step without a loss."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        # As small as the updates, so that a wrong update shows.
        self.weight = nn.Parameter(torch.randn_like(like) * 1e-4)

    def forward(self, gradient: Tensor) -> Tensor:
        return (self.weight * gradient).sum()


def activations(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, requires_grad=True)


def attention_flops(batch: int, width: int, queries: int, keys: int, causal: bool) -> int:
    scores = queries * (queries + 1) // 2 if causal else queries * keys
    return 4 * batch * width * scores


def row_op(make_layer: Callable[[int], nn.Module], small: bool, mode: str) -> Workload:
    rows, width = (64, 1024) if small else (32768, 4096)
    layer = make_layer(width).bfloat16()
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    return Workload(Call(lambda layer, x: layer(x), layer), {"x": activations(rows, width)})


def cross_entropy(small: bool, mode: str) -> Workload:
    rows, classes = (16, 1000) if small else (8192, 32000)
    inputs = {"x": activations(rows, classes), "labels": torch.randint(classes, (rows,))}
    return Workload(Call(lambda _, x, labels: functional.cross_entropy(x.float(), labels)), inputs)


def adamw(small: bool, mode: str) -> Workload:
    gradient = activations(*((64, 1024) if small else (32768, 4096))).detach()
    return Workload(GivenGradient(gradient), {"gradient": gradient})


def attention_of(shape: tuple[int, int, int, int], causal: bool) -> Workload:
    def attend(_: None, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    batch, heads, length, size = shape
    flops = attention_flops(batch, heads * size, length, length, causal)
    return Workload(Call(attend), {name: activations(*shape) for name in "qkv"}, flops)


def attention(shape: tuple[int, int, int, int], causal: bool, small: bool, mode: str) -> Workload:
    return attention_of((1, 2, 192, shape[3]) if small else shape, causal)


def mnist(small: bool, mode: str) -> Workload:
    """The classifier of docs/examples/mnist, at its batch size."""

    def classify(layers: nn.Module, images: Tensor, labels: Tensor | None = None) -> Tensor:
        scores = layers(images.flatten(1).to(layers[0].weight.dtype) / 255)
        return scores if labels is None else functional.cross_entropy(scores, labels)

    batch = 16 if small else 100
    layers = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    inputs = {"images": torch.randint(256, (batch, 28, 28), dtype=torch.uint8)}
    if mode != "infer":
        inputs["labels"] = torch.randint(10, (batch,))
    first, second = 2 * batch * 784 * 128, 2 * batch * 128 * 10
    return Workload(Call(classify, layers), inputs, first + second, first)


def transformer(auto_class: str, family: str, **settings: Any) -> nn.Module:
    import transformers  # The other workloads run without it.

    transformers.logging.set_verbosity_error()
    config = transformers.AutoConfig.for_model(family, **settings)
    return getattr(transformers, auto_class).from_config(config, dtype=torch.bfloat16).eval()


def use_is_causal(module: nn.Module) -> None:
    """Under torch.compile, Transformers passes a mask, which rules out flash attention.

    It builds no mask for an implementation that it does not know, and then passes `is_causal`.
    """
    from transformers import AttentionInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    AttentionInterface.register("without_mask", sdpa_attention_forward)
    module.layer.config._attn_implementation = "without_mask"


def loss_or_logits(model: nn.Module, **inputs: Tensor) -> Tensor:
    output = model(**inputs, use_cache=False)
    return output.loss if "labels" in inputs else output.logits


def next_token(model: nn.Module, batch: int, length: int, mode: str) -> Workload:
    inputs = {"input_ids": torch.randint(model.config.vocab_size, (batch, length))}
    if mode != "infer":
        inputs["labels"] = inputs["input_ids"].clone()
    return Workload(Call(loss_or_logits, model), inputs, tune_for_pytorch=use_is_causal)


def gpt2_of(batch: int, length: int, mode: str, **sizes: int) -> Workload:
    model = transformer("AutoModelForCausalLM", "gpt2", **sizes)
    model.loss_type = "ForCausalLM"  # Else it logs a warning, which breaks torch.compile's graph.
    width, tokens = model.config.n_embd, batch * length
    layer = 2 * tokens * 12 * width**2 + attention_flops(batch, width, length, length, True)
    workload = next_token(model, batch, length, mode)
    workload.flops = model.config.n_layer * layer + 2 * tokens * width * model.config.vocab_size
    return workload


def gpt2(small: bool, mode: str) -> Workload:
    if small:
        return gpt2_of(2, 64, mode, n_layer=1, n_embd=128, n_head=2, vocab_size=301)
    return gpt2_of(8, 1024, mode)


def llama_layers_of(
    count: int, batch: int, length: int, mode: str, width: int = 4096, inner: int = 11008
) -> Workload:
    """The embedding and the head are left out: 4% of Llama 2 7B, but 39% of it with two layers."""

    def layers(model: nn.Module, x: Tensor, target: Tensor | None = None) -> Tensor:
        y = model(inputs_embeds=x, use_cache=False).last_hidden_state
        return y if target is None else functional.mse_loss(y.float(), target.float())

    sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": width // 128}
    model = transformer("AutoModel", "llama", num_hidden_layers=count, vocab_size=8, **sizes)
    model.embed_tokens = None
    names = ["x"] if mode == "infer" else ["x", "target"]
    inputs = {name: activations(batch, length, width).detach() for name in names}
    layer = 2 * batch * length * width * (4 * width + 3 * inner)
    layer += attention_flops(batch, width, length, length, True)
    return Workload(Call(layers, model), inputs, count * layer, tune_for_pytorch=use_is_causal)


def llama_layers(small: bool, mode: str) -> Workload:
    return llama_layers_of(1, 2, 64, mode, 256, 384) if small else llama_layers_of(2, 2, 2048, mode)


def in_float8(recipe: str, small: bool, mode: str) -> Workload:
    def use_float8(module: nn.Module) -> None:
        use_is_causal(module)
        # Like torchao, the baseline has no delayed scaling.
        replace_linear_layers(module, partial(ScaledLinear, rowwise=recipe == "rowwise"))

    return replace(
        llama_layers(small, mode),
        flags=(f"--fp8={recipe}", "--fp8-layers=*"),
        round_like_tcc=partial(emulate, recipe),
        tune_for_pytorch=use_float8,
    )


def on_every_gpu(flags: tuple[str, ...], small: bool, mode: str) -> Workload:
    """All ranks take the same batch, so the results are those of one."""
    return replace(llama_layers(small, mode), flags=("--data-parallel", *flags))


def t5(small: bool, mode: str) -> Workload:
    sizes = {"num_layers": 1, "d_model": 128, "num_heads": 2, "d_ff": 256, "vocab_size": 304}
    model = transformer("AutoModelForSeq2SeqLM", "t5", **(sizes if small else {}))
    batch, source, target = (2, 64, 32) if small else (16, 512, 128)
    width, inner, vocabulary = model.config.d_model, model.config.d_ff, model.config.vocab_size
    lengths = {"input_ids": source, "decoder_input_ids": target}
    if mode != "infer":
        lengths["labels"] = target
    inputs = {name: torch.randint(vocabulary, (batch, n)) for name, n in lengths.items()}
    # An encoder layer and a decoder layer. Cross attention takes keys and values from the source.
    layer = 2 * batch * (source + target) * width * (6 * width + 2 * inner)
    layer += attention_flops(batch, width, source, source, False)
    layer += attention_flops(batch, width, target, target, True)
    layer += attention_flops(batch, width, target, source, False)
    flops = model.config.num_layers * layer + 2 * batch * target * width * vocabulary
    return Workload(Call(loss_or_logits, model), inputs, flops)


def flops_of(module: nn.Module, images: Tensor) -> int:
    with FlopCounterMode(display=False) as counter:
        copy.deepcopy(module).to("meta")(images.to("meta"))
    return int(counter.get_total_flops())


def resnet50(small: bool, mode: str) -> Workload:
    def classify(model: nn.Module, images: Tensor, labels: Tensor | None = None) -> Tensor:
        scores = model(images).logits
        return scores if labels is None else functional.cross_entropy(scores.float(), labels)

    sizes = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [1, 1]} if small else {}
    model = transformer("AutoModelForImageClassification", "resnet", num_labels=1000, **sizes)
    for name, layer in model.train(mode != "infer").named_modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.float()  # As under autocast.
            if name.endswith("layer.2.normalization"):
                # Branches start small, as is usual. Else rounding would swamp the gradients.
                nn.init.constant_(layer.weight, 0.1)
    batch, side = (4, 32) if small else (128, 224)
    inputs = {"images": activations(batch, 3, side, side).detach()}
    flops, first = (flops_of(m, inputs["images"]) for m in (model, model.resnet.embedder))
    if mode != "infer":
        inputs["labels"] = torch.randint(1000, (batch,))
    channels_last = partial(nn.Module.to, memory_format=torch.channels_last)
    return Workload(Call(classify, model), inputs, flops, first, channels_last)


#: Each takes `small` and the mode. A model gives its loss, except in "infer".
WORKLOADS: dict[str, Callable[[bool, str], Workload]] = {
    "gpt2": gpt2,
    "llama_layers": llama_layers,
    "fp8_tensorwise": partial(in_float8, "tensorwise"),
    "fp8_rowwise": partial(in_float8, "rowwise"),
    "fp8_delayed": partial(in_float8, "delayed"),
    "data_parallel": partial(on_every_gpu, ()),
    "sharded": partial(on_every_gpu, ("--shard-optimizer",)),
    "resnet50": resnet50,
    "t5": t5,
    "mnist": mnist,
    "attention_64": partial(attention, (8, 12, 1024, 64), True),
    "attention_128": partial(attention, (2, 32, 2048, 128), True),
    "attention_dense": partial(attention, (2, 32, 2048, 128), False),
    "layer_norm": partial(row_op, nn.LayerNorm),
    "rms_norm": partial(row_op, lambda width: nn.RMSNorm(width, eps=1e-6)),
    "softmax": partial(row_op, lambda width: nn.Softmax(-1)),
    "cross_entropy": cross_entropy,
    "adamw": adamw,
}


def export_without_weights(name: str, path: Path) -> None:
    with torch.device("meta"):
        if name == "gpt2":
            workload = gpt2(False, "grad")
        else:
            layers = {"llama7b": 32, "llama7b-x10": 320}[name]
            model = transformer("AutoModelForCausalLM", "llama", num_hidden_layers=layers)
            workload = next_token(model, 2, 2048, "grad")
    workload.export(path)
