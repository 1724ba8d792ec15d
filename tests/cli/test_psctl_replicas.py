"""psctl on a replicated cluster: its own commands, and the others while owners come and go."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.numpy
from support.counts import PATIENCE
from support.partitions import await_dropped, await_ok, await_partitions
from support.programs import environment, run

import tensorhold as ps

OWNERS = ["ps-0", "ps-1", "ps-2"]
PARTITIONS = list(range(6))
IDS = np.arange(600)


def replicated(folder, owners=3, copies=2):
    return ps.local_cluster(owners, copies=copies, data_dir=folder, args=[f"--partitions={len(PARTITIONS)}"])


def fill(client):
    table = client.table("users", 4, init=ps.Zeros(), optimizer=ps.Sum())
    table.assign(IDS, np.ones((len(IDS), 4), np.float32))
    return table


@pytest.fixture
def trio(tmp_path):
    with replicated(tmp_path / "data") as started:
        yield started


@pytest.fixture
def trainer(trio):
    with ps.connect(trio.address, name="trainer") as connected:
        yield connected


@pytest.fixture
def on_trio(ctl_for, trio):
    return ctl_for(trio.address)


def test_partitions_status_and_top_show_the_copies_and_the_loss_of_an_owner(on_trio, trio, trainer):
    fill(trainer)
    rows = on_trio.json("partitions")
    assert [row["partition"] for row in rows] == PARTITIONS
    assert all(row["state"] == "ok" and row["bytes"] > 0 for row in rows)
    assert [(row["head"], row["copies"]) for row in rows] == [
        (p.head, p.copies) for p in trainer.partitions()
    ]
    for words in (["status"], ["top", "--interval=10ms"]):
        assert [(row["HEADS"], row["COPIES"]) for row in on_trio.table(*words)] == 3 * [("2", "4")]

    trio.owners[2].kill()
    await_dropped(trainer, "ps-2")
    assert len(on_trio.json("partitions", "--where=state=degraded", status=3)) == 4
    for words in (["status"], ["top", "--interval=10ms"]):
        assert [row["state"] for row in on_trio.json(*words, status=3)] == ["up", "up", "down"]
    said = on_trio("status", status=3).stderr
    assert "psctl drain ps-2" in said
    assert "degraded" in said


@pytest.mark.parametrize("lost", [None, 2])
def test_the_other_commands_work_with_several_partitions_on_an_owner(on_trio, trio, trainer, tmp_path, lost):
    table = fill(trainer)
    running = OWNERS[:lost]
    if lost:
        trio.owners[lost].kill()
        await_dropped(trainer, OWNERS[lost])

    (listed,) = on_trio.json("ls")
    assert (listed["state"], listed["rows"], listed["owners"]) == ("ready", len(IDS), running)
    (described,) = on_trio.json("describe", "users")
    assert [part["partition"] for part in described["parts"]] == PARTITIONS
    assert [row["owner"] for row in on_trio.json("leases", "--where=holder=trainer")] == running
    assert [row["owner"] for row in on_trio.json("debug-info")] == running
    for words in (["refs"], ["leaks"], ["functions"], ["trace", "--seconds=0.05", tmp_path / "trace.json"]):
        on_trio(*words)
    assert len(on_trio.json("bench", "--seconds=0.01", "--size=1MiB")) == len(running) + 6

    on_trio("checkpoint", "create", "ones")
    (tagged,) = on_trio.json("checkpoint", "list", "--where=tag=ones")
    assert (tagged["state"], tagged["partitions"], tagged["owners"]) == ("ok", PARTITIONS, running)
    evicted = sum(max(part["rows"] - 50, 0) for part in described["parts"])
    assert f"evicts {evicted} of" in on_trio("alter", "users", "max_rows=300", status=2).stderr
    table.push(IDS, np.ones((len(IDS), 4), np.float32))
    on_trio("checkpoint", "restore", "ones", "--yes")
    on_trio("checkpoint", "rm", "ones", "--yes")

    on_trio("backup", tmp_path / "backup")
    on_trio("rm", "users", "--yes")
    on_trio("restore", tmp_path / "backup")
    on_trio("export", "users", tmp_path / "users.safetensors")
    assert safetensors.numpy.load_file(tmp_path / "users.safetensors")["rows"].sum() == 4 * len(IDS)
    assert on_trio.json("import", "items", tmp_path / "users.safetensors")[0]["rows"] == len(IDS)


def test_drain_empties_an_owner_but_never_below_the_number_of_copies(ctl_for, on_trio, trio, trainer):
    table = fill(trainer)
    assert "did you mean 'ps-0'" in on_trio("drain", "ps0", status=1).stderr
    (row,) = ctl_for(trio.owners[0].address).json("drain", "ps-0")
    assert (row["name"], row["result"], row["copies"]) == ("ps-0", "drained", 4)
    assert [row["name"] for row in on_trio.json("status")] == ["ps-1", "ps-2"]

    before = on_trio.json("partitions")
    assert "ps-1" in on_trio("drain", "ps-1", status=1).stderr
    assert "3" in on_trio("copies", "3", status=1).stderr
    on_trio("recover", "0", status=1)
    assert on_trio.json("partitions") == before

    assert on_trio.json("copies", "1") == [{"setting": "copies", "old": 2, "new": 1}]
    on_trio("drain", "ps-1")
    on_trio("drain", "ps-2", "--force", status=1)
    assert table.pull(IDS).sum() == 4 * len(IDS)


def test_drain_says_that_it_waits_for_references_and_force_gives_them_up(on_trio, trainer):
    with trainer.put(1, on="ps-2"):
        trainer.flush()
        command = (*on_trio.command, "drain", "ps-2")
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment()) as waiting:
            try:
                assert "--force" in waiting.stderr.readline()
                assert (
                    json.loads(run(*on_trio.command, "status", "-o", "json").stdout)[2]["state"] == "draining"
                )
                on_trio("drain", "ps-2", "--force")
                assert waiting.wait(PATIENCE) == 0
            finally:
                waiting.kill()


def test_a_last_copy_that_is_lost_takes_recover(ctl_for, psctl, tmp_path):
    with replicated(tmp_path, owners=2, copies=1) as cluster, ps.connect(cluster.address) as client:
        ctl = ctl_for(cluster.address)
        fill(client)
        lost = [str(each.partition) for each in client.partitions() if each.head == "ps-1"]
        cluster.owners[1].kill()
        await_partitions(
            client, lambda seen: sum(each.state == "down" for each in seen) == 3, "three are down"
        )

        assert f"partitions {', '.join(lost)} are down" in ctl("partitions", status=3).stderr
        assert ctl.json("ls", status=3)[0]["state"] == "unreachable"
        assert "every partition" in ctl("checkpoint", "create", status=1).stderr
        assert "ps-1" in ctl("drain", "ps-1", status=1).stderr
        assert "0 to 5" in ctl("recover", "6", status=1).stderr
        typed = f"psctl --addr {cluster.address} "
        assert run(psctl, "__complete", "zsh", typed + "recover ").stdout.split() == lost
        assert run(psctl, "__complete", "zsh", typed + "drain ").stdout.split() == ["ps-0", "ps-1"]

        for partition in lost:
            assert ctl.json("recover", partition)[0]["head"] == "ps-0"
        ctl("drain", "ps-1")
        await_ok(client, ["ps-0"], copies=1)
        ctl("status")


def test_verify_reads_every_copy_in_an_owners_directory(ctl_for, tmp_path):
    with replicated(tmp_path, owners=2, copies=1) as cluster, ps.connect(cluster.address) as client:
        ctl = ctl_for(cluster.address)
        fill(client)
        client.checkpoint("kept")
        assert sum(row["tag"] == "kept" for row in ctl.json("checkpoint", "verify", tmp_path / "ps-0")) == 3
    assert sum(row["tag"] == "kept" for row in ctl.json("checkpoint", "verify", tmp_path)) == len(PARTITIONS)

    copy = next((tmp_path / "ps-1" / "partitions").iterdir())
    shutil.rmtree(copy / "checkpoints")
    (tmp_path / "ps-0" / "map.json").write_text("{")
    damaged = [row["path"] for row in ctl.json("checkpoint", "verify", tmp_path, status=3) if row["damage"]]
    assert damaged[0] == str(tmp_path / "ps-0" / "map.json")
    assert [path.startswith(str(copy)) for path in damaged[1:]] == [True]


def test_a_static_cluster_has_a_partition_for_each_owner_and_nothing_to_move(ctl, cluster):
    assert [(row["head"], row["state"]) for row in ctl.json("partitions")] == [("ps-0", "ok"), ("ps-1", "ok")]
    for words in (["drain", "ps-1"], ["copies", "2"], ["recover", "0"]):
        assert "--etcd" in ctl(*words, status=1).stderr
    cluster.owners[0].kill()
    assert [row["state"] for row in ctl.json("partitions", "--timeout=1s", status=3)] == ["down", "ok"]
