"""What psctl says of a data directory is what psd would find: verify, and directories that vanish."""

import json
import shutil

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import metric
from support.stored import checkpoints_in, restart
from support.waiting import wait_until

import tensorhold as ps


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def cluster(data):
    with ps.local_cluster(owners=2, data_dir=data) as started:
        yield started


@pytest.fixture
def users(alice):
    table = alice.table("users", 1, init=ps.Zeros())
    table.assign(range(40), np.ones((40, 1)))
    return table


def only_partial_left(folder):
    (folder / "progress").unlink()
    whole, _, last = checkpoints_in(folder)
    for checkpoint in (whole, last):
        shutil.rmtree(checkpoint)


def swap_with_its_peer(folder):
    aside = folder.rename(folder.with_name("aside"))
    folder.with_name("ps-0").rename(folder)
    aside.rename(folder.with_name("ps-0"))


HARMS = {
    "no checkpoints": lambda folder: shutil.rmtree(folder / "checkpoints"),
    "not that of the stop": lambda folder: shutil.rmtree(checkpoints_in(folder)[-1]),
    "only some objects": only_partial_left,
    "no label": lambda folder: (folder / "owner.json").write_text("?"),
    "another's label": lambda folder: shutil.copy(folder.with_name("ps-0") / "owner.json", folder),
    "another's checkpoint": lambda folder: shutil.copytree(
        checkpoints_in(folder.with_name("ps-0"))[0], folder / "checkpoints" / "00000009"
    ),
    "a broken mark": lambda folder: (folder / "progress").write_text("{"),
    "a label from the future": lambda folder: (folder / "owner.json").write_text('{"format": 99}'),
    "swapped": swap_with_its_peer,
}


@pytest.mark.parametrize("harm", HARMS)
def test_verify_fails_whatever_psd_refuses_or_rolls_back(ctl, cluster, alice, users, data, harm):
    alice.checkpoint()
    alice.checkpoint(names=["users"])
    users.assign(range(40), np.zeros((40, 1)))
    assert cluster.owners[1].stop() == 0
    if harm == "swapped":
        cluster.owners[0].stop()
    ctl("checkpoint", "verify", data)
    HARMS[harm](data / "ps-1")
    assert str(data / "ps-1") in ctl("checkpoint", "verify", data, status=3).stderr
    if harm != "swapped":
        ctl("checkpoint", "verify", data / "ps-1", status=3)
    with pytest.raises((ps.Unavailable, ps.RolledBack)):
        cluster.owners[1].start()
        users.pull(range(40))


def test_a_first_checkpoint_of_some_objects_comes_with_one_of_all(cluster, alice, users):
    alice.parameters("tiny", 1.0)
    alice.checkpoint(names=["tiny"])
    restart(cluster, "kill")
    with ps.connect(cluster.address) as client:
        assert len(client.table("users")) == 40


def test_removing_the_only_checkpoint_of_all_leaves_another(cluster, alice, users):
    alice.checkpoint("all")
    alice.checkpoint(names=["users"])
    alice.remove_checkpoint("all")
    restart(cluster, "kill")
    with ps.connect(cluster.address) as client:
        assert len(client.table("users")) == 40


def states(ctl, status):
    return [row["state"] for row in ctl.json("status", status=status)]


def test_a_directory_that_goes_and_comes_back(ctl, alice, users, data):
    alice.checkpoint("best")
    away = (data / "ps-1").rename(data / "away")
    assert states(ctl, 3) == ["up", "degraded"]
    assert [row["state"] for row in ctl.json("checkpoint", "list", status=3)] == ["damaged"]
    away.rename(data / "ps-1")
    assert states(ctl, 0) == ["up", "up"]
    assert alice.restore("best") == ["users"]


def test_a_directory_that_vanishes_is_made_anew_and_stays_in_the_status(ctl, cluster, alice, users, data):
    alice.checkpoint("best")
    shutil.rmtree(data / "ps-1")
    wait_until(lambda: metric(cluster.owners[1].metrics_url, "tensorhold_checkpoint_failing") == 1, PATIENCE)
    alice.checkpoint()
    assert "vanished" in ctl.json("status", status=3)[1]["checkpoint_error"]
    assert json.loads((data / "ps-1" / "owner.json").read_text())["member"] == "ps-1"
    with pytest.raises(ps.Conflict, match="in use"):
        ps.serve(data_dir=data / "ps-1")
    shutil.rmtree(data / "ps-1")
    restart(cluster)
    assert users.pull(range(40), create=False).sum() == 40
    assert states(ctl, 0) == ["up", "up"]


def test_checkpoints_that_vanish_are_trouble_until_the_next(ctl, alice, users, data):
    alice.checkpoint()
    shutil.rmtree(data / "ps-0" / "checkpoints")
    assert states(ctl, 3) == ["degraded", "up"]
    alice.checkpoint()
    assert states(ctl, 0) == ["up", "up"]
    assert {row["state"] for row in ctl.json("checkpoint", "list")} == {"ok"}


def test_a_checkpoint_whose_folder_is_emptied_is_trouble_too(ctl, alice, users, data):
    alice.checkpoint()
    for file in (data / "ps-0" / "checkpoints").glob("*/*"):
        file.unlink()
    assert states(ctl, 3) == ["degraded", "up"]
    alice.checkpoint()
    assert states(ctl, 0) == ["up", "up"]


def test_an_owner_writes_nothing_where_another_has_taken_its_place(ctl, cluster, alice, users, data):
    shutil.rmtree(data / "ps-1")
    with ps.serve(data_dir=data / "ps-1"):
        with pytest.raises(ps.Conflict, match="in use"):
            alice.checkpoint()
        assert checkpoints_in(data / "ps-1") == []
    shutil.rmtree(data / "ps-1")


def test_a_tilde_is_the_home_folder_for_backups(ctl, users, tmp_path):
    at_home = {"variables": {"HOME": str(tmp_path)}, "cwd": tmp_path}
    ctl("backup", "~/monday", **at_home)
    assert (tmp_path / "monday" / "backup.json").exists()
    ctl("checkpoint", "verify", "~/monday", **at_home)
    ctl("restore", "~/monday", "--replace", "--yes", **at_home)


@pytest.mark.parametrize("replacement", ["nothing", "an empty folder", "another cluster's"])
def test_verify_fails_a_cluster_that_lost_a_members_directory(
    ctl, cluster, users, data, tmp_path, replacement
):
    users.client.close()
    cluster.stop()
    shutil.rmtree(data / "ps-1")
    if replacement == "an empty folder":
        (data / "ps-1").mkdir()
    elif replacement == "another cluster's":
        ps.local_cluster(owners=3, data_dir=tmp_path / "other").stop()
        (tmp_path / "other" / "ps-1").rename(data / "ps-1")
    assert str(data / "ps-1") in ctl("checkpoint", "verify", data, status=3).stderr
    ctl("checkpoint", "verify", data / "ps-0")
