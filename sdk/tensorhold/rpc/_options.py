"""A worker's name and its options, as torch.distributed.rpc spells them."""

import enum
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch

from ._errors import InvalidArgument

DEFAULT_TIMEOUT = 60.0
UNSET_TIMEOUT = -1.0  # stands for the worker's default, as 0 does for no limit


class BackendType(enum.Enum):
    """Programs may name torch's transport. Tensorhold's own is used in any case."""

    TENSORPIPE = "TENSORPIPE"


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's name and rank."""

    name: str
    id: int

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[A-Za-z0-9_:-]{1,127}", self.name):
            raise InvalidArgument(
                f"a worker's name is 1 to 127 letters, digits, '-', '_' or ':', not {self.name!r}"
            )


class TensorPipeRpcBackendOptions:
    """The options of `init_rpc`.

    Attributes:
        num_worker_threads: The pool for served functions grows by itself, to this number or to 128.
        rpc_timeout: Seconds, for every call that gives none. 0 is no limit.
        init_method: Where the workers meet: "env://", "tcp://HOST:PORT" or "file://PATH".
        device_maps: By worker, on which of its devices this worker's tensors arrive. Results go back alike.
        devices: Accepted, and not needed.
    """

    def __init__(
        self,
        *,
        num_worker_threads: int = 16,
        rpc_timeout: float = DEFAULT_TIMEOUT,
        init_method: str = "env://",
        device_maps: Mapping[str, Mapping[Any, Any]] | None = None,
        devices: Iterable[Any] | None = None,
        _transports: object = None,
        _channels: object = None,
    ) -> None:
        if not isinstance(rpc_timeout, Real):
            raise TypeError(f"rpc_timeout is a number of seconds, not a {type(rpc_timeout).__name__}")
        self.num_worker_threads = num_worker_threads
        self.rpc_timeout = rpc_timeout
        self.init_method = init_method
        self.device_maps: dict[str, dict[torch.device, torch.device]] = {}
        for worker, device_map in (device_maps or {}).items():
            self.set_device_map(worker, device_map)
        self.set_devices(devices or ())

    def set_device_map(self, to: str, device_map: Mapping[Any, Any]) -> None:
        """Adds to the map for the worker `to`. No two devices may lead to the same one."""
        merged = dict(self.device_maps.get(to, {}))
        for here, there in device_map.items():
            if merged.setdefault(_device(here), _device(there)) != _device(there):
                raise InvalidArgument(f"the device map for {to} has {here} already, with another target")
        if len(set(merged.values())) < len(merged):
            raise InvalidArgument(f"the device map for {to} has a target twice, so results have no way back")
        self.device_maps[to] = merged

    def set_devices(self, devices: Iterable[Any]) -> None:
        self.devices = [_device(device) for device in devices]


def _device(given: Any) -> torch.device:
    device = torch.device("cuda", given) if isinstance(given, int) else torch.device(given)
    if device.type == "cuda" and device.index is None:
        raise InvalidArgument('a device map needs the number of each GPU, as in "cuda:0"')
    return device
