"""A model's tensors by name. The names are the same with and without DDP and torch.compile."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ._rows import Rows

_COMPILED = "_orig_mod"  # where torch.compile keeps the module that it wraps


def dense_parameters(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    """`model.parameters()` without those that stand for tables: what a local optimizer can step."""
    return [parameter for parameter in model.parameters() if not isinstance(parameter, Rows)]


def dense_state(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The model's own parameters and persistent buffers by name, with tied ones under their first."""
    first: dict[int, tuple[str, torch.Tensor]] = {}
    saved = {plain(name) for name in unwrapped(model).state_dict(keep_vars=True)}
    buffers = {name: slot.get() for name, slot in slots_of(model).items()}
    for name, tensor in (parameters_of(model) | buffers).items():
        if name in saved and not isinstance(tensor, Rows | None):
            first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    inner = getattr(model, _COMPILED, model)
    return unwrapped(inner.module) if isinstance(inner, torch.nn.parallel.DistributedDataParallel) else inner


def plain(name: str) -> str:
    """The name as in a process that has compiled no part of the model."""
    return name.replace(f"{_COMPILED}.", "")


def parameters_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {plain(name): each for name, each in unwrapped(model).named_parameters(remove_duplicate=False)}


class Slot(NamedTuple):
    """Where a module keeps a buffer."""

    holder: dict[str, Any]
    name: str

    def get(self) -> Any:
        return self.holder.get(self.name)

    def fill(self, value: torch.Tensor) -> None:
        tensor = self.get()
        if tensor is not None and tensor.shape == value.shape:
            tensor.detach().copy_(value)
        else:
            self.holder[self.name] = value.clone() if tensor is None else value.to(tensor, copy=True)


def slots_of(model: torch.nn.Module) -> dict[str, Slot]:
    slots = {}
    for prefix, module in unwrapped(model).named_modules(remove_duplicate=False):
        for name, buffer in module._buffers.items():
            if buffer is not None or name not in module._non_persistent_buffers_set:
                slots[plain(f"{prefix}.{name}").lstrip(".")] = Slot(module._buffers, name)
    return slots
