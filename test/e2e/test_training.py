"""--mode=train against torch.optim."""

import contextlib
import copy
import functools

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from comparison import TOLERANCE, assert_identical, typical_size, value_fault
from torch import nn
from training import (
    STEPS,
    Recipe,
    Trainer,
    adamw,
    assert_follows_pytorch,
    check_training,
    moments_in,
    report_of,
    sgd,
    train,
    train_eager,
    without_skips,
)

CLASSES = 5


class Classifier(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.hidden = nn.Linear(12, 16, bias=not isinstance(middle, nn.BatchNorm1d))
        self.middle = middle or nn.Identity()
        self.scores = nn.Linear(16, CLASSES)

    def forward(self, x, labels):
        hidden = torch.tanh(self.middle(self.hidden(x)))
        scores = self.scores(hidden)
        return F.cross_entropy(scores, labels), hidden, scores


def batch(dtype=torch.float32):
    return {"x": torch.randn(8, 12).to(dtype), "labels": torch.randint(CLASSES, (8,))}


def assert_close(actual, precise, dtype):
    assert value_fault(actual, precise, precise, TOLERANCE[dtype], typical_size(precise)) is None


@pytest.fixture
def classifier(export):
    return export(Classifier(), batch())


RECIPES = {
    "adamw_defaults": Recipe(),
    "adamw": adamw(),
    "sgd_defaults": Recipe("sgd"),
    "momentum": Recipe("sgd", {"lr": 0.1, "momentum": 0.9}),
    "nesterov": Recipe("sgd", {"lr": 0.1, "momentum": 0.7, "nesterov": True, "weight_decay": 0.2}),
    "sgd_decay": Recipe("sgd", {"lr": 0.1, "weight_decay": 0.2}, no_decay=("hidden.*",)),
    "adamw_no_decay": adamw(no_decay=("*.bias", "scores.weight")),
    "clipped": sgd(clip_norm=0.1),
    "under_the_clip_norm": adamw(clip_norm=100),
    "kept_outputs": sgd(keep_outputs=(2,)),
}


@pytest.mark.parametrize("name", RECIPES)
def test_five_steps(classifier, name):
    assert check_training(classifier, RECIPES[name])[".optimizer.step"] == STEPS


def test_float64(export):
    check_training(export(Classifier().double(), batch(torch.float64)), adamw(clip_norm=0.3))


@pytest.mark.usefixtures("simulator_in_process")
@pytest.mark.parametrize("recipe", [adamw(), sgd(clip_norm=0.2)], ids=["adamw", "clipped"])
def test_accumulation_with_a_schedule(classifier, recipe):
    steps = [[batch() for _ in range(count)] for count in (3, 1, 2, 4, 2)]
    rates = [0.01, 0.05, 0.0, 0.08, 0.02]
    with Trainer(classifier, ["--accumulate", *recipe.flags()]) as trainer:
        for batches, rate in zip(steps, rates, strict=True):
            trainer.set("lr", rate)
            trainer.step(*batches)
        assert_follows_pytorch(trainer.results(), classifier.module, recipe, steps, rates=rates)


def test_frozen_weights_cost_no_gradient_and_no_state(classifier):
    checkpoint = check_training(classifier, adamw(freeze=("hidden.*",)))
    assert torch.equal(checkpoint["hidden.weight"], classifier.module.hidden.weight)
    assert [name for name in checkpoint if name.startswith(".") and "hidden" in name] == []

    whole, frozen = report_of(classifier), report_of(classifier, ["--freeze=hidden.*"])
    gradient_of_hidden, gradient_of_its_weight = 2 * 8 * 16 * CLASSES, 2 * 8 * 12 * 16
    spared = gradient_of_hidden + gradient_of_its_weight
    assert whole["matmul_flops"] - frozen["matmul_flops"] == spared


class OddUses(nn.Module):
    """Each gradient, or its absence, is a special case for an update in place."""

    def __init__(self):
        super().__init__()
        for name in ["unused", "detached", "summed", "left", "right", "twin", "other", "rounded"]:
            setattr(self, name, nn.Parameter(torch.randn(6)))
        self.fixed = nn.Parameter(torch.randn(6), requires_grad=False)
        self.scalar = nn.Parameter(torch.randn(()))
        self.only_in_an_output = nn.Parameter(torch.randn(6))

    def forward(self, x):
        terms = self.summed + self.left * self.right + (self.twin + self.other) * x
        terms = terms + self.detached.detach() * self.fixed * self.scalar + self.rounded.floor()
        return terms.sum(), self.only_in_an_output * x, self.left.view(2, 3)


def test_unused_parameters_stay_and_outputs_have_the_old_weights(export):
    model = export(OddUses(), {"x": torch.randn(6)})
    checkpoint = check_training(model, adamw(keep_outputs=(1, 2)))
    for name in ["unused", "detached", "fixed", "only_in_an_output"]:
        assert torch.equal(checkpoint[name], getattr(model.module, name))


class Flat(nn.Module):
    """PyTorch gives most of these parameters a gradient of zeros, and the last two none."""

    def __init__(self):
        super().__init__()
        self.parts = nn.ParameterList(torch.rand(3, 3) + 0.1 for _ in range(10))

    def forward(self, x):
        a, b, c, d, e, f, g, h, i, j = self.parts
        terms = [a.sign(), b**0, c.round(), torch.copysign(x, d), torch.addmm(e, x, x, beta=0)]
        terms += [(f * 2).zero_(), (g * 2).copy_(x), F.dropout(h, 1.0)]
        return (x * sum([*terms, i.floor().detach(), j.norm(0)])).sum()


def test_a_gradient_of_zeros_still_decays(export):
    model = export(Flat(), {"x": torch.randn(3, 3)})
    checkpoint = check_training(model, Recipe("sgd", {"lr": 0.1, "weight_decay": 0.5}))
    kept = [torch.equal(checkpoint[name], p) for name, p in model.module.named_parameters()]
    assert kept == [False] * 8 + [True] * 2


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 8)
        self.mix = nn.Linear(8, 8)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens, labels):
        hidden = self.mix(torch.tanh(self.mix(self.table(tokens))))
        return F.cross_entropy(self.head(hidden), labels)


