"""Which of a param group's settings travel with a push."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from .._errors import InvalidArgument
from .._optimizers import FTRL
from .._parameters import ParameterSet
from .._table import Table

_NOT_FOR_TABLES = ("momentum", "dampening")


class Rates:
    """One optimizer's settings for a set or table.

    A tunable is sent once it is the optimizer's `own`: given, scheduled, assigned or loaded. For the others
    the owners use what is stored, so `configure` and `psctl alter` reach a running job.
    """

    def __init__(self, handle: ParameterSet | Table) -> None:
        rule = handle.optimizer
        if rule is None:
            raise InvalidArgument(
                f"{handle.name!r} has no optimizer, so it takes no push: create it with one, or freeze it "
                "with requires_grad_(False)"
            )
        self.handle, self.rule = handle, rule
        self.own: set[str] = set()
        self._checked: list[dict[str, Any]] = []
        fixed = {"initial_accumulator_value", *(_NOT_FOR_TABLES if isinstance(handle, Table) else ())}
        fixed |= {each.name for each in fields(rule) if each.type is bool}
        settings = {each.name: getattr(rule, each.name) for each in fields(rule) if each.name != "no_decay"}
        self.fixed = {name: value for name, value in settings.items() if name in fixed}
        if isinstance(rule, FTRL):
            self.fixed["weight_decay"] = 0  # it has l2
        self.stored = {name: value for name, value in settings.items() if name not in fixed}

    def of(self, group: Mapping[str, Any]) -> dict[str, Any]:
        """What a push for this group takes with it."""
        for name, value in self.fixed.items():
            if group.get(name, value) != value:
                raise InvalidArgument(
                    f"a param group has {name}={group[name]!r}, but for {self.handle.name!r} that is fixed "
                    f"at {value!r}: give it a group without, or create it with another optimizer"
                )
        if "initial_lr" in group:  # a scheduler's first rate counts too
            self.own.add("lr")
        sent = {}
        for name, stored in self.stored.items():
            value = group.get(name, stored)
            if type(value) is not float:
                value = _to_numbers(name, value)
            if name in self.own or value != stored:
                self.own.add(name)
                sent[name] = value
        return sent

    def check(self, settings: list[dict[str, Any]]) -> None:
        """Raises what the push would, for a step that has other things to send first."""
        if settings != self._checked:
            for each in settings:
                replace(self.rule, **each)
            self._checked = settings

    def has_moments(self, group: Mapping[str, Any]) -> bool:
        return type(self.rule).__name__ not in ("SGD", "Sum") or bool(
            self.of(group).get("momentum", self.stored.get("momentum"))
        )

    def catch_up(self, group: dict[str, Any]) -> None:
        """Shows in the object's one group what `configure` on this handle has changed."""
        self.of(group)
        for name in self.stored.keys() - self.own:
            group[name] = self.stored[name] = getattr(self.handle.optimizer, name)


def shared_settings(members: Sequence[Rates], given: Mapping[str, Any]) -> dict[str, Any]:
    """The tunables of a new group. Where its members differ it has none, and each keeps the stored one."""
    settings = {}
    for name in dict.fromkeys(name for each in members for name in each.stored):
        values = {(each.stored | each.fixed).get(name) for each in members} - {None}
        if len(values) == 1:
            settings[name] = values.pop()
        elif name == "lr" and name not in given:
            names = sorted({each.handle.name for each in members})
            raise InvalidArgument(
                f"{names} have different rates: give their param group an lr, or a group each"
            )
    for each in members:
        each.own |= given.keys() & each.stored.keys()
    return settings


def _to_numbers(name: str, value: Any) -> Any:
    try:
        return tuple(map(float, value)) if name == "betas" else float(value)
    except (TypeError, ValueError, RuntimeError):
        raise InvalidArgument(f"a param group's {name} must be a number, not {value!r}") from None
