"""A connection to a cluster, and what it tells about the cluster."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from . import _core, _through_host
from ._arrays import dtype_name
from ._consistency import Consistency
from ._errors import InvalidArgument
from ._future import Future
from ._initializers import Initializer
from ._membership import Membership
from ._optimizers import Optimizer, Tunables, check_rule
from ._parameters import ParameterSet
from ._publishing import Publishing
from ._request import RequestFuture
from ._rref import RRef
from ._table import Table, native_pulls, native_pushes

_log = logging.getLogger("tensorhold")


class _ObjectFields(NamedTuple):
    name: str
    kind: str  # "parameters", "table", "publication" or "reference"
    state: str  # "ready", "creating", "uncommitted" or "incomplete"
    bytes: int
    owners: tuple[str, ...]
    creator: str
    optimizer: str
    version: int
    idle: float  # seconds


class ObjectInfo(_ObjectFields):
    """A named object, summed over its owners. As in os.stat_result, unpacking leaves out the rest."""

    rows: int = 0  # of a table
    rolled_back: float | None = None  # when a part of it last went back to a checkpoint, in Unix seconds


class HeldAtClose(NamedTuple):
    """References that a client still held when it closed, by the line that made them."""

    site: str  # file:line
    count: int  # type: ignore[assignment]


class Client(Membership, Publishing):
    """A connection to every member of a cluster, from `connect`. Thread-safe, and a context manager.

    A pickled copy, and the client in a forked child, connect anew at their first use, with leases of
    their own.
    """

    __slots__ = ()

    @property
    def name(self) -> str:
        """How `psctl` shows this client."""
        return self._native().name()

    @property
    def closed(self) -> bool:
        handle = self._connected()
        return self._closed if handle is None else handle.closed()

    def empty(self, shape: int | Iterable[int], dtype: Any = "float32") -> Any:
        """An uninitialised array that owners on this host read and write in place.

        Use it for gradients and as `out=`, also through views or `torch.from_numpy`. Once a request that
        an owner may still be working on has failed, the arrays in it raise Closed for good.
        """
        extents = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        array = self._native().empty(extents, dtype_name("float32" if dtype is None else dtype))
        return self._arrival.now(array)

    def put(
        self, value: Any, on: str | None = None, device: object = None, *, timeout: float | None = None
    ) -> RRef:
        """Stores a copy of `value` on the owner `on`; by default the owners take turns.

        It returns at once unless the value is large, and the caller may then change its arrays. A later
        failure shows at the reference's next use, or in `flush`. With a `device` such as "cuda:0", the
        owner keeps the tensors on that GPU of its own; by default on its host, wherever they are here.
        """
        return RRef(self._native().put(value, on, device, timeout), self._arrival)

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
        return RRef(self._native().remote(owner, fn, args, kwargs, timeout), self._arrival)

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
        return self._arrival.now(self._native().call(owner, fn, args, kwargs, timeout))

    def call_async(
        self,
        owner: str,
        fn: str,
        /,
        *args: Any,
        kwargs: dict[str, Any] | None = None,
        copy: bool = True,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `call`. With `copy=False`, leave the arrays that it is given alone until it is complete."""
        start = self._native().call_async if copy else self._native().call_async_uncopied
        return self._arrival.later(start(owner, fn, args, kwargs, timeout))

    def adopt(self, ticket: str, *, timeout: float | None = None) -> RRef:
        """Spends one use of a ticket from `RRef.share`."""
        return RRef(self._native().adopt(ticket, timeout), self._arrival)

    def bind(self, name: str, ref: RRef, *, timeout: float | None = None) -> None:
        """Gives a reference a name, which holds it until `drop` or the restart of an owner."""
        if not isinstance(ref, RRef):
            raise InvalidArgument(f"bind() takes an RRef, not {type(ref).__name__}: put() the value first")
        self._native().bind(name, ref._handle, timeout)

    def lookup(self, name: str, *, timeout: float | None = None) -> RRef:
        """The reference that was bound to `name`."""
        return RRef(self._native().lookup(name, timeout), self._arrival)

    def barrier(self, name: str, parties: int, *, timeout: float | None = None) -> None:
        """Waits until `parties` callers have come to the barrier of this name, which can then be used again.

        Raises Unavailable, naming the party, if one dies while it waits there or after it has passed with
        this client. Raises Conflict if those that wait gave another number.
        """
        self._native().barrier(name, parties, timeout)

    def parameters(
        self,
        name: str,
        init: Any = None,
        *,
        optimizer: Optimizer | None = None,
        consistency: Consistency | None = None,
        frozen: Iterable[str] = (),
        device: object = None,
        timeout: float | None = None,
    ) -> ParameterSet:
        """Creates a parameter set, or opens it if someone was first. The name alone only opens.

        Raises Conflict if the set that exists differs from what is given here. Tunables, such as `lr`, may be
        its first or its current ones, and `init` may have any float dtype.

        Args:
            init: One array, or a dict of them.
            optimizer: What a push does. Without one there is no push, only `assign`.
            consistency: `Async()`, `Sync(...)` or `Bounded(...)`. Default: Async for a new set, and any for
                one that exists.
            frozen: Keys that the optimizer leaves alone.
            device: The owners' GPU, such as "cuda:0", that keeps and steps the set. Default: their hosts for
                a new set, and any for one that exists.
        """
        check_rule(optimizer)
        if not isinstance(consistency, Consistency | None):
            raise InvalidArgument(
                f"consistency must be Async(), Sync(...) or Bounded(...), not {consistency!r}"
            )
        rule, no_decay = (None, ()) if optimizer is None else (optimizer._native(), optimizer.no_decay)
        mode = None if consistency is None else consistency._native()
        handle = _core.parameters(self._native(), name, init, rule, mode, frozen, no_decay, device, timeout)
        return ParameterSet(self, name, handle.generation(), handle)

    def table(
        self,
        name: str,
        dim: int | None = None,
        *,
        init: Initializer | None = None,
        optimizer: Optimizer | None = None,
        admit_after: int | None = None,
        ttl: float | None = None,
        max_rows: int | None = None,
        salt: int | None = None,
        dtype: Any = None,
        evict: str | None = None,
        timeout: float | None = None,
    ) -> Table:
        """Creates an embedding table, given `dim` and `init`, or opens it if someone was first.

        Raises Conflict if the table that exists differs from what is given here. Tunables, such as `lr`, may
        be its first or its current ones.

        Args:
            init: What a row is before anything has written to it, such as `Normal(std=0.01)`.
            optimizer: Any but RMSprop. Without one there is no push, only `assign`.
            admit_after: A row is stored once so many pulls have asked for it. Until then it reads as its
                initial value, and pushes to it are dropped. Default: 1.
            ttl: Seconds for which a row is kept after it was last pulled for training, or written.
            max_rows: For the whole table, shared evenly by the partitions.
            salt: Tables with the same `init` and salt start alike. Default: a hash of the name.
            dtype: What rows are stored in: "float32", the default, "bfloat16" or "float16".
            evict: Beyond `max_rows`, "lru" evicts the least recently used rows, and "lfu" the least often
                used. Default: "lru".
        """
        check_rule(optimizer)
        if optimizer is not None and optimizer.no_decay:
            raise InvalidArgument("no_decay names keys of a parameter set, and a table has none")
        if not isinstance(init, Initializer | None):
            raise InvalidArgument(
                "init must be Zeros(), Constant(...), Normal(...) or Uniform(...), "
                f"not this {type(init).__name__}; table.assign() stores given rows"
            )
        first = None if init is None else init._native()
        rule = None if optimizer is None else optimizer._native()
        stored = dtype_name(dtype)
        handle = _core.table(
            self._native(), name, dim, first, rule, admit_after, ttl, max_rows, salt, stored, evict, timeout
        )
        return Table(self, name, handle.generation(), handle)

    def pull_many(
        self,
        ids: Mapping[Table, Any],
        out: dict[Table, Any] | None = None,
        dtype: Any = None,
        create: bool = True,
        *,
        timeout: float | None = None,
    ) -> dict[Table, Any]:
        """`Table.pull` for each of `{table: ids}`, in one request for each owner. Gives `{table: rows}`."""
        parts = native_pulls(ids, out, timeout)
        rows = _core.pull_many(
            self._native(), parts, list(ids), out, dtype_name(dtype), bool(create), timeout
        )
        return self._arrival.now(rows, out)  # type: ignore[no-any-return]

    def pull_many_async(
        self,
        ids: Mapping[Table, Any],
        out: dict[Table, Any] | None = None,
        dtype: Any = None,
        create: bool = True,
        *,
        timeout: float | None = None,
    ) -> Future[dict[Table, Any]]:
        """Starts `pull_many`. Leave `out` alone until the future is complete."""
        parts = native_pulls(ids, out, timeout)
        operation = _core.pull_many_async(
            self._native(), parts, list(ids), out, dtype_name(dtype), bool(create), timeout
        )
        return self._arrival.later(operation, out)

    def push_many(
        self,
        pushes: Mapping[Table, tuple[Any, Any]],
        *,
        settings: Mapping[Table, Tunables] | None = None,
        timeout: float | None = None,
    ) -> None:
        """`Table.push` for each of `{table: (ids, grads)}`. Each owner applies all of its share, or none.

        `settings` has, by table, tunables for this step alone.
        """
        _core.push_many(self._native(), native_pushes(pushes, settings, timeout), timeout)

    def push_many_async(
        self,
        pushes: Mapping[Table, tuple[Any, Any]],
        *,
        settings: Mapping[Table, Tunables] | None = None,
        copy: bool = True,
        timeout: float | None = None,
    ) -> Future[None]:
        """Starts `push_many`. It has read its arrays when it returns, whatever `copy` says."""
        return RequestFuture(
            _core.push_many_async(self._native(), native_pushes(pushes, settings, timeout), timeout)
        )

    def objects(self, *, timeout: float | None = None) -> list[ObjectInfo]:
        """The cluster's named objects."""
        objects = []
        for row in self._native().objects(timeout):
            objects.append(ObjectInfo(*row[:-2]))
            objects[-1].rows, objects[-1].rolled_back = row[-2], row[-1] or None
        return objects

    def drop(self, name: str, *, timeout: float | None = None) -> None:
        """Removes a named object."""
        self._native().drop(name, timeout)

    def checkpoint(
        self, tag: str | None = None, names: Iterable[str] | None = None, *, timeout: float | None = None
    ) -> int:
        """Has every owner write its sets, tables and publications to disk, and gives the bytes written.

        It is consistent per row and per slice while pushes go on, and exact if they are paused.

        Args:
            tag: Keeps it until `remove_checkpoint`, in place of an earlier one with that tag.
            names: Only these objects.
        """
        return self._native().checkpoint(tag, names, timeout)

    def restore(self, tag: str, *, timeout: float | None = None) -> list[str]:
        """Returns the objects of a tagged checkpoint to what they were, and gives their names.

        Handles on them go on working, and other objects stay as they are. Nothing changes unless every owner
        has the checkpoint undamaged.
        """
        return self._native().restore(tag, timeout)

    def remove_checkpoint(self, tag: str, *, timeout: float | None = None) -> None:
        """Removes a tagged checkpoint from every owner's disk."""
        self._native().remove_checkpoint(tag, timeout)

    def debug_info(self, owner: str | None = None, *, timeout: float | None = None) -> dict[str, int]:
        """Counts of references, leases and pending work: this client's, or those of `owner`."""
        return self._native().debug_info(owner, timeout)

    def serve_metrics(self, listen: str = "127.0.0.1:0") -> str:
        """Serves this client's counts for Prometheus until `close`, and gives the page's URL.

        `listen` is "host:port", and port 0 takes a free one. The port has no authentication.
        """
        return self._native().serve_metrics(listen)

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits for this client's asynchronous work so far, releases included.

        Raises the first error of that work that nobody has looked at; the next flush starts afresh.
        """
        try:
            self._native().flush(timeout)
        finally:
            _through_host.deliver_finished()

    def close(self, *, timeout: float | None = None) -> list[HeldAtClose]:
        """Finishes the writes that were started, and releases every reference. Harmless to repeat.

        Pushes, publications and calls of functions get until their own deadlines, and other requests 2 more
        seconds. A `timeout` limits the whole wait, and Ctrl-C ends it. What is left then fails with Closed.

        Gives the references that the program still held, and logs them at INFO. If asynchronous work has
        failed or is given up, and nobody has looked, it logs a warning.
        """
        _core.check_timeout(timeout)
        handle = self._connected()
        self._closed = True
        held = [] if handle is None else [HeldAtClose(*row) for row in handle.close(timeout)]
        _through_host.deliver_finished()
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
        self._note_owners()
        return Client, (self._settings, None, self.closed)
