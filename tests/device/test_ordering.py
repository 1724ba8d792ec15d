"""Our work takes its place in the streams of Python code, and the host waits for none of them."""

import asyncio
import contextlib
import gc
import itertools
import signal
import threading
import time
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.peer import paused
from support.waiting import wait_until

import tensorhold as ps


@pytest.fixture
def ones(rig, client):
    """A set of 1000 ones that adds up its pushes. It has been used, so all that is lazy is loaded."""
    stored = client.parameters("w", np.ones(1000, np.float32), optimizer=ps.Sum())
    stored.push_pull(rig.full(0), out=rig.full(0))
    return stored


def test_a_put_waits_for_no_stream_and_sends_what_its_place_in_it_holds(rig, client, ones):
    with rig.new_stream():
        tensor = rig.full(0)
        with rig.held():
            rig.fill(tensor, 7)
            ref = client.put(tensor)
            rig.fill(tensor, 8)
            assert not ref.confirmed
    assert_array_equal(ref.to_here(), 7)


def test_a_push_and_a_pull_take_their_places_in_the_stream(rig, ones):
    with rig.new_stream():
        gradient, weights = rig.full(0), rig.full(0)
        with rig.held():
            rig.fill(gradient, 2)
            rig.fill(weights, -1)
            earlier = rig.start_read(weights)
            pushed, pulled = ones.push_async(gradient), ones.pull_async(weights)
            assert not pushed.done()
        assert_array_equal(rig.read(pulled.result()), 3)
    assert_array_equal(earlier(), -1)


def test_a_pull_returns_while_its_stream_is_busy(rig, ones):
    with rig.new_stream():
        weights = rig.full(0)
        with rig.held():
            rig.fill(weights, -1)
            reading = rig.start_read(ones.pull(weights))
    assert_array_equal(reading(), 1)


def test_a_busy_default_stream_holds_up_no_call_on_another(rig, ones):
    gradient = rig.full(2)
    rig.finish()
    with rig.held(others_run=True), rig.new_stream():
        ones.push(gradient)
    assert_array_equal(ones.pull(), 3)


def by_result(future, use):
    future.result()
    return use()


def by_exception(future, use):
    future.exception()
    return use()


def by_await(future, use):
    async def wait():
        await future
        return use()

    return asyncio.run(wait())


def by_wait_all(future, use):
    failed = ps.Future()
    failed.set_exception(KeyError("first"))
    with pytest.raises(KeyError):
        ps.wait_all([failed, future])
    return use()


def by_a_child(future, use):
    relay = ps.Future()
    child = relay.then(lambda _: future)
    relay.set_result(None)
    return by_result(child, use)


def by_a_callback(future, use):
    return future.then(lambda _: use()).result()


WAYS = [by_result, by_exception, by_await, by_wait_all, by_a_child, by_a_callback]


@pytest.mark.parametrize("wait", WAYS)
def test_the_stream_that_waits_for_a_pull_reads_what_it_wrote(rig, ones, wait):
    with rig.new_stream():
        weights = rig.full(0)
        with rig.held():
            rig.fill(weights, -1)
            pulled = ones.pull_async(weights)
            readings = []
            for _ in range(2):  # not only the first to look
                with rig.new_stream():
                    readings.append(wait(pulled, lambda: rig.start_read(weights)))
    for reading in readings:
        assert_array_equal(reading(), 1)


@pytest.mark.parametrize("wait", WAYS)
def test_the_stream_that_waits_for_a_result_reads_what_a_slow_producer_wrote(rig, wait):
    future = ps.Future()
    with rig.new_stream():
        tensor = rig.full(0)
        value = {"a": [1, (tensor,)]}
        value["a"].append(value)
        with rig.held():
            rig.fill(tensor, 7)
            future.set_result(value)
            with rig.new_stream():
                reading = wait(future, lambda: rig.start_read(tensor))
    assert_array_equal(reading(), 7)
    assert future.result() is value


def test_a_continuation_that_moves_to_another_gpu_orders_its_child_there(rig):
    if ps.device_count() < 2:
        pytest.skip("it takes two GPUs")
    future = ps.Future()
    child = future.then(lambda _: rig.slowly_fill(rig.full(0, device=1), 7))
    with rig.new_stream(1):
        future.set_result(rig.full(1))
    with rig.new_stream(1):
        assert_array_equal(rig.read(child.result()), 7)


def test_a_device_array_in_a_future_orders_the_tensors_that_share_it(rig, torch, client):
    array = client.put(np.zeros(1000, np.float32)).to_here(device="cuda:0")
    future = ps.Future()
    with rig.new_stream():
        tensor = rig.slowly_fill(torch.from_dlpack(array), 7)
        future.set_result(array)
    with rig.new_stream():
        assert future.result() is array
        assert_array_equal(rig.read(tensor), 7)


