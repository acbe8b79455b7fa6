"""A flag that a run would ignore, or a checkpoint that it would misread, stops it."""

import pytest
import torch
from harness import read_tensors
from ranks import Job, finish, plain_variables, start
from torch import nn
from training import train


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(8, 8), nn.Dropout(0.5)

    def forward(self, x):
        return self.dropout(self.linear(x)).square().mean()


@pytest.fixture
def model(export):
    return export(Noisy(), {"x": torch.randn(4, 8)})


def resuming(model):
    return f"--resume={model.path.with_name('checkpoint.safetensors')}"


@pytest.mark.gpu_code
def test_a_checkpoint_resumes_only_with_its_settings(model):
    fixed, chosen = ["--optimizer=sgd", "--momentum=0.9"], ["--nesterov", "--no-decay=*.bias"]
    train(model, [*fixed, *chosen], steps=1)
    others = ["--no-decay=*.weight", "--weigh-by=sum", "--clip-norm=1", "--freeze=*.bias"]
    message = model.run_error("train", flags=[*fixed, *others, resuming(model)])
    assert "--nesterov is 'on' there, and not given in the model" in message
    assert "--no-decay is 'linear.bias' there, and 'linear.weight' in the model" in message
    assert all(f"{flag.split('=')[0]} is " in message for flag in others)

    free = ["--lr=0.5", "--memory-budget=min", "--data-parallel", "--micro-batches=2"]
    same = [*fixed, "--nesterov", "--no-decay=linear.b*"]
    assert train(model, [*same, *free, resuming(model)], steps=1)[1][".optimizer.step"] == 2
    assert train(model, [*same, resuming(model)], steps=1)[1][".optimizer.step"] == 3


def test_a_resumed_run_takes_a_new_seed_and_goes_on_with_its_own(model):
    job = Job(model, [])
    path = job.file("checkpoint", "all")

    def random_state(*flags):
        job.run([model.inputs], f"--checkpoint={path}", *flags)
        return read_tensors(path)[".random"].tolist()

    assert random_state("--seed=5") == [5, 1]
    assert random_state("--seed=5", f"--resume={path}") == [5, 2]
    assert random_state(f"--resume={path}") == [5, 3]
    assert random_state("--seed=6", f"--resume={path}") == [6, 1]


def test_a_seed_that_would_do_nothing_is_mentioned(package, export, model):
    assert "give --seed when" in model.tcc(model.path, "--emit=prim", "--seed=1", status=1).stderr
    library = model.path.with_suffix(".so")
    model.tcc(model.path, "-o", library, "--seed=1", "--arch=sm_80")
    with pytest.raises(package.Error, match="manual_seed"):
        package.load(library, device="sim")
    plain = export(lambda x: x + 1, {"x": torch.ones(2)})
    printed = plain.tcc(plain.path, "-o", "/dev/null", "--report=/dev/null", "--seed=1").stderr
    assert "draws no random numbers" in printed


@pytest.mark.parametrize("mode", ["train", "grad"])
def test_several_ranks_need_data_parallel(model, mode):
    command = Job(model, [], mode).command([model.inputs] * 2)
    variables = plain_variables(2)[1]
    assert "without --data-parallel" in finish([start(command, variables)], status=1)[0]
    finish([start(command, variables | {"TCC_INDEPENDENT_RANKS": 1})])


def test_gradients_that_would_all_be_zero_are_refused(export):
    model = export(nn.Linear(2, 2), {"input": torch.ones(2)})
    assert "add 'grad.output.0' to --inputs" in model.run_error("grad")
