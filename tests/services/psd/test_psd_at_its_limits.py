"""An owner whose memory, descriptors or disk are used up still saves its state, and starts from it."""

import contextlib
import os
import re
import resource
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import FREE_PORTS, Daemon, run
from support.stored import checkpoints_in, restart
from support.waiting import wait_until

import tensorhold as ps

MIB = 1 << 20


def fill(make):
    """How many of make(0), make(1), ... were taken."""
    count = 0
    with contextlib.suppress(ps.ResourceExhausted):
        while True:
            make(count)
            count += 1
    return count


def skip_if_sanitized(pid, by="[at]san"):
    if re.search(f"(lib|__){by}", Path(f"/proc/{pid}/maps").read_text()):
        pytest.skip("the sanitizer changes this")


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(data_dir=tmp_path, args=["--max-memory=32MiB"]) as started:
        yield started


# --- Memory ---

FILLERS = {
    "sets": lambda client, name, values: client.parameters(name, values, optimizer=ps.Adam()),
    "publications": lambda client, name, values: client.publish(name, {str(i): values for i in range(20)}),
}


@pytest.mark.parametrize("kind", FILLERS)
def test_a_full_owner_starts_from_its_own_checkpoint(cluster, client, kind):
    client.table("z", 1, init=ps.Zeros(), ttl=3600).pull(np.arange(70_000))
    for size in (65_537, 16_385, 1000):
        fill(lambda n, size=size: FILLERS[kind](client, f"{size}-{n}", np.ones(size, np.float32)))
    before = {each.name: each.rows for each in client.objects()}
    for _ in range(2):
        restart(cluster)
        assert {each.name: each.rows for each in client.objects()} == before
    assert client.table("z").pull(np.arange(70_000), create=False).shape == (70_000, 1)


def test_an_owner_with_less_memory_than_its_checkpoint_needs_does_not_start(psd, cluster, client, tmp_path):
    fill(lambda n: client.parameters(str(n), np.ones(MIB // 4, np.float32)))
    cluster.stop()
    result = run(psd, *FREE_PORTS, "--data-dir", tmp_path / "ps-0", "--max-memory=16MiB")
    assert (result.returncode, "--max-memory" in result.stderr) == (1, True)


@pytest.mark.parametrize(("dim", "ttl"), [(1, None), (32, None), (32, 3600)])
def test_a_table_that_filled_its_owner_takes_max_rows_and_gives_memory_back(client, dim, ttl):
    def add(batch):
        ids = np.arange(5000 * batch, 5000 * (batch + 1))
        table.assign(ids, np.repeat(ids[:, None], dim, axis=1).astype(np.float32))

    table = client.table("t", dim, init=ps.Zeros(), ttl=ttl)
    batches = fill(add)
    table.configure(max_rows=7000)
    add(batches)
    ids, rows = map(np.concatenate, zip(*table.scan(), strict=True))
    assert (len(ids), (rows == ids[:, None]).all()) == (7000, True)
    assert ids.min() >= 5000 * (batches - 2)
    client.parameters("room", np.ones(2 * MIB, np.float32))


def test_a_max_rows_without_room_to_keep_track_names_one_that_fits(client):
    table = client.table("t", 1, init=ps.Zeros())
    rows = 5000 * fill(lambda n: table.pull(np.arange(5000 * n, 5000 * (n + 1))))
    with pytest.raises(ps.ResourceExhausted, match="max_rows") as refusal:
        table.configure(max_rows=rows)
    assert len(table) == rows
    most = int(re.search(r"at most (\d+)", str(refusal.value))[1])
    table.configure(max_rows=most)
    assert len(table) == most


def test_many_keys_take_little_memory_to_save_and_to_load(cluster, client):
    (owner,) = cluster.owners
    skip_if_sanitized(owner.pid)
    keys = {f"layer.{number}.weight": np.ones(2, np.float32) for number in range(2000)}
    for number in range(20):
        client.publish(str(number), keys)
    before = peak_mib(owner.pid)
    client.checkpoint()
    assert peak_mib(owner.pid) < before + 20  # 40,000 keys would take 80 MiB as one tree of JSON
    restart(cluster)
    assert peak_mib(owner.pid) < before + 40
    assert len(client.latest("19").pull()) == 2000


def test_more_small_objects_than_are_synced_one_by_one(cluster, client):
    sets = [client.parameters(str(number), float(number)) for number in range(100)]
    restart(cluster)
    assert [each.pull() for each in sets] == list(range(100))


# --- Descriptors ---


def test_clients_that_take_every_descriptor_leave_the_checkpoints_theirs(cluster, client):
    (owner,) = cluster.owners
    skip_if_sanitized(owner.pid, "tsan")
    weights = client.parameters("w", 0.0, optimizer=ps.Sum())
    host, port = owner.address.split(":")
    most = len(os.listdir(f"/proc/{owner.pid}/fd")) + 8
    resource.prlimit(owner.pid, resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(socket.create_connection((host, int(port))))
        wait_until(lambda: len(os.listdir(f"/proc/{owner.pid}/fd")) >= most, PATIENCE)
        client.checkpoint()
        weights.push(1.0)
        assert owner.stop() == 0
    owner.start()
    assert weights.pull() == 1


# --- The disk ---


@pytest.fixture
def on_a_small_disk(psd, tmp_path):
    """A psd with room for three and a half MiB, and its data directory."""
    prefix = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=3584k tmpfs "$0" && exec "$@"', tmp_path)
    if not shutil.which("unshare") or run(*prefix, "true").returncode != 0:
        pytest.skip("mount namespaces are not allowed here")
    with Daemon(*prefix, psd, *FREE_PORTS, "--data-dir", tmp_path, "--journal=off") as daemon:
        yield daemon, Path(f"/proc/{daemon.process.pid}/root{tmp_path}")


def kept_in(data):
    return [int(folder.name) for folder in checkpoints_in(data)]


def test_the_oldest_checkpoint_gives_way_unless_it_has_a_tag(on_a_small_disk):
    daemon, data = on_a_small_disk
    with ps.connect(daemon.address) as client:
        ones = np.ones(MIB // 4, np.float32)
        weights = client.parameters("w", ones, optimizer=ps.Sum())
        for tag in ("first", None, None, None):
            weights.push(ones)  # or the checkpoints would share their page
            client.checkpoint(tag)
    assert kept_in(data) == [1, 3, 5]  # the attempt that found the disk full had the number 4
    assert daemon.stop() == 0
    assert "has given way" in daemon.log


def test_the_last_finite_checkpoint_and_the_newest_do_not_give_way(on_a_small_disk):
    daemon, data = on_a_small_disk
    huge = np.full(MIB // 4, 3e38, np.float32)
    with ps.connect(daemon.address) as client:
        weights = client.parameters("w", huge, optimizer=ps.Sum())
        client.checkpoint()
        for _ in range(3):
            weights.push(huge)
            client.checkpoint()
        assert kept_in(data) == [1, 3, 5]
        weights.push(huge)
        client.parameters("more", huge / 2)
        with pytest.raises(ps.ResourceExhausted, match="No space left"):
            client.checkpoint()
        assert kept_in(data) == [1, 5]
