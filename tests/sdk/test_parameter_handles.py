"""How parameter sets and optimizers look from Python."""

import inspect
import types

import ml_dtypes
import numpy as np
import pytest

import tensorhold as ps

from .dtypes import assert_identical


def f32(*numbers):
    return np.array(numbers, np.float32)


def test_one_array_stays_one_array(client):
    model = client.parameters("p", f32(1, 2), optimizer=ps.Sum(), consistency=ps.Async())
    assert (model.name, model.created, model.keys()) == ("p", True, [""])
    assert model.push(f32(1, 1)) is None
    assert model.push_async([1, 1]).result() is None
    assert_identical(model.pull(), f32(3, 4))
    assert_identical(model.push_pull([0.5, 0.5]), f32(3.5, 4.5))
    assert_identical(model.push_pull_async((0.5, 0.5)).result(), f32(4, 5))
    assert model.version == 4
    model.assign([7.0, 8.0])
    assert_identical(client.parameters("p").pull_async().result(), f32(7, 8))


def test_a_mapping_comes_back_as_a_dict_in_its_order(client):
    init = types.MappingProxyType({"w": [[1.0, 2.0]], "b": 3.0, "steps": [4]})
    model = client.parameters("p", init, optimizer=ps.Sum())
    pulled = model.pull()
    assert list(pulled) == model.keys() == ["w", "b", "steps"]
    assert_identical(pulled["w"], np.array([[1.0, 2.0]]))
    assert_identical(pulled["b"], np.array(3.0))
    assert_identical(pulled["steps"], np.array([4]))
    assert all(array.flags.writeable for array in pulled.values())
    assert list(model.pull(keys=iter(["b"]))) == ["b"]
    for dtype in ("bfloat16", ml_dtypes.bfloat16, np.dtype(np.float16)):
        assert model.pull(dtype=dtype)["w"].dtype == dtype


def test_out_is_the_callers_own_dict(client):
    model = client.parameters("p", {"w": f32(1, 2), "b": f32(3)}, optimizer=ps.Sum())
    ways = [
        model.pull,
        lambda out: model.pull_async(out).result(),
        lambda out: model.push_pull({"b": [1]}, out),
        lambda out: model.push_pull_async({"b": [1]}, out).result(),
    ]
    for way in ways:
        out = {"w": (w := np.zeros(2, np.float32))}
        assert way(out) is out
        assert_identical(w, f32(1, 2))


def test_no_decay_and_frozen_reach_the_owner(client):
    init = {key: f32(1) for key in ("decayed", "spared", "frozen")}
    rule = ps.SGD(lr=0.5, weight_decay=1, no_decay=["spared"])
    model = client.parameters("p", init, optimizer=rule, frozen={"frozen"})
    pulled = model.push_pull({"decayed": [0], "spared": [0]})
    assert {key: array.item() for key, array in pulled.items()} == {"decayed": 0.5, "spared": 1, "frozen": 1}
    with pytest.raises(ps.InvalidArgument, match="frozen"):
        model.push({"frozen": [0]})


@pytest.mark.parametrize(
    "rule",
    [
        ps.Sum(),
        ps.SGD(0.1, 0.9, nesterov=True),
        ps.Adam(0.1, (0.5, 0.6), amsgrad=True),
        ps.AdamW(maximize=True),
        ps.Adagrad(0.1, 0.2, 0.3, 0.4, 0.5),
        ps.RMSprop(0.1, 0.2, 0.3, 0.4, 0.5, True),
        None,
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_an_opener_sees_the_creators_optimizer(shared_client, rule):
    shared_client.parameters(repr(rule), f32(1), optimizer=rule)
    assert shared_client.parameters(repr(rule)).optimizer == rule


def test_configure_takes_torchs_names(client):
    client.parameters("p", f32(1), optimizer=ps.Adam()).configure(lr=0.5, betas=(0.1, 0.2))
    assert client.parameters("p").optimizer == ps.Adam(lr=0.5, betas=(0.1, 0.2))
    (listed,) = client.objects()
    assert (listed.name, listed.kind, listed.state, listed.creator) == (
        "p",
        "parameters",
        "ready",
        client.name,
    )
    client.drop("p")
    assert client.objects() == []


@pytest.mark.parametrize("rule", [ps.SGD, ps.Adam, ps.AdamW, ps.Adagrad, ps.RMSprop])
def test_arguments_and_defaults_are_torchs(rule):
    torch = pytest.importorskip("torch")
    theirs = inspect.signature(getattr(torch.optim, rule.__name__)).parameters
    ours = {name: each for name, each in inspect.signature(rule).parameters.items() if name != "no_decay"}
    defaults = {name: each.default for name, each in theirs.items() if name != "params"}
    assert {name: each.default for name, each in ours.items()} == {
        "fused": None,
        "capturable": False,
    } | defaults
    positional = [name for name, each in ours.items() if each.kind != each.KEYWORD_ONLY]
    assert positional == list(theirs)[1 : 1 + len(positional)]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda client: ps.SGD(lr=-1), "lr"),
        (lambda client: ps.SGD(lr="fast"), "lr must be a number"),
        (lambda client: ps.Adam(betas=0.9), "betas must be a pair"),
        (lambda client: client.parameters("bad", {"w": [[1], [2, 3]]}), r"init\['w'\]: this list is neither"),
        (lambda client: client.parameters("bad", {"w": {"x": [1]}}), r"init\['w'\]: this dict is neither"),
        (lambda client: client.parameters("bad", {"w": None}), r"init\['w'\]: this NoneType is neither"),
        (lambda client: client.parameters("bad", {"": [1]}), "init: a key must not be empty"),
        (lambda client: client.parameters("bad", {0: [1]}), "init: a key must be a str"),
        (lambda client: client.parameters("good", [1.0], optimizer=ps.SGD()).push("1"), "grads: this str"),
        (
            lambda client: client.parameters("good", [1.0], optimizer=ps.SGD()).pull(dtype="real"),
            "not a dtype",
        ),
        (lambda client: client.parameters("good", [1.0], optimizer=ps.SGD()).configure(rate=1), "rate"),
    ],
)
def test_bad_input_is_explained(shared_client, misuse, message):
    with pytest.raises(ps.InvalidArgument, match=message):
        misuse(shared_client)
    assert "bad" not in [each.name for each in shared_client.objects()]


def test_an_object_unpacks_to_nine_fields(client):
    client.table("t", 1, init=ps.Zeros(), optimizer=ps.Sum()).push([1, 2], [[1.0], [1.0]])
    client.table("t").push([], [])
    (info,) = (each for each in client.objects() if each.name == "t")
    name, kind, _state, _bytes, _owners, _creator, _optimizer, version, _idle = info
    assert (name, kind, version, info.rows) == ("t", "table", 2, 2)
