"""The examples in docs/examples build, run and print what PyTorch computes."""

import gzip
import math
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import export_mnist
import models
import pytest
import torch
from harness import ROOT, Tcc, read_tensors
from ranks import MPIRUN, finish, needs_mpirun, start

EXAMPLES = ROOT / "docs/examples"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

pytestmark = pytest.mark.skipif(
    not shutil.which(os.environ.get("CC", "cc")), reason="needs a C compiler"
)


def numbers(text):
    return {name: float(value) for name, value in re.findall(r"^(.+): ([\d.]+)$", text, re.M)}


def test_classifier_demo(tcc, tmp_path):
    example = EXAMPLES / "classifier"
    printed = subprocess.check_output([example / "run", tcc.path.parents[1], tmp_path], text=True)
    assert printed.startswith(f"running on the {'GPU' if torch.cuda.is_available() else 'CPU'}: ")
    expected = numbers((example / "expected.txt").read_text())
    assert expected.keys() == {"loss", "gradient norm"}
    assert numbers(printed) == pytest.approx(expected, rel=1e-5)


def build(tcc, example, folder, program, *flags):
    """Compiles an exported example. Returns a function that runs it and gives what it printed."""
    Tcc(EXAMPLES / example / "compile", tcc.device)(tcc.path.parents[1], folder, *flags)

    def run(checkpoint, *flags, status=0):
        process = Tcc(folder / program, tcc.device)(
            f"--checkpoint={checkpoint}",
            *flags,
            status=status,
            env={"TCC_DEVICE": tcc.device},
            cwd=folder,
        )
        return process.stderr + process.stdout if status else process.stdout

    return run


def losses(printed):
    return [float(loss) for loss in re.findall(r"^step \d+/\d+: loss (.+)$", printed, re.M)]


def load_checkpoint(module, path):
    module.load_state_dict({k: v for k, v in read_tensors(path).items() if not k.startswith(".")})
    return module


def assert_resumes_exactly(run, unbroken, printed, flags, stop):
    """`unbroken` and `printed` are the checkpoint and the output of one run with `flags`."""
    resumed = unbroken.with_name("resumed.safetensors")
    before, after = run(resumed, *flags, f"--stop-at={stop}"), run(resumed, *flags)
    assert len(losses(before)) == stop
    assert losses(before + after) == losses(printed)
    assert resumed.read_bytes() == unbroken.read_bytes()


def idx(tensor):
    header = struct.pack(f">{1 + tensor.ndim}I", 0x800 + tensor.ndim, *tensor.shape)
    return header + bytes(tensor.flatten().tolist())


def read_idx(path):
    data = bytearray(gzip.decompress(path.read_bytes()))
    shape = struct.unpack_from(f">{data[3]}I", data, 4)
    return torch.frombuffer(data, dtype=torch.uint8, offset=4 + 4 * len(shape)).view(shape)


def shuffled(count, epoch):
    """The order of mnist/main.c."""
    order, random = list(range(count)), epoch
    for i in range(count - 1, 0, -1):
        random = (random * 6364136223846793005 + 1442695040888963407) % 2**64
        j = (random >> 32) % (i + 1)
        order[i], order[j] = order[j], order[i]
    return torch.tensor(order)


TRAIN_IMAGES, TRAIN_LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
TEST_IMAGES, TEST_LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


@pytest.fixture(scope="module")
def fashion():
    if not FASHION_MNIST.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    return {path.stem: read_idx(path) for path in FASHION_MNIST.glob("*.gz")}


@pytest.fixture
def fashion_slice(fashion, tmp_path):
    """Plain files in tmp_path. Neither count is a multiple of the batch."""
    part = {name: whole[: 450 if "train" in name else 230] for name, whole in fashion.items()}
    for name, tensor in part.items():
        (tmp_path / name).write_bytes(idx(tensor))
    return part


