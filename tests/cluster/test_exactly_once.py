"""Pushes, calls and creations count once, whatever the network and the clients' deaths do."""

import collections
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.counts import PATIENCE, await_counts, await_empty
from support.programs import metric
from support.proxy import DOWN, UP
from support.waiting import wait_until

import tensorhold as ps

PUSHER = """
    total = client.parameters("total")
    ones = {key: np.ones_like(value) for key, value in total.pull().items()}
    for _ in range(pushes // window):
        ps.wait_all([total.push_async(ones) for _ in range(window)])
"""


@pytest.mark.parametrize(
    ("size", "pushes", "messages_per_cut"), [(64, 10_000, 1500), (300_000, 60, 60)], ids=["small", "large"]
)
def test_pushes_count_once_and_whole_through_cut_connections(
    stack, connect, peer, proxy_to, size, pushes, messages_per_cut
):
    (owner,) = stack.enter_context(ps.local_cluster()).owners
    init = {key: np.zeros(size, np.float32) for key in "ab"}
    total = connect(owner.address).parameters("total", init, optimizer=ps.Sum())
    proxy = proxy_to(owner)
    readers = [total, connect(proxy.address, shared_memory=False).parameters("total")]
    pushers = [peer(proxy.address, lease_ttl=PATIENCE, shared_memory=i % 2 == 0) for i in range(4)]
    messages = itertools.count(1)

    def cut_now_and_then(direction, message):
        if next(messages) % messages_per_cut == 0:
            proxy.cut()
        return [message]

    def read(handle):
        versions = [0]
        while not pushed.wait(0.005):
            for value in handle.pull().values():
                assert value.min() == value.max() == handle.version >= versions[-1]
            versions.append(handle.version)
        return versions

    proxy.tamper = cut_now_and_then
    pushed = threading.Event()
    with ThreadPoolExecutor() as threads:
        readings = [threads.submit(read, handle) for handle in readers]
        try:
            for pusher, window in zip(pushers, [1, 2, 4, 10], strict=True):
                pusher.start(PUSHER, pushes=pushes, window=window)
            for pusher in pushers:
                pusher.result()
        finally:
            pushed.set()

    assert len({version for reading in readings for version in reading.result()}) > 10
    assert proxy.cuts >= 30
    for value in total.pull().values():
        np.testing.assert_array_equal(value, 4 * pushes)
    assert total.version == 4 * pushes


def test_duplicated_messages_run_nothing_twice(serve, connect, proxy_to):
    calls = []
    proxy = proxy_to(serve(note=lambda i: calls.append(i) or i)["ps-0"])
    proxy.tamper = lambda direction, message: [message] * 3
    client = connect(proxy.address)
    total = client.parameters("total", np.zeros(400_000, np.float32), optimizer=ps.Sum())
    for i in range(0, 40, 2):
        assert client.call("ps-0", "note", i) == i
        assert client.remote("ps-0", "note", i + 1).to_here() == i + 1
        total.push(np.ones(400_000, np.float32))
    assert calls == list(range(40))
    np.testing.assert_array_equal(total.pull(), 20)
    await_empty(client)


def test_an_owner_counts_the_duplicates_that_it_did_not_run(cluster, connect, proxy_to):
    proxy = proxy_to(cluster.owners[0])
    client = connect(proxy.address)
    proxy.tamper = lambda direction, message: [message] * 2
    for i in range(10):
        assert client.call("ps-0", "identity", i) == i
    url = cluster.owners[0].metrics_url
    wait_until(lambda: metric(url, "tensorhold_duplicate_requests_total") >= 10, PATIENCE)


def test_a_lost_reply_is_sent_again_and_the_work_is_not_redone(serve, connect, proxy_to):
    calls = []
    (owner,) = serve(note=lambda i: calls.append(i) or i).values()
    proxy = proxy_to(owner)
    client = connect(proxy.address)
    total = client.parameters("total", np.zeros(1, np.float32), optimizer=ps.Sum())
    watched = connect(owner.address).parameters("total")

    proxy.tamper = lambda direction, message: [message] if direction == UP else []
    futures = [client.call_async("ps-0", "note", 7), total.push_pull_async(np.ones(1, np.float32))]
    wait_until(lambda: calls and watched.pull() == 1, PATIENCE)
    assert not any(future.done() for future in futures)
    proxy.cut()
    proxy.tamper = lambda direction, message: [message]

    assert ps.wait_all(futures) == [7, 1]
    assert (calls, watched.pull()) == ([7], 1)


