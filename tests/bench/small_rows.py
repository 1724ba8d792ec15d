"""Requests for 16 floats, beside bare ZeroMQ and the peers."""

import json
import statistics

import numpy as np
import peers
from measure import OWNER, Figure, best, floor_time, interleave, output_of
from paths import TCP, both_paths
from timing import call_times, median_time, p99, rate_in_flight

SMALL = np.ones(16, np.float32)


def round_trip(effort):
    """16 floats there and back, against bare ZeroMQ and the faster of torch RPC's transports"""

    def floor(kind):
        return lambda: floor_time(kind, SMALL.nbytes, effort.seconds) * 1e6

    def peer(which):
        return Figure(which.name, "us"), lambda: which.time("small pull", effort) * 1e6

    def median_and_tail():
        times = call_times(parameters.pull, effort.seconds)
        return statistics.median(times) * 1e6, p99(times) * 1e6

    def call():
        return median_time(lambda: client.call(OWNER, "identity", SMALL), effort.seconds) * 1e6

    zeromq = Figure("bare ZeroMQ", "us")
    pull = Figure("pull 16 floats", "us", against=zeromq, at_most=1.4)
    tail = Figure("pull 16 floats, p99", "us", against=pull, at_most=3)
    torches = [peer(peers.TORCH_TCP), peer(peers.TORCH)]
    with both_paths() as paths:
        client = paths[TCP].client
        parameters = client.parameters("small", SMALL)
        figures = interleave(
            effort,
            *torches,
            peer(peers.RAY),
            (Figure("bare TCP", "us"), floor("tcp")),
            (zeromq, floor("zeromq")),
            ([pull, tail], median_and_tail),
            (Figure("call identity", "us", against=zeromq), call),
        )
    return [*figures, pull.versus(best(min, [figure for figure, _ in torches]), at_least=4.5, speedup=True)]


def in_flight(effort):
    """the same with 64 in flight: Python against the faster torch RPC, C++ against bare ZeroMQ"""

    def peer(which):
        return Figure(which.name, "/s"), lambda: which.rate_in_flight(effort)

    def from_python():
        return rate_in_flight(parameters.pull_async, lambda future: future.result(), effort.seconds)

    def from_cpp():
        flags = ("--seconds", effort.seconds, "--size", "1KiB", "--no-shared-memory", "-o", "json")
        rows = json.loads(output_of("psctl", "bench", "--addr", paths[TCP].cluster.address, *flags))
        return next(row["per_second"] for row in rows if row["workload"] == "pull 16 floats, 64 in flight")

    zeromq = Figure("bare ZeroMQ", "/s")
    python = Figure("64 in flight, Python", "/s", at_least=30)
    torches = [peer(peers.TORCH_TCP), peer(peers.TORCH)]
    with both_paths() as paths:
        parameters = paths[TCP].client.parameters("small", SMALL)
        figures = interleave(
            effort,
            *torches,
            peer(peers.RAY),
            (python, from_python),
            (zeromq, lambda: 1 / floor_time("zeromq-64", SMALL.nbytes, effort.seconds)),
            (Figure("64 in flight, C++", "/s", against=zeromq, at_least=0.35), from_cpp),
        )
    python.against = best(max, [figure for figure, _ in torches])
    return figures
