#!/usr/bin/env python3
"""Checks tcc against PyTorch. On a GPU, also times it beside eager and torch.compile.

With --results, a run on a GPU stops after --minutes, and the same command goes on from there.
Without a GPU, it rehearses in the simulator at small sizes, and times nothing.
See docs/performance.md.

Exit status: 0 if all passed, 1 if something failed, 3 if nothing failed and jobs are left.
"""

import argparse
import itertools
import math
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from location import ROOT, TCC
from machine import SANITIZERS, Setup, describe, sanitizer_command
from pieces import Task, run_piece
from results import EVIDENCE, RESULTS, Results, save
from schedule import (
    BASELINES,
    MODES,
    RANK_BEFORE_EXAMPLE,
    RANK_BEFORE_TESTS,
    WORKLOAD_NAMES,
    jobs_for,
    rehearsal_jobs,
)
from summary import summarize
from tasks import example_tasks, job_task, self_test_task, suite_tasks

MINUTES_IN_A_PIECE = 9
#: How many times as long a job may take in the simulator, or under a sanitizer.
SLOWNESS = 4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        help=f"default: the self-test, the tests, and {' '.join(WORKLOAD_NAMES)}",
    )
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
    add("--tune", action="store_true", help="run tcc tune on each workload first")
    add("--results", type=Path, metavar="FOLDER", help="keep them here, and go on from them")
    add("--minutes", type=float, help=f"default: {MINUTES_IN_A_PIECE} with --results on a GPU")
    add("--job-seconds", type=float, metavar="N", help="one time limit for every job")
    add("--jobs", type=int, default=1, metavar="N", help="prepare N at once, and time each alone")
    add("--retry", action="store_true", help="run again what failed")
    add("--list", action="store_true", help="print the jobs in order, and run nothing")
    add("--show", type=Path, metavar="FOLDER", help="print those results, and run nothing")
    add("--tcc", type=Path, default=TCC)
    args = parser.parse_args()
    if unknown := sorted(set(args.workloads) - set(WORKLOAD_NAMES)):
        parser.error(f"no workload is called {unknown[0]}; there are {', '.join(WORKLOAD_NAMES)}")
    limits = args.minutes, args.jobs, args.job_seconds
    if any(limit is not None and not limit > 0 for limit in limits):
        parser.error("--minutes, --jobs and --job-seconds must be more than 0")
    if args.sanitize and (args.contender or args.only == "tests" or args.k):
        parser.error("--sanitize runs only tcc, and only on workloads")
    if not args.show and not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")
    return args


def choose_setup(args: argparse.Namespace) -> Setup:
    import torch

    tcc = str(args.tcc.absolute())
    if not torch.cuda.is_available():
        if args.sanitize:
            sys.exit("error: --sanitize needs a GPU; the simulator makes such checks on every run")
        return Setup(tcc, small=args.size != "full", tunes=args.tune)
    arch, gpus = "sm_{}{}".format(*torch.cuda.get_device_capability()), torch.cuda.device_count()
    if args.sanitize:  # PyTorch keeps off the GPU, so that every kernel there is tcc's.
        return Setup(tcc, "cuda", "cpu", arch, args.size != "full", gpus)
    return Setup(tcc, "cuda", "cuda", arch, args.size == "small", gpus, args.tune)


def choose_tasks(args: argparse.Namespace, setup: Setup, results: Results) -> list[Task]:
    narrowed = args.workloads or args.mode or args.contender or args.sanitize
    everything = not (narrowed or args.only or args.k)
    rehearsal = everything and setup.device == "sim"
    baselines = args.contender or (BASELINES if setup.place == "cuda" else ["eager"])
    wrapper = sanitizer_command(args.sanitize) if args.sanitize else []
    jobs = jobs_for(
        args.workloads or WORKLOAD_NAMES, args.mode or MODES, () if wrapper else baselines
    )
    if rehearsal:
        jobs = rehearsal_jobs()
    elif args.only == "tests":
        jobs = []
    started = itertools.count()

    def measures_ceilings() -> bool:
        """Of the jobs that start together, only the first."""
        return next(started) % args.jobs == 0 and results.ceilings is None

    ranked: list[tuple[float, Task]] = [
        (job.rank, job_task(job, setup, wrapper, measures_ceilings)) for job in jobs
    ]
    if everything:
        ranked.append((-math.inf, self_test_task(setup)))
    if everything and not rehearsal:
        ranked += [(RANK_BEFORE_EXAMPLE, task) for task in example_tasks(setup)]
    if everything or args.only == "tests" or (args.k and not args.only):
        ranked += [(RANK_BEFORE_TESTS, task) for task in suite_tasks(setup, args.k, rehearsal)]
    if not ranked:
        sys.exit("error: those workloads have no such mode; models have train, kernels grad")
    slowness = 1 if setup.place == "cuda" else SLOWNESS
    return [
        replace(task, seconds_allowed=args.job_seconds or slowness * task.seconds_allowed)
        for _, task in sorted(ranked, key=lambda pair: pair[0])
    ]


def main() -> int:
    start = time.monotonic()
    args = parse_arguments()
    if args.show:
        print(summarize(Results.load(args.show / RESULTS if args.show.is_dir() else args.show)))
        return 0
    setup = choose_setup(args)
    setting, folder = describe(setup, args.sanitize), args.results or ROOT / "build/bench/results"
    results = Results.resume(folder / RESULTS, setting) if args.results else Results(setting)
    tasks = choose_tasks(args, setup, results)
    if args.list:
        print(*(task.name for task in tasks), sep="\n")
        return 0

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the running job ends too.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not args.results:
            (folder / EVIDENCE).unlink(missing_ok=True)
        for task in tasks if args.retry else ():
            if task.name in results.records and results.records[task.name].status == "failed":
                del results.records[task.name]
        save(results, folder / RESULTS)
    except OSError as error:
        sys.exit(f"error: cannot write to {folder}: {error.strerror}")
    in_pieces = args.results and setup.device == "cuda"
    minutes = args.minutes or (MINUTES_IN_A_PIECE if in_pieces else math.inf)
    left = run_piece(tasks, results, folder, start + 60 * minutes, args.jobs)

    print(f"\n{summarize(results)}\n")
    statuses = [results.records[task.name].status for task in tasks if task.name in results.records]
    counts = (f"{statuses.count(status)} {status}" for status in ("passed", "failed", "skipped"))
    print(f"{', '.join(counts)}, {left} left. See {RESULTS} and {EVIDENCE} in {folder}.")
    if left and args.results:
        print("Run the same command to go on.")
    return 1 if "failed" in statuses else 3 if left else 0


if __name__ == "__main__":
    sys.exit(main())
