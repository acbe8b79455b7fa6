"""Joins all that the passages did for a parameter into one function without branches."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import fx

from ..graphs import aten, value_of
from .exploring import Exploration, Outcome
from .graph import Graph, Input, inputs_of, is_gathered, needed_by
from .passage import COUPLED, Owner, Refusal

#: The number of the form that the state has. It is 0 before the first step.
PHASE = Input("state", ("tcc", "phase"), (), torch.int64)
#: Among the results: whether the step would have ended in PyTorch without an exception.
SUCCEEDS = Input("state", ("tcc", "succeeds"), (), torch.bool)

Results = dict[Input, fx.Node]


@dataclass
class Update:
    parameter: Input
    gradient: Input
    #: The new value of the parameter, and then of each piece of state.
    results: Results
    requirement: fx.Node | None
    #: The results of each way through the step.
    ways: list[Results]
    #: All in one group.
    owners: list[Owner] = field(default_factory=list)

    def roots(self) -> list[fx.Node]:
        return [*self.results.values(), *filter(None, [self.requirement])]

    def inputs(self, role: str) -> list[Input]:
        given = (node.meta.get("input") for node in needed_by(self.roots()))
        return [each for each in given if each and each.role == role]

    def gathered(self) -> list[fx.Node]:
        """The scalars that it needs from other parameters and groups."""
        nodes = needed_by(self.roots(), is_gathered_scalar)
        if any(
            node.op == "placeholder" and is_gathered(node) and not is_gathered_scalar(node)
            for node in nodes
        ):
            raise Refusal(COUPLED)
        return list(filter(is_gathered_scalar, nodes))

    def state(self) -> list[Input]:
        return list(self.results)[1:]

    def draws(self) -> bool:
        return any(Input("random") in inputs_of(node) for node in self.roots())

    def shared(self) -> list[Input]:
        """The scalars that are the same for every parameter, because no tensor affects them."""
        found = [each for each in self.state() if math.prod(each.shape) == 1]
        while True:
            kept = [
                each
                for each in found
                if all(
                    x in found or x.role in ("hyperparameter", "gathered")
                    for x in inputs_of(self.results[each])
                )
            ]
            if kept == found:
                return found
            found = kept

    def moments(self) -> list[Input]:
        """The state that the elements of the weights reach only as weight decay."""
        found = [
            each
            for each in self.state()
            if each.shape == self.parameter.shape and each.dtype.is_floating_point
        ]
        copies = {self.parameter}
        while more := [
            x for x in found if any(self.reaches(copies, way.get(x)) for way in self.ways)
        ]:
            copies.update(more)
            found = [each for each in found if each not in copies]
        return found

    def reaches(self, sources: set[Input], result: fx.Node | None) -> bool:
        reached: set[fx.Node] = set()
        for node in needed_by([result] if result else []):
            operands, value = node.all_input_nodes, value_of(node)
            is_decay = node.target is aten.mul.Tensor and any(map(is_rate_of_decay, operands))
            is_reduced = torch.is_tensor(value) and value.numel() < math.prod(self.parameter.shape)
            is_reached = node.meta.get("input") in sources or not reached.isdisjoint(operands)
            if is_reached and not is_decay and not is_reduced:
                reached.add(node)
        return result in reached


def is_gathered_scalar(node: fx.Node) -> bool:
    value = value_of(node)
    return is_gathered(node) and torch.is_tensor(value) and value.numel() == 1


def is_rate_of_decay(node: fx.Node) -> bool:
    """It is proportional to weight_decay, as 1 - lr * weight_decay is not."""
    if node.op == "placeholder":
        return bool(node.meta["input"].key == ("group", "weight_decay"))
    keeps_factor = node.target in (aten._to_copy.default, aten.mul.Tensor, aten.neg.default)
    return (
        keeps_factor
        and value_of(node).ndim == 0
        and any(map(is_rate_of_decay, node.all_input_nodes))
    )


def choose(graph: Graph, condition: fx.Node, sides: Sequence[Results]) -> Results:
    """State that only one side has is not read after the other, so it may be anything there."""
    a, b = sides
    return {
        key: graph.choose(condition, a.get(key, b.get(key)), b.get(key, a.get(key)))
        for key in a | b
    }


def join(graph: Graph, outcomes: list[Outcome], settled: frozenset[fx.Node]) -> Results:
    """`outcomes` start in one phase, and agree on the conditions that are `settled`."""
    if not outcomes:
        return {SUCCEEDS: graph.constant(False, torch.bool)}
    decisions = [dict(outcome.decisions) for outcome in outcomes]
    for condition in decisions[0]:
        if condition not in settled and all(condition in each for each in decisions):
            pairs = list(zip(outcomes, decisions, strict=True))
            sides = [[o for o, each in pairs if each[condition] == way] for way in (True, False)]
            joined = [join(graph, side, settled | {condition}) for side in sides]
            if not all(sides):
                condition.meta["leads_to_failure"] = True
            return choose(graph, condition, joined)
    first = outcomes[0]
    if any((o.results, o.next_phase) != (first.results, first.next_phase) for o in outcomes):
        raise Refusal(
            "what it does to one parameter depends on a test of another, or on something outside "
            "the optimizer, such as a global counter; keep each parameter's "
            "own in self.state[p]. To skip steps whose gradients are not finite, use --clip-norm"
        )
    return dict(first.results) | {
        PHASE: graph.constant(first.next_phase, torch.int64),
        SUCCEEDS: graph.constant(True, torch.bool),
    }


def update_from(graph: Graph, outcomes: Iterable[Outcome], inputs: tuple[Input, Input]) -> Update:
    outcomes = list(outcomes)
    count = 1 + max(max(outcome.phase, outcome.next_phase) for outcome in outcomes)
    results: Results = {}
    for phase in reversed(range(count)):
        own = join(graph, [outcome for outcome in outcomes if outcome.phase == phase], frozenset())
        is_now = graph.call(aten.eq.Scalar, graph.input(PHASE), phase)
        results = choose(graph, is_now, [own, results])
    succeeds = results.pop(SUCCEEDS)
    if count == 1:
        del results[PHASE]
    ordered = {inputs[0]: results[inputs[0]]} | results
    ways = [dict(outcome.results) for outcome in outcomes]
    return Update(*inputs, ordered, succeeds if inputs_of(succeeds) else None, ways)


def updates_of(exploration: Exploration) -> list[Update]:
    found: dict[object, Update] = {}
    for owner, outcomes in exploration.outcomes.items():
        if not exploration.subject.parameters[owner].requires_grad:
            continue
        kind = owner[0], tuple(outcomes), tuple(exploration.phases[owner])
        if kind not in found:
            found[kind] = update_from(exploration.graph, outcomes, exploration.inputs_for(owner))
        found[kind].owners.append(owner)
    return list(found.values())
