"""The param groups of tensorhold.torch.Optimizer, and which of their tunables reach the owners."""

import copy

import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

from support.twins import RULE, assert_twins, batches, new_net, new_optimizer, one_step, twin_of  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402

import tensorhold.torch as pst  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


def test_a_scheduler_of_betas_reaches_a_table_also_after_a_restart(client):
    model = pst.Embedding(client.table("t", 4, init=ps.Normal(1), optimizer=ps.Adam()))
    twin = twin_of(model, sparse=True)
    for each, make in [(model, pst.Optimizer), (twin, lambda net: torch.optim.SparseAdam(net.parameters()))]:
        saved = None
        for several in batches(8).split(4):
            optimizer = make(each)
            scheduler = lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
            if saved:
                optimizer.load_state_dict(saved[0])
                scheduler.load_state_dict(saved[1])
            for ids in several:
                optimizer.zero_grad()
                each(ids).square().sum().backward()
                optimizer.step()
                scheduler.step()
            saved = copy.deepcopy((optimizer.state_dict(), scheduler.state_dict()))
    assert_twins(model, twin)


def rate_of_a_step(model, optimizer):
    before = model.table.pull([1])
    optimizer.zero_grad()
    model(torch.tensor([1])).sum().backward()
    optimizer.step()
    return pytest.approx((before - model.table.pull([1])).item(), abs=1e-6)


@pytest.fixture
def lookup(client):
    return pst.Embedding(client.table("t", 1, init=ps.Zeros(), optimizer=ps.SGD(lr=1)))


def test_the_stored_rate_holds_until_the_optimizer_has_its_own(client, lookup):
    optimizer = pst.Optimizer(lookup)
    client.table("t").configure(lr=0.25)
    assert rate_of_a_step(lookup, optimizer) == 0.25
    for rate in (torch.tensor(0.5), 1):
        optimizer.param_groups[0]["lr"] = rate
        assert rate_of_a_step(lookup, optimizer) == float(rate)
    assert client.table("t").optimizer.lr == 0.25


@pytest.mark.parametrize("how", ["given", "scheduled", "loaded"])
def test_a_rate_of_its_own_counts_even_if_it_was_the_stored_one(client, lookup, how):
    optimizer = pst.Optimizer(lookup, **({"lr": 1} if how == "given" else {}))
    if how == "scheduled":
        lr_scheduler.StepLR(optimizer, step_size=100)
    if how == "loaded":
        optimizer.load_state_dict(pst.Optimizer(lookup).state_dict())
    client.table("t").configure(lr=0)
    assert rate_of_a_step(lookup, optimizer) == 1


def test_a_saved_state_has_the_rate_that_configure_gave(lookup):
    optimizer = pst.Optimizer(lookup)
    lookup.table.configure(lr=0.25)
    assert optimizer.state_dict()["param_groups"][0]["lr"] == 0.25


def test_a_schedule_costs_no_request(client):
    model = new_net(client)
    optimizer = new_optimizer(client, model)

    def requests():
        with ps.profile() as profile:
            one_step(model, optimizer)
        return profile.to_json().count('"ph"')

    one_step(model, optimizer)  # opens a handle
    plain = requests()
    lr_scheduler.LinearLR(optimizer)
    assert 0 < requests() == plain


def groups_of(model):
    return [
        {"params": [model.users.weight, model.head[0].weight], "lr": 0.3},
        {"params": model.head[1].parameters(), "weight_decay": 0.5},
        {"params": model.tags.parameters(), "lr": 0.02, "eps": 0.5},
    ]


@pytest.mark.parametrize("added", [False, True])
def test_param_groups_step_as_in_torch(client, added):
    model = new_net(client)
    twin, dense = twin_of(model), pst.parameter_set(client, "dense", model, optimizer=ps.Adagrad(**RULE))
    ours = pst.Optimizer(model if added else model.head[3].parameters(), dense)
    theirs = torch.optim.Adagrad(twin.head[3].parameters(), **RULE)
    model.friends.weight = model.users.weight
    for net, optimizer in [(model, ours), (twin, theirs)]:
        for group in groups_of(net):
            optimizer.add_param_group(group)
        scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
        for _ in range(3):
            one_step(net, optimizer)
            scheduler.step()
    assert_twins(model, twin)


def test_what_is_in_no_group_takes_no_step(client):
    model = new_net(client)
    model.friends.weight = model.users.weight
    twin, dense = twin_of(model), pst.parameter_set(client, "dense", model, optimizer=ps.Adagrad())
    one_step(model, pst.Optimizer(groups_of(model)[:2], dense, **RULE))
    one_step(twin, torch.optim.Adagrad(groups_of(twin)[:2], **RULE))
    assert_twins(model, twin)


def test_two_optimizers_share_a_set_as_in_a_gan(client):
    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3)))
    twin, dense = copy.deepcopy(model), pst.parameter_set(client, "dense", model, optimizer=ps.Adam(lr=0.1))
    for net, make in [
        (model, lambda own: pst.Optimizer(own, dense)),
        (twin, lambda own: torch.optim.Adam(own, 0.1)),
    ]:
        making, judging = make(net[:2].parameters()), make(net[2].parameters())
        for _ in range(3):
            fake = net[:2](torch.ones(2))
            for optimizer, given in [(judging, fake.detach()), (making, fake)]:
                optimizer.zero_grad()
                net[2](given).sin().sum().backward()
                optimizer.step()
    assert_twins(model, twin)


@pytest.mark.parametrize(
    ("group", "setting"),
    [(0, {"lr": -1}), (0, {"maximize": True}), (1, {"weight_decay": -0.1}), (2, {"lr": "a"})],
)
def test_a_setting_that_cannot_apply_stops_the_whole_step(client, group, setting):
    model = new_net(client).eval()
    twin, optimizer = twin_of(model), new_optimizer(client, model)
    optimizer.param_groups[group] |= setting
    with pytest.raises(ps.InvalidArgument, match=next(iter(setting))):
        one_step(model, optimizer)
    optimizer.pull()
    assert_twins(model, twin, atol=0, rtol=0)
