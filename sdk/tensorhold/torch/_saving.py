"""A model's whole state in a folder, streamed, and a copy of it for serving."""

from __future__ import annotations

import copy
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import torch

from .._errors import Conflict, InvalidArgument, NotFound
from .._parameters import ParameterSet
from .._table import Table
from ._copy import UNLIMITED
from ._mirror import Mirror, mirrors_in
from ._moments import Page, pages_of
from ._names import parameters_of, plain, unwrapped
from ._neighbours import innermost
from ._optimizer import Optimizer
from ._packed import pack, unpack
from ._rows import Rows
from ._table_module import TableModule, table_modules

Optimizers: TypeAlias = "torch.optim.Optimizer | Iterable[torch.optim.Optimizer] | None"

_INDEX = "model.pt"  # written last, and names the folder with the pages
_PAGES = re.compile(r"pages-[0-9a-f]{16}")


def to_local(model: torch.nn.Module) -> torch.nn.Module:
    """A copy that gives the same outputs, for ids that were never stored too, and needs no cluster.

    Each table's rows become a plain parameter, so the copy can be saved, traced and exported.
    """
    local = copy.deepcopy(unwrapped(model), {UNLIMITED: True})  # type: ignore[dict-item]
    for module in local.modules():
        if isinstance(module, TableModule) and module._copy is not None:
            module._copy.origin = None
    return local


def save(model: torch.nn.Module, optimizer: Optimizers, folder: str | os.PathLike[str]) -> None:
    """Writes the model's tables, dense weights and optimizer state, a few MiB at a time.

    An earlier save in the folder stays whole until this one is. It is exact if no other trainer steps.

    Args:
        optimizer: One, a list of several, ours or torch's, or None.
    """
    parts, root = _Parts(model, optimizer), Path(folder).expanduser()
    for mirror in parts.mirrors.values():
        mirror.require_undisputed()
        mirror.send()
    for each in parts.optimizers:
        if isinstance(each, Optimizer):
            each._settle()
    pages = root / f"pages-{secrets.token_hex(8)}"
    pages.mkdir(parents=True)
    try:
        counts = {}
        for number, (place, handle) in enumerate(parts.objects.items()):
            for count, page in enumerate(pages_of(handle)):
                _write(pages / f"{number}-{count}.pt", pack({}, page))
                counts[place] = count + 1
        states = [
            each._groups_only() if isinstance(each, Optimizer) else each.state_dict()
            for each in parts.optimizers
        ]
        padded = {name: module.weight.stores_padding for name, module in parts.modules.items()}
        index = {
            "pages": pages.name,
            "counts": counts,
            "local": parts.local(),
            "optimizers": states,
            "padded": padded,
        }
        _write(pages / _INDEX, index)
        _sync(pages)
        (pages / _INDEX).replace(root / _INDEX)
    except BaseException:
        shutil.rmtree(pages, ignore_errors=True)
        raise
    _sync(root)
    for other in root.iterdir():
        if other != pages and _PAGES.fullmatch(other.name):
            shutil.rmtree(other)


def load(model: torch.nn.Module, optimizer: Optimizers, folder: str | os.PathLike[str]) -> None:
    """Returns the model's tables, dense weights and optimizer state to what `save` wrote.

    All is checked before anything changes. No other object is touched, and the cluster may have any size.
    """
    parts, root = _Parts(model, optimizer), Path(folder).expanduser()
    if not (root / _INDEX).is_file():
        raise NotFound(f"{root} has no {_INDEX}: give load() a folder that pst.save() has written")
    index = _read(root / _INDEX)
    numbers = {place: number for number, place in enumerate(index["counts"])}

    def pages(place: str) -> Iterator[Page]:
        for count in range(index["counts"][place]):
            path = root / index["pages"] / f"{numbers[place]}-{count}.pt"
            yield unpack(_read(path), str(path))[1]

    parts.check(index)
    for place, handle in parts.objects.items():
        head, *_ = (page if "record" in page else None for page in pages(place))
        with suppress(
            InvalidArgument
        ):  # the head alone is no whole state, but one of another layout conflicts
            handle.load([head or {}])

    for place, handle in parts.objects.items():
        handle.load(pages(place))
    for mirror in parts.mirrors.values():
        mirror.pull()
    parts.model.load_state_dict(
        {parts.names[key]: value for key, value in index["local"].items()}, strict=False
    )
    for name, module in parts.modules.items():
        module.weight.stores_padding = index["padded"][name]
    for each, state in zip(parts.optimizers, index["optimizers"], strict=False):
        if isinstance(each, Optimizer):
            each._load_groups(state["param_groups"])
            each._own_all()
        else:
            each.load_state_dict(state)


class _Parts:
    """Where a model's state is. Objects go by their place in the model, so their names may differ."""

    def __init__(self, model: torch.nn.Module, optimizer: Optimizers) -> None:
        if not isinstance(model, torch.nn.Module):
            raise InvalidArgument(f"the first argument is the model, not a {type(model).__name__}")
        given = [optimizer] if isinstance(optimizer, torch.optim.Optimizer) else list(optimizer or ())
        if not all(isinstance(each, torch.optim.Optimizer) for each in given):
            raise InvalidArgument("the second argument is an optimizer, a list of them, or None")
        self.model, self.optimizers = unwrapped(model), [innermost(each) for each in given]
        self.modules = {plain(name): module for name, module in table_modules(self.model).items()}
        self.mirrors: dict[str, Mirror] = dict(mirrors_in(self.model))
        tables = {module.table: f"the table of {name!r}" for name, module in reversed(self.modules.items())}
        self.objects: dict[str, ParameterSet | Table] = {place: table for table, place in tables.items()}
        self.objects |= {place: mirror.stored for place, mirror in self.mirrors.items()}
        self.names = {plain(name): name for name in self.model.state_dict(keep_vars=True)}

    def local(self) -> dict[str, Any]:
        """What is not on the owners, and the buffers, of which each trainer has its own."""
        served = {id(each) for mirror in self.mirrors.values() for each in mirror.parameters.values()}
        copies = {id(each.weight): each for each in self.model.modules() if isinstance(each, TableModule)}
        local = {}
        for name, value in self.model.state_dict(keep_vars=True).items():
            if not isinstance(value, Rows) and id(value) not in served:
                kept = copies[id(value)].captured() if id(value) in copies else value
                local[plain(name)] = kept.detach() if isinstance(kept, torch.Tensor) else kept
        return local

    def check(self, index: dict[str, Any]) -> None:
        local = self.local()
        if different := {*index["counts"], *index["local"]} ^ {*self.objects, *local}:
            raise Conflict(
                f"only one of the folder and the model has {', '.join(sorted(different))}: "
                "build the model, its set and its optimizer as they were at the save"
            )
        for name in local.keys() & parameters_of(self.model).keys():
            if local[name].is_floating_point() and local[name].shape != index["local"][name].shape:
                raise Conflict(f"{name} has another shape in the folder: build the model as it was")
        if self.optimizers and len(self.optimizers) != len(index["optimizers"]):
            raise Conflict(
                f"the folder has {len(index['optimizers'])} optimizers: give load() as many, or None"
            )
        for each, state in zip(self.optimizers, index["optimizers"], strict=False):
            Optimizer._check_groups(each, state["param_groups"])


def _write(path: Path, value: Any) -> None:
    with path.open("wb") as file:
        torch.save(value, file)
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # torch raises many kinds for a damaged file
        raise InvalidArgument(f"{path} is missing or damaged, so nothing was loaded: {error}") from error


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
