"""What the tests do on a GPU, in torch. double_rig.py does the same on the double."""

from contextlib import contextmanager

import numpy as np
import torch

CYCLES_PER_SECOND = 2e9  # no card's clock is much faster


class Foreign:
    """An array of a library that we know nothing of, and reach through the handshake alone."""

    def __init__(self, tensor):
        self._tensor = tensor
        self.streams_given = []

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, stream=None):
        self.streams_given.append(stream)
        return self._tensor.__dlpack__(stream=stream)


class CudaRig:
    is_double = False
    psd_flags = ()
    torch = torch
    foreign = Foreign

    def __init__(self):
        # Loading a kernel may wait for the whole device, which would hide a missing wait.
        warm = self.full(1)
        self.slowly_fill(warm, 2)
        self.read(warm)

    def tensor(self, values, device=0):
        dtype = getattr(torch, values.dtype.name)
        if values.size == 0:
            return torch.empty(values.shape, dtype=dtype, device=f"cuda:{device}")
        raw = torch.frombuffer(bytearray(values.tobytes()), dtype=torch.uint8)
        return raw.to(f"cuda:{device}").view(dtype).reshape(values.shape)

    def full(self, value, shape=(1000,), device=0):
        return torch.full(shape, float(value), device=f"cuda:{device}")

    def exports(self, dtype):
        """Older versions of torch lack some dtypes, or cannot put them in a capsule."""
        try:
            torch.empty(1, dtype=getattr(torch, dtype.name)).__dlpack__()
        except (AttributeError, BufferError, RuntimeError):
            return False
        return True

    def fill(self, tensor, value):
        tensor.fill_(value)

    def slowly_fill(self, tensor, value):
        with torch.cuda.device(tensor.device):
            torch.cuda._sleep(int(0.1 * CYCLES_PER_SECOND))
        return tensor.fill_(value)

    def start_read(self, tensor):
        """Gives a function for the elements as they are at this point of the current stream."""
        stream = torch.cuda.current_stream(tensor.device)
        seen = tensor.clone(memory_format=torch.contiguous_format)
        dtype = np.dtype(str(seen.dtype).removeprefix("torch."))

        def finish():
            if seen.numel() == 0:
                return np.empty(seen.shape, dtype)
            with torch.cuda.stream(stream):
                return seen.reshape(-1).view(torch.uint8).cpu().numpy().view(dtype).reshape(seen.shape)

        return finish

    def read(self, tensor):
        return self.start_read(tensor)()

    def new_stream(self, device=0):
        return torch.cuda.stream(torch.cuda.Stream(device))

    @contextmanager
    def held(self, others_run=False):
        """The current stream's work from here on waits for the end of the block, or longer.

        Only the double is sure to let other streams run meanwhile: a card may queue them behind it.
        """
        torch.cuda._sleep(int(1.5 * CYCLES_PER_SECOND))
        passed = torch.cuda.current_stream().record_event()
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert others_run or not passed.query(), "the host has waited for the stream"

    @contextmanager
    def captured(self):
        """Under a new stream, whose work in the block goes into a graph. Its end raises if that is spoilt."""
        counter = self.full(0)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            counter += 1  # torch warns of an empty graph
            yield

    def unsupported(self):
        """A tensor that torch exports, of a dtype that Tensorhold lacks."""
        return torch.zeros(2, device="cuda").view(torch.complex32)

    def finish(self):
        torch.cuda.synchronize()
