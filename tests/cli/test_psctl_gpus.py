"""What psctl shows of GPUs, with the double in their place."""

import numpy as np
import pytest
from support.programs import FREE_PORTS, Daemon, reserved_address

import tensorhold as ps

MIB = 1 << 20


@pytest.fixture
def with_gpus(build_dir):
    return [f"--plugin={build_dir}/lib/libtensorhold_double.so", "--devices=cuda:0,cuda:1"]


def test_status_has_no_table_of_gpus_without_any(ctl):
    assert [row["devices"] for row in ctl.json("status")] == [[], []]
    assert len(ctl.tables("status")) == 1


def test_status_shows_each_gpu_of_each_owner(ctl_for, with_gpus):
    with (
        ps.local_cluster(owners=2, args=[*with_gpus, "--max-device-memory=64MiB"]) as cluster,
        ps.connect(cluster.address) as client,
        client.put(np.ones((3, MIB // 16, 4), np.float32), on="ps-1", device="cuda:1") as kept,
    ):
        for _ in range(3):
            client.call("ps-1", "add", kept, np.ones(4, np.float32))
        ctl = ctl_for(cluster.address)
        idle, busy = (row["devices"] for row in ctl.json("status"))
        members, gpus = ctl.tables("status")

    assert [(gpu["device"], gpu["memory_bytes"]) for gpu in idle] == [("cuda:0", 0), ("cuda:1", 0)]
    used = busy[1]
    assert used["reserved_bytes"] >= used["memory_bytes"] >= 3 * MIB
    assert (used["limit_bytes"], used["cache_hits"], used["cache_misses"]) == (64 * MIB, 2, 1)
    assert used["stream_waits"] > 0

    assert [row["NAME"] for row in members] == ["ps-0", "ps-1"]
    assert [(row["NAME"], row["DEVICE"], row["CACHE-HITS"], row["CACHE-MISSES"]) for row in gpus] == [
        ("ps-0", "cuda:0", "0", "0"),
        ("ps-0", "cuda:1", "0", "0"),
        ("ps-1", "cuda:0", "0", "0"),
        ("ps-1", "cuda:1", "2", "1"),
    ]
    assert (gpus[0]["MEMORY"], gpus[0]["STREAM-WAITS"], gpus[0]["LIMIT"]) == ("0 B", "0", "64.0 MiB")
    assert (gpus[3]["CARD"], gpus[3]["MEMORY"][-3:]) == (used["name"], "MiB")


def test_status_shows_gpus_beside_owners_that_have_none_or_are_down(ctl_for, psd, with_gpus):
    with reserved_address() as a, reserved_address() as b, reserved_address() as c:
        command = (psd, *FREE_PORTS, f"--members=a={a},b={b},c={c}")
        with (
            Daemon(*command, "--name=a", "--listen", a),
            Daemon(*command, "--name=b", "--listen", b, *with_gpus),
        ):
            members, gpus = ctl_for(a).tables("status", "--timeout=2s", status=3)
    assert [row["STATE"] for row in members] == ["up", "up", "down"]
    assert [(row["NAME"], row["LIMIT"]) for row in gpus] == [("b", "-"), ("b", "-")]


def test_describe_shows_where_a_set_is_kept(ctl_for, with_gpus):
    with ps.local_cluster(args=with_gpus) as cluster, ps.connect(cluster.address) as client:
        ctl = ctl_for(cluster.address)
        for device in ("cpu", "cuda:1"):
            client.parameters(f"on {device}", np.zeros(4, np.float32), device=device)
            assert ctl.json("describe", f"on {device}")[0]["device"] == device
            assert ["DEVICE", device] in map(str.split, ctl("describe", f"on {device}").stdout.splitlines())


def test_an_import_into_a_set_on_a_full_gpu_is_whole(ctl_for, with_gpus, saved):
    ones = np.ones(2 * MIB, np.float32)  # half for each owner
    with (
        ps.local_cluster(owners=2, args=[*with_gpus, "--max-device-memory=9MiB"]) as cluster,
        ps.connect(cluster.address) as client,
    ):
        weights = client.parameters("w", np.zeros_like(ones), device="cuda:0")
        with client.put(np.zeros(3 * MIB, np.uint8), on="ps-1", device="cuda:0"):
            client.flush()
            ctl_for(cluster.address)("import", "w", saved(ones), "--yes")
        assert np.array_equal(weights.pull(), ones)
