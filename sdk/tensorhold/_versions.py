"""Following a publication from one version to the next."""

from typing import Protocol, Self

from . import _core
from ._errors import Timeout, Unavailable
from ._future import Future
from ._snapshot import Snapshot

_BEFORE_ANY = -1  # versions start at 0


class _Source(Protocol):
    def _latest(
        self, name: str, newer_than: int, epoch: int | None, timeout: float | None
    ) -> Snapshot | None: ...
    def _latest_async(
        self, name: str, newer_than: int, epoch: int | None, timeout: float | None
    ) -> Future[Snapshot | None]: ...


class Versions:
    """The snapshots of a publication, from `Client.versions`, for `for` and `async for`. For one reader.

    Each step gives the newest version that it has not given yet, so a slow reader skips versions. The
    iterator holds no snapshot that it has given: in a plain loop each is released when the next one takes its
    variable. After an error, Ctrl-C or a cancellation, the next step goes on from the same version.
    """

    __slots__ = ("_epoch", "_last", "_name", "_pending", "_source", "_timeout", "_unreachable")

    def __init__(self, source: _Source, name: str, newer_than: int | None, timeout: float | None) -> None:
        _core.check_timeout(timeout)
        self._source = source
        self._name = name
        self._last = _BEFORE_ANY if newer_than is None else newer_than
        self._epoch: int | None = None  # of the last version, which tells if the numbers start again
        self._timeout = timeout
        self._unreachable = False
        self._pending: Future[Snapshot | None] | None = None  # outlasts a cancelled step, for the next one

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Snapshot:
        self._pending = None
        while True:
            try:
                snapshot = self._source._latest(self._name, self._last, self._epoch, self._timeout)
            except (Timeout, Unavailable) as error:
                if self._gives_up(error):
                    raise
                continue
            if snapshot is None:
                raise StopIteration
            return self._passed(snapshot)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Snapshot:
        while True:
            if self._pending is None:
                self._pending = self._source._latest_async(self._name, self._last, self._epoch, self._timeout)
                # If the step is cancelled for good, nobody else looks at the request's Timeout.
                self._pending._call_when_done(_ignore_error)
            try:
                snapshot = await self._pending
            except Exception as error:
                self._pending = None
                if not isinstance(error, Timeout | Unavailable) or self._gives_up(error):
                    raise
                continue
            self._pending = None
            if snapshot is None:
                raise StopAsyncIteration
            return self._passed(snapshot)

    def __repr__(self) -> str:
        return f"<Versions of {self._name!r}{'' if self._last == _BEFORE_ANY else f' after {self._last}'}>"

    def _passed(self, snapshot: Snapshot) -> Snapshot:
        self._last, self._epoch, self._unreachable = snapshot.version, snapshot._handle.epoch(), False
        return snapshot

    def _gives_up(self, error: Exception) -> bool:
        """A deadline may fall into a short outage, so only a second Unavailable in a row counts."""
        before, self._unreachable = self._unreachable, isinstance(error, Unavailable)
        return self._timeout is not None or (before and self._unreachable)


def _ignore_error(future: Future[Snapshot | None]) -> None:
    future.exception()
