"""The calls that a program makes, and its questions about the group."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch.futures import Future

from .._server import Server
from . import _rref, _state, autograd
from ._futures import wait_all
from ._options import UNSET_TIMEOUT, WorkerInfo
from ._rref import RRef

Worker = str | int | WorkerInfo

thread_state = threading.local()  # has a `future_list` inside waiting_for_all()


def rpc_sync(
    to: Worker,
    func: Callable[..., Any],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = UNSET_TIMEOUT,
) -> Any:
    """Runs `func(*args, **kwargs)` on the worker `to`, and gives its result or raises its exception.

    The `timeout` is in seconds. The default is the worker's, and 0 is no limit.
    """
    agent = _state.current()
    return agent.call(agent.group.peer(to), func, args, kwargs, timeout)


def rpc_async(
    to: Worker,
    func: Callable[..., Any],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = UNSET_TIMEOUT,
) -> Future:
    """Starts `rpc_sync`, and gives a torch.futures.Future. The arguments are copied before it returns."""
    agent = _state.current()
    future = agent.start(agent.group.peer(to), func, args, kwargs, timeout)
    if (collected := vars(thread_state).get("future_list")) is not None:
        collected.append(future)
    return future


def remote(
    to: Worker,
    func: Callable[..., Any],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = UNSET_TIMEOUT,
) -> RRef[Any]:
    """Starts `func(*args, **kwargs)` on the worker `to`, and gives a reference to the result at once.

    If the function fails, or has not finished within `timeout`, every use of the reference raises.
    """
    return _rref.create(_state.current().group.peer(to), func, args, kwargs, timeout)


@contextmanager
def waiting_for_all() -> Iterator[None]:
    """At its end, waits for every `rpc_async` that this thread has started in the block."""
    thread_state.future_list = []
    try:
        yield
    finally:
        wait_all(vars(thread_state).pop("future_list"))


def get_worker_info(worker_name: str | None = None) -> WorkerInfo:
    """That worker's name and rank; by default this one's."""
    return _state.current().get_worker_info(worker_name)


def get_worker_infos() -> list[WorkerInfo]:
    """The group's workers, by rank. Without a `world_size`, those that run now."""
    return _state.current().get_worker_infos()


def get_rpc_timeout() -> float:
    """Seconds, for every call that gives none."""
    return _state.current().timeout


def set_rpc_timeout(seconds: float) -> None:
    agent = _state.current()
    agent.seconds(seconds)
    agent.timeout = seconds


def get_debug_info() -> dict[str, int]:
    """This worker's counts as an owner, and those of its autograd contexts."""
    return _state.current().get_debug_info() | autograd._get_debug_info()


def get_server() -> Server:
    """This worker as an owner: its `address` is for psctl, and its `metrics_url` for Prometheus."""
    return _state.current().server


def is_available() -> bool:
    return True
