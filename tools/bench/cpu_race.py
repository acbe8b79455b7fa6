#!/usr/bin/env python3
"""Times tcc's CPU target beside eager PyTorch, torch.compile and ONNX Runtime."""

import argparse
import copy
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch
from compile_time import machine
from cpu_contenders import Step, compile_for_cpu, onnx_step, pytorch_step, tcc_step
from cpu_workloads import CPU_WORKLOADS, make_workload, mode_of
from location import TCC
from machine import installed
from tables import table
from workloads import Workload

PEERS = ("eager", "compile", "onnxruntime")
#: Both are relative to eager's. AdamW's first update has one size for every gradient, so it
#: magnifies the rounding of those near zero.
MOST_RESULT_ERROR, MOST_UPDATE_ERROR = 1e-4, 0.1
ROUNDS, TURN_SECONDS = 5, 0.5
#: Idle threads spin before they sleep, for 0.2 s in LLVM's and Intel's OpenMP.
PAUSE_SECONDS = 0.3
STEPS_FOR_MEMORY = 3


@dataclass
class Race:
    workload: str
    compile_seconds: float
    #: The best time of each contender that is right.
    seconds: dict[str, float]
    #: What is wrong with each of the others.
    faults: dict[str, str]
    peak_bytes: dict[str, int] = field(default_factory=dict)


def is_near(actual: torch.Tensor, expected: torch.Tensor, most_error: float) -> bool:
    if actual.shape != expected.shape:
        return False
    return bool(torch.dist(actual, expected) <= most_error * expected.norm())


def find_faults(steps: Mapping[str, Step], mode: str) -> dict[str, str]:
    """Compares steps that have not run yet with "eager". An update shows in the second loss."""
    results = {name: [step().clone(), step().clone()] for name, step in steps.items()}
    expected, expected_next = results["eager"]
    faults = {}
    for name, (first, second) in results.items():
        unchanged = [first] if mode == "train" else [first, second]
        if not all(is_near(result, expected, MOST_RESULT_ERROR) for result in unchanged):
            faults[name] = "wrong result"
        elif mode == "train" and not is_near(
            second - first, expected_next - expected, MOST_UPDATE_ERROR
        ):
            faults[name] = "wrong update"
    return faults


def best_of_turn(step: Step) -> float:
    time.sleep(PAUSE_SECONDS)
    best, spent = math.inf, 0.0
    while spent < TURN_SECONDS:
        start = time.perf_counter()
        step()
        seconds = time.perf_counter() - start
        best, spent = min(best, seconds), spent + seconds
    return best


def best_times(steps: Mapping[str, Step], rounds: int) -> dict[str, float]:
    turns = [{name: best_of_turn(step) for name, step in steps.items()} for _ in range(rounds)]
    return {name: min(turn[name] for turn in turns) for name in steps}


def run_for_memory(contender: str, name: str, threads: int, library: Path) -> int:
    """For a fresh process. tcc's has only the files, and never builds the PyTorch model."""
    torch.set_num_threads(threads)
    if contender == "tcc":
        step = tcc_step(library, torch.load(library.with_suffix(".pt")), mode_of(name), threads)
    else:
        step = pytorch_step(make_workload(name), mode_of(name))
    for _ in range(STEPS_FOR_MEMORY):
        step()
    # getrusage would start from the parent's peak.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def peak_memory(contender: str, name: str, threads: int, library: Path) -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(run_for_memory, contender, name, threads, library).result()


def ready_steps(
    workload: Workload, mode: str, peers: Sequence[str], threads: int, library: Path
) -> dict[str, Step]:
    steps = {"tcc": tcc_step(library, workload.inputs, mode, threads)}
    steps["eager"] = pytorch_step(copy.deepcopy(workload), mode)
    if "compile" in peers:
        steps["compile"] = pytorch_step(copy.deepcopy(workload), mode, compiled=True)
    if "onnxruntime" in peers and mode == "infer":
        steps["onnxruntime"] = onnx_step(workload, threads, library.parent)
    return steps


