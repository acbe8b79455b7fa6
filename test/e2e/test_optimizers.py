"""Optimizers that tcc.export traces, groups of parameters, and the moves of their state."""

import copy
import importlib
import itertools
import math
import random

import pytest
import torch
from comparison import assert_identical
from harness import read_tensors
from optimizers import Delayed, Lamb, Lion, Lookahead, Normalized, Pair, Regression, optimizer_from
from ranks import Job
from torch import nn, optim
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close
from training import report_of, train


@pytest.fixture
def pair(package, tcc, tmp_path):
    numbers = itertools.count()
    return lambda *args, **kwargs: Pair(
        package, tcc, tmp_path / f"pair{next(numbers)}", *args, **kwargs
    )


def of_torch(name, is_slow=True, **options):
    return pytest.param(
        lambda model: getattr(optim, name)(model.parameters(), **options),
        id="-".join([name, *options]),
        marks=[pytest.mark.slow] * is_slow,
    )


@pytest.mark.parametrize(
    "make",
    [
        of_torch("Adadelta", weight_decay=0.1, maximize=True),
        of_torch("Adafactor", is_slow=False, weight_decay=0.1),
        of_torch("Adagrad", lr_decay=0.1, initial_accumulator_value=0.5, foreach=True),
        of_torch("Adam", lr=0.01, amsgrad=True, maximize=True, eps=1e-4, weight_decay=0.1),
        of_torch("AdamW", lr=0.01, eps=1e-4, fused=True),
        of_torch("Adamax", eps=1e-4, weight_decay=0.1),
        of_torch("ASGD", t0=2, lambd=0.1),
        of_torch("NAdam", eps=1e-4, weight_decay=0.1, decoupled_weight_decay=True),
        of_torch("RAdam", is_slow=False, lr=0.05, eps=1e-4),
        of_torch("RMSprop", lr=1e-3, eps=1e-4, centered=True, momentum=0.5),
        of_torch("Rprop"),
        of_torch("SGD", lr=0.1, momentum=0.9, nesterov=True),
        of_torch("SGD", lr=0.1),
        pytest.param(Lion, id="Lion", marks=pytest.mark.slow),
        pytest.param(Lamb, id="Lamb"),
        pytest.param(Delayed, id="Delayed"),
        pytest.param(Lookahead, id="Lookahead"),
        pytest.param(Normalized, id="Normalized", marks=pytest.mark.slow),
    ],
)
def test_a_traced_optimizer_follows_pytorch(pair, make):
    pair(make).assert_follows()


@pytest.mark.slow
def test_muon_trains_the_matrices_and_leaves_the_rest(pair):
    both = pair(lambda m: optim.Muon([m.hidden.weight, m.head.weight], lr=0.02))
    both.assert_follows(steps=3, precision=torch.bfloat16)


@pytest.mark.slow
def test_a_traced_optimizer_rounds_where_pytorch_does(pair):
    def compensated(p, state, group):
        lost = state.setdefault("lost", torch.zeros_like(p)).add_(-group["lr"])
        before = p.clone()
        lost.add_(before - p.add_(lost))

    both = pair(optimizer_from(compensated, lr=2**-14), module=Regression().bfloat16())
    both.step_compiled(compiled := both.load(), 40)
    both.step(*(twin := both.twin()), 40)
    assert_close(compiled.cpu().state_dict(), twin[0].state_dict(), rtol=0, atol=0)


def two_groups(model):
    """The head's bias is in neither."""
    groups = [
        {"params": model.hidden.parameters(), "dampening": 0.3},
        {"params": [model.head.weight], "lr": 0.2},
    ]
    return optim.SGD(groups, lr=0.05, momentum=0.8)


def test_each_group_has_hyperparameters_that_can_change(package, pair):
    both = pair(two_groups)
    compiled = both.load()
    changes = [
        {},
        {"group1.lr": 0.01, "group0.weight_decay": 0.5},
        {"momentum": 0},
        {"momentum": 0.3},
    ]
    for change in changes:
        for name, value in change.items():
            compiled.set_hyperparameter(name, value)
        both.step_compiled(compiled, 2)

    def train_twin(module, optimizer):
        for change in changes:
            for (name, value), (number, group) in itertools.product(
                change.items(), enumerate(optimizer.param_groups)
            ):
                if (key := name.removeprefix(f"group{number}.")) in group:
                    group[key] = value
            both.step(module, optimizer, 2)

    both.assert_agree(compiled, train_twin)
    assert compiled.get_hyperparameter("momentum") == 0.3
    with pytest.raises(package.Error, match="the groups differ in 'lr'"):
        compiled.get_hyperparameter("lr")
    with pytest.raises(package.Error, match=r"group0\.lr.* at least 0"):
        compiled.set_hyperparameter("group0.lr", -1)

    for flag, message in {
        "--eps=1": "no hyper-parameter 'eps', but dampening, group0.dampening",
        "--no-decay=*.bias": "make those groups in PyTorch",
    }.items():
        assert message in both.file.run_error("train", flags=[flag])
    replaced = train(both.file, ["--optimizer=adamw"], steps=1)[1]
    assert ".optimizer.exp_avg.head.bias" in replaced


