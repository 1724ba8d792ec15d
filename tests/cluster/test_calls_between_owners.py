"""Functions and hosted objects, with owners that call each other."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.counts import LEASE, PATIENCE, await_counts, await_empty
from support.peer import Peer
from support.programs import metric

import tensorhold as ps


def test_a_member_is_found_by_name(cluster, client):
    assert client.members() == [(owner.name, owner.address) for owner in cluster.owners]
    assert client.put(1, on="ps-1").owner == "ps-1"
    for use in (client.call, client.remote):
        with pytest.raises(ps.NotFound, match="'ps-7'.*ps-0"):
            use("ps-7", "identity", 1)


@pytest.mark.parametrize(
    ("name", "members", "complaint"),
    [
        ("ps-0", "ps-0=127.0.0.1:1,ps-0=127.0.0.1:2", "duplicate.*'ps-0'"),
        ("no spaces", None, "'no spaces'"),
        ("x" * 300, None, "name"),
    ],
    ids=["duplicate", "illegal", "long"],
)
def test_a_bad_member_name_is_refused(name, members, complaint):
    with pytest.raises(ps.InvalidArgument, match=complaint):
        ps.serve(name, members=members)


def test_an_owner_calls_itself_in_all_three_styles(serve, connect):
    def ask_myself():
        me = owners["ps-0"].client
        return [
            me.call("ps-0", "double", 1),
            me.call_async("ps-0", "double", 2).result(),
            me.remote("ps-0", "double", 3).to_here(),
        ]

    owners = serve(ask_myself=ask_myself, double=lambda x: 2 * x)
    client = connect(owners["ps-0"].address)
    assert client.call("ps-0", "ask_myself") == [2, 4, 6]
    await_empty(client)


def test_a_hundred_concurrent_calls_each_get_their_own_answer(client):
    tensors = [np.arange(30 * i * i, dtype=np.float32) + i for i in range(100)]
    futures = [client.call_async(f"ps-{i % 2}", "scale", tensor, 2.0) for i, tensor in enumerate(tensors)]
    with ThreadPoolExecutor(100) as threads:
        blocking = list(threads.map(lambda tensor: client.call("ps-0", "scale", tensor, 3.0), tensors))
    for tensor, doubled, tripled in zip(tensors, ps.wait_all(futures), blocking, strict=True):
        assert_array_equal(doubled, 2 * tensor, strict=True)
        assert_array_equal(tripled, 3 * tensor, strict=True)


def test_tensors_and_references_survive_inside_containers(client):
    sent = {"near": [client.put("a", on="ps-0"), np.eye(3)], "far": ({"deep": [client.put("b", on="ps-1")]},)}
    back = client.call("ps-0", "identity", sent)
    del sent
    client.flush()
    assert_array_equal(back["near"][1], np.eye(3))
    assert (back["near"][0].to_here(), back["far"][0]["deep"][0].to_here()) == ("a", "b")
    del back
    await_empty(client)


@pytest.mark.parametrize("count", [2, 20], ids=["back to the caller", "down a chain"])
def test_nested_calls_finish_with_one_worker_thread(serve, connect, count):
    def hop(path):
        if len(path) == 21:
            return path
        there = f"ps-{len(path) % count}"
        return owners[path[-1]].client.call_async(there, "hop", [*path, there])

    owners = serve(count, hop=hop)
    client = connect(owners["ps-0"].address)
    assert client.debug_info("ps-0")["agent.thread_pool_size"] == 1
    assert client.call("ps-0", "hop", ["ps-0"]) == [f"ps-{i % count}" for i in range(21)]


def test_an_unknown_function_or_a_wrong_type_shows_the_signature(client):
    with pytest.raises(ps.NotFound, match=r"(?s)'scael'.*scale\(tensor: Tensor, factor: float\)"):
        client.call("ps-0", "scael", np.ones(2), 2.0)
    for args in [("text", 2.0), (np.ones(2),), (np.ones(2), 2.0, 3.0)]:
        with pytest.raises(ps.InvalidArgument, match=r"scale\(tensor: Tensor, factor: float\)"):
            client.call("ps-0", "scale", *args)
    assert_array_equal(client.call("ps-0", "scale", np.ones(2), 2.0), 2)


def explode():
    raise KeyError("no such row")


def test_a_throw_and_an_unsendable_result_are_remote_errors(serve, connect):
    client = connect(serve(explode=explode, unsendable=lambda: {1, 2})["ps-0"].address)
    with pytest.raises(ps.RemoteError) as raised:
        client.call("ps-0", "explode")
    error = raised.value
    assert (error.type, error.text, error.owner, error.outcome) == (
        "KeyError",
        "'no such row'",
        "ps-0",
        "ran",
    )
    assert "in explode" in error.traceback
    with pytest.raises(ps.RemoteError, match="set"):
        client.call("ps-0", "unsendable")


def test_the_error_behind_a_reference_appears_wherever_it_is_used(serve, connect):
    client = connect(serve(2, explode=explode)["ps-0"].address)
    with client.remote("ps-0", "explode") as ref:
        for use in [
            ref.to_here,
            lambda: ref.call("method"),
            lambda: client.call("ps-0", "sum", ref),
            lambda: client.call("ps-1", "sum", ref),
            lambda: client.remote("ps-1", "sum", ref).to_here(),
        ]:
            with pytest.raises(ps.RemoteError, match="no such row"):
                use()


def test_calls_chain_on_references_that_are_not_finished(serve, connect):
    later = ps.Future()
    client = connect(serve(2, later=lambda: later)["ps-0"].address)
    first = client.remote("ps-0", "later")
    second = client.remote("ps-0", "add", first, first)
    third = client.remote("ps-1", "mul", second, first)
    assert not any(ref.confirmed for ref in (first, second, third))
    del first, second
    later.set_result(np.array([3.0]))
    assert third.to_here() == 18
    del third
    await_empty(client)


class Account:
    """Unsafe unless its calls take turns."""

    def __init__(self, balance=0):
        self._balance = balance
        self._notes = []

    def deposit(self, amount):
        balance = self._balance
        time.sleep(0.0005)  # an invitation to any other call
        self._balance = balance + amount
        return self._balance

    def note(self, item, after=None):
        self._notes.append(item)
        return self._notes

    def wait(self):
        self._waiter = ps.Future()
        return self._waiter

    def wake(self, value):
        self._waiter.set_result(value)


def transfer(source: Account, target: Account):
    source.deposit(-1)
    target.deposit(1)


def test_methods_in_all_three_styles_act_on_one_instance_for_every_holder(serve, connect):
    address = serve(Account=Account)["ps-0"].address
    account = connect(address).remote("ps-0", "Account", 10)
    adopted = connect(address).adopt(account.share())
    assert account.call("deposit", 1) == 11
    assert adopted.call_async("deposit", 2).result() == 13
    assert account.remote("deposit", 3).to_here() == 16
    with pytest.raises(ps.NotFound, match="Account has no method 'withdraw'"):
        adopted.call("withdraw", 1)


def test_calls_on_several_objects_take_turns_without_deadlock(serve, connect):
    address = serve(Account=Account, transfer=transfer)["ps-0"].address
    clients = [connect(address) for _ in range(3)]
    for name in "abc":
        clients[0].bind(name, clients[0].remote("ps-0", "Account"))
    pairs = [
        [client.lookup(name) for name in names]
        for client, names in zip(clients, ["ab", "bc", "ca"], strict=True)
    ]
    futures = []
    for _ in range(30):
        for client, (source, target) in zip(clients, pairs, strict=True):
            futures += [client.call_async("ps-0", "transfer", source, target) for _ in range(2)]
            futures += [
                client.call_async("ps-0", "transfer", target, source),
                source.call_async("deposit", 1),
            ]
    futures.append(clients[0].call_async("ps-0", "transfer", pairs[0][0], pairs[0][0]))
    ps.wait_all(futures)
    assert [source.call("deposit", 0) for source, _ in pairs] == [30, 30, 30]


def test_one_clients_calls_keep_their_order_though_the_first_must_wait(serve, connect):
    later = ps.Future()
    address = serve(Account=Account, later=lambda: later)["ps-0"].address
    client = connect(address)
    account = client.remote("ps-0", "Account")
    other = connect(address).adopt(account.share())
    account.remote("note", 0, client.remote("ps-0", "later"))
    for i in range(1, 200):
        last = (account.remote if i % 2 == 0 else account.call_async)("note", i)
    client.debug_info("ps-0")  # by its answer, all of them have been admitted
    assert other.call("note", "other") == ["other"]
    later.set_result(None)
    assert last.result() == ["other", *range(200)]


def test_a_turn_ends_when_the_method_returns_its_future(serve, connect):
    client = connect(serve(Account=Account)["ps-0"].address)
    account = client.remote("ps-0", "Account")
    waiting = account.call_async("wait")
    assert account.call("deposit", 1) == 1
    assert not waiting.done()
    account.call("wake", "up")
    assert waiting.result() == "up"


def test_a_function_that_keeps_the_gil_stalls_no_lease_and_no_cpp_request(stack, connect, tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    server = stack.enter_context(Peer())
    address, metrics_url = server.run(
        """
        import ctypes

        def hog():
            libc = ctypes.PyDLL(None)  # its calls keep the GIL
            return libc.read(libc.open(fifo, 0), ctypes.create_string_buffer(1), 1)

        server = ps.serve(functions={"hog": hog, "echo": lambda: 1}, metrics_listen="127.0.0.1:0")
        server.address, server.metrics_url
        """,
        fifo=bytes(fifo),
    )
    client = connect(address, lease_ttl=LEASE)
    ref = client.put(np.ones(3))
    hog = client.call_async("ps-0", "hog")
    with fifo.open("wb"):
        total = client.parameters("total", np.zeros(100_000, np.float32), optimizer=ps.Sum())
        with pytest.raises(ps.Timeout):
            client.call("ps-0", "echo", timeout=2 * LEASE)
        assert_array_equal(total.push_pull(np.ones(100_000, np.float32)), 1)
        assert client.call("ps-0", "sum", ref) == 3
        assert metric(metrics_url, "tensorhold_leases_expired_total") == 0
    assert hog.result() == 0


def test_a_calls_timeout_overrides_the_clients_and_a_fetch_can_be_tried_again(serve, connect):
    later = ps.Future()
    client = connect(serve(later=lambda: later)["ps-0"].address, timeout=2)
    ref = client.remote("ps-0", "later", timeout=PATIENCE)
    patient = client.call_async("ps-0", "later", timeout=PATIENCE)
    with pytest.raises(ps.Timeout, match="within 2 ?s"):
        ref.to_here()
    with pytest.raises(ps.Timeout, match="within 1.5 ?s"):
        ref.to_here(timeout=1.5)
    later.set_result(5)
    assert patient.result() == ref.to_here(timeout=PATIENCE) == 5


def test_a_remote_that_timed_out_raises_at_each_use_and_leaves_no_object(serve, connect):
    go = threading.Event()
    client = connect(serve(2, slow=lambda: go.wait(PATIENCE) and np.ones(1000))["ps-0"].address)
    ref = client.remote("ps-0", "slow", timeout=2)
    for use in [ref.to_here, ref.share, lambda: client.call("ps-1", "sum", ref), lambda: client.put([ref])]:
        with pytest.raises(ps.Timeout, match="slow"):
            use()
    await_counts(client, "ps-0", num_owner_rrefs=0)
    go.set()
    await_counts(client, "ps-0", num_owner_rrefs=0, owned_bytes=0, **{"agent.server_active_calls": 0})
