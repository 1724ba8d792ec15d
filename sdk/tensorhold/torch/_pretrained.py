"""Making a table from a matrix, when several trainers may do so at once."""

from __future__ import annotations

import torch

from .._client import Client
from .._errors import Conflict, InvalidArgument
from .._initializers import Zeros
from .._optimizers import Optimizer as Rule
from .._table import Table
from ._contents import assign
from ._packed import as_tensor


def pretrained_table(client: Client, name: str, weight: torch.Tensor, optimizer: Rule | None) -> Table:
    if weight.ndim != 2 or not weight.is_floating_point():
        raise InvalidArgument(
            f"the weight must be a matrix of floats, not {weight.dtype} {tuple(weight.shape)}"
        )
    rows = weight.detach().to("cpu", torch.float32)
    table = client.table(name, rows.shape[1], init=Zeros(), optimizer=optimizer)

    # The creator may still be storing the rows, or may have died midway.
    missing = torch.ones(len(rows), dtype=torch.bool, device="cpu")
    differs, dtype = False, getattr(torch, table.dtype)
    for batch in table.scan():
        ids, stored = map(as_tensor, batch)
        own = (ids >= 0) & (ids < len(rows))
        missing[ids[own]] = False
        wanted = rows[ids[own]].to(dtype).float()
        differs = differs or not torch.allclose(stored[own], wanted, 0, 0, equal_nan=True)
    if differs and table.stamp().startswith("0-"):  # no step explains the difference
        raise Conflict(f"the table {name!r} exists with other rows: drop it, or choose another name")
    ids = missing.nonzero().flatten()
    assign(table, ids, rows if len(ids) == len(rows) else rows[ids])
    return table
