"""The optimizer whose steps the owners take."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch

from .._errors import InvalidArgument
from .._parameters import ParameterSet
from ._calls import calling_module, eager
from ._held import Held
from ._mirror import mirror_of, model_behind
from ._names import dense_parameters, parameters_of
from ._rates import Rates, shared_settings
from ._rows import Rows
from ._state import Group, StateOnOwners
from ._step import Step
from ._table_module import tie_rows


class Optimizer(StateOnOwners):
    """Steps a model's tables and, if given, the parameter set behind its dense weights.

    The rules are those stored with them. The groups' settings travel with each push, so a scheduler, an
    assignment or a loaded state changes this optimizer's steps alone.

    Args:
        model: The model, for a param group with a `"name"` for the set and for each table. Or, as in torch,
            some of its parameters, or a list of param groups.
        parameters: A set whose keys are names of the model's parameters and buffers, as `parameter_set`
            makes one. Its values are pulled into the model at once. A set from `client.parameters` may
            lack parameters, which are left to a local optimizer.
        settings: Such as `lr=0.01`, for the groups that give none. Default: those that are stored.

    Attributes:
        stale: Whether the last step's dense gradients were dropped, since their Sync round had closed.
        stale_steps: How often that has happened.
    """

    def __init__(
        self, model: torch.nn.Module | Iterable[Any], parameters: ParameterSet | None = None, **settings: Any
    ) -> None:
        if not isinstance(parameters, ParameterSet | None):
            raise InvalidArgument(
                f"parameters must be a set, as from parameter_set(), not a {type(parameters).__name__}"
            )
        whole = isinstance(model, torch.nn.Module)
        given = list(model.parameters()) if whole else _listed(model)  # type: ignore[union-attr]
        grouped = bool(given) and isinstance(given[0], dict)
        members = [
            _tensor(each) for group in (given if grouped else [{"params": given}]) for each in group["params"]
        ]

        self._model: Any = model if whole else parameters and model_behind(parameters, members)
        self._mirror = None if parameters is None else mirror_of(self._model, parameters)
        self._rates = {} if parameters is None else {parameters: Rates(parameters)}
        self._settings = {name: value for name, value in settings.items() if name not in ("fused", "foreach")}
        if whole:
            members = [*self._dense_members(), *tie_rows(self._model)]
        self._idle = [each for each in members if isinstance(each, Rows) and self._rates_of(each) is None]
        groups = given if grouped else self._by_object(members)
        if not groups:
            raise InvalidArgument(
                "there is nothing to step: no set is given, and the model uses no table with an optimizer. "
                "A deep copy has no tables, and takes an optimizer of torch's"
            )
        self._movable: set[torch.Tensor] = set()
        self.stale = False
        self.stale_steps = 0
        super().__init__(groups, {})

        known = {name for each in self._rates.values() for name in each.stored | each.fixed}
        if unknown := self._settings.keys() - known:
            raise InvalidArgument(
                f"the rules of this model have no setting {sorted(unknown)}, only {sorted(known)}"
            )
        self._movable = set(members) if whole else set()
        # Schedulers take what is in the defaults to be in every group.
        first, *others = self.param_groups
        self.defaults = {
            name: first[name] for name in first.keys() & known if all(name in each for each in others)
        }
        if self._mirror is not None:
            self._mirror.join()

    def _dense_members(self) -> list[torch.Tensor]:
        """A parameter that the model got after its set is among them, so that it is refused if it trains."""
        if self._mirror is None:
            return []
        others = dense_parameters(self._model) if self._mirror.is_whole else []
        return list(dict.fromkeys([*self._mirror.keys_of, *others]))

    def _by_object(self, members: list[torch.Tensor]) -> list[Group]:
        dense = [each for each in members if not isinstance(each, Rows)]
        tables: dict[str, list[Rows]] = {}
        for rows in members:
            if isinstance(rows, Rows) and self._rates_of(rows) is not None:
                tables.setdefault(rows.table.name, []).append(rows)
        groups = [{"params": own, "name": name} for name, own in tables.items()]
        if self._mirror is None:
            return [{"params": dense}, *groups] if dense else groups
        return [{"params": dense, "name": self._mirror.stored.name}, *groups] if dense else groups

    def add_param_group(self, param_group: Group) -> None:
        """As in torch. Of an optimizer made from the whole model, the parameters leave their first group."""
        group = _listed([param_group])[0]
        members = [_tensor(each) for each in group["params"]]
        for parameter in members:
            if parameter.requires_grad and not isinstance(parameter, Rows):
                self._require_steppable(parameter)
        rates = list(dict.fromkeys(each for each in map(self._rates_of, members) if each is not None))
        own = self._settings | group
        group |= shared_settings(rates, own) | own | {"params": members}
        for each in rates:
            each.of(group)

        moved = self._movable.intersection(members)
        self._movable -= moved
        for other in self.param_groups:
            other["params"] = [each for each in other["params"] if each not in moved]
        defaults, self.defaults = self.defaults, {}
        try:
            super().add_param_group(group)
        finally:
            self.defaults = defaults
        for parameter in members:
            self.state.setdefault(parameter, Held())
            if isinstance(parameter, Rows):
                parameter.has_optimizer = True

    def _require_steppable(self, parameter: torch.Tensor) -> None:
        if self._mirror is None or parameter not in self._mirror.keys_of:
            named = parameters_of(self._model).items() if self._model is not None else ()
            names = (repr(name) for name, each in named if each is parameter)
            raise InvalidArgument(
                f"the parameter {next(names, f'of shape {tuple(parameter.shape)}')} is in no set that this "
                "optimizer was given: call parameter_set(client, name, model) once the model is complete, or "
                "list the set's parameters and step other parameters locally"
            )
        if parameter.is_complex():
            raise InvalidArgument(
                f"the owners cannot step {self._mirror.keys_of[parameter][0]!r}, which is complex: keep it "
                "as torch.view_as_real(...), or give it to a local optimizer and the others to this one"
            )

    @eager
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes the rows' gradients, sends what the program wrote to its dense weights, then steps those.

        A gradient that is not finite raises InvalidArgument, and nothing changes.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if self._mirror is not None:
            self._mirror.require_undisputed()
        self.stale, self._shown, self._has_loaded = False, None, False
        step, new = Step(self._mirror), []
        for rows in self._idle:
            if rows.gradients.due():
                Rates(rows.table)  # raises, since it has no optimizer
        for group in self.param_groups:
            for parameter in group["params"]:
                rates = self._add_to(step, parameter, group)
                if rates is not None and not self._is_keeper(parameter):
                    new.append((parameter, group, rates))
        self._take_over(new)
        if not step.take():
            self.stale = True
            self.stale_steps += 1
        return loss

    def _add_to(self, step: Step, parameter: torch.Tensor, group: Group) -> Rates | None:
        """Gives the parameter's rates if it has a gradient to push."""
        if isinstance(parameter, Rows):
            if (replicas := parameter.replicas) is not None:
                replicas.prepare_step(parameter)
            if not (pieces := parameter.gradients.due()):
                return None
            rates = self._rates_of(parameter) or Rates(parameter.table)
            step.add_rows(parameter, pieces, rates.of(group), replicas)
            return rates
        gradient = parameter.grad
        if parameter.requires_grad or gradient is not None:
            step.add_pull(parameter)
        if gradient is None:
            return None
        if not (keys := self._keys_of(parameter)):
            self._require_steppable(parameter)  # or else it is frozen in the set
            return None
        dense = next(iter(self._rates.values()))
        step.add_dense(keys, gradient, group, dense)
        return dense

    @eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                if isinstance(parameter, Rows):
                    parameter.gradients.clear()
                elif set_to_none:
                    parameter.grad = None
        if not set_to_none:
            super().zero_grad(False)

    def pull(self) -> None:
        """Loads the set's parameters and buffers into the model, over what the program has written."""
        if self._mirror is not None:
            self._mirror.pull()

    def flush(self) -> None:
        """Sends what the program has written to the dense weights, or loaded before it had the set."""
        if self._mirror is not None:
            self._mirror.flush()

    def __getstate__(self) -> dict[str, Any]:
        own = ("_model", "_mirror", "_rates", "_settings", "_idle", "_movable", "stale", "stale_steps")
        return {**super().__getstate__(), **{name: getattr(self, name) for name in own}}

    def __reduce_ex__(self, protocol: Any) -> Any:
        if calling_module() == "torch.serialization":
            self.__deepcopy__({})
        return super().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> NoReturn:
        raise InvalidArgument(
            "a copy of this optimizer would still step the same set and tables: copy or save its state_dict()"
        )


def _tensor(parameter: Any) -> torch.Tensor:
    """Also from one of named_parameters()."""
    tensor = parameter[1] if isinstance(parameter, tuple) else parameter
    if not isinstance(tensor, torch.Tensor):
        raise InvalidArgument(f"Optimizer takes a model, parameters or groups, not a {type(tensor).__name__}")
    return tensor


def _listed(given: Any) -> list[Any]:
    """Parameters, or groups whose parameters are in a list."""
    if isinstance(given, torch.Tensor | set) or not isinstance(given, Iterable):
        raise InvalidArgument(
            f"Optimizer takes a model, or a list of parameters, not a {type(given).__name__}"
        )
    listed = list(given)
    for group in listed:
        if isinstance(group, dict):
            own = group["params"]
            group["params"] = [own] if isinstance(own, torch.Tensor) else _listed(own)
    return listed
