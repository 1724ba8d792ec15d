"""A table's rows in this process, as `copy.deepcopy` and `to_local` leave them."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from .._errors import InvalidArgument
from .._table import Table
from ._contents import Contents, Start, places_in

UNLIMITED = "tensorhold.to_local"  # in the memo of a deepcopy that may fetch tables of any size


class Copy:
    """Says which id each row of a plain parameter belongs to, and what the other ids read as."""

    def __init__(self, contents: Contents, stores_padding: bool, origin: Table | None) -> None:
        self.ids, self.start, self.stores_padding = contents.ids, contents.start.text(), stores_padding
        self.origin = origin

    def contents(self, weight: torch.Tensor) -> Contents:
        return Contents(Start.parse(self.start), self.ids.cpu(), weight.detach().to("cpu", torch.float32))

    def write(self, weight: torch.Tensor, contents: Contents) -> None:
        if contents.rows.shape[1] != weight.shape[1]:
            raise InvalidArgument(f"the state has rows of {contents.rows.shape[1]}, not of {weight.shape[1]}")
        if not torch.equal(contents.ids, self.ids.cpu()):
            weight.grad, weight.data = None, weight.new_empty(contents.rows.shape)
        with torch.no_grad():
            weight.copy_(contents.rows)
        self.ids, self.start = contents.ids.to(weight.device), contents.start.text()

    def look_up(
        self, weight: torch.Tensor, ids: torch.Tensor, padding: int | None, norm: tuple[float | None, float]
    ) -> torch.Tensor:
        """The rows of flat `ids`. Nothing branches on their values, so it can be traced and exported."""
        ids = ids.to(weight.device)
        places, known = places_in(self.ids.to(weight.device), ids)
        if self.ids.numel():
            stored = functional.embedding(places, weight, None, *norm)
        else:
            stored = weight.sum(0).expand(ids.shape[0], -1)
        if stored.requires_grad and not torch.compiler.is_compiling():
            stored.register_hook(
                lambda _: _require_all(known if padding is None else known | (ids == padding))
            )
        fresh = _initial_rows(ids, known, self.start, norm[0] or 0.0, norm[1]).to(weight.dtype)
        return torch.where(known.unsqueeze(1), stored, fresh)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"origin": None}


def as_parameter(rows: torch.Tensor, requires_grad: bool, copy: Copy) -> torch.Tensor:
    """The module that gets this parameter finds the Copy on it."""
    weight = torch.nn.Parameter(rows, requires_grad)
    weight.table_copy, copy.ids = copy, copy.ids.to(rows.device)
    return weight


def _require_all(known: torch.Tensor) -> None:
    if not known.all():
        raise InvalidArgument(
            "a copy of a table cannot train the ids that were not stored when it was made: freeze it with "
            "requires_grad_(False), or load its state_dict() into a model with a table of its own"
        )


def _make_rows(
    ids: torch.Tensor, known: torch.Tensor, start: str, max_norm: float, norm_type: float
) -> torch.Tensor:
    parsed = Start.parse(start)
    fresh = parsed.rows(ids[~known])
    rows = torch.zeros((len(ids), parsed.dim), dtype=torch.float32, device=ids.device)
    rows[~known] = (fresh.renorm(norm_type, 0, max_norm) if max_norm else fresh).to(ids.device)
    return rows


_initial_rows = torch.library.custom_op("tensorhold::initial_rows", _make_rows, mutates_args=())
_initial_rows.register_fake(
    lambda ids, known, start, *_: ids.new_empty((ids.shape[0], Start.parse(start).dim), dtype=torch.float32)
)
