"""Saving, loading and copying a model and its optimizer, beside plain torch."""

import copy
import io
import pickle

import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

import safetensors.torch  # noqa: E402
import torch.distributed.checkpoint as dcp  # noqa: E402
from support.twins import RULE, assert_twins, batches, new_net, new_optimizer, one_step, twin_of  # noqa: E402
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict  # noqa: E402

import tensorhold.torch as pst  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


UNSEEN = batches(1)[0] + 2**40


@pytest.fixture
def small_limit():
    earlier = pst.set_capture_limit(50)
    yield
    pst.set_capture_limit(earlier)


def train(model, optimizer, seed):
    for ids in batches(2, seed):
        optimizer.zero_grad()
        model(ids[:3]).backward()
        optimizer.step()


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def pairs(client):
    model = new_net(client)
    twin = twin_of(model)
    return (model, new_optimizer(client, model)), (twin, torch.optim.Adagrad(twin.parameters(), **RULE))


@pytest.mark.parametrize("loaded", [[0], [1], [0, 1], [1, 0]], ids=["model", "optimizer", "both", "reversed"])
def test_a_state_dict_restores_its_own_half(client, loaded):
    ours, theirs = pairs(client)
    for pair in (ours, theirs):
        train(*pair, seed=0)
        saved = [through_a_file(each.state_dict()) for each in pair]
        train(*pair, seed=1)
        for index in loaded:
            pair[index].load_state_dict(saved[index])
        train(*pair, seed=2)
    assert_twins(ours[0], theirs[0])


@pytest.mark.parametrize("rule", [ps.SGD(lr=0.1), ps.Adam(), ps.RowwiseAdagrad()], ids=repr)
def test_rows_that_came_later_are_gone_after_a_load(client, rule):
    model = new_net(client, rule)
    optimizer = pst.Optimizer(model)
    train(model, optimizer, 0)
    size, weights, state = (
        len(model.tags.table),
        safetensors.torch.save(model.state_dict()),
        optimizer.state_dict(),
    )
    train(model, optimizer, 1)
    assert len(model.tags.table) > size
    model.load_state_dict(safetensors.torch.load(weights))
    optimizer.load_state_dict(state)
    assert len(model.tags.table) == size
    assert safetensors.torch.save(model.state_dict()) == weights


RULES = [
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}),
    ("Adam", {"lr": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.1}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.5, "initial_accumulator_value": 1}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
]


@pytest.mark.parametrize(("kind", "settings"), RULES, ids=[kind for kind, _ in RULES])
def test_dense_states_go_to_torch_and_back(client, kind, settings):
    model = torch.nn.Linear(300, 250)  # enough to be cut over both owners
    twin, reference = copy.deepcopy(model), copy.deepcopy(model)
    ours = pst.Optimizer(
        model, pst.parameter_set(client, "dense", model, optimizer=getattr(ps, kind)(**settings))
    )
    theirs, straight = (getattr(torch.optim, kind)(net.parameters(), **settings) for net in (twin, reference))

    def step(net, optimizer):
        for parameter in net.parameters():
            parameter.grad = parameter.detach() + 1
        optimizer.step()

    for (net, optimizer), (other, next_optimizer) in [
        ((model, ours), (twin, theirs)),
        ((twin, theirs), (model, ours)),
    ]:
        step(net, optimizer)
        other.load_state_dict(net.state_dict())
        state = optimizer.state_dict()
        next_optimizer.load_state_dict(state | {"param_groups": next_optimizer.state_dict()["param_groups"]})
    step(model, ours)
    for _ in range(3):
        step(reference, straight)
    assert_twins(model, reference)


def test_momentum_that_only_a_group_has_is_saved(client):
    model = torch.nn.Linear(2, 1)
    twin = copy.deepcopy(model)
    ours = pst.Optimizer(
        model, pst.parameter_set(client, "dense", model, optimizer=ps.SGD()), lr=0.1, momentum=0.9
    )
    for net, optimizer in [(model, ours), (twin, torch.optim.SGD(twin.parameters(), lr=0.1, momentum=0.9))]:
        net(torch.ones(2)).backward()
        optimizer.step()
        saved = copy.deepcopy(optimizer.state_dict())
        optimizer.step()
        optimizer.load_state_dict(saved)
        optimizer.step()
    assert_twins(model, twin)


