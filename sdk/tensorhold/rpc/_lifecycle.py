"""Starting and ending this process's life as a worker."""

import logging
import math
import operator
import os
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .. import _core, _process
from .._errors import Error
from .._server import serve
from . import _collectives, _serving, _state
from ._agent import FUNCTION, Agent
from ._errors import Conflict, InvalidArgument, twin_of
from ._group import GIVE_UP_AFTER, Group, member_name
from ._options import TensorPipeRpcBackendOptions, WorkerInfo
from ._policy import Policy
from ._rendezvous import Entry, Meeting, choose_hosts, join_address, this_machine

_log = logging.getLogger("tensorhold.rpc")
_WATCH_EVERY = 0.1  # seconds
_MOST_NATIVE_THREADS = 4  # a machine often runs a worker for each of its cores
_changing = threading.Lock()


def init_rpc(
    name: str,
    backend: object = None,
    rank: int = -1,
    world_size: int | None = None,
    rpc_backend_options: Any = None,
    *,
    allow: str | Iterable[str] = (),
    key_file: str | os.PathLike[str] | None = None,
    insecure: bool = False,
    host: str | None = None,
    metrics_listen: str | None = None,
) -> None:
    """Makes this process a worker, and an owner. With a `world_size`, it waits for all the others.

    Args:
        name: Unique in the group.
        backend: None, or BackendType.TENSORPIPE, which changes nothing.
        rank: Unique in the group. Default: $RANK.
        world_size: Default: $WORLD_SIZE. Without either, workers may join and leave at any time.
        rpc_backend_options: A TensorPipeRpcBackendOptions.
        allow: What peers may call and send, as "module", "package.*" or "module:name". It adds to
            $TENSORHOLD_RPC_ALLOW, the main script, the modules in its folder, and torch's operators.
        key_file: The owner.key from `psctl keygen`, with its authorized_keys in the same folder. Default:
            $TENSORHOLD_RPC_KEY_FILE. Without keys or `insecure`, the worker listens on loopback only.
        insecure: Lets anyone who reaches the worker call what it allows, as $TENSORHOLD_RPC_INSECURE=1 does.
        host: Where to listen. Default: $TENSORHOLD_RPC_HOST, or the interface that leads to the store.
        metrics_listen: "host:port" for /metrics. Default: $TENSORHOLD_RPC_METRICS_LISTEN.
    """
    if backend is not None and getattr(backend, "name", None) != "TENSORPIPE":
        raise TypeError(f"backend must be None or BackendType.TENSORPIPE, not {backend!r}")
    options = TensorPipeRpcBackendOptions() if rpc_backend_options is None else rpc_backend_options
    if not all(hasattr(options, field) for field in ("init_method", "rpc_timeout", "device_maps")):
        raise TypeError(
            f"rpc_backend_options must be a TensorPipeRpcBackendOptions, not a {type(options).__name__}"
        )
    rank = WorkerInfo(name, operator.index(rank)).id
    world_size = None if world_size == -1 else world_size
    if world_size and not -1 <= rank < world_size:
        raise InvalidArgument(f"the rank must be from 0 to {world_size - 1}, not {rank}")
    key_file = key_file or os.environ.get("TENSORHOLD_RPC_KEY_FILE")
    keys = Path(key_file).expanduser().absolute() if key_file else None
    owner_options = {
        "key_file": keys and str(keys),
        "authorized_keys": keys and keys.with_name("authorized_keys"),
        "insecure": bool(insecure) or os.environ.get("TENSORHOLD_RPC_INSECURE") == "1",
        "metrics_listen": metrics_listen or os.environ.get("TENSORHOLD_RPC_METRICS_LISTEN"),
    }
    policy = Policy(allow)
    with _changing:
        if _state.agent is not None:
            raise Conflict(f"this process is the worker {_state.agent.info.name}: call shutdown() first")
        try:
            meeting = Meeting(options, rank, world_size)
            _start(
                name, meeting, options, policy, host or os.environ.get("TENSORHOLD_RPC_HOST"), owner_options
            )
        except Error as error:
            raise twin_of(error) from None


def _start(
    name: str, meeting: Meeting, options: Any, policy: Policy, host: str | None, owner_options: dict[str, Any]
) -> None:
    is_guarded = bool(owner_options["key_file"] or owner_options["insecure"])
    listening, advertised = choose_hosts(options.init_method, host, is_guarded)
    with (
        socket.socket(socket.AF_INET6 if ":" in listening else socket.AF_INET) as reserved,
        ExitStack() as undo,
    ):
        # An owner must know every member's port when it starts. This keeps the port until then.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind((listening, 0))
        own = Entry(name, meeting.rank, advertised, reserved.getsockname()[1], this_machine())
        entries = meeting.exchange(own) if meeting.world_size else [own]
        server = serve(
            member_name(name, own.rank),
            listen=join_address(listening, own.port),
            members={member_name(entry.name, entry.rank): entry.address for entry in entries},
            functions={FUNCTION: _serving.ENTRY},  # type: ignore[dict-item]
            threads=min(len(os.sched_getaffinity(0)), _MOST_NATIVE_THREADS),
            give_up_after=GIVE_UP_AFTER,
            **owner_options,
        )
        undo.callback(server.close, timeout=0)
        _core.function_queue().allow_threads(options.num_worker_threads)
        agent = Agent(
            server, Group(meeting, own, server.client, owner_options["key_file"], entries), policy, options
        )
        _state.set_agent(agent)
        undo.callback(_state.set_agent, None)
        if meeting.world_size:
            meeting.wait_for_all("serving")
        else:
            meeting.join(own)
        undo.pop_all()
    _process.start_thread("tensorhold-watch", lambda: _watch(agent))
    _log.info("%s serves at %s, with metrics at %s", name, own.address, server.metrics_url)


def _watch(agent: Agent) -> None:
    while not agent.server.client.closed:
        with suppress(Error):  # a client has closed meanwhile
            agent.group.notice_deaths()
            agent.contexts.check_creators()
        time.sleep(_WATCH_EVERY)


def shutdown(graceful: bool = True, timeout: float = 0) -> None:
    """Ends this worker, which frees its objects and releases its references.

    Args:
        graceful: First serves on until every living worker has called `shutdown`, and no call is under way.
            In a group without a `world_size`, it waits only for this worker's own calls.
        timeout: Seconds for that wait, after which the worker ends and Timeout is raised. 0 is no limit.
    """
    with _changing:
        agent = _state.current()
        grace = 0.2
        try:
            if graceful:
                _collectives.wait_until_all_are_done(agent, time.monotonic() + (timeout or math.inf))
                grace = 5
        finally:
            _stop(agent, grace)


def _stop(agent: _state.AnyAgent, grace: float) -> None:
    agent.is_stopped = True
    try:
        for client in agent.group.clients():
            if client is not agent.server.client:
                client.close(timeout=0)
        agent.server.close(timeout=grace)
    finally:
        _state.set_agent(None)
        for context_id in list(agent.contexts.live):
            agent.contexts.release(context_id)
        agent.contexts.threads.shutdown(wait=False)
