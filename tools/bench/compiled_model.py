"""Calls a model that tcc compiled to a shared library, through the C API of tcc/runtime.h."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t, c_void_p
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import location  # noqa: F401
import torch
from tcc.program import Entry, Port, Program, Role
from tcc.structs import Backend, GroupOptions, MemoryInfo, Options
from torch import Tensor

BACKENDS = {"cuda": Backend.CUDA, "cpu": Backend.CPU, "sim": Backend.SIM}


@dataclass(frozen=True)
class Argument:
    role: Role
    name: str
    memory: c_void_p
    bytes: c_size_t


class CompiledModel:
    """A model with static shapes and one output, and device memory for all its arguments."""

    def __init__(
        self,
        library: Path,
        weights: Path,
        device: str,
        stream: int = 0,
        group: GroupOptions | None = None,
    ) -> None:
        """With a `group`, it returns once a thread has called it for each rank."""
        self.stream = c_void_p(stream)
        self.program = Program(library)
        self.api = self.program.call
        self.device, self.group, self.model = c_void_p(), c_void_p(), c_void_p()
        self.api("device_open", BACKENDS[device], group.rank if group else 0, byref(self.device))
        if group:
            group.struct_size, group.device = ctypes.sizeof(GroupOptions), self.device
            self.api("group_join", byref(group), byref(self.group))
        options = Options(ctypes.sizeof(Options), self.device, group=self.group)
        self.api("model_create", self.program.handle, byref(options), byref(self.model))
        self.api("model_load_weights", self.model, (c_char_p * 1)(bytes(weights)), 1)

        memory = MemoryInfo(ctypes.sizeof(MemoryInfo))
        self.api("program_memory", self.program.handle, None, byref(memory))
        self.saved = self.allocate(c_size_t(memory.saved_bytes))
        self.arguments: dict[Port, Argument] = {}
        self.entries = [self.prepare_entry(entry) for entry in self.program.entries]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.program.library.tcc_model_destroy(self.model)
        self.program.library.tcc_group_leave(self.group)
        self.program.library.tcc_device_close(self.device)

    def allocate(self, size: c_size_t) -> c_void_p:
        memory = c_void_p()
        self.api("device_allocate", self.device, size, byref(memory))
        return memory

    def argument(self, port: Port) -> Argument:
        if port not in self.arguments:
            size = c_size_t()
            self.api("program_port_shape", self.program.handle, port.index, None, None, byref(size))
            self.arguments[port] = Argument(port.role, port.name, self.allocate(size), size)
        return self.arguments[port]

    def prepare_entry(self, entry: Entry) -> Callable[[], None]:
        memories = [self.argument(port).memory for port in entry.arguments]
        pointers = (c_void_p * len(memories))(*memories)
        return partial(
            self.api, "model_call", self.model, entry.index, pointers, None, self.saved, self.stream
        )

    def write(self, argument: Argument, value: Tensor) -> None:
        host = value.detach().cpu().contiguous()
        assert host.nbytes == argument.bytes.value
        source = c_void_p(host.data_ptr())
        self.api("device_upload", self.device, argument.memory, source, argument.bytes, None)

    def upload(self, inputs: dict[str, Tensor], output_gradient: Tensor) -> None:
        for argument in self.arguments.values():
            if argument.role == Role.INPUT:
                self.write(argument, inputs[argument.name])
            elif argument.role == Role.OUTPUT_GRADIENT:
                self.write(argument, output_gradient)

    def __call__(self) -> None:
        """Queues every entry point: forward and any backward, or a training step."""
        for entry in self.entries:
            entry()

    def download(self, name: str, like: Tensor) -> Tensor:
        return self.bytes_of(name).view(like.dtype).view(like.shape).to(like.device)

    def bytes_of(self, name: str) -> Tensor:
        """Reads "output", "state.NAME", or the gradient of the input or parameter `name`."""
        self.api("model_check", self.model, self.stream)
        for argument in self.arguments.values():
            written = argument.role not in (Role.INPUT, Role.OUTPUT_GRADIENT)
            if written and name == ("output" if argument.role == Role.OUTPUT else argument.name):
                memory, size = argument.memory, argument.bytes
                break
        else:
            memory, size = c_void_p(), c_size_t()
            getter = "model_state" if name.startswith("state.") else "model_gradient"
            key = name.removeprefix("state.").encode()
            self.api(getter, self.model, key, byref(memory), byref(size))
        host = torch.empty(size.value, dtype=torch.uint8)
        self.api("device_download", self.device, c_void_p(host.data_ptr()), memory, size, None)
        return host
