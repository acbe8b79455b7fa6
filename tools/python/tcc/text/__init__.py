"""Exports a Hugging Face model to generate text, and runs the result. See docs/text.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .exporting import export
    from .generator import Generator

__all__ = ["Generator", "export"]


def __getattr__(name: str) -> Any:
    """Generating needs no Transformers, and --help no PyTorch."""
    homes = {"Generator": "generator", "export": "exporting"}
    if name not in homes:
        raise AttributeError(f"module 'tcc.text' has no attribute '{name}'")
    return getattr(importlib.import_module(f".{homes[name]}", __name__), name)
