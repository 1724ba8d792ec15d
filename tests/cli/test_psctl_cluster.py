"""status, ls, debug-info, functions and trace, with all owners up and without."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.programs import FREE_PORTS, Daemon, reserved_address

import tensorhold as ps

MIB = 1 << 20
SHORT_WAIT = ("--timeout", "2s")


def test_status_shows_each_member(ctl, cluster, alice):
    with alice.put(np.zeros(3 * MIB, np.uint8), on="ps-1"):
        alice.flush()
        rows = ctl.json("status")
        table = ctl.table("status")
    assert [(r["name"], r["address"], r["pid"]) for r in rows] == [
        (o.name, o.address, o.pid) for o in cluster.owners
    ]
    assert [(r["state"], r["version"], r["references"]) for r in rows] == [
        ("up", ps.__version__, n) for n in (0, 1)
    ]
    assert rows[1]["memory_bytes"] > rows[1]["reference_bytes"] >= 3 * MIB
    assert rows[1]["leases"] == 1
    assert [(r["NAME"], r["STATE"], r["REF-SIZE"]) for r in table] == [
        ("ps-0", "up", "0 B"),
        ("ps-1", "up", "3.0 MiB"),
    ]


def test_ls_sums_an_object_over_its_owners(ctl, alice):
    weights = np.zeros(4 * MIB, np.float32)
    alice.parameters("model", weights, optimizer=ps.Sum()).push(weights)
    alice.bind("answer", alice.put(42))
    rows = {row["name"]: row for row in ctl.json("ls")}
    assert {name: row["kind"] for name, row in rows.items()} == {"model": "parameters", "answer": "reference"}
    assert rows["model"]["bytes"] == weights.nbytes
    assert rows["model"]["owners"] == ["ps-0", "ps-1"]
    assert (rows["model"]["creator"], rows["model"]["version"], rows["answer"]["optimizer"]) == (
        "alice",
        1,
        None,
    )
    (model,) = [row for row in ctl.table("ls") if row["NAME"] == "model"]
    assert (model["SIZE"], model["STATE"], model["OWNERS"]) == ("16.0 MiB", "ready", "ps-0,ps-1")


def test_debug_info_has_a_column_for_each_owner(ctl, alice):
    with alice.put(1, on="ps-1"):
        alice.flush()
        keys = set(alice.debug_info("ps-1"))
        rows = ctl.json("debug-info")
        table = ctl.table("debug-info")
    assert [(row["owner"], row["num_owner_rrefs"]) for row in rows] == [("ps-0", 0), ("ps-1", 1)]
    assert set(rows[1]) == keys | {"owner"}
    assert rows[1]["num_leases"] == 1
    assert {row["KEY"] for row in table} == keys
    assert {"KEY": "num_forks", "ps-0": "0", "ps-1": "1"} in table


def test_functions_lists_each_signature_once(ctl):
    (add,) = [row for row in ctl.json("functions") if row["name"] == "add"]
    assert add["signature"].startswith("add(")
    assert add["owners"] == ["ps-0", "ps-1"]
    assert {"FUNCTION": add["signature"], "OWNERS": "ps-0,ps-1"} in ctl.table("functions")


def test_trace_holds_the_spans_of_all_owners(ctl, alice, tmp_path):
    done = threading.Event()

    def keep_calling():
        while not done.wait(0.005):
            for owner in ("ps-0", "ps-1"):
                alice.call(owner, "identity", 1)

    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(keep_calling)
        try:
            (summary,) = ctl.json("trace", "--seconds", "1", tmp_path / "trace.json")
        finally:
            done.set()
        calls.result()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {e["args"]["name"] for e in events if e["name"] == "process_name"} >= {"ps-0", "ps-1"}
    assert summary["spans"] == sum(event["ph"] == "X" for event in events) > 0


def test_trace_replaces_only_a_trace(ctl, tmp_path):
    for _ in range(2):
        ctl("trace", "--seconds=0.01", tmp_path / "trace.json")
    (notes := tmp_path / "notes.json").write_text("{}")
    assert "not a trace" in ctl("trace", "--seconds=0.01", notes, status=1).stderr
    assert notes.read_text() == "{}"


def test_trace_refuses_a_bad_path_before_it_records(ctl, tmp_path):
    path = tmp_path / "missing" / "trace.json"
    assert f"cannot write '{path}'" in ctl("trace", "--seconds", "1h", path, status=1).stderr


def test_status_names_an_owner_that_is_down(ctl, cluster):
    cluster.owners[0].kill()
    down, up = ctl.json("status", *SHORT_WAIT, status=3)
    assert (down["name"], down["state"], down["memory_bytes"]) == ("ps-0", "down", None)
    assert cluster.owners[0].address in down["error"]
    assert (up["state"], up["error"]) == ("up", None)
    assert [(r["STATE"], r["MEMORY"] == "-") for r in ctl.table("status", *SHORT_WAIT, status=3)] == [
        ("down", True),
        ("up", False),
    ]


def test_every_command_shows_the_rest_when_an_owner_is_down(ctl, cluster, alice, tmp_path):
    alice.parameters("model", np.zeros(4 * MIB, np.float32))
    held = alice.put(1, on="ps-0")
    held.to_here()
    cluster.owners[1].kill()
    expected = {
        ("ls",): "model",
        ("leases",): "alice",
        ("refs",): "alice",
        ("leaks",): "",
        ("debug-info",): "ps-0",
        ("functions",): "identity",
        ("trace", "--seconds=0.1", tmp_path / "trace.json"): "trace.json",
    }
    with ThreadPoolExecutor(len(expected)) as pool:
        results = pool.map(lambda words: ctl(*words, "--timeout=4s", status=3), expected)
        for shown, result in zip(expected.values(), results, strict=True):
            assert shown in result.stdout
            assert not result.stdout.startswith("No ")
            assert result.stderr.count("no answer from") == result.stderr.count("no answer from ps-1") == 1


@pytest.mark.parametrize("asked", ["a", "b"])
def test_status_names_a_member_with_another_list(ctl_for, psd, asked):
    with (
        reserved_address() as a,
        reserved_address() as b,
        Daemon(psd, *FREE_PORTS, "--name=a", "--listen", a, f"--members=a={a},b={b}"),
        Daemon(psd, *FREE_PORTS, "--name=b", "--listen", b, f"--members=other={a},b={b}"),
    ):
        rows = ctl_for({"a": a, "b": b}[asked]).json("status", status=3)
    states = {row["name"]: row["state"] for row in rows}
    assert states.pop(asked) == "up"
    assert list(states.values()) == ["disagrees"]


def test_bench_measures_every_owner_and_leaves_nothing_behind(ctl, cluster):
    rows = ctl.json("bench", "--seconds", "0.05", "--size", "2MiB")
    assert [row["workload"] for row in rows][:3] == ["call ps-0", "call ps-1", "pull 16 floats"]
    assert all(row["per_second"] > 0 for row in rows)
    (push,) = (row for row in rows if row["workload"] == "push 2.0 MiB with SGD")
    assert push["bytes_per_second"] == pytest.approx(push["per_second"] * (2 << 20), rel=0.1)
    assert ctl.json("ls") == []
