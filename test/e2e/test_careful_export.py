"""tcc.export keeps or refuses what torch.export would lose, and checks against the live model."""

import copy
import itertools
import random
import types

import pytest
import torch
import torch.nn.functional as F
from harness import Function, Model, Net, leaf
from torch import nn
from torch.utils.checkpoint import checkpoint


@pytest.fixture
def exported(exported):
    return lambda module, **options: exported(module, {"x": torch.randn(3, 4)}, **options)


def net(function, **members):
    return Net(function, first=nn.Linear(4, 4), last=nn.Linear(4, 4), **members)


def custom(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (torch.autograd.Function,), methods).apply


straight_through = custom(lambda ctx, x: x.round(), lambda ctx, gradient: gradient)
reversed_in_place = custom(lambda ctx, x: x, lambda ctx, gradient: gradient.clone().neg_())
summed = custom(lambda ctx, a, b: a * b, lambda ctx, gradient: (gradient, gradient))


def functions(m, x):
    y = straight_through(m.first(x))
    return summed(y, reversed_in_place(m.last(y))) * x


def inference_regions(m, x):
    with torch.inference_mode():
        target = m.last(x)
    return m.first(x) - target + torch.inference_mode()(m.first)(x)


def grad_modes(m, x):
    with torch.set_grad_enabled(False):
        a = m.last(x)
        with torch.enable_grad():
            b = m.first(x)
    return a * b * b.data * m.last.bias.data


def regions_in_autocast(m, x):
    with torch.autocast("cpu", enabled=False):
        y = m.first(x)
        with torch.autocast("cpu", enabled=False), torch.no_grad():
            target = m.last(x)
        return straight_through(y) * checkpoint(m.last, y, use_reentrant=True) * target


def checkpoint_before_no_grad(m, x):
    hidden = checkpoint(m.last, m.first(x), use_reentrant=True)
    with torch.no_grad():
        scale = hidden.sum()
    return m.first(hidden * scale)


def branches(m, x):
    return torch.cond(x.sum() > 0, lambda t: m.last(t).sin(), torch.cos, [m.first(x)])


@pytest.mark.parametrize(
    "function",
    [functions, inference_regions, grad_modes, regions_in_autocast, checkpoint_before_no_grad],
)
def test_gradient_is_kept(exported, function):
    exported(net(function)).check()


def test_cond(exported):
    exported(net(branches), check=False).check("infer")


def test_parameters_and_buffers_reached_through_a_list(exported):
    def forward(m, x):
        m.held["count"].add_(1)
        return m.first(x) * m.held["biases"][0] * straight_through(m.held["biases"][1]) * m.count

    module = net(forward, count=torch.ones(()))
    module.held = {"biases": [module.first.bias, module.last.bias], "count": module.count}
    exported(module).check(widen=False)


@pytest.mark.parametrize("weights", [True, False])
def test_shared_memory_is_recorded(exported, weights):
    module = net(lambda m, x: (m.first(x) * m.alias).sum())
    module.alias = module.first.bias.data
    model = exported(module, weights=weights)
    assert "'first.bias' shares memory with 'alias'" in model.run_error("train")
    assert model.emit("prim", "grad")


def with_setting(function, change):
    def make():
        module = net(function)
        change(module)
        return module

    return make


def plain(m, x):
    return m.last(m.first(x))


def hook_in_forward(m, x):
    y = m.first(x)
    y.register_hook(torch.neg)
    return y


def assigns_data(m, x):
    m.first.weight.data = m.first.weight.data.sign()
    return m.first(x)


def freezes(m, x):
    y = m.first.requires_grad_(False)(m.last(x))
    m.first.requires_grad_(True)
    return y


def backward_writes(m, x):
    def backward(ctx, gradient):
        m.largest.copy_(gradient.max())
        return gradient

    return custom(lambda ctx, x: x * 1, backward)(m.first(x))


def counts(m, x):
    m.steps += 1
    return m.first(x) * (m.steps > 1000)


def counts_within(m, x):
    m.progress.steps[0] += 1
    return m.first(x)


def counts_in_an_array(m, x):
    m.progress.array[1] += 1
    return m.first(x)


