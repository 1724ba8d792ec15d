"""A PyTorch model on tables, beside the same model in plain torch."""

import itertools

from measure import Figure, Skipped, interleave, one_owner
from timing import median_time

import tensorhold as ps

TABLES, ROWS, DIM, BATCH, NUMBERS = 26, 100_000, 16, 512, 13  # the shape of Criteo's click logs
LR = 0.01


def dlrm(effort):
    """a DLRM step with 26 tables at batch 512, against local nn.EmbeddingBag(sparse=True), with Adagrad"""
    try:
        import torch
    except ModuleNotFoundError:
        raise Skipped("torch is not installed; './dev setup --torch' installs it") from None

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the owner shares this machine
    try:
        with one_owner() as (client, _), torch.sparse.check_sparse_tensor_invariants(False):
            return interleave(
                effort, *(pair for each in (False, True) for pair in compare(effort, client, each))
            )
    finally:
        torch.set_num_threads(threads)


def compare(effort, client, scheduled):
    def timed(step):
        return lambda: median_time(step, effort.seconds) * 1e3

    label = ", with a scheduler" if scheduled else ""
    local = Figure(f"local torch{label}", "ms")
    yield local, timed(trainer(None, scheduled))
    yield Figure(f"on tables{label}", "ms", against=local, at_most=0.9), timed(trainer(client, scheduled))


def trainer(client, scheduled):
    """Gives a function that takes one step. With a client, all the weights are on its owner."""
    import torch
    from torch import nn

    import tensorhold.torch as pst

    torch.manual_seed(0)
    features = [f"C{number}{'-scheduled' * scheduled}" for number in range(TABLES)]
    pairs = torch.triu_indices(TABLES + 1, TABLES + 1, 1)
    bottom = nn.Sequential(nn.Linear(NUMBERS, 64), nn.ReLU(), nn.Linear(64, DIM), nn.ReLU())
    top = nn.Sequential(nn.Linear(DIM + pairs.shape[1], 256), nn.ReLU(), nn.Linear(256, 1))
    if client is None:
        bags = nn.ModuleList(nn.EmbeddingBag(ROWS, DIM, mode="sum", sparse=True) for _ in features)
        for bag in bags:
            nn.init.normal_(bag.weight, std=0.01)
        optimizer = torch.optim.Adagrad(nn.ModuleList([bags, bottom, top]).parameters(), LR)

        def pool(ids):
            return [bag(each) for bag, each in zip(bags, ids.values(), strict=True)]
    else:
        rule = ps.Adagrad(lr=LR)
        tables = [client.table(name, DIM, init=ps.Normal(std=0.01), optimizer=rule) for name in features]
        collection = pst.EmbeddingBagCollection(tables, mode="sum")
        model = nn.ModuleList([collection, bottom, top])
        optimizer = pst.Optimizer(
            model, pst.parameter_set(client, f"dense-{scheduled}", model, optimizer=rule)
        )

        def pool(ids):
            return collection(ids).values()

    def batch():
        ids = (ROWS ** torch.rand(TABLES, BATCH, 1)).long() - 1  # Zipf's law
        return dict(zip(features, ids, strict=True)), torch.rand(BATCH, NUMBERS), torch.rand(BATCH, 1).round()

    batches = itertools.cycle([batch() for _ in range(64)])
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10**6) if scheduled else None

    def step():
        ids, numbers, labels = next(batches)
        optimizer.zero_grad()
        first = bottom(numbers)
        vectors = torch.stack([first, *pool(ids)], 1)
        products = (vectors @ vectors.transpose(1, 2))[:, pairs[0], pairs[1]]
        logits = top(torch.cat([first, products], 1))
        nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        optimizer.step()
        if scheduler is not None:
            scheduler.step()

    return step
