"""Traces an optimizer, and writes what lib/Import/TracedOptimizer.cpp reads."""

import json
from typing import Any

import torch
from torch import fx, nn

from ..errors import Error
from ..graphs import aten, value_of
from ..pt2 import Writer, is_writable, reference
from .checking import check_against_optimizer
from .exploring import Exploration
from .graph import Input, needed_by
from .layout import Json, layout_of
from .naming import hyperparameter_name, state_names
from .passage import Refusal
from .scalars import compute_type
from .subject import OF_GROUP, Subject
from .updates import Update, updates_of


def write_graph(writer: Writer, update: Update) -> None:
    for node in needed_by(update.roots()):
        if node.op == "placeholder":
            continue
        if node.target.__name__ != "getitem" and not is_writable(node):
            raise Refusal(f"it calls {node.target} with a type that tcc lacks")
        writer.add_call(node)
    if (holds := update.requirement) is not None:
        target, arguments = (
            f"torch.ops.{aten._assert_async.default}",
            reference(writer.names[holds]),
        )
        writer.emit(target, {"self": arguments}, [], source_of_failure(holds))


def source_of_failure(requirement: fx.Node) -> str:
    """The line of the first test that leads to an exception."""
    traces = [
        node.meta.get("stack_trace")
        for node in needed_by([requirement])
        if node.meta.get("leads_to_failure")
    ]
    return traces[0] if traces else ""


def json_of_update(exploration: Exploration, update: Update, names: dict[Input, str]) -> Json:
    subject, group = exploration.subject, update.owners[0][0]
    writer, inputs = Writer([]), []
    for each in [
        update.parameter,
        update.gradient,
        *update.state(),
        *update.inputs("hyperparameter"),
    ]:
        node = exploration.graph.input(each)
        writer.names[node] = writer.declare(value_of(node))
        entry = {"value": writer.names[node], "role": each.role, "name": names.get(each, each.role)}
        if each.role == "hyperparameter":
            entry["name"] = hyperparameter_name(each.key, group, len(subject.groups))
            entry["initial"] = exploration.hyperparameters[group][each.key]
        inputs.append(entry)
    write_graph(writer, update)
    alike = [
        x
        for x in update.state()
        if (x.shape, x.dtype) == (update.parameter.shape, update.parameter.dtype)
    ]
    return {
        "parameters": [subject.names[owner] for owner in update.owners],
        "inputs": inputs,
        "outputs": [writer.names[node] for node in update.results.values()],
        "graph": {"nodes": writer.nodes, "tensor_values": writer.tensors},
        "shared": [names[each] for each in update.shared()],
        "moments": [names[each] for each in update.moments()],
        "like_parameter": [names[each] for each in alike],
    }


def trace(subject: Subject, check: bool) -> Json:
    exploration = Exploration(subject)
    updates = updates_of(exploration)
    names = state_names(updates)
    written = [json_of_update(exploration, *each) for each in zip(updates, names, strict=True)]
    if check:
        check_against_optimizer(exploration, updates)
    return {"updates": written, "layout": json.dumps(layout_of(exploration, updates, names))}


def trace_in_f32(subject: Subject, check: bool, as_it_is: Json) -> Json:
    """For the flags that update 16-bit parameters in f32. Only they mind if it fails."""
    try:
        traced = trace(subject, check)
    except (Refusal, Error) as refusal:
        return {"refusal": f"tcc cannot trace the optimizer: {refusal}"}
    # State that the optimizer has in f32 beside a 16-bit parameter stays so.
    narrow = {name: u["like_parameter"] for u in as_it_is["updates"] for name in u["parameters"]}
    for update in traced["updates"]:
        allowed = narrow[update["parameters"][0]]
        update["like_parameter"] = [name for name in update["like_parameter"] if name in allowed]
    return traced


def describe(optimizer: Any) -> str:
    """The words that a checkpoint must agree with: the class, and the options that are on."""
    words = [type(optimizer).__name__]
    for number, group in enumerate(optimizer.param_groups):
        words += [
            f"group{number}.{key}={value}".replace(" ", "_")
            for key, value in group.items()
            if key not in OF_GROUP and isinstance(value, bool | str) and value
        ]
    return " ".join(words)


def optimizer_files(
    optimizer: torch.optim.Optimizer, model: nn.Module, check: bool
) -> dict[str, str]:
    """The `extra_files` for torch.export.save. The optimizer stays as it is."""
    with torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
        try:
            subject = Subject(optimizer, model, in_f32=False)
            traces = {"as_it_is": trace(subject, check)}
        except Refusal as refusal:
            message = f"cannot trace the optimizer {type(optimizer).__name__}: {refusal}"
            raise Error(message) from refusal.__context__
        if any(compute_type(p.dtype) != p.dtype for p in subject.parameters.values()):
            wide = Subject(optimizer, model, in_f32=True)
            traces["in_f32"] = trace_in_f32(wide, check, traces["as_it_is"])
    contents = {"description": describe(optimizer), **traces}
    return {"tcc_optimizer.json": json.dumps(contents, default=lambda size: {"as_int": int(size)})}
