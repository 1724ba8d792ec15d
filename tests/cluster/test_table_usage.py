"""Counts and ages of rows, eviction by frequency, memory that goes back, and ids for strings."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np
import pytest
from support.counts import PATIENCE
from support.stored import restart
from support.tables import counts, follow, stored
from support.waiting import wait_until

import tensorhold as ps


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(data_dir=tmp_path) as started:
        yield started


def new(client, dim=1, **options):
    return client.table("t", dim, init=ps.Zeros(), optimizer=ps.Sum(), **options)


@pytest.mark.parametrize(("options", "pulls_count"), [({}, 0), ({"ttl": 1e6}, 1), ({"evict": "lfu"}, 1)])
def test_counts_and_ages_outlast_restarts_and_loads(cluster, client, options, pulls_count):
    table = new(client, **options)
    before = time.monotonic()
    table.pull([1, 2, 2])
    table.push([2, 3, 3], np.ones((3, 1)))
    time.sleep(0.05)
    table.assign([3], [[5]])
    table.pull([1, 2, 3], create=False)
    expected = {1: pulls_count, 2: pulls_count + 1, 3: 2}
    for upset in (
        lambda: restart(cluster, "kill"),
        lambda: restart(cluster, "stop"),
        lambda: table.load(table.dump()),
    ):
        upset()
        assert counts(table) == expected
        (batch,) = table.scan(state=True)
        ages = dict(zip(batch.ids.tolist(), batch.ages, strict=True))
        assert 0 <= ages[3] <= ages[2] - 0.045
        assert ages[1] <= time.monotonic() - before + 0.005
        assert batch.state == {}


@pytest.mark.parametrize(("evict", "survivors"), [("lru", 0), ("lfu", 800)])
def test_a_flood_of_rare_ids_spares_hot_rows_only_under_lfu(cluster, client, evict, survivors):
    table, hot = new(client, max_rows=1000, evict=evict), np.arange(800)

    def train(ids):
        table.push(ids, table.pull(ids))

    for _ in range(2):
        train(hot)
    restart(cluster, "stop")
    for batch in np.arange(10_000, 22_000).reshape(-1, 50):
        train(batch)
    assert len(table) == 1000
    assert len(stored(table).keys() & set(hot.tolist())) == survivors


def test_under_lfu_new_hot_rows_replace_those_that_were_hot_once(client):
    table, random = new(client, max_rows=1000, evict="lfu"), np.random.default_rng(0)
    for _ in range(200):
        table.pull(np.arange(1000))
    for _ in range(3000):
        table.pull(random.integers(5000, 5500, 100))
    assert sum(key >= 5000 for key in stored(table)) >= 490


def test_under_lfu_a_ttl_goes_by_age_alone(client):
    table = new(client, evict="lfu", ttl=1e6)
    for _ in range(20):
        table.pull([1])
    time.sleep(1)
    before = time.monotonic()
    table.pull([2])
    table.configure(ttl=1)
    kept = list(stored(table))
    assert kept == [2] or (kept == [] and time.monotonic() - before >= 1)
    with pytest.raises(ps.Conflict, match="evict"):
        client.table("t", evict="lru")
    with pytest.raises(ps.InvalidArgument, match="evict"):
        client.table("t", evict="fifo")


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("options", [{}, {"max_rows": 10**6, "evict": "lfu"}], ids=str)
def test_the_memory_of_removed_rows_goes_back_and_the_others_keep_all_they_had(connect, options):
    with ps.local_cluster() as cluster:
        client = connect(cluster.address)
        table, ids = new(client, dim=128, **options), np.arange(400_000)
        for batch in np.split(ids, 100):
            table.pull(batch)
        kept = ids[::100]
        changes = table.changes()
        assert sum(len(batch[0]) for batch in changes) == len(ids)
        table.push(kept, np.repeat(kept[:, None], 128, 1).astype(np.float32))
        uses = counts(table)
        full, size = resident_bytes(cluster.owners[0].pid), client.objects()[0].bytes

        table.remove(np.setdiff1d(ids, kept))
        wait_until(lambda: client.objects()[0].bytes < size / 20, PATIENCE)
        assert resident_bytes(cluster.owners[0].pid) < full - 0.8 * size
        assert stored(table) == {key: [key] * 128 for key in kept.tolist()}
        assert counts(table) == {key: uses[key] for key in kept.tolist()}
        cursor, *_ = follow(table, {})
        table.push([100, -1], np.ones((2, 128)))
        assert follow(table, {}, cursor)[1] == {100, -1}


def test_a_narrow_table_that_is_emptied_leaves_neither_its_index_nor_its_removals(connect):
    with ps.local_cluster() as cluster:
        client, pid = connect(cluster.address), cluster.owners[0].pid
        table, batches = new(client), np.split(np.arange(3_000_000), 300)
        list(table.changes())
        table.pull(batches[0])
        idle = resident_bytes(pid)
        for call in (table.pull, table.remove):
            for batch in batches:
                call(batch)
        wait_until(
            lambda: client.objects()[0].bytes < 2 << 20 and resident_bytes(pid) < idle + (12 << 20), PATIENCE
        )


def test_moved_rows_keep_their_place_in_changes_and_checkpoints(cluster, client):
    table, ids, rows = new(client, dim=64), np.arange(60_000), {}
    table.pull(ids)
    cursor, *_ = follow(table, rows)
    client.checkpoint()
    size = client.objects()[0].bytes
    table.push(ids[-10:], np.ones((10, 64)))
    table.remove(ids[:22_000])
    wait_until(lambda: client.objects()[0].bytes < size * 0.9, PATIENCE)
    client.checkpoint()
    restart(cluster, "kill")
    assert follow(table, rows, cursor)[1] == set(ids[-10:].tolist())
    assert rows == stored(table)
    assert (table.pull(ids[-10:]) == 1).all()


def test_hash_ids_is_the_xxh3_of_utf8():
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_int64, [ctypes.c_char_p, ctypes.c_size_t]
    words = ["", "a", "a\0", "naïve 🙂", "x" * 1000, "7"]
    expected = np.array([xxh3(word.encode(), len(word.encode())) for word in words])
    assert expected[0] == 0x2D06800538D394C2
    assert np.array_equal(ps.hash_ids(words), expected)
    assert np.array_equal(ps.hash_ids([words[:3], words[3:]]), expected.reshape(2, 3))
    assert np.array_equal(ps.hash_ids(np.array(words[3:])), expected[3:])
    assert ps.hash_ids("a") == ps.hash_ids(b"a") == expected[1]
    assert (ps.hash_ids([]).dtype, ps.hash_ids([]).shape) == (np.int64, (0,))
    for bad in ([7], [None], [float("nan")], [["a"], ["b", "c"]], ["\ud800"]):
        with pytest.raises(ps.InvalidArgument):
            ps.hash_ids(bad)
