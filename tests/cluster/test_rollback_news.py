"""RolledBack stays due until a caller has seen it."""

import gc
import os
import pickle
import signal
import threading

import numpy as np
import pytest
from support.waiting import wait_until

import tensorhold as ps

WIDE = 1 << 17  # enough for a set to span the owners


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(owners=2, data_dir=tmp_path, args=["--journal=off"]) as started:
        yield started


@pytest.fixture
def crashed(cluster, client):
    """A sum of zero on owners that have crashed. The client knows, and has told nobody."""
    total = client.parameters("total", 0.0, optimizer=ps.Sum())
    client.checkpoint()
    crash(client, cluster.owners)
    return total


def crash(client, owners):
    for owner in owners:
        owner.kill()
        owner.start()
    client.objects()


def ended(future):
    wait_until(future.done, 60)
    return future


CALLS = {
    "pull": lambda total: total.pull(),
    "push": lambda total: total.push(0.0),
    "pull_async": lambda total: total.pull_async().result(),
    "push_async": lambda total: total.push_async(0.0).result(),
    "flush": lambda total: total.client.flush(),
    "checkpoint": lambda total: total.client.checkpoint(),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_news_that_a_dropped_future_took_is_told_again_and_then_no_more(crashed, call):
    ended(crashed.push_async(1.0))
    crashed.client.objects()  # the client's thread has let go of the future too
    with pytest.raises(ps.RolledBack, match="its checkpoint of"):
        call(crashed)
    crashed.client.flush()
    assert crashed.pull() == 0


def test_a_future_that_is_kept_unread_holds_the_news_back_from_futures_only(crashed):
    unread = ended(crashed.push_async(1.0))
    crashed.push_async(2.0).result()
    with pytest.raises(ps.RolledBack):
        crashed.pull()
    assert crashed.pull() == 2
    assert unread.exception().outcome == "not_run"


def test_pushes_that_nobody_looks_at_go_on_and_say_that_they_ran(crashed):
    for _ in range(5):
        ended(crashed.push_async(1.0))
    crashed.client.objects()
    told = crashed.push_async(1.0).exception()
    assert (type(told), told.outcome) == (ps.RolledBack, "ran")
    assert pickle.loads(pickle.dumps(told)).outcome == "ran"
    assert crashed.pull() == 5


def test_no_number_of_other_errors_hides_the_news(crashed):
    client = crashed.client
    ended([client.call_async("ps-0", "missing") for _ in range(4100)][-1])
    crashed.push_async(1.0)
    with pytest.raises(ps.RolledBack):
        client.flush()
    assert crashed.pull() == 0


def test_wait_all_raises_another_error_and_leaves_the_news_due(crashed):
    futures = [crashed.client.call_async("ps-0", "missing"), crashed.push_async(1.0)]
    with pytest.raises(ps.NotFound):
        ps.wait_all(futures)
    with pytest.raises(ps.RolledBack):
        crashed.pull()


@pytest.mark.parametrize("read", [False, True])
def test_a_callback_that_lets_the_news_through_has_only_passed_it_on(crashed, read):
    child = ended(crashed.push_async(1.0).then(lambda done: done.result()))
    if read:
        assert isinstance(child.exception(), ps.RolledBack)
    else:
        with pytest.raises(ps.RolledBack):
            crashed.pull()
    assert crashed.pull() == 0
    del child
    gc.collect()


def test_one_unseen_error_keeps_the_news_of_every_owner_that_it_stood_for(cluster, client):
    wide = client.parameters("wide", np.zeros(WIDE), optimizer=ps.Sum())
    narrow = {name: client.parameters(name, 0.0) for name in "abcdef"}
    by_owner = {each.owners: narrow[each.name] for each in client.objects() if each.name in narrow}
    client.checkpoint()
    crash(client, cluster.owners)
    ended(wide.push_async(np.ones(WIDE)))
    for owner in cluster.owners:
        with pytest.raises(ps.RolledBack) as told:
            by_owner[owner.name,].pull()
        assert told.value.owner == owner.name
    assert not wide.pull().any()


def test_an_interrupted_call_leaves_the_news_due(cluster, client):
    wide = client.parameters("wide", np.zeros(WIDE), optimizer=ps.Sum())
    client.checkpoint()
    crash(client, cluster.owners[:1])
    os.kill(cluster.owners[1].pid, signal.SIGSTOP)
    os.waitid(os.P_PID, cluster.owners[1].pid, os.WSTOPPED | os.WNOWAIT)

    def interrupt():
        wait_until(lambda: client.debug_info()["agent.client_active_calls"])
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        wide.pull()
    os.kill(cluster.owners[1].pid, signal.SIGCONT)
    with pytest.raises(ps.RolledBack):
        wide.pull()


def test_close_reports_news_that_nobody_saw(crashed, caplog):
    crashed.push_async(1.0)
    crashed.client.close()
    assert "RolledBack: push 'total'" in caplog.text
