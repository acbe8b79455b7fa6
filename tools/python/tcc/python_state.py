"""The Python values that a model can reach, and so can change from one call to the next."""

import functools
import random
import sys
import sysconfig
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeAlias

import torch
from torch import Tensor, nn

ABSENT = object()
LIBRARIES = tuple(f"{Path(file).parent}/" for file in (torch.__file__, __file__))
NOT_THE_USERS = (*LIBRARIES, *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))
#: A recurrent layer rebuilds these lists whenever export swaps its parameters.
DERIVED = {"_flat_weights", "_flat_weight_refs"}
#: A larger NumPy array is taken for data, and is not watched.
MOST_ARRAY_BYTES = 1 << 16
MEMBERS = {"_parameters", "_buffers", "_modules"}


#: The name of each value that has changed, by its holder's owner and its key.
Changes: TypeAlias = Mapping[tuple[int, Any], str]


class Holder(NamedTuple):
    """A container, seen as a dict. `write` takes all of its new contents."""

    #: The id of what it is part of.
    owner: int
    name: Callable[[Any], str]
    read: Callable[[], dict[Any, Any]]
    write: Callable[[dict[Any, Any]], object]


def is_same(a: Any, b: Any) -> bool:
    plain = (bool, int, float, str, bytes, torch.Size, torch.device)
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(is_same, a, b))
    # Comparing a dynamic size would add a guard.
    return a is b or (type(a) is type(b) and type(a) in plain and repr(a) == repr(b))


def is_rebuilt(a: Any, b: Any) -> bool:
    """A new list of the same items, as torchvision makes of its anchors in each call."""
    return type(a) is list and type(b) is list and is_same(tuple(a), tuple(b))


def keyed(
    owner: object,
    name: Callable[[Any], str],
    read: Callable[[], dict[Any, Any]],
    assign: Callable[[Any, Any], object],
    delete: Callable[[Any], object],
) -> Holder:
    def write(contents: dict[Any, Any]) -> None:
        present = read()
        for key in present.keys() - contents.keys():
            delete(key)
        for key, value in contents.items():
            if present.get(key, ABSENT) is not value:
                assign(key, value)

    return Holder(id(owner), name, read, write)


def of_dict(
    name: Callable[[Any], str], members: Any, keeps: Callable[[Any], bool] = lambda _: True
) -> Holder:
    def read() -> dict[Any, Any]:
        return {key: value for key, value in list(members.items()) if keeps(key)}

    return keyed(members, name, read, members.__setitem__, members.__delitem__)


