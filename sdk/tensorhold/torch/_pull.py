"""Pulling the rows of a forward pass, at its start or ahead of it.

Inputs that are alike share a block: one tensor of ids, one of rows, and one node in the autograd graph. The
client folds repeated ids, so a block has a row for each id as it was given.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch

from .. import _core
from .._client import Client
from .._errors import InvalidArgument
from .._future import Future
from .._request import RequestFuture
from ._contents import Start
from ._inputs import Input
from ._rows import Rows

# Prefetches that a module keeps for later forward passes. Beyond that, the oldest is dropped.
MAX_PREFETCHED = 8

_Request = tuple[Client, bool]  # and whether it stores new rows


class Block:
    """The inputs at `places`. `ids`, `sizes` and `values` leave out the padding, which `kept` marks."""

    def __init__(self, inputs: Sequence[Input], places: list[int], learns: bool) -> None:
        self.places, self.learns = places, learns
        self.modules = [inputs[place].module for place in places]
        self.tables: list[Rows] = [module._parameters["weight"] for module in self.modules]
        flat = [inputs[place].ids.reshape(-1) for place in places]
        self.ids = torch.cat(flat)  # a copy, since a loader may fill the same buffer again
        self.given_sizes = self.sizes = [each.numel() for each in flat]
        self.kept: torch.Tensor | None = None
        if any(module.padding_idx is not None for module in self.modules):
            self._drop_padding(flat)
        first = self.tables[0]
        self.values = torch.empty((len(self.ids), first.shape[1]), dtype=first.dtype, device=first.device)

    def _drop_padding(self, flat: list[torch.Tensor]) -> None:
        masks = [
            torch.ones_like(ids, dtype=torch.bool)
            if module.padding_idx is None
            else ids != module.padding_idx
            for module, ids in zip(self.modules, flat, strict=True)
        ]
        self.kept = torch.cat(masks)
        self.ids = self.ids[self.kept]
        self.sizes = torch.stack([mask.sum() for mask in masks]).tolist()

    def parts(self) -> list[tuple[Rows, Any, Any]]:
        """The ids and the room for the rows of each input. NumPy's slices are the quickest to hand over."""
        ids, values = as_array(self.ids), as_array(self.values)
        bounds = pairwise(accumulate(self.sizes, initial=0))
        return [(rows, ids[a:b], values[a:b]) for rows, (a, b) in zip(self.tables, bounds, strict=True)]

    def renorm(self) -> None:
        """As in torch, max_norm changes the rows themselves. Those of a table that does not learn stay."""
        max_norm, norm_type = self.modules[0].max_norm or 0.0, self.modules[0].norm_type
        over = torch.linalg.vector_norm(self.values, norm_type, 1) > max_norm * (1 + 1e-6)
        self.values.renorm_(norm_type, 0, max_norm)
        if self.learns and over.any():
            shares = (each.split(self.sizes) for each in (self.ids, self.values, over))
            for rows, ids, values, changed in zip(self.tables, *shares, strict=True):
                if changed.any():
                    rows.table.assign(ids[changed.to(ids.device)], values[changed])

    def admit(self, gradient: torch.Tensor) -> None:
        for rows, ids in zip(self.tables, self.ids.split(self.sizes), strict=True):
            admit(rows, ids)

    def refresh(self) -> None:
        """Keeps a frozen table's rows from expiring. A row that differs from its initial value is stored."""
        if all(rows.table.ttl is None for rows in self.tables):
            return
        shares = self.ids.split(self.sizes), self.values.split(self.sizes)
        for rows, ids, values in zip(self.tables, *shares, strict=True):
            if rows.table.ttl is not None:
                stored = (values != Start.of(rows.table).rows(ids).to(values)).any(1)
                rows.table.pull(ids[stored.to(ids.device)])

    def spread(self, values: torch.Tensor) -> torch.Tensor:
        """`values` with the padding in its places: zeros, unless a pretrained matrix had a row for it."""
        if self.kept is None:
            return values
        module, rows, padding = self.modules[0], self.tables[0], values.new_zeros(values.shape[1])
        if module.mode is None and rows.stores_padding:
            rows.table.pull(module.padding_idx, padding, create=False)
        whole = padding.expand(len(self.kept), -1)
        return whole.index_put((self.kept.to(values.device),), values)


