"""The rows of a table on one host, which owners read and fill in the client's memory."""

import numpy as np
import pytest
from support.peer import paused
from support.programs import metric

import tensorhold as ps

DIM = 64


def regions_of(owner):
    return metric(owner.metrics_url, "tensorhold_shared_regions")


def rows_for(ids, factor):
    return np.repeat(factor * ids[:, None], DIM, axis=1).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_pipelined_calls_on_several_tables_give_what_numpy_does(cluster, connect, dtype):
    client = connect(cluster.address)
    rng = np.random.default_rng(0)
    tables = [client.table(name, DIM, init=ps.Constant(0), optimizer=ps.Sum()) for name in "ab"]
    expected = np.zeros((2, 5000, DIM), np.float32)
    pulls = []
    for step in range(40):  # more calls than the client has shared arrays
        ids = rng.integers(0, 5000, (2, rng.integers(1, 6000)))
        gradients = rng.integers(-3, 4, (*ids.shape, DIM)).astype(dtype)
        client.push_many_async(dict(zip(tables, zip(ids, gradients, strict=True), strict=True)))
        for index in range(2):
            np.add.at(expected[index], ids[index], gradients[index])
        pulls.append((tables[step % 2].pull_async(ids[0], dtype=dtype), expected[step % 2][ids[0]]))
        if step < 3:
            client.flush()
    for pull, rows in pulls:
        np.testing.assert_array_equal(pull.result(), rows)
    assert all(1 < regions_of(owner) <= 9 for owner in cluster.owners)


def test_an_owner_that_is_late_spoils_no_later_call(stack, connect):
    """It still reads and fills the arrays of calls that were given up."""
    (late,) = stack.enter_context(ps.local_cluster()).owners
    ids = np.arange(2000)
    table = connect(late.address).table("table", DIM, init=ps.Constant(0), optimizer=ps.Sum())
    for _ in range(3):
        table.assign(ids, rows_for(ids, 1))
        table.pull(ids)
    with paused(late.pid):
        with pytest.raises((ps.Timeout, ps.Unavailable)):
            table.push(ids, rows_for(ids, 10), timeout=0.2)
        second = table.push_async(ids, rows_for(ids, 100))
    second.result()
    factor = table.pull(ids)[1, 0]
    assert factor in (101, 111)
    np.testing.assert_array_equal(table.pull(ids), rows_for(ids, factor))


def test_a_push_that_runs_out_of_time_between_its_owners_tells_the_truth(stack, connect):
    client = connect(stack.enter_context(ps.local_cluster(owners=3)).address)
    table = client.table("table", DIM, init=ps.Zeros(), optimizer=ps.Sum())
    ids, ones = np.arange(1500), np.ones((1500, DIM), np.float32)
    for timeout in np.linspace(0, 0.0008, 600):
        before = table.pull(ids)
        try:
            table.push(ids, ones, timeout=timeout)
        except (ps.Timeout, ps.Unavailable) as error:
            if error.outcome == "not_run":
                np.testing.assert_array_equal(table.pull(ids), before)
