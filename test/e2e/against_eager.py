"""Runs a module with and without torch.compile, from one seed, and compares all that it gives."""

import copy
import os

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


def on_device(tree):
    """Moves modules and tensors to where the fixture `package` runs. A leaf stays a leaf."""
    place = "cuda" if os.environ["TCC_DEVICE"] == "cuda" else "cpu"

    def move(value):
        if torch.is_tensor(value):
            return value.detach().to(place).requires_grad_(value.requires_grad)
        return value.to(place)

    return tree_map_only((torch.Tensor, torch.nn.Module), move, tree)


def observe(module, call, inputs):
    inputs = tree_map_only(
        torch.Tensor, lambda t: t.detach().clone().requires_grad_(t.requires_grad), inputs
    )
    module.zero_grad()
    torch.manual_seed(1)
    outputs = [t for t in tree_leaves(call(**inputs)) if torch.is_tensor(t)]
    if roots := [y for y in outputs if y.requires_grad]:
        torch.autograd.backward(roots, [torch.randn(y.shape).to(y) for y in roots])
    given = {name: t for name, t in inputs.items() if torch.is_tensor(t)}
    named = dict(module.named_parameters()) | given
    gradients = {
        name.replace("_orig_mod.", ""): t.grad for name, t in named.items() if t.grad is not None
    }
    return {
        "outputs": outputs,
        "gradients": gradients,
        "inputs": given,
        "buffers": list(module.buffers()),
    }


def compile_whole(module):
    return torch.compile(module, backend="tcc", options={"fallback": False})


def assert_matches_eager(module, *calls, prepare=compile_whole, tolerance=1e-4):
    """Each of `calls` is a dict of inputs. `prepare` compiles a copy of the module."""
    module, calls = on_device((module, calls))
    twin = copy.deepcopy(module)
    compiled = prepare(twin)
    for inputs in calls:
        actual, expected = observe(twin, compiled, inputs), observe(module, module, inputs)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance / 10)
        assert [y.stride() for y in actual["outputs"]] == [y.stride() for y in expected["outputs"]]
