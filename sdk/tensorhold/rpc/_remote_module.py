"""A module that lives on another worker."""

from __future__ import annotations

from typing import Any, NoReturn, Self

import torch
from torch.futures import Future
from torch.utils._pytree import tree_map_only

from . import _state
from ._errors import InvalidArgument
from ._group import Peer
from ._policy import service
from ._rref import RRef


class RemoteModule(torch.nn.Module):
    """Makes `module_cls(*args, **kwargs)` at `remote_device`, and runs its forward passes there.

    `remote_device` is "WORKER/DEVICE", such as "ps/cuda:0" or "rank:1/cpu". The CPU may be left out.
    A RemoteModule can be passed in calls.
    """

    def __init__(
        self, remote_device: str, module_cls: type, args: Any = None, kwargs: dict[str, Any] | None = None
    ) -> None:
        peer, device = _parse(remote_device)
        made = _state.current().ask(peer, _make, module_cls, tuple(args or ()), kwargs or {}, device)
        self._attach(made, device)

    @staticmethod
    def init_from_module_rref(remote_device: str, module_rref: RRef[Any]) -> RemoteModule:
        """For a module that is at `remote_device` already."""
        peer, device = _parse(remote_device)
        if module_rref.owner() != peer.info:
            raise InvalidArgument(f"the module is on {module_rref.owner_name()}, not on {peer.info.name}")
        return RemoteModule._behind(module_rref, device)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _state.current().call(*self._forward_call(args, kwargs))

    def forward_async(self, *args: Any, **kwargs: Any) -> Future:
        return _state.current().start(*self._forward_call(args, kwargs))

    def remote_parameters(self, recurse: bool = True) -> list[RRef[Any]]:
        """For a DistributedOptimizer."""
        rref = self.module_rref
        return _state.current().ask(rref._owner, _parameters_of, rref, recurse)  # type: ignore[no-any-return]

    def get_module_rref(self) -> RRef[Any]:
        return self.module_rref

    def train(self, mode: bool = True) -> Self:
        _state.current().ask(self.module_rref._owner, _set_training, self.module_rref, mode)
        self.training = mode
        return self

    def extra_repr(self) -> str:
        return f"{self.on}/{self.device}"

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InvalidArgument(
            f"this module's parameters are on {self.on}: use remote_parameters(), or call the method there "
            "through get_module_rref().rpc_sync()"
        )

    # Each would act on this empty stand-in, and seem to have worked.
    parameters = named_parameters = buffers = named_buffers = state_dict = load_state_dict = _refuse
    to = cuda = cpu = float = double = half = bfloat16 = requires_grad_ = zero_grad = _refuse

    @classmethod
    def _behind(cls, module_rref: RRef[Any], device: str) -> RemoteModule:
        module: RemoteModule = cls.__new__(cls)
        module._attach(module_rref, device)
        return module

    def _attach(self, module_rref: RRef[Any], device: str) -> None:
        torch.nn.Module.__init__(self)
        self.module_rref, self.on, self.device = module_rref, module_rref.owner_name(), device

    def _forward_call(self, args: Any, kwargs: Any) -> tuple[Peer, Any, Any, None, None]:
        is_mapped = bool(_state.current().device_maps.get(self.on))
        return (
            self.module_rref._owner,
            _forward,
            (self.module_rref, self.device, is_mapped, args, kwargs),
            None,
            None,
        )


def _parse(remote_device: str) -> tuple[Peer, str]:
    worker, _, device = str(remote_device).partition("/")
    rank = worker.removeprefix("rank:")
    peer = _state.current().group.peer(int(rank) if rank != worker and rank.isdigit() else worker)
    return peer, str(torch.device(device or "cpu"))


@service
def _make(module_cls: Any, args: Any, kwargs: Any, device: str) -> RRef[Any]:
    module = module_cls(*args, **kwargs)
    if not isinstance(module, torch.nn.Module):
        raise InvalidArgument(f"module_cls must make a torch.nn.Module, and made a {type(module).__name__}")
    return RRef(module.to(device))


def _module_behind(rref: RRef[Any]) -> torch.nn.Module:
    module = rref.local_value()
    if not isinstance(module, torch.nn.Module):
        raise InvalidArgument(f"the RRef has a {type(module).__name__}, and no torch.nn.Module")
    return module


@service
def _forward(rref: RRef[Any], device: str, is_mapped: bool, args: Any, kwargs: Any) -> Any:
    """Without a device map, tensors travel on the CPU."""
    module = _module_behind(rref)
    _state.current().policy.find_method(module, "forward")
    if device == "cpu" or is_mapped:
        return module(*args, **kwargs)
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), (args, kwargs))
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, module(*args, **kwargs))


@service
def _parameters_of(rref: RRef[Any], recurse: bool) -> list[RRef[Any]]:
    return [RRef(parameter) for parameter in _module_behind(rref).parameters(recurse)]


@service
def _set_training(rref: RRef[Any], mode: bool) -> None:
    _module_behind(rref).train(mode)
