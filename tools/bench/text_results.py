"""What the text benchmark found, and its table."""

import statistics
from dataclasses import dataclass, field

from tables import table


@dataclass
class Result:
    """Of one contender with one type of weights. The dicts are by the task's name."""

    contender: str
    bits: int
    format: str
    weight_bytes: int = 0
    errors: dict[str, float] = field(default_factory=dict)
    #: Tokens a second, in each round.
    samples: dict[str, list[float]] = field(default_factory=dict)
    #: What a token must read, for the tasks that decode.
    floor_bytes: dict[str, float] = field(default_factory=dict)
    fault: str = ""

    @property
    def name(self) -> str:
        return f"{self.contender}, {self.format}"


@dataclass
class Race:
    device: str
    setting: str
    results: list[Result]
    #: The contenders that this machine lacks, with the reason.
    skipped: dict[str, str]
    #: In bytes a second.
    bandwidth: float = 0

    def rate(self, result: Result, task: str) -> float:
        """Other processes only ever slow a CPU down, while a GPU's clock drifts both ways."""
        samples = result.samples[task]
        return statistics.median(samples) if self.device == "cuda" else max(samples)

    def speed_up(self, result: Result, task: str) -> str:
        """tcc's, over the fastest right peer with as many bits. Float32 counts as 16 bits."""
        peers = [
            self.rate(peer, task)
            for peer in self.results
            if peer.contender != "tcc" and min(peer.bits, 16) == result.bits
            if task in peer.samples and not peer.fault
        ]
        comparable = peers and result.contender == "tcc" and not result.fault
        return f" ({self.rate(result, task) / max(peers):.2f}x)" if comparable else ""

    def cells(self, result: Result) -> dict[str, str]:
        row = {"Contender": result.name + (" (**failed**)" if result.fault else "")}
        if result.weight_bytes:
            row["Weights"] = f"{result.weight_bytes / 1e6:,.0f} MB"
        if result.errors:
            row["Error"] = f"{max(result.errors.values()):.3f}"
        for task in result.samples:
            rate = self.rate(result, task)
            row[task] = f"{rate:,.1f}{self.speed_up(result, task)}"
            if task in result.floor_bytes:
                row[task] += f", {rate * result.floor_bytes[task] / self.bandwidth:.0%}"
        return row

    def __str__(self) -> str:
        rows = [self.cells(result) for result in self.results]
        rows += [{"Contender": f"{who} (skipped: {why})"} for who, why in self.skipped.items()]
        header = list(dict.fromkeys(column for row in rows for column in row))
        parts = [table(header, [[row.get(column, "") for column in header] for row in rows])]
        if self.bandwidth:
            parts.append(
                "Tokens a second, with tcc's speed-up over the fastest peer, and decoding's share"
                f" of the bandwidth floor at {self.bandwidth / 1e9:,.1f} GB/s."
            )
        parts += [f"{result.name}: {result.fault}" for result in self.results if result.fault]
        return "\n\n".join([*parts, self.setting])
