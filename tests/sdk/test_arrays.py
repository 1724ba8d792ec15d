"""Arrays in, arrays out, and `out=`."""

import array
import ctypes
import weakref

import ml_dtypes
import numpy as np
import pytest
from support.waiting import wait_until

import tensorhold as ps

from . import dtypes
from .dtypes import assert_identical, random_bits

VIEWS = {
    "transposed": lambda a: a.T,
    "sliced": lambda a: a[1:, ::2, 3:5],
    "reversed": lambda a: a[::-1, :, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[0, 0], (7, a.shape[2])),
    "0-d": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, :0],
}


class OnlyDLPack:
    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


def round_trip(client, value):
    return client.call("ps-0", "identity", value)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_and_layout_keeps_its_bits(shared_client, dtype):
    whole = random_bits(dtype, (5, 40, 30))
    for view in VIEWS.values():
        sent = view(whole)
        assert_identical(round_trip(shared_client, sent), sent)
        assert_identical(shared_client.call_async("ps-0", "identity", sent).result(), sent)


@pytest.mark.parametrize("dtype", [each for each in dtypes.ALL if each != np.float64], ids=str)
def test_a_numpy_scalar_is_a_0d_tensor(shared_client, dtype):
    assert_identical(round_trip(shared_client, dtype.type(1)), np.ones((), dtype))


def test_a_large_strided_array_arrives_whole(shared_client):
    sent = random_bits(np.dtype("float32"), (1500, 2001))[:, ::-2].T
    assert_identical(shared_client.put(sent).to_here(), sent)


def test_unaligned_and_foreign_byte_order_are_converted(shared_client):
    expected = np.arange(5, dtype=np.int32)
    unaligned = np.frombuffer(b"\0" + expected.tobytes(), np.int32, offset=1)
    field = np.array([(0, number) for number in range(5)], dtype="u1,i4")["f1"]
    for sent in (unaligned, field, expected.astype(expected.dtype.newbyteorder())):
        assert_identical(round_trip(shared_client, sent), expected)


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (array.array("h", [1, -2]), np.array([1, -2], np.int16)),
        (array.array("q", [1, -2]), np.array([1, -2], np.int64)),
        (bytearray(b"ab"), np.array([97, 98], np.uint8)),
        (memoryview(b"abcd")[::2], np.array([97, 99], np.uint8)),
        ((ctypes.c_float * 2)(1, 2), np.array([1, 2], np.float32)),
        (np.arange(2.0).view(np.recarray), np.arange(2.0)),
        (OnlyDLPack(np.arange(6.0).reshape(2, 3).T), np.arange(6.0).reshape(2, 3).T),
        (OnlyDLPack(np.broadcast_to(np.True_, 3)), np.ones(3, bool)),
    ],
)
def test_buffers_and_dlpack_are_tensors(shared_client, sent, expected):
    assert_identical(round_trip(shared_client, sent), expected)


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (np.array(["text"]), "dtype <U4 is not supported"),
        (np.array([None]), "dtype object is not supported"),
        (np.zeros(1, "datetime64[s]"), "datetime64"),
        (np.zeros(1, ml_dtypes.float8_e4m3fnuz), "float8_e4m3fnuz is not supported"),
        (np.ma.masked_array([1, 2], [True, False]), "would lose its mask"),
        (OnlyDLPack(np.array(["text"])), "cannot be exported through DLPack"),
    ],
)
def test_other_arrays_are_refused(shared_client, sent, message):
    with pytest.raises(ps.InvalidArgument, match=message):
        shared_client.put(sent)


@pytest.mark.parametrize("size", [3, 1 << 20])
def test_put_and_remote_copy_and_results_are_the_callers_own(shared_client, size):
    source = np.ones(size, np.float32)
    refs = [shared_client.put(source), shared_client.remote("ps-0", "identity", source)]
    source[:] = 2
    for ref in refs:
        ref.to_here()[:] = 3
        assert_identical(ref.to_here(), np.ones(size, np.float32))


def test_a_result_outlives_its_client(cluster):
    with ps.connect(cluster.address) as client:
        result = round_trip(client, np.arange(100_000))
    del client
    assert_identical(result, np.arange(100_000))