def test_torch_keeps_a_result_for_the_stream_that_waited(rig, torch):
    future = ps.Future()
    with rig.new_stream():
        future.set_result(rig.full(7))
        producer = torch.cuda.current_stream()
    with rig.new_stream(), rig.held():
        reading = rig.start_read(future.result())
        if rig.is_double:  # which has no caching allocator to tempt
            assert future.result().streams_recorded[0] == torch.cuda.current_stream().cuda_stream
        del future
        with torch.cuda.stream(producer):
            rig.full(8)
    assert_array_equal(reading(), 7)


def test_a_fetched_array_is_not_reused_while_its_consumer_reads_it(rig, torch, client):
    sevens, eights = (client.put(np.full(1000, value, np.float32)) for value in (7, 8))
    array = sevens.to_here(device="cuda:0")
    with rig.new_stream(), rig.held():
        reading = rig.start_read(torch.from_dlpack(array))
        del array
        with rig.new_stream():
            eights.to_here(device="cuda:0")
    assert_array_equal(reading(), 7)


def test_our_memory_in_a_tensor_of_torchs_is_kept_for_the_stream_that_waited(rig, torch, client):
    sevens, eights = (client.put(np.full(1000, value, np.float32)) for value in (7, 8))
    future = ps.Future()
    future.set_result(torch.from_dlpack(sevens.to_here(device="cuda:0")))
    with rig.new_stream(), rig.held():
        tensor = future.result()
        del future
        reading = rig.start_read(tensor)
        del tensor
        with rig.new_stream():
            eights.to_here(device="cuda:0").numpy()
    assert_array_equal(reading(), 7)


def test_a_tensor_is_kept_until_its_stream_has_let_us_read_it(rig, client, ones):
    with rig.new_stream():
        tensor = rig.full(7)
        alive = weakref.ref(tensor)
        with rig.held():
            ref = client.put(tensor)
            del tensor
            gc.collect()
            client.debug_info()  # the end of a call releases what was dropped
            assert alive() is not None
    assert_array_equal(ref.to_here(), 7)
    wait_until(lambda: alive() is None)


@pytest.mark.parametrize("error", [ps.Timeout, KeyboardInterrupt])
def test_a_fetch_that_was_given_up_writes_nothing_later(rig, serving, error):
    answer = ps.Future()
    client = serving(later=lambda: answer)
    ref = client.remote("ps-0", "later")
    interrupt = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with rig.new_stream():
        out = rig.full(0)
        with rig.held(), pytest.raises(error):
            if error is KeyboardInterrupt:
                interrupt.start()
            ref.to_here(out, timeout=0.05 if error is ps.Timeout else 30)
        rig.fill(out, 5)
        answer.set_result(np.ones(1000, np.float32))
        assert_array_equal(ref.to_here(), 1)
        assert_array_equal(rig.read(out), 5)


def test_what_a_failed_pull_did_write_comes_before_the_waiters_own_writes(rig):
    shape = (1 << 20,)  # enough to be cut in two
    with ps.local_cluster(owners=2) as cluster, ps.connect(cluster.address) as client:
        stored = client.parameters("w", np.ones(shape, np.float32))
        weights = stored.pull(rig.full(0, shape))
        rig.finish()

        def only_the_home_answers(home, other):
            with rig.new_stream(), rig.held(), contextlib.ExitStack() as stack:
                with paused(home.pid):
                    pulled = stored.pull_async(weights, timeout=0.8)
                    client.call(other.name, "identity", 0)  # it has its part, and is telling the home so
                    time.sleep(0.05)
                    stack.enter_context(paused(other.pid))
                with rig.new_stream():
                    outcome = pulled.exception().outcome
                    rig.fill(weights, 5)
            rig.finish()
            assert_array_equal(rig.read(weights), 5)
            return outcome == "ran"

        guesses = itertools.cycle(itertools.permutations(cluster.owners))
        wait_until(lambda: only_the_home_answers(*next(guesses)), 60)


def test_another_librarys_array_is_read_after_the_handshake_and_free_on_return(rig, client):
    with rig.new_stream():
        tensor = rig.slowly_fill(rig.full(0), 7)
        array = rig.foreign(tensor)
        ref = client.put(array)
    with rig.new_stream():
        rig.fill(tensor, 8)
    assert_array_equal(ref.to_here(), 7)
    (stream,) = array.streams_given
    assert stream > 2


@pytest.mark.parametrize(
    "fill", [lambda ones, out: ones.pull(out), lambda ones, out: ones.pull_async(out).result()]
)
def test_another_librarys_array_is_filled_for_any_stream(rig, ones, fill):
    with rig.new_stream():
        tensor = rig.slowly_fill(rig.full(0), -1)
        fill(ones, rig.foreign(tensor))
    with rig.new_stream():
        assert_array_equal(rig.read(tensor), 1)


def test_another_librarys_array_in_a_future_is_ready_for_any_stream(rig):
    future = ps.Future()
    with rig.new_stream():
        tensor = rig.slowly_fill(rig.full(0), 7)
        future.set_result([rig.foreign(tensor)])
    with rig.new_stream():
        future.result()
        assert_array_equal(rig.read(tensor), 7)
