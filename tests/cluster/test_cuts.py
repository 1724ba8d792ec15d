"""Checkpoints and backups are of one moment while training goes on, and write only what has changed."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support.counts import PATIENCE
from support.programs import metric, run
from support.stored import IDS, WIDE, checkpoints_in, manifest_of, restart
from support.tables import stored
from support.waiting import wait_until

import tensorhold as ps


def open_all(client):
    return [
        client.parameters("wide", np.zeros(WIDE, np.float32), optimizer=ps.Sum()),
        *(client.parameters(name, np.zeros(1), optimizer=ps.Sum()) for name in "abc"),
        client.table("rows", 1, init=ps.Zeros(), optimizer=ps.Sum()),
    ]


@contextlib.contextmanager
def training(client):
    """Adds 1 to each object, in their order, again and again."""
    (wide, *small, rows), over = open_all(client), threading.Event()

    def train():
        while not over.is_set():
            wide.push(np.ones(WIDE, np.float32))
            for each in small:
                each.push(np.ones(1))
            rows.push(IDS, np.ones((len(IDS), 1)))

    with ThreadPoolExecutor() as pool:
        done = pool.submit(train)
        try:
            yield
        finally:
            over.set()
        done.result()


def step_of_one_moment(client):
    *sets, rows = open_all(client)
    values = [*(each.pull() for each in sets), rows.pull(IDS)]
    assert [np.ptp(each) for each in values] == [0] * len(values)
    steps = [each.flat[0] for each in values]
    assert steps == sorted(steps, reverse=True)
    assert steps[0] - steps[-1] <= 1
    return steps[0]


def test_checkpoints_under_load(tmp_path, connect):
    with ps.local_cluster(3, data_dir=tmp_path) as cluster:
        client, steps = connect(cluster.address), set()
        with training(connect(cluster.address)):
            for tag in range(25):
                client.checkpoint(str(tag))
        for tag in range(25):
            client.restore(str(tag))
            steps.add(step_of_one_moment(client))
        assert len(steps) > 5


def test_backups_under_load(cluster, client, connect, psctl, tmp_path):
    with training(connect(cluster.address)):
        for number in range(5):
            assert run(psctl, "--addr", cluster.address, "backup", tmp_path / str(number)).returncode == 0
    for number in range(5):
        restored = run(
            psctl, "--addr", cluster.address, "restore", tmp_path / str(number), "--replace", "--yes"
        )
        assert restored.returncode == 0, restored.stderr
        step_of_one_moment(client)


def files_in(folder):
    return {path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def test_a_checkpoint_writes_only_what_has_changed(tmp_path, connect):
    with ps.local_cluster(data_dir=tmp_path, args=["--journal=off", "--keep-checkpoints=1"]) as cluster:
        client, ids = connect(cluster.address), np.arange(50_000)
        client.parameters("still", np.ones(1 << 20, np.float32))
        rows = client.table("rows", 32, init=ps.Normal(1), optimizer=ps.Adagrad(), ttl=3600)
        rows.pull(ids)
        whole = client.checkpoint()
        for turn in range(4):
            rows.push(ids[turn::100], np.ones((500, 32)))
            rows.remove(ids[turn + 1 :: 1000])
            before = files_in(tmp_path)
            client.checkpoint()
            assert (
                sum(size for inode, size in files_in(tmp_path).items() if inode not in before) < 0.02 * whole
            )
        expected = stored(rows)
        restart(cluster)
        assert stored(rows) == expected


def test_periodic_ones_are_joint_and_an_idle_cluster_writes_nothing(tmp_path, connect):
    with ps.local_cluster(2, data_dir=tmp_path, args=["--checkpoint-every=200ms"]) as cluster:
        open_all(connect(cluster.address))

        def saved_since(moment):
            name = "tensorhold_checkpoint_last_success_timestamp_seconds"
            wait_until(
                lambda: all(metric(each.metrics_url, name) > moment for each in cluster.owners), PATIENCE
            )

        def newest():
            return {manifest_of(checkpoints_in(tmp_path / each.name)[-1])["id"] for each in cluster.owners}

        for _ in range(2):
            saved_since(time.time())
        assert len(newest()) == 1
        before = {path: path.stat().st_size for path in tmp_path.rglob("*")}
        for _ in range(3):
            saved_since(time.time())
        assert {path: path.stat().st_size for path in tmp_path.rglob("*")} == before


def test_the_others_checkpoint_alone_while_an_owner_is_down(tmp_path, connect):
    with ps.local_cluster(2, data_dir=tmp_path, args=["--checkpoint-every=200ms"]) as cluster:
        client = connect(cluster.address)
        sets = [client.parameters(name, np.zeros(1), optimizer=ps.Sum()) for name in "abcdef"]
        homes = {each.name: each.owners[0] for each in client.objects()}
        survivor = next(each for each in sets if homes[each.name] == "ps-1")
        cluster.owners[0].kill()
        survivor.push(np.ones(1))

        def has_the_push():
            with contextlib.suppress(FileNotFoundError, IndexError):
                return any(
                    each["version"] for each in manifest_of(checkpoints_in(tmp_path / "ps-1")[-1])["objects"]
                )

        wait_until(has_the_push, PATIENCE)
        cluster.owners[0].start()
