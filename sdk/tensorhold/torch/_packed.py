"""Tensors of any size as one tensor of bytes, which every checkpoint format can carry."""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._errors import InvalidArgument
from ._calls import name_of, written_by

_PREFIX = struct.Struct("<II")  # the CRC-32 of all that follows it, and the length of the JSON header
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "lerp", "mean", "stack"}


def as_tensor(array: Any) -> torch.Tensor:
    """What a handle gave, whichever kind of array its client gives."""
    if isinstance(array, torch.Tensor):
        return array
    raw = torch.from_numpy(np.require(array, requirements=["C", "W"]).reshape(-1).view(np.uint8))
    return _from_bytes(raw, getattr(torch, array.dtype.name), array.shape)


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A flat view if the tensor is contiguous and on the host, and otherwise a copy."""
    if tensor.numel() == 0:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    whole = tensor.detach().cpu().resolve_conj().contiguous()
    return whole.as_strided((whole.numel(),), (1,)).view(torch.uint8)


def checksum(tensor: torch.Tensor, earlier: int = 0) -> int:
    return zlib.crc32(np.from_dlpack(bytes_of(tensor)).data, earlier)


def _from_bytes(raw: torch.Tensor, dtype: torch.dtype, shape: Any) -> torch.Tensor:
    return raw.view(dtype).view(shape) if len(raw) else torch.empty(shape, dtype=dtype, device="cpu")


def pack(
    facts: Mapping[str, Any], tensors: Mapping[str, torch.Tensor], dtype: torch.dtype = torch.uint8
) -> torch.Tensor:
    """Each element of the result is one byte, whatever its `dtype`."""
    layout = [[name, str(each.dtype).removeprefix("torch."), each.shape] for name, each in tensors.items()]
    header = json.dumps([facts, layout]).encode()
    start = bytearray(_PREFIX.pack(0, len(header)) + header)
    packed = torch.cat([torch.frombuffer(start, dtype=torch.uint8), *map(bytes_of, tensors.values())])
    _PREFIX.pack_into(np.from_dlpack(packed).data, 0, checksum(packed[4:]), len(header))
    return packed.to(dtype).as_subclass(Packed)


def unpack(packed: torch.Tensor, what: str) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    raw = bytes_of(packed.to(torch.uint8))  # a cast of a whole state_dict to floats has lost nothing
    crc, length = _PREFIX.unpack_from(np.from_dlpack(raw).data) if len(raw) > _PREFIX.size else (None, 0)
    if crc != checksum(raw[4:]):
        raise InvalidArgument(f"{what} is damaged, or was changed, as by averaging: load one as it was saved")
    end = _PREFIX.size + length
    facts, layout = json.loads(np.from_dlpack(raw[_PREFIX.size : end]).tobytes())
    tensors = {}
    for name, kind, shape in layout:
        dtype = getattr(torch, kind)
        start, end = end, end + math.prod(shape) * dtype.itemsize
        tensors[name] = _from_bytes(raw[start:end].clone(), dtype, shape)
    return facts, tensors


class Packed(torch.Tensor):
    """An entry of a state_dict. It is saved as a plain tensor, and refuses to be averaged or written to."""

    why_not_out = (
        "it is a table's entry in a state_dict: pull into dense_state(model) with strict=False, or connect "
        "with tensors='torch' and give what you pull to load_state_dict()"
    )

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if name in _ARITHMETIC or any(isinstance(each, Packed) for each in written_by(name, args, kwargs)):
            raise InvalidArgument(
                "this entry of the state_dict holds a table as packed bytes, so it cannot be averaged or "
                "written to: give it to load_state_dict() as it is, and average dense_state(model) alone"
            )
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone().as_subclass(Packed)

    def __create_write_items__(self, fqn: str, _: object) -> list[Any]:
        """Has torch.distributed.checkpoint save an object. It would load a tensor only at its old size."""
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import WriteItem, WriteItemType

        return [WriteItem(MetadataIndex(fqn), WriteItemType.BYTE_IO)]
