"""Compiles for the device that the example will run on."""

import subprocess
import sys
from pathlib import Path

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def compile_library(library: Path, *arguments: str | Path) -> None:
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability()) if DEVICE == "cuda" else "cpu"
    command = [sys.executable, "-m", "tcc", *map(str, arguments), f"--arch={arch}"]
    if subprocess.run([*command, "-o", str(library)], check=False).returncode:
        sys.exit(1)  # tcc has said why.
