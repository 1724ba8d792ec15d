"""Made tests/stored/format1, which stands for what users have on their disks and so is never made anew.

Usage: PYTHONPATH=build/release/python python tests/stored/make_format1.py build/release/bin/psctl NEW_FOLDER
"""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import tensorhold as ps


def create(client):
    dense = client.parameters(
        "dense",
        {
            "w": np.array([[1, 2], [3, 4]], np.float32),
            "b": np.array(8, np.float16),
            "ice": 0.5,
            "n": np.array(7),
        },
        optimizer=ps.SGD(lr=1, momentum=0.5),
        frozen=["ice"],
    )
    dense.push({"w": np.ones((2, 2)), "b": 2.0})
    dense.configure(lr=0.5)
    adam = client.parameters("adam", 0.0, optimizer=ps.Adam(lr=1, betas=(0.5, 0.75), eps=0, amsgrad=True))
    adam.push(2.0)
    client.parameters("bounded", 1.0, optimizer=ps.Sum(), consistency=ps.Bounded(2))

    users = client.table("users", 2, init=ps.Constant(10), optimizer=ps.Adagrad(lr=5, eps=0))
    users.push([-1, 0, 1, 2, 2**62], np.full((5, 2), 3.0))
    client.table("drawn", 2, init=ps.Uniform(-1, 1, seed=2**63 + 1), optimizer=ps.RowwiseAdagrad())
    seen = client.table("seen", 1, init=ps.Normal(1, seed=3), admit_after=2, ttl=10**9, max_rows=100)
    seen.pull([100, 101, 102])
    for id_ in (7, 3, 5, 0, 6, 1, 4, 2):
        seen.assign([id_], [[float(id_)]])

    weights = {"h": np.array([1.5, -2], ml_dtypes.bfloat16), "on": np.array(True), "none": np.zeros((0, 3))}
    client.publish("policy", weights, version=12)


def main(psctl, folder):
    folder.mkdir()
    with ps.local_cluster(owners=2, data_dir=folder / "data") as cluster:
        client = ps.connect(cluster.address, name="trainer", lease_ttl=3600)
        create(client)
        sync = client.parameters("sync", 0.0, optimizer=ps.Sum(), consistency=ps.Sync(2, grace=30))
        client.checkpoint("early", names=["dense"])
        client.parameters("dense").assign({"n": np.array(8)})
        sync.push(3.0)  # the round stays open
        subprocess.run([psctl, "--addr", cluster.address, "backup", folder / "backup"], check=True)
    client.close(timeout=0)
    for lock in folder.glob("data/*/lock"):
        lock.unlink()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
