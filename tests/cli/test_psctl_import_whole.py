"""An import stores every number of its file as it is, or changes nothing."""

import contextlib
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.counts import PATIENCE
from support.keys import Keys
from support.programs import FREE_PORTS, Daemon, environment, metric
from support.waiting import wait_until

import tensorhold as ps

MIB = 1 << 20


def contents(table):
    return {int(id_): row.tolist() for ids, rows in table.scan() for id_, row in zip(ids, rows, strict=True)}


def ones_for(ids, dim=2):
    return {"ids": np.asarray(ids), "rows": np.ones((len(ids), dim), np.float32)}


# --- Rows ---


def test_max_rows_is_checked_by_each_owners_share(ctl, alice, saved):
    alice.table("probe", 2, init=ps.Zeros()).pull(np.arange(1000))
    fullest = max(part["rows"] for part in ctl.json("describe", "probe")[0]["parts"])
    assert fullest > 500
    table = alice.table("t", 2, init=ps.Zeros(), max_rows=1000)
    file = saved(ones_for(range(1000)))
    assert f"raise max_rows to {2 * fullest}" in ctl("import", "t", file, status=1).stderr
    assert len(table) == 0
    table.configure(max_rows=2 * fullest)
    ctl("import", "t", file)
    assert len(table) == 1000


def test_rows_that_are_there_are_not_evicted_and_count_once(ctl_for, saved):
    with ps.local_cluster() as cluster, ps.connect(cluster.address) as client:
        ctl = ctl_for(cluster.address)
        table = client.table("t", 2, init=ps.Zeros(), max_rows=10)
        table.pull(np.arange(8))
        before = contents(table)
        assert "max_rows" in ctl("import", "t", saved(ones_for(range(5, 11))), "--yes", status=1).stderr
        assert contents(table) == before
        ctl("import", "t", saved(ones_for(range(5, 10))), "--yes")
        assert contents(table) == before | {id_: [1, 1] for id_ in range(5, 10)}


def test_imported_rows_are_admitted_and_then_expire(ctl, alice, saved):
    table = alice.table("t", 2, init=ps.Zeros(), admit_after=5, ttl=3600)
    ctl("import", "t", saved(ones_for(range(100))))
    assert len(table) == 100
    table.configure(ttl=0.01)
    wait_until(lambda: len(table) == 0)


@pytest.mark.parametrize(
    "ids", [np.array([3, 7, 3], np.int8), np.array([2**64 - 1, 7, 2**64 - 1], np.uint64)]
)
def test_a_repeated_id_is_refused(ctl, saved, ids):
    assert f"the id {ids[0]} " in ctl("import", "t", saved(ones_for(ids)), status=1).stderr
    assert ctl.json("ls") == []


def test_unsigned_ids_keep_their_bits(ctl, alice, saved):
    ctl("import", "t", saved(ones_for(np.array([2**64 - 1, 2**63], np.uint64))))
    assert set(contents(alice.table("t"))) == {-1, -(2**63)}


def test_an_import_keeps_optimizer_state_and_handles(ctl, alice, saved):
    table = alice.table("t", 2, init=ps.Zeros(), optimizer=ps.Adagrad(lr=1, eps=0))
    table.push([1], np.full((1, 2), 3.0))
    ctl("import", "t", saved(ones_for([1])), "--yes")
    table.push([1], np.full((1, 2), 4.0))
    np.testing.assert_allclose(table.pull([1]), 1 - 4 / 5, rtol=1e-6)


def test_a_worker_may_import_and_a_reader_may_not(psd, psctl, ctl_for, saved, tmp_path):
    keys = Keys(psctl, tmp_path / "keys")
    words = ("import", "t", saved(ones_for([1])), "--yes", "--key-file")
    with Daemon(psd, *FREE_PORTS, *keys.owner_flags) as daemon:
        ctl = ctl_for(daemon.address)
        for result in ("created", "assigned"):
            assert ctl.json(*words, keys["worker"])[0]["result"] == result
        assert "role worker" in ctl(*words, keys["reader"], status=1).stderr


@pytest.mark.parametrize("lost", [0, 1])
def test_an_imported_table_is_missed_whichever_owner_loses_it(ctl, cluster, saved, lost):
    ctl("import", "t", saved(ones_for(range(100))))
    cluster.owners[lost].kill()
    cluster.owners[lost].start()
    assert ctl.json("describe", "t", status=3)[0]["state"] == "incomplete"


# --- Memory ---


@pytest.fixture
def tight(ctl_for):
    """Two owners of 64 MiB, of which ps-1 has much less left."""
    with (
        ps.local_cluster(owners=2, args=["--max-memory", "64MiB"]) as cluster,
        ps.connect(cluster.address) as client,
    ):
        ballast = client.put(np.ones(30 * MIB, np.uint8), on="ps-1")
        client.flush()
        yield ctl_for(cluster.address), client
        del ballast


def test_a_new_table_that_does_not_fit_one_owner_leaves_nothing(tight, saved):
    ctl, client = tight
    file = saved(np.ones((16_000, 1024), np.float16))
    assert "--max-memory" in ctl("import", "t", file, "--table", status=1).stderr
    assert client.objects() == []


def test_rows_that_do_not_fit_one_owner_change_no_row(tight, saved):
    ctl, client = tight
    table = client.table("t", 1024, init=ps.Zeros(), optimizer=ps.Adam())
    table.pull(np.arange(10))
    before = contents(table)
    file = saved(np.ones((4500, 1024), np.float16))  # 9 MiB for each owner, and 27 MiB with Adam's state
    assert "--max-memory" in ctl("import", "t", file, "--yes", status=1).stderr
    assert contents(table) == before


