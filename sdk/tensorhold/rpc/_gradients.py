"""Leads the gradients of a backward pass into its context, and past the leaves' `.grad`."""

import sys
import threading
from collections import Counter
from functools import partial
from typing import Any
from weakref import WeakSet

import torch
from torch.nn.parallel import DistributedDataParallel

from ._contexts import Context

_replicas: WeakSet[DistributedDataParallel] = WeakSet()


def _note_replica(parent: torch.nn.Module, *_: object) -> None:
    if isinstance(parent, DistributedDataParallel):
        _replicas.add(parent)


torch.nn.modules.module.register_module_module_registration_hook(_note_replica)


class _Active(threading.local):
    collector: "Collector | None" = None


_active = _Active()


class Collector:
    """For one worker's share of one pass. Passes of other contexts may use the same leaves meanwhile.

    DistributedDataParallel averages what it finds in `.grad`. So the gradients of its parameters do go
    there, and are taken out afterwards.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._leaves: dict[int, torch.Tensor] = {}
        self._taken: dict[int, torch.Tensor] = {}
        self._replicated: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}  # with the earlier `.grad`
        self._outer: Collector | None = None

    def watch(self, accumulator: Any) -> None:
        leaf = accumulator.variable
        self._leaves[id(leaf)] = leaf
        if Collector not in accumulator.metadata:
            accumulator.metadata[Collector] = accumulator.register_prehook(partial(_divert, id(leaf)))

    def __enter__(self) -> list[torch.Tensor]:
        self._outer, _active.collector = _active.collector, self
        for replica in list(_replicas):
            parameters = list(replica.parameters())
            if any(id(parameter) in self._leaves for parameter in parameters):
                for parameter in parameters:
                    self._replicated[id(parameter)] = parameter, parameter.grad
                    parameter.grad = self._context.gradients.get(parameter)
        return [leaf for leaf in self._leaves.values() if leaf.requires_grad]

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _active.collector = self._outer
        gradients = self._context.gradients
        with self._context.lock:
            for parameter, earlier in self._replicated.values():
                if parameter.grad is not None and kind is None:
                    gradients[parameter] = parameter.grad
                parameter.grad = earlier
            if kind is None:
                self._add_to(gradients)
        self._leaves, self._taken, self._replicated = {}, {}, {}

    def take(self, key: int, grad: torch.Tensor | None) -> bool:
        if key in self._replicated or key not in self._leaves:
            return False
        if grad is not None:
            self._taken[key] = grad
        return True

    def _add_to(self, gradients: dict[torch.Tensor, torch.Tensor]) -> None:
        """A gradient that is held elsewhere too is copied, since optimizers may change it in place."""
        alone = _holders({0: torch.empty(0)}, 0)
        addresses = Counter(_address(grad) for grad in self._taken.values())
        for key in self._taken:
            is_shared = _holders(self._taken, key) > alone
            leaf, grad = self._leaves[key], self._taken[key]
            if leaf in gradients:
                gradients[leaf] = (
                    grad + gradients[leaf] if gradients[leaf].is_sparse else gradients[leaf] + grad
                )
            elif is_shared or addresses[_address(grad)] > 1 or not _is_laid_out_like(leaf, grad):
                gradients[leaf] = (
                    grad.clone() if grad.layout != torch.strided else torch.empty_like(leaf).copy_(grad)
                )
            else:
                gradients[leaf] = grad


def _divert(key: int, grads: tuple[torch.Tensor | None]) -> tuple[None] | None:
    collector = _active.collector
    return (None,) if collector is not None and collector.take(key, grads[0]) else None


def _holders(tensors: dict[int, torch.Tensor], key: int) -> int:
    return sys.getrefcount(tensors[key]) + int(tensors[key]._use_count())


def _address(grad: torch.Tensor) -> int:
    dense = grad if grad.layout == torch.strided else grad._values() if grad.is_sparse else grad.values()
    return int(dense.data_ptr())


def _is_laid_out_like(leaf: torch.Tensor, grad: torch.Tensor) -> bool:
    if grad.is_sparse:
        return bool(grad._values().is_contiguous() and grad._indices().is_contiguous())
    return bool(grad.layout == leaf.layout == torch.strided and grad.stride() == leaf.stride())
