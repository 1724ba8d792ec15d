"""A model's buffers, which each trainer changes by itself and the set only keeps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from .._errors import NotFound
from .._parameters import ParameterSet
from ._baseline import Baseline
from ._names import Slot
from ._packed import as_tensor, pack, unpack


def reshaped_buffers(stored: ParameterSet) -> dict[str, torch.Tensor]:
    """A set's keys keep their shapes, so buffers that have taken another are in a publication beside it."""
    try:
        with stored.client.latest(_publication(stored)) as snapshot:
            facts, buffers = unpack(as_tensor(snapshot.pull()), f"the publication {snapshot.name!r}")
    except NotFound:
        return {}
    return buffers if facts["generation"] == stored._generation else {}


def _publication(stored: ParameterSet) -> str:
    return f"{stored.name}.buffers"


class Buffers:
    """They are found by their slots, since to() and many modules replace a buffer rather than change it."""

    def __init__(self) -> None:
        self.slots: dict[str, Slot] = {}
        self.loaded: set[str] = set()  # written before there was a baseline
        self._baselines: dict[str, Baseline] = {}
        self._shapes: dict[str, Any] = {}  # in the set
        self._published: set[str] = set()

    def follow(self, stored: ParameterSet, slots: dict[str, Slot]) -> None:
        """Of `slots`, takes on the set's keys and the buffers that have no value yet."""
        keys, first = set(stored.keys()), not self.slots
        if first and slots:
            self._shapes = {key: each.shape for key, each in _pulled(stored, keys & set(slots)).items()}
            self._published = set(reshaped_buffers(stored))
        keys |= self._published | set(self.slots)
        self.slots = {key: slot for key, slot in slots.items() if key in keys or slot.get() is None}
        for key, tensor in self.tensors().items():
            if key not in self._baselines and (first or key in self._shapes):
                self._baselines[key] = Baseline(tensor)

    def tensors(self) -> dict[str, torch.Tensor]:
        return {key: tensor for key, slot in self.slots.items() if (tensor := slot.get()) is not None}

    def written(self) -> dict[str, torch.Tensor]:
        return {
            key: tensor
            for key, tensor in self.tensors().items()
            if key in self.loaded or key not in self._baselines or self._baselines[key].differs(tensor)
        }

    def send(self, stored: ParameterSet) -> None:
        if not (written := self.written()):
            return
        reshaped = {key: each for key, each in self.tensors().items() if each.shape != self._shapes.get(key)}
        if fitting := {key: each for key, each in written.items() if key not in reshaped}:
            stored.assign(fitting)
        if len(fitting) < len(written) or set(reshaped) != self._published:
            packed = pack({"generation": stored._generation}, reshaped)
            stored.client.publish(_publication(stored), packed.as_subclass(torch.Tensor))
            self._published = set(reshaped)
        self.agree(written)

    def pull(self, stored: ParameterSet, keys: Iterable[str] | None = None) -> None:
        wanted = set(self.slots if keys is None else keys)
        if not wanted:
            return
        reshaped = reshaped_buffers(stored)
        self._published = set(reshaped)
        for key, value in (_pulled(stored, wanted & set(self._shapes)) | reshaped).items():
            if key in wanted:
                self.slots[key].fill(value)
        self.agree({key: each for key, each in self.tensors().items() if key in wanted})

    def undo_overflow(self, stored: ParameterSet) -> None:
        """After a refused batch: a module whose statistics it has spoiled gets back its earlier ones."""
        spoiled = {
            id(self.slots[key].holder) for key, each in self.written().items() if not each.isfinite().all()
        }
        self.pull(stored, [key for key, slot in self.slots.items() if id(slot.holder) in spoiled])

    def agree(self, tensors: dict[str, torch.Tensor]) -> None:
        self.loaded -= tensors.keys()
        for key, tensor in tensors.items():
            if key in self._baselines:
                self._baselines[key].take(tensor)
            else:
                self._baselines[key] = Baseline(tensor)


def _pulled(stored: ParameterSet, keys: set[str]) -> dict[str, torch.Tensor]:
    return {key: as_tensor(value) for key, value in stored.pull(keys=sorted(keys)).items()} if keys else {}
