"""What has changed in a table since a cursor."""

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import metric
from support.stored import restart
from support.tables import follow, stored
from support.waiting import wait_until

import tensorhold as ps

pytestmark = pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(owners=2, data_dir=tmp_path) as started:
        yield started


def new(client, name="t", dim=2, **options):
    return client.table(name, dim, init=ps.Normal(std=1), optimizer=ps.Sum(), **options)


def push(table, ids):
    table.push(ids, np.ones((len(ids), table.dim), np.float32))


def test_only_what_changed_comes(client):
    table, rows = new(client, max_rows=1000), {}
    push(table, range(100))
    first, written, gone = follow(table, rows)
    assert (written, gone) == (set(range(100)), set())

    table.pull(range(50))  # a use, but no change
    table.pull([200])
    push(table, [1, 2, 3])
    table.assign([4], [[7, 7]])
    table.remove([3, 5, 6, 999])
    push(table, [6])
    second, written, gone = follow(table, rows, first)
    assert (written, gone) == ({200, 1, 2, 4, 6}, {3, 5})
    assert rows == stored(table)
    assert follow(table, rows, second) == (second, set(), set())
    assert follow(table, rows, first + "\r\n") == (second, written, gone)


def test_evicted_and_expired_rows_come_as_removed(client):
    table, rows = new(client, max_rows=20), {}
    push(table, range(10))
    cursor, *_ = follow(table, rows)
    push(table, range(100, 200))
    cursor, _, gone = follow(table, rows, cursor)
    assert gone >= set(range(10))
    assert rows == stored(table)

    table.configure(ttl=0.05)
    wait_until(lambda: not stored(table))
    follow(table, rows, cursor)
    assert rows == {}


@pytest.mark.parametrize("changed", [3_000, 20_000, 50_000])
def test_pages_miss_nothing_while_rows_change_between_them(connect, changed):
    """At this dim a page has 3,855 rows, so these changes take each of the ways to find them."""
    with ps.local_cluster() as cluster:
        table = new(connect(cluster.address), dim=256)
        table.pull(np.arange(50_000))
        changes = table.changes()
        firsts = {
            key: row[0] for ids, rows, _ in changes for key, row in zip(ids.tolist(), rows, strict=True)
        }
        push(table, np.arange(changed))
        random, came = np.random.default_rng(0), []
        changes = table.changes(changes.cursor)
        for ids, rows, _ in changes:
            came += ids.tolist()
            firsts.update(zip(ids.tolist(), rows[:, 0], strict=True))
            push(table, random.integers(50_000, size=50))
        assert len(came) == len(set(came))
        assert set(came) >= set(range(changed))
        for ids, rows, _ in table.changes(changes.cursor):
            firsts.update(zip(ids.tolist(), rows[:, 0], strict=True))
        assert [firsts[key] for key in range(50_000)] == table.pull(np.arange(50_000))[:, 0].tolist()


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_cursor_outlasts_restarts_and_layers_of_checkpoints(cluster, client, how):
    table, rows = new(client, dim=64), {}
    table.pull(np.arange(20_000))
    first, *_ = follow(table, rows)
    at_first = dict(rows)
    cursor = first
    for step in range(4):
        push(table, [step, 1000 + step])
        table.remove([100 + step])
        client.checkpoint()
        table.remove([200 + step])
        restart(cluster, how)
        cursor, written, gone = follow(table, rows, cursor)
        assert (written, gone) == ({step, 1000 + step}, {100 + step, 200 + step})
    _, written, gone = follow(table, at_first, first)
    assert (len(written), len(gone)) == (8, 8)
    assert at_first == rows == stored(table)


def test_writes_never_make_a_cursor_too_old_but_removals_are_bounded(connect):
    with ps.local_cluster() as cluster:
        table, rows = new(connect(cluster.address), dim=1), {}
        cursor, *_ = follow(table, rows)
        for _ in range(100):
            push(table, np.arange(2000))
        many = np.arange(10_000, 10_000 + 2**16 + 2000)
        table.pull(many)
        table.remove(many)
        later, written, gone = follow(table, rows, cursor)
        assert (len(written), len(gone)) == (2000, len(many))

        table.remove([0])
        assert (
            metric(cluster.owners[0].metrics_url, 'tensorhold_table_kept_removals{object="t"}')
            == 2**16 + 1999
        )
        with pytest.raises(ps.Expired, match="too many rows"):
            follow(table, rows, cursor)
        assert follow(table, rows, later)[1:] == (set(), {0})


@pytest.mark.parametrize("how", ["restore", "load", "drop"])
def test_another_past_expires_a_cursor_for_good(cluster, client, how):
    table = new(client)
    push(table, range(20))
    follow(table, {})
    client.checkpoint(tag="before")
    pages = list(table.dump())
    push(table, range(20))
    cursor, *_ = follow(table, {})
    if how == "restore":
        client.restore("before")
    elif how == "load":
        table.load(pages)
    else:
        client.drop("t")
    table = new(client)
    for _ in range(3):
        push(table, range(20))
        with pytest.raises(ps.Expired, match="'t'"):
            follow(table, {}, cursor)
        follow(table, {})
        restart(cluster, "stop")


def test_a_loss_expires_a_cursor(tmp_path, connect):
    with ps.local_cluster(data_dir=tmp_path / "lossy", args=["--journal=off"]) as cluster:
        client = connect(cluster.address, on_rollback="warn")
        table = new(client)
        follow(table, {})
        client.checkpoint()
        push(table, [1])
        cursor, *_ = follow(table, {})
        restart(cluster, "kill")
        client.objects()  # a write that met the restart would have an unknown outcome
        push(table, [2, 3])
        with pytest.raises(ps.Expired, match="rolled back"):
            follow(table, {}, cursor)


def test_a_cursor_that_is_damaged_or_of_another_table_is_refused(client):
    table, other = new(client), new(client, "other")
    cursor, *_ = follow(table, {})
    flipped = [
        cursor[:at] + ("1" if cursor[at] != "1" else "2") + cursor[at + 1 :] for at in range(len(cursor))
    ]
    for damaged in [
        "",
        "c1",
        "...",
        "é" * 500,
        cursor + "0",
        *flipped,
        *(cursor[:at] for at in range(len(cursor))),
    ]:
        with pytest.raises(ps.InvalidArgument, match="not a cursor"):
            table.changes(damaged)
    with pytest.raises(ps.InvalidArgument, match="another table"):
        other.changes(cursor)
    with pytest.raises(ps.InvalidArgument, match="since"):
        table.changes(7)
    with pytest.raises(ps.InvalidArgument, match="until"):
        _ = table.changes(timeout=PATIENCE).cursor
