"""`tcc tune` in the simulator, whose times TCC_SIM_TIMES sets."""

import json

import pytest
import torch
import torch.nn.functional as F
from harness import Model, Net, leaf
from shell import environment_of, sh
from torch import nn
from training import report_of
from tuning import choice_in, choosing, write_tuning

ARCH = "--arch=sm_90"
#: The second algorithm wins for the matmul of 8 rows, and loses for that of 16.
TIMES = "*offer 2 rows 8*=3,*offer 2*=20,cublasLt*=10,*=1"
SHORT, TALL = "matmul ?1, 8, *", "matmul ?1, 16, *"


def two_matmuls(m, x):
    return x @ m.weight, x.reshape(16, 8) @ m.weight[:8]


def tune(model, path, *flags, status=0, **env):
    command = ["tune", model.path, "-o", path, "--device=sim", ARCH, *flags]
    return model.tcc(*command, status=status, env={"TCC_SIM_TIMES": TIMES} | env).stderr


def small_model(tcc, folder):
    net = Net(two_matmuls, weight=torch.randn(16, 24))
    return Model.export(tcc, folder, net, {"x": torch.randn(8, 16)})


@pytest.fixture(scope="module")
def tuned(tcc, tmp_path_factory):
    model = small_model(tcc, tmp_path_factory.mktemp("tuned"))
    path = model.path.with_name("tuning.json")
    return model, path, tune(model, path)


def edited(path, to, **changes):
    to.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return to


def time_of(model, path, **env):
    """In microseconds, with the warnings."""
    profile = model.path.with_name("profile.json")
    command = [*model._run_command("infer", None, "sim"), f"--profile={profile}", ARCH]
    warnings = model.tcc(*command, f"--tuning={path}", env={"TCC_SIM_TIMES": TIMES} | env).stderr
    return round(json.loads(profile.read_text())["seconds"] * 1e6), warnings


def test_the_fastest_is_chosen_and_changes_the_object(tuned, tmp_path):
    model, path, printed = tuned
    assert "left]" in printed
    assert "1 of 3 choices changed" in printed
    assert choice_in(path, SHORT)["use"] == "offer 2"
    assert choice_in(path, TALL)["use"] == "offer 1"
    assert choice_in(path, TALL)["microseconds"]["offer 2"] == 20
    assert time_of(model, path) == (13, "")

    def compiled(*flags):
        assert model.tcc(model.path, "-o", tmp_path / "m.o", ARCH, "-MD", *flags).stderr == ""
        return (tmp_path / "m.o").read_bytes()

    assert compiled() != compiled(f"--tuning={path}") == compiled(f"--tuning={path}")
    assert str(path) in (tmp_path / "m.d").read_text()


def test_a_wrong_candidate_is_rejected_however_fast(tuned, tmp_path):
    model, path = tuned[0], tmp_path / "tuning.json"
    printed = tune(model, path, TCC_SIM_PLANT="second-offer")
    assert "rejected 'offer 2'" in printed
    assert choice_in(path, SHORT)["use"] == "offer 1"
    assert "is off by 3%" in choice_in(path, SHORT)["rejected"]["offer 2"]


def test_it_resumes(tuned, tmp_path):
    model, path, _ = tuned
    choices = json.loads(path.read_text())["choices"]
    for choice in choices.values():
        choice["microseconds"].pop("offer 6", None)
    cut_short = edited(path, tmp_path / "tuning.json", choices=choices, finished=False)
    compiled = model.tcc(model.path, "-o", tmp_path / "m.o", ARCH, f"--tuning={cut_short}")
    assert "is unfinished" in compiled.stderr
    printed = tune(model, cut_short)
    assert "resuming" in printed
    assert printed.count("timing") == 1
    assert cut_short.read_text() == path.read_text()


@pytest.mark.parametrize(
    "change", [{"device": "NVIDIA H100"}, {"libraries": "cuBLASLt 120000"}], ids=str
)
def test_a_file_from_elsewhere_is_noticed_and_its_offers_ignored(tuned, tmp_path, change):
    model, path, _ = tuned
    microseconds, warnings = time_of(model, edited(path, tmp_path / "tuning.json", **change))
    assert microseconds == 20
    assert next(iter(change.values())) in warnings


def test_a_file_for_another_model_or_arch_is_noticed(tuned, export, tmp_path):
    model, path, _ = tuned
    flags = ["-o", tmp_path / "m.o", f"--tuning={path}"]
    assert "which --arch leaves out" in model.tcc(model.path, *flags, "--arch=sm_80").stderr
    other = export(lambda x: x @ x, {"x": torch.randn(8, 8)})
    assert "was made for another model" in model.tcc(other.path, *flags).stderr


