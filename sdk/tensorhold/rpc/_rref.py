"""References, as torch.distributed.rpc has them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, NoReturn, TypeVar

import torch
from torch.futures import Future

from .. import _core
from .._errors import Error
from .._hosting import size_of
from .._rref import RRef as Handle
from . import _state, autograd
from ._errors import Closed, Failure, InvalidArgument, twin_of
from ._futures import fail
from ._group import Peer
from ._names import find_loaded, name_of
from ._options import UNSET_TIMEOUT, WorkerInfo
from ._policy import service

T = TypeVar("T")

_ELSEWHERE: Any = object()
_SHORTEST_TICKET, _LONGEST_TICKET = 60, 3600  # seconds


@lru_cache(maxsize=1024)
def class_named(name: str) -> _core.Class:
    """It has no methods for the SDK's clients, whose calls would pass no policy."""
    return _core.hosted_class(name, {}, False)


class RRef(Generic[T]):
    """A reference to an object that a worker keeps for as long as any living worker holds one.

    `RRef(value)` refers to `value` itself, with this worker as its owner.
    """

    __slots__ = ("__weakref__", "_handle", "_owner", "_type", "_value")

    def __init__(self, value: T, type_hint: object = None) -> None:
        self._owner = _state.current().group.own
        self._value = value
        self._handle: Handle | None = None  # the owner hears of the value when it is first sent
        self._type: Future | None = None

    def owner(self) -> WorkerInfo:
        return self._owner.info

    def owner_name(self) -> str:
        return self._owner.info.name

    def is_owner(self) -> bool:
        return _state.agent is not None and self._owner is _state.agent.group.own

    def confirmed_by_owner(self) -> bool:
        """Whether the owner has acknowledged it. After `remote()`, that is when the function has finished."""
        return self._handle is None or self._handle.confirmed

    def local_value(self) -> T:
        """The object itself, on its owner. Waits for it, and raises what the function behind it raised."""
        return self._wait_for_value(math.inf)

    def to_here(self, timeout: float = UNSET_TIMEOUT) -> T:
        """A copy of the object, or on its owner the object itself. Raises what its function raised."""
        agent = self._agent()
        if self._owner is agent.group.own:
            return self._wait_for_value(agent.seconds(timeout))
        return agent.call(self._owner, to_here, (self,), None, timeout)  # type: ignore[no-any-return]

    def rpc_sync(self, timeout: float = UNSET_TIMEOUT) -> Any:
        """A proxy, whose methods run the object's on its owner, and give their results."""
        return _Proxy(self, self._agent().call, timeout)

    def rpc_async(self, timeout: float = UNSET_TIMEOUT) -> Any:
        """A proxy whose methods give futures."""
        return _Proxy(self, self._agent().start, timeout)

    def remote(self, timeout: float = UNSET_TIMEOUT) -> Any:
        """A proxy whose methods leave their results on the owner, and give RRefs."""
        return _Proxy(self, create, timeout)

    def backward(self, dist_autograd_ctx_id: int = -1, retain_graph: bool = False) -> None:
        """Runs a backward pass from the object, a scalar tensor. Without a context, it is a local one."""
        if self.is_owner():
            _backward_from(self, dist_autograd_ctx_id, retain_graph)
        elif dist_autograd_ctx_id == -1:
            raise InvalidArgument(
                f"backward() on another worker's {self!r} needs the id of an autograd context"
            )
        else:
            self._agent().call(
                self._owner, _backward_from, (self, dist_autograd_ctx_id, retain_graph), None, None
            )

    def __repr__(self) -> str:
        return f"<RRef {'' if self._handle is None else f'{self._handle.id} '}on {self.owner_name()}>"

    def __reduce__(self) -> NoReturn:
        raise InvalidArgument(
            "an RRef cannot be pickled or copied, since its owner would not know: pass it in a call"
        )

    # --- Torch's private methods that programs use ---

    def _get_future(self) -> Future:
        """Completes when the owner has confirmed this reference. It fails if `remote()` has timed out."""
        future = Future()
        if self._handle is None:
            future.set_result(None)
            return future
        operation = self._handle._handle.confirmation()

        def complete() -> None:
            _, error = operation.outcome()
            if error is None:
                future.set_result(None)
            else:
                fail(future, Failure.of(twin_of(error)))

        operation.on_done(complete)
        return future

    _get_profiling_future = _get_future

    def _get_type(self, timeout: float = UNSET_TIMEOUT, blocking: bool = True) -> Any:
        """The object's class, or the future of that. This process must have imported the class."""
        future = self._type
        if future is None:
            future = Future()
            asked = self._agent().start(self._owner, _type_name, (self,), None, timeout)
            asked.add_done_callback(lambda done: _find_type(done, future))
        if not blocking:
            return future
        found = future.wait()
        self._type = future
        return found

    # --- Between workers ---

    @classmethod
    def _arrived(cls, owner: Peer, handle: Handle | str) -> RRef[Any]:
        rref = cls.__new__(cls)
        rref._owner, rref._value, rref._type = owner, _ELSEWHERE, None
        try:
            rref._handle = owner.client().adopt(handle) if isinstance(handle, str) else handle
        except Error as error:
            raise twin_of(error) from None
        return rref

    def _describe(self, callee: Peer, timeout: float) -> tuple[int, Handle | str]:
        """For a request to `callee`, or its reply. A reference travels to another cluster as a ticket."""
        agent = self._agent()
        try:
            if self._handle is None:
                cls = class_named(type(self._value).__name__)
                self._handle = Handle(agent.server._handle.host(self._value, cls, size_of(self._value)))
            if not agent.group.is_open or self._owner is callee:
                return self._owner.info.id, self._handle
            return self._owner.info.id, self._handle.share(
                min(max(timeout, _SHORTEST_TICKET), _LONGEST_TICKET)
            )
        except Error as error:
            raise twin_of(error) from None

    def _agent(self) -> _state.AnyAgent:
        agent = _state.current()
        if not agent.group.has(self._owner):
            raise Closed("this RRef is from before the last shutdown()")
        return agent

    def _wait_for_value(self, seconds: float) -> T:
        if self._value is not _ELSEWHERE:
            return self._value
        if self._owner is not self._agent().group.own:
            raise InvalidArgument(
                f"local_value() is for code on the owner, which is {self.owner_name()}: use to_here()"
            )
        assert self._handle is not None
        try:
            value, _ = self._handle._handle.local_value(seconds)
        except Error as error:
            raise twin_of(error) from None
        return value.throw() if type(value) is Failure else value  # type: ignore[no-any-return]


