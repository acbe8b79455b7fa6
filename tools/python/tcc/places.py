"""Finds a program's state in a tree of modules, anew for each call."""

from typing import Any

from torch import Tensor, nn

from .errors import Error
from .program import Port

#: The number of a module, and the name of one of its members.
Place = tuple[int, str]


class Places:
    """It holds no module and no tensor, since the user may replace any between two calls."""

    def __init__(self, ports: list[Port]) -> None:
        #: Parents come first. The root is module 0, and is not listed.
        self.modules: list[Place] = []
        numbers = {"": 0}

        def place_of(name: str) -> Place:
            owner, _, last = name.rpartition(".")
            if owner not in numbers:
                self.modules.append(place_of(owner))
                numbers[owner] = len(self.modules)
            return numbers[owner], last

        self.tensors = {port: place_of(port.name) for port in ports}
        self.ties = [(port, name, place_of(name)) for port in ports for name in port.aliases]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Places":
        return self

    def tensors_in(self, root: nn.Module) -> dict[Port, Tensor]:
        owners = [root]
        for parent, name in self.modules:
            child = owners[parent]._modules.get(name)
            owners.append(getattr(owners[parent], name) if child is None else child)
        found = {port: member(owners[at], name) for port, (at, name) in self.tensors.items()}
        for port, alias, (at, name) in self.ties:
            other = member(owners[at], name)
            if other is not found[port] and not other.is_set_to(found[port]):
                raise Error(
                    f"'{alias}' is no longer the same tensor as '{port.name}', but the model was "
                    "compiled with them tied; assign one tensor to both"
                )
        return found


def member(owner: nn.Module, name: str) -> Tensor:
    """nn.Module's own look-up is ten times as slow. It serves a parameter that pruning or a
    parametrization has replaced."""
    found: Tensor | None = owner._parameters.get(name)
    if found is None:
        found = owner._buffers.get(name)
    return getattr(owner, name) if found is None else found
