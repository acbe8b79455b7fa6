#!/usr/bin/env python3
"""Checks tcc against PyTorch. On a GPU, also times it beside eager and torch.compile.

A run stops after --minutes; the same command then goes on from the --json file. Without a GPU, the
checks run in the simulator at small sizes, and nothing is timed. See docs/performance.md.

Exit status: 0 if all passed, 1 if something failed, 3 if nothing failed and jobs are left.
"""

import argparse
import hashlib
import importlib.metadata
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from location import ROOT, TCC, simulator_for
from pieces import Task, run_piece
from results import Results, save
from schedule import BASELINES, MODES, WORKLOAD_NAMES, Job, jobs_for
from summary import summarize

if TYPE_CHECKING:
    from measure import Setup

SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
#: The end-to-end tests come after the jobs of this rank.
RANK_BEFORE_TESTS = 3
PYTEST_FOUND_NO_TESTS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="*", help=f"default: the tests, and {' '.join(WORKLOAD_NAMES)}")
    add("--mode", choices=MODES, action="append", help="default: all")
    add(
        "--contender",
        choices=["tcc", *BASELINES],
        action="append",
        help="tcc always runs; default: all on a GPU, else eager",
    )
    add("--only", choices=["tests", "workloads"])
    add("-k", metavar="EXPRESSION", help="choose tests, as pytest does")
    add("--size", choices=["small", "full"], help="default: full when there are times")
    add("--sanitize", choices=SANITIZERS, help="run tcc alone, under compute-sanitizer")
    add("--json", type=Path, help="keep the results here, and go on from what it holds")
    add("--minutes", type=float, help="default: 9 with --json, else no limit")
    add("--retry", action="store_true", help="run again what failed")
    add("--list", action="store_true", help="print the jobs in order, and run nothing")
    add("--show", type=Path, metavar="JSON", help="print that file's table, and run nothing")
    add("--tcc", type=Path, default=TCC)
    args = parser.parse_args()
    if unknown := sorted(set(args.workloads) - set(WORKLOAD_NAMES)):
        parser.error(f"no workload is called {unknown[0]}; there are {', '.join(WORKLOAD_NAMES)}")
    if args.minutes is not None and not args.minutes > 0:
        parser.error("--minutes must be more than 0")
    if args.sanitize and (args.contender or args.only == "tests" or args.k):
        parser.error("--sanitize runs only tcc, and only on workloads")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder {args.json.parent}")
    if not args.show and not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")
    return args


def choose_setup(args: argparse.Namespace) -> "Setup":
    import torch
    from measure import Setup

    tcc = str(args.tcc.absolute())
    if not torch.cuda.is_available():
        if args.sanitize:
            sys.exit("error: --sanitize needs a GPU; the simulator makes such checks on every run")
        return Setup(tcc, small=args.size != "full")
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    if args.sanitize:  # PyTorch keeps off the GPU, so that every kernel there is tcc's.
        return Setup(tcc, "cuda", "cpu", arch, args.size != "full")
    return Setup(tcc, "cuda", "cuda", arch, args.size == "small")


