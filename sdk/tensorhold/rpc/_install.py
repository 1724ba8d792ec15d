"""Puts this package behind torch's own names."""

import importlib
import os
from pathlib import Path
from typing import Any

from . import _calls, _collectives, _futures, _lifecycle, _options, _state, autograd, functions
from ._agent import Agent
from ._optimizer import DistributedOptimizer
from ._remote_module import RemoteModule
from ._rref import RRef

INSTALLED = "TENSORHOLD_RPC_INSTALLED"  # tells child processes

_CALLS = {
    "rpc_sync": _calls.rpc_sync,
    "rpc_async": _calls.rpc_async,
    "remote": _calls.remote,
    "shutdown": _lifecycle.shutdown,
    "get_worker_info": _calls.get_worker_info,
    "get_rpc_timeout": _calls.get_rpc_timeout,
    "RRef": RRef,
    "PyRRef": RRef,
    "WorkerInfo": _options.WorkerInfo,
    "TensorPipeAgent": Agent,
    "_get_current_rpc_agent": _state.current,
    "_is_current_rpc_agent_set": lambda: _state.agent is not None,
    "_set_rpc_timeout": _calls.set_rpc_timeout,
}
_AUTOGRAD = (
    "context",
    "backward",
    "get_gradients",
    "_get_debug_info",
    "_retrieve_context",
    "_current_context",
)

_NAMES: dict[str, dict[str, Any]] = {
    "torch.distributed.rpc": {
        **_CALLS,
        "init_rpc": _lifecycle.init_rpc,
        "TensorPipeRpcBackendOptions": _options.TensorPipeRpcBackendOptions,
        "_get_debug_info": _calls.get_debug_info,
        "_rref_context_get_debug_info": lambda: _state.current().get_debug_info(),
    },
    "torch.distributed.rpc.api": {
        **_CALLS,
        "_all_gather": _collectives.all_gather,
        "_barrier": _collectives.barrier,
        "_wait_all_workers": lambda timeout=0: _collectives.barrier(None, timeout),
        "_wait_all": _calls.waiting_for_all,
        "_thread_local_var": _calls.thread_state,
    },
    "torch.distributed.rpc.options": {"TensorPipeRpcBackendOptions": _options.TensorPipeRpcBackendOptions},
    "torch.distributed.rpc.functions": {"async_execution": functions.async_execution},
    "torch.distributed.autograd": {name: getattr(autograd, name) for name in _AUTOGRAD},
    "torch.distributed.optim": {"DistributedOptimizer": DistributedOptimizer},
    "torch.distributed.optim.optimizer": {"DistributedOptimizer": DistributedOptimizer},
    "torch.distributed.nn": {"RemoteModule": RemoteModule},
    "torch.distributed.nn.api.remote_module": {"RemoteModule": RemoteModule},
    "torch.futures": {
        "wait_all": _futures.wait_all
    },  # torch's would not notice a failure before all have ended
    # These recognise an RRef, in a module's output and in an annotation.
    "torch.nn.parallel.distributed": {"RRef": RRef},
    "torch._jit_internal": {"RRef": RRef},
    "torch.jit.annotations": {"RRef": RRef},
}


def install() -> None:
    """Makes the names of torch.distributed.rpc and its companions resolve to this package's.

    Call it before the program imports names from those modules. It also holds in Python processes that this
    one starts, from their first import of torch.
    """
    modules = {name: importlib.import_module(name) for name in _NAMES}
    for name, replacements in _NAMES.items():
        vars(modules[name]).update(replacements)

    os.environ[INSTALLED] = "1"
    startup, paths = (
        str(Path(__file__).with_name("startup")),
        os.environ.get("PYTHONPATH", "").split(os.pathsep),
    )
    if startup not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, *paths]))