def test_values_that_do_not_fit_one_owner_change_no_key(tight, saved):
    ctl, client = tight
    zeros = {f"k{n}": np.zeros(MIB, np.float32) for n in range(4)}
    model = client.parameters("m", zeros)
    more = client.put(np.ones(14 * MIB, np.uint8), on="ps-1")
    client.flush()
    file = saved({key: value + 1 for key, value in zeros.items()})
    assert "--max-memory" in ctl("import", "m", file, "--yes", status=1).stderr
    del more
    assert not any(value.any() for value in model.pull().values())


# --- Interruptions ---


def steps_taken(owner):
    return metric(owner.metrics_url, 'tensorhold_requests_total{method="import",code="OK"}') or 0


@contextlib.contextmanager
def import_midway(ctl, cluster, *words):
    """Gives a psctl that is paused, after an owner has taken a batch. It runs only a moment at a time."""
    with subprocess.Popen([*ctl.command, "import", *words], env=environment()) as running:

        def advance():
            running.send_signal(signal.SIGCONT)
            time.sleep(0.005)
            running.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, running.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            return any(steps_taken(owner) >= 2 for owner in cluster.owners)

        try:
            wait_until(advance, PATIENCE)
            yield running
        finally:
            running.kill()


def end(running, how):
    running.send_signal(how)
    running.send_signal(signal.SIGCONT)
    assert running.wait() == -how


@pytest.fixture(scope="module")
def big_matrix(tmp_path_factory):
    """Eight batches of zeros, which take no room on the disk."""
    path = tmp_path_factory.mktemp("big") / "zeros.npy"
    np.lib.format.open_memmap(path, "w+", np.float32, (8192, 4096)).flush()
    return path


def test_a_killed_import_creates_nothing_and_can_be_run_again(ctl, cluster, alice, saved, big_matrix):
    with import_midway(ctl, cluster, "t", big_matrix, "--table") as running:
        end(running, signal.SIGKILL)
    assert [each.state for each in alice.objects()] == ["creating"]
    ctl("leases", "revoke", "psctl", "--yes")  # rather than wait for the lease to end
    wait_until(lambda: alice.objects() == [])
    ctl("import", "t", saved(ones_for(range(5))))
    assert len(alice.table("t")) == 5


def test_an_interrupted_import_changes_no_row(ctl, cluster, alice, big_matrix):
    table = alice.table("t", 4096, init=ps.Constant(1))
    table.pull(np.arange(10))
    with import_midway(ctl, cluster, "t", big_matrix, "--yes") as running:
        end(running, signal.SIGINT)
    assert len(table) == 10
    assert table.pull(np.arange(10)).all()


def test_an_import_that_loses_its_lease_changes_no_key(ctl, cluster, alice, saved):
    ones = {f"k{n}": np.ones(16 * MIB, np.uint8) for n in range(8)}
    model = alice.parameters("m", ones)
    file = saved({key: 2 * value for key, value in ones.items()})
    with import_midway(ctl, cluster, "m", file, "--yes") as running:
        ctl("leases", "revoke", "psctl", "--yes")
        running.send_signal(signal.SIGCONT)
        assert running.wait() == 1
    assert all((value == 1).all() for value in model.pull().values())


# --- Numbers ---


@pytest.mark.parametrize("number", [np.nan, -np.inf, 1e300])
@pytest.mark.parametrize("exists", [False, True])
def test_no_table_takes_what_is_not_finite(ctl, alice, saved, number, exists):
    if exists:
        alice.table("t", 3, init=ps.Zeros())
    rows = np.ones((10_000, 3), order="F")
    rows[9998, 1] = number
    assert "at (9998, 1)" in ctl("import", "t", saved(rows), "--table", status=1).stderr
    assert [each.rows for each in alice.objects()] == [0] * exists


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_only_keys_that_are_not_trained_may_be_infinite(ctl, alice, saved, dtype):
    file = saved({"w": np.ones(2, dtype), "mask": np.array([0, -np.inf], dtype)})
    assert "key 'mask'" in ctl("import", "m", file, "--optimizer", "sgd", status=1).stderr
    assert alice.objects() == []
    ctl("import", "m", file, "--optimizer", "sgd", "--frozen", "mask")
    ctl("import", "m", file, "--yes")
    assert alice.parameters("m").pull()["mask"][1] == -np.inf


@pytest.mark.parametrize(("key", "number"), [("trained", np.nan), ("trained", 1e39), ("frozen", 70_000.0)])
def test_a_set_takes_no_number_that_its_dtype_cannot_hold(ctl, alice, saved, key, number):
    zeros = {"trained": np.zeros(2, np.float32), "frozen": np.zeros(2, np.float16)}
    model = alice.parameters("m", zeros, optimizer=ps.SGD(lr=1), frozen=["frozen"])
    file = saved(dict.fromkeys(zeros, np.ones(2)) | {key: np.array([1, number])})
    assert f"key '{key}'" in ctl("import", "m", file, "--yes", status=1).stderr
    np.testing.assert_equal(model.pull(), zeros)


def test_trained_float64_keeps_every_bit(ctl, alice, saved, tmp_path):
    first, second = np.array([1 + 2**-52, 1e300]), np.array([5e-324, -1 / 3])
    for values, flags in [(first, ("--optimizer", "sgd")), (second, ("--yes",))]:
        ctl("import", "m", saved(values), *flags)
        ctl("export", "m", tmp_path / "m.npy", "--yes")
        assert_array_equal(np.load(tmp_path / "m.npy"), values, strict=True)
