"""--shard-parameters. test_data_parallel.py has what it shares with the other kinds of ranks."""

import models
import pytest
import torch
from comparison import assert_identical
from harness import Net, read_tensors
from ranks import Job, finish, plain_variables, start, start_and_kill_the_last
from torch import nn
from training import Recipe, assert_follows_pytorch, moments_in, report_of, train_eager

SHARDED = "--shard-parameters"
RECIPE = Recipe("adamw", {"lr": 2e-3, "eps": 1e-3, "weight_decay": 0.1}, clip_norm=0.5)
GIB = 2**30


def batches(count):
    return [models.padded_tokens((8, 3 + rank)) for rank in range(count)]


def joined(inputs):
    names = ("input_ids", "attention_mask", "labels")
    return inputs[0] | {name: torch.cat([own[name] for own in inputs]) for name in names}


@pytest.fixture
def llama(export):
    config = models.llama_config(hidden_size=72, num_attention_heads=3, num_key_value_heads=3)
    return export(models.causal_model(config), batches(1)[0])


def assert_follows_whole_batches(results, module, steps):
    """Each of `steps` has a batch for each rank. A rank returns only its own loss."""
    whole = [[joined(ranks)] for ranks in steps]
    loss = train_eager(module, RECIPE, whole).produced["output.0"]
    assert_follows_pytorch(results | {"output.0": loss}, module, RECIPE, whole)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_llama_follows_pytorch_for_20_steps(llama, count):
    """`tcc run` repeats one batch, so the ranks resume with new ones after every other step."""
    job, steps = Job(llama, [SHARDED, "--bucket-size=30KiB", *RECIPE.flags()]), []
    checkpoint = job.file("checkpoint", "all")
    while len(steps) < 20:
        resume, inputs = [f"--resume={checkpoint}"] if steps else [], batches(count)
        results = job.run(inputs, *resume, f"--checkpoint={checkpoint}", "--steps=2")[0]
        steps += [inputs] * 2
    results |= moments_in(read_tensors(checkpoint))
    assert_follows_whole_batches(results, llama.module, steps)


@pytest.mark.slow
def test_after_a_killed_rank_another_number_resumes(llama, tmp_path):
    job, three, two = Job(llama, [SHARDED, *RECIPE.flags()]), batches(3), batches(2)
    checkpoint = job.file("checkpoint", "all")
    job.run(three, "--steps=2", f"--checkpoint={checkpoint}")

    flags = f"--resume={checkpoint}", f"--checkpoint={checkpoint}", f"--steps={2**30}"
    survivors = start_and_kill_the_last(job.command(three, *flags), 3, tmp_path / "rounds")
    finish(survivors, status=1)

    results = job.run(two, *flags[:2], "--steps=2")[0] | moments_in(read_tensors(checkpoint))
    assert_follows_whole_batches(results, llama.module, [three] * 2 + [two] * 2)


def chain(count=12, width=128):
    layers = nn.Sequential(*(m for _ in range(count) for m in (nn.Linear(width, width), nn.Tanh())))
    return Net(lambda m, x: m.layers(x).square().mean(), layers=layers), {
        "x": torch.randn(16, width)
    }


@pytest.mark.parametrize(
    "flags",
    [[], ["--clip-norm=1", "--accumulate"], ["--fp8=tensorwise", "--fp8-layers=*"]],
    ids=["plain", "accumulated", "float8"],
)
def test_no_rank_holds_the_whole_model(export, flags):
    model = export(*chain(count=32, width=1024))
    weights = sum(p.nbytes for p in model.module.parameters())
    report = report_of(
        model, [SHARDED, "--min-ranks=32", "--bucket-size=1MiB", "--arch=sm_90", *flags]
    )
    assert report["memory"]["state"] < weights / 25
    assert report["saved_bytes"] < weights / 25
    assert report["peak_bytes"] < weights


def test_a_layer_is_gathered_while_earlier_ones_compute(export):
    steps = report_of(export(*chain()), [SHARDED, "--bucket-size=1KiB"])["steps"]
    gathers = [i for i, step in enumerate(steps) if step.get("op") == "unshard"]
    assert len(gathers) == 12 + 11, "backward needs no gradient through the first layer"
    matmuls = [i for i, step in enumerate(steps) if step["kind"] == "matmul"]
    assert all(gathers[layer + 2] < matmuls[layer] for layer in range(10))


def test_a_budget_changes_no_bit_and_only_rank_0_writes_the_outputs(export):
    model = export(*chain(count=4))
    inputs = [{"x": torch.randn(16, 128)} for _ in range(2)]
    expected = Job(model, [SHARDED]).run(inputs, "--steps=2")[0]
    job = Job(model, [SHARDED, "--memory-budget=min"])
    only = job.file("outputs", "all")
    command = [word for word in job.command(inputs, "--steps=2") if "--outputs" not in str(word)]
    finish([start([*command, f"--outputs={only}"], own) for own in plain_variables(2)])
    assert_identical(read_tensors(only), expected)


def test_frozen_weights_are_sharded_in_their_quantized_form(export):
    module, inputs = chain(count=3)
    model = export(module, inputs)
    flags = ["--freeze=*.weight", "--quantize=int8"]
    alone = Job(model, flags).run([inputs], "--steps=2")[0]
    torch.testing.assert_close(
        Job(model, [SHARDED, *flags]).run([inputs] * 3, "--steps=2")[0], alone
    )


@pytest.mark.slow
def test_llama_70b_trains_on_eight_ranks_in_64_gib(export):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    model = export(
        *models.llama_without_weights(**sizes, num_attention_heads=64, num_key_value_heads=8)
    )
    flags = [SHARDED, "--min-ranks=8", "--memory-budget=64GiB", "--arch=sm_90"]
    assert report_of(model, flags)["peak_bytes"] <= 64 * GIB
