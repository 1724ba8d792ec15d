"""The gradients of a table's rows, from the backward pass to the step."""

from __future__ import annotations

from typing import Any, TypeAlias

import torch

from .._errors import InvalidArgument
from ._by_id import Gradient, Piece

Rows: TypeAlias = torch.Tensor  # the subclass in _rows.py, which stands for a table among the parameters

_MAX_PIECES = 32  # so that a long accumulation takes memory for its distinct ids only


class RowGradients:
    """Keeps what backward passes gave as it came. A push folds repeated ids anyway, so they are folded here
    only if the program looks at the gradient.
    """

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._shown: int | None = None  # the version of the one folded piece, if the program has that
        self._pushed = False
        self._cleared_by_program = False
        # A local optimizer that has let go of the table cannot clear it, though the program may think so.
        self.ends_with_step = False
        self.lost_graph = False  # whether backward(create_graph=True) gave the last piece

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, ids: torch.Tensor, gradients: torch.Tensor) -> None:
        self._pieces = [*self.due(), (ids, gradients)]
        self._shown, self._pushed, self.lost_graph = None, False, False
        if len(self._pieces) > _MAX_PIECES:
            self._pieces = [_folded(self._pieces, gradients)]

    def due(self) -> list[Piece]:
        """What a step would push now."""
        # zero_grad(set_to_none=False) tells nobody. If its zeros were pushed, Adam would move the rows.
        if self._shown is not None:
            gradients = self._pieces[0][1]
            if (self._pushed or gradients._version != self._shown) and not gradients.any():
                self.clear()
        ended = self._pushed and self.ends_with_step and not self._cleared_by_program
        return [] if ended else self._pieces

    def mark_pushed(self) -> None:
        self._pushed = True

    def clear(self) -> None:
        self._pieces, self._shown, self._pushed, self._cleared_by_program = [], None, False, True

    def discard(self) -> None:
        self._pieces, self._shown = [], None

    def show(self, rows: Rows) -> torch.Tensor | None:
        """`rows.grad`. After a step that is mostly asked for only to be cleared, so the folding waits."""
        if not self._pieces:
            return None
        like = self._pieces[0][1] if self._pushed and self._shown is None else self._fold(rows)
        return Gradient.of(_Shown(self), like)

    def replace(self, rows: Rows, gradients: torch.Tensor) -> None:
        if gradients.numel() == 0:  # as zeros_like(rows) is
            self.clear()
        elif isinstance(gradients, Gradient) and gradients.shape[1:] == rows.shape[1:]:
            self._set(gradients.source.read())
        elif self._pieces and gradients.shape == self._fold(rows).shape:
            self._set((self._pieces[0][0], gradients.detach()))
        else:
            raise InvalidArgument(
                f"the gradient of the table {rows.table.name!r} has a row for each id that the backward pass "
                "reached, and can only be replaced by one of that shape: table.push() takes other ids"
            )

    def _set(self, folded: Piece) -> None:
        self._pieces, self._pushed = [folded], False
        self._shown = folded[1]._version if folded[1].any() else -1

    def _fold(self, like: torch.Tensor) -> torch.Tensor:
        gradients = self._pieces[0][1]
        if self._shown is None or (gradients.dtype, gradients.device) != (like.dtype, like.device):
            self._pieces[:] = [_folded(self._pieces, like)]  # in place, for the _Shown that have this list
            self._shown = self._pieces[0][1]._version
        return self._pieces[0][1]


def _folded(pieces: list[Piece], like: torch.Tensor) -> Piece:
    with torch.inference_mode(False):
        ids, places = torch.cat([ids.to(like.device) for ids, _ in pieces]).unique(return_inverse=True)
        wide = torch.promote_types(like.dtype, torch.float32)
        parts = torch.cat([gradients.to(like.device, wide) for _, gradients in pieces])
        return ids, parts.new_zeros((len(ids), parts.shape[1])).index_add_(0, places, parts).to(like.dtype)


class _Shown:
    """The source of a `weight.grad`. Writes reach the step until the gradient is replaced or cleared."""

    def __init__(self, holder: RowGradients) -> None:
        self._holder, self._pieces = holder, holder._pieces
        self._folded = holder._shown is not None

    def read(self) -> Piece:
        if self._holder.lost_graph and torch.is_grad_enabled():
            raise InvalidArgument(
                "a table's gradient keeps no graph from create_graph=True: read it under torch.no_grad(), or "
                "differentiate torch.autograd.grad(loss, output) for the module's output"
            )
        if not self._folded:
            like = self._pieces[0][1]
            if self._holder._pieces is self._pieces:
                self._holder._fold(like)
            else:
                self._pieces = [_folded(self._pieces, like)]
            self._folded = True
        return self._pieces[0]

    def write(self, piece: Piece) -> None:
        self._pieces[:] = [piece]
        if self._holder._pieces is self._pieces:
            self._holder._shown = piece[1]._version


class Collect(torch.autograd.Function):
    """Makes pulled values depend on their tables' stand-ins, and hands each its share of the gradient.

    `sizes` cuts `values` and `ids` into a run for each of `tables`. Unless the gradient is `private`, the
    program may have it too, and change it.
    """

    @staticmethod
    def forward(
        ctx: Any, values: torch.Tensor, ids: torch.Tensor, sizes: list[int], private: bool, *tables: Rows
    ) -> torch.Tensor:
        ctx.parts = ids, sizes, private, tables
        return values.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, ...]:
        ids, sizes, private, tables = ctx.parts
        has_graph, gradient = gradient.requires_grad, gradient.detach()
        if gradient.is_sparse:  # from pooling, which takes each value once and in order
            gradient = gradient._values()
        elif not private:
            gradient = gradient.clone()
        nodes = ctx.next_functions[-len(tables) :]
        shares = zip(
            tables, nodes, sizes, ids.split_with_sizes(sizes), gradient.split_with_sizes(sizes), strict=True
        )
        with torch._C.DisableTorchFunctionSubclass():
            for rows, (node, _), size, own_ids, own in shares:
                if size and rows.requires_grad and _is_wanted(node, rows):
                    rows.gradients.add(own_ids, own)
                    rows.gradients.lost_graph = has_graph
        return (None,) * (4 + len(tables))


class _Anchor(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Rows) -> torch.Tensor:
        return rows.new_zeros((1, rows.shape[1]))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> None:
        return None


def anchor_of(rows: Rows) -> torch.Tensor:
    """What a compiled graph has of a table. A backward pass runs its grad_fn if it is to reach the table."""
    with (
        torch._C.DisableTorchFunctionSubclass(),
        torch.inference_mode(rows.is_inference()),
        torch.enable_grad(),
    ):
        trains = rows.requires_grad
        anchor = _Anchor.apply(rows.requires_grad_())  # since the table may be thawed later
        rows.requires_grad_(trains)
    return anchor


def _is_wanted(node: Any, rows: Rows) -> bool:
    """False if backward(inputs=) or torch.autograd.grad() leaves this table out."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        raise no_autograd_grad(rows) from None


def no_autograd_grad(rows: Rows) -> InvalidArgument:
    return InvalidArgument(
        f"torch.autograd.grad() cannot give the gradient of the table {rows.table.name!r}: ask it for "
        "dense_parameters(model) or for the module's output, or call backward() and read weight.grad"
    )
