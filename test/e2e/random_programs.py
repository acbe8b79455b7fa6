"""Writes small random PyTorch programs, as source text, from a seed.

Inputs hold small whole numbers. Sums and products of those are exact in any order, so ties,
comparisons and casts fall the same way in tcc as in PyTorch. A value that went through a rounding
function is no longer `exact`, and is kept away from such steps.
"""

import math
import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

SIZES = [1, 2, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 17, 24, 32, 33, 40, 64, 130]
MOST_ELEMENTS = 20_000
LARGEST = 2000
#: The reference runs with float64 as the default type, so this widens with it.
FLOAT = "torch.get_default_dtype()"


@dataclass
class Value:
    name: str
    tensor: torch.Tensor
    exact: bool = True
    used: bool = False

    def __str__(self):
        self.used = True
        return self.name

    @property
    def shape(self):
        return list(self.tensor.shape)


class Program:
    """`lines` compute `outputs` from `inputs`. Every name starts with p and the seed."""

    def __init__(self, seed, steps=8):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.prefix = f"p{seed}_"
        self.inputs, self.lines, self.values = {}, [], []
        self.scope = {"torch": torch, "F": F}
        rank = self.random.randint(1, 4)
        shape = [MOST_ELEMENTS]
        while math.prod(shape) > MOST_ELEMENTS // 4:
            shape = self.random.choices(SIZES, k=rank)
        self.float_input(shape)
        rules = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(steps):
            recent = self.random.random() < 0.75
            self.random.choice(rules)(self.values[-1] if recent else self.pick(self.values))
        self.outputs = [v.name for v in self.values if not v.used or self.random.random() < 0.1]

    def pick(self, choices):
        return self.random.choice(list(choices))

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def new_input(self, shape, low, high, dtype, requires_grad=False):
        name = f"{self.prefix}in{len(self.inputs)}"
        tensor = torch.randint(low, high, shape, generator=self.generator).to(dtype)
        self.scope[name] = tensor.clone()
        self.inputs[name] = tensor.requires_grad_(requires_grad)
        return name

    def float_input(self, shape):
        dtype = self.pick([torch.float32] * 4 + [torch.bfloat16, torch.float16, torch.int8])
        name = self.new_input(shape, -3, 4, dtype, dtype.is_floating_point)
        return self.add(f"{name}.to({FLOAT})")

    def add(self, expression, *operands, exact=True, first=None, then=None):
        """Appends `first`, an assignment, and `then` with {} for its target, unless unwieldy."""
        name = f"{self.prefix}v{len(self.values)}"
        lines = [line for line in (first, f"{name} = {expression}") if line]
        lines += [then.format(name)] if then else []
        exec("\n".join(lines), self.scope)
        tensor = self.scope[name]
        if not 0 < tensor.numel() <= MOST_ELEMENTS or not 0 < tensor.dim() <= 5:
            return None
        if tensor.abs().max() > LARGEST:
            return None
        self.lines += lines
        self.values.append(Value(name, tensor, exact and all(v.exact for v in operands)))
        return self.values[-1]

    def partner(self, shape):
        """An earlier value or a new input, of exactly this shape."""
        fitting = [v for v in self.values if v.tensor.numel() == math.prod(shape)]
        if not fitting or self.random.random() < 0.25:
            return self.float_input(shape)
        other = self.pick(fitting)
        return other if other.shape == shape else self.add(f"{other}.reshape({shape})", other)

    def broadcastable(self, x):
        return self.partner([size if self.random.random() < 0.7 else 1 for size in x.shape])

    def small(self, x):
        """Text for `x` scaled to at most 2, where smooth functions are well conditioned."""
        return f"({x} * {2.0 ** -math.ceil(math.log2(max(x.tensor.abs().max() / 2, 1)))})"

    def some_slices(self, x):
        def one(size):
            start = self.random.randrange((size + 1) // 2)
            stop = self.random.randint(max(start + 1, size // 2), size)
            return f"{start}:{stop}:{self.pick([1, 1, 2, 3])}"

        return ", ".join(one(size) if self.random.random() < 0.5 else ":" for size in x.shape)

    def step_reshape(self, x):
        left, shape = x.tensor.numel(), []
        for _ in range(self.random.randrange(4)):
            shape.append(self.pick(d for d in range(1, 65) if left % d == 0))
            left //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), left)
        self.add(f"{x}.reshape({shape})", x)

    def step_permute(self, x):
        self.add(f"{x}.permute({self.random.sample(range(len(x.shape)), len(x.shape))})", x)

    def step_slice(self, x):
        self.add(f"{x}[{self.some_slices(x)}]", x)

    def step_rearrange(self, x):
        axis = self.axis(x)
        forms = [f"flip({axis})", f"roll({self.random.randint(-5, 5)}, {axis})"]
        self.add(f"{x}.{self.pick(forms)}", x)

    def step_expand(self, x):
        shape, axis = x.shape, self.random.randint(0, len(x.shape))
        shape.insert(axis, self.pick([2, 3, 4, 16]))
        self.add(f"{x}.unsqueeze({axis}).expand({shape})", x)

    def step_pad(self, x):
        amounts = []
        for size in x.shape[::-1][:2]:
            amounts += self.random.choices([0, 1, 2, 4, -1 if size > 2 else 3], k=2)
        self.add(f"F.pad({x}, {amounts}, value={self.pick([0.0, 2.0])})", x)

    def step_cat(self, x):
        axis, parts = self.axis(x), [x]
        for _ in range(self.random.randint(1, 2)):
            shape = x.shape
            shape[axis] = self.pick([shape[axis], shape[axis], 1, min(4, shape[axis])])
            parts.insert(self.random.randint(0, len(parts)), self.partner(shape))
        self.add(f"torch.cat([{', '.join(map(str, parts))}], {axis})", *parts)

    def step_arithmetic(self, x):
        y = self.broadcastable(x)
        self.add(f"{x} {self.pick('+-*')} {y}", x, y)

    def step_choose(self, x):
        y = self.broadcastable(x)
        forms = ["torch.maximum({0}, {1})", "torch.where({0} > {1}, {0}, -{1})", "{0}.relu() + {1}"]
        if x.exact and y.exact:
            self.add(self.pick(forms).format(x, y))

    def step_cast(self, x):
        through = self.pick(["bfloat16", "half", "int", "long", "bool", "short"])
        if x.exact:
            self.add(f"{x}.detach().{through}().to({FLOAT}) + {x}")

    def step_smooth(self, x):
        axis = self.axis(x)
        forms = [
            "{}.sin()",
            "{}.sigmoid()",
            f"{{}}.softmax({axis})",
            f"{{}}.log_softmax({axis})",
            f"F.layer_norm({{}}, {x.shape[axis:]}, eps=1.0)",
        ]
        self.add(self.pick(forms).format(self.small(x)) + f" + {x}", exact=False)

    def reduction(self, x, keep):
        axes = sorted({self.axis(x) for _ in range(self.random.randint(1, 2))})
        kind = self.pick(["sum", "sum", "amax", "amin"]) if x.exact else "sum"
        return f"{x}.{kind}({axes}, keepdim={keep or len(axes) == len(x.shape)})"

    def step_reduce(self, x):
        self.add(self.reduction(x, self.random.random() < 0.5), x)

    def step_reduce_and_broadcast(self, x):
        y = self.partner(x.shape)
        self.add(f"{y} - {self.reduction(x, True)}", x, y)

    def step_position(self, x):
        if x.exact:
            self.add(f"{x} + {x}.{self.pick(['argmax', 'argmin'])}({self.axis(x)}, keepdim=True)")

    def step_scan(self, x):
        self.add(f"{x}.cumsum({self.axis(x)})", x)

    def step_gather(self, x):
        axis, shape = self.axis(x), x.shape
        size, shape[axis] = shape[axis], self.pick(SIZES[:12])
        if self.random.random() < 0.5:
            self.add(f"{x}.gather({axis}, {self.new_input(shape, 0, size, torch.int64)})", x)
        else:
            indices = self.new_input([shape[axis]], 0, size, torch.int64)
            self.add(f"{x}.index_select({axis}, {indices})", x)

    def step_scatter(self, x):
        axis, shape = self.axis(x), x.shape
        size, shape[axis] = shape[axis], self.pick([shape[axis], 1, min(3, shape[axis])])
        indices, y = self.new_input([shape[axis]], 0, size, torch.int64), self.partner(shape)
        self.add(f"{x}.index_add({axis}, {indices}, {y})", x, y)

    def step_matmul(self, x):
        batch = [size if self.random.random() < 0.7 else 1 for size in x.shape[:-2]]
        rows = x.shape[-2] if len(x.shape) > 1 and self.random.random() < 0.5 else 4
        if math.prod([*batch, rows, x.shape[-1]]) <= MOST_ELEMENTS:
            y = self.partner([*batch[self.random.randint(0, len(batch)) :], rows, x.shape[-1]])
            self.add(f"{x} @ {y}.mT", x, y)

    def step_write_slice(self, x):
        slices = self.some_slices(x)
        y = self.partner(list(eval(f"{x.name}[{slices}]", self.scope).shape))
        self.add(f"{x}.clone()", x, y, then=f"{{}}[{slices}] {self.pick(['=', '+='])} {y}")

    def some_view(self, shape):
        """Text that makes a view, without overlap, of a tensor of this shape."""
        text, probe = "", torch.empty(shape)
        for _ in range(self.random.randint(1, 3)):
            x = Value("", probe)
            first, second = self.axis(x), self.axis(x)
            forms = [f".transpose({first}, {second})", f"[{self.some_slices(x)}]"]
            forms += [f".unsqueeze({first})", f".narrow({first}, -1, 1)"]
            if probe.dim() > 1:
                forms += [f".select({first}, 0)", ".diagonal(0, 0, -1)"]
            if probe.is_contiguous():
                forms += [".view(-1)", f".view(-1, {x.shape[first]})"]
            form = self.pick(forms)
            text, probe = text + form, eval(f"probe{form}")
        return text, list(probe.shape)

    def step_write_views(self, x):
        """One view is taken before a write through another, and read after it."""
        (earlier, _), (target, shape) = self.some_view(x.shape), self.some_view(x.shape)
        y = self.partner([size if self.random.random() < 0.7 else 1 for size in shape])
        if not y:  # It has too many dimensions.
            return
        writes = [f"add_({y})", f"mul_({y})", f"copy_({y})", f"sub_({y}, alpha=2)", "neg_()"]
        writes += ["zero_()", f"masked_fill_({y} > 0, 3)", "clamp_(-1, 2)"] * (x.exact and y.exact)
        base = f"{self.prefix}base{len(self.lines)}"
        copy = f"{base} = {x}.clone(memory_format=torch.contiguous_format)"
        write = f"{base}{target}.{self.pick(writes)}"
        if self.add(f"{base}{earlier}", x, y, first=copy, then=write):
            self.add(f"{base} + 1", x, y)

    def step_promote(self, x):
        kinds = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
        kinds += [torch.bfloat16, torch.float16]
        # Reading them through a cast keeps the float64 reference from widening them.
        a, b = (
            f"{self.new_input(shape, 0, 4, torch.int8)}.to({self.pick(choices)})"
            for shape, choices in ((x.shape, kinds[1:]), (self.pick([[], x.shape[-1:]]), kinds))
        )
        forms = [f"{a} - {b} * 100", f"({a} - 2) // ({b} + 1)", f"({a} - 2) % ({b} + 1)"]
        forms += [f"torch.where({a} > 1, {a}, {b})", f"({a} * {b}).sum(-1, keepdim=True)"]
        self.add(f"({x}{self.pick(['', '.double()'])} * ({self.pick(forms)})).to({FLOAT})", x)

    def step_update_input(self, x):
        state = self.new_input(x.shape, -3, 4, torch.float32)
        update = f"{state}.copy_({state}.flip({self.axis(x)}) + {x}.detach())"
        self.add(f"{x} * {state}.clone()", x, then=update)


def combine(programs):
    """One function that runs all the programs, its inputs, and its source."""
    inputs = {name: tensor for p in programs for name, tensor in p.inputs.items()}
    body = [line for p in programs for line in p.lines]
    body.append(f"return {', '.join(name for p in programs for name in p.outputs)},")
    source = "\n    ".join([f"def forward({', '.join(inputs)}):", *body])
    scope = {"torch": torch, "F": F}
    exec(source, scope)
    return scope["forward"], inputs, source
