"""The kinds of array that the binding cannot read by itself."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._errors import InvalidArgument


def expose(source: Any, writable: bool) -> object:
    """The memory of `source`, as a plain NumPy array in native byte order or as a DLPack capsule.

    Gives None for what is no array, and the reason as a str for an array that cannot be used.
    """
    if isinstance(source, np.ndarray | np.generic):
        return _expose_numpy(source, writable)
    if hasattr(type(source), "__dlpack__"):
        return _expose_dlpack(source, writable)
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


def _expose_dlpack(source: Any, writable: bool) -> object:
    if getattr(source, "requires_grad", False):
        source = source.detach()
    if hasattr(source, "is_neg") and source.is_neg():  # torch keeps the sign aside, and DLPack would lose it
        if writable:
            return "it is a negated view: use its resolve_neg()"
        source = source.resolve_neg()
    try:
        try:
            return source.__dlpack__(max_version=(1, 1))  # only a versioned capsule can say "read-only"
        except TypeError:
            return source.__dlpack__()
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        return f"it cannot be exported through DLPack: {error}"


def dtype_name(dtype: DTypeLike | object) -> str | None:
    """The name of a dtype of NumPy, ml_dtypes or torch."""
    if dtype is None:
        return None
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return str(np.dtype(dtype).name)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise InvalidArgument(f"{dtype!r} is not a dtype") from None