def adamw_by_layer(model):
    hidden, head = model.hidden, model.head
    groups = [
        {"params": [hidden.weight]},
        {"params": [hidden.bias], "weight_decay": 0},
        {"params": head.parameters(), "lr": 0.05},
    ]
    return optim.AdamW(groups, lr=0.01, eps=1e-4)


BY_LAYER = "--lr=head.*=0.05", "--lr=0.01", "--eps=1e-4", "--no-decay=hidden.bias"


@pytest.mark.parametrize(
    ("make", "flags"),
    [
        pytest.param(adamw_by_layer, BY_LAYER, id="built-in-adamw"),
        pytest.param(
            lambda m: optim.SGD(m.parameters(), lr=0.1, momentum=0.9),
            ["--optimizer=sgd", "--lr=0.1", "--momentum=0.9"],
            id="built-in-sgd",
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda m: optim.NAdam(m.parameters(), eps=1e-4), [], id="NAdam"),
        pytest.param(Delayed, [], id="Delayed", marks=pytest.mark.slow),
        pytest.param(Lookahead, [], id="Lookahead", marks=pytest.mark.slow),
    ],
)
def test_a_run_changes_sides_twice(package, pair, make, flags):
    both = pair(make, flags, traced=not flags)
    compiled, (module, optimizer) = both.load(), both.twin()
    fresh = copy.deepcopy(optimizer.state_dict())
    both.step_compiled(compiled, 2)
    module.load_state_dict(compiled.state_dict())
    optimizer.load_state_dict(compiled.optimizer_state_dict())
    both.step(module, optimizer, 2)

    compiled = both.load()
    compiled.load_state_dict(module.state_dict())
    compiled.load_optimizer_state_dict(optimizer.state_dict())
    both.step_compiled(compiled, 3)
    both.assert_agree(compiled, lambda *twin: both.step(*twin, 7))

    other = optim.Adam([{"params": g["params"]} for g in optimizer.param_groups], amsgrad=True)
    both.step(module, other)
    with pytest.raises(package.Error, match="not of this optimizer"):
        compiled.load_optimizer_state_dict(other.state_dict())
    compiled.load_state_dict(both.start.state_dict())
    compiled.load_optimizer_state_dict(fresh)
    both.step_compiled(compiled, 2)
    both.assert_agree(compiled, lambda *twin: both.step(*twin, 2))


@pytest.mark.slow
def test_tcc_run_keeps_the_rates_of_globs(pair):
    both = pair(adamw_by_layer, traced=False)
    checkpoint = train(both.file, BY_LAYER, steps=3)[1]
    both.step(*(twin := both.twin()), 3)
    assert_close({name: checkpoint[name] for name in twin[0].state_dict()}, twin[0].state_dict())
    resume = f"--resume={both.file.path.with_name('checkpoint.safetensors')}"
    assert "--lr is " in both.file.run_error("train", flags=["--lr=hidden.*=1", resume])


def lamb_of_timm(model):
    """It divides by the norm of all gradients."""
    return importlib.import_module("timm.optim").Lamb(
        model.parameters(), lr=0.02, eps=1e-3, max_grad_norm=0.1
    )


@pytest.mark.parametrize("make", [Normalized, pytest.param(lamb_of_timm, marks=pytest.mark.slow)])
def test_clipping_accumulation_skips_and_an_average_surround_a_traced_rule(pair, make):
    both = pair(make, ["--clip-norm=0.9", "--accumulate", "--ema=0.8"])
    compiled, x = both.load(), both.x.to(next(both.load().parameters()).device)
    compiled(x * math.nan)
    for _ in range(4):
        compiled.accumulate(x[torch.arange(16) % 8])
        compiled(x[torch.arange(16) % 8 + 8])
    assert compiled.skipped_steps() == 1

    averages = []

    def train_twin(module, optimizer):
        averages.append(AveragedModel(module, multi_avg_fn=get_ema_multi_avg_fn(0.8)))
        clip = nn.utils.clip_grad_norm_
        optimizer.register_step_pre_hook(lambda *_: [None, clip(module.parameters(), 0.9)][0])
        for _ in range(4):
            both.step(module, optimizer)
            averages[-1].update_parameters(module)

    both.assert_agree(compiled, train_twin)
    assert_close(
        compiled.averaged_state_dict(), averages[0].module.state_dict(), check_device=False
    )


