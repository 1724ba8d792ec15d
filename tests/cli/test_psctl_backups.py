"""psctl backup and restore."""

import contextlib
import pty
import shutil
import subprocess

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import environment
from support.proxy import DOWN, UP, Proxy
from support.stored import WIDE, Job, assert_alike, flip_a_bit, pages_of
from support.tables import stored
from support.waiting import wait_until

import tensorhold as ps


@pytest.fixture
def job(alice):
    return Job(alice).step(1, 2, 3)


@pytest.fixture
def backup(ctl, job, tmp_path):
    ctl("backup", tmp_path / "backup")
    return tmp_path / "backup"


@pytest.fixture
def another(ctl_for):
    """another(owners) starts an empty cluster, and gives its first address, psctl for it and a client."""
    with contextlib.ExitStack() as stack:

        def start(owners, *flags):
            started = stack.enter_context(ps.local_cluster(owners, args=flags)).owners
            for owner in started:
                stack.callback(owner.kill)  # a clean stop would wait for a psctl that was killed
            address = started[0].address
            return address, ctl_for(address), stack.enter_context(ps.connect(address))

        yield start


@contextlib.contextmanager
def interrupted(psctl, address, direction, *words):
    """psctl is stuck at the owner's page of the one large object during the block, and is then killed."""
    with Proxy(address) as proxy:

        def hold_at_a_page(going, message):
            if going == direction and len(message) > WIDE:
                proxy.hold()
            return [] if proxy.holding else [message]

        proxy.tamper = hold_at_a_page
        with subprocess.Popen([psctl, "--addr", proxy.address, *words], env=environment()) as process:
            try:
                wait_until(lambda: proxy.holding, PATIENCE)
                yield
            finally:
                process.kill()


def results(rows):
    return {row["name"]: row["result"] for row in rows}


@pytest.mark.parametrize("owners", [1, 3])
def test_another_number_of_owners_takes_the_same_next_step(job, backup, another, owners):
    _, ctl, client = another(owners)
    assert results(ctl.json("restore", backup)) == dict.fromkeys(job.state(), "restored")
    assert {each.name: len(each.owners) for each in client.objects()}["adam"] == owners
    assert_alike(Job(client, create=False), job)


def test_settings_ages_and_counts_move_too(another, tmp_path):
    _, ctl, alice = another(1)  # the rows of different owners are in no order of use
    alice.parameters("sync", 0.0, optimizer=ps.SGD(), consistency=ps.Sync(3)).configure(workers=1, lr=2)
    counted = alice.table("counted", 1, init=ps.Zeros(), admit_after=2)
    counted.pull(range(20))
    aged = alice.table("aged", 1, init=ps.Zeros(), ttl=3600)
    for ids in (range(1000, 1300), range(300)):
        aged.pull(ids)
    ctl("backup", tmp_path / "backup")

    _, there, client = another(3)
    there("restore", tmp_path / "backup")
    assert client.parameters("sync").push_pull(1.0) == -2
    counted, aged = client.table("counted"), client.table("aged")
    counted.pull(range(40))
    assert sorted(stored(counted)) == list(range(20))
    aged.configure(max_rows=150)
    wait_until(lambda: len(aged) == 150, PATIENCE)
    assert max(stored(aged)) < 300


def test_an_empty_cluster_has_an_empty_backup(ctl, tmp_path):
    assert ctl.json("backup", tmp_path) == ctl.json("restore", tmp_path) == []


def test_a_backup_writes_over_nothing(ctl, backup):
    assert "holds a backup already" in ctl("backup", backup, status=1).stderr
    assert "not empty" in ctl("backup", backup.parent, status=1).stderr
    assert "holds no backup" in ctl("restore", backup.parent, status=1).stderr
    assert [row["state"] for row in ctl.json("checkpoint", "verify", backup)] == ["ok", "ok"]


