"""Python values on their way to an owner and back."""

import collections
import enum
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorhold as ps

from . import dtypes

MAX_DEPTH = 64

arrays = st.builds(
    dtypes.random_bits,
    st.sampled_from(dtypes.ALL),
    st.lists(st.integers(0, 4), max_size=4).map(tuple),
    st.integers(0, 1000),
)
leaves = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text() | st.binary()
keys = st.text() | st.integers(-(2**63), 2**63 - 1)
values = st.recursive(
    leaves | arrays,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=20,
)


def spelled_out(value):
    """Compares equal only for the same types, order and bits."""
    match value:
        case np.ndarray():
            return "array", value.dtype, value.shape, value.tobytes()
        case float():
            return "float", struct.pack("d", value)
        case list() | tuple():
            return type(value), [spelled_out(item) for item in value]
        case dict():
            return dict, [(key, spelled_out(item)) for key, item in value.items()]
    return type(value), value


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


@settings(deadline=None, max_examples=200, database=None, print_blob=True)
@given(value=values)
def test_any_value_comes_back_as_it_went(shared_client, value):
    expected = spelled_out(value)
    assert spelled_out(shared_client.call("ps-0", "identity", value)) == expected
    assert spelled_out(shared_client.call_async("ps-1", "identity", value).result()) == expected
    assert spelled_out(shared_client.put(value).to_here()) == expected


def test_subclasses_travel_as_their_base(shared_client):
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    point = collections.namedtuple("Point", "x y")(1, 2)
    sent = [enum.IntEnum("Level", "LOW").LOW, np.float64(0.5), np.str_("text"), point, ordered]
    expected = [1, 0.5, "text", (1, 2), {"b": 2, "a": 1}]
    assert spelled_out(shared_client.put(sent).to_here()) == spelled_out(expected)


def test_references_inside_a_value_come_back_as_references(shared_client):
    inner = shared_client.put("inner", on="ps-0")
    back = shared_client.put({"refs": [inner]}, on="ps-1").to_here()["refs"][0]
    assert isinstance(back, ps.RRef)
    assert (back.owner, back.id) == ("ps-0", inner.id)
    inner.release()
    assert back.to_here() == "inner"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (2**63, r"value: the int does not fit"),
        ([0, {"n": -(2**63) - 1}], r"value\[1\]\['n'\]: the int does not fit"),
        ({"a": {1.5: 2}}, r"value\['a'\]: a key must be a str or an int, not float"),
        ((None, {1}), r"value\[1\]: a set cannot be sent"),
        ([1j], r"value\[0\]: a complex cannot be sent"),
        (["\ud800"], r"value\[0\]: the str holds a lone surrogate"),
        ({"\ud800": 1}, r"value: a key holds a lone surrogate"),
        ({"line\nbreak": object()}, r"value\['line\\nbreak'\]: .*cannot be sent"),
        ([np.zeros(2, "V3")], r"value\[0\]: dtype \|V3 is not supported"),
    ],
    ids=range(9),
)
def test_what_cannot_be_sent_is_refused_with_its_place(shared_client, value, message):
    with pytest.raises(ps.InvalidArgument, match=message) as raised:
        shared_client.put(value)
    assert raised.value.outcome == "not_run"


def test_a_bad_argument_is_named_by_position_or_keyword(shared_client):
    with pytest.raises(ps.InvalidArgument, match=r"args\[1\]\[0\]: "):
        shared_client.call("ps-0", "add", 1, [object()])
    with pytest.raises(ps.InvalidArgument, match=r"kwargs\['b'\]: "):
        shared_client.remote("ps-0", "add", 1, kwargs={"b": object()})
    with pytest.raises(ps.InvalidArgument, match="kwargs must be a dict, not list"):
        shared_client.call_async("ps-0", "add", kwargs=[1])


def test_values_nest_to_the_stated_depth_and_no_deeper(shared_client):
    deepest = nested(MAX_DEPTH)
    assert shared_client.put(deepest).to_here() == deepest
    assert shared_client.call("ps-0", "identity", deepest) == deepest
    with pytest.raises(ps.InvalidArgument, match=f"may nest {MAX_DEPTH} deep"):
        shared_client.put([deepest])


def test_a_container_that_holds_itself_is_refused(shared_client):
    loop = {}
    loop["again"] = [loop, loop]
    with pytest.raises(ps.InvalidArgument, match="contains itself"):
        shared_client.put(loop)


def test_a_list_that_shrinks_while_it_is_read_does_no_harm(shared_client):
    class Meddler:
        def __dlpack__(self, **options):
            items.clear()
            return np.ones(2).__dlpack__(**options)

    items = [Meddler(), *(str(number) for number in range(100))]
    (only,) = shared_client.put(items).to_here()
    assert only.tolist() == [1, 1]


def test_a_released_reference_cannot_be_sent(shared_client):
    with shared_client.put(1) as ref:
        assert ref.id in repr(ref)
    assert "released" in repr(ref)
    with pytest.raises(ps.Closed):
        shared_client.call("ps-0", "identity", [ref])
