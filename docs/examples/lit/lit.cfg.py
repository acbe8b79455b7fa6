"""Run as `lit docs/examples/lit`, with tcc, FileCheck and `not` on PATH."""

import os
import tempfile
from pathlib import Path
from typing import Any

import lit.formats

config: Any = globals()["config"]  # lit defines it.
config.name = "classifier"
config.test_format = lit.formats.ShTest()
config.suffixes = [".test"]
config.test_exec_root = str(Path(tempfile.gettempdir(), f"classifier-lit-{os.getuid()}"))
config.environment |= {name: os.environ[name] for name in ("CUDA_HOME",) if name in os.environ}
config.substitutions.append(
    ("%{model}", str(Path(__file__).parents[1] / "classifier/classifier.pt2"))
)
