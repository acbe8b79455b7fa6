"""A slice of the OpInfo sweep, and proof that its checks can fail."""

import shlex

import pytest
import torch
from conformance import judge
from conformance.store import Sample, Store
from harness import Function, Tcc, leaf
from reference import run_eager

SLICE = [
    ("addbmm", "f32"),
    ("diagonal_copy", "f32"),
    ("erfinv", "bf16"),
    ("rot90", "int64"),
]


@pytest.mark.parametrize(("entry", "dtype"), SLICE)
def test_entry_passes(tcc, entry, dtype):
    verdicts = judge.Judge(tcc).verdicts(Store().case(entry, dtype))
    assert judge.passes(verdicts), verdicts


def test_an_unknown_operator_is_refused(tcc):
    verdicts = judge.Judge(tcc).verdicts(Store().case("matrix_exp", "f32"))
    assert {(v["outcome"], v["detail"]) for v in verdicts} == {
        (judge.REFUSED, "unsupported op aten::matrix_exp")
    }


@pytest.mark.parametrize("ending", ["kill -SEGV $$", "echo 'error: bad access' >&2; exit 1"])
def test_a_failure_after_the_front_end_is_a_crash(tcc, tmp_path, ending):
    faulty = tmp_path / "tcc"
    real = shlex.quote(str(tcc.path))
    faulty.write_text(f'#!/bin/sh\n[ "$1" = run ] || exec {real} "$@"\n{ending}\n')
    faulty.chmod(0o755)
    verdicts = judge.Judge(Tcc(faulty, "sim")).verdicts(Store().case("erfinv", "bf16"))
    assert {v["outcome"] for v in verdicts} == {judge.CRASHED}


def outcome(entry, function, x, changes, is_random=False):
    """The verdict on PyTorch's own results, with some of them replaced."""
    eager = run_eager(Function(function), {"x": x}, "grad")
    sample = Sample(0, "", inputs={"x": x}, eager=eager, precise=eager, is_random=is_random)
    return judge.compare(entry, sample, eager.produced | changes)["outcome"]


def test_values_and_gradients_are_compared():
    x = leaf(5)
    assert outcome("sin", lambda x: x.sin(), x, {}) == judge.RIGHT
    for name in ("output.0", "grad.input.x"):
        assert outcome("sin", lambda x: x.sin(), x, {name: x.detach()}) == judge.WRONG


@pytest.mark.parametrize(
    ("factor", "expected"), [(1, judge.RIGHT), (-2, judge.PARTLY), (20, judge.WRONG)]
)
def test_where_terms_cancel_the_error_must_be_like_pytorchs(factor, expected):
    inputs, function = {"x": torch.rand(5)}, Function(lambda x: x + 1e4 - 1e4)
    eager, precise = (run_eager(function, inputs, "infer", t) for t in (None, torch.float64))
    right = precise.produced["output.0"]
    actual = (right + factor * (eager.produced["output.0"] - right)).float()
    sample = Sample(0, "", inputs=inputs, eager=eager, precise=precise)
    assert judge.compare("add", sample, {"output.0": actual})["outcome"] == expected


def test_random_values_are_never_right():
    def draw(x):
        return torch.rand_like(x)

    assert outcome("rand_like", draw, torch.ones(3), {}, True) == judge.PARTLY
    assert outcome("rand_like", draw, torch.ones(3), {"output.0": leaf(2)}, True) == judge.WRONG


@pytest.mark.parametrize(
    ("positions", "expected"),
    [([2, 1, 0], judge.PARTLY), ([1, 1, 0], judge.WRONG), ([0, 1, 2], judge.WRONG)],
)
def test_only_ties_may_change_places(positions, expected):
    changes = {"output.1": torch.tensor(positions)}
    assert outcome("sort", lambda x: x.sort(), torch.tensor([5, 3, 3]), changes) == expected
