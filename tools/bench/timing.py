"""Times work on a GPU. Nothing else in the benchmarks reads a clock for a kernel."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import torch
from roofline import Ceilings

SAMPLES = 15
SAMPLE_MILLISECONDS = 40
MOST_CALLS_IN_A_SAMPLE = 200
#: Data of this many times the L2 cache leaves next to nothing there for the following call.
CACHE_SIZES = 4

Call = Callable[[], object]


class Gpu:
    """Events in PyTorch's current stream, and a way to empty the L2 cache."""

    def __init__(self) -> None:
        self.cache_bytes: int = torch.cuda.get_device_properties(0).L2_cache_size
        self.filler = torch.ones(CACHE_SIZES * self.cache_bytes // 4, device="cuda")

    def mark(self) -> torch.cuda.Event:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def milliseconds(self, start: torch.cuda.Event, end: torch.cuda.Event) -> float:
        end.synchronize()
        return float(start.elapsed_time(end))

    def evict(self) -> None:
        self.filler.sum()  # A fill would leave dirty lines, for the timed call to write back.


def sample(gpu: Gpu, call: Call, count: int, evict: bool) -> float:
    """The mean time of `count` calls."""
    call()  # The clock starts on a busy GPU.
    spans = []
    for calls in [1] * count if evict else [count]:
        if evict:
            gpu.evict()
        start = gpu.mark()
        for _ in range(calls):
            call()
        spans.append((start, gpu.mark()))
    return sum(gpu.milliseconds(*span) for span in spans) / count


def time_side_by_side(gpu: Gpu, calls: Mapping[str, Call], moved: int) -> dict[str, list[float]]:
    """Milliseconds per call in each sample, for calls that move at least `moved` bytes.

    The calls take turns, in an order that rotates, so that a drift in the clock reaches them all.
    """
    evict = moved < CACHE_SIZES * gpu.cache_bytes
    counts = {}
    for name, call in calls.items():
        sample(gpu, call, 3, evict)  # Warms up.
        wanted = math.ceil(SAMPLE_MILLISECONDS / sample(gpu, call, 3, evict))
        counts[name] = min(wanted, MOST_CALLS_IN_A_SAMPLE)
    order = list(calls)
    samples: dict[str, list[float]] = {name: [] for name in order}
    for _ in range(SAMPLES):
        for name in order:
            samples[name].append(sample(gpu, calls[name], counts[name], evict))
        order = order[1:] + order[:1]
    return samples


def measure_ceilings(gpu: Gpu, place: str = "cuda", side: int = 8192) -> Ceilings:
    """Each is the best sample, on random data, since zeros draw less power and run faster."""

    def seconds(call: Call, moved: int) -> float:
        return min(time_side_by_side(gpu, {"": call}, moved)[""]) / 1e3

    source = torch.randn(4 * side * side, device=place)
    copied = 2 * source.nbytes
    bandwidth = copied / seconds(partial(torch.empty_like(source).copy_, source), copied)
    rates = {}
    for dtype in ("bfloat16", "float32"):
        a, b, c = torch.randn(3, side, side, device=place, dtype=getattr(torch, dtype))
        rates[dtype] = 2 * side**3 / seconds(partial(torch.mm, a, b, out=c), 3 * a.nbytes)
    return Ceilings(bandwidth, rates)
