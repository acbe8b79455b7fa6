"""Finds the compiler, and runs it."""

import functools
import os
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from pathlib import Path

from .errors import CompileError, Error


def candidates() -> Iterator[Path]:
    # The wheel's bin folder is above site-packages, or beside the package after pip's --target.
    folders = Path(__file__).resolve().parents
    yield from (folder / "bin/tcc-tensor" for folder in folders[1:5])
    if folders[1].match("tools/python"):
        yield folders[3] / "build/bin/tcc"
    if found := shutil.which("tcc-tensor"):  # A plain `tcc` may be the Tiny C Compiler.
        yield Path(found)


def compiler() -> Path:
    if chosen := os.environ.get("TCC_COMPILER"):
        if not Path(chosen).is_file():
            raise Error(f"there is no compiler at {chosen}, which TCC_COMPILER names")
        return Path(chosen).resolve()
    for path in candidates():
        if path.is_file():
            return path.resolve()
    raise Error("cannot find the compiler; put tcc-tensor on PATH, or name it in TCC_COMPILER")


def prefix() -> Path:
    """The folder that holds the compiler's bin, lib and include, as for CMAKE_PREFIX_PATH."""
    return compiler().parents[1]


def run(*arguments: str | Path) -> str:
    """Returns the standard output. The compiler's warnings become Python's."""
    command = [compiler(), *arguments]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        raise CompileError(process.stderr.strip() or f"tcc ended with status {process.returncode}")
    if process.stderr:
        warnings.warn(process.stderr.strip(), stacklevel=2)
    return process.stdout


@functools.cache
def supported(names: frozenset[str]) -> frozenset[str]:
    """Those of the operators, such as "aten::add.Tensor", that the compiler takes."""
    return frozenset(run("operators", *sorted(names)).split()) if names else names
