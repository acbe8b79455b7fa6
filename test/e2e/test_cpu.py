"""What is particular to the CPU target. With --device=cpu the other files test its results too."""

import ctypes
import json
import math
import os
import subprocess
import sys
from ctypes import byref, c_char_p, c_size_t, c_void_p, sizeof
from dataclasses import replace

import models
import pytest
import torch
import torch.nn.functional as F
from harness import Net, leaf, read_tensors
from reference import identical
from tcc.program import Program
from tcc.structs import Backend, Options
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from training import adamw, assert_follows_pytorch, moments_in, train

#: Without AVX-512, the best is AVX2 or less.
BELOW_BEST = ["avx2", "sse2"] if torch.backends.cpu.get_cpu_capability() == "AVX512" else ["sse2"]
LEVELS = pytest.mark.parametrize(
    "env", [{}, *({"TCC_CPU_ISA": name} for name in BELOW_BEST)], ids=["best", *BELOW_BEST]
)
EXTERNAL_STATE, UNCHANGED_WEIGHTS = 1, 16


@pytest.fixture(scope="session")
def tcc(tcc):
    return replace(tcc, device="cpu")


def assert_same_bits(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not identical(ours[name], theirs[name])] == []


def library_of(model, *flags, arch="cpu"):
    path = model.path.with_suffix(".so")
    model.tcc(model.path, "-o", path, f"--arch={arch}", *flags)
    return path


#: The largest error in units of the last place, as docs/cpu.md states it.
ERRORS = {"exp": 1.1, "expm1": 2, "log": 1, "log1p": 3, "tanh": 3, "erf": 3}


def errors_in_last_place(ours, exact):
    rounded = exact.float()
    is_number = rounded.isfinite()
    assert_close(ours[~is_number], rounded[~is_number], equal_nan=True)
    is_zero = exact == 0
    assert torch.equal(ours[is_zero].signbit(), exact[is_zero].signbit())
    unit = torch.exp2((torch.frexp(exact).exponent - 24).clamp(min=-149).double())
    return ((ours - exact).abs() / unit)[is_number]


def check_accuracy(export, env, bits):
    def functions(x):
        return [getattr(torch, name)(x) for name in ERRORS]

    edges = torch.tensor([0.0, -0.0, 1, -1, math.inf, -math.inf, math.nan, 88.72, 88.73, -103.9])
    x = torch.cat([edges, bits.to(torch.int32).view(torch.float32)])
    results = export(functions, {"x": x}).run(env=env)
    pairs = zip(ERRORS, functions(x.double()), strict=True)
    worst = {
        name: errors_in_last_place(results[f"output.{number}"], exact).max().item()
        for number, (name, exact) in enumerate(pairs)
    }
    print(worst)
    assert {name: error for name, error in worst.items() if error > ERRORS[name]} == {}


@LEVELS
def test_vector_math_has_the_stated_accuracy(export, env):
    check_accuracy(export, env, torch.arange(-(2**31), 2**31, 8191))


@pytest.mark.slow
@LEVELS
def test_vector_math_on_many_more_numbers(export, env):
    check_accuracy(export, env, torch.arange(-(2**31), 2**31, 251))


@LEVELS
def test_matmuls_at_the_edges_of_tiles_and_blocks(export, env):
    sizes = [(1, 1, 1), (1, 700, 33), (7, 3, 17), (13, 1031, 8), (301, 65, 290), (50, 0, 9)]

    def products(pairs):
        return [F.gelu(a @ b + 1) for a, b in pairs] + [b.t() @ a.t() for a, b in pairs]

    inputs = {}
    for number, (rows, terms, columns) in enumerate(sizes):
        inputs |= {f"a{number}": leaf(rows, terms), f"b{number}": leaf(terms, columns)}

    def forward(**given):
        return products([(given[f"a{n}"], given[f"b{n}"]) for n in range(len(sizes))])

    export(forward, inputs).check(env=env)


def convolutions():
    """A first layer, Winograd, strided, depthwise, grouped, 1 x 1 and transposed."""
    return nn.Sequential(
        nn.Conv2d(3, 64, 5, 2, 2),
        nn.Conv2d(64, 72, 3, padding=1, bias=False),
        nn.BatchNorm2d(72),
        nn.SiLU(),
        nn.Conv2d(72, 40, 3, 2, 1),
        nn.Conv2d(40, 40, 5, padding=4, dilation=2, groups=40),
        nn.Conv2d(40, 40, 3, padding=1, groups=10),
        nn.Conv2d(40, 36, (1, 3), groups=2),
        nn.Conv2d(36, 19, 1),
        nn.ConvTranspose2d(19, 5, 3, 2),
    )


