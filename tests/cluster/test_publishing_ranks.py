"""Several ranks publish one version: all of it, or nothing."""

import numpy as np
import pytest
from sdk.dtypes import assert_identical
from support.counts import PATIENCE
from support.proxy import UP
from support.publishing import await_stored, piece, publish_ranks, rows_by_rank, start_ranks, stored_bytes
from support.waiting import wait_until

import tensorhold as ps

GRID = np.arange(48, dtype=np.float32).reshape(8, 6)
TOP, BOTTOM = piece(GRID, slice(0, 4)), piece(GRID, slice(4, 8))


@pytest.fixture
def ranks(cluster, connect):
    return [connect(cluster.address) for _ in range(3)]


def test_a_version_becomes_current_only_when_every_rank_has_come(client, ranks):
    client.publish("m", {"w": -GRID})
    early = ranks[1].publish_async("m", {"w": BOTTOM}, 5, rank=1, ranks=2)
    with pytest.raises(ps.Timeout):
        client.latest("m", newer_than=1, timeout=0.2)
    assert not early.done()
    assert ranks[0].publish("m", {"w": TOP}, 5, rank=0, ranks=2) == 5
    assert client.latest("m").version == early.result() == 5
    assert_identical(client.latest("m").pull()["w"], GRID)


def test_ranks_may_give_different_keys_or_none(client, ranks):
    stages = [{"first": GRID, "note": "a"}, {}, {"last": -GRID, "note": "a", "more": 1}]
    publish_ranks(ranks, "m", stages, 1, meta="step")
    pulled = client.latest("m").pull()
    assert_identical(pulled.pop("first"), GRID)
    assert_identical(pulled.pop("last"), -GRID)
    assert (pulled, client.latest("m").meta) == ({"note": "a", "more": 1}, "step")


def test_the_pieces_of_one_bare_array(client, ranks):
    publish_ranks(ranks, "m", [BOTTOM, piece(GRID, slice(8, 8)), TOP], 1)
    assert_identical(client.latest("m").pull(), GRID)


def test_what_every_rank_gives_is_stored_once_and_overlaps_may_agree(cluster, client, ranks):
    norm = np.arange(1 << 18, dtype=np.float32)
    blocks = [piece(GRID, slice(0, 5)), piece(GRID, slice(3, 8)), piece(GRID, slice(2, 6), slice(1, 3))]
    publish_ranks(ranks, "m", [{"norm": norm.copy(), "w": each} for each in blocks], 1)
    assert stored_bytes(cluster) < 1.1 * norm.nbytes
    pulled = client.latest("m").pull()
    assert_identical(pulled["norm"], norm)
    assert_identical(pulled["w"], GRID)


DISAGREEMENTS = {
    "a gap": (TOP, piece(GRID, slice(5, 8))),
    "a gap that an overlap makes up for in size": (piece(GRID, slice(0, 4)), piece(GRID, slice(3, 7))),
    "a missing corner": (TOP, piece(GRID, slice(4, 8), slice(0, 5))),
    "an overlap that differs": (piece(GRID, slice(0, 5)), piece(-GRID, slice(4, 8))),
    "copies that differ": (GRID, GRID + (GRID == 47)),
    "copies that differ in the sign of zero": (np.zeros(3), -np.zeros(3)),
    "shapes": (TOP, ps.Piece(GRID[4:], (4, 0), (9, 6))),
    "dtypes": (TOP, piece(GRID.astype(np.float64), slice(4, 8))),
    "entries that are no tensors": ({"lr": 1}, {"lr": 2}),
    "a tensor and something else": (GRID, "text"),
}


def test_ranks_that_disagree_are_all_refused_by_name_and_change_nothing(cluster, client, ranks):
    client.publish("m", {"w": GRID})
    before = stored_bytes(cluster)
    for what, entries in DISAGREEMENTS.items():
        for future in start_ranks(ranks, "m", [{"fine": GRID, "culprit": each} for each in entries], 2):
            error = future.exception()
            assert isinstance(error, ps.InvalidArgument) and "culprit" in str(error), (what, error)
    assert client.latest("m").version == 1
    await_stored(cluster, before)
    publish_ranks(ranks, "m", [{"w": TOP}, {"w": BOTTOM}], 2)


