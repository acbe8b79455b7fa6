"""ctc_loss, which only tcc.export can save."""

import pytest
import torch
import torch.nn.functional as F
from any_size import Library
from harness import Function, Model, leaf
from torch import nn
from torch.export import Dim


@pytest.fixture
def exported(package, tcc, tmp_path):
    def export_model(function, inputs, **options):
        module = function if isinstance(function, nn.Module) else Function(function)
        path = package.export(module, inputs, tmp_path / "model.pt2", **options)
        return Model(tcc, path, module, inputs)

    return export_model


def batch(frames, texts, width=None, length=None, dtype=torch.float64):
    """The targets are padded with -100, as Transformers pads them."""
    width = max(map(len, texts)) if width is None else width
    rows = [text + [-100] * (width - len(text)) for text in texts]
    return {
        "x": leaf(length or max(frames), len(frames), 5, dtype=dtype),
        "targets": torch.tensor(rows, dtype=torch.int64),
        "frames": torch.tensor(frames),
        "lengths": torch.tensor([len(text) for text in texts]),
    }


def padded(x, targets, frames, lengths):
    return F.ctc_loss(x.log_softmax(-1), targets, frames, lengths)


def padded_and_joined(x, targets, frames, lengths):
    """The first takes no log_softmax, which would hide half of PyTorch's gradient."""
    each = F.ctc_loss(x, targets, frames, lengths, reduction="none")
    joined = targets[targets >= 0] - 1
    return each, F.ctc_loss(x.log_softmax(-1), joined, frames, lengths, 4, zero_infinity=True)


def test_any_lengths_with_one_library(exported):
    samples = Dim("samples", min=1, max=64)
    sizes = {
        "x": {0: Dim("length", min=1, max=2000), 1: samples},
        "targets": {0: samples, 1: Dim("width", min=1, max=400)},
        "frames": {0: samples},
        "lengths": {0: samples},
    }
    example = batch([7, 5], [[1, 2, 3], [4]])
    library = Library(exported(padded_and_joined, example, dynamic_shapes=sizes))

    # Repeated labels need a blank between them, so the second has just one path.
    library.check(batch([40, 5, 9, 1], [[1, 1, 2, 4, 4, 3], [2, 2, 2], [], [3]], 8, 43))
    library.check(batch([1], [[]], 1))
    impossible = library.check(batch([4, 0, 0, 6], [[2, 2, 2], [], [1], [1, 2]]))
    assert impossible["output.0"].isinf().tolist() == [True, False, True, False]

    for name, values in ("frames", [8, 5]), ("frames", [7, -1]), ("lengths", [3, 4]):
        assert "assert" in library.refusal(example | {name: torch.tensor(values)})
    assert "out of range" in library.refusal(batch([7, 5], [[1, 2, 5], [4]]))


def test_lists_of_lengths_and_a_single_sample(exported):
    def losses(x, text):
        scores = x.log_softmax(-1)
        both = nn.CTCLoss(reduction="sum")(scores, text, [x.size(0), 4], (1, 2))
        return both, F.ctc_loss(scores[:, 0], text, torch.tensor(6), torch.tensor(3), 0, "none")

    exported(losses, {"x": leaf(6, 2, 5), "text": torch.tensor([1, 3, 3]).int()}).check()


def test_code_is_the_same_for_any_length_and_the_loop_copies_no_table(exported):
    def compiled(frames):
        model = exported(padded, batch([frames] * 4, [[1, 2] * 10] * 4, dtype=torch.float32))
        return model.emit("plan", "grad", flags=["--arch=sm_80"]), model

    (short, _), (long, model) = compiled(500), compiled(1000)
    assert short.count("plan.launch") == long.count("plan.launch")
    for body in long.split("plan.loop")[1:]:
        copies = [line for line in body.split("plan.repeat")[0].split("\n") if "plan.copy" in line]
        assert not [line for line in copies if "1000" in line]
    states = 4 * 41
    assert model.report()["workspace_bytes"] < 1000 * states * 4 / 2


@pytest.mark.slow
def test_autocast_computes_it_in_float32(exported):
    def loss(x, targets, frames, lengths):
        with torch.autocast("cpu"):
            return F.ctc_loss(x, targets, frames, lengths)

    exported(loss, batch([7, 5], [[1, 2, 3], [4]], dtype=torch.bfloat16)).check()


def test_the_export_leaves_pytorch_as_it_was(exported):
    before = torch.ctc_loss
    model = exported(padded, batch([7, 5], [[1, 2, 3], [4]]))
    assert torch.ctc_loss is before
    assert "tcc::ctc_loss" in model.emit("aten")
