"""GPT-2 in bfloat16 as a publication: slices and deltas over TCP, and whole versions on one host."""

import importlib.util
import math
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from dense_rows import as_time, gpt2_shapes, timer
from measure import MIB, Figure, Skipped, floor_time, interleave
from paths import ONE_HOST, TCP, both_paths
from timing import median_time

BYTES = 2 * sum(map(math.prod, gpt2_shapes().values()))
CHANGED = 0.01  # of the weights, from one version to the next
SHM = "/dev/shm"


def random_model(rng):
    return {
        key: rng.standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16)
        for key, shape in gpt2_shapes().items()
    }


def bits(model):
    return {key: array.view(np.uint16) for key, array in model.items()}


def copy_of(model):
    return {key: array.copy() for key, array in model.items()}


def require_equal(pulled, model):
    for key, expected in bits(model).items():
        assert np.array_equal(pulled[key].view(np.uint16), expected), f"the pull got '{key}' wrong"


def cost(path, operation):
    """The MiB that one call moves over TCP, and its milliseconds."""
    before, start = path.wire_bytes(), time.perf_counter()
    operation()
    elapsed = time.perf_counter() - start
    return [(path.wire_bytes() - before) / MIB, elapsed * 1e3]


def cost_figures(name, whole=(None, None), most_bytes=None, most_time=None):
    return [
        Figure(f"{name}, bytes", "MiB", against=whole[0], at_most=most_bytes),
        Figure(f"{name}, time", "ms", against=whole[1], at_most=most_time),
    ]


def slices(effort):
    """half the rows, or half the columns, of each tensor of a publication over TCP, against all of it"""
    model = random_model(np.random.default_rng(0))
    rows = {key: np.s_[: len(array) // 2] for key, array in model.items()}
    columns = {
        key: (*[slice(None)] * (array.ndim - 1), slice(array.shape[-1] // 2)) for key, array in model.items()
    }

    def sampler(chosen=None):
        wanted = {key: model[key][part] for key, part in chosen.items()} if chosen else model
        pull = partial(snapshot.pull, out={key: np.zeros_like(wanted[key]) for key in wanted}, slices=chosen)
        require_equal(pull(), wanted)
        return path.checked(partial(cost, path, pull))

    with both_paths() as paths:
        path = paths[TCP]
        path.client.publish("model", model)
        with path.client.latest("model") as snapshot:
            whole = cost_figures("whole model")
            return interleave(
                effort,
                (whole, sampler()),
                (cost_figures("half the rows", whole, most_bytes=0.55), sampler(rows)),
                (cost_figures("half the columns", whole, most_bytes=0.55), sampler(columns)),
            )


def deltas(effort):
    """a pull with since= over TCP, after 1% of a publication's weights have changed, against a full pull"""
    rng = np.random.default_rng(0)
    model = random_model(rng)
    outs = [copy_of(model) for _ in range(3)]

    def train():
        for array in bits(model).values():
            chosen = rng.choice(array.size, round(CHANGED * array.size), replace=False, shuffle=False)
            array.reshape(-1)[chosen] ^= 1

    def next_version():
        """The first reader pulls at once, so its time includes any wait for the owner to find the changes."""
        train()
        version = path.client.publish("model", model)
        with path.client.latest("model") as snapshot:
            first, later, full = (
                cost(path, partial(snapshot.pull, out=out, since=since))
                for out, since in zip(outs, (version - 1, version - 1, None), strict=True)
            )
        for out in outs:
            require_equal(out, model)
        return [*full, *first, *later]

    with both_paths() as paths:
        path = paths[TCP]
        path.client.publish("model", model)
        with path.client.latest("model") as snapshot:
            snapshot.pull(out=outs[0])  # an owner looks for changes only in a publication that is read
        next_version()  # to warm up
        whole = cost_figures("full pull")
        first, later = (
            cost_figures(f"delta, {reader} reader", whole, most_bytes=0.05, most_time=0.25)
            for reader in ("first", "later")
        )
        return interleave(effort, ([*whole, *first, *later], path.checked(next_version)))


def safetensors_times(model, seconds):
    """The milliseconds to save the model to a file in memory, and to load it into new arrays."""
    if not importlib.util.find_spec("safetensors"):
        raise Skipped("safetensors is not installed")
    if shutil.disk_usage(SHM).free < 3 * BYTES:
        raise Skipped(f"{SHM} is too small")
    from safetensors.numpy import load_file, save_file

    with tempfile.TemporaryDirectory(dir=SHM) as folder:
        file = Path(folder) / "model.safetensors"
        operations = (partial(save_file, bits(model), file), partial(load_file, file))
        return [median_time(operation, seconds) * 1e3 for operation in operations]


def host_publish(effort):
    """a whole version published and pulled on one host, against memcpy and a safetensors file in /dev/shm"""
    plain = random_model(np.random.default_rng(0))
    memcpy = as_time("memcpy", partial(floor_time, "memcpy", BYTES, effort.seconds))
    in_a_file = [
        Figure(f"safetensors in {SHM}, {verb}", "ms", against=memcpy[0]) for verb in ("save", "load")
    ]

    def ours(name, operation, at_most=1.2):
        return as_time(name, timer(path, operation, effort, BYTES), against=memcpy[0], at_most=at_most)

    with both_paths() as paths:
        path = paths[ONE_HOST]
        shared = {key: path.client.empty(array.shape, array.dtype) for key, array in plain.items()}
        publish = partial(path.client.publish, "unread")
        path.client.publish("model", plain)
        with path.client.latest("model") as snapshot:
            require_equal(snapshot.pull(out=shared), plain)
            return interleave(
                effort,
                memcpy,
                ours("publish from plain arrays", partial(publish, plain)),
                ours("publish from client.empty()", partial(publish, shared)),
                ours("pull into plain arrays", partial(snapshot.pull, out=plain)),
                ours("pull into client.empty()", partial(snapshot.pull, out=shared)),
                ours("pull into new arrays", snapshot.pull, at_most=None),
                (in_a_file, partial(safetensors_times, plain, effort.seconds)),
            )
