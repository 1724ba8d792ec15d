"""What Embedding and EmbeddingBag have in common: the weight, and how it is moved, saved and loaded."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch

from .._errors import Conflict, InvalidArgument, NotFound
from .._table import Table
from ._contents import Contents, Start, can_capture, too_large
from ._copy import Copy
from ._gradients import anchor_of
from ._lookup import LookupModule
from ._packed import pack, unpack
from ._rows import Rows

# The dtype of a table's entry in a state_dict. Code that averages states would silently skip an integer one.
_ENTRY = torch.float16


class TableModule(LookupModule):
    """Its `weight` stands for a table. In a deep copy it is a plain parameter, which `_copy` explains."""

    _version = 2  # the state_dict of version 1 had no entry for the table
    mode: str | None = None
    include_last_offset = False
    last_load: tuple[str, list[str]] | None = None  # the prefix and the missing keys of a load_state_dict

    def __init__(
        self,
        table: Table,
        padding_idx: int | None,
        max_norm: float | None,
        norm_type: float,
        scale_grad_by_freq: bool,
        device: Any,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        if not isinstance(table, Table):
            raise InvalidArgument(f"{type(self).__name__} takes a table from client.table(), not {table!r}")
        if scale_grad_by_freq:
            raise InvalidArgument(
                "a table has no scale_grad_by_freq: scale the gradient of the module's output"
            )
        if max_norm is not None and not max_norm > 0:
            raise InvalidArgument(f"max_norm must be above 0, not {max_norm!r}")
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, max_norm, norm_type
        self._copy: Copy | None = None
        self.weight = Rows(
            torch.empty(0, device=device, dtype=dtype), table.optimizer is not None, table=table
        )
        self._built_on_meta: bool = self.weight.is_meta

    @property
    def table(self) -> Table:
        """The table that it looks up, or that a deep copy was made from."""
        table: Table | None = self.weight.table if self._copy is None else self._copy.origin
        if table is None:
            raise _NoTable("this module is a local copy, which has no table")
        return table

    @property
    def rows(self) -> Any:
        """Another name for `weight`."""
        return self.weight

    @property
    def embedding_dim(self) -> int:
        return int(self.weight.shape[1])

    def reset_parameters(self) -> None:
        """A table that other trainers may share is never emptied in passing."""
        if self._built_on_meta or (self._copy is None and len(self.table) == 0):
            return
        raise Conflict("reset_parameters() would erase a table's rows: drop the table and create it again")

    def extra_repr(self) -> str:
        source = repr(self.table.name) if self._copy is None else f"a copy of {len(self.weight)} rows"
        options = {"padding_idx": self.padding_idx, "max_norm": self.max_norm, "mode": self.mode}
        given = (f"{name}={value!r}" for name, value in options.items() if value is not None)
        return ", ".join([source, str(self.embedding_dim), *given])

    def _members(self) -> Sequence[TableModule]:
        return [self]

    def _rows_here(self, ids: torch.Tensor) -> torch.Tensor:
        """The rows of a module that asks no owner: a copy, or one on the meta device."""
        if self._copy is None:
            return self._anchor.new_empty((ids.numel(), self._anchor.shape[1]))
        return self._copy.look_up(
            self.weight, ids.reshape(-1), self.padding_idx, (self.max_norm, self.norm_type)
        )

    # --- The weight's device and dtype ---

    def register_parameter(self, name: str, param: Any) -> None:
        if name == "weight":
            if not isinstance(param, Rows) and not hasattr(param, "table_copy"):
                raise InvalidArgument(
                    "the weight of this module stands for a table, and cannot be replaced by a tensor: store "
                    "rows with weight.data.copy_(matrix), or tie a layer with layer.weight = module.weight"
                )
            self._copy = getattr(param, "table_copy", None)
        super().register_parameter(name, param)
        self._follow_weight()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_anchor"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._copy, self.last_load = getattr(self.weight, "table_copy", self._copy), None
        self._follow_weight()

    def _follow_weight(self) -> None:
        self._is_served = self._copy is None and not self.weight.is_meta
        if self._copy is not None:
            self._copy.index_by_id(self.weight)
            self.__dict__.pop("_anchor", None)
            return
        if self.padding_idx is not None:
            self.weight.padding = self.padding_idx
        self._anchor = anchor_of(self.weight)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        if self._copy is None:
            with self._weight_set_aside():
                super()._apply(fn, recurse)
            self._move_rows(fn(self.weight.new_empty(self.weight.shape)))
        else:
            super()._apply(fn, recurse)
            self._copy.ids = self._copy.ids.to(self.weight.device)
        self._follow_weight()
        return self

    @contextmanager
    def _weight_set_aside(self) -> Iterator[None]:
        """So that torch's own code handles only what a subclass has added."""
        weight, self._parameters["weight"] = self.weight, None
        try:
            yield
        finally:
            self._parameters["weight"] = weight

    def _move_rows(self, like: torch.Tensor) -> None:
        rows = self.weight
        with torch._C.DisableTorchFunctionSubclass():
            if torch._has_compatible_shallow_copy_type(rows, like):
                rows.data = like
            else:  # to or from the meta device, where torch replaces every parameter
                self.weight = Rows(like, rows.requires_grad, table=rows.table)
                self.weight.stores_padding = rows.stores_padding

    # --- state_dict ---

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:
            destination[prefix + "weight"] = self.captured()

    def captured(self) -> torch.Tensor:
        """The entry in a state_dict."""
        if self._copy is not None:
            contents = self._copy.contents(self.weight)
        elif can_capture(self.table):
            contents = Contents.of(self.table)
        else:
            warnings.warn(
                f"{too_large(self.table)}, so state_dict() holds only a stamp of it: use pst.save()",
                stacklevel=1,
            )
            return pack({"stamp": self.table.stamp(), "table": self.table.name}, {}, _ENTRY)
        facts = {"start": contents.start.text(), "padding": self._holder().stores_padding}
        return pack(facts, {"ids": contents.ids, "rows": contents.rows}, _ENTRY)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        *more: Any,
    ) -> None:
        key, weight = prefix + "weight", self.weight
        entry = state_dict.get(key)
        with self._weight_set_aside():
            others = {name: value for name, value in state_dict.items() if name != key}
            super()._load_from_state_dict(others, prefix, local_metadata, strict, missing_keys, *more)
        if entry is None:
            if strict and local_metadata.get("version") != 1:
                missing_keys.append(key)
            return
        if entry is not weight:
            self._restore(entry, key)
        self.last_load, weight.was_loaded = (prefix, missing_keys), True
        if self._copy is None and weight.is_meta and local_metadata.get("assign_to_params_buffers"):
            self._move_rows(weight.new_empty(weight.shape, device=entry.device))

    def _restore(self, entry: Any, key: str) -> None:
        if isinstance(entry, Rows):
            contents, padding = entry.contents("copy it with pst.save()"), entry.stores_padding
        elif copy := getattr(entry, "table_copy", None):
            contents, padding = copy.contents(entry), copy.stores_padding
        elif isinstance(entry, torch.Tensor) and entry.ndim == 1:
            facts, tensors = unpack(entry, f"the entry {key!r}")
            if "stamp" in facts:
                return self._require_stamp(facts["stamp"], facts["table"])
            contents, padding = Contents(Start.parse(facts["start"]), **tensors), facts["padding"]
        else:
            start = Start.of(self.table) if self._copy is None else Start.parse(self._copy.start)
            contents, padding = Contents.of_matrix(start, entry), True
        if self._copy is None:
            contents.write(self.table)
        else:
            self._copy.write(self.weight, contents)
        self._holder().stores_padding = padding
        return None

    def _require_stamp(self, stamp: str, name: str) -> None:
        if self._copy is not None or self.table.stamp() != stamp:
            raise Conflict(
                f"the state_dict has only a stamp of the table {name!r}, which was too large for it, and "
                "this module's rows differ: save and restore such a model with pst.save() and pst.load()"
            )

    def _holder(self) -> Any:
        return self.weight if self._copy is None else self._copy


class _NoTable(NotFound, AttributeError):
    """Tools that list a module's attributes expect an AttributeError."""


def table_modules(model: torch.nn.Module) -> dict[str, TableModule]:
    """The modules that look up a table, by name."""
    named = model.named_modules(remove_duplicate=False)
    return {name: each for name, each in named if isinstance(each, TableModule) and each._copy is None}


def tie_rows(model: torch.nn.Module) -> list[Rows]:
    """Ties the modules that use one table, as weights are tied, so that they have one summed gradient."""
    tied: dict[Table, Rows] = {}
    for module in table_modules(model).values():
        own, shared = module.weight, tied.setdefault(module.table, module.weight)
        if own is shared:
            continue
        if any(getattr(own, each) != getattr(shared, each) for each in ("device", "dtype", "requires_grad")):
            raise InvalidArgument(
                f"the modules that use the table {own.table.name!r} share one gradient, "
                "so they must agree in device, dtype and requires_grad"
            )
        for piece in own.gradients.due():
            shared.gradients.add(*piece)
        own.gradients.discard()
        shared.stores_padding |= own.stores_padding
        module.weight = shared
    return list(tied.values())
