"""Calls in torch's profiles.

torch.profiler shows a span for each call. torch.autograd.profiler_legacy also shows the operators that the
callee ran, under the names that torch.distributed.rpc gives them. Python cannot add events to a running
profile, so a call leaves a mark there, and its events replace the mark when the profile ends.
"""

import itertools
import threading
import time
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.autograd import profiler, profiler_legacy
from torch.autograd.profiler import record_function
from torch.autograd.profiler_util import EventList, FunctionEvent

from ._group import Peer
from ._options import WorkerInfo
from ._policy import service

_Row = list[Any]  # name, rank, thread, start and end in microseconds, is_async, shapes, bytes
_ids = itertools.count()
_awaited: WeakValueDictionary[int, "Record"] = WeakValueDictionary()


class _Thread(threading.local):
    profile: Any = None  # the legacy one that is running
    records: list["Record"]
    has_span = False


_thread = _Thread()


class Record:
    """One call in a legacy profile."""

    def __init__(self, name: str, caller: WorkerInfo) -> None:
        self.name, self.rank = name, caller.id
        self.request = [next(_ids), _thread.profile.record_shapes, _thread.profile.profile_memory]
        self.mark = f"{name}#{self.request[0]}"
        self.rows: list[_Row] = []
        self.microseconds = 0.0
        _awaited[self.request[0]] = self
        with record_function(self.mark):
            self._start = time.perf_counter()

    def finish(self, rows: list[_Row]) -> None:
        self.microseconds, self.rows = (time.perf_counter() - self._start) * 1e6, rows


def _label(func: Any, caller: WorkerInfo, callee: WorkerInfo) -> str:
    if isinstance(func, torch.jit.ScriptFunction):
        name = func.qualified_name
    else:
        name = torch.jit._builtins._find_builtin(func) or getattr(func, "__qualname__", None) or str(func)
    return f"{name}({caller.name} -> {callee.name})"


def wants_span() -> bool:
    """Whether torch.profiler is running, and this call has no span there yet."""
    return bool(profiler._is_profiler_enabled) and _thread.profile is None and not _thread.has_span


def in_span(kind: str, call: Any, caller: WorkerInfo, callee: Peer, func: Any, *rest: Any) -> Any:
    _thread.has_span = True
    try:
        with record_function(f"rpc_{kind}#{_label(func, caller, callee.info)}"):
            return call(callee, func, *rest)
    finally:
        _thread.has_span = False


def record(mode: str, func: Any, caller: WorkerInfo, callee: WorkerInfo) -> Record | None:
    """For the legacy profiler."""
    if _thread.profile is None:
        return None
    if isinstance(func, torch.jit.ScriptFunction):
        mode += "_jit"
    _thread.records.append(Record(f"rpc_{mode}#{_label(func, caller, callee)}", caller))
    return _thread.records[-1]


class Recording:
    """The callee's side of a Record. Its `with` block runs the function."""

    def __init__(self, worker: WorkerInfo, record_id: int, shapes: bool, memory: bool) -> None:
        self.id, self._rank = record_id, worker.id
        self._profile = profiler_legacy.profile(record_shapes=shapes, profile_memory=memory)
        self._records: list[Record] = []

    def __enter__(self) -> None:
        self._profile.__enter__()
        self._records = _thread.records

    def __exit__(self, *exception: object) -> None:
        _thread.profile = None
        _stop(self._profile, *exception)

    def events(self) -> list[_Row]:
        """Only now, since the calls that the function started may end after it."""
        events = EventList(self._profile.function_events or ())
        _replace_marks(events, self._records)
        self._records = []
        return [
            [
                *(event.name, event.node_id if event.is_remote else self._rank, event.thread),
                *(event.time_range.start, event.time_range.end, event.is_async),
                *(event.input_shapes or [], event.cpu_memory_usage),
            ]
            for event in events
        ]


@service
def take_events(record_id: int, rows: list[_Row]) -> None:
    if (awaited := _awaited.get(record_id)) is not None:
        awaited.finish(rows)


def _replace_marks(events: EventList, records: list[Record]) -> None:
    by_name = {event.name: event for event in events}
    for call in records:
        mark = by_name[call.mark]
        start = mark.time_range.start
        mark.name = mark.trace_name = call.name
        mark.time_range.end, mark.node_id, mark.is_async = start + call.microseconds, call.rank, True
        if mark.cpu_parent is not None:  # it may outlast its parent
            mark.cpu_parent.cpu_children.remove(mark)
            mark.cpu_parent = None
        remote = EventList(_event(call, start, row) for row in call.rows)
        remote._build_tree()
        events.extend(remote)
    events.sort(key=lambda event: (event.time_range.start, -event.time_range.end))


def _event(call: Record, offset: float, row: _Row) -> FunctionEvent:
    name, rank, thread, start, end, is_async, shapes, memory = row
    name = f"{call.name}#remote_op: {name}"
    return FunctionEvent(
        *(next(_ids), name, thread, offset + start, offset + end),
        trace_name=name,
        node_id=rank,
        input_shapes=shapes,
        stack=[],
        cpu_memory_usage=memory,
        is_async=is_async,
        is_remote=True,
        is_legacy=True,
    )


_start, _stop = profiler_legacy.profile._start_trace, profiler_legacy.profile.__exit__


def _start_with_calls(profile: Any) -> None:
    _start(profile)
    _thread.profile, _thread.records = profile, []


def _stop_with_calls(profile: Any, *exception: object) -> Any:
    result = _stop(profile, *exception)
    if _thread.profile is profile:
        records, _thread.profile, _thread.records = _thread.records, None, []
        _replace_marks(profile.function_events, records)
    return result


profiler_legacy.profile._start_trace = _start_with_calls
profiler_legacy.profile.__exit__ = _stop_with_calls
