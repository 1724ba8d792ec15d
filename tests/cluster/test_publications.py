"""Versions of a model, with publishers and readers that come and go."""

import contextlib
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sdk.dtypes import ALL, assert_identical, random_bits
from support.counts import PATIENCE, await_counts, await_empty
from support.programs import metric
from support.proxy import UP
from support.waiting import wait_until

import tensorhold as ps

pytestmark = pytest.mark.usefixtures("either_path")


@pytest.fixture
def cluster():
    with ps.local_cluster(owners=1) as started:
        yield started


def model(value, size=1000):
    return {"a": np.full(size, value, np.float32), "b": np.full(size, value, np.int32)}


def holdings(cluster):
    """How many versions and snapshots of "m" the owner has, and the bytes of all publications."""
    names = (
        'publication_versions{object="m"}',
        'publication_snapshots{object="m"}',
        'memory_bytes{device="cpu",kind="publications"}',
    )
    return tuple(metric(cluster.owners[0].metrics_url, f"tensorhold_{name}") or 0 for name in names)


def await_holdings(cluster, versions, snapshots, size):
    """`size` is that of the tensors. Each version takes a few bytes more, for its keys and shapes."""
    expected = (versions, snapshots, pytest.approx(size, abs=500 * versions))
    with contextlib.suppress(AssertionError):
        wait_until(lambda: holdings(cluster) == expected, PATIENCE)
    assert holdings(cluster) == expected


def test_versions_count_up_and_each_snapshot_keeps_its_own(client):
    weights = model(1)
    assert client.publish("m", weights) == 1
    weights["a"][:] = -1
    first = client.latest("m")
    assert client.publish_async("m", model(2)).result() == 2
    assert client.publish("m", np.arange(3), version=10) == 10
    with pytest.raises(ps.Conflict, match="10"):
        client.publish("m", model(3), version=10)

    assert (first.name, first.version, first.keys()) == ("m", 1, ["a", "b"])
    assert_identical(first.pull()["a"], model(1)["a"])
    assert list(first.pull_async(keys=["b"]).result()) == ["b"]
    assert first.pull(dtype="float16")["a"].dtype == np.float16
    assert_identical(client.latest("m").pull(), np.arange(3))
    (listed,) = client.objects()
    assert (listed.kind, listed.version) == ("publication", 10)


def test_every_dtype_arrives_bit_for_bit(client):
    tensors = {str(dtype): random_bits(dtype, (4, 6)).T[::2] for dtype in ALL}
    tensors |= {"scalar": np.array(7), "empty": np.zeros((0, 3))}
    client.publish("m", tensors)
    pulled = client.latest("m").pull()
    assert list(pulled) == list(tensors)
    for key, array in tensors.items():
        assert_identical(pulled[key], array)


