"""Several clients at once, and how cost grows with clients, owners and data."""

from contextlib import ExitStack

import numpy as np
from crowd import Job, crowd_of
from measure import MIB, Figure, best, interleave
from paths import ONE_HOST, TCP, checked
from table_rows import filled
from table_workload import BATCH, DIM, LR, ROWS
from timing import p99

import tensorhold as ps

SMALL = Job("small pull", "small")
TABLE = Job("table pull", "table", ROWS)
SET_BYTES = 64 * MIB


def create(cluster, *jobs):
    with ps.connect(cluster.address, name="bench") as client:
        for job in jobs:
            if job.workload == "table pull":
                filled(client, job.name, DIM, np.arange(job.size))
            else:
                client.parameters(job.name, np.ones(job.size // 4 or 16, np.float32), optimizer=ps.SGD(lr=LR))


def counted(count, noun):
    return f"{count} {noun}{'s' * (count != 1)}"


def load(effort, crowd, cluster, name, job, clients=1):
    """The total rate, the p99 and the owners' CPU time of so many clients over TCP, and their sampler."""
    if job.workload in ("pull", "push"):
        rate, cpu = ("GB/s", job.size / 1e9), ("s/GB", 1e9 / job.size)
    else:
        rate, cpu = ("M rows/s", BATCH / 1e6) if job.workload == "table pull" else ("/s", 1), ("us/call", 1e6)

    def sample():
        outcome = crowd.run(cluster, [job] * clients, effort.seconds)
        return (
            outcome.rate * rate[1],
            p99(np.concatenate(outcome.times)) * 1e3,
            outcome.owner_seconds * cpu[1],
        )

    figures = [Figure(name, rate[0]), Figure(f"{name}, p99", "ms"), Figure(f"{name}, owner CPU", cpu[0])]
    return figures, checked(cluster, TCP, sample)


def against_the_first(series):
    for figures, _ in series[1:]:
        for figure, first in zip(figures, series[0][0], strict=True):
            figure.against = first
    return series


def beside_bulk(effort):
    """a pull of 16 floats each millisecond, while another client pulls 1 GiB again and again"""
    # Without the pause, thousands of quick calls would push each one that was held up beyond the p99.
    small = Job("small pull", "small", pause=0.001)
    size = 1024 * MIB

    def beside(path):
        def sample():
            jobs = [small, Job("pull", "large", size, shared_memory=path == ONE_HOST)]
            ours, theirs = crowd.run(cluster, jobs, 2.5 * effort.seconds).times
            return p99(ours) * 1e3, ours.max() * 1e3, size / 1e9 / theirs.mean()

        figures = [
            Figure(f"p99 beside 1 GiB pulls, {path}", "ms", at_most=10),
            Figure(f"the longest call, {path}", "ms"),
            Figure(f"the 1 GiB pulls, {path}", "GB/s"),
        ]
        return figures, checked(cluster, path, sample, size)

    with crowd_of(2) as crowd, ps.local_cluster() as cluster:
        create(cluster, small, Job("pull", "large", size))
        return interleave(effort, beside(TCP), beside(ONE_HOST))


def many_clients(effort):
    """1 to 64 client processes, each with one call in flight over TCP"""
    counts = {SMALL: (1, 2, 4, 8, 16, 32, 64), TABLE: (1, 2, 4, 16, 64)}
    with crowd_of(64, [ROWS]) as crowd, ps.local_cluster() as cluster:
        create(cluster, *counts)
        every = [
            [load(effort, crowd, cluster, f"{job.workload}, {counted(n, 'client')}", job, n) for n in numbers]
            for job, numbers in counts.items()
        ]
        figures = interleave(effort, *(pair for series in every for pair in series))
    for series in every:
        *fewer, most = (group[0] for group, _ in series)
        most.against, most.at_least = best(max, fewer), 0.8
    return figures


def many_owners(effort):
    """a 64 MiB set and a table spread over 1 to 4 owners, with two clients over TCP"""
    jobs = {"pull 64 MiB": Job("pull", "set", SET_BYTES), "table pull": TABLE}
    with crowd_of(2, [ROWS]) as crowd, ExitStack() as stack:
        clusters = {n: stack.enter_context(ps.local_cluster(owners=n)) for n in (1, 2, 3, 4)}
        for cluster in clusters.values():
            create(cluster, *jobs.values())
        pairs = []
        for label, job in jobs.items():
            names = {n: f"{label}, {counted(n, 'owner')}" for n in clusters}
            pairs += against_the_first([load(effort, crowd, clusters[n], names[n], job, 2) for n in clusters])
        return interleave(effort, *pairs)


def more_data(effort):
    """a set and a table, and both ten times as large, with one client over TCP"""
    sizes, rows = (SET_BYTES, 10 * SET_BYTES), (ROWS // 5, 2 * ROWS)
    every = [
        {f"pull {size // MIB} MiB": Job("pull", f"set-{size}", size) for size in sizes},
        {f"push + SGD {size // MIB} MiB": Job("push", f"set-{size}", size) for size in sizes},
        {f"table pull, {count:,} rows": Job("table pull", f"table-{count}", count) for count in rows},
    ]
    with crowd_of(1, rows) as crowd, ps.local_cluster() as cluster:
        create(cluster, *every[0].values(), *every[2].values())
        pairs = []
        for jobs in every:
            pairs += against_the_first([load(effort, crowd, cluster, *named) for named in jobs.items()])
        return interleave(effort, *pairs)
