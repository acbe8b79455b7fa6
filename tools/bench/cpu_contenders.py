"""The ways to run a workload on a CPU. Each gives a step, which returns the output or the loss."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from contenders import LEARNING_RATE, run_compiler
from torch import Tensor
from workloads import Workload

Step = Callable[[], Tensor]


def pytorch_step(workload: Workload, mode: str, compiled: bool = False) -> Step:
    """It changes the workload's own module, and takes PyTorch's global number of threads."""
    module = workload.module
    workload.tune_for_pytorch(module)
    if compiled:
        torch.compiler.reset()  # All workloads share one `forward`, whose recompiles are limited.
        module.compile(dynamic=False)
    if mode == "infer":
        infer: Step = torch.no_grad()(lambda: module(**workload.inputs))
        if compiled:
            # Dynamo reads this setting too, and would not see it among torch.compile's options.
            with torch._inductor.config.patch(freezing=True):
                infer()
        return infer
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, fused=True)

    def train() -> Tensor:
        loss = module(**workload.inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return train


def onnx_step(workload: Workload, threads: int, folder: Path) -> Step:
    import onnxruntime  # The other contenders run without it.

    file, names = folder / "model.onnx", list(workload.inputs)
    torch.onnx.export(
        workload.module, (), file, kwargs=workload.inputs, input_names=names, verbose=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    arrays = {name: tensor.numpy() for name, tensor in workload.inputs.items()}
    return lambda: torch.from_numpy(session.run(None, arrays)[0])


def compile_for_cpu(compiler: Path, workload: Workload, mode: str, library: Path) -> float:
    """Returns the seconds that tcc took. The weights stay beside the library, in the .pt2 file."""
    file = library.with_suffix(".pt2")
    workload.export(file)
    flags = [f"--mode={mode}", "--arch=cpu"]
    flags += [f"--lr={LEARNING_RATE}"] if mode == "train" else []
    start = time.perf_counter()
    run_compiler([str(compiler), str(file), *flags, "-o", str(library)])
    return time.perf_counter() - start


def tcc_step(library: Path, inputs: dict[str, Tensor], mode: str, threads: int) -> Step:
    import tcc

    module = tcc.load(library, device="cpu", threads=threads)
    with_gradients = torch.enable_grad() if mode == "train" else torch.no_grad()
    step: Step = with_gradients(lambda: module(**inputs))
    return step
