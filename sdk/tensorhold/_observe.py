"""Watching operations: sampled hooks, and traces that include the owners' side."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Token
from pathlib import Path
from typing import Any, NamedTuple, Self

from . import _core, _process
from ._errors import Conflict, InvalidArgument, Timeout

_log = logging.getLogger("tensorhold")


class Event(NamedTuple):
    """One end of one request to one owner."""

    phase: str  # "start" or "end"
    id: int  # the same at both ends
    operation: str  # "put", "fetch", "call", "remote", "pull", "push", ...
    subject: str  # the function or named object, if there is one
    owner: str
    duration: float | None  # seconds, at the end
    error: str | None  # the name of the error's class, at the end


def await_events(timeout: float) -> None:
    """Waits until the events and log lines so far have been delivered, or `timeout` has passed."""
    if threading.current_thread().name != "tensorhold-events":
        delivered = _core.Latch()
        _core.event_queue().post(delivered.set)
        with suppress(Timeout):
            delivered.wait(timeout)


class Observer:
    """A hook from `observe`. It runs until `close`, or the end of a `with` block; not in a forked child."""

    __slots__ = ("_handle",)

    def __init__(self, handle: _core.Subscription) -> None:
        self._handle = handle
        _process.keep_running(self, lambda: self.close(timeout=_process.EXIT_GRACE))

    @property
    def dropped(self) -> int:
        """The events that were lost because the callbacks had fallen 65,536 behind."""
        return self._handle.dropped()

    def close(self, *, timeout: float = 5) -> None:
        """Stops observing, and waits up to `timeout` for the callback to have had the events so far."""
        self._handle.close()
        _process.forget(self)
        await_events(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def observe(callback: Callable[[Event], object], sample: float = 1.0) -> Observer:
    """Calls `callback(event)` for the start and the end of a `sample` share of this process's requests.

    Events arrive in order on one thread, shortly after they happened. The callback's own requests are not
    observed, and what it raises is logged.
    """
    if not callable(callback):
        raise InvalidArgument(f"observe() takes a callable, not {callback!r}")

    def deliver(*fields: Any) -> None:
        _process.call_context.set(_core.Context.unobserved())
        try:
            callback(Event(*fields))
        except SystemExit:
            pass  # the interpreter is exiting, and has closed the client that the callback used
        except Exception:
            _log.exception("the observer %r raised", callback)

    return Observer(_core.Subscription(deliver, sample))


class Profile:
    """Traces what its `with` block starts, with continuations, nested calls and the owners' spans."""

    __slots__ = ("_context", "_token")

    def __init__(self) -> None:
        self._context: _core.Context | None = None
        self._token: Token[_core.Context] | None = None

    def to_json(self) -> str:
        """The spans so far in the Chrome trace format, which chrome://tracing and Perfetto open."""
        if self._context is None:
            raise InvalidArgument("nothing was profiled: use `with tensorhold.profile() as p:`")
        return self._context.trace_json()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_json()` to a file."""
        Path(path).write_text(self.to_json(), encoding="utf-8")

    def __enter__(self) -> Self:
        if self._context is not None:
            raise Conflict("a profile covers one `with` block: make another with profile()")
        self._context = _core.Context.traced()
        self._token = _process.call_context.set(self._context)
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._token is not None
        _process.call_context.reset(self._token)


def profile() -> Profile:
    """A context manager that records a trace: `with profile() as p: ...`, then `p.save(path)`."""
    return Profile()
