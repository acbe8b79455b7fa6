"""Each shortcut of the matrix library gives PyTorch's values, and so does its fallback."""

import json

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_identical, coarsest_type, faults
from harness import leaf
from reference import run_eager
from torch import nn
from training import check_training, report_of, sgd

HALF = torch.bfloat16
WIDTH = 32


def check(model, mode, arch="sm_80"):
    """Checks both paths' values, and that the report counts what ran. Returns its products."""
    report, counters = (model.path.with_name(f"{name}.json") for name in ["report", "counters"])
    eager = run_eager(model.module, model.inputs, mode, None, None)
    precise = run_eager(model.module, model.inputs, mode, torch.float64, None)
    precision = coarsest_type(model.inputs.values())
    counted = []
    for plain in [0, 1]:
        results = model.run(
            mode,
            inputs=model.inputs | eager.output_gradients,
            flags=[f"--arch={arch}", f"--report={report}"],
            env={"TCC_SIM_ARCH": arch, "TCC_SIM_COUNTERS": counters, "TCC_SIM_NO_EPILOGUES": plain},
            device="sim",
        )
        assert faults(results, eager, precise, precision) == []
        counted.append(json.loads(counters.read_text()))
    planned = json.loads(report.read_text())
    for key in ["launches", "library_calls", "library_bytes", "matmul_flops", "peak_bytes"]:
        assert planned[key] == counted[0][key], key
    assert counted[1]["launches"] > counted[0]["launches"]
    return products_of(planned)


def products_of(report):
    return [step for step in report["steps"] if step["kind"] == "matmul"]


def count(products, key):
    return sum(step[key] for step in products)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, 2 * WIDTH, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * WIDTH, WIDTH, bias=False)

    def forward(self, x):
        x = x + self.out(self.query(x) * self.key(x) * self.value(x))
        return self.down(F.silu(self.gate(x)) * self.up(x)) + x


@pytest.mark.parametrize("dtype", [torch.float32, HALF], ids=["f32", "bf16"])
def test_residuals_and_siblings(export, dtype):
    model = export(Block().to(dtype), {"x": leaf(2, 12, WIDTH, dtype=dtype)})
    products = check(model, "grad")
    forward = [step for step in products if step["entry"] == "forward"]
    assert [step["calls"] for step in forward] == [1, 0, 0, 1, 1, 0, 1]
    # Both residuals, and each of the five gradients that add to another.
    assert count(forward, "accumulates") == 2
    assert count(products, "accumulates") == 7
    exact = products_of(model.report("grad", flags=["--arch=sm_80", "--exact-rounding"]))
    assert count(exact, "accumulates") == 0


def test_budget_changes_no_bit(export):
    blocks = nn.Sequential(*(Block() for _ in range(4))).to(HALF)
    model = export(blocks, {"input": leaf(96, WIDTH, dtype=HALF).detach() / 4})
    given = model.inputs | {"grad.output.0": torch.randn(96, WIDTH).to(HALF)}
    report = model.path.with_name("report.json")
    results, flops = [], []
    for budget in [[], ["--memory-budget=min"]]:
        results.append(model.run("grad", inputs=given, flags=[f"--report={report}", *budget]))
        flops.append(json.loads(report.read_text())["matmul_flops"])
    assert flops[0] < flops[1]
    assert_identical(*results)


def test_gelu(export):
    layers = [nn.Linear(WIDTH, 64), nn.GELU("tanh"), nn.Linear(64, WIDTH, bias=False)]
    layers += [nn.GELU("tanh"), nn.Linear(WIDTH, 8), nn.GELU()]
    model = export(nn.Sequential(*layers).to(HALF), {"input": 3 * torch.randn(5, WIDTH).to(HALF)})
    assert [step["gelu"] for step in check(model, "infer", arch="sm_90")] == [True, True, False]
    for mode, arch in [("infer", "sm_80,sm_90"), ("grad", "sm_90")]:
        assert count(products_of(model.report(mode, flags=[f"--arch={arch}"])), "gelu") == 0


def test_bias_gradient_of_either_factor(export):
    def layers(x, first, first_bias, second, second_bias):
        return torch.addmm(second_bias, F.linear(x, first, first_bias), second)

    shapes = {"x": (70, 16), "first": (24, 16), "first_bias": (24,)}
    shapes |= {"second": (24, 40), "second_bias": (40,)}
    f16, bf16 = (
        export(layers, {name: leaf(*shape, dtype=dtype) for name, shape in shapes.items()})
        for dtype in (torch.float16, torch.bfloat16)
    )
    assert count(check(f16, "grad"), "bias_gradient") == 2
    assert count(check(bf16, "grad"), "bias_gradient") == 0


#: The least that make a product worth aligning.
ROWS, FEATURES, CLASSES = 256, 2048, 1027


class Head(nn.Module):
    def __init__(self, features=FEATURES, classes=CLASSES):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(features, dtype=HALF))
        self.head = nn.Linear(features, classes, dtype=HALF)

    def forward(self, x, labels):
        logits = self.head(x * self.gain)
        loss = F.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), label_smoothing=0.1)
        return loss, logits


def head_inputs(rows=ROWS, features=FEATURES, classes=CLASSES):
    labels = torch.randint(classes, (2, rows // 2))
    labels[0, :3] = torch.tensor([classes - 1, -100, classes - 3])
    return {"x": leaf(2, rows // 2, features, dtype=HALF), "labels": labels}


def test_awkward_vocabulary(export):
    """The simulator fills fresh memory with NaN, so padding that leaked would show."""
    products = check(export(Head(), head_inputs()), "grad")
    assert [step["calls"] for step in products] == [2, 2, 2]
    assert [step["padded"] for step in products] == [True, False, False]


@pytest.mark.slow
def test_awkward_rows_of_a_weight(export):
    def scores(x, weight):
        return torch.softmax(x @ weight / 16, -1)

    inputs = {"x": leaf(ROWS, FEATURES, dtype=HALF), "weight": leaf(FEATURES, CLASSES, dtype=HALF)}
    model = export(scores, inputs)
    report = model.path.with_name("report.json")
    model.check(flags=[f"--report={report}"])
    assert [step["calls"] for step in products_of(json.loads(report.read_text()))] == [2, 2, 2]


def chunked_head(export):
    sizes = {"features": 1024, "classes": 2051}
    inputs = head_inputs(4 * ROWS, **sizes)
    return export(Head(**sizes), inputs)


def test_awkward_vocabulary_in_chunks(export):
    assert [step["calls"] for step in products_of(report_of(chunked_head(export)))] == [2] * 12


@pytest.mark.slow
def test_training_with_awkward_vocabulary(export):
    check_training(chunked_head(export), sgd(lr=2))
