"""Failing and joining torch's futures."""

from collections.abc import Iterable
from queue import SimpleQueue
from typing import Any

from torch.futures import Future

from ._errors import Failure


def fail(future: Future, failure: Failure) -> None:
    """Unlike set_exception, this makes a new exception for each wait.

    The collector cannot see into a future, so an exception kept there would keep its frames for ever.
    """
    future._set_unwrap_func(Failure.throw)
    future.set_result(failure)


def wait_all(futures: Iterable[Future]) -> list[Any]:
    """The results of `futures`, in order. It raises as soon as one of them fails."""
    listed = list(futures)
    finished: SimpleQueue[Future] = SimpleQueue()
    for future in listed:
        future.add_done_callback(finished.put)
    for _ in listed:
        finished.get().wait()
    return [future.wait() for future in listed]
