"""Readers that pull blocks of a tensor, and get only those bytes."""

import numpy as np
import pytest
from sdk.dtypes import assert_identical
from support.publishing import cost_of, piece, publish_ranks, rows_by_rank

import tensorhold as ps

CUBE = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)
s_ = np.s_


def test_an_index_selects_what_it_does_in_numpy(client):
    client.publish("bare", CUBE)
    client.publish("dict", {"w": CUBE, "b": np.arange(3), "n": np.array(7)})
    bare, keyed = client.latest("bare"), client.latest("dict")
    assert (bare.shape(), keyed.shape("w")) == (CUBE.shape, CUBE.shape)
    for index in [
        *(
            s_[1],
            s_[-1],
            s_[np.int64(2)],
            s_[1, 2, 3],
            s_[:, -2],
            s_[()],
            s_[...],
            s_[..., 0],
            s_[1, ..., 2:4],
        ),
        *(s_[1, 2, 3, ...], s_[1:3], s_[-3:-1, :, 4:], s_[-99:99], s_[3:1], s_[:, 99:], s_[::1], s_[0:0, 1]),
    ]:
        expected = np.asarray(CUBE[index])
        assert_identical(bare.pull(slices=index), expected)
        assert_identical(bare.pull_async(np.zeros_like(expected), slices=index).result(), expected)
        pulled = keyed.pull(slices={"w": index, "n": s_[...]})
        assert_identical(pulled["w"], expected)
        assert (pulled["b"].tolist(), pulled["n"].tolist()) == ([0, 1, 2], 7)


def test_a_piece_in_out_gets_its_own_block_also_of_a_slice(client):
    client.publish("bare", CUBE)
    client.publish("dict", {"w": CUBE})
    filled = np.zeros_like(CUBE)
    out = piece(filled, s_[1:3], s_[2:])
    assert client.latest("bare").pull(out) is out
    assert_identical(filled[1:3, 2:], CUBE[1:3, 2:])
    assert filled.sum() == CUBE[1:3, 2:].sum()

    out = {"w": ps.Piece(np.zeros((2, 1), np.float32), (1, 2), (4, 3))}
    assert client.latest("dict").pull_async(out, slices={"w": s_[:, 2, 3:]}).result() is out
    assert_identical(out["w"].array, CUBE[:, 2, 3:][1:3, 2:])


def test_a_wrong_slice_or_piece_is_refused_by_name(client):
    client.publish("m", {"w": CUBE, "step": 1})
    snapshot = client.latest("m")
    steps = [s_[::2], s_[::-1], s_[::0]]
    for index in [*steps, s_[4], s_[-5], s_[0, 0, 0, 0], s_[..., ...], s_[None], s_[[0]], s_[True], s_[0.5:]]:
        with pytest.raises(ps.InvalidArgument, match="'w'"):
            snapshot.pull(slices={"w": index})
    for slices, named in [({"other": s_[:]}, "other"), ({"step": s_[:]}, "step"), (s_[:1], "dict")]:
        with pytest.raises(ps.InvalidArgument, match=named):
            snapshot.pull(slices=slices)
    for out, slices in [
        (CUBE.copy(), {"w": s_[:2]}),
        (ps.Piece(CUBE[:2].copy(), (0, 0, 0), (8, 5, 6)), None),
        (ps.Piece(CUBE[:2].copy(), (3, 0, 0), CUBE.shape), None),
        (ps.Piece(np.zeros(3), (0, 0, 0), CUBE.shape), None),
    ]:
        with pytest.raises(ps.InvalidArgument, match="'w'"):
            snapshot.pull({"w": out}, slices=slices, strict=False)


@pytest.mark.usefixtures("either_path")
def test_only_the_bytes_of_a_slice_travel(cluster, client):
    weight = np.random.default_rng(0).random((1536, 768), np.float32)
    publish_ranks([client] * 3, "m", rows_by_rank({"w": weight}, 3), 1)
    snapshot = client.latest("m")
    for index in (s_[:], s_[:768], s_[:, :384], s_[100:900, 700:], s_[7]):
        out = {"w": np.zeros_like(weight[index])}
        cost = cost_of(cluster, lambda: snapshot.pull(out, slices={"w": index}))  # noqa: B023 (called here)
        assert_identical(out["w"], weight[index])
        assert out["w"].nbytes <= cost <= 1.05 * out["w"].nbytes, index
