"""Runs tasks as processes until time is up, and saves the results and the evidence after each."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from evidence import LOG, add_to_archive, folder_name, gather
from results import EVIDENCE, RECORD, RESULTS, Record, Results, save

#: With less time left than this, a task would hardly get past its imports.
LEAST_SECONDS = 20
SECONDS_FOR_A_TRACEBACK = 2


@dataclass(frozen=True)
class Task:
    name: str
    #: Takes the folder for the process's files, among which may be its record.
    command: Callable[[Path], list[str]]
    seconds_allowed: float
    environment: dict[str, str] = field(default_factory=dict)
    #: An exit status that means that there was nothing to do.
    nothing_to_do: int | None = None


def run_process(task: Task, folder: Path, seconds: float) -> int | None:
    """The exit status, or None if time ran out."""
    scratch = folder / "tmp"
    scratch.mkdir()
    own = {"TMPDIR": str(scratch), "PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1"}
    with (folder / LOG).open("w") as log:
        process = subprocess.Popen(
            task.command(folder),
            env=os.environ | task.environment | own,
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGABRT)  # Python then says where each thread hangs.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_FOR_A_TRACEBACK)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With the compilers that it started.
        process.wait()


def run_task(task: Task, seconds: float, archive: Path) -> tuple[Record, bool]:
    """Also returns whether it ended in time. If not, the record has what it had found so far."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        status = run_process(task, folder, seconds)
        output = (folder / LOG).read_text(errors="replace").strip()
        output = output.replace(name, f"{archive.name}/{folder_name(task.name)}")
        last_line = output.rpartition("\n")[2].strip("= ")[:200]
        record = Record("passed", last_line)
        if (folder / RECORD).exists():
            record = Record.parse(json.loads((folder / RECORD).read_text()))
        record.seconds = round(time.monotonic() - start, 1)
        if status is None:
            record.status, record.message = "failed", f"stopped after {seconds:.0f} s"
        elif status == task.nothing_to_do:
            record.status = "skipped"
        elif status:
            record.status, record.message = "failed", f"exit status {status}: {last_line}"
        add_to_archive(archive, task.name, gather(folder, record.status == "failed"))
    if record.status == "failed" or any(c.failure for c in record.contenders.values()):
        print(output[-3000:], flush=True)
    return record, status is not None


def run_piece(tasks: list[Task], results: Results, folder: Path, deadline: float) -> int:
    """Runs the tasks that have no record, up to a `time.monotonic()`. Returns how many are left."""
    waiting = [task for task in tasks if task.name not in results.records]
    for index, task in enumerate(waiting):
        seconds_left = deadline - time.monotonic()
        if index and seconds_left < LEAST_SECONDS:
            return len(waiting) - index
        print(f"[{index + 1}/{len(waiting)}] {task.name}", flush=True)
        seconds = max(0, min(seconds_left, task.seconds_allowed))
        record, in_time = run_task(task, seconds, folder / EVIDENCE)
        if not in_time and seconds_left < task.seconds_allowed:
            if index:
                return len(waiting) - index
            # A task that a whole piece is too short for must not hold up the others for ever.
            record.message = "it needs more time; give --retry and more --minutes"
        results.add(task.name, record)
        save(results, folder / RESULTS)
        print(f"  {record.status} in {record.seconds:.0f} s", flush=True)
    return 0
