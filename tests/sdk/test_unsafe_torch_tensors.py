"""Torch tensors whose memory is not what it seems, and what autograd knows of the tensors that we fill."""

import weakref

import numpy as np
import pytest

import tensorhold as ps

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, about its prototypes


class Wrapper(torch.Tensor):
    """As DTensor and its like are made."""

    @staticmethod
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (4,), strides=(1,), storage_offset=8)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError(func)


def fake():
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode():
        return torch.ones(8)[4:]


def shrunk(view, size):
    tensor = view(torch.ones(8))
    tensor.untyped_storage().resize_(size)
    return tensor


UNSAFE = {
    "wrapper": (Wrapper, "Wrapper"),
    "fake": (fake, "FakeTensor"),
    "meta": (lambda: torch.ones(8, device="meta")[4:], "meta"),
    "sparse": (lambda: torch.ones(4).to_sparse(), "sparse"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(3)]), "nested"),
    "jagged": (lambda: torch.nested.nested_tensor([torch.ones(1)], layout=torch.jagged), "NestedTensor"),
    "quantized": (lambda: torch.quantize_per_tensor(torch.ones(4), 1.0, 0, torch.qint8), "qint8"),
    "lazy": (torch.nn.UninitializedParameter, "UninitializedParameter"),
    "zeros": (lambda: torch._efficientzerotensor(4), "elements|storage"),
    "freed": (lambda: shrunk(lambda whole: whole[4:], 0), "freed"),
    "short": (lambda: shrunk(lambda whole: whole[4:], 28), "needs 32 bytes"),
    "short strided": (lambda: shrunk(lambda whole: whole[::2], 24), "needs 28 bytes"),
    "freed conjugate": (lambda: shrunk(lambda whole: whole.view(torch.complex64).conj(), 0), "freed"),
    "complex32": (lambda: torch.ones(8).half().view(torch.complex32), "dtype complex32"),
    "fnuz": (lambda: torch.ones(4).to(torch.float8_e4m3fnuz), "dtype float8_e4m3fnuz"),
}


def assert_refused_everywhere(client, tensor, reason):
    model = client.parameters("m", np.zeros(4, "f"), optimizer=ps.Sum())
    for use in (
        lambda: client.put({"x": tensor}),
        lambda: client.publish_async("p", {"x": tensor}),
        lambda: model.push(tensor),
        lambda: model.pull(out=tensor),
        lambda: model.assign([tensor]),  # which NumPy would read
    ):
        with pytest.raises(ps.InvalidArgument, match=reason):
            use()


@pytest.mark.parametrize("name", UNSAFE)
def test_a_tensor_without_plain_memory_is_refused(tidied_client, name):
    make, reason = UNSAFE[name]
    assert_refused_everywhere(tidied_client, make(), reason)


@pytest.mark.parametrize("transform", ["vmap", "grad", "functionalize"])
def test_a_tensor_inside_a_transform_is_refused(tidied_client, transform):
    def function(tensor):
        assert_refused_everywhere(tidied_client, tensor[1:], "elements|storage")
        return tensor.sum()

    assert getattr(torch.func, transform)(function)(torch.ones(2, 5)).numel() > 0


def test_subclasses_and_views_with_real_memory_keep_their_values(shared_client):
    class Image(torch.Tensor):
        pass

    numbers = torch.tensor([[1 + 2j, 3 - 4j], [5j, 6]])
    exact_fit = shrunk(lambda whole: whole[:6:2], 20)
    for tensor in (numbers.mH, numbers.real.as_subclass(Image), numbers[1].expand(3, 2), exact_fit):
        assert shared_client.put(tensor).to_here().tolist() == tensor.tolist()
    ref = shared_client.put(numbers)
    with pytest.raises(ps.InvalidArgument, match="conjugate"):
        ref.to_here(out=numbers.conj())
    with pytest.raises(ps.InvalidArgument, match="expanded"):
        ref.to_here(out=numbers[0].expand(2, 2))


def test_a_request_keeps_the_memory_of_a_tensor_that_is_given_another(serving):
    gate = ps.Future()
    client = serving(wait=lambda: gate)
    out = torch.zeros(4)
    storage = weakref.ref(out.untyped_storage())
    filled = client.remote("ps-0", "wait").to_here_async(out)
    out.data = torch.zeros(1)
    assert storage() is not None
    gate.set_result(torch.ones(4))
    assert filled.result() is out


FILLS = {
    "set": lambda it, out: it["set"].pull(out={"w": out}),
    "set async": lambda it, out: it["set"].pull_async(out={"w": out}).result(),
    "push_pull": lambda it, out: it["set"].push_pull({"w": np.zeros(2)}, out={"w": out}),
    "push_pull async": lambda it, out: it["set"].push_pull_async({"w": np.zeros(2)}, out={"w": out}).result(),
    "table": lambda it, out: it["table"].pull(1, out=out),
    "table async": lambda it, out: it["table"].pull_async(1, out=out).result(),
    "many": lambda it, out: it["client"].pull_many({it["table"]: 1}, {it["table"]: out}),
    "many async": lambda it, out: it["client"].pull_many_async({it["table"]: 1}, {it["table"]: out}).result(),
    "snapshot": lambda it, out: it["snapshot"].pull(out=out),
    "snapshot async": lambda it, out: it["snapshot"].pull_async(out=out).result(),
    "reference": lambda it, out: it["reference"].to_here(out=out),
    "reference async": lambda it, out: it["reference"].to_here_async(out=out).result(),
}


@pytest.fixture
def sevens(tidied_client):
    values = np.full(2, 7, np.float32)
    tidied_client.publish("p", values)
    return {
        "client": tidied_client,
        "set": tidied_client.parameters("s", {"w": values, "b": values}, optimizer=ps.Sum()),
        "table": tidied_client.table("t", 2, init=ps.Constant(7)),
        "snapshot": tidied_client.latest("p"),
        "reference": tidied_client.put(values),
    }


@pytest.mark.parametrize("name", FILLS)
def test_autograd_notices_a_tensor_that_was_filled(sevens, name):
    weight = torch.nn.Parameter(torch.ones(2))
    for out in (weight, weight.detach()):
        loss = (weight * weight).sum()
        FILLS[name](sevens, out)
        assert weight.tolist() == [7, 7]
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_what_is_only_read_or_left_out_has_not_changed(sevens):
    weights = {"w": torch.ones(2), "b": torch.ones(2)}
    sevens["set"].push_pull(weights, out=weights, keys=["w"])
    assert [(each._version, each.tolist()) for each in weights.values()] == [(1, [8, 8]), (0, [1, 1])]


def test_an_inference_tensor_is_filled(sevens):
    with torch.inference_mode():
        assert sevens["reference"].to_here(out=torch.ones(2)).tolist() == [7, 7]


def test_an_optimizer_resumes_from_its_state_on_an_owner(cluster):
    def trained(weight, state=None):
        weight = torch.nn.Parameter(weight.detach().clone())
        optimizer = torch.optim.Adam([weight], lr=0.1)
        if state is not None:
            optimizer.load_state_dict(state)
        for _ in range(2):
            weight.grad = weight.detach() ** 2
            optimizer.step()
        return weight, optimizer.state_dict()

    weight, state = trained(torch.arange(3.0))
    with ps.connect(cluster.address, tensors="torch") as client:
        stored = client.put(state).to_here()
    assert torch.equal(trained(weight, stored)[0], trained(weight, state)[0])
