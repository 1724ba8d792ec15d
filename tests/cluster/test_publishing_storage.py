"""Versions that are spread over the owners: their memory, their disks and their backups."""

import numpy as np
import pytest
from support.programs import metric, run
from support.publishing import await_stored, await_versions, publish_ranks, rows_by_rank, total
from support.stored import bits, restart

import tensorhold as ps

MIB = 1 << 20
LAYERS, LAYER_BYTES = 9, 32 * MIB
HOME = 'tensorhold_publication_versions{object="m"}'  # only the name's home has this


def large_model(version):
    """288 MiB to the owners. Broadcasting keeps it small here."""
    columns = np.arange(LAYER_BYTES // 4 // 64, dtype=np.int32)
    return {
        f"layer{n}": np.broadcast_to(columns + 100 * version + n, (64, len(columns))) for n in range(LAYERS)
    }


def assert_large_model(snapshot):
    for key, expected in large_model(snapshot.version).items():
        assert np.array_equal(snapshot.pull(keys=[key])[key], expected), key


@pytest.fixture
def small_owners():
    with ps.local_cluster(owners=4, args=["--max-memory", "256MiB"]) as started:
        yield started


def test_a_model_larger_than_any_owner_is_published_again_and_again(small_owners, connect):
    client = connect(small_owners.address)
    for version in range(1, 4):
        client.publish("m", large_model(version))
    assert_large_model(client.latest("m"))
    publish_ranks([client] * 2, "m", rows_by_rank(large_model(4), 2), 4, copy=False)
    assert_large_model(client.latest("m"))

    await_stored(small_owners, 1.01 * LAYERS * LAYER_BYTES)
    for owner in small_owners.owners:
        assert (
            metric(owner.metrics_url, 'tensorhold_memory_bytes{device="cpu",kind="publications"}') < 100 * MIB
        )
    assert total(small_owners, "publication_expired_versions_total") == 0


def test_readers_that_never_let_go_lose_the_oldest_versions_and_fail_no_publish(small_owners, connect):
    learner, reader = connect(small_owners.address), connect(small_owners.address)
    held = [reader.snapshot("m", learner.publish("m", large_model(version))) for version in range(1, 6)]
    for snapshot in held[:2]:
        with pytest.raises(ps.Expired, match="'m'"):
            snapshot.pull(keys=["layer0"])
    for snapshot in held[-2:]:
        assert_large_model(snapshot)
    assert total(small_owners, "publication_expired_versions_total") >= 2

    for snapshot in held:
        snapshot.release()
    await_versions(small_owners, "m", 1, snapshots=0)
    await_stored(small_owners, 1.01 * LAYERS * LAYER_BYTES)


def test_a_model_that_does_not_fit_changes_nothing_and_leaks_nothing(connect):
    with ps.local_cluster(owners=2, args=["--max-memory", "64MiB"]) as cluster:
        client = connect(cluster.address)
        client.publish("m", np.arange(3))
        with pytest.raises(ps.ResourceExhausted):
            client.publish("m", large_model(2))
        assert client.latest("m").pull().tolist() == [0, 1, 2]
        await_stored(cluster, MIB)


def model(seed):
    random = np.random.default_rng(seed)
    return {"w": random.random((1000, 513), np.float32), "b": random.integers(100, size=7, dtype=np.int8)}


def publish(client, version, **options):
    states = [state | {"seed": version} for state in rows_by_rank(model(version), 3)]
    publish_ranks([client] * 3, "m", states, version, meta={"step": version}, **options)


def assert_is(snapshot, version):
    pulled = snapshot.pull()
    assert (snapshot.version, snapshot.meta, pulled.pop("seed")) == (version, {"step": version}, version)
    assert bits(pulled) == bits(model(version))


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_kept_and_held_versions_outlast_a_restart(tmp_path, connect, how):
    with ps.local_cluster(owners=3, data_dir=tmp_path) as cluster, connect(cluster.address) as client:
        publish(client, 1)
        held = client.latest("m")
        publish(client, 2, keep=2)
        client.checkpoint()
        publish(client, 3, keep=2)
        restart(cluster, how)
        assert_is(client.latest("m"), 3)
        assert_is(client.snapshot("m", 2), 2)
        assert_is(held, 1)


def test_a_restore_brings_back_the_version_that_was_current(tmp_path, connect):
    with ps.local_cluster(owners=3, data_dir=tmp_path) as cluster, connect(cluster.address) as client:
        publish(client, 1)
        client.checkpoint("early")
        publish(client, 2)
        out = client.latest("m").pull()
        assert client.restore("early") == ["m"]
        assert_is(client.latest("m"), 1)
        assert client.latest("m").pull(out, since=2)["w"].tobytes() == model(1)["w"].tobytes()
        publish(client, 3)
        assert_is(client.latest("m"), 3)
        await_stored(cluster, 1.1 * out["w"].nbytes)


@pytest.mark.parametrize("owners", [1, 3])
def test_a_backup_is_restored_onto_another_number_of_owners(
    cluster, client, connect, psctl, tmp_path, owners
):
    def ctl(address, command):
        finished = run(psctl, "--addr", address, command, tmp_path / "backup")
        assert finished.returncode == 0, finished.stderr

    publish(client, 4)
    held = client.latest("m")
    publish(client, 5)
    ctl(cluster.address, "backup")
    held.release()
    with ps.local_cluster(owners) as other, connect(other.address) as there:
        ctl(other.address, "restore")
        assert_is(there.latest("m"), 5)
        publish(there, 6)
        assert_is(there.latest("m"), 6)
        await_stored(other, 1.1 * model(6)["w"].nbytes)


def test_a_part_that_an_owner_has_lost_is_reported_until_the_next_publish(cluster, client, connect):
    publish(client, 1)
    (other,) = (each for each in cluster.owners if not metric(each.metrics_url, HOME))
    other.kill()
    other.start()
    reader = connect(cluster.address)
    with pytest.raises(ps.OwnerLost, match="'m'"):
        reader.latest("m").pull()
    publish(reader, 2)
    assert_is(reader.latest("m"), 2)
