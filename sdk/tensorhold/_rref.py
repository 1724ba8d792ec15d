"""Remote references."""

from __future__ import annotations

from typing import Any, Self

from . import _core
from ._arrival import NUMPY, Arrival
from ._devices import local_device
from ._errors import Closed, InvalidArgument
from ._future import Future
from ._hosting import value_class


class RRef:
    """A handle on an object that an owner keeps for as long as anyone holds one. Thread-safe.

    It is released by `release()`, at the end of a `with` block, when it is collected, and when its client
    closes or its process dies. After that it raises Closed.
    """

    __slots__ = ("__weakref__", "_arrival", "_handle")

    def __init__(self, handle: _core.RRef, arrival: Arrival = NUMPY) -> None:
        if not isinstance(handle, _core.RRef):
            raise InvalidArgument(
                "an RRef is not made directly: use client.put(value), client.remote(...) or server.host(obj)"
            )
        self._handle = handle
        self._arrival = arrival

    @property
    def owner(self) -> str:
        """The name of the owner that has the object."""
        return self._handle.owner()

    @property
    def id(self) -> str:
        """The object's id, the same for every holder."""
        return self._handle.id()

    @property
    def confirmed(self) -> bool:
        """Whether the owner has acknowledged it. After `remote()`, that is when the function has finished."""
        return self._handle.confirmed()

    def to_here(self, out: Any = None, device: object = None, *, timeout: float | None = None) -> Any:
        """Waits for the value, and copies it here. Raises what the function behind it raised.

        With `out`, the value must be a tensor of its shape and dtype: it is filled and returned, and its
        content is undefined after an error. Otherwise its tensors arrive as NumPy arrays, wherever they are
        kept, or as DeviceArrays on a `device` such as "cuda:0". With `tensors="torch"` both are torch's.
        """
        return self._arrival.now(self._handle.to_here(out, local_device(device), timeout), out)

    def to_here_async(
        self, out: Any = None, device: object = None, *, timeout: float | None = None
    ) -> Future[Any]:
        """Starts `to_here`. Leave `out` alone until the future is complete."""
        return self._arrival.later(self._handle.to_here_async(out, local_device(device), timeout), out)

    def local_value(self, *, timeout: float | None = None) -> Any:
        """The object itself, for code that runs in the owner's process. Its arrays are read-only.

        Those on a GPU are DeviceArrays, and with `tensors="torch"` all are copies. It takes no turn on a
        hosted object, as `call` does. Changes to a list or dict last, and every holder sees them.
        """
        value, is_hosted = self._handle.local_value(timeout)
        if is_hosted:
            return value
        value = self._arrival.now(value)
        if type(value) in (list, tuple, dict):
            return self._handle.keep_in_place(value, value_class(type(value).__name__))
        return value

    def type(self, *, timeout: float | None = None) -> str:
        """The name of the value's type: "Tensor", "list", a hosted object's class, ..."""
        return self._handle.type(timeout)

    def call(
        self, method: str, /, *args: Any, kwargs: dict[str, Any] | None = None, timeout: float | None = None
    ) -> Any:
        """Runs a method of a hosted object, and gives its result. Calls on one object run one at a time."""
        return self._arrival.now(self._handle.call(method, args, kwargs, timeout))

    def call_async(
        self,
        method: str,
        /,
        *args: Any,
        kwargs: dict[str, Any] | None = None,
        copy: bool = True,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `call`. With `copy=False`, leave the arrays that it is given alone until it is complete."""
        start = self._handle.call_async if copy else self._handle.call_async_uncopied
        return self._arrival.later(start(method, args, kwargs, timeout))

    def remote(
        self, method: str, /, *args: Any, kwargs: dict[str, Any] | None = None, timeout: float | None = None
    ) -> RRef:
        """Starts a method of a hosted object, and leaves the result on the owner."""
        return RRef(self._handle.remote(method, args, kwargs, timeout), self._arrival)

    def share(self, ttl: float = 60, uses: int = 1, *, timeout: float | None = None) -> str:
        """A ticket: a string that any client of the cluster can `adopt`.

        It keeps the object alive, also beyond this process's end, until its uses or `ttl` seconds run out.
        """
        return self._handle.share(ttl, uses, timeout)

    def release(self) -> None:
        """Lets go of the object. It does not wait, and is harmless to repeat."""
        self._handle.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        try:
            return f"<RRef {self.id} on {self.owner}>"
        except Closed:
            return "<RRef, released>"

    def __reduce__(self) -> Any:
        raise InvalidArgument(
            "an RRef cannot be pickled or copied, since its owner would not know of the copy: "
            "pass the ticket from ref.share(), and call client.adopt(ticket) where it arrives"
        )
