"""Holds the traced updates against a few steps of the optimizer itself, on random tensors."""

import math
from typing import Any

import torch
from torch import Tensor

from ..comparing import TOLERANCE, size_of, tolerance_for
from ..errors import Mismatch
from ..graphs import tensors_of
from .exploring import Exploration, eagerly
from .graph import Key, evaluate, needed_by
from .modes import Replacing, StandIn
from .passage import Owner
from .structure import Filled, Hyperparameter, Leaf
from .subject import Holder
from .updates import Update

MOST_ELEMENTS = 1 << 18
#: Of each step's gradients. RAdam changes its rule at the sixth.
SCALES = (1, 0.1, 3, 0.01, 1, 1, 0.3, 1)


def affordable(updates: list[Update]) -> dict[Owner, Update]:
    """All parameters, or else one for each of the smallest updates."""
    every = {owner: update for update in updates for owner in update.owners}
    if sum(math.prod(update.parameter.shape) for update in every.values()) <= MOST_ELEMENTS:
        return every
    chosen, total = {}, 0
    for update in sorted(updates, key=lambda each: math.prod(each.parameter.shape)):
        total += math.prod(update.parameter.shape)
        if total <= MOST_ELEMENTS:
            chosen[update.owners[0]] = update
    return chosen


def run_optimizer(
    exploration: Exploration, starts: dict[Owner, Tensor], gradients: list[dict[Owner, Tensor]]
) -> dict[Owner, Tensor]:
    subject = exploration.subject
    values = {
        owner: starts[owner].clone() if owner in starts else parameter.detach().to("meta")
        for owner, parameter in subject.parameters.items()
    }

    def concrete(holder: Holder, leaf: Leaf, _: Key) -> Any:
        if isinstance(leaf, Hyperparameter) and leaf.like.kind is Tensor:
            return torch.full(leaf.like.shape, leaf.value, dtype=leaf.like.dtype)
        if not isinstance(leaf, Filled):
            return getattr(leaf, "value", None)
        if leaf.value is None:
            return values[holder.owner].to(leaf.dtype, copy=True)
        device = values[holder.owner].device if holder.owner in values else "cpu"
        return torch.full(leaf.shape, leaf.value, dtype=leaf.dtype, device=device)

    with subject.borrowed(), eagerly(), torch.random.fork_rng(devices=[]):
        subject.install(exploration.first, concrete)
        for given in gradients:
            stand_ins = [
                StandIn(owner, p, values[owner], given[owner].clone() if owner in given else None)
                for owner, p in subject.parameters.items()
            ]
            with Replacing(stand_ins):
                subject.optimizer.step()
    return values


def run_update(
    exploration: Exploration,
    update: Update,
    owner: Owner,
    start: Tensor,
    gradients: list[dict[Owner, Tensor]],
) -> Tensor:
    values = {each: torch.zeros(each.shape, dtype=each.dtype) for each in update.state()}
    values[update.parameter] = start
    for given in gradients:
        for each in [update.gradient, *update.inputs("hyperparameter"), *update.inputs("gathered")]:
            whose, source = each.key if each.role == "gathered" else (owner, each)
            if source.role == "gradient":
                values[each] = given[whose]
            else:
                setting = exploration.hyperparameters[whose[0]][source.key]
                values[each] = torch.tensor(setting, dtype=torch.float64)
        results = evaluate(list(update.results.values()), values)
        values.update(zip(update.results, results, strict=True))
    return values[update.parameter]


def differs(update: Update, start: Tensor, traced: Tensor, eager: Tensor) -> bool:
    """A few elements may differ, since rounding can tip a sign or a comparison."""
    tolerance = tolerance_for(t for node in needed_by(update.roots()) for t in tensors_of(node))
    rounding = len(SCALES) * torch.finfo(start.dtype).eps
    allowed = max(tolerance, TOLERANCE[torch.float32]) * size_of(eager - start)
    is_close = torch.isclose(traced.double(), eager.double(), rounding, allowed, equal_nan=True)
    return bool(4 * (~is_close).sum() > start.numel())


def check_against_optimizer(exploration: Exploration, updates: list[Update]) -> None:
    chosen, generator = affordable(updates), torch.Generator().manual_seed(0)

    def random(scale: float) -> dict[Owner, Tensor]:
        forms = {owner: update.parameter for owner, update in chosen.items()}
        return {
            owner: (scale * torch.randn(form.shape, generator=generator)).to(form.dtype)
            for owner, form in forms.items()
        }

    starts, gradients = random(0.1), [random(scale) for scale in SCALES]
    has_all = len(chosen) == sum(len(update.owners) for update in updates)
    try:
        expected = run_optimizer(exploration, starts, gradients)
    except Exception as error:
        if not has_all:
            return  # The step may not allow for parameters without a gradient.
        raise Mismatch(f"the optimizer's step fails on random gradients: {error}") from error
    for owner, update in chosen.items():
        if update.draws() or (update.gathered() and not has_all):
            continue
        traced = run_update(exploration, update, owner, starts[owner], gradients)
        if differs(update, starts[owner], traced, expected[owner]):
            raise Mismatch(
                f"the trace of the optimizer updates '{exploration.subject.names[owner]}' "
                "otherwise than its step does; let the step depend only on the parameter, its "
                "gradient, its group and self.state[p]"
            )
