"""The Python objects that an owner keeps: how large they are, and the cycles among them."""

import gc
import sys
import time
from _queue import Empty, SimpleQueue  # the ones that gevent leaves as they are
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from . import _core, _process
from ._devices import DeviceArray, is_torch_tensor
from ._errors import Closed

_SAMPLED_ITEMS = 64  # of one container
_FIRST_LOOK, _LATER_LOOK = 1000, 20_000  # objects to visit; a call waits for the first look only
_NOT_PARTS = (type, ModuleType, FunctionType, BuiltinFunctionType)

_SHORTEST_PAUSE = 1.0
_PAUSE_PER_WORK = 100  # so that the upkeep takes a hundredth of one core at most


def is_value(instance: object) -> bool:
    """Whether it is of a kind that can be sent."""
    kinds = (list, tuple, dict, int, float, str, bytes, np.ndarray, np.generic, DeviceArray, type(None))
    return isinstance(instance, kinds) or is_torch_tensor(instance)


@lru_cache(maxsize=1024)
def value_class(name: str) -> _core.Class:
    """For a value that is kept as a Python object. It has no methods, and is fetched as a copy."""
    return _core.hosted_class(name, {}, True)


def size_of(instance: object, visits: int = _FIRST_LOOK) -> int:
    """An estimate of the bytes that it holds. A sample of a large container stands for all of its items."""
    total, seen = 0.0, {id(instance)}
    queue: deque[tuple[Any, float]] = deque([(instance, 1.0)])
    while queue:
        item, weight = queue.popleft()
        with suppress(Exception):  # another thread may be changing it, and a sparse tensor has no nbytes
            if isinstance(item, np.ndarray) or is_torch_tensor(item):
                total += weight * item.nbytes
                continue
            total += weight * sys.getsizeof(item)
            parts, share = _sample_of(item) if len(seen) < visits else ((), 1.0)
            for part in parts:
                if id(part) not in seen and not isinstance(part, _NOT_PARTS):
                    seen.add(id(part))
                    queue.append((part, weight * share))
    return min(int(total), sys.maxsize)


def _sample_of(item: Any) -> tuple[Collection[Any], float]:
    """Some of its parts, and for how many each of them stands."""
    if type(item) not in (list, tuple, dict, set, frozenset, deque) or len(item) <= _SAMPLED_ITEMS:
        parts = gc.get_referents(item)
        return (parts, 1.0) if len(parts) <= 4 * _SAMPLED_ITEMS else _sample_of(parts)
    if isinstance(item, list | tuple):
        sample = item[:: len(item) // _SAMPLED_ITEMS | 1]  # odd, in case keys and values alternate
        return sample, len(item) / len(sample)
    first = list(islice(item, _SAMPLED_ITEMS))
    values = [item[key] for key in first] if isinstance(item, dict) else []
    return first + values, len(item) / len(first)


class Upkeep:
    """A thread that frees an owner's cycles, and keeps the sizes of its hosted objects current."""

    def __init__(self, server: _core.Server) -> None:
        self._stops: SimpleQueue[None] = SimpleQueue()
        _process.start_thread("tensorhold-upkeep", partial(self._run, server))

    def stop(self) -> None:
        self._stops.put(None)

    def _run(self, server: _core.Server) -> None:
        pause = _SHORTEST_PAUSE
        with suppress(Closed):
            while not self._is_stopped_within(pause):
                start = time.thread_time()
                server.collect_cycles()
                server.resize_hosted(partial(size_of, visits=_LATER_LOOK))
                pause = max(_SHORTEST_PAUSE, _PAUSE_PER_WORK * (time.thread_time() - start))

    def _is_stopped_within(self, seconds: float) -> bool:
        try:
            self._stops.get(timeout=seconds)
        except Empty:
            return False
        return True
