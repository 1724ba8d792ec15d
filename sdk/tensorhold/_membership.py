"""The part of a client that sees and changes which owners have which partitions."""

from typing import NamedTuple

from ._connection import Connection


class Member(NamedTuple):
    """An owner of the cluster."""

    name: str
    address: str


class PartitionInfo(NamedTuple):
    """A share of the named objects, and the owners that have it."""

    partition: int
    head: str | None  # the owner that serves it; None while it is down
    copies: list[str]  # the owners that have all of it, the head first
    wanted: list[str]  # where its copies are going
    epoch: int  # rises whenever its copies change
    bytes: int  # of one copy
    state: str  # "ok", "degraded" (too few copies), "moving" or "down"


class Membership(Connection):
    """A base of `Client`. The methods that change something need a replicated cluster."""

    __slots__ = ()

    def members(self) -> list[Member]:
        """The cluster's owners, also those that are down. A change shows within about a second."""
        return [Member(*row) for row in self._native().members()]

    def partitions(self, *, timeout: float | None = None) -> list[PartitionInfo]:
        """Every partition, by its number. A static cluster has one for each owner."""
        return [PartitionInfo(*row) for row in self._native().partitions(timeout)]

    def drain(self, owner: str, force: bool = False, *, timeout: float | None = None) -> None:
        """Begins to move an owner's copies elsewhere. It leaves `members` when it has none.

        Raises Conflict if too few owners would be left, or if the owner is down with a last copy.

        Args:
            force: The owner leaves even while it hosts references, which are then lost.
        """
        self._native().drain(owner, bool(force), timeout)

    def set_copies(self, copies: int, *, timeout: float | None = None) -> None:
        """Changes how many copies each partition has. Raises Conflict if there are fewer owners."""
        self._native().set_copies(copies, timeout)

    def recover_partition(self, partition: int, *, timeout: float | None = None) -> None:
        """Accepts a loss: a partition that is down goes on from the newest state that a running owner has.

        If no owner has any, it goes on empty. Raises Conflict unless the partition is down.
        """
        self._native().recover_partition(partition, timeout)
