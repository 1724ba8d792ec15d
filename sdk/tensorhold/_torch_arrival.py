"""Results with torch's tensors in place of NumPy's arrays, for `tensors="torch"`."""

import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core, _process, _readiness
from ._arrival import NUMPY, Arrival
from ._devices import DeviceArray
from ._errors import InvalidArgument
from ._future import Future
from ._request import RequestFuture
from ._rref import RRef

_EXTENSION_DTYPE = 2  # the `isbuiltin` of ml_dtypes' dtypes, which torch.from_numpy does not know


class _TorchArrival(Arrival):
    def now(self, result: Any, out: object = None) -> Any:
        return _with_torch_tensors(result) if out is None else result

    def later(self, operation: _core.Operation, out: object = None) -> Future[Any]:
        return _TorchFuture(operation) if out is None else RequestFuture(operation)


_TORCH = _TorchArrival()


def arrival_of(tensors: object) -> Arrival:
    """From the argument of `connect` and `serve`."""
    if tensors == "numpy":
        return NUMPY
    if tensors != "torch":
        raise InvalidArgument(f'tensors must be "numpy" or "torch", not {tensors!r}')
    try:
        importlib.import_module("torch")
    except ImportError as error:
        raise InvalidArgument(f'tensors="torch" needs PyTorch: pip install torch ({error})') from error
    return _TORCH


class _Converted:
    """A request's value in torch's tensors, once someone has looked. It stands in for a Readiness."""

    __slots__ = ("made",)

    def __init__(self) -> None:
        self.made: tuple[Any, _readiness.Readiness | None] | None = None

    def of(self, value: object) -> Any:
        if self.made is None:
            tensors = _with_torch_tensors(value)
            made = tensors, _readiness.of_value(tensors)
            with _process.state.future_lock:
                self.made = self.made or made
            self.admit_caller()  # another thread may have been first
        return self.made[0]

    def admit_caller(self) -> None:
        if self.made is not None and self.made[1] is not None:
            self.made[1].admit_caller()


class _TorchFuture(RequestFuture[Any]):
    __slots__ = ("_converted",)

    def __init__(self, operation: _core.Operation) -> None:
        super().__init__(operation)
        self._converted = _Converted()
        self._ready = self._converted  # type: ignore[assignment]

    def _look(self) -> Any:
        value, error, traceback = super()._look()
        return self._converted.of(value) if error is None else value, error, traceback


def _with_torch_tensors(value: Any) -> Any:
    """It compares exact types, since the binding makes no others, and a hosted object must stay itself."""
    kind = type(value)
    if kind is np.ndarray:
        return from_numpy(value)
    if kind is dict:
        return {key: _with_torch_tensors(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(_with_torch_tensors, value))
    if kind is DeviceArray:
        return sys.modules["torch"].from_dlpack(value)
    if kind is RRef:
        return RRef(value._handle, _TORCH)
    return value


def from_numpy(array: NDArray[Any]) -> Any:
    torch = sys.modules["torch"]
    if not array.flags.writeable:  # it shares an owner's object, and torch has no read-only tensors
        array = array.copy()
    if array.dtype.isbuiltin != _EXTENSION_DTYPE:
        return torch.from_numpy(array)
    dtype = getattr(torch, array.dtype.name, None)
    if dtype is None:
        raise InvalidArgument(f"torch {torch.__version__} has no dtype {array.dtype.name}: upgrade it")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
