"""Where a model runs: on a GPU, on the CPU, or in the simulator of a GPU."""

import os
from dataclasses import dataclass
from typing import TypeAlias

import torch

from .errors import Error
from .program import Program
from .structs import Backend

Asked: TypeAlias = torch.device | str | None
HOST = torch.device("cpu")


@dataclass(frozen=True)
class Device:
    backend: Backend
    #: Where PyTorch has the tensors.
    of_tensors: torch.device = HOST

    @property
    def arch_flag(self) -> str:
        if self.backend == Backend.CUDA:
            return "--arch=sm_{}{}".format(*torch.cuda.get_device_capability(self.of_tensors))
        if self.backend == Backend.SIM:
            return f"--arch={os.environ.get('TCC_SIM_ARCH') or 'sm_90'}"
        return "--arch=cpu"


def gpu(device: torch.device) -> Device:
    if not torch.cuda.is_available():
        raise Error(
            'PyTorch finds no GPU. Compile the model with --arch=cpu, or give device="sim" to run '
            "its GPU code in the simulator, which is slow"
        )
    index = torch.cuda.current_device() if device.index is None else device.index
    return Device(Backend.CUDA, torch.device("cuda", index))


def name_of(asked: Asked) -> str:
    name = str(asked or os.environ.get("TCC_DEVICE") or "")
    if name.partition(":")[0] not in ("", "auto", "cpu", "cuda", "sim"):
        raise Error(f"tcc runs on cuda, cpu, sim or auto, not on {name}")
    return name


def for_tensors(where: torch.device, asked: Asked) -> Device:
    """For a model that is yet to be compiled, whose tensors are there."""
    if where.type == "cuda":
        return gpu(where)
    return Device(Backend.SIM if name_of(asked) == "sim" else Backend.CPU)


def for_program(program: Program, asked: Asked) -> Device:
    """Unless it is told, it takes the first that the program has code for: a GPU if there is one,
    the CPU, and with "auto" the simulator."""
    name = name_of(asked)
    if name == "sim" or name.startswith("cpu"):
        return Device(Backend.SIM if name == "sim" else Backend.CPU)
    if name.startswith("cuda"):
        return gpu(torch.device(name))
    if not (torch.cuda.is_available() and program.has_code_for(Backend.CUDA)):
        if program.has_code_for(Backend.CPU):
            return Device(Backend.CPU)
        if name == "auto":
            return Device(Backend.SIM)
    return gpu(torch.device("cuda"))
