"""Describes the objects that the binding cannot write by itself. _tags.py has the form."""

import copyreg
import enum
from functools import lru_cache
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from .._future import Future
from . import _tags as tag
from ._aliases import Aliases, find_aliases
from ._errors import InvalidArgument
from ._group import Peer
from ._names import find_loaded, name_of
from ._options import WorkerInfo
from ._remote_module import RemoteModule
from ._rref import MethodBehind, RRef
from ._tensors import small_form

_EXTENSION_DTYPE = 2  # such as bfloat16, which has only a name

_Description = tuple[tuple[Any, ...], Any]  # what builds the object, and None or what fills it


class Encoder:
    """For one message, which `callee` gets or answers within `timeout`."""

    __slots__ = ("_callee", "_is_mapped", "_small", "_timeout", "tensors")

    def __init__(self, callee: Peer, timeout: float, is_mapped: bool) -> None:
        self._callee, self._timeout, self._is_mapped = callee, timeout, is_mapped
        self.tensors: list[torch.Tensor] = []
        self._small: list[torch.Tensor] = []  # those that lie in the flat bytes

    def aliases(self) -> Aliases:
        return find_aliases(self.tensors + self._small) if len(self.tensors) + len(self._small) > 1 else []

    def describe(self, value: Any) -> _Description:
        if isinstance(value, torch.Tensor):
            if not self._is_mapped and (small := small_form(value)):
                self._small.append(value)
                return small, None
            self.tensors.append(value)
            fields = vars(value) if type(value) is torch.nn.Parameter else None
            return (tag.TENSOR, len(self.tensors) - 1, fields or None), None
        if isinstance(value, RRef):
            return (tag.RREF, *value._describe(self._callee, self._timeout)), None
        head = _head_of(value)
        return _take_apart(value) if head is None else (head, None)


def _head_of(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    if kind is MethodBehind:
        return tag.METHOD_BEHIND, value.rref, value.name
    if isinstance(value, MethodType | BuiltinFunctionType) and _is_bound(value):
        return tag.METHOD, value.__self__, value.__name__
    if name_of(value) is not None:
        return tag.NAME, name_for(value)
    if kind is int:
        return tag.BIG_INT, hex(value)
    if kind is str or kind is np.str_:
        return tag.ODD_STR, value.encode(errors="surrogatepass")
    if isinstance(value, enum.Enum):
        return tag.MEMBER, kind, value.value
    if isinstance(value, np.generic):
        return tag.NUMPY_SCALAR, np.asarray(value)
    if isinstance(value, np.dtype):
        if value.fields or value.subdtype:
            raise InvalidArgument(f"the structured dtype {value} cannot be sent: send its fields one by one")
        return tag.NUMPY_DTYPE, value.name if value.isbuiltin == _EXTENSION_DTYPE else value.str
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return tag.TORCH_CONSTANT, str(value).removeprefix("torch.")
    if isinstance(value, WorkerInfo):
        return tag.WORKER, value.name, value.id
    if isinstance(value, RemoteModule):
        if kind is not RemoteModule:
            raise InvalidArgument(
                f"a {kind.__name__} cannot be sent, since only a plain RemoteModule would arrive: send its "
                "get_module_rref(), or a module that holds a RemoteModule"
            )
        return tag.REMOTE_MODULE, value.module_rref, value.device
    if isinstance(value, torch._C.Future | Future):
        raise InvalidArgument(
            "a future cannot be sent: send its result, or return it from a function that is marked with "
            "functions.async_execution"
        )
    return (tag.ELLIPSIS,) if value is ... else None


def _take_apart(value: Any) -> _Description:
    """As `copy` does, so a class's own __getstate__ and __getnewargs__ apply."""
    cls: Any = type(value)
    remedy = "leave it where it is, and send an RRef to it"
    try:
        reduced: Any = (complex, (value.real, value.imag)) if cls is complex else value.__reduce_ex__(4)
    except Exception as error:
        raise InvalidArgument(f"a {cls.__name__} cannot be sent ({error}): {remedy}") from None
    parts: list[Any] = [*reduced, None, None, None, None]
    maker, args, state, items, entries = parts[:5]
    if maker is not cls and maker is not copyreg.__newobj__:  # type: ignore[attr-defined]
        raise InvalidArgument(f"a {cls.__name__} cannot be sent, since its __reduce__ names code: {remedy}")
    head = tag.INSTANCE, cls, maker is cls, args if maker is cls else args[1:]
    return head, (state, list(items or ()), list(entries or ()))


def _is_bound(method: Any) -> bool:
    is_of_module = isinstance(method, BuiltinFunctionType) and method.__module__
    return not is_of_module and not isinstance(method.__self__, ModuleType | None)


@lru_cache(maxsize=4096)
def name_for(target: Any) -> str:
    """The name under which a peer finds a function or class."""
    name = name_of(target)
    if name is None or find_loaded(name) is not target:
        raise InvalidArgument(
            f"{target!r} cannot be sent, since no module has it under the name that it gives: send a "
            "function from the top level of your own module, which may call it"
        )
    return name
