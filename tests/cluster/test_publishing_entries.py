"""What a state dict may hold: tied weights, entries that are no tensors, and very many keys."""

import collections
import types

import ml_dtypes
import numpy as np
import pytest
from sdk.dtypes import assert_identical
from support.publishing import cost_of, piece, stored_bytes

import tensorhold as ps

EXTRAS = {"_extra_state": {"recipe": "delayed"}, "step": 5, "betas": (0.9, 0.99), "sizes": [1, 2], "no": None}


def test_tied_weights_travel_and_are_stored_once_and_arrive_apart(cluster, client):
    weight = np.random.default_rng(0).random((1024, 256), np.float32)
    client.publish("m", {"wte": weight, "head": weight[:]})
    assert client.objects()[0].bytes < 1.1 * weight.nbytes
    assert weight.nbytes <= stored_bytes(cluster) < 1.1 * weight.nbytes

    pulled = {}
    assert cost_of(cluster, lambda: pulled.update(client.latest("m").pull())) < 1.1 * weight.nbytes
    pulled["wte"][:] = 0
    assert_identical(pulled["head"], weight)


def test_views_that_only_start_at_the_same_address_are_not_tied(client):
    weight = np.arange(16, dtype=np.float32).reshape(4, 4)
    state = {"w": weight, "turned": weight.T, "top": weight[:2], "bits": weight.view(np.int32)}
    client.publish("m", state)
    for key, array in client.latest("m").pull().items():
        assert_identical(array, state[key])


def test_entries_that_are_no_tensors_arrive_as_they_were(client):
    client.publish("m", collections.OrderedDict(EXTRAS | {"w": np.ones(2), "n": np.int32(3)}))
    snapshot = client.latest("m")
    assert snapshot.keys() == ["w", "n", *EXTRAS]
    for pulled in (snapshot.pull(), snapshot.pull_async().result()):
        assert list(pulled) == snapshot.keys()
        assert_identical(pulled.pop("w"), np.ones(2))
        assert_identical(pulled.pop("n"), np.array(3, np.int32))
        assert repr(pulled) == repr(EXTRAS)
        pulled["sizes"].append(3)  # which the next pull must not see
    assert snapshot.pull(keys=iter(["step"])) == {"step": 5}
    assert list(snapshot.pull(keys=["step", "w"])) == ["w", "step"]


def test_a_version_may_have_no_tensor(client):
    client.publish("m", EXTRAS)
    assert client.latest("m").pull() == client.latest("m").pull(out=dict.fromkeys(EXTRAS)) == EXTRAS


def test_entries_that_are_no_tensors_are_put_into_out(client):
    client.publish("m", {"w": np.ones(2), "step": 5, "note": "new"})
    snapshot = client.latest("m")
    for pull in (snapshot.pull, lambda out, **options: snapshot.pull_async(out, **options).result()):
        weight = np.zeros(2)
        out = {"step": 0, "w": weight, "note": None}
        assert pull(out) is out
        assert out == {"step": 5, "w": weight, "note": "new"} and weight.all()
        assert pull({"step": 0, "note": "old"}, keys=["step"]) == {"step": 5, "note": "old"}
        assert pull({"step": 0}, strict=False) == {"step": 5}
        assert list(pull({"w": weight}, strict=False)) == ["w"]


def test_an_out_that_does_not_match_is_refused_by_name_and_left_alone(client):
    client.publish("m", {"w": np.ones(2), "adapter": np.ones(2), "step": 5})
    snapshot = client.latest("m")
    whole = {"w": np.zeros(2), "adapter": np.zeros(2), "step": 0}

    def without(key):
        return {each: value for each, value in whole.items() if each != key}

    for out, options, named in [
        (without("adapter"), {}, "adapter"),
        (without("step"), {}, "step"),
        (without("step"), {"keys": ["step"]}, "step"),
        (whole | {"other": np.zeros(2)}, {"strict": False}, "other"),
        (whole | {"other": "text"}, {}, "other"),
        (whole | {"adapter": None}, {}, "adapter"),
        (whole | {"step": np.array(0)}, {}, "step"),
        (types.MappingProxyType(whole), {}, "step"),
        (whole["w"], {}, "dict"),
        (whole, {"keys": "w"}, "keys"),
        (whole, {"keys": [["w"]]}, "keys"),
    ]:
        with pytest.raises(ps.InvalidArgument, match=named):
            snapshot.pull(out, **options)
    assert not whole["w"].any() and whole["step"] == 0
    assert snapshot.pull(without("adapter"), strict=False)["w"].all()


def test_what_cannot_be_stored_is_refused_by_name(client):
    for state, options, named in [
        ({"w": np.ones(1), "hook": object()}, {}, "hook"),
        ({"w": np.ones(1), "handle": [client.put(1)]}, {}, "handle"),
        ({"w": np.ones(1)}, {"meta": {"hook": object()}}, "meta"),
        ({"w": np.ones(1)}, {"meta": client.put(1)}, "meta"),
        ({"big": np.full(2, 1e30, np.float32)}, {"dtype": "float16"}, "big"),
        ({"w": np.ones(1)}, {"dtype": "int8"}, "int8"),
        ({"w": np.ones(1)}, {"keep": 0}, "keep"),
    ]:
        with pytest.raises(ps.InvalidArgument, match=named):
            client.publish("m", state, **options)
    assert client.objects() == []


def test_dtype_casts_the_floats_and_meta_comes_with_its_version(client):
    state = {"w": np.linspace(-3, 3, 1001, dtype=np.float32), "ids": np.arange(5)}
    client.publish("m", state, dtype=ml_dtypes.bfloat16, meta={"step": 7, "losses": np.ones(2)})
    first = client.latest("m")
    client.publish("m", state)
    assert_identical(first.pull()["w"], state["w"].astype(ml_dtypes.bfloat16))
    assert_identical(first.pull()["ids"], state["ids"])
    assert (first.meta["step"], first.meta["losses"].tolist()) == (7, [1, 1])
    assert client.latest("m").meta is None


def test_a_model_of_very_many_small_tensors(client):
    rows = np.arange(125_000 * 4, dtype=np.float32).reshape(-1, 4)
    state = {f"experts.{number}.weight": row for number, row in enumerate(rows)}
    client.publish("m", state | {"step": 1})
    pulled = client.latest("m").pull()
    assert list(pulled) == [*state, "step"]
    assert_identical(np.stack([pulled[key] for key in state]), rows)

    filled = np.zeros_like(rows)
    halves = {key: piece(row, slice(2, 4)) for key, row in zip(state, filled, strict=True)}
    client.latest("m").pull(halves, strict=False)
    assert (filled[:, 2:] == rows[:, 2:]).all() and not filled[:, :2].any()


def test_a_nested_state_dict_in_out_is_refused_since_it_would_stay_stale(client):
    client.publish("m", {"model": {"w": np.ones(2)}, "step": 3})
    with pytest.raises(ps.InvalidArgument, match="'model'"):
        client.latest("m").pull(out={"model": {"w": np.zeros(2)}, "step": 0})


def test_dtype_leaves_quantized_weights_as_they_are(client):
    quantized = np.ones(4, ml_dtypes.float8_e4m3fn)
    client.publish("m", {"q": quantized, "w": np.ones(4)}, dtype="float16")
    assert [each.dtype for each in client.latest("m").pull().values()] == [quantized.dtype, np.float16]
