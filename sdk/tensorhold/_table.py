"""Embedding tables: a row of floats for any 64-bit id, spread over all the owners."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from . import _core, _initializers, _optimizers
from ._arrays import dtype_name
from ._batches import Changes, RowStates, row_states
from ._errors import InvalidArgument
from ._future import Future
from ._named import NamedHandle
from ._optimizers import Tunables, step_settings
from ._request import RequestFuture


class Table(NamedHandle[_core.Table]):
    """A handle from `Client.table`. Thread-safe; it can be pickled, and survives fork().

    Ids are an integer array or tensor of any shape, an int, or nested lists of ints. Rows and gradients have
    the shape `ids.shape + (dim,)`. The `out` of `pull_async` must be left alone until its future is
    complete. Handles on the same table are equal. Once the table is dropped they raise NotFound, even if
    another table takes the name.
    """

    __slots__ = ()

    _NOUN = "table"
    _OPENER = "table"

    @property
    def dim(self) -> int:
        """The number of floats in a row."""
        return self._native().dim()

    @property
    def dtype(self) -> str:
        """What rows are stored in: "float32", "bfloat16" or "float16"."""
        return self._native().dtype()

    @property
    def evict(self) -> str:
        """Which rows go when there are more than `max_rows`: "lru" or "lfu"."""
        return self._native().evict()

    @property
    def init(self) -> _initializers.Initializer:
        """What a row is before anything has written to it."""
        return _initializers.from_native(*self._native().initializer())

    @property
    def salt(self) -> int:
        """Tables with the same `init` and salt start alike."""
        return self._native().salt()

    @property
    def admit_after(self) -> int:
        """As of this handle's opening or last `configure`, like `ttl` and `max_rows`."""
        return self._native().admit_after()

    @property
    def ttl(self) -> float | None:
        return self._native().ttl()

    @property
    def max_rows(self) -> int | None:
        return self._native().max_rows()

    def initial_rows(self, ids: Any) -> Any:
        """The rows that `ids` have before anything writes to them. It asks no owner."""
        rows = _core.initial_rows(self.init._native(), self.salt, self.dim, ids, self.dtype)
        return self._client._arrival.now(rows)

    def pull(
        self,
        ids: Any,
        out: Any = None,
        dtype: Any = None,
        create: bool = True,
        *,
        timeout: float | None = None,
    ) -> Any:
        """The rows of `ids`. One that is not stored reads as its initial value.

        Args:
            out: An array or tensor of any float dtype to fill and return. Its content is undefined after
                an error.
            dtype: A float dtype for the rows to travel and arrive in.
            create: If false, the pull stores, counts and refreshes nothing.
        """
        rows = self._native(timeout).pull(ids, out, dtype_name(dtype), bool(create), timeout)
        return self._client._arrival.now(rows, out)

    def pull_async(
        self,
        ids: Any,
        out: Any = None,
        dtype: Any = None,
        create: bool = True,
        *,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `pull`."""
        operation = self._native(timeout).pull_async(ids, out, dtype_name(dtype), bool(create), timeout)
        return self._client._arrival.later(operation, out)

    def push(
        self, ids: Any, grads: Any, *, settings: Tunables | None = None, timeout: float | None = None
    ) -> None:
        """Takes one optimizer step. The gradients of a repeated id are summed first, and must stay finite.

        `settings` are tunables for this step alone, such as `{"lr": 0.01}`.
        """
        self._native(timeout).push(ids, grads, step_settings(settings), timeout)

    def push_async(
        self,
        ids: Any,
        grads: Any,
        *,
        settings: Tunables | None = None,
        copy: bool = True,
        timeout: float | None = None,
    ) -> Future[None]:
        """Starts `push`. If nobody looks at the future, `Client.flush` raises its error.

        It has read its arrays when it returns, whatever `copy` says.
        """
        return RequestFuture(self._native(timeout).push_async(ids, grads, step_settings(settings), timeout))

    def assign(self, ids: Any, rows: Any, *, timeout: float | None = None) -> None:
        """Stores rows, admitted or not, and leaves their optimizer state. A repeated id keeps its last.

        They are rounded to the table's `dtype`. Those of a table with an optimizer must be finite.
        """
        self._native(timeout).assign(ids, rows, timeout)

    def remove(self, ids: Any, *, timeout: float | None = None) -> int:
        """Forgets rows, with their optimizer state and admission counts. Gives how many were stored."""
        return self._native(timeout).remove(ids, timeout)

    @overload
    def scan(
        self, *, state: Literal[False] = False, timeout: float | None = None
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]: ...
    @overload
    def scan(self, *, state: Literal[True], timeout: float | None = None) -> Iterator[RowStates]: ...
    def scan(self, *, state: bool = False, timeout: float | None = None) -> Iterator[Any]:
        """All stored rows, as `(ids, rows)` batches in no useful order. `timeout` is for each batch.

        With `state`, a batch is a `RowStates`: it goes on with the optimizer's state, and each row's count of
        uses and its age. Training may go on: a row that is stored from start to end comes exactly once, and
        none comes twice. After an error, `next` can be tried again.
        """
        native, arrival = self._native(timeout), self._client._arrival
        if not state:
            return map(arrival.now, iter(native.scan(timeout).next, None))
        batches = iter(native.scan_states(timeout).next, None)
        return map(functools.partial(row_states, rule=self.optimizer, arrival=arrival), batches)

    def changes(self, since: str | None = None, *, timeout: float | None = None) -> Changes:
        """What has changed since the `cursor` of an earlier call; without one, all stored rows.

        Raises InvalidArgument for a cursor that is damaged or another table's. It, or the iterator, raises
        Expired if the owners no longer know the changes. `timeout` is for each batch.
        """
        return Changes(self._native(timeout).changes(since, timeout), self._client._arrival)

    def size(self, *, timeout: float | None = None) -> int:
        """The number of stored rows, as `len` gives it."""
        return self._native(timeout).size(timeout)

    def stamp(self, *, timeout: float | None = None) -> str:
        """A digest of what every id reads as, and of the number of steps.

        It outlasts restarts, backups and `load`. The owners make one pass over their rows for it.
        """
        return self._native(timeout).stamp(timeout)

    def configure(self, *, timeout: float | None = None, **tunables: Any) -> None:
        """Changes the optimizer's tunables, `admit_after`, `ttl` or `max_rows`, for every client.

        None lifts `ttl` or `max_rows`.
        """
        settings = _optimizers.native_settings(tunables, optional=("ttl", "max_rows"))
        self._native(timeout).configure(settings, timeout)

    def __len__(self) -> int:
        return self.size()

    def __bool__(self) -> bool:
        return True  # or `if table:` would ask every owner for its size

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table):
            return NotImplemented
        return (self._name, self._generation) == (other._name, other._generation)

    def __hash__(self) -> int:
        return self._generation  # which is random

    def _open(self, timeout: float | None) -> _core.Table:
        return _core.table(
            self._client._native(), self._name, None, None, None, None, None, None, None, None, None, timeout
        )


def native_pulls(
    ids: Mapping[Table, Any], out: Mapping[Table, Any] | None, timeout: float | None
) -> list[_core.TablePart]:
    """The arguments of `Client.pull_many`, table by table."""
    _check_by_table(ids, "pull_many() takes {table: ids}")
    if out is None:
        return [(table._native(timeout), wanted, None) for table, wanted in ids.items()]
    _check_by_table(out, "out must be {table: array}")
    for table in ids:
        if out.get(table) is None:
            raise InvalidArgument(f"out lacks an array for the table {table.name!r}")
    return [(table._native(timeout), wanted, out[table]) for table, wanted in ids.items()]


def native_pushes(
    pushes: Mapping[Table, tuple[Any, Any]], settings: Mapping[Table, Tunables] | None, timeout: float | None
) -> list[_core.TablePush]:
    """The arguments of `Client.push_many`, table by table."""
    usage = "push_many() takes {table: (ids, grads)}"
    _check_by_table(pushes, usage)
    for table, pair in pushes.items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidArgument(f"{usage}, but what it has for the table {table.name!r} is no such pair")
    if settings is None:
        settings = {}
    _check_by_table(settings, "settings must be {table: {name: value}}")
    return [
        (table._native(timeout), ids, grads, step_settings(settings.get(table)))
        for table, (ids, grads) in pushes.items()
    ]


def _check_by_table(given: object, usage: str) -> None:
    if not isinstance(given, Mapping):
        raise InvalidArgument(f"{usage}, not a {type(given).__name__}")
    for key in given:
        if not isinstance(key, Table):
            raise InvalidArgument(f"{usage}, with handles from client.table() as keys, not {key!r}")
