"""The life of a reference: its speed beside torch RPC's, and what it costs in memory."""

import time
from collections import deque
from functools import partial

import numpy as np
import peers
from measure import MIB, OWNER, Figure, interleave, one_owner, resident_bytes

SMALL = np.zeros(16, np.float32)
IN_FLIGHT = 256
CYCLES_PER_BATCH = 2000


def creators(client):
    return {
        "remote": lambda: client.remote(OWNER, "zeros", [16]),
        "put": lambda: client.put(SMALL),
    }


def one_at_a_time(create, cycles):
    for _ in range(cycles):
        create().to_here()


def pipelined(create, cycles):
    window = deque()
    for _ in range(cycles):
        reference = create()
        window.append((reference, reference.to_here_async()))
        if len(window) == IN_FLIGHT:
            window.popleft()[1].result()
    while window:
        window.popleft()[1].result()


def owned_objects(client):
    client.flush()
    return client.debug_info(OWNER)["num_owner_rrefs"]


def cycle_rate(client, run_cycles, seconds):
    """Cycles a second. The clock stops only when the owner has freed the last object."""
    run_cycles(100)
    cycles, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        run_cycles(CYCLES_PER_BATCH)
        cycles += CYCLES_PER_BATCH
    assert owned_objects(client) == 0, "the cycles left objects behind"
    return cycles / (time.perf_counter() - start)


def references(effort):
    """create + fetch + drop from Python, against torch RPC doing them one at a time"""
    torch = Figure("torch RPC, a Python function", "/s")
    operator = Figure("torch RPC, a torch operator", "/s", against=torch)
    with one_owner() as (client, _):
        pairs = [
            (torch, partial(peers.TORCH.rate, "reference from a function", effort)),
            (operator, partial(peers.TORCH.rate, "reference from an operator", effort)),
        ]
        for manner, run, target in (("one at a time", one_at_a_time, 15), ("pipelined", pipelined, 25)):
            for verb, create in creators(client).items():
                figure = Figure(f"{verb}, {manner}", "/s", against=torch, at_least=target)
                pairs.append((figure, partial(cycle_rate, client, partial(run, create), effort.seconds)))
        return interleave(effort, *pairs)


def object_memory(effort):
    """the owner's resident bytes for each live 64-byte object"""
    figures = []
    for verb in ("remote", "put"):
        with one_owner() as (client, pid):
            create = creators(client)[verb]
            pipelined(create, CYCLES_PER_BATCH)  # so that the connection's own buffers are not counted
            client.flush()
            before = resident_bytes(pid)
            held = []
            while len(held) < effort.objects:
                held += [create() for _ in range(1000)]
                client.flush()
            assert owned_objects(client) == len(held), "not every object is alive"
            each = (resident_bytes(pid) - before) / len(held)
            figures.append(Figure(f"{verb}, {len(held):,} objects", "bytes", [each], at_most=350))
            held.clear()
    return figures


def churn(effort):
    """growth in resident memory over many cycles, after a tenth as many to warm up"""

    def resident_after(cycles):
        for create in creators(client).values():
            pipelined(create, cycles // 2)
        assert owned_objects(client) == 0, "the cycles left objects behind"
        return np.array([resident_bytes(pid), resident_bytes()]) / MIB

    with one_owner() as (client, pid):
        before = resident_after(effort.cycles // 10)
        growth = resident_after(effort.cycles) - before
    # Over ten million cycles, a leak of even one byte in each would be more than twice this bound.
    return [
        Figure(f"{side}, {effort.cycles:,} cycles", "MiB", [float(grown)], at_most=4)
        for side, grown in zip(("owner", "client"), growth, strict=True)
    ]
