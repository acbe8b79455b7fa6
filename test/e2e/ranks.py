"""Starts the ranks of a job as processes of this machine, as the launchers do."""

import os
import shutil
import socket
import subprocess
import time

import pytest
from harness import read_tensors, write_tensors

#: Turns a hang into a failure.
SECONDS_ALLOWED = 200
#: Shared memory between the ranks, and loopback to reach them.
MPIRUN = [
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"),
]
needs_mpirun = pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def plain_variables(count):
    """For each rank, those that every launcher of PyTorch's sets."""
    shared = {
        "WORLD_SIZE": count,
        "LOCAL_WORLD_SIZE": count,
        "TORCHELASTIC_RUN_ID": os.urandom(8).hex(),
    }
    return [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(count)]


def start(command, variables, cwd=None):
    return subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(processes, status=0):
    """Returns what each printed."""
    try:
        printed = [process.communicate(timeout=SECONDS_ALLOWED)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * len(processes), printed
    return printed


def start_and_kill_the_last(command, count, rounds):
    """Returns the other ranks. `rounds` is a folder for the simulator's files."""
    rounds.mkdir()
    limit = {"TCC_TIMEOUT": 5, "TMPDIR": rounds}
    *survivors, victim = (start(command, own | limit) for own in plain_variables(count))
    # The simulator's ranks talk through files, so those show that the job is under way.
    deadline = time.monotonic() + SECONDS_ALLOWED
    while not any(rounds.glob("*/*")) and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.5)
    victim.kill()
    victim.communicate()
    return survivors


class Job:
    """`tcc run` of one compiled library, with inputs and results for each rank."""

    def __init__(self, model, flags, mode="train"):
        self.model, self.folder = model, model.path.parent
        self.library = self.folder / f"ranks{len(list(self.folder.glob('*.so')))}.so"
        model.tcc(model.path, "-o", self.library, f"--mode={mode}", "--arch=sm_90", *flags)

    def file(self, name, rank="{rank}"):
        return self.folder / f"{name}-{rank}.safetensors"

    def command(self, inputs, *flags):
        for rank, values in enumerate(inputs):
            write_tensors(self.file("inputs", rank), values)
            self.file("outputs", rank).unlink(missing_ok=True)
        files = [f"--{name}={self.file(name)}" for name in ("inputs", "outputs")]
        weights = f"--weights={self.model.path}"
        return [self.model.tcc.path, "run", self.library, "--device=sim", weights, *files, *flags]

    def results(self, count):
        return [read_tensors(self.file("outputs", rank)) for rank in range(count)]

    def run(self, inputs, *flags):
        command = self.command(inputs, *flags)
        finish([start(command, variables) for variables in plain_variables(len(inputs))])
        return self.results(len(inputs))
