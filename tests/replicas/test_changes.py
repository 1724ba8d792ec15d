"""Cursors, counts and narrow rows are the same on every copy."""

import numpy as np
from support.tables import counts, follow, stored

import tensorhold as ps


def test_a_cursor_and_a_mirror_outlast_failovers_and_moves(start, durable):
    rig, target = start(durable=durable), start(2, partitions=5)
    options = {"init": ps.Normal(std=1), "optimizer": ps.Adagrad(0.01), "dtype": "bfloat16", "evict": "lfu"}
    table, rows = rig.client.table("t", 4, **options), {}
    table.pull(range(300))
    cursor, *_ = follow(table, rows)
    mirror = ps.Mirror(rig.client, target.client, "t")
    mirror.sync()

    def fail_over(cluster, index):
        with cluster.without(cluster.owners[index]):
            pass

    upsets = [
        lambda: fail_over(rig, 0),
        rig.add,
        lambda: rig.drain(rig.owners[1]),
        lambda: fail_over(target, 0),
    ]
    for step, upset in enumerate(upsets):
        pushed, removed = range(step * 30, step * 30 + 30), range(200 + step * 20, 220 + step * 20)
        table.push(pushed, np.ones((30, 4)))
        table.remove(removed)
        before = stored(table), counts(table)
        upset()
        assert (stored(table), counts(table)) == before
        cursor, written, gone = follow(table, rows, cursor)
        assert (written, gone) == (set(pushed), set(removed))
        assert mirror.sync()[:3] == (False, 30, 20)
        assert rows == before[0] == stored(target.client.table("t"))
