"""Making the parameter set behind a model's dense weights."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from .._client import Client
from .._errors import Conflict, InvalidArgument
from .._parameters import ParameterSet
from ._buffers import reshaped_buffers
from ._mirror import mirror_of
from ._names import dense_state


def parameter_set(
    client: Client, name: str, model: torch.nn.Module, *, frozen: Iterable[str] = (), **options: Any
) -> ParameterSet:
    """`client.parameters(name, dense_state(model), ...)`, with the buffers frozen.

    What the program writes to the model's weights from here on takes effect. A mirror's copy has no
    Optimizer to fill the model, so it does that at once.
    """
    state, frozen = dense_state(model), list(frozen)
    if not state:
        raise InvalidArgument(
            "the model has no dense weights, so it needs no set: use Optimizer(model) alone"
        )
    for key, tensor in state.items():
        if torch.nn.parameter.is_lazy(tensor):
            raise InvalidArgument(f"{key!r} has no shape yet: run one batch through the model first")
        if tensor.is_meta:
            raise InvalidArgument(f"{key!r} is on the meta device: call to_empty() and initialise it first")
    buffers = {key for key, tensor in state.items() if not isinstance(tensor, torch.nn.Parameter)}

    def create(init: dict[str, Any]) -> ParameterSet:
        return client.parameters(name, init, frozen=[*frozen, *(buffers & init.keys())], **options)

    try:
        stored = create(state)
    except Conflict:
        first = _as_first_shaped(client, name, state)
        if first is None:
            raise
        stored = create(first)
    if stored.is_mirror:
        stored.pull(out=state)
    mirror_of(model, stored).is_whole = True
    return stored


def _as_first_shaped(client: Client, name: str, state: dict[str, Any]) -> dict[str, Any] | None:
    """`state` as it was before its buffers took their shapes, if any did."""
    stored = client.parameters(name)
    if not (reshaped := reshaped_buffers(stored).keys()):
        return None
    kept = [key for key in stored.keys() if key in reshaped]  # noqa: SIM118
    others = {key: tensor for key, tensor in state.items() if key not in reshaped}
    return others | (stored.pull(keys=kept) if kept else {})
