"""Weights load whole and as they are meant, or not at all: by tcc run, from C and from Python."""

import argparse
import collections
import copy
import ctypes
import json
import pathlib

import numpy as np
import pytest
import torch
from compiled_model import CompiledModel
from harness import Model, read_tensors, write_tensors
from ranks import Job, finish, plain_variables, start
from torch import nn
from torch.testing import assert_close

X = torch.tensor([[1.0, 2.0, -1.0], [0.5, 0.0, 3.0]])


@pytest.fixture
def place():
    """The package gets the libraries that `tcc run` gets here, which are for the simulator."""
    return "cpu"


class Stack(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(3, 3) for _ in range(depth)))
        self.norm, self.head, self.unread = nn.BatchNorm1d(3), nn.Linear(3, 2), nn.Linear(1, 1)
        self.norm.running_mean.normal_()
        self.eval()

    def forward(self, x):
        return self.head(self.norm(self.layers(x)).tanh())


class Library:
    """A compiled model, which each test runs with other weights."""

    def __init__(self, model, *flags):
        self.model, self.path = model, model.path.with_suffix(".so")
        self.inputs = write_tensors(self.path.with_name("in.safetensors"), model.inputs)
        arch = "sm_90,cpu" if model.tcc.device == "cpu" else "sm_90"
        model.tcc(model.path, "-o", self.path, f"--arch={arch}", *flags)

    def call(self, weights, flags, status):
        files = [f"--weights={path}" for path in (self.model.path, *weights)]
        command = ["run", self.path, "--device=sim", f"--inputs={self.inputs}", *files, *flags]
        return self.model.tcc(*command, status=status)

    def run(self, *weights, flags=()):
        outputs = self.path.with_name("out.safetensors")
        self.call(weights, [*flags, f"--outputs={outputs}"], 0)
        return read_tensors(outputs)["output.0"]

    def refusal(self, *weights, flags=()):
        return self.call(weights, flags, 1).stderr


@pytest.fixture(scope="module")
def stack(tcc, tmp_path_factory):
    torch.manual_seed(1)
    return Library(Model.export(tcc, tmp_path_factory.mktemp("stack"), Stack(), {"x": X}))


@pytest.fixture
def trained():
    return Stack()


def renamed(module, old, new):
    return {name.replace(old, new): value for name, value in module.state_dict().items()}


def prefixed(module, prefix):
    return {prefix + name: value for name, value in module.state_dict().items()}


def without(module, *parts):
    return {n: v for n, v in module.state_dict().items() if not any(p in n for p in parts)}


FITTING = {
    "compiled_layer": lambda m: renamed(m, "layers.0.", "layers.0._orig_mod."),
    "wrapped_twice": lambda m: renamed(m, "s.1.", "s.1._checkpoint_wrapped_module._orig_mod."),
    "parallel_part": lambda m: renamed(m, "head.", "head.module."),
    "all_wrappers": lambda m: {
        f"model._orig_mod.module.{name}": value
        for name, value in renamed(m, "layers.1.", "layers.1._fsdp_wrapped_module.").items()
    },
    "mask_and_other_head": lambda m: (
        m.state_dict()
        | {"layers.1.attn.bias": torch.full((3, 3), -1e38), "cls.0.weight": torch.ones(2, 3)}
    ),
    "lacks_what_is_not_read": lambda m: without(m, "unread", "num_batches_tracked"),
}
MISFITS = {
    "head.weight": lambda m: renamed(m, "head", "fc"),
    "layers.1.bias": lambda m: Stack(1).state_dict(),
    "norm.running_mean": lambda m: dict(m.named_parameters()),
    "layers.2.weight": lambda m: Stack(4).state_dict(),
    "head.weight_scale": lambda m: m.state_dict() | {"head.weight_scale": torch.ones(())},
    "module.layers.2.bias": lambda m: prefixed(Stack(3), "module."),
    "layers.2._orig_mod.weight": lambda m: renamed(Stack(3), "s.2.", "s.2._orig_mod."),
}


@pytest.mark.parametrize("kind", FITTING)
def test_weights_that_fit(stack, trained, package, tmp_path, kind):
    weights = FITTING[kind](trained)
    assert_close(stack.run(write_tensors(tmp_path / "w", weights)), trained(X))
    assert_close(package.load(stack.path, weights)(X), trained(X))


def test_a_bias_that_the_layer_lacks_is_refused(export, tmp_path):
    model = export(nn.Sequential(nn.Linear(3, 2, bias=False)), {"input": X})
    path = write_tensors(tmp_path / "w", prefixed(nn.Sequential(nn.Linear(3, 2)), "model."))
    assert "\n  model.0.bias\n" in model.run_error(flags=[f"--weights={path}"])


