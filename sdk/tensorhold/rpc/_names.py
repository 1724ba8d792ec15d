"""Functions and classes as "module:name", which is how they travel."""

import inspect
import sys
from types import BuiltinFunctionType
from typing import Any

import torch


def name_of(target: Any) -> str | None:
    """Where a function or class says that it is defined. None for anything else."""
    if isinstance(target, torch.jit.ScriptFunction):
        parts = [
            part for part in target.qualified_name.split(".")[1:] if not part.startswith("___torch_mangle")
        ]
        module, name = ".".join(parts[:-1]) or "__main__", parts[-1]
    elif isinstance(target, BuiltinFunctionType) and target.__module__:
        module, name = target.__module__, target.__name__  # torch.add claims to be in a hidden class
    elif callable(target) and isinstance(getattr(target, "__qualname__", None), str):
        home = getattr(target, "__objclass__", target)
        module, name = getattr(home, "__module__", ""), target.__qualname__
    else:
        return None
    return f"{usual_name(module)}:{name}" if module else None


def usual_name(module: str) -> str:
    """A child of multiprocessing has another name for the main script."""
    return "__main__" if module == "__mp_main__" else module


def find_loaded(name: str) -> Any:
    """What has that name, or None. It imports nothing, and runs no module's __getattr__."""
    module, _, path = name.partition(":")
    first, *rest = path.split(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(first)
    for part in rest:
        found = inspect.getattr_static(found, part, None) if isinstance(found, type) else None
    return found.__func__ if isinstance(found, staticmethod) else found
