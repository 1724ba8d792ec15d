"""An owner that is killed while a new state replaces an object leaves no mixture that anyone can read."""

import contextlib
import random
import threading
import time

import numpy as np
import pytest
from support.counts import PATIENCE
from support.waiting import wait_until

import tensorhold as ps

IDS = np.arange(5000)
ONES = np.ones((len(IDS), 100), np.float32)


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(owners=2, data_dir=tmp_path) as started:
        yield started


class Counter:
    """A set or a table that spans the owners."""

    def __init__(self, client, kind):
        self._ids = (IDS,) if kind == "table" else ()
        if kind == "table":
            self.handle = client.table("m", 100, init=ps.Zeros(), optimizer=ps.Sum())
        else:
            self.handle = client.parameters("m", 0 * ONES, optimizer=ps.Sum())

    def push(self):
        self.handle.push(*self._ids, ONES)

    def levels(self):
        return np.unique(self.handle.pull(*self._ids)).tolist()


def time_of(action):
    start = time.monotonic()
    action()
    return time.monotonic() - start


@contextlib.contextmanager
def killed_after(seconds, owner):
    timer = threading.Timer(seconds, lambda: (owner.kill(), owner.start()))
    timer.start()
    try:
        yield
    finally:
        timer.join()


@pytest.mark.parametrize("kind", ["set", "table"])
def test_a_restore_goes_on(cluster, client, kind):
    counter = Counter(client, kind)
    counter.push()
    client.checkpoint("tag")
    for attempt in range(30):
        span = time_of(lambda: client.restore("tag"))
        counter.push()
        with killed_after(random.uniform(0.4, 1) * span, cluster.owners[attempt % 2]):
            client.restore("tag")
        assert counter.levels() == [1]


@pytest.mark.parametrize("kind", ["set", "table"])
def test_a_load_is_whole_or_the_object_is_refused_until_the_next(cluster, client, connect, kind):
    counter, other = Counter(client, kind), Counter(connect(cluster.address), kind)
    counter.push()
    pages = list(counter.handle.dump())
    client.checkpoint("tag")

    def settled_levels():
        with contextlib.suppress(ps.Unavailable):  # until the home has said how the load ended
            return other.levels()
        return None

    for attempt in range(60):
        span = time_of(lambda: counter.handle.load(pages))
        counter.push()
        possible = [[1], [2]]
        with killed_after(random.uniform(0.7, 1) * span, cluster.owners[attempt % 2]):
            try:
                counter.handle.load(pages)
                possible = [[1]]
            except ps.Error as error:
                possible = {"not_run": [[2]], "unknown": possible}[error.outcome]
        try:
            assert wait_until(settled_levels, PATIENCE) in possible
        except ps.OwnerLost:
            assert len(possible) == 2
            with pytest.raises(ps.Conflict, match="has missed"):
                client.checkpoint("tag")
            with pytest.raises(ps.OwnerLost):
                list(counter.handle.dump())
