"""The arguments of a forward pass, checked and brought into one form."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .._errors import InvalidArgument


class Input(NamedTuple):
    """What one module is called with."""

    module: torch.nn.Module  # a TableModule
    ids: torch.Tensor  # int64
    offsets: torch.Tensor | None = None  # where each bag starts, if the ids are flat
    weights: torch.Tensor | None = None


def no_graph() -> InvalidArgument:
    return InvalidArgument(
        "a table's rows are on its owners, so a traced or exported graph cannot hold them, and torch.func "
        "cannot transform them: use pst.to_local(model) with torch.jit.trace or torch.export"
    )


def to_ids(given: Any) -> torch.Tensor:
    if type(given) is torch.Tensor and given.dtype == torch.int64 and not given.is_nested:
        return given
    if isinstance(given, torch.fx.Proxy):
        raise no_graph()
    ids = given if isinstance(given, torch.Tensor) else torch.as_tensor(given)
    if ids.is_nested:
        raise InvalidArgument("ids cannot be a nested tensor: give its values(), and its offsets() to a bag")
    if ids.numel() > 0 and (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool):
        raise InvalidArgument(f"ids must be integers, not {ids.dtype}")
    return ids.to(torch.int64)


def bag_input(module: torch.nn.Module, given: Any, offsets: Any = None, weights: Any = None) -> Input:
    """The arguments of torch.nn.EmbeddingBag."""
    ids = to_ids(given)
    if ids.ndim != (2 if offsets is None else 1):
        raise InvalidArgument(
            "a bag takes ids of 2 dimensions, or flat ids with offsets; these have the shape "
            f"{tuple(ids.shape)} and {'no ' * (offsets is None)}offsets"
        )
    if weights is not None:
        if module.mode != "sum":
            raise InvalidArgument(f"per_sample_weights need mode='sum', not {module.mode!r}")
        if weights.shape != ids.shape:
            raise InvalidArgument(
                f"per_sample_weights must have the ids' shape {tuple(ids.shape)}, not {tuple(weights.shape)}"
            )
    if offsets is not None:
        offsets = to_ids(offsets)
        if offsets.ndim != 1:
            raise InvalidArgument(f"offsets must be flat, not of shape {tuple(offsets.shape)}")
    return Input(module, ids, offsets, weights)


def is_keyed_jagged(given: Any) -> bool:
    return all(hasattr(given, method) for method in ("keys", "values", "lengths", "weights_or_none"))


def split_keyed_jagged(given: Any) -> dict[str, tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]]:
    """TorchRec's KeyedJaggedTensor as {key: (ids, offsets with the last, weights)}."""
    keys, ids, lengths, weights = list(given.keys()), given.values(), given.lengths(), given.weights_or_none()
    if not keys:
        return {}
    if lengths.numel() % len(keys) or getattr(given, "variable_stride_per_key", bool)():
        raise InvalidArgument(
            "a KeyedJaggedTensor must have as many lengths for each key: give {feature: (ids, offsets)}"
        )
    by_key = lengths.reshape(len(keys), lengths.numel() // len(keys))
    offsets = torch.nn.functional.pad(by_key.cumsum(1), (1, 0))
    sizes = offsets[:, -1].tolist()
    if sum(sizes) != len(ids):
        raise InvalidArgument(f"the KeyedJaggedTensor has {len(ids)} values, and lengths for {sum(sizes)}")
    shares = [None] * len(keys) if weights is None else weights.split(sizes)
    return dict(zip(keys, zip(ids.split(sizes), offsets.unbind(), shares, strict=True), strict=True))
