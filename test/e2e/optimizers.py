"""Optimizers as their users write them, and a way to train with one on both sides."""

import copy
import math
from math import sqrt

import torch
from against_eager import on_device
from comparison import coarsest_type, faults
from harness import Model
from reference import Results, default_dtype
from torch import nn
from torch.utils._pytree import tree_flatten_with_path


class Regression(nn.Module):
    def __init__(self, width=12):
        super().__init__()
        self.hidden, self.head = nn.Linear(6, width), nn.Linear(width, 5)

    def forward(self, x):
        return (self.head(self.hidden(x).tanh()) - x[:, :5]).square().mean()


class Pair:
    """A model that is compiled with a traced or a built-in optimizer, and its twin in PyTorch."""

    def __init__(self, package, tcc, folder, make, flags=(), module=None, traced=True):
        self.package, self.make, self.start = package, make, module or Regression()
        self.dtype = coarsest_type(self.start.parameters())
        self.x = torch.randn(16, 6).to(self.dtype)
        folder.mkdir()
        optimizer = make(self.start) if traced else None
        path = package.export(self.start, self.x, folder / "model.pt2", optimizer=optimizer)
        self.file, self.flags = Model(tcc, path, self.start, {"x": self.x}), flags
        self.library = None

    def load(self):
        if not self.library:
            self.library, tcc = self.file.path.with_suffix(".so"), self.file.tcc
            tcc(self.file.path, "-o", self.library, "--mode=train", *tcc.arch_flags, *self.flags)
        return self.package.load(self.library)

    def twin(self, dtype=None):
        module = copy.deepcopy(self.start).to(dtype)
        with default_dtype(dtype):
            return module, self.make(module)

    def step(self, module, optimizer, count=1):
        dtype = coarsest_type(module.parameters())
        for _ in range(count):
            optimizer.zero_grad()
            module(self.x.to(dtype)).backward()
            with default_dtype(torch.float64 if dtype == torch.float64 else None):
                optimizer.step()

    def step_compiled(self, compiled, count=1):
        return [compiled(on_device(self.x)).item() for _ in range(count)]

    def assert_agree(self, compiled, train, precision=None):
        """The weights and the optimizer's state_dict() are those that `train` leaves in PyTorch."""
        sides = []
        for dtype in (None, torch.float64):
            module, optimizer = self.twin(dtype)
            train(module, optimizer)
            sides.append(leaves_of(module.state_dict(), optimizer.state_dict()))
        tensors, others = leaves_of(compiled.state_dict(), compiled.optimizer_state_dict())
        assert others.keys() == sides[0][1].keys()
        for name, value in others.items():
            expected = sides[0][1][name]
            assert value == expected or math.isclose(value, expected, rel_tol=1e-5), name
        eager, precise = (Results(side[0]) for side in sides)
        assert faults(tensors, eager, precise, precision or self.dtype) == []

    def assert_follows(self, steps=7, precision=None):
        self.step_compiled(compiled := self.load(), steps)
        self.assert_agree(compiled, lambda *twin: self.step(*twin, steps), precision)


def leaves_of(*trees):
    """The tensors, and the other values."""
    leaves = {str(path): leaf for path, leaf in tree_flatten_with_path(list(map(dict, trees)))[0]}
    tensors = {name: t.detach().cpu() for name, t in leaves.items() if torch.is_tensor(t)}
    return tensors, {name: leaf for name, leaf in leaves.items() if name not in tensors}


def optimizer_from(update, **defaults):
    """The class whose step calls `update(p, state, group)` for each parameter."""

    class Custom(torch.optim.Optimizer):
        def __init__(self, model):
            super().__init__(model.parameters(), {"lr": 0.02} | defaults)

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    if p.grad is not None:
                        update(p, self.state[p], group)

    return Custom


def lion(p, state, group):
    if not state:
        state["exp_avg"] = torch.zeros_like(p)
    (beta1, beta2), average = group["betas"], state["exp_avg"]
    p.data.mul_(1 - group["lr"] * group["weight_decay"])
    p.add_(average.mul(beta1).add_(p.grad, alpha=1 - beta1).sign_(), alpha=-group["lr"])
    average.lerp_(p.grad, 1 - beta2)


def lamb(p, state, group):
    """It counts in an int, and branches on the values of tensors."""
    if len(state) == 0:
        state.update(step=0, m=torch.zeros_like(p.data), v=torch.zeros(p.shape, dtype=p.dtype))
    state["step"] += 1
    state["m"].mul_(0.9).add_(p.grad.data, alpha=0.1)
    state["v"].mul_(0.99).addcmul_(p.grad, p.grad, value=0.01)
    correction = sqrt(1 - 0.99 ** state["step"]) / (1 - math.pow(0.9, float(state["step"])))
    update = correction * state["m"] / (state["v"].sqrt() + group["eps"])
    if group["weight_decay"] != 0:
        update.add_(p, alpha=group["weight_decay"])
    weight_norm, update_norm = p.norm().item(), update.norm()
    trust = 1 if weight_norm < 0.7 or update_norm == 0 else min(weight_norm / update_norm.item(), 2)
    p.data = p.data - group["lr"] * trust * update


def delayed(p, state, group):
    """Its state grows for three steps, and it writes through views."""
    history = state["history"] = [*state.get("history", [])[-2:], p.grad.clone()]
    state["count"] = state.get("count", torch.zeros(1)) + 1
    if int(state["count"].item()) % group["period"] == 0:
        p.view(-1)[::2].mul_(0.9)
    torch._foreach_add_([p], [sum(history) / len(history)], alpha=-group["lr"])


class Lookahead(torch.optim.Optimizer):
    """It has state from the start, a count in its groups, and a moving average of the weights."""

    def __init__(self, model):
        super().__init__(model.parameters(), {"lr": 0.1, "k": 3, "steps": 0})
        for p in model.parameters():
            self.state[p]["slow"] = p.detach().clone()

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["steps"] += 1
            for depth, p in enumerate(group["params"]):
                p -= group["lr"] * 0.8**depth * p.grad
                if group["steps"] % group["k"] == 0:
                    p.copy_(self.state[p]["slow"].lerp_(p, 0.5))


class Normalized(torch.optim.SGD):
    """It uses the norm of all gradients, and the first group's option for all groups."""

    def __init__(self, model):
        groups = [{"params": layer.parameters(), "most": 0.6} for layer in model.children()]
        super().__init__(groups, lr=0.1, momentum=0.5)

    def step(self):
        parameters = [p for group in self.param_groups for p in group["params"]]
        norm = nn.utils.clip_grad_norm_(parameters, self.param_groups[0]["most"]).item()
        if norm > 0.8:
            for p in parameters:
                p.grad /= 1 + norm
        super().step()


Lion = optimizer_from(lion, betas=(0.9, 0.99), weight_decay=0.1)
Lamb = optimizer_from(lamb, eps=1e-3, weight_decay=0.1)
Delayed = optimizer_from(delayed, period=3)
