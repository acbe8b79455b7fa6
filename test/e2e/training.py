"""Trains a module with tcc and with torch.optim, and compares what the two end with."""

import copy
import json
import tempfile
from ctypes import byref, c_double, c_uint64
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import torch
from comparison import coarsest_type, faults
from compiled_model import CompiledModel
from harness import read_tensors
from reference import Results, default_dtype, fresh_inputs, identical, visible_tensors
from tcc.program import Role
from torch.utils._pytree import tree_leaves

STEPS = 5
GPU_FLAGS = ("--arch", "--data-parallel", "--shard-", "--offload")
MOMENTS = ("exp_avg", "exp_avg_sq", "momentum_buffer")


@dataclass
class Recipe:
    """How to train, in terms that both sides understand."""

    optimizer: str = "adamw"
    #: Keyword arguments of the class in torch.optim.
    options: dict = field(default_factory=dict)
    clip_norm: float | None = None
    freeze: tuple = ()
    no_decay: tuple = ()
    keep_outputs: tuple = ()

    def flags(self):
        given = {"optimizer": self.optimizer, "clip_norm": self.clip_norm, **self.options}
        pairs = [
            *given.items(),
            *(("freeze", glob) for glob in self.freeze),
            *(("no_decay", glob) for glob in self.no_decay),
            ("keep_outputs", self.keep_outputs or None),
        ]
        return [spell_flag(name, value) for name, value in pairs if value is not None]

    def make_optimizer(self, module):
        decayed, undecayed = [], []
        for name, parameter in module.named_parameters():
            if any(fnmatchcase(name, glob) for glob in self.freeze):
                parameter.requires_grad_(False)
            exempt = any(fnmatchcase(name, glob) for glob in self.no_decay)
            (undecayed if exempt else decayed).append(parameter)
        groups = [{"params": decayed}, {"params": undecayed, "weight_decay": 0}]
        kind = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[self.optimizer]
        return kind(groups, **self.options)