def test_a_plain_torch_checkpoint_loads(client):
    (model, _), (twin, theirs) = pairs(client)
    train(twin, theirs, 0)
    ours = pst.Optimizer([{"params": model.parameters()}], client.parameters("dense"))
    model.load_state_dict(twin.state_dict())
    ours.load_state_dict(theirs.state_dict())
    train(model, ours, 1)
    train(twin, theirs, 1)
    assert_twins(model, twin)


def test_a_state_from_before_tables_had_entries_loads_but_a_missing_entry_is_noticed(client):
    module = new_net(client).tags
    state = module.state_dict()
    del state["weight"]
    with pytest.raises(RuntimeError, match="Missing.*weight"):
        module.load_state_dict(state)
    state._metadata[""]["version"] = 1
    assert not module.load_state_dict(state).missing_keys


@pytest.mark.parametrize("how", ["new", "cleared", "entries cleared"])
def test_a_new_or_cleared_optimizer_starts_afresh(client, how):
    (model, ours), (twin, theirs) = pairs(client)
    train(model, ours, 0)
    train(twin, theirs, 0)
    if how == "cleared":
        ours.state.clear()
    for entry in ours.state.values() if how == "entries cleared" else ():
        entry.clear()
    train(model, new_optimizer(client, model) if how == "new" else ours, 1)
    train(twin, torch.optim.Adagrad(twin.parameters(), **RULE), 1)
    assert_twins(model, twin)
    if how == "new":
        with pytest.raises(ps.Conflict, match="another optimizer"):
            one_step(model, ours)
    with pytest.raises(ps.InvalidArgument, match="state_dict"):
        ours.state[model.tags.weight]["sum"]


def test_loading_what_was_just_saved_undoes_no_other_trainers_step(client):
    (model, ours), (twin, theirs) = pairs(client)
    state, other = ours.state_dict(), new_net(client)
    one_step(other, new_optimizer(client, other))
    ours.load_state_dict(state)
    ours.pull()
    for _ in range(2):
        one_step(twin, theirs)
    one_step(model, ours)
    assert_twins(model, twin)


@pytest.mark.filterwarnings("ignore:.*single process")
def test_distributed_checkpoint_resumes_in_a_new_cluster(client, cluster, tmp_path):
    (model, ours), (twin, theirs) = pairs(client)
    train(model, ours, 0)
    ours.zero_grad()
    dcp.save(dict(zip("mo", get_state_dict(model, ours), strict=True)), checkpoint_id=tmp_path / "saved")
    assert client.table("tags").stamp().startswith("2-")
    with ps.connect(cluster.address) as other:
        (model, ours), _ = pairs(other)
        state = dict(zip("mo", get_state_dict(model, ours), strict=True))
        dcp.load(state, checkpoint_id=tmp_path / "saved")
        set_state_dict(model, ours, model_state_dict=state["m"], optim_state_dict=state["o"])
        train(model, ours, 1)
        for seed in (0, 1):
            train(twin, theirs, seed)
        assert_twins(model, twin)


def test_a_large_table_leaves_a_stamp_that_loads_only_while_it_is_current(client, small_limit):
    model = new_net(client)
    optimizer = new_optimizer(client, model)
    one_step(model, optimizer)
    with pytest.warns(UserWarning, match="pst.save"):
        saved = [copy.deepcopy(each.state_dict()) for each in (model, optimizer)]
    model(UNSEEN)
    model.load_state_dict(saved[0])
    one_step(model, optimizer)
    for each, state in zip((model, optimizer), saved, strict=True):
        with pytest.raises(ps.Conflict, match=r"pst.save\(\) and pst.load\(\)"):
            each.load_state_dict(state)
    with pytest.raises(ps.InvalidArgument, match="to_local"):
        copy.deepcopy(model)
    assert pst.to_local(model)(UNSEEN) == model(UNSEEN)


