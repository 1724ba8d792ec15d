"""torch.distributed.rpc as a peer, over TCP or on its default transports. peers.py starts it."""

import multiprocessing
import sys

import torch
from peer_store import Store
from peer_workloads import answer_requests, take_stdout
from torch.distributed import rpc

STORE = Store(export=lambda tensor: tensor)


def invoke(method, *arguments):
    return getattr(STORE, method)(*arguments)


def small_tensor():
    return torch.zeros(16)


def join(name, rank, transport, folder):
    # The two meet through a file, because torch's TCP store would listen on every interface.
    tcp = {"_transports": ["uv"], "_channels": ["basic"]} if transport == "tcp" else {}
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{folder}/store", **tcp)
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)


def serve(transport, folder):
    join("server", 0, transport, folder)
    rpc.shutdown()  # which serves until the client shuts down too


def main(transport, folder):
    answers = take_stdout()
    server = multiprocessing.get_context("fork").Process(target=serve, args=(transport, folder), daemon=True)
    server.start()
    join("client", 1, transport, folder)
    answer_requests(
        answers,
        call=lambda *arguments: rpc.rpc_sync("server", invoke, args=arguments),
        start=lambda *arguments: rpc.rpc_async("server", invoke, args=arguments),
        wait=lambda future: future.wait(),
        wrap=torch.from_numpy,
        # Create + fetch + drop. An operator of torch's own skips the pickling, and the server's interpreter.
        more={
            "reference from a function": lambda: rpc.remote("server", small_tensor).to_here(),
            "reference from an operator": lambda: rpc.remote("server", torch.zeros, args=([16],)).to_here(),
        },
    )
    rpc.shutdown()
    server.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
