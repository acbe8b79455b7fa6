"""Runs `tcc tune`."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import installation
from .errors import CompileError


def tune(
    model: str | os.PathLike[str], output: str | os.PathLike[str], flags: Sequence[str] = ()
) -> Path:
    """Times the candidates of a .pt2 file on this GPU, and writes the file for `--tuning`.

    `flags` are those that the model is compiled with, and any of `tcc tune`'s own. Progress goes to
    the standard error. A second call resumes.
    """
    command: list[str | Path] = [
        installation.compiler(),
        "tune",
        Path(model),
        "-o",
        Path(output),
        *flags,
    ]
    problem = ""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        for line in process.stderr or ():
            if problem or (": error: " in line and not line.startswith("tcc: rejected")):
                problem += line
            else:
                print(line, end="", file=sys.stderr, flush=True)
    if process.returncode:
        raise CompileError(problem.strip() or f"tcc ended with status {process.returncode}")
    return Path(output)
