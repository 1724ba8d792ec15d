"""Torch's CUDA tensors on a GPU that Tensorhold cannot use. Real torch plays one, with host memory."""

import asyncio
import threading
from contextlib import nullcontext

import numpy as np
import pytest
from support.waiting import wait_until

import tensorhold as ps

torch = pytest.importorskip("torch")

GRID = torch.arange(12.0).reshape(3, 4)


class Unreachable(torch.Tensor):
    """It says that it is on a GPU which no machine has, and gives its elements up only to torch."""

    is_cpu, is_cuda = False, True

    def get_device(self):
        return 200

    def cpu(self):
        return self.as_subclass(torch.Tensor).clone()

    def __dlpack__(self, **options):
        raise AssertionError("its memory was asked for")


def on_gpu(tensor):
    return tensor.clone().as_subclass(Unreachable)


def holds(tensor, expected):
    return torch.equal(tensor.cpu(), expected)


@pytest.fixture(autouse=True)
def cuda(monkeypatch):
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)


@pytest.fixture(scope="module")
def cluster():
    with ps.local_cluster() as started:
        yield started


@pytest.fixture
def stored(client):
    return client.parameters("w", on_gpu(GRID), optimizer=ps.Sum())


def test_values_are_read_and_filled(client):
    ref = client.put({"a": on_gpu(GRID).t(), "b": on_gpu(GRID).bfloat16().requires_grad_()}).to_here()
    assert np.array_equal(ref["a"], GRID.T) and np.array_equal(ref["b"].astype(np.float32), GRID)
    whole = on_gpu(torch.zeros(4, 6))
    view = whole[:, ::2].t()
    assert client.put(GRID).to_here(out=view) is view
    assert holds(view, GRID) and holds(whole[:, 1::2], torch.zeros(4, 3))


def test_a_set_steps_a_parameter_in_place(stored):
    weights = on_gpu(GRID).requires_grad_()
    assert stored.push_pull(weights, weights) is weights
    assert holds(weights.detach(), 2 * GRID)


def test_a_table_takes_ids_and_rows(client):
    table = client.table("t", 4, init=ps.Zeros(), optimizer=ps.Sum())
    ids, out = on_gpu(torch.tensor([5, 7, 9])), on_gpu(torch.zeros(3, 4))
    table.push_async(ids, on_gpu(GRID))
    assert table.pull_async(ids, out=out).result() is out
    assert holds(out, GRID)


async def awaited(future):
    return await future


WAITS = {
    "result": lambda client, start: start().result(),
    "exception": lambda client, start: start().exception(),
    "done": lambda client, start: wait_until(start().done),
    "await": lambda client, start: asyncio.run(awaited(start())),
    "wait_all": lambda client, start: ps.wait_all([start()]),
    "flush": lambda client, start: (start(), client.flush()),
    "close": lambda client, start: (start(), client.close()),
    "result of a chain": lambda client, start: returned_by_a_callback(start()).result(),
    "done of a chain": lambda client, start: wait_until(returned_by_a_callback(start()).done),
}


def returned_by_a_callback(future):
    first = ps.Future()
    chain = first.then(lambda _: future)
    first.set_result(None)
    return chain


@pytest.mark.parametrize("tensors", ["numpy", "torch"])
@pytest.mark.parametrize("how", WAITS)
def test_every_way_to_see_an_async_pull_end_finds_the_tensor_filled(
    cluster, stored, monkeypatch, how, tensors
):
    copy, caller = torch.Tensor.copy_, threading.current_thread()
    seen = threading.Event()

    def slow_copy(self, source):
        if threading.current_thread() is not caller:
            seen.wait(0.2)
        return copy(self, source)

    monkeypatch.setattr(Unreachable, "copy_", slow_copy, raising=False)
    out = on_gpu(torch.zeros(3, 4))
    with ps.connect(cluster.address, tensors=tensors) as own:
        WAITS[how](own, lambda: own.parameters("w").pull_async(out))
        filled = holds(out, GRID)
    seen.set()
    assert filled


@pytest.mark.parametrize("copy", [True, False])
def test_an_async_call_has_read_the_tensor_when_it_returns(client, copy):
    value = on_gpu(torch.ones(512, 512))  # too large for the binding to copy anyway
    large = client.parameters("large", value, optimizer=ps.SGD(lr=1))
    started = [
        large.push_async(value, settings={"lr": 3}, copy=copy),
        client.publish_async("p", value, copy=copy),
        client.call_async("ps-0", "sum", value, copy=copy),
    ]
    value.zero_()
    assert ps.wait_all(started)[-1] == 512 * 512
    assert (large.pull() == -2).all() and client.latest("p").pull().all()


def test_a_callback_finds_the_tensor_filled(stored):
    out = on_gpu(torch.zeros(3, 4))
    assert stored.pull_async(out).then(lambda _: holds(out, GRID)).result()


def test_a_pull_whose_future_is_dropped_still_fills_the_tensor(stored):
    out = on_gpu(torch.zeros(3, 4))
    stored.pull_async(out)
    wait_until(lambda: holds(out, GRID))


def test_a_refused_call_leaves_the_tensor_as_it_was(stored):
    out = on_gpu(torch.ones(5))
    with pytest.raises(ps.InvalidArgument, match="shape"):
        stored.pull(out)
    assert holds(out, torch.ones(5))


def test_a_captured_stream_is_refused(stored, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(ps.InvalidArgument, match="'cuda:200' is being captured"):
        stored.push(on_gpu(GRID))
