"""Published checkpoints, exported as their users would."""

import copy
import dataclasses
import math

import models
import pytest
import torch
import torch.nn.functional as F
from comparison import TOLERANCE
from reference import default_dtype, run_eager
from training import STEPS, Recipe, Trainer


def unrounded_loss(logits, labels, **options):
    """Transformers computes its loss in float32, even for a float64 model."""
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


def gpt2_and_a_sentence():
    hf = models.transformers()
    name = "openai-community/gpt2"
    sentence = "The lighthouse keeper climbed the stairs every evening to light the lamp."
    tokens = hf.AutoTokenizer.from_pretrained(name)(sentence, return_tensors="pt")
    inputs = {**tokens, "labels": tokens["input_ids"].clone(), "use_cache": False}
    return hf.AutoModelForCausalLM.from_pretrained(name), inputs


def t5_and_a_translation():
    hf = models.transformers()
    name = "google-t5/t5-small"
    tokenize = hf.AutoTokenizer.from_pretrained(name)
    source = "translate English to German: The lamp is lit every evening."
    tokens = tokenize(source, text_target="Die Lampe brennt jeden Abend.", return_tensors="pt")
    return hf.AutoModelForSeq2SeqLM.from_pretrained(name), {**tokens, "use_cache": False}


def whisper_and_a_chirp():
    hf = models.transformers()
    name = "openai/whisper-tiny"
    processor = hf.AutoProcessor.from_pretrained(name)
    seconds = torch.arange(3 * 16000) / 16000
    sound = torch.sin(2000 * seconds**2) + 0.05 * torch.randn_like(seconds)
    features = processor(sound.numpy(), sampling_rate=16000, return_tensors="pt")
    labels = processor.tokenizer("A rising tone.", return_tensors="pt")["input_ids"]
    module = hf.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    return module, {**features, "labels": labels, "use_cache": False}


def resnet_and_an_image():
    module = pytest.importorskip("timm").create_model("resnet18.a1_in1k", pretrained=True)
    # In a smooth image neighbours tie to within a rounding, and max pooling's gradient jumps there.
    smooth = F.interpolate(torch.randn(1, 3, 14, 14), 224, mode="bicubic")
    return module.eval(), {"x": smooth + torch.randn_like(smooth) / 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "load", [gpt2_and_a_sentence, t5_and_a_translation, whisper_and_a_chirp, resnet_and_an_image]
)
def test_outputs_and_gradients(export, tcc, load):
    module, inputs = load()
    model = export(module, inputs)
    model.tcc = dataclasses.replace(tcc, seconds_allowed=1800)
    eager = run_eager(module, inputs, "grad", grad_outputs=[0])
    given = inputs | eager.output_gradients
    results = model.run("grad", inputs=given, flags=["--grad-outputs=0"])
    assert results.keys() == eager.produced.keys()

    # With GPT-2's logits near -100 the gradients cancel heavily, and eager float32 is itself up to
    # 1e-3 from float64. Where it misses the usual tolerance, its own error is the measure.
    if load is gpt2_and_a_sentence:
        module.loss_function = unrounded_loss
    precise = run_eager(module, inputs, "grad", torch.float64, grad_outputs=[0])
    errors = {
        key: [float((run[key] - exact).norm() / exact.norm()) for run in (results, eager.produced)]
        for key, exact in precise.produced.items()
    }
    print(
        "The largest errors of tcc and of float32:",
        [max(e) for e in zip(*errors.values(), strict=True)],
    )
    limit = TOLERANCE[torch.float32]
    assert {key: e for key, e in errors.items() if not e[0] <= max(limit, 2 * e[1])} == {}


def eager_losses(module, inputs, recipe, dtype):
    module = copy.deepcopy(module).to(dtype)
    optimizer = recipe.make_optimizer(module)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        with default_dtype(dtype):
            loss = module(**inputs).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.slow
@pytest.mark.usefixtures("simulator_in_process")
def test_gpt2_fine_tuning_follows_pytorch(export):
    module, inputs = gpt2_and_a_sentence()
    recipe = Recipe("adamw", {"lr": 5e-5})
    losses = []
    with Trainer(export(module, inputs), recipe.flags()) as trainer:
        for _ in range(STEPS):
            trainer.step(inputs)
            losses.append(trainer.loss().item())

    eager = eager_losses(module, inputs, recipe, torch.float32)
    module.loss_function = unrounded_loss
    precise = eager_losses(module, inputs, recipe, torch.float64)
    print(f"tcc: {losses}\nfloat32: {eager}\nfloat64: {precise}")
    assert precise[-1] < precise[0] / 2
    # As above, eager float32's own error is the measure where it misses the tolerance.
    error, eager_error = (math.dist(run, precise) / math.hypot(*precise) for run in (losses, eager))
    assert error <= max(TOLERANCE[torch.float32], 2 * eager_error)
