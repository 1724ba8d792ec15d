"""Parameter sets: named tensors, sliced over the owners, with one optimizer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _core, _optimizers, _process
from ._arrays import dtype_name
from ._errors import NotFound
from ._future import Future, RequestFuture

if TYPE_CHECKING:
    from ._client import Client


@dataclass(frozen=True)
class Async:
    """The consistency under which each push is a step of its own, applied as it arrives."""


class ParameterSet:
    """A handle from `Client.parameters`. Thread-safe; it can be pickled, and survives fork().

    Values and gradients have the structure of `init`: one array, or a dict of them. Arrays given to an
    `_async` method must be left alone until its future is complete. Once the set is dropped the handle
    raises NotFound, even if another set takes the name.
    """

    __slots__ = ("_client", "_generation", "_handle", "_name", "_pid")

    def __init__(
        self, client: Client, name: str, generation: int, handle: _core.ParameterSet | None = None
    ) -> None:
        self._client = client
        self._name = name
        self._generation = generation
        self._handle = handle
        self._pid = _process.state.pid

    @property
    def name(self) -> str:
        return self._name

    @property
    def created(self) -> bool:
        """Whether this handle's `init` was the one that won."""
        return self._native().created()

    @property
    def version(self) -> int:
        """The optimizer steps behind this handle's last pull: the least over the owners that it asked."""
        return self._native().version()

    @property
    def optimizer(self) -> _optimizers.Optimizer | None:
        """The rule and its settings as of this handle's opening or last `configure`, without `no_decay`."""
        described = self._native().optimizer()
        return None if described is None else _optimizers.from_native(*described)

    def keys(self) -> list[str]:
        """The keys in order; [""] for a set that is one array."""
        return self._native().keys()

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
        return self._native(timeout).pull(out, dtype_name(dtype), keys, timeout)

    def pull_async(
        self,
        out: Any = None,
        dtype: Any = None,
        keys: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `pull`."""
        return RequestFuture(self._native(timeout).pull_async(out, dtype_name(dtype), keys, timeout))

    def push(self, grads: Any, *, timeout: float | None = None) -> None:
        """Takes one optimizer step for the keys given. Gradients are finite floats of any width."""
        self._native(timeout).push(grads, timeout)

    def push_async(self, grads: Any, *, timeout: float | None = None) -> Future[None]:
        """Starts `push`. If nobody looks at the future, `Client.flush` raises its error."""
        return RequestFuture(self._native(timeout).push_async(grads, timeout))

    def push_pull(
        self,
        grads: Any,
        out: Any = None,
        dtype: Any = None,
        keys: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> Any:
        """A push, and a pull of exactly the version that it made, in one round trip."""
        return self._native(timeout).push_pull(grads, out, dtype_name(dtype), keys, timeout)

    def push_pull_async(
        self,
        grads: Any,
        out: Any = None,
        dtype: Any = None,
        keys: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Starts `push_pull`."""
        return RequestFuture(
            self._native(timeout).push_pull_async(grads, out, dtype_name(dtype), keys, timeout)
        )

    def assign(self, values: Any, *, timeout: float | None = None) -> None:
        """Overwrites the keys given, and leaves the optimizer's state and the version alone."""
        self._native(timeout).assign(values, timeout)

    def configure(self, *, timeout: float | None = None, **tunables: Any) -> None:
        """Changes tunables, such as `lr=0.01`, for every client."""
        self._native(timeout).configure(_optimizers.native_settings(tunables), timeout)

    def __repr__(self) -> str:
        return f"<ParameterSet {self._name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ParameterSet, (self._client, self._name, self._generation)

    def _native(self, timeout: float | None = None) -> _core.ParameterSet:
        """The C++ handle, which a copy or a forked child opens at its first use."""
        if self._handle is None or self._pid != _process.state.pid:
            handle = _core.parameters(self._client._native(), self._name, None, None, (), (), None, timeout)
            if handle.generation() != self._generation:
                raise NotFound(
                    f"the parameter set {self._name!r} of this handle was dropped, and another has its name: "
                    "open that one with client.parameters()"
                )
            self._handle, self._pid = handle, _process.state.pid
        return self._handle
