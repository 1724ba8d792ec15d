"""Redis as a peer for tables, through redis-py and hiredis. peers.py starts it, and it starts the server.

A row is one value of packed floats. Redis has no optimizer, so the client takes Adagrad's step and writes the
rows back. Unlike Tensorhold's, that step is not atomic: two trainers would overwrite each other's updates.
"""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import redis
import table_workload
from table_workload import BATCH, DIM, LR, ROWS
from timing import calls_per_second

WEIGHTS, SQUARES = b"w", b"s"  # under separate keys, so that a pull moves only the weights


def keys_of(kind, ids):
    keys = np.empty(len(ids), [("kind", "S1"), ("id", "i8")])
    keys["kind"], keys["id"] = kind, ids
    return keys.view("V9").tolist()


class Table:
    def __init__(self, client):
        self._client = client

    def read(self, kind, ids):
        return np.frombuffer(b"".join(self._client.mget(keys_of(kind, ids))), np.float32).reshape(-1, DIM)

    def write(self, ids, weights, squares):
        values = np.concatenate([weights, squares]).view(f"V{4 * DIM}").ravel().tolist()
        self._client.mset(dict(zip(keys_of(WEIGHTS, ids) + keys_of(SQUARES, ids), values, strict=True)))

    def pull(self, ids):
        distinct, places = np.unique(ids, return_inverse=True)
        weights = self.read(WEIGHTS, distinct)
        self._pulled = distinct, places, weights
        return weights.take(places, axis=0)

    def push(self, _ids, gradients):
        """For the ids of the last pull, whose weights need not be read again."""
        distinct, places, weights = self._pulled
        sums = np.zeros_like(weights)
        # NumPy has its fast loop for this only in one dimension.
        np.add.at(sums.ravel(), (places[:, None] * DIM + np.arange(DIM)).ravel(), gradients.ravel())
        squares = self.read(SQUARES, distinct) + sums * sums
        self.write(distinct, weights - LR * sums / (np.sqrt(squares) + 1e-10), squares)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running_server(program, folder):
    """A server that saves nothing. Gives a client over TCP, and one over a Unix socket."""
    port, path = free_port(), f"{folder}/redis.sock"
    flags = ["--bind", "127.0.0.1", "--port", str(port), "--unixsocket", path, "--dir", folder, "--save", ""]
    # Redis turns huge pages off only for the sake of its snapshots.
    with subprocess.Popen([program, *flags, "--disable-thp", "no"], stdout=sys.stderr) as server:
        try:
            # The server makes this socket after it has got its port.
            while not os.path.exists(path):
                assert server.poll() is None, "redis-server did not start"
                time.sleep(0.01)
            yield redis.Redis("127.0.0.1", port), redis.Redis(unix_socket_path=path)
        finally:
            server.kill()


def fill(table):
    rng = np.random.default_rng(0)
    for start in range(0, ROWS, BATCH):
        ids = np.arange(start, min(start + BATCH, ROWS))
        weights = rng.standard_normal((len(ids), DIM), np.float32)
        table.write(ids, weights, np.zeros_like(weights))


def main(program, folder):
    assert redis.utils.HIREDIS_AVAILABLE, "redis-py would parse replies in Python"
    with running_server(program, folder) as clients:
        tables = dict(zip(("TCP", "one host"), map(Table, clients), strict=True))
        fill(tables["one host"])
        workloads = {
            f"table {name}, {path}": operation
            for path, table in tables.items()
            for name, operation in table_workload.operations(table.pull, table.push).items()
        }
        while line := sys.stdin.readline().strip():
            workload, _, seconds = json.loads(line)
            print(calls_per_second(workloads[workload], seconds), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
