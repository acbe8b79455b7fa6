"""The models behind test/inputs/format-3. The stored objects fix their structure and names."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from harness import Function, leaf
from test_control_flow import loop_inputs, loops
from test_custom_ops import pair
from torch import nn
from torch.export import Dim
from training import adamw


class Language(nn.Module):
    """Joined projections, attention, a lookup and a loss."""

    def __init__(self, dtype):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 32), nn.LayerNorm(32)
        self.q, self.k, self.v = (nn.Linear(32, 32, bias=False) for _ in range(3))
        self.head = nn.Linear(32, 50)
        self.to(dtype)

    def forward(self, tokens, labels):
        x = self.embed(tokens)
        normed = self.norm(x)
        heads = (f(normed).unflatten(-1, (2, 16)).transpose(1, 2) for f in (self.q, self.k, self.v))
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return F.cross_entropy(self.head(x + mixed).flatten(0, 1).float(), labels.flatten())


def text(batch=2, length=24):
    return {name: torch.randint(50, (batch, length)) for name in ("tokens", "labels")}


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3, padding=1, bias=False)
        self.norm, self.second = nn.BatchNorm2d(8), nn.Conv2d(8, 4, 3, stride=2)

    def forward(self, images):
        return self.second(self.norm(self.first(images)).tanh()).square().mean()


def images():
    return {"images": torch.randn(4, 3, 8, 8)}


class Wide(nn.Module):
    """Its weight is large enough to be sharded."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(71, 97)

    def forward(self, x):
        return self.linear(x).tanh().square().sum(1).mean()


def custom(a, b):
    return pair(a.tanh(), b)


def float8_with_gelu(a, b, scale, w, bias):
    product = torch._scaled_mm(a, b.t(), scale, scale, out_dtype=torch.bfloat16)
    return product, F.gelu(F.linear(product, w, bias), approximate="tanh")


def float8_inputs():
    a, b = (torch.randn(32, 64).to(torch.float8_e4m3fn) for _ in range(2))
    w, bias = (torch.randn(32, 32) / 6).bfloat16(), torch.randn(32).bfloat16()
    return {"a": a, "b": b, "scale": torch.tensor(0.25), "w": w, "bias": bias}


@dataclass
class Stored:
    module: Callable[[], nn.Module]
    inputs: Callable[[], dict]
    flags: list = field(default_factory=list)
    dynamic: dict | None = None
    arch: str = "sm_80"


ANY_TEXT = {0: Dim("batch", max=8), 1: Dim("length", min=2, max=128)}

STORED = {
    "language.o": Stored(
        lambda: Language(torch.bfloat16),
        text,
        ["--mode=grad"],
        {"tokens": ANY_TEXT, "labels": ANY_TEXT},
    ),
    "vision.o": Stored(Vision, images, ["--mode=train", "--accumulate", *adamw().flags()]),
    "vision_library.so": Stored(Vision, images, ["--mode=train", *adamw().flags()]),
    "sharded.o": Stored(
        Wide,
        lambda: {"x": torch.randn(6, 71)},
        ["--mode=train", "--shard-optimizer", *adamw().flags()],
    ),
    "variants.o": Stored(
        lambda: Function(lambda x: x.softmax(1)),
        lambda: {"x": torch.randn(3, 64)},
        dynamic={"x": {1: Dim("length", min=2)}},
    ),
    "loops.o": Stored(lambda: Function(loops), lambda: loop_inputs(3)),
    "custom.o": Stored(
        lambda: Function(custom),
        lambda: {"a": leaf(3, 5), "b": leaf(3, 5)},
        ["--mode=grad", "--custom-backward=test::pair"],
    ),
    "float8.o": Stored(lambda: Function(float8_with_gelu), float8_inputs, arch="sm_90"),
}
