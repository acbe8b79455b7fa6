#!/usr/bin/env python3
"""Times prefill and decoding at batch 1, beside llama.cpp, Transformers and torch.compile."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch
from compile_time import machine
from location import ROOT, TCC, simulator_for
from machine import installed
from text_lineup import Lineup
from text_llama_cpp import find_llama_cpp
from text_models import RANDOM, SMOL, floor_bytes
from text_results import Race, Result
from text_rounding import with_rounded_weights
from text_tcc import Tcc
from text_turns import Clock, Contender, Generator, Task, error_in

BITS, PHASES = (16, 8, 4), ("prefill", "decode")
CONTENDERS = ("tcc", "llama.cpp", "transformers", "compile")
DEFAULTS = {
    "cpu": {"model": SMOL, "context": 1024, "tokens": 128, "prompts": [128, 512]},
    "cuda": {"model": "llama7b", "context": 4096, "tokens": 64, "prompts": [512, 2048]},
    "sim": {"model": "tiny", "context": 32, "tokens": 2, "prompts": [8]},
}
DEFAULT_CONTENDERS = {
    "cpu": ["tcc", "llama.cpp", "transformers"],
    "cuda": ["tcc", "transformers", "compile"],
    "sim": ["tcc"],
}
#: Relative, in the logits. Transformers' own bfloat16 has about 0.03 after 30 layers.
MOST_ERROR = 0.15


def tasks_of(args: argparse.Namespace) -> list[Task]:
    prefills = [Task(prompt) for prompt in args.prompts if "prefill" in args.phases]
    return prefills + [Task(depth, args.tokens) for depth in args.depths if "decode" in args.phases]


@contextmanager
def noting_faults(result: Result) -> Iterator[None]:
    """One contender's failure must not lose the others' times."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        result.fault = str(error).strip().partition("\n")[0] or type(error).__name__


def check(result: Result, generator: Generator, tasks: Sequence[Task], lineup: Lineup) -> None:
    reference = lineup.reference
    if isinstance(generator, Tcc) and result.bits < 16 and not lineup.source.is_random:
        reference = with_rounded_weights(reference, generator.quantized_weights())
    for task in tasks:
        error = result.errors[task.name] = error_in(generator, task, reference)
        if not error <= MOST_ERROR:
            result.fault = f"wrong logits in '{task.name}': a relative error of {error:.3g}"


def start_all(lineup: Lineup, race: Race) -> list[tuple[Result, Contender]]:
    """Adds each contender to the race, and returns those to time."""
    started = []
    for result, start in lineup.entrants():
        race.results.append(result)
        began = time.perf_counter()
        with noting_faults(result):
            contender = start()
            if isinstance(contender, Generator):
                result.weight_bytes = contender.weight_bytes
                check(result, contender, tasks_of(lineup.args), lineup)
            if not result.fault or lineup.args.time_wrong:
                started.append((result, contender))
        seconds = time.perf_counter() - began
        print(f"{result.name}: {result.fault or 'ready'} ({seconds:.0f} s)", file=sys.stderr)
    return started


def take_turns(started: Sequence[tuple[Result, Contender]], lineup: Lineup, race: Race) -> None:
    clock = Clock(lineup.place)
    race.bandwidth = clock.bandwidth()
    for task in tasks_of(lineup.args):
        print("timing:", task.name, file=sys.stderr)
        for result, contender in lineup.args.rounds * list(started):
            clock.rest()
            with noting_faults(result):
                rate = task.tokens / contender.seconds(task, clock)
                result.samples.setdefault(task.name, []).append(rate)
                result.weight_bytes = contender.weight_bytes
        if task.generated:
            for result, _ in started:
                floor = floor_bytes(lineup.model, result.bits, task.mean_live_rows)
                result.floor_bytes[task.name] = floor
    if lineup.place == "cpu":  # A busy moment would lower the floor, and flatter everyone.
        race.bandwidth = max(race.bandwidth, clock.bandwidth())


