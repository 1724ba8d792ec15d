"""Replicated clusters in memory: how long a failover and a new owner take, and what a second copy costs."""

import collections
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import table_workload
from measure import MIB, Figure, cpu_seconds, interleave
from paths import ONE_HOST, TCP, metric_of
from small_rows import SMALL
from table_rows import filled
from table_workload import DIM, ROWS
from timing import median_time

import tensorhold as ps

OWNERS = 3
PATIENCE = 120  # seconds for any one wait


def await_that(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def settled(client, owners):
    """Waits until all partitions are ok, and so many owners share the copies evenly. Gives the partitions."""

    def is_settled():
        partitions = client.partitions()
        shares = collections.Counter(name for each in partitions for name in each.copies).values()
        is_even = len(shares) == owners and max(shares) - min(shares) <= 1
        return is_even and all(each.state == "ok" for each in partitions)

    await_that(is_settled, f"{owners} owners have settled")
    return client.partitions()


@contextmanager
def replicated(copies=2):
    """Gives a cluster, and a client over TCP."""
    with (
        ps.local_cluster(OWNERS, copies=copies) as cluster,
        ps.connect(cluster.address, name="bench", shared_memory=False) as client,
    ):
        settled(client, OWNERS)
        yield cluster, client


def table_step(client, rows):
    """It needs every partition."""
    table = filled(client, "table", DIM, np.arange(rows))
    return table_workload.operations(table.pull, table.push, rows=rows)["step"]


@contextmanager
def training(step):
    """Repeats `step` in a thread throughout the block. Gives a list that gains the time of each one's end."""
    ends, over = [time.monotonic()], threading.Event()

    def train():
        while not over.is_set():
            step()
            ends.append(time.monotonic())

    with ThreadPoolExecutor(1) as pool:
        trainer = pool.submit(train)
        try:
            yield ends
        finally:
            over.set()
            trainer.result()


def longest_gap(times):
    """In ms."""
    return 1e3 * float(np.diff(times).max())


def failover(effort):
    """the longest time between two table steps, from an owner's kill or pause until it has caught up again"""

    @contextmanager
    def killed(owner):
        owner.kill()
        yield
        owner.start()

    @contextmanager
    def paused(owner):
        os.kill(owner.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(owner.pid, signal.SIGCONT)

    def await_a_step():
        goal = len(ends) + 2
        await_that(lambda: len(ends) >= goal, "training goes on")

    def longest_pause(fault, owner):
        first = len(ends) - 1
        with fault(owner):
            await_a_step()  # which the owner must be dropped for
        settled(client, OWNERS)
        await_a_step()
        return longest_gap(ends[first:])

    figures = []
    with replicated() as (cluster, client), training(table_step(client, ROWS // 10)) as ends:
        for name, fault in (("kills", killed), ("pauses", paused)):
            pauses = [longest_pause(fault, cluster.owners[turn % OWNERS]) for turn in range(effort.faults)]
            figures += [
                Figure(f"{effort.faults} {name}", "ms", pauses),
                Figure(f"{effort.faults} {name}, the longest", "ms", [max(pauses)], at_most=800),
            ]
    return figures


def new_owner(effort):
    """from 3 owners to 4 under table steps: the share of the data that moves, and the rate meanwhile"""

    def rate_during(action):
        steps, start = len(ends), time.monotonic()
        action()
        seconds = time.monotonic() - start
        return (len(ends) - steps) / seconds, seconds

    def grow():
        cluster.add_owner()
        settled(client, OWNERS + 1)

    def sent():
        return sum(metric_of(owner, "catch_up_bytes_total") for owner in cluster.owners if owner.pid)

    def sample():
        before, sent_before = settled(client, OWNERS), sent()
        rate_before, _ = rate_during(lambda: time.sleep(2 * effort.seconds))
        rate, seconds = rate_during(grow)
        pairs = zip(before, client.partitions(), strict=True)
        moved = sum(old.bytes * len(set(new.copies) - set(old.copies)) for old, new in pairs)
        sizes = sum(each.bytes * len(each.copies) for each in before), moved, sent() - sent_before

        client.drain(cluster.owners[-1].name)
        await_that(lambda: len(client.members()) == OWNERS, "the new owner has left")
        cluster.owners[-1].stop()
        return *(size / MIB for size in sizes), seconds, rate_before, rate

    data, usual = Figure("all copies", "MiB"), Figure("before", "steps/s")
    figures = [
        data,
        Figure("copies that moved", "MiB", against=data, at_most=0.3),
        Figure("sent to catch up", "MiB", against=data),
        Figure("duration", "s"),
        usual,
        Figure("meanwhile", "steps/s", against=usual, at_least=0.5),
    ]
    with replicated() as (cluster, client), training(table_step(client, ROWS)) as ends:
        return interleave(effort, (figures, sample))


def second_copy(effort):
    """two copies against one: the owners' CPU time for a table step over TCP, and a pull of 16 floats"""

    def sampler(copies):
        cluster, far = stack.enter_context(replicated(copies))
        near = stack.enter_context(ps.connect(cluster.address, name="bench"))
        step, pulls = table_step(far, ROWS), [each.parameters("small", SMALL).pull for each in (far, near)]

        def owners_cpu():
            return sum(cpu_seconds(owner.pid) for owner in cluster.owners)

        def sample():
            steps, before, end = 0, owners_cpu(), time.monotonic() + effort.seconds
            while time.monotonic() < end:
                step()
                steps += 1
            cpu = (owners_cpu() - before) / steps
            return [1e6 * each for each in (cpu, *(median_time(pull, effort.seconds) for pull in pulls))]

        return sample

    names = ("table step, owner CPU", f"small pull, {TCP}", f"small pull, {ONE_HOST}")
    one = [Figure(f"{name}, one copy", "us") for name in names]
    two = [
        Figure(f"{name}, two copies", "us", against=alone, at_most=2.2)
        for alone, name in zip(one, names, strict=True)
    ]
    with ExitStack() as stack:
        return interleave(effort, (one, sampler(1)), (two, sampler(2)))


def false_alarms(effort):
    """needless failovers in ten minutes of table steps, beside two spinning processes for each core"""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"

    def counts():
        failovers = sum(metric_of(owner, "failovers_total") for owner in cluster.owners)
        return np.array([failovers, sum(each.epoch for each in client.partitions())])

    with replicated() as (cluster, client), ExitStack() as stack:
        ends = stack.enter_context(training(table_step(client, ROWS)))
        before = counts()
        for _ in range(2 * len(os.sched_getaffinity(0))):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
            stack.callback(spinner.kill)
        time.sleep(effort.saturated_seconds)
        failovers, changes = (counts() - before).tolist()
        return [
            Figure("failovers", "times", [failovers], at_most=0),
            Figure("changes of chain", "times", [changes], at_most=0),  # a dropped follower is no failover
            Figure("the longest step", "ms", [longest_gap(ends)]),
            Figure("load", "runnable threads", [os.getloadavg()[0]]),
        ]
