"""The ways to start ranks, and what happens when one is lost. They meet on loopback only."""

import ctypes
import re
import secrets
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p

import pytest
import torch
from compiled_model import CompiledModel
from contenders import Ranks
from harness import read_tensors
from ranks import (
    MPIRUN,
    SECONDS_ALLOWED,
    Job,
    finish,
    free_port,
    needs_mpirun,
    plain_variables,
    start,
    start_and_kill_the_last,
)
from tcc.structs import GroupOptions
from torch import nn


class Dot(nn.Module):
    """One step of SGD at a rate of 1 takes the sum of the ranks' inputs from its weight."""

    def __init__(self, size=5000):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(size))

    def forward(self, x):
        return (self.weight * x).sum()


FLAGS = ["--optimizer=sgd", "--lr=1", "--momentum=0.5"]
INPUTS = [{"x": torch.full((5000,), value)} for value in (1.0, 3.0)]
AFTER_ONE_STEP = torch.full((5000,), -4.0)


@pytest.fixture
def job(export):
    return Job(export(Dot(), INPUTS[0]), ["--shard-optimizer", *FLAGS])


def assert_summed(job):
    for results in job.results(2):
        assert torch.equal(results["state.weight"], AFTER_ONE_STEP)


@needs_mpirun
def test_mpirun(job):
    finish([start([*MPIRUN, "-n", 2, *job.command(INPUTS)], {})])
    assert_summed(job)


def test_torchrun(job):
    where = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *where]
    finish([start([*torchrun, "--no-python", *job.command(INPUTS)], {})])
    assert_summed(job)


def new_secret():
    return {"TCC_SECRET": secrets.token_hex(32)}


def slurm(rank, machines):
    step = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": machines, "SLURM_STEP_ID": 0}
    return step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank % (3 - machines)}


@pytest.mark.parametrize(
    "variables",
    [
        lambda rank, port: slurm(rank, 1) | {"SLURM_JOB_ID": port},
        lambda rank, port: (
            slurm(rank, 2) | {"SLURM_JOB_ID": port, "SLURM_STEP_NODELIST": "127.0.0.[1-2]"}
        ),
        lambda rank, port: (
            {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1}
            | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port - 1}
        ),
        lambda rank, port: {"RANK": rank, "WORLD_SIZE": 2, "TCC_ADDRESS": f"127.0.0.1:{port}"},
    ],
    ids=["srun", "srun_on_two_machines", "torchrun_on_two_machines", "given_address"],
)
def test_variables_of_launchers(job, variables):
    command, port, secret = job.command(INPUTS), free_port(), new_secret()
    finish([start(command, variables(rank, port) | secret) for rank in (1, 0)])
    assert_summed(job)


def at_port(rank, port):
    return {"RANK": rank, "WORLD_SIZE": 2, "TCC_ADDRESS": f"127.0.0.1:{port}"}


def test_rank_of_another_job_is_turned_away(job):
    command, port, secret = job.command(INPUTS), free_port(), new_secret()
    first = start(command, at_port(0, port) | secret)
    stranger = start(command, at_port(1, port) | new_secret())
    try:
        assert "has another secret" in finish([stranger], status=1)[0]
        assert not job.file("outputs", 1).exists()
    finally:
        finish([first, start(command, at_port(1, port) | secret)])
    assert_summed(job)


def test_recorded_messages_prove_nothing(job):
    """The test stands between two ranks, and then repeats what each said to a later one."""
    nonce_bytes, hello_bytes = 32, 32
    command, port, secret = job.command(INPUTS), free_port(), new_secret()

    def connect():
        deadline = time.monotonic() + SECONDS_ALLOWED
        while True:
            try:
                return socket.create_connection(("127.0.0.1", port))
            except ConnectionRefusedError:
                assert time.monotonic() < deadline
                time.sleep(0.02)

    def receive(peer, count=4096):
        return peer.recv(count, socket.MSG_WAITALL)

    with socket.create_server(("127.0.0.1", 0)) as relay:
        relay.settimeout(SECONDS_ALLOWED)
        relayed = at_port(1, relay.getsockname()[1]) | secret
        ranks = [start(command, at_port(0, port) | secret), start(command, relayed)]
        with relay.accept()[0] as guest, connect() as host:
            guest.sendall(from_host := receive(host, nonce_bytes))
            host.sendall(from_guest := receive(guest, nonce_bytes + hello_bytes))
            guest.sendall(reply := receive(host))
        finish(ranks)

        deceived = start(command, relayed)
        with relay.accept()[0] as guest:
            guest.sendall(from_host)
            receive(guest, nonce_bytes + hello_bytes)
            guest.sendall(reply)
        assert "has another secret" in finish([deceived], status=1)[0]

    first = start(command, at_port(0, port) | secret)
    with connect() as host:
        host.sendall(from_guest)
        answer = receive(host)
    finish([first, start(command, at_port(1, port) | secret)])
    assert answer[nonce_bytes:] == b"?"


