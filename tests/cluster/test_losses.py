"""What clients see when an owner crashes without a journal, and so loses all since its last checkpoint."""

import contextlib
import os
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.programs import metric
from support.stored import WIDE, counter, one_round, restart, workers

import tensorhold as ps

IDS = range(40)  # some on each owner
ONES = np.ones((len(IDS), 1))

pytestmark = pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(owners=2, data_dir=tmp_path, args=["--journal=off"]) as started:
        yield started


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
        later = connect(cluster.address)
        with pytest.raises(ps.RolledBack):
            counter(later).pull(IDS)
        assert np.unique(counter(later).pull(IDS)).tolist() == [1, 5]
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
        return connect(cluster.address, on_rollback="warn")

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
        assert connect(cluster.address, on_rollback="warn").latest("v").pull() == 1
        client.objects()  # finds the owners again, so that the write's outcome is in no doubt
        assert client.publish("v", np.array(3)) == 1_000_000
        assert waiting.result().pull() == 3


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
