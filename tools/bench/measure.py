"""One job: checks each contender against eager PyTorch and, on a GPU, times those that pass."""

import argparse
import contextlib
import json
import math
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import turns
from compiled_model import CompiledModel
from contenders import Contender, Graphed, PyTorch, Ranks, Tcc, compile_library, output_gradient
from machine import Setup
from results import RECORD, Outcome, Record, save
from roofline import floor_of
from safetensors.torch import save_file
from schedule import BASELINES, MANY_GPUS, PLAIN, Job
from timing import Gpu, measure_ceilings, time_side_by_side
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from workloads import WORKLOADS, Workload

#: A result passes within this relative error, or within twice the error of eager PyTorch.
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 1e-2}
WIDER = {torch.float32: torch.float64, torch.bfloat16: torch.float32}
#: The first of them is not timed.
PROFILED_STEPS = 6
CUDNN_FIRST = ("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH")


def second_results(contender: Contender) -> dict[str, Tensor]:
    """tcc's second call is its first graph launch, and a second step shows the first update."""
    contender()
    contender()
    return contender.results()


def relative_error(actual: Tensor, reference: Tensor) -> float:
    error = float((actual.to(reference.dtype) - reference).norm() / reference.norm())
    return math.inf if math.isnan(error) else error


class Judge:
    """Holds the results of the unchanged module in a wider type, and the errors to allow."""

    def __init__(self, workload: Workload, mode: str, gradient: Tensor, place: str) -> None:
        run = partial(PyTorch, workload, mode, gradient, place)
        self.reference = second_results(run(WIDER[workload.dtype]))
        eager = run()
        workload.round_like_tcc(eager.module)
        self.eager = second_results(eager)
        self.allowed = {}
        for name, error in self.errors(self.eager).items():
            if math.isinf(error):
                raise RuntimeError(f"eager PyTorch gives no usable {name} to compare with")
            self.allowed[name] = max(TOLERANCE[workload.dtype], 2 * error)

    def errors(self, results: dict[str, Tensor]) -> dict[str, float]:
        return {name: relative_error(results[name], r) for name, r in self.reference.items()}

    def __call__(self, contender: Contender) -> Outcome:
        errors = self.errors(second_results(contender))
        wrong = [name for name, error in errors.items() if error > self.allowed[name]]
        return Outcome(min(max(errors.values()), sys.float_info.max), wrong)


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


class Race:
    """The contenders of one job."""

    def __init__(self, record: Record, judge: Judge) -> None:
        self.record, self.judge = record, judge
        self.right: dict[str, Contender] = {}

    def admit(self, name: str, make: Callable[[], Contender]) -> None:
        try:
            contender = make()
            outcome = self.judge(contender)
            if not outcome.wrong:
                self.right[name] = contender
        except Exception as error:
            traceback.print_exc()
            outcome = Outcome(failure=first_line(error))
        self.record.contenders[name] = outcome

    def time(self, gpu: Gpu, moved: int) -> None:
        with turns.alone():
            times = time_side_by_side(gpu, self.right, moved)
        for name, samples in times.items():
            # tcc skips the update after a loss that is not finite, which would flatter it.
            output = self.right[name].results().get("output")
            if output is None or output.isfinite().all():
                self.record.contenders[name].samples = samples
            else:
                self.record.contenders[name] = Outcome(failure="it diverged while it was timed")

    def verdict(self) -> Record:
        tcc = self.record.contenders["tcc"]
        self.record.status = "failed" if tcc.wrong or tcc.failure else "passed"
        return self.record


def baseline(name: str, workload: Workload, mode: str, gradient: Tensor, place: str) -> PyTorch:
    step = PyTorch(workload, mode, gradient, place)
    workload.tune_for_pytorch(step.module)
    if compile_mode := BASELINES[name]:
        step.compile(compile_mode)
    return step


