"""The GPT-2 example as meant for a GPU: in bfloat16, with flash attention and graph replay."""

import copy
import json
import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from pydoc_data.topics import topics

import models
import pytest
import torch
from harness import Tcc
from machine import SANITIZERS, sanitizer_command, toolkit_program
from test_examples import EXAMPLES, fine_tune, losses, pytestmark  # noqa: F401

PRETRAINED = "openai-community/gpt2"
#: Python's language reference, which comes with Python.
TEXT = " ".join(word for name in sorted(topics) for word in topics[name].split())


@dataclass
class Run:
    """The example, exported and compiled in `folder`."""

    tcc: Tcc
    folder: Path
    name: str
    batch: int
    length: int
    #: How much of the text to take. Batches that come round again show more of what was learnt.
    characters: int | None = None

    def __post_init__(self):
        import export_gpt2  # It needs Transformers.

        text = self.folder / "text.txt"
        text.write_text(TEXT[: self.characters], "utf-8")
        flags = [f"--model={self.name}", f"--batch={self.batch}", f"--length={self.length}"]
        export_gpt2.main([str(text), str(self.folder), *flags, "--bf16", "--no-dropout"])
        compile_example = Tcc(EXAMPLES / "gpt2/compile", self.tcc.device, seconds_allowed=600)
        compile_example(self.tcc.path.parents[1], self.folder, "--report=report.json")

    def train(self, recipe, wrapper=(), env=None):
        """Returns the losses, once it is sure that a GPU replayed all steps but the first."""
        program, *arguments = *wrapper, self.folder / "finetune"
        arguments += [f"--{name.replace('_', '-')}={value}" for name, value in recipe.items()]
        printed = Tcc(program, self.tcc.device, seconds_allowed=3600)(
            *arguments,
            "--save-every=0",
            env={"TCC_DEVICE": self.tcc.device} | (env or {}),
            cwd=self.folder,
        ).stdout
        replayed = re.search(r"^(\d+) of (\d+) steps were one launch", printed, re.M)
        graphs = 0 if self.tcc.device == "cpu" else recipe["steps"] - 1
        assert tuple(map(int, replayed.groups())) == (graphs, recipe["steps"])
        return losses(printed)

    def assert_follows_pytorch(self, ours, recipe, place):
        """As far from float32 as bfloat16 takes PyTorch itself, within a factor of three."""
        model = models.transformers().AutoModelForCausalLM.from_pretrained(self.name).to(place)
        steps = json.loads((self.folder / "report.json").read_text())["steps"]
        attention = Counter(step["part"] for step in steps if step["kind"] == "attention")
        assert attention.pop("forward") == model.config.n_layer
        assert set(attention.values()) == {model.config.n_layer}
        assert {step["dtype"] for step in steps if step["kind"] == "matmul"} == {"bf16"}

        stored = bytearray((self.folder / "tokens.bin").read_bytes())
        tokens, size = torch.frombuffer(stored, dtype=torch.int64), self.batch * self.length
        batches = tokens[: len(tokens) // size * size].view(-1, self.batch, self.length).to(place)
        theirs = fine_tune(copy.deepcopy(model), batches, **recipe, bf16=True)
        precise = fine_tune(copy.deepcopy(model), batches, **recipe)
        with torch.no_grad():
            untrained = [model(b, labels=b).loss.item() for b in islice(cycle(batches), len(ours))]
        print(f"tcc: {ours}\nbfloat16: {theirs}\nfloat32: {precise}\nuntrained: {untrained}")
        allowed = 3 * math.dist(theirs, precise)
        assert math.dist(ours, precise) <= allowed
        assert math.dist(untrained, precise) > allowed, "a model that learns nothing would pass"


def save_random_gpt2(folder, **sizes):
    """Its tokens are bytes. It has GPT-2's dropout, for the export to turn off."""
    hf, tokenizers = models.transformers(), pytest.importorskip("tokenizers")
    alphabet = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    hf.GPT2Tokenizer(vocab={c: i for i, c in enumerate(alphabet)}, merges=[]).save_pretrained(
        folder
    )
    models.randomize_vectors(hf.GPT2LMHeadModel(hf.GPT2Config(**sizes))).save_pretrained(folder)
    return str(folder)


SMALL_RECIPE = {"steps": 8, "warmup": 2, "lr": 0.003, "clip_norm": 1}


@pytest.fixture
def small(tcc, tmp_path):
    sizes = {"n_layer": 1, "n_embd": 64, "n_head": 1, "n_positions": 80, "vocab_size": 257}
    return Run(tcc, tmp_path, save_random_gpt2(tmp_path / "random", **sizes), 2, 80, 2000)


def test_small_gpt2_follows_pytorch(tcc, small, place, tmp_path):
    counters = tmp_path / "counters.json"
    ours = small.train(SMALL_RECIPE, env={"TCC_SIM_COUNTERS": counters})
    small.assert_follows_pytorch(ours, SMALL_RECIPE, place)
    if tcc.device == "sim":
        counted = json.loads(counters.read_text())
        assert counted["graph_launches"] == SMALL_RECIPE["steps"] - 1
        assert counted["mma_instructions"] > 0


@pytest.fixture
def gpu(place):
    if place != "cuda":
        pytest.skip("needs a GPU")


@pytest.mark.slow
@pytest.mark.usefixtures("gpu")
@pytest.mark.skipif(not toolkit_program("compute-sanitizer"), reason="needs compute-sanitizer")
def test_small_gpt2_is_clean_under_compute_sanitizer(small, tmp_path):
    for tool in SANITIZERS:
        log = tmp_path / f"{tool}.log"
        wrapper = [*sanitizer_command(tool), "--log-file", log]
        ours = small.train(SMALL_RECIPE, wrapper)
        assert re.search(r"SUMMARY: 0 (errors|hazards)", log.read_text()), log.read_text()
        (tmp_path / "gpt2.safetensors").unlink()
    small.assert_follows_pytorch(ours, SMALL_RECIPE, "cuda")


@pytest.mark.slow
def test_gpt2_124m_follows_pytorch(tcc, place, tmp_path):
    """The simulator takes 5 steps from the pretrained weights. A GPU takes 100, from random ones if
    it must."""
    name, on_gpu = PRETRAINED, place == "cuda"
    try:
        models.transformers().AutoModelForCausalLM.from_pretrained(name)
    except OSError:
        if not on_gpu:
            raise
        name = save_random_gpt2(tmp_path / "random")
    print(f"weights: {name}")
    run = Run(tcc, tmp_path, name, *((4, 256) if on_gpu else (1, 128, 1400)))
    recipe = {"steps": 100, "warmup": 10} if on_gpu else {"steps": 5, "warmup": 1}
    recipe |= {"lr": 1e-4, "clip_norm": 1}
    run.assert_follows_pytorch(run.train(recipe), recipe, place)
