"""A model exported on the meta device takes its weights from other files."""

import copy
import dataclasses

import models
import pytest
import torch
from harness import write_tensors

TIE = "--tie=lm_head.weight=transformer.wte.weight"


class Loss(torch.nn.Module):
    """The wrapper that users write. It puts "language_model." before every name."""

    def __init__(self, language_model):
        super().__init__()
        self.language_model = language_model

    def forward(self, input_ids, labels):
        return self.language_model(input_ids, labels=labels, use_cache=False).loss


@pytest.fixture
def export_on_meta(export):
    """The file has no weights, and the Model's eager side has those of `module`."""

    def without_weights(module, inputs):
        empty = copy.deepcopy(module).to("meta")
        for child in empty.modules():
            if hasattr(child, "tie_weights"):
                child.tie_weights()
        example = {name: v.to("meta") if torch.is_tensor(v) else v for name, v in inputs.items()}
        return dataclasses.replace(export(empty, example), module=module, inputs=inputs)

    return without_weights


def wrapped(model):
    tokens = models.padded_tokens()
    return Loss(model), {"input_ids": tokens["input_ids"], "labels": tokens["labels"]}


def every_tensor(module):
    """Unlike state_dict(), this has the buffers that are not persistent."""
    return module.state_dict() | dict(module.named_buffers())


def test_gpt2_from_a_hugging_face_folder(export_on_meta, tmp_path):
    module, inputs = models.gpt2()
    module.save_pretrained(tmp_path / "gpt2")
    export_on_meta(module, inputs).check(flags=[f"--weights={tmp_path / 'gpt2'}", TIE])


def test_wrapped_gpt2_from_shards(export_on_meta, tmp_path):
    module = models.causal_model(models.gpt2_config(tie_word_embeddings=False, n_layer=1))
    module.save_pretrained(tmp_path / "gpt2", max_shard_size="100KB")
    assert len(list((tmp_path / "gpt2").glob("*.safetensors"))) > 1
    export_on_meta(*wrapped(module)).check("infer", flags=[f"--weights={tmp_path / 'gpt2'}"])


def test_llama_from_one_safetensors_file(export_on_meta, tmp_path):
    module, inputs = models.llama()
    weights = write_tensors(tmp_path / "llama.safetensors", every_tensor(module))
    export_on_meta(module, inputs).check(flags=[f"--weights={weights}"])


def test_llama_folder_needs_the_rotary_table_from_a_second_file(export_on_meta, tmp_path):
    module = models.causal_model(models.llama_config(num_hidden_layers=1))
    module.save_pretrained(tmp_path / "llama")
    model = export_on_meta(*wrapped(module))
    folder = f"--weights={tmp_path / 'llama'}"
    assert "rotary_emb.inv_freq" in model.run_error(flags=[folder])

    buffers = write_tensors(tmp_path / "buffers.safetensors", dict(module.named_buffers()))
    model.check("infer", flags=[folder, f"--weights={buffers}"])


@pytest.mark.parametrize(
    ("stored", "used"),
    [(torch.bfloat16, torch.float32), (torch.float32, torch.bfloat16), (torch.float64, torch.half)],
    ids=str,
)
def test_weights_are_converted_as_pytorch_would(export_on_meta, tmp_path, stored, used):
    table = torch.nn.Embedding(50, 40, dtype=stored)
    weights = write_tensors(tmp_path / "table.safetensors", table.state_dict())
    model = export_on_meta(table.to(used), {"input": torch.arange(50)})
    model.check("infer", flags=[f"--weights={weights}"], exact=True)


def test_weights_replace_those_in_the_file(export, tmp_path):
    model = export(*models.mnist())
    model.module = models.Mnist()
    weights = write_tensors(tmp_path / "trained.safetensors", model.module.state_dict())
    model.check("infer", flags=[f"--weights={weights}"])


def test_program_of_another_model_is_refused(export):
    other = export(torch.nn.Embedding(4, 2), {"input": torch.tensor([1])})
    model = export(torch.nn.RNNCell(2, 3), {"input": torch.ones(1, 2)})
    assert "holds none of the model's tensors" in model.run_error(flags=[f"--weights={other.path}"])


@pytest.mark.parametrize("given", [".", "model.safetensors.index.json"])
def test_checkpoint_never_replaces_a_shard(export, tmp_path, given):
    model = export(torch.nn.Linear(2, 3, bias=False), {"input": torch.ones(1, 2)})
    shard = write_tensors(tmp_path / "shard.safetensors", model.module.state_dict())
    index = '{"weight_map": {"weight": "shard.safetensors"}}'
    (tmp_path / "model.safetensors.index.json").write_text(index)
    message = model.run_error(flags=[f"--weights={tmp_path / given}", f"--checkpoint={shard}"])
    assert "which is also an input" in message


def test_no_weights_at_all_names_the_flag(export_on_meta):
    message = export_on_meta(*models.mnist()).run_error()
    assert "hidden.weight" in message
    assert "--weights" in message


def test_every_missing_tensor_is_listed(export_on_meta, tmp_path):
    module, inputs = models.mnist()
    partial = {name: t for name, t in module.state_dict().items() if "bias" not in name}
    weights = write_tensors(tmp_path / "partial.safetensors", partial)
    message = export_on_meta(module, inputs).run_error(flags=[f"--weights={weights}"])
    assert "hidden.bias" in message
    assert "digits.bias" in message


def test_lost_tie_names_the_flag(export_on_meta, tmp_path):
    module = models.causal_model(models.gpt2_config(n_layer=1))
    module.save_pretrained(tmp_path / "gpt2")
    model = export_on_meta(module, models.padded_tokens())
    message = model.run_error(flags=[f"--weights={tmp_path / 'gpt2'}"])
    assert "transformer.wte.weight" in message or "lm_head.weight" in message
    assert "--tie" in message


def test_weight_of_another_shape_is_refused(export_on_meta, tmp_path):
    module, inputs = models.mnist()
    wrong = module.state_dict() | {"digits.weight": module.digits.weight.T}
    weights = write_tensors(tmp_path / "wrong.safetensors", wrong)
    assert "digits.weight" in export_on_meta(module, inputs).run_error(
        flags=[f"--weights={weights}"]
    )