def test_out_is_filled_and_returned(shared_client):
    value = random_bits(np.dtype(ml_dtypes.bfloat16), (3, 4))
    ref = shared_client.put(value)
    for fetch in (ref.to_here, lambda out: ref.to_here_async(out).result()):
        around = np.zeros((4, 6), ml_dtypes.bfloat16)
        out = around[:, ::2].T
        assert fetch(out) is out
        assert_identical(out, value)
        assert not around[:, 1::2].any()


def test_out_may_be_a_buffer_or_dlpack(shared_client):
    ref = shared_client.put(np.array([1, 2], np.uint8))
    buffer = bytearray(2)
    assert ref.to_here(out=buffer) is buffer
    buffer.append(3)  # raises while anyone still holds the buffer
    assert buffer == b"\1\2\3"
    assert ref.to_here(out=OnlyDLPack(np.zeros(2, np.uint8))).source.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.broadcast_to(np.int32(0), 2), "out: the array is read-only"),
        (OnlyDLPack(np.broadcast_to(np.int32(0), 2)), "out: the array is read-only"),
        (np.zeros(2, np.dtype(np.int32).newbyteorder()), "byte order"),
        (np.int32(0), "scalar cannot be filled"),
        ([0, 0], "a list is not an array"),
        (np.zeros(3, np.int32), r"\(3,\)"),
        (np.zeros(2, np.int64), "int64"),
    ],
)
def test_an_unfit_out_is_refused(shared_client, out, message):
    with pytest.raises(ps.InvalidArgument, match=message):
        shared_client.put(np.ones(2, np.int32)).to_here(out=out)


def test_a_device_that_is_not_there_is_named(shared_client):
    ref = shared_client.put(np.ones(2), device="cpu")
    assert ref.to_here(device="cpu").tolist() == [1, 1]
    with pytest.raises(ps.InvalidArgument, match="cuda:3"):
        ref.to_here(device="cuda:3")
    with pytest.raises(ps.InvalidArgument, match="abacus"):
        shared_client.put(1, device="abacus")


def test_an_async_call_keeps_its_arrays_alive_and_then_lets_go(shared_client):
    futures, watched = [], []
    for number in range(8):
        sent = np.full(1 << 19, number, np.float32)
        watched.append(weakref.ref(sent))
        futures.append(shared_client.call_async("ps-0", "identity", sent))
    del sent
    for number, result in enumerate(ps.wait_all(futures)):
        assert (result == number).all()
    wait_until(lambda: all(each() is None for each in watched))


def test_a_blocking_call_lets_go_before_it_returns(shared_client):
    sent = np.ones(1 << 19)
    watched = weakref.ref(sent)
    round_trip(shared_client, sent)
    del sent
    assert watched() is None


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_torch_tensors_go_in_and_come_out(shared_client, dtype):
    torch = pytest.importorskip("torch")
    expected = random_bits(dtype, (4, 6))
    tensor = torch.from_numpy(expected.view(np.uint8)).view(getattr(torch, dtype.name))
    assert_identical(round_trip(shared_client, tensor.T), expected.T)
    out = torch.empty_like(tensor)
    assert shared_client.put(expected).to_here(out=out) is out
    assert torch.equal(out.view(torch.uint8), tensor.view(torch.uint8))


def test_torch_tensors_that_require_grad_are_detached(client):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 2)
    weights = dict(layer.named_parameters())
    expected = layer.weight.detach() + 1
    model = client.parameters("layer", weights, optimizer=ps.Sum(), device=torch.device("cpu"))
    assert model.push_pull({"weight": torch.ones(2, 3)}, out=weights) is weights
    assert torch.equal(layer.weight, expected)
    assert model.pull(dtype=torch.bfloat16)["bias"].dtype == ml_dtypes.bfloat16


def test_a_negated_torch_view_keeps_its_sign(client):
    torch = pytest.importorskip("torch")
    negated = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert negated.is_neg()
    ref = client.put(negated)
    assert ref.to_here().tolist() == [-2, 4]
    with pytest.raises(ps.InvalidArgument, match="negated view"):
        ref.to_here(out=negated)
