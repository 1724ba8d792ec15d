"""Two ranks of DistributedDataParallel, beside one process that has both their batches."""

import pytest
from support.peer import Peer

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

from support.twins import RULE, assert_twins, batches, new_net, twin_of  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


START = """
    import copy, os, torch, tensorhold.torch as pst
    from support.twins import RULE, Net, batches, new_optimizer
    from torch.distributed import barrier
    from torch.nn.parallel import DistributedDataParallel as DDP
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=2)
"""
CONNECT = """
    client = ps.connect(address)
    net = Net(client.table("users"), client.table("tags"), norm=False)
"""
FINISH = """
    client.close()
    {key: value.tolist() for key, value in pst.dense_state(net).items()}
"""


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    meeting = str(tmp_path_factory.mktemp("ddp") / "meeting")
    with Peer() as first, Peer() as second:
        for rank, each in enumerate((first, second)):
            each.start(START, rank=rank, meeting=meeting)
        first.result(), second.result()
        yield first, second


@pytest.fixture
def on_ranks(peers, client):
    """Runs code that has `net` on both ranks, and gives `model` the dense weights that they agree on."""

    def run(model, source, **variables):
        for code in (CONNECT, source, FINISH):
            for each in peers:
                each.start(code, address=client.members()[0].address, **variables)
            first, second = (each.result() for each in peers)
        assert first == second
        model.load_state_dict({key: torch.tensor(value) for key, value in first.items()}, strict=False)

    return run


def train_on_both_batches(twin, optimizer, accumulated=1, max_norm=torch.inf):
    for several in torch.cat([batches(4, seed=0), batches(4, seed=1)], dim=1).split(accumulated):
        optimizer.zero_grad()
        for ids in several:
            twin(ids).backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), max_norm)
        optimizer.step()


WHOLE = """
    model = DDP(net, find_unused_parameters=served)
    if served:
        optimizers = [new_optimizer(client, model, consistency=ps.Sync(2))]
    else:
        optimizers = [torch.optim.Adagrad(model.parameters(), **RULE), pst.Optimizer(model)]
    for first, second in batches(4, seed=rank).split(2):
        model.zero_grad()
        with model.no_sync():
            model(first).backward()
        model(second).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        for optimizer in optimizers:
            optimizer.step()
"""


@pytest.mark.parametrize("served", [False, True])
def test_ddp_averages_the_rows_and_they_take_one_step(client, on_ranks, served):
    model = new_net(client, norm=False)
    twin = twin_of(model)
    on_ranks(model, WHOLE, served=served)
    train_on_both_batches(twin, torch.optim.Adagrad(twin.parameters(), **RULE), accumulated=2, max_norm=0.3)
    assert_twins(model, twin)


INSIDE = """
    class Manual(torch.nn.Module):
        def forward(self, ids):  # as Lightning runs manual optimization
            model.zero_grad()
            loss = self.net(ids)
            model.reducer.prepare_for_backward([])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.parameters(), 0.3)
            for optimizer in optimizers:
                optimizer.step()
            model.require_backward_grad_sync = False

    manual = Manual()
    manual.net = net
    model = DDP(manual)
    optimizers = [torch.optim.Adagrad(pst.dense_parameters(net), **RULE), pst.Optimizer(net)]
    for ids in batches(4, seed=rank):
        model(ids)
        model.require_backward_grad_sync = True
"""


def test_steps_inside_the_forward_pass(client, on_ranks):
    model = new_net(client, norm=False)
    twin = twin_of(model)
    on_ranks(model, INSIDE)
    train_on_both_batches(twin, torch.optim.Adagrad(twin.parameters(), **RULE), max_norm=0.3)
    assert_twins(model, twin)


APART = """
    head = net.head
    if ignored:
        names = ["users.weight", "friends.weight", "tags.weight"]
        DDP._set_params_and_buffers_to_ignore_for_model(net, names)
    else:
        net.head = DDP(head)
    model = DDP(net) if ignored else net
    optimizers = [torch.optim.SGD(pst.dense_parameters(model), lr=0.1), pst.Optimizer(model)]
    for ids in batches(4, seed=rank):
        model.zero_grad()
        model(ids).backward()
        for optimizer in optimizers:
            optimizer.step()
        barrier()
    net.head = head
"""


@pytest.mark.parametrize("ignored", [False, True])
def test_a_table_outside_ddp_takes_a_step_for_each_rank(client, on_ranks, ignored):
    model = new_net(client, ps.SGD(lr=0.05), norm=False)  # two steps at half the rate
    twin = twin_of(model)
    on_ranks(model, APART, ignored=ignored)
    train_on_both_batches(twin, torch.optim.SGD(twin.parameters(), lr=0.1))
    assert_twins(model, twin)


REFUSED = """
    import pytest
    model, ids = DDP(net), batches(1, seed=rank)[0]
    rows = pst.Optimizer(model)
    (model(ids) * (torch.inf if rank else 1)).backward()
    with pytest.raises(ps.InvalidArgument, match="finite"):
        rows.step()
    model.zero_grad()
    whole = pst.Optimizer(model, pst.parameter_set(client, "dense", model, optimizer=ps.SGD()))
    model(ids).backward()
    with pytest.raises(ps.InvalidArgument, match=r"Sync\\(2\\)"):
        whole.step()
"""


def test_all_ranks_are_refused_a_bad_gradient_and_a_set_without_rounds(client, on_ranks):
    model = new_net(client, norm=False)
    twin = twin_of(model)
    on_ranks(model, REFUSED)
    assert_twins(model, twin)
