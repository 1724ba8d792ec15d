"""Tables on their way to serving: reading changes, a mirror's lag, and bfloat16 rows."""

import contextlib
import itertools
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import Figure, interleave, one_owner, output_of, resident_bytes
from paths import both_paths
from table_rows import in_batches, time_of
from table_workload import BATCH, DIM
from timing import median_time

import tensorhold as ps

GRADIENTS = np.ones((BATCH, DIM), np.float32)


def filled(client, name, rows, dtype="float32"):
    table = client.table(name, DIM, init=ps.Normal(std=1), optimizer=ps.RowwiseAdagrad(), dtype=dtype)
    for batch in in_batches(np.arange(rows)):
        table.pull(batch)
    return table


def drain(changes):
    return sum(len(ids) for ids, _, _ in changes), changes.cursor


def changes(effort):
    """reading the changes to 0.1% of a table's rows, against psctl export of all of it into /dev/shm"""
    rows, rng = effort.table_rows, np.random.default_rng(0)
    whole = Figure("a full export", "ms")
    read = Figure("changes()", "ms", against=whole, at_most=0.01)
    exported = Figure("psctl export --since", "ms", against=whole)
    with (
        ps.local_cluster() as cluster,
        ps.connect(cluster.address, name="bench") as client,
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
    ):
        table = filled(client, "table", rows)
        _, cursor = drain(table.changes())

        def export(*flags):
            file = Path(folder) / "table.safetensors"
            seconds = time_of(output_of, "psctl", "--addr", cluster.address, "export", "table", file, *flags)
            file.unlink()
            return seconds * 1e3

        def read_some():
            nonlocal cursor
            for batch in in_batches(rng.choice(rows, rows // 1000, replace=False)):
                table.push(batch, GRADIENTS[: len(batch)])
            start, since = time.perf_counter(), cursor
            count, cursor = drain(table.changes(since))
            seconds = time.perf_counter() - start
            assert count == rows // 1000, "other rows came than those that changed"
            return seconds * 1e3, export("--since", since)

        return interleave(effort, (whole, export), ([read, exported], read_some))


@contextlib.contextmanager
def mirroring(source, target):
    psctl = Path(os.environ["TENSORHOLD_BUILD_DIR"]) / "bin" / "psctl"
    command = [psctl, "--addr", source.address, "mirror", "table", "--to", target.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()  # the first copy is whole
            yield
        finally:
            process.terminate()


def mirror_lag(effort):
    """the age of a row that a reader gets from psctl mirror's copy, while a trainer pushes without a pause"""
    rows, rng, clock_id = effort.table_rows // 10, np.random.default_rng(0), -1
    batches = itertools.cycle([rng.zipf(1.1, BATCH) % rows for _ in range(2000)])
    with (
        ps.local_cluster() as source,
        ps.local_cluster() as target,
        ps.connect(source.address, name="bench") as trainer,
        ps.connect(target.address, name="bench") as reader,
    ):
        table, lags, pushes = filled(trainer, "table", rows), [], 0
        table.assign(clock_id, np.zeros(DIM))
        with mirroring(source, target):
            copy, start = reader.table("table"), time.monotonic()
            while (now := time.monotonic() - start) < 30 * effort.seconds:
                table.assign(clock_id, np.full(DIM, now))
                for _ in range(10):
                    table.push(next(batches), GRADIENTS)
                pushes += 10
                seen = float(copy.pull(clock_id)[0])
                lags.append(time.monotonic() - start - seen)
    return [
        Figure("pushes meanwhile", "M rows/s", [pushes * BATCH / now / 1e6]),
        Figure("the median lag", "s", [float(np.median(lags))]),
        Figure("the longest lag", "s", [max(lags)], at_most=2),
    ]


def narrow_rows(effort):
    """rows of 64 bfloat16 numbers with RowwiseAdagrad against float32: memory, and 4,096 random ids a call"""
    rows, rng = effort.table_rows // 5, np.random.default_rng(0)
    batches = itertools.cycle(rng.integers(rows, size=(256, BATCH)))

    def bytes_per_row(dtype):
        with one_owner() as (client, pid):
            filled(client, "warm-up", BATCH, dtype)
            before = resident_bytes(pid)
            filled(client, "table", rows, dtype)
            return [(resident_bytes(pid) - before) / rows]

    def compare(path, label, operation, **target):
        def timed(table):
            return path.checked(lambda: median_time(lambda: operation(table), effort.seconds) * 1e6)

        wide = Figure(f"float32 {label}, {path.name}", "us")
        narrow = Figure(f"bfloat16 {label}, {path.name}", "us", against=wide, **target)
        return [(wide, timed(path.client.table("float32"))), (narrow, timed(path.client.table("bfloat16")))]

    wide = Figure("a float32 row", "bytes", bytes_per_row("float32"))
    narrow = Figure("a bfloat16 row", "bytes", bytes_per_row("bfloat16"), against=wide, at_most=0.62)
    with both_paths() as paths:
        pairs = []
        for dtype in ("float32", "bfloat16"):
            filled(next(iter(paths.values())).client, dtype, rows, dtype)
        for path in paths.values():
            pairs += compare(path, "pull", lambda table: table.pull(next(batches)), at_most=1)
            pairs += compare(path, "push", lambda table: table.push(next(batches), GRADIENTS))
        return [wide, narrow, *interleave(effort, *pairs)]
