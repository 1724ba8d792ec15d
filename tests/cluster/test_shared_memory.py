"""The ways that bytes take: one contract for all, and what is particular to shared memory."""

import gc
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.counts import PATIENCE
from support.peer import paused
from support.programs import metric
from support.waiting import wait_until

import tensorhold as ps

MIB = 1 << 20
LARGE = 3 * MIB  # floats: more chunks than the ring has slots


def shared_bytes(cluster):
    return sum(metric(owner.metrics_url, "tensorhold_shared_bytes_total") for owner in cluster.owners)


def regions_in(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:tensorhold")


def noise(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-100, 100, shape).astype(dtype)


class Way:
    """A client, and the kind of array that it is given."""

    def __init__(self, name, cluster, connect):
        self.name = name
        self.cluster = cluster
        self.client = connect(cluster.address, shared_memory=name != "tcp")

    def like(self, values):
        array = (
            np.empty_like(values) if self.name == "ring" else self.client.empty(values.shape, values.dtype)
        )
        array[...] = values
        return array


@pytest.fixture(params=["tcp", "ring", "in_place"])
def way(request, cluster, connect):
    way = Way(request.param, cluster, connect)
    yield way
    assert (shared_bytes(cluster) > 0) == (way.name != "tcp")


# --- The contract ---


def test_values_of_any_size_arrive_whole(way):
    for size in [1, 32 * 1024 - 1, 32 * 1024, MIB - 1, MIB, MIB + 1, 8 * MIB + 17, 20 * MIB]:
        values = noise(size, np.int8, seed=size)
        ref = way.client.put(way.like(values))
        np.testing.assert_array_equal(ref.to_here(), values)
        np.testing.assert_array_equal(ref.to_here(out=way.like(np.zeros_like(values))), values)
        np.testing.assert_array_equal(way.client.call("ps-1", "identity", way.like(values)), values)


def test_a_dict_of_large_and_tiny_keys_steps_as_numpy_does(way):
    shapes = {"w": (1500, 1001), "b": (3,), "nothing": (0, 4), "scalar": (), "v": (70_001,)}
    expected = {key: noise(shape) for key, shape in shapes.items()}
    model = way.client.parameters("model", expected, optimizer=ps.SGD(lr=0.5))
    out = {key: way.like(value) for key, value in expected.items()}
    for step, dtype in enumerate([np.float32, np.float16, ml_dtypes.bfloat16, np.float64], start=1):
        grads = {key: noise(shape, dtype, seed=step) for key, shape in shapes.items()}
        model.push_pull({key: way.like(grad) for key, grad in grads.items()}, out=out)
        for key, grad in grads.items():
            expected[key] = expected[key] - 0.5 * grad.astype(np.float32)
            np.testing.assert_array_equal(out[key], expected[key])


def test_views_and_mixed_dicts_touch_nothing_around_them(way):
    values = {"a": noise((600, 500)), "b": noise(300_000, seed=1)}
    model = way.client.parameters("model", values, optimizer=ps.Sum())
    room = way.like(np.full(900_003, 7, np.float32))
    out = {"a": room[1:300_001].reshape(500, 600).T, "b": room[300_002:600_002]}
    model.pull(out=out)
    model.push({"a": out["a"], "b": values["b"]})
    model.pull(out={"b": out["b"]})
    np.testing.assert_array_equal(out["a"], values["a"])
    np.testing.assert_array_equal(out["b"], 2 * values["b"])
    assert room[0] == room[300_001] == 7
    assert (room[600_002:] == 7).all()
    np.testing.assert_array_equal(model.pull()["a"], 2 * values["a"])


def test_an_out_of_another_dtype_is_converted_into(way):
    values = noise(LARGE)
    model = way.client.parameters("model", values)
    for dtype in [np.float16, np.float64]:
        np.testing.assert_array_equal(model.pull(out=way.like(np.zeros(LARGE, dtype))), values)


def test_pipelined_pushes_and_pulls_keep_their_order(way):
    ones = way.like(np.ones(LARGE // 4, np.float32))
    total = way.client.parameters("total", np.zeros_like(ones), optimizer=ps.Sum())
    pulls = [total.push_pull_async(ones, out=way.like(np.zeros_like(ones))) for _ in range(12)]
    for step, pull in enumerate(pulls, start=1):
        assert pull.result().min() == pull.result().max() == step


def test_rows_and_versions_arrive_whole(way):
    table = way.client.table("table", 64, init=ps.Zeros(), optimizer=ps.Sum())
    ids, rows = np.arange(20_000), noise((20_000, 64))
    table.push(way.like(ids), way.like(rows))
    np.testing.assert_array_equal(table.pull(ids, out=way.like(np.zeros_like(rows))), rows)
    way.client.publish("policy", way.like(rows))
    np.testing.assert_array_equal(way.client.latest("policy").pull(out=way.like(np.zeros_like(rows))), rows)


def test_a_gradient_that_is_not_finite_changes_nothing(way):
    model = way.client.parameters("model", np.ones(LARGE, np.float32), optimizer=ps.Sum())
    gradient = way.like(np.ones(LARGE, np.float32))
    gradient[-1] = np.nan
    with pytest.raises(ps.InvalidArgument, match="not finite"):
        model.push(gradient)
    assert model.pull(out=gradient).max() == 1


@pytest.mark.parametrize("name", ["ring", "in_place"])
def test_each_push_counts_once_through_clean_restarts(tmp_path, stack, connect, name):
    cluster = stack.enter_context(ps.local_cluster(data_dir=tmp_path))
    way = Way(name, cluster, connect)
    ones = way.like(np.ones(MIB, np.float32))
    total = way.client.parameters("total", np.zeros_like(ones), optimizer=ps.Sum())
    out = way.like(ones)
    for restarts in range(1, 4):
        pushes = [total.push_async(ones) for _ in range(20)]
        pull = total.pull_async(out=out)
        cluster.owners[0].stop()
        cluster.owners[0].start()
        ps.wait_all([*pushes, pull])
        assert out.min() == out.max() == 20 * restarts


# --- Falling back ---


def round_trip(client):
    values = client.empty(LARGE)
    values[:] = noise(LARGE)
    np.testing.assert_array_equal(client.put(values).to_here(out=client.empty(LARGE)), values)


def test_an_owner_that_shares_nothing_is_reached_over_tcp(stack, connect):
    cluster = stack.enter_context(ps.local_cluster(args=["--no-shared-memory"]))
    round_trip(connect(cluster.address))
    assert shared_bytes(cluster) == 0


def test_a_client_with_no_room_for_regions_uses_tcp(cluster, peer):
    client = peer(cluster.address)
    client.run("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))")
    client.run(
        "a = client.empty(size); a[:] = 2; b = client.put(a).to_here(out=client.empty(size))", size=LARGE
    )
    assert client.run("float(b.sum())") == 2 * LARGE
    assert shared_bytes(cluster) == 0


IN_ANOTHER_NAMESPACE = """
import socket, sys, threading
import numpy as np, tensorhold as ps

def forward(source, target):
    while data := source.recv(1 << 16):
        target.sendall(data)

def relay():
    while True:
        near, far = listener.accept()[0], lines.pop()
        for ends in (near, far), (far, near):
            threading.Thread(target=forward, args=ends, daemon=True).start()

# The connections to the owner were made before this process got a network of its own, like a container.
lines = [socket.socket(fileno=int(number)) for number in sys.argv[1:]]
listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=relay, daemon=True).start()
with ps.connect(f"127.0.0.1:{listener.getsockname()[1]}") as client:
    values = client.empty(1 << 20)
    values[:] = 3
    print(client.put(values).to_here(out=client.empty(1 << 20)).sum())
"""


def test_a_client_in_another_network_namespace_uses_tcp(stack):
    enter = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*enter, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    cluster = stack.enter_context(ps.local_cluster())
    host, port = cluster.address.split(":")
    lines = [stack.enter_context(socket.create_connection((host, int(port)))).fileno() for _ in range(2)]
    command = [*enter, sys.executable, "-c", IN_ANOTHER_NAMESPACE, *map(str, lines)]
    assert float(subprocess.check_output(command, pass_fds=lines, timeout=PATIENCE)) == 3 << 20
    assert shared_bytes(cluster) == 0


# --- Who holds what ---


def test_an_array_is_used_in_place_and_unmapped_when_it_goes(stack, connect):
    cluster = stack.enter_context(ps.local_cluster())
    (owner,) = cluster.owners
    client = connect(cluster.address, lease_ttl=1)
    model = client.parameters("model", np.ones(LARGE, np.float32), optimizer=ps.Sum())
    assert regions_in(owner.pid) == 1
    array = client.empty(LARGE)
    model.push(model.pull(out=array))
    assert regions_in(owner.pid) == metric(owner.metrics_url, "tensorhold_shared_regions") == 2
    del array
    gc.collect()
    wait_until(lambda: regions_in(owner.pid) == 1)
    client.close()
    wait_until(lambda: regions_in(owner.pid) == 0)


def test_hundreds_of_arrays_in_one_request_are_all_attached(stack, connect):
    cluster = stack.enter_context(ps.local_cluster())
    client = connect(cluster.address)
    values = {str(i): noise(140_000, seed=i) for i in range(200)}
    out = {key: client.empty(value.shape) for key, value in values.items()}
    client.parameters("model", values).pull(out=out)
    assert regions_in(cluster.owners[0].pid) == 201
    assert all((out[key] == value).all() for key, value in values.items())


def test_a_killed_clients_regions_go_with_its_lease(cluster, peer):
    client = peer(cluster.address)
    client.run("a = client.empty(size); client.call('ps-0', 'sum', a); None", size=LARGE)
    assert regions_in(cluster.owners[0].pid) == 2
    client.kill()
    wait_until(lambda: regions_in(cluster.owners[0].pid) == 0)


def test_a_killed_owners_ring_goes_and_the_arrays_serve_the_next(cluster, peer):
    client = peer(cluster.address)
    call = "float(client.call('ps-0', 'sum', a))"
    assert client.run(f"a = client.empty(size); a[:] = 1; {call}", size=LARGE) == LARGE
    assert regions_in(client.pid) == 2
    cluster.owners[0].kill()
    cluster.owners[0].start()
    wait_until(lambda: regions_in(client.pid) == 1)
    assert client.run(call) == LARGE
    assert regions_in(cluster.owners[0].pid) == 2


def test_an_array_that_an_owner_may_still_use_is_refused_for_good(stack, connect):
    cluster = stack.enter_context(ps.local_cluster())
    client = connect(cluster.address)
    model = client.parameters("model", np.ones(LARGE, np.float32), optimizer=ps.Sum())
    gradient, out, other, plain = *(model.pull(out=client.empty(LARGE)) for _ in range(3)), model.pull()
    with paused(cluster.owners[0].pid):
        for call in [lambda: model.push(gradient, timeout=0.2), lambda: model.pull(out=out, timeout=0.2)]:
            with pytest.raises(ps.Error) as raised:
                call()
            assert raised.value.outcome == "unknown"
        with pytest.raises(ps.Error):
            model.pull(out=plain, timeout=0.2)
        plain[:] = -1
    for refused in [lambda: model.push(gradient), lambda: model.pull(out=out), lambda: client.put(out[5:9])]:
        with pytest.raises(ps.Closed, match="empty"):
            refused()
    assert model.pull(out=other).min() == other.max()
    assert (plain == -1).all()


def test_a_forked_child_is_refused_the_parents_arrays_and_keeps_no_ring(client):
    model = client.parameters("model", np.ones(LARGE, np.float32))
    array = model.pull(out=client.empty(LARGE))
    before = regions_in(os.getpid())
    if (child := os.fork()) == 0:
        try:
            assert regions_in(os.getpid()) == before - 2
            with pytest.raises(ps.Closed, match="parent"):
                model.pull(out=array)
            assert model.pull(out=client.empty(LARGE)).sum() == LARGE
            os._exit(0)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == 0
    assert model.pull(out=array).sum() == LARGE


@pytest.mark.parametrize(("shape", "dtype"), [(-1, "f"), ((2, "x"), "f"), (2.5, "f"), (3, object), (3, "no")])
def test_empty_refuses_what_is_no_tensor(client, shape, dtype):
    with pytest.raises(ps.InvalidArgument):
        client.empty(shape, dtype)
