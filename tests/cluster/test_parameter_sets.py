"""Parameter sets that are cut over two owners."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from support.counts import PATIENCE
from support.programs import metric, reserved_address
from support.waiting import wait_until

import tensorhold as ps

pytestmark = pytest.mark.usefixtures("either_path")


def values(seed=0):
    """Small whole numbers, which every float dtype holds and adds exactly."""
    rng = np.random.default_rng(seed)
    shapes = {"w": (300, 301), "b": (7,)}
    return {key: rng.integers(-50, 50, shape).astype(np.float32) for key, shape in shapes.items()}


def plus(*terms):
    return {key: sum(term[key] for term in terms) for key in terms[0]}


@pytest.fixture
def model(client):
    created = client.parameters("model", values(), optimizer=ps.Sum())
    assert sorted(client.objects()[0].owners) == ["ps-0", "ps-1"]
    return created


def test_the_first_init_wins_and_the_name_alone_opens(cluster, connect, model):
    other = connect(cluster.address)
    handles = [other.parameters("model", values(1), optimizer=ps.Sum()), other.parameters("model")]
    assert [handle.created for handle in [model, *handles]] == [True, False, False]
    for handle in handles:
        assert_equal(handle.pull(), values())


def test_a_small_set_stays_whole(client):
    client.parameters("small", np.zeros(1000, np.float32))
    assert [len(info.owners) for info in client.objects()] == [1]


def test_a_conflict_names_the_difference(client, model):
    w, b = values().values()
    for init, options, difference in [
        ({"w": w.T, "b": b}, {}, r"'w' has shape \(300, 301\), not \(301, 300\)"),
        ({"w": w, "b": b.astype(np.int32)}, {}, "'b'.*float32, not int32"),
        ({"w": w, "b": b, "c": b}, {}, "no key 'c'"),
        ({"w": w}, {}, "also has the key 'b'"),
        (w, {}, "not one bare tensor"),
        (values(), {"optimizer": ps.Adam()}, "Sum, not Adam"),
        (None, {"optimizer": ps.Adam()}, "Sum, not Adam"),
        (values(), {"frozen": ["b"]}, "'b' is not frozen"),
    ]:
        with pytest.raises(ps.Conflict, match=f"'model'.*{difference}"):
            client.parameters("model", init, **({"optimizer": ps.Sum()} | options))
    assert_equal(model.pull(), values())


def test_configure_changes_the_tunables_for_everyone(cluster, client, connect):
    first = client.parameters("model", values(), optimizer=ps.SGD(lr=1))
    second = connect(cluster.address).parameters("model", values())
    assert second.optimizer.lr == 1
    second.push(values())
    first.configure(lr=2)
    with pytest.raises(ps.InvalidArgument, match="lr"):
        first.configure(lr=-1)
    second.push(values(1))
    assert_equal(first.pull(), {key: -2 * grad for key, grad in values(1).items()})


def test_frozen_and_integer_keys_are_assigned_and_never_pushed(client):
    init = values() | {"steps": np.array([2**62 + 1, -1]), "mask": np.array([True, False])}
    model = client.parameters("model", init, optimizer=ps.SGD(lr=1, weight_decay=1), frozen=["b"])
    for key, why in [("b", "frozen"), ("steps", "int64"), ("mask", "bool")]:
        with pytest.raises(ps.InvalidArgument, match=f"'{key}' is {why}"):
            model.push({"w": init["w"], key: init[key]})
    model.push({"w": np.zeros_like(init["w"])})
    assert_equal(model.pull(), init | {"w": np.zeros_like(init["w"])})

    changes = {"b": values(1)["b"], "steps": np.array([3, 2**63 - 1]), "mask": np.array([False, True])}
    model.assign(changes)
    for key, value in model.pull(keys=list(changes), dtype="float16").items():
        assert_array_equal(value, changes[key])
        assert value.dtype == (np.float16 if key == "b" else changes[key].dtype)


def test_without_an_optimizer_there_is_only_assign(client):
    model = client.parameters("model", values())
    with pytest.raises(ps.InvalidArgument, match="no optimizer"):
        model.push(values())
    model.assign(values(1))
    assert_equal(model.pull(), values(1))


@pytest.mark.parametrize("shapes", [[()], [(0,)], [(0, 3), (), (90_000,), (2, 0, 5), ()]], ids=str)
def test_0d_and_empty_shapes(client, shapes):
    ones = {f"k{i}": np.ones(shape, np.float32) for i, shape in enumerate(shapes)}
    model = client.parameters("model", ones, optimizer=ps.Sum())
    for key, value in model.push_pull(ones).items():
        assert_array_equal(value, np.full_like(ones[key], 2), strict=True)
    assert model.version == 1


def test_strided_inputs_and_out(client):
    base = np.arange(600 * 602, dtype=np.float32).reshape(600, 602)
    init, grad, row = base[::2, ::-2], base[:301, 5:305].T, np.broadcast_to(base[1, :301], (300, 301))
    model = client.parameters("model", init, optimizer=ps.Sum())
    model.push(grad)
    model.push(row)
    canvas = np.full((602, 300), -1, np.float32)
    out = canvas[::2].T
    assert model.pull(out=out) is out
    assert_array_equal(out, init + grad + row)
    assert_array_equal(canvas[1::2], -1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_a_pull_converts_as_numpy_does(client, dtype):
    init = np.random.default_rng(0).standard_normal(90_001, np.float32)
    model = client.parameters("model", init)
    assert_array_equal(model.pull(dtype=dtype), init.astype(dtype), strict=True)
    assert_array_equal(model.pull(out=np.empty(init.shape, dtype)), init.astype(dtype), strict=True)
    assert_array_equal(model.pull(), init, strict=True)


def test_keys_choose_what_is_pulled(model):
    assert_equal(model.pull(keys=["b"]), {"b": values()["b"]})
    assert_equal(model.pull(out={"w": values(1)["w"]}), {"w": values()["w"]})


def test_version_counts_the_steps_behind_the_last_pull(model):
    model.push(values(1))
    model.push({"b": values(1)["b"]})
    model.assign(values(2))
    assert model.version == 0
    assert_equal(model.pull(), values(2))
    assert model.version == 2


def test_each_push_pull_gives_the_version_that_it_made(model):
    grads = [values(seed) for seed in range(1, 20)]
    for made, pulled in enumerate(ps.wait_all([model.push_pull_async(grad) for grad in grads]), 1):
        assert_equal(pulled, plus(values(), *grads[:made]))


def test_assign_keeps_the_optimizers_state(client):
    model = client.parameters("model", values(), optimizer=ps.SGD(lr=1, momentum=0.5))
    model.push(values(1))
    model.assign(values(2))
    pulled = model.push_pull({key: np.zeros_like(value) for key, value in values().items()})
    assert_equal(pulled, {key: values(2)[key] - values(1)[key] / 2 for key in pulled})


def test_an_old_handle_never_reaches_a_new_set_of_its_name(client, model):
    client.drop("model")
    assert client.objects() == []
    fresh = client.parameters("model", values(1), optimizer=ps.Sum())
    assert fresh.created
    for use in [model.pull, lambda: model.push(values()), lambda: model.assign(values()), model.configure]:
        with pytest.raises(ps.NotFound, match="'model'.*dropped"):
            use()
    assert_equal(fresh.pull(), values(1))


@pytest.mark.parametrize("lost", [0, 1])
def test_a_set_that_lost_a_part_says_so_until_it_is_made_again(cluster, client, model, lost):
    cluster.owners[lost].kill()
    cluster.owners[lost].start()
    with pytest.raises(ps.RolledBack, match="no --data-dir"):
        model.pull()
    for _ in range(2):
        with pytest.raises(ps.OwnerLost) as raised:
            model.pull()
        assert raised.value.owner == f"ps-{lost}"
    client.drop("model")
    assert_equal(client.parameters("model", values(1)).pull(), values(1))
    assert [info.state for info in client.objects()] == ["ready"]


def test_a_push_with_one_owner_down_names_it_and_is_never_partial(cluster, client, model):
    cluster.owners[1].kill()
    with pytest.raises(ps.Unavailable, match="ps-1") as raised:
        model.push(values(1), timeout=2)
    assert raised.value.outcome in ("unknown", "not_run")
    assert "ran" not in raised.value.outcomes.values()


def spoiled(key, index, bad, dtype=np.float32):
    grads = {name: grad.astype(dtype) for name, grad in values(1).items()}
    grads[key].flat[index] = bad
    return grads


def test_a_bad_push_is_counted_and_touches_no_weight_or_moment(cluster, client):
    model, control = (client.parameters(name, values(), optimizer=ps.Adam(lr=0.1)) for name in ("a", "b"))
    for each in (model, control):
        each.push(values(2))
    w, b = values(1).values()
    malformed = [
        ({"w": w, "b": b[:-1]}, r"'b' has shape \(7,\).*\(6,\)"),
        ({"b": b, "w": w.ravel()}, "'w' has shape"),
        ({"w": w, "b": b.astype(np.int32)}, "'b'.*int32"),
        ({"w": w, "bb": b}, "no key 'bb'"),
        (w, "not one bare tensor"),
    ]
    not_finite = [
        (spoiled(key, index, bad, dtype), f"'{key}' is not finite")
        for key, index in [("w", 0), ("w", 45_153), ("w", -1), ("b", -1)]
        for bad in (np.nan, np.inf, -np.inf)
        for dtype in (np.float32, np.float16, ml_dtypes.bfloat16)
    ]
    not_finite.append((spoiled("w", -1, 1e300, np.float64), "'w' is not finite"))

    def rejected(reason):
        sample = f'tensorhold_pushes_rejected_total{{reason="{reason}"}}'
        return sum(metric(owner.metrics_url, sample) or 0 for owner in cluster.owners)

    for grads, complaint in malformed + not_finite:
        for push in (model.push, model.push_pull):
            with pytest.raises(ps.InvalidArgument, match=complaint) as raised:
                push(grads)
            assert raised.value.outcome == "not_run"
    expected = (2 * len(malformed), 2 * len(not_finite))
    wait_until(lambda: (rejected("malformed"), rejected("not_finite")) == expected, PATIENCE)

    assert_equal(model.pull(), control.pull())
    # The next step shows the moments and the step counts.
    assert_equal(model.push_pull(values(3)), control.push_pull(values(3)))
    assert model.version == 2


def test_a_bad_assign_or_pull_changes_nothing(model):
    w, b = values(1).values()
    for use, complaint in [
        (lambda: model.assign({"w": w, "b": b[1:]}), "'b' has shape"),
        (lambda: model.assign({"w": w, "c": b}), "no key 'c'"),
        (lambda: model.pull(keys=["c"]), "no key 'c'"),
        (lambda: model.pull(dtype="int32"), "int32"),
        (lambda: model.push_pull(values(1), out={"w": w.T}), "out="),
    ]:
        with pytest.raises(ps.InvalidArgument, match=complaint):
            use()
    assert_equal(model.pull(), values())


def test_an_unknown_name_is_not_found_and_not_made(client):
    for use in (client.parameters, client.drop, client.lookup):
        with pytest.raises(ps.NotFound, match="'nobody'"):
            use("nobody")
    assert client.objects() == []


def test_an_address_without_a_daemon_is_named_or_passed_over(cluster, connect):
    with reserved_address() as vacant:
        with pytest.raises(ps.Unavailable, match=vacant):
            ps.connect(vacant, timeout=0.2)
        assert connect(f"{vacant},{cluster.owners[1].address}").call("ps-0", "identity", 1) == 1
