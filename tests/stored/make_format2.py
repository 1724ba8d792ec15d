"""Made tests/stored/format2, which stands for what users have on their disks and so is never made anew.

Usage: PYTHONPATH=build/release/python python tests/stored/make_format2.py NEW_FOLDER
"""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from make_format1 import create

import tensorhold as ps

WIDE = 1 << 18  # bytes, which is enough to span two owners


def main(folder):
    with ps.local_cluster(owners=2, data_dir=folder, args=["--journal=sync"]) as cluster:
        client = ps.connect(cluster.address, name="trainer", lease_ttl=3600)
        # One table is in the checkpoints. Its later changes, and all else, are only in the journals.
        early = client.table("early", 1, init=ps.Zeros(), optimizer=ps.Sum())
        early.push([1, 2, 3, 4], np.ones((4, 1)))
        client.checkpoint()
        early.push([1, 2], np.ones((2, 1)))
        early.remove([3])

        create(client)
        client.parameters("dense").assign({"n": np.array(8)})
        client.parameters("sync", 0.0, optimizer=ps.Sum(), consistency=ps.Sync(2, grace=30)).push(3.0)
        client.parameters("dropped", 0.0)
        client.drop("dropped")
        init = {"first": 0.0, "filler": np.zeros(WIDE, np.uint8), "last": 0.0}
        wide = client.parameters("wide", init, optimizer=ps.Sum())
        wide.push({"first": 1.0, "last": 2.0})

        # A push that only one owner gets.
        os.kill(cluster.owners[0].pid, signal.SIGSTOP)
        wide.push_async({"first": 100.0, "last": 100.0})
        time.sleep(0.5)
        for owner in cluster.owners:
            owner.kill()
        client.close(timeout=0)
    for lock in folder.glob("*/lock"):
        lock.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
