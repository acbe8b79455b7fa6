"""Turns results into text."""

import statistics

from results import Outcome, Record, Results
from roofline import Ceilings
from schedule import (
    BASELINES,
    FLOAT8,
    FLOAT8_TARGET,
    MEMORY_BOUND,
    MODES,
    PLAIN,
    ROOFLINE_TARGET,
    SPEED_UP_TARGETS,
    WORKLOAD_NAMES,
)
from tables import table, verdict

GRAPH = "+graph"
LEGEND = (
    "A cell has the median in ms, the interquartile range over the median, and the floor over the "
    "median.\nIt shows the faster of direct launches and one CUDA graph (g). The speed-up is "
    "over the best torch.compile mode."
)


def median(outcome: Outcome) -> float:
    return statistics.median(outcome.samples)


def spread(outcome: Outcome) -> float:
    low, middle, high = statistics.quantiles(outcome.samples, n=4)
    return (high - low) / middle


def cell(records: list[Record], contender: str, floor: float | None) -> str:
    outcomes = [
        (name, outcome)
        for record in records
        for name, outcome in record.contenders.items()
        if name.removesuffix(GRAPH) == contender
    ]
    if not outcomes:
        return ""
    # tcc runs in every job of a workload. Its first time stands, but so does any fault.
    deciding = [outcome for name, outcome in outcomes if name == contender]
    if any(outcome.wrong or outcome.failure for outcome in deciding):
        return "WRONG" if any(outcome.wrong for outcome in deciding) else "FAILED"
    timed = [(name, outcome) for name, outcome in outcomes if outcome.samples]
    if floor is None or not timed:
        if contender == "tcc" and any(record.status == "failed" for record in records):
            return "FAILED"  # The sanitizer objected, or the process crashed.
        return f"ok, error {deciding[0].error:.1e}"
    name, best = timed[0] if contender == "tcc" else min(timed, key=lambda pair: median(pair[1]))
    mark = "g" if name.endswith(GRAPH) else ""
    return f"{median(best):.4g}{mark} ±{spread(best):.0%} {floor / median(best):.0%}"


def speed_ups(records: list[Record]) -> dict[str, float]:
    """Over each torch.compile contender, from the samples that alternated with its own."""
    return {
        name: median(outcome) / median(record.contenders["tcc"])
        for record in records
        for name, outcome in record.contenders.items()
        if BASELINES.get(name.removesuffix(GRAPH))
        and outcome.samples
        and record.contenders["tcc"].samples
    }


def target(records: list[Record], floor: float, ratios: dict[str, float]) -> str:
    workload, mode = records[0].workload, records[0].mode
    if any(record.status == "failed" for record in records):
        return ""
    if mode == "train" and workload in SPEED_UP_TARGETS and ratios:
        wanted = SPEED_UP_TARGETS[workload]
        met = min(ratios.values()) >= wanted
        if met and not {f"compile{GRAPH}", f"max-autotune{GRAPH}"} <= ratios.keys():
            return f"{wanted}: not all modes timed"
        return f"{wanted}: {verdict(met)}"
    tcc = records[0].contenders["tcc"]
    plain = records[0].contenders.get(PLAIN)
    if plain and plain.samples and tcc.samples:
        ratio = median(plain) / median(tcc)
        if workload in FLOAT8:
            return (
                f"{ratio:.2f} times bfloat16, of {FLOAT8_TARGET}: {verdict(ratio >= FLOAT8_TARGET)}"
            )
        return f"each GPU at {ratio:.0%} of its speed alone"
    if workload in MEMORY_BOUND and tcc.samples:
        return f"{ROOFLINE_TARGET:.0%}: {verdict(floor / median(tcc) >= ROOFLINE_TARGET)}"
    return ""


def workload_table(records: list[Record], ceilings: Ceilings | None, full_size: bool) -> str:
    names = [
        n for n in ("tcc", PLAIN, *BASELINES) if any(n in record.contenders for record in records)
    ]
    rows = []
    for case in ((workload, mode) for workload in WORKLOAD_NAMES for mode in MODES):
        own = [record for record in records if (record.workload, record.mode) == case]
        if not own or own[0].floor is None:
            continue
        floor = own[0].floor.milliseconds(ceilings) if ceilings else None
        row = [" ".join(case), *(cell(own, name, floor) for name in names)]
        if floor is not None:
            ratios = speed_ups(own)
            row += [f"{floor:.4g}", f"{min(ratios.values()):.3f}" if ratios else ""]
            row.append(target(own, floor, ratios) if full_size else "")
        rows.append(row)
    if ceilings is None:
        return table(["Workload", *names], rows)
    return table(["Workload", *names, "Floor", "Speed-up", "Target"], rows) + f"\n\n{LEGEND}"


def remarks(name: str, record: Record) -> list[str]:
    lines = [f"{name}: {record.status}, {record.message}"] if record.message else []
    for contender, outcome in record.contenders.items():
        if outcome.failure:
            lines.append(f"{name}: {contender} FAILED, {outcome.failure}")
        if outcome.wrong:
            lines.append(f"{name}: {contender} is WRONG in {', '.join(outcome.wrong[:3])}")
    return lines


def summarize(results: Results) -> str:
    parts = [", ".join(f"{key} {value}" for key, value in results.setting.items())]
    if ceilings := results.ceilings:
        rates = (f"{t} {rate / 1e12:.0f} TFLOP/s" for t, rate in ceilings.flops_per_second.items())
        parts.append(
            f"Ceilings: copy {ceilings.bytes_per_second / 1e9:.0f} GB/s, {', '.join(rates)}"
        )
    else:
        parts.append("Results are checked, and nothing is timed.")
    if measured := [record for record in results.records.values() if record.contenders]:
        parts.append(workload_table(measured, ceilings, results.setting["size"] == "full"))
    lines = [line for pair in results.records.items() for line in remarks(*pair)]
    return "\n\n".join(filter(None, [*parts, "\n".join(lines)]))
