"""A client of a replicated cluster, which records its pushes and reads. Any error ends the process.

A line on stdin says that all is healed: it finishes its calls, and says "done".
"""

import json
import random
import sys
import threading
import time
from pathlib import Path

import numpy as np
from support.counts import PATIENCE

import tensorhold as ps
from chaos.history import Push, Read, as_line
from chaos.ledger import LEAST_PART
from chaos.worker import MOST_IN_FLIGHT, in_background, obey

WRITERS = ("client-0", "client-1")
READER = "client-2"  # No write of its own ever makes it leave a deposed head.


class Counter:
    """A column for each writer. `rest` is the mean time between two turns, in seconds."""

    def __init__(self, name, rows, rest):
        self.name, self.rest = name, rest
        self._zeros = np.zeros((rows, len(WRITERS)), np.float32)

    def read(self, handle, client_name):
        start = time.monotonic()
        values = self._pull(handle)
        end = time.monotonic()
        least, most = (
            dict(zip(WRITERS, bound(values, 0).tolist(), strict=True)) for bound in (np.min, np.max)
        )
        return Read(client_name, start, end, least, most)

    def push(self, handle, writer, count):
        """So many at once."""
        gradient = self._zeros.copy()
        gradient[:, WRITERS.index(writer)] = 1
        for start, future in [(time.monotonic(), self._push_async(handle, gradient)) for _ in range(count)]:
            future.result()
            yield Push(writer, start, time.monotonic())


class SetCounter(Counter):
    atomic = True

    def open(self, client):
        return client.parameters(self.name, self._zeros, optimizer=ps.Sum())

    def _pull(self, handle):
        return handle.pull()

    def _push_async(self, handle, gradient):
        return handle.push_async(gradient)


class TableCounter(Counter):
    atomic = False  # only for each partition

    def open(self, client):
        return client.table(self.name, len(WRITERS), init=ps.Zeros(), optimizer=ps.Sum())

    def _pull(self, handle):
        return handle.pull(range(len(self._zeros)), create=False)

    def _push_async(self, handle, gradient):
        return handle.push_async(range(len(gradient)), gradient)


# A small set is on one partition, so there are several, for each owner to be the head of some.
COUNTERS = (
    *(SetCounter(f"small-{number}", 4, rest=0.1) for number in range(6)),
    SetCounter("spanning", 3 * LEAST_PART // len(WRITERS), rest=0.3),
    TableCounter("table", 100, rest=0.1),
)


def history_file(folder, counter, client_name):
    return folder / "histories" / f"{counter.name}.{client_name}"


def witness(client, counter, folder, rng, healed):
    handle = counter.open(client)
    with history_file(folder, counter, client.name).open("w", buffering=1) as history:
        while not healed.wait(rng.uniform(0, 2 * counter.rest)):
            if client.name in WRITERS:
                history.writelines(
                    map(as_line, counter.push(handle, client.name, rng.randint(1, MOST_IN_FLIGHT)))
                )
            history.write(as_line(counter.read(handle, client.name)))


def main(name, life, seed, address, folder):
    assert life == 1, "a witness that was killed would leave pushes of unknown outcome"
    folder, healed, rng = Path(folder), threading.Event(), random.Random(seed)
    obeying = in_background(obey, healed)
    options = {"timeout": PATIENCE, "lease_ttl": PATIENCE, "shared_memory": False}
    with ps.connect(address, name=name, key_file=folder / "keys" / "worker.key", **options) as client:
        threads = [
            in_background(witness, client, counter, folder, random.Random(rng.getrandbits(64)), healed)
            for counter in COUNTERS
        ]
        print("counting", flush=True)
        for thread in threads:
            thread.join()
        print("done", flush=True)
        obeying.join()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
