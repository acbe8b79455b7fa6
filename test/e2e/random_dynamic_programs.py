"""Random programs over dynamic sizes.

A program is run at several choices of its three sizes, its *worlds*, while it is written. A line
that fails in one of them is left out. As in random_programs.py the inputs hold small whole numbers,
so every value is exact until the last line of a chain, which may round.
"""

import math
import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from random_programs import FLOAT, LARGEST, MOST_ELEMENTS
from torch.export import Dim

#: The first is the example. No two sizes agree in all of them.
WORLDS = [(5, 7, 11), (9, 33, 4), (1, 6, 5), (4, 1, 1)]
DYNAMIC = list(zip(*WORLDS, strict=True))


def fixed(size):
    return (size,) * len(WORLDS)


@dataclass
class Value:
    name: str
    #: For each dimension, its size in each world.
    shape: list
    used: bool = False

    def __str__(self):
        self.used = True
        return self.name


class DynamicProgram:
    """Only a `daring` program has steps that export traces for some sizes alone, as in x[-2:]."""

    def __init__(self, seed, daring, steps=10):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.prefix = f"p{seed}_"
        self.scopes = [{"torch": torch, "F": F} for _ in WORLDS]
        self.worlds = [{} for _ in WORLDS]
        self.dynamic, self.lines, self.values, self.outputs = {}, [], [], []
        shape = self.random.sample(DYNAMIC, self.random.randint(1, 3))
        if len(shape) < 3:
            shape.insert(self.random.randint(0, len(shape)), self.some_fixed())
        self.float_input(shape)
        prefixes = ("step_", "daring_") if daring else "step_"
        rules = [getattr(self, name) for name in dir(self) if name.startswith(prefixes)]
        for _ in range(steps):
            recent = self.random.random() < 0.75
            self.pick(rules)(self.values[-1] if recent else self.pick(self.values))
        self.outputs += [v.name for v in self.values if not v.used or self.random.random() < 0.1]
        self.outputs = self.outputs or [self.values[-1].name]  # A refused step counts as a use.
        self.inputs = self.worlds[0]

    def pick(self, choices):
        return self.random.choice(list(choices))

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def some_fixed(self):
        return fixed(self.pick([2, 3, 4, 8, 16]))

    def size(self, x):
        return f"{x.name}.size({self.axis(x)})"

    def float_input(self, shape):
        name = f"{self.prefix}in{len(self.dynamic)}"
        dtype = self.pick([torch.float32] * 4 + [torch.bfloat16, torch.float16])
        self.dynamic[name] = {i: Dim.DYNAMIC for i, size in enumerate(shape) if size in DYNAMIC}
        for scope, inputs, *sizes in zip(self.scopes, self.worlds, *shape, strict=True):
            scope[name] = torch.randint(-3, 4, sizes, generator=self.generator).to(dtype)
            inputs[name] = scope[name].clone().requires_grad_()
        return self.add(f"{name}.to({FLOAT})")

    def add(self, expression, then=None, exact=True):
        """Appends an assignment, then `then` with {} for its target, unless a world refuses it."""
        name = f"{self.prefix}v{len(self.lines)}"
        lines = [f"{name} = {expression}", *([then.format(name)] if then else [])]
        try:
            for scope in self.scopes:
                exec("\n".join(lines), scope)
        except (RuntimeError, IndexError):
            return None
        tensors = [scope[name] for scope in self.scopes]
        for t in tensors:
            if t.dim() != tensors[0].dim() or not 0 < t.dim() <= 5:
                return None
            if not 0 < t.numel() <= MOST_ELEMENTS or t.abs().max() > LARGEST:
                return None
        self.lines += lines
        if not exact:
            self.outputs.append(name)
            return None
        self.values.append(Value(name, list(zip(*(t.shape for t in tensors), strict=True))))
        return self.values[-1]

    def partner(self, shape):
        """An earlier value or a new input of this shape, or None."""
        fitting = [v for v in self.values if v.shape == shape]
        possible = all(size in DYNAMIC or size == fixed(size[0]) for size in shape)
        if possible and (not fitting or self.random.random() < 0.4):
            return self.float_input(shape)
        return self.pick(fitting) if fitting else None

    def at(self, x, index):
        return f"[{':, ' * self.axis(x)}{index}]"

    def step_merge(self, x):
        axis = self.axis(x)
        self.add(self.pick([f"{x}.flatten({axis})", f"{x}.flatten(0, {axis})"]))

    def step_reshape(self, x):
        sizes = [f"{x.name}.size({i})" for i in range(len(x.shape))]
        self.random.shuffle(sizes)
        sizes[self.axis(x)] = "-1"
        self.add(f"{x}.reshape({', '.join(sizes)})")

    def step_permute(self, x):
        self.add(f"{x}.permute({self.random.sample(range(len(x.shape)), len(x.shape))})")

    def step_select(self, x):
        self.add(f"{x}{self.at(x, self.pick(['0', '-1', ':1', '-1:']))}")

    def step_flip(self, x):
        self.add(f"{x}.flip({self.axis(x)})")

    def step_expand(self, x):
        axis, sizes = self.random.randint(0, len(x.shape)), ["-1"] * len(x.shape)
        sizes.insert(axis, self.pick(["3", self.size(self.pick(self.values))]))
        self.add(f"{x}.unsqueeze({axis}).expand({', '.join(sizes)})")

    def step_pad(self, x):
        amounts = self.random.choices(["0", "1", "4", self.size(x)], k=2 * min(len(x.shape), 2))
        self.add(f"F.pad({x}, [{', '.join(amounts)}], value=2.0)")

    def step_cat(self, x):
        axis, shape = self.axis(x), list(x.shape)
        shape[axis] = self.pick([shape[axis], fixed(1), *DYNAMIC])
        if y := self.partner(shape):
            self.add(f"torch.cat([{x}, {y}], {axis})")

    def step_arithmetic(self, x):
        y = self.partner([size if self.random.random() < 0.7 else fixed(1) for size in x.shape])
        forms = ["{0} + {1}", "{0} * {1}", "torch.maximum({0}, {1})", "{0}.where({0} > {1}, -{1})"]
        if y:
            self.add(self.pick(forms).format(x, y))

    def step_number(self, x):
        a, b = self.size(x), self.size(self.pick(self.values))
        forms = [f"{a} - {b}", f"{a} // 2", f"{a} % {b}", f"torch.sym_min({a}, {b})", f"{a} / 4"]
        self.add(f"{x} + ({self.pick(forms)})")

    def step_positions(self, x):
        self.add(f"{x} * (torch.arange({x.name}.size(-1)) % 3 - 1)")

    def step_reduce(self, x):
        axes = sorted({self.axis(x) for _ in range(self.random.randint(1, 2))})
        reduced = f"{x}.{self.pick(['sum', 'sum', 'amax', 'amin'])}({axes}"
        self.add(self.pick([f"{reduced})", f"{x} - {reduced}, keepdim=True)"]))

    def step_scan(self, x):
        axis = self.axis(x)
        self.add(self.pick([f"{x}.cumsum({axis})", f"{x} + {x}.argmax({axis}, keepdim=True)"]))

    def step_smooth(self, x):
        axis = self.axis(x)
        largest = max(scope[x.name].abs().max() for scope in self.scopes)
        small = f"({x} * {2.0 ** -math.ceil(math.log2(max(largest / 2, 1)))})"
        forms = [
            f"{small}.softmax({axis})",
            f"{small}.log_softmax({axis})",
            f"{small}.mean({axis}, keepdim=True) * {self.size(x)} ** -0.5",
            f"F.layer_norm({small}, {x.name}.shape[{axis}:], eps=1.0)",
        ]
        self.add(f"{self.pick(forms)} + {x}", exact=False)

    def step_index(self, x):
        axis = self.axis(x)
        size = f"{x.name}.size({axis})"
        gathered = f"{x}.index_select({axis}, torch.arange({self.size(x)}) * 3 % {size})"
        self.add(self.pick([gathered, f"{x}.index_add({axis}, torch.arange({size}) // 2, {x})"]))

    def step_matmul(self, x):
        if y := self.partner([self.pick([self.some_fixed(), *DYNAMIC]), x.shape[-1]]):
            self.add(f"{x} @ {y}.mT")

    def step_write(self, x):
        self.add(f"{x}.clone()", then=f"{{}}{self.at(x, self.pick(['0', '-1']))} *= 2")

    def daring_slice(self, x):
        forms = ["1:", ":-1", "::2", "1::3", "-2:", ":3", "1", "-2", f":{self.size(x)}"]
        index = self.at(x, self.pick(forms))
        if self.random.random() < 0.6:
            self.add(f"{x}{index}")
        else:
            self.add(f"{x}.clone()", then=f"{{}}{index} += {x}{index}")

    daring_slice_again = daring_slice

    def daring_rearrange(self, x):
        axis = self.axis(x)
        forms = [f"roll(2, {axis})", f"chunk(2, {axis})[-1]", "reshape(-1, 2)", "squeeze()"]
        self.add(f"{x}.{self.pick(forms)}")

    def daring_write_to_reshape(self, x):
        self.add(f"{x}.clone()", then=f"{{}}.transpose(0, {self.axis(x)}).flatten().mul_(2)")
