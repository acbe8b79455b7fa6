"""Compares a compiled model with eager PyTorch, and finds where they part."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import devices, installation
from .comparing import Run, errors_of, execute, relative_error, tolerance_for
from .errors import Mismatch
from .examples import Example, arguments_in, state_of, tensors_in
from .exporting import export
from .module import load
from .probes import Probed, Recorder, Site
from .structs import Backend


class Verifier:
    def __init__(self, flags: Sequence[str], device: devices.Device, tolerance: float) -> None:
        self.flags, self.device, self.tolerance = flags, device, tolerance

    def eager(self, model: nn.Module, example: Any, roots: int | None = None) -> Run:
        twin = copy.deepcopy(model)
        twin.zero_grad()
        return execute(lambda a, k: twin(*a, **k), example, lambda: state_of(twin), roots)

    def compiled(self, model: nn.Module, example: Any, eager: Run, roots: int | None = None) -> Run:
        args, kwargs = example
        mode = "grad" if any(y.requires_grad for y in eager.outputs) else "infer"
        with tempfile.TemporaryDirectory() as folder:
            file = export(model, kwargs or args, Path(folder, "model.pt2"), check=False)
            library, arch = file.with_suffix(".so"), self.device.arch_flag
            installation.run(file, "-o", library, f"--mode={mode}", arch, *self.flags)
            module = load(
                library,
                device="sim" if self.device.backend == Backend.SIM else self.device.of_tensors,
            )
        with torch.set_grad_enabled(mode == "grad"):
            return execute(
                lambda a, k: module(*tensors_in((a, k))), example, lambda: state_of(module), roots
            )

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
    tensors = [*model.parameters(), *tensors_in(given)]
    usual = tolerance_for(tensors)
    where = next((tensor.device for tensor in tensors if tensor.is_cuda), devices.HOST)
    verifier = Verifier(
        flags, devices.for_tensors(where, device), usual if tolerance is None else tolerance
    )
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
