"""What the package keeps per process, and what becomes of it at fork() and at exit."""

import _thread
import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any
from weakref import WeakSet

from . import _core

_log = logging.getLogger("tensorhold")

# Seconds that unfinished work gets at each step of the exit, once the writes have ended.
EXIT_GRACE = 0.2

# Seconds for which the chains of then() may stand still, with no write under way, before exit gives them up.
_CHAIN_PATIENCE = 2.0

# The deadline, trace and observer switch that operations inherit. As a ContextVar it follows continuations
# and asyncio's tasks.
call_context: ContextVar[_core.Context] = ContextVar("tensorhold.call_context")


class _State:
    def __init__(self) -> None:
        self.pid = os.getpid()  # an object that remembers another one was inherited
        self.exiting = False
        self.watching_exit = False
        self.running: dict[object, Callable[[], None]] = {}
        self.unread_errors: WeakSet[Any] = WeakSet()  # of then() callbacks; each has a report()
        self.event_loop: Any = None  # on which served coroutines run
        self.chains: WeakSet[Any] = WeakSet()  # the futures from then() that exit waits for

        # Guards the state of all futures. Reentrant, as a finalizer or a signal handler may complete one.
        # From _thread, which has the one kind that gevent leaves as it is.
        self.future_lock = _thread.RLock()


state = _State()


def gevent_monkey() -> ModuleType | None:
    """gevent.monkey, if the program has patched anything with it."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey if monkey is not None and monkey.is_anything_patched() else None


def start_thread(name: str, target: Callable[[], None]) -> None:
    """Starts a real thread, since a greenlet that waits in native code would stop all the others."""
    monkey = gevent_monkey()
    if monkey is None:
        threading.Thread(target=target, name=name, daemon=True).start()
        return

    def run() -> None:
        threading.current_thread().name = name
        target()

    monkey.get_original("_thread", "start_new_thread")(run, ())


def keep_running(thing: object, stop_at_exit: Callable[[], None]) -> None:
    """Keeps a server, cluster or observer from collection, which would have to wait for it to stop."""
    state.running[thing] = stop_at_exit


def forget(thing: object) -> None:
    state.running.pop(thing, None)


def watch_exit() -> None:
    """A child of multiprocessing skips atexit, and would lose its writes and leave its leases to run out."""
    if state.watching_exit or "multiprocessing" not in sys.modules:
        return
    from multiprocessing import parent_process, util

    def finalize(_: object) -> None:
        util.Finalize(None, _exit_child, exitpriority=-100)

    state.watching_exit = True
    if parent_process() is not None:
        finalize(state)
    else:
        util.register_after_fork(state, finalize)  # this may be a child that is still importing its program


def _exit_child() -> None:
    # Unlike atexit, this runs before the child's other threads are joined, and they may still start writes.
    def others() -> list[threading.Thread]:
        ours = (threading.current_thread(), threading.main_thread())
        return [
            each for each in threading.enumerate() if not each.daemon and each not in ours and each.is_alive()
        ]

    def exit_last() -> None:
        while running := others():
            running[0].join()
        _exit()

    if others():
        threading.Thread(target=exit_last, name="tensorhold-exit").start()
    else:
        _exit()


def _exit() -> None:
    try:
        _finish_chains(_CHAIN_PATIENCE, _core.finish_writes)
        _core.finish_writes()
    except KeyboardInterrupt:
        pass  # closing reports the writes that it cut off
    finally:
        _shut_down()


def _finish_chains(patience: float, finish_writes: Callable[[], None] = lambda: None) -> None:
    """Waits for the callbacks that were added so far, since they may have writes to make.

    Later ones are left out, or a callback that always adds another would keep the process alive.
    """
    with state.future_lock:
        pending = list(state.chains)
    idle = 0.0
    while idle < patience and (left := [future for future in pending if not future.done()]):
        if len(left) < len(pending):
            pending, idle = left, 0.0
        finish_writes()
        start = time.monotonic()
        time.sleep(0.005)
        idle += time.monotonic() - start


def _shut_down() -> None:
    state.exiting = True
    _core.close_clients(EXIT_GRACE)
    _finish_chains(EXIT_GRACE)  # a callback that still writes now fails, and says so
    while state.running:
        thing, stop = state.running.popitem()
        try:
            stop()
        except Exception as error:  # the others must still take their last checkpoints
            _log.error("%r did not stop cleanly: %s", thing, error)
    _core.function_queue().stop(EXIT_GRACE)
    _core.callback_queue().stop(EXIT_GRACE)
    _core.event_queue().stop(EXIT_GRACE)
    for unread in list(state.unread_errors):
        unread.report()
    _core.shut_down()


def _start_afresh() -> None:
    global state  # noqa: PLW0603
    state = _State()


atexit.register(_exit)
os.register_at_fork(after_in_child=_start_afresh)
