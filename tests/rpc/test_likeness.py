"""Programs whose results must be those that they have on torch's own RPC."""

import errno
import queue
import time

import numpy as np
import pytest

from .jobs import job, rpc

torch = pytest.importorskip("torch")


def same(value):
    return value


def doubled_later(rref):
    time.sleep(0.1)
    return rref.to_here() * 2


def added(one, other):
    return one.to_here() + other.to_here()


class Box:
    def __init__(self):
        self.items = queue.SimpleQueue()

    def get(self):
        return self.items.get()

    def put_and_read(self, item, pending):
        self.items.put(item)
        return pending.to_here()


@job()
def test_a_call_starts_while_the_objects_that_it_is_given_are_unfinished():
    first = rpc.remote("w1", doubled_later, (rpc.RRef(1),))
    last = rpc.remote("w1", doubled_later, (rpc.remote("w0", doubled_later, (first,)),))
    assert rpc.rpc_sync("w1", added, (first, last), timeout=30) == 10
    box = rpc.remote("w1", Box)
    assert box.rpc_sync(timeout=30).put_and_read(5, box.remote().get()) == 5


def zero_the_first(first, *others):
    first.zero_()
    return first, *others


@job()
def test_tensors_that_overlap_still_do_on_both_ways():
    for size in (4, 400):
        whole = torch.arange(1.0, 1 + size * size).reshape(size, size)
        views = (
            whole[1:3],
            whole.detach(),
            whole.T,
            whole[2:, 1],
            whole[3],
            whole.clone(),
            whole[0].expand(2, size),
        )
        back = rpc.rpc_sync("w1", zero_the_first, views)
        zero_the_first(*views)
        for both in (views, back):
            both[1][3] = -1
        assert all(map(torch.equal, back, views))


def look_up(key):
    return {}[key]


def read(path):
    open(path).close()


@job()
def test_results_of_torch_and_errors_keep_their_types_and_fields():
    x = torch.tensor([[1.0, 5], [7, 2]])
    top = rpc.rpc_sync("w1", same, (rpc.rpc_sync("w1", torch.max, (x, 0)),))
    assert (top.values.tolist(), top.indices.tolist()) == ([7, 5], [1, 0])
    layer = torch.nn.Linear(2, 2)
    layer.weight.role = "tied"
    remote = rpc.remote("w1", same, (layer,))
    assert remote.rpc_sync().load_state_dict(layer.state_dict()).missing_keys == []
    assert remote.to_here().weight.role == "tied"
    packed = torch.nn.utils.rnn.pack_sequence([x[0], x[1, :1]])
    assert torch.equal(rpc.rpc_sync("w1", same, (packed,)).batch_sizes, packed.batch_sizes)
    dtypes = [np.float32, *map(np.dtype, (">f4", "U5", "bool", "bfloat16", "datetime64[s]"))]
    assert rpc.rpc_sync("w1", same, (dtypes,)) == dtypes

    for key in ((1, 2), np.int64(1)):
        with pytest.raises(KeyError):
            rpc.rpc_sync("w1", look_up, (key,))
    with pytest.raises(FileNotFoundError) as missing:
        rpc.rpc_sync("w1", read, ("/no/such/file",))
    assert (missing.value.errno, missing.value.filename) == (errno.ENOENT, "/no/such/file")


class Scaled(rpc.RemoteModule):
    def forward(self, tensor):
        return 2 * super().forward(tensor)


@job()
def test_a_subclass_of_remote_module_does_not_arrive_as_a_plain_one():
    with pytest.raises(ValueError, match="Scaled"):
        rpc.rpc_sync("w1", same, (Scaled("w1", torch.nn.Identity),))
