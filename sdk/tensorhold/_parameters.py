"""Parameter sets: named tensors, sliced over the owners, with one optimizer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from . import _consistency, _core, _optimizers
from ._arrays import dtype_name
from ._errors import InvalidArgument
from ._future import Future
from ._named import NamedHandle
from ._optimizers import Tunables, step_settings
from ._request import RequestFuture

StepSettings: TypeAlias = Tunables | Sequence[tuple[Iterable[str], Tunables]]


class Standing(NamedTuple):
    """Where a set stands. If `rolled_back` has changed since before a pull, those weights may be given up."""

    version: int
    rolled_back: float | None
    """When the set last went back to a checkpoint, in Unix seconds."""


class ParameterSet(NamedHandle[_core.ParameterSet]):
    """A handle from `Client.parameters`. Thread-safe; it can be pickled, and survives fork().

    Values and gradients have the structure of `init`: one array, or a dict of them. The `out` of an
    `_async` method must be left alone until its future is complete. Once the set is dropped the handle
    raises NotFound, even if another set takes the name.
    """

    __slots__ = ()

    _NOUN = "parameter set"
    _OPENER = "parameters"

    @property
    def version(self) -> int:
        """The optimizer steps behind this handle's last pull: the least over the owners that it asked."""
        return self._native().version()

    @property
    def consistency(self) -> _consistency.Consistency:
        """How far the workers may drift apart, as of this handle's opening or last `configure`."""
        return _consistency.from_native(*self._native().consistency())

    def keys(self) -> list[str]:
        """The keys in order; [""] for a set that is one array."""
        return self._native().keys()

    def trainable_keys(self) -> list[str]:
        """The keys that take gradients."""
        return self._native().trainable_keys()

    def standing(self, *, timeout: float | None = None) -> Standing:
        """Asks one owner, and is no pull: it waits for no round, and leaves `version` alone."""
        version, rolled_back = self._native(timeout).standing(timeout)
        return Standing(version, rolled_back or None)

    def pull(
        self,
        out: Any = None,
        dtype: Any = None,
        keys: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> Any:
        """The current values. Each owner's share of them is one version.

        Args:
            out: Arrays or tensors to fill and return. Only their keys are pulled, and their content is
                undefined after an error.
            dtype: A float dtype for the float keys to travel and arrive in.
            keys: The keys to pull; by default all.
        """
        return self._client._arrival.now(
            self._native(timeout).pull(out, dtype_name(dtype), keys, timeout), out
        )

    def pull_async(
        self,
        out: Any = None,
        dtype: Any = None,
        keys: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `pull`."""
        operation = self._native(timeout).pull_async(out, dtype_name(dtype), keys, timeout)
        return self._client._arrival.later(operation, out)

    def push(self, grads: Any, *, settings: StepSettings | None = None, timeout: float | None = None) -> None:
        """Takes one optimizer step for the keys given. Gradients are finite floats of any width.

        Args:
            settings: Tunables for this step alone, such as `{"lr": 0.01}`, or a list of `(keys, tunables)`
                for groups of keys. A Sync round takes those of its first push.
        """
        self._native(timeout).push(grads, _groups_of(settings), timeout)

    def push_async(
        self,
        grads: Any,
        *,
        settings: StepSettings | None = None,
        copy: bool = True,
        timeout: float | None = None,
    ) -> Future[None]:
        """Starts `push`. If nobody looks at the future, `Client.flush` raises its error.

        It copies the gradients before it returns. With `copy=False`, and for arrays from `Client.empty`, it
        does not: leave those alone until the future is complete.
        """
        return RequestFuture(
            self._native(timeout).push_async(grads, _groups_of(settings), bool(copy), timeout)
        )

    def push_pull(
        self,
        grads: Any,
        out: Any = None,
        dtype: Any = None,
        keys: Iterable[str] | None = None,
        *,
        settings: StepSettings | None = None,
        timeout: float | None = None,
    ) -> Any:
        """A push and a pull in one round trip. Under Async, the pull is of the version that the push made."""
        pulled = self._native(timeout).push_pull(
            grads, _groups_of(settings), out, dtype_name(dtype), keys, timeout
        )
        return self._client._arrival.now(pulled, out)

    def push_pull_async(
        self,
        grads: Any,
        out: Any = None,
        dtype: Any = None,
        keys: Iterable[str] | None = None,
        *,
        settings: StepSettings | None = None,
        copy: bool = True,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `push_pull`. `copy` is as in `push_async`."""
        operation = self._native(timeout).push_pull_async(
            grads, _groups_of(settings), bool(copy), out, dtype_name(dtype), keys, timeout
        )
        return self._client._arrival.later(operation, out)

    def assign(self, values: Any, *, timeout: float | None = None) -> None:
        """Overwrites the keys given, and leaves the optimizer's state and the version alone.

        The values of keys that the optimizer steps must be finite.
        """
        self._native(timeout).assign(values, timeout)

    def configure(self, *, timeout: float | None = None, **tunables: Any) -> None:
        """Changes tunables, such as `lr=0.01`, for every client.

        The fields of Sync and Bounded are tunables too. None gives `min_workers` or `grace` its default.
        """
        settings = _optimizers.native_settings(tunables, optional=("min_workers", "grace"))
        self._native(timeout).configure(settings, timeout)

    def leave(self, *, timeout: float | None = None) -> None:
        """This client stops being a worker until its next push. A counted gradient stays in its round."""
        self._native(timeout).leave(timeout)

    def _open(self, timeout: float | None) -> _core.ParameterSet:
        return _core.parameters(self._client._native(), self._name, None, None, None, (), (), None, timeout)


def _groups_of(settings: StepSettings | None) -> list[_core.Group]:
    if settings is None:
        return []
    if isinstance(settings, Mapping):
        return [(None, step_settings(settings))]
    if not isinstance(settings, list | tuple) or not all(
        isinstance(group, list | tuple) and len(group) == 2 and group[0] is not None for group in settings
    ):
        raise InvalidArgument(
            f"settings must be a dict of tunables or a list of (keys, tunables), not {settings!r}"
        )
    return [(keys, step_settings(tunables)) for keys, tunables in settings]
