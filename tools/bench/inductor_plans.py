#!/usr/bin/env python3
"""Sets tcc's plans of eleven models, forward and backward, beside Inductor's.

It needs no GPU, and prints a table of docs/performance.md.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, Self

from compile_time import gigabytes
from estimate import Report
from location import TCC
from tables import PAGE, publish, table


class Plan(NamedTuple):
    #: By generated kernels and copies.
    bytes_moved: float
    launches: int
    bytes_saved: float

    @classmethod
    def of(cls, report: Report) -> Self:
        moved = report["kernel_bytes"] + report["copy_bytes"]
        return cls(moved, report["launches"] + report["copies"], report["saved_bytes"])


#: Fixed reference values, from PyTorch 2.14. docs/performance.md has the method.
INDUCTOR = {
    "gpt2": Plan(11.93e9, 293, 3.27e9),
    "llama": Plan(7.90e9, 41, 1.41e9),
    "bert": Plan(9.91e9, 110, 2.19e9),
    "t5": Plan(5.08e9, 199, 1.14e9),
    "vit": Plan(6.26e9, 87, 1.54e9),
    "convnext": Plan(31.67e9, 523, 7.19e9),
    "resnet50": Plan(30.77e9, 506, 5.25e9),
    "gpt2_f32": Plan(2.98e9, 51, 0.89e9),
    "experts": Plan(3.91e9, 76, 0.95e9),
    "graph_scatter_add": Plan(4.51e9, 36, 0.64e9),
    "graph_index_add": Plan(4.51e9, 36, 0.64e9),
}


def plan_of(tcc: Path, name: str) -> Plan:
    from plan_models import export_case

    print(f"exporting and compiling {name}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        file, report = Path(folder, "model.pt2"), Path(folder, "report.json")
        flags = ["--mode=grad", "--arch=sm_90", f"--report={report}", *export_case(name, file)]
        subprocess.run([tcc, file, *flags], check=True)
        return Plan.of(json.loads(report.read_text()))


def comparison(plans: dict[str, Plan]) -> str:
    """tcc's figure is in bold where it is the larger, as far as the digits show."""
    rows = []
    for name, plan in plans.items():
        row = [f"`{name}`"]
        for ours, theirs, show in zip(
            plan, INDUCTOR[name], (gigabytes, "{:,}".format, gigabytes), strict=True
        ):
            loses = ours > theirs and show(ours) != show(theirs)
            row += [f"**{show(ours)}**" if loses else show(ours), show(theirs)]
        rows.append(row)
    figures = ("Moved", "Launches", "Saved")
    return table(["Model", *(name for f in figures for name in (f"{f}: tcc", "Inductor"))], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=INDUCTOR, action="append", help="default: all")
    parser.add_argument("--tcc", type=Path, default=TCC)
    parser.add_argument("--write", action="store_true", help=f"put the table in docs/{PAGE.name}")
    args = parser.parse_args()
    if args.write and args.model:
        parser.error("--write needs every model")
    if not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")
    plans = {name: plan_of(args.tcc, name) for name in args.model or INDUCTOR}
    publish({"inductor": comparison(plans)}, PAGE if args.write else None)


if __name__ == "__main__":
    main()
