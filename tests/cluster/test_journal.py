"""An owner that is killed loses nothing, and one that has lost something says so."""

import json
import os
import random
import resource
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import FREE_PORTS, Daemon, metric, run
from support.stored import (
    IDS,
    WIDE,
    Job,
    assert_alike,
    checkpoints_in,
    flip_a_bit,
    one_round,
    restart,
    workers,
)
from support.waiting import wait_until

import tensorhold as ps

ONES = np.ones(WIDE, np.float32)


def levels(values):
    return np.unique(values).tolist()


def counter(client, size=1):
    return client.parameters("counter", np.zeros(size, np.float32), optimizer=ps.Sum())


@pytest.mark.parametrize("mode", ["write", "sync"])
def test_every_kind_of_object_outlasts_kills(tmp_path, connect, client, mode):
    with ps.local_cluster(2, data_dir=tmp_path, args=["--journal", mode]) as cluster:
        job, twin = Job(connect(cluster.address)).step(1, 2), Job(client).step(1, 2, 3, 4)
        restart(cluster, "kill")
        job.step(3).client.checkpoint()
        job.step(4)
        restart(cluster, "kill")
        assert_alike(job, twin)


@pytest.mark.timeout(600)
def test_200_kills_under_counted_pushes(tmp_path, connect):
    seed = int(os.environ.get("TENSORHOLD_TEST_SEED", random.randrange(2**32)))
    print(f"TENSORHOLD_TEST_SEED={seed}")
    chance, over = random.Random(seed), threading.Event()

    def open_both(client):
        return counter(client, WIDE), client.table("rows", 1, init=ps.Zeros(), optimizer=ps.Sum())

    def count(client):
        (weights, rows), pushes = open_both(client), 0
        while not over.is_set():
            pending = [weights.push_async(ONES), rows.push_async(IDS, np.ones((len(IDS), 1)))]
            assert np.ptp(weights.push_pull(ONES)) == 0
            ps.wait_all(pending)
            pushes += 1
        return pushes

    with (
        ps.local_cluster(3, data_dir=tmp_path, args=["--checkpoint-every", "100ms"]) as cluster,
        ThreadPoolExecutor() as pool,
    ):
        counts = [pool.submit(count, connect(cluster.address, shared_memory=near)) for near in (True, False)]
        try:
            for _ in range(200):
                time.sleep(chance.uniform(0, 0.2))
                victim = chance.choice(cluster.owners)
                victim.kill()
                victim.start()
        finally:
            over.set()
        total = sum(each.result() for each in counts)
        weights, rows = open_both(connect(cluster.address))
        assert total > 200
        assert (levels(weights.pull()), weights.version, levels(rows.pull(IDS))) == (
            [2 * total],
            2 * total,
            [total],
        )


def test_an_open_round_outlasts_a_kill(tmp_path, connect):
    with ps.local_cluster(2, data_dir=tmp_path) as cluster:
        hers, his = (
            connect(cluster.address).parameters("w", 0 * ONES, optimizer=ps.Sum(), consistency=ps.Sync(2))
            for _ in range(2)
        )
        hers.push(2 * ONES)
        waiting = hers.pull_async()
        restart(cluster, "kill")
        assert levels(his.push_pull(4 * ONES)) == levels(waiting.result()) == [3]


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_round_waits_for_a_worker_that_is_idle_through_a_kill(tmp_path, connect, shared_memory):
    with ps.local_cluster(data_dir=tmp_path) as cluster:
        a, b = workers(cluster, connect, ps.Sync(2), lease_ttl=3, shared_memory=shared_memory)
        assert one_round(a, b) == [2, 2]
        restart(cluster, "kill")
        waiting = a.push_pull_async(1.0)
        time.sleep(4)  # a step that takes longer than a lease
        assert [b.push_pull(3.0), waiting.result()] == [4, 4]


def test_psd_keeps_its_data_by_default(psd, tmp_path, connect):
    with Daemon(psd, *FREE_PORTS, "--name", "first", cwd=tmp_path) as owner:
        counter(connect(owner.address, lease_ttl=1)).push(np.ones(1))
    assert os.listdir(tmp_path) == ["first.psd"]
    with Daemon(psd, *FREE_PORTS, "--name", "first", cwd=tmp_path) as owner:
        assert counter(connect(owner.address, lease_ttl=1)).pull() == 1
    with Daemon(psd, *FREE_PORTS, "--in-memory", cwd=tmp_path):
        assert os.listdir(tmp_path) == ["first.psd"]


@pytest.fixture
def journaled(tmp_path):
    """The directory of a killed owner, with three pushes in its journal, and where each of them ends."""
    with ps.local_cluster(data_dir=tmp_path / "live") as cluster:
        client = ps.connect(cluster.address)
        weights, ends = counter(client), []
        weights.pull()
        (segment,) = tmp_path.glob("live/ps-0/journal/*")
        for _ in range(3):
            ends.append(segment.stat().st_size)
            weights.push(np.ones(1))
        cluster.owners[0].kill()
        client.close(timeout=0)
    return tmp_path / "live/ps-0", segment.name, [*ends, segment.stat().st_size]


def start_from(folder):
    """Gives whether a new client is told of a loss, and what it then reads."""
    with ps.serve(data_dir=folder, threads=1) as server:
        try:
            return False, counter(server.client).pull()
        except ps.RolledBack:
            return True, counter(server.client).pull()


