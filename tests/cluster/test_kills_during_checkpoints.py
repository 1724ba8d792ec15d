"""SIGKILL at random moments of checkpoints under load: every restart finds a whole and recent state.

Every gradient is 1, so under Adagrad a weight tells how many steps it has taken, and the size of its next
step tells how many its optimizer state has seen.
"""

import collections
import itertools
import os
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import Daemon

import tensorhold as ps

MOST_STEPS = 50_000  # up to which float32 tells one step from the next

IDS = np.arange(300) * 7919 - 1_000_000
SMALL_SET = {"a": 100, "b": 3}
TROUBLE = r"\berror\b|damage|passing over"
PUBLISHED = {"w": 20_000, "b": 5}


class Rule:
    """Where Adagrad takes a weight that starts at zero."""

    def __init__(self, lr_decay):
        self.optimizer = ps.Adagrad(lr=1, lr_decay=lr_decay, maximize=True)
        before = np.arange(MOST_STEPS)
        self.next_step = 1 / np.sqrt(before + 1) / (1 + before * lr_decay)
        self.weight = np.cumsum(self.next_step) - self.next_step

    def steps_behind(self, weights):
        return np.searchsorted(self.weight + self.next_step / 2, weights)


SET_RULE = Rule(lr_decay=1e-3)  # which brings in the slice's own count of steps
ROW_RULE = Rule(lr_decay=0)


def filled(sizes, value):
    return {key: np.full(size, value, np.float32) for key, size in sizes.items()}


def one_value(array, what):
    """The value that all of the last axis has."""
    assert (array == array[..., :1]).all(), f"{what} is torn"
    return array[..., 0]


def create(client, sets, dim):
    for name, sizes in sets.items():
        client.parameters(name, filled(sizes, 0), optimizer=SET_RULE.optimizer)
    client.table("rows", dim, init=ps.Zeros(), optimizer=ROW_RULE.optimizer).pull(IDS)
    client.publish("policy", filled(PUBLISHED, 1), version=1)


def examine_set(client, name, sizes):
    handle = client.parameters(name)
    weights = handle.pull()
    steps = {key: SET_RULE.steps_behind(one_value(weights[key], f"{name}.{key}")) for key in sizes}
    counts = np.array([handle.version, *steps.values()])

    handle.assign(filled(sizes, 0))
    for key, step in handle.push_pull(filled(sizes, 1)).items():
        what = f"the optimizer state of {name}.{key}"
        np.testing.assert_allclose(one_value(step, what), SET_RULE.next_step[steps[key]], 2e-6, err_msg=what)
    handle.assign({key: np.full(sizes[key], SET_RULE.weight[steps[key] + 1], np.float32) for key in sizes})
    return counts


def examine_table(client):
    table = client.table("rows")
    assert len(table) == len(IDS)
    steps = ROW_RULE.steps_behind(one_value(table.pull(IDS, create=False), "a row"))

    rows = np.zeros((len(IDS), table.dim), np.float32)
    table.assign(IDS, rows)
    table.push(IDS, rows + 1)
    what = "the optimizer state of a row"
    np.testing.assert_allclose(
        one_value(table.pull(IDS), what), ROW_RULE.next_step[steps], 2e-6, err_msg=what
    )
    rows[:] = ROW_RULE.weight[steps + 1, None]
    table.assign(IDS, rows)
    return steps


def examine_publication(client):
    with client.latest("policy") as snapshot:
        np.testing.assert_equal(snapshot.pull(), filled(PUBLISHED, snapshot.version))
        version = snapshot.version
    client.publish("policy", filled(PUBLISHED, version + 1), version=version + 1)
    return np.array([version])


def examine(client, sets):
    """Checks that each slice and row is of one moment. Gives the counts, and leaves each one higher."""
    counts = {name: examine_set(client, name, sizes) for name, sizes in sets.items()}
    assert len(set(counts["small"])) == 1, "a small set has slices or a version of different moments"
    return counts | {"rows": examine_table(client), "policy": examine_publication(client)}


