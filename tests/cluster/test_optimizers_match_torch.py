"""A hundred steps on real owners, beside torch.optim on the same gradients."""

import ml_dtypes
import numpy as np
import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="the comparison of the optimizers with torch.optim needs torch")

# Enough for three owners, and of odd sizes, so that cuts fall inside keys and off vector boundaries.
SHAPES = {"weight": (251, 307), "bias": (67,), "scale": (), "head": (3, 7481)}
STEPS = 100

RULES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.01, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.01, "betas": (0.7, 0.9), "eps": 1e-2, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.01, "betas": (0.4, 0.8), "eps": 1e-3, "amsgrad": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-2, "weight_decay": 0.3, "amsgrad": True}),
    ("AdamW", {"maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.05, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adagrad", {"eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "eps": 1e-2, "weight_decay": 0.1, "momentum": 0.5}),
    ("RMSprop", {"centered": True, "momentum": 0.5, "maximize": True}),
]

# Each with state and weight decay, so that a key's missed step or spared decay shows.
STATEFUL = [
    ("SGD", {"lr": 0.01, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.01, "eps": 1e-2, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.01, "weight_decay": 0.1}),
    ("Adagrad", {"lr": 0.1, "eps": 1e-2, "lr_decay": 0.05, "weight_decay": 0.1}),
    ("RMSprop", {"eps": 1e-2, "momentum": 0.5, "weight_decay": 0.1}),
]

CHANGES = {
    "SGD": {"momentum": 0.5},
    "Adam": {"betas": (0.5, 0.9)},
    "AdamW": {"eps": 0.1},
    "Adagrad": {"lr_decay": 0.01},
    "RMSprop": {"alpha": 0.8},
}


def each_of(rules):
    names = ["-".join([kind, *settings]) for kind, settings in rules]
    return pytest.mark.parametrize(("kind", "settings"), rules, ids=names)


@pytest.fixture(scope="module")
def draws():
    """The initial values, then each step's gradients."""
    rng = np.random.default_rng(0)
    return [
        {key: np.asarray(rng.standard_normal(shape, np.float32)) for key, shape in SHAPES.items()}
        for _ in range(1 + STEPS)
    ]


@pytest.fixture(scope="module", params=[1, 3], ids=["whole", "sliced"])
def shared_client(request):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # its spinning workers crawl on a busy machine
    with ps.local_cluster(owners=request.param) as cluster, ps.connect(cluster.address) as client:
        yield client
    torch.set_num_threads(threads)


@pytest.fixture
def client(shared_client):
    yield shared_client
    shared_client.drop("model")


class Twins:
    """One model, in the cluster and in torch."""

    def __init__(self, client, init, kind, settings, no_decay=()):
        self.ours = client.parameters(
            "model", init, optimizer=getattr(ps, kind)(**settings, no_decay=no_decay)
        )
        assert len(client.objects()[0].owners) == len(client.members())
        self.theirs = {key: torch.tensor(value) for key, value in init.items()}
        groups = [
            {"params": [value]} | ({"weight_decay": 0} if key in no_decay else {})
            for key, value in self.theirs.items()
        ]
        self.optimizer = getattr(torch.optim, kind)(groups, **settings)

    def step(self, grads):
        self.ours.push(grads)
        for key, value in self.theirs.items():
            value.grad = torch.tensor(grads[key].astype(np.float32)) if key in grads else None
        self.optimizer.step()

    def configure(self, **changes):
        self.ours.configure(**changes)
        for group in self.optimizer.param_groups:
            group.update(changes)

    def check(self):
        for key, value in self.ours.pull().items():
            expected = self.theirs[key].numpy()
            # Rounding errors add up like a random walk: a few last places of the largest weight each step.
            bound = 2 * np.sqrt(STEPS) * np.finfo(np.float32).eps * max(1, np.abs(expected).max())
            np.testing.assert_allclose(value, expected, rtol=0, atol=bound, err_msg=key, strict=True)
        assert self.ours.version == STEPS


@each_of(RULES)
def test_every_option(client, draws, kind, settings):
    twins = Twins(client, draws[0], kind, settings)
    for grads in draws[1:]:
        twins.step(grads)
    twins.check()


@each_of(STATEFUL)
def test_no_decay_and_keys_that_a_push_leaves_out(client, draws, kind, settings):
    twins = Twins(client, draws[0], kind, settings, no_decay=["bias", "head"])
    coin = np.random.default_rng(1)
    for grads in draws[1:]:
        twins.step({key: grad for key, grad in grads.items() if key == "scale" or coin.random() < 0.5})
    twins.check()


@each_of(STATEFUL)
def test_configure_midway_keeps_the_state(client, draws, kind, settings):
    twins = Twins(client, draws[0], kind, settings)
    for step, grads in enumerate(draws[1:]):
        if step == STEPS // 2:
            twins.configure(lr=0.003, weight_decay=0.02, **CHANGES[kind])
        twins.step(grads)
    twins.check()


@each_of(STATEFUL)
def test_gradients_of_other_widths(client, draws, kind, settings):
    twins = Twins(client, draws[0], kind, settings)
    dtypes = [np.float16, ml_dtypes.bfloat16, np.float64]
    for step, grads in enumerate(draws[1:]):
        twins.step({key: grads[key].astype(dtypes[(step + i) % 3]) for i, key in enumerate(grads)})
    twins.check()


def test_sum_is_descent_uphill_at_rate_one(client, draws):
    total = client.parameters("model", draws[0], optimizer=ps.Sum())
    theirs = {key: torch.tensor(value) for key, value in draws[0].items()}
    optimizer = torch.optim.SGD(theirs.values(), lr=1, maximize=True)
    for grads in draws[1:]:
        total.push(grads)
        for key, value in theirs.items():
            value.grad = torch.tensor(grads[key])
        optimizer.step()
    for key, value in total.pull().items():
        np.testing.assert_array_equal(value, theirs[key].numpy(), strict=True)