def remembers(m, x):
    y = x + m.previous if isinstance(m.previous, torch.Tensor) else x
    m.previous = x
    return m.first(y)


def keeps_first(m, x):
    m.previous = x if m.previous is None else m.previous
    return m.first(x) * m.previous


def caches_a_weight(m, x):
    if m.previous is None:
        m.previous = m.last.bias.detach() * 2
    return m.first(x) * m.previous


def starts_once(m, x):
    scale, m.steps = 1 if m.steps else 2, 1
    return m.first(x) * scale


CALLS = 0


def counts_globally(m, x):
    global CALLS
    CALLS += 1
    return m.first(x) * (CALLS > 1000)


def stateful(function):
    progress = types.SimpleNamespace(steps=[0], array=torch.zeros(2).numpy())
    return lambda: net(function, steps=0, previous=None, progress=progress, largest=torch.ones(()))


@torch.library.custom_op("test::counted", mutates_args={"count"})
def counted(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    return x * count.add_(1)


counted.register_fake(lambda x, count: torch.empty_like(x))

REFUSED = {
    "custom op": (stateful(lambda m, x: counted(x, m.largest)), "test::counted writes"),
    "parameter hook": (with_setting(plain, lambda m: m.last.bias.register_hook(abs)), "hook"),
    "accumulation hook": (
        with_setting(plain, lambda m: m.last.bias.register_post_accumulate_grad_hook(print)),
        "'last.bias' has a backward hook",
    ),
    "module hook": (
        with_setting(plain, lambda m: m.last.register_full_backward_pre_hook(print)),
        "'last' has a backward hook",
    ),
    "tensor hook": (stateful(hook_in_forward), r"careful_export.py:\d+: .*hook"),
    "data": (stateful(assigns_data), "assigns to .data"),
    "requires_grad": (stateful(freezes), "requires_grad of 'first.weight'"),
    "backward writes": (stateful(backward_writes), "backward of Custom writes"),
    "unregistered": (
        lambda: net(lambda m, x: m.extra[0](x), extra=[nn.Linear(4, 4)]),
        r"'extra\[0\].weight' takes a gradient.*ModuleList",
    ),
    "counter": (stateful(counts), r"Python state \('steps'\)"),
    "nested counter": (stateful(counts_within), r"Python state \('progress.steps\[0\]'\)"),
    "array": (stateful(counts_in_an_array), r"Python state \('progress.array'\)"),
    "global counter": (stateful(counts_globally), r"Python state \('CALLS'\)"),
    "recurrent": (stateful(remembers), r"Python state \('previous'\)"),
    "first input": (stateful(keeps_first), r"Python state \('previous'\)"),
    "cached weight": (stateful(caches_a_weight), r"Python state \('previous'\)"),
    "flag": (stateful(starts_once), r"Python state \('steps'\)"),
    "random": (stateful(lambda m, x: m.first(x) * random.random()), "`random`"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_no_file_can_keep_is_refused(package, tmp_path, name):
    make, words = REFUSED[name]
    module = make()
    attributes = dict(vars(module))
    with pytest.raises(package.Error, match=words):
        package.export(module, torch.randn(3, 4), tmp_path / "model.pt2", check=False)
    assert not list(tmp_path.iterdir())
    assert vars(module).keys() == attributes.keys()
    assert all(vars(module)[key] == value for key, value in attributes.items())
    assert CALLS == 0


def test_hooks_do_not_matter_without_gradients(exported):
    module = net(plain).requires_grad_(False)
    module.last.register_full_backward_hook(print)
    exported(module).check("infer")


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_state_that_is_only_overwritten_needs_no_values(package, tmp_path):
    def forward(m, x):
        m.seen = m.recurrent(m.first(x))[0]
        return x * 2

    with torch.device("meta"):
        module = Net(forward, first=nn.utils.weight_norm(nn.Linear(4, 4)), recurrent=nn.GRU(4, 4))
    assert package.export(module, torch.randn(3, 4), tmp_path / "model.pt2").exists()
    assert not hasattr(module, "seen")


def test_cache_is_no_state(exported):
    def forward(m, x):
        if m.length < len(x):
            m.length, m.table = len(x), torch.arange(len(x)).cos()[:, None]
        return m.first(x) * m.table

    module = net(forward, length=0, table=None)
    model = exported(module)
    assert module.table is None
    model.check(widen=False)


def test_plain_tensor_that_is_updated_in_place(exported):
    def forward(m, x):
        m.total += x.sum()
        return m.first(x) * m.total

    module = net(forward)
    module.total = torch.ones(())
    model = exported(module)
    assert module.total == 1
    results = model.run(flags=["--steps=2"])
    module(**model.inputs)
    torch.testing.assert_close(results["output.0"], module(**model.inputs))


def test_buffer_that_is_assigned(exported):
    def forward(m, x):
        y = m.first(x) * m.mean
        m.mean = m.mean * 0.9 + y.detach().mean(0)
        return y

    exported(net(forward, mean=torch.ones(4))).check()
    exported(Net(lambda m, x: m.inner(x), inner=net(forward, mean=torch.ones(4)))).check()


def hook_on_grad_fn(m, x):
    y = m.first(x)
    y.grad_fn.register_prehook(lambda gradients: (-gradients[0],))
    return y


def rounds_what_is_saved(m, x):
    with torch.autograd.graph.saved_tensors_hooks(torch.round, lambda saved: saved):
        return m.first(x)


def asks(m, x):
    return m.first(x) + torch.compiler.is_compiling()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: net(hook_on_grad_fn), "the gradient of 'first.weight'"),
        (lambda: net(rounds_what_is_saved), "the gradient of 'first.weight'"),
        (lambda: net(asks), "output 0"),
        (lambda: net(lambda m, x: x * next(m.steps), steps=itertools.count()), "output 0"),
    ],
    ids=["grad_fn", "saved", "branch", "iterator"],
)
def test_check_finds_what_tracing_cannot(package, exported, make, words):
    with pytest.raises(package.Mismatch, match=words):
        exported(make())
    assert exported(make(), check=False).path.exists()


