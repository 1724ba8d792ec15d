"""A learner publishes its weights, and rollout workers come, follow them for a while, and go or die.

Run it without arguments. No reader sees two versions mixed, and no old version outlives its readers.
"""

import multiprocessing
import os
import signal
import time

import numpy as np
from numpy.typing import NDArray

import tensorhold as ps

EPISODES = 5  # of each reader
LEASE_TTL = 2.0  # seconds: the longest that a dead reader keeps its version alive
PATIENCE = 60  # seconds


def policy(step: int) -> dict[str, NDArray[np.generic]]:
    """Stands in for training. Every element tells which step made it."""
    return {
        "w": np.full((512, 512), step, np.float32),
        "b": np.full(512, step, np.float64),
        "step": np.array(step),
    }


def roll_out(address: str, name: str, dies: bool) -> None:
    seen = [0]
    weights = policy(0)
    with ps.connect(address, name=name, lease_ttl=LEASE_TTL) as client:
        for episode in range(EPISODES):
            # Waits for a version that this reader has not had, and skips those that it was too slow for.
            with client.latest("policy", newer_than=seen[-1]) as snapshot:
                snapshot.pull(out=weights)
                seen.append(snapshot.version)
                if dies and episode == 2:
                    print(f"{name} is killed while it holds version {snapshot.version}", flush=True)
                    os.kill(os.getpid(), signal.SIGKILL)
            if not all((values == seen[-1]).all() for values in weights.values()):
                raise SystemExit(f"{name} got weights that are not those of version {seen[-1]}")
    print(f"{name} ran on versions {seen[1:]}", flush=True)


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    with ps.local_cluster() as cluster, ps.connect(cluster.address, name="operator") as operator:
        version = 0
        with ps.connect(cluster.address, name="learner") as learner:
            for wave in ([0, 1], [2, 3]):
                readers = [
                    spawn.Process(target=roll_out, args=(cluster.address, f"reader-{n}", n == 1), daemon=True)
                    for n in wave
                ]
                for reader in readers:
                    reader.start()
                while any(reader.is_alive() for reader in readers):
                    version = learner.publish("policy", policy(version + 1))  # never waits for a reader
                    time.sleep(0.02)
        print(f"The learner left after version {version}")

        def old_versions() -> int:
            (stored,) = operator.objects()  # its size counts every version that the owner has
            return round(stored.bytes / sum(values.nbytes for values in policy(0).values())) - 1

        deadline = time.monotonic() + PATIENCE
        while old_versions() and time.monotonic() < deadline:
            time.sleep(0.05)
        print(f"The owner keeps version {operator.latest('policy').version}, and {old_versions()} older ones")


if __name__ == "__main__":
    main()
