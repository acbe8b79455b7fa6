"""Runs a step once for each way through its branches, from each form that its state can have."""

import contextlib
import dis
import traceback
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor, fx

from .builtin_functions import taking_numbers
from .graph import OWN_FOLDER, Graph, Input, Key, form_of, is_of_optimizer
from .modes import StandIn, Tracing
from .numbers import LOST, Number, kind_of
from .operators import Recorder
from .passage import COUPLED, NeedsValue, Owner, Passage, Refusal, Setting, Value, is_within
from .structure import Constant, Filled, Form, Hyperparameter, Leaf, Variable, leaves_of
from .subject import Holder, Subject
from .tensors import Traced

MOST_PHASES, MOST_PASSAGES = 40, 600

#: The form of each holder. A phase of a parameter has only the holders that concern it.
Phase: TypeAlias = tuple[Form, ...]


@dataclass(frozen=True)
class Outcome:
    """What one passage has done for one parameter."""

    phase: int
    decisions: tuple[tuple[fx.Node, bool], ...]
    next_phase: int
    #: The new values of the parameter and of the variables.
    results: tuple[tuple[Input, fx.Node], ...]


class Restart(BaseException):
    """The step changes a number that was taken for a constant."""


class StepFailed(Exception):
    def __init__(self, error: Exception) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if is_of_optimizer(frame.filename)] or frames
        self.text = f"at {own[-1].filename}:{own[-1].lineno}, {type(error).__name__}: {error}"
        last = error.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        is_raised = (
            last and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        )
        is_in_tracer = any(frame.filename.startswith(OWN_FOLDER) for frame in frames[1:])
        #: If so it would happen in PyTorch too, and is no fault of the stand-ins.
        self.is_meant = bool(is_raised or isinstance(error, KeyError)) and not is_in_tracer


def eagerly() -> contextlib.AbstractContextManager[Any]:
    """A step may be under `torch.compile`."""
    stance = getattr(torch.compiler, "set_stance", None)
    return stance("force_eager") if stance else contextlib.nullcontext()


