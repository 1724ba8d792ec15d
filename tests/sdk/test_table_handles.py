"""How tables look from Python: the kinds of ids and arrays, bad input, and copies of handles."""

import multiprocessing
import pickle

import ml_dtypes
import numpy as np
import pytest
from support.tables import stored

import tensorhold as ps

from .dtypes import INTEGERS, assert_identical


@pytest.fixture
def client(tidied_client):
    return tidied_client


def rows_of(ids):
    return np.asarray(ids, np.float32)[..., None] * np.float32([1, -1])


@pytest.fixture
def table(client):
    """The ids below 12 have rows_of(id)."""
    made = client.table("t", 2, init=ps.Zeros(), optimizer=ps.Sum())
    made.assign(np.arange(12), rows_of(range(12)))
    return made


GRID = np.arange(12).reshape(3, 4)
IDS = {
    "int": 3,
    "scalar": np.int16(3),
    "list": [3, 1, 3],
    "nested": [[1, 2], (2, 4)],
    "range": range(4),
    "empty list": [],
    "nested empty list": [[], []],
    "empty array": np.zeros((0, 3), np.int32),
    "transposed": GRID.T,
    "backwards": GRID[::-1, ::-2],
    "broadcast": np.broadcast_to(GRID[1], (2, 4)),
    "big-endian": GRID.astype(">i4"),
    **{str(dtype): GRID.astype(dtype) for dtype in INTEGERS},
}


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_ids_of_any_kind_and_shape(table, ids):
    expected = rows_of(ids)
    assert_identical(table.pull(ids), expected)
    assert_identical(table.pull_async(ids).result(), expected)
    table.push(ids, np.ones_like(expected))
    table.push_async(ids, np.ones_like(expected)).result()
    counts = np.bincount(np.asarray(ids, np.int64).ravel(), minlength=12)
    assert table.pull(range(12)).tolist() == (rows_of(range(12)) + 2 * counts[:, None]).tolist()


def test_torch_tensors_go_in_and_are_filled(table):
    torch = pytest.importorskip("torch")
    ids = torch.arange(12, dtype=torch.int32).view(3, 4).t()
    out = torch.zeros(2, 4, 3, dtype=torch.bfloat16).permute(1, 2, 0)
    assert table.pull(ids, out) is out
    assert out.tolist() == rows_of(GRID.T).tolist()
    table.push(torch.tensor(5), torch.ones(2, requires_grad=True))
    assert table.pull(5).tolist() == [6, -4]


def test_out_is_the_callers_own_array(table):
    for pull in (table.pull, lambda ids, out: table.pull_async(ids, out).result()):
        whole = np.full((3, 4), 9.0)
        out = whole[:, ::2]
        assert pull([2, 1, 2], out) is out
        assert whole.tolist() == [[2, 9, -2, 9], [1, 9, -1, 9], [2, 9, -2, 9]]


def test_a_uint64_is_the_int64_with_its_bits(table):
    table.assign(np.array([2**64 - 1], np.uint64), [[7, 8]])
    assert table.pull(-1).tolist() == [7, 8]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_round_to_nearest_even(client, dtype):
    narrow = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    exact = np.unique(narrow[np.isfinite(narrow)])
    ties = ((exact[:-1].astype(np.float64) + exact[1:]) / 2).astype(np.float32)
    rows = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)], axis=1)
    ids = np.arange(len(rows))
    table = client.table("t", 3, init=ps.Zeros(), optimizer=ps.Sum())
    table.assign(ids, rows)
    rounded = rows.astype(dtype)
    assert_identical(table.pull(ids, dtype=dtype), rounded)
    assert_identical(table.pull(ids, np.empty_like(rounded)), rounded)
    assert_identical(table.pull(ids, np.empty_like(rows), dtype), rounded.astype(np.float32))
    table.push(-1 - ids, rounded)
    np.testing.assert_array_equal(table.pull(-1 - ids), rounded.astype(np.float32))


def test_repeated_narrow_gradients_are_rounded_once_after_summing(table):
    table.push([0, 0, 0], np.float16([[60000, 2048], [60000, 1], [-60000, 1]]))
    assert table.pull(0).tolist() == [60000, 2050]


