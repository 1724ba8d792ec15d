"""Checkpoints whose trained weights are not finite."""

import shutil

import numpy as np
import pytest
from support.stored import checkpoints_in, manifest_of

import tensorhold as ps

HUGE = np.full((1, 1), 3e38, np.float32)


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(data_dir=tmp_path, args=["--keep-checkpoints=1"]) as started:
        yield started


def trained(client, name):
    """Gives a function that makes it overflow."""
    if name == "table":
        table = client.table(name, 1, init=ps.Zeros(), optimizer=ps.Sum())
        table.push([1], HUGE)
        return lambda: table.push([1], HUGE)
    weights = client.parameters(name, {"a/b": HUGE}, optimizer=ps.Sum())
    return lambda: weights.push({"a/b": HUGE})


def listed(ctl):
    return [(row["state"], row["not_finite"]) for row in ctl.json("checkpoint", "list")]


def test_each_object_keeps_its_last_finite_one(ctl, cluster, alice):
    overflows = [trained(alice, name) for name in ("set", "table")]
    alice.checkpoint()
    for overflow in overflows:
        overflow()
        for _ in range(3):
            alice.checkpoint()
    cluster.owners[0].stop()
    cluster.owners[0].start()
    alice.checkpoint()
    assert listed(ctl) == [("not finite", ["set", "table"]), ("not finite", ["set"]), ("ok", None)]
    for name in ("set", "table"):
        alice.drop(name)
    alice.checkpoint()
    assert listed(ctl) == [("ok", None)]


def test_the_way_back_to_the_last_finite_one(ctl, cluster, alice, tmp_path):
    overflow = trained(alice, "set")
    alice.checkpoint()
    overflow()
    cluster.owners[0].stop()
    for row in ctl.json("checkpoint", "verify", tmp_path):
        if row["state"] == "not finite":
            shutil.rmtree(row["path"])
    cluster.owners[0].start()
    with pytest.raises(ps.RolledBack):
        alice.parameters("set")
    assert alice.parameters("set").pull()["a/b"] == HUGE


def test_only_trained_weights_are_judged(alice, tmp_path):
    init = {"w": np.array([1e300]), "mask": np.array([-np.inf])}
    alice.parameters("p", init, optimizer=ps.Sum(), frozen=["mask"])
    alice.publish("v", np.array([np.nan]))
    alice.table("masks", 1, init=ps.Zeros()).assign([1], [[-np.inf]])
    alice.checkpoint()
    assert manifest_of(*checkpoints_in(tmp_path / "ps-0"))["not_finite"] == []


def test_a_tag_does_not_move_from_finite_weights_to_others(ctl, alice):
    overflow = trained(alice, "set")
    alice.checkpoint("best")
    overflow()
    with pytest.raises(ps.Conflict, match="'set'.*'best'"):
        alice.checkpoint("best")
    assert listed(ctl) == [("ok", None)]
    alice.restore("best")
    assert alice.parameters("set").pull()["a/b"] == HUGE
