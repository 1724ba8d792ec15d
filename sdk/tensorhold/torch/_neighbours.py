"""Keeping the stand-ins away from DistributedDataParallel and from torch's own optimizers."""

from __future__ import annotations

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ._rows import Rows
from ._state import StateOnOwners
from ._table_module import table_modules


def _hide_from_ddp(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    """Each rank pushes its own rows, so DDP must neither broadcast nor wait for them."""
    if name == "module" and isinstance(parent, torch.nn.parallel.DistributedDataParallel):
        for path in table_modules(child):
            # DDP spells the name of the root's own parameter in both ways.
            parent.parameters_to_ignore |= {f"{path}.weight", f"{path}.weight".lstrip(".")}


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
    register_module_module_registration_hook(_hide_from_ddp)
    register_optimizer_step_pre_hook(_withdraw_rows)
