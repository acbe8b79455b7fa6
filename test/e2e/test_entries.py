"""Several exported files in one object, over shared state."""

import copy
import os
import subprocess

import pytest
import torch
from against_eager import on_device
from harness import ROOT, Function, read_tensors, write_tensors
from torch import nn
from torch.export import Dim
from torch.testing import assert_close


class Prefill(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(11, 8), nn.Linear(8, 8)
        self.register_buffer("context", torch.randn(8))

    def forward(self, tokens):
        hidden = self.mix(self.embed(tokens)).tanh().mean(0)
        self.context.copy_(hidden.detach())
        return hidden.square().sum()


class Decode(nn.Module):
    """It lacks `mix`, and has a `head` of its own."""

    def __init__(self, prefill):
        super().__init__()
        self.embed, self.head = prefill.embed, nn.Linear(8, 11)
        self.register_buffer("context", prefill.context)

    def forward(self, tokens):
        return self.head(self.embed(tokens[:, 0]) * self.context)


def save(module, path, example, size=None):
    dynamic = size and [{0: size}]
    program = torch.export.export(copy.deepcopy(module), (example,), dynamic_shapes=dynamic)
    torch.export.save(program, path)
    return path


@pytest.fixture
def pair(tmp_path):
    """The two modules, and their files. Both name their input `tokens`, and so its size alike."""
    prefill = Prefill()
    decode = Decode(prefill)
    files = (
        save(prefill, tmp_path / "prefill.pt2", torch.arange(6), Dim("n", min=3, max=32)),
        save(decode, tmp_path / "decode.pt2", torch.arange(3)[:, None], Dim("n", min=2, max=4)),
    )
    return prefill, decode, files


def build(tcc, output, *words):
    tcc(*words, "-o", output, *tcc.arch_flags)
    return output


PROMPT, DRAFTS = torch.tensor([3, 1, 4, 1]), torch.tensor([[5], [9]])


def test_prefill_and_decode_from_c_python_and_the_command(tcc, package, pair, tmp_path):
    prefill, decode, files = pair
    library = build(tcc, tmp_path / "llm.so", *files)
    with torch.no_grad():
        before, loss, after = decode(DRAFTS), prefill(PROMPT), decode(DRAFTS)

    program = tmp_path / "main"
    command = ["cc", "-Wall", "-Werror", f"-I{ROOT / 'include'}", f"-I{tmp_path}", "-o", program]
    subprocess.run([*command, ROOT / "test/e2e/entries.c", library], check=True)
    tokens = [*PROMPT.tolist(), *DRAFTS.flatten().tolist()]
    simulator = {"TCC_SIM_LIBRARY": str(tcc.path.parents[1] / "lib/libtcc_sim.so")}
    text = subprocess.check_output([program, *files, *map(str, tokens)], env=os.environ | simulator)
    assert_close(torch.tensor([float(word) for word in text.split()]), after.flatten())

    model = package.load(library)
    assert_close(model.decode(on_device(DRAFTS)).cpu(), before)
    assert_close(model.get_entry("prefill")(tokens=on_device(PROMPT)).cpu(), loss)
    twin = copy.deepcopy(model)
    model.prefill(on_device(torch.arange(9)))
    assert_close(twin.decode(on_device(DRAFTS)).cpu(), after)
    with pytest.raises(package.Error, match="4"):
        model.decode(on_device(torch.arange(9)[:, None]))
    with pytest.raises(package.Error, match="no entry 'encode', but prefill, decode"):
        model.get_entry("encode")

    inputs = write_tensors(tmp_path / "in.safetensors", {"tokens": DRAFTS})
    run = ["run", library, *(f"--weights={file}" for file in files), f"--inputs={inputs}"]
    tcc(*run, "--entry=decode", f"--outputs={tmp_path / 'out.safetensors'}")
    assert_close(read_tensors(tmp_path / "out.safetensors"), {"output.0": before})
    assert "no such entry, but prefill, decode" in tcc(*run, "--entry=encode", status=1).stderr


def test_each_entry_has_its_backward(tcc, package, pair, tmp_path):
    prefill, decode, files = pair
    model = package.load(build(tcc, tmp_path / "llm.so", *files, "--mode=grad"))
    model.decode(on_device(DRAFTS)).square().sum().backward()
    assert model.mix.weight.grad is None
    (model.prefill(on_device(PROMPT)) + model.decode(on_device(DRAFTS)).sum()).backward()
    decode(DRAFTS).square().sum().backward()
    (prefill(PROMPT) + decode(DRAFTS).sum()).backward()
    eager = dict(prefill.named_parameters()) | dict(decode.named_parameters())
    ours = {name: parameter.grad.cpu() for name, parameter in model.named_parameters()}
    assert_close(ours, {name: parameter.grad for name, parameter in eager.items()})

    scores = model.decode(on_device(DRAFTS))
    model.prefill(on_device(PROMPT))  # It overwrites the buffer that decode's backward reads.
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        scores.sum().backward()


def test_an_evaluation_sees_the_weights_that_the_step_trains(tcc, package, pair, tmp_path):
    prefill, decode, (first, second) = pair
    words = f"train={first}", f"eval={second}", "--mode=train", "--optimizer=sgd", "--lr=0.5"
    model = package.load(build(tcc, tmp_path / "llm.so", *words), [first, second])
    model(on_device(PROMPT))
    prefill(PROMPT).backward()
    torch.optim.SGD(prefill.parameters(), lr=0.5).step()
    with torch.no_grad():
        assert_close(model.eval().get_entry("eval")(on_device(DRAFTS)).cpu(), decode(DRAFTS))


def test_files_that_mean_two_tensors_by_one_name(tcc, tmp_path):
    def files(*modules):
        paths = tmp_path / "a.pt2", tmp_path / "b.pt2"
        return [save(module, p, torch.ones(2)) for module, p in zip(modules, paths, strict=True)]

    def scaling(factor):
        return Function(lambda x: x * torch.tensor(factor))

    refused = tcc(*files(scaling([1.0, 2.0]), scaling([3.0, 4.0])), "--emit=aten", status=1)
    assert "both have a constant 'lifted_tensor_0'" in refused.stderr
    # A scalar becomes part of the graph.
    assert "lifted_tensor" not in tcc(*files(scaling(2.0), scaling(3)), "--emit=aten").stdout
    warned = tcc(*files(nn.Linear(2, 2), nn.Linear(2, 2)), "--emit=aten")
    assert "hold different values for 'weight'" in warned.stderr
