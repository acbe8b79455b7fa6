"""The float8 recipes in plain PyTorch, on any device. It is what tcc's results are held against."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
HISTORY_LENGTH = 16


def largest(x: Tensor) -> Tensor:
    return x.abs().max().float()


def scale_for(magnitude: Tensor, dtype: torch.dtype) -> Tensor:
    return (torch.finfo(dtype).max / magnitude.double().clamp(min=1e-12)).float()


def rounded(x: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    limit = torch.finfo(dtype).max
    return (x.float() * scale).clamp(-limit, limit).to(dtype).float() / scale


class Rounder:
    """Rounds one of a layer's three tensors."""

    def __init__(self, recipe: str, dtype: torch.dtype, cold_start: bool) -> None:
        self.recipe, self.dtype, self.cold_start = recipe, dtype, cold_start
        #: The newest comes first.
        self.history = torch.zeros(HISTORY_LENGTH)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`x` for a product that sums along its rows, and for one that sums down its columns."""
        if self.recipe == "rowwise":
            scales = (scale_for(x.abs().amax(axis, keepdim=True), E4M3) for axis in (1, 0))
            by_row, by_column = (rounded(x, s.log2().floor().exp2(), E4M3) for s in scales)
            return by_row, by_column
        scale = scale_for(largest(x), self.dtype)
        if self.recipe == "delayed":
            if self.history.any():
                scale = scale_for(self.history.max(), self.dtype)
            elif self.cold_start:
                scale = torch.ones(())
            self.history = torch.cat([largest(x).cpu()[None], self.history[:-1]])
        return (rounded(x, scale, self.dtype),) * 2


class Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: torch.autograd.function.FunctionCtx, x: Tensor, weight: Tensor, layer: "Float8Linear"
    ) -> Tensor:
        x_rows, ctx.x = layer.rounders["input"](x)
        weight_rows, ctx.weight = layer.rounders["weight"](weight)
        ctx.layer = layer
        return (x_rows @ weight_rows.T).to(x.dtype)

    @staticmethod
    def backward(
        ctx: torch.autograd.function.FunctionCtx, gradient: Tensor
    ) -> tuple[Tensor, Tensor, None]:
        rows, columns = ctx.layer.rounders["gradient"](gradient)
        return (rows @ ctx.weight).to(gradient.dtype), (columns.T @ ctx.x).to(gradient.dtype), None


class Float8Linear(nn.Module):
    def __init__(self, layer: nn.Linear, recipe: str, cold_start: bool) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        types = {"input": E4M3, "weight": E4M3, "gradient": E5M2}
        self.rounders = {name: Rounder(recipe, t, cold_start) for name, t in types.items()}

    def forward(self, x: Tensor) -> Tensor:
        y = Product.apply(x.reshape(-1, x.shape[-1]), self.weight, self).unflatten(0, x.shape[:-1])
        return y if self.bias is None else y + self.bias


def replace_linear_layers(module: nn.Module, make: Callable[[nn.Linear], nn.Module]) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, make(child))
        else:
            replace_linear_layers(child, make)


def emulate(recipe: str, module: nn.Module, cold_start: bool = False) -> None:
    replace_linear_layers(module, lambda layer: Float8Linear(layer, recipe, cold_start))