@pytest.mark.parametrize("lossy", [UP, DOWN])
def test_control_messages_that_are_lost_three_times_get_through(cluster, connect, proxy_to, lossy):
    proxy = proxy_to(cluster.owners[0])
    client = connect(proxy.address)
    client.debug_info("ps-0")
    losses = collections.Counter()

    def lose_three(direction, message):
        if direction == lossy and losses[step] < 3:
            losses[step] += 1
            return []
        return [message]

    step = "create"
    proxy.tamper = lose_three
    ref = client.put(5, on="ps-0")
    client.flush()
    step = "share"
    ticket = ref.share()
    step = "adopt"
    adopted = client.adopt(ticket)
    box = client.put([ref], on="ps-1")
    step = "fork"
    (forked,) = box.to_here()
    assert forked.to_here() == adopted.to_here() == 5
    step = "drop"
    for each in (ref, adopted, box, forked):
        each.release()
    client.flush()

    assert losses == dict.fromkeys(["create", "share", "adopt", "fork", "drop"], 3)
    await_empty(client)


CREATOR = """
    init = {key: np.full(100_000, mark, np.float32) for key in "ab"}
    try:
        model = client.parameters("model", init, optimizer=ps.SGD(lr=mark))
    except ps.Conflict:  # the winner has another rate
        model = client.parameters("model", init)
    model.created, model.optimizer.lr, np.unique(list(model.pull().values())).tolist()
"""


def test_eight_creators_get_one_whole_set_though_the_first_dies_with_the_claim(
    cluster, client, peer, proxy_to
):
    client.parameters("model", np.zeros(1))  # a small set lies whole at its name's home
    (home,) = client.objects()[0].owners
    client.drop("model")
    (other,) = (owner for owner in cluster.owners if owner.name != home)
    proxy = proxy_to(other)

    def hold_the_part(direction, message):
        if len(message) > 100_000:
            proxy.hold()
        return [message]

    proxy.tamper = hold_the_part
    rivals = {mark: peer(cluster.address, name=f"rival-{mark}", lease_ttl=PATIENCE) for mark in range(1, 8)}
    victim = peer(proxy.address, name="victim", shared_memory=False)
    victim.start(CREATOR, mark=8)
    wait_until(lambda: proxy.holding and any(info.bytes for info in client.objects()), PATIENCE)
    for mark, rival in rivals.items():
        rival.start(CREATOR, mark=mark)
    wait_until(lambda: client.debug_info(home)["agent.server_active_calls"] == len(rivals), PATIENCE)
    assert [(info.state, info.creator) for info in client.objects()] == [("creating", "victim")]
    victim.kill()

    results = {mark: rival.result() for mark, rival in rivals.items()}
    (winner,) = (mark for mark, (created, _, _) in results.items() if created)
    assert results == {mark: (mark == winner, winner, [winner]) for mark in rivals}
    listed = [(info.state, info.creator, info.bytes, len(info.owners)) for info in client.objects()]
    assert listed == [("ready", f"rival-{winner}", 800_000, 2)]
    await_counts(client, home, **{"agent.server_active_calls": 0})


def test_a_slow_connection_is_neither_cut_nor_sent_anything_twice(stack, connect, proxy_to):
    owner = stack.enter_context(ps.local_cluster()).owners[0]
    proxy = proxy_to(owner)
    total = connect(proxy.address).parameters("total", np.zeros(4, np.float32), optimizer=ps.Sum())
    connections = proxy.connections

    proxy.hold()
    pushed = total.push_async(np.ones(4, np.float32))
    with pytest.raises(ps.Timeout):
        pushed.result(4.5)  # past the silence after which a dead socket is replaced
    proxy.release()
    pushed.result()
    assert proxy.connections == connections
    assert metric(owner.metrics_url, "tensorhold_duplicate_requests_total") == 0
