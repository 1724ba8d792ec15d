"""leases, refs and leaks."""

import inspect
import os
import pty
import socket

import numpy as np
import pytest
from support.waiting import wait_until

import tensorhold as ps

MIB = 1 << 20


def this_line():
    return f"{os.path.basename(__file__)}:{inspect.currentframe().f_back.f_lineno}"


def block(client, mebibytes, on):
    ref = client.put(np.zeros(mebibytes * MIB, np.uint8), on=on)
    client.flush()
    return ref


def test_leases_shows_holders_but_not_psctl_itself(ctl, alice):
    with block(alice, 2, on="ps-1"):
        rows = ctl.json("leases")
        (line,) = [row for row in ctl.table("leases") if row["OWNER"] == "ps-1"]
    assert {row["holder"] for row in rows} == {"alice"}
    (lease,) = [row for row in rows if row["owner"] == "ps-1"]
    assert (lease["host"], lease["pid"], lease["forks"]) == (socket.gethostname(), os.getpid(), 1)
    assert lease["bytes"] == pytest.approx(2 * MIB, rel=0.01)
    assert 0 < lease["time_left_seconds"] <= lease["ttl_seconds"] == 10
    assert (line["HOLDER"], line["SIZE"], line["LEASE"]) == ("alice", "2.0 MiB", lease["lease"])


def test_leases_shows_which_link_each_uses(ctl, cluster):
    with (
        ps.connect(cluster.address, name="near") as near,
        ps.connect(cluster.address, name="far", shared_memory=False) as far,
    ):

        def links():
            near.debug_info("ps-0"), far.debug_info("ps-0")
            return {row["HOLDER"]: row["LINK"] for row in ctl.table("leases")}

        wait_until(lambda: links() == {"near": "shm", "far": "tcp"})


def test_revoke_frees_one_holders_references_on_every_owner(ctl, alice, bob):
    lost = [block(alice, 1, on=owner) for owner in ("ps-0", "ps-1")]
    kept = bob.put("kept")
    rows = ctl.json("leases", "revoke", "alice", "--yes")
    assert [(row["owner"], row["result"]) for row in rows] == [("ps-0", "revoked"), ("ps-1", "revoked")]
    for ref in lost:
        with pytest.raises(ps.Expired):
            ref.to_here()
    assert kept.to_here() == "kept"

    wait_until(lambda: len(ctl.json("leaks")) == 2)
    assert {(r["STATE"], r["HOLDER"], r["REASON"], r["SIZE"]) for r in ctl.table("leaks")} == {
        ("reclaimed", "alice", "revoked", "1.0 MiB")
    }


def test_revoke_by_id_ends_only_that_lease(ctl, alice):
    kept, lost = (block(alice, 1, on=owner) for owner in ("ps-0", "ps-1"))
    (lease,) = [row["lease"] for row in ctl.json("leases") if row["owner"] == "ps-1"]
    ctl("leases", "revoke", "-y", lease)
    with pytest.raises(ps.Expired):
        lost.to_here()
    assert kept.to_here().size == MIB


def test_revoke_without_a_terminal_needs_yes_and_a_known_holder(ctl, alice):
    ref = block(alice, 1, on="ps-0")
    assert "--yes" in ctl("leases", "revoke", "alice", status=2, input="y\n", stdin=None).stderr
    assert "did you mean 'alice'?" in ctl("leases", "revoke", "alcie", "--yes", status=1).stderr
    assert "no lease" in ctl("leases", "revoke", "psctl", "--yes", status=1).stderr
    assert ref.to_here().size == MIB


@pytest.mark.parametrize(("reply", "status"), [(b"y\n", 0), (b"n\n", 1), (b"\n", 1), (b"\x04", 1)])
def test_revoke_asks_on_a_terminal(ctl, alice, reply, status):
    ref = block(alice, 1, on="ps-0")
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(reply)
        question = ctl("leases", "revoke", "alice", status=status, stdin=stdin).stderr
    assert "1.0 MiB" in question
    assert "[y/N]" in question
    if status == 0:
        with pytest.raises(ps.Expired):
            ref.to_here()
    else:
        assert ref.to_here().size == MIB


