"""A stretch of an ATen graph that runs as one compiled library."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import sympy
import torch
from torch import Tensor, fx

from . import cache
from .devices import Device
from .errors import Error
from .graphs import inverse, memory_order, value_of
from .instance import Instance, dense
from .program import Layout, Program, Role, program_at
from .pt2 import Writer


@dataclass(frozen=True)
class Settings:
    #: "sim" runs CPU tensors in the simulator, as TCC_DEVICE=sim does, and not as CPU code.
    device: str | None = None
    #: For the compiler, such as "--exact-rounding".
    flags: Sequence[str] = ()
    #: Whether PyTorch runs the operators that tcc lacks, with a warning.
    fallback: bool = True
    #: Whether a segment that can meet an index out of range waits for its result.
    check: bool = True


#: Equal segments, as of equal layers, share their kernels. Those that are checked stay apart, or
#: they would report what an unchecked one left flagged.
instances: weakref.WeakValueDictionary[tuple[Program, Device, bool], Instance]
instances = weakref.WeakValueDictionary()
instances_lock = threading.Lock()


def instance_of(program: Program, device: Device, check: bool) -> Instance:
    with instances_lock:
        instance = instances.get((program, device, check)) or Instance(program, device)
        instances[program, device, check] = instance
        return instance


def allows_tf32() -> bool:
    """Once the newer setting has been used, reading the older one raises."""
    matmul = torch.backends.cuda.matmul
    if hasattr(torch.backends, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)


class Segment:
    """It is compiled at its first call, when the symbols have values to tune for.

    A tensor passes with its axes in the order of its memory, so a transposed one is not copied.
    """

    def __init__(
        self,
        symbols: list[sympy.Symbol],
        inputs: list[fx.Node],
        body: list[fx.Node],
        outputs: list[fx.Node],
        device: Device,
        settings: Settings,
    ) -> None:
        self.device, self.settings = device, settings
        self.input_orders = [memory_order(value_of(node))[0] for node in inputs]
        output_orders = [memory_order(value_of(node))[0] for node in outputs]
        self.returning_orders = [inverse(order) for order in output_orders]
        self.writer = Writer(symbols)
        for node, order in zip(inputs, self.input_orders, strict=True):
            self.writer.add_input(node, order)
        for node in body:
            self.writer.add_call(node)
        for node, order in zip(outputs, output_orders, strict=True):
            self.writer.add_output(node, order)
        self.flags = [device.arch_flag, *settings.flags]
        if device.of_tensors.type == "cuda" and allows_tf32():
            self.flags.append("--tf32")
        self.general: Instance | None = None
        self.special: dict[tuple[int, ...], Instance] = {}

    def compile(self, values: tuple[int, ...], is_static: bool) -> Instance:
        library = cache.compiled(self.writer.archive(values, is_static), self.flags)
        return instance_of(program_at(library), self.device, self.settings.check)

    def choose(self, values: tuple[int, ...], inputs: list[Tensor]) -> tuple[Instance, Layout]:
        """Sizes outside what tcc assumed for the general library get one of their own."""
        shapes = tuple(tuple(tensor.shape) for tensor in inputs)
        if values not in self.special and min(values, default=0) > 0:
            self.general = self.general or self.compile(values, is_static=False)
            try:
                return self.general, self.general.program.groups[0].layout(
                    (*((n, 0) for n in values), *shapes)
                )
            except Error:
                pass
        if values not in self.special:
            self.special[values] = self.compile(values, is_static=True)
        return self.special[values], self.special[values].program.groups[0].layout(shapes)

    def __call__(self, values: tuple[int, ...], given: Sequence[Tensor]) -> list[Tensor]:
        inputs = [
            dense(tensor.detach().to(self.device.of_tensors).permute(order))
            for tensor, order in zip(given, self.input_orders, strict=True)
        ]
        instance, layout = self.choose(values, inputs)
        (group,) = instance.program.groups
        outputs = {port: instance.empty(port, layout) for port in group.having(Role.OUTPUT)}
        tensors = dict(zip(group.inputs[len(group.inputs) - len(inputs) :], inputs, strict=True))
        instance.call(group.primary, layout, tensors | outputs, outputs, check=self.settings.check)
        pairs = zip(outputs.values(), self.returning_orders, strict=True)
        # Autograd must not take a result for a view, or it would refuse writes to it.
        return [t if order == sorted(order) else unviewed(t.permute(order)) for t, order in pairs]


def unviewed(view: Tensor) -> Tensor:
    return view.new_empty(0).set_(view.untyped_storage(), 0, view.shape, view.stride())
