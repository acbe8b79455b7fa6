"""Files that are wrong, unusual, too large or damaged."""

import os
import random
import re
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from archives import PROGRAM, corrupt, pack, unpack
from harness import INPUTS, Model, leaf, read_tensors, write_tensors
from torch import nn
from torch.export.pt2_archive._package import package_pt2


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(11, 8), nn.Linear(8, 11)
        self.head.weight = self.table.weight
        self.convolution, self.norm = nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8)

    def forward(self, tokens, x):
        y = self.norm(self.convolution(self.table(tokens).transpose(1, 2))).permute(0, 2, 1)
        with torch.no_grad():
            scale = x.abs().amax(-1, keepdim=True) + torch.tensor(0.5)
        first, second = (y * scale + x).split(4, -1)
        y = F.scaled_dot_product_attention(first, second, y, is_causal=True)[:, 1:]
        return F.cross_entropy(self.head(y).flatten(0, 1), tokens[:, 1:].reshape(-1))


@pytest.fixture(scope="module")
def good(tcc, tmp_path_factory):
    torch.manual_seed(0)
    rows = {0: torch.export.Dim("batch", max=64)}
    inputs, dynamic = (
        {"tokens": torch.randint(11, (2, 5)), "x": leaf(2, 5, 8)},
        {"tokens": rows, "x": rows},
    )
    return Model.export(tcc, tmp_path_factory.mktemp("good"), Small(), inputs, dynamic=dynamic)


def save_script(path):
    torch.jit.save(torch.jit.trace(nn.Linear(2, 2), torch.ones(2)), path)


WRONG = {
    "a torch.save checkpoint": lambda path: torch.save({"w": torch.ones(2)}, path),
    "a TorchScript archive": save_script,
}


@pytest.mark.parametrize("what", WRONG)
def test_other_files_of_pytorch_are_named(tcc, tmp_path, what):
    WRONG[what](tmp_path / "model.pt2")
    message = tcc(tmp_path / "model.pt2", "-o", tmp_path / "model.o", status=1).stderr
    assert re.fullmatch(f".*error: .*{what}.*; make .*\n", message)


def code_of(tcc, path, *flags):
    return tcc(path, "--mode=grad", "--emit=prim", *flags).stdout


def test_repacked_archive_gives_the_same_object(tcc, good, tmp_path):
    files = unpack(good.path)
    litter = {
        "data/": "",
        "models/": "",
        "notes.txt": "",
        "models/._model.json": "\0",
        ".DS_Store": "",
    }
    moved = {f"x/моя модель/{name}": data for name, data in reversed((files | litter).items())}
    forks = {f"__MACOSX/x/{Path(name).parent}/._{Path(name).name}": "\0\5\26\7" for name in files}
    (tmp_path / "模型 1").mkdir()
    repacked = pack(tmp_path / "模型 1/a b.zip", forks | moved, "", zipfile.ZIP_DEFLATED)
    for path, jobs in [(good.path, "-j1"), (repacked, "-j2")]:
        tcc(path, "--mode=train", "--arch=sm_80", jobs, "-o", path.with_name("net.o"))
    for name in ("net.o", "net.h"):
        assert repacked.with_name(name).read_bytes() == good.path.with_name(name).read_bytes()

    backslashes = {name.replace("/", "\\"): data for name, data in files.items()}
    for path in (
        pack(tmp_path / "flat.pt2", files, ""),
        pack(tmp_path / "dos.pt2", backslashes, "m\\"),
    ):
        assert code_of(tcc, path) == code_of(tcc, good.path)


def test_archive_over_4_gib(tcc, good, tmp_path):
    """It starts with a hole, so it takes no room."""
    path = tmp_path / "large.pt2"
    with path.open("wb") as file:
        file.write(b"PK\3\4")
        file.seek(2**32 + 5)
        pack(file, unpack(good.path))
    assert code_of(tcc, path) == code_of(tcc, good.path)
    Model(tcc, path, good.module, good.inputs).check("infer")


def test_text_with_a_bom_and_crlf(tcc, good, tmp_path):
    text = tcc(good.path, "--mode=grad", "--emit=aten").stdout
    (tmp_path / "m.mlir").write_text("\ufeff" + text, newline="\r\n")
    assert code_of(tcc, tmp_path / "m.mlir") == code_of(tcc, good.path)


def test_archive_of_several_programs_asks_which(tcc, tmp_path):
    x, layers = torch.randn(2, 3), {"encoder": nn.Linear(3, 4), "decoder": nn.Linear(3, 5)}
    path = tmp_path / "both.pt2"
    package_pt2(
        str(path), exported_programs={n: torch.export.export(m, (x,)) for n, m in layers.items()}
    )
    assert (
        f"several programs (decoder, encoder); say which, as in {path}:decoder"
        in tcc("check", path, status=1).stderr
    )
    assert "no program 'head'" in tcc("check", f"{path}:head", status=1).stderr
    inputs, outputs = write_tensors(tmp_path / "in", {"input": x}), tmp_path / "out"
    for name, layer in layers.items():
        tcc("run", f"{path}:{name}", f"--inputs={inputs}", f"--outputs={outputs}")
        torch.testing.assert_close(read_tensors(outputs)["output.0"], layer(x))
    tcc(f"{path}:encoder", "--emit=aten", "-o", "m.mlir", "-MD", cwd=tmp_path)
    assert (tmp_path / "m.d").read_text() == f"m.mlir: {path}\n"
    assert "also an input" in tcc(f"{path}:encoder", "--emit=aten", "-o", path, status=1).stderr


