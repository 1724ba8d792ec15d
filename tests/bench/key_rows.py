"""What encryption costs."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import table_workload
from measure import MIB, Figure, interleave, one_owner, output_of
from table_rows import filled
from timing import median_time

import tensorhold as ps

BULK_BYTES = 64 * MIB

# Each workload's unit, and its figure from the seconds that it takes.
WORKLOADS = {
    "small pull": ("us", lambda seconds: seconds * 1e6),
    "64 MiB pull": ("GB/s", lambda seconds: BULK_BYTES / 1e9 / seconds),
    "64 MiB push": ("GB/s", lambda seconds: BULK_BYTES / 1e9 / seconds),
    "table pull": ("M rows/s", lambda seconds: table_workload.BATCH / 1e6 / seconds),
}


@contextmanager
def owner_with_keys():
    with tempfile.TemporaryDirectory() as folder:
        keys = Path(folder) / "keys"
        output_of("psctl", "keygen", keys)
        flags = ("--key-file", f"{keys}/owner.key", "--authorized-keys", f"{keys}/authorized_keys")
        with (
            ps.local_cluster(args=flags) as cluster,
            ps.connect(
                cluster.address, name="bench", key_file=keys / "worker.key", shared_memory=False
            ) as client,
        ):
            yield client


def operations(client):
    gradient = np.random.default_rng(0).standard_normal(BULK_BYTES // 4, np.float32)
    out = np.empty_like(gradient)
    large = client.parameters("large", gradient, optimizer=ps.SGD(lr=0.01))
    table = filled(client, "table", table_workload.DIM, np.arange(table_workload.ROWS))
    return {
        "small pull": client.parameters("small", np.ones(16, np.float32)).pull,
        "64 MiB pull": lambda: large.pull(out=out),
        "64 MiB push": lambda: large.push(gradient),
        "table pull": table_workload.operations(table.pull, table.push)["pull"],
    }


def curve(effort):
    """requests over TCP with keys, against the same without"""

    def sampler(operation, convert):
        return lambda: convert(median_time(operation, effort.seconds))

    with one_owner(shared_memory=False) as (plain_client, _), owner_with_keys() as keyed_client:
        plain, keyed = operations(plain_client), operations(keyed_client)
        pairs = []
        for name, (unit, convert) in WORKLOADS.items():
            without = Figure(name, unit)
            pairs.append((without, sampler(plain[name], convert)))
            pairs.append((Figure(f"{name}, with keys", unit, against=without), sampler(keyed[name], convert)))
        return interleave(effort, *pairs)
