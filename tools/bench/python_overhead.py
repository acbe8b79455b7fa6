#!/usr/bin/env python3
"""Measures the CPU time that `tcc.load` adds to a step of a model with GPT-2's 148 parameters.

It needs no GPU, and prints a table of docs/performance.md.
"""

import argparse
import ctypes
import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from compile_time import machine
from contenders import compile_library
from location import TCC
from tables import PAGE, publish, table, verdict
from workloads import gpt2_of

MOST_MILLISECONDS = 1.5
BLOCK_ALIGNMENT = 512
SAMPLES, STEPS_IN_A_SAMPLE = 101, 10
STEPS = {"train": "A call", "grad": "A call, `backward()` and dropping the gradients"}


@contextmanager
def without_device_work(module: Any) -> Iterator[None]:
    """A loaded module then binds its tensors where they lie, as on a GPU, and queues nothing.

    A block of one size comes back at one address, as from CUDA's caching allocator.
    """

    def nothing(*arguments: object) -> int:
        return 0  # A Mock would take time to record each call.

    @functools.cache
    def block(size: int) -> torch.Tensor:
        padded = torch.empty(size + BLOCK_ALIGNMENT, dtype=torch.uint8)
        return padded[-padded.data_ptr() % BLOCK_ALIGNMENT :][:size]

    instance = module._caller.instance
    with (
        mock.patch.multiple(instance, simulated=False, stream=ctypes.c_void_p, block=block),
        mock.patch.object(instance.program.library, "tcc_model_call", nothing),
        mock.patch.object(torch.cuda, "is_current_stream_capturing", nothing),
    ):
        yield


def milliseconds_of(step: Callable[[], object]) -> list[float]:
    def sample() -> float:
        start = time.process_time()
        for _ in range(STEPS_IN_A_SAMPLE):
            step()
        return 1e3 * (time.process_time() - start) / STEPS_IN_A_SAMPLE

    sample()
    return [sample() for _ in range(SAMPLES)]


def overhead(compiler: Path, mode: str) -> list[object]:
    import tcc

    # The tensors are narrow, since only their number matters here.
    workload = gpt2_of(1, 8, mode, n_embd=16, n_head=1, vocab_size=32, n_positions=8)
    with tempfile.TemporaryDirectory() as folder:
        file = compile_library(compiler, workload, mode, "sm_90", Path(folder))
        module = tcc.load(file.with_suffix(".so"), device="sim")
    parameters = list(module.parameters())

    def step() -> None:
        loss = module(**workload.inputs)
        if mode == "grad":
            loss.backward()
            for parameter in parameters:
                parameter.grad = None

    with without_device_work(module):
        samples = milliseconds_of(step)
    median = statistics.median(samples)
    times = (f"{spent:.2f} ms" for spent in (min(samples), median))
    return [f"`{mode}`", STEPS[mode], len(parameters), *times, verdict(median <= MOST_MILLISECONDS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tcc", type=Path, default=TCC)
    parser.add_argument("--write", action="store_true", help=f"put the table in docs/{PAGE.name}")
    args = parser.parse_args()
    if not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")
    os.environ["TCC_COMPILER"] = str(args.tcc)
    header = [
        "Mode",
        "A step is",
        "Parameters",
        "Best",
        "Median",
        f"Median at most {MOST_MILLISECONDS} ms",
    ]
    rows = table(header, [overhead(args.tcc, mode) for mode in STEPS])
    method = f"On {machine()}. In CPU time, of {SAMPLES} means of {STEPS_IN_A_SAMPLE} steps."
    publish({"overhead": f"{rows}\n\n{method}"}, PAGE if args.write else None)


if __name__ == "__main__":
    main()
