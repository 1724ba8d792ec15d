"""torch.distributed.rpc on Tensorhold: the same calls, without pickle, and safe against crashes.

import tensorhold.rpc as rpc

rpc.init_rpc("trainer", rank=1, world_size=2)
total = rpc.rpc_sync("server", torch.add, args=(torch.ones(2), 1))
rpc.shutdown()
"""

import os

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "tensorhold.rpc needs PyTorch, which is optional: pip install 'tensorhold[torch]'", name="torch"
    ) from None

from . import autograd, functions
from ._calls import (
    get_debug_info,
    get_rpc_timeout,
    get_server,
    get_worker_info,
    get_worker_infos,
    is_available,
    remote,
    rpc_async,
    rpc_sync,
    set_rpc_timeout,
)
from ._collectives import all_gather, barrier
from ._futures import wait_all
from ._install import INSTALLED, install
from ._lifecycle import init_rpc, shutdown
from ._optimizer import DistributedOptimizer
from ._options import BackendType, TensorPipeRpcBackendOptions, WorkerInfo
from ._remote_module import RemoteModule
from ._rref import RRef

__all__ = [
    "BackendType",
    "DistributedOptimizer",
    "RRef",
    "RemoteModule",
    "TensorPipeRpcBackendOptions",
    "WorkerInfo",
    "all_gather",
    "autograd",
    "barrier",
    "functions",
    "get_debug_info",
    "get_rpc_timeout",
    "get_server",
    "get_worker_info",
    "get_worker_infos",
    "init_rpc",
    "install",
    "is_available",
    "remote",
    "rpc_async",
    "rpc_sync",
    "set_rpc_timeout",
    "shutdown",
    "wait_all",
]

if os.environ.get(INSTALLED) == "1":
    install()
