"""psctl export --since, the import of its files, and psctl mirror."""

import contextlib
import subprocess

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file
from support.counts import PATIENCE
from support.keys import Keys
from support.programs import environment
from support.stored import restart
from support.tables import stored
from support.waiting import wait_until

import tensorhold as ps


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(owners=2, data_dir=tmp_path / "source") as started:
        yield started


@pytest.fixture
def table(client):
    made = client.table("t", 3, init=ps.Normal(std=1), optimizer=ps.Sum(), dtype="bfloat16")
    made.pull(range(50))
    return made


def change(table, step):
    table.push([step, 100 + step], np.ones((2, 3)))
    table.remove([20 + step])


def test_a_line_of_files_rebuilds_the_table_and_none_can_be_skipped(ctl, client, table, tmp_path):
    files = [tmp_path / f"{step}.safetensors" for step in range(4)]
    cursor = "start"
    for step, file in enumerate(files):
        change(table, step)
        (row,) = ctl.json("export", "t", file, "--since", cursor)
        cursor = row["cursor"] if step % 2 else file
    last = load_file(files[-1])
    assert (sorted(last["ids"]), last["removed"].tolist()) == ([3, 103], [23])
    assert last["rows"].dtype == ml_dtypes.bfloat16

    assert "files before it" in ctl("import", "copy", files[1], status=1).stderr
    ctl("import", "copy", files[0])
    assert "do not go on" in ctl("import", "copy", files[2], "-y", status=1).stderr
    for file in (files[1], files[1], files[2], files[3]):
        ctl("import", "copy", file, "-y")
    for file in files[:2]:
        assert "later changes" in ctl("import", "copy", file, "-y", status=1).stderr
    copy = client.table("copy")
    assert (copy.dtype, stored(copy)) == ("bfloat16", stored(table))

    change(table, 9)
    ctl("export", "t", files[0], "--since", "start", "-y")
    assert "remove up to 1" in ctl("import", "copy", files[0], status=2).stderr
    ctl("import", "copy", files[0], "-y")
    assert stored(copy) == stored(table)


@pytest.mark.parametrize("upset", ["ps-0", "ps-1", "load", "hotfix", "made by hand"])
def test_a_table_that_may_lack_a_file_takes_no_later_one(ctl, ctl_for, table, tmp_path, saved, upset):
    files = [tmp_path / f"{step}.safetensors" for step in range(3)]
    for step, file in enumerate(files):
        change(table, step)
        ctl("export", "t", file, "--since", files[step - 1] if step else "start")
    with (
        ps.local_cluster(owners=2, data_dir=tmp_path / "lossy", args=["--journal=off"]) as target,
        ps.connect(target.address) as client,
    ):
        there = ctl_for(target.address)
        there("import", "t", files[0])
        client.checkpoint()
        pages = list(client.table("t").dump())
        if upset == "hotfix":
            there("import", "t", saved({"ids": np.array([1]), "rows": np.ones((1, 3))}), "-y")
        else:
            there("import", "t", files[1], "-y")
        if upset == "load":
            client.table("t").load(pages)
        if upset == "made by hand":
            client.drop("t")
            client.table("t", 3, init=table.init, dtype=table.dtype)
        for owner in target.owners:
            if owner.name == upset:
                owner.kill()
                owner.start()
        assert "do not go on" in there("import", "t", files[2], "-y", status=1).stderr
        there("import", "t", files[2], "-y", "--partial")


def test_a_bad_cursor_writes_no_file(ctl, client, table, tmp_path):
    client.parameters("p", np.zeros(1))
    client.table("other", 1, init=ps.Zeros())
    plain, file = tmp_path / "plain.safetensors", tmp_path / "out.safetensors"
    ctl("export", "t", plain)
    (row,) = ctl.json("export", "other", tmp_path / "other.safetensors", "--since", "start")
    for since, cause in (
        (row["cursor"][:-2], "damaged"),
        (row["cursor"], "another table"),
        (plain, "no cursor"),
    ):
        assert cause in ctl("export", "t", file, "--since", since, status=2).stderr
    assert "for tables" in ctl("export", "p", file, "--since", "start", status=1).stderr
    assert not file.exists()


def test_import_takes_a_dtype_and_refuses_what_it_cannot_hold(ctl, client, saved):
    assert (
        "float16"
        in ctl("import", "n", saved(np.array([[1e5]])), "--table", "--dtype", "float16", status=1).stderr
    )
    ctl("import", "n", saved(np.array([[0.1]])), "--table", "--dtype", "float16")
    assert client.table("n").pull(0) == np.float16(0.1)
    assert ctl.json("describe", "n")[0]["dtype"] == "float16"


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL) as process:
        try:
            yield
            assert process.poll() is None
        finally:
            process.kill()


def test_a_mirror_with_its_own_keys_resumes_after_each_kill(
    psctl, ctl, ctl_for, cluster, client, table, tmp_path
):
    keys = Keys(psctl, tmp_path / "keys")
    weights = client.parameters("p", np.zeros(3), optimizer=ps.Sum())
    with (
        ps.local_cluster(owners=3, data_dir=tmp_path / "target", args=keys.owner_flags) as target,
        ps.connect(target.address, key_file=keys["reader"]) as reader,
    ):
        words = ("mirror", "t", "p", "--to", target.address, "--to-key-file", keys["worker"])
        assert "key" in ctl(*words[:-2], "--once", status=1).stderr
        assert [row["state"] for row in ctl.json(*words, "--once")] == ["copied", "copied"]

        def change_and_await(step):
            change(table, step)
            weights.push(np.ones(3))
            wait_until(lambda: stored(reader.table("t")) == stored(table), PATIENCE)
            wait_until(lambda: reader.parameters("p").pull().tolist() == [step] * 3, PATIENCE)

        with running(*ctl.command, *words, "--every", "50ms"):
            for step, killed in enumerate((cluster, target), 1):
                restart(killed, "kill")
                change_and_await(step)
        with running(*ctl.command, *words, "--every", "50ms"):
            change_and_await(3)
        assert np.array_equal(reader.table("t").pull([1, 777]), table.pull([1, 777], create=False))
        (described,) = ctl_for(target.address).json("describe", "t", "--key-file", keys["admin"])
        assert 0 <= described["mirror_lag_seconds"] < PATIENCE


def test_a_restored_backup_of_a_copy_is_copied_again_and_its_export_is_an_ordinary_table(
    ctl, ctl_for, table, tmp_path
):
    with ps.local_cluster(owners=2) as target:
        there, words = ctl_for(target.address), ("mirror", "t", "--to", target.address, "--once")
        ctl(*words)
        there("backup", tmp_path / "backup")
        there("export", "t", tmp_path / "t.safetensors")
        assert "mirror" in there("import", "t", tmp_path / "t.safetensors", "-y", status=1).stderr
        for _ in range(2):
            there("import", "free", tmp_path / "t.safetensors", "-y")
        assert ctl.json(*words)[0]["state"] == "current"
        there("rm", "t", "-y")
        there("restore", tmp_path / "backup")
        assert ctl.json(*words)[0]["state"] == "copied"
        assert "nothing" in ctl("mirror", "nothing", "--to", target.address, status=1).stderr
