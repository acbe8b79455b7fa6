"""One passage through an optimizer's step, with the way that it takes at each branch."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import torch
from torch import fx

from ..graphs import value_of
from .graph import Graph, Input, Key, evaluate, inputs_of, optimizers_frame, outside_modes

#: Whose a value is: () for the optimizer's, (group,), or (group, the parameter's number).
Owner: TypeAlias = tuple[int, ...]
#: A group's number, and the key of one of its hyper-parameters.
Setting: TypeAlias = tuple[int, Key]

COUPLED = (
    "the update of one parameter depends on the weights or the state of another, and they can "
    "share only scalars that come from the gradients, such as their norm; compile with "
    "--mode=grad, and run this optimizer in PyTorch"
)


class Refusal(BaseException):
    """Says why the step cannot be traced. The step's own `except Exception` must not catch it."""


class NeedsValue(BaseException):
    """The step needs these hyper-parameters as plain numbers, so they must be fixed."""

    def __init__(self, settings: Iterable[Setting]) -> None:
        self.settings = set(settings)


def refuse(reason: str) -> NoReturn:
    frame = optimizers_frame()
    raise Refusal(f"at {frame.f_code.co_filename}:{frame.f_lineno}, {reason}")


def is_within(owner: Owner, outer: Owner) -> bool:
    return owner[: len(outer)] == outer


@dataclass(frozen=True)
class Value:
    node: fx.Node
    owner: Owner
    passage: "Passage"


def innermost(values: Sequence[Value]) -> Owner | None:
    """The one of their owners that is within all the others."""
    owner = max((value.owner for value in values), key=len, default=())
    return owner if all(is_within(owner, value.owner) for value in values) else None


def can_be_gathered(value: Value) -> bool:
    roles = {given.role for given in inputs_of(value.node)}
    return roles <= {"gradient", "hyperparameter", "gathered"}


class Passage:
    """A branch is known by its place in the code, so all parameters take it the same way."""

    def __init__(
        self,
        graph: Graph,
        hyperparameters: Sequence[Mapping[Key, float]],
        turns: Mapping[Hashable, bool],
        alternates: bool = False,
    ) -> None:
        self.graph, self.hyperparameters = graph, hyperparameters
        #: Whether each branch goes the other way: against the exported values of the
        #: hyper-parameters if they decide it, and else to True.
        self.turns = dict(turns)
        #: If so, every second parameter does the opposite of `turns`.
        self.alternates = alternates
        self.decisions: dict[Owner, dict[fx.Node, bool]] = {}
        #: The branches that hyper-parameters alone decide, and what each depends on.
        self.by_hyperparameters: dict[Hashable, set[Setting]] = {}
        self.visits: Counter[Hashable] = Counter()
        self.latest_parameter: Owner = ()

    def owner_of(self, values: Sequence[Value]) -> Owner:
        return self.combine(values)[1]

    def combine(self, values: Sequence[Value]) -> tuple[list[fx.Node], Owner]:
        """The operands of an operator, and whose its result is. Those of others are gathered."""
        if any(value.passage is not self for value in values):
            refuse(
                "it uses a value that an earlier step left outside the optimizer's state; keep "
                "that in self.state[p], as tensors and numbers"
            )
        owner = innermost(values)
        if owner is None:
            staying = [value for value in values if not can_be_gathered(value)]
            large = [value for value in values if value_of(value.node).numel() > 1]
            owner = innermost(staying) if staying else innermost(large) or ()
        if owner is None:
            refuse(COUPLED)
        nodes = [
            each.node
            if is_within(owner, each.owner)
            else self.graph.gathered(each.node, each.owner)
            for each in values
        ]
        return nodes, owner

    def occasion(self, owner: Owner) -> Hashable:
        frame = optimizers_frame()
        place = frame.f_code, frame.f_lasti, len(owner)
        self.visits[owner, place] += 1
        return place, self.visits[owner, place]

    def settings_behind(self, value: Value) -> set[Setting] | None:
        """None if it also depends on something else."""
        inputs = inputs_of(value.node)
        if any(given.role != "hyperparameter" for given in inputs):
            return None
        return {(value.owner[0], given.key) for given in inputs}

    def exported(self, value: Value, settings: set[Setting]) -> Any:
        with outside_modes():
            given = {
                Input("hyperparameter", key): torch.tensor(
                    self.hyperparameters[group][key], dtype=torch.float64, device="cpu"
                )
                for group, key in settings
            }
            return evaluate([value.node], given)[0].item()

    def concrete(self, value: Value, use: str) -> Any:
        settings = self.settings_behind(value)
        if settings is None:
            refuse(
                f"{use} needs a plain number, but gets one that changes from step to step; use "
                "Python's operators, the math module or tensors"
            )
        if settings:
            raise NeedsValue(settings)
        return self.exported(value, settings)

    def decide(self, condition: Value) -> bool:
        owner = self.owner_of([condition])
        decided = self.decisions.setdefault(owner, {})
        if condition.node in decided:
            return decided[condition.node]
        settings = self.settings_behind(condition)
        if settings == set():
            return bool(self.exported(condition, set()))
        occasion = self.occasion(owner)
        usual = self.alternates and len(owner) == 2 and owner[1] % 2 == 1
        if settings:
            usual = self.exported(condition, settings)
            self.by_hyperparameters.setdefault(occasion, set()).update(settings)
        decided[condition.node] = usual != self.turns.setdefault(occasion, False)
        return decided[condition.node]

    def supposed(self) -> set[Setting]:
        """The hyper-parameters for which the latest turn supposed other values than they have."""
        turned = [each for branch, each in self.by_hyperparameters.items() if self.turns[branch]]
        return turned[-1] if turned else set()

    def decisions_for(self, parameter: Owner) -> dict[fx.Node, bool]:
        chain = [self.decisions.get(parameter[:depth], {}) for depth in range(3)]
        return chain[0] | chain[1] | chain[2]
