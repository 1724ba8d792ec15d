"""Calls, references and what travels in them."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import gc
import json
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from support.waiting import wait_until

import tensorhold as ps

from .jobs import job, rpc

torch = pytest.importorskip("torch")

Point = collections.namedtuple("Point", "x y")
GATE = threading.Event()


class Color(enum.Enum):
    RED = "r"


@dataclasses.dataclass(frozen=True, slots=True)
class Config:
    name: str
    sizes: tuple


class Tally:
    def __init__(self):
        self.items, self.layer = [], torch.nn.Identity()

    def add(self, item):
        self.items.append(item)
        return len(self.items)


class Refusal(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


def identity(value):
    return value


def throw(cls, *args):
    raise cls(*args)


def device_of(tensor):
    return str(tensor.device)


def owned():
    return rpc.get_debug_info()["num_owner_rrefs"]


def ask_back(number):
    return rpc.rpc_async("w0", identity, args=(number,)).wait()


def wait_at_gate():
    return GATE.wait(60)


def open_gate():
    GATE.set()


def outlive_the_call():
    return rpc.RRef(rpc.rpc_async("w0", wait_at_gate, timeout=60))


def result_of(rref):
    return rref.local_value().wait()


def echo(value):
    return rpc.rpc_sync("w1", identity, args=(value,))


@job()
def test_values_come_back_as_they_went():
    values = [
        *(
            None,
            True,
            2**70,
            -(2**63),
            1.5,
            2j,
            "text",
            b"bytes",
            bytearray(b"x"),
            ...,
            slice(1, None),
            range(3),
        ),
        *([1] * 100, [0.5] * 100, [1, 2.0] * 50, [2**63] * 100, [True] * 100, (), (1, (2, [3]))),
        *({1: 2, "a": 3}, {(1, 2): None, True: 1}, {1, 2}, frozenset("ab"), collections.deque([1], maxlen=3)),
        *(
            collections.OrderedDict(b=1, a=2),
            collections.defaultdict(list, a=[1]),
            collections.Counter("aab"),
        ),
        *(Point(1, 2), Color.RED, Config("c", (1, 2)), argparse.Namespace(lr=0.1), Path("/a/b")),
        *(datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), np.float32(2), np.int64(3), np.dtype("int8")),
        *(
            torch.Size([2, 3]),
            torch.bfloat16,
            torch.channels_last,
            torch.device("cuda:1"),
            rpc.get_worker_info(),
        ),
        *(identity, Tally, Tally.add, torch.add, torch.nn.functional.relu, torch.nn.Linear, torch.Tensor.sum),
    ]
    for value in values:
        back = echo(value)
        assert (type(back), back) == (type(value), value), value
        assert not isinstance(value, list) or list(map(type, back)) == list(map(type, value))
    assert echo(functools.partial(identity, 3))() == 3


@job()
def test_tensors_keep_their_kind_and_are_the_receivers_own():
    dense = torch.arange(6.0).view(2, 3)
    for tensor in (
        *(dense, dense.t(), dense.bfloat16(), dense > 2, dense[0, 0], dense[:0], (dense * 1j).conj()),
        *(
            dense.to_sparse(),
            dense.to_sparse_csr(),
            dense.clone().requires_grad_(),
            torch.nn.Parameter(dense),
        ),
    ):
        back = echo(tensor)
        torch.testing.assert_close(back, tensor)
        assert (type(back), back.requires_grad, back.is_leaf) == (type(tensor), tensor.requires_grad, True)
    array = echo(np.ones(3))
    array += rpc.rpc_sync("w1", torch.Tensor.add_, args=(dense, 1))[0].numpy()
    assert array.tolist() == [2, 3, 4] and dense[0, 0] == 0


@job()
def test_shared_parts_stay_shared_and_a_module_gives_the_same_outputs():
    ring = [1]
    ring.append({"ring": ring})
    back = echo(ring)
    assert back[1]["ring"] is back

    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3), torch.nn.LSTM(3, 2))
    model[1].weight = model[0].weight
    copy, inputs = echo(model), torch.rand(4, 3)
    assert copy[1].weight is copy[0].weight
    torch.testing.assert_close(copy(inputs), model(inputs))


@job()
def test_what_cannot_travel_is_refused_at_the_call():
    deep = []
    for _ in range(1000):
        deep = [deep]
    for value in (lambda: 1, threading.Lock(), torch.futures.Future(), (n for n in "a"), json, deep):
        with pytest.raises(ps.InvalidArgument):
            rpc.rpc_async("w1", identity, args=(value,))
    with pytest.raises(TypeError, match="args"):
        rpc.rpc_sync("w1", identity, args=torch.ones(1))
    with pytest.raises(ps.NotFound, match="w0, w1"):
        rpc.rpc_sync("w9", identity, args=(1,))
    with pytest.raises(ps.InvalidArgument, match="timeout"):
        rpc.rpc_sync("w1", identity, args=(1,), timeout=-5)


@job()
def test_an_exception_arrives_as_itself_with_the_callees_traceback():
    for start in (rpc.rpc_sync, lambda *a: rpc.rpc_async(*a).wait(), lambda *a: rpc.remote(*a).to_here()):
        for cls, *args in ((KeyError, "k"), (FileNotFoundError, 2, "gone"), (Refusal, 7, "no")):
            with pytest.raises(cls) as raised:
                start("w1", throw, (cls, *args))
            assert str(raised.value) == str(cls(*args))
            assert "On w1" in raised.value.__notes__[0] and "in throw" in raised.value.__notes__[0]
        assert raised.value.code == 7


@job()
def test_a_failed_future_does_not_keep_its_waiters_frames():
    def wait_and_fail():
        local, future = Tally(), rpc.rpc_async("w1", throw, args=(KeyError,))
        with pytest.raises(KeyError):
            future.wait()
        return weakref.ref(local)

    local = wait_and_fail()
    wait_until(lambda: gc.collect() >= 0 and local() is None)


@job()
def test_a_timeout_is_a_runtime_error_and_wait_all_does_not_wait_after_a_failure():
    blocked = rpc.rpc_async("w1", wait_at_gate)
    with pytest.raises(ps.Timeout, match="wait_at_gate") as raised:
        rpc.wait_all([blocked, rpc.rpc_async("w1", wait_at_gate, timeout=0.1)])
    assert isinstance(raised.value, RuntimeError) and not blocked.done()
    late = rpc.remote("w1", wait_at_gate, timeout=0.1)
    for use in (late._get_future().wait, late.to_here):
        with pytest.raises(ps.Timeout):
            use()
    rpc.rpc_sync("w1", open_gate)
    assert blocked.wait()


@job()
def test_a_nested_call_has_its_own_timeout():
    started = rpc.rpc_sync("w1", outlive_the_call, timeout=1)
    time.sleep(1.2)
    GATE.set()
    assert rpc.rpc_sync("w1", result_of, args=(started,))


@job()
def test_more_functions_than_threads_may_wait_for_futures():
    futures = [rpc.rpc_async("w1", ask_back, args=(number,)) for number in range(600)]
    assert torch.futures.wait_all(futures) == list(range(600))


@job(3)
def test_a_reference_is_the_object_itself_and_is_freed_with_its_last_holder():
    items = []
    local, tally = rpc.RRef(items), rpc.remote("w1", Tally)
    assert tally.rpc_sync().add(local) == 1 and tally.rpc_async().add(2).wait() == 2
    assert tally.rpc_sync().layer(5) == 5
    rpc.rpc_sync("w2", identity, args=(local,)).rpc_sync().append(7)
    assert items == [7] and tally.to_here().items[0].local_value() is items
    del local, tally
    wait_until(lambda: owned() == 0 and rpc.rpc_sync("w1", owned) == 0)


@job()
def test_objects_that_only_hold_each_other_are_freed():
    first, second = rpc.remote("w1", Tally), rpc.remote("w1", Tally)
    first.rpc_sync().add(second)
    second.rpc_sync().add(first)
    assert rpc.rpc_sync("w1", owned) == 2
    del first, second
    wait_until(lambda: rpc.rpc_sync("w1", owned) == 0, timeout=60)


@job(device_maps={"w1": {"cpu": "meta"}})
def test_a_device_map_says_where_tensors_arrive_and_an_unmapped_device_is_refused():
    assert rpc.rpc_sync("w1", device_of, args=(torch.ones(1),)) == "meta"
    assert rpc.rpc_sync("w0", device_of, args=(torch.ones(1),)) == "cpu"
    with pytest.raises(ps.InvalidArgument, match="set_device_map"):
        rpc.rpc_sync("w0", device_of, args=(torch.ones(1, device="meta"),))


def test_a_device_map_must_have_a_way_back():
    options = rpc.TensorPipeRpcBackendOptions(device_maps={"w1": {0: 1}})
    for wrong in ({0: 2}, {2: 1}, {"cuda": 3}):
        with pytest.raises(ps.InvalidArgument, match="device map"):
            options.set_device_map("w1", wrong)


@job()
def test_both_of_torchs_profilers_show_calls():
    with torch.profiler.profile() as profile:
        echo(1)
    assert "rpc_sync#identity(w0 -> w1)" in [event.name for event in profile.events()]
    with torch.autograd.profiler_legacy.profile(record_shapes=True) as legacy:
        rpc.rpc_async("w1", torch.mul, args=(torch.ones(5), torch.ones(5))).wait()
    (remote,) = (event for event in legacy.function_events if event.is_remote)
    assert (remote.name, remote.node_id) == ("rpc_async#aten::mul(w0 -> w1)#remote_op: aten::mul", 1)
    assert remote.input_shapes == [[5], [5]] and remote.name[:20] in legacy.key_averages().table()


def test_flat_bytes_that_are_cut_or_altered_are_refused_or_read_as_plain_values():
    shared = [1.5, "text" * 20]
    value = {"a": (None, True, -1, b"bytes"), (1, 2): [shared, shared]}
    flat, _ = ps._core.flatten(value, None)
    back = ps._core.unflatten(flat, None, None)
    assert back == value and back[1, 2][0] is back[1, 2][1]
    for broken in (*(flat[:size] for size in range(len(flat))), b"\x08\x01\0\0\0\0\0\0\0" * 100_000):
        with pytest.raises(ps.InvalidArgument):
            ps._core.unflatten(broken, None, None)
    refused = 0
    for place in range(len(flat)):
        for byte in (*range(14), *range(128, 142), 255):
            try:
                ps._core.unflatten(flat[:place] + bytes([byte]) + flat[place + 1 :], [], None)
            except (ps.InvalidArgument, TypeError, IndexError, AttributeError):
                refused += 1
    assert refused > len(flat)
