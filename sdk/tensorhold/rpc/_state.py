"""This process's agent, and the package's own functions that peers may call."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import Closed

if TYPE_CHECKING:
    from ._agent import Agent

F = TypeVar("F", bound=Callable[..., Any])

agent: "Agent | None" = None
services: set[Callable[..., Any]] = set()


def current() -> "Agent":
    if agent is None:
        raise Closed("this process is no RPC worker now: call init_rpc() first, and shutdown() last")
    return agent


def set_agent(new: "Agent | None") -> None:
    global agent  # noqa: PLW0603
    agent = new


def service(function: F) -> F:
    """Lets every peer call `function`, whatever the worker allows."""
    services.add(function)
    return function


os.register_at_fork(after_in_child=lambda: set_agent(None))
