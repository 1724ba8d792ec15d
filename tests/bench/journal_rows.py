"""What the journal, atomic pushes and incremental checkpoints cost."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import table_workload
from checkpoint_rows import ROW_BYTES, synced_write_time
from dense_rows import BYTES, random_floats
from measure import MIB, Figure, best, interleave
from paths import metric_of
from table_rows import filled, in_batches, time_of
from table_workload import BATCH, DIM, LR
from timing import median_time

import tensorhold as ps


@contextmanager
def durable_owner(mode):
    """Gives a client over TCP, the owner, and its folder, which is not in /tmp since that may be memory."""
    with (
        tempfile.TemporaryDirectory(dir=os.environ["TENSORHOLD_BUILD_DIR"]) as folder,
        ps.local_cluster(data_dir=folder, args=("--journal", mode, "--checkpoint-every", "off")) as cluster,
        ps.connect(cluster.address, name="bench", shared_memory=False) as client,
    ):
        yield client, cluster.owners[0], Path(folder)
        for each in client.objects():
            client.drop(each.name)  # or the stop would save it


def journal(effort):
    """pushes over TCP with the default journal, against --journal off and a plain write to the same disk"""
    gradient, bulk_pushes = random_floats(), 16

    def workloads(client):
        small = client.parameters("small", np.zeros(16, np.float32), optimizer=ps.SGD(lr=LR))
        large = client.parameters("large", gradient, optimizer=ps.SGD(lr=LR))
        table = filled(client, "table", DIM, np.arange(table_workload.ROWS))
        step = table_workload.operations(table.pull, table.push)["step"]

        def bulk_rate():
            seconds = sum(time_of(large.push, gradient) for _ in range(bulk_pushes))
            client.checkpoint()  # so that the next sample does not share the disk with this one
            return bulk_pushes * BYTES / 1e6 / seconds

        return (
            lambda: 1e6 * median_time(partial(small.push, np.ones(16, np.float32)), effort.seconds),
            lambda: 1e6 * median_time(step, effort.seconds),
            bulk_rate,
        )

    with durable_owner("off") as (plain, _, _), durable_owner("write") as (journaled, _, folder):
        without, with_journal = workloads(plain), workloads(journaled)
        small, step = Figure("small push, off", "us"), Figure("table step, off", "us")
        bulk, disk = Figure("64 MiB pushes, off", "MB/s"), Figure("plain synced write", "MB/s")
        ours, size = Figure("64 MiB pushes", "MB/s", at_least=0.8), bulk_pushes * BYTES
        figures = interleave(
            effort,
            (small, without[0]),
            (Figure("small push", "us", against=small, at_most=1.3), with_journal[0]),
            (step, without[1]),
            (Figure("table step", "us", against=step, at_most=1.25), with_journal[1]),
            (bulk, without[2]),
            (disk, lambda: size / 1e6 / synced_write_time(folder / "plain", size)),
            (ours, with_journal[2]),
        )
    ours.against = best(min, [bulk, disk])
    return figures


def replay(effort):
    """the replay of a journal, against the time that its pushes took to come, 64 in flight or one by one"""
    small, rows = np.ones(16, np.float32), np.ones((BATCH, DIM), np.float32)
    with durable_owner("write") as (client, owner, _):
        weights = client.parameters("small", small, optimizer=ps.Adam())
        table = filled(client, "table", DIM, np.arange(table_workload.ROWS))

        def small_pushes():
            for _ in range(500):
                ps.wait_all([weights.push_async(small) for _ in range(64)])

        def table_pushes():
            for ids in table_workload.zipf_batches():
                table.push(ids, rows)

        def sampler(push):
            client.checkpoint()
            came = time_of(push)
            owner.kill()
            owner.start()
            return came * 1e3, metric_of(owner, "journal_replay_seconds") * 1e3

        pairs = []
        for name, push in (("32,000 small pushes", small_pushes), ("256 table pushes", table_pushes)):
            came = Figure(name, "ms")
            pairs.append(
                ([came, Figure(f"{name}, replayed", "ms", against=came, at_most=1)], partial(sampler, push))
            )
        return interleave(effort, *pairs)


def atomic_push(effort):
    """64 MiB pushed over TCP to a set on three owners, against three sets that need no votes"""
    gradient = random_floats()
    with ExitStack() as stack:

        def set_on(owners, values):
            cluster = stack.enter_context(ps.local_cluster(owners))
            client = stack.enter_context(ps.connect(cluster.address, shared_memory=False))
            return client.parameters("w", values, optimizer=ps.SGD(lr=LR))

        thirds = [(set_on(1, third), third) for third in np.array_split(gradient, 3)]
        spanning, pool = set_on(3, gradient), stack.enter_context(ThreadPoolExecutor(3))

        def push_thirds():
            list(pool.map(lambda pair: pair[0].push(pair[1]), thirds))

        apart = Figure("three sets", "ms")
        return interleave(
            effort,
            (apart, lambda: 1e3 * median_time(push_thirds, effort.seconds)),
            (
                Figure("one set", "ms", against=apart, at_most=1.1),
                lambda: 1e3 * median_time(partial(spanning.push, gradient), effort.seconds),
            ),
        )


def increment(effort):
    """a checkpoint after 1% of a table's rows have changed, against a full one"""
    rows, rng = effort.checkpoint_bytes // ROW_BYTES, np.random.default_rng(0)
    with durable_owner("write") as (client, _, folder), ThreadPoolExecutor(1) as pool:

        def files():
            return {path.stat().st_ino: path.stat().st_size for path in folder.glob("*/checkpoints/*/*")}

        table = filled(client, "table", DIM, np.arange(rows))
        full = Figure("a full checkpoint", "MiB", [client.checkpoint(timeout=600) / MIB])

        def sample():
            for ids in in_batches(rng.choice(rows, rows // 100, replace=False)):
                table.push(ids, np.ones((len(ids), DIM), np.float32))
            before, waits, start = files(), [], time.perf_counter()
            saving = pool.submit(client.checkpoint, timeout=600)
            while not saving.done():
                waits.append(time_of(table.pull, rng.integers(rows, size=BATCH)))
            saving.result()
            written = sum(size for inode, size in files().items() if inode not in before)
            return written / MIB, max(waits) * 1e3, time.perf_counter() - start

        figures = [
            Figure("written", "MiB", against=full, at_most=0.05),
            Figure("the longest request", "ms", at_most=100),
            Figure("duration", "s"),
        ]
        return [full, *interleave(effort, (figures, sample))]
