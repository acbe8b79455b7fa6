"""Runs commands as a user of an installed tcc does."""

import os
import subprocess
import sys
from pathlib import Path

LLVM_TOOLS = "/usr/lib/llvm-22/bin"


def environment_of(prefix):
    path = [f"{prefix}/bin", str(Path(sys.executable).parent), os.environ["PATH"], LLVM_TOOLS]
    own = {name: value for name, value in os.environ.items() if name != "TCC_SIM_LIBRARY"}
    return own | {
        "PATH": os.pathsep.join(path),
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "TCC_DEVICE": "sim",
    }


def sh(script, cwd, env=None):
    """Returns all that it printed."""
    command = ["bash", "-euo", "pipefail", "-c", script]
    process = subprocess.run(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.returncode == 0, f"$ {script}\n{process.stdout[-4000:]}"
    return process.stdout
