"""Python functions and classes on an owner inside this process."""

import asyncio
import gc
import logging
import pickle
import threading
import time
import urllib.request
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray
from support.waiting import wait_until

import tensorhold as ps


class Counter:
    label = "not a method"

    def __init__(self, start: int = 0):
        self.count = start

    def add(self, amount: int = 1) -> int:
        before = self.count
        time.sleep(0)  # lets in any call that does not wait for its turn
        self.count = before + amount
        return self.count

    def absorb(self, other: "Counter") -> int:
        return self.add(other.count)

    @staticmethod
    def double(number):
        return 2 * number

    @classmethod
    def named(cls, suffix):
        return cls.__name__ + suffix

    def _secret(self):
        return "secret"


def affine(x: np.ndarray, scale: float = 1, *, shift: float | None = None) -> np.ndarray:
    return x * scale + (shift or 0)


def test_a_function_runs_in_all_three_styles(serving):
    client = serving(affine=affine)
    x = np.arange(3.0)
    assert client.call("ps-0", "affine", x, 2).tolist() == [0, 2, 4]
    assert client.call_async("ps-0", "affine", x, kwargs={"shift": 1}).result().tolist() == [1, 2, 3]
    assert client.remote("ps-0", "affine", kwargs={"x": x, "scale": np.float32(3)}).to_here().tolist() == [
        0,
        3,
        6,
    ]


@pytest.mark.parametrize(
    ("args", "kwargs", "problem"),
    [
        ((), {}, "missing a required argument: 'x'"),
        ((np.ones(1), 2, 3), {}, "too many positional"),
        ((np.ones(1),), {"slope": 1}, "slope"),
        (("text",), {}, "argument 'x' cannot be str"),
        ((np.ones(1),), {"shift": "up"}, "argument 'shift' cannot be str"),
    ],
)
def test_bad_arguments_show_the_signature(serving, args, kwargs, problem):
    with pytest.raises(ps.InvalidArgument, match=problem) as raised:
        serving(affine=affine).call("ps-0", "affine", *args, kwargs=kwargs)
    signature = "affine(x: numpy.ndarray, scale: float = 1, *, shift: float | None = None) -> numpy.ndarray"
    assert signature in str(raised.value)


@pytest.mark.parametrize("error", [TypeError, SystemExit, ps.NotFound])
def test_a_raise_is_a_remote_error_with_its_traceback(serving, error):
    def explode():
        raise error("inside")

    client = serving(explode=explode)
    for run in (lambda: client.call("ps-0", "explode"), lambda: client.remote("ps-0", "explode").to_here()):
        with pytest.raises(ps.RemoteError, match="inside") as raised:
            run()
        for seen in (raised.value, pickle.loads(pickle.dumps(raised.value))):
            assert (seen.type, seen.text, seen.owner, seen.outcome) == (
                error.__name__,
                "inside",
                "ps-0",
                "ran",
            )
            assert "in explode\n    raise error" in seen.traceback
            assert "_served.py" not in seen.traceback


def test_an_exception_that_is_hard_to_print_still_gets_through(serving):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    def explode(odd_text):
        raise ValueError("lone \ud800 and \0") if odd_text else Unprintable

    client = serving(explode=explode)
    assert client.call_async("ps-0", "explode", True).exception().text == "lone \\ud800 and \0"
    assert client.call_async("ps-0", "explode", False).exception().type == "Unprintable"


def test_a_nested_remote_error_passes_through(serving):
    client = serving(
        inner=lambda: 1 / 0,
        blocking=lambda: client.call("ps-0", "inner"),
        deferred=lambda: client.call_async("ps-0", "inner"),
    )
    for outer in ("blocking", "deferred"):
        error = client.call_async("ps-0", outer).exception()
        assert (type(error), error.type, error.text) == (
            ps.RemoteError,
            "ZeroDivisionError",
            "division by zero",
        )


def test_a_function_may_answer_later(serving):
    waiting = []

    def later():
        waiting.append(ps.Future())
        return waiting[-1]

    client = serving(later=later)

    def start():
        request = client.call_async("ps-0", "later")
        wait_until(lambda: waiting)
        return request

    request = start()
    waiting.pop().set_result("late")
    assert request.result() == "late"
    request = start()
    waiting.pop().set_exception(KeyError("late"))
    assert request.exception().type == "KeyError"
    request = start()
    waiting.clear()
    assert "dropped the future" in request.exception().text
    assert request.exception().outcome == "ran"


def test_a_coroutine_function_is_run_to_its_end(serving):
    async def relay(value):
        await asyncio.sleep(0)
        return await client.call_async("ps-0", "identity", value)

    client = serving(relay=relay)
    assert client.call("ps-0", "relay", 5) == 5


def test_functions_may_block_on_each_other(serving):
    barrier = threading.Barrier(30, timeout=20)
    client = serving(meet=barrier.wait)
    assert sorted(ps.wait_all(client.call_async("ps-0", "meet") for _ in range(30))) == list(range(30))


