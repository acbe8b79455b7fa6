"""cuDNN's attention and grouped matmul: run in the simulator, and planned by the real library."""

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_identical
from harness import Net, leaf
from library_judge import NEWER_CUDNN, LibraryJudge, is_fused, read_log
from test_experts import by_rows, by_rows_spelled_out, exported, factors
from torch import nn
from training import report_of
from tuning import choice_in, choosing

BF16 = torch.bfloat16
HOPPER = ["--arch=sm_90"]
FORWARD, BACKWARD, GROUPED = 0, 1, 2
slow = pytest.mark.slow


def layer(export, batch=2, length=70, heads=4, key_heads=2, size=16, causal=True, device="cpu"):
    """The three gradients lie side by side, for one projection."""

    def attend(m, x):
        parts = m.qkv(x).view(batch, length, -1, size).split([heads, key_heads, key_heads], 2)
        q, k, v = (part.transpose(1, 2) for part in parts)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)
        return y.transpose(1, 2).flatten(2)

    with torch.device(device):
        net = Net(attend, qkv=nn.Linear(16, (heads + 2 * key_heads) * size)).to(BF16)
        return export(net, {"x": leaf(batch, length, 16, dtype=BF16)})


def planned(log):
    lines = filter(is_fused, read_log(log))
    return {line["routine"] for line in lines if line["outcome"].startswith("planned")}


def test_only_tuning_chooses_it(export):
    assert "cudnn" not in {step["kind"] for step in report_of(layer(export), mode="grad")["steps"]}


@pytest.mark.parametrize(
    ("choice", "env", "routines"),
    [
        ("cuDNN", {}, {FORWARD, BACKWARD}),
        # Only Hopper can add in order, so tcc's kernels take cuDNN's statistics.
        ("cuDNN", {"TCC_SIM_ARCH": "sm_80"}, {FORWARD}),
        pytest.param("cuDNN forward", {}, {FORWARD}, marks=slow),
        pytest.param("cuDNN", {"TCC_DISABLE": "cudnn-fused"}, set(), marks=slow),
        pytest.param("cuDNN", {"TCC_SIM_REFUSE": "shortcuts"}, {FORWARD, BACKWARD}, marks=slow),
    ],
    ids=str,
)
def test_attention_follows_pytorch(export, library_log, choice, env, routines):
    model = layer(export)
    model.check(flags=choosing(model, "grad", {"attention of*": choice}), env=env, device="sim")
    assert planned(library_log) == routines


@slow
@pytest.mark.parametrize("shape", [{"causal": False}, {"batch": 1, "key_heads": 1}], ids=str)
@pytest.mark.parametrize("mode", ["infer", "grad"])
def test_other_shapes(export, library_log, shape, mode):
    model = layer(export, **shape)
    choice = "cuDNN" if mode == "grad" else "cuDNN forward"
    model.check(mode, flags=choosing(model, mode, {"attention of*": choice}), device="sim")
    assert FORWARD in planned(library_log)


@slow
def test_the_bits_repeat_unless_atomics_are_allowed(export):
    model = layer(export)
    flags = choosing(model, "grad", {"attention of*": "cuDNN"})

    def run(*more):
        return model.check(flags=[*flags, *more], device="sim")

    assert_identical(run(), run())
    assert_identical(run(), run("--memory-budget=min"))
    assert not torch.equal(run()["grad.input.x"], run("--allow-atomics")["grad.input.x"])


@slow
def test_tuning_rejects_an_engine_whose_bits_vary(export, tcc, tmp_path):
    model, path = layer(export), tmp_path / "tuning.json"
    env = {"TCC_SIM_TIMES": "cudnn*=1,*=10", "TCC_SIM_PLANT": "atomics"}
    tcc("tune", model.path, "-o", path, "--mode=grad", "--device=sim", *HOPPER, env=env)
    choice = choice_in(path, "attention of*")
    assert choice["use"] == "cuDNN forward"
    assert "differs from one run to the next" in choice["rejected"]["cuDNN"]


def test_grouped_matmul_follows_pytorch(export, library_log):
    model = exported(export, by_rows, by_rows_spelled_out, factors([3, 3, 30, 37], 40, inner=24))
    model.check(flags=choosing(model, "grad", {"grouped matmul*": "cuDNN"}), device="sim")
    assert planned(library_log) == {GROUPED}


@pytest.fixture(scope="module")
def newer_judge(library_judge):
    if not NEWER_CUDNN.exists() or not library_judge.program.exists():
        pytest.skip("needs tcc's build folder, and the cuDNN that tools/dev installs")
    judge = LibraryJudge(library_judge.program, NEWER_CUDNN)
    yield judge
    judge.close()


def problems_of(model, judge, wishes):
    library = model.path.with_suffix(".so")
    flags = ["--mode=grad", *HOPPER, *choosing(model, "grad", wishes)]
    model.tcc(model.path, "-o", library, *flags)
    return judge.problems_of(library)


ON_TENSOR_CORES = {"calls": [{"tensor_cores": 1}]}
LLAMA = {"batch": 2, "length": 4096, "heads": 32, "key_heads": 8, "size": 128}
GPT2 = {"batch": 8, "length": 1024, "heads": 12, "key_heads": 12, "size": 64}
VIT = {"batch": 1, "length": 197, "heads": 12, "key_heads": 12, "size": 64, "causal": False}


@pytest.mark.parametrize(
    "shape",
    [LLAMA, pytest.param(GPT2, marks=slow), pytest.param(VIT, marks=slow)],
    ids=["llama", "gpt2", "vit"],
)
def test_the_real_cudnn_plans_attention(export, library_judge, newer_judge, shape):
    model = layer(export, **shape, device="meta")
    forward, backward = problems_of(model, library_judge, {"attention of*": "cuDNN"})
    assert library_judge.verdicts(forward) == {"a100": ON_TENSOR_CORES, "h100": ON_TENSOR_CORES}
    assert "needs cuDNN 9.29" in library_judge.verdicts(backward)["h100"]["refusal"]
    assert newer_judge.verdicts(backward)["h100"] == ON_TENSOR_CORES
    assert "atomically" in newer_judge.verdicts(backward)["a100"]["refusal"]
    if shape is not LLAMA:
        assert newer_judge.verdicts(backward | {"atomics": 1})["a100"] == ON_TENSOR_CORES
        cramped = newer_judge.verdicts(backward | {"workspace_bytes": 1000})
        assert "bytes of workspace" in cramped["h100"]["refusal"]


def test_the_real_cudnn_plans_grouped_matmuls(export, library_judge, newer_judge):
    with torch.device("meta"):
        model = export(by_rows, factors(range(8), 4096, inner=512, outer=1024))
    problems = problems_of(model, library_judge, {"grouped matmul*": "cuDNN"})
    assert len(problems) == 2
    for problem in problems:
        assert library_judge.verdicts(problem) == {"a100": ON_TENSOR_CORES, "h100": ON_TENSOR_CORES}
