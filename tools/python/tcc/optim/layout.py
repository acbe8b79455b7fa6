"""Says how a compiled step's state corresponds to that of the optimizer in PyTorch, as JSON.

The compiler puts it in the object unread, and state_dicts.py follows it. Its "groups" list the
parameters. Its "updates" list those that are treated alike, the "phases" that their "state" and
their "group" pass through, and the variable that counts them.
"""

from collections.abc import Callable
from typing import Any

import torch

from .exploring import Exploration
from .graph import Input, Key
from .naming import hyperparameter_name
from .structure import Constant, Container, Filled, Form, Hyperparameter, Variable, leaves_of
from .subject import OF_GROUP
from .updates import PHASE, Update

Json = dict[str, Any]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def plain(value: Any) -> Json:
    """A constant. One that JSON cannot hold is left out of a state_dict."""
    if isinstance(value, list | tuple | dict):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        kind = next(each.__name__ for each in (dict, list, tuple) if isinstance(value, each))
        return {"container": kind, "items": [[name, plain(item)] for name, item in pairs]}
    if isinstance(value, torch.dtype):
        return {"type": dtype_name(value)}
    return {"value": value} if isinstance(value, int | float | str | None) else {"opaque": True}


def encode(form: Form, key: Key, leaf: Callable[[Variable | Hyperparameter, Key], Json]) -> Json:
    if isinstance(form, Container):
        if not all(isinstance(name, int | str) for name, _ in form.items):
            return {"opaque": True}
        items = [[name, encode(item, (*key, name), leaf)] for name, item in form.items]
        kind = "dict" if issubclass(form.kind, dict) else form.kind.__name__
        return {"container": kind, "items": items, "most": form.extra if kind == "deque" else None}
    if isinstance(form, Filled):
        return {"filled": form.value, "shape": form.shape, "dtype": dtype_name(form.dtype)}
    return plain(form.value) if isinstance(form, Constant) else leaf(form, key)


def layout_of_update(exploration: Exploration, update: Update, names: dict[Input, str]) -> Json:
    subject, owner, shared = exploration.subject, update.owners[0], update.shared()
    group = subject.groups[owner[0]]

    def leaf(form: Variable | Hyperparameter, key: Key) -> Json:
        if isinstance(form, Hyperparameter):
            name = hyperparameter_name(key, owner[0], len(subject.groups))
            return {"hyperparameter": name, "exported": form.value}
        variable = Input("state", key, form.shape, form.dtype)
        return {
            "variable": names[variable],
            "is_shared": variable in shared,
            "kind": form.kind.__name__,
            "shape": form.shape,
            "dtype": dtype_name(form.dtype),
        }

    places = [subject.holders[number].place for number in exploration.holders_of[owner]]
    phases, elsewhere = [], set()
    for forms in exploration.phases[owner]:
        by_place = dict(zip(places, forms, strict=True))
        phase = {place: encode(by_place.pop(place), (place,), leaf) for place in ("state", "group")}
        phase["group"]["items"] += [
            [key, plain(group[key])] for key in OF_GROUP[1:] if key in group
        ]
        phases.append(phase)
        elsewhere.add(frozenset(x for at, form in by_place.items() for x in leaves_of(form, (at,))))
    changing = frozenset.union(*elsewhere) - frozenset.intersection(*elsewhere)
    return {
        "parameters": [subject.names[each] for each in update.owners],
        "phases": phases,
        "counter": leaf(Variable(int, (), PHASE.dtype), PHASE.key) if PHASE in names else None,
        "outside": sorted({".".join(map(str, key)) for key, _ in changing}),
    }


def layout_of(
    exploration: Exploration, updates: list[Update], names: list[dict[Input, str]]
) -> Json:
    subject = exploration.subject
    return {
        "groups": [
            {
                "parameters": [name for owner, name in subject.names.items() if owner[0] == number],
                "options": plain({key: value for key, value in group.items() if key != "params"}),
            }
            for number, group in enumerate(subject.groups)
        ],
        "updates": [
            layout_of_update(exploration, *each) for each in zip(updates, names, strict=True)
        ],
    }
