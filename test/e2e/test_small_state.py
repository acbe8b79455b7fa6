"""Moments in 8 bits, and stochastic rounding."""

import pytest
import torch
from comparison import assert_identical
from harness import Net, read_tensors
from optimizers import Pair, Regression
from ranks import Job
from tcc.optim.block_codes import decode
from torch import nn, optim
from torch.testing import assert_close
from training import report_of, train

EIGHT_BITS, STOCHASTIC = "--optimizer-state=8bit", "--stochastic-rounding"


def linear_loss(export, weight, gradient):
    """Its gradient is the input."""
    module = Net(lambda m, x: (m.weight * x).float().sum(), weight=nn.Parameter(weight))
    return export(module, {"x": gradient})


def moment_in(checkpoint, kind):
    return decode(*(checkpoint[f".optimizer.{name}.weight"] for name in (kind, f"{kind}:scales")))


def test_moments_in_8_bits_are_right_on_average(export):
    values = torch.tensor([1, -0.3, 0.011, -1e-3, 1e-8, 0, 0.77])
    gradient = values.repeat(1500, 1)  # The last block is short.
    model = linear_loss(export, torch.zeros_like(gradient), gradient)
    checkpoint = train(model, [EIGHT_BITS, "--betas=0.5,0.5"], steps=3)[1]
    assert checkpoint[".optimizer.exp_avg.weight"].dtype == torch.uint8
    first, second = (moment_in(checkpoint, kind) / 0.875 for kind in ("exp_avg", "exp_avg_sq"))
    assert_close(first, gradient, rtol=0.07, atol=2e-3)
    assert_close(first.mean(0), values, rtol=0.01, atol=1e-6)
    assert_close(second.mean(0), values**2, rtol=0.02, atol=1e-9)
    assert torch.equal(second > 0, gradient != 0)


def test_stochastic_rounding_keeps_updates_below_the_last_bit(export):
    ones = torch.ones(64, 64, dtype=torch.bfloat16)
    model, flags = linear_loss(export, ones.clone(), ones), ["--optimizer=sgd", f"--lr={2**-11}"]
    assert torch.equal(train(model, flags, steps=16)[1]["weight"], ones)
    weight = train(model, [*flags, STOCHASTIC], steps=16)[1]["weight"].double()
    # Each step takes one place of 2^-8 off an eighth of the weights, and other ones each time.
    places = (1 - weight) * 2**8
    assert places.mean().item() == pytest.approx(2, abs=0.1)
    assert places.var().item() == pytest.approx(16 * 1 / 8 * 7 / 8, abs=0.2)

    plain = linear_loss(export, ones.float(), ones.float())
    assert "is for bf16 parameters" in plain.run_error("train", flags=[STOCHASTIC])


def test_both_repeat_from_the_seed_and_across_a_checkpoint(export):
    model = export(Regression(width=900).bfloat16(), {"x": torch.randn(16, 6).bfloat16()})
    library, path = model.path.with_suffix(".so"), model.path.with_name("run.safetensors")
    model.tcc(
        model.path, "-o", library, "--mode=train", EIGHT_BITS, STOCHASTIC, *model.tcc.arch_flags
    )
    command = model._run_command("train", None, None)[3:]

    def run(*flags):
        model.tcc(
            "run", library, *command, f"--weights={model.path}", f"--checkpoint={path}", *flags
        )
        return read_tensors(path)

    other, whole = (run("--steps=4", f"--seed={seed}") for seed in (8, 7))
    run("--steps=2", "--seed=7")
    assert_identical(run("--steps=2", f"--resume={path}"), whole)
    for name in ("hidden.weight", "hidden.bias", ".optimizer.exp_avg_sq.head.weight"):
        assert not torch.equal(other[name], whole[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AdamW", "NAdam"])
def test_training_in_8_bits_keeps_up_and_changes_sides(package, tcc, tmp_path, name):
    def make(model):
        return getattr(optim, name)(model.parameters(), lr=1e-3)

    both = Pair(
        package, tcc, tmp_path / "pair", make, [EIGHT_BITS], Regression(width=900), name != "AdamW"
    )
    compiled, (module, optimizer) = both.load(), both.twin()
    both.step(module, optimizer, 10)
    compiled.load_state_dict(module.state_dict())
    compiled.load_optimizer_state_dict(optimizer.state_dict())
    losses, expected = torch.tensor(both.step_compiled(compiled, 30)), []
    for _ in losses:
        expected.append(module(both.x).item())
        both.step(module, optimizer)
    assert expected[-1] < expected[0] / 3
    assert_close(losses, torch.tensor(expected), rtol=0.05, atol=0)
    ours, theirs = (
        s["state"][2]["exp_avg_sq"]
        for s in (compiled.optimizer_state_dict(), optimizer.state_dict())
    )
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


@pytest.mark.slow
def test_a_copy_of_the_weights_is_no_moment(package, tcc, tmp_path):
    both = Pair(
        package,
        tcc,
        tmp_path / "pair",
        lambda m: optim.ASGD(m.parameters()),
        module=Regression(900),
    )
    printed = tcc(both.file.path, "--mode=train", EIGHT_BITS, "--emit=prim")
    assert "changes nothing" in printed.stderr
    assert "u8" not in printed.stdout


@pytest.mark.gpu_code
def test_8_bits_take_a_quarter_of_the_memory(export):
    model = export(Regression(width=1 << 14), {"x": torch.randn(16, 6)})
    usual, small = (report_of(model, flags)["memory"]["optimizer"] for flags in ([], [EIGHT_BITS]))
    assert small < 0.26 * usual


@pytest.mark.slow
@pytest.mark.gpu_code
@pytest.mark.parametrize("flags", [["--data-parallel", EIGHT_BITS], ["--shard-optimizer"]])
def test_replicas_round_alike(export, flags):
    inputs = [{"x": torch.randn(16, 6).bfloat16()} for _ in range(2)]
    model = export(Regression(width=900).bfloat16(), inputs[0])
    first, second = Job(model, [STOCHASTIC, *flags]).run(inputs, "--steps=3")
    assert not torch.equal(first.pop("output.0"), second.pop("output.0"))
    assert not torch.equal(first["state.head.weight"], model.module.head.weight)
    assert_identical(first, second)
