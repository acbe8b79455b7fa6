"""Runs tasks as processes until time is up, and saves the results after each."""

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

from results import Record, Results, save

#: With less time left than this, a task would hardly get past its imports.
LEAST_SECONDS = 20


@dataclass(frozen=True)
class Task:
    name: str
    #: Takes the path at which the process may leave its record.
    command: Callable[[Path], list[str]]
    environment: dict[str, str] = field(default_factory=dict)
    #: An exit status that means that there was nothing to do.
    nothing_to_do: int | None = None


def run_process(command: list[str], env: dict[str, str], log: Path, seconds: float) -> int | None:
    """The exit status, or None if time ran out."""
    with log.open("w") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output, process_group=0)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With the compilers that it started.
        process.wait()


def run_task(task: Task, seconds: float) -> Record | None:
    """None if time ran out."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path, log = Path(folder, "record.json"), Path(folder, "log")
        environment = os.environ | task.environment | {"TMPDIR": folder}
        status = run_process(task.command(path), environment, log, seconds)
        if status is None:
            return None
        output = log.read_text(errors="replace").strip()
        last_line = output.rpartition("\n")[2][:200]
        record = Record("passed", last_line)
        if path.exists():
            record = Record.parse(json.loads(path.read_text()))
    if status == task.nothing_to_do:
        record.status = "skipped"
    elif status:
        record.status, record.message = "failed", f"exit status {status}: {last_line}"
    if record.status == "failed" or any(c.failure for c in record.contenders.values()):
        print(output[-3000:], flush=True)
    return record


def run_piece(tasks: list[Task], results: Results, path: Path, deadline: float) -> int:
    """Runs the tasks that have no record, up to a `time.monotonic()`. Returns how many are left."""
    waiting = [task for task in tasks if task.name not in results.records]
    for index, task in enumerate(waiting):
        seconds = deadline - time.monotonic()
        if index and seconds < LEAST_SECONDS:
            return len(waiting) - index
        print(f"[{index + 1}/{len(waiting)}] {task.name}", flush=True)
        record = run_task(task, seconds)
        if record is None and index:
            return len(waiting) - index
        # A task that a whole piece is too short for must not hold up the others for ever.
        too_long = Record("failed", "it needs more time; give --retry and more --minutes")
        results.records[task.name] = record or too_long
        save(results, path)
    return 0
