"""Owners come and go, and the number of copies changes, while clients push."""

import multiprocessing
import pickle
import sys

import numpy as np
import pytest
from support.counts import PATIENCE
from support.partitions import await_dropped, await_left, member_names
from support.programs import run
from support.stored import IDS, Job, assert_alike, counter
from support.waiting import wait_until

import tensorhold as ps
from replicas.counters import counting, levels, repeating
from replicas.rig import PARTITIONS


def test_counts_stay_exact_while_every_owner_is_replaced(start, durable):
    rig = start(2, durable=durable)
    with counting(rig.connect) as advance:
        for old in list(rig.owners):
            rig.add()
            advance()
            rig.drain(old)
            old.kill()
    assert member_names(rig.client) == ["ps-2", "ps-3"]


def test_a_new_owner_takes_its_share_and_nothing_else_moves(start):
    rig = start()
    before = rig.settle()
    newcomer = rig.add()
    gains = [set(new.copies) - set(old.copies) for old, new in zip(before, rig.settle(), strict=True)]
    assert [gain for gain in gains if gain] == [{newcomer.name}] * (2 * PARTITIONS // 4)


def test_a_client_outlasts_the_only_owner_that_it_was_told_of(start, connect):
    rig = start(1, copies=1)
    (first,) = rig.owners
    client = connect(first.address)
    weights = client.parameters("w", 0.0, optimizer=ps.Sum())
    weights.push(1.0)
    second = rig.add()
    wait_until(lambda: (second.name, second.address) in client.members(), PATIENCE)
    rig.drain(first)
    first.kill()
    assert weights.push_pull(1.0) == 2
    await_left(client, first.name)


@pytest.mark.parametrize("how", ["pickled", "forked"])
def test_a_copy_of_a_client_outlasts_the_only_owner_that_it_was_told_of(start, connect, how):
    rig = start()
    gone = rig.owners[0]
    weights = connect(gone.address).parameters("w", 7.0)
    with rig.lost(gone):
        if how == "pickled":
            assert pickle.loads(pickle.dumps(weights)).pull() == 7
        else:
            child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(int(weights.pull())))
            child.start()
            child.join()
            assert child.exitcode == 7


def test_planned_moves_break_off_no_load(start):
    rig = start()
    rows = counter(rig.client)
    rows.push(IDS, np.ones((len(IDS), 1)))
    saved = list(rows.dump())

    def load():
        rows.push(IDS, np.ones((len(IDS), 1)))
        rows.load(saved)
        assert levels(rows.pull(IDS)) == [1]

    with repeating(load):
        for _ in range(4):
            rig.drain(rig.add())


def test_a_table_stops_growing_when_the_owner_of_another_copy_is_full(start):
    rig = start(2, "--max-memory=64MiB", partitions=1)
    head, follower = rig.client.partitions()[0].copies
    ballast = [rig.client.put(np.zeros(8 << 20, np.uint8), on=follower) for _ in range(5)]
    rows, made = rig.client.table("rows", 64, init=ps.Zeros(), optimizer=ps.Sum()), 0

    def grow():
        nonlocal made
        rows.push(np.arange(made, made + 1000), np.ones((1000, 64), np.float32))
        made += 1000

    with pytest.raises(ps.ResourceExhausted, match="another copy"):
        while True:
            grow()
    rows.push([0], np.ones((1, 64), np.float32))
    assert rig.client.partitions()[0].copies == [head, follower]
    assert len(rows) == made

    ballast.clear()
    new = np.arange(made, made + 1000)
    wait_until(lambda: rows.pull_async(new).exception() is None, PATIENCE)
    assert len(rows) == made + 1000


def test_counts_stay_exact_while_copies_are_added_and_removed(start):
    rig = start(copies=1)
    with counting(rig.connect) as advance:
        rig.set_copies(3)
        with rig.without(rig.owners[0]), rig.lost(rig.owners[1]):
            advance()
        rig.set_copies(1)


def test_a_dead_owner_is_drained_without_waiting_for_its_return(start):
    rig = start(3, "--replace-after", "1h")
    with counting(rig.connect):
        victim = rig.owners[0]
        victim.kill()
        await_dropped(rig.client, victim.name)
        rig.drain(victim)
    assert member_names(rig.client) == ["ps-1", "ps-2"]


def test_a_drain_waits_for_the_references_that_the_owner_hosts(start):
    rig = start()
    host = rig.owners.pop()
    with rig.client.put("kept", on=host.name) as ref:
        rig.client.flush()
        rig.client.drain(host.name)
        rig.settle()
        assert ref.to_here() == "kept"
        assert host.name in member_names(rig.connect())
    await_left(rig.client, host.name)


def test_a_backup_moves_to_another_number_of_partitions(start, psctl, tmp_path):
    source, target = start(), start(2, partitions=4)
    job = Job(source.client).step(1, 2)
    with source.without(source.owners[1]):
        saved = run(psctl, "--addr", source.cluster.address, "backup", tmp_path / "backup")
        assert saved.returncode == 0, saved.stderr
    restored = run(psctl, "--addr", target.cluster.address, "restore", tmp_path / "backup")
    assert restored.returncode == 0, restored.stderr
    with target.without(target.owners[0]):
        assert_alike(Job(target.client, create=False), job)
