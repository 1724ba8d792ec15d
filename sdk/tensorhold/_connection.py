"""The part of a client that its handles need: the native connection, and the form in which results arrive."""

import os
from weakref import WeakValueDictionary

from . import _core, _process
from ._errors import Closed
from ._settings import Settings
from ._torch_arrival import arrival_of


class Connection:
    """The base of `Client`. It connects anew at its first use after unpickling, or in a forked child."""

    __slots__ = ("__weakref__", "_arrival", "_closed", "_handle", "_pid", "_settings")

    def __init__(self, settings: Settings, handle: _core.Client | None = None, closed: bool = False) -> None:
        self._settings = settings
        self._arrival = arrival_of(settings.tensors)
        self._handle = handle
        self._closed = closed
        self._pid = _process.state.pid
        _connections[id(self)] = self

    def _note_owners(self) -> None:
        """Brings the settings up to date, for a copy."""
        if (handle := self._connected()) is not None and handle.is_replicated():
            self._settings = self._settings._replace(owners=tuple(address for _, address in handle.members()))

    def _connected(self) -> _core.Client | None:
        return self._handle if self._pid == _process.state.pid else None

    def _native(self) -> _core.Client:
        if self._handle is None or self._pid != _process.state.pid:
            if self._closed:
                raise Closed("the client is closed")
            handle = self._settings.open()
            if self._handle is None or self._pid != _process.state.pid:  # unless another thread has connected
                self._handle, self._pid = handle, _process.state.pid
        return self._handle


_connections: WeakValueDictionary[int, Connection] = WeakValueDictionary()


def _before_fork() -> None:
    """The child cannot ask the handles that it inherits, since other threads may hold their locks."""
    for reference in _connections.valuerefs():
        if (connection := reference()) is not None:
            connection._note_owners()


os.register_at_fork(before=_before_fork)
