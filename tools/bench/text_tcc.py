"""Generates text with tcc through the C API. The model owns its weights, as in a C program."""

import re
from collections import Counter
from collections.abc import Sequence
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_double,
    c_int,
    c_size_t,
    c_uint64,
    c_void_p,
    sizeof,
)
from functools import partial
from pathlib import Path

import torch
from compiled_model import BACKENDS
from tables import table
from tcc.program import Port, Program, Role
from tcc.structs import EntryInfo, Options
from text_turns import Generator, Task
from torch import Tensor, nn

ENTRIES = ("prefill", "decode")
PORT_QUANTIZED = 128


class StepInfo(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("modules", POINTER(c_char_p)),
        ("module_count", c_int),
        ("lines", POINTER(c_char_p)),
        ("line_count", c_int),
    )


def exported_files(export: Path) -> list[Path]:
    return [export / f"{entry}.pt2" for entry in ENTRIES]


def quantize_flags(bits: int) -> list[str]:
    return [f"--quantize=int{bits}"] if bits < 16 else []


class Tcc(Generator):
    """For an export with a batch of one, greedy sampling and logits. It uses the default stream."""

    def __init__(self, library: Path, device: str, threads: int) -> None:
        self.program = program = Program(library)
        self.api = program.call
        self.device, self.model = c_void_p(), c_void_p()
        self.api("device_open", BACKENDS[device], 0, byref(self.device))
        options = Options(sizeof(Options), self.device, threads=threads)
        self.api("model_create", program.handle, byref(options), byref(self.model))

        self.groups = {group.primary.name: group for group in program.groups}
        self.vocabulary = program.shape_of(self.outputs("decode")[1], None)[-1]
        self.weight_bytes = sum(map(self.bytes_of, program.having(Role.PARAMETER)))
        #: By port and size. A call with the addresses of an earlier one replays its graph.
        self.memories: dict[tuple[Port, int], c_void_p] = {}
        self.calls = {"decode": self.bind("decode", [])}
        self.last_entry = "decode"

    def outputs(self, entry: str) -> list[Port]:
        ports = sorted(self.groups[entry].having(Role.OUTPUT), key=lambda port: port.position)
        if len(ports) != 2:
            raise RuntimeError("the export must return both the next token and the logits")
        return ports

    def bytes_of(self, port: Port, sizes: object = None) -> int:
        size = c_size_t()
        self.api("program_port_shape", self.program.handle, port.index, sizes, None, byref(size))
        return size.value

    def memory(self, port: Port, size: int) -> c_void_p:
        if (port, size) not in self.memories:
            memory = self.memories[port, size] = c_void_p()
            self.api("device_allocate", self.device, c_size_t(size), byref(memory))
        return self.memories[port, size]

    def bind(self, name: str, inputs: Sequence[Tensor]) -> partial[None]:
        """Uploads the inputs, and returns the call."""
        group = self.groups[name]
        entry, sizes = group.primary, group.layout(tuple(tuple(x.shape) for x in inputs)).sizes
        self.api("model_reserve_entry", self.model, entry.index, sizes)
        for port, value in zip(group.inputs, inputs, strict=True):
            source, size = c_void_p(value.data_ptr()), c_size_t(value.nbytes)
            self.api(
                "device_upload", self.device, self.memory(port, size.value), source, size, None
            )
        memories = [self.memory(port, self.bytes_of(port, sizes)) for port in entry.arguments]
        pointers = (c_void_p * len(memories))(*memories)
        return partial(self.api, "model_call", self.model, entry.index, pointers, sizes, None, None)

    def load(self, paths: Sequence[Path]) -> None:
        words = (c_char_p * len(paths))(*map(bytes, paths))
        self.api("model_load_weights", self.model, words, len(paths))

    def copy_weights(self, model: nn.Module) -> None:
        """Spares the files, for weights that are not quantized."""
        weights = model.state_dict()
        names = (c_char_p * len(weights))(*map(str.encode, weights))
        ports, flags = (c_int * len(weights))(), c_uint64(0)
        self.api("program_match_weights", self.program.handle, names, len(names), flags, ports)
        largest = max(weight.nbytes for weight in weights.values())
        host = torch.empty(largest, dtype=torch.uint8, pin_memory=model.device.type == "cuda")
        for port, weight in zip(ports, weights.values(), strict=True):
            if port >= 0:
                host[: weight.nbytes].copy_(weight.flatten().view(torch.uint8))
                name, size = self.program.ports[port].name.encode(), c_size_t(weight.nbytes)
                self.api("model_write_state", self.model, name, c_void_p(host.data_ptr()), size)

    def quantized_weights(self) -> dict[str, Tensor]:
        """The bytes of each, under its name in Transformers."""
        weights = {}
        for port in self.program.ports:
            if port.flags & PORT_QUANTIZED:
                host = torch.empty(self.bytes_of(port), dtype=torch.uint8)
                to, size = c_void_p(host.data_ptr()), c_size_t(host.nbytes)
                self.api("model_read_state", self.model, port.name.encode(), to, size)
                weights[port.name.removeprefix("model.")] = host
        return weights

    def restart(self, prompt: Tensor) -> None:
        starts, counts = torch.tensor([0]), torch.tensor([prompt.shape[1]])
        self.calls["prefill"] = self.bind("prefill", [prompt, starts, counts])

    def prefill(self) -> None:
        self.last_entry = "prefill"
        self.calls["prefill"]()

    def decode(self) -> None:
        self.last_entry = "decode"
        self.calls["decode"]()

    def latest(self) -> tuple[int, Tensor]:
        self.api("model_check", self.model, None)
        token, logits = torch.empty(1, dtype=torch.int64), torch.empty(self.vocabulary)
        for port, host in zip(self.outputs(self.last_entry), (token, logits), strict=True):
            to, source = c_void_p(host.data_ptr()), self.memories[port, host.nbytes]
            self.api("device_download", self.device, to, source, c_size_t(host.nbytes), None)
        return int(token), logits

    def kind_of_step(self, entry: int, step: int) -> tuple[str, str]:
        """Its name and its innermost modules, which are the same in every layer."""
        info = StepInfo(sizeof(StepInfo))
        self.api("program_step", self.program.handle, entry, step, byref(info))
        modules = [module.decode() for module in info.modules[: info.module_count]]
        leaves = {re.sub(r"^\d+$", "layer", module.rpartition(".")[2]) for module in modules}
        return info.name.decode(), " ".join(sorted(leaves))

    def profile(self, task: Task) -> str:
        """A table of the time that one call spends in each kind of step."""
        work = self.prepare(task)
        self.api("model_set_profiling", self.model, 1)
        work()
        entry, info = self.groups[self.last_entry].primary.index, EntryInfo(sizeof(EntryInfo))
        self.api("program_entry", self.program.handle, entry, byref(info))
        counts: Counter[tuple[str, str]] = Counter()
        times: dict[tuple[str, str], float] = {}
        for step in range(info.step_count):
            kind, seconds = self.kind_of_step(entry, step), c_double()
            self.api("model_step_time", self.model, entry, step, byref(seconds), None)
            counts[kind] += 1
            times[kind] = times.get(kind, 0) + 1e6 * seconds.value / max(task.generated, 1)
        self.api("model_set_profiling", self.model, 0)
        rows = [
            [*kind, counts[kind], f"{time / counts[kind]:,.1f}", f"{time:,.0f}"]
            for kind, time in sorted(times.items(), key=lambda item: -item[1])
        ]
        rows.append(["All", "", info.step_count, "", f"{sum(times.values()):,.0f}"])
        return table(["Step", "Modules", "Count", "µs each", "µs a call"], rows)
