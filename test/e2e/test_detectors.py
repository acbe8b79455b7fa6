"""torchvision's whole detectors, with seeded weights."""

import pytest
import torch
from any_size import Library
from harness import Model

detection = pytest.importorskip("torchvision.models.detection")
SIZES = {"num_classes": 5, "min_size": 96, "max_size": 128}


def backbone():
    return detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d
    )


def faster_rcnn():
    return detection.FasterRCNN(backbone(), rpn_post_nms_top_n_test=100, **SIZES)


def retinanet():
    model = detection.RetinaNet(backbone(), score_thresh=0.3, **SIZES)
    # As it is made, it gives every box the same low score.
    torch.nn.init.normal_(model.head.classification_head.cls_logits.weight, std=2)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("make", [faster_rcnn, retinanet])
def test_a_detector_gives_eagers_boxes(fast_tcc, package, tmp_path, make):
    module, example = make().eval().requires_grad_(False), torch.rand(3, 120, 150)
    path = package.export(module, ([example],), tmp_path / "model.pt2")
    library = Library(Model(fast_tcc, path, module, {}), "infer")
    header = path.with_name("infer.h").read_text()
    assert all(f" *{name}," in header for name in ("boxes", "boxes_sizes", "labels", "scores"))

    for image in example, torch.rand(3, 120, 150) ** 3:
        found = library.model.run(inputs={"images_0": image}, flags=library.flags)
        (wanted,) = module([image])
        assert len(wanted["boxes"]) > 10
        for index, value in enumerate(wanted.values()):
            torch.testing.assert_close(found[f"output.{index}"], value, rtol=1e-5, atol=1e-4)
