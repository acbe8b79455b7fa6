"""Compares a compiled model with eager PyTorch, and finds where they part."""

import copy
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from . import installation
from .errors import Mismatch
from .exporting import Example, arguments_in, export, own_copy
from .instance import arch_flag
from .module import choose_device, load
from .probes import Probed, Recorder, Site

TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


@dataclass
class Run:
    outputs: list[Tensor]
    #: Gradients and changed state, by a description.
    others: dict[str, Tensor]
    #: Of the inputs that are tensors, or None.
    input_gradients: list[Tensor | None]


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def size_of(tensor: Tensor) -> float:
    return (
        float(tensor.double().nan_to_num(0, 0, 0).square().mean().sqrt()) if tensor.numel() else 0.0
    )


def relative_error(actual: Tensor, expected: Tensor, least_size: float = 0) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if not expected.is_floating_point():
        return 0.0 if torch.equal(actual, expected) else math.inf
    actual, expected = actual.detach().double(), expected.detach().double()
    differs = (actual != expected) & ~(actual.isnan() & expected.isnan())
    gaps = (actual - expected)[differs]
    if not gaps.isfinite().all():
        return math.inf
    error = float(gaps.norm()) / math.sqrt(max(expected.numel(), 1))
    return error and error / max(size_of(expected), least_size, 1e-300)


def execute(module: nn.Module, call: Any, example: Any, roots: int | None) -> Run:
    """Backward starts from the first `roots` outputs, or from all, with fixed gradients."""
    args, kwargs = tree_map_only(Tensor, own_copy, example)
    inputs = tensors_in((args, kwargs))
    outputs = tensors_in(call(args, kwargs))
    ends = {index: y for index, y in enumerate(outputs[:roots]) if y.requires_grad}
    drawn = [
        torch.randn(y.shape, generator=torch.Generator().manual_seed(i)) for i, y in ends.items()
    ]
    torch.autograd.backward(
        list(ends.values()), [g.to(y) for g, y in zip(drawn, ends.values(), strict=True)]
    )
    others = {f"the buffer '{name}'": buffer for name, buffer in module.named_buffers()}
    others |= {f"input {index}": x for index, x in enumerate(inputs)}
    leaves = [(f"'{name}'", p) for name, p in module.named_parameters(remove_duplicate=False)]
    for name, leaf in [*leaves, *((f"input {index}", x) for index, x in enumerate(inputs))]:
        if leaf.requires_grad:
            others[f"the gradient of {name}"] = (
                torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
            )
    return Run(outputs, others, [x.grad for x in inputs])


class Verifier:
    def __init__(self, flags: Sequence[str], device: str | None, tolerance: float) -> None:
        self.flags, self.device, self.tolerance = flags, device, tolerance

    def eager(self, model: nn.Module, example: Any, roots: int | None = None) -> Run:
        twin = copy.deepcopy(model)
        twin.zero_grad()
        return execute(twin, lambda args, kwargs: twin(*args, **kwargs), example, roots)

    def compiled(self, model: nn.Module, example: Any, eager: Run, roots: int | None = None) -> Run:
        args, kwargs = example
        mode = "grad" if any(y.requires_grad for y in eager.outputs) else "infer"
        with tempfile.TemporaryDirectory() as folder:
            file = export(model, kwargs or args, Path(folder, "model.pt2"))
            library, arch = file.with_suffix(".so"), arch_flag(choose_device(self.device))
            installation.run(file, "-o", library, f"--mode={mode}", arch, *self.flags)
            module = load(library, device=self.device)
        with torch.set_grad_enabled(mode == "grad"):
            return execute(module, lambda a, k: module(*tensors_in((a, k))), example, roots)

    def locate(self, model: nn.Module, example: Any, outputs: int) -> tuple[Site, str] | None:
        """The first value that differs or, failing that, the first gradient in backward's order."""
        recorders: list[Recorder] = []
        self.eager(Probed(model, [], recorders), ((*example, []), {}), outputs)
        nudged = recorders[-1].fresh
        zeros = [torch.zeros_like(recorders[-1].values[site]).requires_grad_() for site in nudged]
        probed = Probed(model, nudged, recorders)
        given: tuple[Any, Any] = ((*example, zeros), {})
        expected, sites = self.eager(probed, given, outputs), list(recorders[-1].values)
        actual, traced = self.compiled(probed, given, expected, outputs), list(recorders[-1].values)
        values = dict(zip(traced, actual.outputs[outputs:], strict=False))
        for site, value in zip(sites, expected.outputs[outputs:], strict=True):
            if site in values and (error := relative_error(values[site], value)) > self.tolerance:
                return site, f"its result has a relative error of {error:.3g}"

        gradients = (
            run.input_gradients[len(run.input_gradients) - len(zeros) :]
            for run in (actual, expected)
        )
        triples = [
            t for t in zip(nudged, *gradients, strict=True) if t[0] in values and t[2] is not None
        ]
        last_right = None
        for site, ours, theirs in reversed(triples):
            if (error := relative_error(ours, theirs)) > self.tolerance:
                after = (
                    f"; it is right for {last_right.op} at {last_right.source}"
                    if last_right
                    else ""
                )
                return (
                    site,
                    f"the gradient of its result has a relative error of {error:.3g}{after}",
                )
            last_right = site
        if last_right:
            return last_right, "the gradient of its result is the last one that is right"
        missing = [site for site in sites if site not in values]
        return (missing[0], "eager mode calls it, and export does not") if missing else None


def errors_of(actual: Run, expected: Run) -> dict[str, float]:
    pairs = zip(actual.outputs, expected.outputs, strict=False)
    errors = {f"output {index}": relative_error(*pair) for index, pair in enumerate(pairs)}
    if len(actual.outputs) != len(expected.outputs):
        errors["the number of outputs"] = math.inf
    # Terms that cancel exactly, as for the bias of attention's keys, leave only rounding.
    sizes = [size_of(t) for name, t in expected.others.items() if "gradient" in name]
    for name in [name for name in expected.others if name in actual.others]:
        least = 1e-2 * max(sizes) if "gradient" in name else 0
        errors[name] = relative_error(actual.others[name], expected.others[name], least)
    return errors


def verify(
    model: nn.Module,
    example: Example,
    *,
    flags: Sequence[str] = (),
    tolerance: float | None = None,
    device: str | None = None,
) -> dict[str, float]:
    """Exports, compiles and runs the model. Returns the relative error of each output, gradient and
    buffer, or raises Mismatch if one is over `tolerance`. The model does not change."""
    given = arguments_in(example)
    types = {tensor.dtype for tensor in [*model.parameters(), *tensors_in(given)]}
    usual = max((TOLERANCE[t] for t in types if t in TOLERANCE), default=TOLERANCE[torch.float32])
    verifier = Verifier(flags, device, usual if tolerance is None else tolerance)
    expected = verifier.eager(model, given)
    errors = errors_of(verifier.compiled(model, given, expected), expected)
    wrong = [name for name, error in errors.items() if error > verifier.tolerance]
    if not wrong:
        return errors
    message = (
        f"{wrong[0]} has a relative error of {errors[wrong[0]]:.3g}, over {verifier.tolerance:g}"
    )
    found = verifier.locate(model, given, len(expected.outputs))
    if found is None:
        raise Mismatch(message)
    site, how = found
    if "rand" in site.op or "dropout" in site.op:
        how += "; tcc draws other random numbers than PyTorch, so call eval() first"
    raise Mismatch(
        f"{site.source}: tcc and PyTorch part at {site.op}: {how}.\nSo {message}.",
        site.op,
        site.source,
    )
