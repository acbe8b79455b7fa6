"""The ways to run a workload. Calling one queues a step; `results` reads what the last one gave."""

import copy
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, Self

import torch
from compiled_model import CompiledModel
from schedule import PLAIN
from tcc.structs import GroupOptions
from torch import Tensor, nn
from workloads import GivenGradient, Workload

#: Low enough that hundreds of steps on one batch stay finite. AdamW's other defaults are tcc's.
LEARNING_RATE = 1e-4


class Contender(Protocol):
    def __call__(self) -> None: ...

    def results(self) -> dict[str, Tensor]: ...


class PyTorch:
    """A copy of the workload on the device `place`, widened if there is a `dtype`."""

    def __init__(
        self,
        workload: Workload,
        mode: str,
        gradient: Tensor,
        place: str,
        dtype: torch.dtype | None = None,
    ) -> None:
        def move(tensor: Tensor) -> Tensor:
            moved = tensor.detach().to(place, dtype if tensor.is_floating_point() else None)
            return moved.requires_grad_(tensor.requires_grad)

        self.workload, self.mode, self.gradient = workload, mode, move(gradient)
        # Buffers keep their type: a rotary embedding's frequencies are float32 in any model.
        self.module: nn.Module = copy.deepcopy(workload.module).to(place)
        for parameter in self.module.parameters():
            parameter.data = parameter.data.to(dtype)
        self.forward: Callable[..., Tensor] = self.module
        self.inputs = {name: move(tensor) for name, tensor in workload.inputs.items()}
        named = [*self.inputs.items(), *self.module.named_parameters()]
        self.leaves = {name: tensor for name, tensor in named if tensor.requires_grad}
        self.only_updates = isinstance(self.module, GivenGradient)
        self.latest: dict[str, Tensor] = {}
        if mode == "train":
            self.use_optimizer(fused=True, capturable=place == "cuda")

    def use_optimizer(self, **options: bool) -> None:
        self.optimizer = torch.optim.AdamW(self.module.parameters(), LEARNING_RATE, **options)
        self.update: Callable[[], object] = self.optimizer.step

    def compile(self, mode: str) -> None:
        if self.only_updates:  # The compiler cannot see into the fused optimizer.
            self.use_optimizer(foreach=True, capturable=self.gradient.is_cuda)
            self.update = torch.compile(lambda: self.optimizer.step(), mode=mode, dynamic=False)
        else:
            self.forward = torch.compile(self.module, mode=mode, dynamic=False)

    def __call__(self) -> None:
        if self.only_updates:
            self.module.weight.grad = self.inputs["gradient"]
            self.update()
            return
        self.latest = {}
        with torch.set_grad_enabled(self.mode != "infer"):
            output = self.forward(**self.inputs)
        self.latest["output"] = output.detach()
        if self.mode == "grad":
            gradients = torch.autograd.grad(output, list(self.leaves.values()), self.gradient)
            self.latest.update(zip(self.leaves, gradients, strict=True))
        elif self.mode == "train":
            output.backward()
            self.update()
            self.optimizer.zero_grad()

    def results(self) -> dict[str, Tensor]:
        results = dict(self.latest)
        for name, parameter in self.module.named_parameters() if self.mode == "train" else ():
            state = self.optimizer.state[parameter]
            results[f"state.optimizer.exp_avg.{name}"] = state["exp_avg"]
            if self.only_updates:
                results[f"state.optimizer.exp_avg_sq.{name}"] = state["exp_avg_sq"]
                results[f"state.{name}"] = parameter.detach()
        return results

    def restart(self) -> None:
        """Undoes every step, in place."""
        if self.mode != "train":
            return
        originals = self.workload.module.parameters()
        for parameter, original in zip(self.module.parameters(), originals, strict=True):
            parameter.detach().copy_(original.detach())
            for state in self.optimizer.state[parameter].values():
                state.zero_()


