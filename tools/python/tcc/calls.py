"""Turns a Python call into a call of an entry point, and joins its backward to autograd."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from .errors import Error
from .instance import Instance, dense, require_tensor
from .program import Flag, Layout, Port, Program, Role

Tensors = dict[Port, Tensor]


class Caller:
    def __init__(self, program: Program, device: torch.device, check: bool) -> None:
        self.program, self.instance, self.check = program, Instance(program, device), check
        self.trains = "step" in program.entries
        self.gradient_of = {program.ports[p.primal]: p for p in program.having(Role.GRADIENT)}
        self.outputs = program.having(Role.OUTPUT)
        self.updated = {port for port in program.ports if port.flags & Flag.UPDATED}
        state = program.having(Role.PARAMETER, Role.BUFFER, Role.CONSTANT)
        self.shapes = {port: program.shape_of(port, None) for port in state}

    def require_state(self, state: Tensors) -> None:
        for port, tensor in state.items():
            require_tensor(f"'{port.name}'", tensor, port.dtype, self.instance.device)
            if tensor.shape != self.shapes[port]:
                wanted = list(self.shapes[port])
                raise Error(
                    f"'{port.name}' has the shape {list(tensor.shape)}, but must have {wanted}"
                )

    def with_state(self, function: str, state: Tensors, writes: bool, *arguments: Any) -> None:
        self.require_state(state)
        lent = {port: dense(tensor.detach()) for port, tensor in state.items()}
        with self.instance.holding(lent, written=lent if writes else ()):
            self.program.call(function, self.instance.model, *arguments)
        copy_back(state if writes else {}, lent)

    def match(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Port, Any]:
        names = [port.name for port in self.program.inputs]
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or sorted([*given, *kwargs]) != sorted(names):
            got = ", ".join([f"{len(args)} by position", *kwargs])
            raise TypeError(f"the model takes ({', '.join(names)}), but got {got}")
        return {port: (given | dict(kwargs))[port.name] for port in self.program.inputs}

    def layout_for(self, inputs: dict[Port, Any]) -> Layout:
        shapes = []
        for port, value in inputs.items():
            if port.flags & Flag.NUMBER:
                shapes.append((value.__index__(), 0))
            else:
                require_tensor(f"the input '{port.name}'", value, port.dtype, self.instance.device)
                shapes.append(tuple(value.shape))
        return self.program.layout(tuple(shapes))

    def call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], state: Tensors, entry: str = ""
    ) -> Any:
        if entry and entry not in self.program.entries:
            raise Error("the model was compiled without --mode=train and --accumulate")
        inputs = self.match(args, kwargs)
        layout = self.layout_for(inputs)
        self.require_state(state)
        tensors = {p: t for p, t in inputs.items() if not p.flags & Flag.NUMBER} | state
        wanted = [p for p, t in tensors.items() if t.requires_grad and torch.is_grad_enabled()]
        for port in wanted:
            self.require_gradient(port)
        if wanted and self.gradient_of:
            results = Differentiable.apply(self, layout, list(tensors), *tensors.values())
        else:
            results = self.forward(
                entry or ("step" if self.trains else "forward"), layout, tensors
            )[0]
        return self.deliver(dict(zip(self.outputs, results, strict=True)))

    def require_gradient(self, port: Port) -> None:
        """A gradient that silently stays away would be a wrong result."""
        if port in self.gradient_of and port in self.updated:
            raise Error(f"the model writes to '{port.name}', so that must not require a gradient")
        if port not in self.gradient_of and port.role == Role.INPUT:
            raise Error(
                f"'{port.name}' requires a gradient, which the model does not compute; detach it, "
                "or export it with requires_grad and compile with --mode=grad"
            )
        if "backward" in self.program.entries and not port.flags & Flag.REQUIRES_GRAD:
            warnings.warn(
                f"'{port.name}' requires a gradient, but gets none: the model was exported or "
                "compiled with it frozen",
                stacklevel=2,
            )

    def forward(
        self, entry: str, layout: Layout, given: Tensors
    ) -> tuple[list[Tensor], Tensor, Tensors]:
        """Returns the outputs, the saved block and the random state."""
        instance = self.instance
        tensors = {port: dense(tensor.detach()) for port, tensor in given.items()}
        outputs = {port: instance.empty(port, layout) for port in self.outputs}
        # From PyTorch's generator, so that manual_seed and activation checkpointing work.
        random = {
            port: torch.randint(2**62, (2,), device=instance.device)
            for port in ([] if self.trains else self.program.having(Role.RANDOM))
        }
        saved = instance.block(layout.saved_bytes)
        every = tensors | outputs | random
        instance.call(entry, layout, every, self.updated | set(outputs), saved, self.check)
        copy_back({port: t for port, t in given.items() if port in self.updated}, tensors)
        return list(outputs.values()), saved, random

    def deliver(self, outputs: Tensors) -> Any:
        sizes = {p.position: t.tolist() for p, t in outputs.items() if p.flags & Flag.SIZES}
        results = tuple(
            tensor[tuple(map(slice, sizes[port.position]))] if port.position in sizes else tensor
            for port, tensor in outputs.items()
            if not port.flags & Flag.SIZES
        )
        return results[0] if len(results) == 1 else results


def copy_back(changed: Tensors, lent: Tensors) -> None:
    for port, tensor in changed.items():
        if tensor.data_ptr() != lent[port].data_ptr():
            tensor.detach().copy_(lent[port])
        elif not tensor.is_inference():
            increment_version(tensor)


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, caller: Caller, layout: Layout, ports: list[Port], *values: Tensor
    ) -> Any:
        given = dict(zip(ports, values, strict=True))
        outputs, saved, random = caller.forward("forward", layout, given)
        read = caller.program.entries["backward"]
        # Autograd watches what backward reads. What forward overwrote is in the saved block.
        watched = {
            port: tensor
            for port, tensor in given.items()
            if port in read or (port.role != Role.INPUT and port not in caller.updated)
        }
        others = {p: t for p, t in given.items() if p not in watched and p.role != Role.INPUT}
        ctx.call = caller, layout, ports, list(watched), others | random
        ctx.save_for_backward(saved, *watched.values())
        taken = {caller.program.ports[p.primal] for p in read if p.role == Role.OUTPUT_GRADIENT}
        pairs = zip(caller.outputs, outputs, strict=True)
        ctx.mark_non_differentiable(*(tensor for port, tensor in pairs if port not in taken))
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> Any:
        caller, layout, ports, watched, others = ctx.call
        saved, *values = ctx.saved_tensors
        by_output = {port.index: g for port, g in zip(caller.outputs, incoming, strict=True)}
        read = dict(zip(watched, values, strict=True)) | others
        read |= {p: by_output[p.primal] for p in caller.program.having(Role.OUTPUT_GRADIENT)}
        gradients = {p: caller.instance.empty(p, layout) for p in caller.gradient_of.values()}
        tensors = {port: dense(tensor.detach()) for port, tensor in read.items()} | gradients
        caller.instance.call("backward", layout, tensors, gradients, saved, check=False)
        return None, None, None, *(gradients.get(caller.gradient_of.get(port)) for port in ports)
