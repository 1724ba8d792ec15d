"""Torch's CUDA tensors on a GPU that torch can use and Tensorhold cannot, as with a driver too old for us.

Torch copies them to the host and back, so the host waits for the stream.
"""

from __future__ import annotations

import logging
import os
import sys
import threading
from functools import cache
from typing import Any

from . import _core
from ._errors import Error, InvalidArgument


@cache
def is_needed(index: int) -> bool:
    """Whether Tensorhold cannot use this GPU itself."""
    try:
        _core.pool_stream(index)
    except Error as why:
        logging.getLogger("tensorhold").warning(
            "torch's tensors on cuda:%d are copied through the host, which is slower: %s", index, why
        )
        return True
    return False


def host_copy(tensor: Any) -> Any:
    """The elements as they are at this point of the current stream."""
    cuda = sys.modules["torch"].cuda
    with cuda.device(tensor.get_device()):
        if cuda.is_current_stream_capturing():
            raise InvalidArgument(
                f"the current stream of 'cuda:{tensor.get_device()}' is being captured in a CUDA graph, "
                "which cannot hold a call to Tensorhold; make the call before or after the capture"
            )
    return tensor.detach().cpu()


class StandIn:
    """A host tensor to fill in place of `tensor`. It starts as a copy, since a call may fill nothing."""

    def __init__(self, tensor: Any) -> None:
        self.host = host_copy(tensor)
        self._tensor = tensor.detach()
        self._stream = sys.modules["torch"].cuda.current_stream(tensor.get_device())
        self._lock = threading.Lock()

    def deliver(self) -> None:
        """Returns when the tensor has the elements, for any stream. Only the first call copies."""
        torch = sys.modules["torch"]
        with self._lock:
            if self._tensor is None:
                return
            with torch.inference_mode(), torch.cuda.stream(self._stream):
                self._tensor.copy_(self.host)
            self._tensor = self.host = None


# The requests with stand-ins, until those are delivered. Whoever finds a request finished delivers them.
_awaited: dict[_core.Operation, list[StandIn]] = {}
os.register_at_fork(after_in_child=_awaited.clear)


def deliver_after(operation: _core.Operation, stand_ins: list[StandIn]) -> None:
    _awaited[operation] = stand_ins
    operation.on_done(lambda: deliver(operation))


def deliver(operation: _core.Operation) -> None:
    """For a request that has finished."""
    try:
        for stand_in in _awaited.get(operation, ()):
            stand_in.deliver()
    finally:
        _awaited.pop(operation, None)


def deliver_finished() -> None:
    for operation in list(_awaited):
        if operation.done():
            deliver(operation)