def installed(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "none"


def describe(setup: "Setup", sanitizer: str | None) -> dict[str, str]:
    import torch

    setting = {"device": "simulator"}
    if setup.device == "cuda":
        setting = {"device": torch.cuda.get_device_name(), "CUDA": torch.version.cuda}
        setting["GPUs"] = str(setup.ranks)
        if shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
            answer = subprocess.run(query, capture_output=True, text=True).stdout
            setting["driver"] = answer.partition("\n")[0]
    tcc = Path(setup.tcc)
    runtime = tcc.parents[1] / "lib/libtcc_runtime.a"
    setting["tcc"] = hashlib.sha256(tcc.read_bytes() + runtime.read_bytes()).hexdigest()[:12]
    setting |= {name: installed(name) for name in ("torch", "triton", "transformers")}
    return setting | {"size": "small" if setup.small else "full", "sanitizer": sanitizer or "none"}


def environment_for(setup: "Setup") -> dict[str, str]:
    import torch

    def extended(variable: str, *folders: Path) -> str:
        return os.pathsep.join(filter(None, [os.environ.get(variable), *map(str, folders)]))

    # There may be no other copies of NVIDIA's libraries than those that came with PyTorch.
    libraries = sorted((Path(torch.__file__).parents[1] / "nvidia").glob("*/lib"))
    return {
        "TCC_DEVICE": setup.device,
        "TCC_SIM_LIBRARY": simulator_for(Path(setup.tcc)),
        "LD_LIBRARY_PATH": extended("LD_LIBRARY_PATH", *libraries),
        # A bundle brings its own pytest and safetensors, and wants none of the machine's plugins.
        "PYTHONPATH": extended("PYTHONPATH", ROOT / "vendor"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def sanitizer_command(tool: str) -> list[str]:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not program:
        sys.exit(f"error: compute-sanitizer is neither on PATH nor in {toolkit}")
    return [program, "--tool", tool, "--error-exitcode", "1"]


def job_task(job: Job, setup: "Setup", wrapper: list[str]) -> Task:
    command = [*wrapper, sys.executable, str(Path(__file__).with_name("measure.py"))]
    command += [json.dumps(asdict(job)), json.dumps(asdict(setup))]
    # A job that is cut short finds its kernels here next time. Each round has its own cache, since
    # the choice of an attention library is made while tracing.
    cache = ROOT / "build/bench/inductor" / "_".join(("tcc", *job.baselines))
    environment = environment_for(setup) | {"TORCHINDUCTOR_CACHE_DIR": str(cache)}
    return Task(job.name, lambda record: [*command, str(record)], environment)


def tests_task(file: Path, setup: "Setup", selection: str | None) -> Task:
    chosen = ["-k", selection] if selection else []
    command = [sys.executable, "-m", "pytest", str(file), "-q", "-p", "no:cacheprovider", *chosen]
    command += [f"--tcc={setup.tcc}", f"--device={setup.device}"]
    name = " ".join([str(file.relative_to(ROOT)), *chosen])
    return Task(name, lambda _: command, environment_for(setup), PYTEST_FOUND_NO_TESTS)


def choose_tasks(args: argparse.Namespace, setup: "Setup") -> list[Task]:
    baselines = args.contender or (BASELINES if setup.place == "cuda" else ["eager"])
    wrapper = sanitizer_command(args.sanitize) if args.sanitize else []
    jobs = jobs_for(
        args.workloads or WORKLOAD_NAMES, args.mode or MODES, () if wrapper else baselines
    )
    if args.only == "tests":
        jobs = []
    tasks = [job_task(job, setup, wrapper) for job in jobs]
    narrowed = args.workloads or args.mode or args.contender or args.sanitize
    if args.only == "tests" or (args.only is None and (args.k or not narrowed)):
        folder = ROOT / "test/e2e"
        files = [folder] if args.k else sorted(folder.glob("test_*.py"))
        place = sum(job.rank <= RANK_BEFORE_TESTS for job in jobs)
        tasks[place:place] = [tests_task(file, setup, args.k) for file in files]
    if not tasks:
        sys.exit("error: those workloads have no such mode; models have train, kernels grad")
    return tasks


def main() -> int:
    start = time.monotonic()
    args = parse_arguments()
    if args.show:
        print(summarize(Results.load(args.show)))
        return 0
    setup = choose_setup(args)
    tasks = choose_tasks(args, setup)
    if args.list:
        print(*(task.name for task in tasks), sep="\n")
        return 0

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the running job ends too.
    with tempfile.TemporaryDirectory() as folder:
        path = args.json or Path(folder, "results.json")
        results = Results.resume(path, describe(setup, args.sanitize))
        for task in tasks if args.retry else ():
            if task.name in results.records and results.records[task.name].status == "failed":
                del results.records[task.name]
        if setup.place == "cuda" and results.ceilings is None:
            import torch
            from timing import Gpu, measure_ceilings

            results.ceilings = measure_ceilings(Gpu())
            torch.cuda.empty_cache()
        save(results, path)
        minutes = args.minutes or (9 if args.json else float("inf"))
        left = run_piece(tasks, results, path, start + 60 * minutes)

    print(f"\n{summarize(results)}\n")
    statuses = [results.records[task.name].status for task in tasks if task.name in results.records]
    counts = (f"{statuses.count(status)} {status}" for status in ("passed", "failed", "skipped"))
    print(f"{', '.join(counts)}, {left} left")
    if left and args.json:
        print("Run the same command to go on.")
    return 1 if "failed" in statuses else 3 if left else 0


if __name__ == "__main__":
    sys.exit(main())
