"""Clients in processes of their own, which call at the same time.

A sample has three steps, and every client ends each before any starts the next: connect and warm up,
call, disconnect. So neither Python's start nor a connection's is measured.
"""

import multiprocessing
import signal
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import table_workload
from measure import cpu_seconds

import tensorhold as ps

LEAD = 0.002  # seconds for each client, in which all get going before the clock does


@dataclass(frozen=True)
class Job:
    workload: str  # "small pull", "pull", "push" or "table pull"
    name: str  # of the set or table
    size: int = 0  # a set's bytes, or a table's rows
    shared_memory: bool = False
    pause: float = 0  # seconds between calls


@dataclass
class Outcome:
    rate: float  # calls a second, of all clients
    times: list[np.ndarray]  # for each client, the seconds of its calls
    owner_seconds: float  # of CPU, for each call, summed over the owners


@cache
def reused_array(size):
    return np.ones(size // 4, np.float32)


def operation_of(job, client):
    if job.workload == "table pull":
        return partial(pull_next, client.table(job.name), job.size, np.random.default_rng())
    parameters = client.parameters(job.name)
    if job.workload == "small pull":
        return parameters.pull
    array = reused_array(job.size)
    return partial(parameters.pull, out=array) if job.workload == "pull" else partial(parameters.push, array)


def pull_next(table, rows, rng):
    batches = table_workload.zipf_batches(rows)
    table.pull(batches[rng.integers(len(batches))])


def call_until(operation, pause, start, end):
    """Gives the number of all calls, and the rate and the times of those that began after `start`."""
    early = 0
    while (first := time.monotonic()) < start:
        operation()
        early += 1
    times, now = [], first
    while not times or now < end:
        if pause:
            time.sleep(pause)
        before = time.monotonic()
        operation()
        now = time.monotonic()
        times.append(now - before)
    return early + len(times), len(times) / (now - first), np.array(times)


def work(pipe, inherited):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for other in inherited:  # so that the parent's death ends the reads
        other.close()
    while True:
        address, job = pipe.recv()
        with ps.connect(address, name="bench", shared_memory=job.shared_memory) as client:
            operation = operation_of(job, client)
            operation()
            pipe.send(None)
            pipe.send(call_until(operation, job.pause, *pipe.recv()))
            pipe.recv()
        pipe.send(None)


class Crowd:
    def __init__(self, pipes):
        self._pipes = pipes

    def run(self, cluster, jobs, seconds):
        """One client for each job."""

        def exchange(messages):
            for pipe, message in zip(pipes, messages, strict=True):
                pipe.send(message)
            return [pipe.recv() for pipe in pipes]

        def owners_cpu():
            return sum(cpu_seconds(owner.pid) for owner in cluster.owners)

        pipes = self._pipes[: len(jobs)]
        exchange([(cluster.address, job) for job in jobs])
        before, start = owners_cpu(), time.monotonic() + LEAD * len(jobs)
        calls, rates, times = zip(*exchange([(start, start + seconds)] * len(jobs)), strict=True)
        used = owners_cpu() - before
        exchange([None] * len(jobs))
        return Outcome(sum(rates), list(times), used / sum(calls))


@contextmanager
def crowd_of(count, table_rows=()):
    """Enter it before any cluster, so that the forks inherit none. `table_rows`: the sizes of the tables."""
    for rows in table_rows:
        table_workload.zipf_batches(rows)  # once, and not in each client
    context = multiprocessing.get_context("fork")
    pipes, processes = [], []
    try:
        for _ in range(count):
            ours, theirs = context.Pipe()
            pipes.append(ours)
            process = context.Process(target=work, args=(theirs, pipes), daemon=True)
            process.start()
            processes.append(process)
            theirs.close()
        yield Crowd(pipes)
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
