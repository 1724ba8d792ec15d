"""A request that is interrupted, and the cost of having none."""

import os
import random
import signal
import threading
import time

import numpy as np
from measure import MIB, OWNER, Figure, cpu_seconds, one_owner, resident_bytes

import tensorhold as ps


def interrupt(effort):
    """from Ctrl-C to KeyboardInterrupt, in calls that wait for a paused owner"""

    def latency(call):
        sent = []
        timer = threading.Timer(
            random.uniform(0.05, 0.15),
            lambda: (sent.append(time.perf_counter()), signal.raise_signal(signal.SIGINT)),
        )
        timer.start()
        try:
            call()
        except KeyboardInterrupt:
            return (time.perf_counter() - sent[0]) * 1e3
        raise AssertionError("the call did not wait")

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    gradient = np.zeros(64 * MIB // 4, np.float32)
    with one_owner() as (client, pid):
        parameters = client.parameters("large", gradient, optimizer=ps.Sum())
        calls = (
            parameters.pull,
            lambda: parameters.push(gradient),
            lambda: client.parameters("other", gradient),
            lambda: client.drop("other"),
            lambda: parameters.pull_async().result(),
        )
        os.kill(pid, signal.SIGSTOP)
        try:
            worst = max(latency(call) for _ in range(effort.rounds) for call in calls)
        finally:
            os.kill(pid, signal.SIGCONT)
        client.flush()
        return [Figure("the slowest", "ms", [worst], at_most=200)]


def idle(effort):
    """a psd with nothing to do but renew one client's lease"""
    with one_owner() as (client, pid):
        client.debug_info(OWNER)  # takes the lease
        before = cpu_seconds(pid)
        time.sleep(effort.idle_seconds)
        share = (cpu_seconds(pid) - before) / effort.idle_seconds
        return [
            Figure("CPU", "% of a core", [100 * share], at_most=1),
            Figure("resident", "MiB", [resident_bytes(pid) / MIB], at_most=30),
        ]
