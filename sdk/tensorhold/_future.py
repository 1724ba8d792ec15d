"""Futures: those of continuations, and those that a program completes itself. See also _request.py."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from types import TracebackType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, overload
from weakref import ref

from . import _core, _process, _readiness
from ._errors import Closed, Conflict, InvalidArgument, RolledBack, Timeout

T = TypeVar("T")
U = TypeVar("U")

_log = logging.getLogger("tensorhold")

# Seconds to wait for Python code to complete a future, where the caller gives no timeout.
DEFAULT_TIMEOUT = 60.0

# Under gevent a wait polls, at least this often.
_LONGEST_NAP = 0.01

# How deep callbacks that complete other futures may nest before the rest moves to a callback thread.
_MAX_NESTING = 8

# The value, the error, and the error's own traceback.
_Outcome = tuple[Any, BaseException | None, TracebackType | None]


class _Continuation(NamedTuple):
    child: Future[Any]
    callback: Callable[[Any], Any] | None = None  # without one, the child takes its parent's outcome
    context: Context | None = None


class _UnreadError:
    """Logs what a continuation raised if nobody ever reads it, since flush() knows only of requests."""

    __slots__ = ("__weakref__", "_error")

    def __init__(self, error: Exception) -> None:
        self._error: Exception | None = error
        self._mark_seen(False)  # a continuation that lets RolledBack through has only passed it on
        _process.state.unread_errors.add(self)

    def read(self) -> None:
        self._mark_seen(True)
        self._error = None

    def report(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            _log.warning("a then() callback failed unseen", exc_info=error)

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.report()

    def _mark_seen(self, seen: bool) -> None:
        if isinstance(self._error, RolledBack) and (news := getattr(self._error, "_news", None)) is not None:
            news.mark_seen(seen)


class _Patience:
    """Decides whether a wait without a timeout goes on, each time that DEFAULT_TIMEOUT has passed.

    It goes on while the future's chain is held up by a request, which has a deadline of its own, or has moved
    since the last time.
    """

    __slots__ = ("_future", "_standing")

    def __init__(self, future: Future[Any]) -> None:
        self._future = future
        self._standing = self._find_holdup()

    def lasts(self) -> bool:
        before, self._standing = self._standing, self._find_holdup()
        return self._standing is None or self._standing != before

    def _find_holdup(self) -> tuple[int, int] | None:
        """Which Python code the chain waits for, and how far that has got. None if it waits for a request."""
        future, passed = self._future, set()
        while not future._IS_REQUEST:
            passed.add(id(future))
            awaited = None if future._awaited is None else future._awaited()
            if awaited is None or awaited.done():
                calls = 0 if future._runner is None else future._runner.count()
                return None if calls % 2 else (id(future), calls)
            if id(awaited) in passed:  # they wait for each other
                return id(future), 0
            future = awaited
        return None


class Future(Generic[T]):
    """The result of work that may not have finished. It completes once. Thread-safe and awaitable.

    The `_async` methods return futures. A served function that answers later makes one with `Future()`,
    returns it, and calls `set_result` or `set_exception` when it knows.

    With tensors on a GPU, complete means enqueued. `result`, `exception`, `await` and the start of a callback
    put torch's current streams behind that work, and the host does not wait for it.
    """

    __slots__ = (
        "__weakref__",
        "_awaited",
        "_continuations",
        "_latch",
        "_outcome",
        "_pid",
        "_ready",
        "_runner",
        "_unread",
    )

    _IS_REQUEST: ClassVar[bool] = False

    def __init__(self) -> None:
        self._pid = _process.state.pid
        # A request's future stands in for its outcome, since reading an error hides it from flush().
        self._outcome: _Outcome | Future[Any] | None = None
        self._continuations: list[_Continuation] = []
        self._latch: _core.Latch | None = None  # made by the first thread that waits
        self._awaited: ref[Future[Any]] | None = None  # its parent, or what its callback waits for or gave
        self._runner: _core.Activity | None = None  # of the thread that is running its callback
        self._unread: _UnreadError | None = None
        self._ready: _readiness.Readiness | None = None

    def done(self) -> bool:
        """Whether it has a result or an error."""
        self._check_process()
        outcome = self._outcome
        return outcome.done() if isinstance(outcome, Future) else outcome is not None

    def result(self, timeout: float | None = None) -> T:
        """Waits, then gives the value or raises the error, the same one each time.

        Running out of `timeout` raises Timeout and leaves the work running. Without a timeout it waits
        for each request of a chain until that one's own deadline, and gives up on Python code that has
        stood still for 60 seconds.
        """
        self._wait(timeout)
        self._admit_caller()
        value, error, traceback = self._look()
        if error is None:
            return value  # type: ignore[no-any-return]
        try:
            raise error.with_traceback(traceback)
        finally:
            del self, error  # the traceback holds this frame, and they hold the traceback

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Waits like `result`, then gives the error, or None."""
        self._wait(timeout)
        self._admit_caller()
        return self._look()[1]

    def set_result(self, value: T) -> None:
        """Completes a future made with `Future()`, and runs its callbacks. A second time is a Conflict."""
        self._set((value, None, None), _readiness.of_value(value))

    def set_exception(self, error: BaseException) -> None:
        """Like `set_result`, but fails the future."""
        if not isinstance(error, BaseException):
            raise InvalidArgument(f"set_exception() takes an exception, not {error!r}")
        self._set((None, error, error.__traceback__))

    @overload
    def then(self, callback: Callable[[Future[T]], Future[U]]) -> Future[U]: ...
    @overload
    def then(self, callback: Callable[[Future[T]], U]) -> Future[U]: ...
    def then(self, callback: Callable[[Future[T]], Any]) -> Future[Any]:
        """The future of `callback(self)`, which runs once this one is complete, whether it failed or not.

        What the callback raises fails the new future only. If it returns a future, the new one completes
        with that. It runs in the context of the caller of `then`: inside the `set_result` that it was
        waiting for, or else on a callback thread. It may block.
        """
        if not callable(callback):
            raise InvalidArgument(f"then() takes a callable, not {callback!r}")
        child: Future[Any] = _ChildFuture()
        state = _process.state
        with state.future_lock:
            # Behind a future that only the program can complete, a callback may never become due.
            is_due = self._IS_REQUEST or self._outcome is not None or self in state.chains
            # Exit cuts a daemon thread off, and with it the callbacks that it adds.
            if is_due and (not threading.current_thread().daemon or _nesting.child in state.chains):
                state.chains.add(child)
        self._call_when_done(callback, child)
        return child

    def __await__(self) -> Generator[Any, None, T]:
        """Like `result()`, without blocking the event loop. Cancelling leaves the work running."""
        import asyncio  # slow to import, and loaded already wherever this runs

        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(woken.set_result, None)

        if not self.done():
            self._call_when_done(wake)
            patience = _Patience(self)
            while not self.done():
                yield from asyncio.wait([woken], timeout=DEFAULT_TIMEOUT).__await__()
                if not self.done() and not patience.lasts():
                    break
        return self.result(0)

    def __reduce__(self) -> Any:
        raise InvalidArgument("a future cannot be pickled or copied: pass its result()")

    def _call_when_done(self, callback: Callable[[Any], Any], child: Future[Any] | None = None) -> None:
        """`then` for the package's own callbacks, which exit need not wait for."""
        child = _ChildFuture() if child is None else child
        child._awaited = ref(self)
        continuation = _Continuation(child, callback, copy_context())
        if not self._listen(continuation):
            _core.callback_queue().post(partial(_run, [(self, continuation)]))

    def _check_process(self) -> None:
        if self._pid != _process.state.pid:
            raise Closed("this future belongs to the process that forked this one")

    def _wait(self, timeout: float | None) -> None:
        if timeout is not None:
            _core.check_timeout(timeout)
        if self.done():
            return
        if (caller := _nesting.child) is not None:
            caller._awaited = ref(self)
        if timeout is None:
            self._wait_patiently()
        else:
            self._sleep(timeout)

    def _wait_patiently(self) -> None:
        patience = _Patience(self)
        while not self.done():
            try:
                self._sleep(DEFAULT_TIMEOUT)
            except Timeout:
                if not self.done() and not patience.lasts():
                    raise

    def _sleep(self, timeout: float | None) -> None:
        """Raises Timeout unless the future is complete by then. Other greenlets run meanwhile."""
        if _process.gevent_monkey() is None:
            self._block(timeout)
            return
        start, gevent = monotonic(), sys.modules["gevent"]
        while not self.done():
            waited = monotonic() - start
            if timeout is not None and waited >= timeout:
                raise Timeout(
                    f"the future is not complete after {timeout} s; its operation goes on", outcome="unknown"
                )
            gevent.sleep(min(waited / 8, _LONGEST_NAP))

    def _block(self, timeout: float | None) -> None:
        with _process.state.future_lock:
            latch = self._latch = self._latch or _core.Latch()
        if self._outcome is None:
            latch.wait(timeout)

    def _admit_caller(self) -> None:
        if self._ready is not None:
            self._ready.admit_caller()

    def _look(self) -> _Outcome:
        if self._unread is not None:
            self._unread.read()
        outcome = self._settled()
        return outcome if isinstance(outcome, tuple) else outcome._look()

    def _listen(self, continuation: _Continuation) -> bool:
        """Keeps the continuation for when this future completes. False if it has."""
        self._check_process()
        with _process.state.future_lock:
            if self._outcome is not None:
                return False
            self._continuations.append(continuation)
            return True

    def _settled(self) -> _Outcome | Future[Any]:
        assert self._outcome is not None
        return self._outcome

    def _set(self, outcome: _Outcome, ready: _readiness.Readiness | None = None) -> None:
        self._check_process()
        if self._IS_REQUEST or isinstance(self, _ChildFuture):
            raise Conflict("this future completes by itself; only one made with Future() can be set")
        _run(self._settle(outcome, ready))

    def _settle(
        self, outcome: _Outcome | Future[Any], ready: _readiness.Readiness | None = None
    ) -> list[_Step]:
        """Completes the future. Gives the steps that this makes due, the first one last."""
        with _process.state.future_lock:
            if self._outcome is not None:
                raise Conflict("the future is already complete")
            self._ready = ready  # first, since done() takes no lock
            self._outcome = outcome
            latch = self._latch
        if latch is not None:
            latch.set()
        steps: list[_Step] = [(self, continuation) for continuation in reversed(self._continuations)]
        self._continuations.clear()
        return steps


