"""What clients see when an owner with a data directory stops or crashes, and starts again."""

import contextlib
import os
import shutil
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import metric
from support.stored import WIDE, restart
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


def counter(client):
    return client.table("n", 1, init=ps.Zeros(), optimizer=ps.Sum())


def workers(cluster, connect, consistency, **options):
    clients = [connect(cluster.address, **options) for _ in range(2)]
    return [each.parameters("p", 0.0, optimizer=ps.Sum(), consistency=consistency) for each in clients]


def one_round(a, b):
    a.push(1.0)
    b.push(3.0)
    return [each.pull().item() for each in (a, b)]


# --- Clean restarts ---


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
            try:
                values = snapshot.pull()
            except ps.OwnerLost:  # a snapshot is a reference
                return
            assert np.unique(values).tolist() == [snapshot.version]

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


# --- Crashes ---


def test_each_client_is_told_once_of_each_crash(cluster, client, connect):
    tables = [counter(client), counter(connect(cluster.address))]
    tables[0].push(IDS, ONES)
    client.checkpoint()
    for owner in cluster.owners:
        for table in tables:
            table.assign(IDS, 5 * ONES)
        owner.kill()
        owner.start()
        for table in tables:
            with pytest.raises(ps.RolledBack, match="its checkpoint of 20") as told:
                table.pull(IDS)
            assert told.value.owner == owner.name
            assert np.unique(table.pull(IDS)).tolist() == [1, 5]
        assert np.unique(counter(connect(cluster.address)).pull(IDS)).tolist() == [1, 5]
        assert metric(owner.metrics_url, "tensorhold_rollback_timestamp_seconds") > 0


def test_the_push_that_brings_the_news_does_not_run(cluster, client):
    p = client.parameters("p", np.zeros(WIDE), optimizer=ps.Sum())
    client.checkpoint()
    p.push(np.ones(WIDE))
    restart(cluster, "kill")
    client.objects()  # finds the owners again, and is no call that tells
    with pytest.raises(ps.RolledBack) as told:
        p.push(np.ones(WIDE))
    assert told.value.outcome == "not_run"
    assert np.unique(p.push_pull(np.ones(WIDE))).tolist() == [1]


def test_a_later_client_can_see_when_an_object_was_rolled_back(cluster, client, connect):
    counter(client).push(IDS, ONES)
    client.checkpoint()
    assert client.objects()[0].rolled_back is None
    before = time.time()
    restart(cluster, "kill")
    assert before <= connect(cluster.address).objects()[0].rolled_back <= time.time()


def test_a_crash_without_a_checkpoint_is_told_too(cluster, client):
    table = counter(client)
    table.push(IDS, ONES)
    restart(cluster, "kill")
    with pytest.raises(ps.RolledBack, match="no checkpoint"):
        table.pull(IDS)
    with pytest.raises(ps.NotFound):
        client.table("n")
    assert counter(client).created


def test_a_clean_restart_hides_no_crash_before_or_after_it(cluster, client):
    table = counter(client)
    for ends in (["stop", "kill"], ["kill", "stop"]):
        table.pull(IDS)
        for how in ends:
            restart(cluster, how)
        with pytest.raises(ps.RolledBack):
            table.pull(IDS)
    table.pull(IDS)


def test_a_client_may_ask_for_a_warning_instead(cluster, connect):
    client = connect(cluster.address, on_rollback="warn")
    table = counter(client)
    client.checkpoint()
    table.push(IDS, ONES)
    cluster.owners[1].kill()
    cluster.owners[1].start()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for _ in range(2):
            assert np.unique(table.pull(IDS)).tolist() == [0, 1]
        wait_until(lambda: seen, PATIENCE)
    assert [each.category for each in seen] == [ps.RollbackWarning]
    assert "ps-1" in str(seen[0].message)
    with pytest.raises(ps.InvalidArgument, match="on_rollback"):
        ps.connect(cluster.address, on_rollback="ignore")


def test_a_write_that_may_have_run_says_so(cluster, client):
    p = client.parameters("p", 0.0, optimizer=ps.Sum())
    client.checkpoint()
    (home,) = (owner for owner in cluster.owners if (owner.name,) == client.objects()[0].owners)
    os.kill(home.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, home.pid, os.WSTOPPED | os.WNOWAIT)
    pushed = p.push_async(1.0)
    client.debug_info()  # on the same thread, after the push was sent
    home.kill()
    home.start()
    with pytest.raises(ps.RolledBack) as told:
        pushed.result()
    assert told.value.outcome == "unknown"
    assert p.pull() == 0


