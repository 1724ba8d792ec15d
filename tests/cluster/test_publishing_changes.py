"""since= sends only what changed, and never gives a wrong model."""

import ml_dtypes
import numpy as np
import pytest
from sdk.dtypes import assert_identical, random_bits
from support.counts import PATIENCE
from support.publishing import cost_of, flip_bits, sent_bytes
from support.waiting import wait_until

import tensorhold as ps

pytestmark = pytest.mark.usefixtures("either_path")


class Run:
    """A learner, and one pull of its first version, since owners compare only what is being read."""

    def __init__(self, cluster, client, dtype=ml_dtypes.bfloat16):
        self.cluster, self.client = cluster, client
        self.random = np.random.default_rng(0)
        self.weights = {}
        self.publish(random_bits(np.dtype(dtype), (1501, 1023)))
        client.latest("m").pull()

    def publish(self, weight):
        self.version = self.client.publish("m", weight)
        self.weights[self.version] = self.current = weight

    def step(self, share=0.01):
        self.publish(flip_bits(self.random, self.current, share))

    def share_sent(self, since, held=None, index=np.s_[...]):
        """Of the selection's bytes, for a reader that has `held`, or else the version `since`."""
        out = (self.weights[since] if held is None else held)[index].copy()
        cost = cost_of(self.cluster, lambda: self.client.latest("m").pull(out, slices=index, since=since))
        assert_identical(out, self.current[index])
        return cost / out.nbytes

    def await_share(self, limit, since, **options):
        """The owners find the changes in the background."""
        wait_until(lambda: self.share_sent(since, **options) < limit, PATIENCE)


@pytest.fixture
def run(cluster, client):
    return Run(cluster, client)


def test_a_hundredth_changed_costs_under_a_twentieth_also_for_slices(cluster, run):
    run.step()
    run.await_share(0.05, 1)
    whole = sent_bytes(cluster, ["whole"])
    for index in (np.s_[:700], np.s_[:, 301:812]):
        assert 0 < run.share_sent(1, index=index) < 0.05
    assert run.share_sent(2) < 0.01
    assert sent_bytes(cluster, ["whole"]) == whole


def test_a_reader_that_skipped_versions_gets_their_changes_together(run):
    for _ in range(3):
        run.step()
        run.await_share(0.05, run.version - 1)
    assert run.share_sent(1) < 0.15


def test_the_whole_is_sent_when_much_changed_or_the_version_is_long_gone(run):
    run.step(0.5)
    assert 1 <= run.share_sent(1) < 1.05
    for _ in range(10):
        run.step(0.001)
    assert 1 <= run.share_sent(2) < 1.05
    for unknown in (0, 99):
        assert 1 <= run.share_sent(unknown, held=run.weights[1]) < 1.05


def test_a_wrong_since_still_gives_the_right_model(run):
    for _ in range(2):
        run.step()
        run.await_share(0.05, run.version - 1)
    assert run.share_sent(2, held=run.weights[1]) >= 1
    assert run.share_sent(3, held=run.weights[2]) >= 1
    one_bit_off = run.weights[2].copy()
    one_bit_off.view(np.uint16)[-1, -1] ^= 1
    assert run.share_sent(2, held=one_bit_off) > run.share_sent(2)


def test_changes_that_compare_equal_or_never_do_arrive_bit_for_bit(cluster, client):
    run = Run(cluster, client, np.float32)
    weight = np.zeros_like(run.current)
    weight[1::2] = np.nan
    run.publish(weight)
    client.latest("m").pull()
    weight = weight.copy()
    weight[0] = -0.0
    weight.view(np.uint32)[1] += 1  # another NaN
    run.publish(weight)
    run.await_share(0.01, 2)


def test_since_needs_an_out(run):
    with pytest.raises(ps.InvalidArgument, match="out"):
        run.client.latest("m").pull(since=1)
