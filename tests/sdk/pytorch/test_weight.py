"""A table's weight among a model's parameters: each habit is right, or is refused."""

import copy
import time
from functools import partial

import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

from support.twins import ROWS, assert_twins, rows_of, twin_of  # noqa: E402
from torch import nn  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.optim.swa_utils import AveragedModel  # noqa: E402

import tensorhold.torch as pst  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


IDS = torch.tensor([[1, 2], [2, 7]])
MATRIX = torch.randn(ROWS, 4, generator=torch.Generator().manual_seed(0))


def new_model(client, **options):
    table = client.table("t", 4, init=ps.Normal(1), optimizer=ps.SGD(lr=0.1), **options)
    return nn.Sequential(pst.Embedding(table), nn.Linear(4, 1))


def optimizer_of(client, model):
    return pst.Optimizer(model, pst.parameter_set(client, "dense", model, optimizer=ps.SGD(lr=0.1)))


def train_both(client, model, twin, loss=lambda net: net(IDS).square().sum()):
    for net, optimizer in [
        (model, optimizer_of(client, model)),
        (twin, torch.optim.SGD(twin.parameters(), 0.1)),
    ]:
        for _ in range(2):
            optimizer.zero_grad()
            loss(net).backward()
            optimizer.step()
    assert_twins(model, twin)


FREEZES = {
    "module": lambda module: module.requires_grad_(False),
    "weight": lambda module: setattr(module.weight, "requires_grad", False),
    "own parameters": lambda module: [
        each.requires_grad_(False) for each in module.parameters(recurse=False)
    ],
    "no_grad": lambda module: setattr(module, "forward", torch.no_grad()(module.forward)),
    "detach": lambda module: module.register_forward_hook(lambda _, given, output: output.detach()),
}


@pytest.mark.parametrize("freeze", FREEZES.values(), ids=FREEZES)
def test_a_frozen_table_neither_moves_nor_evicts(client, freeze):
    model = new_model(client, max_rows=100)
    model[0].weight.data.copy_(MATRIX)
    twin = twin_of(model)
    freeze(model[0])
    freeze(twin[0])
    model(torch.arange(1000, 2000))
    train_both(client, model, twin)
    assert len(model[0].table) == ROWS


@pytest.mark.parametrize("training", [True, False])
def test_a_frozen_table_keeps_the_rows_that_it_uses_from_expiring(client, training):
    module = new_model(client, ttl=3600)[0].requires_grad_(False).train(training)
    module.weight.data.copy_(MATRIX)
    time.sleep(0.5)
    module(torch.tensor([1, 2, 1000]))
    with torch.no_grad():
        module.eval()(torch.tensor([7]))
    pages = [page for page in module.table.dump() if "ages" in page]
    ages = {id: age / 1e9 for page in pages for id, age in zip(page["ids"], page["ages"], strict=True)}
    assert max(ages[1], ages[2]) < ages[7] - 0.25
    assert len(module.table) == ROWS


@pytest.mark.parametrize("admit_after", [1, 2])
def test_training_in_eval_mode(client, admit_after):
    model = new_model(client, admit_after=admit_after).eval()
    for _ in range(admit_after - 1):
        model(IDS).sum().backward()
    train_both(client, model, twin_of(model))


@pytest.mark.parametrize("assign", [False, True])
def test_a_model_built_on_meta(client, assign):
    real = new_model(client)
    twin = twin_of(real)
    with torch.device("meta"):
        model = new_model(client)
    assert model(IDS).shape == (2, 2, 1)
    if not assign:
        for module in model.to_empty(device="cpu"):
            module.reset_parameters()
    model.load_state_dict(real.state_dict(), assign=assign)
    train_both(client, model, twin)


PENALTIES = {
    "l2": lambda weights: sum(each.pow(2).sum() for each in weights),
    "l1": lambda weights: sum(torch.abs(each.float()).sum() for each in weights),
    "norms": lambda weights: sum(torch.norm(each) + (each * each).sum() for each in weights),
    "joined": lambda weights: torch.cat([each.view(-1) for each in weights]).square().sum(),
}


@pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)
@pytest.mark.parametrize("stored", [range(ROWS), [1, 2, 7, 20]], ids=["numbered", "scattered"])
def test_a_penalty_covers_the_stored_rows(client, penalty, stored):
    model = new_model(client)
    model[0].table.pull(stored)
    twin = twin_of(model)

    def loss(net):
        rows, *dense = net.parameters()
        return net(IDS).sum() + 0.1 * penalty([rows if net is model else rows[list(stored)], *dense])

    train_both(client, model, twin, loss)


def test_a_numbered_table_is_a_matrix_for_a_tied_layer_and_for_indexing(client):
    model = new_model(client)
    model[0].weight.data = MATRIX

    def loss(net):
        weight = net[0].weight
        return (
            nn.functional.linear(net[0](IDS), weight).sin().sum()
            + weight[3].sum()
            + net[1](weight[4:9]).sum()
        )

    train_both(client, model, twin_of(model), loss)
    assert torch.equal(torch.from_numpy(model[0].weight.detach().cpu().numpy()), rows_of(model[0].table))


def test_a_tied_output_layer_is_saved_with_the_table(client):
    model = new_model(client).append(nn.Linear(4, ROWS, bias=False))
    model[0].weight.data.copy_(MATRIX)
    model[2].weight = model[0].weight
    del model[1]
    expected, state = model(IDS), copy.deepcopy(model.state_dict())
    model(IDS).sum().backward()
    pst.Optimizer(model).step()
    assert not torch.equal(model(IDS), expected)
    model.load_state_dict(state)
    assert torch.equal(model(IDS), expected)


def test_a_penalty_in_compiled_code(client):
    model = new_model(client)
    model[0].weight.data.copy_(MATRIX)

    def loss(net):
        return net(IDS).sum() + sum(each.pow(2).sum() for each in net.parameters())

    compiled = torch.compile(loss, backend="aot_eager")
    train_both(client, model, twin_of(model), lambda net: compiled(net) if net is model else loss(net))


def test_some_rows_are_read_and_written_by_id(client):
    module = new_model(client)[0]
    before = module.table.pull([-5])
    module.weight.data[2**40] = 3
    module.weight.data[[-5]] += 1
    assert module(torch.tensor([2**40, -5])).tolist() == [[3] * 4, (before + 1)[0].tolist()]


def test_the_paddings_row_is_what_the_module_reads(client):
    module = pst.Embedding(new_model(client)[0].table, padding_idx=2)
    assert torch.equal(module.weight[IDS], module(IDS))
    module.weight.data[2] = 1
    assert module(IDS)[0, 1].tolist() == module.weight[2].tolist() == [1] * 4


def test_a_matrix_is_not_indexed_from_its_end(client):
    module = pst.Embedding.from_pretrained(client, "t", MATRIX)
    with pytest.raises(ps.InvalidArgument, match="last row"):
        module.weight.data[-1] = 0
    assert not module.weight[[-1]].any()


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("freeze", [True, False])
def test_from_pretrained(client, kind, freeze):
    def build():
        rule = None if freeze else ps.SGD(lr=0.1)
        return getattr(pst, kind).from_pretrained(
            client, "t", MATRIX, freeze, optimizer=rule, padding_idx=-23
        )

    model = nn.Sequential(build(), nn.Linear(4, 1))
    local = getattr(nn, kind).from_pretrained(MATRIX.clone(), freeze, padding_idx=-23)
    twin = nn.Sequential(local, copy.deepcopy(model[1]))
    train_both(client, model, twin)
    for each in (build(), pst.to_local(model[0])):  # a joiner keeps what was trained
        torch.testing.assert_close(each(IDS), twin[0](IDS))


def test_from_pretrained_explains_what_it_cannot_do(client):
    module = pst.Embedding.from_pretrained(client, "t", MATRIX)
    with pytest.raises(ps.Conflict, match="'t' exists with other rows"):
        pst.Embedding.from_pretrained(client, "t", MATRIX + 1)
    with pytest.raises(ps.InvalidArgument, match="optimizer="):
        pst.Embedding.from_pretrained(client, "u", MATRIX, freeze=False)
    model = nn.Sequential(module, nn.Linear(4, 1))
    optimizer = optimizer_of(client, model)
    model.requires_grad_()(IDS).sum().backward()
    with pytest.raises(ps.InvalidArgument, match="'t' has no optimizer"):
        optimizer.step()