def test_a_nested_call_that_the_function_waits_in_inherits_the_deadline(serving):
    never, inner = ps.Future(), ps.Future()

    def outer():
        try:
            client.call("ps-0", "wait", timeout=float("inf"))
        except ps.Error as error:
            inner.set_result(error)

    client = serving(wait=lambda: never, outer=outer)
    client.call_async("ps-0", "outer", timeout=1).exception()
    assert isinstance(inner.result(20), ps.Timeout)


def test_work_that_outlives_its_function_keeps_its_own_deadline(serving):
    late, left = ps.Future(), []

    def start():
        left.append(client.call_async("ps-0", "wait"))
        left.append(client.remote("ps-0", "wait").to_here_async())
        left.append(late.then(lambda _: client.call("ps-0", "wait")))

    client = serving(wait=lambda: late, start=start)
    client.call("ps-0", "start", timeout=1)
    time.sleep(1.1)
    late.set_result("done")
    assert ps.wait_all(left) == ["done"] * 3


@pytest.mark.parametrize(
    ("annotation", "arrives_as"),
    [
        (np.ndarray, "ndarray"),
        ("np.ndarray", "ndarray"),
        (NDArray[np.float64], "ndarray"),
        (np.ndarray | None, "ndarray"),
        (ps.RRef, "RRef"),
        (ps.RRef | np.ndarray, "RRef"),
        (Any, "RRef"),
        (object, "RRef"),
        (Sequence, "RRef"),
        ("NotDefinedAnywhere", "RRef"),
    ],
    ids=str,
)
def test_the_annotation_decides_whether_a_reference_arrives_as_its_value(serving, annotation, arrives_as):
    def kind(x: annotation):
        return type(x).__name__

    client = serving(kind=kind)
    ref = client.put(np.ones(2))
    assert client.call("ps-0", "kind", ref) == arrives_as
    assert client.call("ps-0", "kind", kwargs={"x": ref}) == arrives_as


def test_references_inside_containers_follow_the_item_type(serving):
    def kinds(values: list[float], refs: dict[str, ps.RRef], plain, *rest, last: float):
        return [type(each).__name__ for each in (values[0], refs["key"], plain, *rest)]

    client = serving(kinds=kinds)
    ref = client.put(0.5)
    result = client.call("ps-0", "kinds", [ref], {"key": ref}, ref, ref, kwargs={"last": 1})
    assert result == ["float", "RRef", "RRef", "RRef"]


def test_local_value_is_read_only_and_for_the_owner_alone(serving):
    def peek(ref):
        value = ref.local_value(timeout=0)
        return value.sum(), value.flags.writeable, ref.confirmed

    client = serving(peek=peek)
    ref = client.remote("ps-0", "add", np.ones(2), np.ones(2))
    assert client.call("ps-0", "peek", ref) == (4, False, True)
    with pytest.raises(ps.InvalidArgument, match="ps-0"):
        ref.local_value()


def test_methods_act_on_one_instance(serving):
    client = serving(Counter=Counter)
    counter = client.remote("ps-0", "Counter", 10)
    assert counter.type() == "Counter"
    assert counter.call("add") == 11
    assert counter.call_async("add", kwargs={"amount": 2}).result() == 13
    assert counter.remote("add", 3).to_here() == 16
    assert counter.call("absorb", client.remote("ps-0", "Counter", 4)) == 20
    assert (counter.call("double", 4), counter.call("named", "!")) == (8, "Counter!")
    with pytest.raises(ps.InvalidArgument, match=r"Counter.add\(amount: int = 1\) -> int"):
        counter.call("add", 1, 2)
    for name in ("subtract", "label", "count"):
        with pytest.raises(ps.NotFound, match=name):
            counter.call(name)
    for name in ("_secret", "__init__"):
        with pytest.raises(ps.Error, match=name):
            counter.call(name)
    assert counter.call("add", 0) == 20


def test_calls_on_one_object_take_turns(serving):
    counter = serving(Counter=Counter).remote("ps-0", "Counter")
    assert ps.wait_all([counter.call_async("add") for _ in range(300)]) == list(range(1, 301))


def test_results_are_copied_before_the_next_turn(serving):
    class Weights:
        def __init__(self):
            self.values = np.zeros(1 << 18)
            self.promised = ps.Future()

        def step(self):
            self.values += 1
            return self.values

        def promise(self):
            return self.promised

        def keep_promise(self):
            self.promised.set_result(self.values)
            self.values += 100

    weights = serving(Weights=Weights).remote("ps-0", "Weights")
    results = [weights.remote("step") for _ in range(5)] + [weights.remote("promise")]
    weights.call("keep_promise")
    assert [np.unique(ref.to_here()).tolist() for ref in results] == [[1], [2], [3], [4], [5], [5]]


