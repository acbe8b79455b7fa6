"""PEFT's LoRA models: their two sets of files, their checkpoints, and a quantized base."""

import copy
import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import models
import pytest
import tcc as package_of_tcc
import torch
from against_eager import on_device
from comparison import assert_identical
from harness import ROOT, Model, read_tensors, write_tensors
from lora_models import (
    TRAIN,
    LossOf,
    Tagger,
    adapted,
    as_if_trained,
    peft,
    small_llama,
    tagged,
    train_eagerly,
)
from ranks import Job
from safetensors import safe_open
from test_quantization import on_the_grid

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"


@dataclass
class Compiled:
    """A training step, with the files of its base and its batch in one folder."""

    tcc: object
    folder: Path
    base: torch.nn.Module
    batch: dict

    @classmethod
    def of(cls, tcc, folder, base, model, *flags, weights=False):
        batch = tagged()
        package_of_tcc.export(model, batch, folder / "model.pt2", weights=weights, check=False)
        write_tensors(folder / "base.safetensors", base.state_dict())
        write_tensors(folder / "batch.safetensors", batch)
        tcc(folder / "model.pt2", *TRAIN, *tcc.arch_flags, *flags, "-o", folder / "model.so")
        return cls(tcc, folder, base, batch)

    def run(self, *flags, weights=("base.safetensors",), status=0):
        """Returns the last step's loss, or the message of a failure."""
        sources = [f"--weights={self.folder / name}" for name in ("model.pt2", *weights)]
        files = ["--inputs=batch.safetensors", "--outputs=out.safetensors"]
        command = ["run", "model.so", f"--device={self.tcc.device}", *sources, *files, *flags]
        message = self.tcc(*command, status=status, cwd=self.folder).stderr
        return message if status else read_tensors(self.folder / "out.safetensors")["output.0"]

    def loaded_by_peft(self, adapter):
        return peft().PeftModel.from_pretrained(copy.deepcopy(self.base), adapter)


@pytest.fixture(scope="module")
def step(tcc, tmp_path_factory):
    """The export has no weights, and came from another base."""
    torch.manual_seed(0)
    return Compiled.of(tcc, tmp_path_factory.mktemp("lora"), Tagger(), adapted(Tagger()))


def assert_close(actual, expected):
    torch.testing.assert_close(
        torch.as_tensor(actual), torch.as_tensor(expected), check_device=False
    )


def assert_same_adapter(folder, model):
    theirs = folder.with_name("saved-by-peft")
    model.save_pretrained(theirs, save_embedding_layers=False)
    assert_close_tensors(read_tensors(folder / WEIGHTS), read_tensors(theirs / WEIGHTS))
    configs = [peft().PeftConfig.from_pretrained(path) for path in (folder, theirs)]
    assert configs[0] == configs[1]


def assert_close_tensors(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def assert_round_trip(step, tmp_path, **settings):
    """From PEFT's files, through three steps, and back."""
    model = as_if_trained(adapted(step.base, **settings))
    model.save_pretrained(tmp_path / "first", save_embedding_layers=False)
    sources = tmp_path / "first", "base.safetensors"
    loss = step.run("--steps=3", f"--save-adapter={tmp_path}/new/last", weights=sources)
    assert_close(loss, train_eagerly(model, [step.batch] * 3)[-1])
    assert_same_adapter(tmp_path / "new/last", model)
    assert_close(step.loaded_by_peft(tmp_path / "new/last")(**step.batch), model(**step.batch))


def test_an_adapter_goes_from_peft_through_training_and_back(step, tmp_path):
    assert_round_trip(step, tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"modules_to_save": ["head", "norm"], "bias": "lora_only", "use_rslora": True},
        *(
            pytest.param(settings, marks=pytest.mark.slow)
            for settings in (
                {"use_dora": True},
                {"target_modules": ["embed", "up"], "init_lora_weights": "gaussian"},
                {"rank_pattern": {"up": 2}, "alpha_pattern": {"down": 5}, "lora_bias": True},
            )
        ),
    ],
    ids=lambda settings: "-".join(settings),
)
def test_kinds_of_adapter(tcc, tmp_path, settings):
    step = Compiled.of(tcc, tmp_path, Tagger(), adapted(Tagger(), **settings))
    assert_round_trip(step, tmp_path, **settings)
    if "use_dora" not in settings:  # Its magnitudes are those of the exported base.
        assert_close(step.run(), step.base(**step.batch))