class Exploration:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.graph = subject, Graph()
        self.fixed: set[Setting] = set()
        #: The Python numbers that a step changes.
        self.changing: set[Key] = set()
        #: For each parameter, the numbers of the holders that concern it.
        by_owner = defaultdict(list)
        for number, holder in enumerate(subject.holders):
            by_owner[holder.owner].append(number)
        self.holders_of = {
            owner: [number for depth in range(3) for number in by_owner[owner[:depth]]]
            for owner in subject.parameters
        }
        with taking_numbers(subject.optimizers.values()), eagerly(), subject.watched():
            while not self.is_settled():
                pass

    def is_settled(self) -> bool:
        try:
            with self.subject.borrowed():
                self.first = self.subject.first_forms(self.fixed, self.changing)
                self.hyperparameters = [
                    {
                        k: x.value
                        for k, x in leaves_of(form, ("group",))
                        if isinstance(x, Hyperparameter)
                    }
                    for form in self.first[: len(self.subject.groups)]
                ]
                self.start()
                # A hyper-parameter is fixed if another value of it would take more memory.
                self.explore(None)
                self.explore(set(self.variables))
        except NeedsValue as need:
            self.fixed |= need.settings
        except Restart:
            pass
        else:
            return True
        return False

    def start(self) -> None:
        self.variables: set[tuple[Owner, Input]] = set()
        self.numbers: dict[tuple[Owner, Key], Any] = {}
        for holder, form in zip(self.subject.holders, self.first, strict=True):
            for key, leaf in leaves_of(form, (holder.place,)):
                if isinstance(leaf, Constant) and type(leaf.value) in (int, float):
                    self.numbers[holder.owner, key] = leaf.value
        self.phases: dict[Owner, dict[Phase, int]] = {owner: {} for owner in self.holders_of}
        self.outcomes: dict[Owner, dict[Outcome, None]] = {owner: {} for owner in self.holders_of}

    def explore(self, allowed: set[tuple[Owner, Input]] | None) -> None:
        """With no `allowed` variables, the hyper-parameters have only their exported values."""
        self.passages = 0
        reached = [self.first]
        for phase in reached:
            reached += [found for found in self.follow(phase, allowed) if found not in reached]
            if len(reached) > MOST_PHASES:
                raise Refusal(
                    "its state keeps growing, or gets a new object at each step; keep a fixed set "
                    "of tensors and numbers in self.state[p]"
                )

    def follow(self, phase: Phase, allowed: set[tuple[Owner, Input]] | None) -> list[Phase]:
        """Takes every way through the step, and returns the phases in which they end."""
        ends: dict[Phase, None] = {}
        failure = None
        pending: list[tuple[dict[Hashable, bool], bool]] = [({}, False)]
        is_alternated = False
        while pending:
            turns, alternates = pending.pop()
            passage = Passage(self.graph, self.hyperparameters, turns, alternates)
            try:
                end = self.take(passage, phase, allowed)
                if not alternates:
                    ends[end] = None
            except StepFailed as error:
                failure = failure or error
                if not error.is_meant:
                    self.give_up(passage, Refusal(error.text))
            except Refusal as refusal:
                self.give_up(passage, refusal)
            # A branch on one parameter's values must not steer the update of another.
            if not is_alternated and any(len(o) == 2 and d for o, d in passage.decisions.items()):
                is_alternated = True
                pending.insert(0, ({}, True))
            taken = list(passage.turns.items())
            for place, (branch, _) in list(enumerate(taken))[len(turns) :]:
                if allowed is not None or branch not in passage.by_hyperparameters:
                    pending.append((dict([*taken[:place], (branch, True)]), alternates))
        if failure and not ends and allowed is None:
            raise Refusal(failure.text)
        return list(ends)

    def give_up(self, passage: Passage, refusal: Refusal) -> None:
        """Fixing some hyper-parameters may help. PyTorch takes no Number for a size or an axis."""
        counts = {
            (group, key)
            for group, values in enumerate(self.hyperparameters)
            for key, value in values.items()
            if type(value) is int and key[1] not in ("lr", "weight_decay")
        }
        suspects = passage.supposed() or counts
        raise NeedsValue(suspects) if suspects else refusal

    def take(
        self, passage: Passage, phase: Phase, allowed: set[tuple[Owner, Input]] | None
    ) -> Phase:
        self.passages += 1
        if self.passages > MOST_PASSAGES:
            raise Refusal(
                "it has too many branches on values, or a loop that runs until a value is reached; "
                "use torch.where, and a fixed number of rounds"
            )
        recorder = Recorder(passage)
        stand_ins = [self.stand_in(passage, owner) for owner in self.subject.parameters]
        given: dict[tuple[Owner, Key], tuple[Leaf, fx.Node]] = {}

        def install(holder: Holder, leaf: Leaf, key: Key) -> Any:
            made = self.symbolic(recorder, holder.owner, leaf, key)
            if isinstance(leaf, Hyperparameter):
                given[holder.owner, key] = leaf, contents_of(made).node
            return made

        self.subject.install(phase, install)
        try:
            with recorder, Tracing(stand_ins, recorder):
                self.subject.optimizer.step()
        except Exception as error:
            raise StepFailed(error) from error

        results: dict[Owner, dict[Input, fx.Node]] = defaultdict(dict)
        memories = {id(each.value.memory): "the parameter" for each in stand_ins}

        def collect(holder: Holder, value: Any, key: Key) -> Leaf:
            leaf, contents = self.leaf_of(passage, holder.owner, value, key, given)
            if isinstance(leaf, Variable) and contents:
                if isinstance(value, Traced):
                    if other := memories.get(id(value.memory)):
                        raise Refusal(f"'{key[-1]}' shares its memory with {other}; use clone()")
                    memories[id(value.memory)] = f"'{key[-1]}'"
                require_owner(contents, holder.owner)
                results[holder.owner][Input("state", key, leaf.shape, leaf.dtype)] = contents.node
            return leaf

        end = self.subject.forms(collect)
        known = set(map(id, self.subject.parameters.values()))
        if any(id(key) not in known for key in self.subject.optimizer.state):
            raise Refusal(
                "it keeps state under a key that is not a parameter; use self.state[p] or a group"
            )
        variables = {(owner, variable) for owner, each in results.items() for variable in each}
        if allowed is not None and not passage.alternates and (more := variables - allowed):
            groups = {owner[0] for owner, _ in more if owner}
            if supposed := {each for each in passage.supposed() if not groups or each[0] in groups}:
                raise NeedsValue(supposed)
        self.variables |= variables
        for each in stand_ins:
            self.record(passage, each, phase, end, results)
        return end

    def stand_in(self, passage: Passage, owner: Owner) -> StandIn:
        parameter = self.subject.parameters[owner]
        value, gradient = (
            Traced.holding(Value(self.graph.input(each), owner, passage))
            for each in self.inputs_for(owner)
        )
        return StandIn(owner, parameter, value, gradient if parameter.requires_grad else None)

    def inputs_for(self, owner: Owner) -> tuple[Input, Input]:
        form = tuple(self.subject.parameters[owner].shape), self.subject.dtype_of(owner)
        return Input("parameter", (), *form), Input("gradient", (), *form)

    def symbolic(self, recorder: Recorder, owner: Owner, leaf: Leaf, key: Key) -> Any:
        if isinstance(leaf, Constant):
            return leaf.value
        if isinstance(leaf, Filled) and leaf.value is not None:
            return Traced.holding(recorder.filled(leaf.value, leaf.shape, leaf.dtype))
        like: Filled | Variable
        if isinstance(leaf, Filled):
            source, like = self.inputs_for(owner)[0], leaf
        elif isinstance(leaf, Variable):
            source, like = Input("state", key, leaf.shape, leaf.dtype), leaf
        else:
            source, like = Input("hyperparameter", key), leaf.like
        node = self.graph.fit(self.graph.input(source), like.shape, like.dtype)
        value = Value(node, owner, recorder.passage)
        is_number = isinstance(like, Variable) and like.kind is not Tensor
        return (
            Number(value, like.kind)
            if isinstance(like, Variable) and is_number
            else Traced.holding(value)
        )

    def leaf_of(
        self,
        passage: Passage,
        owner: Owner,
        value: Any,
        key: Key,
        given: dict[tuple[Owner, Key], tuple[Leaf, fx.Node]],
    ) -> tuple[Leaf, Value | None]:
        """What a value is after a step, with its expression if it is a variable."""
        contents = contents_of(value) if isinstance(value, Number | Traced) else None
        if (owner, key) in given:
            leaf, node = given[owner, key]
            if contents and contents.node is node and contents.owner == owner:
                return leaf, None
            self.restart_with(key)
        if contents and isinstance(value, Traced):
            return Variable(Tensor, *form_of(contents.node)), contents
        if contents:
            self.restart_with(key)
            return Variable(value.kind, *form_of(contents.node)), contents
        if type(value) is int or isinstance(value, float):
            if value != value:
                raise Refusal(LOST)
            if self.numbers.setdefault((owner, key), value) != value:
                self.restart_with(key)
            if key in self.changing:
                return Variable(kind_of(value)), Value(self.graph.constant(value), (), passage)
        return Constant.of(value), None

    def restart_with(self, key: Key) -> None:
        """Unless it is known to change."""
        if key not in self.changing:
            self.changing.add(key)
            raise Restart

    def record(
        self,
        passage: Passage,
        stand_in: StandIn,
        phase: Phase,
        end: Phase,
        results: dict[Owner, dict[Input, fx.Node]],
    ) -> None:
        owner, parameter = stand_in.owner, self.inputs_for(stand_in.owner)[0]
        updated = stand_in.value.read()
        require_owner(updated, owner)
        if not stand_in.parameter.requires_grad and updated.node is not self.graph.input(parameter):
            raise Refusal(
                f"it changes '{self.subject.names[owner]}', which has no gradient; leave that "
                "parameter out of the optimizer"
            )
        numbers = self.phases[owner]
        before, after = (
            numbers.setdefault(tuple(forms[n] for n in self.holders_of[owner]), len(numbers))
            for forms in (phase, end)
        )
        new = {parameter: updated.node} | results[()] | results[owner[:1]] | results[owner]
        decisions = tuple(passage.decisions_for(owner).items())
        self.outcomes[owner][Outcome(before, decisions, after, tuple(new.items()))] = None


def contents_of(value: Any) -> Value:
    contents: Value = value.value if isinstance(value, Number) else value.read()
    return contents


def require_owner(value: Value, owner: Owner) -> None:
    if not is_within(owner, value.owner):
        is_shared = len(owner) < 2 and is_within(value.owner, owner)
        raise Refusal(
            "it keeps a value of one parameter in a group or an attribute; use self.state[p]"
            if is_shared
            else COUPLED
        )
