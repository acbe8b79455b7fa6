"""Runs an exported program in PyTorch as tcc would, with the backward of each custom Function."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from .examples import Arguments, tensors_in
from .graphs import operator_name


class Step(NamedTuple):
    function: Callable[..., Any]
    arguments: Arguments
    result: Any
    #: The device and the type of each autocast region that it ran in.
    autocasts: list[tuple[Any, ...]]


class Given(torch.autograd.Function):
    """Returns the outputs. `backward` turns their gradients into those of the inputs."""

    @staticmethod
    def forward(ctx: Any, backward: Any, outputs: list[Tensor], *inputs: Tensor) -> Any:
        ctx.rule = backward
        return tuple(output.clone() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return None, None, *ctx.rule(gradients)


def under(autocasts: list[tuple[Any, ...]], run: Callable[[], Any]) -> Any:
    if not autocasts:
        return run()
    with torch.autocast(*autocasts[0]):
        return under(autocasts[1:], run)


class Replay:
    """A Function's backward stands in the graph between its stand-ins and `with_backward`. It runs
    there on zeros, and is recorded so that it can run again on the real gradients."""

    def __init__(self, generators_kept: Callable[[], Any]) -> None:
        self.generators_kept = generators_kept
        self.steps: list[Step] | None = None
        self.autocasts: list[tuple[Any, ...]] = []

    def run(self, graph: fx.GraphModule, *operands: Any) -> Any:
        interpreter = fx.Interpreter(graph)
        interpreter.call_function = self.call
        interpreter.extra_traceback = False
        return interpreter.run(*operands, enable_io_processing=False)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = operator_name(function) or getattr(function, "__name__", "")
        if name == "wrap_with_set_grad_enabled":
            with torch.set_grad_enabled(args[0]):
                return self.run(*args[1:])
        if name == "wrap_with_autocast":
            self.autocasts.append(args[:4])
            result = under([args[:4]], lambda: self.run(*args[4:]))
            self.autocasts.pop()
            return result
        if name == "cond":
            return self.run(args[1] if args[0] else args[2], *args[3])
        if name == "while_loop":
            carried = args[2]
            while self.run(args[0], *carried, *args[3]):
                carried = self.run(args[1], *carried, *args[3])
            return carried
        if name == "tcc::incoming_gradient":
            self.steps = self.steps or []
            return torch.zeros_like(args[0])
        if name == "tcc::with_backward":
            return self.with_backward(*args)
        if self.steps is None:
            return function(*args, **kwargs)
        with self.generators_kept():
            result = function(*args, **kwargs)
        self.steps.append(Step(function, (args, kwargs), result, list(self.autocasts)))
        return result

    def with_backward(
        self,
        outputs: list[Tensor],
        incoming: list[Tensor],
        inputs: list[Tensor],
        gradients: list[Tensor],
    ) -> Any:
        steps, self.steps = self.steps or [], None

        def backward(real: tuple[Tensor, ...]) -> list[Tensor]:
            new = {id(stand_in): given for stand_in, given in zip(incoming, real, strict=True)}
            for step in steps:
                args, kwargs = tree_map_only(Tensor, lambda t: new.get(id(t), t), step.arguments)
                result = under(step.autocasts, functools.partial(step.function, *args, **kwargs))
                new.update(zip(map(id, tensors_in(step.result)), tensors_in(result), strict=True))
            return [new.get(id(gradient), gradient) for gradient in gradients]

        return Given.apply(backward, list(outputs), *inputs)


def replay(
    program: torch.export.ExportedProgram,
    state: Mapping[str, Tensor],
    arguments: Arguments,
    generators_kept: Callable[[], Any],
) -> list[Any]:
    """The outputs. `state` has the parameters, buffers and constants, and takes their updates."""
    given, signature = iter(tree_leaves(arguments)), program.graph_signature
    known = program.constants | dict(state)
    operands = []
    for spec in signature.input_specs:
        operands.append(next(given) if spec.kind.name == "USER_INPUT" else known[spec.target])
        known.setdefault(getattr(spec.arg, "name", ""), operands[-1])
    # In tcc no write changes what backward reads.
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        results = Replay(generators_kept).run(program.graph_module, *operands)
    outputs = []
    for spec, result in zip(signature.output_specs, results, strict=True):
        if spec.kind.name == "USER_OUTPUT":
            outputs.append(result)
        else:
            known[spec.target].data.copy_(result)
    return outputs
