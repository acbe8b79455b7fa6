"""Models that take derivatives in forward, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from harness import Net, leaf
from torch import func, nn
from torch.autograd import forward_ad
from torch.export import Dim
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

DOUBLE = torch.float64
slow = pytest.mark.slow


def mlp(outputs=1):
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, outputs))


def net(function, **members):
    return Net(function, scalar=mlp(), vector=mlp(2), **members).double()


def points(count=4):
    return torch.randn(count, 3, dtype=DOUBLE)


def slope(function, x, create_graph=True):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x, create_graph=create_graph)[0]


@pytest.fixture
def exported(exported):
    def export_model(module, x=None, **options):
        return exported(module, {"x": points() if x is None else x}, **options)

    return export_model


def forces(m, x):
    def energy(x):
        return m.scalar(x[1:] - x[:-1]).exp() * x[1:].norm(dim=-1, keepdim=True)

    return slope(energy, x)


def heat_equation(m, x):
    x.requires_grad_()
    [first] = torch.autograd.grad(m.scalar(x), x, torch.ones_like(x[:, :1]), create_graph=True)
    [second] = torch.autograd.grad(first[:, 1].sum(), x, create_graph=True)
    x.requires_grad_(False)
    return (first[:, 0] - 0.1 * second[:, 1]).square().mean()


def laplacian(m, x):
    hessians = func.vmap(func.hessian(lambda point: m.scalar(point)[0]))(x)
    return hessians.diagonal(dim1=1, dim2=2).sum(1)


def jacobians(m, x):
    return func.vmap(func.jacrev(m.vector))(x)


def vectorized(m, x):
    def function(x, unused):
        return m.vector(x).sum(0)

    return torch.autograd.functional.jacobian(function, (x, -x), create_graph=True, vectorize=True)


def directional(m, x):
    return func.jvp(m.vector, (x,), (x.cos(),))


def per_sample_gradients(m, x):
    def loss(weights, point):
        return func.functional_call(m.vector, weights, point).square().sum()

    return func.vmap(func.grad(loss), (None, 0))(dict(m.vector.named_parameters()), x)["0.weight"]


def inner_step(m, x):
    weights = dict(m.scalar.named_parameters())
    gradients = torch.autograd.grad(m.scalar(x).mean(), list(weights.values()), create_graph=True)
    stepped = {name: w - 0.5 * g for (name, w), g in zip(weights.items(), gradients, strict=True)}
    return func.functional_call(m.scalar, stepped, x)


def dual_numbers(m, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(m.vector(forward_ad.make_dual(x, x.sin()))).tangent


def without_a_graph(m, x):
    return slope(m.scalar, x, create_graph=False)[:, :2] * m.vector(x)


def stopped_gradients(m, x):
    def energy(x):
        with torch.no_grad():
            scale = m.vector(x)
        cut = m.scalar(x).exp()
        cut.detach_()
        y = m.scalar(x).tanh()
        return y * scale.add_(y) * cut * y.detach() * y.data

    with torch.no_grad():
        target = func.grad(lambda x: m.vector(x).sum())(x)
    return slope(energy, x) * target


def checkpointed(m, x):
    return slope(lambda x: checkpoint(m.scalar, x.sin(), use_reentrant=False), x)


@pytest.mark.parametrize(
    "function",
    [
        *(forces, heat_equation, laplacian, jacobians, directional, per_sample_gradients),
        *(inner_step, dual_numbers, without_a_graph, stopped_gradients, checkpointed),
    ],
)
def test_values_and_gradients(exported, function):
    exported(net(function)).check()


@pytest.mark.parametrize(
    "function",
    [
        forces,
        jacobians,
        pytest.param(vectorized, marks=slow),
        *(pytest.param(f, marks=slow) for f in (heat_equation, laplacian, directional)),
        pytest.param(per_sample_gradients, marks=slow),
    ],
)
def test_dynamic_sizes(exported, function):
    model = exported(net(function), dynamic_shapes={"x": {0: Dim.DYNAMIC}})
    for count in (3 if function is forces else 1, 7):
        model.check(inputs={"x": points(count)})


def test_a_gradient_penalty_reaches_the_input(exported):
    def penalty(m, x):
        mixed = 0.3 * x + 0.7 * x.flip(0)
        [gradient] = torch.autograd.grad(m.critic(mixed).sum(), mixed, create_graph=True)
        return (gradient.flatten(1).norm(dim=1) - 1).square().mean()

    layers = nn.Conv2d(2, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.PReLU(4), nn.Conv2d(4, 1, 2)
    module = Net(penalty, critic=nn.Sequential(*layers, nn.Tanh())).double()
    exported(module, leaf(3, 2, 4, 4, dtype=DOUBLE)).check()


def test_without_a_graph_nothing_takes_a_gradient(exported):
    model = exported(net(lambda m, x: slope(m.scalar, x, create_graph=False)))
    torch.testing.assert_close(model.run()["output.0"], model.module(**model.inputs))
    assert "there is nothing to differentiate" in model.run_error("grad")


def test_a_zero_tangent_times_infinity_is_zero(exported):
    def masked(m, x):
        return func.jvp(lambda x: ((x + m.mask) * m.unit).exp(), (x,), (x,))[1]

    mask = torch.tensor([0, -torch.inf, 0])
    model = exported(Net(masked, unit=torch.ones(3), mask=mask).double())
    assert model.check()["output.0"].isfinite().all()


class Skewed(torch.autograd.Function):
    """Its backward is not the derivative of its forward, and reads the result."""

    @staticmethod
    def forward(ctx, x, factor):
        y, ctx.factor = x.sin(), factor
        ctx.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(ctx, gradient):
        x, y = ctx.saved_tensors
        return ctx.factor * gradient * x * y, None


class Reversed(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def with_functions(m, x):
    def energy(x):
        hidden = m.vector(x)
        with torch.no_grad():
            fixed = Skewed.apply(hidden, 2)
        return Skewed.apply(hidden, 3) * Reversed.apply(hidden).exp() * hidden * fixed

    return slope(energy, x), energy(x), Skewed.apply(m.scalar(x), 5)


def with_a_function_in_vmap(m, x):
    return func.vmap(func.grad(lambda point: Reversed.apply(m.vector(point)).exp().sum()))(x)


@pytest.mark.parametrize("function", [with_functions, with_a_function_in_vmap])
def test_a_function_keeps_its_backward_in_both_derivatives(exported, function):
    exported(net(function)).check()


def test_attention_has_the_second_derivative_that_pytorchs_kernel_lacks(exported):
    def energy(x):
        x = x[None, None]
        return F.scaled_dot_product_attention(x, x.sin(), x * x).square()

    model = exported(net(lambda m, x: slope(lambda x: energy(m.vector(x)), x)))
    with sdpa_kernel(SDPBackend.MATH):
        model.check()


def test_an_operator_of_tccs_own_follows_the_grad_mode(exported):
    def function(m, x):
        scores = slope(m.scalar, x).log_softmax(1)[:, None]
        with torch.no_grad():
            fixed = F.ctc_loss(scores, m.text, m.lengths[:1], m.lengths[1:])
        return fixed * F.ctc_loss(scores, m.text, m.lengths[:1], m.lengths[1:])

    exported(net(function, text=torch.tensor([[1, 2]]), lengths=torch.tensor([4, 2]))).check()


def joined(*functions):
    return lambda x: torch.cat([function(x).flatten() for function in functions])


ROWS = torch.tensor([2, 0, 2, 1])
FAMILIES = {
    "distances": joined(
        lambda x: torch.cdist(x, x * x + 1),
        lambda x: torch.cdist(x, torch.stack([x + 1, x.sin() - 1]), 3),
        lambda x: torch.cdist(x, x),
        torch.pdist,
        lambda x: x.diagonal(1),
    ),
    "activations": joined(F.silu, F.gelu, F.mish, F.softplus, F.elu, F.leaky_relu, F.logsigmoid),
    "reductions": joined(
        *(torch.std, F.normalize, lambda x: x.amax(0), lambda x: x.logsumexp(0)),
        *(lambda x: x.softmax(0), lambda x: x.prod(0), lambda x: x.cumsum(0)),
        *(lambda x: F.layer_norm(x, (3,)), lambda x: F.cross_entropy(x, ROWS)),
    ),
    "indexing": joined(
        *(lambda x: x[ROWS], lambda x: x.gather(0, ROWS[None, :3]), lambda x: x[1:, ::2]),
        *(lambda x: torch.zeros_like(x).index_add(0, ROWS, x), lambda x: x.repeat(2, 1)),
        *(lambda x: F.pad(x, (1, 1)), lambda x: torch.einsum("ij,kj,kl->il", x, x, x)),
    ),
}
WAYS = {
    "reverse": slope,
    "forward": lambda f, x: func.jvp(f, (x,), (x.cos(),))[1],
    "batched": lambda f, x: func.vmap(func.grad(lambda x: f(x).sum()))(torch.stack([x, 2 * x])),
}


@pytest.mark.parametrize(
    ("family", "way"),
    [
        ("distances", "reverse"),
        *(pytest.param(f, w, marks=slow) for f in FAMILIES if f != "distances" for w in WAYS),
    ],
)
def test_operators(exported, family, way):
    def function(m, x):
        return WAYS[way](lambda x: FAMILIES[family](x * m.weight).sin(), x)

    exported(Net(function, weight=nn.Parameter(points(1)))).check()


def test_training_follows_pytorch(exported):
    model = exported(net(heat_equation))
    results = model.run("train", flags=["--optimizer=sgd", "--lr=0.5", "--steps=3"])
    optimizer = torch.optim.SGD(model.module.parameters(), 0.5)
    for _ in range(3):
        optimizer.zero_grad()
        model.module(model.inputs["x"].clone()).backward(inputs=list(model.module.parameters()))
        optimizer.step()
    for name in ("scalar.0.weight", "scalar.0.bias", "scalar.2.weight"):
        torch.testing.assert_close(results[f"state.{name}"], model.module.get_parameter(name))


@slow
def test_verify_reports_a_mismatch_around_a_transform(package):
    module = net(lambda m, x: jacobians(m, x) * torch.rand(3, dtype=DOUBLE))
    with pytest.raises(package.Mismatch, match="part at rand"):
        package.verify(module, points())


class Once(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return 2 * gradient


def once(m, x):
    return slope(lambda x: m.scalar(Once.apply(x)), x)


def branching(m, x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (slope(m.scalar, x),))


@pytest.mark.parametrize(
    ("function", "message"),
    [(once, "once_differentiable.*create_graph=False"), (branching, "cond .* use torch.where")],
)
def test_refusals_name_the_line_and_a_remedy(package, exported, function, message):
    with pytest.raises(package.Error, match=rf"test_derivatives.py:\d+: this line .*{message}"):
        exported(net(function))
    assert not torch._C._are_functorch_transforms_active()
    assert torch.is_grad_enabled()


def test_a_plain_file_does_not_show_create_graph(export):
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(3))

        def forward(self, x):
            return torch.autograd.grad((x * self.weight).sin().sum(), x, create_graph=True)[0]

    model = export(Plain(), {"x": leaf(4, 3)})
    message = model.run_error("grad")
    assert "calls torch.autograd.grad" in message
    assert "save the model with tcc.export" in message
    model.check(flags=[message.split()[-1]])


def test_a_plain_file_with_vmap_names_the_remedy(export):
    model = export(lambda x: torch.vmap(torch.sum)(x), {"x": torch.randn(4, 3)})
    assert "save the model with tcc.export" in model.run_error()
