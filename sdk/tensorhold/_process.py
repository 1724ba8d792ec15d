"""What the package keeps per process, and what becomes of it at fork() and at exit."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar

from . import _core

# Seconds that unfinished work gets at each step of the exit.
EXIT_GRACE = 0.2

# The deadline, trace and observer switch that operations inherit. As a ContextVar it follows continuations
# and asyncio's tasks.
call_context: ContextVar[_core.Context] = ContextVar("tensorhold.call_context")


class _State:
    def __init__(self) -> None:
        self.pid = os.getpid()  # an object that remembers another one was inherited
        self.exiting = False
        self.watching_exit = False
        self.running: dict[object, Callable[[], None]] = {}

        # Guards the state of all futures. Reentrant, as a finalizer or a signal handler may complete one.
        self.future_lock = threading.RLock()


state = _State()


def start_thread(name: str, target: Callable[[], None]) -> None:
    threading.Thread(target=target, name=name, daemon=True).start()


def keep_running(thing: object, stop_at_exit: Callable[[], None]) -> None:
    """Keeps a server, cluster or observer from collection, which would have to wait for it to stop."""
    state.running[thing] = stop_at_exit


def forget(thing: object) -> None:
    state.running.pop(thing, None)


def watch_exit() -> None:
    """A child of multiprocessing skips atexit, and would leave its leases to run out."""
    multiprocessing = sys.modules.get("multiprocessing")
    if (
        not state.watching_exit
        and multiprocessing is not None
        and multiprocessing.parent_process() is not None
    ):
        from multiprocessing.util import Finalize

        state.watching_exit = True
        Finalize(None, _exit_child, exitpriority=-100)


def _exit_child() -> None:
    # Unlike atexit, this runs before the child's other threads are joined.
    if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
        _exit()


def _exit() -> None:
    state.exiting = True
    _core.close_clients(EXIT_GRACE)
    while state.running:
        _, stop = state.running.popitem()
        stop()
    _core.callback_queue().stop(EXIT_GRACE)
    _core.event_queue().stop(EXIT_GRACE)


def _start_afresh() -> None:
    global state  # noqa: PLW0603
    state = _State()


atexit.register(_exit)
os.register_at_fork(after_in_child=_start_afresh)
