"""What the owners of a replicated cluster tell Prometheus."""

import contextlib

import numpy as np
from support.counts import PATIENCE
from support.programs import http_get, metric
from support.stored import WIDE
from support.waiting import wait_until

from replicas.rig import PARTITIONS

STATES = ("ok", "degraded", "moving", "down")
ROLES = ("head", "follower", "joining")


def sample(owner, name):
    return metric(owner.metrics_url, f"tensorhold_{name}")


def await_gauges(owner, missing=0, **counts):
    """`counts` has the partitions by state and the owner's copies by role. The rest must be zero."""
    expected = {"missing_copies": missing}
    expected |= {f'partitions{{state="{state}"}}': counts.get(state, 0) for state in STATES}
    expected |= {f'copies{{role="{role}"}}': counts.get(role, 0) for role in ROLES}

    def seen():
        return {name: sample(owner, name) for name in expected}

    with contextlib.suppress(AssertionError):
        wait_until(lambda: seen() == expected, PATIENCE)
    assert seen() == expected


def test_a_failover_and_the_catch_up_after_it_show(start):
    rig, half = start(2), PARTITIONS // 2
    survivor, victim = rig.owners
    weights = np.ones(WIDE, np.float32)
    rig.client.parameters("w", weights)
    for owner in rig.owners:
        await_gauges(owner, ok=PARTITIONS, head=half, follower=half)
    done = 'catch_ups_total{result="done"}'
    names = ("failovers_total", "handovers_total", done, "catch_up_bytes_total", "map_version")
    before = {name: sample(survivor, name) for name in names}

    def rise(name):
        return sample(survivor, name) - before[name]

    with rig.without(victim):
        await_gauges(survivor, missing=PARTITIONS, degraded=PARTITIONS, head=PARTITIONS)
        assert (rise("failovers_total"), rise("handovers_total"), rise(done)) == (half, 0, 0)
    await_gauges(survivor, ok=PARTITIONS, head=half, follower=half)
    assert (rise("failovers_total"), rise("handovers_total"), rise(done)) == (half, half, PARTITIONS)
    assert rise("catch_up_bytes_total") >= weights.nbytes
    assert rise("map_version") > 0


def test_a_clean_stop_is_no_failover(start):
    rig = start(2)
    survivor, leaver = rig.owners
    before = sample(survivor, "failovers_total")
    with rig.lost(leaver, "stop"):
        await_gauges(survivor, missing=PARTITIONS, degraded=PARTITIONS, head=PARTITIONS)
        assert sample(survivor, "failovers_total") == before


def test_a_static_owner_has_none_of_these(cluster):
    names = ("partitions", "missing_copies", "copies", "failovers", "handovers", "catch_up", "map_")
    page = http_get(cluster.owners[0].metrics_url)
    assert "tensorhold_leases" in page
    assert [name for name in names if f"tensorhold_{name}" in page] == []
