"""Futures, their continuations, and asyncio."""

import asyncio
import contextvars
import gc
import threading
import time
import traceback
import weakref

import numpy as np
import pytest
from support.waiting import wait_until

import tensorhold as ps


class Captured:
    pass


def raising(error):
    def callback(_):
        raise error

    return callback


def test_a_future_completes_once():
    future = ps.Future()
    assert not future.done()
    future.set_result(1)
    with pytest.raises(ps.Conflict, match="already complete"):
        future.set_result(2)
    with pytest.raises(ps.Conflict, match="already complete"):
        future.set_exception(ValueError())
    assert (future.done(), future.result(), future.exception()) == (True, 1, None)


def test_only_a_manual_future_can_be_set(shared_client):
    for future in (ps.Future().then(print), shared_client.call_async("ps-0", "identity", 1)):
        with pytest.raises(ps.Conflict, match="completes by itself"):
            future.set_result(2)


def test_a_failed_future_gives_the_same_error_each_time(shared_client):
    manual = ps.Future()
    manual.set_exception(ps.NotFound("gone"))
    for future in (manual, shared_client.call_async("ps-0", "missing")):
        depths = set()
        for _ in range(3):
            with pytest.raises(ps.NotFound) as raised:
                future.result()
            assert raised.value is future.exception()
            depths.add(len(traceback.extract_tb(raised.value.__traceback__)))
        assert len(depths) == 1


def test_a_request_gives_the_same_result_each_time(shared_client):
    future = shared_client.call_async("ps-0", "identity", np.ones(3))
    assert future.result() is future.result()


def test_a_wait_that_times_out_can_be_tried_again(serving):
    answer = ps.Future()
    request = serving(later=lambda: answer).call_async("ps-0", "later")
    for future in (answer, request, request.then(id)):
        with pytest.raises(ps.Timeout):
            future.result(0.01)
    threading.Thread(target=answer.set_result, args=(7,)).start()
    assert (answer.result(), request.result()) == (7, 7)


def test_a_wait_without_a_timeout_still_ends(serving, monkeypatch):
    monkeypatch.setattr(ps._future, "DEFAULT_TIMEOUT", 0.05)
    never = ps.Future()
    with pytest.raises(ps.Timeout):
        never.result()

    async def wait():
        await never

    with pytest.raises(ps.Timeout):
        asyncio.run(wait())
    request = serving(later=lambda: never).call_async("ps-0", "later", timeout=0.3)
    assert request.exception().owner == "ps-0"


@pytest.mark.parametrize("timeout", [-1, float("nan"), "soon"])
def test_a_bad_timeout_is_refused(timeout):
    future = ps.Future()
    future.set_result(1)
    with pytest.raises(ps.InvalidArgument):
        future.result(timeout)


@pytest.fixture(params=["manual", "complete", "request"])
def ten(request, shared_client):
    """A future of 10, and the function to call once its continuations are added."""
    if request.param == "request":
        return shared_client.call_async("ps-0", "identity", 10), lambda: None
    future = ps.Future()
    if request.param == "complete":
        future.set_result(10)
        return future, lambda: None
    return future, lambda: future.set_result(10)


def test_siblings_and_chains_get_their_own_results(ten):
    parent, complete = ten
    error = KeyError("only mine")
    plus = parent.then(lambda done: done.result() + 1)
    failed = parent.then(raising(error))
    times = parent.then(lambda done: done.result() * 2)
    chained = plus.then(lambda done: done.result() * 3)
    recovered = failed.then(lambda done: type(done.exception()).__name__)
    passed_on = failed.then(lambda done: done.result())
    complete()
    assert ps.wait_all([parent, plus, times, chained, recovered]) == [10, 11, 20, 33, "KeyError"]
    assert failed.exception() is error
    assert passed_on.exception() is error


def test_a_returned_future_is_unwrapped(ten, shared_client):
    parent, complete = ten
    inner = ps.Future()
    manual = parent.then(lambda _: inner)
    request = parent.then(lambda done: shared_client.call_async("ps-1", "identity", [done.result()]))
    failed = parent.then(lambda _: shared_client.call_async("ps-1", "missing"))
    complete()
    assert request.result() == [10]
    assert isinstance(failed.exception(), ps.NotFound)
    assert not manual.done()
    inner.set_result("late")
    assert manual.result() == "late"


def test_a_callback_runs_in_the_context_of_whoever_added_it(ten):
    parent, complete = ten
    who = contextvars.ContextVar("who")
    who.set("adder")
    child = parent.then(lambda _: who.get())
    who.set("completer")
    complete()
    assert child.result() == "adder"


def test_callbacks_may_block_on_each_other_and_on_requests(shared_client):
    barrier = threading.Barrier(20, timeout=20)

    def meet(done):
        barrier.wait()
        return shared_client.call("ps-1", "identity", done.result())

    futures = [shared_client.call_async("ps-0", "identity", number).then(meet) for number in range(20)]
    assert ps.wait_all(futures) == list(range(20))


