"""Snapshots of a publication, and its waiting readers, while owners are lost."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support.counts import PATIENCE
from support.publishing import await_stored, flip_bits, publish_ranks, rows_by_rank
from support.waiting import wait_until

FIRST = np.random.default_rng(0).integers(1 << 16, size=(2000, 777), dtype=np.uint16)


def weight(version):
    return flip_bits(np.random.default_rng(version), FIRST, 0.005)


def test_old_and_current_snapshots_survive_the_loss_of_each_owner_in_turn(start, durable):
    rig = start(durable=durable)
    ranks, reader = [rig.connect(), rig.connect()], rig.connect()
    versions = reader.versions("m", timeout=PATIENCE)

    def publish(version):
        publish_ranks(ranks, "m", rows_by_rank({"w": weight(version)}, 2), version, meta=version)

    publish(1)
    publish(2)
    held = [next(versions)]
    publish(3)
    held.append(next(versions))
    out = held[-1].pull()
    with ThreadPoolExecutor(1) as pool:
        for version, owner in enumerate(rig.owners, start=4):
            waiting = pool.submit(next, versions)
            with rig.without(owner):
                for snapshot in held:
                    assert np.array_equal(snapshot.pull()["w"], weight(snapshot.meta))
                publish(version)
                held.append(waiting.result())
                assert np.array_equal(held[-1].pull(out, since=version - 1)["w"], weight(version))
    assert [snapshot.version for snapshot in held] == [2, 3, 4, 5, 6]

    for snapshot in held:
        snapshot.release()
    wait_until(lambda: rig.client.objects()[0].bytes < 1.1 * FIRST.nbytes, PATIENCE)
    await_stored(rig.cluster, 1.1 * rig.copies * FIRST.nbytes)
