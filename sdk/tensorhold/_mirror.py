"""Keeps copies of tables and parameter sets current in another cluster, such as one that serves a model."""

from __future__ import annotations

import threading
from typing import NamedTuple

from . import _core
from ._client import Client
from ._errors import InvalidArgument


class Synced(NamedTuple):
    """What one call of `Mirror.sync` has done."""

    whole: bool
    """Whether it copied all of the object, and not only changes."""
    rows: int
    """The rows of a table that it wrote."""
    removed: int
    bytes: int
    lag: float
    """The copy now has every change that is older than so many seconds."""


class Mirror:
    """The copy of the table or set `name` of `source` in the cluster of `target`, as `psctl mirror` keeps it.

    The copy has the same name and no optimizer. It takes no write but a mirror's, and a pull from it stores
    no row. It remembers how far it has come, so a new Mirror goes on from there. Mirrors that sync at the
    same time need a `target` client each. A copy that was made from another cluster is refused, unless
    `take_over` is set.
    """

    def __init__(self, source: Client, target: Client, name: str, *, take_over: bool = False) -> None:
        if not isinstance(source, Client) or not isinstance(target, Client):
            raise InvalidArgument("Mirror() takes two clients from connect(), and then a name")
        self._clients = source, target
        self._native = _core.mirror(source._native(), target._native(), name, bool(take_over))
        self._lock = threading.Lock()

    def sync(self, *, timeout: float | None = None) -> Synced:
        """Brings the copy up to date, and makes it if there is none. `timeout` is for each batch.

        Raises Conflict if something else has its name. After any error the copy is still of use, and the next
        call catches up.
        """
        with self._lock:
            return Synced(*self._native.sync(timeout))
