"""Checkpoints beside the disk's floor, and what they cost the requests that go on meanwhile."""

import os
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from measure import MIB, Figure, interleave, resident_bytes
from table_rows import filled, time_of
from table_workload import BATCH, DIM

import tensorhold as ps

ROW_BYTES = 2 * DIM * 4  # float32 weights, and Adagrad's sums


def synced_write_time(path, size):
    block = memoryview(np.random.default_rng(0).bytes(16 * MIB))
    start = time.perf_counter()
    with path.open("wb") as file:
        for written in range(0, size, len(block)):
            file.write(block[: size - written])
        file.flush()
        os.fsync(file.fileno())
    elapsed = time.perf_counter() - start
    path.unlink()
    os.sync()  # or the next sample pays for the removal
    return elapsed


def reset_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_resident_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1])


def checkpoint(effort):
    """a 2 GiB table saved under pulls and pushes, against a synced write to the same disk"""
    rows, rng = effort.checkpoint_bytes // ROW_BYTES, np.random.default_rng(0)
    gradients = rng.standard_normal((BATCH, DIM), np.float32)
    sizes, peaks, during = [], [], []

    def step():
        ids = rng.integers(rows, size=BATCH)
        return [time_of(table.pull, ids), time_of(table.push, ids, gradients)]

    def timed_checkpoint():
        start = time.perf_counter()
        sizes.append(saver.checkpoint("bench", timeout=600))
        return time.perf_counter() - start

    def under_load():
        reset_peak(owner.pid)
        saving = pool.submit(timed_checkpoint)
        while not saving.done():
            during.extend(step())
        peaks.append(peak_resident_bytes(owner.pid))
        saver.remove_checkpoint("bench")
        os.sync()
        return sizes[-1] / 1e6 / saving.result()

    plain = Figure("plain synced write", "MB/s")
    with (
        # Not in /tmp, which may be memory.
        tempfile.TemporaryDirectory(dir=os.environ["TENSORHOLD_BUILD_DIR"]) as folder,
        ps.local_cluster(data_dir=folder, args=("--checkpoint-every", "off", "--journal", "off")) as cluster,
        ps.connect(cluster.address, name="bench") as client,
        ps.connect(cluster.address, name="saver") as saver,
        ThreadPoolExecutor(1) as pool,
    ):
        (owner,) = cluster.owners
        table = filled(client, "table", DIM, np.arange(rows))
        calm = [seconds for _ in range(int(500 * effort.seconds)) for seconds in step()]
        before = resident_bytes(owner.pid)
        ours, _ = interleave(
            effort,
            (Figure("checkpoint", "MB/s", against=plain, at_least=0.7), under_load),
            (plain, lambda: sizes[-1] / 1e6 / synced_write_time(Path(folder) / "plain", sizes[-1])),
        )
        client.drop("table")  # or the stop would save it once more

    return [
        Figure("written", "MiB", [sizes[-1] / MIB]),
        plain,
        ours,
        Figure("extra resident, at worst", "%", [100 * (max(peaks) - before) / before], at_most=25),
        Figure("the median request, before", "ms", [float(np.median(calm)) * 1e3]),
        Figure("the longest request, before", "ms", [max(calm) * 1e3]),
        Figure("the median request", "ms", [float(np.median(during)) * 1e3]),
        Figure("the longest request", "ms", [max(during) * 1e3], at_most=100),
    ]
