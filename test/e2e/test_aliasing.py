"""In-place ops, views, grad-off regions and autocast, against eager PyTorch."""

import random

import pytest
import torch
import torch.nn.functional as F
from harness import leaf
from torch import nn

VIEWS = {
    "slice": lambda t: t[1:, ::2],
    "select": lambda t: t[:, -2],
    "transpose": lambda t: t.t()[1:3].mT,
    "reshape": lambda t: t.view(2, 12)[1].unflatten(0, (3, 4))[:, 1:],
    "permute": lambda t: t.view(2, 3, 4).permute(2, 0, 1)[1:, :, 0],
    "movedim": lambda t: t.view(2, 3, 4).movedim(0, -1)[2],
    "expand": lambda t: t[2].expand(3, 6)[1, 2:],
    "narrow": lambda t: t.narrow(1, -4, 3)[None].squeeze(),
    "diagonal": lambda t: t.diagonal(1),
    "low_diagonal": lambda t: t.view(2, 4, 3).diagonal(-2, 1, 2),
    # The windows cover the rows, since run_decompositions() zeroes what they leave out.
    "unfold": lambda t: t.unfold(1, 2, 2)[1:, 1],
    "as_strided": lambda t: t.as_strided((2, 3), (1, 7), 2),
    "empty": lambda t: t[3:1],
}

# PyTorch allows a write to one of several views only if it records no gradient.
PARTS = {
    "split": lambda t: t.split([1, 2, 3], 1)[1],
    "chunk": lambda t: t.chunk(3)[-1],
    "tensor_split": lambda t: t.tensor_split(4, 1)[2],
    "unbind": lambda t: t.unbind(1)[4],
    "hsplit": lambda t: t.hsplit([1, 4])[1],
}

# Whether each of these aliases its argument depends on strides, types or flags.
MAYBE_VIEWS = {
    "reshape_dense": lambda t: t.reshape(-1),
    "reshape_transposed": lambda t: t.t().reshape(-1),
    "reshape_within_rows": lambda t: t[:, :4].reshape(4, 2, 2),
    "reshape_across_rows": lambda t: t[:, :4].reshape(8, 2),
    "reshape_even_steps": lambda t: t[:, ::2].reshape(-1),
    "ravel_even_steps": lambda t: t[:, ::2].ravel(),
    "flatten": lambda t: t.view(2, 2, 6)[:, :, :3].flatten(0, 1),
    "contiguous_dense": lambda t: t[1:].contiguous(),
    "contiguous_transposed": lambda t: t.t().contiguous(),
    "to_same": lambda t: t.t().to(t.dtype),
    "to_copy": lambda t: t.to(t.dtype, copy=True),
    "to_device": lambda t: t[:, 1].to("cpu"),
    "type_as": lambda t: t.type_as(t),
    "channels_last": lambda t: t.view(1, 4, 2, 3).contiguous(memory_format=torch.channels_last),
    "dropout_in_eval": lambda t: F.dropout(t[:, 1:], 0.5, training=False),
    "einsum_that_only_permutes": lambda t: torch.einsum("ij->ji", t),
    "broadcast_tensors": lambda t: torch.broadcast_tensors(t[0, 0], t)[1],
    "clone": lambda t: t.clone(),
}


@pytest.mark.parametrize(
    ("views", "decompose"),
    [(VIEWS, False), (VIEWS, True), (PARTS, False), (MAYBE_VIEWS, False)],
    ids=["views", "views_decomposed", "parts", "maybe_views"],
)
def test_writes_pass_between_a_view_and_its_base(export, views, decompose):
    def f(x, w):
        results = {}
        for name, view_of in views.items():
            base = x * 2
            view = view_of(base)
            view.add_(w)
            base.mul_(3)
            results[name], results[name + "_base"] = view, base
        return results

    make = torch.randn if views is PARTS else lambda sizes: leaf(*sizes)
    export(f, {"x": make((4, 6)), "w": make(())}, decompose=decompose).check()


def test_views_that_change_their_own_shape(export):
    def f(x):
        base = x + 1
        view = base[1:]
        view.t_().unsqueeze_(0).transpose_(0, 2).squeeze_(2)[0].neg_()
        return base, view

    export(f, {"x": leaf(3, 5)}).check()


class Turned(nn.Module):
    """Applies `change` to a parameter, a buffer or the input."""

    def __init__(self, name, change):
        super().__init__()
        self.name, self.change = name, change
        self.weight = nn.Parameter(torch.randn(3, 3), requires_grad=False)
        self.register_buffer("table", torch.randn(3, 3))

    def forward(self, x):
        self.change(x if self.name == "x" else getattr(self, self.name))
        return x * self.weight + self.table


@pytest.mark.parametrize(
    ("role", "name", "change"),
    [
        ("input", "x", lambda t: t.t_()),
        ("buffer", "table", lambda t: t.add_(1).float().unsqueeze_(0)),
        ("parameter", "weight", lambda t: t.as_strided_((3, 3), (1, 1))),
    ],
    ids=["input", "buffer", "parameter"],
)
def test_lasting_change_of_shape_is_refused(export, role, name, change):
    model = export(Turned(name, change), {"x": torch.randn(3, 3)})
    message = model.tcc("check", model.path, status=1).stderr
    assert f"changes the shape or strides of the {role} '{name}' in place" in message
    assert message.startswith(f"{__file__}:")


