"""Decorators for the functions that a worker serves."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

ASYNC_MARK = "_wrapped_async_rpc_function"  # as torch's decorator sets it, so that either will do


def async_execution(fn: Callable[P, T]) -> Callable[P, T]:
    """Marks a function that returns a torch.futures.Future, whose value is then the call's result.

    No thread waits for that future. Put @staticmethod or @classmethod above this decorator.
    """

    @functools.wraps(fn)
    def marked(*args: P.args, **kwargs: P.kwargs) -> T:
        return fn(*args, **kwargs)

    setattr(marked, ASYNC_MARK, fn)
    return marked
