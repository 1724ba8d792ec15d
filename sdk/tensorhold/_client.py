"""The way into a cluster."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from . import _core, _process
from ._errors import Closed, InvalidArgument
from ._future import Future, RequestFuture
from ._optimizers import Optimizer
from ._parameters import Async, ParameterSet
from ._rref import RRef

_log = logging.getLogger("tensorhold")


class Member(NamedTuple):
    """An owner of the cluster."""

    name: str
    address: str


class ObjectInfo(NamedTuple):
    """A named object, summed over its owners."""

    name: str
    kind: str  # "parameters" or "reference"
    state: str  # "ready", "creating", "uncommitted" or "incomplete"
    bytes: int
    owners: tuple[str, ...]
    creator: str
    optimizer: str
    version: int
    idle: float  # seconds


class HeldAtClose(NamedTuple):
    """References that a client still held when it closed, by the line that made them."""

    site: str  # file:line
    count: int  # type: ignore[assignment]


class Settings(NamedTuple):
    """What it takes to connect again."""

    address: str | None
    name: str | None
    timeout: float
    lease_ttl: float


def connect(
    address: str | None = None, *, name: str | None = None, timeout: float = 60, lease_ttl: float = 10
) -> Client:
    """Connects to a cluster. Raises Unavailable if no member answers within `timeout`.

    Args:
        address: "host:port" of any member, or a comma list. Default: $TENSORHOLD_ADDR, then 127.0.0.1:7420.
        name: How `psctl` shows this client. Default: the program and its pid.
        timeout: Seconds for connecting, and for every call that gives none. `math.inf` is no limit.
        lease_ttl: Seconds after this process's death in which the owners free what it held.
    """
    settings = Settings(address, name, timeout, lease_ttl)
    handle = _open(settings)
    if not address:  # a copy must reach this cluster, whatever its environment says
        settings = settings._replace(address=",".join(address for _, address in handle.members()))
    return Client(settings, handle)


def _open(settings: Settings) -> _core.Client:
    _process.watch_exit()
    return _core.connect(*settings)


class Client:
    """A connection to every member of a cluster, from `connect`. Thread-safe, and a context manager.

    A pickled copy, and the client in a forked child, connect anew at their first use, with leases of
    their own.
    """

    __slots__ = ("__weakref__", "_closed", "_handle", "_pid", "_settings")

    def __init__(self, settings: Settings, handle: _core.Client | None = None, closed: bool = False) -> None:
        self._settings = settings
        self._handle = handle
        self._closed = closed
        self._pid = _process.state.pid

    @property
    def name(self) -> str:
        """How `psctl` shows this client."""
        return self._native().name()

    @property
    def closed(self) -> bool:
        handle = self._connected()
        return self._closed if handle is None else handle.closed()

    def members(self) -> list[Member]:
        """The cluster's owners."""
        return [Member(*row) for row in self._native().members()]

    def put(
        self, value: Any, on: str | None = None, device: object = None, *, timeout: float | None = None
    ) -> RRef:
        """Stores a copy of `value` on the owner `on`; by default the owners take turns.

        It returns at once unless the value is large, and the caller may then change its arrays. A later
        failure shows at the reference's next use, or in `flush`.
        """
        return RRef(self._native().put(value, on, device, timeout))

    def remote(
        self,
        owner: str,
        fn: str,
        /,
        *args: Any,
        kwargs: dict[str, Any] | None = None,
        timeout: float | None = None,
    ) -> RRef:
        """Starts the function registered as `fn` on `owner`, and leaves the result there.

        The arguments are copied, and may include references to results that are not finished yet.
        """
        return RRef(self._native().remote(owner, fn, args, kwargs, timeout))

    def call(
        self,
        owner: str,
        fn: str,
        /,
        *args: Any,
        kwargs: dict[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Runs the function registered as `fn` on `owner`, and gives its result."""
        return self._native().call(owner, fn, args, kwargs, timeout)

    def call_async(
        self,
        owner: str,
        fn: str,
        /,
        *args: Any,
        kwargs: dict[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `call`. Leave the arrays among the arguments alone until the future is complete."""
        return RequestFuture(self._native().call_async(owner, fn, args, kwargs, timeout))

    def adopt(self, ticket: str, *, timeout: float | None = None) -> RRef:
        """Spends one use of a ticket from `RRef.share`."""
        return RRef(self._native().adopt(ticket, timeout))

    def bind(self, name: str, ref: RRef, *, timeout: float | None = None) -> None:
        """Gives a reference a name, which holds it until `drop` or the restart of an owner."""
        if not isinstance(ref, RRef):
            raise InvalidArgument(f"bind() takes an RRef, not {type(ref).__name__}: put() the value first")
        self._native().bind(name, ref._handle, timeout)

    def lookup(self, name: str, *, timeout: float | None = None) -> RRef:
        """The reference that was bound to `name`."""
        return RRef(self._native().lookup(name, timeout))

    def parameters(
        self,
        name: str,
        init: Any = None,
        *,
        optimizer: Optimizer | None = None,
        consistency: Async | None = None,
        frozen: Iterable[str] = (),
        device: object = None,
        timeout: float | None = None,
    ) -> ParameterSet:
        """Creates a parameter set, or opens it if someone was first. The name alone only opens.

        Raises Conflict if what exists has other keys, shapes, dtypes or frozen keys, or another kind of
        optimizer. Its tunables, such as `lr`, win over those given here.

        Args:
            init: One array, or a dict of them.
            optimizer: What a push does. Without one there is no push, only `assign`.
            consistency: `Async()`, which is the default.
            frozen: Keys that the optimizer leaves alone.
        """
        if not isinstance(optimizer, Optimizer | None):
            raise InvalidArgument(f"optimizer must be one of Tensorhold's, such as Adam(), not {optimizer!r}")
        if not isinstance(consistency, Async | None):
            raise InvalidArgument(f"consistency must be Async(), not {consistency!r}")
        rule, no_decay = (None, ()) if optimizer is None else (optimizer._native(), optimizer.no_decay)
        handle = _core.parameters(self._native(), name, init, rule, frozen, no_decay, device, timeout)
        return ParameterSet(self, name, handle.generation(), handle)

    def objects(self, *, timeout: float | None = None) -> list[ObjectInfo]:
        """The cluster's named objects."""
        return [ObjectInfo(*row) for row in self._native().objects(timeout)]

    def drop(self, name: str, *, timeout: float | None = None) -> None:
        """Removes a named object."""
        self._native().drop(name, timeout)

    def debug_info(self, owner: str | None = None, *, timeout: float | None = None) -> dict[str, int]:
        """Counts of references, leases and pending work: this client's, or those of `owner`."""
        return self._native().debug_info(owner, timeout)

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits for this client's asynchronous work so far, releases included.

        Raises the first error of that work that nobody has looked at; the next flush starts afresh.
        """
        self._native().flush(timeout)

    def close(self, *, timeout: float = 2) -> list[HeldAtClose]:
        """Releases every reference. Unfinished requests get up to `timeout`, then fail with Closed.

        Gives the references that the program still held, and logs them at INFO. If asynchronous work has
        failed or is given up, and nobody has looked, it logs a warning. Harmless to repeat.
        """
        handle = self._connected()
        rows, unseen = ([], None) if handle is None else handle.close(timeout)
        held = [HeldAtClose(*row) for row in rows]
        self._closed = True
        if unseen is not None:
            _log.warning("asynchronous work failed unseen; flush() before close() raises this: %s", unseen)
        for site, count in held:
            _log.info("%d reference(s) made at %s were still held at close", count, site)
        return held

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self._settings.address}{', closed' if self.closed else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._settings, None, self.closed)

    def _connected(self) -> _core.Client | None:
        return self._handle if self._pid == _process.state.pid else None

    def _native(self) -> _core.Client:
        if self._handle is None or self._pid != _process.state.pid:
            if self._closed:
                raise Closed("the client is closed")
            handle = _open(self._settings)
            if self._handle is None or self._pid != _process.state.pid:  # or else another thread was first
                self._handle, self._pid = handle, _process.state.pid
        return self._handle
