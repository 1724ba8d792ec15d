"""Noticing what a program has written to a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ._packed import bytes_of


class Baseline:
    """What a tensor held when it last agreed with its set.

    A write through `.data` or NumPy leaves no trace but the values, so a host tensor is compared with a copy:
    a memcpy and a memcmp at each step. On a GPU a comparison would make the host wait, so only a parameter's
    version and address are compared there, and a buffer always counts as written.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self._saved = bytearray()
        self._view: tuple[Any, memoryview] | None = None
        self.take(tensor)

    def take(self, tensor: torch.Tensor) -> None:
        self._kind = tensor.dtype, tensor.device
        self._shape, self._address = tensor.shape, tensor.data_ptr()
        self._version = None if tensor.is_inference() else tensor._version
        self._has_values = tensor.is_cpu
        if not self._has_values:
            self._saved, self._view = bytearray(), None
        elif len(now := self._bytes(tensor)) == len(self._saved):
            memoryview(self._saved)[:] = now
        else:
            self._saved = bytearray(now)

    def differs(self, tensor: torch.Tensor) -> bool:
        """A move to another device or dtype is no difference."""
        moved = (tensor.dtype, tensor.device) != self._kind
        if tensor.shape != self._shape:
            return True
        if self._has_values:
            return (
                not torch.equal(self._values().to(tensor), tensor)
                if moved
                else self._saved != self._bytes(tensor)
            )
        if not isinstance(tensor, torch.nn.Parameter):
            return True
        return self.touched(tensor) or (not moved and tensor.data_ptr() != self._address)

    def touched(self, tensor: torch.Tensor) -> bool:
        """Whether torch has counted a write, which may have been of the same values."""
        return self._version is not None and not tensor.is_inference() and tensor._version != self._version

    def written(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Which elements differ, if that is known."""
        if not self._has_values or tensor.shape != self._shape:
            return None
        return self._values().to(tensor.dtype) != tensor.detach().cpu()

    def _values(self) -> torch.Tensor:
        if not self._saved:
            return torch.empty(self._shape, dtype=self._kind[0], device="cpu")
        return torch.frombuffer(self._saved, dtype=self._kind[0]).view(self._shape)

    def _bytes(self, tensor: torch.Tensor) -> memoryview:
        """Through DLPack, since numpy() would forbid the tensor ever to be resized."""
        if not tensor.is_contiguous() or tensor.is_conj():
            return np.from_dlpack(bytes_of(tensor)).data
        place = tensor.data_ptr(), tensor.nbytes
        if self._view is None or self._view[0] != place:
            self._view = place, np.from_dlpack(bytes_of(tensor)).data
        return self._view[1]