def as_array(tensor: torch.Tensor) -> Any:
    return tensor.numpy() if tensor.is_cpu and tensor.dtype in (torch.float32, torch.int64) else tensor


def _kinds(inputs: Sequence[Input], grad: bool) -> list[tuple[Any, ...]]:
    """What the inputs of a block have in common. The first says whether their tables learn."""
    kinds = []
    for module, ids, _, _ in inputs:
        rows = module._parameters.get("weight")
        if type(rows) is not Rows:
            raise InvalidArgument(
                "a tensor has taken the place of a table's weight, as under functional_call(): substitute "
                "only the names of dense_state(model), or use pst.to_local(model)"
            )
        norm = module.max_norm and (module.max_norm, module.norm_type)
        learns = grad and rows.requires_grad
        kinds.append((learns, rows.shape, rows.dtype, rows.device, ids.device, module.mode, norm))
    return kinds


class Pull:
    """One request to each owner, or two if only some of the tables may store new rows."""

    def __init__(self, inputs: Sequence[Input], training: bool, grad: bool, ahead: bool) -> None:
        places: dict[tuple[Any, ...], list[int]] = {}
        for place, kind in enumerate(_kinds(inputs, grad)):
            places.setdefault(kind, []).append(place)
        self._blocks = [Block(inputs, own, kind[0]) for kind, own in places.items()]
        self._evaluates = not (training or grad)

        requests: dict[_Request, list[Any]] = {}
        for block in self._blocks:
            for rows, ids, values in block.parts():
                table = rows.table
                native = table._native()
                key = table.client, block.learns and _stores_at_pull(native, training)
                requests.setdefault(key, []).append((native, ids, values))
        self._futures: list[Future[Any]] = []
        for (client, create), parts in requests.items():
            call: Any = (client._native(), parts, [], (), None, create, None)
            if ahead:
                self._futures.append(RequestFuture(_core.pull_many_async(*call)))
            else:
                _core.pull_many(*call)

    def finish(self) -> list[Block]:
        for future in self._futures:
            future.result()
        for block in self._blocks:
            if not (block.learns or self._evaluates):
                block.refresh()
            if block.modules[0].max_norm is not None:
                block.renorm()
        return self._blocks


def _stores_at_pull(table: _core.Table, training: bool) -> bool:
    """A pass may have no step, so it must not evict trained rows. The push stores what the pull did not."""
    return training and (table.max_rows() is None or table.admit_after() > 1)


def admit(rows: Rows, ids: torch.Tensor) -> None:
    """For a backward pass in eval(), whose pull was not counted. Else no new id would ever be admitted."""
    if rows.table.admit_after > 1:
        rows.table.pull(ids)


class _Prefetched(NamedTuple):
    setting: object
    ids: list[torch.Tensor]
    pull: Pull


def _setting(inputs: Sequence[Input], training: bool, grad: bool) -> object:
    """All but the ids that a prefetch must have in common with the pass that uses it."""
    modules = [(id(each.module.weight), each.module.padding_idx) for each in inputs]
    return modules, _kinds(inputs, grad), training, torch.is_inference_mode_enabled(), os.getpid()


class Pulls:
    """The pulls of one module. A copy has nothing prefetched."""

    def __init__(self) -> None:
        self._prefetched: list[_Prefetched] = []

    def prefetch(self, inputs: Sequence[Input], training: bool, grad: bool) -> None:
        ids = [each.ids.clone() for each in inputs]
        pull = Pull(inputs, training, grad, True)
        self._prefetched.append(_Prefetched(_setting(inputs, training, grad), ids, pull))
        del self._prefetched[:-MAX_PREFETCHED]

    def blocks(self, inputs: Sequence[Input], training: bool, grad: bool) -> list[Block]:
        for index, (setting, ids, pull) in enumerate(self._prefetched):
            given = (each.ids for each in inputs)
            if setting == _setting(inputs, training, grad) and all(map(torch.equal, ids, given)):
                del self._prefetched[: index + 1]  # earlier ones were skipped, and would only grow staler
                return pull.finish()
        return Pull(inputs, training, grad, False).finish()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pulls, ()
