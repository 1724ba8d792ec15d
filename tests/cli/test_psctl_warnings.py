"""psctl asks before rows go, and tells of weights that have overflowed."""

import pty

import numpy as np
import pytest

import tensorhold as ps


def filled(client, **limits):
    table = client.table("t", 2, init=ps.Zeros(), optimizer=ps.SGD(lr=1), **limits)
    table.pull(np.arange(1000))
    return table


@pytest.mark.parametrize(
    ("limits", "change"),
    [
        ({}, "max_rows=100"),
        ({}, "max_rows=1000"),  # one owner has more than half
        ({}, "ttl=1m"),
        ({"ttl": 86_400}, "ttl=2h"),
        ({"max_rows": 5000}, "ttl=2h"),  # its rows have ages already
    ],
)
def test_alter_needs_consent_before_rows_go(ctl, alice, limits, change):
    table = filled(alice, **limits)
    before = ctl.json("describe", "t")[0]["settings"]
    assert "confirm with --yes" in ctl("alter", "t", "lr=2", change, status=2).stderr
    assert (ctl.json("describe", "t")[0]["settings"], len(table)) == (before, 1000)
    ctl("alter", "t", "lr=2", change, "--yes")
    assert ctl.json("describe", "t")[0]["settings"]["lr"] == 2


@pytest.mark.parametrize(
    ("limits", "change"),
    [({}, "max_rows=2000"), ({}, "ttl=2h"), ({"ttl": 600}, "ttl=20m"), ({"ttl": 600}, "lr=2")],
)
def test_alter_does_not_ask_if_none_will(ctl, alice, limits, change):
    table = filled(alice, **limits)
    ctl("alter", "t", change)
    assert len(table) == 1000


@pytest.mark.parametrize(("reply", "status", "left"), [(b"y\n", 0, 100), (b"\n", 1, 1000)])
def test_alter_says_how_many_on_a_terminal(ctl, alice, reply, status, left):
    table = filled(alice)
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(reply)
        assert "900 of its 1000 rows" in ctl("alter", "t", "max_rows=100", status=status, stdin=stdin).stderr
    assert len(table) == left


@pytest.mark.parametrize("kind", ["set", "table"])
def test_weights_that_overflowed_show_until_finite_ones_are_imported(ctl, alice, saved, kind):
    huge = np.full((1, 2), 3e38, np.float32)
    alice.parameters("sound", huge, optimizer=ps.Sum())
    if kind == "set":
        alice.parameters("wild", huge, optimizer=ps.Sum()).push(huge)
    else:
        alice.table("wild", 2, init=ps.Constant(3e38), optimizer=ps.Sum()).push([0], huge)
    assert "'wild'" in ctl("status", status=3).stderr
    assert [name for row in ctl.json("status", status=3) for name in row["overflowed"]] == ["wild"]
    assert "NaN or infinite" in ctl("describe", "wild", status=3).stderr
    assert ctl.json("describe", "sound")[0]["overflowed"] is False

    ctl("import", "wild", saved(huge), "--yes")
    ctl("status")
    ctl("describe", "wild")