def race(
    name: str,
    compiler: Path,
    peers: Sequence[str],
    threads: int,
    rounds: int = ROUNDS,
    memory: bool = False,
) -> Race:
    """Eager runs whatever the `peers` are, since it is the reference."""
    torch.set_num_threads(threads)
    workload, mode = make_workload(name), mode_of(name)
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "model.so")
        compile_seconds = compile_for_cpu(compiler, workload, mode, library)
        peaks = {}
        if memory:
            torch.save(workload.inputs, library.with_suffix(".pt"))
            peaks = {who: peak_memory(who, name, threads, library) for who in ("tcc", "eager")}
        steps = ready_steps(workload, mode, peers, threads, library)
        faults = find_faults(steps, mode)
        right = {who: step for who, step in steps.items() if who not in faults}
        return Race(name, compile_seconds, best_times(right, rounds), faults, peaks)


def cells(result: Race) -> dict[str, str]:
    row = {"Workload": f"`{result.workload}`"}
    for who in ("tcc", *PEERS):
        if who in result.faults:
            row[who] = f"**{result.faults[who]}**"
        else:
            row[who] = f"{1e3 * result.seconds[who]:,.3f} ms" if who in result.seconds else ""
    peers = [seconds for who, seconds in result.seconds.items() if who != "tcc"]
    comparable = peers and "tcc" in result.seconds
    row["Speed-up"] = f"{min(peers) / result.seconds['tcc']:.2f}" if comparable else ""
    row["tcc's compile time"] = f"{result.compile_seconds:.1f} s"
    peaks = {f"{who}'s memory": f"{size / 1e6:,.0f} MB" for who, size in result.peak_bytes.items()}
    return row | peaks


def race_table(results: Sequence[Race]) -> str:
    rows = [cells(result) for result in results]
    header = [column for column in rows[0] if any(row[column] for row in rows)]
    return table(header, [[row[column] for column in header] for row in rows])


def setting(compiler: Path, threads: int) -> str:
    versions = [subprocess.check_output([compiler, "--version"], text=True).partition("\n")[0]]
    for package in ("torch", "torchvision", "transformers", "peft", "onnxruntime"):
        if package in sys.modules:
            versions.append(f"{package} {installed(package)}")
    return f"On {machine()}. Threads: {threads}. Versions: {', '.join(versions)}."


def parse_arguments() -> argparse.Namespace:
    known = ", ".join(CPU_WORKLOADS)
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {known}")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: every core")
    add("--peer", choices=PEERS, action="append", help="default: all; eager always runs")
    add("--rounds", type=int, default=ROUNDS, help="the turns that each contender gets")
    add("--memory", action="store_true", help="also measure the peak memory of tcc and eager")
    add("--tcc", type=Path, default=TCC)
    args = parser.parse_args()
    args.workloads, args.peer = args.workloads or list(CPU_WORKLOADS), args.peer or PEERS
    for name in args.workloads:
        if name not in CPU_WORKLOADS:
            parser.error(f"there is no workload '{name}'; the workloads are {known}")
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    if not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")
    needs_onnx = "onnxruntime" in args.peer and "infer" in map(mode_of, args.workloads)
    if needs_onnx and "none" in (installed("onnxruntime"), installed("onnxscript")):
        parser.error("install tools/requirements/onnx.txt, or choose other peers with --peer")
    return args


def main() -> int:
    args = parse_arguments()
    compiler, results = args.tcc.absolute(), []
    try:
        for name in args.workloads:
            print("timing", name, file=sys.stderr)
            results.append(race(name, compiler, args.peer, args.threads, args.rounds, args.memory))
    finally:
        if results:  # A failure or an interrupt does not lose the workloads before it.
            print(race_table(results), setting(compiler, args.threads), sep="\n\n")
    return 1 if any(result.faults for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
