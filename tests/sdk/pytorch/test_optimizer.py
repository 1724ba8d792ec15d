"""tensorhold.torch.Optimizer in ordinary training loops, beside torch.optim in the same loops."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

from support.twins import ROWS, RULE, assert_twins, batches, new_net, new_optimizer, one_step, twin_of  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import tensorhold.torch as pst  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


def plain(model, optimizer):
    for ids in batches(6):
        optimizer.zero_grad()
        model(ids).backward()
        optimizer.step()


def accumulating(model, optimizer):
    for several in batches(12).split(3):
        for ids in several:
            (model(ids) / 3).backward()
        optimizer.step()
        model.zero_grad(set_to_none=False)


def clipping_the_norm(model, optimizer):
    norms = []
    for several in batches(8).split(2):
        optimizer.zero_grad()
        for ids in several:
            model(ids).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3))
        optimizer.step()
    assert min(norms) > 0.3
    return norms


def clipping_values(model, optimizer):
    for ids in batches(4):
        optimizer.zero_grad()
        model(ids).backward()
        torch.nn.utils.clip_grad_value_([each for each in model.parameters() if each.requires_grad], 0.01)
        optimizer.step()


def scaling(model, optimizer):
    scaler, scales = torch.amp.GradScaler("cpu"), []
    for step, ids in enumerate(batches(6)):
        optimizer.zero_grad()
        loss = model(ids)
        if step == 2:
            loss = loss + 1e38 * model.tags(ids).sum()  # only the rows overflow
        scaler.scale(loss).backward()
        if step % 2:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    assert scales[2] < scales[1]
    return scales


def autocasting(model, optimizer):
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(batches(1)[0])
    loss.backward()
    optimizer.step()


def scheduling(model, optimizer):
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 6)
    for ids in batches(6):
        optimizer.zero_grad()
        model(ids).backward()
        optimizer.step()
        scheduler.step()


def with_a_closure(model, optimizer):
    def closure():
        loss = model(batches(1)[0])
        loss.backward()
        return loss

    with torch.no_grad():
        return optimizer.step(closure)


def checkpointing(model, optimizer):
    model.head.eval()
    for reentrant in (False, True):
        optimizer.zero_grad()
        one = torch.ones((), requires_grad=True)
        checkpoint(lambda x: x * model(batches(1)[0]), one, use_reentrant=reentrant).backward()
        optimizer.step()


def compiling(model, optimizer):
    @torch.compile(backend="eager")
    def step(ids):
        model(ids).backward()
        optimizer.step()

    for ids in batches(3):
        optimizer.zero_grad()
        step(ids)


def compiling_one_graph(model, optimizer):
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for ids in batches(3):
        optimizer.zero_grad()
        compiled(ids).backward()
        optimizer.step()


def keeping_gradients(model, optimizer):
    optimizer.zero_grad()
    norms = []
    for ids in batches(2):
        model(ids).backward()
        optimizer.step()
        norms.append(torch.nn.utils.get_total_norm([each.grad for each in model.parameters()]))
    optimizer.step()
    return norms


def replacing_gradients(model, optimizer):
    model(batches(1)[0]).backward()
    for parameter in model.parameters():
        parameter.grad = parameter.grad / 4
    optimizer.step()


def choosing_inputs(model, optimizer):
    torch.autograd.grad(model(batches(1)[0]), list(model.head.parameters()))
    model(batches(1)[0]).backward(inputs=[model.tags.weight, model.head[3].bias])
    optimizer.step()


def choosing_inputs_of_a_compiled_graph(model, optimizer):
    compiled, ids = torch.compile(model.eval(), backend="aot_eager", fullgraph=True), batches(1)[0]
    torch.autograd.grad(compiled(ids), list(model.head.parameters()))
    compiled(ids).backward(inputs=[model.tags.weight])
    compiled(ids).backward(inputs=[model.head[3].bias])
    optimizer.step()


def never_clearing(model, optimizer):
    for ids in batches(3):
        model(ids).backward()
        optimizer.step()


def masking_rows(model, optimizer):
    read = []
    for ids in batches(3):
        optimizer.zero_grad()
        model(ids).backward()
        users, tags = model.users.weight.grad, model.tags.weight.grad
        read += [users[torch.arange(ROWS)], users[7].clone(), tags[[1, 2, 3], 1], (tags * 2)[[4, 5]]]
        users[[3, 4, 5]] = 0
        users.data[torch.arange(ROWS) % 7 == 0, :] = 0
        users[8].zero_()
        tags[:10] = 0
        tags[20:, 1] *= 2
        tags[torch.arange(10, 20)] += 0.5  # also rows that the batch has not reached
        tags[tags.abs() < 0.01] = 0
        optimizer.step()
    return read


def putting_gradients_aside(model, optimizer):
    model(batches(1)[0]).backward()
    aside = [each.grad.clone() / 2 for each in model.parameters()]
    optimizer.zero_grad()
    model(batches(1, seed=1)[0]).backward()
    for parameter, gradient in zip(model.parameters(), aside, strict=True):
        parameter.grad = gradient
    optimizer.step()


LOOPS = [
    choosing_inputs_of_a_compiled_graph,
    never_clearing,
    masking_rows,
    putting_gradients_aside,
    compiling_one_graph,
    keeping_gradients,
    replacing_gradients,
    choosing_inputs,
    plain,
    accumulating,
    clipping_the_norm,
    clipping_values,
    scaling,
    autocasting,
    scheduling,
    with_a_closure,
    checkpointing,
    compiling,
]


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")  # from torch.compile itself
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_does_what_it_does_in_plain_torch(client, loop):
    model = new_net(client)
    twin = twin_of(model)
    ours = loop(model, new_optimizer(client, model))
    torch.testing.assert_close(ours, loop(twin, torch.optim.Adagrad(twin.parameters(), **RULE)))
    assert_twins(model, twin)


def test_a_local_optimizer_that_had_the_tables_is_enough_to_clear_them(client):
    model = new_net(client)
    twin = twin_of(model)
    dense, sparse = torch.optim.Adagrad(model.parameters(), **RULE), pst.Optimizer(model)
    for ids in batches(6):
        dense.zero_grad()
        model(ids).backward()
        dense.step()
        sparse.step()
    plain(twin, torch.optim.Adagrad(twin.parameters(), **RULE))
    assert_twins(model, twin)


@pytest.mark.parametrize("by_helper", [True, False])
def test_weight_decay_spares_buffers_and_parameters_without_a_gradient(client, by_helper):
    model = new_net(client, ps.SGD(lr=0.1))
    model.unused = torch.nn.Linear(2, 2)
    model.head[0].weight.requires_grad_(False)
    model.tied = model.head[3]
    twin = twin_of(model)
    rule = ps.AdamW(lr=0.01, eps=0.1, weight_decay=0.5)
    if by_helper:
        dense = pst.parameter_set(client, "dense", model, optimizer=rule)
    else:
        dense = client.parameters("dense", model.state_dict(), optimizer=rule)
    places = [each.data_ptr() for each in pst.dense_parameters(model)]
    plain(model, pst.Optimizer(model, dense))

    weights = [twin.users.weight, twin.tags.weight]
    rows = torch.optim.SGD(weights, lr=0.1)
    rest = torch.optim.AdamW(
        [*twin.head.parameters(), *twin.unused.parameters()], 0.01, eps=0.1, weight_decay=0.5
    )
    for ids in batches(6):
        twin.zero_grad()
        twin(ids).backward()
        rows.step()
        rest.step()
    assert_twins(model, twin)
    assert [each.data_ptr() for each in pst.dense_parameters(model)] == places


def test_a_joiner_starts_from_the_trained_weights_and_buffers(client):
    model = new_net(client)
    plain(model, new_optimizer(client, model))
    joiner = new_net(client)
    new_optimizer(client, joiner)
    assert joiner.head[1].num_batches_tracked == 6
    torch.testing.assert_close(joiner.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_model_may_change_its_dtype_after_the_optimizer_was_made(client):
    model = new_net(client)
    twin, optimizer = twin_of(model), new_optimizer(client, model)
    plain(model.double(), optimizer)
    plain(twin, torch.optim.Adagrad(twin.parameters(), **RULE))
    assert_twins(model, twin, check_dtype=False)
    assert client.parameters("dense").pull()["head.1.running_mean"].any()


@pytest.mark.parametrize("choose", [pst.dense_parameters, torch.nn.Module.parameters])
def test_a_local_optimizer_steps_the_dense_part(client, choose):
    model = new_net(client)
    twin = twin_of(model)
    optimizers = [torch.optim.Adagrad(choose(model), **RULE), pst.Optimizer(model)]
    for ids in batches(6):
        model(ids).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    plain(twin, torch.optim.Adagrad(twin.parameters(), **RULE))
    assert_twins(model, twin)
    torch.optim.Adagrad(choose(new_net(client))).load_state_dict(optimizers[0].state_dict())


@pytest.mark.parametrize("spoiled", ["tags.rows", "head.3.bias"])
def test_a_gradient_that_is_not_finite_stops_the_whole_step(client, spoiled):
    model = new_net(client)
    twin, optimizer = twin_of(model), new_optimizer(client, model)
    model.head.eval()
    model(batches(1)[0]).backward()
    model.get_parameter(spoiled).grad[0] = torch.nan
    with pytest.raises(ps.InvalidArgument, match="finite"):
        optimizer.step()
    optimizer.pull()
    assert_twins(model, twin, atol=0, rtol=0)


def test_a_copy_of_model_and_optimizer_trains_the_same_objects(client):
    model = new_net(client)
    twin = twin_of(model)
    copied, optimizer = pickle.loads(pickle.dumps((model, new_optimizer(client, model))))
    with copied.users.table.client:
        plain(copied, optimizer)
        plain(twin, torch.optim.Adagrad(twin.parameters(), **RULE))
        assert_twins(copied, twin)


def test_autograd_notices_that_a_step_changed_the_weights(client):
    model = new_net(client)
    optimizer = new_optimizer(client, model)
    loss = model(batches(1)[0])
    optimizer.step()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_sync_workers_equal_one_on_the_joined_batch_and_a_stale_step_goes_on(cluster):
    inputs = torch.randn(5, 2, 8, 3, generator=torch.Generator().manual_seed(0))
    twin = torch.nn.Linear(3, 2)
    models = [copy.deepcopy(twin) for _ in range(2)]

    def step(model, optimizer, x):
        optimizer.zero_grad()
        model(x).sin().mean().backward()
        optimizer.step()

    with (
        ps.connect(cluster.address) as one,
        ps.connect(cluster.address) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        optimizers = [
            new_optimizer(each, model, consistency=ps.Sync(2))
            for each, model in zip((one, other), models, strict=True)
        ]
        local = torch.optim.Adagrad(twin.parameters(), **RULE)
        for halves in inputs:
            list(pool.map(step, models, optimizers, halves))
            step(twin, local, halves)
        assert_twins(models[1], twin)

        one.parameters("dense").configure(min_workers=1, grace=0)
        step(twin, local, inputs[0, 0])
        for model, optimizer, x in zip(models, optimizers, inputs[0], strict=True):
            step(model, optimizer, x)
            assert_twins(model, twin)
        assert [(each.stale, each.stale_steps) for each in optimizers] == [(False, 0), (True, 1)]
        step(models[1], optimizers[1], inputs[0, 1])
        assert (optimizers[1].stale, optimizers[1].stale_steps) == (False, 1)


def test_bad_input_is_explained(client):
    model = new_net(client)
    optimizer = pst.Optimizer(model)
    mixed = torch.nn.Sequential(pst.Embedding(model.users.table), pst.Embedding(model.users.table).half())
    for misuse, message in [
        (lambda: pst.Optimizer(model.parameters()), "in no set"),
        (lambda: pst.Optimizer(model.head[0].weight), "list of parameters"),
        (lambda: pst.Optimizer(model, rate=1), "no setting"),
        (lambda: copy.deepcopy(optimizer), "state_dict"),
        (lambda: pst.Optimizer(model, model.parameters()), "must be a set"),
        (lambda: pst.Optimizer(model.head), "nothing to step"),
        (lambda: pst.Optimizer(model, client.parameters("w", {"w": 1.0})), "has the key 'w'"),
        (lambda: new_optimizer(client, model, optimizer=None), "'dense' has no optimizer"),
        (lambda: pst.Optimizer(mixed), "must agree"),
        (
            lambda: optimizer.add_param_group({"params": model.head.parameters()}),
            "step other parameters locally",
        ),
        (lambda: optimizer.load_state_dict(pst.Optimizer(model.tags).state_dict()), r"groups \['tags'\]"),
    ]:
        with pytest.raises(ps.InvalidArgument, match=message):
            misuse()


def test_a_key_that_the_set_has_frozen_takes_no_step(client):
    model = new_net(client)
    before = {key: value.detach().clone() for key, value in pst.dense_state(model).items()}
    frozen, *others = (key for key, each in model.named_parameters() if key in before and each.requires_grad)
    one_step(model, new_optimizer(client, model, frozen=[frozen]))
    after = pst.dense_state(model)
    assert torch.equal(after[frozen], before[frozen])
    assert any(not torch.equal(after[key], before[key]) for key in others)


def test_compiling_changes_no_key(client):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    dense = pst.parameter_set(client, "dense", model, optimizer=ps.SGD())
    model[1] = torch.compile(model[1], backend="eager")
    compiled = torch.compile(model, backend="eager")
    assert list(pst.dense_state(compiled)) == dense.keys()
    dense.assign({"1.running_mean": torch.full((2,), 3.0)})
    pst.Optimizer(compiled, dense)
    assert model[1].running_mean.tolist() == [3, 3]


def test_a_local_optimizer_alone_is_refused_once_a_table_has_a_gradient(client):
    model = new_net(client)
    optimizer = torch.optim.SGD(model.parameters())
    for module in (model.users, model.friends, model.tags):
        module.requires_grad_(False)
    one_step(model, optimizer)
    model.tags.requires_grad_()
    with pytest.raises(ps.InvalidArgument, match="cannot step the table 'tags'"):
        one_step(model, optimizer)
