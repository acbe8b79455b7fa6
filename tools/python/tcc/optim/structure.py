"""The form of an optimizer's Python state: its containers, and what kind of value each leaf is."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from .graph import Key, Shape

CONTAINERS = (dict, OrderedDict, defaultdict, list, tuple, deque)


@dataclass(frozen=True)
class Constant:
    """It is the same before every step that finds this form."""

    value: Any = field(compare=False)
    identity: Any

    @classmethod
    def of(cls, value: Any) -> "Constant":
        is_plain = isinstance(value, int | float | str | torch.dtype | torch.device | torch.Size)
        return cls(value, (type(value), repr(value)) if is_plain else id(value))


@dataclass(frozen=True)
class Filled:
    """A tensor from before the first step. Without a `value`, it is a copy of the parameter."""

    value: float | None
    shape: Shape
    dtype: torch.dtype


@dataclass(frozen=True)
class Variable:
    """The compiled step keeps it. `kind` is Tensor, or the type of a Python number."""

    kind: type
    shape: Shape = ()
    dtype: torch.dtype = torch.float64


@dataclass(frozen=True)
class Hyperparameter:
    value: float
    like: Variable


@dataclass(frozen=True)
class Container:
    kind: type
    items: tuple[tuple[Any, "Form"], ...]
    #: A deque's longest length, or a defaultdict's factory.
    extra: Any = None


Leaf: TypeAlias = Constant | Filled | Variable | Hyperparameter
Form: TypeAlias = Leaf | Container


def form_of_value(value: Any, key: Key, leaf: Callable[[Any, Key], Leaf]) -> Form:
    if type(value) not in CONTAINERS:
        return leaf(value, key)
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    items = tuple((name, form_of_value(item, (*key, name), leaf)) for name, item in pairs)
    extra = getattr(value, "maxlen", None) or getattr(value, "default_factory", None)
    return Container(type(value), items, extra)


def value_of_form(form: Form, key: Key, leaf: Callable[[Leaf, Key], Any]) -> Any:
    if not isinstance(form, Container):
        return leaf(form, key)
    items = {name: value_of_form(item, (*key, name), leaf) for name, item in form.items}
    if form.kind is defaultdict:
        return defaultdict(form.extra, items)
    if form.kind is deque:
        return deque(items.values(), form.extra)
    return form.kind(items if issubclass(form.kind, dict) else items.values())


def leaves_of(form: Form, key: Key) -> Iterator[tuple[Key, Leaf]]:
    if isinstance(form, Container):
        for name, item in form.items:
            yield from leaves_of(item, (*key, name))
    else:
        yield key, form