def test_a_state_that_does_not_fit_is_refused(client):
    module = new_net(client).tags
    module(UNSEEN)
    state = module.state_dict()
    other = pst.EmbeddingBag(client.table("other", 3, init=ps.Normal(1)))
    with pytest.raises(ps.Conflict, match=f"salt={module.table.salt}"):
        other.load_state_dict(state)
    alike = pst.EmbeddingBag(client.table("alike", 3, init=ps.Normal(1), salt=module.table.salt))
    alike.load_state_dict({"weight": state["weight"].bfloat16()})
    assert torch.equal(alike(UNSEEN + 1), module(UNSEEN + 1))
    for entry, message in [(state["weight"][:-1], "damaged"), (torch.ones(5, 2), r"shape \(n, 3\)")]:
        with pytest.raises(ps.InvalidArgument, match=message):
            module.load_state_dict({"weight": entry})


def test_an_average_of_the_floats_in_two_states_does_not_pass_the_tables_by(client):
    (model, optimizer), _ = pairs(client)
    one_step(model, optimizer)
    earlier = through_a_file(model.state_dict())
    one_step(model, optimizer)

    def average(later):
        return {
            key: (earlier[key] + each) / 2 if each.is_floating_point() else each
            for key, each in later.items()
        }

    for later in (model.state_dict(), through_a_file(model.state_dict())):
        with pytest.raises(ps.InvalidArgument, match="averag"):
            model.load_state_dict(average(later))


def test_a_loop_over_the_moments_may_move_them_but_cannot_change_them(client):
    (model, optimizer), (twin, local) = pairs(client)
    train(model, optimizer, 0)
    for state in optimizer.state.values():
        for name, value in state.items():
            state[name] = value.to("cpu")
    state = optimizer.state[model.head[3].bias]
    for misuse in (
        lambda: [value.zero_() for value in state.values()],
        lambda: [state.__setitem__(name, torch.zeros_like(value)) for name, value in state.items()],
        lambda: "sum" in state,
        lambda: state.get("sum"),
    ):
        with pytest.raises(ps.InvalidArgument, match="state_dict"):
            misuse()
    train(model, optimizer, 1)
    for seed in (0, 1):
        train(twin, local, seed)
    assert_twins(model, twin)


def test_the_optimizers_hooks_see_and_change_the_moments(client):
    def doubled(_, saved):
        states = saved["state"].items()
        return saved | {
            "state": {i: s | {"sum": 2 * s["sum"]} if s.get("sum") is not None else s for i, s in states}
        }

    ours, theirs = pairs(client)
    for model, optimizer in (ours, theirs):
        for module in (model.users, model.tags):
            module.requires_grad_(False)
        train(model, optimizer, 0)
        optimizer.register_state_dict_post_hook(doubled)
        optimizer.register_load_state_dict_pre_hook(doubled)
        optimizer.load_state_dict(optimizer.state_dict())
        train(model, optimizer, 1)
    assert_twins(ours[0], theirs[0])


def test_a_pull_into_a_tables_entry_is_refused_since_it_would_reach_no_row(client):
    module = new_net(client).tags
    client.publish("policy", module.state_dict())
    for out in (module.state_dict(), dict(module.named_parameters())):
        with pytest.raises(ps.InvalidArgument, match="dense_state"):
            client.latest("policy").pull(out=out)


