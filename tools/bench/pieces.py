"""Runs tasks as processes until time is up, and saves the results and the evidence after each."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import turns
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


class Piece:
    """Runs the tasks that have no record, up to a `time.monotonic()`."""

    def __init__(self, results: Results, folder: Path, deadline: float, groups: Path) -> None:
        self.results, self.folder, self.deadline, self.groups = results, folder, deadline, groups
        self.writing = threading.Lock()
        self.is_interrupted = False

    def run_process(self, task: Task, folder: Path, seconds: float) -> int | None:
        """The exit status, or None if time ran out."""
        scratch = folder / "tmp"
        scratch.mkdir()
        own = {"TMPDIR": str(scratch), "PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1"}
        with (folder / LOG).open("w") as log, turns.locked(self.groups):
            process = subprocess.Popen(
                task.command(folder),
                env=os.environ | task.environment | own | {turns.VARIABLE: str(self.groups)},
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
            (self.groups / str(process.pid)).touch()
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
            with turns.locked(self.groups):
                (self.groups / str(process.pid)).unlink()

    def run_task(self, task: Task, seconds: float) -> tuple[Record, bool]:
        """Also returns whether it ended in time. If not, the record has what it had found."""
        start = time.monotonic()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            folder = Path(name)
            status = self.run_process(task, folder, seconds)
            output = (folder / LOG).read_text(errors="replace").strip()
            output = output.replace(name, f"{EVIDENCE}/{folder_name(task.name)}")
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
            files = gather(folder, record.status == "failed")
        with self.writing:
            add_to_archive(self.folder / EVIDENCE, task.name, files)
        if record.status == "failed" or any(c.failure for c in record.contenders.values()):
            print(output[-3000:], flush=True)
        return record, status is not None

    def finish(self, task: Task, index: int, count: int) -> bool:
        """Whether the task got a record."""
        seconds_left = self.deadline - time.monotonic()
        if index and seconds_left < LEAST_SECONDS:
            return False
        print(f"[{index + 1}/{count}] {task.name}", flush=True)
        record, in_time = self.run_task(task, max(0, min(seconds_left, task.seconds_allowed)))
        if time.monotonic() >= self.deadline and not in_time:
            if index:
                return False
            # A task that a whole piece is too short for must not hold up the others for ever.
            record.message = "it needs more time; give --retry and more --minutes"
        with self.writing:
            if self.is_interrupted:
                return False
            self.results.add(task.name, record)
            save(self.results, self.folder / RESULTS)
        print(f"  {task.name}: {record.status} in {record.seconds:.0f} s", flush=True)
        return True


def run_piece(
    tasks: list[Task], results: Results, folder: Path, deadline: float, at_once: int = 1
) -> int:
    """Returns how many tasks are left."""
    waiting = [task for task in tasks if task.name not in results.records]
    with tempfile.TemporaryDirectory() as groups, ThreadPoolExecutor(at_once) as threads:
        piece = Piece(results, folder, deadline, Path(groups))
        count = len(waiting)
        try:
            return count - sum(threads.map(piece.finish, waiting, range(count), [count] * count))
        finally:
            piece.is_interrupted = True
            turns.signal_others(piece.groups, signal.SIGKILL)
