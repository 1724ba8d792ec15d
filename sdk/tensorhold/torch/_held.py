"""What `optimizer.state` shows of the moments, which are on the owners."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from .._errors import InvalidArgument
from ._calls import name_of
from ._readout import CONVERTING, describes

_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "sum", "square_avg", "grad_avg", "momentum_buffer")


class Held(dict[str, Any]):
    """An entry of `optimizer.state`. Without entries, torch.distributed.checkpoint would take a step.

    Its one tensor refuses a loop that resets or reads all the moments, which would otherwise do nothing.
    """

    used = False
    cleared = False

    def __init__(self) -> None:
        super().__init__(moments=_elsewhere())

    def __missing__(self, name: str) -> NoReturn:
        raise _refusal()

    def __contains__(self, name: object) -> bool:
        if name in _MOMENTS and not self.cleared:
            raise _refusal()
        return super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(value, _Elsewhere):
            raise _refusal()
        super().__setitem__(name, value)

    def clear(self) -> None:
        super().clear()
        self.cleared = True


class _Elsewhere(torch.Tensor):
    """It can be moved and copied, as frameworks do with a state, but it has no values."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if name in CONVERTING or name in ("get data", "detach", "clone", "deepcopy", "set data"):
            return args[0]
        if not describes(name):
            raise _refusal()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _elsewhere, ()

    def __repr__(self) -> str:
        return "<on the owners>"


def _elsewhere() -> torch.Tensor:
    return torch.empty(0, device="cpu").as_subclass(_Elsewhere)


class _OnTheOwners(InvalidArgument, KeyError):
    pass


def _refusal() -> InvalidArgument:
    return _OnTheOwners(
        "the optimizer's state is on the owners: use state_dict() and load_state_dict(), or state.clear() "
        "to start afresh"
    )
