#!/usr/bin/env python3
"""Compiles training steps in float8 and for many GPUs, and estimates their speed from the plans.

It needs no GPU, and prints the tables of docs/performance.md.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compile_time import GIB, exported, gigabytes
from estimate import Report, step_seconds
from location import ROOT, TCC
from tables import PAGE, publish, table

RECIPES = ("tensorwise", "rowwise", "delayed")
RANKS = (8, 64)

Compile = Callable[..., Report]


def report_of(tcc: Path, folder: Path, model: str, *flags: str) -> Report:
    print("compiling", model, *flags, file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "report.json")
        command = [str(tcc), str(exported(model, folder)), "--mode=train", "--arch=sm_90", *flags]
        subprocess.run([*command, "-o", f"{scratch}/model.o", f"--report={path}"], check=True)
        report: Report = json.loads(path.read_text())
    return report


def float8_table(compile_: Compile) -> str:
    plain = compile_("llama7b")
    reports = {"bfloat16": plain} | {f"`{r}`": compile_("llama7b", f"--fp8={r}") for r in RECIPES}
    reports["`delayed`, cold start"] = compile_("llama7b", "--fp8=delayed", "--fp8-cold-start")
    totals = ["`fp8_matmuls`", "`kernel_bytes`", "`launches`", "`peak_bytes`", "`spill_bytes`"]
    rows = [
        [
            name,
            report["fp8_matmuls"],
            gigabytes(report["kernel_bytes"]),
            f"{report['launches']:,}",
            f"{report['peak_bytes'] / GIB:.1f} GiB",
            report["spill_bytes"],
            f"{step_seconds(plain) / step_seconds(report):.2f}",
        ]
        for name, report in reports.items()
    ]
    return table(["Recipe", *totals, "Estimated speed-up"], rows)


def scaling_table(compile_: Compile) -> str:
    rows = []
    for model in ("gpt2", "llama7b"):
        alone = step_seconds(compile_(model))
        for flag in ("--data-parallel", "--shard-optimizer"):
            for ranks in RANKS:
                report = compile_(model, flag, f"--min-ranks={ranks}")
                rows.append(
                    [
                        f"`{model}` `{flag}`",
                        ranks,
                        report["collectives"],
                        gigabytes(report["collective_bytes"]),
                        f"{report['peak_bytes'] / GIB:.1f} GiB",
                        f"{ranks * alone / step_seconds(report, ranks):.1f}",
                    ]
                )
    totals = ["`collectives`", "`collective_bytes`", "`peak_bytes`"]
    return table(["Case", "GPUs", *totals, "Estimated speed-up"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/bench", help="for .pt2 files")
    parser.add_argument("--tcc", type=Path, default=TCC)
    parser.add_argument("--write", action="store_true", help=f"put the tables in docs/{PAGE.name}")
    args = parser.parse_args()
    if not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")
    compile_ = partial(report_of, args.tcc, args.folder)
    sections = {"float8": float8_table(compile_), "scaling": scaling_table(compile_)}
    publish(sections, PAGE if args.write else None)


if __name__ == "__main__":
    main()
