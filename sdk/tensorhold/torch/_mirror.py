"""A model's dense weights as a mirror of a set: steps come in, and the program's own writes go out."""

from __future__ import annotations

import copy
import warnings
import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

from .._errors import Closed, Conflict, InvalidArgument, NotFound, RollbackWarning, RolledBack, Stale
from .._parameters import ParameterSet, Standing, StepSettings
from ._baseline import Baseline
from ._buffers import Buffers
from ._loads import loaded_with_tables, take_loaded
from ._names import parameters_of, plain, slots_of, unwrapped
from ._packed import as_tensor, checksum
from ._rows import Rows

# A mirror lasts as long as its model, so that a later optimizer knows what was written meanwhile.
_MIRRORS: weakref.WeakKeyDictionary[torch.nn.Module, dict[int, Mirror]] = weakref.WeakKeyDictionary()


def mirror_of(model: torch.nn.Module, stored: ParameterSet) -> Mirror:
    model = unwrapped(model)
    if (mirror := _MIRRORS.get(model, {}).get(stored._generation)) is None:
        mirror = Mirror(model, stored)
        _MIRRORS.setdefault(model, {})[stored._generation] = mirror
    else:
        mirror.stored = stored
        mirror.follow()
    return mirror


def all_mirrors() -> list[Mirror]:
    return [mirror for mirrors in list(_MIRRORS.values()) for mirror in mirrors.values()]


def mirrors_in(model: torch.nn.Module) -> Iterator[tuple[str, Mirror]]:
    """Those of the model and of its parts, each with words for its place. For a key, the newest counts."""
    for name, module in model.named_modules():
        seen: set[str] = set()
        for mirror in reversed(_MIRRORS.get(module, {}).values()):
            if seen.isdisjoint(keys := mirror.stored.keys()):
                seen.update(keys)
                yield f"the set with {plain(f'{name}.{min(keys)}').lstrip('.')!r}", mirror


def model_behind(stored: ParameterSet, parameters: Iterable[torch.Tensor]) -> torch.nn.Module:
    """The model that has one of these parameters, and that the set was made for."""
    given = set(map(id, parameters))
    for model, mirrors in list(_MIRRORS.items()):
        if stored._generation in mirrors and not given.isdisjoint(map(id, model.parameters())):
            return model
    raise InvalidArgument(
        f"the set {stored.name!r} is not known to be of these parameters' model: make it with "
        "parameter_set(client, name, model), or give Optimizer the model itself"
    )


# Note [Resume or join]
# A program loads weights, and then opens a set that has other values. It may be resuming, and then the set
# must take the loaded weights. Or it may be one of many trainers that load the same pretrained weights, and
# then it must not undo the others' steps. Such keys are *disputed*: the model keeps the loaded values, and
# no step is taken until the program says which it means.


