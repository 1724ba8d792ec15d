"""What a read of a table's `weight` gives: its stored rows, guarded against uses that would be wrong."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import InvalidArgument
from ._calls import eager, name_of, written_by

# What needs no values.
DESCRIBING = frozenset(
    """size dim ndimension numel nelement element_size stride storage_offset len hash dir data_ptr get_device
    untyped_storage storage is_floating_point is_complex is_contiguous is_pinned is_shared is_inference
    is_conj is_neg has_names requires_grad_ share_memory_ detach_ new_empty new_zeros new_ones new_full
    new_tensor empty_like zeros_like ones_like full_like backward _is_view _is_zerotensor
    _has_compatible_shallow_copy_type""".split()  # noqa: SIM905
)
VIEWING = frozenset({"get data", "get T", "get mT", "get H", "get mH", "get real"})
CONVERTING = frozenset({"to", "cpu", "cuda", "float", "double", "half", "bfloat16", "contiguous"})

# What penalties and statistics are made of. These do not care which id a row belongs to.
_OF_ONE = frozenset(
    """abs neg square sqrt rsqrt exp log log1p tanh sigmoid relu sign clamp pow isfinite isnan isinf sum mean
    std var min max amin amax all any norm linalg_norm linalg_vector_norm count_nonzero histc clone detach
    flatten ravel view reshape cat repr format deepcopy""".split()  # noqa: SIM905
)
_OF_TWO = frozenset(
    "add sub rsub mul div dot eq ne lt le gt ge equal allclose mse_loss l1_loss".split()  # noqa: SIM905
)


def describes(name: str) -> bool:
    return name in DESCRIBING or (" " in name and name not in VIEWING and name != "set data")


class Readout(torch.Tensor):
    """Rows that would be a view of the weight in torch. Here they are a copy, so a write would be lost."""

    why_not_out = "it is a copy of a table's rows: write with weight[ids] = rows"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        if not all(issubclass(each, Readout) or each is torch.Tensor for each in types):
            return NotImplemented
        if not describes(name):
            return cls._use_values(name, func, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @staticmethod
    @eager
    def _use_values(name: str, func: Any, args: Any, kwargs: Any) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if any(isinstance(each, Readout) for each in written_by(name, args, kwargs)):
                raise InvalidArgument(
                    "these rows are a copy of a table's, so a write to them would be lost: "
                    "write with weight[ids] = rows"
                )
            given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
            if any(isinstance(each, Unnumbered) for each in given):
                _require_any_order(name, given)
                return tree_map_only(torch.Tensor, _still_unnumbered, func(*args, **kwargs))
            viewed = {_memory_of(each) for each in given if isinstance(each, Readout)}
            return tree_map_only(
                torch.Tensor,
                lambda each: each.as_subclass(Readout) if _memory_of(each) in viewed else each,
                func(*args, **kwargs),
            )

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.detach().clone()


class Unnumbered(Readout):
    """The stored rows of a table in which row i is not that of id i, or something computed from each."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise _not_by_place("pickling")


def _memory_of(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_sparse else tensor.untyped_storage().data_ptr()


def _still_unnumbered(result: torch.Tensor) -> torch.Tensor:
    return result.as_subclass(Unnumbered) if result.ndim else result


def _require_any_order(name: str, given: list[torch.Tensor]) -> None:
    shapes = {(each.shape, isinstance(each, Unnumbered)) for each in given if each.ndim}
    if name in _OF_ONE or name in CONVERTING or name == "get data" or (name in _OF_TWO and len(shapes) == 1):
        return
    raise _not_by_place(f"{name.removeprefix('get ')}()")


def _not_by_place(use: str) -> InvalidArgument:
    return InvalidArgument(
        f"{use} needs a table's weight as a matrix, but the table does not store just the ids from 0 to n: "
        "use weight[ids] for some rows, table.scan() for all of them, or dense_parameters(model) for the "
        "other parameters"
    )
