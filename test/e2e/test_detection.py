"""torchvision's operators for detection."""

import pytest
import torch
from any_size import Library
from harness import Function, Model, leaf
from torch.export import Dim

torchvision = pytest.importorskip("torchvision")
from torchvision.ops import batched_nms, deform_conv2d, nms, roi_align  # noqa: E402


def random_boxes(count, span=20, dtype=torch.float32):
    corners = torch.rand(count, 2, dtype=dtype) * span
    return torch.cat((corners, corners + 2 + torch.rand_like(corners) * 8), 1)


def scored(boxes, scores=None):
    return {"boxes": boxes, "scores": torch.rand(len(boxes)) if scores is None else scores}


def test_nms_of_any_number_of_boxes(export):
    count = Dim("count", max=1000)
    model = export(
        lambda boxes, scores: nms(boxes, scores, 0.3),
        scored(random_boxes(9)),
        dynamic={"boxes": {0: count}, "scores": {0: count}},
    )
    library = Library(model, "infer", flags=["--custom-pure=torchvision::nms"])  # Once needed.

    def kept(*arguments):
        return library.check(scored(*arguments), exact=True)["output.0"].tolist()

    kept(random_boxes(300), torch.randint(4, (300,)).float())  # Three tiles, and many ties.
    assert kept(random_boxes(0)) == []
    assert kept(random_boxes(1).repeat(5, 1), torch.ones(5)) == [0]
    # Each overlaps only its neighbours, so one that is suppressed lets the next live.
    chain = torch.arange(140.0)[:, None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 2.5, 1])
    assert kept(chain, -torch.arange(140.0)) == list(range(0, 140, 2))
    # 3 / 10 rounds up in float32, and so exceeds 0.3. Boxes without area suppress nothing.
    edges = torch.tensor([[0, 0, 10, 1], [0, 0, 3, 1], [4, 4, 4, 4], [4, 4, 4, 4.0]])
    assert kept(edges, torch.tensor([3, 2, 1, torch.nan])) == [3, 0, 2]


def test_nms_needs_memory_in_proportion_to_the_boxes(export):
    model = export(lambda boxes, scores: nms(boxes, scores, 0.5), scored(random_boxes(90_000)))
    assert model.report()["memory"]["workspace"] < 100 * 90_000


def test_batched_nms_after_a_threshold(package, tcc, tmp_path):
    def detect(boxes, scores, labels):
        likely = scores > 0.5
        kept = batched_nms(boxes[likely], scores[likely], labels[likely], 0.4)[:20]
        return boxes[likely][kept]

    inputs = scored(random_boxes(50, 8).requires_grad_()) | {"labels": torch.randint(3, (50,))}
    module, code = Function(detect), batched_nms.__code__
    model = Model(tcc, package.export(module, inputs, tmp_path / "model.pt2"), module, inputs)
    assert batched_nms.__code__ is code
    library = Library(model)
    assert len(library.check(inputs, exact=True)["output.0"]) > 5
    assert len(library.check(inputs | {"scores": torch.zeros(50)})["output.0"]) == 0


@pytest.mark.slow
def test_batched_nms_in_a_plain_file(export):
    inputs = scored(random_boxes(30, 8)) | {"labels": torch.randint(3, (30,))}
    export(lambda boxes, scores, labels: batched_nms(boxes, scores, labels, 0.4), inputs).check()


@pytest.mark.slow
def test_batched_nms_of_many_boxes(package, tcc, tmp_path):
    """Above 1,000 boxes, torchvision no longer moves the classes apart."""
    module = Function(lambda boxes, scores, labels: batched_nms(boxes, scores, labels, 0.4))
    inputs = scored(random_boxes(1100, 40) - 30) | {"labels": torch.randint(3, (1100,))}
    path = package.export(module, inputs, tmp_path / "model.pt2")
    Model(tcc, path, module, inputs).check(exact=True)


