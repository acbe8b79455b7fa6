"""The failures of test_reported_failures.py, through torch.compile, as their reporters worked."""

import copy
from concurrent.futures import ThreadPoolExecutor

import models
import pytest
import torch
from against_eager import assert_matches_eager, compile_whole, observe, on_device
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

pytestmark = pytest.mark.usefixtures("package")


@pytest.mark.parametrize("inside", [True, False], ids=["checkpoint_inside", "checkpoint_outside"])
def test_llama_with_each_layer_compiled_checkpointed_and_with_dropout(package, inside):
    def compile_layers(model):
        for index, layer in enumerate(model.model.layers):
            wrapped = (
                compile_whole(checkpoint_wrapper(layer))
                if inside
                else checkpoint_wrapper(compile_whole(layer))
            )
            model.model.layers[index] = wrapped
        return model

    def names_as_before(found):
        gradients = found["gradients"].items()
        return found | {
            "gradients": {n.replace("_checkpoint_wrapped_module.", ""): g for n, g in gradients}
        }

    config = models.llama_config(
        attention_dropout=0.2, num_hidden_layers=3, hidden_size=32, intermediate_size=48
    )
    eager, tokens = on_device((models.causal_model(config).train(), torch.randint(50, (2, 8))))
    inputs = {"input_ids": tokens, "labels": tokens, "use_cache": False}
    ours, before = compile_layers(copy.deepcopy(eager)), package.cache_info()
    actual = names_as_before(observe(ours, ours, inputs))
    torch.testing.assert_close(actual, observe(eager, eager, inputs), rtol=1e-4, atol=1e-5)
    # All three layers run one library for forward, and one for backward.
    assert package.cache_info().compiled - before.compiled in (1, 2)


def test_float8_subclass_across_a_graph_break():
    float8 = pytest.importorskip("torchao.float8")

    class Broken(nn.Sequential):
        def forward(self, x):
            x = self[0](x).relu()
            torch._dynamo.graph_break()
            return self[1](x)

    module = Broken(nn.Linear(32, 16), nn.Linear(16, 48))
    float8.convert_to_float8_training(module)
    assert_matches_eager(module, {"x": torch.randn(16, 32, requires_grad=True)})


@pytest.mark.parametrize("make", [models.gpt2, models.t5, models.speech])
def test_transformer_whose_saved_value_is_the_base_of_an_output_view(make):
    module, inputs = make()
    assert_matches_eager(module.train(), inputs, tolerance=1e-3)


def test_inference_mode_and_then_training():
    class Cached(nn.Linear):
        def __init__(self):
            super().__init__(8, 8)
            self.register_buffer("phases", torch.rand(8), persistent=False)

        def forward(self, x):
            return super().forward(x).view(-1, 8).mul_(self.phases.cos())

    module, inputs = on_device((Cached(), {"x": torch.randn(2, 3, 8)}))
    compiled = compile_whole(module)
    with torch.inference_mode():
        torch.testing.assert_close(compiled(inputs["x"].clone()), module(**inputs))
    torch.testing.assert_close(observe(module, compiled, inputs), observe(module, module, inputs))


def test_mnist_under_data_parallel(place, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: place == "cuda")
    module, inputs = on_device(models.mnist())
    assert_matches_eager(nn.DataParallel(module, device_ids=[0]), inputs)

    # With GPUs, DataParallel calls a replica in a thread for each. Here they also compile at once.
    def run(module, compiles, half):
        replica = copy.deepcopy(module).eval()
        (compile_whole(replica) if compiles else replica)(*half)[0].backward()
        return [parameter.grad for parameter in replica.parameters()]

    halves = list(zip(*(tensor.chunk(2) for tensor in inputs.values()), strict=True))
    with ThreadPoolExecutor(2) as threads:
        actual = list(threads.map(lambda half: run(module, True, half), halves))
    torch.testing.assert_close(actual, [run(module, False, half) for half in halves])
