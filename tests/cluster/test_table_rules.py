"""FTRL, weight decay and narrow rows, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from support.stored import restart
from support.tables import stored

import tensorhold as ps

ROWS, DIM = 12, 19
NARROW = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}


def ftrl(rule, weights, grads, state, step):
    """As the manual of TensorFlow gives it for ApplyFtrl."""
    before = state.get("accumulator", rule.initial_accumulator_value)
    after = before + grads**2
    linear = (
        state.get("linear", 0) / rule.lr
        + grads
        - (after**-rule.lr_power - before**-rule.lr_power) / rule.lr * weights
    )
    quadratic = 1 / (after**rule.lr_power * rule.lr) + 2 * rule.l2
    state.update(accumulator=after, linear=linear * rule.lr)
    return np.where(abs(linear) > rule.l1, (np.sign(linear) * rule.l1 - linear) / quadratic, 0)


def sgd(rule, weights, grads, state, step):
    return weights - rule.lr * (grads + rule.weight_decay * weights)


def adagrad(rule, weights, grads, state, step):
    grads = grads + rule.weight_decay * weights
    squares = np.mean(grads**2, keepdims=True) if isinstance(rule, ps.RowwiseAdagrad) else grads**2
    state["sum"] = state.get("sum", 0) + squares
    return weights - rule.lr * grads / (np.sqrt(state["sum"]) + rule.eps)


def adam(rule, weights, grads, state, step):
    if rule.decoupled_weight_decay:
        weights = weights * (1 - rule.lr * rule.weight_decay)
    else:
        grads = grads + rule.weight_decay * weights
    one, two = rule.betas
    state["exp_avg"] = one * state.get("exp_avg", 0) + (1 - one) * grads
    state["exp_avg_sq"] = two * state.get("exp_avg_sq", 0) + (1 - two) * grads**2
    rate = rule.lr * np.sqrt(1 - two**step) / (1 - one**step)
    return weights - rate * state["exp_avg"] / (np.sqrt(state["exp_avg_sq"]) + rule.eps)


RULES = [
    (ftrl, ps.FTRL(0.5)),
    (ftrl, ps.FTRL(0.5, l1=1.5, l2=0.3, initial_accumulator_value=0)),
    (ftrl, ps.FTRL(0.1, l1=0.2, lr_power=-0.3, initial_accumulator_value=0)),
    (ftrl, ps.FTRL(0.1, lr_power=-1.7)),
    (ftrl, ps.FTRL(0.1, l2=1, lr_power=0)),
    (sgd, ps.SGD(0.1, weight_decay=0.3)),
    (adagrad, ps.Adagrad(0.1, weight_decay=0.3)),
    (adagrad, ps.RowwiseAdagrad(0.1, weight_decay=0.3)),
    (adam, ps.Adam(0.1, weight_decay=0.3)),
    (adam, ps.AdamW(0.1, weight_decay=0.3)),
]


@pytest.mark.parametrize(("reference", "rule"), RULES, ids=[str(rule) for _, rule in RULES])
def test_a_rule_and_its_state_match_numpy_and_spare_other_rows(client, reference, rule):
    table = client.table("t", DIM, init=ps.Normal(std=1), optimizer=rule)
    weights = table.pull(range(ROWS + 1)).astype(np.float64)
    states, random = [{} for _ in range(ROWS)], np.random.default_rng(0)
    for step in range(1, 31):
        ids = random.choice(ROWS, 5, replace=False)
        grads = random.normal(size=(5, DIM)).astype(np.float32)
        table.push(ids, grads)
        for key, grad in zip(ids, grads.astype(np.float64), strict=True):
            weights[key] = reference(rule, weights[key], grad, states[key], step)
    rows = table.pull(range(ROWS + 1))
    np.testing.assert_allclose(rows, weights, rtol=1e-4, atol=1e-5)
    assert np.array_equal(rows == 0, weights == 0)
    for batch in table.scan(state=True):
        for place in np.flatnonzero(batch.ids < ROWS):
            expected = states[batch.ids[place]]
            assert batch.state.keys() == expected.keys()
            for name, moment in expected.items():
                np.testing.assert_allclose(batch.state[name][place], moment, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("lr", [0, 0.05, 5])
def test_a_new_learning_rate_leaves_ftrl_where_it_has_converged(client, lr):
    table = client.table("t", 1, init=ps.Zeros(), optimizer=ps.FTRL(0.5))
    for step in range(101):
        table.push([0], table.pull([0]) - 1, settings={"lr": lr} if step == 100 else None)
    assert table.pull(0) == pytest.approx(1, abs=1e-4)


def test_ftrl_refuses_what_its_rule_cannot_take(client):
    for settings in ({"lr": -1}, {"lr_power": 0.5}, {"l1": -1}, {"initial_accumulator_value": -1}):
        with pytest.raises(ps.InvalidArgument, match=next(iter(settings))):
            ps.FTRL(**settings)
    with pytest.raises(ps.InvalidArgument, match="for tables"):
        client.parameters("p", np.zeros(1), optimizer=ps.FTRL())


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("dim", [1, 7])
def test_narrow_rows_read_as_their_rounded_values_stored_or_not(client, dtype, dim):
    options = {"init": ps.Normal(std=1), "salt": 1, "optimizer": ps.Adam()}
    wide, table = client.table("wide", dim, **options), client.table("t", dim, dtype=dtype, **options)
    ids = np.arange(500)
    rounded = wide.pull(ids).astype(NARROW[dtype]).astype(np.float32)
    untouched = table.stamp()
    for rows in (table.initial_rows(ids), table.pull(ids, create=False), table.pull(ids)):
        assert (rows.dtype, rows.tolist()) == (np.float32, rounded.tolist())
    assert table.stamp() == untouched != wide.stamp()
    for other in (np.float64, np.float16, ml_dtypes.bfloat16):
        assert np.array_equal(table.pull(ids, dtype=other), rounded.astype(other))
    assert np.array_equal(table.pull(ids, out=np.empty((500, 2 * dim), np.float32)[:, ::2]), rounded)

    values = np.random.default_rng(0).normal(size=(500, dim)).astype(np.float32)
    table.assign(ids, values)
    assert np.array_equal(table.pull(ids), values.astype(NARROW[dtype]).astype(np.float32))
    table.load(wide.dump())
    assert np.array_equal(table.pull(ids), rounded)


@pytest.mark.parametrize(
    ("dtype", "start", "step", "spacing"),
    [
        ("bfloat16", 1, 2**-13, 2**-7),
        ("bfloat16", -3, 2**-12, 2**-6),
        ("float16", 1, 2**-16, 2**-10),
        ("float16", 0, -(2**-30), 2**-24),
    ],
)
def test_steps_of_a_64th_of_the_spacing_add_up_as_a_binomial(client, dtype, start, step, spacing):
    table = client.table("t", 64, init=ps.Constant(start), optimizer=ps.Sum(), dtype=dtype)
    ids, steps = np.arange(64), 640
    for _ in range(steps):
        table.push(ids, np.full((64, 64), step, np.float32))
    rows = table.pull(ids)
    moves = abs(rows.astype(np.float64) - start) / spacing
    variance = steps / 64 * (1 - 1 / 64)
    assert abs(moves.mean() - steps / 64) < 4 * np.sqrt(variance / moves.size)
    assert moves.var() == pytest.approx(variance, rel=0.1)
    for axis in (0, 1):  # rows and columns round independently
        assert moves.mean(axis).var() < 2 * variance / 64
    table.push(ids, np.zeros((64, 64)))
    assert np.array_equal(table.pull(ids), rows)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("rule", [ps.RowwiseAdagrad(0.1), ps.Adam(0.1), ps.FTRL(0.5, lr_power=-0.4)], ids=str)
def test_a_narrow_step_lands_beside_the_float32_one(client, dtype, rule):
    wide = client.table("wide", DIM, init=ps.Zeros(), optimizer=rule)
    table = client.table("t", DIM, init=ps.Zeros(), optimizer=rule, dtype=dtype)
    ids, random = np.arange(ROWS), np.random.default_rng(0)
    for _ in range(5):
        grads = random.normal(size=(ROWS, DIM))
        wide.assign(ids, table.pull(ids))
        client.push_many({wide: (ids, grads), table: (ids, grads)})
        np.testing.assert_allclose(
            table.pull(ids), wide.pull(ids), rtol=float(ml_dtypes.finfo(NARROW[dtype]).eps), atol=2**-24
        )


def test_rounding_is_the_same_after_a_replay_and_on_any_number_of_owners(client, connect, tmp_path):
    def train(client):
        table = client.table("t", 8, init=ps.Normal(std=1), optimizer=ps.Adagrad(0.01), dtype="bfloat16")
        for grads in np.random.default_rng(0).normal(size=(20, 50, 8)):
            table.push(range(50), grads)
        return table

    with ps.local_cluster(data_dir=tmp_path) as other:
        table = train(connect(other.address))
        for how in ("kill", "stop"):
            restart(other, how)
        assert stored(table) == stored(train(client))
        assert connect(other.address).table("t").dtype == "bfloat16"


def test_what_float16_cannot_hold_is_refused(client):
    table = client.table("t", 1, init=ps.Zeros(), dtype="float16")
    wide = client.table("wide", 1, init=ps.Zeros())
    wide.assign([1], [[1e5]])
    for bad in (
        lambda: table.assign([1], [[1e5]]),
        lambda: table.load(wide.dump()),
        lambda: client.table("u", 1, init=ps.Constant(1e5), dtype="float16"),
        lambda: client.table("u", 1, init=ps.Zeros(), dtype="float64"),
    ):
        with pytest.raises(ps.InvalidArgument, match="float16"):
            bad()
    assert len(table) == 0
    with pytest.raises(ps.Conflict, match="dtype"):
        client.table("t", dtype="float32")
