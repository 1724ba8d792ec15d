"""--where, --sort and --limit; colour; and an owner that is down."""

import numpy as np
import pytest
from support.peer import paused
from support.terminal import Terminal

import tensorhold as ps


@pytest.fixture
def objects(alice):
    alice.parameters("small", np.zeros(256, np.float32))
    alice.parameters("large", np.zeros(1 << 20, np.float32))
    alice.parameters("a[1]", np.zeros(1, np.float32), optimizer=ps.Sum())
    for name, rows in (("users", 9), ("items", 10)):
        alice.table(name, dim=2, init=ps.Zeros(), optimizer=ps.SGD()).pull(np.arange(rows))


def names(rows):
    return [row["name"] for row in rows]


def test_rows_are_chosen_by_heading_or_key_with_units_and_patterns(ctl, objects):
    for conditions, expected in [
        (["kind=table"], {"users", "items"}),
        (["KIND != table"], {"small", "large", "a[1]"}),
        (["size>=4MiB", "kind=parameters"], {"large"}),
        (["bytes==1KiB"], {"small"}),
        (["size<1k", "kind=parameters"], {"a[1]"}),
        (["rows<=9"], {"users"}),
        (["rows>9"], {"items"}),
        (["name=*s"], {"users", "items"}),
        (["name=a[1]"], {"a[1]"}),
        (["optimizer=none"], {"small", "large"}),
        (["rows!=none"], {"users", "items"}),
        (["owners=ps-0", "owners=ps-1"], {"large", "users", "items"}),
        (["idle>1h"], set()),
    ]:
        assert set(names(ctl.json("ls", *(f"--where={each}" for each in conditions)))) == expected, conditions
    assert ctl("ls", "--where", "idle>1h").stdout == "None of 5 matches.\n"


def test_numbers_sort_as_numbers_and_missing_values_come_last(ctl, objects):
    everything = ctl.json("ls")
    assert names(ctl.json("ls", "--sort", "size")) == names(sorted(everything, key=lambda row: row["bytes"]))
    assert names(ctl.json("ls", "--sort", "-name")) == sorted(names(everything), reverse=True)
    assert names(ctl.json("ls", "--sort", "rows", "--limit", "2")) == ["users", "items"]
    assert [row["NAME"] for row in ctl.table("ls", "--sort=-rows", "--limit=2")] == ["items", "users"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ls --sort siez", "--sort: there is no field 'siez' (there are name, kind, state, size,"),
        ("ls --where kidn=table", "did you mean 'kind'?"),
        ("ls --where size>big", "--where size: 'big' is not a size"),
        ("ls --where idle>1x", "--where idle: '1x' is not a duration"),
        ("ls --where rows=many", "--where rows: 'many' is not a number"),
        ("leases revoke alice --yes --where owner=ps-0", "do not choose what is revoked"),
    ],
)
def test_a_wrong_field_or_value_is_explained(ctl, words, message):
    assert message in ctl(*words.split(), status=2).stderr


def test_only_a_terminal_gets_colour_and_only_for_verdicts(ctl, cluster, alice):
    alice.parameters("down", np.zeros(1))
    with Terminal(*ctl.command, "ls") as terminal:
        assert terminal.await_end() == 0
        assert terminal.look_of("NAME").bold
        assert (terminal.look_of("ready").fg, terminal.look_of("down").fg) == ("green", "default")
        heading, row = terminal.text().splitlines()
        assert heading.index("STATE") == row.index("ready")
    assert "\x1b" not in ctl("ls").stdout
    for words, variables in [(["-o", "json"], {}), ([], {"NO_COLOR": "1"}), ([], {"TERM": "dumb"})]:
        with Terminal(*ctl.command, "ls", *words, variables=variables) as terminal:
            assert terminal.await_end() == 0
            assert b"ready" in terminal.written
            assert b"\x1b" not in terminal.written


@pytest.mark.parametrize("command", ["status", "top", "ls", "refs", "leases", "debug-info", "functions"])
def test_with_an_owner_stalled_the_rest_is_shown(ctl, cluster, alice, objects, command):
    with alice.put(1, on="ps-0"):
        alice.flush()
        with paused(cluster.owners[1].pid):
            result = ctl(command, "--timeout", "1s", status=3)
    assert "ps-0" in result.stdout
    assert result.stderr.count("no answer from ps-1") == 1
