"""Telling what torch is doing with one of our tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F")

_IN_PLACE = {"setitem", "iadd", "isub", "imul", "idiv", "itruediv", "ifloordiv", "imod", "ipow", "set data"}
_KEEP_VALUES = {"requires_grad_", "share_memory_", "detach_"}
_PROPERTIES = {"__get__": "get", "__set__": "set", "__delete__": "del"}


def eager(function: F) -> F:
    """Keeps torch.compile from tracing what needs the tensors' real memory."""
    return cast(F, torch.compiler.disable(function))


def name_of(func: Callable[..., Any]) -> str:
    """Such as "add_" for Tensor.add_ and _foreach_add_, "setitem" for __setitem__, and "get shape"."""
    name = getattr(func, "__name__", "")
    if name in _PROPERTIES:
        return f"{_PROPERTIES[name]} {getattr(getattr(func, '__self__', None), '__name__', '')}"
    return name[2:-2] if name.startswith("__") else name.removeprefix("_foreach_").partition(".")[0]


def written_by(name: str, args: Any, kwargs: Any) -> Iterable[Any]:
    """The arguments whose values a call changes."""
    kwargs = kwargs or {}
    target = kwargs.get("out")
    if name in _IN_PLACE or (name.endswith("_") and name not in _KEEP_VALUES) or kwargs.get("inplace"):
        target = args[0] if args else next(iter(kwargs.values()))
    return target if isinstance(target, list | tuple) else [target]


def calling_module() -> str | None:
    """The module of the code that called our caller, for where torch has no hook."""
    try:
        return sys._getframe(2).f_globals.get("__name__")
    except ValueError:
        return None
