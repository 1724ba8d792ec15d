"""Blocks of a larger tensor, as the ranks of a sharded model hold them."""

import operator
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgument


class Piece:
    """A block of a larger tensor, to publish or to fill as `out`.

    Attributes:
        array: The block's elements. They are not copied.
        offset: Where the block starts in the whole tensor, in each dimension.
        shape: The shape of the whole tensor.
    """

    __slots__ = ("array", "offset", "shape")

    def __init__(self, array: Any, offset: Iterable[int], shape: Iterable[int]) -> None:
        self.array = array
        self.offset = _counts(offset, "offset")
        self.shape = _counts(shape, "shape")
        if len(self.offset) != len(self.shape):
            raise InvalidArgument(
                f"a Piece needs an offset for each dimension of its shape {self.shape}, not {self.offset}"
            )

    def __repr__(self) -> str:
        return f"<Piece at {self.offset} of a tensor of shape {self.shape}>"


def _counts(given: Any, what: str) -> tuple[int, ...]:
    try:
        counts = tuple(map(operator.index, given))
        if not counts or min(counts) >= 0:
            return counts
    except TypeError:
        pass
    raise InvalidArgument(f"a Piece's {what} must be a sequence of ints from 0 up, not {given!r}")


def sharded_types() -> tuple[type, ...]:
    """Piece, and DTensor if the program has imported it."""
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return (Piece,) if dtensor is None else (Piece, dtensor)


def piece_of(value: Any, *, writable: bool) -> Piece | None:
    """A Piece as it is, or a DTensor's local block. None on a rank that is not in the DTensor's mesh."""
    if isinstance(value, Piece):
        return value
    mesh, shape = value.device_mesh, tuple(value.shape)
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return None
    offset, extents = _local_block(shape, tuple(value.placements), tuple(mesh.shape), tuple(coordinate))
    torch = sys.modules["torch"]
    with torch.no_grad():
        local = value.to_local()
    if type(local).__name__ == "AsyncCollectiveTensor":
        local = local.wait()
    if local.shape != extents:
        if local.numel() > 0 or 0 not in extents:
            raise InvalidArgument(
                f"the DTensor's local tensor has the shape {tuple(local.shape)}, but its placements "
                f"{value.placements} give {extents}: pass a ps.Piece of its to_local()"
            )
        local = local.new_empty(extents)  # torch gives some empty shards the shape (0,)
    if writable:
        torch.autograd.graph.increment_version(value)
    return Piece(local, offset, shape)


@lru_cache(maxsize=1024)
def _local_block(
    shape: tuple[int, ...], placements: tuple[Any, ...], mesh: tuple[int, ...], coordinate: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The offset and extents. Torch's own function is private, and does not tell if a shard has gaps."""
    held: list[range | NDArray[np.int64]] = [range(extent) for extent in shape]
    for placement, ranks, rank in zip(placements, mesh, coordinate, strict=True):
        kind = type(placement).__name__
        if kind == "Shard":
            held[placement.dim] = _chunk(held[placement.dim], ranks, rank)
        elif kind == "_StridedShard":  # FSDP2's, on a dimension that tensor parallelism has already split
            indices, splits = np.asarray(held[placement.dim], np.int64), placement.split_factor
            runs = [_chunk(_chunk(indices, splits, split), ranks, rank) for split in range(splits)]
            held[placement.dim] = np.concatenate(runs)
        elif kind != "Replicate":
            raise InvalidArgument(
                f"the DTensor has the placement {kind}, so its local tensor is no block of the whole: "
                "redistribute() it to Shard or Replicate"
            )
    if all(map(len, held)) and any(each[-1] - each[0] != len(each) - 1 for each in held):
        raise InvalidArgument(
            f"the DTensor has the placements {placements}, so its local tensor is not one block of the "
            "whole: redistribute() it to Shard or Replicate"
        )
    return tuple(int(each[0]) if len(each) else 0 for each in held), tuple(map(len, held))


def _chunk(indices: range | NDArray[np.int64], chunks: int, number: int) -> range | NDArray[np.int64]:
    """As `torch.chunk` cuts: the last chunks are short or empty."""
    size = -(-len(indices) // chunks)
    return indices[number * size : (number + 1) * size]
