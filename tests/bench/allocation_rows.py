"""How often a small request calls malloc."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from measure import Figure
from paths import ONE_HOST, TCP

import tensorhold as ps

PULLS = 5000


def allocations_per_pull(way):
    """In the client and in the owner, with all their threads and ZeroMQ's, after as many pulls to warm up."""
    build = Path(os.environ["TENSORHOLD_BUILD_DIR"])
    counter = build / "lib" / "liballocation_counter.so"
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, LD_PRELOAD=str(counter), ALLOCATION_COUNTS=folder),
        ps.local_cluster() as cluster,
        subprocess.Popen(
            [build / "bin" / "small_pulls", cluster.address, way],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as client,
    ):

        def counts_after_pulls():
            print(PULLS, file=client.stdin, flush=True)
            assert client.stdout.readline() == "done\n", "small_pulls failed"
            files = (Path(folder, str(pid)) for pid in (client.pid, cluster.owners[0].pid))
            return [int.from_bytes(file.read_bytes(), sys.byteorder) for file in files]

        before, after = counts_after_pulls(), counts_after_pulls()
    assert all(before), "malloc is not being counted"
    # Rounded, since the renewals of the lease add a few thousandths.
    return [round((late - early) / PULLS, 1) for early, late in zip(before, after, strict=True)]


def allocations(effort):
    """calls of malloc for one pull of 16 floats from C++"""
    return [
        Figure(f"{side}, {path}", "calls", [count], at_most=4)
        for path, way in ((ONE_HOST, "shared"), (TCP, "tcp"))
        for side, count in zip(("client", "owner"), allocations_per_pull(way), strict=True)
    ]
