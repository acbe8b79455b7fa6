"""What the machine has, and the environment in which jobs find it."""

import hashlib
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from location import ROOT, simulator_for

SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
#: Only a bundle has it. It holds pytest and the other Python packages that a machine may lack.
VENDOR = ROOT / "vendor"


@dataclass(frozen=True)
class Setup:
    tcc: str
    #: Where tcc runs: "cuda" or "sim".
    device: str = "sim"
    #: Where PyTorch runs: "cuda" or "cpu". There are times only if both have the GPU.
    place: str = "cpu"
    arch: str = "sm_90"
    small: bool = True
    #: The GPUs, or as many simulated ones.
    ranks: int = 2
    #: Whether tcc tunes each workload first.
    tunes: bool = False


def installed(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "none"


def describe(setup: Setup, sanitizer: str | None) -> dict[str, str]:
    import torch

    setting = {"device": "simulator"}
    if setup.device == "cuda":
        setting = {"device": torch.cuda.get_device_name(), "CUDA": torch.version.cuda}
        setting["GPUs"] = str(setup.ranks)
        if shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
            answer = subprocess.run(query, capture_output=True, text=True).stdout
            setting["driver"] = answer.partition("\n")[0]
    tcc = Path(setup.tcc)
    runtime = tcc.parents[1] / "lib/libtcc_runtime.a"
    setting["tcc"] = hashlib.sha256(tcc.read_bytes() + runtime.read_bytes()).hexdigest()[:12]
    setting |= {name: installed(name) for name in ("torch", "triton", "transformers")}
    return setting | {"size": "small" if setup.small else "full", "sanitizer": sanitizer or "none"}


def folder_of(package: str) -> Path | None:
    found = importlib.util.find_spec(package)
    return Path(found.origin).parent if found and found.origin else None


def toolkit_program(name: str) -> str | None:
    roots = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = os.pathsep.join(f"{root}/bin" for root in roots if root)
    return shutil.which(name) or shutil.which(name, path=folders)


def stand_in_for_toolkit() -> dict[str, str]:
    """Triton comes with PyTorch, and has all that tcc needs of a CUDA toolkit."""
    triton = folder_of("triton")
    if not VENDOR.exists() or not triton or toolkit_program("ptxas"):
        return {}
    files = {"TCC_PTXAS": "bin/ptxas", "TCC_LIBDEVICE": "lib/libdevice.10.bc"}
    return {v: os.environ.get(v, f"{triton}/backends/nvidia/{file}") for v, file in files.items()}


def environment_for(setup: Setup) -> dict[str, str]:
    def extended(variable: str, *folders: Path) -> str:
        return os.pathsep.join(filter(None, [os.environ.get(variable), *map(str, folders)]))

    # There may be no other copies of NVIDIA's libraries than those that came with PyTorch.
    torch = folder_of("torch")
    libraries = sorted(torch.parent.glob("nvidia/*/lib")) if torch else []
    return stand_in_for_toolkit() | {
        "TCC_DEVICE": setup.device,
        "TCC_SIM_LIBRARY": simulator_for(Path(setup.tcc)),
        "LD_LIBRARY_PATH": extended("LD_LIBRARY_PATH", *libraries),
        "PYTHONPATH": extended("PYTHONPATH", VENDOR),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        # The GPU would stand idle during a download, or while one is tried again and again.
        "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "1"),
    }


def sanitizer_command(tool: str) -> list[str]:
    program = toolkit_program("compute-sanitizer")
    if not program:
        sys.exit("error: compute-sanitizer is neither on PATH nor in the CUDA toolkit")
    return [program, "--tool", tool, "--error-exitcode", "1"]
