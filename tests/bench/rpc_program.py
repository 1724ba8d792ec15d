"""One program for torch.distributed.rpc and for tensorhold.rpc, on one host. peers.py starts it."""

import json
import multiprocessing
import sys

import torch
from peer_workloads import take_stdout
from timing import IN_FLIGHT, calls_per_second


def echo(value):
    return value


def square(tensor):
    return tensor * tensor


def parameters_of(rref):
    return [torch.distributed.rpc.RRef(parameter) for parameter in rref.local_value().parameters()]


def workloads(rpc):
    """Each with the number of calls that it counts as."""
    from torch.distributed import autograd
    from torch.distributed.optim import DistributedOptimizer

    small, mebibyte, large = torch.ones(16), torch.ones(1 << 18), torch.ones(1 << 24)
    records = [{"step": step, "name": str(step), "state": (1.0, 2.0)} for step in range(100)]
    weights, batch = torch.ones(16, requires_grad=True), torch.ones(32, 64)
    layer = rpc.remote("server", torch.nn.Linear, args=(64, 64))
    tensor = rpc.remote("server", echo, args=(small,))
    optimizer = DistributedOptimizer(
        torch.optim.SGD, rpc.rpc_sync("server", parameters_of, (layer,)), lr=1e-6
    )

    def call(*args):
        return lambda: rpc.rpc_sync("server", *args)

    def in_flight():
        torch.futures.wait_all([rpc.rpc_async("server", echo, args=(small,)) for _ in range(IN_FLIGHT)])

    def backward():
        with autograd.context() as context_id:
            autograd.backward(context_id, [rpc.rpc_sync("server", square, args=(weights,)).sum()])

    def train():
        with autograd.context() as context_id:
            autograd.backward(context_id, [layer.rpc_sync().forward(batch).sum()])
            optimizer.step(context_id)

    return {
        "rpc_sync, a Python function": (call(echo, (small,)), 1),
        "rpc_sync, an operator": (call(torch.add, (small, small)), 1),
        f"rpc_async, {IN_FLIGHT} at a time": (in_flight, IN_FLIGHT),
        "remote + to_here": (lambda: rpc.remote("server", echo, args=(small,)).to_here(), 1),
        "a method through an RRef": (lambda: tensor.rpc_sync().sum(), 1),
        "100 dicts, there and back": (call(echo, (records,)), 1),
        "1 MiB, there and back": (call(echo, (mebibyte,)), 1),
        "64 MiB, there and back": (call(echo, (large,)), 1),
        "forward + backward": (backward, 1),
        "forward + backward + step": (train, 1),
    }


def join(name, rank, folder):
    # The two meet through a file, because torch's TCP store would listen on every interface.
    rpc = torch.distributed.rpc
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{folder}/store")
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)
    return rpc


def main(library, folder):
    answers = take_stdout()
    if library == "tensorhold":
        import tensorhold.rpc

        tensorhold.rpc.install()
    fork = multiprocessing.get_context("fork")
    server = fork.Process(target=lambda: join("server", 0, folder).shutdown(), daemon=True)
    server.start()
    rpc = join("client", 1, folder)
    known = workloads(rpc)
    while line := sys.stdin.readline().strip():
        workload, _, seconds = json.loads(line)
        operation, calls = known[workload]
        print(calls * calls_per_second(operation, seconds), file=answers, flush=True)
    del known, operation
    rpc.shutdown()
    server.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
