"""Tensors of one message that overlap in memory, such as tied weights. They arrive overlapping, as in torch.

Each travels by itself, and the receiver then lays them over each other again.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch

# For each run of memory: its length, and the tensors in it by their place in the message, offset and strides.
Aliases = list[tuple[int, list[tuple[int, int, tuple[int, ...]]]]]


def find_aliases(tensors: Sequence[torch.Tensor]) -> Aliases:
    by_storage: dict[tuple[int, torch.dtype], list[tuple[int, int, int]]] = defaultdict(list)
    for place, tensor in enumerate(tensors):
        if _is_plain_view(tensor):
            first = int(tensor.storage_offset())
            reach = sum(
                (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
            )
            by_storage[tensor.untyped_storage().data_ptr(), tensor.dtype].append(
                (first, first + reach + 1, place)
            )

    runs: list[list[tuple[int, int, int]]] = []
    for spans in by_storage.values():
        reached = -1
        for span in sorted(spans):
            if span[0] >= reached:
                runs.append([])
            runs[-1].append(span)
            reached = max(reached, span[1])
    return [
        (
            max(end for _, end, _ in run) - run[0][0],
            [(place, first - run[0][0], tensors[place].stride()) for first, _, place in run],
        )
        for run in runs
        if len(run) > 1
    ]


def restore_aliases(tensors: Sequence[torch.Tensor], aliases: Aliases) -> None:
    for length, members in aliases:
        arrived = [tensors[place] for place, _, _ in members]
        if any(tensor.device != arrived[0].device for tensor in arrived):
            continue
        memory = arrived[0].new_empty(length)
        for tensor, (_, offset, strides) in zip(arrived, members, strict=True):
            tensor.data = memory.as_strided(tensor.shape, strides, offset).copy_(tensor.detach())


def _is_plain_view(tensor: torch.Tensor) -> bool:
    """An expanded one cannot be written to, and a conjugate has other numbers than its memory."""
    if tensor.layout is not torch.strided or tensor.numel() == 0 or tensor.is_conj() or tensor.is_neg():
        return False
    return all(stride or size == 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
