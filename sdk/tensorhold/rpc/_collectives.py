"""What workers do together: gathering a value from each, and agreeing that all work has ended.

The lowest worker leads, and calls the others. So each side has a call under way that fails if the other dies.
"""

import itertools
import logging
import math
import threading
import time
from collections.abc import Iterable
from typing import Any

from torch.futures import Future

from .._errors import Error
from . import _state
from ._errors import Closed, Failure, InvalidArgument, OwnerLost, Timeout, Unavailable, twin_of
from ._futures import wait_all
from ._group import Peer
from ._options import UNSET_TIMEOUT
from ._policy import service
from .functions import async_execution

_log = logging.getLogger("tensorhold.rpc")
_PING_EVERY = 0.25  # seconds
_LOOK_EVERY = 0.002


def all_gather(
    obj: Any, worker_names: Iterable[str] | None = None, timeout: float = UNSET_TIMEOUT
) -> dict[str, Any]:
    """Every worker's `obj`, by name. All of `worker_names`, by default the whole group, must call it."""
    agent = _state.current()
    names = tuple(
        sorted({info.name for info in agent.get_worker_infos()} if worker_names is None else {*worker_names})
    )
    if agent.info.name not in names:
        raise InvalidArgument(f"{agent.info.name} is not among the workers {', '.join(names)}")
    leader, *others = map(agent.group.peer, names)
    key = names, next(agent.mailbox.setdefault(names, itertools.count()))
    deadline = time.monotonic() + agent.seconds(timeout)
    if leader is not agent.group.own:
        offer, outcome = agent.mailbox.setdefault(key, (Future(), Future()))
        offer.set_result(obj)
        try:
            _wait_while_alive(outcome, leader, deadline)
        finally:
            del agent.mailbox[key]
        gathered = outcome.wait()
        return Failure(*gathered).throw() if isinstance(gathered, list) else gathered  # type: ignore[no-any-return]
    try:
        offers = wait_all(agent.tell(peer, _offer, key, timeout=_left(deadline)) for peer in others)
    except Exception as error:
        for peer in others:
            agent.tell(peer, _take_outcome, key, list(Failure.of(error)))
        raise
    gathered = dict(zip(names, [obj, *offers], strict=True))
    wait_all(agent.tell(peer, _take_outcome, key, gathered) for peer in others)
    return gathered


def barrier(worker_names: Iterable[str] | None = None, timeout: float = UNSET_TIMEOUT) -> None:
    """Waits until all of `worker_names`, by default the whole group, have called it, or one has died."""
    all_gather(None, worker_names, timeout)


@service
@async_execution
def _offer(key: object) -> Future:
    return _state.current().mailbox.setdefault(key, (Future(), Future()))[0]


@service
def _take_outcome(key: object, outcome: object) -> None:
    _state.current().mailbox.setdefault(key, (Future(), Future()))[1].set_result(outcome)


def wait_until_all_are_done(agent: _state.AnyAgent, deadline: float) -> None:
    """Until every living worker is here, with no call under way. In an open group, only this worker."""
    if agent.group.is_open:
        _await_idle(agent, deadline)
        return
    _event(agent, "leaving").set()
    for leader in agent.group.peers():
        if leader is agent.group.own:
            _lead_the_end(agent, deadline)
            return
        try:
            _wait_while_alive(agent.mailbox.setdefault("end", Future()), leader, deadline)
            return
        except (OwnerLost, Unavailable):
            continue


def _lead_the_end(agent: _state.AnyAgent, deadline: float) -> None:
    """A call may make work for a worker that has answered already. So it asks until nothing has changed."""
    living = [peer for peer in agent.group.peers() if peer is not agent.group.own]
    before = None
    while True:
        asked = {peer: agent.tell(peer, _last_call_when_done, timeout=_left(deadline)) for peer in living}
        last_calls = {}
        for peer, answer in asked.items():
            try:
                last_calls[peer] = wait_all([answer])
            except (OwnerLost, Unavailable, Closed):
                _log.warning("%s has ended without a graceful shutdown; the others go on", peer.info.name)
                living.remove(peer)
        last_calls[agent.group.own] = [_await_idle(agent, deadline)]
        if last_calls == before:
            break
        before = last_calls
    for told in [agent.tell(peer, _end) for peer in living]:
        try:
            told.wait()
        except RuntimeError as error:
            _log.debug("a worker did not confirm the end: %s", error)


def _event(agent: _state.AnyAgent, name: str) -> threading.Event:
    return agent.mailbox.setdefault(name, threading.Event())  # type: ignore[no-any-return]


@service
def _last_call_when_done() -> int:
    agent = _state.current()
    while not _event(agent, "leaving").wait(_PING_EVERY):
        _require_running(agent)
    return _await_idle(agent, math.inf)


@service
def _end() -> None:
    end = _state.current().mailbox.setdefault("end", Future())
    if not end.done():
        end.set_result(None)


def _await_idle(agent: _state.AnyAgent, deadline: float) -> int:
    while True:
        last_call = agent.last_call
        if agent.is_idle():
            return last_call
        _require_running(agent)
        time.sleep(min(_LOOK_EVERY, _left(deadline)))


def _require_running(agent: _state.AnyAgent) -> None:
    if agent.is_stopped:
        raise Closed(f"{agent.info.name} has shut down")


def _wait_while_alive(future: Future, leader: Peer, deadline: float) -> None:
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    while not done.wait(min(_PING_EVERY, _left(deadline))):
        try:
            leader.client().call(leader.member, "identity", None, timeout=_left(deadline))
        except Error as error:
            if not done.is_set():
                raise twin_of(error) from None


def _left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise Timeout(
            "the timeout has passed, and other workers or calls are still awaited", outcome="unknown"
        )
    return left
