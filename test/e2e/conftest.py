import dataclasses
import fcntl
import importlib
import itertools
import re
import subprocess
from pathlib import Path

import pytest
import torch

pytest.register_assert_rewrite("comparison", "harness")

from harness import ROOT, Function, Model, Tcc  # noqa: E402
from library_judge import LibraryJudge, is_fused, is_later_part, read_log  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--tcc", type=Path, default=ROOT / "build/bin/tcc", help="the compiler to test"
    )
    parser.addoption(
        "--device",
        choices=["auto", "cuda", "cpu", "sim"],
        default="auto",
        help="auto: a GPU, or the simulator",
    )
    parser.addoption("--sanitize", action="store_true", help="CPU code under AddressSanitizer")
    parser.addoption("--programs", type=int, default=1000, help="how many random programs")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu_code") and item.config.getoption("device") == "cpu":
        pytest.skip("it is about the code for a GPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def global_races_checked(request, monkeypatch):
    """Not in the slow tests, whose large models would need too much memory for it."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("TCC_SIM_GLOBAL_RACES", "1")


@pytest.fixture(scope="session")
def tcc(pytestconfig):
    device = pytestconfig.getoption("device")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "sim"
    path = pytestconfig.getoption("tcc").absolute()
    return Tcc(path, device, sanitizes=pytestconfig.getoption("sanitize"))


@pytest.fixture
def fast_tcc(tcc):
    """A pretrained model would take the simulator too long."""
    return dataclasses.replace(tcc, device="cpu") if tcc.device == "sim" else tcc


@pytest.fixture(scope="session")
def library_judge(tcc):
    judge = LibraryJudge(tcc.path.with_name("library-judge"))
    yield judge
    judge.close()


@pytest.fixture(autouse=True)
def library_log(library_judge, tmp_path_factory):
    """Whatever a test asks of cuDNN and cuBLASLt, the real ones must accept too."""
    log = tmp_path_factory.getbasetemp() / "libraries.log"
    log.unlink(missing_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TCC_LIBRARY_LOG", str(log))
        yield log
    lines = read_log(log)
    # The runtime works around a refusal, and so would hide a call that is wrong.
    wrong = re.compile(r"refused to run: \w+_(INVALID_VALUE|BAD_PARAM)")
    assert [line for line in lines if wrong.match(line["outcome"])] == []
    if library_judge.program.exists():  # A bundle has none; test_real_libraries.py says so.
        problems = [line for line in lines if not is_fused(line) and not is_later_part(line)]
        assert library_judge.faults(problems, where_offered=True) == []


@pytest.fixture
def export(tcc, tmp_path):
    """`export(module_or_function, inputs, **options)` saves a .pt2 file and returns its Model."""
    numbers = itertools.count()

    def export_model(module, inputs, **options):
        return Model.export(tcc, tmp_path / f"model{next(numbers)}", module, inputs, **options)

    return export_model


@pytest.fixture
def simulator_in_process(tcc, monkeypatch):
    """Lets a compiled library that the test loads find the simulator."""
    monkeypatch.setenv("TCC_SIM_LIBRARY", str(tcc.path.parents[1] / "lib/libtcc_sim.so"))


@pytest.fixture
def exported(package, tcc, tmp_path):
    """As `export`, but through tcc.export."""

    def export_model(function, inputs, **options):
        module = function if isinstance(function, torch.nn.Module) else Function(function)
        path = package.export(module, inputs, tmp_path / "model.pt2", **options)
        return Model(tcc, path, module, inputs)

    return export_model


@pytest.fixture
def place(tcc, monkeypatch):
    """PyTorch's device beside tcc's: "cuda", or "cpu" for the CPU and the simulator."""
    if tcc.device != "cuda":
        return "cpu"
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return "cuda"


@pytest.fixture
def package(tcc, place, monkeypatch, tmp_path_factory):
    """The Python package, with a cache that lasts for the session. It uses a GPU if there is one,
    so pass what it runs through `against_eager.on_device`."""
    monkeypatch.setenv("TCC_COMPILER", str(tcc.path))
    monkeypatch.setenv("TCC_DEVICE", tcc.device)
    monkeypatch.setenv("TCC_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "objects"))
    torch._dynamo.reset()
    return importlib.import_module("tcc")


@pytest.fixture(scope="session")
def installed(tcc, tmp_path_factory):
    """The prefix of `cmake --install`, after a move."""
    build, folder = tcc.path.parents[1], tmp_path_factory.getbasetemp()
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("needs tcc's build folder")
    # Each worker of pytest-xdist installs for itself, and installing may link.
    with (build / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(["cmake", "--install", build, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "installed")
