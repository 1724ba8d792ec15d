"""A table's `weight.grad`: it has a row for each id that the backward pass reached, and is indexed by id."""

from __future__ import annotations

from typing import Any, Protocol

import torch
from torch.utils._foreach_utils import _foreach_supported_types
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import InvalidArgument
from ._calls import eager, name_of
from ._contents import places_in
from ._inputs import to_ids

Piece = tuple[torch.Tensor, torch.Tensor]  # ids, and a gradient for each

_BY_PLACE = ("index_", "narrow", "select", "gather", "scatter", "split", "chunk", "unbind", "iter")


class Source(Protocol):
    """Where a gradient's values are. The ids of its piece are sorted and distinct."""

    def read(self) -> Piece: ...

    def write(self, piece: Piece) -> None: ...


class Derived:
    """The source of something that was computed from a gradient, row by row."""

    def __init__(self, piece: Piece) -> None:
        self._piece = piece

    def read(self) -> Piece:
        return self._piece

    def write(self, piece: Piece) -> None:
        self._piece = piece


class Gradient(torch.Tensor):
    """Stands for its source's values. A result of the same shape is a Gradient too, with the same ids."""

    source: Source

    @classmethod
    def of(cls, source: Source, like: torch.Tensor) -> Gradient:
        gradient: Gradient = torch.Tensor._make_subclass(cls, like)
        gradient.source = source
        return gradient

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _apply(func, args, kwargs or {})


_foreach_supported_types.append(Gradient)  # or clipping would lose its fused kernels, for all parameters


@eager
def _apply(func: Any, args: Any, kwargs: Any) -> Any:
    name = name_of(func)
    if args and isinstance(args[0], Gradient):
        if name in ("detach", "get data"):
            return args[0]
        if name == "getitem" and _names_rows(args[0], args[1]):
            return _read(args[0].source.read(), args[1])
        if name == "setitem" and _names_rows(args[0], args[1]):
            return _write(args[0].source, args[1], args[2])
        if name.startswith(_BY_PLACE):
            raise _not_by_place(f"{name}()")
    given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Gradient)]
    # A call that takes lists joins them end to end, or works on the tensors at each index.
    listed = bool(args) and isinstance(args[0], list | tuple) and name != "stack"
    lists = [each for each in args if isinstance(each, list | tuple)]
    for together in zip(*lists, strict=False) if listed else [given]:
        _require_same_ids([each.source.read()[0] for each in together if isinstance(each, Gradient)])
    args, kwargs = tree_map_only(Gradient, lambda each: each.source.read()[1], (args, kwargs))
    try:
        result = func(*args, **kwargs)
    except RuntimeError as error:
        if "must match the size" in str(error):
            raise _not_by_place(f"{name}() with a tensor that has a row for every id") from error
        raise
    if listed or not given:
        return result
    ids, values = given[0].source.read()
    if result is values:
        return given[0]
    if type(result) is torch.Tensor and result.shape == values.shape and not result.requires_grad:
        return Gradient.of(Derived((ids, result)), result)
    return result


def _require_same_ids(ids: list[torch.Tensor]) -> None:
    if not all(other is ids[0] or torch.equal(other.to(ids[0].device), ids[0]) for other in ids[1:]):
        raise InvalidArgument(
            "these gradients of tables have rows for different ids, so they cannot be combined: add the "
            "losses, or let backward() accumulate them"
        )


def _names_rows(gradient: Gradient, index: Any) -> bool:
    """False for all rows, and for a mask that was computed from the gradient."""
    first = index[0] if isinstance(index, tuple) and index else index
    if isinstance(first, slice):
        return first != slice(None)
    if first is None or first is Ellipsis or isinstance(first, tuple):
        return False
    first = torch.as_tensor(first)
    return bool(first.dtype != torch.bool or (first.ndim == 1 and len(first) != len(gradient)))


def _split(known: torch.Tensor, index: Any) -> tuple[torch.Tensor | slice, Any]:
    """The ids that an index names, or for a range of ids their places, and its index into the columns."""
    first, *rest = index if isinstance(index, tuple) else (index,)
    if len(rest) > 1 or not all(isinstance(each, int | slice) for each in rest):
        raise _not_by_place("this index")
    columns = rest[0] if rest else slice(None)
    if isinstance(first, slice):
        bounds = first.start, first.stop
        if first.step not in (None, 1) or any(each is not None and each < 0 for each in bounds):
            raise _not_by_place("this slice")
        return slice(*(None if each is None else int((known < each).sum()) for each in bounds)), columns
    ids = torch.as_tensor(first, device=known.device)
    return ids.nonzero().flatten() if ids.dtype == torch.bool else to_ids(ids), columns


def _read(piece: Piece, index: Any) -> torch.Tensor:
    known, values = piece
    ids, columns = _split(known, index)
    if isinstance(ids, slice):
        return values[ids, columns]
    places, found = places_in(known, ids)
    if ids.ndim == 0 and found:
        return values[int(places), columns]  # a view, as in torch
    return torch.where(found.unsqueeze(-1), values[places], values.new_zeros(()))[..., columns]


def _write(source: Source, index: Any, rows: Any) -> None:
    known, values = source.read()
    ids, columns = _split(known, index)
    if isinstance(ids, slice):
        values[ids, columns] = rows
        return
    whole = _read((known, values), ids).clone()
    whole[..., columns] = rows
    ids, whole = ids.flatten(), whole.reshape(-1, values.shape[1])
    places, found = places_in(known, ids)
    values[places[found]] = whole[found]
    if (new := ~found & whole.ne(0).any(1)).any():
        joined, order = torch.cat([known, ids[new]]).unique(return_inverse=True)
        grown = values.new_empty((len(joined), values.shape[1]))
        grown[order] = torch.cat([values, whole[new]])
        source.write((joined, grown))


def _not_by_place(use: str) -> InvalidArgument:
    return InvalidArgument(
        f"{use} cannot be used on a table's gradient, which has rows only for the ids of the batch: "
        "read weight.grad[ids], and write weight.grad[ids] = rows"
    )
