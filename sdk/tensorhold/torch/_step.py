"""One step: everything is checked, and only then sent."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from .. import _core
from .._client import Client
from .._consistency import Sync
from .._errors import Error, InvalidArgument
from .._optimizers import native_settings
from .._table import Table
from ._by_id import Piece
from ._mirror import Mirror
from ._pull import as_array
from ._rates import Rates
from ._replicas import Replicas
from ._rows import Rows


class Step:
    def __init__(self, mirror: Mirror | None) -> None:
        self._mirror = mirror
        self._rows: dict[tuple[Client, Replicas | None], list[tuple[Rows, list[Piece]]]] = {}
        self._table_settings: dict[Table, dict[str, Any]] = {}
        self._gradients: dict[str, torch.Tensor] = {}
        self._groups: dict[int, tuple[list[str], dict[str, Any]]] = {}
        self._rates: Rates | None = None
        self._pulled: list[str] = []

    def add_rows(
        self, rows: Rows, pieces: list[Piece], settings: dict[str, Any], replicas: Replicas | None
    ) -> None:
        if self._table_settings.setdefault(rows.table, settings) != settings:
            raise InvalidArgument(
                f"the table {rows.table.name!r} takes one step: put all its modules in one param group"
            )
        self._rows.setdefault((rows.table.client, replicas), []).append((rows, pieces))

    def add_dense(
        self, keys: list[str], gradient: torch.Tensor, group: Mapping[str, Any], rates: Rates
    ) -> None:
        if id(group) not in self._groups:
            self._groups[id(group)], self._rates = ([], rates.of(group)), rates
        self._groups[id(group)][0].extend(keys)
        self._gradients |= dict.fromkeys(keys, gradient.to_dense() if gradient.is_sparse else gradient)

    def add_pull(self, parameter: torch.Tensor) -> None:
        if self._mirror is not None:
            self._pulled += self._mirror.keys_of.get(parameter, ())

    def take(self) -> bool:
        """False if the dense push was stale."""
        mirror = self._mirror
        if mirror is None:
            self._push_rows()
            return True
        if self._gradients:
            _require_one_step(mirror)
        if self._gradients or self._rows:
            mirror.require_same_history()
        try:
            written = mirror.written()
            if self._rows or written:  # the dense push would refuse these too, but only after others had gone
                _check_finite(self._gradients, "the gradient of")
                _check_finite(
                    {key: each for key, each in written.items() if key in mirror.trainable}, "the weight"
                )
                if self._rates is not None:
                    self._rates.check([settings for _, settings in self._groups.values()])
            self._push_rows()
            mirror.assign(written)
            if self._pulled:
                return mirror.step(
                    self._gradients, [each for each in self._groups.values() if each[1]], self._pulled
                )
        except InvalidArgument:
            mirror.buffers.undo_overflow(mirror.stored)
            raise
        mirror.buffers.send(mirror.stored)
        return True

    def _push_rows(self) -> None:
        for (client, replicas), share in self._rows.items():
            parts: list[Any] = []
            for rows, pieces in share:
                table, settings = rows.table._native(), native_settings(self._table_settings[rows.table])
                parts += [(table, as_array(ids), as_array(gradients), settings) for ids, gradients in pieces]
            push = partial(_core.push_many, client._native(), parts, None)
            try:
                if replicas is None:
                    push()
                else:
                    replicas.on_first(push)
            except BaseException as error:  # gradients that may have been applied must not be pushed again
                if not isinstance(error, Error) or error.outcome != "not_run":
                    for rows, _ in share:
                        rows.gradients.discard()
                raise
            for rows, _ in share:
                rows.gradients.mark_pushed()


def _require_one_step(mirror: Mirror) -> None:
    """Under DDP every rank pushes the same dense gradients, and only a round makes one step of them."""
    if mirror.ranks > 1 and not isinstance(mirror.stored.consistency, Sync):
        raise InvalidArgument(
            f"the set {mirror.stored.name!r} would take DDP's gradient once for each rank: create it with "
            f"consistency=ps.Sync({mirror.ranks}), or step the dense weights with a local optimizer"
        )


def _check_finite(tensors: dict[str, torch.Tensor], what: str) -> None:
    # Sums are the quicker test, but they may overflow. Stacked, they make the host wait for a GPU once.
    sums: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = {}
    for tensor in tensors.values():
        sums.setdefault((tensor.device, tensor.dtype), []).append(tensor.sum())
    if all(torch.stack(alike).isfinite().all() for alike in sums.values()):
        return
    for key, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InvalidArgument(f"{what} {key!r} is not finite; nothing was pushed")
