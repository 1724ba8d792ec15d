"""The workers that this one knows, and which of them have ended.

A fixed group is one cluster, whose owners are the workers. In an open group each worker is a cluster of its
own, since a static cluster's members never change. It then has a client for each peer that it has called.
"""

import operator
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from .. import _core
from .._client import Client
from .._connect import connect
from .._errors import Error
from ._errors import InvalidArgument, NotFound, OwnerLost, twin_of
from ._options import WorkerInfo
from ._rendezvous import Entry, Meeting, require_reachable

GIVE_UP_AFTER = 10.0  # seconds of silence, which is also how long a worker's leases last
_SUSPICIOUS_SILENCE = 0.05
_PAUSE_BETWEEN_PROBES = 0.5
_LONGEST_MEMBER_NAME = 63


def member_name(name: str, rank: int) -> str:
    """A worker's name as an owner. No worker has a '.' in its own, so these stay distinct."""
    if len(name) > _LONGEST_MEMBER_NAME:
        return f"{name[:48]}...{rank}".replace(":", ".")
    return name.replace(":", ".")


class Peer:
    """A worker, which may be this one."""

    def __init__(self, entry: Entry, client: Client | None, key_file: str | None, holder: str) -> None:
        self.entry = entry
        self.info = WorkerInfo(entry.name, entry.rank)
        self.member = member_name(entry.name, entry.rank)
        self.has_ended = False
        self.next_probe = 0.0
        self.connected = client
        self._key_file, self._holder = key_file, holder
        self._native: _core.Client | None = None
        self._connecting = threading.Lock()

    def client(self) -> Client:
        """The way to it. Raises OwnerLost if it is known to have ended."""
        if self.connected is None and not self.has_ended:
            with self._connecting:
                self._connect()
        if self.connected is None or self.has_ended:
            raise OwnerLost(f"the worker {self.info.name} has stopped or died", owner=self.member)
        return self.connected

    def native(self) -> _core.Client:
        """The binding's handle behind `client()`."""
        if self._native is None or self.has_ended:
            self._native = self.client()._native()
        return self._native

    def _connect(self) -> None:
        if self.connected is None:
            try:
                self.connected = connect(
                    self.entry.address,
                    name=self._holder,
                    key_file=self._key_file,
                    give_up_after=GIVE_UP_AFTER,
                )
            except Error as error:
                raise twin_of(error) from None


class Group:
    """Thread-safe."""

    def __init__(
        self, meeting: Meeting, own: Entry, client: Client, key_file: str | None, entries: list[Entry]
    ) -> None:
        self.is_open = meeting.world_size is None
        self.own = Peer(own, client, key_file, client.name)
        self._meeting, self._key_file = meeting, key_file
        self._lock = threading.Lock()
        self._peers: dict[Entry, Peer] = {own: self.own}
        self._by_key: dict[object, Peer] = {}  # by name and by rank
        self._learn([own] if self.is_open else entries)

    def peer(self, to: Any) -> Peer:
        """From a name, a rank or a WorkerInfo."""
        if type(to) is not str and type(to) is not int:
            to = _key_of(to)
        peer = self._by_key.get(to)
        if self.is_open and peer is not None and peer.connected is None:
            peer.has_ended = peer.has_ended or peer.entry.has_ended()
        if self.is_open and (peer is None or peer.has_ended):
            self._look_for_newcomers()
            peer = self._by_key.get(to)
        if peer is None:
            names = ", ".join(each.info.name for each in self.peers()[:16])
            raise NotFound(f"there is no worker {to!r}; the group has {names}")
        return peer

    def peers(self) -> list[Peer]:
        """By rank, this worker too. An open group's are those that run now."""
        if self.is_open:
            self._look_for_newcomers()
        peers = sorted(set(self._by_key.copy().values()), key=lambda peer: peer.info.id)
        return [peer for peer in peers if not (self.is_open and (peer.has_ended or peer.entry.has_ended()))]

    def has(self, peer: Peer) -> bool:
        return self._peers.get(peer.entry) is peer

    def clients(self) -> dict[Client, dict[str, Peer]]:
        """Each with its peers, by their names as owners."""
        found: dict[Client, dict[str, Peer]] = defaultdict(dict)
        for peer in self._peers.copy().values():
            if peer.connected is not None and not peer.connected.closed:
                found[peer.connected][peer.member] = peer
        return found

    def notice_deaths(self) -> None:
        """Fails the calls to each silent worker whose port is closed, long before its silence would."""
        for client, peers in self.clients().items():
            for member, silence in client._native().silences().items():
                peer = peers[member]
                if (
                    not peer.has_ended
                    and silence > _SUSPICIOUS_SILENCE
                    and time.monotonic() > peer.next_probe
                ):
                    peer.has_ended = peer.entry.has_ended()
                    peer.next_probe = time.monotonic() + _PAUSE_BETWEEN_PROBES
                if peer.has_ended:
                    client._native().give_up_on(member)
                if peer.has_ended and self.is_open and peer is not self.own:
                    client.close(timeout=0)

    def _look_for_newcomers(self) -> None:
        with suppress(RuntimeError):  # the store has gone with rank 0, so nobody can have joined
            self._learn(self._meeting.joined())

    def _learn(self, entries: list[Entry]) -> None:
        with self._lock:
            shared = None if self.is_open else self.own.connected
            for entry in entries:
                if entry not in self._peers:
                    with suppress(RuntimeError):
                        require_reachable(self.own.entry, entry)
                        self._peers[entry] = Peer(entry, shared, self._key_file, self.own.member)
            for entry in filter(self._peers.__contains__, entries):
                # One that was refused for a name or rank in use must not hide the worker that has it.
                for key in (entry.name, entry.rank):
                    known, peer = self._by_key.get(key), self._peers[entry]
                    if known is None or (
                        known is not peer and not peer.has_ended and known.entry.has_ended()
                    ):
                        self._by_key[key] = peer


def _key_of(to: Any) -> str | int:
    if isinstance(to, WorkerInfo):
        return to.name
    try:
        return str(to) if isinstance(to, str) else operator.index(to)
    except TypeError:
        raise InvalidArgument(
            f"a worker is given by its name, its rank or its WorkerInfo, not {to!r}"
        ) from None
