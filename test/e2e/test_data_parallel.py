"""Several ranks train as PyTorch does on their joined batch. They run in the simulator."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_identical
from harness import read_tensors, write_tensors
from ranks import Job
from tcc.structs import GroupOptions
from torch import nn
from training import Trainer, adamw, assert_follows_pytorch, moments_in, report_of, sgd

STEPS = 3
KINDS = ["--data-parallel", "--shard-optimizer", "--shard-parameters"]
each_kind = pytest.mark.parametrize("kind", KINDS)


class Net(nn.Module):
    """Its matrices are large enough to be sharded, and no number of ranks divides them all."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.embed = nn.Embedding(67, 71)
        self.first, self.second = nn.Linear(71, 97), nn.Linear(97, 71)
        self.head = nn.Linear(71, 67, bias=False)
        self.head.weight = self.embed.weight
        nn.init.normal_(self.embed.weight, std=0.2)
        self.unused = nn.Parameter(torch.randn(5))
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens, labels):
        x = self.embed(tokens)
        x = x + self.second(self.dropout(torch.tanh(self.first(x))))
        return F.cross_entropy(self.head(x).float(), labels)


def batches(count):
    return [{name: torch.randint(67, (6,)) for name in ("tokens", "labels")} for _ in range(count)]


def state_of(results):
    return {name: t for name, t in results.items() if name.startswith("state.")}


def train(job, inputs, *flags, steps=STEPS, name="checkpoint"):
    """Returns each rank's results and the checkpoint, having seen that the weights agree."""
    path = job.file(name, "all")
    results = job.run(inputs, f"--steps={steps}", f"--checkpoint={path}", *flags)
    for other in results[1:]:
        assert_identical(state_of(other), state_of(results[0]))
    return results, read_tensors(path)


@each_kind
@pytest.mark.parametrize(
    ("recipe", "flags", "counts"),
    [
        (adamw(), ["--bucket-size=1KiB"], (1, 2, 3)),
        (adamw(clip_norm=0.2), [], (3,)),
        (sgd(clip_norm=0.2, freeze=("first.weight",)), ["--bucket-size=30KiB"], (2,)),
    ],
    ids=["early_updates", "clipped", "sgd"],
)
def test_ranks_follow_pytorch(export, kind, recipe, flags, counts):
    model = export(Net(), batches(1)[0])
    job = Job(model, [kind, *recipe.flags(), *flags])
    for count in counts:
        inputs = batches(count)
        results, checkpoint = train(job, inputs)
        found = results[-1] | moments_in(checkpoint)
        assert_follows_pytorch(found, model.module, recipe, [inputs] * STEPS)


@each_kind
@pytest.mark.usefixtures("simulator_in_process")
def test_micro_batches(export, kind):
    model, recipe, inputs = export(Net(), batches(1)[0]), adamw(clip_norm=0.2), batches(4)
    flags = [kind, "--accumulate", *recipe.flags()]
    steps = report_of(model, flags)["steps"]
    talkers = {step["entry"] for step in steps if step["kind"] == "collective"}
    assert talkers == ({"step", "accumulate"} if kind == "--shard-parameters" else {"step"})

    def run(rank):
        with Trainer(model, flags, GroupOptions(rank=rank, size=2)) as trainer:
            for _ in range(STEPS):
                trainer.step(*inputs[2 * rank : 2 * rank + 2])
            found = trainer.results()
            trainer.accumulate(inputs[0])
            with pytest.raises(RuntimeError, match="save after a step"):
                trainer.checkpoint()
            return found

    with ThreadPoolExecutor(2) as threads:
        _, last = threads.map(run, range(2))
    assert_follows_pytorch(last, model.module, recipe, [inputs] * STEPS)


def test_grad_mode_averages_the_gradients(export):
    model, inputs = export(Net(), batches(1)[0]), batches(3)
    results = Job(model, ["--data-parallel"], "grad").run(inputs)
    sum(model.module(**batch) / 3 for batch in inputs).backward()
    for name, parameter in model.module.named_parameters():
        for own in results if parameter.grad is not None else ():
            torch.testing.assert_close(own[f"grad.state.{name}"], parameter.grad)


def test_collectives_overlap_backward(export):
    model = export(Net(), batches(1)[0])
    steps = report_of(model, ["--data-parallel", "--bucket-size=1KiB"])["steps"]
    kinds = [step["kind"] for step in steps]
    first = next(i for i, step in enumerate(steps) if step.get("op") and step["bytes"] > 1024)
    assert "matmul" in kinds[first : kinds.index("wait", first)]
    # Two more count the labels, and tell whether any rank must skip the step.
    assert report_of(model, ["--data-parallel"])["collectives"] == 3 < kinds.count("collective")


