"""A tensor with more than 2^32 bytes, and as many elements. It takes 11 GiB of memory and 10 of disk."""

import mmap
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support.programs import run

import tensorhold as ps

SIZE = 5 << 30
PATIENCE = 600
SEED = 0
FLAGS = ("--checkpoint-every", "off", "--keep-checkpoints", "1")

# A prime stride puts marks in every chunk and page, and never the same way in two of them.
PLACES = np.unique(
    np.r_[np.arange(0, SIZE, 100_003), 2**31 + np.arange(-2, 3), 2**32 + np.arange(-2, 3), SIZE - 1]
)
MARKS = np.random.default_rng(SEED).integers(1, 256, len(PLACES), np.uint8)

pytestmark = pytest.mark.timeout(3 * PATIENCE)


def marked_tensor():
    """Zeros between the marks, so that most of its pages take no memory."""
    pages = mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    tensor = np.frombuffer(pages, np.uint8)
    tensor[PLACES] = MARKS
    return tensor


def assert_marked(tensor):
    assert (tensor.shape, tensor.dtype) == ((SIZE,), np.uint8)
    np.testing.assert_array_equal(tensor[PLACES], MARKS)
    assert np.count_nonzero(tensor) == len(PLACES)


@pytest.fixture
def folder():
    """Unlike tmp_path, it is not kept after the test."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def test_it_survives_put_and_fetch():
    with ps.local_cluster() as cluster, ps.connect(cluster.address, timeout=PATIENCE) as client:
        assert_marked(client.put(marked_tensor()).to_here())


def test_it_survives_a_crash_a_tag_a_restart_and_a_backup(folder, psctl):
    def command(cluster, *arguments):
        finished = run(psctl, "--addr", cluster.address, *arguments, timeout=PATIENCE)
        assert finished.returncode == 0, finished.stderr

    with (
        ps.local_cluster(data_dir=folder / "data", args=FLAGS, timeout=PATIENCE) as cluster,
        ps.connect(cluster.address, timeout=PATIENCE) as client,
    ):
        (owner,) = cluster.owners
        big = client.parameters("big", marked_tensor())
        assert client.checkpoint("whole") > SIZE

        owner.kill()
        owner.start()
        assert_marked(big.pull())

        client.drop("big")
        assert client.restore("whole") == ["big"]
        assert_marked(client.parameters("big").pull())
        client.remove_checkpoint("whole")

        assert owner.stop() == 0
        owner.start()
        assert_marked(client.parameters("big").pull())

        command(cluster, "backup", folder / "backup")
        owner.kill()

    with ps.local_cluster(owners=2) as cluster, ps.connect(cluster.address, timeout=PATIENCE) as client:
        command(cluster, "restore", folder / "backup")
        assert_marked(client.parameters("big").pull())