def setting(lineup: Lineup) -> str:
    args, where = lineup.args, "the simulator"
    if args.device == "cuda":
        where = torch.cuda.get_device_name()
    elif args.device == "cpu":
        where = f"{machine()}. Threads: {args.threads}"
    versions = [subprocess.check_output([args.tcc, "--version"], text=True).partition("\n")[0]]
    versions += [f"{package} {installed(package)}" for package in ("torch", "transformers")]
    return (
        f"{lineup.source.stem} with a cache of {args.context:,}, decoding {args.tokens} tokens,"
        f" on {where}. Versions: {', '.join(versions)}."
    )


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("it must be at least 1")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=DEFAULTS, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--model", help=f"a name or folder, or with random weights: {', '.join(RANDOM)}")
    add("--layers", type=count, help="shortens a model with random weights")
    add("--context", type=count, help="the tokens that the cache holds")
    add("--bits", type=int, choices=BITS, nargs="+", default=BITS)
    add("--contenders", choices=CONTENDERS, nargs="+")
    add("--phases", choices=PHASES, nargs="+", default=PHASES)
    add("--prompts", type=count, nargs="+", metavar="N", help="the lengths to prefill")
    add("--depths", type=count, nargs="+", metavar="N", help="the lengths to decode from")
    add("--tokens", type=count, help="how many to decode")
    add("--rounds", type=count, default=5, help="the turns that each contender gets")
    add("--threads", type=count, default=len(os.sched_getaffinity(0)), help="default: every core")
    add("--time-wrong", action="store_true", help="also time a contender whose logits are wrong")
    add("--profile", action="store_true", help="print the time of each kind of tcc's steps")
    add("--json", type=Path, metavar="FILE", help="also write every sample there")
    add("--folder", type=Path, default=ROOT / "build/bench/text", help="keeps files between runs")
    add("--llama-cpp", type=Path, metavar="FOLDER", help="has llama-bench; default: on PATH")
    add("--tcc", type=Path, default=TCC)
    add("--tcc-flags", type=shlex.split, default=[], help="as in --tcc-flags='--exact-rounding'")
    device = parser.parse_known_args(words)[0].device
    parser.set_defaults(**DEFAULTS[device], contenders=DEFAULT_CONTENDERS[device])
    args = parser.parse_args(words)

    args.tcc, args.folder = args.tcc.absolute(), args.folder.absolute()
    args.bits = sorted(set(args.bits), reverse=True)
    nearly_full = [] if device == "cpu" else [max(args.context - args.tokens - 1, 1)]
    args.depths = args.depths or [1, *nearly_full]
    if any(task.prompt + task.generated > args.context for task in tasks_of(args)):
        parser.error(f"a prompt, or a depth plus --tokens, exceeds the --context of {args.context}")
    if args.layers and args.model not in RANDOM:
        parser.error("--layers is only for a model with random weights")
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; use --device=cpu or --device=sim")
    if device != "cpu" and "llama.cpp" in args.contenders:
        parser.error("llama.cpp races only with --device=cpu")
    if not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")
    given, args.llama_cpp = args.llama_cpp, find_llama_cpp(args.llama_cpp)
    if given and not args.llama_cpp:
        parser.error(f"{given} does not have both llama-bench and llama-quantize")
    return args


def main(words: Sequence[str] | None = None) -> int:
    args = parse_arguments(words)
    torch.set_num_threads(args.threads)
    if args.device == "sim":
        os.environ["TCC_SIM_LIBRARY"] = simulator_for(args.tcc)
    lineup = Lineup(args)
    lacks_llama_cpp = "llama.cpp" in args.contenders and not args.llama_cpp
    skipped = {"llama.cpp": "no llama-bench on PATH"} if lacks_llama_cpp else {}
    race = Race(args.device, setting(lineup), [], skipped)
    started = start_all(lineup, race)
    if started and args.device != "sim":
        take_turns(started, lineup, race)
    print(race, flush=True)
    if args.json:
        args.json.write_text(json.dumps(asdict(race), indent=1) + "\n")
    for result, contender in started:
        if args.profile and isinstance(contender, Tcc):
            for task in tasks_of(args):
                print(f"\n{result.name}. {task.name}:\n\n{contender.profile(task)}", flush=True)
    return 1 if any(result.fault for result in race.results) else 0


if __name__ == "__main__":
    sys.exit(main())
