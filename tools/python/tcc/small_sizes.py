"""Finds the least sizes for which a trace with dynamic sizes holds.

Export answers every question about a dynamic size as if it were at least 2. So the model is traced
again at 1 and at 0, and must there make the same calls to PyTorch.
"""

import inspect
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import sympy
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils._sympy.value_ranges import ValueRanges

from .examples import Arguments
from .graphs import SYMBOLIC, expression
from .tracing import Call, Named, Trace, trace_calls

Sizes: TypeAlias = dict[sympy.Symbol, int]
#: The least size that export traces.
GENERAL = 2


def sizes_of(value: Any) -> list[Any]:
    return list(value.shape) if isinstance(value, Tensor) else [value]


def evaluate_formula(formula: sympy.Basic, sizes: Sizes) -> sympy.Basic:
    return sympy.sympify(formula.xreplace({s: sympy.Integer(n) for s, n in sizes.items()}))


def evaluate(value: Any, sizes: Sizes) -> Any:
    """Gives `...` for a number that depends on data."""
    if not isinstance(value, SYMBOLIC):
        return value
    result = evaluate_formula(expression(value), sizes)
    if result.free_symbols:
        return ...
    kinds = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return kinds[type(value)](result)


def first_difference(general: list[Call], special: list[Call], sizes: Sizes) -> Call | None:
    """The first of the general calls that, at these sizes, is not the special one."""
    partners: dict[str | int, str | int] = {}

    def agree(ours: Any, theirs: Any, is_result: bool) -> bool:
        if isinstance(ours, Named) and isinstance(theirs, Named):
            # At a small size, a copy may be the very tensor that was copied.
            if isinstance(ours.label, int) and (is_result or isinstance(theirs.label, int)):
                partners.setdefault(ours.label, theirs.label)
            return ours._replace(label=partners.get(ours.label, ours.label)) == theirs
        try:
            a, b = evaluate(ours, sizes), evaluate(theirs, {})
        except (ArithmeticError, TypeError):
            return False
        if isinstance(ours, SYMBOLIC) and a is ...:
            return True
        if isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=1e-12) or (math.isnan(a) and math.isnan(b))
        is_plain = isinstance(a, int | str | torch.dtype | torch.memory_format | torch.device)
        return type(a) is type(b) and (not is_plain or a == b)

    def all_agree(ours: list[Any], theirs: list[Any], are_results: bool) -> bool:
        pairs = zip(ours, theirs, strict=False)
        return len(ours) == len(theirs) and all(agree(a, b, are_results) for a, b in pairs)

    for ours, theirs in zip(general, special, strict=False):
        if not (
            ours.function == theirs.function
            and all_agree(ours.arguments, theirs.arguments, False)
            and all_agree(ours.results, theirs.results, True)
        ):
            return ours
    return None


def marks_in(places: Any, marks: Any) -> Iterator[tuple[int, Any]]:
    """Pairs each input's place with its part of `dynamic_shapes`."""
    if isinstance(places, int):
        yield places, marks
    elif isinstance(places, Mapping) and isinstance(marks, Mapping):
        for key in places.keys() & marks.keys():
            yield from marks_in(places[key], marks[key])
    elif isinstance(marks, tuple | list) and places is not None:
        parts = places if isinstance(places, tuple | list | Mapping) else vars(places)
        values = parts.values() if isinstance(parts, Mapping) else parts
        for part, mark in zip(values, marks, strict=False):
            yield from marks_in(part, mark)


def given_minima(model: nn.Module, arguments: Arguments, marks: Any) -> dict[tuple[int, int], int]:
    """For each input and axis with a mark such as Dim.AUTO, the least size that the user allows."""
    leaves, structure = tree_flatten(arguments)
    args, kwargs = tree_unflatten(range(len(leaves)), structure)
    named = dict(inspect.signature(model.forward).bind(*args, **kwargs).arguments)
    minima = {}
    for place, axes in marks_in(named | kwargs, marks):
        if not isinstance(axes, Mapping):
            axes = dict(enumerate(axes if isinstance(axes, tuple | list) else [axes]))
        for axis, mark in axes.items():
            if type(mark).__name__ == "_DimHint":
                minima[place, axis] = getattr(mark, "min", None) or 0
    return minima


