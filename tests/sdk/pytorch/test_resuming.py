"""A trainer that restarts, and a cluster that goes back to a tag, beside plain torch."""

import copy

import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

from support.twins import RULE, assert_twins, new_net, new_optimizer, one_step, twin_of  # noqa: E402
from torch.optim import lr_scheduler as schedulers  # noqa: E402

import tensorhold.torch as pst  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


def warm_up_and_decay(optimizer):
    parts = [schedulers.LinearLR(optimizer, total_iters=2), schedulers.ExponentialLR(optimizer, 0.7)]
    return schedulers.SequentialLR(optimizer, parts, [2])


SCHEDULERS = {
    "cosine": lambda optimizer: schedulers.CosineAnnealingLR(optimizer, 9),
    "steps": lambda optimizer: schedulers.StepLR(optimizer, 2, 0.5),
    "lambda": lambda optimizer: schedulers.LambdaLR(optimizer, lambda step: 1 - step / 9),
    "one cycle": lambda optimizer: schedulers.OneCycleLR(optimizer, 0.3, total_steps=12),
    "cyclic": lambda optimizer: schedulers.CyclicLR(optimizer, 0.01, 0.3, step_size_up=4),
    "sequential": warm_up_and_decay,
    "plateau": lambda optimizer: schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=0),
}


def run(model, optimizer, scheduler, steps):
    for step in steps:
        optimizer.zero_grad()
        (model(torch.ones(1, 2)) - step % 3).square().sum().backward()
        optimizer.step()
        scheduler.step(*[step] * isinstance(scheduler, schedulers.ReduceLROnPlateau))


@pytest.mark.parametrize("schedule", SCHEDULERS.values(), ids=SCHEDULERS)
def test_a_trainer_that_restarts_needs_only_its_scheduler(client, schedule):
    saved = twin = None
    for steps in (range(5), range(5, 8)):
        model = torch.nn.Linear(2, 1)
        twin = twin or copy.deepcopy(model)
        optimizer = new_optimizer(client, model, optimizer=ps.Adam(lr=0.1))
        scheduler = schedule(optimizer)
        if saved:
            scheduler.load_state_dict(saved)
        run(model, optimizer, scheduler, steps)
        saved = copy.deepcopy(scheduler.state_dict())
    reference = torch.optim.Adam(twin.parameters(), lr=0.1)
    run(twin, reference, schedule(reference), range(8))
    assert_twins(model, twin)


def test_a_scheduler_leaves_the_rate_of_a_loaded_optimizer_as_in_torch(client):
    first = new_optimizer(client, torch.nn.Linear(2, 1))
    states = first.state_dict(), SCHEDULERS["steps"](first).state_dict()
    optimizer = new_optimizer(client, torch.nn.Linear(2, 1))
    scheduler = SCHEDULERS["steps"](optimizer)
    optimizer.load_state_dict(states[0])
    optimizer.param_groups[0]["lr"] = 0.5
    scheduler.load_state_dict(states[1])
    assert optimizer.param_groups[0]["lr"] == 0.5


def job(client):
    model = new_net(client, norm=False)
    return model, new_optimizer(client, model)


def reference_for(model):
    twin = twin_of(model)
    return twin, torch.optim.Adagrad(twin.parameters(), **RULE)


@pytest.mark.parametrize("with_set", [True, False], ids=["set and tables", "tables"])
def test_a_trainer_that_restarts_cannot_set_back_the_moments_alone(client, with_set):
    def start():
        if with_set:
            return job(client)
        model = new_net(client, norm=False)
        model.head.requires_grad_(False)
        return model, pst.Optimizer(model)

    running = start()
    reference = reference_for(running[0])
    one_step(*running)
    old = copy.deepcopy((running[0].state_dict(), running[1].state_dict()))
    one_step(*running)

    model, optimizer = start()
    with pytest.raises(ps.Conflict, match=r"load the model first.*load only its scheduler"):
        optimizer.load_state_dict(old[1])
    one_step(model, optimizer)
    for _ in range(3):
        one_step(*reference)
    assert_twins(model, reference[0])

    model, optimizer = start()
    model.load_state_dict(old[0])
    optimizer.load_state_dict(old[1])
    for _ in range(2):
        one_step(model, optimizer)
    assert_twins(model, reference[0])


@pytest.fixture
def durable(tmp_path):
    with ps.local_cluster(owners=2, data_dir=tmp_path) as cluster:
        yield cluster


@pytest.mark.parametrize("consistency", [ps.Async(), ps.Sync(1), ps.Bounded(1)], ids=repr)
@pytest.mark.parametrize("pulls", [True, False], ids=["pulls", "forgets"])
def test_no_gradient_of_later_weights_reaches_a_restored_job(durable, consistency, pulls):
    with ps.connect(durable.address) as client, ps.connect(durable.address) as operator:
        model = new_net(client, norm=False)
        optimizer = new_optimizer(client, model, consistency=consistency)
        reference = reference_for(model)
        one_step(model, optimizer)
        operator.checkpoint("early")
        one_step(model, optimizer)
        operator.restore("early")

        if pulls:
            optimizer.pull()
        else:
            with pytest.raises(
                ps.RolledBack, match=r"pulled version 2, and is at version 1.*pull\(\)"
            ) as refusal:
                one_step(model, optimizer)
            assert refusal.value.outcome == "not_run"
        one_step(model, optimizer)
        for _ in range(2):
            one_step(*reference)
        assert_twins(model, reference[0])


@pytest.mark.parametrize("later_steps", [1, 3], ids=["level", "past"])
def test_a_restore_is_noticed_when_another_trainer_has_stepped_on(durable, later_steps):
    with ps.connect(durable.address) as client, ps.connect(durable.address) as other:
        sleeper, quick = job(client), job(other)
        reference = reference_for(sleeper[0])
        client.checkpoint("start")
        one_step(*sleeper)
        other.restore("start")
        quick[1].pull()
        for _ in range(later_steps):
            one_step(*quick)

        with pytest.raises(ps.RolledBack, match=f"pulled version 1, and is at version {later_steps}"):
            one_step(*sleeper)
        one_step(*sleeper)
        for _ in range(later_steps + 1):
            one_step(*reference)
        assert_twins(sleeper[0], reference[0])


def test_a_trainer_that_asks_for_warnings_goes_on_after_a_restore(durable):
    with ps.connect(durable.address, on_rollback="warn") as client:
        model, optimizer = job(client)
        client.checkpoint("start")
        one_step(model, optimizer)
        client.restore("start")
        with pytest.warns(ps.RollbackWarning, match="pulled version 1, and is at version 0"):
            one_step(model, optimizer)
        assert {each.version for each in client.objects()} == {1}
