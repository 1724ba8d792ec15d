"""Torch's CUDA tensors on a GPU that Tensorhold cannot use. Real torch plays one, with host memory."""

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


@pytest.mark.parametrize("how", ["result", "done", "flush", "close"])
def test_every_way_to_see_an_async_pull_end_finds_the_tensor_filled(cluster, stored, monkeypatch, how):
    copy, caller = torch.Tensor.copy_, threading.current_thread()
    seen = threading.Event()

    def slow_copy(self, source):
        if threading.current_thread() is not caller:
            seen.wait(0.2)
        return copy(self, source)

    monkeypatch.setattr(Unreachable, "copy_", slow_copy, raising=False)
    out = on_gpu(torch.zeros(3, 4))
    with ps.connect(cluster.address) as own:
        pulled = own.parameters("w").pull_async(out)
        wait_until(pulled.done) if how == "done" else getattr(pulled if how == "result" else own, how)()
        filled = holds(out, GRID)
    seen.set()
    assert filled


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
