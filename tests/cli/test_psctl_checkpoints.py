"""psctl checkpoint, and psctl up --data-dir."""

import json
import pty
import shutil
import subprocess

import numpy as np
import pytest
from support.programs import environment, run
from support.stored import checkpoints_in, flip_a_bit, pages_of, restart

import tensorhold as ps

IDS = range(40)  # some on each owner
ONES = np.ones((len(IDS), 1))


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(owners=2, data_dir=tmp_path) as started:
        yield started


@pytest.fixture
def users(alice):
    return alice.table("users", 1, init=ps.Zeros(), optimizer=ps.Sum())


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_create_and_list(ctl, alice, users, tmp_path):
    assert (ctl.json("checkpoint", "list"), ctl("checkpoint").stdout) == ([], "No checkpoints.\n")
    assert columns(ctl.json("status"), "checkpoint_age_seconds") == [(None,), (None,)]
    users.push(IDS, ONES)
    alice.parameters("other", np.zeros(3))
    (made,) = ctl.json("checkpoint", "create")
    assert made["bytes"] == sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors"))
    ctl("checkpoint", "create", "epoch-1")
    ctl("checkpoint", "create", "--tag", "few", "--only", "users")
    listed = ctl.json("checkpoint", "list")
    assert columns(listed, "tag", "only") == [("few", ["users"]), ("epoch-1", None), (None, None)]
    assert columns(listed, "cause", "state", "owners") == 3 * [("request", "ok", ["ps-0", "ps-1"])]
    assert listed[0]["bytes"] < listed[1]["bytes"] == made["bytes"]
    assert all(row["checkpoint_age_seconds"] >= 0 for row in ctl.json("status"))
    assert "'users'" in ctl("checkpoint", "create", "--only", "user", status=1).stderr


def test_replacing_restoring_and_removing_want_a_yes(ctl, users):
    users.push(IDS, ONES)
    ctl("checkpoint", "create", "tag")
    users.push(IDS, ONES)
    assert "--yes" in ctl("checkpoint", "create", "tag", status=2).stderr
    for verb in ("restore", "rm"):
        assert "--yes" in ctl("checkpoint", verb, "tag", status=2).stderr
        assert "'gat'" in ctl("checkpoint", verb, "gat", "--yes", status=1).stderr
    assert np.array_equal(users.pull(IDS), 2 * ONES)

    assert ctl.json("checkpoint", "restore", "tag", "--yes") == [{"name": "users", "result": "restored"}]
    assert np.array_equal(users.pull(IDS), ONES)
    assert "LAST-ROLLBACK" in ctl("describe", "users").stdout
    ctl("checkpoint", "create", "tag", "--yes")
    assert columns(ctl.json("checkpoint", "rm", "tag", "--yes"), "tag", "result") == [("tag", "removed")]
    assert "tag" not in [row["tag"] for row in ctl.json("checkpoint", "list")]


@pytest.mark.parametrize(("reply", "status", "value"), [(b"y\n", 0, 0), (b"\n", 1, 1)])
def test_restore_asks_on_a_terminal(ctl, users, reply, status, value):
    ctl("checkpoint", "create", "tag")
    users.push(IDS, ONES)
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(reply)
        assert "[y/N]" in ctl("checkpoint", "restore", "tag", status=status, stdin=stdin).stderr
    assert np.array_equal(users.pull(IDS), value * ONES)


def test_list_shows_tags_that_are_damaged_or_incomplete(ctl, cluster, users, tmp_path):
    users.push(IDS, ONES)
    for tag in ("gone", "bad"):
        ctl("checkpoint", "create", tag)
    gone, bad = checkpoints_in(tmp_path / "ps-1")
    shutil.rmtree(gone)
    (page,) = pages_of(bad, "users")
    flip_a_bit(page)
    restart(cluster)
    assert "missing on 'ps-1'" in ctl("checkpoint", "restore", "gone", "--yes", status=1).stderr
    assert str(page) in ctl("checkpoint", "restore", "bad", "--yes", status=1).stderr
    tagged = [row for row in ctl.json("checkpoint", "list", status=3) if row["tag"]]
    assert columns(tagged, "tag", "state") == [("bad", "damaged"), ("gone", "incomplete")]
    for tag in ("gone", "bad"):
        ctl("checkpoint", "rm", tag, "--yes")
    assert columns(ctl.json("checkpoint", "list"), "cause") == [("stop",), ("stop",)]


def test_nothing_is_done_while_an_owner_is_down(ctl, cluster, tmp_path):
    ctl("checkpoint", "create", "tag")
    cluster.owners[1].kill()
    for words in (["create"], ["rm", "tag", "--yes"]):
        assert "ps-1" in ctl("checkpoint", *words, "--timeout", "300ms", status=1).stderr
    assert len(checkpoints_in(tmp_path / "ps-0")) == 1


def test_an_owner_without_a_data_directory_says_so(ctl_for):
    with ps.local_cluster() as cluster:
        assert "--data-dir" in ctl_for(cluster.address)("checkpoint", "create", status=1).stderr


def test_verify_needs_no_cluster_and_names_the_damage(ctl, cluster, alice, users, tmp_path):
    users.push(IDS, ONES)
    alice.checkpoint("tag")
    users.push(IDS, ONES)  # or the two checkpoints would share their page
    alice.close()
    cluster.stop()
    data = tmp_path / "ps-1"
    first, last = checkpoints_in(data)
    for folder in (data, f"{data}/checkpoints/"):
        assert columns(ctl.json("checkpoint", "verify", folder), "path", "owner", "tag", "state") == [
            (str(first), "ps-1", "tag", "ok"),
            (str(last), "ps-1", None, "ok"),
        ]
    (page,) = pages_of(first, "users")
    flip_a_bit(page)
    assert columns(ctl.json("checkpoint", "verify", data, status=3), "state") == [("damaged",), ("ok",)]
    assert str(page) in ctl("checkpoint", "verify", first, status=3).stderr
    ctl("checkpoint", "verify", last)
    assert "no checkpoint" in ctl("checkpoint", "verify", tmp_path / "nowhere", status=1).stderr


def test_up_keeps_its_objects_in_a_data_directory(psctl, tmp_path):
    command = [psctl, "up", "-o", "json", "--port=0", "--data-dir", "data"]
    for pushes in (1, 2):
        with subprocess.Popen(
            [*command, "--owners=2"], cwd=tmp_path, stdout=subprocess.PIPE, text=True, env=environment()
        ) as process:
            try:
                listing = ""
                while not listing.endswith("]\n"):
                    line = process.stdout.readline()
                    assert line
                    listing += line
                with ps.connect(json.loads(listing)[0]["address"]) as client:
                    table = client.table("t", 1, init=ps.Zeros(), optimizer=ps.Sum())
                    table.push(IDS, ONES)
                    assert np.array_equal(table.pull(IDS), pushes * ONES)
                process.terminate()
                assert process.wait(timeout=60) == 0
            finally:
                process.kill()
    refused = run(*command, "--owners=1", cwd=tmp_path)
    assert refused.returncode == 1
    assert "psctl backup" in refused.stderr
