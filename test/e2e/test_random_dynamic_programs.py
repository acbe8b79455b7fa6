"""Random programs with dynamic sizes. One library must be right at each size, or refuse it."""

import pytest
import torch
from any_size import Library
from random_dynamic_programs import WORLDS, DynamicProgram
from random_programs import combine

BATCHES = 24


def pytorch_takes(path, inputs):
    """Whether the sizes meet the guards that export wrote."""
    try:
        torch.export.load(path).module()(**inputs)
    except (AssertionError, RuntimeError):
        return False
    return True


@pytest.mark.parametrize(
    "batch", [pytest.param(n, marks=[pytest.mark.slow] if n > 0 else []) for n in range(BATCHES)]
)
def test_random_dynamic_programs(export, batch):
    # One refusal stands for the whole library, so a daring program has its own.
    daring = batch % 2 == 1
    programs = [DynamicProgram(3 * batch + i, daring) for i in range(1 if daring else 3)]
    function, example, source = combine(programs)
    print(source)  # Shown if the test fails.
    dynamic = {name: dims for p in programs for name, dims in p.dynamic.items()}
    # Decomposing drops a write to a reshape's copy, although at a size of 1 that is a view.
    decompose = batch % 8 >= 6 and "flatten().mul_" not in source
    model = export(function, example, dynamic=dynamic, decompose=decompose)
    library = Library(model)
    for world, sizes in enumerate(WORLDS):
        inputs = {name: tensor for p in programs for name, tensor in p.worlds[world].items()}
        try:
            library.check(inputs, precision=torch.float32)
        except AssertionError as error:
            refused = "the model's rule" in str(error) or ", but must be" in str(error)
            if not refused or world == 0:
                raise
            if not (daring and 1 in sizes) and pytorch_takes(model.path, inputs):
                raise
