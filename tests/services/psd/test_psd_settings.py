"""Flags, variables and the TOML file."""

import codecs
import json
import re

import pytest
from support.programs import FREE_PORTS, Daemon, reserved_address, run

import tensorhold as ps

CONFIG = """\
# Größe: one owner
name = "from-file"
listen = "127.0.0.1:0"
metrics_listen = "off"
threads = 3
"""


def name_and_threads(daemon):
    with ps.connect(daemon.address) as client:
        (member,) = client.members()
        return member.name, client.debug_info(member.name)["agent.thread_pool_size"]


def refusal(psd, *flags, variables=None):
    result = run(psd, *FREE_PORTS, *flags, variables=variables)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    return result.stderr


@pytest.fixture
def config(tmp_path):
    return tmp_path / "psd.toml"


def test_help_lists_every_setting_and_version_is_the_package_version(psd):
    flags = set(re.findall(r"^  (--[a-z-]+)", run(psd, "--help").stdout, re.MULTILINE))
    assert flags >= {"--config", "--name", "--listen", "--members", "--metrics-listen", "--leak-after"}
    assert flags >= {"--threads", "--plugin", "--insecure", "--log-level", "--log-format", "--lease-ttl"}
    assert run(psd, "--version").stdout == f"psd {ps.__version__}\n"


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ((), {}, ("from-file", 3)),
        ((), {"TENSORHOLD_NAME": ""}, ("from-file", 3)),
        ((), {"TENSORHOLD_NAME": "from-variable"}, ("from-variable", 3)),
        (("--name", "from-flag"), {"TENSORHOLD_NAME": "other", "TENSORHOLD_THREADS": "5"}, ("from-flag", 5)),
        (("--threads=7", "--name", "first", "--name=last", "--threads", "1"), {}, ("last", 1)),
    ],
)
def test_flags_win_then_variables_then_the_file(psd, config, flags, variables, expected):
    config.write_text(CONFIG)
    with Daemon(psd, "--config", config, *flags, variables=variables) as daemon:
        assert name_and_threads(daemon) == expected


def test_a_variable_can_name_the_file(psd, config):
    config.write_text(CONFIG)
    with Daemon(psd, variables={"TENSORHOLD_CONFIG": str(config)}) as daemon:
        assert name_and_threads(daemon) == ("from-file", 3)
        assert daemon.stop() == 0
        assert "http://" not in daemon.log


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(codecs.BOM_UTF8 + CONFIG.encode(), id="bom"),
        pytest.param(CONFIG.replace("\n", "\r\n").encode(), id="crlf"),
        pytest.param(codecs.BOM_UTF16_LE + CONFIG.replace("\n", "\r\n").encode("utf-16-le"), id="utf-16-le"),
        pytest.param(codecs.BOM_UTF16_BE + CONFIG.encode("utf-16-be"), id="utf-16-be"),
        pytest.param(CONFIG.replace("metrics_listen", "metrics-listen").rstrip().encode(), id="dashes"),
    ],
)
def test_the_file_is_read_as_editors_save_it(psd, config, content):
    config.write_bytes(content)
    with Daemon(psd, "--config", config) as daemon:
        assert name_and_threads(daemon) == ("from-file", 3)


