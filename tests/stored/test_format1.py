"""Every release reads what the first wrote. make_format1.py tells how the values came about."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import run
from support.tables import stored
from support.waiting import wait_until

import tensorhold as ps

FORMAT1 = Path(__file__).with_name("format1")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FORMAT1, tmp_path / "format1")


def plain(arrays):
    return {key: (array.dtype.name, array.shape, array.tolist()) for key, array in arrays.items()}


def check_sets(client):
    dense = client.parameters("dense")
    assert plain(dense.pull()) == {
        "w": ("float32", (2, 2), [[0, 1], [2, 3]]),
        "b": ("float32", (), 6),
        "ice": ("float64", (), 0.5),
        "n": ("int64", (), 8),
    }
    assert (dense.version, dense.trainable_keys()) == (1, ["w", "b"])
    assert dense.optimizer == ps.SGD(lr=0.5, momentum=0.5)
    stepped = dense.push_pull({"w": np.zeros((2, 2)), "b": 0.0})
    assert (stepped["w"].tolist(), stepped["b"]) == ([[-0.25, 0.75], [1.75, 2.75]], 5.5)

    # The mean is 0.5 / 0.75 and the largest mean square 1 / 0.4375, if this is the second step.
    assert client.parameters("adam").push_pull(0.0) == pytest.approx(-1.4409586)
    bounded = client.parameters("bounded")
    assert (bounded.pull(), bounded.consistency) == (1, ps.Bounded(2))
    sync = client.parameters("sync")
    assert (sync.pull(), sync.consistency) == (0, ps.Sync(2, grace=30))

    with client.latest("policy") as policy:
        assert policy.version == 12
        assert plain(policy.pull()) == {
            "h": ("bfloat16", (2,), [1.5, -2]),
            "on": ("bool", (), True),
            "none": ("float64", (0, 3), []),
        }


def check_tables(client):
    users = client.table("users")
    assert stored(users) == {id_: [5, 5] for id_ in (-1, 0, 1, 2, 2**62)}
    users.push([-1, 0, 1, 2, 2**62], np.full((5, 2), 4.0))
    assert users.pull([-1, 0, 1, 2, 2**62, 9])[:, 0].tolist() == pytest.approx([1, 1, 1, 1, 1, 10])

    # Rows that were never stored are part of the state too.
    assert client.table("drawn").pull(9).tolist() == pytest.approx([-0.5676575, -0.40872896])
    seen = client.table("seen")
    assert stored(seen) == {id_: [id_] for id_ in range(8)}
    assert seen.pull([100, 101, 102, 103])[0] == pytest.approx(0.39999858)
    assert seen.remove([100, 101, 102, 103]) == 3


def test_the_data_directories(copy):
    with ps.local_cluster(owners=2, data_dir=copy / "data") as cluster, ps.connect(cluster.address) as client:
        assert {each.creator for each in client.objects()} == {"trainer"}
        check_sets(client)
        check_tables(client)
        assert client.parameters("sync").push_pull(5.0) == 4  # with the 3 in the open round

        seen = client.table("seen")
        seen.configure(max_rows=2)
        wait_until(lambda: len(seen) == 2, PATIENCE)
        assert sorted(stored(seen)) == [2, 4]  # each owner's last

        assert client.restore("early") == ["dense"]
        assert client.parameters("dense").pull()["n"] == 7


@pytest.mark.parametrize("owners", [1, 3])
def test_the_backup(psctl, copy, owners):
    with ps.local_cluster(owners) as cluster, ps.connect(cluster.address) as client:
        restored = run(psctl, "--addr", cluster.address, "--timeout", "30s", "restore", copy / "backup")
        assert restored.returncode == 0, restored.stderr
        check_sets(client)
        check_tables(client)


@pytest.mark.parametrize("folder", ["data/ps-0", "data/ps-1", "backup"])
def test_the_checksums(psctl, folder):
    verified = run(psctl, "checkpoint", "verify", FORMAT1 / folder, "-o", "json")
    assert [row["state"] for row in json.loads(verified.stdout)] == ["ok", "ok"]
