"""A recommender's use of a table, the same for Tensorhold and for its peers."""

import itertools
from functools import cache

import numpy as np

ROWS = 1_000_000
DIM = 64
BATCH = 4096
LR = 0.01


@cache
def zipf_batches(rows=ROWS, count=256):
    """Ids whose popularity follows Zipf's law with exponent 1.1. The popular ones lie anywhere."""
    rng = np.random.default_rng(0)
    popularity = np.arange(1, rows + 1) ** -1.1
    ranks = rng.choice(rows, size=(count, BATCH), p=popularity / popularity.sum())
    # Copies, since torch would send the whole of a view's storage.
    return [batch.copy() for batch in rng.permutation(rows)[ranks]]


def operations(pull, push, wrap=np.asarray, rows=ROWS):
    """What is timed: a "pull" of the next batch, and a "step", which pulls it and pushes its gradients."""
    batches = itertools.cycle(map(wrap, zipf_batches(rows)))
    gradients = wrap(np.random.default_rng(0).standard_normal((BATCH, DIM), np.float32))

    def step():
        ids = next(batches)
        pull(ids)
        push(ids, gradients)

    return {"pull": lambda: pull(next(batches)), "step": step}
