"""Configures lit. CMake's build/test/lit.site.cfg.py sets the paths and then loads this file."""

import os
import shlex
import sys
from pathlib import Path

import lit.formats

config.name = "tcc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["e2e", "fuzz", "inputs", "Inputs", "unit"]

source = Path(config.tcc_source_dir)
build = Path(config.tcc_binary_dir)
config.test_source_root = str(source / "test")
config.test_exec_root = str(build / "test")

# tcc and tcc-opt, then FileCheck, not, count, split-file and the llvm-* tools.
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), config.llvm_tools_dir, config.environment["PATH"]]
)
# The same results on every machine, with or without a GPU.
config.environment["TCC_DEVICE"] = "sim"
config.environment["TCC_SIM_GLOBAL_RACES"] = "1"
config.environment["TCC_SIM_LIBRARY"] = str(build / "lib/libtcc_sim.so")


def substitute(name: str, *words: object) -> None:
    config.substitutions.append((f"%{{{name}}}", shlex.join(map(str, words))))


substitute("cc", config.c_compiler, "-std=c99", "-Wall", "-Werror", f"-I{source / 'include'}")
substitute("cuda_includes", *(f"-isystem{folder}" for folder in config.cuda_include_dirs))
substitute("runtime", build / "lib/libtcc_runtime.a", "-lstdc++", "-lm")
substitute("lit", sys.executable, sys.argv[0])
substitute("lib", build / "lib")
substitute("inputs", source / "test/inputs")
substitute("model", source / "test/inputs/versions/torch-2.14.pt2")
substitute("tensors", source / "test/inputs/versions/torch-2.14.inputs.safetensors")
substitute("classifier", source / "docs/examples/classifier/classifier.pt2")
substitute("exits", source / "test/inputs/exits")
substitute("examples", source / "docs/examples")
