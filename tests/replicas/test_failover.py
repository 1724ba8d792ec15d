"""An owner is lost, and clients notice only a pause."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.counts import PATIENCE
from support.partitions import await_dropped
from support.peer import paused
from support.stored import IDS, WIDE, Job, assert_alike, restart
from support.tables import stored
from support.waiting import wait_until

import tensorhold as ps
from replicas.counters import counting, levels
from replicas.rig import PARTITIONS


@pytest.mark.parametrize("how", ["kill", "pause", "stop"])
def test_counts_stay_exact_while_each_owner_in_turn_is_lost(start, durable, how):
    rig = start(durable=durable)
    with counting(rig.connect) as advance:
        for owner in rig.owners:
            with rig.without(owner, how):
                advance()


def test_every_optimizer_steps_as_on_an_undisturbed_cluster(start, client, durable):
    """From the second loss on, some heads have their state from a catch-up."""
    rig = start(durable=durable)
    job = Job(rig.client).step(0)
    for seed, owner in enumerate(rig.owners, start=1):
        with rig.without(owner):
            job.step(seed)
    assert_alike(job, Job(client).step(0, 1, 2, 3))


def test_the_copies_of_an_owner_that_stays_away_are_made_elsewhere(start):
    rig = start(3, "--replace-after", "200ms")
    with counting(rig.connect):
        rig.owners.pop().kill()
        rig.settle()
        rig.owners.pop().kill()  # which the last owner outlasts only if it has got every partition


def test_a_new_head_evicts_the_rows_that_the_old_one_would_have(start):
    def fill(rig):
        table = rig.client.table("recent", 1, init=ps.Normal(1), optimizer=ps.Sum(), max_rows=50 * PARTITIONS)
        random = np.random.default_rng(0)
        while True:
            for _ in range(5):
                table.push(random.choice(1000, 40), np.ones((40, 1)))
                table.pull(random.choice(1000, 40))  # keeps rows alive, and makes others
            yield stored(table)

    rig = start()
    ours, undisturbed = fill(rig), fill(start(1, copies=1))
    assert next(ours) == next(undisturbed)
    for owner in rig.owners:
        with rig.without(owner):
            rows = next(ours)
            assert rows == next(undisturbed)
    assert len(rows) == 50 * PARTITIONS


def test_expired_rows_stay_gone_and_a_new_head_expires_others(start):
    rig = start(2)
    table = rig.client.table("brief", 1, init=ps.Zeros(), optimizer=ps.Sum(), ttl=0.2)
    table.push(IDS, np.ones((len(IDS), 1)))
    wait_until(lambda: len(table) == 0, PATIENCE)
    table.configure(ttl=10 * PATIENCE)
    table.push(range(100), np.ones((100, 1)))
    with rig.without(rig.owners[0]):
        assert stored(table) == {id: [1] for id in range(100)}
        table.configure(ttl=0.2)
        wait_until(lambda: len(table) == 0, PATIENCE)


def test_the_current_version_and_its_readers_outlast_failovers(start):
    rig = start()
    reader = rig.connect()
    rig.client.publish("policy", np.full(WIDE, 1))
    with ThreadPoolExecutor(1) as pool:
        for version, owner in enumerate(rig.owners, start=1):
            waiting = pool.submit(reader.latest, "policy", newer_than=version)
            with reader.latest("policy") as held, rig.without(owner):
                assert (held.version, levels(held.pull())) == (version, [version])
                assert rig.client.publish("policy", np.full(WIDE, version + 1)) == version + 1
                with waiting.result() as newer:
                    assert (newer.version, levels(newer.pull())) == (version + 1, [version + 1])


def test_arrays_in_shared_memory_outlast_a_head_that_wakes_up_deposed(start):
    rig = start(2)
    weights = rig.client.parameters("w", np.zeros(WIDE, np.float32), optimizer=ps.Sum())
    ones, out = rig.client.empty(WIDE), rig.client.empty(WIDE)
    ones[:] = 1
    for pushes, owner in enumerate(rig.owners, start=1):
        with paused(owner.pid):
            assert levels(weights.push_pull(ones, out=out)) == [pushes]
            await_dropped(rig.client, owner.name)
            out[:] = -1
        rig.settle()
        assert levels(out) == [-1], "the deposed head wrote to the array"


@pytest.mark.parametrize("how", ["kill", "pause", "stop"])
def test_a_party_waits_at_its_barrier_through_a_failover_and_a_handover(start, how):
    rig = start()
    head = rig.named(rig.client.partitions()[0].head)
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(rig.connect().barrier, "step", 2)
        wait_until(lambda: rig.client.debug_info(head.name)["agent.server_active_calls"] > 0, PATIENCE)
        with rig.without(head, how):
            assert not early.done()
        assert not early.done()
        rig.client.barrier("step", 2)
        early.result()


def test_references_die_with_their_owner_and_only_those(start):
    rig = start()
    victim, survivor, _ = rig.owners
    lost, kept = (rig.client.put(owner.name, on=owner.name) for owner in (victim, survivor))
    rig.client.flush()
    with rig.without(victim):
        for call in (lost.to_here, lambda: rig.client.call(victim.name, "identity", 1)):
            with pytest.raises(ps.OwnerLost) as raised:
                call()
            assert raised.value.owner == victim.name
        assert kept.to_here() == survivor.name
    with pytest.raises(ps.OwnerLost):
        lost.to_here()
    assert rig.client.call(victim.name, "identity", 1) == 1


def test_replies_wait_while_a_partition_has_fewer_than_min_copies(start):
    rig = start(2, "--min-copies", "2")
    weights = rig.client.parameters("w", 0.0, optimizer=ps.Sum())
    weights.push(1.0)
    with rig.without(rig.owners[0]):
        waiting = weights.push_async(1.0)
        with pytest.raises((ps.Timeout, ps.Unavailable)):
            weights.pull(timeout=0.5)
        assert not waiting.done()
    waiting.result()
    assert weights.pull() == 2


def test_a_cluster_in_memory_that_lost_every_copy_starts_empty_and_says_so(start):
    rig = start(2)
    weights = rig.client.parameters("w", 1.0)
    restart(rig.cluster, "kill")
    rig.settle()
    with pytest.raises(ps.RolledBack):
        weights.pull()
    assert rig.client.objects() == []