@LEVELS
@pytest.mark.parametrize("mode", ["infer", "grad"])
def test_each_kind_of_convolution(export, mode, env):
    module = models.randomize_vectors(convolutions()).train(mode == "grad")
    model = export(module, {"input": leaf(2, 3, 45, 38)})
    model.check(mode, env=env)
    assert "kernel.winograd" in model.emit("kernel", mode, flags=["--arch=cpu"])


class Block(nn.Module):
    """Large enough for each of its kernels to be divided among threads."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.stem, self.table = nn.Conv2d(8, 96, 3, padding=1), nn.Embedding(50, 96)
        self.layer = nn.TransformerEncoderLayer(96, 3, 200, dropout, "gelu", batch_first=True)

    def forward(self, images, tokens):
        x = self.stem(images).flatten(2).mT + self.table(tokens)
        return self.layer(x).cumsum(1).square().mean()


def block(export, dropout=0.0, side=12):
    inputs = {"images": torch.randn(3, 8, side, side), "tokens": torch.randint(50, (3, side**2))}
    return export(models.randomize_vectors(Block(dropout)), inputs)


def test_any_number_of_threads_gives_the_same_bits(export):
    model = block(export, dropout=0.1)
    library = replace(model, path=library_of(model, "--mode=train", "--clip-norm=1"))
    alone, *others = (
        train(library, [f"--weights={model.path}"], steps=2, env={"TCC_THREADS": threads})[1]
        for threads in (1, 2, 3, 7)
    )
    for other in others:
        assert_same_bits(other, alone)


def test_dropout_draws_what_a_gpu_draws(export):
    def dropped(x):
        return F.dropout(x, 0.4), F.scaled_dot_product_attention(x, x, x, dropout_p=0.3)

    model = export(dropped, {"x": torch.randn(1, 2, 270, 16)})
    assert "kernel.attention" in model.emit("kernel"), "a GPU has other numbers for short attention"
    assert_close(model.run(), model.run(device="sim"), rtol=1e-4, atol=1e-4)


def test_one_object_and_one_checkpoint_serve_both_devices(export):
    model, recipe = block(export, side=4), adamw()
    library = replace(
        model, path=library_of(model, "--mode=train", *recipe.flags(), arch="sm_80,cpu")
    )
    path = model.path.with_name("checkpoint.safetensors")
    start = f"--weights={model.path}"
    for device in ("cpu", "sim", "cpu"):
        results = library.run("train", flags=[start, f"--checkpoint={path}"], device=device)
        start = f"--resume={path}"
    results |= moments_in(read_tensors(path))
    assert_follows_pytorch(results, model.module, recipe, [[model.inputs]] * 3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(("arch", "backend"), [("sm_80,cpu", Backend.CPU), ("sm_80", Backend.SIM)])
def test_auto_takes_cpu_code_before_the_simulator(package, export, arch, backend):
    loaded = package.load(
        library_of(export(nn.Linear(3, 2), {"input": leaf(3)}), arch=arch), device="auto"
    )
    instance = loaded._caller.instance
    assert instance.program.library.tcc_device_backend(instance.opened) == backend


def test_nothing_of_nvidia_is_needed(export):
    nowhere = dict.fromkeys(["TCC_PTXAS", "TCC_LIBDEVICE", "TCC_SIM_LIBRARY"], "/nowhere")
    model = export(*models.mnist())
    model.check(env=nowhere)
    assert "/nowhere" in model.run_error(device="sim", env=nowhere)


def test_mistakes_are_named(export):
    model = export(nn.Linear(3, 2), {"input": leaf(3)})
    for env, message in [
        ({"TCC_THREADS": "many"}, "TCC_THREADS is 'many', but must be a number from 1"),
        ({"TCC_THREADS": "0"}, "must be a number from 1"),
        ({"TCC_CPU_ISA": "neon"}, "must be sse2, avx2 or avx512"),
    ]:
        assert message in model.run_error(env=env)
    assert "is for GPUs" in model.run_error("train", flags=["--data-parallel"])
    for arch, device, remedy in [("cpu", "sim", "TCC_DEVICE=cpu"), ("sm_80", "cpu", "--arch=cpu")]:
        library = replace(model, path=library_of(model, arch=arch))
        assert remedy in library.run_error(flags=[f"--weights={model.path}"], device=device)


def test_attention_keeps_no_scores(export):
    length = 2048
    inputs = {name: leaf(1, 2, length, 32) for name in "qkv"}
    model = export(lambda q, k, v: F.scaled_dot_product_attention(q, k, v), inputs)
    assert model.report("grad", flags=["--arch=cpu"])["peak_bytes"] < 4 * length**2


def test_profile_has_times_by_module_and_line(export):
    model = block(export, side=4)
    path = model.path.with_name("profile.json")
    model.run(flags=[f"--profile={path}"])
    steps = json.loads(path.read_text())["steps"]
    (stem,) = [s for s in steps if "stem" in s["modules"] and s["name"].startswith("contraction")]
    assert stem["seconds"] > 0
    assert any(line.startswith("test_cpu.py:") for line in stem["source"])


def test_python_sees_every_write_to_a_packed_weight(package, export):
    module = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Flatten(2), nn.Linear(196, 40)).eval()
    x = torch.randn(2, 64, 16, 16)
    model = export(module, {"input": x})
    assert "plan.cached" in model.emit("plan", flags=["--arch=cpu"])
    loaded = package.load(library_of(model), module)
    for weight in module.parameters():
        with torch.no_grad():
            loaded(x)
            weight.data.view(-1)[-1] += 1  # PyTorch's version counter misses this.
            assert_close(loaded(x), module(x), rtol=1e-4, atol=1e-4)


class Linear:
    """A compiled linear layer, through the C API."""

    def __init__(self, library, x, flags=0, shares=None):
        self.program, self.x, self.model = Program(library), x, c_void_p()
        options = Options(sizeof(Options), None, shares and shares.model, flags)
        self.program.call("model_create", self.program.handle, byref(options), byref(self.model))

    def api(self, function, *arguments):
        self.program.call(f"model_{function}", self.model, *arguments)

    def give(self, function, weight, *more):
        self.api(function, b"weight", c_void_p(weight.data_ptr()), c_size_t(weight.nbytes), *more)

    def assert_multiplies_by(self, weight):
        y = torch.empty(len(self.x), len(weight))
        self.api("call", 0, (c_void_p * 2)(self.x.data_ptr(), y.data_ptr()), None, None, None)
        assert_close(y, self.x @ weight.t(), rtol=1e-4, atol=1e-4)


def test_packed_weights_never_go_stale(export, monkeypatch):
    monkeypatch.setenv("TCC_DEVICE", "cpu")
    module, x = nn.Linear(64, 48, bias=False).requires_grad_(False), torch.randn(30, 64)
    model = export(module, {"input": x})
    assert "plan.cached" in model.emit("plan", flags=["--arch=cpu"])
    library, (second, third, fourth) = library_of(model), torch.randn(3, 48, 64)

    owner = Linear(library, x)
    owner.api("load_weights", (c_char_p * 1)(bytes(model.path)), 1)
    sharer = Linear(library, x, shares=owner)
    sharer.assert_multiplies_by(module.weight)
    owner.give("write_state", second)
    sharer.assert_multiplies_by(second)

    memory, size = c_void_p(), c_size_t()
    owner.api("state", b"weight", byref(memory), byref(size))
    sharer.assert_multiplies_by(second)
    ctypes.memmove(memory, third.data_ptr(), size.value)
    sharer.assert_multiplies_by(third)
    owner.assert_multiplies_by(third)

    promised = Linear(library, x, EXTERNAL_STATE | UNCHANGED_WEIGHTS)
    for _ in range(2):
        promised.give("bind_state", fourth.neg_(), 1)
        promised.assert_multiplies_by(fourth)


FORKING = """
import os, sys, tcc, torch
model, x = tcc.load(sys.argv[1], device="cpu", threads=3), torch.randn(300, 256)
threads = lambda: len(os.listdir("/proc/self/task"))
with torch.no_grad():
    x @ x.t()  # PyTorch's threads start.
    before = threads()
    model(x[:1])
    assert threads() == before, "a small step takes no other thread"
    expected = model(x).tolist()
    assert threads() == before + 2
    child = os.fork()
    assert model(x).tolist() == expected
    assert threads() >= 3
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else 0)
"""


def test_threads_start_when_they_pay_and_again_after_a_fork(package, export):
    model = export(
        nn.Linear(256, 128), {"input": leaf(9, 256)}, dynamic={"input": {0: Dim("n", min=1)}}
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "2"}
    subprocess.run(
        [sys.executable, "-c", FORKING, library_of(model)], env=env, check=True, timeout=60
    )


def test_the_callers_rounding_mode_does_not_reach_the_kernels(package, export):
    tiny = torch.full((40,), 1e-40)
    loaded = package.load(library_of(export(lambda x: x * 3, {"x": tiny})))
    torch.set_flush_denormal(True)
    try:
        result = loaded(tiny)
        assert (tiny * 3).count_nonzero() == 0
    finally:
        torch.set_flush_denormal(False)
    assert torch.equal(result, tiny * 3)


def test_address_sanitizer_checks_the_kernels(tcc, export):
    sanitizing = replace(tcc, sanitizes=True)
    replace(block(export, side=5), tcc=sanitizing).check()

    model = export(Net(lambda _, x: x * 2), {"x": torch.randn(64)})
    assert "__asan_report_load" in model.emit("asm", flags=["--arch=cpu", "--sanitize"])
