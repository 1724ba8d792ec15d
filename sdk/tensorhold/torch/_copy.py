"""A table's rows in this process, as `copy.deepcopy` and `to_local` leave them."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from .._errors import InvalidArgument
from .._table import Table
from ._calls import calling_module
from ._contents import Contents, Start, places_in
from ._inputs import to_ids

UNLIMITED = "tensorhold.to_local"  # in the memo of a deepcopy that may fetch tables of any size


class Copy:
    """Says which id each row of a plain parameter belongs to, and what the other ids read as."""

    def __init__(self, contents: Contents, stores_padding: bool, origin: Table | None) -> None:
        self.ids, self.start, self.stores_padding = contents.ids, contents.start.text(), stores_padding
        self.origin = origin

    def index_by_id(self, weight: torch.Tensor) -> None:
        """Makes `weight[ids]` mean what it does for the table. Called whenever the ids may have changed."""
        numbered = (
            self.ids.is_meta or not len(self.ids) or self.ids[[0, -1]].tolist() == [0, len(self.ids) - 1]
        )
        weight.table_copy, weight.__class__ = self, torch.nn.Parameter if numbered else _ScatteredRows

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
        self.index_by_id(weight)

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


class _IndexedById:
    """For a copy's rows, whose places are not their ids. All other operations are those of a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    table_copy: Copy

    def __getitem__(self, index: Any) -> torch.Tensor:
        return torch.Tensor.__getitem__(self, self._places(index))

    def __setitem__(self, index: Any, rows: Any) -> None:
        torch.Tensor.__setitem__(self, self._places(index), rows)

    def detach(self) -> torch.Tensor:
        rows = torch.Tensor.detach(self)
        if (calling_module() or "").startswith("torch."):  # its compiler takes no unknown subclass
            return rows
        rows = rows.as_subclass(_DetachedRows)
        rows.table_copy = self.table_copy
        return rows

    data = property(detach, torch.Tensor.data.__set__)

    def __repr__(self) -> str:
        return repr(torch.Tensor.detach(self))  # which indexes by place

    def _places(self, index: Any) -> Any:
        first, *columns = index if isinstance(index, tuple) else (index,)
        if first is None or first is Ellipsis or (isinstance(first, slice) and first == slice(None)):
            return index
        if not isinstance(first, slice):
            if torch.as_tensor(first).dtype == torch.bool:
                return index
            places, known = places_in(self.table_copy.ids, to_ids(first).to(self.table_copy.ids.device))
            if known.all():
                return places if places.ndim else int(places), *columns
        raise InvalidArgument(
            "the weight of a table's copy has only the rows that were stored, and is indexed by their ids: "
            "call the module to read any id"
        )


class _DetachedRows(_IndexedById, torch.Tensor):
    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()


class _ScatteredRows(_IndexedById, torch.nn.Parameter):
    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return memo.setdefault(id(self), torch.nn.Parameter(self.data.clone(), self.requires_grad))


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
