"""The entries of a state dict, sorted into the tensors, pieces and other values that the binding takes.

A model may have a million keys, so entries are judged by type, and plain arrays cost no Python code each.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _torch_memory
from ._errors import InvalidArgument
from ._pieces import piece_of, sharded_types

# By key, a piece's offset and the whole tensor's shape.
Places: TypeAlias = dict[str, tuple[tuple[int, ...], tuple[int, ...]]]


class Entries(NamedTuple):
    """The arguments of a publish."""

    tensors: Any  # one array, or a dict of them
    extras: dict[str, Any]  # the entries that are no tensors
    pieces: Places


def split(state: Any) -> Entries:
    if not is_mapping(state):
        if not isinstance(state, sharded_types()):
            return Entries(state, {}, {})
        tensors, _, pieces = _split_dict({"": state})
        return Entries(tensors.get("", {}), {}, pieces)
    return _split_dict(as_dict(state))


def _split_dict(tensors: dict[str, Any]) -> Entries:
    entries = Entries(tensors, {}, {})
    samples = _one_of_each_type(tensors)
    sharded = {kind for kind in samples if issubclass(kind, sharded_types())}
    others = {kind for kind, sample in samples.items() if kind not in sharded and not is_array(sample)}
    for key in _keys_of_types(tensors, others):
        entries.extras[key] = tensors.pop(key)
    for key in _keys_of_types(tensors, sharded):
        try:
            piece = piece_of(tensors[key], writable=False)
        except InvalidArgument as error:
            raise refusal("tensors", key, error) from None
        if piece is None:
            del tensors[key]
        else:
            tensors[key], entries.pieces[key] = piece.array, (piece.offset, piece.shape)
    return entries


def sharded_keys(state: Mapping[str, Any]) -> list[str]:
    """The keys of the Pieces and DTensors."""
    kinds = set(map(type, state.values()))
    return _keys_of_types(state, {kind for kind in kinds if issubclass(kind, sharded_types())})


def is_mapping(value: object) -> bool:
    """By the binding's rule."""
    return hasattr(value, "items")


def as_dict(mapping: Any) -> dict[str, Any]:
    """A shallow copy."""
    return mapping.copy() if type(mapping) is dict else dict(mapping.items())


def is_array(value: Any) -> bool:
    if isinstance(value, str | bytes | float):  # np.float64 is a float, as in any other value
        return False
    if isinstance(value, np.ndarray | np.generic) or _torch_memory.is_tensor(value):
        return True
    try:
        return hasattr(type(value), "__dlpack__") or memoryview(value) is not None
    except TypeError:
        return False
    except (ValueError, BufferError):
        return True  # the binding says what is wrong with it


def refusal(argument: str, key: object, reason: object) -> InvalidArgument:
    """An error that names the entry, as the binding's do."""
    return InvalidArgument(f"{argument}: {reason}" if key == "" else f"{argument}[{key!r}]: {reason}")


def _one_of_each_type(state: Mapping[str, Any]) -> dict[type, Any]:
    return dict(zip(map(type, state.values()), state.values(), strict=True))


def _keys_of_types(state: Mapping[str, Any], kinds: set[type]) -> list[str]:
    return [key for key, value in state.items() if type(value) in kinds] if kinds else []