class Graphed:
    """A whole step of PyTorch as one CUDA graph, optimizer included.

    torch.compile's own graphs copy their inputs, and leave the optimizer out.
    """

    def __init__(self, step: PyTorch) -> None:
        # A capture that fails can spoil the process, so first look for its usual cause.
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
            step()
        self.written = step.results()
        step.restart()

    def __call__(self) -> None:
        self.graph.replay()

    def results(self) -> dict[str, Tensor]:
        return self.written


class Ranks:
    """A data-parallel model with one thread for each GPU. Rank 0 uses `stream`."""

    def __init__(self, library: Path, weights: Path, device: str, stream: int, count: int) -> None:
        def join(rank: int) -> CompiledModel:
            group = GroupOptions(rank=rank, size=count)
            return CompiledModel(library, weights, device, 0 if rank else stream, group)

        self.threads = ThreadPoolExecutor(count)
        self.models = list(self.threads.map(join, range(count)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.on_each(CompiledModel.__exit__)
        self.threads.shutdown()

    def on_each(self, action: Callable[[CompiledModel], Any]) -> list[Any]:
        return list(self.threads.map(action, self.models))

    def upload(self, inputs: dict[str, Tensor], output_gradient: Tensor) -> None:
        self.on_each(lambda model: model.upload(inputs, output_gradient))

    def __call__(self) -> None:
        self.on_each(CompiledModel.__call__)

    def download(self, name: str, like: Tensor) -> Tensor:
        parts = self.on_each(lambda model: model.bytes_of(name))
        whole = parts[-1] if parts[0].nbytes == like.nbytes else torch.cat(parts)
        return whole.view(like.dtype).view(like.shape).to(like.device)


class Tcc:
    def __init__(self, model: CompiledModel | Ranks, wanted: dict[str, Tensor]) -> None:
        self.model, self.wanted = model, wanted

    def __call__(self) -> None:
        self.model()

    def results(self) -> dict[str, Tensor]:
        return {name: self.model.download(name, like) for name, like in self.wanted.items()}


def compile_library(
    tcc: Path, workload: Workload, mode: str, arch: str, folder: Path, tune_on: str = ""
) -> Path:
    """Writes model.pt2, model.so and model.json, the report. Returns the first.

    If the workload has flags, plain.so is compiled without them. With a device to `tune_on`,
    both are tuned there first.
    """
    file = folder / "model.pt2"
    workload.export(file)
    shared = [str(file), f"--mode={mode}", f"--arch={arch}"]
    shared += [f"--lr={LEARNING_RATE}"] if mode == "train" else []

    def build(library: Path, flags: list[str], *outputs: str) -> None:
        if tune_on:
            inputs, tuning = folder / "typical.pt", library.with_suffix(".tuning.json")
            torch.save({name: tensor.cpu() for name, tensor in workload.inputs.items()}, inputs)
            own = [f"--device={tune_on}", f"--inputs={inputs}", f"--output={tuning}"]
            run_compiler([str(tcc), "tune", *flags, *own])
            flags = [*flags, f"--tuning={tuning}"]
        run_compiler([str(tcc), *flags, "-o", str(library), *outputs])

    build(
        file.with_suffix(".so"), [*shared, *workload.flags], f"--report={file.with_suffix('.json')}"
    )
    if workload.flags:
        build(folder / f"{PLAIN}.so", shared)
    return file


def run_compiler(command: list[str]) -> None:
    process = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    if process.returncode:
        # The last line becomes the job's message.
        cause = next((line for line in process.stderr.splitlines() if "error" in line), "")
        raise SystemExit(f"{process.stderr}tcc ended with status {process.returncode}: {cause}")


def output_gradient(workload: Workload, place: str) -> Tensor:
    step = PyTorch(workload, "infer", torch.ones(()), place)
    with torch.no_grad():
        return torch.randn_like(step.module(**step.inputs))
