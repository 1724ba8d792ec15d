"""Backups that stall or meet a restart, and restores that must keep every row."""

import contextlib
import itertools
import os
import signal
import subprocess

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import environment
from support.proxy import DOWN, Proxy
from support.stored import restart
from support.tables import stored
from support.waiting import wait_until

import tensorhold as ps

ELEMENTS = 3 << 20  # with Adam's state, three pages


@contextlib.contextmanager
def stalled_backup(psctl, owner, folder, status=0):
    """psctl has the first of several pages only once the block is over, and must then end with `status`."""
    with Proxy(owner.address) as proxy:
        withheld = []

        def stall_at_a_page(direction, message):
            if direction == DOWN and len(message) > 100_000 and not withheld:
                withheld.append(message)
                os.kill(process.pid, signal.SIGSTOP)
            return [message]

        proxy.tamper = stall_at_a_page
        command = [psctl, "--addr", proxy.address, "backup", folder]
        with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: withheld, PATIENCE)
                yield
                process.send_signal(signal.SIGCONT)
                assert process.wait(60) == status
            finally:
                process.kill()


def restored_weights(ctl_for, folder):
    with ps.local_cluster() as cluster, ps.connect(cluster.address) as client:
        ctl_for(cluster.address)("restore", folder)
        return np.unique(client.parameters("w").pull())


@pytest.mark.parametrize("pushes", [0, 1])
def test_a_stalled_backup_holds_up_nobody_and_is_of_one_moment(psctl, ctl_for, tmp_path, pushes):
    ones = np.ones(ELEMENTS, np.float32)
    with ps.local_cluster(args=["--max-memory=80MiB"]) as cluster, ps.connect(cluster.address) as client:
        weights = client.parameters("w", ones, optimizer=ps.Adam())
        weights.push(ones)
        with stalled_backup(psctl, cluster.owners[0], tmp_path / "backup"):
            for _ in range(pushes):
                weights.push(ones, timeout=6)  # within psctl's lease, whose end would also let it through
            expected = weights.pull(timeout=6)[0]
    assert restored_weights(ctl_for, tmp_path / "backup").tolist() == [expected]


@pytest.mark.parametrize(("how", "status"), [("stop", 0), ("kill", 1)])
def test_a_backup_goes_on_through_a_restart_only_if_nothing_was_lost(psctl, ctl_for, tmp_path, how, status):
    with ps.local_cluster(data_dir=tmp_path / "data", args=["--journal=off"]) as cluster:
        with ps.connect(cluster.address) as client:
            client.parameters("w", np.full(3 * ELEMENTS, 7, np.float32))
        with stalled_backup(psctl, cluster.owners[0], tmp_path / "backup", status):
            restart(cluster, how)
    assert (tmp_path / "backup" / "backup.json").exists() == (status == 0)
    if status == 0:
        assert restored_weights(ctl_for, tmp_path / "backup").tolist() == [7]


def test_a_full_table_keeps_every_row_and_its_limit_on_other_owners(ctl, ctl_for, alice, tmp_path):
    table = alice.table("t", 1, init=ps.Uniform(1, 2), max_rows=1000)
    table.pull(range(3000))
    rows = stored(table)
    assert len(rows) == 1000
    ctl("backup", tmp_path / "backup")
    with ps.local_cluster(3, data_dir=tmp_path / "data") as cluster, ps.connect(cluster.address) as client:
        ctl_for(cluster.address)("restore", tmp_path / "backup")
        table = client.table("t")
        client.checkpoint("tag")
        for again in (lambda: None, lambda: restart(cluster), lambda: client.restore("tag")):
            again()
            assert (len(table), stored(table)) == (1000, rows)
        table.pull(range(5000, 8000))
        assert len(table) == 1000
        table.configure(max_rows=30)
        assert len(table) == 30


def test_rows_that_do_not_fit_are_refused_before_anything_is_restored(ctl, ctl_for, alice, tmp_path):
    alice.parameters("first", 1.0)
    alice.table("narrow", 1, init=ps.Zeros()).pull(np.arange(900_000))
    ctl("backup", tmp_path / "backup")
    with ps.local_cluster(args=["--max-memory=20MiB"]) as cluster, ps.connect(cluster.address) as client:
        assert "--max-memory" in ctl_for(cluster.address)("restore", tmp_path / "backup", status=1).stderr
        assert client.objects() == []


@pytest.mark.parametrize(("dim", "memory"), [(3, "32MiB"), (64, "128MiB")])
def test_a_table_that_filled_its_owner_is_replaced_by_its_backup(ctl_for, tmp_path, dim, memory):
    with ps.local_cluster(args=[f"--max-memory={memory}"]) as cluster, ps.connect(cluster.address) as client:
        table = client.table("t", dim, init=ps.Zeros(), optimizer=ps.Adam())
        with contextlib.suppress(ps.ResourceExhausted):
            for first in itertools.count(step=3000):
                table.pull(np.arange(first, first + 3000))
        rows = len(table)
        ctl = ctl_for(cluster.address)
        ctl("backup", tmp_path / "backup")
        ctl("restore", tmp_path / "backup", "--replace", "--yes")
        assert len(client.table("t")) == rows


def test_restore_drops_nothing_if_references_take_the_room(ctl, ctl_for, alice, tmp_path):
    alice.parameters("w", np.ones(8 << 20, np.float32))
    ctl("backup", tmp_path / "backup")
    with ps.local_cluster(args=["--max-memory=96MiB"]) as cluster, ps.connect(cluster.address) as client:
        weights = client.parameters("w", 7.0)
        held = [client.put(np.ones(1 << 20)) for _ in range(9)]
        client.flush()
        refused = ctl_for(cluster.address)("restore", tmp_path / "backup", "--replace", "--yes", status=1)
        assert "Nothing was restored" in refused.stderr
        assert (weights.pull(), len(held)) == (7, 9)
