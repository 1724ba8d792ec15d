"""Objects that live on a Python owner: existing ones, changed ones, their sizes, and cycles among them."""

import asyncio
import json
import threading
import time
import weakref

import numpy as np
import pytest
from support.programs import run
from support.waiting import wait_until

import tensorhold as ps


class Node:
    def __init__(self):
        self.held = []

    def hold(self, other):
        self.held.append(other)

    def grow(self, count):
        self.held += [np.ones(1024, np.uint8) for _ in range(count)]

    def ask_first(self):
        return self.held[0].call("count")

    def count(self):
        return len(self.held)


def add(ref, item):
    value = ref.local_value()
    (value["items"] if isinstance(value, dict) else value).append(item)


def length(items: list[int]):
    items.append(0)
    return len(items)


@pytest.fixture
def server():
    functions = {"Node": Node, "add_to": add, "length": length, "make": lambda size: list(range(size))}
    with ps.serve(functions=functions) as started:
        yield started


@pytest.fixture
def user(server):
    with ps.connect(server.address, timeout=20) as client:
        yield client


def owned(client, key="num_owner_rrefs"):
    return client.debug_info("ps-0")[key]


def test_host_gives_a_reference_to_the_object_itself(server, user):
    node, weights = Node(), np.zeros(2)
    gone = weakref.ref(node)
    with server.host(node) as ref:
        theirs = user.adopt(ref.share())
        assert ref.local_value() is node
    theirs.call("hold", 5)
    assert node.held == [5] and theirs.type() == "Node"
    del node
    theirs.release()
    wait_until(lambda: gone() is None)

    theirs = user.adopt(server.host(weights).share())
    weights += 1
    assert theirs.to_here().tolist() == [1, 1] and user.call("ps-0", "sum", theirs) == 2
    with pytest.raises(ps.NotFound, match="tofile"):
        theirs.call("tofile", "anywhere")
    server.close()
    with pytest.raises(ps.Closed):
        server.host(weights)


@pytest.mark.parametrize("size", [0, 3, 100_000])
def test_a_list_keeps_changes_for_every_reader(user, size):
    ref = user.remote("ps-0", "make", size)
    ps.wait_all([user.call_async("ps-0", "add_to", ref, -1) for _ in range(20)])
    expected = [*range(size), *[-1] * 20]
    assert user.call("ps-0", "length", ref) == size + 21  # which got a copy
    assert ref.to_here() == expected
    assert ref.type() == "list"


def test_a_dict_keeps_changes_and_one_that_cannot_be_sent_any_more_says_why(server, user):
    ref, inner = user.put({"items": []}), user.put(7)
    user.call("ps-0", "add_to", ref, inner)
    inner.release()
    assert ref.to_here()["items"][0].to_here() == 7
    server.client.adopt(ref.share()).local_value()["items"].append({1})
    with pytest.raises(ps.InvalidArgument, match=r"\['items'\]\[1\].*set"):
        ref.to_here()


def test_a_hosted_objects_size_is_estimated_and_follows_it(server, user, psctl):
    node = user.remote("ps-0", "Node")
    node.call("grow", 10_000)
    wait_until(lambda: 10_000 * 1024 * 0.9 < owned(user, "owned_bytes") < 10_000 * 1024 * 1.2, timeout=60)
    node.release()
    wait_until(lambda: owned(user, "owned_bytes") == 0)
    with server.host({"weights": np.ones(1 << 20, np.uint8)}):
        (row,) = json.loads(run(psctl, "--addr", server.address, "refs", "-o", "json").stdout)
    assert 1 << 20 <= row["bytes"] < 1.01 * (1 << 20)


def ring(client, link=lambda ref: ref):
    first, second = client.remote("ps-0", "Node"), client.remote("ps-0", "Node")
    first.call("hold", second)
    second.call("hold", link(first))
    return first


def test_cycles_are_freed_unless_something_outside_holds_them(server, user):
    by_client, by_name, by_ticket = ring(user), ring(user), ring(user).share()
    by_handle, by_instance = ring(server.client), ring(server.client).local_value()
    user.bind("ring", by_name)
    by_name.release()

    ring(user)
    ring(user, lambda ref: user.put({"through": [ref]}))
    ring(server.client).local_value().held.append(server.client.remote("ps-0", "Node"))
    lonely = Node()
    lonely.held.append(server.host(lonely))
    del lonely
    user.flush()
    server.client.flush()
    wait_until(lambda: owned(user) == 10, timeout=60)
    for ref in (by_client, user.lookup("ring"), user.adopt(by_ticket), by_handle):
        assert ref.call("ask_first") == 1
    assert by_instance.ask_first() == 1


def test_a_cycle_is_not_freed_while_its_only_outside_reference_moves(server, user):
    stop = threading.Event()

    def collect():
        while not stop.is_set():
            server._handle.collect_cycles()
            time.sleep(0)

    collector = threading.Thread(target=collect)
    collector.start()
    try:
        ref = ring(user)
        for holder in [server.client, user] * 150:
            box = holder.adopt(user.put([ref]).share())
            ref.release()
            (ref,) = box.to_here()
            box.release()
            assert ref.call("ask_first") == 1
    finally:
        stop.set()
        collector.join()


def test_async_functions_share_one_loop_and_their_tasks_go_on():
    class Mailbox:
        async def open(self):
            self.letters = asyncio.Queue()
            self.reader = asyncio.create_task(self.letters.get())

        async def post(self, letter):
            self.letters.put_nowait(letter)
            return await self.reader

        async def leave(self):
            raise SystemExit

    with ps.serve(functions={"Mailbox": Mailbox}) as server:
        mailbox = server.client.remote("ps-0", "Mailbox")
        mailbox.call("open")
        with pytest.raises(ps.RemoteError, match="SystemExit"):
            mailbox.call("leave")
        assert mailbox.call("post", "hello") == "hello"
