"""Tunables that travel with a push, and those that a caller gives when it opens an object."""

import numpy as np
import pytest

import tensorhold as ps

SPANNING = 1 << 17
ONE = np.ones(1, np.float32)


def test_a_pushs_settings_are_for_that_step_alone(client):
    ones = np.ones(SPANNING, np.float32)
    weights = client.parameters("w", 0 * ones, optimizer=ps.SGD(lr=1))
    weights.push(ones, settings={"lr": 0.5})
    weights.push_async(ones, settings={"lr": 0.25}).result()
    assert (weights.push_pull(ones, settings={"lr": 2}) == -2.75).all()
    assert (weights.push_pull_async(ones).result() == -3.75).all()
    assert client.parameters("w").optimizer == ps.SGD(lr=1)


def test_groups_of_keys_match_torchs_param_groups(client):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    init = {key: rng.standard_normal(SPANNING // 2, np.float32) for key in "abc"}
    weights = client.parameters("w", init, optimizer=ps.Adam(lr=0.1, decoupled_weight_decay=True, fused=True))
    local = {key: torch.tensor(value) for key, value in init.items()}
    optimizer = torch.optim.Adam(
        [{"params": [each]} for each in local.values()], lr=0.1, decoupled_weight_decay=True
    )
    for step in range(1, 6):
        groups = [(["a"], {"lr": 0.3 / step, "weight_decay": 0.1}), (["b"], {"betas": (0.5, 0.9)})]
        grads = {key: rng.standard_normal(SPANNING // 2, np.float32) for key in init}
        weights.push(grads, settings=groups)
        for group, (_, tunables) in zip(optimizer.param_groups, groups, strict=False):
            group.update(tunables)
        for key, tensor in local.items():
            tensor.grad = torch.tensor(grads[key])
        optimizer.step()
    for key, value in weights.pull().items():
        np.testing.assert_allclose(value, local[key], atol=1e-5, err_msg=key)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"lr": -1}, "lr"),
        ({"rate": 1}, "rate"),
        ({"maximize": True}, "maximize"),
        ([(["c"], {"lr": 1})], "'c'"),
        ([(["a"], {"lr": 1}), (["a"], {"lr": 2})], "'a'"),
        (0.1, "settings"),
    ],
)
def test_bad_settings_refuse_the_push(client, settings, named):
    weights = client.parameters("w", {"a": ONE, "b": ONE}, optimizer=ps.SGD(lr=1))
    with pytest.raises(ps.InvalidArgument, match=named):
        weights.push({"a": ONE}, settings=settings)
    assert (weights.pull()["a"], weights.version) == (1, 0)


def test_a_round_takes_the_settings_of_its_first_push_also_across_a_restart(tmp_path):
    with (
        ps.local_cluster(data_dir=tmp_path) as cluster,
        ps.connect(cluster.address) as one,
        ps.connect(cluster.address) as other,
    ):
        first = one.parameters("w", 0 * ONE, optimizer=ps.SGD(lr=1), consistency=ps.Sync(2))
        second = other.parameters("w")
        first.push(ONE, settings={"lr": 0.25})
        cluster.owners[0].stop()
        cluster.owners[0].start()
        assert second.push_pull(ONE, settings={"lr": 8}) == -0.25
        first.pull()
        first.push(ONE)
        assert second.push_pull(ONE, settings={"lr": 8}) == -1.25


def test_a_tables_push_takes_settings(client):
    a, b = (client.table(name, 1, init=ps.Zeros(), optimizer=ps.SGD(lr=1)) for name in "ab")
    ids, grads = np.arange(100), np.ones((100, 1))
    a.push(ids, grads, settings={"lr": 0.5})
    a.push_async(ids, grads, settings={"lr": 0.25}).result()
    client.push_many({a: (ids, grads), b: (ids, grads)}, settings={b: {"lr": 4}})
    with pytest.raises(ps.InvalidArgument, match="momentum"):
        a.push(ids, grads, settings={"momentum": 0.9})
    assert (a.pull(ids) == -1.75).all()
    assert (b.pull(ids) == -4).all()


def test_the_first_and_the_current_settings_open_a_set_also_after_a_restart(tmp_path):
    with ps.local_cluster(data_dir=tmp_path) as cluster, ps.connect(cluster.address) as client:
        weights = client.parameters("w", ONE, optimizer=ps.SGD(lr=1))
        weights.configure(lr=0.5)
        weights.configure(lr=0.25)
        cluster.owners[0].stop()
        cluster.owners[0].start()
        for lr in (1, 0.25):
            assert client.parameters("w", ONE, optimizer=ps.SGD(lr=lr)).optimizer.lr == 0.25
        with pytest.raises(ps.Conflict, match="lr is 0.25, not 0.5.*configure"):
            client.parameters("w", ONE, optimizer=ps.SGD(lr=0.5))


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ({"optimizer": ps.AdamW(maximize=True, no_decay=["b"])}, "maximize"),
        ({"optimizer": ps.AdamW(betas=(0.9, 0.95), no_decay=["b"])}, "beta2"),
        ({"optimizer": ps.AdamW(no_decay=["a", "b"])}, "'a' is not in no_decay"),
        ({"optimizer": ps.AdamW()}, "'b' is in no_decay"),
        ({"consistency": ps.Sync(2, grace=5)}, "grace"),
        ({"consistency": ps.Sync(2, min_workers=1)}, "min_workers"),
        ({"init": None, "frozen": ["a"]}, "'a' is not frozen"),
    ],
)
def test_an_edited_call_does_not_open_a_set(client, edit, named):
    call = {"init": {"a": ONE, "b": ONE}, "optimizer": ps.AdamW(no_decay=["b"]), "consistency": ps.Sync(2)}
    client.parameters("w", **call)
    assert not client.parameters("w", **call).created
    with pytest.raises(ps.Conflict, match=named):
        client.parameters("w", **call | edit)


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("optimizer", ps.Adagrad(lr=1), "lr"),
        ("init", ps.Normal(1, seed=1), "seed=1"),
        ("admit_after", 1, "admit_after"),
        ("ttl", 7, "ttl"),
        ("max_rows", 10, "max_rows"),
        ("salt", 3, "salt"),
    ],
)
def test_an_edited_call_does_not_open_a_table(client, setting, value, named):
    call = {"init": ps.Normal(1), "optimizer": ps.Adagrad(), "admit_after": 2, "ttl": 0.1 + 3600}
    client.table("t", 2, **call).configure(lr=0.5, admit_after=3, ttl=None)
    assert client.table("t", 2, **call).admit_after == 3
    assert client.table("t", 2, admit_after=3).ttl is None
    with pytest.raises(ps.Conflict, match=named):
        client.table("t", 2, **call | {setting: value})