def test_buffers_are_those_of_rank_0(export):
    class Normed(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x).sin().sum()

    inputs = [{"x": torch.randn(8, 3)} for _ in range(2)]
    model = export(Normed(3), inputs[0])
    _, checkpoint = train(Job(model, ["--data-parallel"]), inputs, steps=1)
    torch.testing.assert_close(checkpoint["running_mean"], 0.1 * inputs[0]["x"].mean(0))


def test_sharding_divides_the_optimizer(export):
    model = export(Net(), batches(1)[0])
    whole = report_of(model, ["--data-parallel"])["memory"]["optimizer"]
    share = report_of(model, ["--shard-optimizer", "--min-ranks=8"])["memory"]["optimizer"]
    assert share < whole / 5


def test_sharded_checkpoint_resumes_on_other_numbers_of_ranks(export):
    model, recipe, two, four = export(Net(), batches(1)[0]), adamw(), batches(2), batches(4)
    job = Job(model, ["--shard-optimizer", *recipe.flags()])
    train(job, two, name="two")
    resume = f"--resume={job.file('two', 'all')}"
    for inputs, resumed in [(four, job), (four[:1], Job(model, recipe.flags()))]:
        results, checkpoint = train(resumed, inputs, resume)
        steps = [two] * STEPS + [inputs] * STEPS
        assert_follows_pytorch(results[-1] | moments_in(checkpoint), model.module, recipe, steps)


@each_kind
def test_all_start_from_the_state_of_rank_0(export, kind):
    model, recipe, inputs = export(Net(), batches(1)[0]), adamw(), batches(2)
    job = Job(model, [kind, *recipe.flags()])
    for rank, module in enumerate([model.module, Net()]):
        write_tensors(job.file("weights", rank), module.state_dict())
    results, checkpoint = train(job, inputs, f"--weights={job.file('weights')}")
    found = results[-1] | moments_in(checkpoint)
    assert_follows_pytorch(found, model.module, recipe, [inputs] * STEPS)


@each_kind
def test_each_rank_draws_its_own_numbers_and_resumes_them(export, kind):
    model = export(Net(dropout=0.5), batches(1)[0])
    job, same = Job(model, [kind]), batches(1) * 3
    results, unbroken = train(job, same, steps=4)
    assert len({own["output.0"].item() for own in results}) == 3
    train(job, same, steps=2, name="half")
    assert_identical(train(job, same, f"--resume={job.file('half', 'all')}", steps=2)[1], unbroken)


@each_kind
def test_master_weights_equal_those_of_one_rank(export, kind):
    model, inputs = export(Net().bfloat16(), batches(1)[0]), batches(1)
    flags = ["--master-weights", *adamw().flags()]
    _, alone = train(Job(model, flags), inputs)
    _, together = train(Job(model, [kind, *flags]), inputs * 2)
    torch.testing.assert_close(together, alone)


@each_kind
def test_an_overflow_on_one_rank_makes_all_skip(export, kind):
    class Scaled(Net):
        def forward(self, tokens, labels, factor):
            return super().forward(tokens, labels) * factor

    inputs = [b | {"factor": torch.tensor(f)} for b, f in zip(batches(2), (1.0, 1e9), strict=True)]
    model = export(Scaled().half(), inputs[0])
    before = copy.deepcopy(model.module.state_dict())
    _, checkpoint = train(Job(model, [kind, "--loss-scale=1024"]), inputs, steps=1)
    assert_identical({name: checkpoint[name] for name in before}, before)
    assert checkpoint[".optimizer.step"] == 0


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [
        ("--shard-optimizer", "delayed"),
        pytest.param("--shard-parameters", "delayed", marks=pytest.mark.slow),
        pytest.param("--shard-parameters", "rowwise", marks=pytest.mark.slow),
    ],
)
def test_with_float8(export, kind, recipe):
    model, inputs = export(Net(), batches(1)[0]), batches(1)
    flags = [f"--fp8={recipe}", "--fp8-layers=*", *sgd().flags()]
    _, alone = train(Job(model, flags), inputs)
    _, together = train(Job(model, [kind, *flags]), inputs * 2)
    torch.testing.assert_close(together, alone)
