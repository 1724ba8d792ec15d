"""One run: start the cluster, let faults loose on it, heal it, and judge."""

import collections
import contextlib
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from support.counts import PATIENCE, await_empty
from support.programs import run

import tensorhold as ps
from chaos import verdict
from chaos.ledger import DIM, LEAST_PART, MOST_PUSHES_PER_SECOND, OWNERS, SET_SHARE, Ledger
from chaos.nodes import Owner, Worker

WORKERS = ("client-0", "client-1", "client-2")
LONGEST_FAULT = 4  # seconds; most are short, and the long ones outlast a call and a lease
LONGEST_CALM = 1.5
GREMLINS = 2  # faults at a time


@dataclass
class Report:
    figures: collections.Counter
    complaints: list[str]

    def __str__(self):
        lines = [f"{count:>10,} {name}" for name, count in sorted(self.figures.items())]
        return "\n".join([*lines, *self.complaints[:20], f"{len(self.complaints)} complaints"])


def lay_out(client, owners, seconds):
    """Creates the ledgers. A request that times out names its owner, which tells where a row lives."""
    pushes = MOST_PUSHES_PER_SECOND * (seconds + 2 * PATIENCE)
    rows = math.ceil(pushes / DIM)
    ledgers = [Ledger(f"set-of-{name}", max(LEAST_PART, int(2 * SET_SHARE * pushes))) for name in WORKERS]
    for ledger in ledgers:
        ledger.create(client)
    table = ledgers[0].open(client, "table")

    def owner_of(future):
        try:
            future.result()
        except (ps.Timeout, ps.Unavailable) as error:
            return error.owner
        raise AssertionError("a paused owner answered")

    ids = collections.defaultdict(list)
    with contextlib.ExitStack() as pauses:
        for owner in owners:
            pauses.enter_context(owner.pause())
        candidates = range(2 * rows * len(OWNERS) * len(WORKERS))
        row_pulls = [table.pull_async(id, create=False, timeout=0.1) for id in candidates]
        for id, pull in enumerate(row_pulls):
            ids[owner_of(pull)].append(id)
        for number, ledger in enumerate(ledgers):
            ledger.ids = {owner: ids[owner][number * rows : (number + 1) * rows] for owner in OWNERS}
    return ledgers


def torment(owners, workers, network, seconds, seed, log):
    """Returns when all is healed, with how often each fault was dealt."""
    rng, lock, over = random.Random(seed), threading.Lock(), threading.Event()
    end = time.monotonic() + seconds
    dealt, busy, deck = collections.Counter(), set(), []

    # A fault has victims, each a name and what afflicts it. A process and its network can suffer at once.
    faults = {
        "owner kills": {owner.name: lambda _, owner=owner: owner.kill() for owner in owners},
        "owner restarts": {owner.name: lambda _, owner=owner: owner.restart() for owner in owners},
        "owner pauses": {owner.name: lambda _, owner=owner: owner.pause() for owner in owners},
        "client kills": {worker.name: lambda _, worker=worker: worker.kill() for worker in workers},
        "client pauses": {worker.name: lambda _, worker=worker: worker.pause() for worker in workers},
        "partitions": {f"{n}'s link": lambda rng, n=n: network.partition(n, rng) for n in network.victims},
        "lossy spells": {f"{n}'s link": lambda rng, n=n: network.loss(n, rng) for n in network.victims},
    }

    def draw():
        """From a shuffled deck, so that even a short run sees every kind. None once it is over."""
        with lock:
            if over.is_set() or (time.monotonic() > end and len(dealt) == len(faults)):
                return None
            if not deck:
                deck.extend([*faults, "owner kills"])
                rng.shuffle(deck)
            kind, own_rng = deck.pop(), random.Random(rng.getrandbits(64))
            victim = own_rng.choice([name for name in faults[kind] if name not in busy])
            busy.add(victim)
            dealt[kind] += 1
            return kind, victim, own_rng

    def gremlin():
        try:
            while drawn := draw():
                kind, victim, own_rng = drawn
                duration = LONGEST_FAULT * own_rng.random() ** 2
                print(f"{time.monotonic():.3f} {kind}: {victim}, {duration:.2f} s", file=log, flush=True)
                with faults[kind][victim](own_rng):
                    over.wait(duration)
                with lock:
                    busy.remove(victim)
                over.wait(own_rng.uniform(0, LONGEST_CALM))
        except BaseException:
            over.set()
            raise

    with ThreadPoolExecutor(GREMLINS) as pool:
        try:
            for finished in [pool.submit(gremlin) for _ in range(GREMLINS)]:
                finished.result()
        finally:
            over.set()
    return collections.Counter({f"faults: {kind}": count for kind, count in dealt.items()})


def tally(calls, cells):
    figures = collections.Counter(f"errors: {call.error}" for call in calls if call.error)
    for push in (call for call in calls if call.kind != "open"):
        figures["pushes"] += 1
        for owner, outcome in push.outcomes.items():
            fate = "there" if cells[push.kind, owner].flat[push.cell] else "absent"
            figures[f"shares of pushes: {outcome}, and {fate} in the end"] += 1
    return figures


def play(programs, network, folder, seconds, seed):
    """Raises AssertionError if something hangs, dies or leaks. The logs and journals stay in `folder`."""
    keygen = run(programs / "psctl", "keygen", folder / "keys")
    assert keygen.returncode == 0, keygen.stderr

    def connect():
        address = ",".join(map(network.address, OWNERS))
        return ps.connect(address, name="judge", timeout=PATIENCE, key_file=folder / "keys/admin.key")

    with contextlib.ExitStack() as stack:
        owners = [Owner(name, programs / "psd", network, folder) for name in OWNERS]
        for owner in owners:
            stack.callback(owner.end)
            owner.start()
        with connect() as client:
            ledgers = lay_out(client, owners, seconds)
            client.checkpoint()

        workers = [
            Worker(name, ledger, network, folder, seed + (number << 32))
            for number, (name, ledger) in enumerate(zip(WORKERS, ledgers, strict=True), 1)
        ]
        for worker in workers:
            stack.callback(worker.end)
            worker.start()
        for worker in workers:
            worker.await_word("counting")

        with (folder / "faults.log").open("w") as log:
            report = Report(torment(owners, workers, network, seconds, seed, log), [])

        for worker in workers:
            worker.tell_healed()
        for worker in workers:
            worker.await_word("done")
        with connect() as client:
            await_empty(client)
            for worker in workers:
                calls, cells = worker.journal.read(), worker.ledger.cells(client)
                report.figures += tally(calls, cells)
                report.complaints += [f"{worker.name}: {c}" for c in verdict.complaints(calls, cells)]
        for worker in workers:
            worker.end()
        for owner in owners:
            owner.stop()
            report.complaints += owner.errors()
    return report
