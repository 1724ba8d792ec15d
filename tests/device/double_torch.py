"""The part of torch that the package uses on a GPU, with torch's rules for streams, over the double."""

import ctypes
import math
import threading
from contextlib import contextmanager
from ctypes import c_char_p, c_float, c_int, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from types import SimpleNamespace

import ml_dtypes  # noqa: F401
import numpy as np

CODES = {"bool": 6, "bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
CODES |= {f"{kind}{bits}": code for code, kind in enumerate(["int", "uint"]) for bits in (8, 16, 32, 64)}
CODES |= {f"float{bits}": 2 for bits in (16, 32, 64)} | {"complex64": 5, "complex128": 5}

SIGNATURES = {
    "allocate": (c_void_p, c_int, c_size_t),
    "new_stream": (c_void_p, c_int),
    "stream_wait": (None, c_int, c_void_p, c_void_p),
    "fill": (None, c_int, c_void_p, c_void_p, c_int64, c_float, c_int),
    "write": (None, c_int, c_void_p, c_void_p, c_char_p, c_size_t),
    "start_read": (c_void_p, c_int, c_void_p, c_void_p, c_size_t),
    "finish_read": (None, c_void_p, c_void_p),
    "hold": (c_void_p, c_int, c_void_p),
    "capture": (c_void_p, c_int, c_void_p),
    "open": (None, c_void_p),
    "settle": (None,),
}
double = SimpleNamespace()


def load(path):
    library = ctypes.CDLL(path)
    for name, (result, *arguments) in SIGNATURES.items():
        setattr(double, name, ctypes.CFUNCTYPE(result, *arguments)((f"double_{name}", library)))


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_api("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
open_capsule = python_api("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)


class Versioned(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        *[("major", c_int32), ("minor", c_int32), ("context", c_void_p), ("deleter", c_void_p)],
        *[("flags", c_uint64), ("data", c_void_p), ("kind", c_int32), ("index", c_int32), ("ndim", c_int32)],
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *[("shape", ctypes.POINTER(c_int64)), ("strides", ctypes.POINTER(c_int64)), ("offset", c_uint64)],
    )


CAPSULE_NAME = b"dltensor_versioned"
exported = {}  # by the address of each struct that a consumer has yet to delete
delete_exported = ctypes.CFUNCTYPE(None, c_void_p)(lambda address: exported.pop(address) and None)


def contents(capsule):
    return Versioned.from_address(open_capsule(capsule, CAPSULE_NAME))


class Stream:
    def __init__(self, index=0, handle=None):
        self.index = index
        self.cuda_stream = double.new_stream(index) if handle is None else handle

    def wait_stream(self, other):
        double.stream_wait(self.index, self.cuda_stream, other.cuda_stream)

    def record_event(self):
        """A stream of its own, which has nothing to do but wait for this point."""
        event = Stream(self.index)
        event.wait_stream(self)
        return event

    wait_event = wait_stream


class Cuda(threading.local):
    def __init__(self):
        self._device = 0
        self._streams = [self.default_stream(0), self.default_stream(1)]

    def is_initialized(self):
        return True

    def device_count(self):
        return len(self._streams)

    def current_device(self):
        return self._device

    def default_stream(self, index):
        return Stream(index, 0)

    def current_stream(self, index=None):
        return self._streams[self._device if index is None else index]

    def set_stream(self, stream):
        self._streams[stream.index] = stream

    @contextmanager
    def device(self, index):
        outer, self._device = self._device, index
        try:
            yield
        finally:
            self._device = outer

    @contextmanager
    def stream(self, stream):
        outer = self.current_stream(stream.index)
        self.set_stream(stream)
        try:
            yield
        finally:
            self.set_stream(outer)

    Stream = Stream


cuda = Cuda()
_C = SimpleNamespace(_cuda_getCurrentRawStream=lambda index: cuda.current_stream(index).cuda_stream)


class Tensor:
    """A view of a block on a device. `places` is the same view of the numbers of the block's elements."""

    is_cuda = True
    code = None  # DLPack's, if not that of the dtype

    def __init__(self, index, address, count, dtype, places, keep=None):
        self.index, self.address, self.count, self.dtype = index, address, count, np.dtype(dtype)
        self.places, self.shape, self.keep = places, places.shape, keep
        self.streams_given, self.streams_recorded = [], []

    @classmethod
    def empty(cls, shape, dtype, index):
        count = math.prod(shape)
        address = double.allocate(index, count * np.dtype(dtype).itemsize) if count else None
        return cls(index, address, count, dtype, np.arange(count).reshape(shape))

    def __getitem__(self, key):
        return Tensor(self.index, self.address, self.count, self.dtype, self.places[key], self)

    def t(self):
        return Tensor(self.index, self.address, self.count, self.dtype, self.places.T, self)

    def get_device(self):
        return self.index

    def data_ptr(self):
        return self.address + int(self.places.flat[0]) * self.dtype.itemsize if self.places.size else 0

    def record_stream(self, stream):
        self.streams_recorded.append(stream.cuda_stream)

    def __dlpack_device__(self):
        return 2, self.index

    def __dlpack__(self, *, stream=-1, max_version=None):
        if self.index != cuda.current_device():
            raise BufferError("it is not on the current device")
        self.streams_given.append(stream)
        if stream != -1:
            Stream(self.index, 0 if stream in (None, 1) else stream).wait_stream(cuda.current_stream())
        extents = c_int64 * len(self.shape)
        struct = Versioned(major=1, deleter=ctypes.cast(delete_exported, c_void_p), data=self.data_ptr())
        struct.kind, struct.index, struct.ndim = 2, self.index, len(self.shape)
        struct.code, struct.bits, struct.lanes = (
            self.code or CODES[self.dtype.name],
            8 * self.dtype.itemsize,
            1,
        )
        struct.shape = extents(*self.shape)
        struct.strides = extents(*(step // self.places.itemsize for step in self.places.strides))
        exported[ctypes.addressof(struct)] = (struct, self)
        return new_capsule(ctypes.addressof(struct), CAPSULE_NAME, None)


def from_dlpack(array):
    """Like torch's, it ignores the read-only flag."""
    _, index = array.__dlpack_device__()
    capsule = array.__dlpack__(stream=cuda.current_stream(index).cuda_stream or 1, max_version=(1, 0))
    struct = contents(capsule)
    (dtype,) = [
        name
        for name, code in CODES.items()
        if (code, 8 * np.dtype(name).itemsize) == (struct.code, struct.bits)
    ]
    shape = struct.shape[: struct.ndim]
    places = np.arange(math.prod(shape)).reshape(shape)
    assert places.size == 0 or struct.strides[: struct.ndim] == [step // 8 for step in places.strides]
    return Tensor(struct.index, struct.data, places.size, dtype, places, capsule)
