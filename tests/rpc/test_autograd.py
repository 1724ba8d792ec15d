"""Distributed backward passes, optimizers and remote modules, beside the same computation in one process."""

import copy
import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.waiting import wait_until

import tensorhold as ps

from .jobs import job, kill, rpc

torch = pytest.importorskip("torch")

autograd = rpc.autograd


class Broken(torch.autograd.Function):
    @staticmethod
    def forward(_, tensor):
        return tensor.clone()

    @staticmethod
    def backward(_, grad):
        raise ArithmeticError("no way back")


def broken(tensor):
    return Broken.apply(tensor)


def on(worker, func, *args):
    return func(*args) if worker is None else rpc.rpc_sync(worker, func, args=args)


def mix(seed, depth, is_remote, first, second):
    """A random graph with shared, unused and nested parts, and calls to any worker, the caller included."""
    choices, values = random.Random(seed), [first, second]
    for _ in range(5):
        a, b, worker = choices.choice(values), choices.choice(values), choices.randrange(3)
        if depth and choices.random() < 0.6:
            values += on(worker if is_remote else None, mix, choices.random(), depth - 1, is_remote, a, b)
        else:
            values.append(torch.tanh(a * b + a))
    return values[-2:]


def contexts():
    return rpc.get_debug_info()["num_autograd_contexts"]


def gradient_of(rref, context_id):
    return autograd.get_gradients(context_id)[rref.local_value()]


def times(rref, tensor):
    return rref.local_value() * tensor


def seeded(cls, *args, **kwargs):
    torch.manual_seed(0)
    return cls(*args, **kwargs)


def check_random_graph(seed):
    leaves = [torch.rand(3, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    expected = torch.autograd.grad(sum(mix(seed, 2, False, *leaves)).sum(), leaves, allow_unused=True)
    with autograd.context() as context_id:
        autograd.backward(context_id, [sum(mix(seed, 2, True, *leaves)).sum()])
        found = autograd.get_gradients(context_id)
    torch.testing.assert_close([found.get(leaf) for leaf in leaves], list(expected), msg=f"seed {seed}")
    assert leaves[0].grad is None


@job(3)
def test_random_graphs_give_the_local_gradients_also_side_by_side():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_random_graph, range(60)))
    wait_until(lambda: [rpc.rpc_sync(worker, contexts) for worker in range(3)] == [0, 0, 0])


@job(3, is_open=True)
def test_an_open_group_gives_them_too():
    for seed in range(5):
        check_random_graph(seed)


@job()
def test_each_node_runs_once_however_many_paths_lead_to_it():
    leaf, seen = torch.ones(1, requires_grad=True), []
    with autograd.context() as context_id:
        value = leaf * 1
        value.register_hook(seen.append)
        for _ in range(20):
            value = value + on("w1", torch.clone, value)
        autograd.backward(context_id, [value.sum()])
        assert seen == [2**20] == [autograd.get_gradients(context_id)[leaf]]


@job()
def test_contexts_that_share_a_parameter_keep_their_gradients_apart():
    weight = rpc.remote("w1", torch.ones, args=(2,), kwargs={"requires_grad": True})

    def train(factor):
        with autograd.context() as context_id:
            autograd.backward(context_id, [on("w1", times, weight, torch.full((2,), factor)).sum()])
            return on("w1", gradient_of, weight, context_id).tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(train, range(200))) == [[factor] * 2 for factor in range(200)]


@job()
def test_gradients_share_no_memory():
    a, b = torch.ones(2, 2, requires_grad=True), torch.ones(4, requires_grad=True)
    with autograd.context() as context_id:
        autograd.backward(context_id, [on("w1", torch.square, a.view(4) + b).sum()])
        found = autograd.get_gradients(context_id)
    found[a].zero_()
    assert found[b].tolist() == [4] * 4


@job(3)
def test_a_failure_or_a_death_ends_the_pass_on_every_worker():
    leaf = torch.ones(1, requires_grad=True)
    with autograd.context() as context_id:
        loss = on("w2", broken, on("w1", torch.neg, leaf)).sum()
        with pytest.raises(RuntimeError, match=r"w2.*no way back"):
            autograd.backward(context_id, [loss])
        loss = on("w2", torch.neg, on("w1", torch.neg, leaf)).sum()
        kill("w2")
        with pytest.raises(ps.OwnerLost, match="w2"):
            autograd.backward(context_id, [loss])
        wait_until(lambda: on("w1", passes) == 0)
        assert autograd.get_gradients(context_id) == {}


def passes():
    return rpc.get_debug_info()["num_current_backward_passes"]