@pytest.mark.parametrize("harm", ["cut", "flip"])
def test_a_journal_that_is_harmed_at_any_byte_gives_a_prefix_and_says_so(journaled, tmp_path, harm):
    folder, name, ends = journaled
    assert start_from(shutil.copytree(folder, tmp_path / "whole")) == (False, 3)
    for place in [*range(0, ends[1], 13), *range(ends[1], ends[2]), ends[-1] - 1]:
        copy = shutil.copytree(folder, tmp_path / str(place))
        (os.truncate if harm == "cut" else flip_a_bit)(copy / "journal" / name, place)
        assert start_from(copy) == (True, sum(end <= place for end in ends[1:])), place


def test_verify_finds_a_damaged_journal(journaled, psctl):
    folder, name, ends = journaled

    def states():
        return [
            row["state"]
            for row in json.loads(run(psctl, "checkpoint", "verify", folder, "-o", "json").stdout)
        ]

    assert states() == ["ok"]
    flip_a_bit(folder / "journal" / name, ends[1] + 40)
    assert states() == ["damaged"]


def test_an_old_copy_of_the_directory_is_told_to_old_and_new_clients(tmp_path, connect):
    live, copy = tmp_path / "live", tmp_path / "copy"
    with ps.local_cluster(data_dir=live) as cluster:
        weights, (owner,) = counter(connect(cluster.address)), cluster.owners
        owner.stop()
        shutil.copytree(live, copy)
        owner.start()
        weights.push(np.ones(1))
        owner.stop()
        shutil.rmtree(live)
        copy.rename(live)
        owner.start()
        for read in (weights.pull, lambda: counter(connect(cluster.address)).pull()):
            with pytest.raises(ps.RolledBack):
                read()
        assert weights.push_pull(np.ones(1)) == 1
        assert counter(connect(cluster.address)).pull() == 1


@pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")
def test_a_tag_does_not_move_onto_a_loss(tmp_path, connect):
    with ps.local_cluster(2, data_dir=tmp_path, args=["--journal=off"]) as cluster:
        client = connect(cluster.address, on_rollback="warn")
        rows = client.table("rows", 1, init=ps.Zeros(), optimizer=ps.Sum())
        client.checkpoint("best")
        rows.push(IDS, np.ones((len(IDS), 1)))
        cluster.owners[1].kill()
        cluster.owners[1].start()
        with pytest.raises(ps.Conflict, match="keeps its tag"):
            client.checkpoint("best")
        client.restore("best")
        assert levels(rows.pull(IDS)) == [0]
        client.checkpoint("best")


def test_a_full_disk_refuses_pushes_until_there_is_room(tmp_path, connect, psctl):
    with ps.local_cluster(2, data_dir=tmp_path) as cluster:
        weights = counter(connect(cluster.address), WIDE)
        weights.push(ONES)
        for pushes, owner in enumerate(cluster.owners, start=1):
            unlimited = resource.prlimit(owner.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(owner.pid, resource.RLIMIT_FSIZE, (1000, unlimited[1]))
            with pytest.raises(ps.ResourceExhausted, match="journal") as refused:
                weights.push(100 * ONES)
            assert (refused.value.outcome, levels(weights.pull())) == ("not_run", [pushes])
            status = run(psctl, "--addr", cluster.address, "status")
            assert status.returncode == 3
            assert metric(owner.metrics_url, "tensorhold_journal_failing") == 1

            resource.prlimit(owner.pid, resource.RLIMIT_FSIZE, unlimited)
            weights.push(ONES)
            assert metric(owner.metrics_url, "tensorhold_journal_failing") == 0
        restart(cluster, "kill")
        assert levels(weights.pull()) == [3]


def test_a_long_journal_brings_a_checkpoint_that_trims_it(tmp_path, connect):
    with ps.local_cluster(data_dir=tmp_path, args=["--checkpoint-every", "off"]) as cluster:
        ones, (owner,) = np.ones(1 << 22, np.float32), cluster.owners
        weights = counter(connect(cluster.address), len(ones))
        for _ in range(31):  # only the last takes it to 512 MiB, so none comes after the checkpoint
            weights.push(ones)
        wait_until(lambda: metric(owner.metrics_url, "tensorhold_journal_bytes") < 32 << 20, PATIENCE)
        assert len(checkpoints_in(tmp_path / "ps-0")) == 1
        restart(cluster, "kill")
        assert levels(weights.pull()) == [31]


@pytest.mark.parametrize("spelling", ["live/", "./live", "link"])
@pytest.mark.parametrize("kept", [(), ("progress",)], ids=["whole", "over the files"])
def test_an_old_copy_is_told_however_it_is_put_back_and_named(psd, tmp_path, spelling, kept):
    live, copy = tmp_path / "live", tmp_path / "copy"
    (tmp_path / "link").symlink_to(live)
    for _ in range(2):
        if live.exists():
            shutil.copytree(live, copy)
        with Daemon(psd, *FREE_PORTS, "--data-dir", live) as daemon:
            with ps.connect(daemon.address) as client:
                counter(client).push(np.ones(1))
            assert daemon.stop() == 0
    for path in live.iterdir():
        if path.name not in kept:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(copy, live, dirs_exist_ok=True)
    with (
        Daemon(psd, *FREE_PORTS, "--data-dir", spelling, cwd=tmp_path) as daemon,
        ps.connect(daemon.address) as client,
        pytest.raises(ps.RolledBack),
    ):
        counter(client).pull()