def saved_whole(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("make", [copy.deepcopy, pst.to_local, saved_whole])
def test_a_copy_keeps_its_outputs_and_trades_states_with_the_model(client, make):
    (model, optimizer), _ = pairs(client)
    train(model, optimizer, 0)
    inputs = torch.cat([*batches(3), UNSEEN])
    expected, best = model.eval()(inputs), make(model)
    train(model, optimizer, 1)
    assert best(inputs) == copy.deepcopy(best)(inputs) == expected
    later, state = model(inputs), copy.deepcopy(model.state_dict())
    model.load_state_dict(best.state_dict())
    best.load_state_dict(state)
    assert (model(inputs), best(inputs)) == (expected, later)


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
@pytest.mark.parametrize("make", [copy.deepcopy, pst.to_local, saved_whole])
def test_the_weight_of_a_copy_is_indexed_by_id(client, make):
    module, ids = new_net(client).users, torch.tensor([1, 2, 2**40])
    expected, first = module(ids), make(module)
    for each in (first, make(first).double().float()):
        assert torch.equal(each.weight[ids], expected)
        assert torch.equal(each.weight.detach()[1, :2], expected[0, :2])
    assert torch.equal(torch.compile(first, backend="aot_eager", fullgraph=True)(ids), expected)
    assert repr(first.weight) == repr(expected.detach())
    first.weight.data[1] = 5
    assert first(ids)[0].tolist() == [5] * 4
    with pytest.raises(ps.InvalidArgument, match="call the module"):
        first.weight[0]


def test_a_copy_trains_by_itself_on_the_ids_that_it_has(client):
    model = new_net(client)
    model(batches(1)[0])
    twin, copied, stamp = twin_of(model), copy.deepcopy(model), model.tags.table.stamp()
    for net in (twin, copied):
        one_step(net, torch.optim.Adagrad(net.parameters(), **RULE))
    torch.testing.assert_close(copied(batches(1)[0]), twin(batches(1)[0]))
    assert model.tags.table.stamp() == stamp
    with pytest.raises(ps.InvalidArgument, match="requires_grad_"):
        copied(UNSEEN).backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_local_model_needs_no_cluster_and_can_be_traced_and_exported(cluster):
    ids = batches(1)[0]
    with ps.connect(cluster.address, tensors="torch") as client:
        model = new_net(client)
        model.users.padding_idx = model.tags.padding_idx = 3
        empty = pst.to_local(model.eval())
        assert empty(ids) == model(ids)
        optimizer = new_optimizer(client, model)
        train(model, optimizer, 0)
        optimizer.load_state_dict(new_optimizer(client, model).state_dict())
        expected, local = [model(each) for each in (ids, UNSEEN)], pst.to_local(model)
    cluster.stop()
    graphs = [torch.export.export(local, (ids + 1,)).module()]
    if hasattr(torch.jit, "trace"):  # newer releases have no TorchScript
        graphs.append(torch.jit.trace(local, ids + 1))
    for each in (pickle.loads(pickle.dumps(local)), *graphs):
        assert [each(ids), each(UNSEEN)] == expected


@pytest.mark.parametrize("local_head", [False, True])
def test_save_and_load_move_a_model_to_another_cluster(client, tmp_path, small_limit, local_head):
    def build(own):
        model = new_net(own)
        if local_head:
            return model, [torch.optim.Adagrad(model.head.parameters(), **RULE), pst.Optimizer(model)]
        return model, [new_optimizer(own, model)]

    def step(model, optimizers, rate=None):
        model.zero_grad()
        model(batches(1)[0]).backward()
        for optimizer in optimizers:
            optimizer.step()
            for group in optimizer.param_groups if rate else ():
                group["lr"] = rate

    model, optimizers = build(client)
    pst.save(model, optimizers, tmp_path)
    step(model, optimizers, rate=0.7)
    model.head[3].bias.data.fill_(2)
    pst.save(model, optimizers, tmp_path)
    assert len(list(tmp_path.iterdir())) == 2  # the earlier pages are gone
    step(model, optimizers)
    with ps.local_cluster(owners=1) as small, ps.connect(small.address) as other:
        bystander = other.parameters("bystander", torch.ones(1))
        moved, own = build(other)
        moved(UNSEEN)
        pst.load(moved, own, tmp_path)
        step(moved, own)
        assert len(moved.tags.table) == len(model.tags.table)
        assert moved.eval()(batches(1)[0]) == model.eval()(batches(1)[0])
        assert bystander.pull() == 1


def test_a_folder_that_is_damaged_or_of_another_model_changes_nothing(client, tmp_path):
    model = new_net(client)
    optimizer = new_optimizer(client, model)
    with pytest.raises(ps.NotFound, match="pst.save"):
        pst.load(model, optimizer, tmp_path)
    one_step(model, optimizer)
    pst.save(model, optimizer, tmp_path)
    one_step(model, optimizer)
    twin = twin_of(model)
    with pytest.raises(ps.Conflict, match="'tags'"):
        pst.load(model.tags, None, tmp_path)
    tags, model.tags = model.tags, pst.EmbeddingBag(client.table("wide", 4, init=ps.Zeros()))
    with pytest.raises(ps.Conflict, match="wide"):
        pst.load(model, None, tmp_path)
    model.tags = tags
    page = next(path for path in tmp_path.glob("pages-*/*") if b"moment0" in path.read_bytes())
    page.write_bytes(page.read_bytes().replace(b"moment0", b"moment1"))
    with pytest.raises(ps.InvalidArgument, match=page.name):
        pst.load(model, optimizer, tmp_path)
    optimizer.pull()
    assert_twins(model, twin, atol=0, rtol=0)