@pytest.mark.parametrize("name", MISFITS)
def test_weights_that_fit_in_part_are_refused(stack, trained, package, tmp_path, name):
    weights = MISFITS[name](trained)
    path = write_tensors(tmp_path / "w", weights)
    message = stack.refusal(path)
    assert f"\n  {name}\n" in message
    assert "--partial-weights" in message
    for given in (weights, path, [stack.model.path, path]):
        with pytest.raises(package.Error, match=name):
            package.load(stack.path, given)


def test_partial_loading_on_request(stack, package, tmp_path):
    mixed, deeper = copy.deepcopy(stack.model.module), Stack(3)
    weights = without(deeper, "head")
    mixed.load_state_dict(weights, strict=False)
    path = write_tensors(tmp_path / "w", weights)
    assert_close(stack.run(path, flags=["--partial-weights"]), mixed(X))
    for given in (weights, path):
        assert_close(package.load(stack.path, given, partial=True)(X), mixed(X))


@pytest.mark.usefixtures("simulator_in_process")
def test_second_load_from_c_must_be_whole_too(stack, trained, tmp_path):
    path = write_tensors(tmp_path / "w", without(trained, "head"))
    paths = (ctypes.c_char_p * 1)(bytes(path))
    with CompiledModel(stack.path, stack.model.path, "sim", 0) as model:
        with pytest.raises(RuntimeError, match="TCC_WEIGHTS_PARTIAL"):
            model.api("model_load_weights", model.model, paths, 1)
        model.api("model_load_weights_with_flags", model.model, paths, 1, ctypes.c_uint64(1))


def test_several_files_count_together(stack, trained, tmp_path):
    body = write_tensors(tmp_path / "body", without(trained, "head"))
    head = write_tensors(tmp_path / "head", prefixed(trained.head, "module.head."))
    other = write_tensors(tmp_path / "other", Stack().state_dict())
    assert_close(stack.run(body, head), trained(X))
    assert_close(stack.run(other, head, body), trained(X))
    extra = prefixed(trained.head, "head.") | {"layers.2.weight": torch.ones(3, 3)}
    assert "layers.2.weight" in stack.refusal(body, write_tensors(tmp_path / "extra", extra))


@pytest.mark.parametrize(("depth", "name"), [(1, "layers.1.weight"), (3, "layers.2.weight")])
def test_export_of_another_depth_is_refused(stack, export, depth, name):
    assert name in stack.refusal(export(Stack(depth), {"x": X}).path)


def test_export_without_weights_keeps_trained_buffers(stack, trained, package, tmp_path):
    empty = package.export(Stack(), X, tmp_path / "empty.pt2", weights=False)
    weights = write_tensors(tmp_path / "w", trained.state_dict())
    assert_close(stack.run(weights, empty), trained(X))


class Settings(dict):
    """As Lightning's AttributeDict."""


def lightning(module):
    optimizer = torch.optim.Adam(module.parameters())
    optimizer.state[module.head.bias] = {"exp_avg": torch.ones(2)}
    return {
        "epoch": 3,
        "hyper_parameters": Settings(args=argparse.Namespace(out=pathlib.Path("a")), seed=2**100),
        "callbacks": {Settings: {"best": np.float64(1), "last": collections.deque([np.ones(2)])}},
        "state_dict": prefixed(module, "model."),
        "optimizer_states": [optimizer.state_dict()],
        "average": Stack().state_dict(),
    }


def views_of_one_storage(module):
    """Each starts inside it, has gaps, and is transposed."""
    storage, weights = torch.zeros(20, 8, 8, dtype=torch.float64), module.state_dict()
    for place, (name, value) in enumerate(weights.items()):
        if value.is_floating_point():
            view = storage[place].T if value.ndim == 2 else storage[place, :, 1]
            weights[name] = view[tuple(slice(size) for size in value.shape)].copy_(value)
    return weights


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "before_1.6"])
@pytest.mark.parametrize(
    "contents",
    [
        lightning,
        views_of_one_storage,
        lambda m: m.state_dict(keep_vars=True),
        lambda m: {"model": prefixed(m, "_orig_mod."), "rng": torch.get_rng_state(), "step": 1},
    ],
    ids=["lightning", "views", "parameters", "nested"],
)
def test_files_from_torch_save(stack, trained, tmp_path, contents, is_zip):
    torch.save(contents(trained), tmp_path / "w.CKPT", _use_new_zipfile_serialization=is_zip)
    assert_close(stack.run(tmp_path / "w.CKPT"), trained(X))


def test_one_of_two_state_dicts_must_be_chosen(stack, trained, tmp_path):
    torch.save({"model": Stack().state_dict(), "ema": trained.state_dict()}, tmp_path / "w.pt")
    assert "FILE:KEY" in stack.refusal(tmp_path / "w.pt")
    assert "no dict under the key 'best'" in stack.refusal(tmp_path / "w.pt:best")
    assert_close(stack.run(tmp_path / "w.pt:ema"), trained(X))


