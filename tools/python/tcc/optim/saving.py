"""Traces an optimizer, and writes what lib/Import/TracedOptimizer.cpp reads."""

import json
from typing import Any

import torch
from torch import fx, nn

from ..errors import Error
from ..graphs import is_getitem, value_of
from ..pt2 import Writer, is_writable, reference
from .checking import check_against_optimizer
from .exploring import Exploration
from .graph import Input, Key, needed_by
from .layout import Json, layout_of
from .naming import hyperparameter_name, state_names
from .passage import Refusal
from .scalars import compute_type
from .subject import OF_GROUP, Subject
from .updates import Update, updates_of


class Function:
    """One of those that include/tcc/Train/TracedUpdate.h describes."""

    def __init__(self, exploration: Exploration) -> None:
        self.exploration, self.writer = exploration, Writer([])
        self.inputs: list[Json] = []

    def take(self, node: fx.Node, role: str, name: str) -> None:
        value = self.writer.names[node] = self.writer.declare(value_of(node))
        self.inputs.append({"value": value, "role": role, "name": name})

    def take_hyperparameter(self, node: fx.Node, group: int, key: Key) -> None:
        settings = self.exploration.hyperparameters
        self.take(node, "hyperparameter", hyperparameter_name(key, group, len(settings)))
        self.inputs[-1]["initial"] = settings[group][key]

    def compute(self, results: list[fx.Node]) -> list[str]:
        for node in needed_by(results, self.writer.names.__contains__):
            if node in self.writer.names:
                continue
            if not is_getitem(node) and not is_writable(node):
                raise Refusal(f"it calls {node.target} with a type that tcc lacks")
            self.writer.add_call(node)
        return [self.writer.names[node] for node in results]

    def require(self, condition: fx.Node) -> None:
        """It has the line of the first test that leads to an exception."""
        tests = [node for node in needed_by([condition]) if node.meta.get("leads_to_failure")]
        arguments = {"self": reference(self.compute([condition])[0])}
        source = tests[0].meta["stack_trace"] if tests else ""
        self.writer.emit("torch.ops.aten._assert_async.default", arguments, [], source or "")

    def returning(self, results: list[fx.Node]) -> Json:
        graph = {"nodes": self.writer.nodes, "tensor_values": self.writer.tensors}
        return {"inputs": self.inputs, "outputs": self.compute(results), "graph": graph}


def json_of_update(
    exploration: Exploration, update: Update, names: dict[Input, str], gathered: list[fx.Node]
) -> Json:
    function, node_of, parameter = Function(exploration), exploration.graph.input, update.parameter
    for each in [parameter, update.gradient, *update.state()]:
        function.take(node_of(each), each.role, names.get(each, each.role))
    for each in update.inputs("hyperparameter"):
        function.take_hyperparameter(node_of(each), update.owners[0][0], each.key)
    for node in update.gathered():
        function.take(node, "gathered", f"output{gathered.index(node)}")
    if update.requirement:
        function.require(update.requirement)
    alike = [x for x in update.state() if (x.shape, x.dtype) == (parameter.shape, parameter.dtype)]
    return function.returning(list(update.results.values())) | {
        "parameters": [exploration.subject.names[owner] for owner in update.owners],
        "shared": [names[each] for each in update.shared()],
        "moments": [names[each] for each in update.moments()],
        "like_parameter": [names[each] for each in alike],
    }


def json_of_gathering(exploration: Exploration, gathered: list[fx.Node]) -> Json:
    function = Function(exploration)
    for node in needed_by(gathered):
        if node.op == "placeholder":
            owner, source = node.meta["input"].key
            if source.role == "gradient":
                function.take(node, "gradient", exploration.subject.names[owner])
            else:
                function.take_hyperparameter(node, owner[0], source.key)
    return function.returning(gathered)


def trace(subject: Subject, check: bool) -> Json:
    exploration = Exploration(subject)
    updates = updates_of(exploration)
    names = state_names(updates)
    gathered = list(dict.fromkeys(node for update in updates for node in update.gathered()))
    traced = {
        "updates": [
            json_of_update(exploration, *each, gathered)
            for each in zip(updates, names, strict=True)
        ],
        "gathering": json_of_gathering(exploration, gathered) if gathered else None,
        "layout": json.dumps(layout_of(exploration, updates, names)),
    }
    if check:
        check_against_optimizer(exploration, updates)
    return traced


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
