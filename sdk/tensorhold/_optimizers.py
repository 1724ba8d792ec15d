"""The rules by which owners apply gradients. Arguments, defaults and results are those of torch.optim."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields
from typing import Any, TypeAlias

from . import _core
from ._errors import InvalidArgument

__all__ = ["FTRL", "SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "RowwiseAdagrad", "Sum"]

Tunables: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Optimizer:
    """The base of the optimizers. They only describe a rule, and raise InvalidArgument for a bad setting.

    Attributes:
        no_decay: The keys that get no weight decay.
        foreach, fused, capturable: These choose among torch's implementations of one rule, so any will do.
    """

    _: KW_ONLY
    no_decay: Collection[str] = field(default=(), repr=False)
    foreach: InitVar[bool | None] = None
    fused: InitVar[bool | None] = None
    capturable: InitVar[bool] = False
    differentiable: InitVar[bool] = False

    def __post_init__(
        self, foreach: bool | None, fused: bool | None, capturable: bool, differentiable: bool
    ) -> None:
        if differentiable:
            raise InvalidArgument(
                "autograd cannot follow a step on the owners: differentiable=True needs a local optimizer"
            )
        self._native()

    def _native(self) -> _core.Optimizer:
        settings = {
            each.name: getattr(self, each.name)
            for each in fields(self)
            if each.init and each.name != "no_decay"
        }
        return _core.optimizer(type(self).__name__, native_settings(settings))

    def _moment_names(self, momentum: bool) -> Sequence[str | None]:
        """torch.optim's names for the owners' three moments, with None for one that is not kept.

        `momentum` says whether the weights have momentum, which a step's own settings can turn on.
        """
        raise NotImplementedError

    def _moments_per_row(self, dim: int) -> int:
        """The floats of state in a row of a table."""
        return dim * sum(name is not None for name in self._moment_names(False))


@dataclass(frozen=True)
class Sum(Optimizer):
    """Adds each push to the value."""

    def _moment_names(self, momentum: bool) -> Sequence[str | None]:
        return []


@dataclass(frozen=True)
class SGD(Optimizer):
    """As torch.optim.SGD."""

    lr: float = 1e-3
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False
    _: KW_ONLY
    maximize: bool = False

    def _moment_names(self, momentum: bool) -> Sequence[str | None]:
        return ["momentum_buffer" if momentum else None]


@dataclass(frozen=True)
class Adam(Optimizer):
    """As torch.optim.Adam."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0
    amsgrad: bool = False
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False

    def _moment_names(self, momentum: bool) -> Sequence[str | None]:
        return ["exp_avg", "exp_avg_sq", "max_exp_avg_sq" if self.amsgrad else None]


@dataclass(frozen=True)
class AdamW(Adam):
    """As torch.optim.AdamW."""

    weight_decay: float = 1e-2
    decoupled_weight_decay: bool = field(default=True, init=False, repr=False)


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """As torch.optim.Adagrad."""

    lr: float = 1e-2
    lr_decay: float = 0
    weight_decay: float = 0
    initial_accumulator_value: float = 0
    eps: float = 1e-10
    _: KW_ONLY
    maximize: bool = False

    def _moment_names(self, momentum: bool) -> Sequence[str | None]:
        return ["sum"]


@dataclass(frozen=True)
class RowwiseAdagrad(Adagrad):
    """For tables only: Adagrad with one accumulator for each row, which sums the mean of the squares."""

    def _moments_per_row(self, dim: int) -> int:
        return 1


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """As torch.optim.RMSprop."""

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0
    momentum: float = 0
    centered: bool = False
    _: KW_ONLY
    maximize: bool = False

    def _moment_names(self, momentum: bool) -> Sequence[str | None]:
        return ["square_avg", "momentum_buffer" if momentum else None, "grad_avg" if self.centered else None]


@dataclass(frozen=True)
class FTRL(Optimizer):
    """For tables only: FTRL-Proximal, by the rule of TensorFlow's ApplyFtrl. `l1` makes weights exactly 0."""

    lr: float = 1e-3
    l1: float = 0
    l2: float = 0
    lr_power: float = -0.5
    initial_accumulator_value: float = 0.1

    def _moment_names(self, momentum: bool) -> Sequence[str | None]:
        return ["accumulator", "linear"]


# Every optimizer in the C++ catalog has a class of its name here, or the import fails.
_BY_KIND: dict[str, type[Optimizer]] = {kind: globals()[kind] for kind, _ in _core.default_optimizers()}


def check_rule(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer | None):
        raise InvalidArgument(f"optimizer must be one of Tensorhold's, such as Adam(), not {optimizer!r}")


def native_settings(settings: Mapping[str, Any], optional: Collection[str] = ()) -> dict[str, Any]:
    """The settings as C++ has them: `betas` is two numbers, and None in an `optional` one is infinity."""
    native: dict[str, Any] = {
        name: math.inf if value is None and name in optional else value for name, value in settings.items()
    }
    if "betas" in native:
        try:
            native["beta1"], native["beta2"] = native.pop("betas")
        except (TypeError, ValueError):
            raise InvalidArgument(f"betas must be a pair of numbers, not {settings['betas']!r}") from None
    return native


def step_settings(settings: Tunables | None) -> dict[str, Any]:
    """The settings that come with one push, as C++ has them."""
    if settings is None:
        return {}
    if not isinstance(settings, Mapping):
        raise InvalidArgument(
            f'settings must be a dict of tunables, such as {{"lr": 0.01}}, not {settings!r}'
        )
    return native_settings(settings)


def from_native(kind: str, native: Mapping[str, float]) -> Optimizer:
    rule = _BY_KIND[kind]
    settings: dict[str, Any] = dict(native)
    if "beta1" in settings:
        settings["betas"] = (settings.pop("beta1"), settings.pop("beta2"))
    settings |= {
        each.name: bool(settings[each.name]) for each in fields(rule) if each.init and each.type is bool
    }
    return rule(**settings)
