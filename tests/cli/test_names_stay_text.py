"""Whatever users call things stays text: in files, labels, logs, JSON and the terminal."""

import contextlib
import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy
from support.programs import FREE_PORTS, Daemon, http_get, run

import tensorhold as ps

NAMES = [
    "two\nFORGED lines\r",
    "quo\"te's} 1",
    "back\\slash\\n\\",
    "\x1b[2J\x1b]0;title\x07\x9b\x7f",
    "../../../escaped",
    "/a/b",
    "..",
    "__metadata__",
    "nul\0byte",
    "nul",
    "{} {0} %s %n",
    "--help",
    "🙂 模型",
    "\u202edesrever\u2066\u2028",
    "a\u200f1 2\u200e\u061c",
]
# Controls but for the line end, line separators, and Unicode's Bidi_Control.
STEERING = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\u200e\u200f\u061c]")
TENSORS = {name: np.full(3, number, np.float32) for number, name in enumerate(NAMES)}
KINDS = ("", "table ", "publication ")
OBJECTS = {kind + name for kind in KINDS for name in NAMES}


def create_all(client):
    for number, name in enumerate(NAMES):
        client.parameters(name, TENSORS, optimizer=ps.Adam(), consistency=ps.Bounded(9))
        client.table(f"table {name}", 3, init=ps.Zeros()).assign([number], [TENSORS[name]])
        client.publish(f"publication {name}", TENSORS)


def assert_all_there(client):
    assert {each.name for each in client.objects()} == OBJECTS
    for number, name in enumerate(NAMES):
        np.testing.assert_equal(client.parameters(name).pull(), TENSORS)
        np.testing.assert_equal(client.table(f"table {name}").pull([number])[0], TENSORS[name])
        np.testing.assert_equal(client.latest(f"publication {name}").pull(), TENSORS)


def assert_inert(text):
    assert not STEERING.findall(text)
    assert not re.search("^FORGED", text, re.MULTILINE)


def assert_plain_files(folder):
    """Names are in no path, and each file is what its ending says."""
    for path in folder.rglob("*"):
        assert re.fullmatch(r"[a-z0-9][a-z0-9.-]*", path.name)
        assert "escaped" not in path.name
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        if path.suffix == ".safetensors":
            assert safetensors.numpy.load_file(path)


@pytest.fixture(scope="module")
def busy(psd, tmp_path_factory):
    """An owner on which each name is an object's, a key, a tag and a holder."""
    data = tmp_path_factory.mktemp("names")
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(Daemon(psd, *FREE_PORTS, "--data-dir", data, "--leak-after", "1ms"))
        holders = [stack.enter_context(ps.connect(daemon.address, name=n, lease_ttl=600)) for n in NAMES]
        create_all(holders[0])
        for name, holder in zip(NAMES, holders, strict=True):
            stack.enter_context(holder.put(1))
            holder.parameters(NAMES[0]).push(TENSORS)
            holder.checkpoint(name, [name])
        yield daemon


def test_names_come_back_from_checkpoints(tmp_path):
    data = tmp_path / "a" / "b" / "data"
    with ps.local_cluster(2, data_dir=data) as cluster, ps.connect(cluster.address) as client:
        create_all(client)
        for name in NAMES:
            client.checkpoint(name, [name])
            client.parameters(name).push(TENSORS)
        for owner in cluster.owners:
            assert owner.stop() == 0
            owner.start()
        assert [client.restore(name) for name in NAMES] == [[name] for name in NAMES]
        assert_all_there(client)
        assert_plain_files(tmp_path)
        for name in NAMES:
            client.remove_checkpoint(name)


def test_names_come_back_from_a_backup(ctl, ctl_for, alice, tmp_path):
    create_all(alice)
    backup = tmp_path / "a" / "b" / "backup"
    assert {row["name"] for row in ctl.json("backup", backup)} == OBJECTS
    assert_plain_files(tmp_path)
    with ps.local_cluster() as other, ps.connect(other.address) as client:
        ctl_for(other.address)("restore", backup)
        assert_all_there(client)