def measure(job: Job, workload: Workload, file: Path, setup: Setup) -> Iterator[Record]:
    """Yields the record whenever it has grown. `file` is from `compile_library`."""
    timed = setup.place == "cuda"
    gradient = output_gradient(workload, setup.place)
    floor = floor_of(workload, job.mode, gradient.nbytes)
    judge = Judge(workload, job.mode, gradient, setup.place)
    race = Race(Record("passed", "", job.workload, job.mode, floor), judge)
    if timed:
        torch.cuda.empty_cache()  # tcc allocates from the driver.
    stream = torch.cuda.current_stream().cuda_stream if timed else 0

    with contextlib.ExitStack() as stack:

        def load(library: Path, uses_ranks: bool) -> Tcc:
            given = (library, file, setup.device, stream)
            model = Ranks(*given, setup.ranks) if uses_ranks else CompiledModel(*given)
            stack.push(model)
            model.upload(workload.inputs, gradient)
            return Tcc(model, judge.eager)

        race.admit("tcc", partial(load, file.with_suffix(".so"), workload.uses_ranks))
        if "tcc" not in race.right:
            yield race.verdict()
            return
        if timed:  # tcc's own time then outlasts a baseline that hangs.
            gpu = Gpu()
            race.time(gpu, floor.bytes)
            yield race.verdict()
        if workload.flags:
            race.admit(PLAIN, partial(load, file.with_name(f"{PLAIN}.so"), False))
        if "compile-cudnn" in job.baselines:
            backends = [getattr(SDPBackend, name) for name in CUDNN_FIRST]
            stack.enter_context(sdpa_kernel(backends, set_priority=True))
        for name in job.baselines:
            race.admit(name, partial(baseline, name, workload, job.mode, gradient, setup.place))
        if timed:
            race.time(gpu, floor.bytes)
            yield race.verdict()
            for name, step in list(race.right.items()):
                if isinstance(step, PyTorch) and name != "reduce-overhead":
                    race.admit(f"{name}+graph", partial(Graphed, step))
            race.time(gpu, floor.bytes)
        yield race.verdict()


def profile(job: Job, workload: Workload, file: Path, setup: Setup) -> str | None:
    """Writes the time of each step to profile.json. Returns what went wrong."""
    inputs = file.with_name("inputs.safetensors")
    given = dict(workload.inputs)
    if job.mode == "grad":
        given["grad.output.0"] = output_gradient(workload, setup.place)
    save_file({name: tensor.detach().cpu().contiguous() for name, tensor in given.items()}, inputs)
    steps = PROFILED_STEPS if setup.device == "cuda" else 1
    command = [setup.tcc, "run", str(file.with_suffix(".so")), f"--weights={file}"]
    command += [f"--inputs={inputs}", f"--device={setup.device}", f"--steps={steps}"]
    command += [f"--profile={file.with_name('profile.json')}"]
    with turns.alone():
        status = subprocess.run(command).returncode
    return f"the profiled run ended with status {status}" if status else None


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=lambda text: Job(**json.loads(text)))
    parser.add_argument("setup", type=lambda text: Setup(**json.loads(text)))
    parser.add_argument("folder", type=Path, help="for the record and the compiled files")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--ceilings", action="store_true", help="measure them, if there are times")
    args = parser.parse_args()
    job, setup, path = args.job, args.setup, args.folder / RECORD

    def skip(reason: str) -> None:
        save(Record("skipped", reason, job.workload, job.mode), path)

    if job.workload in MANY_GPUS and setup.ranks < 2:
        skip("it needs two GPUs")
        return None
    torch.manual_seed(0)
    try:
        workload = WORKLOADS[job.workload](setup.small, job.mode)
    except ModuleNotFoundError as error:
        if error.name != "transformers":
            raise
        skip("transformers is not installed")
        return None
    ceilings = None
    if setup.place == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        torch.backends.cudnn.allow_tf32 = False  # For the reference.
        torch.backends.cudnn.benchmark = True
        if args.ceilings:
            with turns.alone():
                ceilings = measure_ceilings(Gpu())
    file = compile_library(
        Path(setup.tcc),
        workload,
        job.mode,
        setup.arch,
        args.folder,
        setup.device if setup.tunes else "",
    )
    profiles = args.profile and not workload.uses_ranks
    complaint = profile(job, workload, file, setup) if profiles else None
    for record in measure(job, workload, file, setup):
        save(replace(record, ceilings=ceilings), path)
    return complaint


if __name__ == "__main__":
    sys.exit(main())