def adamw(**options):
    """Moves the weights far enough in five steps that each hyper-parameter shows."""
    chosen = {"lr": 0.03, "betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.5}
    return Recipe("adamw", chosen, **options)


def sgd(lr=0.1, **options):
    return Recipe("sgd", {"lr": lr, "momentum": 0.8, "weight_decay": 0.1}, **options)


def spell_flag(name, value):
    flag = "--" + name.replace("_", "-")
    if value is True:
        return flag
    return f"{flag}={','.join(map(str, value)) if isinstance(value, tuple) else value}"


def train_eager(module, recipe, steps, float_type=None, rates=None):
    """Trains a copy of the module. Each of `steps` is a list of micro-batches."""
    module = copy.deepcopy(module).to(float_type)
    before = {name: t.detach().clone() for name, t in visible_tensors(module, {}).items()}
    optimizer = recipe.make_optimizer(module)
    for index, batches in enumerate(steps):
        optimizer.zero_grad()
        for batch in batches:
            with default_dtype(float_type):
                returned = module(**fresh_inputs(batch, float_type))
            outputs = [t for t in tree_leaves(returned) if torch.is_tensor(t)]
            kept = {f"output.{i}": outputs[i].detach().clone() for i in (0, *recipe.keep_outputs)}
            (outputs[0] / len(batches)).backward()
        if recipe.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(module.parameters(), recipe.clip_norm)
        for group in optimizer.param_groups:
            group["lr"] = rates[index] if rates else group["lr"]
        optimizer.step()

    results = Results(kept)
    for name, value in visible_tensors(module, {}).items():
        changed = not identical(value, before[name])
        (results.produced if changed else results.unchanged)[name] = value.detach()
    for name, parameter in module.named_parameters():
        for kind, value in optimizer.state.get(parameter, {}).items():
            if kind in MOMENTS:
                results.produced[f".optimizer.{kind}.{name}"] = value
    return results


def moments_in(checkpoint):
    prefixes = tuple(f".optimizer.{kind}." for kind in MOMENTS)
    return {name: t for name, t in checkpoint.items() if name.startswith(prefixes)}


def without_skips(checkpoint):
    return {name: t for name, t in checkpoint.items() if not name.startswith(".optimizer.skipped")}


def assert_follows_pytorch(results, module, recipe, steps, *, rates=None, precision=None):
    """`results` has the last outputs, the state and the moments, and they are PyTorch's."""
    eager = train_eager(module, recipe, steps, rates=rates)
    precise = train_eager(module, recipe, steps, torch.float64, rates)
    found = faults(results, eager, precise, precision or coarsest_type(module.parameters()))
    assert not found, "\n".join(found)


def train(model, flags, *, steps=STEPS, inputs=None, env=None):
    """Returns what `tcc run` writes, and its checkpoint."""
    path = model.path.with_name("checkpoint.safetensors")
    flags = [*flags, f"--steps={steps}", f"--checkpoint={path}"]
    return model.run("train", inputs=inputs, flags=flags, env=env), read_tensors(path)


def check_training(model, recipe, *, flags=(), precision=None, env=None):
    """Asserts that five steps of `tcc run` are PyTorch's. Returns the checkpoint."""
    results, checkpoint = train(model, [*recipe.flags(), *flags], env=env)
    results |= moments_in(checkpoint)
    steps = [[model.inputs]] * STEPS
    assert_follows_pytorch(results, model.module, recipe, steps, precision=precision)
    return checkpoint


def report_of(model, flags=(), mode="train"):
    """Stops at the plan, which is enough for all but registers and is much quicker."""
    path = model.path.with_name("report.json")
    model.emit("plan", mode, flags=[*flags, f"--report={path}"])
    return json.loads(path.read_text())


class Trainer(CompiledModel):
    """A model compiled for training, called through the C API in the simulator, or on the
    CPU if that is under test."""

    def __init__(self, model, flags, group=None):
        # dlopen would give an earlier library of the same name.
        library = Path(tempfile.mkdtemp(dir=model.path.parent), "model.so")
        needs_gpu = group or any(flag.startswith(GPU_FLAGS) for flag in flags)
        on_cpu = model.tcc.device == "cpu" and not needs_gpu
        arch, device = ("cpu", "cpu") if on_cpu else ("sm_80", "sim")
        model.tcc(model.path, "-o", library, "--mode=train", f"--arch={arch}", *flags)
        super().__init__(library, model.path, device, group=group)
        self.path = model.path.with_name("checkpoint.safetensors")

    def call(self, entry, batch):
        for argument in self.arguments.values():
            if argument.role == Role.INPUT:
                self.write(argument, batch[argument.name])
        self.entries[entry]()
        self.api("model_check", self.model, None)

    def accumulate(self, batch):
        self.call(1, batch)

    def step(self, *batches):
        for batch in batches[:-1]:
            self.accumulate(batch)
        self.call(0, batches[-1])

    def set(self, name, value):
        self.api("model_set_hyperparameter", self.model, name.encode(), c_double(value), None)

    def skipped(self):
        """The numbers of steps and of micro-batches."""
        steps, micro_batches = c_uint64(), c_uint64()
        self.api("model_skipped_steps", self.model, byref(steps), byref(micro_batches))
        return steps.value, micro_batches.value

    def loss(self, dtype=torch.float32):
        return self.download("output", torch.empty((), dtype=dtype))

    def checkpoint(self):
        self.api("model_save_checkpoint", self.model, bytes(self.path))
        return read_tensors(self.path)

    def results(self):
        """Named as `assert_follows_pytorch` takes them."""
        checkpoint = self.checkpoint()
        state = {f"state.{name}": t for name, t in checkpoint.items() if not name.startswith(".")}
        return {"output.0": self.loss()} | state | moments_in(checkpoint)
