"""torch.export.save refuses a named tuple that nobody has registered. A dict has the same names."""

import collections
from typing import Any

import torch
from torch.utils._pytree import SUPPORTED_SERIALIZED_TYPES, TreeSpec


def fields_of(spec: Any) -> list[str] | None:
    """None unless it stands for an unregistered named tuple, or for one of torch.return_types."""
    cls = spec.context if spec.type is collections.namedtuple else spec.type
    if not (isinstance(cls, type) and issubclass(cls, tuple)) or cls is tuple:
        return None
    known = SUPPORTED_SERIALIZED_TYPES.get(cls)
    if known and known.serialized_type_name != torch.utils._pytree.NO_SERIALIZED_TYPE_NAME_FOUND:
        return None
    return list(getattr(cls, "__match_args__", ())) or None


def with_dicts(spec: Any) -> Any:
    if spec.is_leaf():
        return spec
    # Releases differ in which of these they have.
    children = spec.children() if hasattr(spec, "children") else spec.children_specs
    fields = fields_of(spec)
    container = (dict, fields) if fields else (spec.type, spec.context)
    return TreeSpec(*container, [with_dicts(child) for child in children])


def make_named_tuples_savable(program: torch.export.ExportedProgram) -> None:
    for entry in program.module_call_graph:
        if entry.signature:
            entry.signature.in_spec = with_dicts(entry.signature.in_spec)
            entry.signature.out_spec = with_dicts(entry.signature.out_spec)
