"""torch.compile(model, backend="tcc").

AOTAutograd removes subclasses, mutation and custom autograd.Functions, and gives a forward and a
backward graph of ATen operators. The stretches of those that tcc takes become compiled segments.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions
from torch._dynamo import convert_frame
from torch._dynamo.backends import registry
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from . import installation
from .errors import Error
from .graphs import is_random, operator_name
from .randomness import separate_masks
from .segments import Settings
from .splitting import split


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's, for the operators that tcc lacks."""
    table = {op: rule for op, rule in core_aten_decompositions().items() if operator_name(op)}
    taken = installation.supported(frozenset(map(operator_name, table)))
    return {
        op: rule
        for op, rule in table.items()
        if operator_name(op) not in taken and torch.Tag.nondeterministic_seeded not in op.tags
    }


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
    separate_masks(joint)
    # Saving what was drawn spares a checkpointed region from saving and restoring random state.
    for node in filter(is_random, joint.graph.nodes):
        for part in (node, *(node.users if isinstance(node.meta.get("val"), tuple | list) else ())):
            part.meta.pop("recompute", None)
    return min_cut_rematerialization_partition(joint, inputs, **options)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are the fields of Settings. Inductor's `mode` means nothing here."""
    try:
        settings = Settings(**(options or {}))
    except TypeError:
        known = ", ".join(Settings.__dataclass_fields__)
        raise Error(f"the options of tcc are {known}, not {', '.join(options or ())}") from None

    def compile_graph(graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        separate_masks(graph)
        return split(graph, settings)

    wrapped = aot_autograd(
        fw_compiler=compile_graph, partition_fn=partition, decompositions=decompositions()
    )
    compiled: Callable[..., Any] = wrapped(module, example_inputs)
    return compiled


def apart_from_checkpoints(trace: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(trace)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: saved):
            return trace(*arguments, **options)

    return wrapped


# PyTorch 2.4 lets a checkpoint around a compiled call save the fake tensors of the trace, which
# then meet its real random state. Later releases keep them apart themselves.
if not hasattr(torch._C._autograd, "_saved_tensors_hooks_set_tracing"):
    convert_frame._compile = apart_from_checkpoints(convert_frame._compile)
if "tcc" not in registry._BACKENDS and "tcc" not in getattr(registry, "_COMPILER_FNS", ()):
    registry.register_backend(backend, name="tcc")
