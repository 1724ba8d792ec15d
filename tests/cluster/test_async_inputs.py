"""An _async call has taken its input's bytes when it returns. The owner is paused, so none is sent before."""

import contextlib

import numpy as np
import pytest
from support.peer import paused

import tensorhold as ps

SIZE = 1 << 23  # beyond any window or ring

pytestmark = pytest.mark.usefixtures("either_path")


@pytest.fixture
def cluster():
    with ps.local_cluster() as started:
        yield started


@contextlib.contextmanager
def overwritten_afterwards(cluster):
    ones = np.ones(SIZE, np.float32)
    with paused(cluster.owners[0].pid):
        yield ones
        ones[:] = 0


@pytest.mark.parametrize("method", ["push_async", "push_pull_async"])
def test_pushes(cluster, client, method):
    weights = client.parameters("w", np.zeros(SIZE, np.float32), optimizer=ps.Sum())
    with overwritten_afterwards(cluster) as ones:
        pushed = getattr(weights, method)(ones)
    pushed.result()
    getattr(weights, method)(ones + 2, copy=False).result()
    assert (weights.pull() == 3).all()


def test_a_tables_push(cluster, client):
    table = client.table("t", SIZE // 64, init=ps.Zeros(), optimizer=ps.Sum())
    ids = np.arange(64)
    with overwritten_afterwards(cluster) as ones:
        pushed = table.push_async(ids, ones.reshape(64, -1))
        ids += 64
    pushed.result()
    assert (table.pull(np.arange(64)) == 1).all()


def test_a_publication(cluster, client):
    with overwritten_afterwards(cluster) as ones:
        published = client.publish_async("p", {"w": ones})
    assert published.result() == 1
    assert (client.latest("p").pull()["w"] == 1).all()
    assert client.publish_async("p", {"w": ones}, copy=False).result() == 2


def test_a_call(cluster, client):
    with overwritten_afterwards(cluster) as ones:
        total = client.call_async("ps-0", "sum", ones)
    assert total.result() == SIZE
    assert client.call_async("ps-0", "sum", ones + 1, copy=False).result() == SIZE
