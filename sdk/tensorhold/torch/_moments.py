"""An optimizer's state in torch's terms, read from and written to the pages of `dump` and `load`.

The pages are those of a checkpoint: see docs/formats.md.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from .. import _optimizers as rules
from .._errors import Conflict, InvalidArgument
from .._parameters import ParameterSet
from .._table import Table
from ._contents import Start, can_capture, joined, places_in
from ._packed import as_tensor, bytes_of, pack, unpack

State = dict[str, Any]  # of one parameter; empty before its first step
Page = dict[str, torch.Tensor]


def pages_of(handle: ParameterSet | Table) -> Iterator[Page]:
    return ({name: as_tensor(array) for name, array in page.items()} for page in handle.dump())


def _names(rule: Any, momentum: bool) -> dict[str, str]:
    """torch's name for each of the moments that the rule keeps."""
    names = [] if rule is None else rule._moment_names(momentum)
    return {f"moment{index}": name for index, name in enumerate(names) if name}


def _steps_of(state: State) -> int:
    return int(state.get("step", state.get("momentum_buffer") is not None))  # torch's SGD counts none


def _first_value(rule: Any) -> float:
    return float(getattr(rule, "initial_accumulator_value", 0))


def _count(steps: int) -> torch.Tensor:
    return torch.tensor(float(steps), dtype=torch.float64 if steps >= 2**24 else torch.float32, device="cpu")


# --- Sets ---


def fresh_state(rule: Any, parameter: torch.Tensor, momentum: bool) -> State:
    """It has all the tensors of a later state, since torch.distributed.checkpoint loads only into those."""
    dtype = torch.promote_types(parameter.dtype, torch.float32)
    shape, first = parameter.shape, _first_value(rule)
    moments = {
        name: torch.full(shape, first, dtype=dtype, device="cpu") for name in _names(rule, momentum).values()
    }
    return {"step": _count(0), **moments}


def read_set(stored: ParameterSet, states: Mapping[str, State]) -> None:
    """Fills in a fresh state for each key."""
    rule = stored.optimizer
    names = _names(rule, True)
    for page in pages_of(stored) if states else ():
        for field, first, key, tensor in _runs(page):
            if key in states and field == "steps":
                steps, has_momentum = tensor.tolist()
                states[key]["step"] = _count(steps if has_momentum or not isinstance(rule, rules.SGD) else 0)
            elif key in states and names.get(field) in states[key]:
                states[key][names[field]].view(-1)[first : first + len(tensor)] = tensor


def check_state(rule: Any, key: str, parameter: torch.Tensor, state: State) -> None:
    for name in _names(rule, state.get("momentum_buffer") is not None).values() if _steps_of(state) else ():
        if getattr(state.get(name), "shape", None) != parameter.shape:
            raise InvalidArgument(
                f"the state of {key!r} has no {name} of shape {tuple(parameter.shape)}: "
                f"load the state of a {type(rule).__name__} over the same parameters"
            )


def write_set(stored: ParameterSet, states: Mapping[str, State]) -> None:
    """Replaces the state of these keys. Workers that all load the same state disturb no round."""
    rule = stored.optimizer
    names = _names(rule, True)

    def changed(page: Page) -> Page:
        new = dict(page)
        for field, first, key, weights in _runs(page):
            if field != "weights" or key not in states:
                continue
            state, run = states[key], f"/{first}/{key}"
            for other in ("steps", "moment0", "moment1", "moment2"):
                new.pop(other + run, None)
            if steps := _steps_of(state):
                started = isinstance(rule, rules.SGD) and state.get("momentum_buffer") is not None
                new["steps" + run] = torch.tensor([steps, started], device="cpu")
                for moment, name in names.items():
                    if state.get(name) is not None:
                        new[moment + run] = state[name].reshape(-1)[first : first + len(weights)].to(weights)
        return new

    if states and not all(_same(page, changed(page)) for page in pages_of(stored)):
        stored.load(map(changed, pages_of(stored)))


