#!/usr/bin/env python3
"""Compiles GPT-2 124M and Llama 2 7B, and holds the cost and the plans against their targets.

It needs no GPU, and prints the tables of docs/performance.md.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from location import ROOT, TCC
from tables import PAGE, publish, table, verdict

GIB = 2**30
MODELS = ("gpt2", "llama7b", "llama7b-x10")
BUDGET_GIB = {"gpt2": 41, "llama7b": 41, "llama7b-x10": 410}
VARIANTS = ("grad", "train", "budget")

#: The most that a total of the report may be in grad mode.
PLAN_TARGETS = {
    "gpt2": {"kernel_bytes": 9.5e9, "launches": 150, "saved_bytes": 3.3e9},
    "llama7b": {"kernel_bytes": 55e9, "launches": 400, "saved_bytes": 17.7e9},
}
MOST_RECOMPUTED = 0.27
#: With ten times the layers.
MOST_COST_GROWTH, MOST_KERNEL_GROWTH = 12, 1.1


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    #: Of the largest process: tcc itself, or a ptxas.
    peak_bytes: int


@dataclass(frozen=True)
class Compiled:
    cost: Cost
    report: dict[str, Any]


#: By model and variant. None stands for a compile that failed.
Compiles = dict[tuple[str, str], Compiled | None]


def flags_of(model: str, variant: str) -> list[str]:
    if variant == "budget":
        return ["--mode=train", f"--memory-budget={BUDGET_GIB[model]}GiB"]
    return [f"--mode={variant}"]


def label(model: str, variant: str) -> str:
    return f"`{model}` " + (f"train, {BUDGET_GIB[model]} GiB" if variant == "budget" else variant)


def export(name: str, path: Path) -> None:
    from workloads import export_without_weights

    partial = path.with_suffix(".partial.pt2")
    export_without_weights(name, partial)
    partial.rename(path)


def exported(name: str, folder: Path) -> Path:
    path = folder / f"{name}.pt2"
    recipes = [ROOT / "tools/bench/workloads.py", ROOT / "tools/requirements/test.txt"]
    if not path.exists() or any(r.stat().st_mtime > path.stat().st_mtime for r in recipes):
        print(f"exporting {path}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        # A child's peak memory starts from its parent's, so this process stays clear of PyTorch.
        process = multiprocessing.Process(target=export, args=(name, path))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"error: could not export {name}")
    return path


def cost_of(command: list[str]) -> Cost | None:
    start = time.monotonic()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    cost = Cost(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
    return None if status else cost


def compile_case(command: list[str], runs: int) -> Compiled | None:
    with tempfile.TemporaryDirectory() as folder:
        command = [*command, "-o", f"{folder}/model.o"]
        # The run that writes the report also warms the file cache, and is not timed.
        if not cost_of([*command, f"--report={folder}/report.json"]):
            return None
        report = json.loads(Path(folder, "report.json").read_text())
        costs = [cost for _ in range(runs) if (cost := cost_of(command))]
    if len(costs) < runs:
        return None
    totals = {key: value for key, value in report.items() if isinstance(value, int)}
    seconds = statistics.median(cost.seconds for cost in costs)
    cpu_seconds = statistics.median(cost.cpu_seconds for cost in costs)
    return Compiled(Cost(seconds, cpu_seconds, max(cost.peak_bytes for cost in costs)), totals)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def by_case(compiles: Compiles, columns: dict[str, Callable[[Compiled], object]]) -> str:
    rows = [
        [label(*case), *(column(compiled) if compiled else "failed" for column in columns.values())]
        for case, compiled in compiles.items()
    ]
    return table(["Case", *columns], rows)


def cost_table(compiles: Compiles) -> str:
    return by_case(
        compiles,
        {
            "Wall time": lambda c: f"{c.cost.seconds:.1f} s",
            "CPU time": lambda c: f"{c.cost.cpu_seconds:.1f} s",
            "Peak memory": lambda c: f"{c.cost.peak_bytes / 1e6:,.0f} MB",
            "Distinct kernels": lambda c: c.report["distinct_kernels"],
            "Spilled bytes": lambda c: c.report["spill_bytes"],
        },
    )


def plan_table(compiles: Compiles) -> str:
    return by_case(
        compiles,
        {
            "`kernel_bytes`": lambda c: gigabytes(c.report["kernel_bytes"]),
            "`launches`": lambda c: f"{c.report['launches']:,}",
            "`library_calls`": lambda c: f"{c.report['library_calls']:,}",
            "`saved_bytes`": lambda c: gigabytes(c.report["saved_bytes"]),
            "`matmul_flops`": lambda c: f"{c.report['matmul_flops'] / 1e12:,.1f} T",
            "`peak_bytes`": lambda c: f"{c.report['peak_bytes'] / GIB:.1f} GiB",
        },
    )


def target_rows(compiles: Compiles) -> list[list[str]]:
    rows = []

    def add(name: str, value: float | None, most: float, show: Callable[[float], str]) -> None:
        met = value is not None and value <= most
        shown = "failed" if value is None else show(value)
        rows.append([name, show(most), shown, verdict(met)])

    def ratio(
        a: tuple[str, str], b: tuple[str, str], of: Callable[[Compiled], float]
    ) -> float | None:
        over, under = compiles[a], compiles[b]
        return of(over) / of(under) if over and under else None

    for model, targets in PLAN_TARGETS.items():
        for key, most in targets.items() if (model, "grad") in compiles else ():
            compiled, show = compiles[model, "grad"], str if key == "launches" else gigabytes
            value = compiled.report[key] if compiled else None
            add(f"{label(model, 'grad')}: `{key}`", value, most, show)

    budget, free = ("llama7b", "budget"), ("llama7b", "train")
    if {budget, free} <= compiles.keys():
        flops = ratio(budget, free, lambda c: c.report["matmul_flops"])
        name = f"{label(*budget)}: more `matmul_flops`"
        add(name, flops and flops - 1, MOST_RECOMPUTED, "{:.1%}".format)

    growths: dict[str, tuple[Callable[[Compiled], float], float]] = {
        "compile time": (lambda c: c.cost.seconds, MOST_COST_GROWTH),
        "compile memory": (lambda c: c.cost.peak_bytes, MOST_COST_GROWTH),
        "distinct kernels": (lambda c: c.report["distinct_kernels"], MOST_KERNEL_GROWTH),
    }
    for variant in VARIANTS:
        deep, plain = ("llama7b-x10", variant), ("llama7b", variant)
        for name, (of, most) in growths.items() if {deep, plain} <= compiles.keys() else ():
            name = f"{label(*deep)}: {name}, over that of `llama7b`"
            add(name, ratio(deep, plain, of), most, "{:.2f}".format)

    spills = [compiled.report["spill_bytes"] for compiled in compiles.values() if compiled]
    add("Spilled bytes, in all that compiled", sum(spills) if spills else None, 0, str)
    return rows


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else 'unknown CPU'})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, action="append", help="default: all")
    parser.add_argument("--variant", choices=VARIANTS, action="append", help="default: all")
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--runs", type=int, default=3, help="the times are their medians")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/bench", help="for .pt2 files")
    parser.add_argument("--tcc", type=Path, default=TCC)
    parser.add_argument("--write", action="store_true", help=f"put the tables in docs/{PAGE.name}")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if args.write and (args.model or args.variant):
        parser.error("--write needs every model and variant")
    if not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")

    # Smallest first: reading a large report raises the peak memory of every later child.
    files = {name: exported(name, args.folder) for name in MODELS if name in (args.model or MODELS)}
    compiles: Compiles = {}
    for model, file in files.items():
        for variant in args.variant or VARIANTS:
            flags = [*flags_of(model, variant), f"--arch={args.arch}"]
            print("compiling", model, *flags, file=sys.stderr)
            compiled = compile_case([str(args.tcc), str(file), *flags], args.runs)
            print(f"  {compiled.cost.seconds:.1f} s" if compiled else "  failed", file=sys.stderr)
            compiles[model, variant] = compiled

    runs = f"the median of {args.runs} runs" if args.runs > 1 else "one run"
    method = f"For {args.arch}, on {machine()}. A time is {runs}."
    sections = {
        "targets": table(["Figure", "At most", "tcc", ""], target_rows(compiles)),
        "plans": plan_table(compiles),
        "cost": f"{cost_table(compiles)}\n\n{method}",
    }
    publish(sections, PAGE if args.write else None)
    return 0 if all(compiles.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
