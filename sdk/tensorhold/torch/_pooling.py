"""From a row for each id to the modules' outputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np
import torch
from torch.nn import functional

from .._errors import InvalidArgument
from ._inputs import Input
from ._pull import Block


def pool_block(block: Block, inputs: Sequence[Input], values: torch.Tensor) -> Sequence[torch.Tensor]:
    """The bags of all the block's inputs, pooled by one kernel."""
    weighted = any(each.weights is not None for each in inputs)
    plain = block.kept is None and not weighted
    if plain and all(each.offsets is None and each.ids.shape[1] == 1 for each in inputs):
        return _cut(values, block.sizes)

    device = values.device
    starts = [_starts_of(each) for each in inputs]
    if not all(each.is_cpu for each in starts):  # or else they are joined first, and copied once
        starts = [each.to(device) for each in starts]
    counts = [each.shape[0] for each in starts]
    given = any(each.offsets is not None for each in inputs)
    offsets = _joined(starts, counts, block.given_sizes, check=given).to(device)
    weights = torch.cat([_weights_of(each, values) for each in inputs]) if weighted else None
    if block.kept is not None:
        kept = block.kept.to(device)
        offsets = functional.pad(kept.cumsum(0), (1, 0))[offsets]
        weights = None if weights is None else weights[kept]

    mode, indexes = block.modules[0].mode, torch.arange(len(values), device=device)
    if not (plain and values.is_cpu and torch.equal(offsets, indexes)):
        # A sparse gradient is a row for each index, which is what a push takes. A dense one needs a sort.
        values = functional.embedding_bag(
            indexes, values, offsets, mode=mode, sparse=mode != "max", per_sample_weights=weights
        )
    return _cut(values, counts)


def _cut(values: torch.Tensor, counts: list[int]) -> list[torch.Tensor]:
    """Unlike split(), this lets the program change an output in place."""
    return list(values.unsafe_split_with_sizes(counts))


def pool_one(given: Input, values: torch.Tensor) -> torch.Tensor:
    """The output for one input, from a row for each of its ids. It can be traced."""
    module, ids, offsets, weights = given
    rows = values.view(*ids.shape, values.shape[1])
    if module.mode is None and (module.padding_idx is None or module._copy is None):
        return rows  # a pull has filled in the padding
    padding = None if module.padding_idx is None else (ids == module.padding_idx).to(values.device)
    if module._copy is not None and module.mode is None and padding is not None:
        return torch.where(padding.unsqueeze(-1), rows.detach() if module._copy.stores_padding else 0.0, rows)
    indexes = torch.arange(values.shape[0], device=values.device).view(ids.shape)
    if padding is not None:
        indexes, values = (indexes + 1).masked_fill(padding, 0), functional.pad(values, (0, 0, 1, 0))
    return functional.embedding_bag(
        indexes,
        values,
        None if offsets is None else offsets.to(values.device),
        mode=module.mode,
        per_sample_weights=None if weights is None else weights.to(values),
        include_last_offset=module.include_last_offset,
        padding_idx=None if padding is None else 0,
    )


@lru_cache(maxsize=64)
def _even_starts(bags: int, size: int) -> torch.Tensor:
    return torch.arange(bags, device="cpu") * size


def _starts_of(given: Input) -> torch.Tensor:
    if given.offsets is None:
        return _even_starts(*given.ids.shape)
    if not given.module.include_last_offset:
        return given.offsets
    if given.offsets[-1:].tolist() != [len(given.ids)]:
        raise InvalidArgument(
            f"with include_last_offset, the last offset must be {len(given.ids)}, the ids' count"
        )
    return given.offsets[:-1]


def _joined(starts: list[torch.Tensor], counts: list[int], sizes: list[int], check: bool) -> torch.Tensor:
    """The offsets into the ids of all the inputs. Bad ones would reach into a neighbour's."""
    own = torch.cat(starts)
    *bases, total = accumulate(sizes, initial=0)
    offsets = own + torch.from_numpy(np.repeat(bases, counts)).to(own.device)
    if check:
        firsts = [first for first, count in zip(accumulate(counts, initial=0), counts, strict=False) if count]
        bagless = any(size and not count for size, count in zip(sizes, counts, strict=True))
        if bagless or own[firsts].any() | (offsets.diff(append=own.new_tensor([total])) < 0).any():
            raise InvalidArgument("offsets must start at 0, never fall, and not exceed the number of ids")
    return offsets


def _weights_of(given: Input, like: torch.Tensor) -> torch.Tensor:
    return like.new_ones(given.ids.numel()) if given.weights is None else given.weights.to(like).reshape(-1)
