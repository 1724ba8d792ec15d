"""Every release reads what the first wrote. make_format1.py tells how the values came about."""

import ctypes
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import run
from support.stored import checkpoints_in, manifest_of, restart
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
    check_publication(client)


def check_publication(client):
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


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_what_was_stored_and_what_is_written_since_outlast_restarts(copy, how):
    with ps.local_cluster(owners=2, data_dir=copy / "data") as cluster, ps.connect(cluster.address) as client:
        with client.latest("policy") as held:
            client.table("users").assign(range(20), np.ones((20, 2)))
            restart(cluster, how)
            assert (client.table("users").pull(range(20), create=False) == 1).all()
            check_publication(client)
            assert client.publish("policy", np.arange(100_000)) == 13
            restart(cluster, how)
            assert held.pull()["h"].tolist() == [1.5, -2]
        assert np.array_equal(client.latest("policy").pull(), np.arange(100_000))


def give_tag(checkpoint, tag):
    """The stored tag covers only one set, so this makes the checkpoint of a stop look like a tagged one."""
    manifest = manifest_of(checkpoint) | {"cause": "request", "id": "0123456789abcdef", "tag": tag}
    text = json.dumps(manifest).encode()
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint64
    (checkpoint / "manifest.json").write_bytes(text)
    (checkpoint / "manifest.xxh3").write_text(f"{xxh3(text, len(text)):016x}\n")


@pytest.mark.parametrize("meanwhile", ["published", "dropped"])
def test_a_tag_brings_the_publication_back(copy, meanwhile):
    for owner in (copy / "data").iterdir():
        give_tag(checkpoints_in(owner)[-1], "all")
    with ps.local_cluster(owners=2, data_dir=copy / "data") as cluster, ps.connect(cluster.address) as client:
        assert client.publish("policy", np.arange(100_000)) == 13
        if meanwhile == "dropped":
            client.drop("policy")
        assert "policy" in client.restore("all")
        check_publication(client)
        restart(cluster, "kill")
        check_sets(client)
        check_tables(client)
        if meanwhile == "published":
            assert client.publish("policy", np.arange(3)) == 14


@pytest.mark.parametrize("owners", [1, 3])
def test_the_backup(psctl, copy, owners):
    with ps.local_cluster(owners) as cluster, ps.connect(cluster.address) as client:
        restored = run(psctl, "--addr", cluster.address, "--timeout", "30s", "restore", copy / "backup")
        assert restored.returncode == 0, restored.stderr
        check_sets(client)
        check_tables(client)
        assert client.publish("policy", np.arange(3)) == 13


@pytest.mark.parametrize("folder", ["data/ps-0", "data/ps-1", "backup"])
def test_the_checksums(psctl, folder):
    verified = run(psctl, "checkpoint", "verify", FORMAT1 / folder, "-o", "json")
    assert [row["state"] for row in json.loads(verified.stdout)] == ["ok", "ok"]
