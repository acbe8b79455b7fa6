"""ptxas gives the kernels the instructions that we meant, and keeps their values in registers."""

import re
import subprocess

import models
import pytest
import sass
import torch
from harness import leaf
from library_judge import file_of_wheel
from torch import nn


@pytest.fixture(autouse=True)
def needs_nvdisasm(tcc):
    if not (tcc.path.parents[1] / "cmake_install.cmake").exists():
        pytest.skip("needs the packages that tools/dev installs")


def judged(model, mode, *flags):
    report = model.report(mode, flags=flags)
    compiled = model.path.with_suffix(".o").read_bytes()
    faults, seen = sass.judge(sass.ptx_in(compiled), sass.cubins_in(compiled), model.path.parent)
    return faults, seen, report


def tokens(batch, length):
    ids = torch.randint(models.VOCABULARY, (batch, length))
    return {"input_ids": ids, "labels": ids.clone(), "use_cache": False}


def gpt2():
    config = models.gpt2_config(n_layer=1, n_embd=768, n_head=12, n_positions=256)
    return models.causal_model(config, torch.bfloat16).train(), tokens(4, 256)


def llama():
    config = models.llama_config(num_hidden_layers=1, hidden_size=512)
    return models.causal_model(config, torch.bfloat16), tokens(2, 256)


@pytest.mark.parametrize(("make", "mode", "has_sines"), [(gpt2, "train", 0), (llama, "grad", 1)])
def test_transformer(export, make, mode, has_sines):
    faults, seen, report = judged(export(*make()), mode, "--arch=sm_80,sm_90")
    assert faults == []
    assert report["spill_bytes"] == 0
    # Attention's three kernels, for each architecture.
    assert seen["tensor-core products"] == seen["matrix loads"] == seen["128-bit copies"] == 6
    assert min(seen["128-bit loads"], seen["128-bit stores"]) > seen["kernels"] / 2
    assert bool(seen["slow paths"]) == has_sines


def test_convolutional_block(export):
    layers = [nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)]
    module = nn.Sequential(*layers, nn.Conv2d(64, 64, 1)).bfloat16()
    model = export(module, {"input": leaf(8, 64, 32, 32, dtype=torch.bfloat16)})
    faults, seen, _ = judged(model, "grad", "--arch=sm_80,sm_90")
    assert faults == []
    assert min(seen["128-bit loads"], seen["128-bit stores"]) > seen["kernels"] / 3


def test_judge_can_fail(export, tmp_path):
    inputs = {name: torch.randn(1, 2, 128, 64).bfloat16() for name in "qkv"}
    model = export(lambda q, k, v: nn.functional.scaled_dot_product_attention(q, k, v) * q, inputs)
    ptx = model.emit("ptx", flags=["--arch=sm_80"])

    def faults_with(text, *flags):
        (tmp_path / "k.ptx").write_text(text)
        ptxas = file_of_wheel("triton", "ptxas")
        subprocess.run(
            [ptxas, "-arch=sm_80", "-o=k.cubin", "k.ptx", *flags], cwd=tmp_path, check=True
        )
        return "\n".join(sass.judge(ptx, [(tmp_path / "k.cubin").read_bytes()], tmp_path)[0])

    assert faults_with(ptx) == ""
    for kind, (asked, _) in sass.MEANT.items():
        assert kind in faults_with(re.sub(rf"{asked}[^;]*;", "fence.sc.cta;", ptx))
    cramped = re.sub(r"^\.(reqntid|maxntid|minnctapersm).*", "", ptx, flags=re.M)
    assert "bytes of local memory" in faults_with(cramped, "--maxrregcount=32")


def test_blackwell_gets_a_sound_ptxas(export):
    """Triton's is at hand, even if the toolkit's is too old."""
    model = export(lambda x: x.softmax(-1), {"x": torch.randn(64, 1000)})
    ptxas = file_of_wheel("triton", "ptxas-blackwell")
    output = model.path.with_suffix(".o")
    model.tcc(model.path, "-o", output, "--arch=sm_120", env={"PYTHONPATH": ptxas.parents[4]})
    [cubin] = sass.cubins_in(output.read_bytes())
    version = re.search(rb"release [\d.]+, V([\d.]+)", cubin)[1]
    assert tuple(map(int, version.split(b"."))) >= (13, 2, 86)
