"""What the compiled step calls an optimizer's hyper-parameters and state."""

import re

from .graph import Input, Key
from .updates import Update

#: Kinds of state that the compiler has itself.
RESERVED = re.compile(r"master|grad|ema|part.*|clip_norm|ema_decay")


def spell(keys: Key) -> str:
    name = re.sub(r"\W", "_", "_".join(map(str, keys)), flags=re.ASCII)
    return f"own_{name}" if RESERVED.fullmatch(name) else name


def hyperparameter_name(key: Key, group: int, group_count: int) -> str:
    is_beta = len(key) == 3 and key[1] == "betas"
    name = f"beta{key[2] + 1}" if is_beta else spell(key[1:])
    return name if group_count == 1 else f"group{group}.{name}"


def state_names(updates: list[Update]) -> list[dict[Input, str]]:
    """Shared state has its whole name. For the rest, the compiler adds the parameter's."""
    all_names = []
    clocks: dict[int, dict[object, int]] = {}
    for update in updates:
        names: dict[Input, str] = {}
        for each in update.state():
            name = spell(each.key[each.key[0] in ("state", "tcc") :])
            while name in names.values():
                name += "_"
            names[each] = name
        # Updates of a group share their scalars if they compute them alike.
        group, shared = update.owners[0][0], update.shared()
        known = clocks.setdefault(group, {})
        clock = tuple((names[each], update.results[each]) for each in shared)
        number = known.setdefault(clock, len(known))
        suffix = f"@group{group}" + (f"_{number}" if number else "")
        all_names.append(names | {each: f"optimizer.{names[each]}{suffix}" for each in shared})
    return all_names
