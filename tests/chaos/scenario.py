"""One run on a static cluster: start it, let faults loose on it, heal it, and judge."""

import collections
import contextlib
import math

from support.counts import LEASE, PATIENCE, await_empty
from support.keys import Keys

import tensorhold as ps
from chaos import verdict
from chaos.faults import Deck, of_links, of_processes, torment
from chaos.ledger import DIM, LEAST_PART, MOST_PUSHES_PER_SECOND, OWNERS, SET_SHARE, Journal, Ledger
from chaos.nodes import Owner, Worker, working

WORKERS = ("client-0", "client-1", "client-2")
NODES = OWNERS + WORKERS
GREMLINS = 2  # faults at a time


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


def faults(owners, workers, network):
    return {
        "owner kills": of_processes(owners, Owner.kill),
        "owner restarts": of_processes(owners, Owner.restart),
        "owner pauses": of_processes(owners, Owner.pause),
        "client kills": of_processes(workers, Worker.kill),
        "client pauses": of_processes(workers, Worker.pause),
        "partitions": of_links(network.victims, network.partition),
        "lossy spells": of_links(network.victims, network.loss),
    }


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
    keys, address = Keys(programs / "psctl", folder / "keys"), ",".join(map(network.address, OWNERS))
    flags = (
        *("--members", ",".join(f"{owner}={network.address(owner)}" for owner in OWNERS)),
        *("--checkpoint-every", "500ms", "--lease-ttl", f"{LEASE}s"),
    )

    def connect():
        return ps.connect(address, name="judge", timeout=PATIENCE, key_file=keys["admin"])

    with contextlib.ExitStack() as stack:
        owners = [Owner(name, programs / "psd", network, folder, flags) for name in OWNERS]
        for owner in owners:
            stack.callback(owner.end)
            owner.start()
        with connect() as client:
            ledgers = lay_out(client, owners, seconds)
            client.checkpoint()

        workers = [
            Worker(
                name,
                "chaos.worker",
                network,
                folder,
                seed + (number << 32),
                address=address,
                ledger=vars(ledger),
            )
            for number, (name, ledger) in enumerate(zip(WORKERS, ledgers, strict=True), 1)
        ]
        deck = Deck(lambda: faults(owners, workers, network), seed, again=["owner kills"])
        with working(workers, stack):
            report = verdict.Report(torment([deck] * GREMLINS, seconds, folder), [])

        with connect() as client:
            await_empty(client)
            for name, ledger in zip(WORKERS, ledgers, strict=True):
                calls, cells = Journal(folder / f"{name}.journal").read(), ledger.cells(client)
                report.figures += tally(calls, cells)
                report.complaints += [f"{name}: {c}" for c in verdict.complaints(calls, cells)]
        for worker in workers:
            worker.end()
        for owner in owners:
            owner.stop()
            report.complaints += owner.errors()
    return report
