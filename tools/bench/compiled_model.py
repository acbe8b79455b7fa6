"""Calls a model that tcc compiled to a shared library, through the C API of tcc/runtime.h."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

BACKENDS = {"cuda": 1, "sim": 2}
INPUT, OUTPUT, OUTPUT_GRADIENT = 0, 5, 6


class PortInfo(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("aliases", POINTER(c_char_p)),
        ("alias_count", c_int),
        ("role", c_int),
        ("dtype", c_int),
        ("rank", c_int),
        ("flags", c_int),
        ("primal", c_int),
    )


class EntryInfo(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("name", c_char_p), ("argument_count", c_int))


class MemoryInfo(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("workspace_bytes", c_size_t), ("saved_bytes", c_size_t))


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_void_p),
        ("share_state", c_void_p),
        ("flags", c_uint64),
        ("group", c_void_p),
    )


class GroupOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_void_p),
        ("rank", c_int),
        ("size", c_int),
        ("address", c_char_p),
        ("timeout_seconds", c_double),
        ("nccl_communicator", c_void_p),
    )


@dataclass(frozen=True)
class Argument:
    role: int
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
        self.library = ctypes.CDLL(str(library))
        self.library.tcc_last_error.restype = c_char_p
        self.program = c_void_p.in_dll(self.library, "tcc_library_program")
        self.device, self.group, self.model = c_void_p(), c_void_p(), c_void_p()
        self.api("device_open", BACKENDS[device], group.rank if group else 0, byref(self.device))
        if group:
            group.struct_size, group.device = ctypes.sizeof(GroupOptions), self.device
            self.api("group_join", byref(group), byref(self.group))
        options = Options(ctypes.sizeof(Options), self.device, group=self.group)
        self.api("model_create", self.program, byref(options), byref(self.model))
        self.api("model_load_weights", self.model, (c_char_p * 1)(bytes(weights)), 1)

        memory = MemoryInfo(ctypes.sizeof(MemoryInfo))
        self.api("program_memory", self.program, None, byref(memory))
        self.saved = self.allocate(c_size_t(memory.saved_bytes))
        self.arguments: dict[int, Argument] = {}
        entry_count = self.library.tcc_program_entry_count(self.program)
        self.entries = [self.prepare_entry(entry) for entry in range(entry_count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.library.tcc_model_destroy(self.model)
        self.library.tcc_group_leave(self.group)
        self.library.tcc_device_close(self.device)

    def api(self, name: str, *arguments: Any) -> None:
        if getattr(self.library, f"tcc_{name}")(*arguments):
            raise RuntimeError(f"tcc_{name}: {self.library.tcc_last_error().decode()}")

    def allocate(self, size: c_size_t) -> c_void_p:
        memory = c_void_p()
        self.api("device_allocate", self.device, size, byref(memory))
        return memory

    def argument(self, port: int) -> Argument:
        if port not in self.arguments:
            info, size = PortInfo(ctypes.sizeof(PortInfo)), c_size_t()
            self.api("program_port", self.program, port, byref(info))
            self.api("program_port_shape", self.program, port, None, None, byref(size))
            self.arguments[port] = Argument(
                info.role, info.name.decode(), self.allocate(size), size
            )
        return self.arguments[port]

    def prepare_entry(self, entry: int) -> Callable[[], None]:
        info, port = EntryInfo(ctypes.sizeof(EntryInfo)), c_int()
        self.api("program_entry", self.program, entry, byref(info))
        pointers = (c_void_p * info.argument_count)()
        for index in range(info.argument_count):
            self.api("program_argument", self.program, entry, index, byref(port))
            pointers[index] = self.argument(port.value).memory
        return partial(
            self.api, "model_call", self.model, entry, pointers, None, self.saved, self.stream
        )

    def write(self, argument: Argument, value: Tensor) -> None:
        host = value.detach().cpu().contiguous()
        assert host.nbytes == argument.bytes.value
        source = c_void_p(host.data_ptr())
        self.api("device_upload", self.device, argument.memory, source, argument.bytes, None)

    def upload(self, inputs: dict[str, Tensor], output_gradient: Tensor) -> None:
        for argument in self.arguments.values():
            if argument.role == INPUT:
                self.write(argument, inputs[argument.name])
            elif argument.role == OUTPUT_GRADIENT:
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
            written = argument.role not in (INPUT, OUTPUT_GRADIENT)
            if written and name == ("output" if argument.role == OUTPUT else argument.name):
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
