"""The kinds of array that the binding cannot read by itself."""

import sys
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core, _devices, _through_host, _torch_memory
from ._errors import InvalidArgument


def expose(source: Any, writable: bool) -> object:
    """The memory of `source`, as a plain NumPy array in native byte order or as a DLPack capsule.

    For a GPU it is (capsule, the stream that it is ready on, whether its library knows nothing of that).
    For torch on the host it is (storage, address, dtype's name, shape, strides in elements).
    For a tensor that is filled through the host it is [the host tensor, its StandIn].
    Gives None for what is no array, and the reason as a str for an array that cannot be used.
    """
    if _torch_memory.is_tensor(source):
        return _expose_torch(source, writable)
    if isinstance(source, np.ndarray | np.generic):
        return _expose_numpy(source, writable)
    if hasattr(type(source), "__dlpack__"):
        return _expose_dlpack(source)
    try:
        return _expose_numpy(np.asarray(memoryview(source)), writable)
    except TypeError:
        return None
    except (ValueError, BufferError, NotImplementedError) as error:
        return f"its buffer cannot be read: {error}"


def _expose_numpy(source: Any, writable: bool) -> object:
    if "numpy.ma" in sys.modules and isinstance(source, np.ma.MaskedArray):
        return "a masked array would lose its mask: use its filled()"
    if writable and isinstance(source, np.generic):
        return "a NumPy scalar cannot be filled: use a 0-d array"
    array = np.asarray(source)
    if array.dtype.isnative:
        return array
    if writable:
        return f"dtype {array.dtype} is not in this machine's byte order"
    return array.astype(array.dtype.newbyteorder("="))


def _expose_torch(source: Any, writable: bool) -> object:
    try:
        tensor, storage = _torch_memory.checked(source, writable)
        if not tensor.is_cpu:
            if not _through_host.is_needed(tensor.get_device()):
                return _expose_dlpack(tensor.detach())
            if not writable:
                return _expose_torch(_through_host.host_copy(tensor), False)
            stand_in = _through_host.StandIn(tensor)
            return [stand_in.host, stand_in]
        # The storage is what keeps the memory: the tensor may be given another while we work.
        return storage, tensor.data_ptr(), _torch_memory.name_of(tensor.dtype), tensor.shape, tensor.stride()
    except InvalidArgument as error:
        return str(error)
    except (RuntimeError, TypeError, ValueError) as error:  # a subclass may refuse any question
        return f"this {type(source).__name__} cannot be read: {error}"


def _expose_dlpack(source: Any) -> object:
    try:
        index = _devices.gpu_of(source)
        return _capsule_of(source) if index is None else _expose_gpu(source, index)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        return f"it cannot be exported through DLPack: {error}"


def _expose_gpu(source: Any, index: int) -> tuple[object, int, bool]:
    if not _devices.is_torch_tensor(source):
        stream = _core.pool_stream(index)
        return _capsule_of(source, stream=stream), stream, True
    # We work on torch's own stream, so it has nothing to order. It exports from its current device only.
    cuda = sys.modules["torch"].cuda
    with nullcontext() if cuda.current_device() == index else cuda.device(index):
        return _capsule_of(source, stream=_devices.NO_STREAM), _devices.current_stream(index), False


def _capsule_of(source: Any, **stream: int) -> object:
    try:
        return source.__dlpack__(max_version=(1, 1), **stream)  # only a versioned capsule can say "read-only"
    except TypeError:
        return source.__dlpack__(**stream)


def dtype_name(dtype: DTypeLike | object) -> str | None:
    """The name of a dtype of NumPy, ml_dtypes or torch."""
    if dtype is None:
        return None
    if type(dtype).__module__ == "torch":
        return _torch_memory.name_of(dtype)
    try:
        return str(np.dtype(dtype).name)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise InvalidArgument(f"{dtype!r} is not a dtype") from None
