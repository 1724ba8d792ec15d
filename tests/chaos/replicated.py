"""One run with replicas: owners, etcd and clients each have faults of their own, all at the same time.

Only one owner suffers at a time, so no client may see an error.
"""

import collections
import contextlib
import functools
import random
import threading
import time

from support.counts import PATIENCE, await_empty
from support.etcd import Certificates, Etcd, Member
from support.keys import Keys
from support.partitions import await_dropped, await_left, await_ok, await_partitions

import tensorhold as ps
from chaos import history
from chaos.faults import Deck, of_links, of_processes, torment
from chaos.nodes import Owner, Worker, working
from chaos.verdict import Report
from chaos.witness import COUNTERS, READER, WRITERS, history_file

OWNERS = ("ps-0", "ps-1", "ps-2", "ps-3")  # the last is a spare at first
ETCD = ("etcd-0", "etcd-1", "etcd-2")
WORKERS = (*WRITERS, READER)
NODES = OWNERS + ETCD + WORKERS
COPIES = 2
POLL = 1.5  # seconds in which every owner has read etcd, and has acted on its last suspicion


class Cluster:
    """The owners and their etcd. Each fault is a context manager, and heals at the block's end."""

    def __init__(self, stack, programs, network, folder):
        self._network = network
        self._etcd_serves = threading.RLock()  # held by etcd's faults, and by what cannot be done without it
        keys = Keys(programs / "psctl", folder / "keys")
        certificates = Certificates(folder / "certificates", map(network.host, ETCD))
        peers = {name: f"{network.host(name)}:2380" for name in ETCD}
        members = [
            Member(name, f"{network.host(name)}:2379", peers, folder, certificates, network.prefix(name))
            for name in ETCD
        ]
        self._etcd = stack.enter_context(Etcd(members))

        flags = (
            *("--etcd", self._etcd.urls, "--cluster", "chaos", *certificates.psd_flags),
            *("--copies", str(COPIES), "--replace-after", "3s", "--checkpoint-every", "5s"),
        )
        self.everyone = [
            Owner(name, programs / "psd", network, folder, ("--host", name, *flags), self._etcd_serves)
            for name in OWNERS
        ]
        self.owners = self.everyone[:-1]
        for owner in self.everyone:
            stack.callback(owner.end)
        for owner in self.owners:
            owner.start()
        address = network.address(OWNERS[0])
        self.client = stack.enter_context(
            ps.connect(address, name="judge", timeout=PATIENCE, lease_ttl=PATIENCE, key_file=keys["admin"])
        )

    def settle(self):
        return await_ok(self.client, [owner.name for owner in self.owners], COPIES)

    def owner_faults(self):
        """A pass over these adds one owner and drains one, so that there are always from two to four."""
        names, network = [owner.name for owner in self.owners], self._network
        spares = [owner for owner in self.everyone if owner not in self.owners]
        faults = {
            "owner kills": of_processes(self.owners, Owner.kill),
            "owner restarts": of_processes(self.owners, Owner.restart),
            "owner pauses": of_processes(self.owners, Owner.pause),
            "wiped disks": of_processes(self.owners, self._wipe),
            "owners added": of_processes(spares, self._add),
            "owners drained": of_processes(self.owners, self._drain),
            "owner partitions": of_links(names, network.partition),
            "owner partitions, one-way": of_links(names, network.one_way_partition),
            "owners that only clients reach": of_links(names, self._depose),
            "owner lossy spells": of_links(names, network.loss),
        }
        return {
            kind: {victim: functools.partial(self._alone, afflict) for victim, afflict in victims.items()}
            for kind, victims in faults.items()
        }

    def etcd_faults(self):
        return {
            "etcd's leader killed": {"etcd": lambda _: self._kill_etcd(lambda: [self._etcd.leader()])},
            "etcd down": {"etcd": lambda _: self._kill_etcd(lambda: self._etcd.members)},
        }

    @contextlib.contextmanager
    def _alone(self, afflict, rng):
        """The last fault's copies are made up for first. Moves may still be under way."""

        def full(partitions):
            return all(len(each.copies) >= COPIES for each in partitions)

        await_partitions(self.client, full, "no copy is missing")
        with afflict(rng):
            yield

    @contextlib.contextmanager
    def _wipe(self, owner):
        """A disk can be spared only if it has no last copy, which a late suspicion could still make it."""
        with self._etcd_serves:
            time.sleep(POLL)
            self.settle()
            owner.end()
            await_dropped(self.client, owner.name)
        owner.wipe()
        yield
        owner.start()

    @contextlib.contextmanager
    def _add(self, owner):
        owner.start()
        self.owners.append(owner)
        yield

    @contextlib.contextmanager
    def _drain(self, owner):
        with self._etcd_serves:
            self.settle()  # or an owner might still count as down, and too few be left
            self.client.drain(owner.name)
        yield
        await_left(self.client, owner.name)
        self.owners.remove(owner)
        owner.stop()

    def _depose(self, name, _):
        """The others take over, and the old head cannot know: only its reads' confirmations hold it back."""
        return self._network.cut(name, [other for other in OWNERS + ETCD if other != name])

    @contextlib.contextmanager
    def _kill_etcd(self, choose):
        with self._etcd_serves, self._etcd.killed(choose()):
            yield


def client_faults(workers, network):
    return {
        "client pauses": of_processes(workers, Worker.pause),
        "client partitions": of_links(WORKERS, network.partition),
        "client lossy spells": of_links(WORKERS, network.loss),
    }


def judge(client, folder, report):
    """The judge's own read comes after all pushes, so the checker holds it to the exact totals."""
    for counter in COUNTERS:
        lines = (
            line for name in WORKERS for line in history_file(folder, counter, name).read_text().splitlines()
        )
        events = [*map(history.from_line, lines), counter.read(counter.open(client), client.name)]
        report.figures += collections.Counter(
            "pushes" if isinstance(event, history.Push) else "reads" for event in events
        )
        found = history.complaints(events, WRITERS, counter.atomic)
        report.complaints += [f"{counter.name}: {complaint}" for complaint in found]


def play(programs, network, folder, seconds, seed):
    """Raises AssertionError if something hangs, dies or leaks. The logs and histories stay in `folder`."""
    (folder / "histories").mkdir()
    rng = random.Random(seed)
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, programs, network, folder)
        epochs = sum(each.epoch for each in cluster.settle())
        for counter in COUNTERS:
            counter.open(cluster.client)

        # Each knows one owner at first, and must learn of the others.
        workers = [
            Worker(
                name, "chaos.witness", network, folder, rng.getrandbits(64), address=network.address(owner)
            )
            for name, owner in zip(WORKERS, OWNERS, strict=False)
        ]
        decks = [
            Deck(cluster.owner_faults, rng.getrandbits(64), longest_calm=0.5),
            Deck(cluster.etcd_faults, rng.getrandbits(64), longest_calm=20),  # most failovers find it serving
            Deck(lambda: client_faults(workers, network), rng.getrandbits(64)),
        ]
        with working(workers, stack):
            report = Report(torment(decks, seconds, folder), [])

        report.figures["changes of chain"] = sum(each.epoch for each in cluster.settle()) - epochs
        await_empty(cluster.client)
        judge(cluster.client, folder, report)
        for worker in workers:
            worker.end()
        cluster.client.close()
        for owner in cluster.owners:
            owner.stop()
        report.complaints += [error for owner in cluster.everyone for error in owner.errors()]
    return report
