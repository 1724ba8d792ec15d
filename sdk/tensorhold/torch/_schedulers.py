"""Lets a trainer that restarts go on from its scheduler's state alone."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from torch.optim import lr_scheduler

from ._neighbours import innermost
from ._state import StateOnOwners

Load = Callable[[Any, dict[str, Any]], None]


def watch_loads() -> None:
    """Torch takes the rates from the optimizer's state, which such a trainer must not load."""
    for kind in vars(lr_scheduler).values():
        if (
            isinstance(kind, type)
            and issubclass(kind, lr_scheduler.LRScheduler)
            and "load_state_dict" in vars(kind)
        ):
            kind.load_state_dict = _with_rates(vars(kind)["load_state_dict"])  # type: ignore[attr-defined]


def _with_rates(load: Load) -> Load:
    @functools.wraps(load)
    def loading(self: Any, state_dict: dict[str, Any]) -> None:
        load(self, state_dict)
        optimizer = innermost(self.optimizer)
        if isinstance(optimizer, StateOnOwners) and not optimizer._has_loaded:
            _set_rates(self, optimizer)

    return loading


def _set_rates(scheduler: Any, optimizer: StateOnOwners) -> None:
    for group, rate in zip(optimizer.param_groups, getattr(scheduler, "_last_lr", ()), strict=False):
        group["lr"] = float(rate)
    if getattr(scheduler, "cycle_momentum", False):
        with warnings.catch_warnings(action="ignore"):  # that it is called outside a step
            scheduler.get_lr()  # sets the groups' momentum