def test_inner_archive_that_unpacks_too_far(tcc, tmp_path):
    with zipfile.ZipFile(INPUTS / "versions/torch-2.7.pt2") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files["serialized_state_dict.pt"] = bytes(2**27 + 1)
    path = pack(tmp_path / "model.pt2", files, "", zipfile.ZIP_DEFLATED)
    assert "over the limit of 128.00 MiB" in tcc("check", path, status=1).stderr


def test_recurrent_layer_that_is_too_long_to_unroll_becomes_a_loop(tcc, export):
    model = export(nn.RNN(2, 2), {"input": torch.zeros(77, 1, 2)})
    files = unpack(model.path)
    files[PROGRAM] = files[PROGRAM].replace(b'"as_int": 77', b'"as_int": 1000000000')
    pack(model.path, files)
    assert model.emit("prim").count("prim.while") == 1


@pytest.mark.parametrize(
    "first", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 100)) for n in range(0, 1000, 100)]
)
def test_corruptions_end_in_success_or_a_message(tcc, good, tmp_path, first):
    bad, statuses = [], set()
    for seed in range(first, first + 100):
        path = corrupt(good.path, tmp_path / f"{seed}.pt2", random.Random(seed))
        command = [tcc.path, path, "--mode=grad", "--emit=ptx", "-j1", "-o", os.devnull]
        process = subprocess.run(
            command,
            capture_output=True,
            timeout=tcc.seconds_allowed,
            env=os.environ | {"TMPDIR": str(tmp_path)},
        )
        statuses.add(process.returncode)
        is_refusal = process.returncode == 1 and re.search(
            b"error: (?!internal|out of memory)", process.stderr
        )
        if (process.returncode and not is_refusal) or b"internal error" in process.stderr:
            bad.append((seed, process.returncode, process.stderr[:300]))
    assert bad == []
    assert statuses == {0, 1}


@pytest.mark.parametrize("source", ["new", "2.7"])
def test_crash_leaves_a_reproducer_without_weights(tcc, good, tmp_path, source):
    path = good.path if source == "new" else INPUTS / f"versions/torch-{source}.pt2"
    ptxas = tmp_path / "ptxas"
    ptxas.write_text("#!/bin/sh\nkill -SEGV $PPID\n")
    ptxas.chmod(0o755)
    flags = [
        "--mode=grad",
        "--freeze=*.bias",
        f"--ptxas={ptxas}",
        "--arch=sm_80",
        "-j1",
        "-o",
        "m.o",
    ]
    message = tcc(path, *flags, status=1, env={"TMPDIR": tmp_path}, cwd=tmp_path).stderr
    assert "internal error, which is a fault of tcc: it crashed with SIGSEGV" in message
    folder = Path(re.search(r"please report it with (\S+),", message)[1])
    assert "tcc model.pt2 --mode=grad '--freeze=*.bias'" in (folder / "command").read_text()
    assert code_of(tcc, folder / "model.pt2") == code_of(tcc, path)

    weights = torch.export.load(path).state_dict if source == "new" else {}
    kept = (folder / "model.pt2").read_bytes()
    assert not any(
        bytes(w.flatten()[:4].view(torch.uint8).tolist()) in kept
        for w in weights.values()
        if w.ndim > 1
    )
    assert zipfile.ZipFile(folder / "model.pt2").testzip() is None


def test_reproducer_holds_no_example_input(tcc, export, tmp_path):
    x = torch.tensor([1234.5, 4321.25])
    inputs = {"x": x, "prompt": "a private text", "salary": 98765.5, "account": 424242}
    model = export(lambda x, prompt, salary, account: x * 0.1 + float("-inf"), inputs)
    ptxas = tmp_path / "ptxas"
    ptxas.write_text("#!/bin/sh\nkill -SEGV $PPID\n")
    ptxas.chmod(0o755)
    flags = [f"--ptxas={ptxas}", "--arch=sm_80", "-j1", "-o", tmp_path / "m.o"]
    message = tcc(model.path, *flags, status=1, env={"TMPDIR": tmp_path}).stderr
    kept = Path(re.search(r"please report it with (\S+),", message)[1], "model.pt2")
    for private in (x.numpy().tobytes(), b"a private text", b"98765", b"424242"):
        assert private in model.path.read_bytes()
        assert private not in kept.read_bytes()
    assert tcc(kept, "--emit=prim").stdout == tcc(model.path, "--emit=prim").stdout
