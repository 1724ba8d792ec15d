"""The checks that stand between a torch tensor and its raw memory.

Torch gives an address for tensors that have none, or no longer have one, and so does its DLPack export.
"""

import sys
from functools import cache
from typing import Any

from ._errors import InvalidArgument

_REMEDIES = {
    "DTensor": "pass its full_tensor() or to_local()",
    "NestedTensor": "pass its unbind() or to_padded_tensor()",
}


def is_tensor(source: object) -> bool:
    return hasattr(type(source), "__torch_dispatch__")


@cache
def name_of(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def checked(tensor: Any, writable: bool) -> tuple[Any, Any]:
    """A tensor with these values whose elements all lie in its storage, and that storage.

    One that is `writable` is the tensor itself, and counts as changed for autograd from here on.
    """
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        name = type(tensor).__name__
        remedy = _REMEDIES.get(name, "pass a plain tensor")
        raise InvalidArgument(f"a {name} has no elements of its own: {remedy}")
    if writable and (reason := getattr(tensor, "why_not_out", None)):  # as tensorhold.torch's have
        raise InvalidArgument(reason)
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise InvalidArgument(_why_not_dense(tensor))
    if not (tensor.is_cpu or tensor.is_cuda):
        remedy = "give it elements" if tensor.is_meta else "move it to the CPU"
        raise InvalidArgument(f"the tensor is on the device '{tensor.device}': {remedy} first")
    storage = _storage_of(tensor)
    if tensor.is_conj() or tensor.is_neg():  # torch keeps the sign aside
        if writable:
            kind, method = ("conjugate", "conj") if tensor.is_conj() else ("negated", "neg")
            raise InvalidArgument(f"it is a {kind} view: use its resolve_{method}()")
        return checked(tensor.resolve_conj().resolve_neg(), False)
    if writable:
        if not tensor.is_contiguous() and (True, 0) in zip(
            (extent > 1 for extent in tensor.shape), tensor.stride(), strict=True
        ):
            raise InvalidArgument("it is an expanded view, whose elements share memory: use its clone()")
        torch.autograd.graph.increment_version(tensor)
    return tensor, storage


def _why_not_dense(tensor: Any) -> str:
    if tensor.is_nested:
        return f"the tensor is nested: {_REMEDIES['NestedTensor']}"
    if tensor.is_quantized:
        return f"dtype {name_of(tensor.dtype)} is quantized: pass the tensor's dequantize() or int_repr()"
    return f"the tensor has the layout {tensor.layout}: pass its to_dense()"


def _storage_of(tensor: Any) -> Any:
    try:
        storage = tensor.untyped_storage()
        address, size = storage.data_ptr(), storage.nbytes()
    except RuntimeError:
        raise InvalidArgument(
            "the tensor has no elements of its own, as inside a transform of torch.func: pass it outside"
        ) from None
    count = tensor.numel()
    if count == 0:
        return storage
    if not tensor.is_contiguous():
        count = 1 + sum(
            (extent - 1) * step for extent, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
    needed = (tensor.storage_offset() + count) * tensor.element_size()
    if needed > size or not address:
        raise InvalidArgument(
            f"the tensor needs {needed} bytes of storage, but has {size if address else 0}. If it was freed, "
            "as FSDP does between uses, gather it first"
        )
    return storage