def _runs(page: Page) -> Iterator[tuple[str, int, str, torch.Tensor]]:
    for name, tensor in page.items():
        if "/" in name:
            field, first, key = name.split("/", 2)
            yield field, int(first), key, tensor


def _same(one: Page, other: Page) -> bool:
    return one.keys() == other.keys() and all(
        one[name] is other[name] or torch.equal(one[name], other[name]) for name in one
    )


# --- Tables ---


def _width(table: Table) -> int:
    """The columns of a table's saved moments. A rule without moments saves no rows, of `dim` columns."""
    rule = table.optimizer
    return (rule._moments_per_row(table.dim) if rule else 0) or table.dim


def _record(page: Page) -> Any:
    return json.loads(bytes(page["record"].tolist()))


def read_table(table: Table, fresh: bool) -> State:
    if not fresh and not can_capture(table):
        return {"moments": pack({"stamp": table.stamp()}, {})}
    steps, ids, moments = 0, [], []
    for page in () if fresh else pages_of(table):
        if "record" in page:
            steps = int(_record(page)["version"])
        elif "state" in page:
            ids.append(page["ids"])
            moments.append(page["state"])
    known, order = joined(ids, (), torch.int64).sort()
    return {
        "moments": pack({"steps": steps}, {"ids": known, "state": joined(moments, (_width(table),))[order]})
    }


def parse_table_state(table: Table, state: State) -> tuple[int, torch.Tensor, torch.Tensor] | None:
    """The steps, the sorted ids and their moments. None if it is a stamp of what the table has now."""
    if "moments" in state:
        facts, tensors = unpack(state["moments"], f"the optimizer's state for the table {table.name!r}")
        if "stamp" in facts:
            if facts["stamp"] == table.stamp():
                return None
            raise Conflict(
                f"the optimizer's state has only a stamp of the table {table.name!r}, which was too large "
                "for it and has changed since: save and restore such a model with pst.save() and pst.load()"
            )
        steps, ids, moments = facts["steps"], tensors["ids"], tensors["state"]
    elif steps := _steps_of(state):  # torch's own, for the ids from 0
        parts = [state[name] for name in _names(table.optimizer, False).values() if name in state]
        moments = torch.cat(parts, 1).to("cpu", torch.float32) if parts else joined([], (0,))
        ids = torch.arange(len(moments), device="cpu")
    else:
        ids, moments = joined([], (), torch.int64), joined([], (_width(table),))
    if moments.shape[1] != _width(table):
        raise InvalidArgument(f"the state for the table {table.name!r} is not that of {table.optimizer}")
    return steps, ids, moments


def write_table(table: Table, steps: int, ids: torch.Tensor, moments: torch.Tensor) -> None:
    table.load(_with_moments(pages_of(table), table, steps, ids, moments))


def _with_moments(
    pages: Iterable[Page], table: Table, steps: int, ids: torch.Tensor, moments: torch.Tensor
) -> Iterator[Page]:
    start, first = Start.of(table), _first_value(table.optimizer)
    lacking = torch.ones_like(ids, dtype=torch.bool)
    for page in pages:
        if "record" in page:
            record = _record(page)
            record["version"] = type(record["version"])(steps)
            page["record"] = bytes_of(
                torch.frombuffer(bytearray(json.dumps(record).encode()), dtype=torch.uint8)
            )
        elif "state" in page:
            places, known = places_in(ids, page["ids"])
            lacking[places[known]] = False
            state = torch.zeros_like(page["state"])
            state[:, : table.dim] = first
            state[known] = moments[places[known]]
            page["state"] = state
            if len(ids):  # a later row that load_state_dict has reset was kept only for its moments
                kept = known | (page["weights"] != start.rows(page["ids"])).any(1)
                page.update({name: column[kept] for name, column in page.items()})
        elif "pages" in page:
            for some in lacking.nonzero().flatten().split(max(1, (1 << 20) // moments.shape[1])):
                yield {"ids": ids[some], "weights": start.rows(ids[some]), "state": moments[some]}
                page["pages"] = page["pages"] + 1
        yield page
