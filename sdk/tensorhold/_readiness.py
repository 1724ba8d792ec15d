"""What the user of a future must wait for on GPUs, where complete means enqueued."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from . import _core, _through_host
from ._devices import gpu_of, is_torch_tensor, torch_on_cuda
from ._errors import InvalidArgument

_PLAIN = frozenset({NoneType, bool, int, float, str, bytes, np.ndarray})


class Readiness(NamedTuple):
    """Torch's tensors are ordered by torch's own means, which suit its allocator and any dtype."""

    loans: list[_core.Loans]
    tensors: list[Any]
    events: dict[int, Any]  # by GPU

    def admit_caller(self) -> None:
        """Puts this thread's current streams behind the value, and keeps its memory for them."""
        for loans in self.loans:
            loans.hand_back()
        if (torch := torch_on_cuda()) is None:
            return
        streams = {index: torch.cuda.current_stream(index) for index in set(map(_index_of, self.tensors))}
        for index, event in self.events.items():
            streams[index].wait_event(event)
        for tensor in self.tensors:
            with suppress(RuntimeError):  # some layouts and allocators keep no such record
                _core.record_stream(tensor.data_ptr())
                tensor.record_stream(streams[_index_of(tensor)])


def of_value(value: object) -> Readiness | None:
    """For a value that this thread's current streams make. None if it has nothing on a GPU."""
    if type(value) in _PLAIN or not (arrays := _gpu_arrays(value)):
        return None
    tensors = [array for array in arrays if is_torch_tensor(array)]
    others = [array for array in arrays if not is_torch_tensor(array)]
    torch = torch_on_cuda()
    events = {
        index: torch.cuda.current_stream(index).record_event() for index in set(map(_index_of, tensors))
    }
    loans = []
    for array in others:
        with suppress(InvalidArgument):  # a future may hold anything, also arrays that we cannot read
            loans.append(_core.borrow(array))
    return Readiness(loans, tensors, events)


def of_request(operation: _core.Operation) -> Readiness | None:
    """None unless the request fills an array on a GPU."""
    if (outputs := operation.gpu_outputs()) is None:
        return None
    loans, out = outputs
    if stand_ins := loans.stand_ins():
        _through_host.deliver_after(operation, stand_ins)
    return Readiness([loans], [array for array in _gpu_arrays(out) if is_torch_tensor(array)], {})


def _index_of(tensor: Any) -> int:
    return int(tensor.get_device())


def _gpu_arrays(value: object) -> list[Any]:
    """Looks into lists, tuples and dicts, however they nest."""
    found = []
    seen: set[int] = set()
    pending: list[Any] = [value]
    while pending:
        item = pending.pop()
        if type(item) in _PLAIN or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, list | tuple | dict):
            items: Iterable[Any] = dict.values(item) if isinstance(item, dict) else item
            if not _PLAIN.issuperset(map(type, items)):
                pending += items
            continue
        with suppress(BufferError, RuntimeError, TypeError, ValueError):  # it is on no one device
            if gpu_of(item) is not None:
                found.append(item)
    return found
