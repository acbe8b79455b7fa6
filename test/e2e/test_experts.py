"""The grouped matmul of a mixture of experts."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from harness import Function, Net, leaf
from torch.export import Dim
from training import report_of

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


def segments(ends):
    return map(slice, [0, *ends[:-1].tolist()], ends.tolist())


def by_rows(rows, experts, ends):
    if rows.dtype != BF16:  # PyTorch exports its own operator only in bf16.
        return torch.ops.transformers.grouped_mm_fallback(rows, experts.transpose(1, 2), ends)
    return F.grouped_mm(rows, experts.transpose(1, 2), offs=ends)


def by_rows_spelled_out(rows, experts, ends):
    parts = [rows[own] @ expert.T for own, expert in zip(segments(ends), experts, strict=True)]
    return F.pad(torch.cat(parts), (0, 0, 0, len(rows) - int(ends[-1])))


def by_terms(left, right, ends):
    return F.grouped_mm(left.T, right, offs=ends)


def by_terms_spelled_out(left, right, ends):
    return torch.stack([left[own].T @ right[own] for own in segments(ends)])


def exported(export, function, spelled_out, inputs, **options):
    """PyTorch has no f64 kernel to compare with."""
    if inputs[next(iter(inputs))].dtype != BF16:
        pytest.importorskip("transformers.integrations.moe")
    return dataclasses.replace(export(function, inputs, **options), module=Function(spelled_out))


def factors(ends, count, dtype=BF16, inner=72, outer=136):
    return {
        "rows": leaf(count, inner, dtype=dtype),
        "experts": leaf(len(ends), outer, inner, dtype=dtype),
        "ends": torch.tensor(ends).int(),
    }


@pytest.mark.parametrize("dtype", [BF16, pytest.param(F32, marks=pytest.mark.slow)], ids=str)
def test_segments_that_are_long_empty_and_short_of_the_end(export, dtype):
    model = exported(export, by_rows, by_rows_spelled_out, factors([3, 3, 270, 290], 300, dtype))
    model.check()
    assert report_of(model, mode="grad")["matmul_flops"] == 3 * 2 * 300 * 72 * 136


@pytest.mark.slow
def test_any_number_of_rows(export):
    sizes = {"rows": {0: Dim("count")}, "experts": None, "ends": None}
    example = factors([1, 2, 9], 9, F16)
    model = exported(export, by_rows, by_rows_spelled_out, example, dynamic=sizes)
    for ends, count in [([0, 0, 0], 200), ([128, 256, 384], 384), ([0, 0, 2], 2)]:
        model.check(inputs=factors(ends, count, F16))


@pytest.mark.slow
def test_segments_of_terms(export):
    inputs = {"left": leaf(150, 136, dtype=BF16), "right": leaf(150, 24, dtype=BF16)}
    inputs["ends"] = torch.tensor([8, 8, 144]).int()
    exported(export, by_terms, by_terms_spelled_out, inputs).check()


@pytest.mark.slow
def test_a_python_loop_over_experts_multiplies_only_the_routed_rows(export):
    def loop(m, x):
        result, chosen = torch.zeros_like(x), x[:, :2].argmax(1)
        for number, expert in enumerate(m.experts):
            [rows] = torch.where((chosen == number) & (x[:, 2] > 2))
            result.index_add_(0, rows, expert(x[rows]))
        return result

    experts = torch.nn.ModuleList(torch.nn.Linear(1024, 1024, bias=bool(n)) for n in range(2))
    model = export(Net(loop, experts=experts).to(BF16), {"x": leaf(8192, 1024, dtype=BF16)})
    kinds = [step["kind"] for step in report_of(model, mode="grad")["steps"]]
    assert (kinds.count("grouped_matmul"), kinds.count("matmul")) == (6, 0)
    model.check()
