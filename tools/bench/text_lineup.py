"""Exports and compiles the model of the text benchmark, and says how to start each contender."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from text_llama_cpp import FORMATS, LlamaCpp
from text_models import Source, in_float32, save_weights
from text_results import Result
from text_tcc import Tcc, exported_files, quantize_flags
from text_transformers import Compiled, Eager
from text_turns import Contender

Starter = Callable[[], Contender]


def export(source: Source, context: int, folder: Path) -> Path:
    if not all(file.exists() for file in exported_files(folder)):
        import tcc.text

        print("exporting to", folder, file=sys.stderr)
        model = source.architecture("meta") if source.is_random else source.name
        settings = {"batch": 1, "dtype": torch.bfloat16, "greedy": True, "logits": True}
        tcc.text.export(model, folder, context=context, **settings)
    return folder


class Lineup:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.source = args, Source(args.model, args.layers)
        self.place = "cuda" if args.device == "cuda" else "cpu"
        self.folder: Path = args.folder / self.source.stem
        self.folder.mkdir(parents=True, exist_ok=True)
        self.libraries: dict[int, Future[Path]] = {}
        if "tcc" in args.contenders:
            self.export = export(self.source, args.context, self.folder / f"export-{args.context}")
            compilers = ThreadPoolExecutor(args.threads)  # They work while the model loads.
            self.libraries = {bits: compilers.submit(self.compile, bits) for bits in args.bits}
        self.model = self.source.load(self.place)
        self.reference = self.model if self.place == "cuda" else in_float32(self.model)

    def arch(self) -> str:
        if self.args.device == "cuda":
            return "sm_{}{}".format(*torch.cuda.get_device_capability())
        return "cpu" if self.args.device == "cpu" else "sm_90"

    def compile(self, bits: int) -> Path:
        library = self.folder / f"{self.args.device}_{bits}.so"
        flags = [f"--arch={self.arch()}", *quantize_flags(bits), *self.args.tcc_flags]
        command = [self.args.tcc, *exported_files(self.export), *flags, "-o", library]
        if status := subprocess.run(command).returncode:
            raise RuntimeError(f"the compiler ended with status {status}")
        return library

    def start_tcc(self, bits: int) -> Tcc:
        weights = [] if self.source.is_random else [self.export / "weights"]
        if not weights and bits < 16:  # Only loading from files quantizes.
            weights = save_weights(self.model, self.folder / f"weights-{self.place}")
        generator = Tcc(self.libraries[bits].result(), self.args.device, self.args.threads)
        if not weights:
            generator.copy_weights(self.model)
        generator.load([*exported_files(self.export), *weights])
        return generator

    def entrants(self) -> Iterator[tuple[Result, Starter]]:
        args = self.args
        for bits in args.bits:
            if "tcc" in args.contenders:
                kind = "bf16" if bits == 16 else f"int{bits}"
                yield Result("tcc", bits, kind), partial(self.start_tcc, bits)
            if "llama.cpp" in args.contenders and args.llama_cpp:
                for kind in FORMATS[bits]:
                    settings = args.llama_cpp, self.model, kind, self.folder, args.threads
                    yield Result("llama.cpp", bits, kind), partial(LlamaCpp, *settings)
            if "transformers" in args.contenders and bits == 16:
                yield Result("Transformers", 16, "bf16"), partial(Eager, self.model)
                if self.place == "cpu":  # Which is faster depends on the processor and the task.
                    yield Result("Transformers", 32, "f32"), partial(Eager, self.reference)
            if "compile" in args.contenders and bits == 16:
                start = partial(Compiled, self.model, args.context)
                yield Result("torch.compile", 16, "bf16"), start