def test_a_state_dict_goes_from_model_to_model(client):
    torch = pytest.importorskip("torch")

    def build():
        net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4))
        net[2].weight = net[0].weight
        return net.bfloat16()

    trained, reader = build(), build()
    trained(torch.randn(8, 4).bfloat16())
    client.publish("m", trained.state_dict())
    client.latest("m").pull(out=reader.state_dict())
    assert reader[1].num_batches_tracked == 1
    torch.testing.assert_close(reader.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_readers_never_see_two_versions_mixed(cluster, client, connect):
    def publish(first):
        publisher = connect(cluster.address)
        return {publisher.publish("m", model(value, 300_000)): value for value in range(first, first + 15)}

    def read():
        reader, seen, version = connect(cluster.address), {}, 0
        while version < 30:
            with reader.latest("m", newer_than=version) as snapshot:
                assert snapshot.version > version
                version = snapshot.version
                a, b = (snapshot.pull(keys=[key])[key] for key in "ab")
                assert (a == b[0]).all() and (b == b[0]).all()
                seen[version] = b[0]
        return seen

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        one, other = pool.map(publish, [100, 200])
        assert sorted([*one, *other]) == list(range(1, 31))
        for reader in readers:
            assert reader.result().items() <= (one | other).items()
    await_holdings(cluster, versions=1, snapshots=0, size=8 * 300_000)
    await_empty(client)


def test_newer_than_waits_and_a_timeout_of_zero_does_not(cluster, client, connect):
    with pytest.raises(ps.NotFound, match="'m'"):
        client.latest("m")
    assert client.latest("m", newer_than=0, timeout=0) is None
    with pytest.raises(ps.Timeout):
        client.latest("m", newer_than=0, timeout=0.1)

    reader = connect(cluster.address)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(reader.latest, "m", newer_than=1)
        wait_until(lambda: reader.debug_info()["agent.client_active_calls"] > 0, PATIENCE)
        client.publish("m", model(1))
        assert client.latest("m", newer_than=1, timeout=0) is None
        assert client.latest("m", newer_than=0, timeout=0).version == 1
        assert not waiting.done()
        client.publish("m", model(2))
        assert waiting.result().version == 2


def test_a_version_outlives_its_publisher(cluster, client, peer):
    publisher = peer(cluster.address)
    publisher.run("client.publish('m', np.arange(5))")
    publisher.kill()
    await_counts(client, "ps-0", num_leases=1)
    assert client.latest("m").pull().tolist() == [0, 1, 2, 3, 4]


def test_a_publisher_that_dies_midway_changes_nothing_and_leaks_nothing(cluster, client, peer, proxy_to):
    client.publish("m", model(1))
    (before,) = client.objects()
    proxy = proxy_to(cluster.owners[0])
    publisher = peer(proxy.address, shared_memory=False)
    sent = 0

    def stall_after_a_part(direction, message):
        nonlocal sent
        sent += len(message) * (direction == UP)
        if sent > 4 << 20:
            proxy.hold()
        return [message]

    proxy.tamper = stall_after_a_part
    publisher.start("client.publish('m', {key: np.ones(1 << 19) for key in 'abcd'})")
    wait_until(lambda: proxy.holding, PATIENCE)
    publisher.kill()
    await_counts(client, "ps-0", num_leases=1)
    await_empty(client)
    await_holdings(cluster, versions=1, snapshots=0, size=8000)
    (after,) = client.objects()
    assert (after.version, after.bytes) == (1, before.bytes)
    assert_identical(client.latest("m").pull()["b"], model(1)["b"])
    assert client.publish("m", model(2)) == 2


def test_an_old_version_goes_when_its_last_reader_lets_go_or_dies(cluster, client, peer):
    client.publish("m", model(1))
    await_holdings(cluster, versions=1, snapshots=0, size=8000)
    first = client.latest("m")
    client.publish("m", model(2))
    reader = peer(cluster.address)
    reader.run("second = client.latest('m')")
    client.publish("m", model(3))
    await_holdings(cluster, versions=3, snapshots=2, size=3 * 8000)
    await_empty(client)  # versions are not references

    first.release()
    await_holdings(cluster, versions=2, snapshots=1, size=2 * 8000)
    assert reader.run("second.pull()['b'].tolist()") == [2] * 1000
    reader.kill()
    await_holdings(cluster, versions=1, snapshots=0, size=8000)


def test_a_snapshot_outlives_the_name(cluster, client):
    client.publish("m", model(1))
    with client.latest("m") as snapshot:
        client.drop("m")
        assert client.objects() == []
        assert_identical(snapshot.pull()["a"], model(1)["a"])
        assert holdings(cluster)[2] >= 8000
    await_holdings(cluster, versions=0, snapshots=0, size=0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_snapshot_stays_in_its_process_and_ends_at_release(client):
    client.publish("m", model(1))
    snapshot = client.latest("m")
    with pytest.raises(ps.InvalidArgument, match="latest"):
        pickle.dumps(snapshot)

    def refused():
        with pytest.raises(ps.Closed):
            snapshot.pull()
        snapshot.release()

    child = multiprocessing.get_context("fork").Process(target=refused)
    child.start()
    child.join()
    assert child.exitcode == 0
    client.publish("m", model(2))
    with snapshot:
        assert snapshot.pull()["b"][0] == 1
    refused()
    assert repr(snapshot) == "<Snapshot 1 of 'm', released>"


def test_bad_input_is_explained_and_changes_nothing(client):
    client.publish("m", model(1))
    client.table("t", 1, init=ps.Zeros())
    snapshot = client.latest("m")
    for misuse, error, message in [
        (lambda: client.publish("m", {"a": object()}), ps.InvalidArgument, r"tensors\['a'\]"),
        (lambda: client.publish("m", {}), ps.InvalidArgument, "keys"),
        (lambda: client.publish("m", model(2), version=2.5), ps.InvalidArgument, "version must be an int"),
        (lambda: client.latest("m", newer_than=snapshot), ps.InvalidArgument, "newer_than must be an int"),
        (lambda: snapshot.pull(keys=["c"]), ps.InvalidArgument, "'c'"),
        (lambda: snapshot.pull(out=model(0, 5)), ps.InvalidArgument, "shape"),
        (lambda: client.publish("t", model(2)), ps.Conflict, "table"),
        (lambda: client.latest("t"), ps.Conflict, "table"),
    ]:
        with pytest.raises(error, match=message):
            misuse()
    assert client.latest("m").version == 1