def test_folders_from_torch_save(stack, trained, tmp_path):
    torch.save(argparse.Namespace(), tmp_path / "training_args.bin")
    shards = {"a.bin": without(trained, "head"), "b.bin": prefixed(trained.head, "head.")}
    for name, weights in shards.items():
        torch.save(weights, tmp_path / name)
    assert "several sets of weights" in stack.refusal(tmp_path)
    index = {"weight_map": {key: name for name, weights in shards.items() for key in weights}}
    (tmp_path / "pytorch_model.bin.index.JSON").write_text(json.dumps(index))
    assert_close(stack.run(tmp_path), trained(X))


def test_pickled_code_never_runs(stack, trained, tmp_path):
    class Touch:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "touched",)

    torch.save(trained.state_dict() | {"note": Touch()}, tmp_path / "w.pt")
    assert_close(stack.run(tmp_path / "w.pt"), trained(X))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (lambda m: m, "torch.save(model.state_dict(), path)"),
        (lambda m: m.to("meta").state_dict(), "from the meta device"),
        (lambda m: m.state_dict() | {"head.weight": m.head.weight.to_sparse()}, "not a plain"),
    ],
    ids=["module", "meta", "sparse"],
)
def test_files_from_torch_save_without_plain_weights(stack, trained, tmp_path, contents, message):
    torch.save(contents(trained), tmp_path / "w.pt")
    assert message in stack.refusal(tmp_path / "w.pt")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_inputs_from_numpy(stack, tmp_path, save):
    flags = [f"--inputs={tmp_path / 'in.npz'}"]
    for array in (X.numpy(), np.asfortranarray(X.numpy())):
        save(tmp_path / "in.npz", x=array)
        assert_close(stack.run(flags=flags), stack.model.module(X))
    for dtype, message in [("f8", "'x' is f64"), (">f4", "astype"), ("O", "astype")]:
        save(tmp_path / "in.npz", x=X.numpy().astype(dtype))
        assert message in stack.refusal(flags=flags)


class Dot(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(5000, dtype=dtype))

    def forward(self, x):
        return (self.weight * x).float().sum()


@pytest.mark.gpu_code
def test_master_weights_keep_the_files_precision(export, package, tmp_path):
    inputs, exact = {"x": torch.ones(5000).bfloat16()}, torch.randn(5000)
    flags = ["--shard-optimizer", "--master-weights", "--lr=0"]
    job = Job(export(Dot(torch.bfloat16), inputs), flags)
    weights, saved = write_tensors(tmp_path / "w", {"weight": exact}), tmp_path / "checkpoint"

    # Only rank 0 loads the file.
    command = job.command([inputs] * 2, f"--checkpoint={saved}")
    commands = [[*command, f"--weights={weights}"], command]
    finish([start(*pair) for pair in zip(commands, plain_variables(2), strict=True)])
    assert torch.equal(read_tensors(saved)[".optimizer.master.weight"], exact)

    saved.unlink()
    loaded = package.load(job.library, weights)
    loaded(**inputs)
    loaded.save_checkpoint(saved)
    assert torch.equal(read_tensors(saved)[".optimizer.master.weight"], exact)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.embed(ids)).logsumexp(-1).sum()


def built_on_meta():
    with torch.device("meta"):
        return Tied()


IDS = {"ids": torch.arange(4)}


def without_weights(export, module):
    model = export(module, {"ids": IDS["ids"].to("meta")})
    model.inputs = IDS
    return model


@pytest.mark.parametrize(
    ("make", "mode"), [(built_on_meta, "train"), (lambda: Tied().to("meta"), "grad")]
)
def test_lost_ties_do_not_train_apart(export, package, tmp_path, make, mode):
    library, real = Library(without_weights(export, make()), f"--mode={mode}"), Tied()
    path = write_tensors(tmp_path / "w", real.state_dict())
    assert "--tie=head.weight=embed.weight" in library.refusal(path)
    assert_close(library.run(path, flags=["--separate-weights"]), real(**IDS))
    for given in (path, copy.deepcopy(real.state_dict())):
        with pytest.raises(package.Error, match="--tie"):
            package.load(library.path, given)
        package.load(library.path, given, separate=True)

    constant = {name: torch.full((5, 3), 0.5) for name in real.state_dict()}
    different = real.state_dict() | {"head.weight": real.head.weight.detach().clone()}
    different["head.weight"][0, 0] += 1
    for weights in (constant, different):
        library.run(write_tensors(path, weights))
        package.load(library.path, weights)


def test_equal_matrices_that_cannot_train_apart(export, tmp_path):
    real, model = Tied(), without_weights(export, Tied().to("meta"))
    flags = [f"--weights={write_tensors(tmp_path / 'w', real.state_dict())}"]
    results = model.run("train", flags=[*flags, "--tie=head.weight=embed.weight"])
    assert torch.equal(results["state.embed.weight"], results["state.head.weight"])
    model.run("train", flags=[*flags, "--freeze=embed.*"])
    real.head.weight = nn.Parameter(real.head.weight.detach().clone())
    export(real, IDS).run("train", flags=flags)