@pytest.mark.gpu_code
def test_bad_files_are_refused_and_kept(tuned, tmp_path):
    model, notes = tuned[0], tmp_path / "notes.json"
    notes.write_text('{"mine": 1}')
    assert "is not a file from tcc tune" in tune(model, notes, status=1)
    assert notes.read_text() == '{"mine": 1}'
    assert str(model.path) in tune(model, model.path, status=1)
    key = next(iter(json.loads(tuned[1].read_text())["choices"]))
    message = model.run_error(flags=write_tuning(notes, {key: "offer 99"}))
    assert "'offer 99'" in message
    assert "run tcc tune again" in message


def test_it_needs_a_gpu_unless_told_otherwise(tuned, tmp_path, place):
    if place == "cuda":
        pytest.skip("this machine has a GPU")
    model = tuned[0]
    model.tcc("tune", model.path, "-o", tmp_path / "t.json", status=1, env={"TCC_DEVICE": ""})
    assert not (tmp_path / "t.json").exists()


def feed_forward(export, dtype=torch.bfloat16):
    def loss(m, x):
        return m.down(F.gelu(m.up(x), approximate="tanh")).float().square().mean()

    net = Net(loss, up=nn.Linear(16, 40), down=nn.Linear(40, 8))
    return export(net.to(dtype), {"x": leaf(3, 8, 16, dtype=dtype)})


@pytest.mark.parametrize("env", [{}, {"TCC_SIM_NO_EPILOGUES": 1}], ids=["library", "fallback"])
def test_gelu_and_its_gradient_as_epilogues(export, env):
    model = feed_forward(export)
    flags = choosing(model, "grad", {"GELU*": "on"})
    plain, fused = report_of(model, mode="grad"), report_of(model, flags, "grad")
    assert sum(bool(step.get("gelu") or step.get("gelu_gradient")) for step in fused["steps"]) == 2
    assert fused["kernel_bytes"] <= plain["kernel_bytes"] - 3 * 24 * 40 * 2
    model.check(flags=flags, env=env, device="sim")


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_training_step(export, tmp_path, optimizer):
    model, path = feed_forward(export), tmp_path / "tuning.json"
    flags = ["--mode=train", f"--optimizer={optimizer}"]
    tune(model, path, *flags, TCC_SIM_TIMES="* early=5,*threads 128*=9,*=10")
    assert choice_in(path, "programmatic dependent launch")["use"] == "on"
    assert choice_in(path, "GELU as*")["use"] == "on"
    assert "rejected" not in path.read_text()


@pytest.mark.slow
def test_several_entries_with_dynamic_sizes_and_given_inputs(export, tcc, tmp_path):
    sizes = {"x": {0: torch.export.Dim("n")}}
    first = export(lambda x: (x @ x.T).softmax(1), {"x": torch.randn(8, 16)}, dynamic=sizes)
    second = export(lambda y: y @ y, {"y": torch.randn(16, 16)})
    first.run()
    inputs, path = first.path.with_name("inputs.safetensors"), tmp_path / "tuning.json"
    models = [f"a={first.path}", f"b={second.path}"]
    flags = ["-o", path, "--device=sim", f"--inputs={inputs}"]
    tcc("tune", *models, *flags, env={"TCC_SIM_TIMES": TIMES})
    assert choice_in(path, "matmul ?1, [a-z]*")["use"] == "offer 2"
    assert choice_in(path, TALL)["microseconds"]["offer 1"] == 10


@pytest.mark.slow
def test_python_package(package, tcc, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TCC_SIM_TIMES", TIMES)
    model = small_model(tcc, tmp_path)
    path = package.tune(model.path, tmp_path / "tuning.json", ["--device=sim"])
    assert "choices changed" in capsys.readouterr().err
    with pytest.raises(package.CompileError, match="--mode"):
        package.tune(model.path, path, ["--mode=fit"])

    cache, flags = package.cache, [f"--tuning={path}"]
    before = cache.compiled(model.path.read_bytes(), flags)
    edited(path, path, device="NVIDIA H100")
    library = cache.compiled(model.path.read_bytes(), flags)
    assert library != before
    with pytest.warns(UserWarning, match="tuned on NVIDIA H100"):
        package.load(library, model.path, device="sim")


@pytest.mark.slow
def test_cmake_function(installed, tcc, tmp_path):
    small_model(tcc, tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nfind_package(tcc REQUIRED)\n"
        "tcc_add_model(m MODEL model.pt2 TUNING tuning.json TUNE_FLAGS --device=sim)\n"
    )
    env = environment_of(installed) | {"TCC_SIM_TIMES": TIMES}
    assert "m is not tuned" in sh("cmake -B b -G Ninja && ninja -C b", tmp_path, env)
    before = (tmp_path / "b/m.tcc/m.o").read_bytes()
    sh("ninja -C b m_tune && ninja -C b", tmp_path, env)
    assert (tmp_path / "b/m.tcc/m.o").read_bytes() != before
