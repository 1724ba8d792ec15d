"""Random models, sharded at random by their publishers and their readers, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from sdk.dtypes import assert_identical, random_bits
from support.publishing import flip_bits, piece, publish_ranks, random_tiling, sent_bytes

import tensorhold as ps

DTYPES = [np.dtype(each) for each in ("int8", "bool", ml_dtypes.bfloat16, "float32", "float64", "complex128")]
NARROW = np.dtype(ml_dtypes.bfloat16)
RANKS = 4
SEEDS = 40


@pytest.fixture(scope="module")
def cluster():
    with ps.local_cluster(owners=3) as started:
        yield started


def random_tensor(random, casts):
    dimensions = random.integers(5)
    longest = int(random.choice([30, 3000, 600_000]) ** (1 / max(dimensions, 1)))
    shape = tuple(random.integers(0 if random.random() < 0.1 else longest // 2, longest + 1, dimensions))
    dtype = DTYPES[random.integers(len(DTYPES))]
    if casts and dtype.kind == "f":
        return np.array(random.standard_normal(shape, np.float32), dtype)
    return random_bits(dtype, shape, random.integers(1 << 30))


def trained(random, array, casts):
    share = random.choice([0, 0.001, 0.01, 0.03, 0.6])
    if casts and array.dtype.kind == "f":  # random bits would overflow, and casts may change a NaN's
        return np.where(random.random(array.shape) < share, array * -2, array)
    return flip_bits(random, array, share)


def cast(array, dtype):
    return array.astype(dtype) if dtype is not None and array.dtype.kind == "f" else array


def scattered(random, array):
    """A copy whose elements may lie in any order, and apart."""
    order = random.permutation(array.ndim) if random.random() < 0.3 else np.arange(array.ndim)
    steps = random.choice([1, 1, 1, 1, 2, -1], array.ndim)
    room = np.zeros(np.array(array.shape, int)[order] * abs(steps), array.dtype)
    copy = room[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    copy[...] = array
    return copy


class Job:
    """Publishes each key in blocks, one for each rank at most. Spare ranks may repeat a block, or overlap."""

    def __init__(self, random, casts):
        self.random, self.casts = random, casts
        self.model = {f"k{n}": random_tensor(random, casts) for n in range(random.integers(1, 6))}
        self.reshard()

    def reshard(self):
        self.blocks = {key: self.blocks_by_rank(array.shape) for key, array in self.model.items()}

    def blocks_by_rank(self, shape):
        while len(blocks := random_tiling(self.random, shape)) > RANKS:
            pass
        while len(blocks) < RANKS and self.random.random() < 0.5:
            blocks.append(one_of(self.random, blocks + random_tiling(self.random, shape)))
        return dict(zip(self.random.permutation(RANKS), blocks, strict=False))

    def step(self):
        self.model = {key: trained(self.random, array, self.casts) for key, array in self.model.items()}
        if self.random.random() < 0.1:
            self.reshard()

    def states(self):
        states = [{} for _ in range(RANKS)]
        for key, array in self.model.items():
            for rank, block in self.blocks[key].items():
                states[rank][key] = piece(scattered(self.random, array), *block)
        return states


class Reader:
    """Holds a block of each key, which it names by an index or by a Piece."""

    def __init__(self, random, model, dtype):
        self.random, self.dtype, self.version = random, dtype, None
        self.indices, self.arrays, self.out, self.slices = {}, {}, {}, {}
        for key, whole in model.items():
            block = one_of(random, random_tiling(random, whole.shape))
            as_piece = random.random() < 0.5
            if not as_piece:
                block = self.slices[key] = tuple(map(self.maybe_an_index, block))
            self.indices[key] = (*block, ...)
            array = self.arrays[key] = scattered(random, np.zeros_like(cast(whole, dtype)[*block, ...]))
            self.out[key] = ps.Piece(array, [s.start for s in block], whole.shape) if as_piece else array

    def maybe_an_index(self, span):
        return span.start if span.start < span.stop and self.random.random() < 0.15 else span

    def follow(self, snapshot, model):
        lie = int(self.random.integers(snapshot.version + 2))
        since = one_of(self.random, [self.version] * 4 + [None, lie])
        snapshot.pull(self.out, slices=self.slices, dtype=self.dtype, since=since)
        self.version = snapshot.version
        fresh = snapshot.pull(slices=self.indices, dtype=self.dtype)
        for key, whole in model.items():
            expected = cast(whole, self.dtype)[self.indices[key]]
            assert_identical(self.arrays[key], expected)
            assert_identical(fresh[key], expected)


def one_of(random, choices):
    return choices[random.integers(len(choices))]


def check(seed, clients):
    random = np.random.default_rng(seed)
    stored_as, pulled_as = one_of(random, [(None, None), (None, None), (NARROW, None), (None, NARROW)])
    job, name = Job(random, casts=stored_as is not pulled_as), f"m{seed}"
    readers = []
    for version in range(1, 6):
        publish_ranks(clients, name, job.states(), version, dtype=stored_as)
        model = {key: cast(array, stored_as) for key, array in job.model.items()}
        readers = readers or [Reader(random, model, pulled_as) for _ in range(3)]
        for reader, client in zip(readers, clients, strict=False):
            if random.random() < 0.75:
                reader.follow(client.latest(name), model)
        job.step()
    clients[0].drop(name)


@pytest.mark.parametrize("shared_memory", [True, False], ids=["shared_memory", "tcp"])
def test_every_reader_gets_its_block_bit_for_bit(cluster, connect, shared_memory):
    clients = [connect(cluster.address, shared_memory=shared_memory) for _ in range(RANKS)]
    before = sent_bytes(cluster, ["changes"])
    for seed in range(shared_memory, 2 * SEEDS, 2):
        try:
            check(seed, clients)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    assert sent_bytes(cluster, ["changes"]) > before
