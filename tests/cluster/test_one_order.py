"""A set that spans owners changes everywhere or nowhere, and in one order."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.counts import PATIENCE
from support.peer import paused
from support.stored import IDS, WIDE, restart
from support.waiting import wait_until

import tensorhold as ps

ONES = np.ones(WIDE, np.float32)


def levels(values):
    return np.unique(values).tolist()


def test_steps_that_do_not_commute_leave_one_version(cluster, connect):
    def train(gradient):
        client = connect(cluster.address)
        weights = client.parameters("w", 0 * ONES, optimizer=ps.SGD(lr=0.1, momentum=0.9))
        for step in range(150):
            if step % 50 == 0:
                weights.assign(gradient * ONES)
            assert np.ptp(weights.push_pull(gradient * ONES)) == np.ptp(weights.pull()) == 0

    with ThreadPoolExecutor() as pool:
        list(pool.map(train, (1, -3, 7)))


def test_two_configures_at_once_leave_one_rate(cluster, connect):
    tables = [
        connect(cluster.address).table("t", 1, init=ps.Zeros(), optimizer=ps.SGD(lr=1)) for _ in range(2)
    ]
    together = threading.Barrier(2)

    def tune(table, lr):
        together.wait(PATIENCE)
        table.configure(lr=lr)

    with ThreadPoolExecutor() as pool:
        for _ in range(200):
            list(pool.map(tune, tables, (0.25, 0.5)))
            tables[0].push(IDS, np.ones((len(IDS), 1)))
    assert np.ptp(tables[0].pull(IDS)) == 0


def test_a_killed_client_leaves_no_half_of_a_push(cluster, client, peer):
    weights = client.parameters("w", np.zeros(1 << 22, np.float32), optimizer=ps.Sum())
    for attempt in range(6):
        pusher = peer(cluster.address)
        pusher.run("w = client.parameters('w'); ones = np.ones(1 << 22, np.float32)")
        pusher.run("pushes = [w.push_async(ones, copy=False) for _ in range(40)]")
        time.sleep(0.003 * attempt)
        pusher.kill()
        assert np.ptp(weights.pull()) == 0


def test_a_push_that_one_owner_never_gets_runs_nowhere(cluster, client):
    weights = client.parameters("w", 0 * ONES, optimizer=ps.Sum())
    for owner in cluster.owners:
        with paused(owner.pid), pytest.raises((ps.Timeout, ps.Unavailable)) as late:
            weights.push(ONES, timeout=0.2)
        assert late.value.outcome != "partial"
        assert np.ptp(weights.pull()) == 0


@pytest.mark.parametrize("consistency", [ps.Sync(2), ps.Bounded(0)])
def test_a_set_with_workers_spans_owners(cluster, connect, consistency):
    def train(gradient):
        weights = connect(cluster.address).parameters(
            "w", 0 * ONES, optimizer=ps.Sum(), consistency=consistency
        )
        for _ in range(20):
            weights.push_pull(gradient * ONES)
        weights.leave()

    with ThreadPoolExecutor() as pool:
        list(pool.map(train, (1, 3)))
    client = connect(cluster.address)
    assert [each.owners for each in client.objects()] == [("ps-0", "ps-1")]
    assert levels(client.parameters("w").pull()) == [40 if isinstance(consistency, ps.Sync) else 80]


def test_a_round_that_its_grace_closes_is_in_a_dump(cluster, connect):
    hers, his = (
        connect(cluster.address).parameters(
            "w", 0 * ONES, optimizer=ps.Sum(), consistency=ps.Sync(2, 1, grace=0.05)
        )
        for _ in range(2)
    )
    hers.push(ONES)
    his.push(ONES)
    hers.pull()
    hers.push(ONES)
    wait_until(
        lambda: all(levels(page[key]) == [2] for page in hers.dump() for key in page if "weights" in key)
    )


def test_a_stale_push_leaves_a_shared_array_usable(cluster, connect):
    client = connect(cluster.address)
    weights = client.parameters("w", 0 * ONES, optimizer=ps.Sum(), consistency=ps.Sync(1))
    gradient = client.empty(WIDE, np.float32)
    gradient[:] = 1
    weights.push(gradient)
    with pytest.raises(ps.Stale) as refused:
        weights.push(gradient)
    assert refused.value.outcome == "not_run"
    weights.pull()
    assert levels(weights.push_pull(gradient)) == [2]


def test_loads_at_once_leave_one_state(cluster, connect):
    handles = [connect(cluster.address).parameters("w", 0 * ONES, optimizer=ps.Sum()) for _ in range(2)]
    dumps = []
    for weights in handles:
        weights.push(ONES)
        dumps.append(list(weights.dump()))
    with ThreadPoolExecutor() as pool:
        for _ in range(20):
            list(pool.map(lambda weights, dump: weights.load(dump), handles, dumps))
            assert levels(handles[0].pull()) in ([1], [2])


@pytest.mark.parametrize("victim", [0, 1])
def test_after_a_loss_it_goes_back_whole(tmp_path, connect, victim):
    with ps.local_cluster(2, data_dir=tmp_path, args=["--journal=off"]) as cluster:
        client = connect(cluster.address)
        weights = client.parameters("w", 0 * ONES, optimizer=ps.Sum())
        weights.push(ONES)
        client.checkpoint()
        weights.push(ONES)
        cluster.owners[victim].kill()
        cluster.owners[victim].start()
        later = connect(cluster.address)
        for read in (weights.pull, lambda: later.parameters("w").pull()):
            with pytest.raises(ps.RolledBack):
                read()
            assert levels(read()) == [1]
        assert levels(weights.push_pull(ONES)) == [2]


@pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")
@pytest.mark.parametrize("victim", [0, 1])
def test_a_dump_right_after_a_loss_is_of_one_version(tmp_path, connect, victim):
    with ps.local_cluster(2, data_dir=tmp_path, args=["--journal=off"]) as cluster:
        weights = connect(cluster.address, on_rollback="warn").parameters("w", ONES, optimizer=ps.Sum())
        weights.client.checkpoint()
        for _ in range(5):
            weights.push(ONES)
            cluster.owners[victim].kill()
            cluster.owners[victim].start()
            weights.load(list(weights.dump()))
            assert levels(weights.pull()) == [1]


def test_without_a_checkpoint_in_common_it_is_refused_until_it_is_loaded(tmp_path, connect):
    with ps.local_cluster(2, data_dir=tmp_path, args=["--journal=off"]) as cluster:
        weights = connect(cluster.address).parameters("w", 0 * ONES, optimizer=ps.Sum())
        saved, owner = list(weights.dump()), cluster.owners[1]
        owner.stop()
        owner.start()
        weights.push(ONES)
        owner.kill()
        owner.start()
        with pytest.raises(ps.RolledBack):
            weights.pull()
        with pytest.raises(ps.OwnerLost, match="no checkpoint of it in common"):
            weights.pull()
        weights.load(saved)
        assert levels(weights.push_pull(ONES)) == [1]
        restart(cluster)
        assert levels(weights.pull()) == [1]