class _ChildFuture(Future[T]):
    __slots__ = ()


_Step = tuple[Future[Any], _Continuation]


class _Nesting(threading.local):
    depth = 0
    child: Future[Any] | None = None  # whose callback is running


_nesting = _Nesting()


def _run(steps: list[_Step]) -> None:
    """Runs continuations, and those that they make due, in the order of a recursion but without its stack."""
    if _nesting.depth >= _MAX_NESTING:
        _core.callback_queue().post(partial(_run, steps))
        return
    _nesting.depth += 1
    try:
        while steps:
            _take_step(steps)
    finally:
        _nesting.depth -= 1
        if steps:  # Ctrl-C cut us short
            _core.callback_queue().post(partial(_run, steps))


def _take_step(steps: list[_Step]) -> None:
    parent, (child, callback, context) = steps.pop()
    if callback is None or context is None:
        child._unread = parent._unread
        steps += child._settle(parent._settled(), parent._ready)
        return
    try:
        parent._admit_caller()
        value = _call_back(child, context, callback, parent)
        if isinstance(value, Future):
            child._awaited = ref(value)
            if not value._listen(forward := _Continuation(child)):
                steps.append((value, forward))
            return
        ready = _readiness.of_value(value)
    except BaseException as error:
        if isinstance(error, Exception):
            child._unread = _UnreadError(error)
        elif _process.state.exiting and child in _process.state.chains:  # Closed has become SystemExit
            _log.warning("exit cut off a then() callback, since its client was closed: %r", callback)
        steps += child._settle((None, error, error.__traceback__))
        if isinstance(error, KeyboardInterrupt):
            raise
    else:
        steps += child._settle((value, None, None), ready)


def _call_back(
    child: Future[Any], context: Context, callback: Callable[[Any], Any], parent: Future[Any]
) -> Any:
    outer, _nesting.child = _nesting.child, child
    child._runner = _core.thread_activity()
    try:
        return context.run(callback, parent)
    finally:
        _nesting.child, child._runner = outer, None


def wait_all(futures: Iterable[Future[T]], timeout: float | None = None) -> list[T]:
    """The results of `futures`, in order. If some fail, it waits for all, then raises the first one's error.

    `timeout` is for all of them together.
    """
    _core.check_timeout(timeout)
    pending = list(futures)
    for future in pending:
        if not isinstance(future, Future):
            raise InvalidArgument(f"wait_all() takes futures, not {type(future).__name__}")
    start = monotonic()
    for future in pending:
        future._wait(None if timeout is None else max(timeout - (monotonic() - start), 0.0))
    try:
        return [future.result() for future in pending]
    except Exception:
        for future in pending:  # the later ones have filled their arrays too
            future._admit_caller()
        raise
