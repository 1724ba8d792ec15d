"""What one pull takes from a snapshot, and where it goes."""

from collections.abc import Iterable, Mapping
from typing import Any

from . import _core
from ._arrival import Arrival
from ._entries import as_dict, is_array, is_mapping, refusal, sharded_keys
from ._errors import InvalidArgument
from ._pieces import Piece, piece_of, sharded_types
from ._slices import Bounds, bounds_of, bounds_of_piece, narrowed


class Selection:
    """The binding pulls tensors into plain arrays. This turns pieces into slices, and takes the extras out.

    Attributes:
        arrays: `out`, as the binding takes it.
        keys: Likewise.
        slices: Likewise.
        extras: The entries that are no tensors, as far as they are asked for.
    """

    __slots__ = ("_snapshot", "arrays", "extras", "keys", "slices")

    def __init__(
        self, snapshot: _core.Snapshot, out: Any, keys: Iterable[str] | None, slices: Any, strict: bool
    ) -> None:
        self._snapshot = snapshot
        self.arrays = out
        self.keys = None if keys is None else _listed(keys)
        self.extras = snapshot.extras()
        self.slices: dict[str, Bounds] = {}
        if slices is not None:
            self._slice(slices if is_mapping(slices) else {"": slices})
        if is_mapping(out):
            self._fill_dict(out, strict)
        elif out is not None:
            self._fill_array(out)
        elif self.keys is not None and self.extras:
            self.extras = {key: self.extras[key] for key in self.keys if key in self.extras}

    def completed(self, out: Any, arrival: Arrival) -> Any:
        """`out`, with the extras put into it."""
        for key, value in arrival.now(self.extras).items():
            out[key] = value
        return out

    def joined(self, tensors: Any, arrival: Arrival) -> Any:
        """The result of a pull without `out`."""
        return arrival.now(tensors | self.extras if self.extras else tensors)

    def _slice(self, slices: Any) -> None:
        for key, index in slices.items():
            try:
                self.slices[key] = bounds_of(index, self._shape(key))
            except InvalidArgument as error:
                raise refusal("slices", key, error) from None

    def _fill_array(self, out: Any) -> None:
        if self.extras:
            raise InvalidArgument(f"out must be a dict, since '{self._snapshot.name()}' was published as one")
        if isinstance(out, sharded_types()):
            self.arrays = self._take_piece("", out)

    def _fill_dict(self, out: Any, strict: bool) -> None:
        arrays = self.arrays = as_dict(out)
        sharded = sharded_keys(arrays)
        wanted = None if self.keys is None or not (sharded or self.extras) else set(self.keys)
        for key in sharded:
            if key not in self.extras and (wanted is None or key in wanted):
                arrays[key] = self._take_piece(key, arrays[key])
        for key in list(self.extras):
            if wanted is not None and key not in wanted:
                del self.extras[key]
            elif key in arrays:
                _check_replaceable(out, key, arrays.pop(key), self.extras[key])
            elif wanted is None and not strict:
                del self.extras[key]
            else:
                remedy = ": pass strict=False to pull only its keys" if wanted is None else ""
                raise InvalidArgument(f"out lacks the key {key!r} of '{self._snapshot.name()}'{remedy}")

    def _take_piece(self, key: str, value: Any) -> Any:
        """Narrows the key's slice to the piece, and gives the piece's array."""
        try:
            piece = piece_of(value, writable=True) or _no_piece_of(value)
            if key in self.slices:
                self.slices[key] = narrowed(self.slices[key], piece)
            else:
                self.slices[key] = bounds_of_piece(piece, self._shape(key))
        except InvalidArgument as error:
            raise refusal("out", key, error) from None
        return piece.array

    def _shape(self, key: str) -> tuple[int, ...]:
        if key in self.extras:
            raise InvalidArgument("this entry is no tensor")
        try:
            return self._snapshot.shape(key)
        except InvalidArgument:
            if key != "":
                raise
        raise InvalidArgument(
            f"it must be a dict by key, since '{self._snapshot.name()}' was published as one"
        )


def _listed(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InvalidArgument(f"keys must be a list of strs, not {type(keys).__name__}")
    listed = list(keys)
    for kind in set(map(type, listed)):
        if not issubclass(kind, str):
            raise InvalidArgument(f"keys must be a list of strs, but it holds {kind.__name__}")
    return listed


def _check_replaceable(out: Any, key: str, old: object, new: object) -> None:
    # An array in `out` is usually a model's own, which would silently keep its old value.
    if isinstance(old, sharded_types()) or is_array(old):
        raise refusal(
            "out", key, f"the published entry is no tensor but {type(new).__name__}, and fills no array"
        )
    if _holds_arrays(old) and not key.endswith("_extra_state"):  # which load_state_dict() hands to its module
        raise refusal(
            "out", key, "the arrays inside it would not be filled; publish them under keys of their own"
        )
    if not hasattr(out, "__setitem__"):
        raise refusal("out", key, f"the entry is no tensor, and cannot be set in a {type(out).__name__}")


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, sharded_types()) or is_array(value):
        return True
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return any(map(_holds_arrays, items))


def _no_piece_of(dtensor: Any) -> Piece:
    """Stands in on a rank outside the mesh, so that `out` still has the key. A 0-d one is thrown away."""
    zeros = (0,) * dtensor.ndim
    return Piece(dtensor.to_local().new_empty(zeros), zeros, dtensor.shape)
