"""Models over tables, and their twins in plain torch."""

import copy

import torch

import tensorhold as ps
import tensorhold.torch as pst

ROWS = 30  # the ids that twins know


def rows_of(table):
    return torch.from_numpy(table.pull(range(ROWS), create=False))


def twin_of(model, sparse=False):
    """A copy with torch.nn's modules over the tables' current rows. Modules on one table are tied."""
    holder = torch.nn.Sequential(copy.deepcopy(model))
    weights = {}
    for name, module in list(holder.named_modules()):
        if not isinstance(module, pst.Embedding | pst.EmbeddingBag):
            continue
        options = {"padding_idx": module.padding_idx, "sparse": sparse}
        options |= {"max_norm": module.max_norm, "norm_type": module.norm_type}
        if isinstance(module, pst.EmbeddingBag):
            options |= {"mode": module.mode, "include_last_offset": module.include_last_offset}
        local = getattr(torch.nn, type(module).__name__)(ROWS, module.embedding_dim, **options)
        weight = torch.nn.Parameter(rows_of(module.table), module.weight.requires_grad)
        local.weight = weights.setdefault(module.table, weight)
        holder.set_submodule(name, local)
    return holder[0]


def assert_twins(model, twin, **tolerances):
    """All that is in the twin's state_dict is in the model's, or in its tables."""
    state = model.state_dict(keep_vars=True)
    for name, module in model.named_modules():
        if isinstance(module, pst.Embedding | pst.EmbeddingBag):
            state[f"{name}.weight".lstrip(".")] = rows_of(module.table)
    torch.testing.assert_close(state, twin.state_dict(), **({"atol": 2e-5, "rtol": 1e-4} | tolerances))


class Net(torch.nn.Module):
    """One module used twice, a second on its table, another table, and a dense head with BatchNorm."""

    def __init__(self, users, tags, norm=True):
        super().__init__()
        torch.manual_seed(0)
        self.users = pst.Embedding(users)
        self.friends = pst.EmbeddingBag(users, "sum")
        self.tags = pst.EmbeddingBag(tags)
        self.head = torch.nn.Sequential(
            torch.nn.Linear(users.dim + tags.dim, 6, bias=False),
            torch.nn.BatchNorm1d(6) if norm else torch.nn.Identity(),
            torch.nn.Tanh(),
            torch.nn.Linear(6, 1),
        )

    def forward(self, ids):
        """The loss of a batch of shape (n, 6)."""
        people = self.users(ids[:, 0]) * self.users(ids[:, 1]) + self.friends(ids[:, 2:4])
        guess = self.head(torch.cat([people, self.tags(ids[:, 4:])], dim=1))
        return (guess.float().squeeze(1) - ids[:, 0] % 3).square().mean()


def batches(count, seed=0):
    return torch.randint(ROWS, (count, 8, 6), generator=torch.Generator().manual_seed(seed))


# Not linear in the gradient, so two steps differ from one on the sum; with an eps that lets its scale show.
RULE = {"lr": 0.1, "eps": 0.1}


def new_net(client, rule=None, **options):
    settings = {"init": ps.Normal(1), "optimizer": rule or ps.Adagrad(**RULE)}
    return Net(client.table("users", 4, **settings), client.table("tags", 3, **settings), **options)


def new_optimizer(client, model, **options):
    options = {"optimizer": ps.Adagrad(**RULE)} | options
    return pst.Optimizer(model, pst.parameter_set(client, "dense", model, **options))


def one_step(model, optimizer):
    optimizer.zero_grad()
    model(batches(1)[0]).backward()
    optimizer.step()
