"""Sync and Bounded sets, with workers that join late, leave, die and wedge."""

import numpy as np
import pytest
from support.counts import LEASE, assert_within

import tensorhold as ps

MOMENT = 0.1  # seconds after which a pull that must wait is given up


@pytest.fixture
def join(cluster, connect):
    """join(consistency) gives a new client's handle on a set of one number, to which steps are added."""

    def open_set(consistency=None):
        return connect(cluster.address).parameters("p", 0.0, optimizer=ps.Sum(), consistency=consistency)

    return open_set


@pytest.fixture
def doomed(cluster, peer):
    """A process on a short lease, with a handle `p`, that has pushed what it is given."""

    def start(gradient):
        started = peer(cluster.address, name="doomed")
        started.run("p = client.parameters('p'); p.pull(); p.push(gradient)", gradient=gradient)
        return started

    return start


def assert_waits(worker):
    with pytest.raises(ps.Timeout):
        worker.pull(timeout=MOMENT)


def one_round(workers, gradients):
    for worker, gradient in zip(workers, gradients, strict=True):
        worker.push(gradient)
    (value,) = {worker.pull().item() for worker in workers}
    return value


def test_three_processes_equal_one_on_the_joined_batch(cluster, client, peer):
    problem = """
        draws = np.random.default_rng(0)
        x, y = draws.standard_normal((20, 12, 5)), draws.standard_normal((20, 12))
        def gradient(w, x, y):
            return 2 * x.T @ (x @ w - y) / len(y)
    """
    training = """
        p = client.parameters(
            "p", np.zeros(5), optimizer=ps.SGD(lr=0.05, momentum=0.9), consistency=ps.Sync(3)
        )
        w = p.pull()
        for step in range(20):
            mine = gradient(w, x[step, rank::3], y[step, rank::3])
            w = p.push_pull(mine) if rank else p.push(mine) or p.pull()
        client.close()
        p.version, w.tolist()
    """
    workers = [peer(cluster.address, lease_ttl=60) for _ in range(3)]
    for rank, worker in enumerate(workers):
        worker.start(problem + training, rank=rank)

    draws = np.random.default_rng(0)
    w, velocity = np.zeros(5), np.zeros(5)
    for x, y in zip(draws.standard_normal((20, 12, 5)), draws.standard_normal((20, 12)), strict=True):
        velocity = 0.9 * velocity + 2 * x.T @ (x @ w - y) / 12
        w -= 0.05 * velocity
    assert [worker.result() for worker in workers] == [(20, pytest.approx(w, abs=1e-5))] * 3


def test_the_first_round_waits_for_all_and_a_reader_for_nobody(join):
    a, b, c, reader = (join(ps.Sync(3, min_workers=1, grace=0)) for _ in range(4))
    a.push(3)
    b.push(6)
    assert_waits(a)
    waiting = b.pull_async()
    assert (reader.pull(), reader.version) == (0, 0)
    c.push(9)
    assert waiting.result() == a.pull() == reader.pull() == 6
    assert (a.version, reader.version) == (1, 1)


def test_a_round_goes_on_without_one_who_left_and_takes_a_late_joiner(join):
    a, b, c = (join(ps.Sync(3, min_workers=2)) for _ in range(3))
    assert one_round([a, b, c], [1, 2, 3]) == 2
    a.push(10)
    b.push(20)
    assert_waits(a)
    c.leave()
    assert a.pull() == b.pull() == 17
    assert one_round([a, b], [1, 1]) == 18

    late = join()
    assert late.pull() == 18
    assert one_round([late, a, b], [3, 6, 9]) == 24


def test_a_gradient_stays_in_its_round_when_its_worker_leaves(join):
    a, b = join(ps.Sync(2)), join()
    a.push(2)
    a.leave()
    assert b.push_pull(4) == 3


def test_a_killed_worker_is_waited_for_no_longer_than_its_lease(join, doomed):
    a, b = join(ps.Sync(3, min_workers=2)), join()
    victim = doomed(3)
    assert one_round([a, b], [3, 3]) == 3
    waiting = [a.push_pull_async(10), b.push_pull_async(20)]
    assert_waits(a)
    victim.kill()
    assert_within(LEASE + 1, lambda: all(each.done() for each in waiting))
    assert ps.wait_all(waiting) == [18, 18]