def test_no_tag_is_given_to_a_rollback_unseen_and_returning_to_one_settles_it(cluster, client):
    table = counter(client)
    table.push(IDS, ONES)
    client.checkpoint("tag")
    table.push(IDS, ONES)
    client.checkpoint()
    cluster.owners[1].kill()
    cluster.owners[1].start()
    client.objects()
    with pytest.raises(ps.RolledBack):
        client.checkpoint("tag")
    restart(cluster, "kill")
    client.objects()
    client.restore("tag")
    assert np.array_equal(table.pull(IDS), ONES)


@pytest.fixture(params=[0, 1])
def after_a_crash(request, cluster, connect):
    """Kills and starts one owner, which may or may not be an object's home, and gives a new client."""

    def crash():
        cluster.owners[request.param].kill()
        cluster.owners[request.param].start()
        return connect(cluster.address)

    return crash


def test_an_object_with_a_part_missing_is_lost_until_it_is_made_again(client, after_a_crash):
    counter(client).push(IDS, ONES)
    client.parameters("p", np.ones(WIDE)).pull()
    client = after_a_crash()
    assert {each.state for each in client.objects()} == {"incomplete"}
    with pytest.raises(ps.OwnerLost):
        counter(client).pull(IDS)
    with pytest.raises(ps.OwnerLost):
        client.parameters("p", np.zeros(WIDE)).pull()
    client.drop("n")
    assert not counter(client).pull(IDS).any()


def test_an_object_with_a_part_missing_is_lost_when_opened_by_name(client, after_a_crash):
    counter(client).push(IDS, ONES)
    with pytest.raises(ps.OwnerLost):
        after_a_crash().table("n").pull(IDS)


def test_an_object_whose_owners_have_different_generations_is_lost(client, after_a_crash):
    counter(client).push(IDS, ONES)
    client.checkpoint()
    client.drop("n")
    counter(client).push(IDS, ONES)
    with pytest.raises(ps.OwnerLost):
        counter(after_a_crash()).pull(IDS)


def test_publishers_and_waiting_readers_go_on_unasked(cluster, client, connect):
    reader = connect(cluster.address)
    client.publish("v", np.array(1))
    client.checkpoint()
    client.publish("v", np.array(2))
    assert reader.latest("v").version == 2
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(reader.latest, "v", newer_than=2)
        restart(cluster, "kill")
        assert connect(cluster.address).latest("v").pull() == 1
        client.objects()  # finds the owners again, so that the write's outcome is in no doubt
        assert client.publish("v", np.array(3)) == 3
        assert waiting.result().pull() == 3


@pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")
@pytest.mark.parametrize("on_rollback", ["raise", "warn"])
@pytest.mark.parametrize(("consistency", "step"), [(ps.Sync(2), 2), (ps.Bounded(0), 4)])
def test_rounds_go_on_after_a_crash(cluster, connect, consistency, step, on_rollback):
    a, b = workers(cluster, connect, consistency, on_rollback=on_rollback)
    one_round(a, b)
    a.client.checkpoint()
    one_round(a, b)
    a.push(100.0)
    waiting = a.pull_async()
    restart(cluster, "kill")
    for pull in (waiting.result, b.pull):
        with pytest.raises(ps.RolledBack) if on_rollback == "raise" else contextlib.nullcontext():
            pull()
    assert [a.pull(), b.pull()] == [step, step]
    assert one_round(a, b) == [2 * step, 2 * step]


def test_a_copy_that_is_put_back_without_its_clean_stop_is_a_rollback(cluster, client, tmp_path):
    rows = client.table("rows", 1, init=ps.Zeros(), optimizer=ps.Sum())
    owner = cluster.owners[1]
    owner.stop()
    shutil.copytree(
        tmp_path / owner.name, tmp_path / "copy", ignore=shutil.ignore_patterns("clean-stop.json")
    )
    owner.start()
    rows.push(IDS, ONES)
    owner.stop()
    shutil.rmtree(tmp_path / owner.name)
    (tmp_path / "copy").rename(tmp_path / owner.name)
    owner.start()
    with pytest.raises(ps.RolledBack):
        rows.pull(IDS)
