"""Trains an MLP on Fashion-MNIST with two owners and three trainers, and kills a trainer and an owner.

trainer.py is what a user of Tensorhold would write. This file plays the operator.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import dataset
import mlp
import trainer
from progress import Progress

import tensorhold as ps
from tensorhold._programs import program_path

REQUIRED_ACCURACY = 0.86
PATIENCE = 600  # seconds for any one wait


class Demo(ABC):
    """The training and its verdict. A subclass gives the cluster, and what befalls it."""

    MAY_BE_UNLOGGED = 0  # pushes that were sent, and that no trainer lived to log

    def __init__(self, cleanup: ExitStack) -> None:
        """Whatever is started here or later is ended by `cleanup`, last first."""
        self.cleanup = cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.cluster = cleanup.enter_context(self.start_cluster())
        self.address = self.cluster.address

        self.client = cleanup.enter_context(ps.connect(self.address, name="demo"))
        self.model = self.client.parameters(trainer.MODEL, mlp.initial_weights(), optimizer=ps.Adam(lr=1e-3))
        self.trainers: dict[str, subprocess.Popen[bytes]] = {}
        self.progress = cleanup.enter_context(closing(Progress(trainer.STEPS)))

    @abstractmethod
    def start_cluster(self) -> ps.LocalCluster: ...

    @abstractmethod
    def disturb(self) -> None: ...

    def run(self) -> mlp.Weights:
        for shard in range(trainer.SHARDS):
            self.start_trainer(f"trainer-{shard}", shard)
        self.disturb()
        self.wait_for("the last step", lambda: all(each.poll() == 0 for each in self.trainers.values()))
        weights: mlp.Weights = self.model.pull()
        self.progress.advance_to(self.model.version)
        return weights

    def count_pushes(self) -> bool:
        sent = sum(len(log.read_text().splitlines()) for log in self.folder.glob("*.log"))
        applied = self.model.version
        caveat = ", not counting one that the killed trainer may have had under way" * self.MAY_BE_UNLOGGED
        print(f"Pushes sent: {sent:,}{caveat}.")
        print(f"Pushes applied: {applied:,}.")
        return sent <= applied <= sent + self.MAY_BE_UNLOGGED

    def start_trainer(self, name: str, shard: int) -> None:
        # One BLAS thread each, so that all five processes fit two cores. In a session of its own a
        # trainer does not see Ctrl-C, and is ended from here.
        process = subprocess.Popen(
            [sys.executable, trainer.__file__, self.address, name, str(shard)],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            stdout=self.cleanup.enter_context((self.folder / f"{name}.log").open("w")),
            start_new_session=True,
        )
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        self.trainers[name] = process
        self.progress.say(f"Started {name} (pid {process.pid}) on shard {shard}.")

    def wait_for_share(self, share: float) -> None:
        self.wait_for(f"{share:.0%} of the steps", lambda: self.model.version >= share * trainer.STEPS)

    def wait_for(self, what: str, condition: Callable[[], bool]) -> None:
        """Moves the progress bar meanwhile."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            for name, process in self.trainers.items():
                if process.poll():
                    sys.exit(f"{name} failed with exit status {process.returncode}")
            if time.monotonic() > deadline:
                sys.exit(f"gave up waiting for {what} after {PATIENCE} s")
            time.sleep(0.1)
            self.model.pull(keys=["b2"])  # the smallest pull that tells the version
            self.progress.advance_to(self.model.version)

    def psctl(self, *arguments: str) -> str:
        command = [str(program_path("psctl")), "--addr", self.address, *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode not in (0, 3):  # 3: it ran, and found trouble to report
            sys.exit(f"psctl {' '.join(arguments)} failed: {result.stderr}")
        return result.stdout

    def show(self, *arguments: str) -> None:
        self.progress.say(f"$ psctl {' '.join(arguments)}\n{self.psctl(*arguments)}")


class StaticDemo(Demo):
    MAY_BE_UNLOGGED = 1  # by the killed trainer

    def start_cluster(self) -> ps.LocalCluster:
        cluster = ps.local_cluster(owners=2, data_dir=self.folder / "data")
        print(f"Two owners serve at {cluster.address}.", flush=True)
        return cluster

    def disturb(self) -> None:
        self.wait_for_share(1 / 2)
        self.replace_trainer("trainer-1", "trainer-3", shard=1)
        self.wait_for_share(3 / 4)
        self.crash_owner(self.cluster.owners[1])

    def replace_trainer(self, victim: str, successor: str, shard: int) -> None:
        self.wait_for(f"{victim}'s data", lambda: self.references_of(victim) == trainer.BLOCKS_PER_SHARD)
        self.progress.say("\nHalfway. Each trainer has a lease on each owner, and its data hangs on those.")
        self.show("leases")
        self.show("refs", "--by", "holder")

        process = self.trainers.pop(victim)
        process.kill()
        process.wait()
        killed_at = time.monotonic()
        self.progress.say(f"Killed {victim} (pid {process.pid}) with SIGKILL. The others train on.")
        self.start_trainer(successor, shard)

        self.wait_for(
            f"the end of {victim}'s leases and references",
            lambda: self.leases_of(victim) == 0 and self.references_of(victim) == 0,
        )
        self.progress.say(
            f"\nAfter {time.monotonic() - killed_at:.1f} s (its lease time was {trainer.LEASE_TTL:.0f} s), "
            f"{victim}'s leases have ended and its {trainer.BLOCKS_PER_SHARD} references are freed."
        )
        self.show("leases")
        self.show("refs", "--by", "holder")
        self.show("leaks")

    def crash_owner(self, owner: ps.LocalOwner) -> None:
        killed_at = time.monotonic()
        owner.kill()
        owner.start()
        self.progress.say(
            f"\nKilled the owner {owner.name} with SIGKILL. After {time.monotonic() - killed_at:.1f} s it "
            "has replayed its journal, and the pushes that were under way go on."
        )
        self.show("status")

    def leases_of(self, holder: str) -> int:
        return sum(row["holder"] == holder for row in json.loads(self.psctl("leases", "-o", "json")))

    def references_of(self, holder: str) -> int:
        return sum(holder in row["holders"] for row in json.loads(self.psctl("refs", "-o", "json")))


class ReplicatedDemo(Demo):
    def start_cluster(self) -> ps.LocalCluster:
        cluster = ps.local_cluster(owners=3, copies=2, data_dir=self.folder / "data")
        print(f"Three owners serve at {cluster.address}, with two copies of each partition.", flush=True)
        return cluster

    def disturb(self) -> None:
        self.wait_for_share(1 / 3)
        self.wait_for_copies_on(self.cluster.owners)
        self.progress.say("\nA third is done. Each partition has a head, which serves it, and a second copy.")
        self.show("partitions")
        head = max(self.client.partitions(), key=lambda each: each.bytes).head  # of a part of the model
        victim = next(owner for owner in self.cluster.owners if owner.name == head)
        self.lose_owner(victim)
        self.wait_for_share(1 / 2)
        self.replace_owner(victim)

    def lose_owner(self, victim: ps.LocalOwner) -> None:
        killed_at = time.monotonic()
        victim.kill()
        self.model.pull()
        pause = time.monotonic() - killed_at
        shutil.rmtree(self.folder / "data" / victim.name)
        self.wait_for("the failover", lambda: victim.name not in self.holders())
        self.progress.say(
            f"\nKilled the owner {victim.name} with SIGKILL, and deleted its disk. After {pause:.2f} s the "
            "other copies served the model, and no push has failed."
        )
        self.show("partitions")

    def replace_owner(self, lost: ps.LocalOwner) -> None:
        added_at = time.monotonic()
        newcomer = self.cluster.add_owner()
        self.client.drain(lost.name)
        self.wait_for_copies_on([owner for owner in self.cluster.owners if owner is not lost])
        self.progress.say(
            f"\nAdded the owner {newcomer.name}, and drained {lost.name}. After "
            f"{time.monotonic() - added_at:.1f} s of training, each partition has two copies again."
        )
        self.show("partitions")

    def wait_for_copies_on(self, owners: list[ps.LocalOwner]) -> None:
        def is_settled() -> bool:
            is_ok = all(each.state == "ok" for each in self.client.partitions())
            return is_ok and self.holders() == {owner.name for owner in owners}

        self.wait_for("two copies of each partition", is_settled)

    def holders(self) -> set[str]:
        return {name for each in self.client.partitions() for name in each.copies}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument(
        "--replicas",
        action="store_true",
        help="use three owners with two copies; lose one for good, and add another",
    )
    story = ReplicatedDemo if parser.parse_args().replicas else StaticDemo

    # By default Python would die of these on the spot, or with a traceback.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))

    images, labels = dataset.load("t10k")
    with ExitStack() as cleanup:
        demo = story(cleanup)
        weights = demo.run()
        accuracy = mlp.accuracy(weights, images, labels)
        demo.progress.close()
        print(f"Test accuracy: {accuracy:.4f} on {len(labels):,} images (required: {REQUIRED_ACCURACY}).")
        is_exact = demo.count_pushes()
    return 0 if accuracy >= REQUIRED_ACCURACY and is_exact else 1


if __name__ == "__main__":
    sys.exit(main())