def test_too_few_workers_name_the_dead_one_and_a_replacement_closes_the_round(join, doomed):
    a = join(ps.Sync(2))
    victim = doomed(1)
    assert a.push_pull(1) == 1
    a.push(10)
    waiting = a.pull_async()
    victim.kill()
    for pull in (waiting.result, a.pull):
        with pytest.raises(ps.Unavailable, match="doomed"):
            pull()

    replacement = join()
    assert replacement.pull() == 1
    assert replacement.push_pull(20) == a.pull() == 16


def test_a_wedged_worker_is_left_behind_after_the_grace_and_its_push_is_stale(join):
    a, wedged = (join(ps.Sync(2, min_workers=1, grace=0.2)) for _ in range(2))
    assert one_round([a, wedged], [1, 3]) == 2
    assert a.push_pull(10) == 12
    with pytest.raises(ps.Stale, match="pull") as raised:
        wedged.push(1000)
    assert raised.value.outcome == "not_run"
    assert wedged.pull() == 12

    a.configure(grace=None)
    assert a.consistency == ps.Sync(2, min_workers=1)
    a.push(2)
    with pytest.raises(ps.Timeout):
        a.pull(timeout=0.5)
    assert wedged.push_pull(4) == 15


def test_lowering_min_workers_closes_a_round_that_was_stuck(join):
    a, b = join(ps.Sync(2)), join()
    one_round([a, b], [1, 1])
    b.leave()
    a.push(5)
    b.configure(min_workers=1)
    assert a.pull() == 6
    b.configure(min_workers=None)
    assert join().consistency == ps.Sync(2)


@pytest.mark.parametrize("staleness", [0, 2])
def test_a_worker_waits_once_it_is_too_far_ahead(join, staleness):
    slow, fast, reader = (join(ps.Bounded(staleness)) for _ in range(3))
    slow.push(0)
    slow.push(0)
    fast.push(0)  # a newcomer is level after its first push
    for step in range(staleness):
        assert fast.push_pull(1) == step + 1
    fast.push(1)
    assert_waits(fast)
    waiting = fast.pull_async()
    assert reader.pull() == slow.pull() == staleness + 1
    slow.push(10)
    assert waiting.result() == staleness + 11

    fast.push(0)
    assert_waits(fast)
    slow.leave()
    assert fast.pull() == staleness + 11


def test_a_wait_that_times_out_says_what_it_was_for(join, client):
    with pytest.raises(ps.Timeout, match="waits for the other workers"):
        join(ps.Sync(2)).push_pull(1, timeout=1)
    with pytest.raises(ps.Timeout, match="no newer version"):
        client.latest("m", newer_than=0, timeout=1)


def test_a_dead_worker_holds_nobody_back(join, doomed):
    fast = join(ps.Bounded(0))
    victim = doomed(1)
    fast.push(0)
    fast.push(1)
    waiting = fast.pull_async()
    assert_waits(fast)
    victim.kill()
    assert_within(LEASE + 1, waiting.done)
    assert waiting.result() == 2


@pytest.mark.parametrize("mode", [ps.Async(), ps.Sync(3), ps.Sync(3, 2, 1.5), ps.Bounded(4)], ids=repr)
def test_an_opener_sees_the_consistency_and_may_not_ask_for_another(join, mode):
    join(mode)
    assert join().consistency == join(mode).consistency == mode
    for other in {ps.Sync(2), ps.Sync(3), ps.Bounded(1), ps.Async()} - {mode}:
        remedy = "configure" if type(other) is type(mode) else "drop it"
        with pytest.raises(ps.Conflict, match=remedy):
            join(other)


def test_a_bad_consistency_is_explained(client, join):
    for mode, message in [
        (ps.Sync(0), "workers"),
        (ps.Sync(2.5), "workers must be an int"),
        (ps.Sync(2, min_workers=3), "min_workers"),
        (ps.Sync(2, grace=-1), "grace"),
        (ps.Bounded(-1), "staleness"),
    ]:
        with pytest.raises(ps.InvalidArgument, match=message):
            join(mode)
    assert client.objects() == []
