"""This process's agent, for the modules that the agent itself is built from."""

import os
from typing import Any, Protocol

from torch.futures import Future

from .._server import Server
from ._errors import Closed
from ._group import Group, Peer
from ._options import WorkerInfo
from ._policy import Policy


class AnyAgent(Protocol):
    """_agent.py implements and describes it."""

    server: Server
    group: Group
    policy: Policy
    info: WorkerInfo
    timeout: float
    device_maps: dict[str, dict[Any, Any]]
    contexts: Any
    mailbox: dict[object, Any]
    is_stopped: bool
    last_call: int

    def get_worker_info(self, name: str | None = ...) -> WorkerInfo: ...
    def get_worker_infos(self) -> list[WorkerInfo]: ...
    def get_debug_info(self) -> dict[str, int]: ...
    def is_idle(self) -> bool: ...
    def seconds(self, timeout: float | None) -> float: ...
    def call(self, peer: Peer, func: Any, args: Any, kwargs: Any, timeout: float | None) -> Any: ...
    def start(self, peer: Peer, func: Any, args: Any, kwargs: Any, timeout: float | None) -> Future: ...
    def create(self, peer: Peer, func: Any, args: Any, kwargs: Any, timeout: float | None) -> Any: ...
    def ask(self, peer: Peer, service: Any, *args: Any, timeout: float = ...) -> Any: ...
    def tell(self, peer: Peer, service: Any, *args: Any, timeout: float = ...) -> Future: ...


agent: AnyAgent | None = None


def current() -> AnyAgent:
    if agent is None:
        raise Closed("this process is no RPC worker now: call init_rpc() first, and shutdown() last")
    return agent


def set_agent(new: AnyAgent | None) -> None:
    global agent  # noqa: PLW0603
    agent = new


os.register_at_fork(after_in_child=lambda: set_agent(None))
