"""Compares tcc with eager PyTorch on the samples of its OpInfo database.

It fails if a sample is wrong or crashes. A second run goes on where the first stopped, until tcc
changes. Exported files are kept, so that only the first run pays for them.
"""

import argparse
import functools
import gc
import hashlib
import logging
import multiprocessing
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import torch
from harness import ROOT, Tcc

from .judge import CRASHED, REFUSED, RIGHT, WRONG, Judge, fails, passes
from .manual import manual, missing_core_overloads, tally
from .store import DTYPES, Store, database


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tools/dev conformance", description=__doc__)
    add = parser.add_argument
    add("entries", nargs="*", metavar="GLOB", help="such as 'nn.functional.*' (default: all)")
    add("--dtype", action="append", choices=DTYPES, help="may be repeated (default: all)")
    add("--decomposed", action="store_true", help="export with run_decompositions()")
    add("--skip-passing", action="store_true", help="keep the passes of an earlier tcc too")
    add("--missing", action="store_true", help="only rank the operators that tcc lacks")
    add(
        "--write-manual", action="store_true", help="only write docs/operators.md from the verdicts"
    )
    add("-v", "--verbose", action="store_true", help="describe every sample that is not right")
    add("-j", "--jobs", type=int, default=1, help="processes (default: 1)")
    add("--tcc", type=Path, default=ROOT / "build/bin/tcc")
    add("--device", choices=["auto", "cuda", "sim"], default="sim")
    add("--cache", type=Path, help="default: ~/.cache/tcc/conformance")
    return parser, parser.parse_args()


def fingerprint(tcc):
    digest = hashlib.sha256(tcc.device.encode())
    for path in [tcc.path, *tcc.path.parents[1].glob("lib/libtcc_sim.so")]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def rank_missing(tcc, store, cases):
    blocked = defaultdict(set)
    for case in cases:
        for target in Judge(tcc).missing(replace(case)):
            blocked[target].add(case.entry)
    for target, entries in sorted(blocked.items(), key=lambda item: (-len(item[1]), item[0])):
        print(f"{len(entries):3} {target}: {' '.join(sorted(entries))}")
    print("\nCore ATen overloads without a definition:", *missing_core_overloads(tcc, store))


def show(case, verdicts, verbose):
    if verdicts:
        print(f"{case.entry} {case.dtype}: {tally(verdicts)}", flush=True)
    for v in verdicts:
        if v["outcome"] in (WRONG, CRASHED) or (verbose and v["outcome"] != RIGHT):
            print(f"  {v['outcome']} #{v['sample']} ({v['arguments'][:200]}): {v['detail'][:400]}")
    reasons = [v["detail"] for v in verdicts if v["outcome"] == REFUSED]
    if reasons and not verbose:
        print(f"  {reasons[0][:200]}")


def settle(tcc, current, skip_passing, case):
    """The case's verdicts, from the last sweep if those still hold."""
    record = case.recorded() or {"tcc": None, "verdicts": []}
    if record["tcc"] == current or (skip_passing and passes(record["verdicts"])):
        return record["verdicts"]
    verdicts = Judge(tcc).verdicts(replace(case))  # The copy takes the loaded samples with it.
    case.record(verdicts, current)
    return verdicts


def sweep(tcc, cases, options):
    if not all(case.is_exported() for case in cases):
        database()  # Once for all the workers.
    gc.freeze()
    results = defaultdict(list)
    work = functools.partial(settle, tcc, fingerprint(tcc), options.skip_passing)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        for case, verdicts in zip(cases, pool.map(work, cases), strict=True):
            show(case, verdicts, options.verbose)
            results[case.dtype].append(verdicts)
    for dtype, entries in results.items():
        print(
            f"== {dtype}: {sum(map(passes, entries))} of {len(entries)} entries pass and "
            f"{sum(map(fails, entries))} fail; samples: {tally(v for e in entries for v in e)}"
        )
    return any(fails(verdicts) for entries in results.values() for verdicts in entries)


def main():
    parser, options = parse_arguments()
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    tcc, store = Tcc(options.tcc.absolute(), options.device), Store(options.cache)
    if not tcc.path.is_file():
        parser.error(f"there is no compiler at {tcc.path}")
    if options.write_manual:
        (ROOT / "docs/operators.md").write_text(manual(tcc, store))
        return 0
    names, patterns = store.entries(), options.entries or ["*"]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"no entry matches '{pattern}'")
    cases = [
        store.case(name, dtype, options.decomposed)
        for dtype in options.dtype or DTYPES
        for name in names
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    ]
    if options.missing:
        return rank_missing(tcc, store, cases)
    return int(sweep(tcc, cases, options))


sys.exit(main())
