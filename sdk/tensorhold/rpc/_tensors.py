"""Tensors in messages.

A small, plain one lies in the flat bytes, which takes a fraction of the time. A dense one on the CPU travels
as one of Tensorhold's tensors, and any other as some of those with a description.
"""

from collections.abc import Mapping
from typing import Any

import torch

from .. import _core
from .._torch_arrival import from_numpy
from . import _tags as tag
from ._errors import InvalidArgument

DeviceMap = Mapping[torch.device, torch.device]

_CPU = torch.device("cpu")
_COMPRESSED_PARTS = {
    "sparse_csr": ("crow_indices", "col_indices", "values"),
    "sparse_bsr": ("crow_indices", "col_indices", "values"),
    "sparse_csc": ("ccol_indices", "row_indices", "values"),
    "sparse_bsc": ("ccol_indices", "row_indices", "values"),
}
_SMALL_BYTES = 2048
_SMALL_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.bfloat16, torch.float16, torch.float32, torch.float64),
)
_SMALL_CODES = {dtype: code for code, dtype in enumerate(_SMALL_DTYPES)}


def small_form(tensor: torch.Tensor) -> tuple[Any, ...] | None:
    """None unless it is small, and its elements are certainly at its address."""
    if type(tensor) is not torch.Tensor or tensor.requires_grad or not tensor.is_cpu:
        return None
    try:
        size, address, storage = tensor.nbytes, tensor.data_ptr(), tensor.untyped_storage()
        if size > _SMALL_BYTES or not address or not tensor.is_contiguous() or tensor.is_neg():
            return None
        if address + size > storage.data_ptr() + storage.nbytes():  # it has been freed or shrunk
            return None
        return tag.SMALL_TENSOR, _SMALL_CODES[tensor.dtype], (*tensor.shape,), _core.bytes_at(address, size)
    except (RuntimeError, KeyError):  # sparse, nested, or another dtype
        return None


def from_small_form(form: tuple[Any, ...]) -> torch.Tensor:
    _, dtype, shape, elements = form
    tensor = torch.frombuffer(bytearray(elements), dtype=_SMALL_DTYPES[dtype])
    return tensor if len(shape) == 1 else tensor.resize_(shape)  # which refuses to grow, and makes no view


def pack(tensor: torch.Tensor, devices: DeviceMap | None) -> Any:
    """A request's `devices` say where it arrives. A reply has none, and says where the tensor was."""
    kind = type(tensor)
    is_dense = tensor.layout is torch.strided
    if kind is torch.Tensor and is_dense and tensor.is_cpu and not tensor.requires_grad and not devices:
        return tensor
    if kind is not torch.Tensor and kind is not torch.nn.Parameter:
        raise InvalidArgument(f"a {kind.__name__} cannot be sent: send a plain tensor with its elements")
    device = tensor.device if devices is None else _mapped(tensor.device, devices)
    description = str(device), tensor.requires_grad, kind is torch.nn.Parameter
    data, layout = tensor.detach(), str(tensor.layout).removeprefix("torch.")
    if tensor.is_sparse:
        return *description, layout, [data._indices(), data._values()], list(data.shape), data.is_coalesced()
    if layout in _COMPRESSED_PARTS:
        parts = [getattr(data, part)() for part in _COMPRESSED_PARTS[layout]]
        return *description, layout, parts, list(data.shape), False
    return *description, layout, [data], [], False


def unpack(packed: Any, devices: DeviceMap | None) -> torch.Tensor:
    """A reply's `devices` say where it arrives. A request has none."""
    if type(packed) is not tuple:
        tensor = from_numpy(packed)
        return tensor.to(_mapped(_CPU, devices)) if devices else tensor
    place, requires_grad, is_parameter, layout, arrays, shape, is_coalesced = packed
    parts = [from_numpy(array) for array in arrays]
    if layout == "sparse_coo":
        tensor = torch.sparse_coo_tensor(*parts, shape, is_coalesced=is_coalesced, check_invariants=True)
    elif layout in _COMPRESSED_PARTS:
        tensor = torch.sparse_compressed_tensor(
            *parts, shape, layout=getattr(torch, layout), check_invariants=True
        )
    else:
        (tensor,) = parts
    device = torch.device(place)
    tensor = tensor.to(device if devices is None else _mapped(device, devices))
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def _mapped(device: torch.device, devices: DeviceMap) -> torch.device:
    if device not in devices and device != _CPU:
        raise InvalidArgument(
            f"a tensor on {device} has nowhere to arrive: move it to the CPU, or give the caller's options "
            "a set_device_map() that has this device"
        )
    return devices.get(device, _CPU)
