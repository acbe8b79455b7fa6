"""torch.export, without what it silently loses."""

import contextlib
import copy
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from . import adapters
from .examples import Arguments, Example, arguments_in, own_copy, state_of, tensors_in
from .files import replacing
from .live_check import check_against_model
from .named_tuples import make_named_tuples_savable
from .optim.saving import optimizer_files
from .python_state import Changes
from .sharing import overlaps_in, ties_in
from .small_sizes import first_difference, settle_minima
from .tracing import Trace, require_no_backward_hooks, trace_calls, trace_program

#: A file without weights keeps the persistent buffers up to this size, and all other buffers.
SMALL_BYTES = 1 << 20


def slots(model: nn.Module) -> Iterator[tuple[str, dict[str, Any], str]]:
    """The full name of each buffer and tensor attribute, the dict that holds it, and its key."""
    for path, owner in model.named_modules(remove_duplicate=False):
        for members in (owner._buffers, vars(owner)):
            for key in [key for key, value in members.items() if isinstance(value, Tensor)]:
                yield f"{path}.{key}".lstrip("."), members, key


def initial_buffers(model: nn.Module) -> dict[str, Tensor]:
    """Values for the non-persistent buffers on the meta device, if Transformers has any."""
    found: dict[str, Tensor] = {}
    makers = [module for module in model.modules() if hasattr(module, "_init_weights")]
    for path, owner in model.named_modules(remove_duplicate=False):
        names = owner._non_persistent_buffers_set
        lost = {
            n: b for n, b in owner._buffers.items() if n in names and b is not None and b.is_meta
        }
        maker = [module for module in makers if lost and owner in module.modules()][-1:]
        if not maker:
            continue
        # What it leaves as it was differs between two tries.
        tries = []
        for filling in (0, 1):
            twin = copy.copy(owner)
            twin._buffers = {n: torch.full_like(b, filling, device="cpu") for n, b in lost.items()}
            twin._buffers = owner._buffers | twin._buffers
            twin._parameters = {
                name: None if p is None else nn.Parameter(p.to("meta"), p.requires_grad)
                for name, p in owner._parameters.items()
            }
            twin._modules = {}
            with torch.no_grad(), torch.device("cpu"), contextlib.suppress(AttributeError):
                maker[0]._init_weights(twin)
            tries.append(twin._buffers)
        same = [name for name in lost if torch.equal(tries[0][name], tries[1][name])]
        found |= {f"{path}.{name}".lstrip("."): tries[0][name] for name in same}
    return found


@contextlib.contextmanager
def buffers_on_meta(model: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Export cannot mix devices. Gives the values that it has set aside."""
    places = [(name, members, key, members[key]) for name, members, key in slots(model)]
    twins = {id(tensor): tensor.to("meta") for *_, tensor in places}
    values = initial_buffers(model) | {name: t for name, _, _, t in places if not t.is_meta}
    try:
        for _, members, key, tensor in places:
            members[key] = twins[id(tensor)]
        yield values
    finally:
        for _, members, key, tensor in places:
            members[key] = tensor


def drop_weights(program: torch.export.ExportedProgram, values: Mapping[str, Tensor]) -> None:
    for name, tensor in program.state_dict.items():
        value = values.get(name, tensor)
        if isinstance(tensor, nn.Parameter):
            kept = values[name].detach() if name in values else tensor.to("meta")
            program.state_dict[name] = nn.Parameter(kept, tensor.requires_grad)
        else:
            program.state_dict[name] = value if value.nbytes <= SMALL_BYTES else value.to("meta")
    program.constants.update({name: values[name] for name in program.constants if name in values})
    read = {node.name for node in program.graph.nodes if node.users}
    for spec in program.graph_signature.input_specs:
        constant = program.constants.get(spec.target)
        if isinstance(constant, Tensor) and constant.is_meta and spec.arg.name in read:
            warnings.warn(
                f"'{spec.target}' has no value, and no file of weights will hold it; "
                "set it to a real tensor before exporting",
                stacklevel=3,
            )


def state_read_again(model: nn.Module, arguments: Arguments, trace: Trace) -> Changes:
    """The Python state that a call changes, unless it only overwrites it, as weight_norm does."""
    if not trace.changes:
        return {}
    usual = trace_calls(model, arguments, trace)
    poisoned = trace_calls(model, arguments, trace, trace.changes)
    if not usual or not poisoned or poisoned.keeps_poison:
        return trace.changes
    return trace.changes if first_difference(usual.calls, poisoned.calls, {}) else {}


def export(
    model: nn.Module,
    example: Example,
    path: str | os.PathLike[str] = "model.pt2",
    *,
    dynamic_shapes: Any = None,
    weights: bool = True,
    check: bool = True,
    optimizer: torch.optim.Optimizer | None = None,
) -> Path:
    """Saves the model for tcc, and returns the path. Raises Error for what no file can keep.

    `example` is forward's one argument, a tuple of them, or a dict of keyword arguments. The file
    has no weights if the model is on the meta device, or with `weights=False`. With `check`, the
    traced program must give the outputs and gradients that the model does for the example.
    The step of `optimizer` goes into the file too, for --mode=train.
    """
    state, given = state_of(model), arguments_in(example)
    if any(tensor.requires_grad for tensor in [*state.values(), *tensors_in(given)]):
        require_no_backward_hooks(model)
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # A ShapesCollection knows the user's tensors.
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, *given)
    extra_files = {} if optimizer is None else optimizer_files(optimizer, model, check)
    on_meta = any(parameter.is_meta for parameter in model.parameters())
    with contextlib.ExitStack() as stack, torch.inference_mode(False), torch.enable_grad():
        values = stack.enter_context(buffers_on_meta(model)) if on_meta else {}
        # Given one tensor twice, export would read only the second input.
        arguments = tree_map_only(Tensor, lambda t: own_copy(t, "meta" if on_meta else None), given)
        trace = trace_program(model, arguments, dynamic_shapes)
        doubtful = state_read_again(model, arguments, trace)
        if check or doubtful:
            check_against_model(model, arguments, trace, doubtful)
        if dynamic_shapes is not None:
            settle_minima(model, arguments, trace, dynamic_shapes)

    program = trace.program
    listed = {spec.target for spec in program.graph_signature.input_specs}
    constants = {name: t for name, t in program.constants.items() if isinstance(t, Tensor)}
    additions = {
        "ties": {alias: name for alias, name in ties_in(state).items() if {alias, name} <= listed},
        "overlaps": overlaps_in(constants | state),
        "pure_ops": True,  # Tracing has refused any custom op that writes.
        **adapters.record_of(model),
    }
    if on_meta or not weights:
        drop_weights(program, values | adapters.first_values(model))
    make_named_tuples_savable(program)
    extra_files["tcc.json"] = json.dumps(additions)
    with replacing(Path(path)) as file:
        torch.export.save(program, file, extra_files=extra_files)
    return Path(path)
