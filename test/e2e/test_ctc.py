"""ctc_loss, which only tcc.export can save."""

import copy

import models
import pytest
import torch
import torch.nn.functional as F
from any_size import Library
from harness import leaf
from speech import spoken
from torch import nn
from torch.export import Dim
from training import check_training, sgd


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
    assert model.report()["memory"]["workspace"] < 1000 * states * 4 / 2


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


class Recognizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(5, 5)

    def forward(self, x, targets, frames, lengths):
        return padded(self.head(x).transpose(0, 1), targets, frames, lengths)


def samples_first(frames, texts):
    inputs = batch(frames, texts, 3, 8, torch.float32)
    return inputs | {"x": inputs["x"].detach().transpose(0, 1).contiguous()}


@pytest.mark.slow
def test_training_with_micro_batches(exported, package, tcc):
    first, second = samples_first([8, 5], [[1, 2, 2], [4]]), samples_first([3, 7], [[], [3, 1]])
    model = exported(Recognizer(), first)
    check_training(model, sgd())
    check_training(model, sgd(), flags=["--memory-budget=1GiB"])

    library = model.path.with_suffix(".so")
    flags = "--mode=train", "--accumulate", "--optimizer=sgd", "--lr=1", *tcc.arch_flags
    tcc(model.path, "-o", library, *flags)
    loaded = package.load(library)
    loaded.accumulate(**first)
    loaded(**second)
    model.module(**{name: torch.cat([first[name], second[name]]) for name in first}).backward()
    for name, before in model.module.named_parameters():
        torch.testing.assert_close(before - loaded.state_dict()[name].cpu(), before.grad)


@pytest.mark.slow
def test_wav2vec2_transcribes_and_takes_a_step(fast_tcc, package, tmp_path):
    hf, name = models.transformers(), "facebook/wav2vec2-base-960h"
    processor, module = (
        hf.AutoProcessor.from_pretrained(name),
        hf.AutoModelForCTC.from_pretrained(name),
    )
    sentences = "We will go for a walk in the morning.", "Good morning."
    clips = [spoken(sentence, tmp_path).numpy() for sentence in sentences]
    sounds = [
        processor(clip, sampling_rate=16000, return_tensors="pt").input_values for clip in clips
    ]
    assert sounds[0].shape != sounds[1].shape

    def compiled(example, sizes, *flags):
        path = package.export(
            module, example, tmp_path / "model.pt2", dynamic_shapes=sizes, weights=False
        )
        library = tmp_path / f"{len(flags)}.so"
        fast_tcc(path, "-o", library, *fast_tcc.arch_flags, *flags)
        return package.load(library, weights=copy.deepcopy(module), device=fast_tcc.device)

    transcriber = compiled((sounds[0],), ({1: Dim.DYNAMIC},))
    with torch.no_grad():
        for sound in sounds:
            found, wanted = transcriber(sound).cpu(), module(sound).logits
            assert (found - wanted).norm() < 1e-4 * wanted.norm()
            (text,) = processor.batch_decode(found.argmax(-1))
            assert [text] == processor.batch_decode(wanted.argmax(-1))
            print(text)
            assert "MORNING" in text

    module.freeze_feature_encoder()
    labels = processor(text="GOOD EVENING", return_tensors="pt").input_ids
    example, rate = {"input_values": sounds[1], "labels": F.pad(labels, (0, 3), value=-100)}, 1e-4
    trainer = compiled(example, None, "--mode=train", "--optimizer=sgd", f"--lr={rate}")
    loss, wanted = trainer(**example), module(**example).loss
    torch.testing.assert_close(loss.cpu(), wanted.detach(), rtol=1e-4, atol=0)
    wanted.backward()
    after = trainer.state_dict()
    trained = {name: p for name, p in module.named_parameters() if p.grad is not None}
    misses = [(after[name].cpu() - (p - rate * p.grad)).norm() for name, p in trained.items()]
    moves = [rate * p.grad.norm() for p in trained.values()]
    error = torch.stack(misses).norm() / torch.stack(moves).norm()
    print(f"The loss is {loss}, and the step's relative error {error}")
    assert error < 1e-3
    assert trainer(**example) < loss
