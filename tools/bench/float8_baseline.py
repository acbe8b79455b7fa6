"""Linear layers on PyTorch's own float8 products, with torchao's recipes."""

import torch
from float8_emulation import E4M3, E5M2, scale_for
from torch import Tensor, nn


def quantized(x: Tensor, dtype: torch.dtype, rowwise: bool) -> tuple[Tensor, Tensor]:
    """`x` with contiguous rows, and the factors that restore it."""
    magnitude = x.abs().amax(1, keepdim=True) if rowwise else x.abs().max()
    scale, limit = scale_for(magnitude, dtype), torch.finfo(dtype).max
    if rowwise:
        scale = scale.log2().floor().exp2()
    return (x.float() * scale).clamp(-limit, limit).to(dtype).contiguous(), 1 / scale


def product(a: Tensor, b: Tensor, rowwise: bool, is_forward: bool) -> Tensor:
    """`a @ b.T`. In backward, `a` is the gradient."""
    left, left_scale = quantized(a, E4M3 if rowwise or is_forward else E5M2, rowwise)
    right, right_scale = quantized(b, E4M3, rowwise)
    if rowwise and a.device.type == "cpu":  # There the product takes only one scale for a factor.
        one = torch.ones(())
        unscaled = torch._scaled_mm(left, right.t(), one, one, out_dtype=torch.float32)
        return (unscaled * left_scale * right_scale.t()).to(a.dtype)
    return torch._scaled_mm(
        left, right.t(), left_scale, right_scale.t(), out_dtype=a.dtype, use_fast_accum=is_forward
    )


class ScaledProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: torch.autograd.function.FunctionCtx, x: Tensor, weight: Tensor, rowwise: bool
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.rowwise = rowwise
        return product(x, weight, rowwise, True)

    @staticmethod
    def backward(
        ctx: torch.autograd.function.FunctionCtx, gradient: Tensor
    ) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        of_x = product(gradient, weight.t(), ctx.rowwise, False)
        return of_x, product(gradient.t(), x.t(), ctx.rowwise, False), None


class ScaledLinear(nn.Module):
    def __init__(self, layer: nn.Linear, rowwise: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.rowwise = layer.weight, layer.bias, rowwise

    def forward(self, x: Tensor) -> Tensor:
        y = ScaledProduct.apply(x.flatten(0, -2), self.weight, self.rowwise)
        y = y.unflatten(0, x.shape[:-1])
        return y if self.bias is None else y + self.bias
