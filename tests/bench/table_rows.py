"""Tables: their speed beside the peers', how they grow, and whether some ids are slower than others."""

import itertools
import time

import numpy as np
import peers
import table_workload
from measure import Figure, interleave, one_owner, resident_bytes
from paths import ONE_HOST, TCP, both_paths
from table_workload import BATCH, DIM
from timing import calls_per_second, median_time

import tensorhold as ps

NARROW = 4  # a dim at which the index, and not the weights, decides time and memory


def create(client, name, dim):
    return client.table(name, dim, init=ps.Normal(std=1), optimizer=ps.Adagrad(lr=table_workload.LR))


def in_batches(ids):
    return [ids[start : start + BATCH] for start in range(0, len(ids), BATCH)]


def filled(client, name, dim, ids):
    table = create(client, name, dim)
    for batch in in_batches(ids):
        table.pull(batch)
    assert len(table) == len(ids), "not every row was stored"
    return table


def random_ids(count):
    return np.random.default_rng(0).integers(-(2**63), 2**63, count)


def time_of(operation, *arguments):
    start = time.perf_counter()
    operation(*arguments)
    return time.perf_counter() - start


def table_speed(effort):
    """4096 Zipf ids from a million rows of 64 floats, against torch RPC and Redis on the same path"""
    with both_paths() as paths:
        filled(paths[TCP].client, "table", DIM, np.arange(table_workload.ROWS))
        return [
            *compare_tables(
                effort, paths, "pull", "table pull", "M rows/s", BATCH / 1e6, {TCP: 4, ONE_HOST: 5}
            ),
            *compare_tables(
                effort, paths, "step", "table pull + Adagrad", "steps/s", 1, {TCP: 5, ONE_HOST: 7}
            ),
        ]


def compare_tables(effort, paths, workload, label, unit, scale, targets):
    def peer(which):
        return Figure(f"{which.name}, {label}", unit), lambda: scale * which.rate(f"table {workload}", effort)

    def redis(path):
        figure = Figure(f"Redis ({path}), {label}", unit)
        return figure, lambda: scale * peers.REDIS.rate(f"table {workload}, {path}", effort)

    def ours(path, torch):
        table = path.client.table("table")
        operation = table_workload.operations(table.pull, table.push)[workload]
        figure = Figure(f"{label}, {path.name}", unit, against=torch, at_least=targets[path.name])
        return figure, path.checked(lambda: scale * calls_per_second(operation, effort.seconds))

    pairs, against_redis = [], []
    for path, which in ((TCP, peers.TORCH_TCP), (ONE_HOST, peers.TORCH)):
        torch, store = peer(which), redis(path)
        own = ours(paths[path], torch[0])
        pairs += [torch, own, store]
        against_redis.append(own[0].versus(store[0]))
    return interleave(effort, *pairs, peer(peers.RAY)) + [it for it in against_redis if it.against.samples]


def many_tables(effort):
    """pull_many of 160 ids from each of 26 tables, against 4,160 ids from one table"""
    tables, each, rows = 26, 160, 10_000
    # Both sides get the same ids, of as many rows in all. None repeats, so neither has less to fetch.
    rng = np.random.default_rng(0)
    batches = [
        [index * rows + rng.choice(rows, each, replace=False) for index in range(tables)] for _ in range(64)
    ]

    def compare(path):
        whole = path.client.table("whole")
        parts = [path.client.table(f"part-{index}") for index in range(tables)]
        joined = itertools.cycle([np.concatenate(batch) for batch in batches])
        split = itertools.cycle([dict(zip(parts, batch, strict=True)) for batch in batches])

        def timed(operation):
            return path.checked(lambda: median_time(operation, effort.seconds) * 1e6)

        one = Figure(f"one table, {path.name}", "us")
        many = Figure(f"26 tables, {path.name}", "us", against=one, at_most=1.3)
        yield one, timed(lambda: whole.pull(next(joined)))
        yield many, timed(lambda: path.client.pull_many(next(split)))

    with both_paths() as paths:
        filled(paths[TCP].client, "whole", DIM, np.arange(tables * rows))
        for index in range(tables):
            filled(paths[TCP].client, f"part-{index}", DIM, index * rows + np.arange(rows))
        return interleave(effort, *compare(paths[TCP]), *compare(paths[ONE_HOST]))


def table_growth(effort):
    """a table that grows tenfold: the owner's resident bytes after each request, and the longest request"""
    payload = 2 * NARROW * 4  # float32 weights, and Adagrad's sums
    rows, bytes_per_row, seconds = 0, [], []
    with one_owner() as (client, pid):
        filled(
            client, "warm-up", NARROW, np.arange(BATCH)
        )  # so that the connection's buffers are not counted
        before = resident_bytes(pid)
        table = create(client, "table", NARROW)
        for batch in in_batches(random_ids(effort.table_rows)):
            elapsed = time_of(table.pull, batch)
            rows += len(batch)
            if rows >= effort.table_rows // 10:
                seconds.append(elapsed)
                bytes_per_row.append((resident_bytes(pid) - before) / rows)
        assert len(table) == rows, "not every row was stored"

    first = Figure(f"whole row, at {effort.table_rows // 10:,}", "bytes", bytes_per_row[:1])
    return [
        Figure("overhead of a row, at best", "bytes", [min(bytes_per_row) - payload]),
        Figure("overhead of a row, at worst", "bytes", [max(bytes_per_row) - payload], at_most=40),
        first,
        # Growth is linear if a row costs as much in the large table as in the small one.
        Figure(f"whole row, at {rows:,}", "bytes", bytes_per_row[-1:], against=first, at_most=1.25),
        Figure("the median request", "ms", [float(np.median(seconds)) * 1e3]),
        Figure("the longest request", "ms", [max(seconds) * 1e3], at_most=50),
    ]


def id_patterns(effort):
    """pulls of ids that would crowd a naive hash, against random ids, on three owners"""
    owners, count = 3, effort.table_rows // 10
    rng = np.random.default_rng(1)
    random = Figure("random ids", "M rows/s")
    cases = [(random, random_ids(count))]
    for name, stride in (("2^32", 1 << 32), (owners, owners)):
        # The missing tenth is left for noise.
        figure = Figure(f"multiples of {name}", "M rows/s", against=random, at_least=0.9)
        cases.append((figure, rng.permutation(count) * stride))

    with ps.local_cluster(owners=owners) as cluster, ps.connect(cluster.address, name="bench") as client:
        tables = [filled(client, figure.name, NARROW, ids) for figure, ids in cases]
        for _ in range(effort.rounds):
            # The cases take turns at every pull: from one second to the next, rates differ by too much.
            seconds = [[] for _ in cases]
            for places in rng.integers(count, size=(int(500 * effort.seconds), BATCH)):
                for table, (_, ids), times in zip(tables, cases, seconds, strict=True):
                    times.append(time_of(table.pull, ids[places]))
            for (figure, _), times in zip(cases, seconds, strict=True):
                figure.samples.append(BATCH / 1e6 / float(np.median(times)))
    return [figure for figure, _ in cases]
