"""A worker's side of its own calls. _serving.py is the other side."""

import itertools
import math
from contextvars import Context
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch.futures import Future

from .. import _core
from .._errors import Error
from .._rref import RRef as Handle
from .._server import Server
from . import _contexts, _profiling, _tensors
from ._decoding import Decoder
from ._encoding import Encoder, name_for
from ._errors import Failure, InvalidArgument, twin_of
from ._futures import fail
from ._group import Group, Peer
from ._options import UNSET_TIMEOUT, WorkerInfo
from ._policy import Policy

FUNCTION = "rpc"  # the one function that every worker serves as an owner
_NO_MAP: _tensors.DeviceMap = {}

# The callee, the function, the message, the timeout, and the call's part in a context, and its record.
_Call = tuple[Peer, Any, tuple[Any, ...], float, _contexts.Visit | None, _profiling.Record | None]


class Agent:
    """All that a worker keeps between `init_rpc` and `shutdown`. Thread-safe."""

    def __init__(self, server: Server, group: Group, policy: Policy, options: Any) -> None:
        self.server, self.group, self.policy = server, group, policy
        self.info = group.own.info
        self.timeout = float(options.rpc_timeout)
        self.device_maps = {name: dict(devices) for name, devices in options.device_maps.items()}
        self.contexts = _contexts.Contexts(self.info.id)
        self.mailbox: dict[object, Any] = {}  # of the collectives
        self.is_stopped = False
        self.last_call = 0  # changes with each of the program's calls
        self._numbers = itertools.count(1)
        self._unfinished: set[Future] = set()

    def get_worker_info(self, name: str | None = None) -> WorkerInfo:
        return self.info if name is None else self.group.peer(name).info

    def get_worker_infos(self) -> list[WorkerInfo]:
        return [peer.info for peer in self.group.peers()]

    def get_debug_info(self) -> dict[str, int]:
        """The owner's counts, as `psctl debug-info` shows them."""
        return self.server.client.debug_info(self.server.name)

    def is_idle(self) -> bool:
        """Whether all its calls have ended, with their callbacks."""
        counts = (client.debug_info()["agent.client_active_calls"] for client in self.group.clients())
        return not any(counts) and not self._unfinished

    def seconds(self, timeout: float | None) -> float:
        """From torch's notation."""
        if timeout == UNSET_TIMEOUT or timeout is None:
            timeout = self.timeout
        if not timeout >= 0:
            raise InvalidArgument(f"a timeout is a number of seconds, or 0 for no limit, not {timeout!r}")
        return timeout or math.inf

    # --- The program's calls, which take part in its autograd context and its profile ---

    def call(self, peer: Peer, func: Any, args: Any, kwargs: Any, timeout: float | None) -> Any:
        if _profiling.wants_span():
            return _profiling.in_span("sync", self.call, self.info, peer, func, args, kwargs, timeout)
        return self._wait(self._prepare("sync", peer, func, args, kwargs, timeout))

    def start(self, peer: Peer, func: Any, args: Any, kwargs: Any, timeout: float | None) -> Future:
        if _profiling.wants_span():
            return _profiling.in_span("start", self.start, self.info, peer, func, args, kwargs, timeout)
        return self._start(self._prepare("async", peer, func, args, kwargs, timeout))

    def create(self, peer: Peer, func: Any, args: Any, kwargs: Any, timeout: float | None) -> Any:
        """Gives the SDK's reference."""
        if _profiling.wants_span():
            return _profiling.in_span("start", self.create, self.info, peer, func, args, kwargs, timeout)
        _, _, message, seconds, _, _ = self._prepare("remote", peer, func, args, kwargs, timeout)
        try:
            return Handle(peer.native().remote(peer.member, FUNCTION, message, None, seconds))
        except Error as error:
            raise twin_of(error) from None

    def _prepare(
        self, mode: str, peer: Peer, func: Any, args: Any, kwargs: Any, timeout: float | None
    ) -> _Call:
        seconds = self.seconds(timeout)
        if type(func) is not FunctionType and not callable(func):
            raise TypeError(f"the function to call must be callable, and a {type(func).__name__} is not")
        if type(args) is not tuple:
            if isinstance(args, torch.Tensor | str):
                raise TypeError(f"args must be a tuple, not a {type(args).__name__}: write args=(value,)")
            args = () if args is None else tuple(args)
        self.last_call = next(self._numbers)
        devices = self.device_maps.get(peer.info.name) or _NO_MAP
        encoder = Encoder(peer, seconds, devices is not _NO_MAP)
        function = name_for(func) if type(func) is FunctionType else func
        try:
            flat, attached = _core.flatten(
                (function, args, dict(kwargs) if kwargs else None), encoder.describe
            )
        except Error as error:
            raise twin_of(error) from None
        context, tensors = _contexts.current.get(), encoder.tensors
        record = _profiling.record(mode, func, self.info, peer.info)
        aliases = encoder.aliases()
        if not (attached or tensors or aliases or devices or context or record):
            return peer, func, (flat,), seconds, None, None

        packed = [_tensors.pack(tensor, devices) for tensor in tensors]
        extras: dict[str, Any] = {"mapped": True} if devices else {}
        if aliases:
            extras["aliases"] = aliases
        visit = None if context is None else _contexts.Visit(context, torch.is_grad_enabled())
        if visit is not None:
            extras |= {
                "caller": self.info.id,
                "context": visit.context.id,
                "link": visit.leave(peer, tensors),
            }
        if record is not None:
            extras |= {"caller": self.info.id, "profile": record.request}
        return peer, func, (flat, attached, packed, extras), seconds, visit, record

    # --- The package's own calls, whose tensors travel on the CPU whatever the device maps say ---

    def ask(self, peer: Peer, service: Any, *args: Any, timeout: float = UNSET_TIMEOUT) -> Any:
        return self._wait(self._prepare_own(peer, service, args, timeout))

    def tell(self, peer: Peer, service: Any, *args: Any, timeout: float = UNSET_TIMEOUT) -> Future:
        return self._start(self._prepare_own(peer, service, args, timeout))

    def _prepare_own(self, peer: Peer, service: Any, args: Any, timeout: float) -> _Call:
        seconds = self.seconds(timeout)
        encoder = Encoder(peer, seconds, False)
        flat, attached = _core.flatten((name_for(service), args, None), encoder.describe)
        packed = [_tensors.pack(tensor.cpu(), None) for tensor in encoder.tensors]
        return (
            peer,
            service,
            (flat, attached, packed, {}) if attached or packed else (flat,),
            seconds,
            None,
            None,
        )

    # --- Replies ---

    def _wait(self, call: _Call) -> Any:
        peer, func, message, seconds, visit, record = call
        try:
            reply = peer.native().call(peer.member, FUNCTION, message, None, seconds)
            result = self._read(peer, visit, record, reply)
        except Error as error:
            raise _naming(func, error) from None
        return result.throw() if type(result) is Failure else result

    def _start(self, call: _Call) -> Future:
        peer, func, message, seconds, visit, record = call
        future = Future()
        try:
            operation = peer.native().call_async(peer.member, FUNCTION, message, None, seconds)
        except Error as error:
            if isinstance(error, ValueError):
                raise twin_of(error) from None
            fail(future, Failure.of(twin_of(error)))
            return future
        self._unfinished.add(future)
        operation.on_done(
            partial(Context().run, self._complete, future, operation, peer, func, visit, record)
        )
        return future

    def _complete(
        self, future: Future, operation: _core.Operation, peer: Peer, func: Any, visit: Any, record: Any
    ) -> None:
        try:
            reply, error = operation.outcome()
            result = (
                self._read(peer, visit, record, reply) if error is None else Failure.of(_naming(func, error))
            )
        except Exception as unreadable:
            result = Failure.of(twin_of(unreadable))
        try:
            _contexts.current.set(visit and visit.context)  # for the calls that the future's callbacks make
            if type(result) is Failure:
                fail(future, result)
            else:
                future.set_result(result)
        finally:
            self._unfinished.discard(future)

    def _read(self, peer: Peer, visit: Any, record: Any, reply: Any) -> Any:
        """The result, or a Failure."""
        if type(reply) is bytes:
            return _core.unflatten(reply, None, Decoder(self.policy, self.group, []))
        flat, attached, tensors, extras = reply
        if record is not None:
            record.finish(extras.get("events", []))
        if "failure" in extras:
            return Failure(*extras["failure"])
        back = {there: here for here, there in self.device_maps.get(peer.info.name, _NO_MAP).items()}
        tensors = [_tensors.unpack(packed, back) for packed in tensors]
        if visit is not None:
            tensors = visit.come_back(peer, extras.get("link"), tensors)
        return Decoder(self.policy, self.group, tensors).decode(flat, attached, extras.get("aliases", []))


def _naming(func: Any, error: BaseException) -> BaseException:
    """The SDK's message names the one function that the owner knows."""
    twin = twin_of(error)
    twin.args = (str(twin).replace(f"'{FUNCTION}'", f"'{getattr(func, '__qualname__', func)}'", 1),)
    return twin
