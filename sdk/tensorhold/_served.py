"""Python functions and classes in the boxed form that an owner calls."""

import inspect
import traceback
from collections.abc import Callable
from contextvars import Context
from functools import lru_cache, partial
from types import CoroutineType
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from . import _core, _process
from ._arrival import Arrival
from ._devices import DeviceArray, meet_default_streams
from ._errors import InvalidArgument, RemoteError
from ._event_loop import run_to_end
from ._future import Future
from ._hosting import is_value, size_of, value_class
from ._signature import Signature

# The classes that were served. Their instances are hosted even where they could be sent, as a dict can.
_served_classes: WeakSet[type] = WeakSet()


class _Function:
    """A function, a class or, without a `target`, the method of that name."""

    def __init__(
        self, name: str, signature: Signature, arrival: Arrival, target: Callable[..., Any] | None = None
    ) -> None:
        self._name = name
        self._signature = signature
        self._arrival = arrival
        self._target = target

    def boxed(self) -> "_core.Boxed":
        # Each call gets context variables of its own, whichever thread it lands on.
        signature = self._signature
        return signature.text, signature.parameters, lambda *call: Context().run(self._run, *call), False

    def _run(
        self,
        reply: _core.Reply,
        context: _core.Context,
        instance: object,
        args: list[Any],
        kwargs: dict[str, Any],
        keeps_result: bool,
    ) -> None:
        _process.call_context.set(context)
        if problem := self._signature.wrong_type(args, kwargs):
            return self._refuse(reply, problem)
        try:
            meet_default_streams(leaving=False)
            args, kwargs = self._arrival.now((args, kwargs))
            target = getattr(instance, self._name) if self._target is None else self._target
            try:
                result = target(*args, **kwargs)
                if isinstance(result, CoroutineType):
                    result = run_to_end(result)
            finally:
                meet_default_streams(leaving=True)
        except BaseException as error:
            # Binding the arguments costs more than most calls, so it is left for when one has failed.
            if isinstance(error, TypeError) and (problem := self._signature.wrong_shape(args, kwargs)):
                return self._refuse(reply, problem)
            return _fail(reply, error)
        finally:
            context.lift_deadline()  # for the callbacks and tasks that the function leaves behind
        try:
            return _answer(reply, keeps_result, self._arrival, result)
        finally:
            del result  # as in _answer()

    def _refuse(self, reply: _core.Reply, problem: str) -> None:
        reply.set_bad_arguments(f"{problem}; the signature is {self._signature.text}")


def _answer(reply: _core.Reply, keeps_result: bool, arrival: Arrival, result: Any) -> None:
    """Sends the result, or arranges to when it is a future that is not complete."""
    try:
        while isinstance(result, Future):
            if not result.done():
                result._call_when_done(partial(_answer, reply, keeps_result, arrival))
                return
            result = result.result()
        cls: type = type(result)
        if cls not in _served_classes:
            try:
                reply.set_value(result)
                return
            except InvalidArgument:
                # One of these was meant as a value, and hosting it would only hide what is wrong with it.
                if (
                    not keeps_result
                    or cls in (list, tuple, dict, int, str)
                    or isinstance(result, np.ndarray | DeviceArray)
                ):
                    raise
        if not keeps_result:
            raise InvalidArgument(f"a {cls.__name__} stays on its owner: use remote() to get a reference")
        reply.set_hosted(result, hosted_class(cls, arrival), size_of(result))
    except BaseException as error:
        _fail(reply, error)
    finally:
        del result  # a failed future holds this frame, and through it the call's arguments


def _fail(reply: _core.Reply, error: BaseException) -> None:
    if isinstance(error, RemoteError) and error.type:
        reply.set_thrown(error.type, error.text, error.traceback)
        return
    frames = error.__traceback__
    while frames is not None and frames.tb_next is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    described = traceback.TracebackException(
        type(error), error, frames
    )  # its str() survives a broken __str__
    reply.set_thrown(type(error).__name__, str(described), "".join(described.format()))


class RawFunction(NamedTuple):
    """A function of this package that takes the binding's arguments, and answers through its Reply.

    It starts at once, whether or not the objects of its references are finished.
    """

    signature: str
    entry: Callable[..., None]


def box(name: str, target: Callable[..., Any] | RawFunction, arrival: Arrival) -> "_core.Boxed":
    if isinstance(target, RawFunction):
        return target.signature, [], target.entry, True
    if not isinstance(name, str) or not callable(target):
        raise InvalidArgument(f"functions must map names to functions or classes, not {name!r} to {target!r}")
    if isinstance(target, type) and target.__module__ != "builtins":
        _served_classes.add(target)
    return _Function(name, Signature(name, target), arrival, target).boxed()


def class_for(instance: object, arrival: Arrival) -> _core.Class:
    """For `Server.host`."""
    cls: type = type(instance)
    if cls not in _served_classes and is_value(instance):
        return value_class(cls.__name__)
    return hosted_class(cls, arrival)


@lru_cache(maxsize=1024)
def hosted_class(cls: type, arrival: Arrival) -> _core.Class:
    """The public methods of `cls`."""
    methods = {}
    for name in dir(cls):
        declared = inspect.getattr_static(cls, name, None)
        if name.startswith("_") or not inspect.isroutine(declared) or not callable(getattr(cls, name, None)):
            continue
        method = getattr(cls, name)
        unbound = not isinstance(declared, staticmethod) and not hasattr(method, "__self__")
        signature = Signature(f"{cls.__name__}.{name}", method, unbound=unbound)
        methods[name] = _Function(name, signature, arrival).boxed()
    return _core.hosted_class(cls.__name__, methods, False)
