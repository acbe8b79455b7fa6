"""Jobs that run side by side take turns to be timed. Meanwhile the others are stopped."""

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

#: Names the folder that has an empty file for the process group of each job.
VARIABLE = "TCC_BENCH_TURNS"
#: For the work that the others have queued already.
SECONDS_TO_DRAIN = 0.3


def signal_others(folder: Path, number: signal.Signals) -> int:
    groups = [int(file.name) for file in folder.iterdir() if int(file.name) != os.getpgrp()]
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)
    return len(groups)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """At its end all jobs go on, even those stopped by one that died in its turn."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        signal_others(folder, signal.SIGCONT)
        os.close(descriptor)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    if VARIABLE not in os.environ:
        yield
        return
    folder = Path(os.environ[VARIABLE])
    with locked(folder):
        if signal_others(folder, signal.SIGSTOP):
            time.sleep(SECONDS_TO_DRAIN)
        yield
