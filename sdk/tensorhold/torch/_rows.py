"""The parameter that stands for a table."""

from __future__ import annotations

from typing import Any, Self

import torch
from torch.utils._pytree import tree_map_only

from .._errors import InvalidArgument
from .._table import Table
from ._calls import calling_module, eager, name_of, written_by
from ._contents import Contents, Start, assign, can_capture, too_large
from ._copy import UNLIMITED, Copy, as_parameter
from ._gradients import Collect, RowGradients, no_autograd_grad
from ._inputs import to_ids
from ._readout import CONVERTING, Readout, Unnumbered, describes
from ._replicas import Replicas

# These ask for a weight's size first, and would skip an empty one, or fail without saying why.
_SIZING_WRITERS = ("torch.nn.init", "torch.nn.utils.parametrize", "torch.nn.utils.prune")


class Rows(torch.nn.Parameter):
    """Stands for a table among a model's parameters, and gives it a device, a dtype and `requires_grad`.

    Its shape is (0, dim), and it holds no values. An operation that reads it gets the stored rows, and one
    that writes to it reaches the table or is refused. Its `grad` is a Gradient.
    """

    table: Table
    gradients: RowGradients
    has_optimizer = False
    replicas: Replicas | None = None  # from a forward pass under DDP until the step
    keeper: object = None  # see Note [Whose moments]
    was_loaded = False  # by a load_state_dict
    stores_padding = False  # whether the padding's row was written, alone or in a matrix, and is then read
    padding: int | None = None  # the padding_idx of its modules
    why_not_out = "it stands for a table: pull into dense_state(model)"
    _base_rows: Rows | None = None  # of which this is a detached alias

    def __new__(cls, data: torch.Tensor, requires_grad: bool = True, *, table: Table, **_: Any) -> Self:
        """Takes its device and dtype from `data`. Accelerate's init_empty_weights passes all attributes."""
        empty = torch.empty((0, table.dim), device=data.device, dtype=data.dtype)
        rows: Self = super().__new__(cls, empty, requires_grad)
        rows.table, rows.gradients = table, RowGradients()
        return rows

    @property
    def grad(self) -> torch.Tensor | None:
        if calling_module() == "torch._subclasses.meta_utils":  # a fake tensor's gradient must have its shape
            return None
        return self.gradients.show(self)

    @grad.setter
    def grad(self, gradients: torch.Tensor | None) -> None:
        if gradients is None:
            self.gradients.clear()
        else:
            self.gradients.replace(self, gradients)

    @grad.deleter
    def grad(self) -> None:
        self.gradients.clear()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        caller = None if torch.compiler.is_dynamo_compiling() else calling_module()
        with torch._C.DisableTorchFunctionSubclass():
            if caller in _SIZING_WRITERS and name in ("get shape", "numel"):
                raise args[0]._no_write(caller)
            if describes(name) or (name == "type" and len(args) + len(kwargs) == 1):
                return func(*args, **kwargs)
            # In a state_dict the table's own module has the rows, and a layer that is tied to it has none.
            if caller == "torch.nn.modules.module" and name in ("detach", "copy_") and not args[-1].numel():
                return args[0].new_empty(args[0].shape)
        return _use_values(name, func, args, kwargs)

    def _handle(self, name: str, func: Any, others: Any, kwargs: Any) -> Any:
        """The operations that need no more than some of the rows."""
        first = others[0] if others else None
        if name in ("detach", "get data"):
            return self._alias(self)
        if name in CONVERTING:
            converted = func(self, *others, **kwargs)
            if converted is self:
                return self
            return (
                NotImplemented
                if converted.requires_grad and not converted.is_meta
                else self._alias(converted)
            )
        if name in ("copy_", "set data"):
            self.write(first)
            return self if name == "copy_" else None
        if (
            name in ("getitem", "setitem")
            and type(first) is int
            and first < 0
            and self._root().stores_padding
        ):
            raise InvalidArgument(
                f"the table {self.table.name!r} has no last row to count back from: give the row's own id, "
                f"or weight[[{first}]] if that is the id"
            )
        if name == "getitem" and _names_ids(first):
            rows = self._read(to_ids(first))
            return rows.as_subclass(Readout) if rows.ndim == 1 else rows
        if name == "setitem" and _names_ids(first):
            ids, rows = to_ids(first), torch.as_tensor(others[1]).detach().to(self.dtype)
            assign(
                self.table, ids.flatten(), rows.expand(*ids.shape, self.shape[1]).reshape(-1, self.shape[1])
            )
            if (root := self._root()).padding is not None and (ids == root.padding).any():
                root.stores_padding = True
            return None
        if name == "equal":
            return self._equals(first)
        if name.startswith("register_") or name == "retain_grad":
            raise InvalidArgument(
                f"the weight of the table {self.table.name!r} takes no hook: register it on the module's "
                "output, or change weight.grad before the step"
            )
        return NotImplemented

    def contents(self, use: str) -> Contents:
        if not can_capture(self.table):
            raise InvalidArgument(f"{too_large(self.table)}: {use}")
        return Contents.of(self.table)

    def write(self, source: Any) -> None:
        """Takes the rows of another table, or a matrix whose rows are those of the ids from 0."""
        if isinstance(source, Rows):
            if source.table != self.table:
                source.contents("copy it with pst.save() and pst.load()").write(self.table)
            elif (source.dtype, source.device) != (self.dtype, self.device):
                raise InvalidArgument("change a table's dtype or device with its module's to()")
            return
        if isinstance(source, Unnumbered) or (isinstance(source, torch.Tensor) and source.numel() == 0):
            raise self._no_write("copy_()")
        Contents.of_matrix(Start.of(self.table), source).write(self.table)
        self._root().stores_padding = True

    def _read_all(self) -> torch.Tensor:
        contents = self.contents("take a penalty over dense_parameters(model) and the modules' outputs")
        values = self._attached(contents.rows.to(self.device, self.dtype), contents.ids)
        return values.as_subclass(Readout if contents.is_numbered() else Unnumbered)

    def _read(self, ids: torch.Tensor) -> torch.Tensor:
        flat = ids.flatten().clone()
        values = self.table.pull(flat, self.new_empty((len(flat), self.shape[1])), create=False)
        if (root := self._root()).padding is not None and not root.stores_padding:
            values.masked_fill_((flat == root.padding).to(values.device).unsqueeze(1), 0)
        return self._attached(values, flat).view(*ids.shape, self.shape[1])

    def _attached(self, values: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        return Collect.apply(values, ids, [len(ids)], False, self) if self.requires_grad else values

    def _equals(self, other: torch.Tensor) -> bool:
        if isinstance(other, Rows):
            return self.table == other.table or (
                len(self.table) > 0 and self.table.stamp() == other.table.stamp()
            )
        if other.shape[1:] != self.shape[1:] or len(other) != len(self.table):
            return False
        return bool(torch.equal(self._read_all(), other))

    def _alias(self, like: torch.Tensor) -> Rows:
        alias = Rows(like, False, table=self.table)
        alias._base_rows = self._root()
        return alias

    def _root(self) -> Rows:
        return self if self._base_rows is None else self._base_rows

    def no_local_step(self, optimizer: str) -> InvalidArgument:
        return InvalidArgument(
            f"{optimizer} cannot step the table {self.table.name!r}: make a pst.Optimizer(model) "
            "and step it as well, or freeze the table with requires_grad_(False)"
        )

    def _no_write(self, use: str) -> InvalidArgument:
        return InvalidArgument(
            f"{use} cannot change every row of the table {self.table.name!r}, which has one for any id: "
            "loop over dense_parameters(model), give client.table() an init= and an optimizer=, or write "
            "some rows with weight[ids] = rows"
        )

    def _copy(self, contents: Contents) -> tuple[torch.Tensor, bool, Copy]:
        rows = contents.rows.to(self.device, self.dtype)
        return rows, self.requires_grad, Copy(contents, self.stores_padding, self.table)

    def __deepcopy__(self, memo: dict[Any, Any]) -> torch.Tensor:
        """A plain parameter with the stored rows. Modules on one table get the same, and so stay tied."""
        key = (self.table, self.requires_grad, self.device, self.dtype)
        if key not in memo:
            limited = UNLIMITED not in memo
            contents = (
                self.contents("copy the model with pst.to_local()") if limited else Contents.of(self.table)
            )
            memo[key] = as_parameter(*self._copy(contents))
        return memo[key]

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """A pickle shares the table, but a file from torch.save() must keep the rows of its time."""
        if calling_module() == "torch.serialization":
            return as_parameter, self._copy(self.contents("save the model with pst.save()"))
        state = {"stores_padding": self.stores_padding, "has_optimizer": self.has_optimizer}
        return _rebuilt, (self.table, self.requires_grad, self.device, self.dtype), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        return f"<Rows of {self.table.name!r}>"

    def __format__(self, spec: str) -> str:
        return repr(self)


@eager
def _use_values(name: str, func: Any, args: Any, kwargs: Any) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        if name == "equal" and not isinstance(args[0], Rows):
            args = args[::-1]
        if args and isinstance(args[0], Rows):
            result = args[0]._handle(name, func, args[1:], kwargs)
            if result is not NotImplemented:
                return result
        for each in written_by(name, args, kwargs):
            if isinstance(each, Rows):
                raise each._no_write(f"{name}()")
        if name == "grad":
            tree_map_only(Rows, _refuse_autograd_grad, args)
        args, kwargs = tree_map_only(Rows, Rows._read_all, (args, kwargs))
    return func(*args, **kwargs)


def _rebuilt(table: Table, requires_grad: bool, device: torch.device, dtype: torch.dtype) -> Rows:
    return Rows(torch.empty(0, device=device, dtype=dtype), requires_grad, table=table)


def _refuse_autograd_grad(rows: Rows) -> None:
    raise no_autograd_grad(rows)


def _names_ids(index: Any) -> bool:
    if isinstance(index, tuple | slice) or index is None or index is Ellipsis:
        return False
    return bool(torch.as_tensor(index).dtype != torch.bool)