def test_an_interrupted_backup_is_none_and_can_be_run_again(psctl, ctl, cluster, job, another, tmp_path):
    _, there, client = another(1)
    with interrupted(psctl, cluster.owners[0].address, DOWN, "backup", tmp_path):
        assert "another backup is being written" in ctl("backup", tmp_path, status=1).stderr
        job.step(4)
    assert "broken off" in there("restore", tmp_path, status=1).stderr
    assert set(results(ctl.json("backup", tmp_path)).values()) == {"saved"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup.json", "owner-0", "owner-1"]
    there("restore", tmp_path)
    assert_alike(Job(client, create=False), job)
    job.client.close()
    cluster.owners[0].kill()  # a clean stop would wait for the dead psctl to take its page


def test_an_interrupted_restore_shows_no_half_and_can_be_run_again(psctl, job, backup, another):
    address, ctl, client = another(3, "--no-shared-memory")  # or the pages would not pass the proxy
    with interrupted(psctl, address, UP, "restore", backup):
        assert [each.name for each in client.objects() if each.state == "ready"] == ["adagrad"]
        with pytest.raises(ps.Timeout):
            client.parameters("adam", timeout=0.1)
    ctl("leases", "revoke", client.objects()[0].creator, "--yes")  # in place of waiting for its end
    with pytest.raises(ps.NotFound):
        client.parameters("adam")
    expected = dict.fromkeys(job.state(), "restored") | {"adagrad": "already restored"}
    assert results(ctl.json("restore", backup)) == expected
    assert {each.state for each in client.objects()} == {"ready"}
    assert_alike(Job(client, create=False), job)


def test_a_second_restore_says_what_has_been_used_since_the_first(job, backup, another):
    _, ctl, client = another(1)
    ctl("restore", backup)
    client.parameters(job.sets["sum"].name).pull()
    again = results(ctl.json("restore", backup, status=3))
    assert again.pop(job.sets["sum"].name) == "used since restored"
    assert set(again.values()) == {"already restored"}


def test_a_backup_that_does_not_fit_replaces_nothing(ctl, ctl_for, alice, tmp_path):
    alice.parameters("model", np.ones(16 << 20, np.float32))
    ctl("backup", tmp_path / "backup")
    with ps.local_cluster(args=["--max-memory", "64MiB"]) as small, ps.connect(small.address) as client:
        model = client.parameters("model", 7.0)
        refusal = ctl_for(small.address)(
            "restore", tmp_path / "backup", "--replace", "--yes", status=1
        ).stderr
        assert "--max-memory" in refusal
        assert model.pull() == 7


def test_nothing_is_dropped_for_rows_that_fit_only_as_files(ctl, alice, another, tmp_path):
    alice.table("narrow", 1, init=ps.Zeros()).pull(np.arange(900_000))
    ctl("backup", tmp_path / "backup")
    _, there, client = another(1, "--max-memory=20MiB")
    model = client.parameters("narrow", 7.0)
    assert "--max-memory" in there("restore", tmp_path / "backup", "--replace", "--yes", status=1).stderr
    assert model.pull() == 7


def test_a_restore_needs_room_for_the_optimizer_state_to_come(ctl, alice, another, tmp_path):
    alice.parameters("unstepped", np.zeros(2_000_000, np.float32), optimizer=ps.Adam())
    ctl("backup", tmp_path / "backup")
    _, there, _ = another(1, "--max-memory=20MiB")
    assert "--max-memory" in there("restore", tmp_path / "backup", status=1).stderr


def test_only_replace_replaces(ctl, alice, job, backup):
    saved = job.state()
    later = job.step(4).state()
    alice.parameters("other", 1.0)
    assert "--replace" in ctl("restore", backup, status=1).stderr
    assert "--yes" in ctl("restore", backup, "--replace", status=2).stderr
    assert job.state() == later
    for _ in range(2):
        ctl("restore", backup, "--replace", "--yes")
        with pytest.raises(ps.NotFound):
            job.sets["sum"].pull()
        job = Job(alice, create=False)
        assert job.state() == saved
        job.step(5)
    assert alice.parameters("other").pull() == 1


@pytest.mark.parametrize(
    "harm",
    [
        lambda folder: flip_a_bit(*pages_of(folder, "rows/sum")),
        lambda folder: pages_of(folder, "rows/sum")[0].unlink(),
        lambda folder: flip_a_bit(folder / "manifest.json"),
        shutil.rmtree,
    ],
)
def test_a_damaged_backup_changes_nothing(ctl, job, backup, harm):
    later = job.step(4).state()
    harm(backup / "owner-1")
    why = ctl("restore", backup, "--replace", "--yes", status=1).stderr
    assert str(backup / "owner-1") in why
    assert "Nothing was restored" in why
    assert job.state() == later
    assert [row["state"] for row in ctl.json("checkpoint", "verify", backup, status=3)] == ["ok", "damaged"]


def test_parts_of_two_backups_do_not_mix(ctl, backup, tmp_path):
    ctl("backup", tmp_path / "later")
    shutil.rmtree(backup / "owner-1")
    (tmp_path / "later" / "owner-1").rename(backup / "owner-1")
    assert "another backup" in ctl("restore", backup, "--replace", "--yes", status=1).stderr
    ctl("checkpoint", "verify", backup, status=3)


@pytest.mark.parametrize("lost", [0, 1])
def test_an_object_with_a_part_lost_is_reported_and_not_restored(
    ctl, cluster, alice, another, tmp_path, lost
):
    alice.table("t", 1, init=ps.Zeros()).pull(range(40))
    cluster.owners[lost].kill()
    cluster.owners[lost].start()
    assert results(ctl.json("backup", tmp_path, status=3)) == {"t": "incomplete"}
    _, there, client = another(1)
    assert results(there.json("restore", tmp_path, status=3)) == {"t": "incomplete"}
    assert client.objects() == []


def test_progress_shows_on_a_terminal_only(ctl, alice, tmp_path):
    alice.parameters("p", np.zeros(WIDE))
    replacing = ("--replace", "--yes")
    assert (
        ctl("backup", tmp_path / "quiet").stderr
        == ctl("restore", tmp_path / "quiet", *replacing).stderr
        == ""
    )
    for words, label in [(["backup"], b"backing up ["), (["restore", *replacing], b"restoring [")]:
        screen, terminal = pty.openpty()
        with open(screen, "rb", buffering=0) as shown, open(terminal, "wb", buffering=0) as stderr:
            ctl(*words, tmp_path / "loud", stderr=stderr)
            stderr.write(b"\n")
            assert label + 24 * b"#" + b"] 100%" in shown.readline()
