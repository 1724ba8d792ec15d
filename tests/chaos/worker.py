"""One life of a counting client, which also makes, shares and drops references.

A line on stdin says that all is healed: it pushes until one succeeds, lets go of everything, and says "done".
It stays connected until stdin ends, so that no leak is hidden by the end of its leases.
"""

import contextlib
import itertools
import json
import os
import random
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
from support.counts import LEASE, PATIENCE, PENDING, await_counts

import tensorhold as ps
from chaos.ledger import MOST_PUSHES_PER_SECOND, OWNERS, SET_SHARE, TIMEOUT, Call, Journal, Ledger

MOST_IN_FLIGHT = 4
MOST_REFERENCES = 20
TICKET_TTL = 2
CASUALTIES = (ps.Timeout, ps.Unavailable, ps.Expired, ps.OwnerLost)


class Counter:
    def __init__(self, client, ledger, journal, life, rng):
        self._client, self._ledger, self._journal, self._life, self._rng = client, ledger, journal, life, rng
        earlier = [call.kind for call in journal.read()]
        self._cells = {kind: itertools.count(earlier.count(kind)) for kind in ("table", "set")}
        self._handles = {}
        while len(self._handles) < len(self._cells):
            self._settle(self._begin("open", None), self._open)

    def burst(self):
        """A few pushes at once. Gives whether all succeeded."""
        started = []
        for _ in range(self._rng.randint(1, MOST_IN_FLIGHT)):
            kind = "set" if self._rng.random() < SET_SHARE else "table"
            call = self._begin(kind, next(self._cells[kind]))
            started.append((call, self._ledger.push_async(self._handles[kind], kind, call.cell)))
        for call, future in started:
            self._settle(call, future.result)
        time.sleep(len(started) / MOST_PUSHES_PER_SECOND)
        return not any(call.error for call, _ in started)

    def _open(self):
        self._handles = {kind: self._ledger.open(self._client, kind) for kind in self._cells}

    def _begin(self, kind, cell):
        call = Call(self._life, kind, cell, time.monotonic())
        self._journal.write(call)
        return call

    def _settle(self, call, wait):
        try:
            wait()
            call.outcomes = dict.fromkeys(OWNERS, "ran")
        except ps.Error as error:
            call.outcomes = {owner: error.outcomes.get(owner, error.outcome) for owner in OWNERS}
            call.error, call.error_owner, call.message = type(error).__name__, error.owner, str(error)
        call.end = time.monotonic()
        self._journal.write(call)


class Juggler:
    """Holds references, each with the number that its value is filled with."""

    def __init__(self, client, folder, rng):
        self._client, self._folder, self._rng = client, folder, rng
        self._held = []

    def run(self, healed):
        while not healed.wait(0.01):
            moves = [self._put, self._adopt]
            if self._held:
                moves += [self._add, self._share, self._fetch, self._drop]
            with contextlib.suppress(*CASUALTIES):
                self._rng.choice(moves)()
            del self._held[:-MOST_REFERENCES]
        while self._held:
            self._drop()

    def _put(self):
        number = self._rng.randrange(1 << 30)
        self._held.append((self._client.put(np.full(100, number), on=self._rng.choice(OWNERS)), number))

    def _add(self):
        (ref, number), more = self._rng.choice(self._held), self._rng.randrange(1 << 30)
        total = self._client.remote(self._rng.choice(OWNERS), "add", ref, np.full(100, more))
        self._held.append((total, number + more))

    def _share(self):
        ref, number = self._rng.choice(self._held)
        draft = self._folder / f"ticket-{os.getpid()}"
        draft.write_text(json.dumps([ref.share(ttl=TICKET_TTL, uses=2), number]))
        draft.replace(self._folder / "ticket")

    def _adopt(self):
        with contextlib.suppress(FileNotFoundError):
            ticket, number = json.loads((self._folder / "ticket").read_text())
            self._held.append((self._client.adopt(ticket), number))

    def _fetch(self):
        ref, number = self._rng.choice(self._held)
        np.testing.assert_array_equal(ref.to_here(), np.full(100, number), "a reference gave other data")

    def _drop(self):
        self._held.pop(self._rng.randrange(len(self._held)))[0].release()


def in_background(function, *arguments):
    """Its failure is the process's."""

    def run():
        try:
            function(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def obey(healed):
    for _ in sys.stdin:
        healed.set()
    os._exit(0)


def connect(address, **options):
    while True:
        with contextlib.suppress(ps.Unavailable, ps.Timeout):
            return ps.connect(address, timeout=TIMEOUT, lease_ttl=LEASE, **options)


def main(name, life, seed, address, folder, ledger):
    folder, healed = Path(folder), threading.Event()
    obeying = in_background(obey, healed)
    client = connect(address, name=f"{name}.{life}", key_file=folder / "keys" / "worker.key")
    juggling = in_background(Juggler(client, folder, random.Random(seed + 1)).run, healed)
    counter = Counter(
        client, Ledger(**ledger), Journal(folder / f"{name}.journal"), life, random.Random(seed)
    )
    print("counting", flush=True)
    while not healed.is_set():
        counter.burst()
    while not counter.burst():
        pass

    juggling.join(PATIENCE)
    assert not juggling.is_alive(), "a call on a reference hangs"
    await_counts(client, None, **dict.fromkeys(PENDING, 0))
    print("done", flush=True)
    obeying.join()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