class Search:
    def __init__(self, model: nn.Module, arguments: Arguments, trace: Trace) -> None:
        self.model, self.arguments, self.trace = model, arguments, trace
        specs = trace.program.graph_signature.input_specs
        nodes = [node for node in trace.program.graph.nodes if node.op == "placeholder"]
        pairs = zip(specs, nodes, strict=True)
        self.inputs = [node for spec, node in pairs if spec.kind.name == "USER_INPUT"]
        self.example: Sizes = {}
        #: The inputs and axes that show each symbol.
        self.places: dict[sympy.Symbol, list[tuple[int, int]]] = {}
        self.guards: list[sympy.Basic] = []
        self.branches: list[str] = []
        for place, (node, leaf) in enumerate(zip(self.inputs, tree_leaves(arguments), strict=True)):
            for axis, size in enumerate(sizes_of(node.meta.get("val"))):
                if isinstance(size, torch.SymInt) and len(expression(size).free_symbols) == 1:
                    self.note(size, sizes_of(leaf)[axis], (place, axis))

    def note(self, size: torch.SymInt, example: int, place: tuple[int, int]) -> None:
        [symbol] = expression(size).free_symbols
        self.places.setdefault(symbol, []).append(place)
        offset = expression(size).subs(symbol, 0)
        self.example[symbol] = int((example - offset) / (expression(size).subs(symbol, 1) - offset))
        shapes = size.node.shape_env
        self.guards = self.guards or [shapes.replace(guard.expr) for guard in shapes.guards]

    def broken_guards(self, changed: Sizes) -> list[sympy.Basic]:
        def is_broken(guard: sympy.Basic) -> bool:
            try:
                return evaluate_formula(guard, self.example | changed) is sympy.false
            except ArithmeticError:
                return True

        return list(filter(is_broken, self.guards))

    def group_of(self, symbol: sympy.Symbol) -> list[sympy.Symbol]:
        """The symbols that can be 1 only together with this one. Export does not join them all."""

        def broken(group: list[sympy.Symbol]) -> list[sympy.Eq]:
            guards = self.broken_guards(dict.fromkeys(group, 1))
            return [guard for guard in guards if isinstance(guard, sympy.Eq)]

        alike = [s for s, n in self.example.items() if n == self.example[symbol] and s != symbol]
        group = [symbol]
        while rules := broken(group):
            partners = [s for s in alike if s in rules[0].free_symbols and s not in group]
            if not partners:
                break
            group.append(min(partners, key=lambda s: len(broken([*group, s]))))
        return group

    def holds_at(self, changed: Sizes) -> bool:
        sizes = self.example | changed
        leaves, structure = tree_flatten(self.arguments)
        for place, node in enumerate(self.inputs):
            shape = [evaluate(size, sizes) for size in sizes_of(node.meta.get("val"))]
            if not isinstance(leaf := leaves[place], Tensor):
                leaves[place] = shape[0] if isinstance(node.meta.get("val"), SYMBOLIC) else leaf
            elif min(shape, default=0) < 0:
                return False
            elif shape != list(leaf.shape):
                leaves[place] = leaf.new_empty(shape).requires_grad_(leaf.requires_grad)
        special = trace_calls(self.model, tree_unflatten(leaves, structure), self.trace)
        call = special and first_difference(self.trace.calls, special.calls, sizes)
        if call and 0 not in changed.values() and not self.broken_guards(changed):
            names = [f"{self.inputs[p].name}.size({a})" for s in changed for p, a in self.places[s]]
            self.branches.append(
                f"{call.source}: the model does something else from here on when {names[0]} is 1, "
                "so the file takes no such size; export it again with that size static"
            )
        return special is not None and call is None


def record_minima(ranges: dict[Any, Any], minima: Sizes) -> None:
    ranges.update({s: ValueRanges(n, sympy.oo) for s, n in minima.items() if s not in ranges})
    lowest = {s: bounds.lower for s, bounds in ranges.items() if s.is_Symbol} | minima
    for size, bounds in ranges.items():
        if size in minima:
            ranges[size] = ValueRanges(minima[size], bounds.upper)
        elif size.free_symbols & minima.keys():
            # A bound that only followed from the symbols' own falls with them.
            before = size.subs(dict.fromkeys(size.free_symbols, GENERAL))
            after = size.subs(lowest)
            if after.is_Integer and after < bounds.lower <= before:
                ranges[size] = ValueRanges(max(after, 0), bounds.upper)


def settle_minima(model: nn.Module, arguments: Arguments, trace: Trace, marks: Any) -> None:
    """Gives each of the program's sizes the lower bound down to which its graph holds."""
    search, ranges = Search(model, arguments, trace), trace.program.range_constraints
    given = given_minima(model, arguments, marks)
    floors: Sizes = {}
    for symbol, places in search.places.items():
        recorded = int(max(ranges[symbol].lower, 0)) if symbol in ranges else 0
        is_exports_own = recorded == GENERAL and all(place in given for place in places)
        floors[symbol] = max(given[place] for place in places) if is_exports_own else recorded

    minima = {symbol: GENERAL for symbol, floor in floors.items() if floor < GENERAL}
    groups: list[list[sympy.Symbol]] = []
    for symbol in minima:
        if symbol not in itertools.chain(*groups):
            groups.append(search.group_of(symbol))
    for size in (1, 0):
        groups = [g for g in groups if all(floors[symbol] <= size for symbol in g)]
        groups = [g for g in groups if search.holds_at(dict.fromkeys(g, size))]
        # A branch may ask about several sizes at once.
        others = {symbol: least for symbol, least in minima.items() if least < GENERAL}
        while groups:
            together = others | dict.fromkeys(itertools.chain(*groups), size)
            if len(together) == len(groups[0]) or search.holds_at(together):
                minima |= together
                break
            groups.pop()
    record_minima(ranges, minima)
    for branch in search.branches:
        warnings.warn(branch, stacklevel=3)
