"""Tables on real owners: first values, the spread of ids, limits, scans and concurrent pushes."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import metric
from support.tables import stored
from support.waiting import wait_until

import tensorhold as ps

pytestmark = pytest.mark.usefixtures("either_path")

EXTREMES = [0, -1, 1, -(2**63), 2**63 - 1, 2**32, -(2**32)]


@pytest.fixture(scope="module")
def cluster():
    with ps.local_cluster(owners=3) as started:
        yield started


@pytest.fixture
def client(cluster, connect):
    connected = connect(cluster.address)
    yield connected
    for each in connected.objects():
        connected.drop(each.name)


def test_no_id_is_reserved(client):
    table = client.table("t", 1, init=ps.Constant(0.5), optimizer=ps.Sum())
    assert table.pull(EXTREMES).tolist() == [[0.5]] * 7
    table.push(EXTREMES, np.arange(7.0)[:, None])
    assert stored(table) == {each: [place + 0.5] for place, each in enumerate(EXTREMES)}
    assert [table.remove(each) for each in EXTREMES] == [1] * 7
    assert (len(table), table.remove(EXTREMES)) == (0, 0)


@pytest.mark.parametrize("init", [lambda seed: ps.Normal(2, seed), lambda seed: ps.Uniform(-1, 3, seed)])
def test_first_values_depend_on_name_seed_and_id_alone(client, stack, connect, init):
    ids = np.array([*EXTREMES, *range(2, 200)])
    first = client.table("t", 5, init=init(7)).pull(ids)
    assert len(np.unique(first, axis=0)) == len(ids)
    assert (client.table("other", 5, init=init(7)).pull(ids) != first).all()

    alone = connect(stack.enter_context(ps.local_cluster(owners=1)).address)
    table = alone.table("t", 5, init=init(7), optimizer=ps.Adam())
    np.testing.assert_array_equal(table.pull(ids[::-1], create=False), first[::-1])
    np.testing.assert_array_equal(table.pull(ids), first)
    alone.drop("t")
    assert (alone.table("t", 5, init=init(8)).pull(ids) != first).all()


def test_first_values_follow_their_distributions(client):
    ids, shares = np.arange(20_000), np.linspace(0.05, 0.95, 19)
    draws = np.random.default_rng(0)
    normal = client.table("normal", 9, init=ps.Normal(0.5)).pull(ids)
    expected = np.quantile(draws.normal(0, 0.5, 10**6), shares)
    np.testing.assert_allclose(np.quantile(normal, shares), expected, atol=0.015)
    np.testing.assert_allclose(np.corrcoef(normal.T), np.eye(9), atol=0.04)
    uniform = client.table("uniform", 9, init=ps.Uniform(-1, 3)).pull(ids)
    np.testing.assert_allclose(np.quantile(uniform, shares), 4 * shares - 1, atol=0.025)
    assert uniform.min() >= -1 and uniform.max() < 3


@pytest.mark.parametrize("stride", [1, 3, 4096, 2**32, 2**48])
def test_regular_ids_spread_evenly(cluster, client, stride):
    client.table("t", 1, init=ps.Zeros()).pull(np.arange(30_000) * stride)
    rows = [metric(owner.metrics_url, 'tensorhold_table_rows{object="t"}') for owner in cluster.owners]
    assert sum(rows) == 30_000
    assert rows == pytest.approx([10_000] * 3, rel=0.04)  # five standard deviations


def test_max_rows_is_for_the_whole_table(client):
    table = client.table("t", 1, init=ps.Zeros(), max_rows=300)
    for batch in np.arange(3000).reshape(100, 30):
        table.pull([-1, *batch])
    kept = set(stored(table))
    assert len(kept) == 300
    assert {-1, *range(2950, 3000)} <= kept <= {-1, *range(2500, 3000)}

    table.configure(max_rows=30)
    wait_until(lambda: len(table) == 30, PATIENCE)
    table.configure(max_rows=None)
    table.pull(np.arange(3000))
    assert len(table) >= 3000


def test_rows_expire_though_they_are_read(client):
    table = client.table("t", 1, init=ps.Constant(1), optimizer=ps.Sum(), ttl=0.3)
    start = time.monotonic()
    table.push(range(50), np.ones((50, 1)))
    wait_until(lambda: np.all(table.pull(range(50), create=False) == 1), PATIENCE)
    assert time.monotonic() - start >= 0.3
    wait_until(lambda: len(table) == 0, PATIENCE)


def test_training_keeps_rows_from_expiring(client):
    ttl = 2
    table = client.table("t", 1, init=ps.Zeros(), optimizer=ps.Sum(), ttl=ttl)
    table.assign(range(4), np.ones((4, 1)))

    def only_the_unused_row_is_gone():
        table.pull(0)
        table.push(1, [0])
        table.assign(2, [1])
        return len(table) == 3

    wait_until(only_the_unused_row_is_gone, PATIENCE)
    assert stored(table) == {0: [1], 1: [1], 2: [1]}


def test_a_ttl_can_be_set_and_lifted(client):
    table, clock = (client.table(name, 1, init=ps.Zeros()) for name in ("t", "clock"))
    table.pull(range(50))
    table.configure(ttl=0.1)
    wait_until(lambda: len(table) == 0, PATIENCE)
    table.configure(ttl=None)
    table.pull(range(50))
    clock.configure(ttl=0.2)
    clock.pull(range(50))
    wait_until(lambda: len(clock) == 0, PATIENCE)
    assert len(table) == 50


def test_a_scan_gives_each_lasting_row_once_while_the_table_changes(client):
    table = client.table("t", 256, init=ps.Zeros())
    lasting, leaving = np.arange(20_000), np.arange(20_000, 30_000)
    table.assign(leaving, np.zeros((len(leaving), 256), np.float16))
    table.assign(lasting, np.broadcast_to(lasting[:, None].astype(np.float32), (len(lasting), 256)))
    seen = []
    for turn, (ids, rows) in enumerate(table.scan()):
        seen.append(ids)
        assert (rows[:, -1] == np.where(np.isin(ids, lasting), ids, 0)).all()
        if turn < 5:
            table.remove(leaving[turn::5])
            table.pull([*range(-4000 * (turn + 1), -4000 * turn), *leaving[turn::10]], dtype="float16")
    assert len(seen) > 3
    ids = np.concatenate(seen)
    assert len(np.unique(ids)) == len(ids)
    assert np.isin(lasting, ids).all()


def test_concurrent_pushes_are_all_counted_and_rows_are_never_torn(cluster, client, connect):
    ids = np.arange(500)

    def work(seed):
        table = connect(cluster.address).table("t", 64, init=ps.Zeros(), optimizer=ps.Sum())
        order = np.random.default_rng(seed).permutation(ids)
        for _ in range(25):
            table.push_async(order, np.ones((500, 64), np.float32))
            rows = table.pull(order)
            assert (rows == rows[:, :1]).all()
        table.client.flush()
        return table.created

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) == 1
    assert (client.table("t").pull(ids) == 100).all()


def test_rowwise_adagrad_matches_numpy(client):
    lr, decay, first, eps = 0.3, 0.1, 0.2, 0.01
    rule = ps.RowwiseAdagrad(lr, lr_decay=decay, initial_accumulator_value=first, eps=eps)
    table = client.table("t", 19, init=ps.Normal(1), optimizer=rule)
    weights = table.pull(range(40), create=False).astype(np.float64)
    squares = np.full(40, first)
    draws = np.random.default_rng(0)
    for step in range(30):
        ids = draws.integers(40, size=draws.integers(1, 60))
        gradients = draws.standard_normal((len(ids), 19), np.float32)
        table.push(ids, gradients)
        summed = np.zeros_like(weights)
        np.add.at(summed, ids, gradients)
        squares += (summed**2).mean(axis=1)
        weights -= lr / (1 + step * decay) * summed / (np.sqrt(squares)[:, None] + eps)
    np.testing.assert_allclose(table.pull(range(40)), weights, atol=1e-5)


def test_assign_keeps_the_optimizers_state_and_remove_forgets_it(client):
    table = client.table("t", 1, init=ps.Zeros(), optimizer=ps.Adagrad(lr=1))
    table.push([1, 2], [[3], [3]])
    table.assign(1, [0])
    table.remove(2)
    table.push([1, 2], [[4], [4]])
    assert table.pull([1, 2]).ravel() == pytest.approx([-4 / 5, -4 / 4])


def test_a_push_goes_to_its_own_ids_whatever_was_pulled_last(client):
    table = client.table("last-pull", 1, init=ps.Zeros(), optimizer=ps.Sum())
    ids, gradients = np.array([1, 2, 1]), np.array([[1.0], [10.0], [100.0]])
    table.pull(ids)
    table.push(ids, gradients)
    ids[:] = [2, 1, 1]  # the same array and the same distinct ids, in another order
    table.push(ids, gradients)
    assert table.pull([1, 2]).tolist() == [[211], [11]]