@job()
def test_a_checkpoint_gives_the_gradient_and_a_reentrant_one_is_refused():
    from torch.utils.checkpoint import checkpoint

    leaf = torch.full((1,), 3.0, requires_grad=True)
    with autograd.context() as context_id:
        loss = checkpoint(torch.square, on("w1", torch.neg, leaf), use_reentrant=False)
        autograd.backward(context_id, [loss])
        assert autograd.get_gradients(context_id)[leaf] == 6
        with pytest.raises(RuntimeError, match="use_reentrant"):
            autograd.backward(context_id, [checkpoint(torch.square, leaf, use_reentrant=True)])


@job()
def test_a_graph_that_leaves_its_context_is_refused():
    with autograd.context():
        kept = on("w1", torch.neg, torch.ones(1, requires_grad=True))
        with pytest.raises(ps.Conflict, match="nest"), autograd.context():
            pass
    with pytest.raises(RuntimeError, match="w1"):
        kept.sum().backward()
    with autograd.context() as context_id, pytest.raises(ps.InvalidArgument, match="detach"):
        autograd.backward(context_id, [kept.sum()])
    with pytest.raises(ps.NotFound, match=str(context_id)):
        autograd.get_gradients(context_id)


@job(3)
def test_remote_modules_train_as_local_ones_do():
    nn = torch.nn
    table = rpc.RemoteModule("w1/cpu", seeded, args=(nn.EmbeddingBag, 9, 4), kwargs={"sparse": True})
    layer, head = rpc.RemoteModule("rank:2", seeded, args=(nn.Linear, 4, 4)), nn.Linear(4, 1)
    local = nn.Sequential(
        seeded(nn.EmbeddingBag, 9, 4, sparse=True), seeded(nn.Linear, 4, 4), copy.deepcopy(head)
    )
    rrefs = [*table.remote_parameters(), *layer.remote_parameters(), *map(rpc.RRef, head.parameters())]
    optimizer = rpc.DistributedOptimizer(torch.optim.Adagrad, rrefs, lr=0.1)
    local_optimizer = torch.optim.Adagrad(local.parameters(), lr=0.1)
    for ids in torch.randint(9, (5, 6, 2)):
        with autograd.context() as context_id:
            autograd.backward(context_id, [head(layer.forward_async(table(ids)).wait()).square().mean()])
            optimizer.step(context_id)
        local_optimizer.zero_grad()
        local(ids).square().mean().backward()
        local_optimizer.step()
    torch.testing.assert_close([rref.to_here() for rref in rrefs], list(local.parameters()))

    torch.testing.assert_close(on("w2", forward_of, table, ids), local[0](ids))
    nn.Sequential(layer).eval()
    assert not layer.get_module_rref().to_here().training
    with pytest.raises(ps.InvalidArgument, match="remote_parameters"):
        layer.state_dict()


def forward_of(module, inputs):
    return module(inputs)


def train_replica(rank, table):
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{os.environ['JOB_STORE']}.ddp", rank=rank, world_size=2
    )
    head = torch.nn.parallel.DistributedDataParallel(seeded(torch.nn.Linear, 4, 1))
    for _ in range(3):
        with autograd.context() as context_id:
            autograd.backward(context_id, [head(table(torch.tensor([rank]))).sum()])
            found = autograd.get_gradients(context_id)[head.module.weight]
    # The group stays. As its last holder, DDP would join gloo's threads under the GIL, which they may need.
    return found, head.module.weight.grad


@job(3)
def test_ddp_averages_the_gradients_in_the_context():
    table = rpc.RemoteModule("w0", torch.nn.Embedding, args=(2, 4))
    mean = table.get_module_rref().local_value().weight.detach().mean(0, keepdim=True)
    trained = [rpc.rpc_async(rank + 1, train_replica, args=(rank, table)) for rank in range(2)]
    torch.testing.assert_close(rpc.wait_all(trained), [(mean, None)] * 2)


TEACHER = torch.tensor([3.0], requires_grad=True)


def teach(tensor):
    return tensor * TEACHER


def has_gradients(context_id):
    return context_id in rpc._state.current().contexts.live and bool(autograd.get_gradients(context_id))


@job()
def test_no_gradient_passes_through_a_call_under_no_grad():
    calls = (
        lambda x: rpc.rpc_sync("w1", teach, (x,)),
        lambda x: rpc.rpc_async("w1", teach, (x,)),
        lambda x: rpc.remote("w1", teach, (x,)).to_here(),
    )
    for mode, call in itertools.product((torch.no_grad, torch.inference_mode), calls):
        x = torch.tensor([2.0], requires_grad=True)
        with autograd.context() as context_id:
            with mode():
                target = call(x)
            target = target.wait() if isinstance(target, torch.Future) else target
            assert not target.requires_grad
            autograd.backward(context_id, [(x * target.clone()).sum()])
            assert autograd.get_gradients(context_id)[x].item() == 6
            assert not rpc.rpc_sync("w1", has_gradients, (context_id,))
