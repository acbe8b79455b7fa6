"""Puts the installed tree into the wheel, which pip unpacks into the environment's prefix."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class WithCompiler(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = Path(self.root, "build")
        # pip's variables for its isolated environment would break the one that tools/dev keeps.
        variables = {
            k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PIP_BUILD"))
        }
        command = [f"{self.root}/tools/dev", "build", "tcc"]
        subprocess.run(command, env=variables | {"TCC_NO_APT": "1"}, check=True)
        if version == "editable":  # The package then finds the checkout's build.
            return
        staged = build / "wheel"
        shutil.rmtree(staged, ignore_errors=True)
        install = ["cmake", "--install", str(build), "--component=main", f"--prefix={staged}"]
        subprocess.run(install, env=variables, check=True)
        build_data["shared_data"] = {str(folder): folder.name for folder in staged.iterdir()}
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-linux_x86_64"
