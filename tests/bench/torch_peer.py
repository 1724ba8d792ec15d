"""torch.distributed.rpc as a peer: create + fetch + drop, one at a time, on its default transports.

Each sample has a server and a client of its own, because torch's agents poll even while they are
idle, and would slow the rows between.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache

LOOPBACK_ONLY = {"TP_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
NAMESPACE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
PATIENCE = 120  # seconds, beyond those of the sample


def available():
    return importlib.util.find_spec("torch") is not None


@cache
def isolation():
    """torch RPC runs what its peers send it, so it gets a network of its own where one can be made."""
    if shutil.which("unshare") and subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode == 0:
        return NAMESPACE
    return []


def cycle_rate(creator, seconds):
    """`creator` is "function" for a Python function, or "operator" for one of torch's own."""
    # The two meet through a file, because torch's TCP store would listen on every interface.
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [*isolation(), sys.executable, __file__, f"file://{folder}/store", creator, str(seconds)],
            env=os.environ | LOOPBACK_ONLY | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=seconds + PATIENCE,
        )
    if result.returncode != 0:
        raise RuntimeError(f"the torch RPC peer failed:\n{result.stderr}")
    return float(result.stdout.split()[-1])  # Gloo chatters before it


def join(name, rank, store):
    from torch.distributed import rpc

    options = rpc.TensorPipeRpcBackendOptions(init_method=store)
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)
    return rpc


def serve(store):
    join("server", 0, store).shutdown()  # which serves until the client shuts down too


def small_tensor():
    import torch

    return torch.zeros(16)


def main(store, creator, seconds):
    import multiprocessing

    import torch

    server = multiprocessing.get_context("fork").Process(target=serve, args=(store,), daemon=True)
    server.start()
    rpc = join("client", 1, store)

    # An operator skips the pickling, and the interpreter on the server.
    function, args = (small_tensor, ()) if creator == "function" else (torch.zeros, ([16],))

    def rate_over(span):
        cycles, start = 0, time.perf_counter()
        while time.perf_counter() - start < span:
            rpc.remote("server", function, args=args).to_here()
            cycles += 1
        return cycles / (time.perf_counter() - start)

    rate_over(0.3)
    rate = rate_over(float(seconds))
    rpc.shutdown()
    server.join()
    print(rate)


if __name__ == "__main__":
    main(*sys.argv[1:])