def names_in(code: types.CodeType) -> set[str]:
    inner = (names_in(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return set(code.co_names).union(*inner)


def holders_of_function(function: types.FunctionType) -> Iterator[Holder]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    filled = {name: cell for name, cell in cells.items() if cell != types.CellType()}
    yield keyed(
        function,
        str,
        lambda: {name: cell.cell_contents for name, cell in filled.items()},
        lambda name, value: setattr(filled[name], "cell_contents", value),
        lambda name: delattr(filled[name], "cell_contents"),
    )
    seen = of_dict(str, function.__globals__, names_in(function.__code__).__contains__)
    yield seen._replace(owner=id(function.__code__))


def is_users_class(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return cls.__module__ == "__main__" or not (file is None or file.startswith(NOT_THE_USERS))


def is_open(value: Any) -> bool:
    """Loggers, queues and their like change by themselves."""
    package = type(value).__module__.partition(".")[0]
    is_closed = package in sys.stdlib_module_names or package in ("torch", "tcc")
    is_closed |= isinstance(value, types.ModuleType)
    is_record = isinstance(value, nn.Module | types.SimpleNamespace) or package == "argparse"
    return (is_record or not is_closed) and isinstance(getattr(value, "__dict__", None), dict)


def holders_of(path: str, value: Any) -> Iterator[Holder]:
    def attribute(key: str) -> str:
        return f"{path}.{key}".lstrip(".")

    def item(key: Any) -> str:
        owner, _, last = path.rpartition(".")
        shown = repr(key) if isinstance(key, int | str) else "..."
        return f"{owner}.{key}".lstrip(".") if last in MEMBERS else f"{path}[{shown}]"

    if isinstance(value, dict):
        yield of_dict(item, value)
    elif isinstance(value, list | deque | set):

        def refill(contents: dict[Any, Any]) -> None:
            value.clear()
            value.update(contents) if isinstance(value, set) else value.extend(contents.values())

        entries = dict.fromkeys if isinstance(value, set) else enumerate
        yield Holder(id(value), item, lambda: dict(entries(value)), refill)
    elif type(value).__name__ == "ndarray":
        if value.dtype.kind in "biuf" and value.nbytes <= MOST_ARRAY_BYTES:

            def refill_array(contents: dict[Any, Any]) -> None:
                value.flat = sys.modules["numpy"].frombuffer(contents[...], value.dtype)

            yield Holder(id(value), lambda _: path, lambda: {...: value.tobytes()}, refill_array)
    elif isinstance(value, types.FunctionType):
        if not value.__code__.co_filename.startswith(NOT_THE_USERS):
            yield from holders_of_function(value)
    elif isinstance(value, type):
        if is_users_class(value):
            yield keyed(
                value,
                lambda key: f"{value.__name__}.{key}",
                lambda: {k: v for k, v in vars(value).items() if not k.startswith("__")},
                functools.partial(setattr, value),
                functools.partial(delattr, value),
            )
    elif is_open(value):
        yield of_dict(attribute, vars(value), lambda key: key not in DERIVED)


def parts_of(value: Any) -> tuple[Any, ...]:
    """What it refers to, and cannot replace."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, types.MethodType):
        return value.__self__, value.__func__
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.FunctionType):
        return (getattr(value, "__wrapped__", None),)
    return value.__bases__ if isinstance(value, type) else (type(value),)


class Poison:
    """Takes the place of a value, and fails whatever looks at it."""

    def refuse(self, *_: object) -> NoReturn:
        raise RuntimeError("the model reads this value")

    __getattribute__ = __bool__ = __eq__ = __repr__ = refuse


#: The referent of a proxy may be gone.
LEAVES = {Poison, bool, int, float, str, *weakref.ProxyTypes}


class Snapshot:
    def __init__(self, model: nn.Module) -> None:
        self.saved: list[tuple[Holder, dict[Any, Any]]] = []
        #: The name of each tensor, and the tensor, by its id.
        self.tensors: dict[int, tuple[str, Tensor]] = {}
        seen: dict[int, Any] = {}
        pending: deque[tuple[str, Any]] = deque([("", model)])
        while pending:
            path, value = pending.popleft()
            if id(value) in seen or type(value) in LEAVES:
                continue
            seen[id(value)] = value
            if isinstance(value, Tensor):
                self.tensors[id(value)] = path, value
                continue
            pending.extend((path, part) for part in parts_of(value))
            for holder in holders_of(path, value):
                self.saved.append((holder, holder.read()))
                pending.extend((holder.name(key), part) for key, part in self.saved[-1][1].items())

    def differences(self) -> Iterator[tuple[Holder, dict[Any, Any], Any, Any]]:
        """Each holder with its saved contents, a key that has changed, and the new value."""
        for holder, before in self.saved:
            now = holder.read()
            for key in before | now:
                if not is_same(before.get(key, ABSENT), now.get(key, ABSENT)):
                    yield holder, before, key, now.get(key, ABSENT)

    def changes(self) -> Changes:
        return {
            (holder.owner, key): holder.name(key)
            for holder, before, key, now in self.differences()
            if not is_rebuilt(before.get(key), now)
        }

    def restore(self) -> None:
        for holder, before, _, _ in list(self.differences()):
            holder.write(before)

    def poison(self, changes: Changes) -> None:
        for holder, _ in self.saved:
            if keys := [key for owner, key in changes if owner == holder.owner]:
                holder.write(holder.read() | {key: Poison() for key in keys})

    def has_poison(self) -> bool:
        return any(type(value) is Poison for *_, value in self.differences())


def python_generators() -> object:
    """The states of the random generators that export cannot see."""
    numpy = sys.modules.get("numpy.random")
    words, *place = numpy.get_state()[1:] if numpy else (b"",)
    return random.getstate(), bytes(words), place
