"""Writes ATen nodes as a .pt2 file, without tracing them again.

Names follow from the order of the nodes, so equal graphs give equal bytes.
"""

import io
import json
import zipfile
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from .graphs import arguments_of, expression, inverse, is_getitem, value_of
from .program import DTYPES

#: The file's numbers for DTYPES.
CODES = dict(zip(DTYPES, (12, 1, 2, 3, 4, 5, 6, 13, 7, 8, 29, 30), strict=True))
STRIDED, CONTIGUOUS = 7, 1
PLAIN = bool | int | float | str | torch.device | torch.memory_format | None


def is_writable(node: fx.Node) -> bool:
    def fits(argument: Any) -> bool:
        if isinstance(argument, fx.Node):
            return isinstance(value_of(argument), Tensor | torch.SymInt | int)
        return isinstance(argument, PLAIN) or argument in CODES or argument == torch.strided

    return all(map(fits, tree_leaves([list(node.args), dict(node.kwargs)])))


class Writer:
    """Sizes stay expressions until `archive`. Strides are left at 1: tcc reads them only to tell
    what a write changes, and these graphs have no writes."""

    def __init__(self, symbols: list[sympy.Symbol]) -> None:
        self.symbols = symbols
        self.names: dict[fx.Node, str] = {}
        self.parts: dict[fx.Node, list[str]] = {}
        self.tensors: dict[str, Any] = {}
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def declare(self, like: Tensor, order: Sequence[int] | None = None) -> str:
        name = f"t{len(self.tensors)}"
        self.tensors[name] = {
            "dtype": CODES[like.dtype],
            "sizes": [expression(like.shape[axis]) for axis in order or range(like.ndim)],
            "strides": [{"as_int": 1}] * like.ndim,
            "storage_offset": {"as_int": 0},
            "requires_grad": False,
            "device": {"type": "cuda"},
            "layout": STRIDED,
        }
        return name

    def emit(
        self, target: str, arguments: dict[str, Any], results: list[str], trace: str = ""
    ) -> None:
        inputs = [{"name": name, "arg": argument} for name, argument in arguments.items()]
        outputs = [reference(name) for name in results]
        metadata = {"stack_trace": trace}
        self.nodes.append(
            {"target": target, "inputs": inputs, "outputs": outputs, "metadata": metadata}
        )

    def permute(self, name: str, order: list[int], result: str) -> str:
        arguments = {"self": reference(name), "dims": {"as_ints": order}}
        self.emit("torch.ops.aten.permute.default", arguments, [result])
        return result

    def add_input(self, node: fx.Node, order: list[int]) -> None:
        name = self.declare(value_of(node), order)
        self.inputs.append(reference(name))
        self.names[node] = self.permute(name, inverse(order), self.declare(value_of(node)))

    def add_output(self, node: fx.Node, order: list[int]) -> None:
        name = self.permute(self.names[node], order, self.declare(value_of(node), order))
        self.outputs.append(reference(name))

    def add_call(self, node: fx.Node) -> None:
        if is_getitem(node):
            self.names[node] = self.parts[node.args[0]][node.args[1]]
            return
        value = value_of(node)
        values = [value] if isinstance(value, Tensor) else value
        names = self.parts[node] = ["" if part is None else self.declare(part) for part in values]
        self.names[node] = names[0]
        arguments = {name: self.encode(given) for name, given in arguments_of(node).items()}
        trace = node.meta.get("stack_trace") or ""
        self.emit(f"torch.ops.{node.target}", arguments, list(filter(None, names)), trace)

    def encode(self, argument: Any) -> Any:
        if isinstance(argument, fx.Node):
            if argument in self.names:
                return reference(self.names[argument])
            return {"as_sym_int": expression(value_of(argument))}
        if isinstance(argument, list | tuple):
            return {"as_optional_tensors": [self.encode(item) for item in argument]}
        kinds = {bool: "bool", int: "int", float: "float", str: "string", type(None): "none"}
        if type(argument) in kinds:
            return {f"as_{kinds[type(argument)]}": argument}
        if isinstance(argument, torch.dtype):
            return {"as_scalar_type": CODES[argument]}
        if isinstance(argument, torch.device):
            return {"as_device": {"type": "cuda"}}
        if isinstance(argument, torch.memory_format):
            return {"as_memory_format": CONTIGUOUS}
        return {"as_layout": STRIDED}

    def archive(self, values: tuple[int, ...], is_static: bool) -> bytes:
        """Unless it is static, its first inputs are the symbols, with `values` as examples."""
        examples = dict(zip(self.symbols, map(sympy.Integer, values), strict=True))
        named = {
            symbol: sympy.Symbol(f"s{index}", integer=True, positive=True)
            for index, symbol in enumerate([] if is_static else self.symbols)
        }

        def spell(size: sympy.Expr) -> Any:
            example = {"as_int": int(size.xreplace(examples))}
            if is_static or not size.free_symbols:
                return example
            return {"as_expr": {"expr_str": sympy.srepr(size.xreplace(named)), "hint": example}}

        numbers = {name.name: symbol for symbol, name in named.items()}
        inputs = [*({"as_sym_int": {"as_name": name}} for name in numbers), *self.inputs]
        module = {
            "graph": {
                "nodes": self.nodes,
                "tensor_values": self.tensors,
                "sym_int_values": numbers,
            },
            "signature": {
                "input_specs": [{"user_input": {"arg": given}} for given in inputs],
                "output_specs": [{"user_output": {"arg": result}} for result in self.outputs],
            },
            "module_call_graph": [],
        }
        program = {
            "graph_module": module,
            "range_constraints": {name: {"min_val": 1} for name in numbers},
            "schema_version": {"major": 8, "minor": 14},
        }
        return zipped(json.dumps(program, default=spell))


def reference(name: str) -> Any:
    return {"as_tensor": {"name": name}}


def zipped(program: str) -> bytes:
    files = {
        "archive_format": "pt2",
        "models/model.json": program,
        "data/weights/model_weights_config.json": '{"config": {}}',
        "data/constants/model_constants_config.json": '{"config": {}}',
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), text)  # With a fixed date.
    return buffer.getvalue()