@pytest.mark.parametrize("name", ["x", "table"])
def test_change_of_shape_that_is_undone(export, name):
    def change(t):
        t.t_().unsqueeze_(0)[0, 1].add_(1)
        t.squeeze_(0).t_()
        t[1:].t_()  # Only the view turns.

    export(Turned(name, change), {"x": torch.randn(3, 3)}).check()


def test_as_strided_follows_the_recorded_layout(export):
    def f(x):
        column_major = x.t() * 2
        inside, outside = column_major[:, 1:], column_major[1:]
        return *(t.as_strided((3, 2), (2, 1)) for t in (inside, outside)), x.unfold(0, 3, 1)

    export(f, {"x": leaf(4, 5)}).check()


def test_as_strided_passes_no_gradient_outside_its_argument_until_a_write(export):
    def f(x):
        results = []
        for part in (lambda t: t[2:5], lambda t: t[2:4].expand(3, 2), lambda t: t[1::3]):
            bases = [x * 2 for _ in range(3)]
            views = [part(base).as_strided((2, 3), (3, 1), 1) for base in bases]
            bases[1].mul_(3)
            views[2][0].mul_(3)
            results += [view * 1 for view in views]
        return results

    export(f, {"x": leaf(8)}).check()


def test_as_strided_of_a_detached_tensor_with_a_new_history(export):
    def f(x, w):
        y = (x * 2).detach()
        y[1:4] = w
        y.as_strided((2,), (2,), 4).add_(w[:2])
        return y[2:].as_strided((3, 2), (1, 2), 1) * 1, y

    export(f, {"x": leaf(8), "w": leaf(3)}).check()


def test_as_strided_of_a_detached_slice(export):
    export(lambda x: x[1:].detach().as_strided((2,), (1,)) * x[:2], {"x": leaf(5)}).check()


def test_every_spelling_of_a_write(export):
    def f(x, n, flags):
        y = x.clone()
        y[0] = 1.5
        y[1, 1:] = x[2, :3]
        y[2].zero_()
        y[3, :2].fill_(x[0, 0])
        y[:, 3] += n[0]
        y[1:3] = x[None, :2] * 3
        y.masked_fill_(flags.clone(), -2).fill_diagonal_(7).clamp_(-5, 5)
        y[n.abs() % 4, 2] = 9.0
        y = y.clone()
        y[3].pow_(2)
        n //= 2
        n <<= 1
        flags |= x > 0
        flags[0] &= flags[1]
        return y

    inputs = {"x": leaf(4, 4), "n": torch.tensor([3, -5]), "flags": torch.rand(4, 4) > 0.8}
    export(f, inputs).check()


def test_in_place_result_keeps_the_type_of_its_target(export):
    def f(low, high, count):
        low.add_(high)
        count.copy_(high * 10)
        return low * 1

    inputs = {"low": torch.randn(7).half(), "high": torch.randn(7), "count": torch.zeros(7).int()}
    export(f, inputs).check(exact=True)


def test_out_arguments_are_written(export):
    def f(x, y):
        table = torch.zeros(3, 4, 4)
        torch.add(x, y, alpha=2, out=table[0])
        torch.matmul(x, y, out=table[1])
        torch.sum(x, 0, out=table[2, 1])
        torch.sigmoid(x, out=y)
        return table

    export(f, {"x": torch.randn(4, 4), "y": torch.randn(4, 4)}).check()


@pytest.mark.parametrize("decompose", [False, True], ids=["default", "decomposed"])
def test_inputs_swap_their_contents(export, decompose):
    def f(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return old, a[1]

    export(f, {"a": torch.randn(40, 33), "b": torch.randn(40, 33)}, decompose=decompose).check()


def test_outputs_that_are_inputs_views_and_repeats(export):
    def f(x, n):
        y = x.sin()
        return x, x.t(), y, y, y[1], n, x.detach(), x.view(3, 5)

    export(f, {"x": leaf(3, 5), "n": torch.arange(4)}).check()


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(6))
        self.register_buffer("rows", torch.randn(4, 6))
        self.register_buffer("calls", torch.tensor(0), persistent=False)

    def forward(self, x):
        before = self.rows[1] + self.weight
        self.rows[1] = x.detach()
        self.calls += 1
        return before, self.rows.sum(0) * self.weight, self.rows


@pytest.mark.parametrize("decompose", [False, True], ids=["default", "decomposed"])
def test_buffers_are_updated(export, decompose):
    export(Cache(), {"x": torch.randn(6)}, decompose=decompose).check()


def test_detach_shares_values_but_not_gradients(export):
    def f(x, w):
        a = x * 2
        a.detach()[0].add_(w)  # The numbers of `a` change, and its gradient does not.
        b = x * 3
        seen = b.detach()
        b[1].add_(w)  # `seen` changes too, and still has no gradient.
        c = (x * 4).detach()
        c[2] = w.exp()  # A detached tensor starts a history of its own.
        return a.sin(), seen * x, b, c * x

    export(f, {"x": leaf(3, 5), "w": leaf(5)}).check()


