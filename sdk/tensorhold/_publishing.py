"""The part of a client that publishes versions of a model, and finds them."""

from __future__ import annotations

from functools import partial
from typing import Any, overload

from . import _core
from ._arrays import dtype_name
from ._arrival import Arrival
from ._connection import Connection
from ._entries import Places, split
from ._future import Future
from ._request import MappedFuture, RequestFuture
from ._snapshot import Snapshot
from ._versions import Versions


class Publishing(Connection):
    """A base of `Client`."""

    __slots__ = ()

    def publish(
        self,
        name: str,
        tensors: Any,
        version: int | None = None,
        *,
        rank: int = 0,
        ranks: int = 1,
        group: str | None = None,
        dtype: Any = None,
        meta: Any = None,
        keep: int = 1,
        timeout: float | None = None,
    ) -> int:
        """Makes a copy of `tensors` the name's current version, all at once, and gives its number.

        Args:
            tensors: One array, or a dict such as a model's `state_dict()`. A `Piece` or a DTensor is this
                rank's block of a tensor. Entries that are no arrays reach the readers as they are.
            version: Above every number that the name has had. Default: the next one, from 1.
            rank: Which of the `ranks` this caller is.
            ranks: How many callers publish the version together. Each gives the same `version` and `group`,
                and returns once the version is current. Their pieces must cover every tensor.
            group: Names this run of a job, so that its ranks never meet those of another run.
            dtype: A float dtype for floats of 16 bits or more to travel and be stored in.
            meta: Any value without RRefs, for `Snapshot.meta`.
            keep: How many of the last versions stay without a reader.
        """
        arguments = _arguments(tensors, version, rank, ranks, group, dtype)
        return _core.publish(self._native(), name, *arguments, meta, keep, False, timeout)

    def publish_async(
        self,
        name: str,
        tensors: Any,
        version: int | None = None,
        *,
        rank: int = 0,
        ranks: int = 1,
        group: str | None = None,
        dtype: Any = None,
        meta: Any = None,
        keep: int = 1,
        copy: bool = True,
        timeout: float | None = None,
    ) -> Future[int]:
        """Starts `publish`. With `copy=False`, leave the arrays alone until the future is complete."""
        arguments = _arguments(tensors, version, rank, ranks, group, dtype)
        operation = _core.publish_async(self._native(), name, *arguments, meta, keep, bool(copy), timeout)
        return RequestFuture(operation)

    @overload
    def latest(self, name: str, newer_than: int | None = None, *, timeout: None = None) -> Snapshot: ...
    @overload
    def latest(
        self, name: str, newer_than: int | None = None, *, timeout: float | None
    ) -> Snapshot | None: ...
    def latest(
        self, name: str, newer_than: int | None = None, *, timeout: float | None = None
    ) -> Snapshot | None:
        """The current version of a publication. Raises NotFound if there is none.

        With `newer_than` it waits for a later version, or for the first. With `timeout=0` it asks the owner
        but waits for no version, and gives None if there is no such one.
        """
        return self._latest(name, newer_than, None, timeout)

    def _latest(
        self, name: str, newer_than: int | None, epoch: int | None, timeout: float | None
    ) -> Snapshot | None:
        return _snapshot_of(self._arrival, _core.latest(self._native(), name, newer_than, epoch, timeout))

    @overload
    def latest_async(
        self, name: str, newer_than: int | None = None, *, timeout: None = None
    ) -> Future[Snapshot]: ...
    @overload
    def latest_async(
        self, name: str, newer_than: int | None = None, *, timeout: float | None
    ) -> Future[Snapshot | None]: ...
    def latest_async(
        self, name: str, newer_than: int | None = None, *, timeout: float | None = None
    ) -> Future[Any]:
        """Starts `latest`."""
        return self._latest_async(name, newer_than, None, timeout)

    def _latest_async(
        self, name: str, newer_than: int | None, epoch: int | None, timeout: float | None
    ) -> Future[Snapshot | None]:
        operation = _core.latest_async(self._native(), name, newer_than, epoch, timeout)
        return MappedFuture(operation, partial(_snapshot_of, self._arrival))

    def snapshot(self, name: str, version: int, *, timeout: float | None = None) -> Snapshot:
        """A version by its number. Raises NotFound unless it is current, kept, or held by a reader."""
        return Snapshot(_core.snapshot(self._native(), name, version, timeout), self._arrival)

    def versions(self, name: str, newer_than: int | None = None, *, timeout: float | None = None) -> Versions:
        """Follows a publication, in a `for` or `async for` loop. Each step gives the newest unseen version.

        Args:
            newer_than: Start after this version. Default: with the current one, or the first to come.
            timeout: Seconds that a step waits before it raises Timeout. Default: no limit, whatever the
                client's timeout is. With 0, the loop ends when there is no newer version.
        """
        return Versions(self, name, newer_than, timeout)


def _arguments(
    tensors: Any, version: int | None, rank: int, ranks: int, group: str | None, dtype: Any
) -> tuple[Any, dict[str, Any], Places, int | None, int, int, str, str | None]:
    return *split(tensors), version, rank, ranks, "" if group is None else group, dtype_name(dtype)


def _snapshot_of(arrival: Arrival, handle: _core.Snapshot | None) -> Snapshot | None:
    return None if handle is None else Snapshot(handle, arrival)
