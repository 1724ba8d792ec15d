"""What clients see when an owner with a data directory stops and starts again."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import metric
from support.stored import WIDE, counter, one_round, restart, workers
from support.tables import stored
from support.waiting import wait_until

import tensorhold as ps

IDS = range(40)  # some on each owner
ONES = np.ones((len(IDS), 1))


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(owners=2, data_dir=tmp_path) as started:
        yield started


def through_restarts(cluster, *steps):
    """Repeats each step(i) in a thread of its own while the owners restart. Gives how often each ran."""
    counts = [0] * len(steps)
    over = threading.Event()

    def repeat(which):
        while not over.is_set():
            steps[which](counts[which])
            counts[which] += 1

    with ThreadPoolExecutor(len(steps)) as pool:
        running = [pool.submit(repeat, which) for which in range(len(steps))]

        def await_progress():
            goals = [count + 3 for count in counts]
            wait_until(
                lambda: any(f.done() for f in running) or all(map(int.__ge__, counts, goals)), PATIENCE
            )

        try:
            for owner in cluster.owners:
                await_progress()
                assert owner.stop() == 0
                owner.start()
            await_progress()
            restart(cluster)
            await_progress()
        finally:
            over.set()
    for each in running:
        each.result()
    return counts


def test_each_push_to_a_set_counts_once(cluster, connect):
    ones = np.ones(WIDE, np.float32)
    a, b, c = (connect(cluster.address).parameters("p", 0 * ones, optimizer=ps.Sum()) for _ in range(3))
    out = np.empty_like(ones)

    def push_and_pull(i):
        assert b.push_pull(ones, out=out).min() > i

    counts = through_restarts(
        cluster,
        lambda _: a.push(ones),
        push_and_pull,
        lambda _: ps.wait_all([c.push_async(ones) for _ in IDS]),
    )
    total = counts[0] + counts[1] + len(IDS) * counts[2]
    assert (np.unique(a.pull()).tolist(), a.version) == ([total], total)


def test_each_push_to_a_table_counts_once(cluster, connect):
    a, b, c = (counter(connect(cluster.address)) for _ in range(3))
    a.pull(IDS)

    def push_and_pull(i):
        a.push(IDS, ONES)
        assert a.pull(IDS).min() > i

    def scan(_):
        assert sorted(stored(c)) == list(IDS)

    counts = through_restarts(
        cluster, push_and_pull, lambda _: ps.wait_all([b.push_async(IDS, ONES) for _ in range(10)]), scan
    )
    assert stored(a) == {id_: [counts[0] + 10 * counts[1]] for id_ in IDS}


def test_synchronous_rounds_lose_no_gradient(cluster, connect):
    a, b = workers(cluster, connect, ps.Sync(2))

    def step(i):
        first = a.push_pull_async(1.0)
        b.push(3.0)
        assert (first.result(), b.pull(), a.version) == (2 * (i + 1), 2 * (i + 1), i + 1)

    through_restarts(cluster, step)


def test_an_open_round_keeps_its_gradients_and_its_waiting_pulls(cluster, connect):
    a, b = workers(cluster, connect, ps.Sync(2))
    one_round(a, b)
    a.push(10.0)
    waiting = a.pull_async()
    restart(cluster)
    restart(cluster)
    assert not waiting.done()
    assert b.push_pull(20.0) == waiting.result() == 17
    assert one_round(a, b) == [19, 19]


def test_a_worker_that_died_meanwhile_is_not_waited_for_for_ever(cluster, connect, peer):
    p = connect(cluster.address).parameters("p", 0.0, optimizer=ps.Sum(), consistency=ps.Sync(2, 1))
    doomed = peer(cluster.address)
    doomed.run("p = client.parameters('p'); p.pull(); p.push(3.0)")
    assert p.push_pull(1.0) == 2
    for owner in cluster.owners:
        owner.stop()
    doomed.kill()
    for owner in cluster.owners:
        owner.start()
    assert p.push_pull(1.0) == 3


def test_bounded_workers_count_each_push_once(cluster, connect):
    a, b = workers(cluster, connect, ps.Bounded(1))

    def step(i):
        ahead = [a.push_pull_async(1.0) for _ in range(3)]
        for _ in range(3):
            b.push_pull(1.0) if i else b.push(1.0)
        ps.wait_all(ahead)

    a.push(0.0)
    b.push(0.0)
    (count,) = through_restarts(cluster, step)
    assert a.pull() == 6 * count


def test_a_worker_that_was_ahead_still_is(cluster, connect):
    fast, slow = workers(cluster, connect, ps.Bounded(1))
    slow.push(1.0)
    for _ in range(3):
        fast.push(1.0)
    restart(cluster)

    def is_held_back():
        with pytest.raises((ps.Timeout, ps.Unavailable)) as raised:  # the latter until it has reconnected
            fast.pull(timeout=0.1)
        return raised.type is ps.Timeout

    wait_until(is_held_back, PATIENCE)
    slow.push(1.0)
    assert fast.pull() == 5


def test_publishing_and_following_go_on(cluster, connect):
    writer, reader, follower = (connect(cluster.address) for _ in range(3))

    def publish(i):
        following = pool.submit(follower.latest, "v", newer_than=i)
        assert writer.publish("v", np.full(WIDE, i + 1)) == i + 1
        assert following.result().version == i + 1

    def read(_):
        with reader.latest("v", newer_than=0) as snapshot:
            assert np.unique(snapshot.pull()).tolist() == [snapshot.version]

    with ThreadPoolExecutor(1) as pool:
        through_restarts(cluster, publish, read)


def test_creating_and_dropping_go_on(cluster, client, connect):
    sets, tables = connect(cluster.address), connect(cluster.address)

    def make_set(i):
        p = sets.parameters(f"set-{i % 4}", np.full(WIDE, i, np.float32))
        assert p.created
        assert np.unique(p.pull()).tolist() == [i]
        sets.drop(p.name)

    def make_table(i):
        t = tables.table(f"table-{i % 4}", 1, init=ps.Constant(i), optimizer=ps.Sum())
        assert t.created
        t.push(IDS, ONES)
        assert np.unique(t.pull(IDS)).tolist() == [i + 1]
        tables.drop(t.name)

    through_restarts(cluster, make_set, make_table)
    assert client.objects() == []


def test_a_call_made_while_the_owner_is_down_waits_for_it(cluster, client):
    table = counter(client)
    ref = client.put(1, on="ps-1")
    assert ref.to_here() == 1
    cluster.owners[1].stop()
    pushed = table.push_async(IDS, ONES)
    cluster.owners[1].start()
    pushed.result()
    assert np.array_equal(table.pull(IDS), ONES)
    with pytest.raises(ps.OwnerLost):
        ref.to_here()
    assert metric(cluster.owners[1].metrics_url, "tensorhold_rollback_timestamp_seconds") == 0
