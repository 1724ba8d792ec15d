"""Pushes that are larger than a chunk, and so are checked while they are sent."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.counts import PATIENCE
from support.peer import paused
from support.programs import metric
from support.waiting import wait_until

import tensorhold as ps

pytestmark = pytest.mark.usefixtures("either_path")

FLOATS = 5_000_003  # each of two owners gets more than a window


def ones(dtype=np.float32):
    return {"w": np.ones(FLOATS, dtype), "b": np.ones(7, dtype)}


@pytest.fixture
def model(client):
    created = client.parameters("model", ones(), optimizer=ps.Sum())
    assert len(client.objects()[0].owners) == 2
    return created


def assert_all(model, value):
    for weights in model.pull().values():
        assert (weights == value).all()


def test_a_bad_number_anywhere_stops_the_push_on_every_owner(cluster, client, model):
    def lent():
        arrays = {key: client.empty(array.shape) for key, array in ones().items()}
        for array in arrays.values():
            array[:] = 1
        return arrays

    strided = ones() | {"w": np.ones(2 * FLOATS, np.float32)[::2]}
    kinds = [(ones(), np.nan), (lent(), np.inf), (strided, -np.inf)]
    kinds += [(ones(ml_dtypes.bfloat16), np.nan), (ones(np.float64), 1e300)]
    places = [("w", 0), ("w", FLOATS // 2 - 100), ("w", FLOATS // 2 + 100), ("w", -1), ("b", -1)]
    for gradients, bad in kinds:
        for key, index in places:
            gradients[key][index] = bad
            with pytest.raises(ps.InvalidArgument, match=f"'{key}' is not finite") as streamed:
                model.push(gradients)
            with pytest.raises(ps.InvalidArgument) as at_once:
                model.push_async(gradients)
            assert str(streamed.value) == str(at_once.value)
            assert streamed.value.outcome == "not_run"
            gradients[key][index] = 1
        model.push(gradients)
    assert_all(model, 1 + len(kinds))
    assert model.version == len(kinds)

    sample = 'tensorhold_pushes_rejected_total{reason="not_finite"}'
    expected = 2 * len(kinds) * len(places)
    wait_until(lambda: sum(metric(o.metrics_url, sample) or 0 for o in cluster.owners) == expected, PATIENCE)


def test_a_bad_number_stops_an_owner_that_gets_no_share(client):
    model = client.parameters("model", {"a": ones()["w"], "b": ones()["w"]}, optimizer=ps.Sum())
    for key in "ab":
        gradient = np.ones(FLOATS, np.float32)
        gradient[-1] = np.nan
        with pytest.raises(ps.InvalidArgument, match="not finite"):
            model.push({key: gradient})
    model.push({"a": ones()["w"]})
    assert_array_equal(model.pull()["a"], 2)
    assert model.version == 1


def test_a_push_that_one_owner_stalls_runs_nowhere_and_is_still_checked(cluster, model):
    model.push(ones())
    spoiled = ones()
    spoiled["w"][FLOATS // 2 - 100] = np.nan  # in the first owner's share, beyond its window
    with paused(cluster.owners[0].pid):
        with pytest.raises(ps.InvalidArgument, match="not finite"):
            model.push(spoiled, timeout=1)
        with pytest.raises(ps.Error) as raised:
            model.push(ones(), timeout=2)
    assert raised.value.outcomes == {"ps-0": "not_run", "ps-1": "not_run"}
    assert set(np.unique(model.pull()["w"])) == {2}


def test_threads_that_share_a_client_push_and_pull_at_once(model):
    def work(seed):
        gradients = ones()
        for turn in range(4):
            gradients["w"][-1 - seed] = np.nan if turn == seed else 1
            try:
                model.push(gradients)
            except ps.InvalidArgument:
                assert turn == seed
            assert len(np.unique(model.pull()["w"][::1000])) <= 2  # one version from each owner

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert_all(model, 1 + 4 * 3)


def test_a_push_that_is_not_finite_does_not_wait_for_an_owner_that_is_down(stack, connect):
    cluster = stack.enter_context(ps.local_cluster(owners=2))
    gradient = np.zeros(4 << 20, np.float32)
    model = connect(cluster.address).parameters("model", gradient, optimizer=ps.Sum())
    cluster.owners[1].kill()
    gradient[0] = np.nan
    with pytest.raises(ps.InvalidArgument, match="NaN"):
        model.push(gradient, timeout=3600)
