"""What users stored with an earlier release still opens. The stored files are never made again."""

import shutil
import subprocess

import pytest
import torch
from against_eager import on_device
from harness import ROOT, Model, read_tensors, write_tensors
from ranks import finish, plain_variables, start
from stored_models import STORED, text
from training import STEPS, adamw, assert_follows_pytorch, moments_in, train

FORMAT_3 = ROOT / "test/inputs/format-3"


@pytest.fixture
def stored(tcc, tmp_path):
    """`stored(NAME)` gives the Model of a stored file, and the flag that loads its weights.

    An object is linked with today's runtime, and its header is compiled against today's.
    """

    def open_stored(name, *sources):
        library = (tmp_path / name).with_suffix(".so")
        if name.endswith(".so"):
            shutil.copy(FORMAT_3 / name, library)
        else:
            runtime = tcc.path.parents[1] / "lib/libtcc_runtime.a"
            header = (FORMAT_3 / name).with_suffix(".h")
            command = ["cc", "-shared", "-fPIC", "-Werror", f"-I{ROOT / 'include'}", "-o", library]
            command += ["-xc", header, "-xnone", FORMAT_3 / name, *sources]
            command += ["-Wl,--whole-archive", runtime, "-Wl,--no-whole-archive,-z,defs"]
            subprocess.run([*command, "-l:libstdc++.so.6", "-lm"], check=True)
        module = STORED[name].module()
        weights = write_tensors(tmp_path / "weights.safetensors", module.state_dict())
        flags = [f"--weights={weights}"] if module.state_dict() else []
        return Model(tcc, library, module, STORED[name].inputs()), flags

    return open_stored


@pytest.mark.parametrize(("batch", "length"), [(2, 24), (3, 70)])
@pytest.mark.gpu_code
def test_an_object_with_dynamic_sizes(stored, batch, length):
    model, flags = stored("language.o")
    model.check(inputs=text(batch, length), flags=flags)


@pytest.mark.parametrize("length", [7, 64, 5001])
@pytest.mark.gpu_code
def test_an_object_that_chooses_among_kernels(stored, length):
    stored("variants.o")[0].check(inputs={"x": torch.randn(3, length)})


@pytest.mark.gpu_code
def test_an_object_with_loops(stored):
    stored("loops.o")[0].check()


@pytest.mark.gpu_code
def test_an_object_with_a_custom_op(stored):
    stored("custom.o", ROOT / "test/e2e/custom_ops.c")[0].check()


@pytest.mark.parametrize("refusal", [0, 1])
def test_an_object_with_float8_and_an_epilogue(stored, refusal):
    model, _ = stored("float8.o")
    model.check(widen=False, env={"TCC_SIM_NO_EPILOGUES": refusal}, device="sim")


@pytest.mark.parametrize(("name", "micro_batches"), [("vision.o", 2), ("vision_library.so", 1)])
@pytest.mark.gpu_code
def test_a_training_step(stored, name, micro_batches):
    model, flags = stored(name)
    results, checkpoint = train(model, [*flags, f"--micro-batches={micro_batches}"])
    steps = [[model.inputs] * micro_batches] * STEPS
    assert_follows_pytorch(results | moments_in(checkpoint), model.module, adamw(), steps)


def test_an_object_with_collectives(stored, tmp_path):
    model, flags = stored("sharded.o")
    batches = [model.inputs, STORED["sharded.o"].inputs()]
    for rank, batch in enumerate(batches):
        write_tensors(tmp_path / f"in{rank}.safetensors", batch)
    outputs, checkpoint = tmp_path / "out.safetensors", tmp_path / "checkpoint.safetensors"
    command = [model.tcc.path, "run", model.path, "--device=sim", f"--steps={STEPS}", *flags]
    command += [f"--inputs={tmp_path}/in{{rank}}.safetensors", f"--outputs={outputs}"]
    finish([start([*command, f"--checkpoint={checkpoint}"], env) for env in plain_variables(2)])
    results = read_tensors(outputs) | moments_in(read_tensors(checkpoint))
    # The loss is rank 0's, and that of eager's last micro-batch.
    assert_follows_pytorch(results, model.module, adamw(), [batches[::-1]] * STEPS)


@pytest.mark.gpu_code
def test_python_loads_a_library(package):
    module = STORED["vision_library.so"].module()
    batch = STORED["vision_library.so"].inputs()
    expected = module(**batch).detach()
    loaded = package.load(FORMAT_3 / "vision_library.so", on_device(module.state_dict()))
    torch.testing.assert_close(loaded(on_device(batch["images"])).cpu(), expected)


def test_a_checkpoint_in_the_first_format_resumes(tcc, tmp_path):
    stored = ROOT / "test/inputs/format-1/checkpoint.safetensors"
    batch = {"features": torch.randn(16, 64), "labels": torch.randint(10, (16,))}
    inputs = write_tensors(tmp_path / "in.safetensors", batch)
    written = tmp_path / "checkpoint.safetensors"
    # With the rate at 0 a step changes no weight, and with both betas near 1 hardly a moment.
    flags = ["--mode=train", "--lr=0", "--betas=0.999999999,0.999999999", f"--device={tcc.device}"]
    files = [f"--inputs={inputs}", f"--resume={stored}", f"--checkpoint={written}"]
    tcc("run", ROOT / "docs/examples/classifier/classifier.pt2", *flags, *files)

    before, after = read_tensors(stored), read_tensors(written)
    assert (before[".optimizer.step"], after[".optimizer.step"]) == (2, 3)
    for name in ("hidden.weight", "hidden.bias", "scores.weight", "scores.bias"):
        assert torch.equal(after[name], before[name])
        moment = f".optimizer.exp_avg.{name}"
        torch.testing.assert_close(after[moment], before[moment], rtol=1e-6, atol=1e-8)
