"""Splits a run into jobs, each a process of its own, with the most telling ones first."""

from collections.abc import Collection
from dataclasses import dataclass

MODELS = ("gpt2", "llama_layers", "resnet50", "t5", "mnist")
FLOAT8 = ("fp8_tensorwise", "fp8_rowwise", "fp8_delayed")
MANY_GPUS = ("data_parallel", "sharded")
ATTENTION = ("attention_64", "attention_128", "attention_dense")
MEMORY_BOUND = ("layer_norm", "rms_norm", "softmax", "cross_entropy")
WORKLOAD_NAMES = (*MODELS, *FLOAT8, *MANY_GPUS, *ATTENTION, *MEMORY_BOUND, "adamw")
MODES = ("train", "grad", "infer")
#: How many times as fast as the best torch.compile mode a training step should be.
SPEED_UP_TARGETS = {"gpt2": 1.25, "llama_layers": 1.10, "resnet50": 1.10}
ROOFLINE_TARGET = 0.9
#: How many times as fast as tcc in bfloat16.
FLOAT8_TARGET = 1.4
#: The contender that is tcc without a workload's flags.
PLAIN = "plain"

#: The mode of torch.compile for each baseline. Whole steps are captured apart from it.
BASELINES = {
    "eager": None,
    "compile": "default",
    "max-autotune": "max-autotune-no-cudagraphs",
    "compile-cudnn": "default",
    "reduce-overhead": "reduce-overhead",
}
#: Baselines that share a job. tcc runs in every job, so each ratio comes from turns in one process.
ROUNDS = (("eager", "compile"), ("max-autotune",), ("compile-cudnn",), ("reduce-overhead",))


@dataclass(frozen=True)
class Job:
    workload: str
    mode: str
    baselines: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.workload} {self.mode}: {', '.join(('tcc', *self.baselines))}"

    @property
    def is_quick(self) -> bool:
        return set(self.baselines) <= set(ROUNDS[0])

    @property
    def rank(self) -> int:
        trains = self.mode == "train"
        if trains and self.workload == "gpt2":
            return 0 if self.is_quick else 1
        if not self.is_quick:
            return 4 if trains and self.workload in SPEED_UP_TARGETS else 6
        if trains and self.workload in ("llama_layers", "resnet50"):
            return 2
        return 5 if self.workload in MODELS else 3


#: The GPT-2 example follows the jobs of the first rank, and the tests those of the second.
RANK_BEFORE_EXAMPLE, RANK_BEFORE_TESTS = 0, 5


def modes_of(workload: str) -> tuple[str, ...]:
    if workload in ("adamw", *FLOAT8, *MANY_GPUS):
        return ("train",)
    return ("train", "infer") if workload in MODELS else ("grad", "infer")


def baselines_of(workload: str) -> set[str]:
    if workload in MANY_GPUS:
        return set()
    baselines = {"eager", "compile", "max-autotune"}
    if workload in ("gpt2", "llama_layers", *ATTENTION):
        baselines.add("compile-cudnn")
    if workload in MODELS:
        baselines.add("reduce-overhead")
    return baselines


def jobs_for(
    workloads: Collection[str], modes: Collection[str], baselines: Collection[str]
) -> list[Job]:
    jobs = []
    for workload in dict.fromkeys(workloads):
        chosen = baselines_of(workload) & set(baselines)
        rounds = [tuple(name for name in names if name in chosen) for names in ROUNDS]
        for mode in modes_of(workload):
            if mode in modes:
                jobs += [Job(workload, mode, names) for names in list(filter(None, rounds)) or [()]]

    def order(job: Job) -> tuple[int, int, int]:
        first = list(BASELINES).index(job.baselines[0]) if job.baselines else 0
        return job.rank, first, job.mode == "infer"

    return sorted(jobs, key=order)


def rehearsal_jobs() -> list[Job]:
    """A few minutes in the simulator: each workload once, and only GPT-2 beside torch.compile."""
    jobs = jobs_for(WORKLOAD_NAMES, ("train", "grad"), ["eager"])
    return [Job("gpt2", "train", ROUNDS[0]), *jobs[1:]]