def test_names_stay_inside_their_labels(busy):
    page = http_get(busy.metrics_url)
    assert all(line.startswith(("tensorhold_", "# ")) for line in page.rstrip("\n").split("\n"))
    labels = re.findall(r'^tensorhold_object_bytes\{object="((?:[^"\\]|\\.)*)"\} \d+$', page, re.MULTILINE)
    assert len(set(labels)) == len(OBJECTS)
    if shutil.which("promtool") is None:
        pytest.skip("promtool is not installed (Debian's prometheus package)")
    result = run("promtool", "check", "metrics", input=page, stdin=None)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_names_stay_on_their_line_of_the_log(psd, tmp_path, log_format):
    flags = ("--data-dir", tmp_path, "--log-level", "debug", "--log-format", log_format)
    with Daemon(psd, *FREE_PORTS, *flags) as daemon:
        for name in NAMES:
            with ps.connect(daemon.address, name=name) as client:
                client.publish(name, TENSORS)
                client.checkpoint(name)
                client.drop(name)
        daemon.stop()
        log = daemon.log
    lines = log.rstrip("\n").split("\n")
    if log_format == "json":
        assert all(list(json.loads(line)) == ["time", "level", "owner", "message"] for line in lines)
    else:
        assert all(re.match(r"\d{4}-\S+Z \w+ +ps-0: ", line) for line in lines)
    assert sum("admin action: drop '" in line for line in lines) >= len(NAMES)
    assert "🙂 模型" in log
    assert_inert(log)


LISTINGS = {
    "ls": (lambda rows: {row["name"] for row in rows}, OBJECTS),
    "leases": (lambda rows: {row["holder"] for row in rows}, set(NAMES)),
    "refs": (lambda rows: {row["holders"][0] for row in rows if row["type"] == "int"}, set(NAMES)),
    # Before its first partial checkpoint, an owner takes a complete one, which has no tag.
    "checkpoint list": (lambda rows: {row["tag"] for row in rows}, {*NAMES, None}),
    "describe ..": (lambda rows: {key["name"] for key in rows[0]["keys"]}, set(NAMES)),
}


@pytest.mark.parametrize("command", LISTINGS)
def test_json_gives_names_back_exactly(busy, ctl_for, command):
    names_in, expected = LISTINGS[command]
    assert names_in(ctl_for(busy.address).json(*command.split())) == expected


@pytest.mark.parametrize(
    "words",
    [*map(str.split, LISTINGS), ["refs", "--by", "holder"], ["leaks"], ["describe", NAMES[0]]],
    ids=lambda words: " ".join(words)[:16],
)
def test_tables_cannot_steer_the_terminal(busy, ctl_for, words):
    result = ctl_for(busy.address)(*words, status=3 if words == ["leaks"] else 0)
    assert "🙂 模型" in result.stdout
    assert_inert(result.stdout + result.stderr)


def test_error_messages_cannot_steer_the_terminal(busy, ctl_for):
    messages = []
    with ps.connect(busy.address) as client:
        for name in NAMES:
            for fail in (client.parameters, client.lookup, client.drop, client.restore, client.latest):
                with pytest.raises(ps.NotFound) as missing:
                    fail(f"{name}?")
                messages.append(str(missing.value))
            with pytest.raises(ps.Conflict) as conflict:
                client.table(name)
            messages.append(str(conflict.value))
    messages.append(ctl_for(busy.address)("describe", "".join(NAMES).replace("\0", ""), status=1).stderr)
    assert_inert("\n".join(messages))


def test_export_keeps_keys_or_refuses_the_one_that_safetensors_reserves(ctl, alice, tmp_path):
    path = tmp_path / "out.safetensors"
    alice.parameters("all", TENSORS)
    assert "__metadata__" in ctl("export", "all", path, status=1).stderr
    others = {key: value for key, value in TENSORS.items() if key != "__metadata__"}
    alice.parameters("others", others)
    ctl("export", "others", path)
    np.testing.assert_equal(safetensors.numpy.load_file(path), others)
