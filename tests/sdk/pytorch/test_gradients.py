"""A table's gradient, from the backward pass to the step."""

from pathlib import Path
from shutil import which

import pytest
from support.tables import stored

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

from support.twins import ROWS, batches, new_net, twin_of  # noqa: E402

import tensorhold.torch as pst  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("by_model", [True, False])
def test_zero_grad_forgets_the_ids_too(client, by_model, set_to_none):
    table = client.table("t", 2, init=ps.Zeros(), optimizer=ps.Adam())
    model = pst.Embedding(table)
    optimizer = pst.Optimizer(model)
    model(torch.tensor([1])).sum().backward()
    optimizer.step()
    moved = stored(table)[1]  # it has momentum now, so even a gradient of zero would move it

    for later in ([], [2]):
        model(torch.tensor([1])).sum().backward()
        (model if by_model else optimizer).zero_grad(set_to_none)
        if later:
            model(torch.tensor(later)).sum().backward()
        optimizer.step()
    assert stored(table)[1] == moved
    assert stored(table)[2] != [0, 0]
    assert model.rows.shape == (0, 2)


CAN_GENERATE_CODE = (Path(torch.__file__).parent / "include/torch/csrc/inductor").is_dir() and which("g++")
NEEDS_CODE = pytest.mark.skipif(not CAN_GENERATE_CODE, reason="inductor needs g++ and torch's headers")


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=NEEDS_CODE)])
def test_a_compiler_keeps_the_gradient_of_every_lookup(client, backend):
    model = new_net(client).users
    twin = twin_of(model)

    def loss(module, ids):
        return (module(ids) + module(ids) + module(ids.flip(0))).sin().sum()

    for module, run in [(model, torch.compile(loss, backend=backend, fullgraph=True)), (twin, loss)]:
        run(module, batches(1)[0]).backward()
    torch.testing.assert_close(model.weight.grad[torch.arange(ROWS)], twin.weight.grad)


def test_gradients_are_never_matched_by_their_places(client):
    module = new_net(client).users
    module(torch.tensor([1, 2])).sum().backward()
    earlier = module.weight.grad.clone()
    module.zero_grad()
    module(torch.tensor([3, 4])).sum().backward()
    for misuse, message in [
        (lambda gradient: gradient.add_(earlier), "different ids"),
        (lambda gradient: torch.stack([gradient, earlier]), "different ids"),
        (lambda gradient: gradient.index_fill_(0, torch.tensor([1]), 0), r"grad\[ids\]"),
        (lambda gradient: torch._foreach_add_([gradient], [earlier]), "different ids"),
        (lambda gradient: gradient.mul_(torch.ones(ROWS, 1)), r"grad\[ids\]"),
        (lambda gradient: gradient[-1:], r"grad\[ids\]"),
    ]:
        with pytest.raises(ps.InvalidArgument, match=message):
            misuse(module.weight.grad)
    assert module.weight.grad.eq(1).all()


@pytest.mark.filterwarnings("ignore:.*create_graph:UserWarning")
def test_a_gradient_is_not_differentiated_as_a_constant(client):
    module = new_net(client).users
    module(torch.tensor([1, 2])).square().sum().backward(create_graph=True)
    with pytest.raises(ps.InvalidArgument, match="create_graph"):
        module.weight.grad.square()
    with torch.no_grad():
        torch.testing.assert_close(module.weight.grad[[1, 2]], 2 * module(torch.tensor([1, 2])))
