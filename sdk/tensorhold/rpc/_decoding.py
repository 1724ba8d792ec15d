"""Builds the objects that a peer has described. _tags.py has the form."""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import _core
from . import _tags as tag
from ._aliases import Aliases, restore_aliases
from ._errors import InvalidArgument
from ._group import Group
from ._options import WorkerInfo
from ._policy import Policy
from ._remote_module import RemoteModule
from ._rref import RRef
from ._tensors import from_small_form


class Decoder:
    """Every function and class in a message must pass the `policy`."""

    _unfilled: set[int] | None = None  # the ids of instances that wait for their fields

    def __init__(self, policy: Policy, group: Group, tensors: list[torch.Tensor]) -> None:
        self.policy, self.group, self.tensors = policy, group, tensors
        self._small: list[torch.Tensor] = []

    def decode(self, flat: bytes, attached: list[Any], aliases: Aliases) -> Any:
        own = [
            each.copy() if type(each) is np.ndarray and not each.flags.writeable else each
            for each in attached
        ]
        value = _core.unflatten(flat, own, self)
        if aliases:
            restore_aliases(self.tensors + self._small, aliases)
        return value

    def build(self, head: tuple[Any, ...]) -> Any:
        if head[0] == tag.SMALL_TENSOR:
            self._small.append(tensor := from_small_form(head))
            return tensor
        return _BUILDERS[head[0]](self, *head[1:])

    def fill(self, instance: Any, filling: tuple[Any, list[Any], list[Any]]) -> None:
        # Not those of a class, say, or of an object behind a reference.
        if not self._unfilled or id(instance) not in self._unfilled:
            raise InvalidArgument("a message may set the fields only of an instance that it has made")
        self._unfilled.remove(id(instance))
        state, items, entries = filling
        if state is not None:
            _set_state(instance, state)
        for item in items:
            instance.append(item)
        for key, value in entries:
            instance[key] = value

    def _instance(self, cls: Any, is_called: bool, args: tuple[Any, ...]) -> Any:
        _require_class(cls, object)
        instance = cls(*args) if is_called else cls.__new__(cls, *args)
        if not isinstance(instance, cls):
            raise InvalidArgument(f"{cls.__name__} made a {type(instance).__name__}, so it cannot travel")
        self._unfilled = self._unfilled or set()
        self._unfilled.add(id(instance))
        return instance


def _require_class(cls: Any, base: type) -> Any:
    if not isinstance(cls, type) or not issubclass(cls, base):
        raise InvalidArgument(f"{cls!r} is not the same kind of thing here as on the sender")
    return cls


def _set_state(instance: Any, state: Any) -> None:
    if hasattr(type(instance), "__setstate__"):
        instance.__setstate__(state)
        return
    fields, slots = state if isinstance(state, tuple) else (state, None)
    if fields:
        vars(instance).update(fields)
    for name, value in (slots or {}).items():
        object.__setattr__(instance, name, value)


def _tensor(decoder: Decoder, index: int, fields: dict[str, Any] | None) -> torch.Tensor:
    tensor = decoder.tensors[index]
    if fields:
        vars(tensor).update(fields)
    return tensor


def _torch_constant(_: Decoder, name: str) -> Any:
    constant = vars(torch).get(name)
    if not isinstance(constant, torch.dtype | torch.layout | torch.memory_format):
        raise InvalidArgument(f"torch {torch.__version__} has no dtype, layout or memory format {name!r}")
    return constant


_BUILDERS: dict[int, Callable[..., Any]] = {
    tag.TENSOR: _tensor,
    tag.NAME: lambda decoder, name: decoder.policy.find(name),
    tag.RREF: lambda decoder, rank, handle: RRef._arrived(decoder.group.peer(rank), handle),
    tag.METHOD: lambda decoder, instance, name: decoder.policy.find_method(instance, name),
    tag.METHOD_BEHIND: lambda decoder, rref, name: decoder.policy.find_method(RRef.local_value(rref), name),
    tag.INSTANCE: Decoder._instance,
    tag.MEMBER: lambda _, cls, value: _require_class(cls, enum.Enum)(value),
    tag.BIG_INT: lambda _, digits: int(digits, 16),
    tag.ODD_STR: lambda _, data: str(data, errors="surrogatepass"),
    tag.NUMPY_SCALAR: lambda _, array: np.asarray(array)[()],
    tag.NUMPY_DTYPE: lambda _, name: np.dtype(name),
    tag.TORCH_CONSTANT: _torch_constant,
    tag.WORKER: lambda _, name, rank: WorkerInfo(name, rank),
    tag.REMOTE_MODULE: lambda _, rref, device: RemoteModule._behind(rref, device),
    tag.ELLIPSIS: lambda _: ...,
}
