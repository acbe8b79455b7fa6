"""A call that meets an index out of range, or a step that is skipped, harms nothing."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_identical
from harness import leaf, write_tensors
from ranks import Job, finish, plain_variables, start
from torch import nn
from training import Trainer, report_of

GOOD, BAD = torch.tensor([1, 2]), torch.tensor([1, 4])

#: Each writes `values` to the elements `at` of a vector of four.
WRITES = [
    lambda x, at, values: x.index_copy(0, at, values),
    lambda x, at, values: x.index_add(0, at, values),
    lambda x, at, values: x.index_fill(0, at, 5),
    lambda x, at, values: x.index_put((at,), values),
    lambda x, at, values: x.view(1, 4).index_put((at * 0, at), values, accumulate=True),
    lambda x, at, values: x.view(4, 1).index_put((at * 0 + 2, at - 1), values),
    lambda x, at, values: x.scatter(0, at, values),
    lambda x, at, values: x.scatter_add(0, at, values),
    lambda x, at, values: x.scatter_reduce(0, at, values, "amax", include_self=False),
    lambda x, at, values: x.scatter_reduce(0, at, values, "mean"),
    lambda x, at, values: x.index_reduce(0, at, values, "prod"),
    lambda x, at, values: x.put(at, values),
    lambda x, at, values: F.max_unpool1d(values[None], at[None], 2),
]
#: And these read them, so their gradients write.
READS = [
    lambda x, at: x[at],
    lambda x, at: x.gather(0, at),
    lambda x, at: F.embedding(at, x[:, None]),
    lambda x, at: F.embedding_bag(at[None], x[:, None], mode="sum"),
]


def load(package, model, *flags):
    library = model.path.with_suffix(".so")
    model.tcc(model.path, "-o", library, "--arch=sm_80", *flags)
    return package.load(library, device="sim", check=False)


def test_a_write_and_its_gradient_drop_an_index_out_of_range(package, export):
    def every_write(x, at, values):
        return [write(x, at, values) for write in WRITES[:-1]]

    def unpooled(x, at, values):
        return WRITES[-1](x, at, values) if len(at) == 2 else x.new_zeros(4).put(at, values)[None]

    x, values = leaf(4), leaf(2)
    model = export(
        lambda x, at, values: (*every_write(x, at, values), unpooled(x, at, values)),
        {"x": x, "at": torch.tensor([1, 1]), "values": values},
    )
    loaded = load(package, model, "--mode=grad")
    results = loaded(x, BAD, values)
    expected = [*every_write(x, BAD[:1], values[:1]), unpooled(x, BAD[:1], values[:1])]
    torch.testing.assert_close(list(results), expected)
    for ours, eager in [(results[i], expected[i]) for i in (0, 1, 3, 4, 6, 7, 11)]:
        gradients = [
            torch.autograd.grad(y.sum(), (x, values), retain_graph=True) for y in (ours, eager)
        ]
        torch.testing.assert_close(*gradients)
    with pytest.raises(IndexError):
        loaded.check()


def test_the_gradient_of_a_read_drops_an_index_out_of_range(package, export):
    x = leaf(4)
    model = export(lambda x, at: sum(read(x, at).sum() for read in READS), {"x": x, "at": GOOD})
    load(package, model, "--mode=grad")(x, BAD).backward()
    assert x.grad.tolist() == [0, len(READS), 0, 0]


class Decoder(nn.Module):
    """Its checks come before, between and after its updates."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(4, 3)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.randn(4, 3))
        self.register_buffer("length", torch.tensor(0))

    def forward(self, tokens, at, rows, seen):
        self.length += 1
        self.keys[at] = self.embed(tokens)
        self.values.index_copy_(0, at, self.keys[:2].sin())
        seen.add_(1)
        return self.values[rows + self.length - 1].sum()


def decoder_inputs():
    return {"tokens": GOOD, "at": GOOD.clone(), "rows": GOOD.clone(), "seen": torch.zeros(3)}


@pytest.mark.parametrize("mode", ["infer", "train"])
def test_a_bad_index_changes_no_buffer_and_no_input(package, export, mode):
    model = export(Decoder(), decoder_inputs())
    loaded = load(package, model, f"--mode={mode}")
    for spoiled in ("tokens", "at", "rows"):
        inputs = decoder_inputs() | {spoiled: BAD}
        loaded(**inputs)
        with pytest.raises(IndexError):
            loaded.check()
        assert_identical(loaded.state_dict(), model.module.state_dict())
        assert not inputs["seen"].any()
    if mode == "infer":
        model.check("infer")
    else:
        assert loaded.skipped_steps() == 3


def test_guarding_a_cache_does_not_store_it_twice(export):
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            for name in ("first", "second"):
                self.register_buffer(name, torch.randn(512, 64))

        def forward(self, x, at):
            x = (x @ self.first.index_copy_(0, at, x).t()) @ self.first
            return x @ self.second.index_copy_(0, at, x).t()

    report = report_of(export(Cache(), {"x": torch.randn(2, 64), "at": GOOD}), mode="infer")
    assert report["kernel_bytes"] < 2.2 * 2 * 512 * 64 * 4


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(16, 16), nn.BatchNorm1d(16)
        self.register_buffer("average", torch.zeros(16, 16))

    def forward(self, x, labels, root):
        self.average.lerp_(self.linear.weight.detach(), 0.1)
        scores = self.norm(self.linear(x))
        return F.cross_entropy(scores, labels) + (scores * root).abs().sqrt().mean()


def normed_inputs(root=1.0):
    return {"x": torch.randn(16, 16), "labels": torch.arange(16), "root": torch.tensor(root)}


@pytest.mark.usefixtures("simulator_in_process")
@pytest.mark.parametrize(
    "flags", [[], ["--clip-norm=1", "--fp8=delayed", "--fp8-layers=*"]], ids=["early", "clipped"]
)
def test_a_skipped_step_changes_no_buffer_and_is_counted(export, flags):
    good = normed_inputs()
    spoiled = [{"x": good["x"] * torch.nan}, {"labels": good["labels"] + 1}]
    if flags:  # The loss is finite, but the slope of a root at 0 is not.
        spoiled.append({"root": torch.tensor(0.0)})
    with Trainer(export(Normed(), good), flags) as trainer:
        trainer.step(good)
        before = trainer.checkpoint()
        assert (before["norm.num_batches_tracked"], trainer.skipped()) == (1, (0, 0))
        for count, changes in enumerate(spoiled, 1):
            with contextlib.suppress(RuntimeError):
                trainer.step(good | changes)
            counted = {".optimizer.skipped_steps": torch.tensor(count)}
            assert_identical(trainer.checkpoint(), before | counted)
            assert trainer.skipped() == (count, 0)


def test_tcc_run_says_what_it_skipped_and_all_ranks_keep_their_buffers(export):
    model = export(Normed(), normed_inputs())
    job = Job(model, ["--data-parallel", "--accumulate", "--weigh-by=1"])
    command = job.command([normed_inputs(), normed_inputs(torch.nan)], "--steps=2")
    printed = finish([start(command, variables) for variables in plain_variables(2)])
    assert all("2 of 2 steps were skipped" in text for text in printed)
    for results in job.results(2):
        assert not results["state.norm.running_mean"].any()

    inputs = write_tensors(job.file("alone", 0), normed_inputs(torch.nan))
    command = ["run", job.library, f"--weights={model.path}", f"--inputs={inputs}", "--device=sim"]
    assert "2 micro-batches were skipped" in model.tcc(*command, "--micro-batches=3").stderr