def test_check_leaves_the_model_and_the_generator_as_they_were(package, tmp_path):
    def forward(m, x):
        with torch.no_grad():
            m.first.weight.mul_(0.5)
        noisy = custom(lambda ctx, t: t * 1, lambda ctx, g: g * torch.rand_like(g))
        return F.dropout(noisy(m.norm(m.first(x.mul_(2)))))

    module, x = net(forward, norm=nn.BatchNorm1d(4)), torch.randn(8, 4)
    gradient = module.first.bias.grad = torch.ones(4)
    before = copy.deepcopy((module.state_dict(), x, torch.get_rng_state()))
    package.export(module, x, tmp_path / "model.pt2")
    after = (module.state_dict(), x, torch.get_rng_state())
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert module.first.bias.grad is gradient
    assert gradient.eq(1).all()
    assert module.first.weight.grad is None


def test_model_that_fails_on_its_example_is_saved_unchecked(package, tmp_path):
    with pytest.warns(UserWarning, match="not checked"):
        package.export(nn.Embedding(3, 2), torch.tensor([7]), tmp_path / "model.pt2")
    assert (tmp_path / "model.pt2").exists()


def test_example_of_views(package, tcc, tmp_path):
    module, x = Function(lambda a, b: a.add_(1) * b), leaf(4).detach()
    path = package.export(module, (x[:3], x[1:]), tmp_path / "model.pt2")
    Model(tcc, path, module, {"a": torch.randn(3), "b": torch.randn(3)}).check()


def test_a_branch_that_only_raises_becomes_an_assertion(exported):
    def checked(m, x):
        if x.dim() == 2 and x.max() >= 100:
            raise ValueError(f"{x.shape} is too large")
        if not x.isfinite().all():
            raise ValueError
        return m.first(x)

    model = exported(net(checked))
    model.check()
    for value in 100, -torch.inf:
        assert "assert" in model.run_error(inputs={"x": torch.full((3, 4), float(value))})
    with pytest.raises(Exception, match="data-dependent"):
        exported(net(lambda m, x: m.first(x) if x.max() > 0 else x))