@pytest.mark.slow
def test_a_traced_optimizer_trains_an_adapter(tcc, package, tmp_path):
    base, batch = Tagger(), tagged()
    model = as_if_trained(adapted(base))
    optimizer = pytest.importorskip("peft.optimizers").create_loraplus_optimizer(
        model, torch.optim.AdamW, lr=1e-3, loraplus_lr_ratio=4
    )
    file = package.export(model, batch, tmp_path / "model.pt2", weights=False, optimizer=optimizer)
    tcc(file, "--mode=train", *tcc.arch_flags, "-o", tmp_path / "model.so")
    sources = [file, write_tensors(tmp_path / "base.safetensors", base.state_dict())]
    for step in range(2):
        module = package.load(tmp_path / "model.so", sources)
        if step > 0:
            module.load_checkpoint(tmp_path / "checkpoint.safetensors")
        module(**on_device(batch))
        module.save_checkpoint(tmp_path / "checkpoint.safetensors")
        optimizer.zero_grad()
        model(**batch).backward()
        optimizer.step()
    module.save_adapter(tmp_path / "adapter")
    assert_same_adapter(tmp_path / "adapter", model)


def test_a_folder_may_hold_both_parts(step, tmp_path):
    model = as_if_trained(adapted(step.base))
    model.save_pretrained(tmp_path)
    shutil.copy(step.folder / "base.safetensors", tmp_path / "model.safetensors")
    assert_close(step.run(weights=[tmp_path]), model(**step.batch))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"lora_alpha": 8}, "lora_alpha is 8 there, and 12 in the model"),
        ({"use_rslora": True}, "use_rslora is true there, and not set in the model"),
        ({"r": 2}, "r is 2 there, and 4 in the model"),
        ({"init_lora_weights": "pissa"}, 'init_lora_weights is "pissa" there'),
        ({"target_modules": ["up"]}, "and lack:\n  base_model.model.down.lora_A.default.weight"),
        ({"target_modules": ["up", "down", "embed"]}, "lacks:\n  base_model.model.embed.lora_emb"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_an_adapter_of_another_configuration_is_refused(step, tmp_path, settings, expected):
    adapted(step.base, **settings).save_pretrained(tmp_path, save_embedding_layers=False)
    assert expected in step.run(weights=["base.safetensors", tmp_path], status=1)


def test_neither_part_may_be_incomplete(step, tmp_path):
    adapted(step.base).save_pretrained(tmp_path)
    assert "these weights are missing" in step.run(weights=[tmp_path], status=1)
    rest = {name: t for name, t in step.base.state_dict().items() if name != "up.bias"}
    part = write_tensors(tmp_path / "part.safetensors", rest)
    assert "up.base_layer.bias" in step.run(weights=[part], status=1)


def test_a_checkpoint_leaves_out_the_base_and_resumes_only_on_it(step, tmp_path):
    whole, half = tmp_path / "whole.safetensors", tmp_path / "half.safetensors"
    step.run("--steps=4", f"--checkpoint={whole}")
    step.run("--steps=2", f"--checkpoint={half}")
    stored = [name for name in read_tensors(half) if not name.startswith(".")]
    assert len(stored) == 4
    assert all(".lora_" in name for name in stored)

    other = copy.deepcopy(step.base)
    other.down.weight.data[3, 5] += 2.0**-10
    other_file = write_tensors(tmp_path / "other.safetensors", other.state_dict())
    message = step.run(f"--resume={half}", weights=[other_file], status=1)
    assert "another base: 1 of 7 frozen weights differ, such as 'base_model.model.down" in message
    assert "these weights are missing" in step.run(f"--resume={half}", weights=[], status=1)

    as_weights = step.run(weights=["base.safetensors", half])
    assert as_weights == step.run(f"--resume={half}")
    step.run("--steps=2", f"--resume={half}", f"--checkpoint={half}")
    assert half.read_bytes() == whole.read_bytes()


def test_a_checkpoint_that_holds_the_base_still_resumes(step, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    step.run("--steps=2", f"--checkpoint={path}")
    expected = step.run(f"--resume={path}")
    with safe_open(path, "pt") as file:
        settings = {k: v for k, v in file.metadata().items() if k.startswith("tcc.setting.")}
    own = {name: t for name, t in read_tensors(path).items() if not name.startswith(".frozen.")}
    for metadata in {"tcc.checkpoint": "1"}, {"tcc.checkpoint": "2"} | settings:
        write_tensors(path, adapted(step.base).state_dict() | own, metadata)
        assert step.run(f"--resume={path}", weights=[]) == expected


def test_bad_destinations_are_refused_before_the_first_step(step, tmp_path):
    adapted(step.base).save_pretrained(tmp_path)
    before = (tmp_path / WEIGHTS).read_bytes()
    forever = "--steps=1000000000"
    sources = "base.safetensors", tmp_path
    message = step.run(forever, f"--save-adapter={tmp_path}", weights=sources, status=1)
    assert "which is also an input" in message
    assert "not a folder" in step.run(forever, f"--save-adapter={tmp_path / WEIGHTS}/in", status=1)
    assert (tmp_path / WEIGHTS).read_bytes() == before


def with_a_trained_norm(model):
    model.norm.requires_grad_()


def rescaled(model):
    model.up.set_scale("default", 0.5)


def with_two_adapters(model):
    model.add_adapter("second", peft().LoraConfig(target_modules=["up"]))
    model.base_model.set_adapter(["default", "second"])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (None, "save it with tcc.export"),
        (with_a_trained_norm, "trains 'base_model.model.norm.weight', which the adapter would"),
        pytest.param(
            rescaled, "scale of 1.5, and its configuration gives 3", marks=pytest.mark.slow
        ),
        pytest.param(with_two_adapters, "2 adapters were active", marks=pytest.mark.slow),
    ],
)
def test_an_adapter_that_peft_would_misread_is_not_saved(export, tmp_path, change, expected):
    model = export(adapted(Tagger()), tagged())
    if change:
        change(model.module)
        package_of_tcc.export(model.module, model.inputs, model.path, check=False)
    flags = ["--steps=1000000000", f"--save-adapter={tmp_path / 'adapter'}"]
    assert expected in model.run_error("train", flags=flags)
    assert not (tmp_path / "adapter").exists()


