"""The models whose plans are compared with Inductor's, at full size and without weights."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import timm
import torch
import transformers
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn import functional
from workloads import Call, loss_or_logits


@dataclass
class Case:
    module: nn.Module
    inputs: dict[str, Tensor]
    #: In bfloat16, by CUDA's rules.
    autocast: bool = False


def integers(**shapes: tuple[int, ...]) -> dict[str, Tensor]:
    return {name: torch.empty(shape, dtype=torch.int64) for name, shape in shapes.items()}


def causal(family: str, tokens: tuple[int, int], dtype: torch.dtype, **sizes: int) -> Case:
    config = transformers.AutoConfig.for_model(family, **sizes)
    options = {"experts_implementation": "grouped_mm"} if "num_experts" in sizes else {}
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, **options)
    return Case(Call(loss_or_logits, model.eval()), integers(input_ids=tokens, labels=tokens))


def bert() -> Case:
    model, tokens = (
        transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=2)),
        (32, 512),
    )
    inputs = integers(input_ids=tokens, attention_mask=tokens, labels=tokens)
    return Case(Call(lambda model, **given: model(**given).loss, model), inputs, autocast=True)


def t5() -> Case:
    config = transformers.T5Config(num_layers=2, decoder_start_token_id=0)
    source, target = (16, 512), (16, 128)
    inputs = integers(
        input_ids=source, attention_mask=source, decoder_input_ids=target, labels=target
    )
    model = transformers.T5ForConditionalGeneration(config)
    return Case(Call(loss_or_logits, model), inputs, autocast=True)


def image_classifier(name: str, **sizes: int) -> Case:
    def loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(images), labels)

    inputs = {"images": torch.empty(128, 3, 224, 224), **integers(labels=(128,))}
    return Case(Call(loss, timm.create_model(name, **sizes)), inputs, autocast=True)


class GraphSage(nn.Module):
    """Each layer adds the mean of a node's neighbours to the node."""

    def __init__(self, width: int, classes: int, scatters: bool) -> None:
        super().__init__()
        self.scatters, self.head = scatters, nn.Linear(width, classes)
        pairs = (
            nn.ModuleList([nn.Linear(width, width), nn.Linear(width, width)]) for _ in range(3)
        )
        self.layers = nn.ModuleList(pairs)

    def sum_at(self, nodes: Tensor, rows: Tensor, zeros: Tensor) -> Tensor:
        if self.scatters:
            return zeros.scatter_add(0, nodes.unsqueeze(1).expand_as(rows), rows)
        return zeros.index_add(0, nodes, rows)

    def forward(self, x: Tensor, edges: Tensor, labels: Tensor) -> Tensor:
        senders, receivers = edges[0], edges[1]
        counts = x.new_zeros(x.size(0)).scatter_add(0, receivers, x.new_ones(edges.size(1)))
        counts = counts.clamp(min=1).unsqueeze(1)
        for neighbours, node in self.layers:
            sums = self.sum_at(receivers, x.index_select(0, senders), torch.zeros_like(x))
            x = (neighbours(sums / counts) + node(x)).relu()
        return functional.cross_entropy(self.head(x), labels)


def graph_network(scatters: bool) -> Case:
    nodes, edges = 169_343, 1_166_243  # Those of ogbn-arxiv.
    inputs = {"x": torch.empty(nodes, 128), **integers(edges=(2, edges), labels=(nodes,))}
    return Case(GraphSage(128, 40, scatters), inputs)


EXPERT_SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "num_experts": 32,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 512,
    "vocab_size": 8192,
}
CASES: dict[str, Callable[[], Case]] = {
    "gpt2": partial(causal, "gpt2", (8, 1024), torch.bfloat16),
    "llama": partial(causal, "llama", (2, 2048), torch.bfloat16, num_hidden_layers=2),
    "bert": bert,
    "t5": t5,
    "vit": partial(image_classifier, "vit_base_patch16_224", depth=2),
    "convnext": partial(image_classifier, "convnext_tiny"),
    "resnet50": partial(image_classifier, "resnet50"),
    "gpt2_f32": partial(causal, "gpt2", (8, 1024), torch.float32, n_layer=2, vocab_size=1024),
    "experts": partial(causal, "qwen3_moe", (8, 1024), torch.bfloat16, **EXPERT_SIZES),
    "graph_scatter_add": partial(graph_network, scatters=True),
    "graph_index_add": partial(graph_network, scatters=False),
}


@contextlib.contextmanager
def imagined_gpu() -> Iterator[None]:
    """Fake CUDA tensors need no device, but the code around them asks about one."""
    real_tensor = torch.tensor

    def tensor(data: Any, **options: Any) -> Tensor:
        is_number = isinstance(data, int | float)
        return torch.full((), data, **options) if is_number else real_tensor(data, **options)

    def convolution_layout(image: Tensor, weight: Tensor, backend: object) -> torch.memory_format:
        layouts = map(torch._prims_common.suggest_memory_format, (image, weight))
        return torch.channels_last if torch.channels_last in layouts else torch.contiguous_format

    answers = {
        "torch.cuda._lazy_init": None,
        "torch.cuda.current_device": 0,
        "torch.cuda.get_device_capability": (9, 0),
        "torch.cuda.is_bf16_supported": True,
        "torch.cuda.is_current_stream_capturing": False,
        "torch.cuda.amp.common.amp_definitely_not_available": False,
        "torch._C._select_conv_backend": torch._C._ConvBackend.Cudnn,
    }
    with contextlib.ExitStack() as patches:
        for name, answer in answers.items():
            patches.enter_context(mock.patch(name, lambda *_, answer=answer, **__: answer))
        patches.enter_context(mock.patch("torch.tensor", tensor))
        layout = "torch._C._conv_determine_backend_memory_format"
        patches.enter_context(mock.patch(layout, convolution_layout))
        yield


def export_case(name: str, path: Path) -> list[str]:
    """Returns the flags that say which parameters are tied."""
    with torch.device("meta"):
        case = CASES[name]()
    fakes = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())

    def on_gpu(tensor: Tensor) -> Tensor:
        with fakes:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda:0")
            return nn.Parameter(fake) if isinstance(tensor, nn.Parameter) else fake

    names: dict[Tensor, list[str]] = {}
    for members in (case.module.named_parameters, case.module.named_buffers):
        for key, tensor in members(remove_duplicate=False):
            names.setdefault(tensor, []).append(key)
    with imagined_gpu():
        for tensor, keys in names.items():
            fake = on_gpu(tensor)
            for owner, _, last in (key.rpartition(".") for key in keys):
                setattr(case.module.get_submodule(owner), last, fake)
        inputs = {key: on_gpu(tensor) for key, tensor in case.inputs.items()}
        with torch.autocast("cuda", torch.bfloat16, enabled=case.autocast):
            program = torch.export.export(case.module, (), inputs)
        program.example_inputs = None
        torch.export.save(program, path)
    return [f"--tie={key}={first}" for first, *others in names.values() for key in others]