def create(peer: Peer, func: Any, args: Any, kwargs: Any, timeout: float | None) -> RRef[Any]:
    return RRef._arrived(peer, _state.current().create(peer, func, args, kwargs, timeout))


class MethodBehind:
    """Travels to the owner of `rref`, and arrives as that method of the object."""

    __slots__ = ("name", "rref")

    def __init__(self, rref: RRef[Any], name: str) -> None:
        self.rref, self.name = rref, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.rref.local_value(), self.name)(*args, **kwargs)

    def __str__(self) -> str:
        return self.name


class _Proxy:
    __slots__ = ("__call", "__rref", "__timeout")

    def __init__(self, rref: RRef[Any], call: Callable[..., Any], timeout: float) -> None:
        self.__rref, self.__call, self.__timeout = rref, call, timeout

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = MethodBehind(self.__rref, name)
        return lambda *args, **kwargs: self.__call(method.rref._owner, method, args, kwargs, self.__timeout)


@service
def to_here(rref: RRef[Any]) -> Any:
    return rref.local_value()


@service
def _type_name(rref: RRef[Any]) -> str | None:
    return name_of(type(rref.local_value()))


def _find_type(named: Future, found: Future) -> None:
    try:
        cls = find_loaded(named.wait())
        if not isinstance(cls, type):
            raise InvalidArgument(
                f"the object's class is {named.wait()}, which this process has not imported"
            )
    except Exception as error:
        fail(found, Failure.of(error))
    else:
        found.set_result(cls)


@service
def _backward_from(rref: RRef[Any], context_id: int, retain_graph: bool) -> None:
    root = rref.local_value()
    if not isinstance(root, torch.Tensor):
        raise InvalidArgument(f"backward() needs a tensor, and this RRef has a {type(root).__name__}")
    if context_id == -1:
        root.backward(retain_graph=retain_graph)
    else:
        autograd.backward(context_id, [root], retain_graph)