def test_a_model_without_lora_does_not_drop_an_adapter(export, tmp_path):
    model = export(Tagger(), tagged())
    adapted(model.module, modules_to_save=["norm"]).save_pretrained(tmp_path / "adapter")
    base = write_tensors(tmp_path / "base.safetensors", model.module.state_dict())
    message = model.run_error(flags=[f"--weights={base}", f"--weights={tmp_path / 'adapter'}"])
    assert "that the model lacks:\n  base_model.model.down.lora_A.weight" in message


@pytest.mark.slow
def test_a_base_that_initialization_has_changed_is_not_loaded_from_its_files(tcc, tmp_path):
    base = Tagger()
    model = adapted(base, init_lora_weights="pissa")
    step = Compiled.of(tcc, tmp_path, base, model, weights=True)
    assert 'before init_lora_weights="pissa"' in step.run(status=1)
    assert_close(step.run(weights=[]), model(**step.batch))


def test_python_shares_a_base_and_saves_the_adapter(step, package, tmp_path):
    base, batch = on_device((copy.deepcopy(step.base), step.batch))
    module = package.load(step.folder / "model.so", base)
    assert_close(module(**batch), step.base(**step.batch))
    module.save_adapter(tmp_path / "adapter")
    module.save_checkpoint(tmp_path / "checkpoint.safetensors")
    expected = step.loaded_by_peft(tmp_path / "adapter")(**step.batch)
    assert expected < step.base(**step.batch)
    assert_close(module(**batch), expected)
    module.load_checkpoint(tmp_path / "checkpoint.safetensors")
    assert_close(module(**batch), expected)
    with pytest.raises(package.Error, match="cannot make the folder"):
        module.save_adapter(tmp_path / "checkpoint.safetensors")


def test_c_saves_the_adapter(step, tcc, tmp_path):
    model = as_if_trained(adapted(step.base))
    model.save_pretrained(tmp_path / "first")
    source, program = Path(__file__).with_name("save_adapter.c"), tmp_path / "program"
    includes = f"-I{ROOT / 'include'}", f"-I{step.folder}"
    subprocess.run(["cc", source, *includes, step.folder / "model.so", "-o", program], check=True)
    files = step.folder / "model.pt2", step.folder / "base.safetensors", tmp_path / "first"
    variables = {
        "TCC_DEVICE": tcc.device,
        "TCC_SIM_LIBRARY": tcc.path.parents[1] / "lib/libtcc_sim.so",
    }
    type(tcc)(program, tcc.device)(tmp_path / "last", *files, env=variables)
    assert_same_adapter(tmp_path / "last", model)