def tokens():
    return {"tokens": torch.randint(11, (9,)), "labels": torch.randint(11, (9,))}


def test_tied_weights_are_updated_once(export):
    model = export(Tied(), tokens())
    results, checkpoint = train(model, adamw().flags())
    # The file decides which of the two names the moments go by.
    moments = {name.replace("head", "table"): t for name, t in moments_in(checkpoint).items()}
    assert len(moments) == len(moments_in(checkpoint))
    assert_follows_pytorch(results | moments, model.module, adamw(), [[model.inputs]] * STEPS)


def test_batch_norm_updates_its_buffers(export):
    model = export(Classifier(nn.BatchNorm1d(16)), batch())
    assert check_training(model, sgd())["middle.num_batches_tracked"] == STEPS


class Many(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.parts = nn.ParameterList(torch.randn(size) for size in sizes)

    def forward(self, x):
        return (torch.cat(list(self.parts)) * x).sin().sum()


def test_small_parameters_update_together(export):
    sizes = [1, 3, 7, 257, 1031, *range(4, 140, 4), 1024, 2052]
    model = export(Many(sizes), {"x": torch.rand(sum(sizes))})
    check_training(model, adamw())
    # Updates are the only launches that write the parameters.
    lines = model.emit("plan", "train", flags=["--no-locations"]).splitlines()
    assert 1 <= sum("kernel.func" in line and "overwrites" in line for line in lines) <= 3
    assert report_of(model)["launches"] - report_of(model, mode="grad")["launches"] <= 8


def test_moments_have_the_type_of_the_parameter(export):
    model = export(Classifier().bfloat16(), batch(torch.bfloat16))
    checkpoint = check_training(model, adamw())
    assert {t.dtype for t in moments_in(checkpoint).values()} == {torch.bfloat16}


def test_moments_in_float32(export):
    model = export(Classifier().bfloat16(), batch(torch.bfloat16))
    results, checkpoint = train(model, [*adamw().flags(), "--optimizer-state=f32"])
    moments = moments_in(checkpoint)
    assert all(t.dtype == torch.float32 and (t != t.bfloat16()).any() for t in moments.values())
    results |= {name: t.bfloat16() for name, t in moments.items()}
    assert_follows_pytorch(results, model.module, adamw(), [[model.inputs]] * STEPS)


def assert_masters_follow_pytorch(checkpoint, module, recipe, steps, dtype):
    """Compares how far the weights moved, since the steps are small beside the weights."""
    precise = train_eager(module, recipe, steps, torch.float64).produced
    for name, first in module.named_parameters():
        master = checkpoint[f".optimizer.master.{name}"]
        assert master.dtype == torch.float32
        assert torch.equal(checkpoint[name], master.to(dtype))
        assert_close(master - first.double(), precise[f"state.{name}"] - first.double(), dtype)


def test_master_weights_keep_steps_that_bfloat16_would_lose(export):
    model = export(Classifier().bfloat16(), batch(torch.bfloat16))
    recipe = Recipe("adamw", {"lr": 1e-4, "eps": 1e-2})
    _, checkpoint = train(model, [*recipe.flags(), "--master-weights"])
    assert {t.dtype for t in moments_in(checkpoint).values()} == {torch.float32}
    assert ".optimizer.loss_scale" not in checkpoint
    steps = [[model.inputs]] * STEPS
    assert_masters_follow_pytorch(checkpoint, model.module, recipe, steps, torch.bfloat16)


@pytest.mark.usefixtures("simulator_in_process")
def test_an_overflow_skips_the_step_and_halves_the_loss_scale(export):
    model = export(Classifier().half(), batch(torch.float16))
    recipe = sgd(lr=0.01, clip_norm=0.3)
    steps = [[batch(torch.float16) for _ in range(2)] for _ in range(STEPS)]
    with Trainer(model, [*recipe.flags(), "--master-weights", "--accumulate"]) as trainer:
        before = trainer.checkpoint()
        assert before[".optimizer.loss_scale"] == 65536  # More than float16 holds.
        trainer.step(*steps[0])
        halved = {".optimizer.loss_scale": torch.tensor(32768.0)}
        counted = {".optimizer.skipped_steps": torch.tensor(1)}
        assert_identical(trainer.checkpoint(), before | halved | counted)

        for batches in steps:
            trainer.step(*batches)
        after = trainer.checkpoint()
    assert (after[".optimizer.step"], after[".optimizer.loss_scale"]) == (STEPS, 32768)
    assert_masters_follow_pytorch(after, model.module, recipe, steps, torch.float16)


class Faint(Classifier):
    def forward(self, x, labels):
        return F.cross_entropy(self.scores(torch.tanh(self.hidden(x))).float(), labels) * 1e-7


def test_loss_scaling_saves_gradients_that_float16_would_lose(export):
    model = export(Faint().half(), batch(torch.float16))
    recipe = Recipe("sgd", {"lr": 1e5})
    _, checkpoint = train(model, [*recipe.flags(), "--master-weights", "--loss-scale=1e7"])
    steps = [[model.inputs]] * STEPS
    assert_masters_follow_pytorch(checkpoint, model.module, recipe, steps, torch.float16)


class Autocast(Classifier):
    def forward(self, x, labels):
        with torch.autocast("cpu", torch.bfloat16):
            scores = self.scores(torch.tanh(self.hidden(x)))
        return F.cross_entropy(scores.to(x.dtype), labels)


def test_float32_weights_under_autocast(export):
    model = export(Autocast(), batch())
    check_training(model, sgd(), precision=torch.bfloat16)
    assert {step["dtype"] for step in report_of(model)["steps"] if "flops" in step} == {"bf16"}


class Constrained(nn.Module):
    """Forward changes two of its own parameters before it reads them."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, CLASSES, max_norm=1.5)
        self.scale = nn.Parameter(torch.linspace(-0.5, 0.5, CLASSES))
        self.shift = nn.Parameter(torch.randn(CLASSES))

    def forward(self, tokens, labels):
        with torch.no_grad():
            self.scale.clamp_(-0.25, 0.25)
        return F.cross_entropy(self.table(tokens) * self.scale.exp() + self.shift, labels)


def tokens_and_labels():
    return {"tokens": torch.randint(7, (8,)), "labels": torch.randint(CLASSES, (8,))}


@pytest.mark.usefixtures("simulator_in_process")
def test_the_optimizer_goes_on_from_what_forward_made_of_a_parameter(export):
    model = export(Constrained(), tokens_and_labels())
    check_training(model, adamw())

    recipe, steps = sgd(clip_norm=0.5), [[tokens_and_labels() for _ in range(2)] for _ in range(3)]
    with Trainer(model, [*recipe.flags(), "--accumulate"]) as trainer:
        before = trainer.checkpoint()
        with pytest.raises(RuntimeError, match="out of range"):
            trainer.step(tokens_and_labels() | {"labels": torch.full((8,), CLASSES)})
        after = trainer.checkpoint()
        assert all(after[name].equal(before[name]) for name in model.module.state_dict())
        for batches in steps:
            trainer.step(*batches)
        assert_follows_pytorch(trainer.results(), model.module, recipe, steps)


def test_master_weights_follow_what_forward_made_of_a_parameter(export):
    model, recipe = export(Constrained().half(), tokens_and_labels()), sgd()
    _, checkpoint = train(model, [*recipe.flags(), "--master-weights", "--loss-scale=1"])
    steps = [[model.inputs]] * STEPS
    assert_masters_follow_pytorch(checkpoint, model.module, recipe, steps, torch.float16)


class Weighted(Tied):
    def forward(self, tokens, labels, weight):
        return super().forward(tokens, labels) * weight


@pytest.mark.usefixtures("simulator_in_process")
@pytest.mark.parametrize("flags", [[], ["--accumulate", "--clip-norm=0.5", "--loss-scale=8"]])
def test_a_bad_batch_changes_nothing(export, flags):
    good = tokens() | {"weight": torch.tensor(1.0)}
    bad_index = good["labels"].index_fill(0, torch.tensor(4), 11)
    spoiled = [
        ({"labels": bad_index}, True),
        ({"tokens": -bad_index}, True),
        ({"weight": torch.tensor(torch.nan)}, False),
        ({"weight": torch.tensor(torch.inf)}, False),
    ]
    if not flags:  # A micro-batch may have nothing to count.
        spoiled.append(({"labels": torch.full((9,), -100)}, False))
    with Trainer(export(Weighted(), good), flags) as trainer:
        calls = [trainer.step, trainer.accumulate] if flags else [trainer.step]
        for call in calls:
            call(good)
        before = trainer.checkpoint()
        for changes, is_reported in spoiled:
            for call in calls:
                reported = pytest.raises(RuntimeError, match="out of range")
                with reported if is_reported else contextlib.nullcontext():
                    call(good | changes)
                assert_identical(without_skips(trainer.checkpoint()), without_skips(before))
        trainer.step(good)
        assert trainer.checkpoint()[".optimizer.step"] == 2
        assert trainer.skipped() == (len(spoiled), len(spoiled) if flags else 0)


def test_a_resumed_run_equals_an_unbroken_one(export):
    middle = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(0.3))
    model = export(Classifier(middle).bfloat16(), batch(torch.bfloat16))
    flags = [*adamw().flags(), "--master-weights", "--micro-batches=2", "--seed=7"]
    unbroken = train(model, flags)
    _, stopped = train(model, flags, steps=2)
    assert not torch.equal(stopped[".random"], unbroken[1][".random"])
    resume = f"--resume={model.path.with_name('checkpoint.safetensors')}"
    for actual, expected in zip(train(model, [*flags, resume], steps=3), unbroken, strict=True):
        assert_identical(actual, expected)

    weights = {name: t for name, t in stopped.items() if not name.startswith(".")}
    copy.deepcopy(model.module).load_state_dict(weights)


class LossUnderNoGrad(Classifier):
    def forward(self, x, labels):
        hidden = self.hidden(x)
        with torch.no_grad():
            return F.cross_entropy(hidden, labels)


class Reentrant(Classifier):
    def forward(self, x, labels):
        hidden = self.hidden(x)
        rest = functools.partial(F.cross_entropy, target=labels)
        return torch.utils.checkpoint.checkpoint(rest, hidden, use_reentrant=True)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [(LossUnderNoGrad, "the loss has no gradient"), (Reentrant, "is a reentrant checkpoint")],
)
def test_a_loss_without_a_gradient_names_the_line(export, kind, cause):
    message = export(kind(), batch()).run_error("train")
    line = kind.forward.__code__.co_firstlineno + 3
    assert f"test_training.py:{line}:" in message
    assert cause in message
    assert "use_reentrant=False" in message
