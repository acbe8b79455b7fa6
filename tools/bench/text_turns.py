"""What the contenders of the text benchmark do, and how they are checked and timed."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from timing import Gpu, measure_ceilings
from torch import Tensor, nn

#: torch.compile warms up in the first, captures in the second and replays from the third.
CHECKED_TOKENS = 4
#: Idle threads spin before they sleep, for 0.2 s in LLVM's and Intel's OpenMP.
PAUSE_SECONDS = 0.3


@dataclass(frozen=True)
class Task:
    """Decoding `generated` tokens after a prompt or, if that is 0, the prompt's prefill."""

    prompt: int
    generated: int = 0

    @property
    def name(self) -> str:
        return f"Decode after {self.prompt:,}" if self.generated else f"Prefill of {self.prompt:,}"

    @property
    def tokens(self) -> int:
        return self.generated or self.prompt

    @property
    def mean_live_rows(self) -> float:
        return self.prompt + (self.generated + 1) / 2


class Clock:
    def __init__(self, place: str) -> None:
        self.gpu = Gpu() if place == "cuda" else None

    def seconds(self, work: Callable[[], object]) -> float:
        if self.gpu:
            # Otherwise the host could queue its launches behind earlier, untimed work.
            torch.cuda.synchronize()
            event = self.gpu.mark()
            work()
            return self.gpu.milliseconds(event, self.gpu.mark()) / 1e3
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def rest(self) -> None:
        if not self.gpu:
            time.sleep(PAUSE_SECONDS)

    def bandwidth(self) -> float:
        """In bytes a second. A CPU reads faster than it copies, and decoding only reads."""
        if self.gpu:
            return measure_ceilings(self.gpu).bytes_per_second
        matrix, vector = torch.ones(2**16, 2**12), torch.ones(2**12)
        reads = 5 * [matrix.sum, lambda: matrix @ vector]
        return float(matrix.nbytes / min(map(self.seconds, reads)))


class Contender(ABC):
    #: Of all its weights, the embedding included.
    weight_bytes: int

    @abstractmethod
    def seconds(self, task: Task, clock: Clock) -> float: ...


class Generator(Contender):
    """Generates greedily in this process. `prefill` and `decode` may only queue their work."""

    vocabulary: int

    @abstractmethod
    def restart(self, prompt: Tensor) -> None:
        """Forgets the sequence, and puts the next prompt on the device."""

    @abstractmethod
    def prefill(self) -> None: ...

    @abstractmethod
    def decode(self) -> None: ...

    @abstractmethod
    def latest(self) -> tuple[int, Tensor]:
        """The token that the last call chose, and its logits as float32 on the host."""

    def prompt_of(self, task: Task) -> Tensor:
        seeded = torch.Generator().manual_seed(0)
        return torch.randint(self.vocabulary, (1, task.prompt), generator=seeded)

    def prepare(self, task: Task) -> Callable[[], None]:
        """Does the task's untimed work, and returns the rest."""

        def decode_all() -> None:
            for _ in range(task.generated):
                self.decode()

        self.restart(self.prompt_of(task))
        if not task.generated:
            return self.prefill
        self.prefill()
        return decode_all

    def seconds(self, task: Task, clock: Clock) -> float:
        seconds = clock.seconds(self.prepare(task))
        self.latest()  # Raises any fault that a kernel met.
        return seconds


def error_in(generator: Generator, task: Task, reference: nn.Module) -> float:
    """The logits' relative error against a pass with no cache over the generator's own tokens."""
    prompt = generator.prompt_of(task)
    generator.restart(prompt)
    generator.prefill()
    steps = [generator.latest()]
    for _ in range(min(task.generated, CHECKED_TOKENS)):
        generator.decode()
        steps.append(generator.latest())
    if any(logits[token] < logits.max() for token, logits in steps):
        raise RuntimeError("it chose a token that is not the likeliest")
    chosen = torch.tensor([[token for token, _ in steps[:-1]]], dtype=torch.int64)
    text = torch.cat([prompt, chosen], 1).to(reference.device)
    with torch.no_grad():
        expected = reference(text, use_cache=False, logits_to_keep=len(steps)).logits[0]
    return relative_error([logits for _, logits in steps], expected.float().cpu())


def relative_error(rows: Sequence[Tensor], expected: Tensor) -> float:
    """Without each row's mean, which changes no probability and could hide the rest."""
    actual, wanted = (x - x.mean(-1, keepdim=True) for x in (torch.stack(rows), expected))
    return float(torch.dist(actual, wanted) / wanted.norm())
