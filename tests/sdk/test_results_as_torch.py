"""With tensors="torch", whatever gives arrays gives torch's."""

import copy
import os
import pickle

import numpy as np
import pytest

import tensorhold as ps

from . import dtypes

torch = pytest.importorskip("torch")

ONES = np.ones(2, np.float32)


@pytest.fixture
def client(tidied_client):
    with ps.connect(tidied_client.members()[0].address, tensors="torch") as connected:
        yield connected


def assert_ones(*results):
    for result in results:
        assert type(result) is torch.Tensor
        assert result.tolist() == [1, 1]


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_keeps_its_bits(client, dtype):
    for shape in [(), (0, 3), (2, 3)]:
        sent = dtypes.random_bits(dtype, shape)
        tensor = client.call("ps-0", "identity", sent)
        assert (tensor.dtype, tensor.shape) == (getattr(torch, dtype.name), shape)
        assert bytes(tensor.untyped_storage()) == sent.tobytes()


def test_sets_tables_and_snapshots(client):
    model = client.parameters("m", {"w": ONES}, optimizer=ps.Sum())
    still = {"w": 0 * ONES}
    for pulled in (
        model.pull(),
        model.pull_async().result(),
        model.push_pull(still),
        model.push_pull_async(still).result(),
    ):
        assert_ones(pulled["w"])

    table = client.table("t", 2, init=ps.Constant(1))
    assert_ones(table.pull(3), table.pull_async(3).result())
    assert_ones(client.pull_many({table: 3})[table], client.pull_many_async({table: 3}).result()[table])
    ((ids, rows),) = table.scan()
    assert torch.equal(ids, torch.tensor([3]))
    assert_ones(rows[0])

    client.publish("p", ONES)
    assert_ones(client.latest("p").pull(), client.latest("p").pull_async().result())
    assert_ones(client.empty(2, torch.bfloat16).fill_(1))


def test_references_however_they_were_come_by(client):
    ref = client.put(ONES)
    client.bind("ones", ref)
    nested = client.put({0: [(ref, ONES)]}).to_here()[0][0]
    assert_ones(nested[1])
    for each in (
        ref,
        nested[0],
        client.lookup("ones"),
        client.adopt(ref.share()),
        client.remote("ps-0", "scale", ref, 1.0),
        client.call_async("ps-0", "identity", ref).result(),
    ):
        assert_ones(each.to_here(), each.to_here_async().result())


def test_a_future_gives_the_same_tensor_each_time(client):
    future = client.call_async("ps-0", "identity", ONES)
    assert future.then(lambda _: future).result() is future.result()
    assert_ones(future.result())
    assert isinstance(client.call_async("ps-0", "absent").exception(), ps.NotFound)


def test_out_is_given_back_as_it_is(client):
    model, out = client.parameters("m", {"w": ONES}), {"w": np.empty(2)}
    assert model.pull(out) is out
    assert model.pull_async(out).result() is out


def test_copies_and_forked_children_keep_the_choice(client):
    model = client.parameters("m", ONES)
    for again in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_ones(again.pull())
        again.client.close()
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if type(model.pull()) is torch.Tensor else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_served_code_gets_tensors_that_it_may_change():
    class Doubler:
        def double(self, x: torch.Tensor):
            return x.mul_(2)

    def through(ref):
        return ref.local_value().mul_(2) + ref.to_here() + server.client.call("ps-0", "identity", ONES)

    functions = {"Doubler": Doubler, "make": lambda: Doubler(), "through": through}  # noqa: PLW0108
    with ps.serve(functions=functions, tensors="torch") as server, ps.connect(server.address) as client:
        ref = client.put(ONES)
        for maker in ("Doubler", "make"):
            doubler = client.remote("ps-0", maker)
            dtypes.assert_identical(doubler.call("double", ref), 2 * ONES)
            dtypes.assert_identical(doubler.call("double", kwargs={"x": ONES}), 2 * ONES)
        dtypes.assert_identical(client.call("ps-0", "through", ref), 4 * ONES)
        dtypes.assert_identical(ref.to_here(), ONES)

        with ps.connect(server.address, tensors="torch") as other:
            doubler = other.remote("ps-0", "Doubler")
            half = ONES / 2
            assert_ones(doubler.call("double", half), doubler.call_async("double", half).result())
            assert_ones(doubler.remote("double", half).to_here())


def test_another_library_is_refused(client):
    with pytest.raises(ps.InvalidArgument, match="jax"):
        ps.connect(client.members()[0].address, tensors="jax")
    with pytest.raises(ps.InvalidArgument, match="jax"):
        ps.serve(tensors="jax")