def regions(images, height, width, count):
    """Some boxes cross the edge, and the first few lie outside, are empty or are upside down."""
    boxes = random_boxes(count, 2 * width, torch.float64) - 4
    odd = torch.tensor([[-30, -30, -20, -20], [3, 3, 3, 3], [9, 9, 2, 2], [-90, -70, 200, 300]])
    boxes[: len(odd)] = odd[:count]
    rois = torch.cat((torch.randint(images, (count, 1)), boxes), 1)
    return {"x": leaf(images, 3, height, width, dtype=torch.float64), "rois": rois}


@pytest.mark.parametrize("ratio", [2, -1])
def test_roi_align_at_any_size(export, ratio):
    def crops(x, rois):
        return roi_align(x, rois, (2, 3), 0.5, ratio), roi_align(x, rois, 2, 0.7, ratio, True)

    images = {0: Dim("images", max=8), 2: Dim("height", max=99), 3: Dim("width", max=99)}
    sizes = {"x": images, "rois": {0: Dim("boxes", max=50)}}
    library = Library(export(crops, regions(2, 5, 6, 4), dynamic=sizes))
    for sizes in (3, 4, 7, 9), (1, 1, 2, 5), (2, 3, 3, 0):
        library.check(regions(*sizes))
    inputs = regions(2, 5, 6, 4)
    inputs["rois"][1, 0] = 2
    assert "out of range" in library.refusal(inputs)


def test_roi_align_of_the_boxes_that_nms_keeps(export):
    def crops(x, boxes, scores):
        return roi_align(x, [boxes[nms(boxes, scores, 0.3)]], 2)

    export(crops, {"x": leaf(1, 3, 16, 16)} | scored(random_boxes(12, 8))).check()


def deformed(batch, height, width, dtype=torch.float64):
    """For a kernel of 3 x 2 with strides (2, 1), padding (1, 2) and dilation (1, 2)."""
    windows = (height - 1) // 2 + 1, width + 2
    offset = torch.randn(batch, 3 * 12, *windows) * 2
    offset[:, ::2] = offset[:, ::2].round()  # The slope has a kink at each pixel.
    return {
        "x": leaf(batch, 6, height, width, dtype=dtype),
        "offset": offset.to(dtype).requires_grad_(),
        "mask": leaf(batch, 3 * 6, *windows, dtype=dtype),
        "weight": leaf(4, 3, 3, 2, dtype=dtype),
        "bias": leaf(4, dtype=dtype),
    }


def modulated(x, offset, mask, weight, bias):
    return deform_conv2d(x, offset, weight, bias, (2, 1), (1, 2), (1, 2), mask)


def test_deform_conv2d_with_groups_and_a_mask(export):
    export(modulated, deformed(2, 4, 3)).check()


@pytest.mark.slow
def test_deform_conv2d_at_any_size(export):
    dims = dict.fromkeys((0, 2, 3), Dim.DYNAMIC)
    sizes = {"x": dims, "offset": dims, "mask": dims, "weight": None, "bias": None}
    library = Library(export(modulated, deformed(2, 7, 5), dynamic=sizes))
    library.check(deformed(3, 4, 6))
    assert "offset" in library.refusal(deformed(2, 7, 5) | {"x": deformed(2, 9, 5)["x"]})


@pytest.mark.slow
def test_deform_conv2d_without_offsets_is_a_convolution(export):
    def convolve(x, offset, weight):
        return deform_conv2d(x, offset, weight, padding=1)

    inputs = {"x": leaf(2, 3, 5, 4), "weight": leaf(4, 3, 3, 3)}
    offset = torch.zeros(2, 18, 5, 4, requires_grad=True)
    results = export(convolve, inputs | {"offset": offset}).check()
    torch.testing.assert_close(results["output.0"], torch.conv2d(*inputs.values(), padding=1))


@pytest.mark.slow
def test_in_half_precision(export):
    def both(x, offset, mask, weight, bias, rois):
        return modulated(x, offset, mask, weight, bias), roi_align(x, rois, 2)

    rois = regions(2, 7, 5, 6)["rois"].half()
    export(both, deformed(2, 7, 5, torch.float16) | {"rois": rois}).check()
