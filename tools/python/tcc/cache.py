"""Compiled libraries on disk, named by all that went into them. Processes may share the folder."""

import atexit
import functools
import hashlib
import itertools
import os
import shutil
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from . import installation


class CacheInfo(NamedTuple):
    """What this process has done."""

    folder: Path
    compiled: int
    reused: int


counts: Counter[str] = Counter()
locks: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def folder() -> Path:
    if chosen := os.environ.get("TCC_CACHE_DIR"):
        return Path(chosen).absolute()
    try:
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    except RuntimeError:  # A container's user may have no home.
        return private_folder(os.getpid())
    return Path(caches, "tcc/objects").absolute()


def cache_info() -> CacheInfo:
    return CacheInfo(folder(), counts["compiled"], counts["reused"])


@functools.cache
def private_folder(process: int) -> Path:
    """For what a cache cannot take. A forked child has its own, and leaves its parent's."""
    made = Path(tempfile.mkdtemp(prefix="tcc-objects-"))

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:
            shutil.rmtree(made, ignore_errors=True)

    return made


def ensure(content: bytes, write: Callable[[Path], object]) -> tuple[Path, bool]:
    """The file for `content`, and whether `write` had to make it."""
    name = f"{hashlib.sha256(content).hexdigest()[:32]}.so"
    try:
        return ensure_at(folder() / name, write)
    except OSError:  # The cache is read-only, full or another user's.
        return ensure_at(private_folder(os.getpid()) / name, write)


def ensure_at(path: Path, write: Callable[[Path], object]) -> tuple[Path, bool]:
    with locks[path]:
        if os.access(path, os.R_OK):
            return path, False
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            made = Path(scratch, "model.so")
            write(made)
            with made.open("rb") as file:
                os.fsync(file.fileno())  # Half a library would crash every later run.
            made.replace(path)
    return path, True


def tuning_files(flags: Sequence[str]) -> list[Path]:
    joined = [
        Path(flag.removeprefix("--tuning=")) for flag in flags if flag.startswith("--tuning=")
    ]
    return joined + [Path(file) for flag, file in itertools.pairwise(flags) if flag == "--tuning"]


def compiled(model: bytes, flags: Sequence[str]) -> Path:
    """The library for the bytes of a .pt2 file."""

    def compile_to(library: Path) -> None:
        library.with_suffix(".pt2").write_bytes(model)
        installation.run(library.with_suffix(".pt2"), "-o", library, *flags)

    tools = [installation.compiler(), installation.prefix() / "lib/libtcc_runtime.a"]
    versions = [(tool.stat().st_size, tool.stat().st_mtime_ns) for tool in tools if tool.exists()]
    tunings = [file.read_bytes() for file in tuning_files(flags) if file.is_file()]
    path, is_new = ensure(repr((versions, list(flags), tunings)).encode() + model, compile_to)
    counts["compiled" if is_new else "reused"] += 1
    return path


def snapshot(library: Path) -> Path:
    """A copy to load. Given a name that it knows, the loader would not read a rebuilt file."""
    content = library.read_bytes()
    return ensure(content, lambda path: path.write_bytes(content))[0]
