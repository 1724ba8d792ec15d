"""The command line, and how output looks."""

import json
import re
import unicodedata

import numpy as np
import pytest
from support.programs import reserved_address, run

import tensorhold as ps

COMMANDS = [
    "up",
    "status",
    "top",
    "partitions",
    "ls",
    "describe",
    "alter",
    "rm",
    "import",
    "export",
    "mirror",
    "checkpoint",
    "backup",
    "restore",
    "drain",
    "copies",
    "recover",
    "keygen",
    "leases",
    "refs",
    "leaks",
    "debug-info",
    "functions",
    "bench",
    "trace",
    "completion",
]


def test_help_lists_every_command(psctl):
    listed = run(psctl, "--help").stdout.partition("Commands:")[2].partition("Examples:")[0]
    assert re.findall(r"^  (\S+)", listed, re.MULTILINE) == COMMANDS
    assert run(psctl, "--version").stdout == f"psctl {ps.__version__}\n"


@pytest.mark.parametrize("command", [*COMMANDS, "leases revoke"])
def test_each_command_has_help_with_an_example(psctl, command):
    result = run(psctl, *command.split(), "--help")
    assert result.returncode == 0
    assert f"Example:\n  psctl {command}" in result.stdout


@pytest.mark.parametrize(
    ("words", "flags"), [("help", "--help"), ("help ls", "ls --help"), ("version", "--version")]
)
def test_help_and_version_are_also_commands(psctl, words, flags):
    assert run(psctl, *words.split()).stdout == run(psctl, *flags.split()).stdout != ""


def test_help_marks_what_can_be_repeated(psctl):
    assert "Usage: psctl rm [OPTIONS] NAME...\n" in run(psctl, "rm", "--help").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give a command"),
        ("staus", "unknown command 'staus'; did you mean 'status'?"),
        ("frobnicate", "unknown command 'frobnicate'; see psctl --help"),
        ("leases revok alice", "did you mean 'revoke'?"),
        ("status --timout 3", "unknown flag '--timout'; did you mean '--timeout'?"),
        ("up --owner=2", "did you mean '--owners'?"),
        ("status extra", "unexpected argument 'extra'; see psctl status --help"),
        ("status ls", "unexpected argument 'ls'"),
        ("status -o jsno", "--output: 'jsno' is not one of 'table', 'json'; did you mean 'json'?"),
        ("refs --by lines", "did you mean 'line'?"),
        ("status --timeout soon", "--timeout: 'soon' is not a duration"),
        ("status --addr no-port", "no-port"),
        ("status --addr http://127.0.0.1:9420/metrics", "it is a URL; write it like 127.0.0.1:7420"),
        ("ls --where size", "'size' is not like kind=table or 'size>1GiB'; in a shell, < and > need quotes"),
        ("ls --limit 0", "--limit: '0' is not a whole number from 1"),
        ("top --sort memry", "did you mean 'memory'?"),
        ("rm users --where kind=table", "unknown flag '--where'"),
        ("completion fish", "'fish' is not one of 'bash', 'zsh'"),
        ("trace --seconds 0 out.json", "--seconds: must be more than 0"),
        ("trace", "FILE is required"),
        ("leases revoke", "HOLDER is required"),
        ("describe", "NAME is required"),
        ("describe a b", "unexpected argument 'b'"),
        ("rm --yes", "NAME is required"),
        ("alter users", "SETTINGS is required"),
        ("alter users lr 0.1", "'lr' is not KEY=VALUE"),
        ("alter users lr=1 lr=2", "'lr' is given twice"),
        ("up --owners 0", "--owners: '0' is not a whole number from 1"),
    ],
)
def test_wrong_usage_is_explained(psctl, words, message):
    with reserved_address() as nobody:
        result = run(psctl, *words.split(), variables={"TENSORHOLD_ADDR": nobody})
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_no_daemon_at_the_address_is_a_failure(psctl):
    with reserved_address() as nobody:
        result = run(psctl, "status", "--addr", nobody, "--timeout=200ms")
    assert (result.returncode, result.stdout) == (1, "")
    assert nobody in result.stderr
    assert "not its metrics port" in result.stderr


def test_global_flags_go_anywhere_and_win_over_the_variable(psctl, cluster):
    address = cluster.owners[1].address
    with reserved_address() as nobody:
        for words, variable in [
            (["--addr", address, "-o", "json", "status"], nobody),
            (["status", "--addr", address, "--output=json"], nobody),
            (["-ojson", "status"], address),
        ]:
            result = run(psctl, *words, variables={"TENSORHOLD_ADDR": variable})
            assert [row["name"] for row in json.loads(result.stdout)] == ["ps-0", "ps-1"]


@pytest.mark.parametrize("command", ["ls", "leases", "refs", "leaks"])
def test_an_empty_listing_is_a_sentence_or_an_empty_array(ctl, command):
    assert ctl(command).stdout.startswith("No ")
    assert ctl.json(command) == []


def test_output_that_cannot_be_written_is_a_failure(ctl):
    with open("/dev/full", "w") as full:
        assert "No space left" in ctl("status", status=1, stdout=full).stderr


HOSTILE = '\x1b[2J\n"\\{}%s\u202e\x9b'
ESCAPED = r'\x1b[2J\n"\{}%s\u202e\u009b'


@pytest.mark.parametrize(
    ("words", "field"),
    [(["ls"], "name"), (["ls"], "creator"), (["leases"], "holder"), (["refs", "--by=holder"], "holder")],
)
def test_hostile_names_stay_text(ctl, cluster, words, field):
    with ps.connect(cluster.address, name=HOSTILE) as client, client.put(1):
        client.parameters(HOSTILE, np.zeros(3, np.float32))
        client.flush()
        rows = ctl.json(*words)
        lines = ctl(*words).stdout.removesuffix("\n").split("\n")
    assert {row[field] for row in rows} == {HOSTILE}
    assert len(lines) == len(rows) + 1
    assert all(line.isprintable() and ESCAPED in line for line in lines[1:])


def test_columns_line_up_on_a_terminal(ctl, client):
    for name in ["w", "größe", "嵌入表", "a-much-longer-name"]:
        client.parameters(name, np.zeros(3, np.float32))
    heading, *rows = ctl("ls").stdout.splitlines()
    starts = [
        sum(1 + (unicodedata.east_asian_width(c) == "W") for c in row.partition("parameters")[0])
        for row in rows
    ]
    assert starts == [heading.index("KIND")] * 4
