"""Readers that hold versions until the owners are full, and what must work all the same."""

import numpy as np
import pytest
from support.partitions import await_ok
from support.programs import run
from support.proxy import DOWN
from support.publishing import total
from support.waiting import wait_until

import tensorhold as ps

MIB = 1 << 20


def weights(value, mib):
    return np.broadcast_to(np.uint8(value), mib * MIB)


def small_cluster(owners, mib, **options):
    return ps.local_cluster(owners, args=["--max-memory", f"{mib}MiB"], **options)


def hoard(client, name, count, mib):
    return [client.snapshot(name, client.publish(name, weights(1, mib))) for _ in range(count)]


def test_readers_of_one_name_fail_no_publish_of_another(connect):
    with small_cluster(2, 64) as cluster, connect(cluster.address) as client:
        held = hoard(client, "policy", 5, 18)
        client.publish("critic", weights(2, 50))
        assert (client.latest("critic").pull() == 2).all()
        assert (held[-1].pull() == 1).all()
        with pytest.raises(ps.Expired):
            held[0].pull()


def test_readers_fail_no_publish_with_a_large_outline(connect):
    with small_cluster(1, 64) as cluster, connect(cluster.address) as client:
        held = [client.snapshot("m", client.publish("m", np.ones(3), meta=weights(n, 10))) for n in range(9)]
        assert held[-1].meta[0] == 8
        assert total(cluster, "publication_expired_versions_total") > 0


def test_a_reader_that_stalls_in_a_pull_holds_up_no_publish(connect, proxy_to):
    with small_cluster(1, 160) as cluster, connect(cluster.address) as learner:
        learner.publish("m", weights(1, 56))
        proxy = proxy_to(cluster.owners[0])
        snapshot = connect(proxy.address, shared_memory=False, lease_ttl=600).latest("m")

        def stall(direction, message):
            if direction == DOWN and len(message) > 1000:
                proxy.hold()
            return [message]

        proxy.tamper = stall
        pulling = snapshot.pull_async()
        wait_until(lambda: proxy.holding, 30)
        for value in (2, 3, 4):
            learner.publish("m", weights(value, 56))
        proxy.tamper = lambda direction, message: [message]
        proxy.release()
        assert isinstance(pulling.exception(), ps.Expired)


def test_readers_cost_no_follower_its_copy(connect):
    with small_cluster(3, 128, copies=2) as cluster, connect(cluster.address) as client:
        epochs = [each.epoch for each in await_ok(client, [each.name for each in cluster.owners], 2)]
        held = hoard(client, "m", 6, 66)
        assert [each.epoch for each in client.partitions()] == epochs
        assert (held[-1].pull() == 1).all()


@pytest.mark.parametrize("source", ["tag", "backup"])
def test_readers_fail_no_restore(connect, psctl, tmp_path, source):
    def ctl(*words):
        finished = run(psctl, "--addr", cluster.address, *words)
        assert finished.returncode == 0, finished.stderr

    with small_cluster(2, 64, data_dir=tmp_path / "data") as cluster, connect(cluster.address) as client:
        client.publish("m", weights(7, 44))
        client.checkpoint("early") if source == "tag" else ctl("backup", tmp_path / "backup")
        held = hoard(client, "m", 2, 44)
        client.restore("early") if source == "tag" else ctl(
            "restore", tmp_path / "backup", "--replace", "--yes"
        )
        with client.latest("m") as snapshot:
            assert snapshot.version == 1 and (snapshot.pull() == 7).all()
        assert connect(cluster.address).publish("m", np.ones(1)) == held[-1].version + 1
