"""What a table's row is before anything has written to it.

That depends only on the initializer, the table's salt and the id: not on the owner or the order of requests.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _core


@dataclass(frozen=True)
class Zeros:
    """Rows start at zero."""

    def _native(self) -> _core.Initializer:
        return _core.Initializer.zeros()


@dataclass(frozen=True)
class Constant:
    """Every element starts at `value`."""

    value: float

    def _native(self) -> _core.Initializer:
        return _core.Initializer.constant(self.value)


@dataclass(frozen=True)
class Normal:
    """Elements are drawn from a normal distribution with a mean of 0."""

    std: float
    seed: int = 0

    def _native(self) -> _core.Initializer:
        return _core.Initializer.normal(self.std, self.seed)


@dataclass(frozen=True)
class Uniform:
    """Elements are drawn evenly from `low` up to, but without, `high`."""

    low: float
    high: float
    seed: int = 0

    def _native(self) -> _core.Initializer:
        return _core.Initializer.uniform(self.low, self.high, self.seed)


Initializer: TypeAlias = Zeros | Constant | Normal | Uniform


def from_native(kind: str, *fields: Any) -> Initializer:
    kinds: dict[str, type[Initializer]] = {
        "Zeros": Zeros,
        "Constant": Constant,
        "Normal": Normal,
        "Uniform": Uniform,
    }
    return kinds[kind](*fields)
