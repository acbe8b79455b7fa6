"""The linters. As a program, this reformats, applies ruff's safe fixes and writes the reference."""

import subprocess
import sys
from pathlib import Path

from tally import Tally
from tidy import run_clang_tidy

ROOT = Path(__file__).resolve().parents[2]
RUFF = [sys.executable, "-m", "ruff"]
REFERENCE = [sys.executable, "tools/checks/reference.py"]
SOURCE_FOLDERS = ("dialects", "docs", "include", "lib", "test", "tools")


def sources(*suffixes: str) -> list[str]:
    paths = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(str(path.relative_to(ROOT)) for path in paths if path.suffix in suffixes)


def c_family_sources() -> list[str]:
    return sources(".c", ".cpp", ".cu", ".h")


def run_linters(build: Path, cache: Path, jobs: int) -> Tally:
    typed = [path for path in sources(".py") if not path.startswith("test/")]
    commands = {
        "clang-format": ["clang-format-22", "--dry-run", "-Werror", *c_family_sources()],
        "ruff check": [*RUFF, "check", "--quiet"],
        "ruff format": [*RUFF, "format", "--quiet", "--diff"],
        "mypy": [sys.executable, "-m", "mypy", "--no-error-summary", *typed],
        "docs/reference": [*REFERENCE, "--check"],
    }
    statuses = {
        name: subprocess.run(command, cwd=ROOT).returncode for name, command in commands.items()
    }
    statuses["clang-tidy"] = run_clang_tidy(ROOT, build, cache / "clang-tidy", jobs)
    for name, status in statuses.items():
        print(f"{name}: {'FAILED' if status else 'ok'}", flush=True)
    return sum(map(Tally.of_status, statuses.values()), Tally())


def reformat() -> None:
    subprocess.run(["clang-format-22", "-i", *c_family_sources()], cwd=ROOT, check=True)
    subprocess.run([*RUFF, "check", "--quiet", "--fix-only"], cwd=ROOT, check=True)
    subprocess.run([*RUFF, "format", "--quiet"], cwd=ROOT, check=True)
    subprocess.run(REFERENCE, cwd=ROOT, check=True)


if __name__ == "__main__":
    reformat()
