"""The versions of a publication, as their readers hold them."""

from collections.abc import Iterable
from typing import Any, Self

from . import _core
from ._arrays import dtype_name
from ._arrival import Arrival
from ._errors import InvalidArgument
from ._future import Future


class Snapshot:
    """One version from `Client.latest`, which its owner keeps for as long as anyone holds it. Thread-safe.

    It is released by `release()`, at the end of a `with` block, when it is collected, and when its client
    closes or its process dies. After that, and in a forked child, its pulls raise Closed.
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

    def keys(self) -> list[str]:
        """The keys in order; [""] for a version that is one array."""
        return self._handle.keys()

    def pull(
        self,
        out: Any = None,
        keys: Iterable[str] | None = None,
        *,
        dtype: Any = None,
        timeout: float | None = None,
    ) -> Any:
        """This version's values, with the structure that was published.

        Args:
            out: Arrays or tensors to fill and return, such as a model's `state_dict()`. Only their keys are
                pulled, and their content is undefined after an error.
            keys: The keys to pull; by default all.
            dtype: A float dtype for the float keys to travel and arrive in.
        """
        return self._arrival.now(self._handle.pull(out, dtype_name(dtype), keys, timeout), out)

    def pull_async(
        self,
        out: Any = None,
        keys: Iterable[str] | None = None,
        *,
        dtype: Any = None,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `pull`. Leave `out` alone until the future is complete."""
        return self._arrival.later(self._handle.pull_async(out, dtype_name(dtype), keys, timeout), out)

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
            "call client.latest() where it is needed"
        )