def test_many_tables_at_once(client, table):
    wide = client.table("wide", 3, init=ps.Constant(5), optimizer=ps.SGD(lr=0.5))
    client.push_many({table: ([1, 1], [[1, 2], [3, 4]]), wide: (7, [2, 4, 6])})
    client.push_many_async({wide: ([8], [[2, 2, 2]])}).result()
    wanted = {wide: [[7, 8, 9]], table: [1]}
    for pull in (client.pull_many, lambda *args, **kwargs: client.pull_many_async(*args, **kwargs).result()):
        pulled = pull(wanted, dtype="float16", create=False)
        assert list(pulled) == [wide, table]
        assert_identical(pulled[wide], np.float16([[[4, 3, 2], [4, 4, 4], [5, 5, 5]]]))
        assert_identical(pulled[table], np.float16([[5, 5]]))
        out = {table: np.zeros((1, 2)), wide: np.zeros((1, 3, 3))}
        assert pull(wanted, out, create=False) is out
        assert out[wide].tolist() == pulled[wide].tolist()
        assert pull({}) == {}
    assert len(wide) == 2
    client.pull_many(wanted)
    assert len(wide) == 3


@pytest.mark.parametrize(
    "rule",
    [ps.Sum(), ps.SGD(0.1), ps.Adam(0.1, (0.5, 0.6)), ps.Adagrad(0.1, 0.2), ps.RowwiseAdagrad(0.3), None],
    ids=lambda rule: type(rule).__name__,
)
def test_an_opener_sees_the_creators_table(client, rule):
    made = client.table("t", 4, init=ps.Constant(1), optimizer=rule)
    again = client.table("t", 4, init=ps.Constant(1), optimizer=rule)
    assert (made.created, again.created) == (True, False)
    for opened in (again, client.table("t")):
        assert (opened.name, opened.dim, opened.optimizer, opened.client) == ("t", 4, rule, client)
        assert opened.pull(0).tolist() == [1] * 4
    (listed,) = client.objects()
    assert (listed.name, listed.kind, listed.state, listed.rows) == ("t", "table", "ready", 1)