@pytest.mark.slow
def test_master_weights_give_a_traced_rule_f32(pair):
    def make(model):
        return optim.Adamax(model.parameters(), lr=1e-5)

    both = pair(make, ["--master-weights"], module=Regression().bfloat16())
    checkpoint = train(both.file, both.flags)[1]
    module, optimizer = both.twin(torch.float32)
    both.step(module, optimizer, 5)
    start = both.start.head.weight.float()
    moved = checkpoint[".optimizer.master.head.weight"] - start
    assert (moved - (module.head.weight - start)).abs().median() < 0.01 * moved.abs().median()
    assert checkpoint[".optimizer.exp_inf.head.weight"].dtype == torch.float32


@pytest.mark.gpu_code
def test_a_traced_adamw_costs_what_the_built_in_one_does(pair):
    both = pair(lambda m: optim.AdamW(m.parameters()), module=Regression(width=1 << 16))
    traced, built_in = (report_of(both.file, flags) for flags in ([], ["--optimizer=adamw"]))
    assert traced["peak_bytes"] <= 1.01 * built_in["peak_bytes"]
    assert traced["kernel_bytes"] <= 1.01 * built_in["kernel_bytes"]
    assert traced["launches"] <= built_in["launches"] + 2  # For the count of steps.


@pytest.mark.gpu_code
@pytest.mark.parametrize(
    "flag", ["--shard-optimizer", pytest.param("--shard-parameters", marks=pytest.mark.slow)]
)
def test_an_elementwise_rule_works_on_shards(pair, flag):
    both = pair(lambda m: optim.NAdam(m.parameters(), eps=1e-4), module=Regression(width=1001))
    job, inputs = Job(both.file, [flag]), [{"x": torch.randn(16, 6)} for _ in range(2)]
    job.run(inputs, "--steps=3", f"--checkpoint={job.file('checkpoint', 'all')}")
    checkpoint, (module, optimizer) = read_tensors(job.file("checkpoint", "all")), both.twin()
    both.x = torch.cat([own["x"] for own in inputs])
    both.step(module, optimizer, 3)
    assert_close({name: checkpoint[name] for name in module.state_dict()}, module.state_dict())
    assert_close(
        checkpoint[".optimizer.exp_avg.head.weight"], optimizer.state[module.head.weight]["exp_avg"]
    )

    arguments = "--mode=train", "--emit=plan", flag
    assert (
        "8-bit state"
        in job.model.tcc(both.file.path, *arguments, "--optimizer-state=8bit", status=1).stderr
    )
    coupled = pair(Lamb, module=Regression(width=1001)).file
    assert (
        "each element of 'hidden.weight'" in coupled.tcc(coupled.path, *arguments, status=1).stderr
    )


@pytest.mark.slow
def test_an_optimizers_noise_follows_the_seed(pair):
    def langevin(p, state, group):
        p.add_(torch.randn_like(p), alpha=group["lr"])

    both = pair(optimizer_from(langevin), module=Regression(width=1000))
    first, again, other = (train(both.file, [f"--seed={n}"], steps=4)[1] for n in (1, 1, 2))
    assert_identical(first, again)
    moves = [
        run[name] - both.start.state_dict()[name]
        for run in (first, other)
        for name in ("hidden.weight", "head.weight")
    ]
    samples = torch.stack([move.flatten()[:5000] for move in moves]) / 0.02
    assert_close(samples.cov(), 4 * torch.eye(4), atol=0.3, rtol=0)


@pytest.mark.slow
def test_an_exception_of_the_step_is_an_error_of_the_call(pair):
    def careful(p, state, group):
        if group["lr"] > 1:
            raise ValueError("too fast")
        assert p.grad.abs().max() < 100
        p -= group["lr"] * p.grad

    both = pair(optimizer_from(careful))
    both.assert_follows(steps=2)
    compiled, line = both.load(), careful.__code__.co_firstlineno
    compiled.set_hyperparameter("lr", 2)
    with pytest.raises(IndexError, match=rf"test_optimizers.py:{line + 1}"):
        both.step_compiled(compiled)
    compiled, both.x = both.load(), both.x * 1e4
    with pytest.raises(IndexError, match="assert"):
        both.step_compiled(compiled)


