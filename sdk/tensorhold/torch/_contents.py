"""What every id of a table reads as: taking that from the owners, and putting it back."""

from __future__ import annotations

import json
from dataclasses import astuple
from typing import Any, NamedTuple

import torch

from .. import _core, _initializers
from .._errors import Conflict, InvalidArgument
from .._table import Table
from ._packed import as_tensor

_ASSIGNED_AT_ONCE = 16 << 20  # bytes

_capture_limit: float = 128 << 20


def set_capture_limit(size: float) -> float:
    """Sets how many bytes of one table's rows `state_dict`, `deepcopy` and a read of `weight` may fetch.

    Gives the limit that held before, which is 128 MiB at first.
    """
    global _capture_limit
    if not isinstance(size, int | float) or not size >= 0:
        raise InvalidArgument(f"the limit must be a number of bytes, not {size!r}")
    earlier, _capture_limit = _capture_limit, size
    return earlier


def can_capture(table: Table) -> bool:
    return len(table) * (8 + 4 * table.dim) <= _capture_limit


def too_large(table: Table) -> str:
    return f"the table {table.name!r} is above the {_capture_limit / 2**20:g} MiB of pst.set_capture_limit()"


def has_moments(table: Table) -> bool:
    return type(table.optimizer).__name__ not in ("NoneType", "SGD", "Sum")


class Start(NamedTuple):
    """What decides the rows that are not stored."""

    init: _initializers.Initializer
    salt: int
    dim: int
    dtype: str = "float32"

    @classmethod
    def of(cls, table: Table) -> Start:
        random = isinstance(table.init, _initializers.Normal | _initializers.Uniform)
        return cls(table.init, table.salt if random else 0, table.dim, table.dtype)

    @classmethod
    def parse(cls, text: str) -> Start:
        init, *rest = json.loads(text)
        return cls(_initializers.from_native(*init), *rest)

    def text(self) -> str:
        return json.dumps([[type(self.init).__name__, *astuple(self.init)], *self[1:]])

    def arguments(self) -> str:
        return f"dim={self.dim}, init={self.init}, salt={self.salt}, dtype={self.dtype!r}"

    def rows(self, ids: torch.Tensor) -> torch.Tensor:
        return as_tensor(_core.initial_rows(self.init._native(), self.salt, self.dim, ids.cpu(), self.dtype))


class Contents(NamedTuple):
    start: Start
    ids: torch.Tensor  # sorted, on the host
    rows: torch.Tensor

    @classmethod
    def of(cls, table: Table) -> Contents:
        batches = [(as_tensor(ids), as_tensor(rows)) for ids, rows in table.scan()]
        ids, order = joined([ids for ids, _ in batches], (), torch.int64).sort()
        return cls(Start.of(table), ids, joined([rows for _, rows in batches], (table.dim,))[order])

    @classmethod
    def of_matrix(cls, start: Start, matrix: Any) -> Contents:
        """The weight of a torch.nn.Embedding, whose rows are those of the ids from 0."""
        if not isinstance(matrix, torch.Tensor) or matrix.ndim != 2 or matrix.shape[1] != start.dim:
            found = tuple(matrix.shape) if isinstance(matrix, torch.Tensor) else type(matrix).__name__
            raise InvalidArgument(f"the table takes a tensor of shape (n, {start.dim}), not {found}")
        rows = matrix.detach().to("cpu", torch.float32, copy=True)
        return cls(start, torch.arange(len(rows), device="cpu"), rows)

    def is_numbered(self) -> bool:
        """Whether row i is that of id i. A single row does not count, since it would broadcast."""
        return len(self.ids) > 1 and self.ids[[0, -1]].tolist() == [0, len(self.ids) - 1]

    def write(self, table: Table) -> None:
        """Makes every id of the table read as it does here. As in torch, the moments stay."""
        self._check(table)
        keeps_moments = has_moments(table)
        for stored, _ in table.scan():
            ids = as_tensor(stored)
            later = ids[~places_in(self.ids, ids)[1]]
            if keeps_moments:
                table.assign(later, self.start.rows(later))
            else:
                table.remove(later)
        assign(table, self.ids, self.rows)

    def _check(self, table: Table) -> None:
        if (own := Start.of(table)) != self.start:
            raise Conflict(
                f"the table {table.name!r} has {own.arguments()}, so it cannot give the outputs of this "
                f"state: create it with {self.start.arguments()}"
            )
        if table.max_rows is not None and table.max_rows < len(self.ids):
            raise Conflict(
                f"the table {table.name!r} would evict some of these {len(self.ids)} rows: raise its max_rows"
            )
        if table.optimizer is not None and not self.rows.to(getattr(torch, table.dtype)).isfinite().all():
            raise InvalidArgument(f"the rows for the table {table.name!r} are not finite; none was stored")


def assign(table: Table, ids: torch.Tensor, rows: torch.Tensor) -> None:
    count = max(1, _ASSIGNED_AT_ONCE // (4 * table.dim))
    for batch in zip(ids.split(count), rows.split(count), strict=True):
        table.assign(*batch)


def joined(parts: list[torch.Tensor], row: tuple[int, ...], dtype: Any = torch.float32) -> torch.Tensor:
    return torch.cat(parts) if parts else torch.empty((0, *row), dtype=dtype, device="cpu")


def places_in(known: torch.Tensor, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The place of each id among the sorted `known` ones, and whether it is there at all."""
    if known.numel() == 0:
        return torch.zeros_like(ids), torch.zeros_like(ids, dtype=torch.bool)
    places = torch.searchsorted(known, ids.contiguous()).clamp(max=known.numel() - 1)
    return places, known[places] == ids
