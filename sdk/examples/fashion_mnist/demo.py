"""Trains an MLP on Fashion-MNIST with two owners and three trainers, and kills a trainer and an owner.

trainer.py is what a user of Tensorhold would write. This file plays the operator.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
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


class Demo:
    def __init__(self, cleanup: ExitStack) -> None:
        """Whatever is started here or later is ended by `cleanup`, last first."""
        self.cleanup = cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.cluster = cleanup.enter_context(ps.local_cluster(owners=2, data_dir=self.folder / "data"))
        self.address = self.cluster.address
        print(f"Two owners serve at {self.address}.", flush=True)

        client = cleanup.enter_context(ps.connect(self.address, name="demo"))
        self.model = client.parameters(trainer.MODEL, mlp.initial_weights(), optimizer=ps.Adam(lr=1e-3))
        self.trainers: dict[str, subprocess.Popen[bytes]] = {}
        self.progress = cleanup.enter_context(closing(Progress(trainer.STEPS)))

    def run(self) -> mlp.Weights:
        for shard in range(trainer.SHARDS):
            self.start_trainer(f"trainer-{shard}", shard)
        self.wait_for("the halfway mark", lambda: self.model.version >= trainer.STEPS // 2)
        self.replace_trainer("trainer-1", "trainer-3", shard=1)
        self.wait_for("three quarters", lambda: self.model.version >= trainer.STEPS * 3 // 4)
        self.crash_owner(self.cluster.owners[1])
        self.wait_for("the last step", lambda: all(each.poll() == 0 for each in self.trainers.values()))
        weights: mlp.Weights = self.model.pull()
        self.progress.advance_to(self.model.version)
        return weights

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

    def count_pushes(self) -> bool:
        """The killed trainer may have sent one more than it logged."""
        sent = sum(len(log.read_text().splitlines()) for log in self.folder.glob("*.log"))
        applied = self.model.version
        print(f"Pushes sent: {sent:,}, not counting one that the killed trainer may have had under way.")
        print(f"Pushes applied: {applied:,}.")
        return sent <= applied <= sent + 1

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

    def leases_of(self, holder: str) -> int:
        return sum(row["holder"] == holder for row in json.loads(self.psctl("leases", "-o", "json")))

    def references_of(self, holder: str) -> int:
        return sum(holder in row["holders"] for row in json.loads(self.psctl("refs", "-o", "json")))


def main() -> int:
    # By default Python would die of these on the spot, or with a traceback.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))

    images, labels = dataset.load("t10k")
    with ExitStack() as cleanup:
        demo = Demo(cleanup)
        weights = demo.run()
        accuracy = mlp.accuracy(weights, images, labels)
        demo.progress.close()
        print(f"Test accuracy: {accuracy:.4f} on {len(labels):,} images (required: {REQUIRED_ACCURACY}).")
        is_exact = demo.count_pushes()
    return 0 if accuracy >= REQUIRED_ACCURACY and is_exact else 1


if __name__ == "__main__":
    sys.exit(main())
