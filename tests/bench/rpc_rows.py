"""tensorhold.rpc beside torch.distributed.rpc. rpc_program.py has the workloads."""

from functools import partial

import peers
from measure import Figure, interleave
from timing import IN_FLIGHT

TARGETS = {
    "rpc_sync, a Python function": 5,
    "rpc_sync, an operator": 1,
    f"rpc_async, {IN_FLIGHT} at a time": 1,
    "remote + to_here": 1,
    "a method through an RRef": 1,
    "100 dicts, there and back": 1,
    "1 MiB, there and back": 1,
    "64 MiB, there and back": 1,
    "forward + backward": 1,
    "forward + backward + step": 1,
}


def torch_rpc(effort):
    """the same program on tensorhold.rpc and on torch.distributed.rpc, on one host"""
    pairs = []
    for workload, target in TARGETS.items():
        theirs = Figure(f"{workload}: torch", "/s")
        ours = Figure(f"{workload}: Tensorhold", "/s", against=theirs, at_least=target)
        pairs.append((theirs, partial(peers.PROGRAM_ON_TORCH.rate, workload, effort)))
        pairs.append((ours, partial(peers.PROGRAM_ON_TENSORHOLD.rate, workload, effort)))
    try:
        return interleave(effort, *pairs)
    finally:
        peers.PROGRAM_ON_TORCH.end()
        peers.PROGRAM_ON_TENSORHOLD.end()