def test_no_grad_region(export):
    def f(x, w):
        y = x * 2
        with torch.no_grad():
            scale = x.abs().amax(1, keepdim=True)
            row = x[0]
            same = x.to(x.dtype)
            y[1:].mul_(w).clamp_(min=0)
        return x / scale, row * w, same * w, y.sin()

    export(f, {"x": leaf(3, 5), "w": leaf(5)}).check()


@pytest.mark.parametrize("through", ["no_grad", "detach"])
def test_unrecorded_write_keeps_the_gradient_of_values_that_were_not_finite(export, through):
    def f(x):
        y = x * 2
        with torch.set_grad_enabled(through == "detach"):
            (y.detach() if through == "detach" else y).nan_to_num_(1.0, 2.0, 3.0)
        return y * 3

    x = torch.tensor([torch.inf, -torch.inf, torch.nan, -0.0, 1.5], requires_grad=True)
    export(f, {"x": x}).check(exact=True)


class Clipped(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 4)

    def forward(self, x):
        with torch.no_grad():
            self.linear.weight.clamp_(-0.1, 0.1)
        return self.linear(x)


def test_parameter_changed_under_no_grad_keeps_its_gradient(export):
    export(Clipped(), {"x": leaf(3, 8)}).check()


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.norm = nn.Linear(16, 16), nn.Linear(16, 16), nn.LayerNorm(16)

    def forward(self, x, labels):
        h = self.norm(self.first(x).tanh() + x)
        with torch.autocast("cpu", enabled=False):
            exact = self.second(h.to(x.dtype))
        scores = torch.einsum("id,jd->ij", h, exact)
        joined = torch.cat([scores, x], 1)
        attended = F.scaled_dot_product_attention(h[None], h[None], exact[None])
        return F.cross_entropy(scores / 8, labels), exact, joined, attended, scores.softmax(-1)


class Region(nn.Module):
    def __init__(self, inner, dtype):
        super().__init__()
        self.inner, self.dtype = inner, dtype

    def forward(self, x, labels):
        with torch.autocast("cpu", self.dtype):
            return self.inner(x, labels)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_region(export, dtype):
    inputs = {"x": leaf(8, 16), "labels": torch.randint(8, (8,))}
    export(Region(Mixed(), dtype), inputs).check(precision=dtype)


def test_export_under_autocast_gets_the_same_casts(export):
    module, inputs = Mixed(), {"x": leaf(8, 16), "labels": torch.randint(8, (8,))}
    model = export(module, inputs, under=lambda: torch.autocast("cpu"))
    with torch.autocast("cpu"):
        model.check(precision=torch.bfloat16)


def test_mask_of_another_type_is_not_taken_for_autocast(export):
    def f(q, mask, labels):
        attended = F.scaled_dot_product_attention(q, q, q, mask)
        return F.cross_entropy(attended[0, 0], labels)

    q, labels = torch.randn(1, 1, 8, 8).bfloat16(), torch.randint(8, (8,))
    export(f, {"q": q, "mask": torch.randn(8, 8), "labels": labels}).check()


def random_view(rng, t):
    axis = rng.randrange(t.dim()) if t.dim() else 0
    choices = [t.detach, lambda: t.unsqueeze(axis), lambda: t.reshape(-1), t.contiguous, t.squeeze]
    if t.dim():
        start = rng.randrange(t.size(axis))
        choices += [
            lambda: t.select(axis, start),
            lambda: t.movedim(axis, 0)[start :: rng.randint(1, 2)],
            lambda: t.chunk(2, axis)[-1],
            lambda: t.transpose(axis, -1),
        ]
    if t.dim() > 1:
        choices.append(lambda: t.diagonal(0, 0, -1))
    return rng.choice(choices)()


def random_program(rng, x, w):
    """Views and writes in any order. No step's gradient needs a value that a later one changes."""
    live = [x * 2]
    for _ in range(12):
        target, step = rng.choice(live), rng.random()
        if step < 0.6:
            live.append(random_view(rng, target))
        elif step < 0.7:
            target.copy_(w)
        elif step < 0.9:
            target.mul_(0.5).add_(rng.choice(live).mean() + w)
        else:
            with torch.no_grad():
                target.sub_(w)
    return torch.cat([t.flatten() for t in live])


def runs_in_eager(seed, inputs):
    """PyTorch refuses some writes to views that one op made several of."""
    try:
        random_program(random.Random(seed), **inputs)
    except RuntimeError:
        return False
    return True


@pytest.mark.parametrize("batch", range(2))
def test_random_views_and_writes(export, batch):
    inputs = {"x": leaf(3, 4, 5), "w": leaf()}
    seeds = [seed for seed in range(10 * batch, 10 * batch + 10) if runs_in_eager(seed, inputs)]
    assert seeds

    def f(x, w):
        return [random_program(random.Random(seed), x, w) for seed in seeds]

    export(f, inputs).check()
