"""What a table gives a batch at a time: rows with their state, and changes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._arrival import Arrival
from ._optimizers import Optimizer


class RowStates(NamedTuple):
    """A batch of `Table.scan(state=True)`. Each array has one item for each id.

    A use is a push or an assign. In a table with `ttl`, `max_rows` or `evict="lfu"`, so is a pull that may
    create.
    """

    ids: Any
    rows: Any
    state: dict[str, Any]
    """The optimizer's moments by name, such as "sum" for Adagrad."""
    counts: Any
    """How often each row has been used, up to 2**24 - 1."""
    ages: Any
    """The seconds since its last use, or since it was made."""


def row_states(batch: tuple[Any, ...], rule: Optimizer | None, arrival: Arrival) -> RowStates:
    ids, rows, moments, counts, ages = batch
    names = [name for name in rule._moment_names(False) if name] if rule else []
    state = dict(zip(names, np.split(moments, len(names), axis=1), strict=True)) if names else {}
    return RowStates(*arrival.now((ids, rows, state, counts, ages)))


class Changes(Iterator[tuple[Any, Any, Any]]):
    """From `Table.changes`: batches of `(ids, rows, removed)`, to be applied in their order.

    After an error, `next` can be tried again.
    """

    def __init__(self, native: _core.TableChanges, arrival: Arrival) -> None:
        self._native, self._arrival = native, arrival
        self._lock = threading.Lock()

    def __next__(self) -> tuple[Any, Any, Any]:
        with self._lock:
            batch = self._native.next()
        if batch is None:
            raise StopIteration
        ids, rows, removed = self._arrival.now(batch)
        return ids, rows, removed

    @property
    def cursor(self) -> str:
        """For the next call of `changes`. Raises InvalidArgument until the iterator has ended."""
        with self._lock:
            return self._native.cursor()
