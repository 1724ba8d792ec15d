"""The future of a request."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from . import _core, _process, _readiness, _through_host
from ._future import Future, _Continuation, _Outcome, _run

T = TypeVar("T")


class RequestFuture(Future[T]):
    """Keeps its operation in `_behind` until someone looks, and from then on the outcome alone."""

    __slots__ = ("_behind",)

    _IS_REQUEST = True

    def __init__(self, operation: _core.Operation) -> None:
        self._pid = _process.state.pid
        self._behind: _core.Operation | None = operation
        self._outcome = self._unread = None
        self._ready = None if operation.gpu_outputs() is None else _readiness.of_request(operation)

    def done(self) -> bool:
        operation = self._behind
        if operation is None:
            self._check_process()
            return True
        done = operation.done()  # which checks the process too
        if done and self._ready is not None:
            _through_host.deliver(operation)
        return done

    def result(self, timeout: float | None = None) -> T:
        # In a pipeline most requests have succeeded by now, and the general way costs as much as they do.
        operation = self._behind
        if operation is not None and timeout is None and self._ready is None:
            value = operation.value_or(operation)
            if value is not operation:
                return self._keep((value, None, None))[0]  # type: ignore[no-any-return]
        try:
            return super().result(timeout)
        finally:
            del self, operation  # as in the base class

    def _wait_patiently(self) -> None:
        self._sleep(None)

    def _block(self, timeout: float | None) -> None:
        operation = self._behind
        if operation is not None:
            operation.wait(timeout)

    def _look(self) -> _Outcome:
        operation = self._behind
        if operation is not None:
            return self._keep((*operation.outcome(), None))
        assert isinstance(self._outcome, tuple)
        return self._outcome

    def _keep(self, outcome: _Outcome) -> _Outcome:
        """Gives the outcome of whichever thread has looked first."""
        with _process.state.future_lock:
            if self._outcome is None:
                self._outcome = outcome
                self._behind = None  # its copy of the value would keep references from being released
            return self._outcome  # type: ignore[return-value]

    def _listen(self, continuation: _Continuation) -> bool:
        self._check_process()
        operation = self._behind
        if operation is not None:
            operation.on_done(partial(_run, [(self, continuation)]))
        return operation is not None

    def _settled(self) -> Future[Any]:
        return self


class MappedFuture(RequestFuture[T]):
    """Its result is `convert` of the request's value. Unlike `then`, this needs no callback thread."""

    __slots__ = ("_convert",)

    def __init__(self, operation: _core.Operation, convert: Callable[[Any], T]) -> None:
        super().__init__(operation)
        self._convert = convert

    def _keep(self, outcome: _Outcome) -> _Outcome:
        value, error, _ = outcome
        return super()._keep((self._convert(value), None, None) if error is None else outcome)
