"""Drives the tcc compiler from PyTorch. See docs/python.md."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from .errors import CompileError, Error, Mismatch
from .installation import prefix

if TYPE_CHECKING:
    from .cache import cache_info
    from .dynamo import backend
    from .exporting import export
    from .module import load
    from .tuning import tune
    from .verification import verify

__all__ = [
    "CompileError",
    "Error",
    "Mismatch",
    "backend",
    "cache_info",
    "export",
    "load",
    "prefix",
    "tune",
    "verify",
]


def __getattr__(name: str) -> Any:
    """The command imports this package too, and must not wait for PyTorch."""
    homes = {
        "backend": "dynamo",
        "cache_info": "cache",
        "export": "exporting",
        "load": "module",
        "tune": "tuning",
        "verify": "verification",
    }
    if name not in homes:
        raise AttributeError(f"module 'tcc' has no attribute '{name}'")
    return getattr(importlib.import_module(f".{homes[name]}", __name__), name)


if "torch" in sys.modules:  # An installed package is also found through its entry point.
    importlib.import_module(".dynamo", __name__)