INITIALIZERS = (
    "zeros_ eye_ normal_ trunc_normal_ xavier_uniform_ kaiming_uniform_ kaiming_normal_ orthogonal_"
)
REFUSED = {
    **{
        name: lambda model, name=name: getattr(nn.init, name)(model[0].weight)
        for name in INITIALIZERS.split()
    },
    "init of data": lambda model: nn.init.kaiming_normal_(model[0].weight.data),
    "clamp": lambda model: model[0].weight.data.clamp_(-1, 1),
    "step by hand": lambda model: model[0].weight.data.sub_(model[0].weight.grad),
    "foreach": lambda model: torch._foreach_mul_([each.data for each in model.parameters()], 0.5),
    "out": lambda model: torch.mul(model[0].weight.data, 2, out=model[0].weight.data),
    "write to a view": lambda model: model[0].weight.data[1][:2].zero_(),
    "write to a slice": lambda model: model[0].weight.data.__setitem__(slice(2), 0),
    "copy of its own shape": lambda model: model[0].weight.data.copy_(torch.zeros_like(model[0].weight)),
    "replace": lambda model: setattr(model[0], "weight", nn.Parameter(MATRIX)),
    "reset": lambda model: model[0].reset_parameters(),
    "as a matrix": lambda model: torch.ones(4) @ model[0].weight.T,
    "by place": lambda model: model[0].weight.clone()[1],
    "numpy": lambda model: model[0].weight.detach().numpy(),
    "hook": lambda model: model[0].weight.register_hook(print),
    "autograd.grad": lambda model: torch.autograd.grad(model(IDS).sum(), list(model.parameters())),
    "func.grad": lambda model: torch.func.grad(lambda x: (model(IDS) * x).sum())(torch.ones(())),
    "fx": torch.fx.symbolic_trace,
    "export": lambda model: torch.export.export(model, (IDS,)),
    "strict export": lambda model: torch.export.export(model, (IDS,), strict=True),
    "make_fx": lambda model: make_fx(model)(IDS),
    "functional_call": lambda model: torch.func.functional_call(model, {"0.weight": MATRIX}, IDS),
    "parametrize": lambda model: nn.utils.parametrize.register_parametrization(model[0], "weight", nn.Tanh()),
    "weight_norm": lambda model: nn.utils.parametrizations.weight_norm(model[0]),
    "average": lambda model: AveragedModel(model).update_parameters(model),
    "average of states": lambda model: [(each + each) / 2 for each in model.state_dict().values()],
    "write to a state": lambda model: model.state_dict()["0.weight"].zero_(),
}
if hasattr(torch.jit, "script"):  # newer releases have no TorchScript
    REFUSED |= {"trace": lambda model: torch.jit.trace(model, IDS), "script": torch.jit.script}


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
@pytest.mark.parametrize("habit", REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_right_is_refused_and_changes_no_row(client, habit):
    model = new_model(client)
    model(IDS).sum().backward()
    stamp = model[0].table.stamp()
    with pytest.raises(ps.Error, match="table"):
        habit(model)
    assert model[0].table.stamp() == stamp


def test_the_average_of_a_numbered_table(client):
    model = new_model(client)
    model[0].weight.data.copy_(MATRIX)
    twin = twin_of(model)
    averages = AveragedModel(model), AveragedModel(twin)
    for _ in range(3):
        train_both(client, model, twin)
        for average, net in zip(averages, (model, twin), strict=True):
            average.update_parameters(net)
    torch.testing.assert_close(averages[0](IDS), averages[1](IDS))


def test_a_table_above_the_limit_is_not_read_whole(client, request):
    request.addfinalizer(partial(pst.set_capture_limit, pst.set_capture_limit(50)))
    model = new_model(client)
    model(IDS)
    with pytest.raises(ps.InvalidArgument, match="dense_parameters"):
        model[0].weight.square()
    assert model[0].weight[IDS].shape == (2, 2, 4)
