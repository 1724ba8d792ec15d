"""Fitting the stand-ins to DistributedDataParallel and to torch's own optimizers."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._errors import InvalidArgument
from ._calls import eager
from ._mirror import all_mirrors
from ._names import dense_parameters
from ._replicas import Replicas
from ._rows import Rows
from ._state import StateOnOwners
from ._table_module import table_modules

_REPLICAS: WeakKeyDictionary[torch.nn.Module, Replicas] = WeakKeyDictionary()


def _meet_ddp(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    """DDP must neither broadcast the stand-ins nor wait for them: see Note [Rows under DDP]."""
    if name == "module" and isinstance(parent, torch.nn.parallel.DistributedDataParallel):
        for path in table_modules(child):
            # DDP spells the name of the root's own parameter in both ways.
            parent.parameters_to_ignore |= {f"{path}.weight", f"{path}.weight".lstrip(".")}
        parent.register_forward_pre_hook(_before_ddp)
        parent.register_forward_hook(_after_ddp, always_call=True)


@eager
def _before_ddp(ddp: Any, _: Any) -> None:
    ranks = torch.distributed.get_world_size(ddp.process_group)
    if ranks == 1 or not torch.is_grad_enabled():
        return
    for mirror in all_mirrors():
        if any(each in mirror.keys_of for each in ddp._module_parameters):
            mirror.ranks = ranks
    ignored = getattr(ddp.module, "_ddp_params_and_buffers_to_ignore", ())
    weights = {f"{path}.weight".lstrip("."): each.weight for path, each in table_modules(ddp.module).items()}
    tables = [rows for name, rows in weights.items() if rows.requires_grad and name not in ignored]
    if not tables:
        return
    if ddp._join_config.enable:
        raise InvalidArgument(
            "a rank that has run out of inputs cannot average the tables' gradients: give all ranks as many "
            "batches, or wrap only the dense part in DistributedDataParallel"
        )
    if ddp not in _REPLICAS:
        _REPLICAS[ddp] = Replicas(ddp, dense_parameters(ddp))
    _REPLICAS[ddp].before_forward(list(dict.fromkeys(tables)))


@eager
def _after_ddp(ddp: Any, _: Any, output: Any) -> None:
    if ddp in _REPLICAS:
        _REPLICAS[ddp].after_forward(output)


def _withdraw_rows(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Lets a local optimizer be given all of `model.parameters()`, though it cannot step a table.

    The substitutes never get a gradient, and keep the numbering of the optimizer's `state_dict()`.
    """
    if isinstance(innermost(optimizer), StateOnOwners):
        return
    for group in optimizer.param_groups:
        for index, parameter in enumerate(group["params"]):
            if type(parameter) is not Rows:
                continue
            if parameter.has_optimizer:
                parameter.gradients.ends_with_step = True
                group["params"][index] = substitute = parameter.new_empty(parameter.shape)
                if parameter in optimizer.state:
                    optimizer.state[substitute] = optimizer.state.pop(parameter)
            elif parameter.gradients:
                raise parameter.no_local_step(type(optimizer).__name__)


def innermost(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """What Lightning's and Accelerate's wrappers wrap."""
    inner = getattr(optimizer, "optimizer", None)
    return innermost(inner) if isinstance(inner, torch.optim.Optimizer) else optimizer


def install() -> None:
    register_module_module_registration_hook(_meet_ddp)
    register_optimizer_step_pre_hook(_withdraw_rows)
