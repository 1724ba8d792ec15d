"""Numbers arrive as they were given, or are refused; those that overflow by themselves are reported."""

import numpy as np
import pytest
from support.programs import metric

import tensorhold as ps

SPANNING = 1 << 17


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("SGD", {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.1}),
        ("Adam", {"lr": 0.01, "amsgrad": True}),
        ("AdamW", {"lr": 0.01}),
        ("Adagrad", {"lr": 0.1, "initial_accumulator_value": 0.1}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
    ],
)
def test_float64_keys_step_as_in_torch_across_a_restart(tmp_path, kind, settings):
    torch = pytest.importorskip("torch")
    draws = np.random.default_rng(0).standard_normal((7, SPANNING // 2))
    local = torch.tensor(draws[0])
    optimizer = getattr(torch.optim, kind)([local], **settings)
    with ps.local_cluster(owners=2, data_dir=tmp_path) as cluster, ps.connect(cluster.address) as client:
        init = {"wide": draws[0], "narrow": np.zeros(3, np.float32)}
        weights = client.parameters("w", init, optimizer=getattr(ps, kind)(**settings))
        for step, gradient in enumerate(draws[1:]):
            if step == 3:
                cluster.owners[0].stop()
                cluster.owners[0].start()
            weights.push({"wide": gradient, "narrow": np.ones(3)})
            local.grad = torch.tensor(gradient)
            optimizer.step()
        pulled = weights.pull()
    np.testing.assert_allclose(pulled["wide"], local.numpy(), rtol=1e-12, atol=1e-12, strict=True)
    assert pulled["narrow"].dtype == np.float32


def test_a_round_sums_float64_in_float64(cluster, client):
    with ps.connect(cluster.address) as other:
        first = client.parameters("w", np.array([1e300]), optimizer=ps.Sum(), consistency=ps.Sync(2))
        first.assign(np.array([2.0**40]))
        first.push(np.array([2.0**30 + 1]))
        assert other.parameters("w").push_pull(np.array([1.0])) == 2**40 + 2**29 + 1


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_set_opens_with_an_init_of_any_float_dtype(client, dtype):
    client.parameters("w", np.ones(2, np.float32), optimizer=ps.Sum())
    assert client.parameters("w", np.zeros(2, dtype), optimizer=ps.Sum()).pull().dtype == np.float32


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e39])
def test_no_route_puts_nan_or_inf_into_trained_weights(client, bad):
    values = np.zeros(SPANNING)
    values[-1] = bad
    weights = client.parameters("w", {"k": np.ones(SPANNING, np.float32)}, optimizer=ps.Sum())
    with pytest.raises(ps.InvalidArgument, match="'k'"):
        weights.assign({"k": values})
    table = client.table("t", 1, init=ps.Zeros(), optimizer=ps.Sum())
    with pytest.raises(ps.InvalidArgument, match="'t'"):
        table.assign(np.arange(SPANNING), values[:, None])
    with np.errstate(over="ignore"), pytest.raises(ps.InvalidArgument, match="'k'"):
        client.parameters("other", {"k": values.astype(np.float32)}, optimizer=ps.Sum())

    assert (weights.pull()["k"] == 1).all()
    assert len(table) == 0
    assert client.parameters("other", np.zeros(1)).created


def test_what_is_not_trained_may_hold_inf_but_not_overflow_into_it(client):
    mask = np.array([0, -np.inf], np.float16)
    weights = client.parameters("w", {"mask": mask}, optimizer=ps.Sum(), frozen=["mask"])
    weights.assign({"mask": np.array([-np.inf, 1])})
    with pytest.raises(ps.InvalidArgument, match="'mask'.*float16"):
        weights.assign({"mask": np.array([-np.inf, 1e5], np.float32)})
    assert weights.pull()["mask"].tolist() == [-np.inf, 1]

    table = client.table("t", 1, init=ps.Zeros())
    table.assign([1], [[np.inf]])
    with pytest.raises(ps.InvalidArgument, match="float32"):
        table.assign([1], [[1e39]])


def test_weights_that_overflow_are_counted_until_they_are_replaced(tmp_path):
    huge = np.full((2, 1), 3e38, np.float32)
    with ps.local_cluster(data_dir=tmp_path) as cluster, ps.connect(cluster.address) as client:

        def overflowed():
            return metric(cluster.owners[0].metrics_url, "tensorhold_objects_overflowed")

        weights = client.parameters("w", {"a": huge, "b": huge}, optimizer=ps.Sum())
        table = client.table("t", 1, init=ps.Constant(3e38), optimizer=ps.Sum())
        assert overflowed() == 0
        weights.push({"a": huge})
        weights.push({"b": -huge})
        for _ in range(2):
            table.push([1, 2], huge)
        assert overflowed() == 2

        cluster.owners[0].stop()
        cluster.owners[0].start()
        table.assign([1], [[0]])
        assert overflowed() == 2
        table.remove([2])
        assert overflowed() == 1
        weights.assign({"a": huge})
        assert overflowed() == 0