def test_what_cannot_be_sent_can_be_kept(serving):
    class Table(dict):
        pass

    client = serving(
        make=lambda: Counter(5), letters=lambda: {"a"}, Table=Table, odd=lambda: np.ones(1, "m8[s]")
    )
    assert client.remote("ps-0", "make").call("add") == 6
    assert client.remote("ps-0", "letters").call("issubset", "abc") is True
    assert client.remote("ps-0", "Table").call("setdefault", "key", 1) == 1
    for function, reason in [("make", "a Counter"), ("letters", "a set"), ("Table", r"use remote\(\)")]:
        with pytest.raises(ps.RemoteError, match=reason):
            client.call("ps-0", function)
    with pytest.raises(ps.RemoteError, match="timedelta64"):
        client.remote("ps-0", "odd").to_here()
    with pytest.raises(ps.Error, match="Counter"):
        client.remote("ps-0", "make").to_here()


def test_an_instance_is_freed_with_its_last_reference_in_an_idle_program(serving):
    instances = weakref.WeakSet()

    class Tracked:
        def __init__(self):
            instances.add(self)

    ref = serving(Tracked=Tracked).remote("ps-0", "Tracked")
    ref.type()
    assert len(instances) == 1
    ref.release()
    wait_until(lambda: not instances)


def test_a_function_that_keeps_the_gil_stalls_no_builtin(python):
    process = python("""
        import ctypes
        def hog():
            print("holding")
            ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)  # PyDLL keeps the GIL
        with ps.serve(functions={"hog": hog}) as server:
            print(server.address)
            ps.Future().result(120)
    """)
    with ps.connect(process.stdout.readline().strip(), timeout=20) as client:
        hog = client.call_async("ps-0", "hog")
        assert process.stdout.readline() == "holding\n"
        assert client.remote("ps-0", "sum", client.put(np.ones(1 << 20))).to_here() == 1 << 20
        assert not hog.done()
        print(file=process.stdin, flush=True)
        assert hog.result() is None


def test_a_server_has_psds_options_a_client_and_a_log(caplog):
    caplog.set_level(logging.DEBUG, "tensorhold.owner")
    options = {"metrics_listen": "127.0.0.1:0", "threads": 1, "leak_after": 1, "lease_ttl": 5}
    with ps.serve("solo", functions={"Counter": Counter}, **options) as server:
        assert server.client.members() == [ps.Member("solo", server.address)]
        counter = server.client.remote("solo", "Counter", 1)
        assert counter.local_value().count == 1
        server.client.put(np.ones(2)).to_here()[:] = 0  # raises unless the array is the caller's own
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.metrics_url) as page:
            assert b"tensorhold_rref_owned" in page.read()
        with pytest.raises(ps.Unavailable, match=server.address):
            ps.serve(listen=server.address)
        with pytest.raises(ps.InvalidArgument, match="stranger"):
            ps.serve("stranger", members={"solo": server.address})
    server.close()
    with pytest.raises(ps.Closed):
        counter.call("add")
    assert ("tensorhold.owner", logging.DEBUG, "granted a lease to 'solo'") in caplog.record_tuples


def test_a_function_can_call_the_object_that_it_gets_as_a_reference():
    def bump(counter):
        return counter.call("add", 2, timeout=30)

    with (
        ps.serve(functions={"Counter": Counter, "bump": bump}) as server,
        ps.connect(server.address) as client,
    ):
        assert client.call("ps-0", "bump", client.remote("ps-0", "Counter", 1)) == 3


def test_close_warns_of_asynchronous_work_that_it_gives_up(caplog):
    never = ps.Future()
    with ps.serve(functions={"wait": lambda: never}) as server:
        client = ps.connect(server.address)
        client.call_async("ps-0", "wait")
        client.close(timeout=0.05)
        never.set_result(None)
    [warning] = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "call 'wait' on ps-0" in warning.getMessage()


def test_a_chain_of_hosted_objects_is_freed_on_an_idle_server():
    class Link:
        def __init__(self, rest):
            self.rest = rest
            alive.add(self)

    alive = weakref.WeakSet()
    with ps.serve(functions={"Link": Link}) as server, ps.connect(server.address) as client:
        head = None
        for _ in range(3000):
            head = client.remote("ps-0", "Link", head)
        client.flush()
        assert len(alive) == 3000
        head.release()
        wait_until(lambda: not alive)


def test_a_container_that_cannot_be_sent_is_not_hosted_in_silence():
    with (
        ps.serve(functions={"state": lambda: {None: "step"}}) as server,
        ps.connect(server.address) as client,
        pytest.raises(ps.RemoteError, match="key must be a str"),
    ):
        client.remote("ps-0", "state").to_here()


def test_returning_a_failed_future_frees_the_arguments_without_the_cyclic_collector():
    def refuse(ref):
        future = ps.Future()
        future.set_exception(KeyError(ref.id))
        return future

    gc.disable()
    try:
        with ps.serve(functions={"refuse": refuse}) as server, ps.connect(server.address) as client:
            with pytest.raises(ps.RemoteError, match="KeyError"), client.put(1) as ref:
                client.call("ps-0", "refuse", ref)
            wait_until(lambda: client.debug_info("ps-0")["num_owner_rrefs"] == 0)
    finally:
        gc.enable()


def test_an_rref_is_not_made_from_a_value():
    with pytest.raises(ps.InvalidArgument, match=r"client\.put"):
        ps.RRef(np.ones(2))
