#!/usr/bin/env python3
"""Runs workloads in the simulator, and holds its counts against their targets.

It needs no GPU, and prints the tables of docs/performance.md. None of its figures is a time.
"""

import argparse
import ctypes
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from compiled_model import CompiledModel
from contenders import compile_library, output_gradient
from location import TCC, simulator_for
from tables import PAGE, publish, table, verdict
from workloads import WORKLOADS, Workload, attention_of, gpt2_of, llama_layers_of

ARCH = "sm_90"
COUNTERS = (
    "mma_instructions",
    "sectors",
    "sector_bytes_used",
    "block_sectors",
    "block_sector_bytes_used",
    "bank_conflicts",
    "loop_bank_conflicts",
)
MEASURE_LAUNCHES, MEASURE_TRANSACTIONS = 1, 4
SECTOR_BYTES = 32

LENGTH, HEAD_SIZES, MOST_CAUSAL_SHARE = 2048, (64, 128), 0.56
TARGETED_KINDS, LEAST_SECTOR_USE = ("attention", "loop", "pack", "row"), 0.9
#: A kernel that touches fewer sectors than this in a launch mostly moves scalars.
LARGE_SECTORS = 2048

#: The models keep their widths, which decide how kernels are laid out, and have few tokens.
SAMPLES: dict[str, tuple[str, Callable[[], Workload]]] = {
    "gpt2": ("train", partial(gpt2_of, 2, 256, "train", n_layer=1, vocab_size=1001)),
    "llama_layers": ("grad", partial(llama_layers_of, 1, 1, 256, "grad")),
    **{
        name: ("grad", partial(WORKLOADS[name], True, "grad"))
        for name in ("layer_norm", "rms_norm", "softmax", "cross_entropy")
    },
}


@dataclass
class Kernel:
    name: str
    kind: str
    #: Over all its launches, whose number is under "launches".
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def is_large(self) -> bool:
        return self.counts["block_sectors"] >= LARGE_SECTORS * self.counts["launches"]


def count(tcc: Path, workload: Workload, mode: str, transactions: bool) -> list[Kernel]:
    """The generated kernels of one call of each entry point."""
    arch = os.environ.get("TCC_SIM_ARCH", "sm_80")
    simulator = ctypes.CDLL(simulator_for(tcc))
    simulator.tcc_sim_launch_name.restype = ctypes.c_char_p
    with tempfile.TemporaryDirectory() as folder:
        file = compile_library(tcc, workload, mode, arch, Path(folder))
        report = json.loads(file.with_suffix(".json").read_text())
        kernels = {k["kernel"]: Kernel(k["kernel"], k["kind"]) for k in report["kernels"]}
        with CompiledModel(file.with_suffix(".so"), file, "sim") as model:
            gradient = output_gradient(workload, "cpu") if mode == "grad" else torch.ones(())
            model.upload(workload.inputs, gradient)
            simulator.tcc_sim_measure(MEASURE_LAUNCHES | MEASURE_TRANSACTIONS * transactions)
            simulator.tcc_sim_reset_counters()
            model()
            model.api("model_check", model.model, None)
            for index in map(ctypes.c_size_t, range(simulator.tcc_sim_launch_count())):
                name, value = simulator.tcc_sim_launch_name(index).decode(), ctypes.c_uint64()
                if name.startswith(("cublas", "cudnn")):
                    continue
                kernels[name].counts["launches"] += 1
                for key in COUNTERS if transactions else COUNTERS[:1]:
                    if not simulator.tcc_sim_launch_counter(
                        index, key.encode(), ctypes.byref(value)
                    ):
                        sys.exit(f"error: the simulator has no counter called {key}")
                    kernels[name].counts[key] += value.value
    return list(kernels.values())


def total(kernels: Iterable[Kernel]) -> Counter[str]:
    return sum((kernel.counts for kernel in kernels), Counter())


def attention_table(tcc: Path) -> str:
    rows = []
    for size in HEAD_SIZES:
        for mode, label in (("infer", "forward"), ("grad", "forward and backward")):
            print(f"counting attention, head size {size}, {label}", file=sys.stderr)
            workloads = (attention_of((1, 1, LENGTH, size), causal) for causal in (False, True))
            dense, causal = (total(count(tcc, w, mode, False))[COUNTERS[0]] for w in workloads)
            share = f"{causal / dense:.1%}" if dense else ""
            met = 0 < causal <= MOST_CAUSAL_SHARE * dense
            rows.append([size, label, f"{dense:,}", f"{causal:,}", share, verdict(met)])
    target = f"At most {MOST_CAUSAL_SHARE:.0%}"
    return table(["Head size", "Passes", "Dense", "Causal", "Share", target], rows)


def sector_use(counts: Counter[str], scope: str = "block_") -> float:
    sectors = counts[f"{scope}sectors"]
    return counts[f"{scope}sector_bytes_used"] / (SECTOR_BYTES * sectors) if sectors else 1


COLUMNS = ("Use by warp", "Use by block", "Bank conflicts", "In loops")


def columns(counts: Counter[str]) -> list[str]:
    uses = [f"{sector_use(counts, scope):.1%}" for scope in ("", "block_")]
    return [*uses, f"{counts['bank_conflicts']:,}", f"{counts['loop_bank_conflicts']:,}"]


def memory_table(kernels: list[Kernel]) -> str:
    rows = []
    for kind in sorted({kernel.kind for kernel in kernels}):
        own = [kernel for kernel in kernels if kernel.kind == kind]
        counts = total(own)
        lowest = min((sector_use(kernel.counts) for kernel in own if kernel.is_large), default=None)
        met = min(sector_use(counts), lowest or 1) >= LEAST_SECTOR_USE
        met &= not counts["loop_bank_conflicts"]
        row = [f"`{kind}`", len(own), *columns(counts), f"{lowest:.1%}" if lowest else ""]
        rows.append([*row, verdict(met) if kind in TARGETED_KINDS else ""])
    return table(["Kind", "Kernels", *COLUMNS, "Lowest use", "Target"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["attention", "memory"], help="default: both tables")
    parser.add_argument("--kernels", action="store_true", help="also print a row for each kernel")
    parser.add_argument("--tcc", type=Path, default=TCC)
    parser.add_argument("--write", action="store_true", help=f"put the tables in docs/{PAGE.name}")
    args = parser.parse_args()
    if not args.tcc.is_file():
        parser.error(f"there is no {args.tcc}; build it with tools/dev build, or give --tcc")
    tcc = args.tcc.absolute()
    os.environ.update(TCC_SIM_ARCH=ARCH, TCC_SIM_LIBRARY=simulator_for(tcc))
    torch.manual_seed(0)

    sections = {}
    if args.only != "memory":
        sections["attention"] = attention_table(tcc)
    if args.only != "attention":
        kernels, rows = [], []
        for name, (mode, make) in SAMPLES.items():
            print(f"counting {name} {mode}", file=sys.stderr)
            own = count(tcc, make(), mode, True)
            kernels += own
            rows += [[name, k.name, k.counts["sectors"], *columns(k.counts)] for k in own]
        if args.kernels:
            print(table(["Workload", "Kernel", "Sectors", *COLUMNS], rows), end="\n\n")
        sections["memory"] = memory_table(kernels)
    publish(sections, PAGE if args.write else None)


if __name__ == "__main__":
    main()
