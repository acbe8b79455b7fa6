"""The real cuDNN plans whole models for an A100 and an H100, and the judges can fail.

The fixture `library_log` puts every other test's products and convolutions to the same judges.
"""

import pytest
import torch
import torch.nn.functional as F
from harness import leaf
from library_judge import LOST, WEIGHT_GRADIENT, is_depthwise, read_log
from torch.export import Dim

MEBIBYTE = 1 << 20


@pytest.fixture
def judge(tcc, library_judge):
    if not (tcc.path.parents[1] / "cmake_install.cmake").exists():
        pytest.skip("needs tcc's build folder")
    return library_judge


def compile_for_any_batch(tcc, folder, name, dtype):
    models = pytest.importorskip("torchvision.models")
    with torch.device("meta"):
        module = models.get_model(name).to(dtype).eval()
        images = torch.empty(4, 3, 224, 224, dtype=dtype, requires_grad=True)
    program = torch.export.export(module, (images,), dynamic_shapes=[{0: Dim("n", max=1024)}])
    torch.export.save(program, folder / "model.pt2")
    flags = ["--mode=grad", "--arch=sm_80", "--tf32"]
    tcc(folder / "model.pt2", "-o", folder / "model.so", *flags)
    return folder / "model.so"


@pytest.mark.parametrize(
    "dtype",
    [torch.bfloat16, pytest.param(torch.float32, marks=pytest.mark.slow)],
    ids=["bf16", "tf32"],
)
@pytest.mark.parametrize(
    ("name", "shapes", "depthwise"),
    [("resnet50", 23, 0), pytest.param("convnext_tiny", 8, 4, marks=pytest.mark.slow)],
)
def test_whole_model_keeps_the_tensor_cores(tcc, judge, tmp_path, name, shapes, depthwise, dtype):
    library = compile_for_any_batch(tcc, tmp_path, name, dtype)
    for batch in (1, 64, 250, 256, 1024):
        problems = judge.problems_of(library, batch)
        assert len(problems) == 3 * shapes
        assert sum(map(is_depthwise, problems)) == 3 * depthwise
        assert all(problem["channels_last"] for problem in problems)
        assert judge.faults(problems) == []


def compile_convolution(export, tcc, x, w, *flags, **window):
    inputs = {"x": x.requires_grad_(), "w": w.requires_grad_()}
    model = export(lambda x, w: F.conv2d(x, w, **window), inputs)
    library = model.path.with_suffix(".so")
    tcc(model.path, "-o", library, "--mode=grad", "--arch=sm_80", *flags)
    return library


def test_workspace_holds_one_large_image(export, tcc, judge):
    x, w = torch.empty(2, 64, 1024, 1024, device="meta"), torch.empty(64, 64, 3, 3, device="meta")
    problems = judge.problems_of(compile_convolution(export, tcc, x, w, "--tf32", padding=1))
    assert judge.faults(problems) == []
    assert judge.faults([problem | {"workspace_bytes": 128 * MEBIBYTE} for problem in problems])


def test_workspace_holds_the_groups_of_a_whole_batch(export, tcc, judge):
    options = {"dtype": torch.bfloat16, "device": "meta"}
    x, w = torch.empty(512, 168, 28, 28, **options), torch.empty(168, 24, 3, 3, **options)
    library = compile_convolution(export, tcc, x, w, padding=1, groups=7)
    assert judge.faults(judge.problems_of(library)) == []


def test_parts_of_a_batch_of_odd_images_stay_aligned(export, tcc, judge):
    options = {"dtype": torch.bfloat16, "device": "meta"}
    x, w = torch.empty(19, 3, 1501, 1501, **options), torch.empty(8, 3, 3, 3, **options)
    model = export(lambda x, w: F.conv2d(x, w), {"x": x, "w": w})
    tcc(model.path, "-o", model.path.with_suffix(".so"), "--arch=sm_80")
    [problem] = judge.problems_of(model.path.with_suffix(".so"))
    assert judge.faults([problem]) == []
    assert all(len(verdict["calls"]) > 1 for verdict in judge.verdicts(problem).values())


@pytest.fixture
def stem(export, tcc, judge):
    """The three problems of ResNet's first layer, whose channels cuDNN pads in its workspace."""
    options = {"dtype": torch.bfloat16, "device": "meta"}
    x, w = torch.empty(256, 3, 224, 224, **options), torch.empty(64, 3, 7, 7, **options)
    return judge.problems_of(compile_convolution(export, tcc, x, w, stride=2, padding=3))


def test_small_workspace_halves_all_but_a_16_bit_weight_gradient(judge, stem):
    for problem in stem:
        cramped = problem | {"workspace_bytes": 64 * MEBIBYTE}
        for verdict in judge.verdicts(cramped).values():
            if problem["yields"] == WEIGHT_GRADIENT:
                assert verdict["calls"] == [{"images": 256, "tensor_cores": 0}]
            else:
                assert len(verdict["calls"]) > 1
                assert all(call["tensor_cores"] for call in verdict["calls"])


def test_judge_of_convolutions_can_fail(judge, stem):
    assert judge.faults(stem) == []
    lost = judge.faults([problem | {"workspace_bytes": 0} for problem in stem], where_offered=True)
    assert sum(LOST in fault for fault in lost) == 6
    refused = judge.faults([problem | {"padding": [0, 0, 0]} for problem in stem])
    assert len(refused) == 6
    assert all("bf16[256, 3, 224, 224]" in fault and "BAD_PARAM" in fault for fault in refused)


@pytest.mark.gpu_code
def test_judge_of_products_can_fail(export, judge, library_log):
    export(lambda x, w: x @ w, {"x": leaf(2, 8, 8), "w": leaf(2, 8, 8)}).run()
    [product] = read_log(library_log)
    assert judge.faults([product]) == []
    [fault] = judge.faults([product | {"narrow_attributes": 1}])
    assert "CUBLAS_STATUS_INVALID_VALUE" in fault