@pytest.mark.parametrize("bits", [4, pytest.param(8, marks=pytest.mark.slow)])
def test_a_quantized_base_trains_as_its_values_would(tcc, tmp_path, bits):
    base = Tagger()
    base.embed.weight = base.head.weight = on_the_grid(48, 32, 8)
    base.up.weight, base.down.weight = on_the_grid(64, 32, bits), on_the_grid(32, 64, bits)
    report = tmp_path / "report.json"
    flags = f"--quantize=int{bits}", f"--report={report}"
    step = Compiled.of(tcc, tmp_path, base, adapted(Tagger()), *flags)
    assert_round_trip(step, tmp_path)
    step.run("--checkpoint=checkpoint.safetensors")
    assert step.run("--resume=checkpoint.safetensors") == step.run("--steps=2")


@pytest.mark.gpu_code
def test_under_a_budget_kernels_work_in_place_and_change_no_bit(tcc, export):
    ids = torch.randint(models.VOCABULARY, (2, 40))
    module = LossOf(as_if_trained(adapted(small_llama().bfloat16(), target_modules="all-linear")))
    model = export(module, {"input_ids": ids, "labels": ids.clone()})
    plain = ["--quantize=int4", *tcc.arch_flags]
    tight = [*plain, "--memory-budget=min"]

    def launches_in_place(flags):
        plan = model.emit("plan", "train", flags=flags)
        launches = re.findall(r"plan.launch @\w+\((.*?)\) into\((.*?)\)", plan)
        return sum(bool({*re.findall(r"%\d+", read)} & {*to.split(", ")}) for read, to in launches)

    assert launches_in_place(tight) > launches_in_place(plain)
    assert_identical(*(model.run("train", flags=[*flags, "--steps=2"]) for flags in (tight, plain)))


def test_quantizing_for_inference_leaves_the_adapter(export):
    model = export(as_if_trained(adapted(Tagger(), r=32)), tagged())
    quantized = model.emit("prim", flags=["--quantize=int4"])
    ports = [
        port for port in quantized.split("#prim.port<")[1:] if "quantized" in port.partition(">")[0]
    ]
    assert len(ports) == 3
    assert not any("lora_" in port.partition(">")[0] for port in ports)