class Load:
    """Updates and checkpoints, back to back, until the client is closed.

    Attributes:
        saved: The counts that had been acknowledged when the last successful checkpoint was asked for.
        acknowledged: The counts that have been acknowledged.
        sent: The counts if every update that was begun has been applied.
    """

    def __init__(self, client, restored, seed):
        self._client = client
        self._rng = np.random.default_rng(seed)
        self.saved = restored
        self.sent = self.acknowledged = {name: counts + 1 for name, counts in restored.items()}
        self.updating = threading.Event()

    def update(self, sets):
        handles = {name: self._client.parameters(name) for name in sets}
        gradients = {name: filled(sizes, 1) for name, sizes in sets.items()}
        table = self._client.table("rows")
        for name in itertools.cycle(self.sent):
            chosen = self._rng.random(len(IDS)) < 0.2 if name == "rows" else 1
            self.sent = self.sent | {name: self.sent[name] + chosen}
            if name == "rows":
                table.push(IDS[chosen], np.ones((chosen.sum(), table.dim), np.float32))
            elif name == "policy":
                version = int(self.sent[name][0])
                self._client.publish(name, filled(PUBLISHED, version), version=version)
            else:
                handles[name].push(gradients[name])
            self.acknowledged = self.sent
            self.updating.set()

    def checkpoint(self):
        while True:
            before = self.acknowledged
            self._client.checkpoint()
            self.saved = before


def phase_of(checkpoints):
    """What the owner was doing, by the folders that it left."""
    names = sorted(path.name for path in checkpoints.iterdir())
    if names[-1].endswith(".partial"):
        return "writing"
    return "pruning" if any(name.endswith(".partial") for name in names) else "between"


# A page of a checkpoint is 16 MiB, and pushes get in between an object's pages.
@pytest.mark.parametrize(
    ("kills", "elements", "dim"), [(200, 40_000, 64), (6, 1_100_000, 8192)], ids=["one page", "several pages"]
)
@pytest.mark.parametrize("journal", ["off", "write"])
@pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")
def test_every_restart_finds_a_whole_and_recent_state(psd, tmp_path, kills, elements, dim, journal):
    """Only the kills that leave a checkpoint half written or half removed count towards `kills`."""
    sets = {"large": {"a": elements, "b": elements, "c": 7}, "small": SMALL_SET}
    seed = int(os.environ.get("TENSORHOLD_TEST_SEED", random.randrange(2**32)))
    print(f"TENSORHOLD_TEST_SEED={seed}")
    rng = random.Random(seed)
    # With one kept, a checkpoint that goes too early leaves none.
    command = [psd, "--listen", "127.0.0.1:0", "--metrics-listen", "off", "--data-dir", tmp_path]
    command += ["--checkpoint-every", "off", "--keep-checkpoints", "1", f"--journal={journal}"]

    with Daemon(*command) as owner, ps.connect(owner.address, timeout=PATIENCE) as client:
        create(client, sets, dim)
        start = time.monotonic()
        client.checkpoint()
        span = 3 * (time.monotonic() - start)  # in which the kill falls
        found = examine(client, sets)
        saved = sent = found if journal == "off" else {name: counts + 1 for name, counts in found.items()}

    phases, advances = collections.Counter(), 0
    with ThreadPoolExecutor(32) as pool:
        for kill in itertools.count():
            with Daemon(*command) as owner:
                client = ps.connect(owner.address, timeout=PATIENCE, on_rollback="warn")
                assert ("rolled back to its checkpoint" in owner.log) == (journal == "off")
                assert not re.search(TROUBLE, owner.log), owner.log
                assert not list((tmp_path / "checkpoints").glob("*.partial"))
                restored = examine(client, sets)
                for name, counts in restored.items():
                    assert (counts >= saved[name]).all(), f"after kill {kill}, {name} is older than was saved"
                    assert (counts <= sent[name]).all(), f"after kill {kill}, {name} has steps never sent"
                if phases["writing"] + phases["pruning"] >= kills and advances >= kills / 4:
                    client.close()
                    break
                assert kill < 2 * kills + 20, f"the kills fell {phases}, and {advances} runs saved anything"

                load = Load(client, restored, rng.getrandbits(32))
                threads = [pool.submit(load.update, sets)]
                assert load.updating.wait(PATIENCE)
                threads.append(pool.submit(load.checkpoint))
                time.sleep(rng.uniform(0, span))
                assert owner.process.poll() is None, owner.log
                owner.process.kill()
                owner.process.wait()
                pool.submit(client.close, timeout=0)  # ends the threads at once, then waits on its goodbye
                for thread in threads:
                    assert isinstance(thread.exception(PATIENCE), ps.Closed), thread.result()
                assert not re.search(TROUBLE, owner.log), owner.log

            saved, sent = load.saved if journal == "off" else load.acknowledged, load.sent
            phases[phase_of(tmp_path / "checkpoints")] += 1
            advances += load.saved is not restored
            span *= 1.2 if load.saved is restored else 1 / 1.2  # so that half the runs finish a checkpoint

    print(f"the kills fell {dict(phases)}, and {advances} runs finished a checkpoint")
