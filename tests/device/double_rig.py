"""What cuda_rig.py does, on the double. It takes CUDA's and torch's places for the rest of the process."""

import sys
from contextlib import contextmanager

import numpy as np

from device import double_torch
from device.double_torch import Stream, Tensor, cuda, double


class Foreign:
    """An array of a library that we know nothing of, and reach through the handshake alone."""

    def __init__(self, tensor):
        self._tensor = tensor
        self.streams_given = tensor.streams_given

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, stream=None):
        return self._tensor.__dlpack__(stream=stream)


def on_current_stream(tensor):
    return tensor.index, cuda.current_stream(tensor.index).cuda_stream, tensor.address


class DoubleRig:
    is_double = True
    torch = double_torch
    foreign = Foreign

    def __init__(self, library):
        double_torch.load(library)
        sys.modules["torch"] = double_torch
        self.psd_flags = ("--plugin", str(library))

    def tensor(self, values, device=0):
        tensor = Tensor.empty(values.shape, values.dtype, device)
        if values.size:
            double.write(*on_current_stream(tensor), values.tobytes(), values.nbytes)
        return tensor

    def full(self, value, shape=(1000,), device=0):
        return self.tensor(np.full(shape, value, np.float32), device)

    def exports(self, dtype):
        return True

    def fill(self, tensor, value):
        double.fill(*on_current_stream(tensor), tensor.count, value, 0)

    def slowly_fill(self, tensor, value):
        double.fill(*on_current_stream(tensor), tensor.count, value, 100)
        return tensor

    def start_read(self, tensor):
        block, places = np.empty(tensor.count, tensor.dtype), tensor.places
        if block.size == 0:
            return lambda: block.reshape(places.shape)
        started = double.start_read(*on_current_stream(tensor), block.nbytes)

        def finish():
            double.finish_read(started, block.ctypes.data)
            return block[places.ravel()].reshape(places.shape)

        return finish

    def read(self, tensor):
        return self.start_read(tensor)()

    def new_stream(self, device=0):
        return cuda.stream(Stream(device))

    @contextmanager
    def held(self, others_run=False):
        """A block that waits for the stream never ends. At its end, all that can run ahead does so first."""
        gate = double.hold(0, cuda.current_stream(0).cuda_stream)
        try:
            yield
            double.settle()
        finally:
            double.open(gate)

    @contextmanager
    def captured(self):
        """Under a new stream, whose work in the block goes into a graph."""
        with self.new_stream():
            gate = double.capture(0, cuda.current_stream(0).cuda_stream)
            try:
                yield
            finally:
                double.open(gate)

    def unsupported(self):
        """A tensor that torch exports, of a dtype that Tensorhold lacks."""
        tensor = self.full(0)
        tensor.code = 3  # an opaque handle
        return tensor

    def finish(self):
        double.settle()