def test_a_future_dropped_unfinished_frees_its_callbacks():
    captured = Captured()
    watched = weakref.ref(captured)
    future = ps.Future()
    child = future.then(lambda _, captured=captured: captured)
    del captured
    assert watched() is not None
    del future
    assert watched() is None
    assert not child.done()


def test_a_finished_request_frees_its_callbacks(shared_client):
    captured = Captured()
    watched = weakref.ref(captured)
    future = shared_client.call_async("ps-0", "identity", 1)
    child = future.then(lambda _, captured=captured: None)
    del captured
    child.result()
    wait_until(lambda: watched() is None)


def test_a_future_does_not_pin_a_reference_that_it_gave(client):
    future = client.put([client.put(1, on="ps-0")], on="ps-1").to_here_async()
    future.result()[0].release()
    wait_until(lambda: client.debug_info("ps-0")["num_owner_rrefs"] == 0)


def test_long_chains_complete_and_are_freed_on_a_small_stack(python):
    process = python("""
        import gc, threading, weakref

        def chain(length, step):
            first = last = ps.Future()
            for _ in range(length):
                last = last.then(step)
            return first, last

        def main():
            first, last = chain(1_000_000, lambda done: done.result() + 1)
            first.set_result(0)
            print(last.result())

            first, last = chain(1_000_000, print)
            watched = weakref.ref(last)
            del first, last
            print(watched())

            futures = [ps.Future() for _ in range(20_000)]
            for future, following in zip(futures, futures[1:]):
                future.then(lambda done, following=following: following.set_result(done.result() + 1))
            futures[0].set_result(0)
            print(futures[-1].result())

        gc.disable()
        threading.stack_size(256 * 1024)
        (thread := threading.Thread(target=main)).start()
        thread.join()
    """)
    assert process.communicate(timeout=300) == ("1000000\nNone\n19999\n", "")
    assert process.returncode == 0


def test_wait_all_waits_for_all_before_it_raises():
    failed, slow = ps.Future(), ps.Future()
    failed.set_exception(KeyError("first"))
    with pytest.raises(ps.Timeout):
        ps.wait_all([failed, slow], timeout=0.01)
    slow.set_exception(ValueError("second"))
    with pytest.raises(KeyError, match="first"):
        ps.wait_all(iter([failed, slow]))
    assert ps.wait_all([]) == []
    with pytest.raises(ps.InvalidArgument, match="takes futures, not int"):
        ps.wait_all([1])


def test_flush_raises_the_errors_that_nobody_looked_at(client):
    def fail():
        return client.call_async("ps-0", "missing")

    wait_until(fail().done)
    with pytest.raises(ps.NotFound):
        client.flush()
    client.flush()

    fail().then(lambda _: None).result()
    with pytest.raises(ps.NotFound):
        client.flush()

    wait_until(client.call_async("ps-0", "identity", 1).then(lambda _: fail()).done)
    gc.collect()
    with pytest.raises(ps.NotFound):
        client.flush()

    fail().exception()
    fail().then(lambda done: done.exception()).result()
    client.flush()


def test_futures_can_be_awaited(shared_client):
    async def main():
        calls = [shared_client.call_async("ps-0", "identity", number) for number in range(50)]
        assert await asyncio.gather(*calls) == list(range(50))
        assert await calls[1].then(lambda done: -done.result()) == -1
        with pytest.raises(ps.NotFound):
            await shared_client.call_async("ps-0", "missing")

    asyncio.run(main())


def test_awaiting_leaves_the_loop_free_and_can_be_cancelled():
    future, abandoned = ps.Future(), ps.Future()

    async def main():
        for each in (future, abandoned):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(each, 0.01)
        asyncio.get_running_loop().call_soon(future.set_result, "from the loop")
        return await future

    assert asyncio.run(main()) == "from the loop"
    abandoned.set_result("after the loop has closed")
    assert abandoned.result() == "after the loop has closed"


def test_a_child_waits_for_the_deadline_of_a_request_that_its_continuation_makes(monkeypatch):
    monkeypatch.setattr("tensorhold._future.DEFAULT_TIMEOUT", 1.0)
    with ps.serve(functions={"nap": lambda: time.sleep(2)}) as server, ps.connect(server.address) as client:
        first = client.call_async("ps-0", "identity", 1)
        assert first.then(lambda _: client.call_async("ps-0", "nap")).result() is None


def test_only_an_error_that_nobody_read_is_logged(caplog):
    gc.collect()
    caplog.clear()
    root = ps.Future()
    read, unread = root.then(lambda _: {}["read"]), root.then(lambda _: {}["unread"])
    root.set_result(None)
    assert isinstance(read.exception(), KeyError)
    del read, unread
    gc.collect()
    assert [record.exc_info[1].args for record in caplog.records] == [("unread",)]