@pytest.mark.usefixtures("simulator_in_process")
def test_one_thread_for_each_rank(job):
    with Ranks(job.library, job.model.path, "sim", 0, 2) as ranks:
        for model, inputs in zip(ranks.models, INPUTS, strict=True):
            model.upload(inputs, torch.ones(()))
        ranks()
        assert torch.equal(ranks.download("state.weight", AFTER_ONE_STEP), AFTER_ONE_STEP)


@pytest.mark.usefixtures("simulator_in_process")
def test_communicator_of_the_caller(job, tcc):
    class UniqueId(ctypes.Structure):
        _fields_ = (("bytes", ctypes.c_ubyte * 128),)

    simulator, name = ctypes.CDLL(str(tcc.path.parents[1] / "lib/libtcc_sim.so")), UniqueId()
    assert simulator.ncclGetUniqueId(byref(name)) == 0

    def run(rank):
        context, communicator = c_void_p(), c_void_p()
        assert simulator.cuInit(0) == 0
        assert simulator.cuDevicePrimaryCtxRetain(byref(context), rank) == 0
        assert simulator.cuCtxPushCurrent_v2(context) == 0
        assert simulator.ncclCommInitRank(byref(communicator), 2, name, rank) == 0
        group = GroupOptions(rank=rank, nccl_communicator=communicator)
        with CompiledModel(job.library, job.model.path, "sim", 0, group) as model:
            model.upload(INPUTS[rank], torch.ones(()))
            model()
            weight = model.download("state.weight", AFTER_ONE_STEP)
        assert simulator.ncclCommDestroy(communicator) == 0  # It is still the caller's.
        assert simulator.cuDevicePrimaryCtxRelease_v2(rank) == 0
        return weight

    with ThreadPoolExecutor(2) as threads:
        assert all(torch.equal(weight, AFTER_ONE_STEP) for weight in threads.map(run, range(2)))


@pytest.mark.parametrize(
    ("present", "message"),
    [((0, 2), "rank 1 of 3 did not join within 3 s"), ((1,), "rank 0 did not gather all 3 ranks")],
)
def test_absent_rank(job, present, message):
    command, variables = job.command(INPUTS * 2), plain_variables(3)
    processes = [start(command, variables[rank] | {"TCC_TIMEOUT": 3}) for rank in present]
    assert message in finish(processes, status=1)[0]


def test_killed_rank_leaves_an_error_and_the_last_checkpoint(job, tmp_path):
    checkpoint = job.file("checkpoint", "all")
    job.run(INPUTS, f"--checkpoint={checkpoint}")
    saved = checkpoint.read_bytes()

    flags = [f"--resume={checkpoint}", f"--checkpoint={checkpoint}", f"--steps={2**30}"]
    survivors = start_and_kill_the_last(job.command(INPUTS, *flags), 2, tmp_path / "rounds")
    assert re.search(r"error: (\S+\.py:\d+: )?rank 0 of 2: ", finish(survivors, status=1)[0])
    assert checkpoint.read_bytes() == saved
    assert torch.equal(read_tensors(checkpoint)["weight"], AFTER_ONE_STEP)


def test_collective_that_never_ends_on_the_device(job):
    command = job.command(INPUTS, "--steps=3")
    faults = {"TCC_TIMEOUT": 3, "TCC_SIM_STALL_COLLECTIVE": 4}
    printed = finish([start(command, own | faults) for own in plain_variables(2)], status=1)
    assert any("within 3 s" in text for text in printed), printed
    assert not job.file("outputs", 0).exists()


def test_ranks_with_different_models_are_refused(job, export):
    other = Job(export(Dot(7), {"x": torch.ones(7)}), ["--shard-optimizer", *FLAGS])
    commands = [job.command(INPUTS), other.command([{"x": torch.ones(7)}] * 2)]
    processes = [start(*pair) for pair in zip(commands, plain_variables(2), strict=True)]
    for printed in finish(processes, status=1):
        assert "the ranks run different models" in printed


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RANK": 2, "WORLD_SIZE": 2}, "RANK is 2, but WORLD_SIZE is only 2"),
        ({"RANK": "first", "WORLD_SIZE": 2}, "RANK is 'first', but must be a whole number"),
        ({"RANK": 0, "WORLD_SIZE": 2}, "set TCC_ADDRESS=HOST:PORT"),
        (
            {"RANK": 0, "WORLD_SIZE": 2, "TCC_ADDRESS": "localhost", "TCC_SECRET": "x" * 16},
            "HOST:PORT",
        ),
        (at_port(0, 0), "TCC_SECRET"),
        (at_port(1, 0) | {"TCC_SECRET": "short"}, "at least 16 characters"),
        ({"TCC_TIMEOUT": "soon"}, "must be a positive number of seconds"),
    ],
)
def test_wrong_variables(job, variables, message):
    assert message in finish([start(job.command(INPUTS), variables)], status=1)[0]


def test_too_few_ranks_for_the_plan(export):
    job = Job(export(Dot(), INPUTS[0]), ["--shard-optimizer", "--min-ranks=2"])
    assert "--min-ranks" in finish([start(job.command(INPUTS), {})], status=1)[0]