class GlobalNorm(optim.SGD):
    def step(self):
        total = sum(p.norm() for p in self.param_groups[0]["params"])
        for p in self.param_groups[0]["params"]:
            p.grad /= total
        super().step()


class AllOrNothing(optim.SGD):
    def step(self):
        if all(p.grad.isfinite().all() for p in self.param_groups[0]["params"]):
            super().step()


def stepped(model):
    optimizer = optim.Adam(model.parameters())
    model(torch.randn(16, 6)).backward()
    optimizer.step()
    return optimizer


def growing(p, state, group):
    state.setdefault("all", []).append(p.grad.clone())


def indexing(p, state, group):
    state["step"] = state.get("step", 0) + 1
    p -= [0.1, 0.2][state["step"] % 2] * p.grad


OUTSIDE, COUNTER, LOG = torch.randn(5), itertools.count(), []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: optim.LBFGS(m.parameters()), "needs a closure"),
        (lambda m: optim.SparseAdam(m.parameters()), "does not support dense gradients"),
        (lambda m: optim.SGD(Regression().parameters()), "not a parameter of the model"),
        (stepped, "'exp_avg' already.*load_optimizer_state_dict"),
        (
            lambda m: GlobalNorm(m.parameters()),
            r"test_optimizers.py:\d+.*weights or the state of another.*--mode=grad",
        ),
        (lambda m: AllOrNothing(m.parameters()), "a test of another"),
        (optimizer_from(growing), "keeps growing"),
        (optimizer_from(indexing), r"test_optimizers.py:\d+.*needs a plain number"),
        (optimizer_from(lambda p, *_: p.mul_(random.random())), "the random module"),
        (optimizer_from(lambda p, *_: p.mul_(1 + next(COUNTER))), "a global counter"),
        (optimizer_from(lambda p, *_: LOG.append(p.shape)), r"changes 'LOG\[0\]'"),
        (optimizer_from(lambda p, *_: p.add_(OUTSIDE.sum())), "reads a tensor that is not"),
        (optimizer_from(lambda p, *_: OUTSIDE.add_(p.sum())), "writes to a tensor that is not"),
        (optimizer_from(lambda p, s, _: s.update(old=p.data)), "shares its memory.*clone"),
        (optimizer_from(lambda p, *_: p.mul_(p.numpy().max())), r"numpy\(\) takes a tensor out"),
    ],
)
def test_what_cannot_be_traced_is_refused(package, tmp_path, make, message):
    model = Regression()
    optimizer = make(model)
    before = copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
    with pytest.raises(package.Error, match=message):
        package.export(model, torch.randn(16, 6), tmp_path / "model.pt2", optimizer=optimizer)
    assert_close([model.state_dict(), optimizer.state_dict()["state"]], before, rtol=0, atol=0)
    assert not (tmp_path / "model.pt2").exists()
    assert type(math.sqrt) is type(len)


def test_a_trace_that_misses_something_fails_its_check(package, tmp_path):
    def suspicious(p, state, group):
        p -= (1 if type(group["lr"]) is float else 2) * group["lr"] * p.grad

    model = Regression()
    with pytest.raises(package.Mismatch, match=r"updates 'hidden\.weight' otherwise"):
        package.export(
            model,
            torch.randn(16, 6),
            tmp_path / "m.pt2",
            optimizer=optimizer_from(suspicious)(model),
        )


@pytest.mark.slow
def test_the_file_opens_in_pytorch_and_its_optimizer_survives_as_text(pair):
    with torch.device("meta"):
        on_meta = Regression()
    pair(lambda m: optim.Adam(m.parameters()), module=on_meta)
    both = pair(Lion)
    assert_close(torch.export.load(both.file.path).module()(both.x), both.start(both.x))
    tcc, text = both.file.tcc, both.file.path.with_suffix(".mlir")
    assert "will not have the file's optimizer" in tcc(both.file.path, "--emit=aten").stderr
    tcc(both.file.path, "--mode=train", "--emit=aten", "-o", text)
    assert "has an optimizer" in tcc(text, "--emit=plan", status=1).stderr
    direct = tcc(both.file.path, "--mode=train", "--emit=plan", "--no-locations").stdout
    assert tcc(text, "--mode=train", "--emit=plan", "--no-locations").stdout == direct
