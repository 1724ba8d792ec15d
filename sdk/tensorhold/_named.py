"""What the handles of parameter sets and tables have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar

from . import _core, _optimizers, _process
from ._connection import Connection
from ._errors import NotFound

Native = TypeVar("Native", _core.ParameterSet, _core.Table)


class NamedHandle(ABC, Generic[Native]):
    """A handle on one generation of a named object. A pickled copy or a forked child opens it anew."""

    __slots__ = ("_client", "_generation", "_handle", "_name", "_pid")

    _NOUN: ClassVar[str]
    _OPENER: ClassVar[str]  # the method of Client

    def __init__(
        self,
        client: Connection,
        name: str,
        generation: int,
        handle: Native | None = None,
    ) -> None:
        self._client = client
        self._name = name
        self._generation = generation
        self._handle: Native | None = handle
        self._pid = _process.state.pid

    @property
    def name(self) -> str:
        return self._name

    @property
    def client(self) -> Any:
        """The `Client` that this handle's requests go through."""
        return self._client

    @property
    def created(self) -> bool:
        """Whether this handle's `init` was the one that won."""
        return self._native().created()

    @property
    def is_mirror(self) -> bool:
        """Whether it is a copy that a mirror keeps, and so takes no other writes."""
        return self._native().is_mirror()

    @property
    def optimizer(self) -> _optimizers.Optimizer | None:
        """The rule and its settings as of this handle's opening or last `configure`, without `no_decay`."""
        described = self._native().optimizer()
        return None if described is None else _optimizers.from_native(*described)

    def dump(self, *, timeout: float | None = None) -> Iterator[dict[str, Any]]:
        """The whole state, with the optimizer's, as dicts of a few MiB of NumPy arrays.

        `timeout` is for each. Training may go on, but then each page is of another moment.
        """
        return iter(self._native(timeout).dump(timeout).next, None)

    def load(self, pages: Iterable[Mapping[str, Any]], *, timeout: float | None = None) -> None:
        """Replaces the whole state by that of a `dump`, from a cluster of any size. The settings stay.

        Nothing changes until every owner has accepted its share, so they need room for both states. Raises
        Conflict if the dump is of an object with other keys, shapes, rows or kind of optimizer.
        """
        self._native(timeout).load(pages, timeout)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._client, self._name, self._generation)

    @abstractmethod
    def _open(self, timeout: float | None) -> Native:
        """Opens whatever has this handle's name now."""

    def _native(self, timeout: float | None = None) -> Native:
        if self._handle is None or self._pid != _process.state.pid:
            handle = self._open(timeout)
            if handle.generation() != self._generation:
                raise NotFound(
                    f"the {self._NOUN} {self._name!r} of this handle was dropped, and another has its name: "
                    f"open that one with client.{self._OPENER}()"
                )
            self._handle, self._pid = handle, _process.state.pid
        return self._handle
