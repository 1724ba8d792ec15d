"""NumPy's basic indexing, and pieces, as the bounds that a pull takes."""

import operator
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from ._errors import InvalidArgument
from ._pieces import Piece

# (start, stop, is_index) for each dimension. An index drops its dimension from the result.
Bounds: TypeAlias = list[tuple[int, int, bool]]


def bounds_of(index: object, shape: tuple[int, ...]) -> Bounds:
    """What `array[index]` selects from an array of that shape."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise InvalidArgument("an index may have only one '...'")
    spare = len(shape) - (len(items) - len(ellipses))
    if spare < 0:
        raise InvalidArgument(f"there are too many indices for the shape {shape}")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * spare
    return list(map(_bound, items, shape))


def _bound(item: Any, extent: int) -> tuple[int, int, bool]:
    if isinstance(item, slice):
        try:
            start, stop, step = item.indices(extent)
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"{item} cannot be used: {error}") from None
        if step != 1:
            raise InvalidArgument(f"a slice cannot have the step {step}: pull the range, and step through it")
        return start, max(start, stop), False
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise InvalidArgument(f"an index is made of ints, slices and '...', not of {type(item).__name__}")
    number = operator.index(item)
    if not -extent <= number < extent:
        raise InvalidArgument(f"the index {number} is outside a dimension of size {extent}")
    return number % extent, number % extent + 1, True


def bounds_of_piece(piece: Piece, whole: tuple[int, ...]) -> Bounds:
    if piece.shape != whole:
        raise InvalidArgument(f"it is a piece of the shape {piece.shape}, but what is pulled has {whole}")
    extents = np.shape(piece.array)
    stops = tuple(map(operator.add, piece.offset, extents))
    if len(extents) != len(whole) or any(map(operator.gt, stops, whole)):
        raise InvalidArgument(f"a piece of the shape {tuple(extents)} at {piece.offset} does not fit {whole}")
    return list(zip(piece.offset, stops, repeat(False)))


def narrowed(bounds: Bounds, piece: Piece) -> Bounds:
    """The bounds of a piece whose whole tensor is what `bounds` select."""
    whole = tuple(stop - start for start, stop, is_index in bounds if not is_index)
    blocks = iter(bounds_of_piece(piece, whole))
    inside = []
    for start, _, is_index in bounds:
        first, stop, _ = (0, 1, True) if is_index else next(blocks)
        inside.append((start + first, start + stop, is_index))
    return inside
