"""The one event loop on which this process's served `async` functions run."""

from _queue import SimpleQueue  # the one that gevent leaves as it is
from collections.abc import Coroutine
from typing import Any

from . import _process


def run_to_end(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Runs it on the loop, with the caller's context variables. The tasks that it starts go on afterwards."""
    import asyncio  # slow to import

    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    async def report() -> None:
        try:
            outcomes.put((await coroutine, None))
        except BaseException as error:
            outcomes.put((None, error))

    # The future keeps the task, which the loop itself holds only weakly.
    running = asyncio.run_coroutine_threadsafe(report(), _the_loop())
    result, error = outcomes.get()
    try:
        if error is not None:
            raise error
        return result
    finally:
        del running, error  # the traceback holds this frame


def _the_loop() -> Any:
    import asyncio

    state = _process.state
    with state.future_lock:
        is_first = state.event_loop is None
        if is_first:
            state.event_loop = asyncio.new_event_loop()
    if is_first:
        _process.start_thread("tensorhold-asyncio", lambda: _run_for_ever(state.event_loop))
    return state.event_loop


def _run_for_ever(loop: Any) -> None:
    while not loop.is_closed():
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt):  # one task's, which must not end the others
            continue