@pytest.fixture(scope="module")
def mnist(fashion, tcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mnist")
    export_mnist.export(folder)
    return build(tcc, "mnist", folder, "mnist")


def train_classifier(data, epochs):
    """PyTorch's model and losses, from the initial weights that export_mnist.py writes."""
    torch.manual_seed(0)
    model, history = export_mnist.Classifier(), []
    optimizer = torch.optim.AdamW(model.parameters())
    count = len(data[TRAIN_LABELS])
    for epoch in range(epochs):
        for batch in shuffled(count, epoch)[: count - count % 100].view(-1, 100):
            loss = model(data[TRAIN_IMAGES][batch], data[TRAIN_LABELS][batch])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            history.append(loss.item())
    return model, history


def accuracy(model, data):
    return 100 * (model(data[TEST_IMAGES]) == data[TEST_LABELS]).double().mean().item()


def accuracies(printed):
    return [float(value) for value in re.findall(r"^test accuracy: ([\d.]+)%", printed, re.M)]


def test_mnist_follows_pytorch_and_resumes(mnist, fashion_slice, tmp_path):
    flags = [f"--data={tmp_path}", "--epochs=3", "--log-every=1"]
    checkpoint = tmp_path / "unbroken.safetensors"
    printed = mnist(checkpoint, *flags)
    assert losses(printed) == pytest.approx(train_classifier(fashion_slice, 3)[1], rel=1e-5)
    trained = load_checkpoint(export_mnist.Classifier(), checkpoint)
    assert len(accuracies(printed)) == 3
    assert accuracies(printed)[-1] == pytest.approx(accuracy(trained, fashion_slice), abs=0.01)
    assert_resumes_exactly(mnist, checkpoint, printed, flags, stop=6)

    finished = mnist(checkpoint, *flags)
    assert (losses(finished), accuracies(finished)) == ([], accuracies(printed)[-1:])


def test_mnist_reports_skipped_steps_and_keeps_the_last_checkpoint(mnist, fashion_slice, tmp_path):
    checkpoint, data = tmp_path / "checkpoint.safetensors", f"--data={tmp_path}"
    mnist(checkpoint, data, "--stop-at=1")
    saved = checkpoint.read_bytes()
    printed = mnist(checkpoint, data, "--lr=1e30", status=1)  # Step 2 overflows the weights.
    assert "step 3 was skipped, 1 in all" in printed
    assert "step 4 was skipped, 2 in all" in printed
    assert checkpoint.read_bytes() == saved


def test_mnist_epoch_is_within_a_point_of_pytorch(mnist, fashion, tmp_path):
    (ours,) = accuracies(mnist(tmp_path / "epoch.safetensors"))
    pytorch = accuracy(train_classifier(fashion, 1)[0], fashion)
    print(f"test accuracy after one epoch: tcc {ours:.2f}%, PyTorch {pytorch:.2f}%")
    assert pytorch > 80
    assert ours == pytest.approx(pytorch, abs=1)


def mnist_under_mpirun(tcc, folder, ranks, flag):
    """Returns a function that runs the example on `ranks` parts of its usual batch."""
    export_mnist.export(folder, 100 // ranks)
    build(tcc, "mnist", folder, "mnist", flag)

    def run(checkpoint, *flags):
        script = f'exec ./mnist --checkpoint="{checkpoint}" "$@"'
        command = [*MPIRUN, "-n", ranks, "sh", "-c", script, "sh", "--log-every=1", *flags]
        return finish([start(command, {"TCC_DEVICE": "sim"}, folder)])[0]

    return run


@needs_mpirun
@pytest.mark.parametrize("ranks", [2, 4])
def test_mnist_under_mpirun_matches_one_rank(tcc, mnist, fashion_slice, tmp_path, ranks):
    flags, alone = [f"--data={tmp_path}", "--epochs=2"], tmp_path / "alone"
    expected = mnist(alone, *flags, "--log-every=1")
    run = mnist_under_mpirun(tcc, tmp_path / "ranks", ranks, "--data-parallel")
    printed = run(tmp_path / "rank$OMPI_COMM_WORLD_RANK", *flags)
    assert losses(printed) == pytest.approx(losses(expected), rel=1e-5)
    assert accuracies(printed) == accuracies(expected)
    assert len({(tmp_path / f"rank{rank}").read_bytes() for rank in range(ranks)}) == 1
    torch.testing.assert_close(read_tensors(tmp_path / "rank0"), read_tensors(alone))


@needs_mpirun
def test_mnist_sharded_on_two_ranks_resumes_on_four(tcc, fashion_slice, tmp_path):
    two, four = (mnist_under_mpirun(tcc, tmp_path / f"{n}", n, "--shard-optimizer") for n in (2, 4))
    flags = [tmp_path / "checkpoint", f"--data={tmp_path}", "--epochs=2"]
    printed = two(*flags, "--stop-at=3") + four(*flags)
    assert losses(printed) == pytest.approx(train_classifier(fashion_slice, 2)[1], rel=1e-5)


def with_word(data, index, value):
    return data[: 4 * index] + struct.pack(">I", value) + data[4 * index + 4 :]


def test_mnist_names_each_bad_file(mnist, fashion_slice, tmp_path):
    checkpoint, data = tmp_path / "checkpoint.safetensors", f"--data={tmp_path}"
    for name, damage, message in [
        (TRAIN_IMAGES, lambda b: b[:10], "the IDX header is cut short"),
        (TRAIN_IMAGES, lambda b: b[:-1], "the data is shorter than the 352800 bytes"),
        (TRAIN_IMAGES, lambda b: with_word(b, 1, 2**32 - 1), "the data is shorter than"),
        (TRAIN_IMAGES, lambda b: with_word(b, 2, 32), "the images are 32 x 28, not 28 x 28"),
        (TRAIN_IMAGES, lambda b: gzip.compress(b)[:-4], "unexpected end of file"),
        (TRAIN_LABELS, lambda b: gzip.compress(b)[:-8] + bytes(8), "incorrect data check"),
        (TRAIN_LABELS, lambda b: b + b"\0", "the data is longer than the 450 bytes"),
        (TRAIN_LABELS, lambda b: b"<!DOCTYPE html>", "not an IDX file of labels"),
        (TEST_IMAGES, lambda b: with_word(b, 1, 0)[:16], "there are no images"),
        (TEST_LABELS, lambda b: with_word(b, 1, 229)[:-1], "there are 229 labels for 230 images"),
        (TEST_LABELS, lambda b: b[:-1] + b"\x0a", "label 229 is 10"),
    ]:
        path = tmp_path / name
        good = path.read_bytes()
        path.write_bytes(damage(good))
        assert mnist(checkpoint, data, status=1).startswith(f"error: {path}: {message}")
        path.write_bytes(good)
    assert "plain or .gz" in mnist(checkpoint, f"--data={tmp_path / 'absent'}", status=1)
    assert "should be --epochs=N" in mnist(checkpoint, "--epochs=-1", status=2)
    assert "try a lower learning rate" in mnist(checkpoint, data, "--lr=1e30", status=1)
    assert not checkpoint.exists()

    checkpoint.write_text("Someone's notes")
    assert str(checkpoint) in mnist(checkpoint, data, status=1)
    assert checkpoint.read_text() == "Someone's notes"


def save_small_gpt2(folder):
    """Its tokens are single letters. It has no dropout, where tcc and PyTorch draw differently."""
    hf = models.transformers()
    letters = ["<|endoftext|>", "Ġ", *"abcdefghijklmnopqrstuvwxyz"]
    tokenizer = hf.GPT2Tokenizer(vocab={c: i for i, c in enumerate(letters)}, merges=[])
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "n_positions": 16, "vocab_size": len(letters)}
    config = hf.GPT2Config(**sizes, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    model = models.randomize_vectors(hf.GPT2LMHeadModel(config))
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return tokenizer, model


def fine_tune(model, batches, steps, warmup, lr, clip_norm, bf16=False):
    """PyTorch's losses for the recipe of the gpt2 example."""
    matrices = [p for p in model.parameters() if p.ndim > 1]
    vectors = [p for p in model.parameters() if p.ndim == 1]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0}]
    optimizer, history = torch.optim.AdamW(groups), []
    for step in range(steps):
        cosine = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        for group in optimizer.param_groups:
            group["lr"] = lr * ((step + 1) / warmup if step < warmup else cosine)
        batch = batches[step % len(batches)]
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=bf16):
            loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        history.append(loss.item())
    return history