def test_handles_are_equal_within_a_generation(client):
    first = client.table("t", 1, init=ps.Zeros())
    pickled = pickle.dumps(first)
    assert first and len(first) == 0
    assert {first: "found"}[client.table("t")] == "found"
    assert pickle.loads(pickled) == first != client.table("other", 1, init=ps.Zeros())
    client.drop("t")
    assert client.table("t", 1, init=ps.Zeros()) != first
    for old in (first, pickle.loads(pickled)):
        with pytest.raises(ps.NotFound, match="'t'"):
            old.pull(0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_handle_works_when_pickled_and_in_a_forked_child(table):
    copy = pickle.loads(pickle.dumps(table))
    with copy.client:
        copy.push(0, [1, 0])
    child = multiprocessing.get_context("fork").Process(target=table.push, args=(0, [0, 2]))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert table.pull(0).tolist() == [1, 2]


def new(client, **changes):
    return client.table("bad", **({"dim": 2, "init": ps.Zeros()} | changes))


ONES = np.ones((2, 2), np.float32)
MISUSES = [
    (lambda c, t: t.pull(np.array([20.0])), "integer.*float64"),
    (lambda c, t: t.pull([20, 21.5]), "ids: they must be integers"),
    (lambda c, t: t.pull([20, 2**64]), "ids: an int does not fit"),
    (lambda c, t: t.pull([True, False]), "integer.*bool"),
    (lambda c, t: t.pull([[20], [21, 22]]), "ids: this list is neither"),
    (lambda c, t: t.pull("20"), "ids: this str"),
    (lambda c, t: t.pull([20], out=ONES.copy()), r"\(2, 2\)"),
    (lambda c, t: t.pull([20], out=np.zeros((1, 2), np.int32)), "int32"),
    (lambda c, t: t.pull([20], out=np.broadcast_to(0.0, (1, 2))), "read-only"),
    (lambda c, t: t.pull([20], dtype=np.int32), "int32"),
    (lambda c, t: t.push(np.array([1.0, 2.0]), ONES), "integer.*float64"),
    (lambda c, t: t.push([1, 2, 3], ONES), r"\(3, 2\)"),
    (lambda c, t: t.push([1, 2], np.ones((2, 3))), r"\(2, 3\)"),
    (lambda c, t: t.push([1, 2], ONES.astype(np.int64)), "int64"),
    (lambda c, t: t.push(range(12), [[1, 1]] * 11 + [[1, np.nan]]), "finite"),
    (lambda c, t: t.push_async([1, 2], [[1, 1], [1e39, 1]]), "finite"),
    (lambda c, t: t.push([1, 2, 2], np.float32([[1, 1], [3e38, 1], [3e38, 1]])), "finite"),
    (lambda c, t: t.push([2, 2], np.float16([[60000, 1], [60000, 1]])), "finite.*float16"),
    (lambda c, t: t.assign([1, 2, 3], ONES), r"\(3, 2\)"),
    (lambda c, t: t.remove([1.0]), "integers"),
    (lambda c, t: t.configure(max_rows=1, rate=1), "rate"),
    (lambda c, t: t.configure(admit_after=None), "admit_after must be a number"),
    (lambda c, t: t.configure(max_rows=-1), "max_rows"),
    (lambda c, t: c.pull_many([t]), "takes {table: ids}, not a list"),
    (lambda c, t: c.pull_many({"t": [20]}), "as keys, not 't'"),
    (lambda c, t: c.pull_many({t: [20.5]}), "ids for 't'"),
    (lambda c, t: c.pull_many({t: [20]}, out={}), "out lacks an array for the table 't'"),
    (lambda c, t: c.push_many({t: ONES}), "no such pair"),
    (lambda c, t: new(c, dim=0), "dim"),
    (lambda c, t: new(c, dim=2.5), "dim must be an int"),
    (lambda c, t: new(c, init=ONES), "init must be"),
    (lambda c, t: new(c, init=ps.Normal(-1)), "std"),
    (lambda c, t: new(c, init=ps.Normal(1, seed=-1)), "seed"),
    (lambda c, t: new(c, init=ps.Uniform(1, 0)), "low"),
    (lambda c, t: new(c, optimizer=ps.RMSprop()), "RMSprop"),
    (lambda c, t: new(c, optimizer=ps.SGD(momentum=0.9)), "momentum"),
    (lambda c, t: new(c, optimizer=ps.SGD(no_decay=["w"])), "no_decay"),
    (lambda c, t: new(c, admit_after=0), "admit_after"),
    (lambda c, t: new(c, ttl=-1), "ttl"),
    (lambda c, t: new(c, max_rows=0), "max_rows"),
    (lambda c, t: c.parameters("bad", [1.0], optimizer=ps.RowwiseAdagrad()), "RowwiseAdagrad"),
]


@pytest.mark.parametrize(("misuse", "message"), MISUSES)
def test_bad_input_is_explained_and_changes_nothing(client, table, misuse, message):
    before = stored(table)
    with pytest.raises(ps.InvalidArgument, match=message):
        misuse(client, table)
    assert stored(table) == before
    assert [each.name for each in client.objects()] == ["t"]


def test_one_bad_part_stops_a_push_to_many(client, table):
    other = client.table("other", 2, init=ps.Zeros(), optimizer=ps.Sum())
    with pytest.raises(ps.InvalidArgument, match="'t'.*finite"):
        client.push_many({other: ([1, 2], ONES), table: ([1, 2], ONES * np.inf)})
    assert len(other) == 0


def test_opening_what_is_not_there_or_differs(client, table):
    with pytest.raises(ps.NotFound, match="missing"):
        client.table("missing")
    with pytest.raises(ps.Conflict, match="2.*3"):
        client.table("t", 3, init=ps.Zeros())
    with pytest.raises(ps.Conflict, match="Sum.*Adam"):
        client.table("t", optimizer=ps.Adam())
    with pytest.raises(ps.Conflict, match="table"):
        client.parameters("t")
    with pytest.raises(ps.InvalidArgument, match="no optimizer"):
        new(client).push(0, [1, 1])
