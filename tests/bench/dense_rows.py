"""Large parameter sets over TCP and through shared memory, beside the floors and the peers."""

from functools import partial
from pathlib import Path

import numpy as np
import peers
from crowd import Job, crowd_of
from measure import MIB, Figure, floor_time, interleave
from paths import ONE_HOST, TCP, both_paths, checked
from table_workload import LR
from timing import median_time

import tensorhold as ps

BYTES = 64 * MIB


def random_floats():
    return np.random.default_rng(0).standard_normal(BYTES // 4, np.float32)


def timer(path, operation, effort, payload=BYTES):
    return path.checked(partial(median_time, operation, effort.seconds), payload)


def as_rate(name, seconds_of, **target):
    return Figure(name, "GB/s", **target), lambda: BYTES / 1e9 / seconds_of()


def as_time(name, seconds_of, **target):
    return Figure(name, "ms", **target), lambda: seconds_of() * 1e3


def bulk(effort):
    """64 MiB pulled, and pushed with SGD, over TCP: against bare TCP and torch RPC"""
    gradient, out = random_floats(), random_floats()
    tcp = as_rate("bare TCP", partial(floor_time, "tcp", BYTES, effort.seconds))
    torch_pull, torch_push = (
        as_rate(f"{peers.TORCH_TCP.name}, {workload}", partial(peers.TORCH_TCP.time, workload, effort))
        for workload in ("pull", "push + SGD")
    )
    with both_paths() as paths:
        parameters = paths[TCP].client.parameters("large", gradient, optimizer=ps.SGD(lr=LR))

        def ours(name, operation, **target):
            return as_rate(f"{name}, TCP", timer(paths[TCP], operation, effort), **target)

        # The targets are on the pull that makes a new array, as torch's does.
        pull = ours("pull 64 MiB", parameters.pull, against=tcp[0], at_least=0.95)
        push = ours("push + SGD 64 MiB", partial(parameters.push, gradient), against=tcp[0], at_least=0.75)
        figures = interleave(
            effort,
            tcp,
            pull,
            ours("pull 64 MiB with out=", partial(parameters.pull, out=out), against=tcp[0]),
            torch_pull,
            torch_push,
            push,
        )
    return [
        *figures,
        pull[0].versus(torch_pull[0], at_least=1.1),
        push[0].versus(torch_push[0], at_least=1.2),
    ]


def thread_seconds(pid):
    """The CPU time of each of a process's threads."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return {task.name: int((task / "schedstat").read_text().split()[0]) / 1e9 for task in tasks}


def owner_threads(effort):
    """the busiest thread's share of an owner's CPU time, with --threads 4 and four bulk clients over TCP"""

    def busiest(workload):
        def sample():
            before = thread_seconds(cluster.owners[0].pid)
            crowd.run(cluster, [Job(workload, "large", BYTES)] * 4, 2 * effort.seconds)
            after = thread_seconds(cluster.owners[0].pid)
            used = [seconds - before.get(thread, 0) for thread, seconds in after.items()]
            return 100 * max(used) / sum(used)

        return Figure(f"busiest thread, {workload} 64 MiB", "%", at_most=40), checked(cluster, TCP, sample)

    with crowd_of(4) as crowd, ps.local_cluster(args=["--threads", "4"]) as cluster:
        with ps.connect(cluster.address, name="bench") as client:
            client.parameters("large", random_floats(), optimizer=ps.SGD(lr=LR))
        return interleave(effort, busiest("pull"), busiest("push"))


def host_pull(effort):
    """64 MiB pulled on one host, against memcpy"""
    plain = random_floats()
    memcpy = as_rate("memcpy", partial(floor_time, "memcpy", BYTES, effort.seconds))
    with both_paths() as paths:
        path = paths[ONE_HOST]
        parameters = path.client.parameters("large", plain)

        def ours(name, out, target):
            seconds_of = timer(path, partial(parameters.pull, out=out), effort)
            return as_rate(f"pull 64 MiB into {name}", seconds_of, against=memcpy[0], at_least=target)

        return interleave(
            effort,
            *(as_rate(peer.name, partial(peer.time, "pull", effort)) for peer in (peers.TORCH, peers.RAY)),
            memcpy,
            ours("client.empty()", path.client.empty(plain.shape), 0.8),
            ours("a plain array", plain, 0.45),
            ours("a new array", None, None),
        )


def host_adam(effort):
    """64 MiB pushed with Adam on one host, against a local fused loop and Ray"""
    plain = random_floats()
    loop = as_time("local fused loop", partial(floor_time, "adam", BYTES, effort.seconds))
    torch, ray = (
        as_time(peer.name, partial(peer.time, "push + Adam", effort)) for peer in (peers.TORCH, peers.RAY)
    )
    with both_paths() as paths:
        path = paths[ONE_HOST]
        parameters = path.client.parameters("large", plain, optimizer=ps.Adam())
        shared = path.client.empty(plain.shape)
        shared[:] = plain

        def ours(name, gradient, **target):
            seconds_of = timer(path, partial(parameters.push, gradient), effort)
            return as_time(f"push + Adam from {name}", seconds_of, **target)

        return interleave(
            effort,
            torch,
            ray,
            ours("a plain array", plain, against=ray[0], at_most=0.9),
            loop,
            ours("client.empty()", shared, against=loop[0], at_most=1.4),
        )


def gpt2_shapes(width=768, layers=12):
    shapes = {"wte.weight": (50257, width), "wpe.weight": (1024, width)}
    block = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
    }
    modules = {f"h.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    for name, shape in (modules | {"ln_f": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


def many_tensors(effort):
    """a pull of GPT-2's 148 tensors (0.5 GB) into reused arrays, against one flat tensor of that size"""
    model = {key: np.ones(shape, np.float32) for key, shape in gpt2_shapes().items()}
    flat = np.ones(sum(array.size for array in model.values()), np.float32)

    def compare(path):
        def pull(name, out):
            return timer(path, partial(path.client.parameters(name, out).pull, out=out), effort, flat.nbytes)

        one = as_time(f"one flat tensor, {path.name}", pull("flat", flat))
        name = f"{len(model)} tensors, {path.name}"
        return one, as_time(name, pull("model", model), against=one[0], at_most=1.1)

    with both_paths() as paths:
        return interleave(effort, *compare(paths[TCP]), *compare(paths[ONE_HOST]))