def test_refs_shows_each_object_once_with_its_holders_and_line(ctl, alice, bob):
    small, small_line = alice.put("text", on="ps-0"), this_line()
    large, large_line = alice.put(np.zeros(MIB, np.float32), on="ps-1"), this_line()
    adopted, adopted_line = bob.adopt(large.share()), this_line()
    with adopted:
        alice.flush()
        first, second = ctl.json("refs")
        table = ctl.table("refs")
    assert (first["id"], first["type"], first["holders"], first["forks"]) == (
        large.id,
        "Tensor",
        ["alice", "bob"],
        2,
    )
    assert (second["id"], second["type"], second["owner"]) == (small.id, "str", "ps-0")
    assert {os.path.basename(site) for site in first["sites"]} == {large_line, adopted_line}
    assert [os.path.basename(site) for site in second["sites"]] == [small_line]
    assert (table[0]["SIZE"], table[0]["HOLDERS"], table[0]["LINES"]) == (
        "4.0 MiB",
        "alice,bob",
        ",".join(first["sites"]),
    )


def test_refs_by_holder_counts_an_object_once_for_each(ctl, alice, bob):
    refs = [block(alice, 1, on="ps-0"), block(alice, 2, on="ps-1")]
    ticket = refs[1].share(uses=2)
    with bob.adopt(ticket), bob.adopt(ticket):
        table = ctl.table("refs", "--by", "holder")
    assert [(r["HOLDER"], r["REFS"], r["FORKS"], r["SIZE"]) for r in table] == [
        ("alice", "2", "2", "3.0 MiB"),
        ("bob", "1", "2", "2.0 MiB"),
    ]


def test_refs_by_line_reads_every_page(ctl, alice):
    many, many_line = [alice.put(i) for i in range(25_000)], this_line()
    one, one_line = alice.put(0), this_line()
    alice.flush()
    counts = {os.path.basename(row["site"]): row["references"] for row in ctl.json("refs", "--by", "line")}
    assert counts == {many_line: len(many), one_line: 1}
    assert {row["id"] for row in ctl.json("refs")} == {ref.id for ref in [*many, one]}


def test_leaks_finds_trouble_only_while_there_are_suspects(ctl_for):
    with (
        ps.local_cluster(args=["--leak-after=50ms"]) as cluster,
        ps.connect(cluster.address, name="alice") as alice,
    ):
        ctl = ctl_for(cluster.address)
        with alice.put("named, so never a suspect") as named:
            alice.bind("kept", named)
        forgotten, line = [alice.put(i) for i in range(3)], this_line()
        alice.flush()
        wait_until(lambda: sum(row["suspect"] for row in ctl.json("refs")) == 3)

        (row,) = ctl.json("leaks", status=3)
        assert (row["state"], row["holder"], row["forks"]) == ("suspect", "alice", 3)
        assert row["site"].endswith(line)
        assert row["idle_seconds"] >= 0.05
        assert "3 forks have been idle" in ctl("leaks", status=3).stderr

        forgotten.clear()
        alice.flush()
        assert ctl.json("leaks") == []


def test_refs_can_count_one_holder_line_or_owner(ctl, cluster, alice, bob):
    hers, line = [alice.put(np.zeros(100, np.uint8), on=f"ps-{i % 2}") for i in range(5)], this_line()
    his = [bob.put(1, on="ps-0"), bob.adopt(hers[0].share())]
    alice.flush()
    bob.flush()

    def count(*flags):
        return {row["holder"]: row["references"] for row in ctl.json("refs", "--by=holder", *flags)}

    assert count() == count("--line", os.path.basename(__file__)) == {"alice": 5, "bob": len(his)}
    assert count("--holder", "b*") == {"bob": 2}
    assert count("--line", line) == {"alice": 5}
    assert count("--line", line[:-1]) == {}
    assert count("--owner", "ps-1") == {"alice": 2}
    assert "did you mean 'ps-1'?" in ctl("refs", "--owner", "ps1", status=1).stderr
    (largest,) = ctl.json("refs", "--by=line", "--limit=1")
    assert (largest["holders"], largest["forks"], largest["bytes"]) == (["alice"], 5, 500)
    assert [row["id"] for row in ctl.json("refs", "--where", "forks>1")] == [hers[0].id]
