"""What `load_state_dict` has written to a model that had no set yet."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ._names import plain
from ._table_module import table_modules

_LOADED = WeakIdKeyDictionary()  # for a module, the names of its own tensors that were loaded


def watch_loads() -> None:
    """Loaded weights look like a joiner's random ones, and torch has no hook for the loads of all modules."""
    load = torch.nn.Module._load_from_state_dict

    @functools.wraps(load)
    def noting(self: torch.nn.Module, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        load(self, state_dict, prefix, *args, **kwargs)
        if names := {name for name in (*self._parameters, *self._buffers) if prefix + name in state_dict}:
            _LOADED.setdefault(self, set()).update(names)

    torch.nn.Module._load_from_state_dict = noting


def take_loaded(model: torch.nn.Module, keys: Collection[str]) -> set[str]:
    """Those of `keys` that were loaded since the last such call."""
    wanted, loaded = set(keys), set()
    for path, module in model.named_modules():
        for name in list(names := _LOADED.get(module, ())):
            if (key := plain(f"{path}.{name}").lstrip(".")) in wanted:
                names.remove(name)
                loaded.add(key)
    return loaded


def loaded_with_tables(model: torch.nn.Module, keys: list[str]) -> set[str]:
    """The keys that a load_state_dict has written together with a table, before the set was opened."""
    loaded: set[str] = set()
    for name, module in table_modules(model).items():
        if module.last_load is None:
            continue
        path, prefix = plain(f"{name}.").lstrip("."), plain(module.last_load[0])
        missing = set(map(plain, module.last_load[1]))
        if path.endswith(prefix):  # the load was of the model, or of a part of it
            part = path.removesuffix(prefix)
            loaded |= {key for key in keys if key.startswith(part) and key[len(part) :] not in missing}
        elif prefix.endswith(path):
            loaded |= {key for key in keys if prefix.removesuffix(path) + key not in missing}
    return loaded
