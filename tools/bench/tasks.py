"""The command and the time limit of each kind of job."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from location import ROOT
from machine import Setup, environment_for
from pieces import Task
from schedule import Job

TESTS = ROOT / "test/e2e"
PYTEST_FOUND_NO_TESTS = 5
#: The limits on a GPU. They are guesses, several times what each job should take.
SELF_TEST_SECONDS, WORKLOAD_SECONDS, AUTOTUNE_SECONDS, TESTS_SECONDS = 180, 240, 480, 300
#: Each worker of a job imports PyTorch, and one file alone would not keep them busy.
FILES_IN_A_JOB, MOST_WORKERS = 8, 8
#: The GPT-2 example's tests that are too slow for the suite, but not for a GPU.
EXAMPLE_TESTS = {"gpt2 example: 100 steps": "124m", "gpt2 example: compute-sanitizer": "sanitizer"}
#: They use each part of a bundle: the examples, the compiler, the runtime and the Python package.
REHEARSED_TESTS = ("gpt2_bf16", "python_load", "float8_types")


def self_test_task(setup: Setup) -> Task:
    command = [setup.tcc, "doctor", "--test", f"--device={setup.device}", "-o"]
    return Task(
        "self-test",
        lambda folder: [*command, str(folder / "doctor.json")],
        SELF_TEST_SECONDS,
        environment_for(setup),
    )


def job_task(
    job: Job, setup: Setup, wrapper: list[str], lacks_ceilings: Callable[[], bool]
) -> Task:
    def command(folder: Path) -> list[str]:
        words = [*wrapper, sys.executable, str(Path(__file__).with_name("measure.py"))]
        words += [json.dumps(asdict(job)), json.dumps(asdict(setup)), str(folder)]
        words += ["--profile"] if job.is_quick and not wrapper else []
        return [*words, "--ceilings"] if lacks_ceilings() else words

    # A job that is cut short finds its kernels here next time. Each round has its own cache, since
    # the choice of an attention library is made while tracing.
    cache = ROOT / "build/bench/inductor" / "_".join(("tcc", *job.baselines))
    environment = environment_for(setup) | {"TORCHINDUCTOR_CACHE_DIR": str(cache)}
    seconds = AUTOTUNE_SECONDS if "max-autotune" in job.baselines else WORKLOAD_SECONDS
    return Task(job.name, command, seconds, environment)


def pytest_task(name: str, setup: Setup, arguments: Sequence[str], workers: int = 1) -> Task:
    command = [sys.executable, "-m", "pytest", *arguments, f"--tcc={setup.tcc}"]
    command += [f"--device={setup.device}", "-p", "no:cacheprovider"]
    # The log then names each test as it ends, and only failed tests leave their files.
    command += ["-v", "-o", "tmp_path_retention_policy=failed"]
    environment = environment_for(setup)
    if workers > 1:
        command += ["-p", "xdist.plugin", f"--numprocesses={workers}"]
        environment["OMP_NUM_THREADS"] = "1"
    return Task(
        name,
        lambda folder: [*command, f"--basetemp={folder / 'tests'}"],
        TESTS_SECONDS,
        environment,
        PYTEST_FOUND_NO_TESTS,
    )


def example_tasks(setup: Setup) -> list[Task]:
    chosen = [str(TESTS / "test_gpt2_bf16.py"), "-m", "slow", "--capture=no", "-k"]
    return [pytest_task(name, setup, [*chosen, word]) for name, word in EXAMPLE_TESTS.items()]


def suite_tasks(setup: Setup, selection: str | None, rehearsal: bool) -> list[Task]:
    workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    if selection:
        return [
            pytest_task(f"tests: -k {selection}", setup, [str(TESTS), "-k", selection], workers)
        ]
    names = sorted(path.stem.removeprefix("test_") for path in TESTS.glob("test_*.py"))
    groups = [names[at : at + FILES_IN_A_JOB] for at in range(0, len(names), FILES_IN_A_JOB)]
    return [
        pytest_task(
            f"tests: {', '.join(group)}",
            setup,
            [str(TESTS / f"test_{name}.py") for name in group],
            workers,
        )
        for group in ([list(REHEARSED_TESTS)] if rehearsal else groups)
    ]
