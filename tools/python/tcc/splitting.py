"""Divides an ATen graph between compiled segments and PyTorch.

Nodes keep their order, except that one for PyTorch goes before the open segment if it does not need
it. Views and sizes belong to neither side: each repeats those that it needs. So no view is copied,
and results alias as in eager mode.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from . import devices, installation
from .errors import CompileError
from .graphs import (
    SYMBOLIC,
    aten,
    expression,
    is_getitem,
    is_random,
    memory_order,
    operator_name,
    source_of,
    symbols_in,
    tensors_of,
    value_of,
)
from .program import DTYPES
from .pt2 import is_writable
from .randomness import needs_only_a_shape
from .segments import Segment, Settings

#: Their results depend on how memory is laid out, which tcc chooses for itself.
OF_MEMORY = ("as_strided", "empty_strided", "_reshape_alias", "view.dtype", "resize", "set.")
#: PyTorch runs these as a matter of course, as it does for Inductor.
EXPECTED = ("attention", "_c10d", "_assert", "sym_constrain", "_local_scalar_dense", *OF_MEMORY)
MEASURES = ("aten::sym_size", "aten::sym_stride", "aten::sym_numel", "aten::sym_storage_offset")


@functools.lru_cache(maxsize=4096)
def evaluate(formula: sympy.Expr, symbols: tuple[sympy.Symbol, ...], *values: int) -> int:
    return int(formula.xreplace(dict(zip(symbols, map(sympy.Integer, values), strict=True))))


def target_device(graph: fx.Graph, settings: Settings) -> devices.Device:
    places = (tensor.device for node in graph.nodes for tensor in tensors_of(node))
    where = next((place for place in places if place.type == "cuda"), devices.HOST)
    return devices.for_tensors(where, settings.device)


class Splitter:
    def __init__(self, module: fx.GraphModule, settings: Settings) -> None:
        self.settings, self.place = settings, target_device(module.graph, settings)
        self.device = self.place.of_tensors
        names = frozenset(filter(None, (operator_name(n.target) for n in module.graph.nodes)))
        self.taken = {n for n in installation.supported(names) if n.startswith("aten::")}
        #: A segment's results have no gaps in memory, which only those operators could tell.
        self.keeps_gaps = any(part in name for part in OF_MEMORY for name in names)
        self.outer = fx.Graph()
        #: The node of the outer graph for each one that is available there.
        self.values: dict[fx.Node, fx.Node] = {}
        #: The node whose value, or whose size along an axis, is that symbol.
        self.sources: dict[sympy.Symbol, tuple[fx.Node, int | None]] = {}
        self.free: set[fx.Node] = set()
        #: The open segment, in order.
        self.pending: dict[fx.Node, None] = {}
        for node in module.graph.nodes:
            self.add(node)

    def add(self, node: fx.Node) -> None:
        if node in self.pending or node in self.values:
            return
        if self.is_free(node):
            self.free.add(node)
        elif self.compiles(node):
            self.pending |= dict.fromkeys([node, *filter(is_getitem, node.users)])
        else:
            self.leave_to_pytorch(node)

    def sizes_in(self, node: fx.Node) -> list[Any]:
        value = value_of(node)
        return (
            [value]
            if isinstance(value, SYMBOLIC)
            else [n for t in tensors_of(node) for n in t.shape]
        )

    def is_known(self, sizes: list[Any]) -> bool:
        return all(symbol in self.sources for symbol in symbols_in(sizes))

    def is_measure(self, node: fx.Node) -> bool:
        return operator_name(node.target).startswith(MEASURES) and self.is_known([value_of(node)])

    def is_free(self, node: fx.Node) -> bool:
        if is_getitem(node):
            return node.args[0] in self.free
        is_view = operator_name(node.target) and (
            node.target.is_view or node.target is aten._unsafe_view.default
        )
        return self.is_measure(node) or bool(is_view and self.compiles(node))

    def compiles(self, node: fx.Node) -> bool:
        name = operator_name(node.target)
        if name not in self.taken or node.target._schema.is_mutable or is_random(node):
            return False
        results = [leaf for leaf in tree_leaves(value_of(node)) if leaf is not None]
        operands = [tensor for given in node.all_input_nodes for tensor in tensors_of(given)]
        sizes = [size for one in (node, *node.all_input_nodes) for size in self.sizes_in(one)]
        return (
            bool(results)
            and not any(part in name for part in OF_MEMORY)
            and all(isinstance(r, Tensor) and r.device == self.device for r in results)
            and all(t.device == self.device or (t.ndim == 0 and t.is_cpu) for t in operands)
            and all(t.dtype in DTYPES and t.layout == torch.strided for t in results + operands)
            and (
                node.target.is_view
                or not self.keeps_gaps
                or all(memory_order(r)[1] for r in results)
            )
            and is_writable(node)
            and self.is_known(sizes)
        )

    def needs_pending(self, node: fx.Node) -> bool:
        if node in self.free:
            return not self.is_measure(node) and any(map(self.needs_pending, node.all_input_nodes))
        return node in self.pending

    def leave_to_pytorch(self, node: fx.Node) -> None:
        self.report(node)
        like = node.args[0] if needs_only_a_shape(node) else None
        if like and not self.is_known([*value_of(like).shape, *value_of(like).stride()]):
            like = None
        writes = bool(operator_name(node.target)) and node.target._schema.is_mutable
        needed = [given for given in node.all_input_nodes if given is not like]
        if writes or node.op == "output" or any(map(self.needs_pending, needed)):
            self.close_segment()
        self.values[node] = self.outer.node_copy(
            node, lambda given: self.blank(value_of(given)) if given is like else self.value(given)
        )
        value = value_of(node)
        places: list[tuple[Any, int | None]] = (
            [(value, None)] if isinstance(value, torch.SymInt) else []
        )
        places += (
            [(n, axis) for axis, n in enumerate(value.shape)] if isinstance(value, Tensor) else []
        )
        for size, axis in places:
            if expression(size).is_Symbol:
                self.sources.setdefault(expression(size), (node, axis))

    def report(self, node: fx.Node) -> None:
        name = operator_name(node.target)
        if not name or is_random(node) or any(part in name for part in EXPECTED):
            return
        if not any(tensor.device == self.device for tensor in tensors_of(node)):
            return
        problem = f"{source_of(node)}: tcc does not compile this call of {name}"
        if not self.settings.fallback:
            raise CompileError(problem)
        warnings.warn(f"{problem}, so PyTorch runs it", stacklevel=1)

    def value(self, node: fx.Node) -> Any:
        if node not in self.values:
            if self.is_measure(node):
                return self.size(value_of(node))
            self.values[node] = self.outer.node_copy(node, self.value)
        return self.values[node]

    def symbol(self, symbol: sympy.Symbol) -> fx.Node:
        node, axis = self.sources[symbol]
        source = self.values[node]
        return source if axis is None else self.outer.call_method("size", (source, axis))

    def size(self, size: Any) -> fx.Node | int:
        formula = expression(size)
        if not formula.free_symbols:
            return int(formula)
        symbols = tuple(symbols_in([size]))

        def size_of(*values: int) -> int:
            return evaluate(formula, symbols, *values)

        return self.outer.call_function(size_of, tuple(map(self.symbol, symbols)))

    def blank(self, like: Tensor) -> fx.Node:
        layout = tuple([self.size(n) for n in part] for part in (like.shape, like.stride()))
        options = {"dtype": like.dtype, "device": like.device}
        return self.outer.call_function(torch.empty_strided, layout, options)

    def is_needed_outside(self, node: fx.Node) -> bool:
        return any(
            not self.is_measure(user) and self.is_needed_outside(user)
            if self.is_free(user)
            else user not in self.pending and not self.was_drawn_like(user, node)
            for user in node.users
        )

    def was_drawn_like(self, user: fx.Node, node: fx.Node) -> bool:
        return user in self.values and user.args[0] is node

    def close_segment(self) -> None:
        inputs: dict[fx.Node, None] = {}
        body: dict[fx.Node, None] = {}

        def include(node: fx.Node) -> None:
            for given in node.all_input_nodes:
                if given in body or not tensors_of(given):
                    continue
                if given in self.free:
                    include(given)
                else:
                    inputs[given] = None
            body[node] = None

        for node in self.pending:
            include(node)
        outputs = [
            n for n in self.pending if isinstance(value_of(n), Tensor) and self.is_needed_outside(n)
        ]
        self.pending = {}
        if not outputs:
            return
        mentioned = [one for node in body for one in (node, *node.all_input_nodes)]
        symbols = list(
            dict.fromkeys(symbols_in(n for one in mentioned for n in self.sizes_in(one)))
        )
        segment = Segment(symbols, list(inputs), list(body), outputs, self.place, self.settings)

        def run_segment(*arguments: Any) -> list[Tensor]:
            return segment(arguments[: len(symbols)], arguments[len(symbols) :])

        arguments = (*map(self.symbol, symbols), *map(self.value, inputs))
        results = fx.Proxy(self.outer.call_function(run_segment, arguments))
        self.values |= {node: results[index].node for index, node in enumerate(outputs)}


def split(module: fx.GraphModule, settings: Settings) -> Callable[[list[Any]], Any]:
    """The result empties its list of arguments, so that each can be freed after its last use."""
    graph = Splitter(module, settings).outer
    placeholders = [node for node in graph.nodes if node.op == "placeholder"]
    with graph.inserting_before():
        given = fx.Proxy(graph.placeholder("given"))
    with graph.inserting_before(placeholders[0] if placeholders else None):
        for node in reversed(placeholders):
            node.replace_all_uses_with(graph.call_method("pop", (given.node,)))
    for node in placeholders:
        graph.erase_node(node)
    forward = fx.GraphModule(module, graph).forward

    def run(arguments: list[Any]) -> Any:
        return forward(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
