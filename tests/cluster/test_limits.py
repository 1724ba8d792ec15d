"""--max-memory, the limits on sizes, and clients that take more than their share."""

import contextlib
import itertools
import re
import resource
import threading
from pathlib import Path

import numpy as np
import pytest
from support.counts import PATIENCE, await_counts
from support.peer import paused
from support.programs import http_get, metric
from support.waiting import wait_until

import tensorhold as ps

MIB = 1 << 20
LIMIT = 64 * MIB
SLACK = 32 * MIB  # for what is not charged: stacks, the network's buffers, and the allocator's leftovers
HOUR = 3600  # as a timeout: only a refusal ends the call
DIM = 64


def floats(size, value=1):
    return np.full(size // 4, value, np.float32)


def charged_for_use(url):
    """Idle buffers are charged too, until they are trimmed after some seconds or their room is needed."""
    page = dict(line.rsplit(" ", 1) for line in http_get(url).splitlines())
    idle = page['tensorhold_memory_bytes{device="cpu",kind="buffers"}']
    return float(page["tensorhold_memory_charged_bytes"]) - float(idle)


class Limited:
    """One psd with --max-memory, and what it uses."""

    def __init__(self, cluster):
        (self.owner,) = cluster.owners
        self.address = cluster.address
        self._idle = self._status("VmRSS")
        self._sanitized = re.search(r"lib[at]san|__[at]san", Path(f"/proc/{self.owner.pid}/maps").read_text())

    def _status(self, field):
        return 1024 * int(
            re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{self.owner.pid}/status").read_text())[1]
        )

    def charged(self):
        return metric(self.owner.metrics_url, "tensorhold_memory_charged_bytes")

    def assert_stayed_near_the_limit(self):
        assert self.charged() <= LIMIT + MIB
        assert self._sanitized or (self._status("VmHWM") - self._idle) / MIB <= (LIMIT + SLACK) / MIB

    def await_nothing_charged(self):
        wait_until(lambda: charged_for_use(self.owner.metrics_url) < MIB, PATIENCE)


@pytest.fixture
def limited(tmp_path):
    with ps.local_cluster(data_dir=tmp_path, args=["--max-memory", str(LIMIT), "--threads", "2"]) as cluster:
        yield Limited(cluster)


@pytest.fixture
def client(limited, connect):
    return connect(limited.address, timeout=HOUR)


def fill(make, most):
    """What make(0), make(1), ... gave until one was refused, and that refusal."""
    made = []
    try:
        for number in range(most):
            made.append(make(number))
    except ps.ResourceExhausted as refusal:
        return made, refusal
    raise AssertionError(f"all {most} were taken")


def stored(client, ref):
    client.flush()
    return ref


def ids_of(batch, size=4096):
    return np.arange(batch * size, (batch + 1) * size)


def rows_of(ids):
    return np.repeat(ids.astype(np.float32)[:, None], DIM, axis=1)


# --- Memory ---

VALUES = {
    "tensors": lambda n: floats(2 * MIB, n),
    "small tensors": lambda n: [floats(256, n) for _ in range(1000)],
    "strings": lambda n: str(n % 10) * (2 * MIB),
    "bytes": lambda n: bytes([n]) * (2 * MIB),
    "lists": lambda n: [n] * 30_000,
    "dicts": lambda n: {f"a key of some length, number {i}": n for i in range(10_000)},
}


@pytest.mark.parametrize("kind", VALUES)
def test_puts_stop_at_the_limit_and_none_is_lost(limited, client, kind):
    refs, refusal = fill(lambda n: stored(client, client.put(VALUES[kind](n))), 250)
    assert (refusal.outcome, refusal.owner) == ("not_run", "ps-0")
    assert "--max-memory" in str(refusal)
    assert limited.charged() > LIMIT / 2
    limited.assert_stayed_near_the_limit()
    for number in (0, len(refs) - 1):
        np.testing.assert_equal(refs[number].to_here(), VALUES[kind](number))
    refs.clear()
    del refusal
    await_counts(client, "ps-0", num_owner_rrefs=0)
    limited.await_nothing_charged()
    np.testing.assert_equal(client.put(VALUES[kind](1)).to_here(), VALUES[kind](1))


def test_tiny_objects_count_too(limited, client):
    refs = []

    def put_many(_):
        refs.extend(client.put(None) for _ in range(5000))
        client.flush()

    fill(put_many, 200)
    limited.assert_stayed_near_the_limit()
    assert refs[0].to_here() is None
    client.close()
    limited.await_nothing_charged()


@pytest.mark.parametrize("keys", [1, 1000])
def test_sets_of_tiny_tensors_count_with_their_bookkeeping(limited, client, keys):
    fill(
        lambda n: client.parameters(f"set-{n}", many_keys(keys), optimizer=ps.Adam()).created,
        20_000 // keys * 4,
    )
    limited.assert_stayed_near_the_limit()


def test_a_put_larger_than_the_limit_allocates_nothing(limited, client):
    for size in (LIMIT - MIB, 4 * LIMIT):
        with pytest.raises(ps.ResourceExhausted) as refused:
            client.put(np.zeros(size, np.uint8)).to_here()
        assert refused.value.outcome == "not_run"
    limited.assert_stayed_near_the_limit()
    limited.await_nothing_charged()


def test_a_cpp_function_that_cannot_allocate_is_resource_exhausted(client):
    with pytest.raises(ps.ResourceExhausted) as refused:
        client.call("ps-0", "zeros", [1 << 40])
    assert refused.value.outcome == "ran"


def test_results_of_cpp_functions_stop_at_the_limit(limited, client):
    one = client.put(floats(2 * MIB))
    refs, _ = fill(lambda n: stored(client, client.remote("ps-0", "scale", one, float(n))), 100)
    limited.assert_stayed_near_the_limit()
    assert limited.charged() <= LIMIT * 7 / 8 + 2 * MIB
    assert [ref.to_here()[-1] for ref in refs] == list(range(len(refs)))
    client.close()
    limited.await_nothing_charged()


@pytest.mark.parametrize("kind", ["tensors", "strings", "bytes"])
def test_results_of_python_functions_stop_at_the_limit(stack, connect, kind):
    ran = []
    functions = {"make": lambda n: ran.append(n) or VALUES[kind](n)}
    server = stack.enter_context(
        ps.serve(functions=functions, max_memory=LIMIT, metrics_listen="127.0.0.1:0")
    )
    client = connect(server.address, timeout=HOUR)
    refs, refusal = fill(lambda n: stored(client, client.remote("ps-0", "make", n)), LIMIT // (2 * MIB) + 1)
    assert refusal.outcome == ("ran" if len(ran) > len(refs) else "not_run")
    for number, ref in enumerate(refs):
        np.testing.assert_equal(ref.to_here(), VALUES[kind](number))
    client.close()
    wait_until(lambda: charged_for_use(server.metrics_url) < MIB, PATIENCE)


@pytest.mark.parametrize(("optimizer", "copies"), [(ps.SGD(lr=1), 1), (ps.Adam(), 3)], ids=["SGD", "Adam"])
def test_sets_count_with_their_optimizer_state_and_all_that_were_taken_train(
    limited, client, optimizer, copies
):
    ones = floats(2 * MIB)
    models, refusal = fill(lambda n: client.parameters(f"set-{n}", ones, optimizer=optimizer), 100)
    assert refusal.outcome == "not_run"
    assert LIMIT / 2 < len(models) * copies * ones.nbytes <= LIMIT
    assert [each.state for each in client.objects()] == ["ready"] * len(models)
    for model in models:
        assert (model.push_pull(ones) < 1).all()
    limited.assert_stayed_near_the_limit()
    for each in client.objects():
        client.drop(each.name)
    limited.await_nothing_charged()


def test_a_set_whose_optimizer_state_does_not_fit_leaves_nothing_behind(limited, client):
    with pytest.raises(ps.ResourceExhausted) as refused:
        client.parameters("model", floats(24 * MIB), optimizer=ps.Adam())
    assert refused.value.outcome == "not_run"
    assert client.objects() == []
    limited.await_nothing_charged()
    assert client.parameters("model", floats(24 * MIB), optimizer=ps.SGD(lr=1)).created


def test_the_oldest_snapshots_expire_at_the_limit(limited, client):
    snapshots = []
    for number in range(100):
        client.publish("policy", floats(2 * MIB, number))
        snapshots.append(client.latest("policy"))
    assert limited.charged() <= LIMIT * 7 / 8 + 2 * MIB

    expired = int(metric(limited.owner.metrics_url, "tensorhold_publication_expired_versions_total"))
    assert 100 - expired >= LIMIT * 3 / 4 / (2 * MIB)  # no more than the room called for
    for snapshot in snapshots[:expired]:
        with pytest.raises(ps.Expired, match="policy"):
            snapshot.pull()
    assert [snapshot.pull()[0] for snapshot in snapshots[expired:]] == list(range(expired, 100))
    limited.assert_stayed_near_the_limit()


def test_kept_versions_stop_at_the_limit(limited, client):
    def publish_and_hold(number):
        client.publish("policy", floats(2 * MIB, number), keep=100)
        return client.latest("policy")

    snapshots, refusal = fill(publish_and_hold, 100)
    assert refusal.outcome == "not_run"
    assert limited.charged() <= LIMIT * 7 / 8 + 2 * MIB
    assert client.latest("policy").version == len(snapshots)
    assert [snapshot.pull()[0] for snapshot in snapshots] == list(range(len(snapshots)))
    limited.assert_stayed_near_the_limit()


@pytest.mark.parametrize("dim", [1, DIM])
@pytest.mark.parametrize("grow", ["pull", "assign"])
def test_a_table_stops_growing_by_whole_requests(limited, client, grow, dim):
    table = client.table("users", dim, init=ps.Constant(1), optimizer=ps.Adagrad(lr=1))
    size = 4096 if dim > 1 else 32_768
    ones = np.ones((size, dim), np.float32)

    def add(batch):
        return (
            table.assign(ids_of(batch, size), ones)
            if grow == "assign"
            else table.pull(ids_of(batch, size)).size
        )

    batches, refusal = fill(add, 300)
    assert refusal.outcome == "not_run"
    assert len(table) == size * len(batches)
    assert limited.charged() > LIMIT / 2
    table.push(ids_of(0, size), ones)
    np.testing.assert_allclose(table.pull(ids_of(0, size)), 0, atol=1e-6)
    np.testing.assert_array_equal(table.pull(ids_of(1000, size), create=False), ones)
    limited.assert_stayed_near_the_limit()

    assert table.remove(ids_of(0, size)) == size
    add(len(batches))
    client.drop("users")
    limited.await_nothing_charged()


def test_a_table_with_max_rows_goes_on_evicting_on_a_full_owner(limited, client):
    table = client.table("recent", DIM, init=ps.Zeros(), max_rows=8192)
    for batch in range(4):
        table.pull(ids_of(batch))
    other = client.table("other", DIM, init=ps.Zeros())
    fill(lambda n: other.pull(ids_of(n, 512)).size, 1000)
    for batch in range(4, 20):
        table.pull(ids_of(batch))
    assert len(table) == 8192


def test_a_pull_of_more_rows_than_fit_is_refused(limited, client):
    table = client.table("wide", 4096, init=ps.Zeros())
    for create in (True, False):
        with pytest.raises(ps.ResourceExhausted) as refused:
            table.pull(np.arange(10_000), create=create)
        assert refused.value.outcome == "not_run"
    assert len(table) == 0
    limited.assert_stayed_near_the_limit()


def fill_with_a_set_and_a_table(client, set_bytes):
    model = client.parameters("model", floats(set_bytes, 0), optimizer=ps.Sum())
    table = client.table("users", DIM, init=ps.Zeros(), optimizer=ps.Sum())
    batches, _ = fill(lambda n: table.assign(ids_of(n), rows_of(ids_of(n))), 100)
    return model, table, np.arange(4096 * len(batches))


def test_a_full_owner_is_read_trained_checkpointed_restarted_and_emptied(limited, client):
    model, table, ids = fill_with_a_set_and_a_table(client, 2 * MIB)

    def train_and_check(pushes):
        model.push(floats(2 * MIB))
        table.push(ids[:1000], np.ones((1000, DIM), np.float32))
        assert (model.pull() == pushes).all()
        assert len(table) == len(ids)
        for found, rows in table.scan():
            np.testing.assert_array_equal(rows[:, -1], found + pushes * (found < 1000))

    train_and_check(1)
    assert client.checkpoint() > LIMIT / 2
    assert limited.owner.stop() == 0
    limited.owner.start()
    train_and_check(2)
    limited.assert_stayed_near_the_limit()
    for name in ("model", "users"):
        client.drop(name)
    limited.await_nothing_charged()


@pytest.mark.parametrize("set_mib", [2, 6, 16])
def test_a_checkpoint_on_a_nearly_full_owner_fails_no_push(limited, client, set_mib):
    ones = floats(set_mib * MIB)
    model = client.parameters("model", 0 * ones, optimizer=ps.Sum())
    table = client.table("users", DIM, init=ps.Zeros(), optimizer=ps.Sum())
    room = ones.nbytes + 5 * MIB  # for one push and the table's last block, and little else
    batches = itertools.count()
    with contextlib.suppress(ps.ResourceExhausted):
        while charged_for_use(limited.owner.metrics_url) < LIMIT - room:
            table.pull(ids_of(next(batches), 2048))
    model.push(ones)

    written = []
    checkpoints = threading.Thread(target=lambda: written.extend(client.checkpoint() for _ in range(3)))
    checkpoints.start()
    pushes = 1
    try:
        while checkpoints.is_alive():
            model.push(ones)
            table.push(ids_of(0, 2048), np.ones((2048, DIM), np.float32))
            pushes += 1
    finally:
        checkpoints.join()
    assert len(written) == 3
    assert (model.pull() == pushes).all()


def test_a_checkpoint_of_a_full_owner_stays_near_the_limit(limited, client):
    fill_with_a_set_and_a_table(client, 2 * MIB)
    client.checkpoint()
    limited.assert_stayed_near_the_limit()


def test_pushes_that_outrun_the_owner_are_applied_or_refused_whole(limited, client):
    ones = floats(4 * MIB)
    model = client.parameters("model", 0 * ones, optimizer=ps.Sum())
    applied = 0
    for push in [model.push_async(ones) for _ in range(100)]:
        try:
            push.result()
            applied += 1
        except ps.ResourceExhausted as refusal:
            assert refusal.outcome == "not_run"
    assert (model.pull() == applied).all()
    limited.assert_stayed_near_the_limit()


# --- Sizes ---


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def many_keys(count):
    return dict.fromkeys(map(str, range(count)), np.ones(1, np.float32))


SIZES = {
    "a set's name": (1024, lambda c, n: c.parameters("s" * n, floats(4))),
    "a table's name": (1024, lambda c, n: c.table("t" * n, 1, init=ps.Zeros())),
    "a publication's name": (1024, lambda c, n: c.publish("p" * n, floats(4))),
    "a reference's name": (1024, lambda c, n: c.bind("r" * n, c.put(1))),
    "a name in bytes": (512, lambda c, n: c.publish("é" * n, floats(4))),
    "a key": (1024, lambda c, n: c.parameters(f"set-{n}", {"k" * n: floats(4)})),
    "a tag": (1024, lambda c, n: c.checkpoint("t" * n)),
    "a holder's name": (255, lambda c, n: ps.connect(c.members()[0].address, name="h" * n).close()),
    "nesting": (64, lambda c, n: c.put(nested(n)).to_here()),
    "the keys of a set": (30_000, lambda c, n: c.parameters(f"set-{n}", many_keys(n))),
    "dim": (1 << 20, lambda c, n: c.table(f"table-{n}", n, init=ps.Zeros())),
}


@pytest.mark.parametrize("what", SIZES)
def test_a_size_is_taken_up_to_its_limit_and_past_it_is_both_errors(client, what):
    limit, use = SIZES[what]
    with pytest.raises(
        ps.ResourceExhausted, match=str(limit) if what != "a name in bytes" else "1024"
    ) as refused:
        use(client, limit + 1)
    assert isinstance(refused.value, ps.InvalidArgument)
    assert client.objects() == []
    use(client, limit)


def test_a_publication_takes_keys_up_to_its_limit_and_past_it_is_both_errors(cluster, connect):
    """On owners without --max-memory: so many keys need more than LIMIT."""
    client, limit = connect(cluster.address, timeout=HOUR), 1 << 21
    keys = many_keys(limit + 1)
    with pytest.raises(ps.ResourceExhausted, match=str(limit)) as refused:
        client.publish("policy", keys)
    assert isinstance(refused.value, ps.InvalidArgument)
    assert client.objects() == []
    keys.popitem()
    assert client.publish("policy", keys) == 1


def test_a_result_past_the_greatest_rank_is_both_errors(client):
    """NumPy makes no such array, but rows have one dimension more than their ids."""
    table = client.table("users", 1, init=ps.Zeros())
    with pytest.raises(ps.ResourceExhausted, match="64") as refused:
        table.pull(np.zeros([1] * 64, np.int64))
    assert isinstance(refused.value, ps.InvalidArgument)
    assert len(table) == 0
    assert table.pull(np.zeros([1] * 63, np.int64)).ndim == 64


def test_too_many_ids_are_refused_before_they_are_read(client):
    table = client.table("users", 1, init=ps.Zeros())
    with pytest.raises(ps.ResourceExhausted, match=str(1 << 30)) as refused:
        table.remove(np.broadcast_to(np.int8(1), (1 << 30) + 1))
    assert isinstance(refused.value, ps.InvalidArgument)
    assert refused.value.outcome == "not_run"


# --- Fairness ---


def pending(futures):
    return sum(not future.done() for future in futures)


def test_a_flood_on_one_table_does_not_starve_another_client(stack, connect):
    cluster = stack.enter_context(ps.local_cluster(args=["--threads", "2"]))
    flooder, other = connect(cluster.address), connect(cluster.address)
    flooded = flooder.table("users", 256, init=ps.Normal(std=1), optimizer=ps.Sum(), max_rows=2048)
    table = other.table("users")
    ids = [ids_of(batch, 1024) for batch in range(8)]
    out = np.empty((1024, 256), np.float32)
    with paused(cluster.owners[0].pid):
        flood = [flooded.pull_async(ids[n % 8], out=out) for n in range(1000)]
    flood[0].result()
    for _ in range(5):
        table.pull([-1])
    assert pending(flood) > len(flood) / 2
    flooder.close(timeout=0)


def test_a_flood_of_cpp_calls_does_not_starve_another_client(stack, connect):
    cluster = stack.enter_context(ps.local_cluster(args=["--threads", "1"]))
    flooder, other = connect(cluster.address), connect(cluster.address)
    large, own = flooder.put(floats(32 * MIB)), other.put(floats(MIB))
    model = other.parameters("model", floats(4 * MIB), optimizer=ps.Sum())
    flooder.flush()
    flood = [flooder.call_async("ps-0", "sum", large) for _ in range(1000)]
    flood[0].result()
    for _ in range(3):
        assert other.call("ps-0", "sum", own) == MIB // 4
        model.push(floats(4 * MIB))
    assert pending(flood) > len(flood) / 2
    flooder.close(timeout=0)


def test_a_flood_of_python_calls_does_not_starve_another_client(serve, connect):
    """The flood's calls end one at a time, so what counts is how many must before the other's has run."""
    turns = threading.Semaphore(0)

    def wait():
        turns.acquire()

    server = serve(wait=wait, quick=lambda: 1)["ps-0"]
    flooder, other = connect(server.address), connect(server.address)
    flood = [flooder.call_async("ps-0", "wait") for _ in range(1000)]
    try:
        wait_until(lambda: other.debug_info("ps-0")["agent.server_active_calls"] >= 1000, PATIENCE)
        call = other.call_async("ps-0", "quick")
        other.debug_info("ps-0")
        released = 0
        while not call.done() and released < len(flood):
            turns.release()
            released += 1
            wait_until(lambda ended=released: pending(flood) <= len(flood) - ended, PATIENCE)
        assert released < len(flood) / 2
    finally:
        turns.release(len(flood))
        ps.wait_all(flood)


def test_a_stopped_client_with_huge_pulls_pending_starves_nobody(limited, client, peer, proxy_to):
    ones = floats(4 * MIB)
    model = client.parameters("model", 0 * ones, optimizer=ps.Sum())
    table = client.table("users", 1024, init=ps.Constant(1))
    proxy = proxy_to(limited.owner)
    sleeper = peer(proxy.address, lease_ttl=HOUR, shared_memory=False)
    sleeper.run("model, table = client.parameters('model'), client.table('users')")
    proxy.hold()
    sleeper.run("""
        pulls = []
        for _ in range(50):
            pulls += [table.pull_async(np.arange(1024), create=False), model.pull_async()]
        client.debug_info()["agent.client_active_calls"]
    """)
    with paused(sleeper.pid):
        proxy.release()
        wait_until(lambda: charged_for_use(limited.owner.metrics_url) > 2 * ones.nbytes, PATIENCE)
        for pushes in range(1, 21):
            assert (model.push_pull(ones) == pushes).all()
            assert (table.pull(np.arange(1024), create=False) == 1).all()
        limited.assert_stayed_near_the_limit()

    outcomes = sleeper.run("""
        def outcome(pull):
            try:
                values = pull.result()
                return bool(values.min() == values.max())
            except ps.ResourceExhausted as refusal:
                return refusal.outcome
        {outcome(pull) for pull in pulls}
    """)
    assert {True} <= outcomes <= {True, "not_run"}
    assert sleeper.run("float(model.pull()[0])") == 20
    for name in ("model", "users"):
        client.drop(name)
    limited.await_nothing_charged()


def test_a_thousand_clients_hold_leases_at_once_and_each_is_served(stack, connect, peer):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096:
        pytest.skip("a process may not open enough descriptors")
    cluster = stack.enter_context(ps.local_cluster())
    client = connect(cluster.address)
    total = client.parameters("total", floats(4, 0), optimizer=ps.Sum())
    peers = [peer(cluster.address) for _ in range(4)]
    for each in peers:
        each.start("""
            import resource
            client.close()
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
            clients = [ps.connect(address, lease_ttl=600) for _ in range(250)]
            refs = [client.put(number) for number, client in enumerate(clients)]
        """)
    for each in peers:
        each.result()
    await_counts(client, "ps-0", num_leases=1001, num_owner_rrefs=1000)
    for each in peers:
        each.start("""
            for client in clients:
                client.parameters("total").push(np.ones(1, np.float32))
            [ref.to_here() for ref in refs]
        """)
    assert [each.result() for each in peers] == [list(range(250))] * 4
    assert total.pull() == 1000
    for each in peers:
        each.run("for client in clients: client.close()")
    await_counts(client, "ps-0", num_leases=1, num_owner_rrefs=0)
