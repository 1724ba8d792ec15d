"""A local cluster with copies, and the etcd that it brings."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.counts import PATIENCE
from support.partitions import await_ok, member_names
from support.waiting import wait_until

import tensorhold as ps

FEW = ["--partitions=4"]


def processes_using(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(folder) in (process / "cmdline").read_bytes():
                found.append(process.name)
    return found


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where a cluster without a data directory puts its etcd's."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def test_it_starts_settled_grows_and_leaves_nothing_behind(scratch, monkeypatch):
    monkeypatch.setenv("ETCD_NAME", "meant-for-another")
    with ps.local_cluster(3, copies=2) as cluster, ps.connect(cluster.address) as client:
        partitions = client.partitions()
        assert {(each.state, len(each.copies)) for each in partitions} == {("ok", 2)}
        assert {each.head for each in partitions} == {"ps-0", "ps-1", "ps-2"}
        owners = cluster.owners
        added = cluster.add_owner()
        assert (added.name, owners[3]) == ("ps-3", added)
        assert cluster.address.endswith(added.address)
        wait_until(lambda: "ps-3" in member_names(client), PATIENCE)
        assert processes_using(scratch)
    assert (processes_using(scratch), list(scratch.iterdir())) == ([], [])
    with pytest.raises(ps.Closed):
        cluster.add_owner()


def test_etcd_ends_with_a_killed_parent_although_a_forked_child_lives(scratch):
    script = """if True:
        import os, sys, tensorhold as ps
        cluster = ps.local_cluster(1, copies=1)
        if os.fork():
            print(flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.readline() == b"\n"
        assert processes_using(scratch)
        parent.send_signal(signal.SIGKILL)
        wait_until(lambda: not processes_using(scratch) and not any(scratch.iterdir()), PATIENCE)


def test_it_starts_again_from_its_folder_with_all_its_owners(tmp_path):
    with (
        ps.local_cluster(1, copies=1, data_dir=tmp_path, args=FEW) as cluster,
        ps.connect(cluster.address) as client,
    ):
        client.parameters("model", np.arange(3.0))
        cluster.add_owner()
        await_ok(client, ["ps-0", "ps-1"], copies=1)
        with pytest.raises(ps.Unavailable, match="in use"):
            ps.local_cluster(2, copies=1, data_dir=tmp_path)
    with pytest.raises(ps.Conflict, match="ps-1"):
        ps.local_cluster(1, copies=1, data_dir=tmp_path)
    with ps.local_cluster(2, copies=1, data_dir=tmp_path) as cluster, ps.connect(cluster.address) as client:
        assert list(client.parameters("model").pull()) == [0, 1, 2]


@pytest.mark.parametrize("copies", [0, 3, "2"])
def test_a_count_that_cannot_be_is_refused(scratch, copies):
    with pytest.raises(ps.InvalidArgument, match="copies"):
        ps.local_cluster(2, copies=copies)
    assert not any(scratch.iterdir())


def test_without_etcd_it_says_how_to_get_one(scratch, monkeypatch):
    monkeypatch.setenv("PATH", str(scratch))
    with pytest.raises(ps.Unavailable, match="apt install etcd-server"):
        ps.local_cluster(2, copies=2)


def test_an_etcd_that_does_not_start_is_quoted(scratch, monkeypatch):
    (scratch / "etcd").write_text("#!/bin/sh\necho too old >&2")
    (scratch / "etcd").chmod(0o755)
    monkeypatch.setenv("PATH", f"{scratch}:{os.environ['PATH']}")
    with pytest.raises(ps.Unavailable, match="too old"):
        ps.local_cluster(2, copies=2)
    assert [path.name for path in scratch.iterdir()] == ["etcd"]


def test_a_static_cluster_takes_no_further_owner(cluster):
    with pytest.raises(ps.Conflict, match="copies"):
        cluster.add_owner()
    assert len(cluster.owners) == 2
