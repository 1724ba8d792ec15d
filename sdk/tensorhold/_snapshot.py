"""The versions of a publication, as their readers hold them."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

from . import _core
from ._arrays import dtype_name
from ._arrival import Arrival
from ._errors import InvalidArgument
from ._future import Future
from ._request import MappedFuture
from ._selection import Selection


class Snapshot:
    """One version of a publication, which the owners keep for its reader. Thread-safe.

    It is released by `release()`, at the end of a `with` block, when it is collected, and when its client
    closes or its process dies. After that, and in a forked child, its pulls raise Closed. They raise Expired
    if an owner has needed the memory for a newer version.
    """

    __slots__ = ("__weakref__", "_arrival", "_handle")

    def __init__(self, handle: _core.Snapshot, arrival: Arrival) -> None:
        self._handle = handle
        self._arrival = arrival

    @property
    def name(self) -> str:
        return self._handle.name()

    @property
    def version(self) -> int:
        return self._handle.version()

    @property
    def meta(self) -> Any:
        """A copy of what was published as `meta`, or None."""
        return self._arrival.now(self._handle.meta())

    def keys(self) -> list[str]:
        """The keys in order, those of tensors first; [""] for a version that is one array."""
        return self._handle.keys()

    def shape(self, key: str = "") -> tuple[int, ...]:
        """The whole shape of a tensor. It asks no owner."""
        return self._handle.shape(key)

    def pull(
        self,
        out: Any = None,
        keys: Iterable[str] | None = None,
        *,
        dtype: Any = None,
        slices: Any = None,
        since: int | None = None,
        strict: bool = True,
        timeout: float | None = None,
    ) -> Any:
        """This version's values, with the structure that was published.

        Args:
            out: Arrays or tensors to fill and return, such as a model's `state_dict()`. A `Piece` or a
                DTensor gets its own block, and entries that are no tensors are replaced in the dict. The
                content is undefined after an error.
            keys: The keys to pull; by default all.
            dtype: A float dtype for the float keys to travel and arrive in.
            slices: By key, the block to pull in place of the whole tensor, such as `np.s_[:, :384]`. For a
                version that is one array, the index itself.
            since: The version that `out` holds, so that only the changes need to travel. If that is wrong,
                or the changes are not known, the whole is pulled.
            strict: Without `keys`, refuses an `out` that lacks a published key. False pulls `out`'s keys.
        """
        chosen = Selection(self._handle, out, keys, slices, strict)
        tensors = self._handle.pull(
            chosen.arrays, dtype_name(dtype), chosen.keys, chosen.slices or None, since, bool(strict), timeout
        )
        return chosen.joined(tensors, self._arrival) if out is None else chosen.completed(out, self._arrival)

    def pull_async(
        self,
        out: Any = None,
        keys: Iterable[str] | None = None,
        *,
        dtype: Any = None,
        slices: Any = None,
        since: int | None = None,
        strict: bool = True,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `pull`. Leave `out` alone until the future is complete."""
        chosen = Selection(self._handle, out, keys, slices, strict)
        operation = self._handle.pull_async(
            chosen.arrays, dtype_name(dtype), chosen.keys, chosen.slices or None, since, bool(strict), timeout
        )
        if out is None:
            return MappedFuture(operation, partial(chosen.joined, arrival=self._arrival))
        chosen.completed(out, self._arrival)  # now, since the caller may flush() and never read the future
        return MappedFuture(operation, lambda _: out)

    def release(self) -> None:
        """Lets go of the version. It does not wait, and is harmless to repeat."""
        self._handle.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<Snapshot {self.version} of {self.name!r}{', released' if self._handle.released() else ''}>"

    def __reduce__(self) -> Any:
        raise InvalidArgument(
            "a snapshot cannot be pickled or copied, since its owner would not know of the copy: "
            "call client.latest() or client.snapshot() where it is needed"
        )
