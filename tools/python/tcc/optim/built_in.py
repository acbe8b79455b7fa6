"""The layout (see layout.py) of the AdamW and SGD that flags choose."""

from typing import Any

import torch

from ..program import Port, Program, Role
from .layout import Json, dtype_name, plain


def options_of(program: Program, rate: str, decays: bool) -> Json:
    is_sgd = program.setting("--optimizer") == "sgd"
    options: dict[str, Any] = dict(
        (torch.optim.SGD if is_sgd else torch.optim.AdamW)([torch.zeros(1)]).defaults
    )
    if is_sgd:
        options["nesterov"] = bool(program.setting("--nesterov"))

    def setting(name: str) -> Json:
        return {"hyperparameter": name, "exported": 0.0}

    forms = {key: plain(value) for key, value in options.items()}
    forms |= {"lr": setting(rate), "weight_decay": setting("weight_decay") if decays else plain(0)}
    if not is_sgd:
        betas = [[0, setting("beta1")], [1, setting("beta2")]]
        forms |= {"eps": setting("eps"), "betas": {"container": "tuple", "items": betas}}
    if program.setting("--momentum"):
        forms["momentum"] = setting("momentum")
    return {"container": "dict", "items": list(forms.items())}


def update_of(program: Program, parameter: Port, options: Json) -> Json:
    like = {"kind": "Tensor", "shape": program.shape_of(parameter, None), "is_shared": False}
    like["dtype"] = dtype_name(parameter.dtype)
    step = {"variable": "optimizer.step", "kind": "Tensor", "shape": (), "is_shared": True}
    step["dtype"] = "float32"
    state = [
        ("step", step),
        *((kind, like | {"variable": kind}) for kind in ("exp_avg", "exp_avg_sq")),
    ]
    if program.setting("--optimizer") == "sgd":
        buffer = "momentum_buffer", like | {"variable": "momentum_buffer"}
        state = [buffer] if program.setting("--momentum") else []
    return {
        "parameters": [parameter.name],
        "phases": [
            {"state": {"container": "dict", "items": items}, "group": options}
            for items in ([[], state] if state else [[]])
        ],
        "counter": step | {"kind": "int"} if state else None,
        "outside": [],
    }


def built_in_layout(program: Program) -> Json:
    """The parameters that --lr and --no-decay treat alike form a group. The groups are in the order
    of the globs of --lr, and those that decay come first."""
    undecayed = set(program.setting("--no-decay").split())
    rates = dict(word.rsplit("=group", 1) for word in program.setting("--lr").split())
    members: dict[tuple[int, bool], list[Port]] = {}
    for port in program.having(Role.PARAMETER):
        members.setdefault((int(rates.get(port.name, 0)), port.name in undecayed), []).append(port)
    groups, updates = [], []
    for (number, is_undecayed), ports in sorted(members.items()):
        options = options_of(program, f"group{number}.lr" if rates else "lr", not is_undecayed)
        groups.append({"parameters": [port.name for port in ports], "options": options})
        updates += [update_of(program, port, options) for port in ports]
    return {"groups": groups, "updates": updates}
