"""The parameters' gradients of one backward call, as parts of one allocation."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from .program import Port, Shape

#: In bytes. It is what tensors of their own would have, and cuBLASLt's fastest kernels like it.
ALIGNMENT = 256


class GradientBlock:
    """A single block tends to come back at the same address, where hundreds of small ones trade
    places. Then nothing has to be bound again, and the call is replayed as a graph."""

    def __init__(self, shapes: Mapping[Port, Shape]) -> None:
        self.bytes = 0
        #: The arguments of as_strided.
        self.parts: dict[Port, tuple[Shape, Shape, int]] = {}
        for port, shape in shapes.items():
            strides = torch.empty(shape, device="meta").stride()
            self.parts[port] = shape, strides, self.bytes // port.dtype.itemsize
            self.bytes += -(-math.prod(shape) * port.dtype.itemsize // ALIGNMENT) * ALIGNMENT
        self.dtypes = {port.dtype for port in shapes}

    def split(self, block: Tensor) -> dict[Port, Tensor]:
        # Autograd would take the parts for views, which are slower and share one version counter.
        with torch._C._AutoDispatchBelowADInplaceOrView():
            typed = {dtype: block.view(dtype) for dtype in self.dtypes}
            return {port: typed[port.dtype].as_strided(*part) for port, part in self.parts.items()}