class Mirror:
    """Keeps a model's tensors in step with the keys of a set that have their names."""

    def __init__(self, model: torch.nn.Module, stored: ParameterSet) -> None:
        self.stored = stored
        self.trainable = set(stored.trainable_keys())
        self.parameters: dict[str, torch.Tensor] = {}
        self.keepers: dict[str, object] = {}  # see Note [Whose moments]
        self.buffers = Buffers()
        self.ranks = 1  # of the DDP module that has run its parameters
        self.is_whole = False  # whether the set was made for all of the model's dense weights
        self._model = weakref.ref(model)
        self._baselines: dict[str, Baseline] = {}
        self._loaded: set[str] = set()  # to be assigned whole
        self._displaced: dict[str, torch.Tensor] = {}
        self._disputed: set[str] = set()  # see Note [Resume or join]
        self._reader: ParameterSet | None = None
        self._joined = False
        self._seen = stored.standing()  # the set's, when the model last took its weights or gave its own
        self._has_written = False
        self.follow()
        loaded = take_loaded(model, self._tensors())
        if not stored.created:
            self._disputed = loaded
            self._count_as_written(loaded_with_tables(model, stored.keys()))

    def follow(self) -> None:
        """Finds the keys in the model again. One that has moved, as under pruning, keeps its parameter."""
        model = self._model()
        parameters, slots = self.parameters | parameters_of(model), slots_of(model)
        keys = self.stored.keys()
        for key in keys:
            if key not in parameters and key not in slots:
                raise InvalidArgument(
                    f"the parameter set {self.stored.name!r} has the key {key!r}, but the model has no "
                    "parameter or buffer of that name; parameter_set() makes a set that fits"
                )
        self.parameters = {
            key: parameters[key] for key in keys if not isinstance(parameters.get(key), Rows | None)
        }
        self.keys_of: dict[torch.Tensor, list[str]] = {}
        for key, parameter in self.parameters.items():
            self.keys_of.setdefault(parameter, []).append(key)
            if key not in self._baselines:
                self._baselines[key] = Baseline(parameter)
        self.buffers.follow(self.stored, slots)

    def join(self) -> None:
        """For a new optimizer: sends what the program has written, and pulls the rest."""
        model: Any = self._model()
        if self._joined or self.stored.created:
            self.send()
            if not self._disputed:
                self.pull()
        else:
            self._join_existing(take_loaded(model, self._tensors()))
        if _send_load not in model._load_state_dict_post_hooks.values():
            model.register_load_state_dict_post_hook(_send_load)
        self._joined = True

    def _join_existing(self, loaded: set[str]) -> None:
        # The baselines are not the set's values yet, so an element that equals its baseline may be a write.
        touched = [key for key, each in self.parameters.items() if self._baselines[key].touched(each)]
        self._count_as_written([*loaded, *touched, *self.written()])
        if self._loaded or self.buffers.loaded:  # a joiner's trial batch must not replace trained statistics
            self.send()
        before = {key: each.detach().to("cpu", copy=True) for key, each in self._tensors().items()}
        contested = self._disputed
        self.pull()
        self._displaced, now = before, self._tensors()
        self._disputed = {key for key in contested if checksum(before[key]) != checksum(now[key])}
        self._put_back(self._disputed)

    def _put_back(self, keys: Collection[str]) -> None:
        """Gives the model the values that the first pull replaced. They do not count as written."""
        for key in keys:
            if key in self.parameters:
                self.parameters[key].detach().copy_(self._displaced[key])
                self._baselines[key].take(self.parameters[key])
            else:
                self.buffers.slots[key].fill(self._displaced[key])
                self.buffers.agree({key: self.buffers.slots[key].get()})

    def require_undisputed(self) -> None:
        if self._disputed:
            raise Conflict(
                f"load_state_dict() gave {min(self._disputed)!r} other values than it has in the set "
                f"{self.stored.name!r}, which existed: after making the optimizer, call its flush() to store "
                "the loaded weights, or its pull() to go on from those of the set"
            )

    def require_same_history(self) -> None:
        """After a restore, the model's weights and their gradients are from a future that was given up."""
        seen, now = self._seen, self.stored.standing()
        if now.rolled_back == seen.rolled_back and now.version >= seen.version:
            return
        news = (
            f"the set {self.stored.name!r} has gone back since the model pulled version {seen.version}, and "
            f"is at version {now.version}: after a restore, call the optimizer's pull() before the forward "
            "pass"
        )
        if self.stored.client._settings.warns:
            self._seen = now
            warnings.warn(news, RollbackWarning, stacklevel=2)
        else:
            self.pull()
            raise RolledBack(f"{news}. Nothing was pushed, and the model has the set's weights now")

    def goes_with(self, checksums: dict[str, int]) -> bool:
        """Whether the program has brought weights of its own, or the set has those of these checksums."""
        if self._disputed or self._has_written:
            return True
        return checksums == self.checksums() or self._has_displaced(checksums)

    def _has_displaced(self, checksums: dict[str, int]) -> bool:
        return bool(self._displaced) and checksums == _checksums_of(self._displaced)

    def flush(self) -> None:
        self._count_as_written(self._disputed)
        self.send()

    def written(self) -> dict[str, torch.Tensor]:
        return {
            key: parameter
            for key, parameter in self.parameters.items()
            if key in self._loaded or self._baselines[key].differs(parameter)
        }

    def send(self) -> None:
        self.assign(self.written())
        self.buffers.send(self.stored)

    def assign(self, written: dict[str, torch.Tensor]) -> None:
        """Stores the elements that were written, so that other trainers' steps on the rest stay."""
        if not written:
            return
        masks = {
            key: self._baselines[key].written(each)
            for key, each in written.items()
            if key not in self._loaded
        }
        partly = {key: mask for key, mask in masks.items() if mask is not None and not mask.all()}
        values = dict(written)
        if partly:
            for key, current in self._other_handle().pull(keys=list(partly)).items():
                values[key] = torch.where(partly[key], written[key].detach().cpu(), as_tensor(current))
        self.stored.assign(values)
        self._agree(written)
        self._has_written = True

    def _other_handle(self) -> ParameterSet:
        """A pull through `stored` would let a stale gradient count in a Sync round."""
        if self._reader is None or self._reader.client is not self.stored.client:
            self._reader = copy.copy(self.stored)
        return self._reader

    def pull(self) -> None:
        self._disputed = set()
        before = self.stored.standing()
        self._fill(self.parameters, self.stored.pull)
        self._seen = before._replace(version=self.stored.version)
        self.buffers.pull(self.stored)

    def step(self, gradients: dict[str, torch.Tensor], settings: StepSettings, keys: Collection[str]) -> bool:
        """Pushes, pulls `keys`, and stores the buffers. False if the push was stale."""
        self._displaced = {}
        fresh, out = True, {key: self.parameters[key] for key in keys}
        try:
            self._fill(out, lambda into: self.stored.push_pull(gradients, into, settings=settings))
        except Stale:
            fresh = False
            self._fill(out, self.stored.pull)
        self.buffers.send(self.stored)
        return fresh

    def checksums(self) -> dict[str, int]:
        return _checksums_of(self._tensors())

    def resume(self, checksums: dict[str, int]) -> None:
        """For a load of the optimizer's state: the weights that were put in the model before it win.

        They are the disputed ones, or all if they are those that the state was saved with.
        """
        if self._has_displaced(checksums):
            self._put_back(self._displaced)
            self._count_as_written(self._displaced)
            self._displaced = {}
            self.send()
        elif self._disputed:
            self.flush()

    def send_load(self, model: torch.nn.Module) -> None:
        if not self._joined:
            return
        with suppress(Closed, NotFound):  # the model has outlived its set, and is a plain one again
            self.follow()
            self._displaced = {}
            loaded = take_loaded(model, self._tensors())
            if loaded >= self.parameters.keys():
                self._seen = self.stored.standing()
            self._count_as_written(loaded)
            self._count_as_written(
                key for key, each in self.parameters.items() if self._baselines[key].touched(each)
            )
            self.send()

    def _tensors(self) -> dict[str, torch.Tensor]:
        return self.parameters | self.buffers.tensors()

    def _count_as_written(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            (self._loaded if key in self.parameters else self.buffers.loaded).add(key)
            self._disputed.discard(key)

    def _fill(self, parameters: dict[str, torch.Tensor], pull: Any) -> None:
        try:
            pull({key: each for key, each in parameters.items() if self.keys_of[each][0] == key})
            self._seen = self._seen._replace(version=self.stored.version)
        finally:  # what a failed pull has left is no write
            self._agree(parameters)

    def _agree(self, parameters: dict[str, torch.Tensor]) -> None:
        self._loaded -= parameters.keys()
        for key, parameter in parameters.items():
            self._baselines[key].take(parameter)

    def __reduce__(self) -> tuple[Any, ...]:
        written = [*self.written(), *self.buffers.written()]
        return _revived, (self._model(), self.stored, written, self._disputed, self._seen)


def _checksums_of(tensors: dict[str, torch.Tensor]) -> dict[str, int]:
    return {key: checksum(tensor) for key, tensor in tensors.items()}


def _revived(
    model: torch.nn.Module, stored: ParameterSet, written: list[str], disputed: set[str], seen: Standing
) -> Mirror:
    mirror = mirror_of(model, stored)
    mirror._count_as_written(written)
    mirror._joined, mirror._disputed, mirror._seen = True, disputed, seen
    return mirror


def _send_load(model: torch.nn.Module, _: object) -> None:
    """As the tables do, the set takes a loaded state at once: there may be no further step."""
    for mirror in _MIRRORS.get(model, {}).values():
        mirror.send_load(model)
