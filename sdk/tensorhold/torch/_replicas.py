"""Tables inside DistributedDataParallel, whose ranks take one step together."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

from .._errors import Error, InvalidArgument
from .._table import Table
from ._gradients import RowGradients

# Note [Rows under DDP]
# DDP's reducer cannot carry a table's gradient, whose shape differs from rank to rank. So the ranks exchange
# their rows at the end of the backward pass, and each then has the mean, as for any parameter. Clipping and
# a GradScaler therefore agree on all ranks. The table is shared, so only the first rank pushes.


class Rows(Protocol):
    """What the ranks need of a table's weight."""

    table: Table
    gradients: RowGradients
    device: torch.device
    replicas: Replicas | None


class Replicas:
    """The ranks of one DDP module, and the tables in it. All ranks make the same calls, in the same order."""

    def __init__(self, ddp: Any, dense: list[torch.nn.Parameter]) -> None:
        self._ddp, self._group = weakref.ref(ddp), ddp.process_group
        self._tables: list[Rows] = []
        self._averaged = True
        self._in_forward = self._stepped = False
        self._output_is_hooked = False
        self._queued_in = -1  # the backward pass at whose end the average is taken
        for parameter in dense:
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(self._after_dense_gradient)

    def before_forward(self, tables: list[Rows]) -> None:
        self._tables, self._averaged, self._in_forward = tables, False, True
        self._stepped = self._output_is_hooked = False
        for rows in tables:
            rows.replicas = self

    def after_forward(self, output: Any) -> None:
        if not self._in_forward:
            return
        self._in_forward = False
        if self._stepped:  # Lightning's manual optimization takes whole steps inside the forward pass
            for rows in self._tables:
                rows.replicas = None
        elif outputs := [each for each in tree_leaves(output) if getattr(each, "grad_fn", None) is not None]:
            self._output_is_hooked = True
            if self._synchronises():
                torch.autograd.graph.register_multi_grad_hook(outputs, self._average_at_end, mode="any")

    def _after_dense_gradient(self, parameter: torch.Tensor) -> None:
        """For a backward pass inside the forward pass, or from an output in which we find no tensor."""
        if not self._output_is_hooked and any(rows.replicas is self for rows in self._tables):
            self._averaged = False
            if self._synchronises():
                self._average_at_end(parameter)

    def _synchronises(self) -> bool:
        """False under no_sync(), where the gradients accumulate on each rank."""
        return getattr(self._ddp(), "require_backward_grad_sync", False)

    def _average_at_end(self, _: torch.Tensor) -> None:
        if (task := torch._C._current_graph_task_id()) != self._queued_in:
            self._queued_in = task
            torch.autograd.Variable._execution_engine.queue_callback(self._average)

    def _average(self) -> None:
        own = {
            (rows.table.name, hash(rows.table), place): [
                (ids.cpu(), each.cpu()) for ids, each in rows.gradients.due()
            ]
            for place, rows in enumerate(self._tables)
        }
        ranks = self._gather(own)
        if any(each.keys() != own.keys() for each in ranks):
            raise InvalidArgument("the ranks of DDP have different tables: open the same ones on each")
        for key, rows in zip(own, self._tables, strict=True):
            rows.gradients.discard()
            for ids, gradients in (piece for each in ranks for piece in each[key]):
                rows.gradients.add(ids.to(rows.device), gradients.to(rows.device) / len(ranks))
        self._averaged = True

    def prepare_step(self, rows: Rows) -> None:
        """The table takes one step for all ranks, so the ranks average now if no backward pass has."""
        if not self._averaged:
            self._average()
        self._stepped = True
        if not self._in_forward:
            rows.replicas = None

    def on_first(self, push: Callable[[], None]) -> None:
        """Has the first rank push once all are ready. All return after that, or raise its error."""
        self._gather(None)
        error: BaseException | None = None
        try:
            if dist.get_rank(self._group) == 0:
                push()
        except BaseException as raised:
            error = raised
        told = error if isinstance(error, Error | None) else Error(repr(error), outcome="unknown")
        first = self._gather(told)[0]
        if error or first:
            raise error or first

    def _gather(self, own: Any) -> list[Any]:
        ranks: list[Any] = [None] * dist.get_world_size(self._group)
        dist.all_gather_object(ranks, own, self._group)
        return ranks
