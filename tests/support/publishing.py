"""Ranks that publish together, and what the owners count of publications."""

import itertools

import numpy as np
from support.counts import PATIENCE
from support.programs import metric
from support.waiting import wait_until

import tensorhold as ps


def start_ranks(clients, name, states, version, **options):
    """The futures of one publish, with a state for each rank."""
    return [
        clients[rank].publish_async(name, state, version, rank=rank, ranks=len(states), **options)
        for rank, state in enumerate(states)
    ]


def publish_ranks(clients, name, states, version, **options):
    assert ps.wait_all(start_ranks(clients, name, states, version, **options)) == [version] * len(states)


def piece(whole, *block):
    """`whole[block]`, for one slice in each leading dimension."""
    starts = [each.start or 0 for each in block]
    return ps.Piece(whole[(*block, ...)], starts + [0] * (whole.ndim - len(block)), whole.shape)


def rows_by_rank(model, ranks):
    """Each rank's state, as FSDP would cut the model."""

    def share(whole, rank):
        return piece(whole, slice(len(whole) * rank // ranks, len(whole) * (rank + 1) // ranks))

    return [{key: share(whole, rank) for key, whole in model.items()} for rank in range(ranks)]


def random_tiling(random, shape):
    """Blocks that cover a shape once. Some are empty."""
    cuts = [[0, *sorted(random.integers(extent + 1, size=random.integers(3))), extent] for extent in shape]
    return list(itertools.product(*([slice(*ends) for ends in itertools.pairwise(each)] for each in cuts)))


def flip_bits(random, array, share):
    """A copy in which about this share of the elements differ, each in one bit."""
    changed = array.copy()
    elements = changed.reshape(-1).view(np.uint8).reshape(-1, array.itemsize)
    chosen = np.flatnonzero(random.random(len(elements)) < share)
    bits = 1 if array.dtype == bool else 1 << random.integers(8, size=len(chosen), dtype=np.uint8)
    elements[chosen, random.integers(array.itemsize, size=len(chosen))] ^= bits
    return changed


def total(cluster, sample):
    return sum(
        metric(owner.metrics_url, f"tensorhold_{sample}") or 0 for owner in cluster.owners if owner.pid
    )


def sent_bytes(cluster, forms=("whole", "changes")):
    return sum(total(cluster, f'publication_sent_bytes_total{{form="{form}"}}') for form in forms)


def cost_of(cluster, pull):
    """The bytes that the owners send for this call."""
    before = sent_bytes(cluster)
    pull()
    return sent_bytes(cluster) - before


def stored_bytes(cluster):
    return total(cluster, 'memory_bytes{device="cpu",kind="publications"}')


def await_stored(cluster, at_most):
    try:
        wait_until(lambda: stored_bytes(cluster) <= at_most, PATIENCE)
    except AssertionError:
        raise AssertionError(f"the owners still have {stored_bytes(cluster)} bytes, not {at_most}") from None


def await_versions(cluster, name, versions, snapshots=None):
    """Waits until so many versions are retained, and so many snapshots held."""
    for gauge, expected in (("versions", versions), ("snapshots", snapshots)):
        sample = f'publication_{gauge}{{object="{name}"}}'
        if expected is not None:
            wait_until(lambda: total(cluster, sample) == expected, PATIENCE)  # noqa: B023 (it ends here)