def test_gpt2_follows_pytorch_and_resumes(tcc, tmp_path):
    tokenizer, model = save_small_gpt2(tmp_path / "small")
    import export_gpt2  # It needs Transformers.

    text = tmp_path / "text.txt"
    text.write_text("the lighthouse keeper climbed the stairs every evening to light the lamp " * 2)
    export_gpt2.main(
        [str(text), str(tmp_path), f"--model={tmp_path / 'small'}", "--batch=3", "--length=16"]
    )
    finetune = build(tcc, "gpt2", tmp_path, "finetune")

    flags = ["--steps=8", "--warmup=2", "--lr=0.01", "--clip-norm=0.7"]
    checkpoint = tmp_path / "unbroken.safetensors"
    printed = finetune(checkpoint, *flags)
    batches = torch.tensor(tokenizer(text.read_text()).input_ids[:144]).view(3, 3, 16)
    expected = fine_tune(model, batches, steps=8, warmup=2, lr=0.01, clip_norm=0.7)
    assert losses(printed) == pytest.approx(expected, rel=1e-5)
    tuned = load_checkpoint(type(model)(model.config), checkpoint)
    torch.testing.assert_close(
        tuned(batches[0]).logits, model(batches[0]).logits, rtol=0, atol=1e-4
    )
    assert_resumes_exactly(finetune, checkpoint, printed, flags, stop=4)

    for tokens, message in [
        (b"plain text", "not a file of 64-bit tokens"),
        (bytes(80), "has 10 tokens, and a batch takes 48"),
        (struct.pack("q", 28) * 48, "out of range"),
    ]:
        (tmp_path / "tokens.bin").write_bytes(tokens)
        assert message in finetune(tmp_path / "refused.safetensors", status=1)