@pytest.mark.parametrize("setting", ["meta", "keep"])
def test_ranks_must_agree_on_their_settings(ranks, setting):
    futures = [ranks[n].publish_async("m", GRID, 1, rank=n, ranks=2, **{setting: n + 1}) for n in range(2)]
    for future in futures:
        with pytest.raises(ps.InvalidArgument, match=setting):
            future.result()


def test_a_rank_refuses_its_own_mistakes_at_once(client):
    for state, options, named in [
        ({"w": TOP}, {}, "'w'"),
        ({"w": ps.Piece(GRID, (1, 0), GRID.shape)}, {"version": 1, "ranks": 2}, "'w'"),
        ({"w": ps.Piece(GRID, (0,), (48,))}, {"version": 1, "ranks": 2}, "'w'"),
        ({"w": TOP}, {"ranks": 2}, "version"),
        ({"w": TOP}, {"version": 1, "rank": 2, "ranks": 2}, "rank"),
        ({"w": TOP}, {"version": 1, "ranks": 2, "group": 7}, "group"),
    ]:
        with pytest.raises(ps.InvalidArgument, match=named):
            client.publish("m", state, **options)
    for offset, shape in [((0,), (8, 6)), ((-1, 0), (8, 6)), ((0.5, 0), (8, 6)), (0, 8)]:
        with pytest.raises(ps.InvalidArgument, match="offset"):
            ps.Piece(GRID, offset, shape)


def test_a_rank_that_never_comes_is_named(client, ranks):
    with pytest.raises(ps.Timeout, match=r"rank.* 1\b"):
        ranks[0].publish("m", {"w": TOP}, 7, rank=0, ranks=2, timeout=0.5)
    with pytest.raises(ps.NotFound):
        client.latest("m")


def test_a_new_run_never_meets_a_rank_of_the_old_one(client, ranks):
    survivor = ranks[2].publish_async(
        "m", piece(-GRID, slice(4, 8)), 1, rank=1, ranks=2, group="a", timeout=1
    )
    publish_ranks(ranks, "m", [TOP, BOTTOM], 1, group="b")
    assert isinstance(survivor.exception(), ps.Conflict | ps.Timeout)
    assert_identical(client.latest("m").pull(), GRID)


def test_a_rank_that_is_killed_midway_changes_nothing_and_leaks_nothing(
    client, cluster, ranks, peer, proxy_to
):
    model = {"w": np.ones((64, 1 << 17), np.float32)}
    client.publish("m", {"w": GRID})
    before = stored_bytes(cluster)
    proxy = proxy_to(cluster.owners[0])
    doomed = peer(proxy.address, shared_memory=False)

    def stall_at_a_part(direction, message):
        if direction == UP and len(message) > 100_000:
            proxy.hold()
        return [message]

    proxy.tamper = stall_at_a_part
    doomed.start("""
        bottom = ps.Piece(np.ones((32, 1 << 17), np.float32), (32, 0), (64, 1 << 17))
        client.publish("m", {"w": bottom}, 2, rank=1, ranks=2)
    """)
    survivor = ranks[0].publish_async("m", rows_by_rank(model, 2)[0], 2, rank=0, ranks=2)
    wait_until(lambda: proxy.holding and stored_bytes(cluster) >= model["w"].nbytes // 2, PATIENCE)
    doomed.kill()

    with pytest.raises(ps.Unavailable, match="rank 1"):
        survivor.result()
    assert_identical(client.latest("m").pull()["w"], GRID)
    await_stored(cluster, before)
    publish_ranks(ranks, "m", rows_by_rank(model, 2), 2, group="restarted")
    assert_identical(client.latest("m").pull()["w"], model["w"])
