"""GPU tensors wherever the package takes or gives one."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorhold as ps

DTYPES = [
    *("bool", "float16", "float32", "float64"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64", "complex128"),
]
GRID = np.arange(48, dtype=np.float32).reshape(6, 8)


def assert_same(got, expected):
    assert (type(got), got.dtype, got.shape) == (np.ndarray, expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (3, 5)], ids=str)
@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_and_shape_goes_there_and_back(rig, torch, client, name, shape):
    values = (np.arange(np.prod(shape, dtype=int)) * 7 + 1) % 11
    values = values.reshape(shape).astype(getattr(ml_dtypes, name, name))
    fetched = client.put(values, device="cuda:0").to_here(device="cuda:0")
    assert (fetched.shape, fetched.dtype, fetched.device) == (shape, values.dtype, "cuda:0")
    assert_same(fetched.numpy(), values)
    assert_same(client.call("ps-0", "identity", fetched), values)
    if rig.exports(values.dtype):
        assert_same(rig.read(torch.from_dlpack(fetched)), values)
        out = rig.tensor(np.zeros_like(values))
        assert client.put(rig.tensor(values)).to_here(out=out) is out
        assert_same(rig.read(out), values)


@pytest.mark.parametrize("key", [np.s_[1:, ::3], np.s_[:, 2], np.s_[3:4, 1:2]], ids=str)
def test_a_strided_view_is_read_and_filled_and_nothing_beside_it(rig, client, key):
    whole = rig.tensor(GRID)
    assert_array_equal(client.put(whole[key].t()).to_here(), GRID[key].T)
    client.put(-GRID[key].T).to_here(out=whole[key].t())
    expected = GRID.copy()
    expected[key] *= -1
    assert_array_equal(rig.read(whole), expected)


def test_a_strided_complex128_keeps_both_its_parts(rig, client):
    values = (GRID + 1j * GRID[::-1]).astype(np.complex128)
    assert_array_equal(client.put(rig.tensor(values).t()).to_here(), values.T)
    out = rig.tensor(np.zeros_like(values))
    client.put(values.T).to_here(out=out.t())
    assert_array_equal(rig.read(out), values)


def test_a_stream_that_is_being_captured_is_refused(rig, client):
    stored = client.parameters("model", GRID, optimizer=ps.Sum())
    ref = client.put(GRID)
    tensor, array = rig.tensor(GRID), ref.to_here(device="cuda:0")
    earlier = stored.pull_async(rig.tensor(GRID))
    client.flush()
    rig.finish()
    with rig.captured():
        for call in (
            lambda: stored.push(tensor),
            lambda: stored.push_pull_async(GRID, tensor),
            lambda: client.put(array),
            lambda: ref.to_here(device="cuda:0"),
            earlier.result,
        ):
            with pytest.raises(ps.InvalidArgument, match="of 'cuda:0' is being captured"):
                call()
    assert_array_equal(stored.push_pull(tensor), 2 * GRID)


def test_a_value_arrives_on_the_host_unless_a_device_is_named(rig, client):
    ref = client.put({"a": [1, rig.tensor(GRID)], "b": b"text"}, device="cuda:0")
    assert_same(ref.to_here()["a"][1], GRID)
    assert_same(ref.to_here(device="cpu")["a"][1], GRID)
    for value in (ref.to_here(device="cuda"), ref.to_here_async(device="cuda:0").result()):
        assert value["b"] == b"text"
        assert repr(value["a"][1]) == "<DeviceArray float32 (6, 8) on cuda:0>"
        assert_same(value["a"][1].numpy(), GRID)


def test_a_gpu_that_is_not_there_is_named_and_host_calls_go_on(rig, client):
    ref = client.put(GRID)
    absent = f"cuda:{ps.device_count()}"
    with pytest.raises(ps.InvalidArgument, match=f"'{absent}' is not available: this process sees only"):
        ref.to_here(device=absent)
    with pytest.raises(ps.InvalidArgument, match="'cuda:1'"):
        client.put(GRID, device="cuda:1")
    with pytest.raises(ps.InvalidArgument, match="'cuda:1'"):
        client.parameters("w", GRID, device="cuda:1")
    with pytest.raises(ps.InvalidArgument, match="out= is on cpu, but device= is cuda:0"):
        ref.to_here(out=GRID.copy(), device="cuda:0")
    assert_same(ref.to_here(), GRID)


def test_a_bad_gpu_tensor_is_refused_with_its_place(rig, client):
    with pytest.raises(ps.InvalidArgument, match=r"args\[1\]\['z'\]: dtype .* is not supported"):
        client.call("ps-0", "add", rig.full(1), {"z": rig.unsupported()})


def test_a_tensor_on_another_gpu_than_the_current_one(rig, torch, client):
    if ps.device_count() < 2:
        pytest.skip("it takes two GPUs")
    ref = client.put(rig.tensor(GRID, device=1))
    assert_array_equal(rig.read(ref.to_here(out=rig.full(0, GRID.shape, device=1))), GRID)
    with torch.cuda.device(1):
        assert ref.to_here(device="cuda").device == "cuda:1"


@pytest.mark.parametrize("device", [None, "cuda:0"])
def test_a_parameter_set(rig, client, device):
    init = {"w": rig.tensor(GRID), "b": np.ones(3, np.float32)}
    stored = client.parameters("model", init, optimizer=ps.SGD(lr=0.5), device=device)
    out = {"w": rig.full(0, GRID.shape), "b": np.zeros(3, np.float32)}
    stored.push({"w": rig.tensor(np.full(GRID.shape, 2, np.float16))})
    assert stored.push_pull({"b": rig.full(4, (3,))}, out) is out
    assert_array_equal(rig.read(out["w"]), GRID - 1)
    assert_array_equal(out["b"], -1)

    stored.assign({"w": rig.full(5, GRID.shape)})
    with pytest.raises(ps.InvalidArgument, match="not finite"):
        stored.push({"w": rig.full(np.inf, GRID.shape)})
    assert_array_equal(rig.read(stored.pull_async(out).result()["w"]), 5)


@pytest.mark.parametrize("consistency", [None, ps.Sync(1)], ids=["async", "sync"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_set_on_a_gpu_is_dumped_and_loaded(client, dtype, consistency):
    init, options = GRID.astype(dtype), {"optimizer": ps.Adam(), "consistency": consistency}
    on_host = client.parameters("host", init, **options)
    on_gpu = client.parameters("gpu", init, device="cuda:0", **options)
    on_host.push_pull(init)
    on_gpu.push_pull(init)
    pages = list(on_gpu.dump())
    on_gpu.push(-init)
    on_gpu.load(pages)
    on_gpu.pull()
    assert_array_equal(on_gpu.push_pull(init + 1), on_host.push_pull(init + 1))


def test_a_dump_that_was_moved_to_a_gpu_is_loaded(rig, client):
    weights = client.parameters("w", GRID, optimizer=ps.Sum())
    table = client.table("t", 8, init=ps.Zeros(), optimizer=ps.Sum())
    ids = np.arange(len(GRID))
    table.push(ids, GRID)
    dumps = {
        handle: [{name: rig.tensor(array) for name, array in page.items()} for page in handle.dump()]
        for handle in (weights, table)
    }
    weights.push(GRID)
    table.push(ids, GRID)
    for handle, pages in dumps.items():
        handle.load(pages)
    assert_array_equal(weights.pull(), GRID)
    assert_array_equal(table.pull(ids), GRID)


def test_a_key_that_is_not_trained_takes_infinities_but_nothing_too_large(rig, client):
    mask = client.parameters("mask", np.zeros(2, np.float16))
    mask.assign(rig.tensor(np.float32([1, -np.inf])))
    with pytest.raises(ps.InvalidArgument, match="too large for float16"):
        mask.assign(rig.tensor(np.float32([2, 70_000])))
    assert_array_equal(mask.pull(), [1, -np.inf])


def test_a_table(rig, client):
    table = client.table("t", 8, init=ps.Zeros(), optimizer=ps.Sum())
    numbers = np.array([5, -1, 5, 2**62, 0, 5])
    ids = rig.tensor(numbers)
    table.push(ids, rig.tensor(GRID))
    client.push_many({table: (numbers, rig.tensor(GRID))})
    expected = 2 * np.stack([GRID[numbers == each].sum(0) for each in numbers])
    assert_array_equal(table.pull(ids), expected)
    assert_array_equal(rig.read(table.pull(ids, rig.full(0, GRID.shape))), expected)
    many = client.pull_many_async({table: ids}, {table: rig.full(0, GRID.shape)}).result()
    assert_array_equal(rig.read(many[table]), expected)

    table.assign(ids[:2], rig.full(9, (2, 8)))
    assert_array_equal(table.pull([5, -1]), 9)
    assert table.pull(ids[:0], rig.full(0, (0, 8))).shape == (0, 8)
    assert table.remove(ids) == 4
    assert_array_equal(table.initial_rows(ids), np.zeros_like(GRID))


def test_a_publication(rig, client):
    client.publish("policy", {"w": rig.tensor(GRID)})
    assert_array_equal(rig.read(client.latest("policy").pull({"w": rig.full(0, GRID.shape)})["w"]), GRID)


def test_a_device_array_shares_its_memory_and_can_be_filled(rig, torch, client):
    array = client.put(GRID).to_here(device="cuda:0")
    assert (array.ndim, array.size, array.writable) == (2, 48, True)
    with rig.new_stream():
        tensor = rig.slowly_fill(torch.from_dlpack(array), 3)
    assert_array_equal(client.put(array).to_here(), 3)
    assert client.put(GRID).to_here(out=array) is array
    assert_array_equal(rig.read(tensor), GRID)


def test_a_device_array_says_what_it_cannot_do(rig, client):
    array = client.put(GRID).to_here(device="cuda:0")
    with pytest.raises(ps.InvalidArgument, match=r"on cuda:0: its numpy\(\)"):
        np.asarray(array)
    for duplicate in (pickle.dumps, copy.copy):
        with pytest.raises(ps.InvalidArgument, match="cannot be pickled"):
            duplicate(array)
    with pytest.raises(ps.InvalidArgument, match="stream must be"):
        array.__dlpack__(stream=-2)
    with pytest.raises(BufferError, match="on cuda:0"):
        array.__dlpack__(dl_device=(2, 1))
    with pytest.raises(ps.InvalidArgument, match="not made directly"):
        ps.DeviceArray(GRID)


@pytest.mark.parametrize("stream", [None, -1, 1, 2])
def test_a_capsule_is_versioned_only_on_request(rig, client, stream):
    array = client.put(GRID).to_here(device="cuda:0")
    assert '"dltensor"' in repr(array.__dlpack__(stream=stream))
    assert '"dltensor_versioned"' in repr(array.__dlpack__(stream=stream, max_version=(1, 0)))


def test_a_consumer_may_ask_for_a_copy_on_the_host(rig, client):
    class OnHost:
        def __dlpack__(self, **options):
            return client.put(GRID).to_here(device="cuda:0").__dlpack__(dl_device=(1, 0))

    assert_array_equal(np.from_dlpack(OnHost()), GRID)
