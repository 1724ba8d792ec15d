"""Requests for 16 floats, beside bare ZeroMQ, a sleeping ring and the peers."""

import json
import statistics

import numpy as np
import peers
from measure import OWNER, Figure, best, floor_time, interleave, output_of
from paths import ONE_HOST, TCP, both_paths
from timing import call_times, median_time, p99, rate_in_flight

SMALL = np.ones(16, np.float32)


def in_cpp(path, workload, effort):
    """That row of `psctl bench`."""
    flags = ["--addr", path.cluster.address, "--seconds", effort.seconds, "--size", "1KiB", "-o", "json"]
    flags += ["--no-shared-memory"] * (path.name == TCP)
    return next(row for row in json.loads(output_of("psctl", "bench", *flags)) if row["workload"] == workload)


def round_trip(effort):
    """16 floats there and back, against bare ZeroMQ, a sleeping ring and the faster torch RPC"""

    def floor(kind):
        return lambda: floor_time(kind, SMALL.nbytes, effort.seconds) * 1e6

    def peer(which):
        return Figure(which.name, "us"), lambda: which.time("small pull", effort) * 1e6

    def pulls(path, figure):
        parameters = path.client.parameters("small", SMALL)

        def median_and_tail():
            times = call_times(parameters.pull, effort.seconds)
            path.require_link()
            return statistics.median(times) * 1e6, p99(times) * 1e6

        return [figure, Figure(f"{figure.name}, p99", "us", against=figure, at_most=3)], median_and_tail

    def call():
        return median_time(lambda: paths[TCP].client.call(OWNER, "identity", SMALL), effort.seconds) * 1e6

    def from_cpp():
        return in_cpp(paths[ONE_HOST], "pull 16 floats", effort)["median_seconds"] * 1e6

    zeromq, ring = Figure("bare ZeroMQ", "us"), Figure("a sleeping ring", "us")
    near = Figure(f"pull 16 floats, {ONE_HOST}", "us", at_least=20, speedup=True)
    torches = [peer(peers.TORCH_TCP), peer(peers.TORCH)]
    with both_paths() as paths:
        figures = interleave(
            effort,
            *torches,
            peer(peers.RAY),
            (Figure("bare TCP", "us"), floor("tcp")),
            (zeromq, floor("zeromq")),
            pulls(paths[TCP], Figure(f"pull 16 floats, {TCP}", "us", against=zeromq, at_most=1.25)),
            (Figure(f"call identity, {TCP}", "us", against=zeromq), call),
            pulls(paths[ONE_HOST], near),
            (ring, floor("ring")),
            (Figure(f"pull 16 floats, {ONE_HOST}, C++", "us", against=ring, at_most=0.5), from_cpp),
        )
    near.against = best(min, [figure for figure, _ in torches])
    return figures


def in_flight(effort):
    """the same with 64 in flight: Python against the faster torch RPC, C++ against bare ZeroMQ"""

    def peer(which):
        return Figure(which.name, "/s"), lambda: which.rate_in_flight(effort)

    def from_python(path):
        parameters = path.client.parameters("small", SMALL)

        def sample():
            rate = rate_in_flight(parameters.pull_async, lambda future: future.result(), effort.seconds)
            path.require_link()
            return rate

        return sample

    def from_cpp():
        return in_cpp(paths[TCP], "pull 16 floats, 64 in flight", effort)["per_second"]

    zeromq = Figure("bare ZeroMQ", "/s")
    near, far = Figure(f"64 in flight, {ONE_HOST}", "/s", at_least=60), Figure(f"64 in flight, {TCP}", "/s")
    torches = [peer(peers.TORCH_TCP), peer(peers.TORCH)]
    with both_paths() as paths:
        figures = interleave(
            effort,
            *torches,
            peer(peers.RAY),
            (near, from_python(paths[ONE_HOST])),
            (far, from_python(paths[TCP])),
            (zeromq, lambda: 1 / floor_time("zeromq-64", SMALL.nbytes, effort.seconds)),
            (Figure(f"64 in flight, {TCP}, C++", "/s", against=zeromq, at_least=0.6), from_cpp),
        )
    near.against = far.against = best(max, [figure for figure, _ in torches])
    return figures
