"""A worker's side of the calls that it gets. _agent.py is the other side."""

import logging
from contextlib import suppress
from contextvars import Context
from typing import Any

import torch

from .. import _core, _process
from .._errors import Error
from .._hosting import size_of
from .._served import RawFunction
from . import _contexts, _profiling, _state, _tensors
from ._decoding import Decoder
from ._encoding import Encoder
from ._errors import Failure, InvalidArgument, twin_of
from ._policy import is_service
from ._rref import class_named
from .functions import ASYNC_MARK

_log = logging.getLogger("tensorhold.rpc")


class _Request:
    """One call, from its arrival to its answer."""

    # Most calls leave these as they are.
    _caller: Any = None
    _context: _contexts.Context | None = None
    _recording: _profiling.Recording | None = None
    _is_mapped = False

    def run(self, reply: _core.Reply, context: _core.Context, message: list[Any], keeps_result: bool) -> None:
        context.lift_deadline()  # as in torch, a nested call has its own timeout
        _process.call_context.set(context)
        agent = _state.agent
        if agent is None:
            return reply.set_thrown("Closed", "the worker has shut down", "")
        self._agent = agent
        self._reply, self._keeps_result, self._function = reply, keeps_result, None
        try:
            if len(message) == 1:
                function, args, kwargs = _core.unflatten(
                    message[0], None, Decoder(agent.policy, agent.group, [])
                )
            else:
                function, args, kwargs = self._read(*message)
            if type(function) is str:
                function = agent.policy.find(function)
            self._function, kwargs = function, kwargs or {}
            if self._recording is None:
                result = function(*args, **kwargs)
            else:
                with self._recording:
                    result = function(*args, **kwargs)
            if not hasattr(function, ASYNC_MARK):
                return self._answer(result)
            if not isinstance(result, torch._C.Future):
                raise InvalidArgument(
                    f"{function.__qualname__} is marked with async_execution, and returned a "
                    f"{type(result).__name__} in place of a torch.futures.Future"
                )
            result.add_done_callback(self._answer_from)
        except BaseException as error:
            self._fail(error)

    def _read(self, flat: bytes, attached: list[Any], packed: list[Any], extras: dict[str, Any]) -> Any:
        """It also takes part in the caller's profile and its autograd context."""
        agent = self._agent
        tensors = [_tensors.unpack(each, None) for each in packed]
        self._is_mapped = "mapped" in extras
        if "caller" in extras:
            self._caller = agent.group.peer(extras["caller"])
        if "profile" in extras:
            self._recording = _profiling.Recording(agent.info, *extras["profile"])
        if "context" in extras:
            self._context = agent.contexts.join(extras["context"])
            _contexts.current.set(self._context)
            tensors = self._context.link_received(self._caller, extras["link"], tensors)
        return Decoder(agent.policy, agent.group, tensors).decode(flat, attached, extras.get("aliases", []))

    def _answer_from(self, future: Any) -> None:
        try:
            self._answer(future.wait())
        except Exception as error:
            self._fail(error)

    def _answer(self, result: Any) -> None:
        if self._keeps_result:
            if isinstance(result, torch._C.Future):
                raise InvalidArgument(
                    "the function returned a future: mark it with functions.async_execution"
                )
            return self._keep(result)
        encoder = Encoder(self._agent.group.own, 0, self._is_mapped)
        flat, attached = _core.flatten(result, encoder.describe)
        aliases = encoder.aliases()
        if not (attached or encoder.tensors or aliases or self._recording):
            return self._reply.set_value(flat)
        packed, extras = [_tensors.pack(tensor, None) for tensor in encoder.tensors], self._events()
        if aliases:
            extras["aliases"] = aliases
        if self._context is not None:
            extras["link"] = self._context.link_sent(encoder.tensors)
        return self._reply.set_value((flat, attached, packed, extras))

    def _fail(self, error: BaseException) -> None:
        failure = Failure.of(twin_of(error).with_traceback(error.__traceback__), self._agent.info.name)
        if not is_service(self._function):  # the caller may never look
            _log.warning("a call on %s failed: %s%s", self._agent.info.name, failure.text, failure.note)
        if self._keeps_result:
            self._keep(failure)
        else:
            self._reply.set_value((None, [], [], {"failure": failure, **self._events()}))

    def _keep(self, result: Any) -> None:
        if self._recording is not None:  # the reply to remote() carries nothing
            with suppress(Error):
                self._agent.ask(
                    self._caller, _profiling.take_events, self._recording.id, self._recording.events()
                )
        self._reply.set_hosted(result, class_named(type(result).__name__), size_of(result))

    def _events(self) -> dict[str, Any]:
        return {} if self._recording is None else {"events": self._recording.events()}


def _enter(
    reply: _core.Reply, context: _core.Context, _: object, message: Any, __: object, keeps: bool
) -> None:
    Context().run(_Request().run, reply, context, message, keeps)


ENTRY = RawFunction("rpc(*message)", _enter)
