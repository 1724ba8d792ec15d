"""A value that holds the same parts too often is refused before they are written out."""

from collections import deque

import numpy as np
import pytest

import tensorhold as ps

PAIRS = {
    "lists": lambda part: [part, part],
    "tuples": lambda part: (part, part),
    "dicts": lambda part: {"a": part, 0: part},
}


def doubled(pair, times=50):
    value = 0
    for _ in range(times):
        value = pair(value)
    return value


# Made by functions, since pytest would print the values.
HUGE = {
    **{name: lambda pair=pair: doubled(pair) for name, pair in PAIRS.items()},
    "bytes": lambda: [bytes(1 << 20)] * 500_000,
    "keys": lambda: [{key: 0} for key in ["k" * (1 << 20)] * 100_000],
    "arrays": lambda: [[np.zeros(1 << 20)] * 500] * 500,
}


@pytest.mark.parametrize("make", HUGE.values(), ids=HUGE)
def test_no_route_expands_it(serving, make):
    client = serving(make=make)
    for send in (
        lambda: client.put(make()),
        lambda: client.call_async("ps-0", "identity", make()),
        lambda: client.remote("ps-0", "identity", kwargs={"value": make()}),
    ):
        with pytest.raises(ps.ResourceExhausted, match="the same"):
            send()
    for fetch in (lambda: client.call("ps-0", "make"), lambda: client.remote("ps-0", "make").type()):
        with pytest.raises(ps.RemoteError, match="the same"):
            fetch()


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_modest_sharing_arrives_as_copies(shared_client, pair):
    value = doubled(pair, 10)
    back = shared_client.put(value).to_here()
    assert back == value


def test_lists_of_numbers_are_checked_too(tidied_client):
    table = tidied_client.table("t", 1000, init=ps.Zeros())
    for make in (lambda: doubled(PAIRS["lists"]), lambda: doubled(lambda part: deque([part, part]))):
        with pytest.raises(ps.ResourceExhausted):
            table.pull(make())
        with pytest.raises(ps.ResourceExhausted):
            tidied_client.parameters("p", {"w": make()})
    loop = []
    loop += [loop, loop]
    with pytest.raises(ps.InvalidArgument, match="contain themselves"):
        table.assign([1], loop)

    table.assign(range(2500), [[0.5] * 1000] * 2500)
    assert (table.pull(2499) == 0.5).all()


def test_a_repeated_reference_is_not_expanded_on_its_owner(serving):
    def count(parts: list[list[int]]) -> int:
        return sum(map(len, parts))

    client = serving(count=count)
    part = client.put(list(range(50_000)))
    assert client.call("ps-0", "count", [part] * 3) == 150_000
    with pytest.raises(ps.ResourceExhausted, match="the same") as raised:
        client.call("ps-0", "count", [part] * 10_000)
    assert raised.value.outcome == "not_run"
