"""Estimates the time of a plan on H100s from its report. None of its rates has been measured."""

from typing import Any

Report = dict[str, Any]

#: Shares of the H100 SXM's data sheet: 3.35 TB/s, and 989 and 1,979 dense TFLOP/s.
BYTES_PER_SECOND = 0.9 * 3.35e12
FLOPS_PER_SECOND, FLOAT8_FLOPS_PER_SECOND = 0.7 * 989e12, 0.7 * 1979e12
ATTENTION_FLOPS_PER_SECOND = 0.35 * 989e12
#: 132 multiprocessors issue 128 instructions a cycle each, at 1.75 GHz.
INSTRUCTIONS_PER_SECOND = 132 * 128 * 1.75e9
LAUNCH_SECONDS = 3e-6

GPUS_IN_A_MACHINE = 8
#: NVLink carries 450 GB/s each way. Between machines, eight ports of 400 Gb/s carry 400 GB/s.
RING_BYTES_PER_SECOND_WITHIN, RING_BYTES_PER_SECOND_BETWEEN = 0.8 * 450e9, 0.8 * 400e9
HOP_SECONDS = 2e-6


def collective_seconds(step: Report, ranks: int) -> float:
    """A ring passes each rank's share to every other, and an all-reduce does that twice."""
    within = ranks <= GPUS_IN_A_MACHINE
    rate = RING_BYTES_PER_SECOND_WITHIN if within else RING_BYTES_PER_SECOND_BETWEEN
    hops = (ranks - 1) * (2 if step["op"] == "all_reduce" else 1)
    return float(hops * (HOP_SECONDS + step["bytes"] / ranks / rate))


def work_seconds(step: Report) -> float:
    rate = FLOAT8_FLOPS_PER_SECOND if step.get("dtype", "").startswith("f8") else FLOPS_PER_SECOND
    computing = step.get("flops", 0) / (
        ATTENTION_FLOPS_PER_SECOND if step["kind"] == "attention" else rate
    )
    moving = step["bytes"] / BYTES_PER_SECOND
    issuing = step.get("instructions", 0) / INSTRUCTIONS_PER_SECOND
    # With few threads, a multiprocessor's arithmetic no longer hides behind its loads.
    exposed = (1 - step.get("occupancy", 1)) * min(moving, issuing)
    return LAUNCH_SECONDS + float(max(computing, moving, issuing) + exposed)


def step_seconds(report: Report, ranks: int = 1) -> float:
    """Plays the steps on two streams, which do not slow each other."""
    now = 0.0
    collectives_end = [0.0]
    for step in report["steps"]:
        if step["kind"] == "collective":
            start = max(now, collectives_end[-1])
            collectives_end.append(start + collective_seconds(step, ranks))
        elif step["kind"] == "wait":
            now = max(now, collectives_end[-1 - step["pending"]])
        elif step["kind"] != "join":  # Work on the branch counts as if it overlapped nothing.
            now += work_seconds(step)
    return now
