"""How workers find each other: through torch's store, which carries only names and addresses."""

import ipaddress
import itertools
import json
import os
import socket
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlparse

import torch.distributed as dist
from torch.distributed.rendezvous import _create_store_from_options

from ._errors import Conflict, PermissionDenied

_LOOPBACK = "127.0.0.1"
_meetings = itertools.count()  # a store may outlive a group, and serve the next


class Entry(NamedTuple):
    """What a worker tells the others."""

    name: str
    rank: int
    host: str
    port: int
    machine: str  # the same for processes that share a loopback interface

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)

    def has_ended(self) -> bool:
        """Whether its machine says that nothing listens there. Silence proves nothing."""
        try:
            socket.create_connection((self.host, self.port), timeout=0.25).close()
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
        return False


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def this_machine() -> str:
    return (
        f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{os.stat('/proc/self/ns/net').st_ino}"
    )


def choose_hosts(init_method: str, host: str | None, may_leave_loopback: bool) -> tuple[str, str]:
    """Where to listen, and what the others dial."""
    if host is not None:
        return socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][:1] * 2  # type: ignore[return-value]
    url = urlparse(init_method)
    master = os.environ.get("MASTER_ADDR") if url.scheme == "env" else url.hostname
    if not may_leave_loopback or _is_loopback(master or ""):
        return _LOOPBACK, _LOOPBACK
    master = master or socket.gethostname()
    family, *_, address = min(socket.getaddrinfo(master, 1, type=socket.SOCK_DGRAM))
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)  # sends nothing, and picks the interface
        own = probe.getsockname()[0]
    # Many machines know their own name as a loopback address.
    return ("0.0.0.0", master) if _is_loopback(own) else (own, own)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Meeting:
    """The store, as one worker uses it. A group without a `world_size` is open: workers come and go."""

    def __init__(self, options: Any, rank: int, world_size: int | None) -> None:
        if world_size:
            store, self.rank, _ = next(dist.rendezvous(options.init_method, rank=rank, world_size=world_size))
        else:
            is_from_environment = urlparse(options.init_method).scheme == "env"
            self.rank = int(os.environ.get("RANK", rank)) if is_from_environment else rank
            world_size = int(os.environ.get("WORLD_SIZE", "0")) if is_from_environment else None
            store = _create_store_from_options(options, rank)
        self.world_size = world_size or None

        # torchrun keeps one store for all of a job's attempts.
        store = dist.PrefixStore(f"tensorhold/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}", store)
        kind = "fixed" if self.world_size else "open"
        if store.compare_set("kind", "", kind).decode() != kind:
            raise Conflict("some workers gave init_rpc() a world_size, and others gave none")
        self._store = dist.PrefixStore(str(next(_meetings)), store) if self.world_size else store
        self._entries: list[Entry] = []

    def exchange(self, own: Entry) -> list[Entry]:
        """Every worker of a fixed group, by rank. It waits for all."""
        assert self.world_size is not None
        if self._store.add(f"claims/{own.rank}", 1) > 1:
            raise Conflict(
                f"two workers have the rank {own.rank}, or the store's file is left from an earlier run"
            )
        self._store.set(f"entry/{own.rank}", json.dumps(own))
        entries = [self._read(rank) for rank in range(self.world_size)]
        self.wait_for_all("read")  # or a worker that raises below could take the store with it
        first_with: dict[str, Entry] = {}
        for entry in entries:
            if (first := first_with.setdefault(entry.name, entry)) is not entry:
                raise Conflict(f"the ranks {first.rank} and {entry.rank} are both called {entry.name!r}")
            require_reachable(entries[0], entry)
            require_reachable(own, entry)
        return entries

    def wait_for_all(self, step: str) -> None:
        """Rank 0 leaves last, since the store may live in its process."""
        for stage, waits in ((f"{step}/came", True), (f"{step}/left", self.rank == 0)):
            if self._store.add(f"{stage}/count", 1) == self.world_size:
                self._store.set(stage, "")
            elif waits:
                self._store.wait([stage])

    def join(self, own: Entry) -> None:
        """Adds a worker to an open group. It may take the name and rank of one that has ended."""
        for entry in self.joined():
            if (entry.name == own.name or entry.rank == own.rank) and self._is_running(entry, own):
                raise Conflict(f"the group has a worker {entry.name!r} with the rank {entry.rank} already")
            if entry.machine != own.machine and self._is_running(entry, own):
                require_reachable(own, entry)
        known, number = len(self._entries), self._store.add("joined", 1) - 1
        self._store.set(f"entry/{number}", json.dumps(own))
        for entry in self.joined()[known:number]:
            if entry.name == own.name or entry.rank == own.rank:
                raise Conflict(
                    f"a worker {entry.name!r} with the rank {entry.rank} is joining at the same time"
                )

    def joined(self) -> list[Entry]:
        """All that have ever joined an open group, the latest last."""
        known = self._entries
        self._entries = known + [
            self._read(number) for number in range(len(known), self._store.add("joined", 0))
        ]
        return self._entries

    def _is_running(self, entry: Entry, own: Entry) -> bool:
        is_out_of_sight = entry.machine != own.machine and _is_loopback(entry.host)
        return is_out_of_sight or (entry.address != own.address and not entry.has_ended())

    def _read(self, number: int) -> Entry:
        return Entry(*json.loads(self._store.get(f"entry/{number}")))


def require_reachable(own: Entry, other: Entry) -> None:
    """A worker on loopback dials nothing else, whatever the store says."""
    if (_is_loopback(own.host) or _is_loopback(other.host)) and (
        own.machine != other.machine or not (_is_loopback(own.host) and _is_loopback(other.host))
    ):
        raise PermissionDenied(
            f"{own.name} ({own.host}) and {other.name} ({other.host}) do not share a loopback interface. "
            "Across machines, every worker needs init_rpc(key_file=...) with owner.key from `psctl keygen`, "
            "or insecure=True on a network that you trust"
        )
