"""Objects of each kind that count their pushes, and threads that keep pushing to them."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support.counts import PATIENCE
from support.stored import IDS, WIDE
from support.waiting import wait_until

import tensorhold as ps

IN_FLIGHT = 3
REST = 0.002  # seconds between steps, so that the owners of other tests get their turn


def levels(values):
    return np.unique(values).tolist()


@contextlib.contextmanager
def repeating(*steps):
    """A thread for each step repeats it throughout the block, and at least once. Any error fails the test."""
    over = threading.Event()

    def repeat(step):
        step()
        while not over.wait(REST):
            step()

    with ThreadPoolExecutor(len(steps)) as pool:
        threads = [pool.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            over.set()
        for thread in threads:
            thread.result()


class SetCounter:
    """A step adds IN_FLIGHT to every element, in as many pushes, and gives what the last one pulled."""

    def __init__(self, client, name, size):
        self._ones = np.ones(size, np.float32)
        self._set = client.parameters(name, 0 * self._ones, optimizer=ps.Sum())

    def step(self):
        pending = [self._set.push_async(self._ones) for _ in range(IN_FLIGHT - 1)]
        pulled = self._set.push_pull(self._ones)
        ps.wait_all(pending)
        return pulled

    def read(self):
        return self._set.pull()


class TableCounter:
    """The same for rows in every partition."""

    def __init__(self, client):
        self._table = client.table("rows", 2, init=ps.Zeros(), optimizer=ps.Sum())

    def step(self):
        ps.wait_all([self._table.push_async(IDS, np.ones((len(IDS), 2))) for _ in range(IN_FLIGHT)])
        return self.read()

    def read(self):
        return self._table.pull(IDS)


class RoundCounter:
    """The same in one round of two workers, whose gradients average to IN_FLIGHT."""

    def __init__(self, clients):
        self._mean = np.full(WIDE, IN_FLIGHT, np.float32)
        self._hers, self._his = (
            client.parameters("rounds", 0 * self._mean, optimizer=ps.Sum(), consistency=ps.Sync(2))
            for client in clients
        )

    def step(self):
        self._hers.push(self._mean - 1)
        waiting = self._hers.pull_async()
        return [self._his.push_pull(self._mean + 1), waiting.result()]

    def read(self):
        return self._hers.pull()


def open_counters(connect):
    near, far = connect(), connect(shared_memory=False)
    return {
        "a small set": SetCounter(near, "small", 16),
        "a set that spans partitions": SetCounter(far, "spanning", WIDE),
        "a table": TableCounter(near),
        "a Sync set": RoundCounter([near, far]),
    }


@contextlib.contextmanager
def counting(connect):
    """Threads push throughout the block, and fail on any error and on any read that is not the exact total.

    Gives a function that waits until every counter has taken a further step from start to end. At the
    block's end new clients must read the totals too.
    """
    counters, over = open_counters(connect), threading.Event()
    steps = dict.fromkeys(counters, 0)

    def count(name):
        while not over.wait(REST):
            assert levels(counters[name].step()) == [IN_FLIGHT * (steps[name] + 1)], name
            steps[name] += 1

    def advance():
        goals = {name: taken + 2 for name, taken in steps.items()}

        def reached():
            for thread in threads:
                if thread.done():
                    thread.result()
            return all(steps[name] >= goal for name, goal in goals.items())

        wait_until(reached, 2 * PATIENCE)  # after a call's own deadline, whose error tells more

    with ThreadPoolExecutor(len(counters)) as pool:
        threads = [pool.submit(count, name) for name in counters]
        try:
            advance()
            yield advance
            advance()
        finally:
            over.set()
        for thread in threads:
            thread.result()
    totals = {name: levels(counter.read()) for name, counter in open_counters(connect).items()}
    assert totals == {name: [IN_FLIGHT * taken] for name, taken in steps.items()}
