"""Objects of every kind to save and bring back, and the files that they are kept in."""

import contextlib
import fcntl
import json
import signal

import ml_dtypes  # noqa: F401 (gives NumPy the names of the narrow floats)
import numpy as np
import pytest
from support.tables import stored

import tensorhold as ps

SET_RULES = {
    "sum": ps.Sum(),
    "sgd": ps.SGD(lr=0.1),
    "dampened": ps.SGD(lr=0.1, momentum=0.9, dampening=0.5),  # whose first step is unlike the others
    "nesterov": ps.SGD(lr=0.1, momentum=0.9, nesterov=True, maximize=True),
    "adam": ps.Adam(lr=0.1, amsgrad=True),
    "adamw": ps.AdamW(lr=0.1, weight_decay=0.1, no_decay=["b"]),
    "adagrad": ps.Adagrad(lr=0.1, lr_decay=0.1, initial_accumulator_value=0.5),
    "rmsprop": ps.RMSprop(lr=0.1, momentum=0.5, centered=True),
}
TABLE_RULES = {
    "rows/sum": (ps.Sum(), ps.Zeros()),
    "rows/sgd": (ps.SGD(lr=0.1), ps.Constant(0.1)),
    "rows/adam": (ps.Adam(lr=0.1), ps.Normal(0.1, seed=2**64 - 1)),
    "rows/adagrad": (ps.Adagrad(lr_decay=0.1, initial_accumulator_value=0.5), ps.Uniform(-0.1, 0.3, seed=7)),
    "rows/rowwise": (ps.RowwiseAdagrad(lr=0.1), ps.Normal(1)),
}
WIDE = 100_003  # floats, enough to be cut over three owners
IDS = np.array([-(2**63), 2**63 - 1, *range(-50, 250)])


def bits(arrays):
    """What tells any two dicts of arrays apart, with NaNs or in another order."""
    return [(key, array.dtype.name, array.shape, array.tobytes()) for key, array in arrays.items()]


def assorted():
    """Random bits in each dtype, and keys of awkward shapes and names."""
    names = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]
    names += ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"]
    random = np.random.default_rng(0)
    arrays = {n: np.frombuffer(random.bytes(15 * np.dtype(n).itemsize), n).reshape(3, 5) for n in names}
    return arrays | {
        "bool": np.array([True, False, True]),
        "0-d": np.array(7),
        "émpty": np.zeros((0, 2)),
        "__metadata__": np.array([1.5]),
        '../0/"a"\\': np.array([2.5]),
    }


class Job:
    """Creates or opens objects of every kind. Two jobs that took the same steps are in the same state."""

    def __init__(self, client, create=True):
        def init(name):
            return {"w": np.ones(WIDE if name == "adam" else (3, 2), np.float32), "b": 1.0, "n": np.array(3)}

        self.client = client
        if create:
            for name, rule in SET_RULES.items():
                client.parameters(name, init(name), optimizer=rule)
            for name, (rule, first) in TABLE_RULES.items():
                client.table(name, 3, init=first, optimizer=rule)
            client.parameters("assorted", assorted())
            client.publish("published", assorted(), version=41)
        self.shapes = {name: init(name)["w"].shape for name in SET_RULES}
        self.sets = {name: client.parameters(name) for name in [*SET_RULES, "assorted"]}
        self.tables = {name: client.table(name) for name in TABLE_RULES}

    def step(self, *seeds):
        for seed in seeds:
            random = np.random.default_rng(seed)
            for name, shape in self.shapes.items():
                # The keys' step counts come to differ.
                self.sets[name].push({"w": random.normal(size=shape)} | ({"b": 0.5} if seed % 2 else {}))
            for table in self.tables.values():
                table.push(random.choice(IDS, 200), random.normal(size=(200, 3)))
        return self

    def state(self):
        state = {name: (bits(p.pull()), p.version) for name, p in self.sets.items()}
        state |= {name: stored(table) for name, table in self.tables.items()}
        with self.client.latest("published") as snapshot:
            return state | {"published": (bits(snapshot.pull()), snapshot.version)}


def assert_alike(job, twin):
    """Now, and after a further step, which brings out the optimizers' state."""
    for _ in range(2):
        ours, theirs = job.state(), twin.state()
        assert [name for name in theirs if ours[name] != theirs[name]] == []
        job.step(101)
        twin.step(101)


def restart(cluster, how="stop"):
    """Ends all owners by "stop" or "kill", and starts them again."""
    for owner in cluster.owners:
        assert getattr(owner, how)() == {"stop": 0, "kill": -9}[how]
    for owner in cluster.owners:
        owner.start()


def checkpoints_in(data_dir):
    """The folders of one owner's finished checkpoints, the oldest first."""
    return sorted(path for path in (data_dir / "checkpoints").iterdir() if path.name.isdigit())


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def pages_of(folder, name):
    (record,) = (record for record in manifest_of(folder)["objects"] if record["name"] == name)
    return [folder / page["file"] for page in record["pages"]]


def flip_a_bit(path, place=-1):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


@contextlib.contextmanager
def held(path):
    """Whoever opens the file waits until the end of the block. Gives a function that tells if anyone does.

    This is a lease, which the kernel ends after 45 s of such waiting. The file must not be open elsewhere.
    """
    with path.open("rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # ignored, where SIGIO would end this process
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"this file system gives no leases: {error}")
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK


def counter(client, name="n"):
    return client.table(name, 1, init=ps.Zeros(), optimizer=ps.Sum())


def workers(cluster, connect, consistency, **options):
    clients = [connect(cluster.address, **options) for _ in range(2)]
    return [each.parameters("p", 0.0, optimizer=ps.Sum(), consistency=consistency) for each in clients]


def one_round(a, b):
    a.push(1.0)
    b.push(3.0)
    return [each.pull().item() for each in (a, b)]
