"""Compiles a model with dynamic sizes once, and checks that one library at many sizes."""

import dataclasses

import torch
from torch.export import Dim


def all_dimensions(inputs, dim=Dim.AUTO):
    """The `dynamic_shapes` that mark every dimension of every tensor."""
    return {
        name: dict.fromkeys(range(value.dim()), dim) if torch.is_tensor(value) else None
        for name, value in inputs.items()
    }


class Library:
    """With `vouches`, it takes a size of 1 where export has recorded a bound of 2."""

    def __init__(self, model, mode="grad", flags=(), vouches=True):
        flags = [*["--min-size=1"] * vouches, *flags]
        path = model.path.with_name(f"{mode}.so")
        flags = [*model.tcc.arch_flags, *flags]
        model.tcc(model.path, "-o", path, f"--mode={mode}", *flags)
        self.model, self.mode = dataclasses.replace(model, path=path), mode
        self.flags = [f"--weights={model.path}"]

    def check(self, inputs, **options):
        return self.model.check(self.mode, inputs=inputs, flags=self.flags, **options)

    def refusal(self, inputs):
        return self.model.run_error(self.mode, inputs=inputs, flags=self.flags)
