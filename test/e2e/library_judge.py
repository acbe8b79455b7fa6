"""Asks the real cuDNN and cuBLASLt about the problems in a TCC_LIBRARY_LOG. See test/judge."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

from harness import INPUTS

CARDS = sorted((INPUTS / "devices").glob("*.json"))
NEWER_CUDNN = Path(sys.prefix, "newer-cudnn/nvidia/cudnn/lib")
WEIGHT_GRADIENT = 1
LOST = "it loses the tensor cores"


def file_of_wheel(wheel, name):
    return next(
        Path(file.locate()) for file in importlib.metadata.files(wheel) if file.name == name
    )


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def distinct(lines):
    return list({json.dumps(line | {"outcome": ""}): line for line in lines}.values())


def is_depthwise(problem):
    return problem["weight"][1] == 1 < problem["input"][1]


def is_fused(problem):
    """Planning one takes a second, so test_cudnn_fused.py chooses which to judge."""
    return "routine" in problem


def is_later_part(problem):
    """Of a batch that the simulator's engines had halved. The judge gets the whole batch too."""
    return problem["library"] == "cuDNN" and (
        problem["accumulates"] or min(problem["alignments"]) < 16
    )


def faults_in(problem, verdict):
    if "refusal" in verdict:
        yield verdict["refusal"]
    elif problem["library"] == "cuDNN":
        calls, is_half = verdict["calls"], problem["type"] in ("f16", "bf16")
        on_tensor_cores = {bool(call["tensor_cores"]) for call in calls}
        if sum(call["images"] for call in calls) != problem["input"][0]:
            yield "its parts are not the batch"
        if not is_half and not problem["tf32"] and True in on_tensor_cores:
            yield "it is rounded to TF32"
        # With one channel in a group, there is nothing for tensor cores to sum over.
        if (is_half or problem["tf32"]) and not is_depthwise(problem) and False in on_tensor_cores:
            yield LOST
        if is_half and problem["yields"] == WEIGHT_GRADIENT and len(calls) > 1:
            yield "its sum is rounded more than once"


class LibraryJudge:
    """One process, which starts at the first question."""

    def __init__(self, program, cudnn=None):
        self.program, self.cudnn, self.process, self.known = program, cudnn, None, {}

    def problems_of(self, library, *sizes):
        """The distinct problems that a compiled model has for cuDNN."""
        log = library.with_suffix(".log")
        log.unlink(missing_ok=True)
        command = [self.program, "list", library, *map(str, sizes)]
        subprocess.run(command, env=os.environ | {"TCC_LIBRARY_LOG": str(log)}, check=True)
        return distinct(read_log(log))

    def verdicts(self, problem):
        """For each card, or for cuBLASLt: its `refusal`, or the `calls` that the runtime makes."""
        question = json.dumps(problem | {"outcome": ""})
        if question not in self.known:
            self.process = self.process or self._start()
            print(question, file=self.process.stdin, flush=True)
            answer = self.process.stdout.readline()
            assert answer, f"{self.program} stopped at {question}"
            self.known[question] = json.loads(answer)
        return self.known[question]

    def faults(self, problems, *, where_offered=False):
        """For some windows cuDNN has no engine on tensor cores. `where_offered` excuses those."""

        def is_excused(problem, card):
            roomy = problem | {"workspace_bytes": 1 << 40}
            return where_offered and LOST in faults_in(roomy, self.verdicts(roomy)[card])

        return [
            f"{judge}: {fault}: {problem}"
            for problem in distinct(problems)
            for judge, verdict in self.verdicts(problem).items()
            for fault in faults_in(problem, verdict)
            if fault != LOST or not is_excused(problem, judge)
        ]

    def close(self):
        if self.process:
            self.process.communicate()

    def _start(self):
        # The releases that PyTorch pins, whatever else the machine has.
        wheels = {"nvidia-cudnn-cu13": "libcudnn.so.9", "nvidia-cublas": "libcublasLt.so.13"}
        folders = [str(file_of_wheel(*pair).parent) for pair in wheels.items()]
        folders[0] = str(self.cudnn or folders[0])
        folders.append(str(self.program.parents[1] / "test/judge/driver"))
        return subprocess.Popen(
            [self.program, "judge", *CARDS],
            env=os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(folders), "TCC_LIBRARY_LOG": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
