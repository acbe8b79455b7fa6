"""An installed tcc in users' builds. The slow tests start from the packages and from a git URL."""

import gzip
import re
import shutil
import struct
import sys
from pathlib import Path

import export_mnist
import pytest
from harness import ROOT
from shell import environment_of, sh

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
BUILDS = {
    "ninja": ("cmake -S ../examples/mnist -B . -G Ninja", "ninja"),
    "cmake_make": ("cmake -S ../examples/mnist -B . -G 'Unix Makefiles'", "make -j2"),
    "make": (":", "make -j2 -f ../examples/mnist/Makefile"),
}


@pytest.fixture
def project(tmp_path):
    """A build folder with the exported models and a little data, beside a copy of the examples."""
    if not FASHION_MNIST.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    shutil.copytree(ROOT / "docs/examples", tmp_path / "examples")
    folder = tmp_path / "out"
    export_mnist.export(folder)
    for path in FASHION_MNIST.glob("*.gz"):
        header, each = (16, 784) if "images" in path.name else (8, 1)
        with gzip.open(path) as file:
            data = file.read(header + 1000 * each)
        (folder / path.stem).write_bytes(data[:4] + struct.pack(">I", 1000) + data[8:])
    return folder


def assert_learns(folder, env):
    assert float(re.search(r"accuracy: ([\d.]+)", sh("./mnist --data=.", folder, env))[1]) > 40


def assert_learns_without_cuda(folder, env):
    """Any use of ptxas, libdevice or the simulator would fail."""
    env = env | dict.fromkeys(["TCC_PTXAS", "TCC_LIBDEVICE", "TCC_SIM_LIBRARY"], "/nowhere")
    del env["TCC_DEVICE"]
    configure, build = BUILDS["ninja"]
    sh(f"{configure} -DARCH=cpu && {build} && rm -f mnist.safetensors", folder, env)
    assert sh("./mnist --data=. --stop-at=1", folder, env).startswith("running on the CPU")
    assert_learns(folder, env)


def products_in(folder):
    names = ("*.o", "trainer.h", "predictor.h", "mnist")
    files = (path for name in names for path in folder.rglob(name) if path.is_file())
    return {path.name: path.stat().st_mtime_ns for path in files}


@pytest.mark.slow
@pytest.mark.parametrize("system", BUILDS)
def test_only_a_touched_model_is_compiled_again(installed, project, system):
    (configure, build), env = BUILDS[system], environment_of(installed)

    def remade(script):
        before = products_in(project)
        sh(script, project, env)
        return {name for name, time in products_in(project).items() if before.get(name) != time}

    sh(f"{configure} && {build}", project, env)
    assert_learns(project, env)
    assert remade(build) == set()
    assert remade(f"touch predictor.pt2 && {build}") == {"predictor.o", "mnist"}
    assert remade(build) == set()

    export_mnist.export(project, batch=50)
    assert {"trainer.h", "main.o" if system == "make" else "main.c.o"} <= remade(build)


def test_the_cpu_needs_no_cuda(installed, project):
    assert_learns_without_cuda(project, environment_of(installed))


def test_nothing_of_the_build_is_needed(installed):
    programs = "bin/tcc bin/tcc-opt lib/libtcc_sim.so lib/libtcc_runtime.so"
    assert not re.search(r"LLVM|MLIR|boost|blas|not found", sh(f"ldd {programs}", installed))
    assert "STATIC_TLS" not in sh("readelf -d lib/*.so", installed)  # dlopen could fail.
    found = sh("bin/tcc doctor && bin/tcc-opt --help", installed, environment_of(installed))
    assert f"{installed}/lib/libtcc_sim.so" in found
    assert "--tcc-fuse" in found
    sh(f"! grep -rI {ROOT} .", installed)


def test_man_page_has_every_flag(installed):
    page = (installed / "share/man/man1/tcc.1").read_text().replace("\\-", "-")
    for flag in re.findall(r"^  (-\S+)", sh("bin/tcc --help; bin/tcc run --help", installed), re.M):
        assert f".B {flag}" in page


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--memory", "--memory-budget"),
        ("insp", "inspect"),
        ("run --dev", "--device"),
        ("--mode = tr", "train"),
    ],
)
def test_completion(installed, tmp_path, words, expected):
    script = f"""set +eu; . {installed}/share/bash-completion/completions/tcc
        COMP_WORDS=(tcc {words}); COMP_CWORD={len(words.split())}
        _tcc_tensor tcc; echo ${{COMPREPLY[*]}}"""
    assert sh(script, tmp_path, environment_of(installed)).strip() == expected


def test_mistake_in_a_cmake_call_is_named(installed, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nfind_package(tcc REQUIRED)\n"
        "tcc_add_model(m MODEL m.pt2 MODE fit)\n"
    )
    assert "MODE is infer, grad or train" in sh("! cmake -B b", tmp_path, environment_of(installed))


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """Made in a clone of the last commit, which is then removed with its build."""
    folder = tmp_path_factory.mktemp("packages")
    sh(
        f"git clone -q {ROOT} clone && clone/tools/dev package\n"
        "mv clone/build/packages/tcc* . && rm -rf clone",
        folder,
    )
    return folder


@pytest.mark.slow
def test_tarball(packages, project):
    sh(f"mkdir ../tree && tar -xf {packages}/*.tar.gz -C ../tree --strip-components=1", project)
    env = environment_of(project.parent / "tree")
    sh(" && ".join(BUILDS["ninja"]), project, env)
    assert_learns(project, env)
    assert_learns_without_cuda(project, env)


@pytest.mark.slow
def test_deb_shares_no_file_with_the_tiny_c_compiler(packages, project):
    sh(
        f"dpkg-deb -x {packages}/*.deb ../root\n"
        "apt-get download -qq tcc && dpkg-deb -x tcc_*.deb ../tiny",
        project,
    )
    ours, theirs = (
        {path.relative_to(root) for path in root.rglob("*") if not path.is_dir()}
        for root in (project.parent / "root", project.parent / "tiny")
    )
    assert Path("usr/bin/tcc") in theirs
    assert ours & theirs == set()
    env = environment_of(project.parent / "root/usr")
    sh(BUILDS["make"][1], project, env)
    assert_learns(project, env)


def environment_with(requirement, folder):
    """A virtual environment that also sees this one's PyTorch."""
    sh(f"{sys.executable} -m venv env && env/bin/pip install -q --no-deps {requirement}", folder)
    (site,) = folder.glob("env/lib/python*/site-packages")
    (site / "torch.pth").write_text(str(Path(pytest.__file__).parents[1]))
    return environment_of(folder / "env")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip(packages, project, source):
    env = environment_with(
        f"{packages}/*.whl" if source == "wheel" else f"git+file://{ROOT}", project.parent
    )
    sh(" && ".join(BUILDS["ninja"]), project, env)
    assert_learns(project, env)
    assert_learns_without_cuda(project, env)
    without_import = (
        "import torch; print(torch.compile(lambda x: x + 1, backend='tcc')(torch.ones(1)))"
    )
    printed = sh(
        f'tcc --version; python -c "{without_import}"',
        project,
        env | {"TCC_CACHE_DIR": str(project)},
    )
    assert re.search(r"tcc \d.*tensor\(\[2.\]\)", printed, re.S)


@pytest.mark.slow
def test_fetch_content(project):
    configure, build = BUILDS["ninja"]
    env = environment_of(project / "nowhere")
    sh(f"{configure} -DTCC_URL=file://{ROOT} && {build}", project, env)
    assert_learns(project, env)
    assert "Compiling model" not in sh(build, project, env)