def test_a_language_model_from_the_meta_device_trains_as_peft_does(tcc, package, tmp_path):
    base, settings = small_llama(), {"target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    base.save_pretrained(tmp_path / "base")
    with torch.device("meta"):
        empty = LossOf(adapted(type(base)(base.config), **settings))
    ids = torch.randint(models.VOCABULARY, (2, 12))
    batch = {"input_ids": ids, "labels": ids.clone()}
    file = package.export(empty, batch, tmp_path / "model.pt2")
    tcc(file, *TRAIN, *tcc.arch_flags, "-o", tmp_path / "model.so")
    module = package.load(tmp_path / "model.so", [file, tmp_path / "base"])

    module.save_adapter(tmp_path / "first")
    first = read_tensors(tmp_path / "first" / WEIGHTS)
    assert all(("lora_A" in name) == bool(t.any()) for name, t in first.items())
    model = peft().PeftModel.from_pretrained(base, tmp_path / "first", is_trainable=True)
    losses = [module(**on_device(batch)).item() for _ in range(4)]
    assert_close(losses, train_eagerly(LossOf(model), [batch] * 4))
    module.save_adapter(tmp_path / "last")
    assert_same_adapter(tmp_path / "last", model)
    with pytest.raises(package.Error, match="merge_and_unload"):
        pytest.importorskip("tcc.text").export(model, tmp_path / "text")


@pytest.mark.slow
@pytest.mark.parametrize("wrapping", ["get_peft_model", "add_adapter"])
def test_a_new_head_on_a_gpt2_whose_file_has_none(tcc, package, tmp_path, wrapping):
    hf, config = models.transformers(), models.gpt2_config(n_layer=1, pad_token_id=0)
    hf.GPT2Model(config).save_pretrained(tmp_path / "base")
    settings = peft().LoraConfig(
        task_type="SEQ_CLS", lora_dropout=0.1, fan_in_fan_out=True, modules_to_save=["score"]
    )
    model = hf.GPT2ForSequenceClassification(config)
    if wrapping == "add_adapter":
        model.add_adapter(settings)
    else:
        model = peft().get_peft_model(model, settings)
    ids, labels = torch.randint(1, models.VOCABULARY, (4, 9)), torch.tensor([0, 1, 1, 0])
    batch, module = {"input_ids": ids, "labels": labels}, LossOf(model)
    files = [
        package.export(module.train(trains), batch, tmp_path / f"{name}.pt2")
        for name, trains in (("step", True), ("evaluate", False))
    ]
    tcc(*files, *TRAIN, *tcc.arch_flags, "-o", tmp_path / "model.so")
    compiled = package.load(tmp_path / "model.so", [*files, tmp_path / "base"])
    for _ in range(3):
        compiled.step(**on_device(batch))
    compiled.save_adapter(tmp_path / "adapter")
    base = hf.GPT2ForSequenceClassification.from_pretrained(tmp_path / "base")
    loaded = LossOf(peft().PeftModel.from_pretrained(base, tmp_path / "adapter"))
    assert_close(compiled.evaluate(**on_device(batch)), loaded(**batch))


@pytest.mark.slow
@pytest.mark.gpu_code
@pytest.mark.parametrize("sharding", ["--shard-optimizer", "--shard-parameters"])
def test_ranks_save_one_adapter_and_resume(tcc, tmp_path, sharding):
    model, batches = as_if_trained(adapted(Tagger())), [tagged(), tagged()]
    file = package_of_tcc.export(model, batches[0], tmp_path / "model.pt2")
    job = Job(Model(tcc, file, model, batches[0]), ["--data-parallel", sharding, TRAIN[1]])
    checkpoint = tmp_path / "checkpoint.safetensors"
    job.run(batches, f"--checkpoint={checkpoint}")
    job.run(batches, f"--resume={checkpoint}", f"--save-adapter={tmp_path / 'adapter'}")
    whole = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    train_eagerly(model, [whole] * 2)
    assert_same_adapter(tmp_path / "adapter", model)


@pytest.mark.slow
@pytest.mark.gpu_code
def test_qlora_on_llama_2_7b_fits_in_7_gib(tcc, tmp_path):
    hf = models.transformers()
    with torch.device("meta"):
        base = hf.AutoModelForCausalLM.from_config(hf.LlamaConfig(), dtype=torch.bfloat16)
        model = LossOf(adapted(base, r=16, lora_alpha=32, target_modules="all-linear"))
        batch = {name: torch.zeros(2, 2048, dtype=torch.int64) for name in ("input_ids", "labels")}
    file = package_of_tcc.export(model, batch, tmp_path / "model.pt2")
    flags = ["--quantize=int4", "--memory-budget=7GiB", "--arch=sm_80"]
    patient = type(tcc)(tcc.path, tcc.device, seconds_allowed=1200)
    report = Model(patient, file, model, batch).report("train", flags=flags)
    assert 3.5 * 2**30 < report["peak_bytes"] <= 7 * 2**30


@pytest.mark.slow
def test_pretrained_smollm_follows_peft_on_the_cpu(tcc, package, tmp_path):
    hf, name = models.transformers(), "HuggingFaceTB/SmolLM2-135M-Instruct"
    hub = pytest.importorskip("huggingface_hub")
    folder = hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
    text = (ROOT / "LICENSE").read_text()
    rows = hf.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids[0, :1280]
    batches = [{"input_ids": ids, "labels": ids.clone()} for ids in rows.view(10, 1, 128)]
    base = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = adapted(base, r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    file = package.export(LossOf(model), batches[0], tmp_path / "model.pt2", weights=False)
    patient = type(tcc)(tcc.path, "cpu", seconds_allowed=1200)
    patient(file, *TRAIN, "--arch=cpu", "-o", tmp_path / "model.so")
    module = package.load(tmp_path / "model.so", [file, folder], device="cpu")

    losses = [module(**batch).item() for batch in batches]
    expected = train_eagerly(LossOf(model), batches)
    print(f"tcc:  {losses}\nPEFT: {expected}")
    assert losses == pytest.approx(expected, rel=1e-4)

    module.save_adapter(tmp_path / "adapter")
    assert (
        json.loads((tmp_path / "adapter" / CONFIG).read_text())["base_model_name_or_path"] == name
    )
    loaded = peft().AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter", dtype="float32")
    inputs = {"input_ids": batches[0]["input_ids"], "use_cache": False}
    with torch.no_grad():
        logits, untrained = loaded(**inputs).logits, base(**inputs).logits
        trained_by_peft = model(**inputs).logits
    scorer = package.export(loaded, inputs, tmp_path / "logits.pt2", weights=False, check=False)
    patient(scorer, "--arch=cpu", "-o", tmp_path / "logits.so")
    own = package.load(tmp_path / "logits.so", module, device="cpu")(inputs["input_ids"])
    errors = [float((t - logits).norm() / logits.norm()) for t in (own, trained_by_peft, untrained)]
    print(f"the logits of tcc, of PEFT's own training and of the base differ by {errors}")
    assert errors[0] < 1e-5
    # AdamW's first updates have one size for every gradient, so they magnify rounding.
    assert errors[1] < errors[2] / 100