@pytest.mark.parametrize(
    "members",
    [
        'members = "b={b}, a={a}"',
        'members = ["b={b}", "a={a}"]',
        'members = {{ b = "{b}", a = "{a}" }}',
        '[members]\nb = "{b}"\na = "{a}"',
    ],
)
def test_members_in_the_file_mean_the_same_as_the_flag(psd, config, members):
    with reserved_address() as a, reserved_address() as b:
        config.write_text(members.format(a=a, b=b))
        with (
            Daemon(psd, *FREE_PORTS, "--name=a", "--listen", a, "--config", config),
            Daemon(psd, *FREE_PORTS, "--name=b", "--listen", b, f"--members=b={b},a={a}"),
            ps.connect(a) as client,
        ):
            assert client.call("b", "identity", 7) == 7
            assert {(m.name, m.address) for m in client.members()} == {("a", a), ("b", b)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lisen", "127.0.0.1:0"], "unknown flag '--lisen'; did you mean '--listen'?"),
        (["--log_level=info"], "unknown flag '--log_level'; did you mean '--log-level'?"),
        (["--frobnicate"], "unknown flag '--frobnicate'; see psd --help"),
        (["psd.toml"], "give it after --config"),
        (["--threads"], "--threads"),
        (["--name", "--insecure"], "--name needs a value"),
        (["--threads", "many"], "--threads: 'many' is not a whole number from 0 to 1024"),
        (["--threads=-1"], "--threads: '-1' is not a whole number"),
        (["--threads", "99999999999999999999"], "is not a whole number"),
        (["--leak-after", "soon"], "--leak-after: 'soon' is not a duration"),
        (["--log-level", "debgu"], "did you mean 'debug'?"),
        (["--log-format", "xml"], "--log-format: 'xml' is not one of 'text', 'json'"),
        (["--listen", "127.0.0.1"], "--listen: "),
        (["--metrics-listen", "127.0.0.1:70000"], "--metrics-listen: "),
        (["--members", "ps-0"], "--members: "),
        (["--name", "no spaces"], "no spaces"),
        (["--\x1b[2J"], r"unknown flag '--\x1b[2J'"),
    ],
)
def test_a_bad_flag_is_named(psd, flags, message):
    assert message in refusal(psd, *flags)


def test_an_owner_must_be_among_the_members(psd):
    with reserved_address() as address:
        assert "ps-9" in refusal(psd, "--name=ps-9", f"--members=ps-0={address}")


def test_a_bad_variable_is_named(psd):
    assert "TENSORHOLD_INSECURE: 'maybe' is not one of" in refusal(
        psd, variables={"TENSORHOLD_INSECURE": "maybe"}
    )


def test_only_a_variable_that_looks_mistyped_gets_a_warning(psd):
    variables = {"TENSORHOLD_THRAEDS": "2", "TENSORHOLD_ADDR": "for clients", "TENSORHOLD_LOG_FORMAT": "json"}
    with Daemon(psd, *FREE_PORTS, variables=variables) as daemon:
        assert daemon.stop() == 0
        (warning,) = [
            e["message"] for e in map(json.loads, daemon.log.splitlines()) if e["level"] == "warning"
        ]
    assert "TENSORHOLD_THRAEDS is ignored" in warning
    assert "did you mean 'THREADS'?" in warning


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'name = "a"\n\nleak_aftr = "1m"', ":3: leak_aftr: unknown key; did you mean 'leak_after'?"),
        (b'colour = "red"', ":1: colour: unknown key; the keys are 'name', 'listen'"),
        (b'config = "other.toml"', ":1: config: unknown key"),
        (b'[server]\nname = "a"', ":1: server: unknown key; settings go at the top of the file"),
        (b'threads = "4"', ":1: threads: expected a whole number without quotes, not a TOML string"),
        (b'insecure = "false"', ":1: insecure: expected true or false"),
        (b"name = 7", ":1: name: expected text in quotes, not a TOML integer"),
        (b"plugin = [1]", ":1: plugin: expected a path in quotes"),
        (b"[members]\nthreads = 4", "for the member 'threads'"),
        (b'\nleak_after = "later"', ":2: leak_after: 'later' is not a duration"),
        (b"leak_after = -5", ":1: leak_after: "),
        (b'log_level = "info"\nlog-level = "info"', ":2: log-level: already set at "),
        (b"\nleak_after = 10m", "in: leak_after = 10m (text, addresses and durations go in straight quotes)"),
        ("name = \u201ca\u201d".encode(), "straight quotes"),
        (CONFIG.encode("latin-1"), ":1: this is not UTF-8 text"),
        ('name = "a"'.encode("utf-16-le"), ":1: this is not UTF-8 text"),
        (b'name = "a"\rthreads = 1\r', ":1: a line ends in a bare CR"),
        pytest.param(b"#" * (2 << 20), "at most 1.0 MiB", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(psd, config, content, message):
    config.write_bytes(content)
    said = refusal(psd, "--config", config)
    assert str(config) in said
    assert message in said


def test_a_file_that_cannot_be_read_is_named(psd, config):
    assert f"'{config}': No such file or directory" in refusal(psd, "--config", config)
    assert f"'{config.parent}': Is a directory" in refusal(psd, "--config", config.parent)
