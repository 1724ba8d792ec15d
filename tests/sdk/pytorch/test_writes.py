"""What a program writes to its dense weights and buffers takes effect."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

from support.twins import RULE, assert_twins, batches, new_net, new_optimizer, one_step, twin_of  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn.utils import prune  # noqa: E402

import tensorhold.torch as pst  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


def train(model, optimizer, batch=None):
    optimizer.zero_grad()
    model(torch.ones(1, 2) if batch is None else batch).sum().backward()
    optimizer.step()


def served(client, model, **options):
    dense = pst.parameter_set(client, "dense", model, optimizer=ps.SGD(lr=0.5), **options)
    return dense, pst.Optimizer(model, dense)


WRITES = {
    "in place": lambda head: head[0].weight.clamp_(-0.1, 0.1),
    "through data": lambda head: head[0].weight.data[1].neg_(),
    "through numpy": lambda head: head[0].weight.detach().numpy().__setitem__(0, 2),
    "new data": lambda head: setattr(head[0].weight, "data", head[0].weight.flip(0)),
    "a part loaded": lambda head: head[3].load_state_dict({"bias": torch.ones(1)}, strict=False),
    "frozen": lambda head: head[3].weight.requires_grad_(False).mul_(0.5),
    "a buffer": lambda head: head[1].reset_running_stats(),
    "a vector": lambda head: nn.utils.vector_to_parameters(torch.linspace(0, 1, 7), head[3].parameters()),
    "pruned": lambda head: prune.remove(prune.l1_unstructured(head[0], "weight", 0.5), "weight"),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_takes_effect_here_and_on_the_owners(client, write):
    model = new_net(client)
    twin = twin_of(model)
    pairs = [(model, new_optimizer(client, model)), (twin, torch.optim.Adagrad(twin.parameters(), **RULE))]
    for net, optimizer in pairs:
        for _ in range(2):
            with torch.no_grad():
                write(net.head)
            one_step(net, optimizer)
    assert_twins(model, twin)
    joiner = new_net(client)
    new_optimizer(client, joiner)
    assert_twins(joiner, twin)


def test_max_norm_of_a_local_embedding(client):
    model = nn.Embedding(5, 3, max_norm=0.5, sparse=True)
    twin = copy.deepcopy(model)
    for net, optimizer in [
        (model, served(client, model)[1]),
        (twin, torch.optim.SGD(twin.parameters(), 0.5)),
    ]:
        for ids in ([1, 2], [2, 3]):
            train(net, optimizer, torch.tensor(ids))
    assert_twins(model, twin)


def test_a_write_spares_other_trainers_steps(client):
    model = nn.Linear(2, 1, bias=False)
    dense, optimizer = served(client, model)
    second = model.weight[0, 1].item()
    client.parameters("dense").push({"weight": torch.ones(1, 2)})
    model.weight.data[0, 0] = 7
    optimizer.flush()
    assert dense.pull()["weight"].tolist() == [[7, pytest.approx(second - 0.5)]]


def test_sync_workers_that_all_clamp_equal_one_that_does(cluster):
    twin = nn.Linear(2, 3)

    def work(model, optimizer):
        for _ in range(4):
            train(model, optimizer)
            model.weight.data.clamp_(min=-0.8)
        return model

    def worker(model):
        with ps.connect(cluster.address) as own:
            return work(model, served(own, model, consistency=ps.Sync(2))[1])

    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(worker, [copy.deepcopy(twin) for _ in range(2)]))
    work(twin, torch.optim.SGD(twin.parameters(), 0.5))
    for model in models:
        assert_twins(model, twin)


def test_a_load_reaches_the_set_without_a_step_and_works_once_the_set_is_gone(client):
    model = nn.Linear(2, 1, bias=False)
    dense, _ = served(client, model)
    model.load_state_dict({"weight": torch.ones(1, 2)})
    assert dense.pull()["weight"].tolist() == [[1, 1]]
    client.drop("dense")
    model.load_state_dict({"weight": torch.zeros(1, 2)})
    assert not model.weight.any()


def test_a_write_before_the_optimizer_counts_but_a_joiners_own_start_does_not(client):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    dense = pst.parameter_set(client, "dense", model, optimizer=ps.SGD(lr=0.5))
    nn.init.ones_(model[0].weight)
    pst.Optimizer(model, dense)
    joiner = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    opened = pst.parameter_set(client, "dense", joiner, optimizer=ps.SGD(lr=0.5))
    joiner(torch.randn(4, 2))
    pst.Optimizer(joiner.double(), opened)
    assert joiner[0].weight.tolist() == [[1, 1], [1, 1]]
    assert joiner[1].num_batches_tracked == 0


@pytest.mark.parametrize("whole", [True, False])
def test_weights_loaded_with_the_tables_before_the_set_was_opened(client, whole):
    first = new_net(client)
    optimizer = new_optimizer(client, first)
    saved = copy.deepcopy(first.state_dict())
    one_step(first, optimizer)
    model = new_net(client)
    model.load_state_dict(saved if whole else {"tags.weight": saved["tags.weight"]}, strict=whole)
    new_optimizer(client, model)
    assert torch.equal(model.head[0].weight, saved["head.0.weight"] if whole else first.head[0].weight)


def normed():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Softplus())


BATCH = torch.tensor([[1.0, 2], [3, 1], [0, 5]])


@pytest.fixture
def trained(client):
    """A model without tables, whose set has taken a step."""
    model = normed()
    train(model, served(client, model)[1], BATCH)
    return model


CHOICES = {
    "flush": lambda model, optimizer: optimizer.flush(),
    "pull": lambda model, optimizer: optimizer.pull(),
    "a later load": lambda model, optimizer: model.load_state_dict(model.state_dict()),
    "torch's state": lambda model, optimizer: optimizer.load_state_dict(
        torch.optim.SGD(model.parameters(), 0.5).state_dict()
    ),
}


@pytest.mark.parametrize("choice", CHOICES)
def test_weights_loaded_before_an_existing_set_was_opened_wait_for_a_choice(
    client, trained, tmp_path, choice
):
    model, twin = normed(), normed()
    model.load_state_dict(twin.state_dict())
    dense, optimizer = served(client, model)
    assert_twins(model, twin)
    for use in (optimizer.step, lambda: pst.save(model, optimizer, tmp_path)):
        with pytest.raises(ps.Conflict, match=r"flush\(\).*pull\(\)"):
            use()
    assert dense.pull()["1.bias"].tolist() == trained[1].bias.tolist()

    CHOICES[choice](model, optimizer)
    twin = trained if choice == "pull" else twin
    train(model, optimizer, BATCH)
    train(twin, torch.optim.SGD(twin.parameters(), 0.5), BATCH)
    assert_twins(model, twin)


def test_a_joiner_that_loads_what_the_set_has_needs_no_choice(client, trained):
    model = normed()
    model.load_state_dict(trained.state_dict())
    train(model, served(client, model)[1], BATCH)
    assert model[1].num_batches_tracked == 2


def test_a_joiners_write_counts_even_if_it_left_the_values_as_they_were(client, trained):
    for write in (lambda net: nn.init.zeros_(net[1].bias), lambda net: net.load_state_dict(net.state_dict())):
        model = normed()
        dense = pst.parameter_set(client, "dense", model, optimizer=ps.SGD(lr=0.5))
        write(model)
        pst.Optimizer(model, dense)
        assert not model[1].bias.any()
    assert_twins(model, normed())


@pytest.mark.parametrize("frozen", [False, True])
def test_a_parameter_that_came_after_the_set_is_refused_once_it_trains(client, frozen):
    model = nn.Sequential(nn.Linear(2, 2))
    dense = pst.parameter_set(client, "dense", model, optimizer=ps.SGD())
    model.append(nn.Linear(2, 1).requires_grad_(not frozen))
    if frozen:
        optimizer = pst.Optimizer(model, dense)
        train(model, optimizer)
        model.requires_grad_()
    with pytest.raises(ps.InvalidArgument, match="'1.weight' is in no set"):
        train(model, optimizer if frozen else pst.Optimizer(model, dense))
    train(model, pst.Optimizer(model[0].parameters(), dense))


class Centring(nn.Linear):
    def __init__(self, first):
        super().__init__(2, 1)
        self.register_buffer("mean", first)

    def forward(self, x):
        if self.mean is None or self.mean.shape != x.shape[1:]:
            self.mean = x[0] * 0 if self.mean is None else self.mean.resize_(2).zero_()
        self.mean += x.mean(0) / 4
        return super().forward(x - self.mean)


@pytest.mark.parametrize("first", [None, torch.empty(0), torch.zeros(())], ids=["none", "empty", "scalar"])
def test_a_buffer_takes_its_shape_at_the_first_batch(client, first):
    model = Centring(copy.deepcopy(first))
    twin = copy.deepcopy(model)
    local = torch.optim.SGD(twin.parameters(), 0.5)
    for _ in range(2):
        train(model, served(client, model)[1])
        train(twin, local)
    joiner = Centring(copy.deepcopy(first))
    served(client, joiner)
    assert_twins(model, twin)
    assert_twins(joiner, twin)


@pytest.mark.parametrize("tables", [True, False])
def test_training_goes_on_after_a_refused_batch_as_if_it_had_not_come(client, tables):
    model = new_net(client).requires_grad_(tables)
    model.head.requires_grad_()
    twin, optimizer = twin_of(model), new_optimizer(client, model)
    spoil = model.head[0].register_forward_hook(lambda module, given, output: output * torch.nan)
    with pytest.raises(ps.InvalidArgument, match="finite"):
        one_step(model, optimizer)
    spoil.remove()
    one_step(model, optimizer)
    one_step(twin, torch.optim.Adagrad(twin.parameters(), **RULE))
    assert_twins(model, twin)


def test_a_written_nan_is_refused_before_the_rows_move(client):
    model = new_net(client)
    optimizer, stamp = new_optimizer(client, model), model.tags.table.stamp()
    model(batches(1)[0]).backward()
    model.head[3].bias.data.fill_(torch.nan)
    with pytest.raises(ps.InvalidArgument, match="head.3.bias"):
        optimizer.step()
    assert model.tags.table.stamp() == stamp


def test_weights_that_the_owners_cannot_have_are_explained(client):
    for model, message in [
        (nn.LazyLinear(1), "run one batch"),
        (nn.Linear(2, 1, device="meta"), "to_empty"),
        (nn.Linear(2, 1, dtype=torch.complex64), "complex"),
    ]:
        with pytest.raises(ps.InvalidArgument, match=message):
            served(client, nn.Sequential(nn.Linear(2, 2), model))
