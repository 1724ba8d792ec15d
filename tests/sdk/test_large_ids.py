"""Python's ints are ids over the whole of both 64-bit ranges."""

import numpy as np
import pytest

import tensorhold as ps

# Neighbours that float64 cannot tell apart.
IDS = [5, -7, 2**53 + 1, 2**63 - 1, 2**63 + 1, 2**63 + 2, 2**64 - 2, -(2**63)]
BITS = np.array([each % 2**64 for each in IDS], np.uint64)


@pytest.fixture
def table(tidied_client):
    return tidied_client.table("t", 2, init=ps.Normal(1.0), optimizer=ps.Sum())


@pytest.mark.parametrize(
    ("ids", "bits"),
    [
        (IDS, BITS),
        ((IDS[:4], tuple(IDS[4:])), BITS.reshape(2, 4)),
        (IDS[6], BITS[6]),
        ([np.int64(-7), np.uint64(2**63 + 1)], BITS[[1, 4]]),
        ([np.array([-7]), BITS[4:5]], BITS[[1, 4], None]),
        (range(2**63 - 1, 2**63 + 2, 2), BITS[3:5]),
        ([[], []], BITS[:0].reshape(2, 0)),
    ],
    ids=["mixed", "nested", "one", "scalars", "arrays", "range", "empty"],
)
def test_ints_read_the_rows_of_their_bits(table, ids, bits):
    np.testing.assert_array_equal(table.pull(ids), table.pull(bits), strict=True)


def test_every_write_takes_them(table):
    rows = np.arange(16.0).reshape(8, 2)
    table.assign(IDS, rows)
    table.push(IDS, rows)
    table.client.push_many({table: (IDS, rows)})
    np.testing.assert_array_equal(table.client.pull_many({table: BITS})[table], 3 * rows)
    assert table.remove(IDS) == len(IDS)


@pytest.mark.parametrize("ids", [2**64, [1, 2**64], [-(2**63) - 1], [2**63, 1.0], [2**63, -1, None]], ids=str)
def test_what_is_no_64_bit_int_is_refused(table, ids):
    with pytest.raises(ps.InvalidArgument, match="ids"):
        table.pull(ids)
    assert len(table) == 0


def test_lists_of_ints_never_become_floats(tidied_client):
    lists = {"hashes": [5, 2**63 + 1], "mixed": [1, 0.5]}
    pulled = tidied_client.parameters("p", lists).pull()
    assert {key: each.tolist() for key, each in pulled.items()} == lists
    with pytest.raises(ps.InvalidArgument, match="hashes"):
        tidied_client.parameters("q", {"hashes": [-1, 2**63 + 1]})

    for each in lists.values():
        tidied_client.publish("v", each)
        assert tidied_client.latest("v").pull().tolist() == each
    with pytest.raises(ps.InvalidArgument, match="tensors"):
        tidied_client.publish("v", [-1, 2**63 + 1])
