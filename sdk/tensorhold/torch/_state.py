"""The half of the optimizer that knows its groups, and saves and loads its state."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._errors import Conflict, InvalidArgument
from .._parameters import ParameterSet
from .._table import Table
from . import _moments
from ._calls import eager
from ._held import Held
from ._mirror import Mirror
from ._moments import State
from ._packed import checksum
from ._rates import Rates
from ._rows import Rows

Group = dict[str, Any]

# Note [Whose moments]
# The owners keep one state for each parameter, and an optimizer that is new to a process joins it. In torch,
# each optimizer has its own. So the mirror or the stand-in remembers the *keeper*: the Held entry of the
# optimizer that stepped the parameter last in this process. When a newer one takes over, the state starts
# afresh. The older one's is then gone, and it is refused.


class StateOnOwners(torch.optim.Optimizer):
    state: dict[torch.Tensor, Any]
    _mirror: Mirror | None
    _rates: dict[ParameterSet | Table, Rates]
    _shown: int | None = None  # a checksum of the last state_dict, until the state changes here
    _has_loaded = False  # its groups, since its last step

    def _rates_of(self, parameter: torch.Tensor) -> Rates | None:
        """None for what cannot be stepped."""
        if isinstance(parameter, Rows):
            handle: ParameterSet | Table = parameter.table
            if (rates := self._rates.get(handle)) is None and handle.optimizer is not None:
                rates = self._rates[handle] = Rates(handle)
            return rates
        return next(iter(self._rates.values())) if self._keys_of(parameter) else None  # the set's come first

    def _keys_of(self, parameter: torch.Tensor) -> list[str]:
        mirror = self._mirror
        return (
            []
            if mirror is None
            else [key for key in mirror.keys_of.get(parameter, ()) if key in mirror.trainable]
        )

    def _members(self, groups: list[Group] | None = None) -> Iterator[tuple[int, torch.Tensor, Group, Rates]]:
        """The parameters that have moments, each with its index in a state_dict made from `groups`."""
        index = 0
        for own, group in zip(self.param_groups, groups or self.param_groups, strict=True):
            for parameter, saved in zip(own["params"], group["params"], strict=True):
                rates = self._rates_of(parameter)
                if rates is not None and rates.has_moments(group):
                    yield index if groups is None else saved, parameter, group, rates
                index += 1

    def _keeper_of(self, parameter: torch.Tensor) -> object:
        if isinstance(parameter, Rows):
            return parameter.keeper
        return self._mirror and self._mirror.keepers.get(self._mirror.keys_of[parameter][0])

    def _keep(self, parameter: torch.Tensor) -> None:
        held = self.state[parameter] = Held()
        held.used = True
        if isinstance(parameter, Rows):
            parameter.keeper = held
        elif self._mirror is not None:
            self._mirror.keepers[self._mirror.keys_of[parameter][0]] = held

    def _is_keeper(self, parameter: torch.Tensor) -> bool:
        entry = self.state.get(parameter)
        return isinstance(entry, Held) and not entry.cleared and entry is self._keeper_of(parameter)

    def _is_on_owners(self, parameter: torch.Tensor) -> bool:
        entry, keeper = self.state.get(parameter), self._keeper_of(parameter)
        return isinstance(entry, Held) and not entry.cleared and (keeper is None or keeper is entry)

    def _replacement(self, parameter: torch.Tensor) -> State | None:
        """The state that this optimizer has for the parameter, if it is not the one on the owners."""
        if self._is_on_owners(parameter):
            return None
        entry = self.state.get(parameter, {})
        if not isinstance(entry, Held):
            return dict(entry)
        if entry.cleared:
            return {}
        if entry.used:
            raise Conflict(
                "another optimizer has stepped these parameters since this one did, and the owners keep one "
                "state for each: give each parameter to one optimizer, or load this one's state_dict()"
            )
        return {}

    def _take_over(self, stepped: list[tuple[torch.Tensor, Group, Rates]]) -> None:
        """Before a step of parameters that this optimizer does not keep."""
        states = {each: self._replacement(each) for each, group, rates in stepped if rates.has_moments(group)}
        self._write({each: state for each, state in states.items() if state is not None})
        for parameter, _, _ in stepped:
            self._keep(parameter)

    def _settle(self) -> None:
        """Makes the owners' state this optimizer's now, as its next step would."""
        self._take_over([each[1:] for each in self._members() if not self._is_on_owners(each[1])])

    def _write(self, states: dict[torch.Tensor, State]) -> None:
        """Checks all of them before it changes any."""
        tables = {
            each.table: _moments.parse_table_state(each.table, state)
            for each, state in states.items()
            if isinstance(each, Rows)
        }
        if self._mirror is not None:
            dense = {key: state for each, state in states.items() for key in self._keys_of(each)}
            for key, state in dense.items():
                _moments.check_state(self._mirror.stored.optimizer, key, self._mirror.parameters[key], state)
            _moments.write_set(self._mirror.stored, dense)
        for table, parsed in tables.items():
            if parsed is not None:
                _moments.write_table(table, *parsed)

    @eager
    def state_dict(self) -> dict[str, Any]:
        """The groups, and the moments as the owners have them now. It takes no step."""
        saved = self._groups_only()
        states, dense = saved["state"], {}
        for index, parameter, group, rates in self._members():
            own = self._replacement(parameter)
            if own:
                states[index] = own
            elif isinstance(parameter, Rows):
                states[index] = _moments.read_table(parameter.table, own is not None)
            else:
                states[index] = _moments.fresh_state(rates.rule, parameter, bool(group.get("momentum")))
                if own is None:
                    dense[self._keys_of(parameter)[0]] = states[index]
        if self._mirror is not None:
            _moments.read_set(self._mirror.stored, dense)
            saved["weights"] = self._mirror.checksums()
        self._shown = _checksum_of(states)
        for hook in self._optimizer_state_dict_post_hooks.values():
            saved = hook(self, saved) or saved
        return saved

    @eager
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the groups' settings, for this optimizer, and the moments, for all that share them."""
        state_dict = dict(state_dict)
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = before(self, state_dict) or state_dict
        self._load(state_dict)
        for after in self._optimizer_load_state_dict_post_hooks.values():
            after(self)

    @contextmanager
    def _without(self, *kinds: str) -> Iterator[None]:
        """Torch's methods handle only the groups here, and these kinds of hook must see the moments too."""
        names = [f"_optimizer_{kind}_hooks" for kind in kinds]
        hooks = {name: getattr(self, name) for name in names}
        self.__dict__.update({name: OrderedDict() for name in names})
        try:
            yield
        finally:
            self.__dict__.update(hooks)

    def _load(self, state_dict: dict[str, Any]) -> None:
        groups, states = state_dict["param_groups"], state_dict["state"]
        self._check_groups(groups)
        # Accelerate loads what it has just saved, which must not undo other trainers' steps.
        unchanged = self._shown is not None and all(self._is_on_owners(each[1]) for each in self._members())
        if unchanged and self._shown == _checksum_of(states):
            self._load_groups(groups)
            return
        self._require_weights_for(state_dict)
        self._write({each: dict(states.get(index, {})) for index, each, _, _ in self._members(groups)})
        self._load_groups(groups)
        self._own_all()
        if self._mirror is not None:
            self._mirror.resume(state_dict.get("weights", {}))

    def _require_weights_for(self, state_dict: dict[str, Any]) -> None:
        """A trainer that restarts must not take a running job's moments back, and leave its weights."""
        members = [parameter for _, parameter, _, _ in self._members()]
        is_ours = "weights" in state_dict or any("moments" in each for each in state_dict["state"].values())
        joins = not all(handle.created for handle in self._rates) and not any(map(self._keeper_of, members))
        if not (members and is_ours and joins):
            return
        if any(isinstance(each, Rows) and each.was_loaded for each in members):
            return
        if self._mirror is None or not self._mirror.goes_with(state_dict.get("weights", {})):
            raise Conflict(
                "this state would set back the moments of all trainers, while the weights stay. To resume "
                "the whole job, load the model first. To restart one trainer, load only its scheduler"
            )

    def _groups_only(self) -> dict[str, Any]:
        for group in self.param_groups:
            members = {self._rates_of(each) for each in group["params"]} - {None}
            if len(members) == 1 and (rates := members.pop()) and group.get("name") == rates.handle.name:
                rates.catch_up(group)
        with self._without("state_dict_post"):
            saved: dict[str, Any] = super().state_dict()
        return saved | {"state": {index: {} for group in saved["param_groups"] for index in group["params"]}}

    def _check_groups(self, groups: list[Group]) -> None:
        saved, own = ([len(each["params"]) for each in some] for some in (groups, self.param_groups))
        if saved != own:
            names = [[each.get("name") for each in some] for some in (groups, self.param_groups)]
            raise InvalidArgument(
                f"the state is that of the groups {names[0]} with {saved} parameters, and this optimizer has "
                f"{names[1]} with {own}: make it with the same groups"
            )

    def _load_groups(self, groups: list[Group]) -> None:
        held, names = self.state, [group.get("name") for group in self.param_groups]
        with self._without("load_state_dict_pre", "load_state_dict_post"):
            super().load_state_dict({"state": {}, "param_groups": groups})
        self.state, self._has_loaded = held, True
        for group, name in zip(self.param_groups, names, strict=True):
            if name is not None:
                group.setdefault("name", name)

    def _own_all(self) -> None:
        """After a load: the settings and the moments are this optimizer's."""
        self._shown = None
        for group in self.param_groups:
            for parameter in group["params"]:
                if (rates := self._rates_of(parameter)) is None:
                    self.state[parameter] = Held()
                else:
                    rates.own |= group.keys() & rates.stored.keys()
                    self._keep(parameter)


def _checksum_of(states: dict[Any, State]) -> int:
    total = 0
    for state in states.values():
        for value in state.values():
            total = checksum(value, total) if isinstance(value, torch.Tensor) else total
    return total
