"""psctl keygen, and its files after people have handled them."""

import json
import re
import stat

import pytest
from support.keys import ROLES, Keys
from support.programs import run

import tensorhold as ps

FILES = {"owner.key", "authorized_keys", "admin.key", "worker.key", "reader.key"}


@pytest.fixture
def keys(psctl, tmp_path):
    return Keys(psctl, tmp_path / "keys")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def roles_of(keys, *names):
    """What an owner with these keys lets each do."""

    def role(server, name):
        server.client.publish("policy", memoryview(b"x"))
        found = None
        try:
            with ps.connect(server.address, key_file=keys[name]) as client:
                found = "reader"
                client.call("ps-0", "identity", 1)
                found = "worker"
                client.drop("policy")
                return "admin"
        except ps.PermissionDenied:
            return found

    with ps.serve(key_file=keys["owner"], authorized_keys=keys.authorized, threads=1) as server:
        return tuple(role(server, name) for name in names)


def test_it_lists_a_working_set_and_prints_no_secret(psctl, tmp_path, keys):
    assert roles_of(keys, *ROLES) == ROLES
    folder = tmp_path / "not" / "there yet"
    result = run(psctl, "keygen", folder, "-o", "json")
    assert {row["file"] for row in json.loads(result.stdout)} == {str(folder / name) for name in FILES}
    assert {path.name for path in folder.iterdir()} == FILES
    assert not re.search("[0-9a-f]{64}", result.stdout + result.stderr)


def test_no_secret_is_made_twice_or_put_in_the_list(psctl, tmp_path, keys):
    secrets = {
        each.secret(name) for each in (keys, Keys(psctl, tmp_path / "b")) for name in ("owner", *ROLES)
    }
    assert len(secrets) == 8
    assert not any(secret in keys.authorized.read_text() for secret in secrets)


@pytest.mark.parametrize("umask", [0o000, 0o022, 0o077, 0o277], ids=oct)
def test_only_the_user_can_read_the_keys_under_any_umask(psctl, tmp_path, umask):
    folder = tmp_path / "keys"
    for words in ([], ["--add", "alice"]):
        assert run(psctl, "keygen", folder, *words, umask=umask).returncode == 0
    assert mode(folder) == 0o700
    assert {path.name: mode(path) for path in folder.iterdir()} == dict.fromkeys({*FILES, "alice.key"}, 0o600)


@pytest.mark.parametrize("name", sorted(FILES))
def test_nothing_is_written_if_one_file_exists(psctl, tmp_path, name):
    (tmp_path / name).write_text("precious")
    result = run(psctl, "keygen", tmp_path)
    assert result.returncode == 1
    assert name in result.stderr
    assert contents(tmp_path) == {tmp_path / name: b"precious"}


def test_add_gives_one_more_key_and_keeps_the_others(psctl, keys):
    keys.authorized.write_text(keys.authorized.read_text() + "# a note without a line end")
    keys.authorized.chmod(0o644)
    before = contents(keys.folder)
    assert run(psctl, "keygen", keys.folder, "--add", "bob@example.org").returncode == 0
    keys.add("alice", "admin")

    assert roles_of(keys, "bob@example.org", "alice", *ROLES) == ("worker", "admin", *ROLES)
    assert keys.authorized.read_bytes().startswith(before.pop(keys.authorized))
    assert before.items() <= contents(keys.folder).items()
    assert (mode(keys.authorized), mode(keys["alice"])) == (0o644, 0o600)


@pytest.mark.parametrize(
    "words",
    [
        *[
            ["--add", name]
            for name in ("worker", "owner", "../up", "a/b", "a b", "x\nadmin", "a#b", "", "n" * 300)
        ],
        ["--add", "alice", "--role", "root"],
        ["--role", "admin"],
    ],
    ids=lambda words: repr(words)[:40],
)
def test_a_refused_add_changes_nothing(psctl, tmp_path, keys, words):
    before = contents(tmp_path)
    result = run(psctl, "keygen", keys.folder, *words)
    assert result.returncode in (1, 2)
    assert result.stderr
    assert contents(tmp_path) == before


def test_add_needs_a_set_and_a_sound_list(psctl, tmp_path, keys):
    keys.authorized.write_text("worker 12\n")
    before = contents(tmp_path)
    assert "authorized_keys:1" in run(psctl, "keygen", keys.folder, "--add", "alice").stderr
    assert run(psctl, "keygen", tmp_path / "typo", "--add", "alice").returncode != 0
    assert contents(tmp_path) == before


SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "no last line end": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n \t\n").encode(),
    "indented with tabs": lambda text: text.replace(" ", "\t ").replace("\n", "  \n\t").encode(),
    "comments": lambda text: text.replace("\n", " # Zoë's, 鍵\n#admin off\n").encode(),
    "no comments": lambda text: re.sub("#.*\n", "", text).encode("utf-8-sig"),
    "capitals": lambda text: text.upper().encode(),
    "another order": lambda text: "\n".join(reversed(text.splitlines())).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_files_work_however_an_editor_saved_them(keys, form):
    for path in keys.folder.iterdir():
        path.write_bytes(SAVED_AS[form](path.read_text()))
    keys.add("alice", "reader")
    assert roles_of(keys, *ROLES, "alice") == (*ROLES, "reader")


@pytest.mark.parametrize("form", SAVED_AS)
def test_an_owner_reads_the_list_however_an_editor_saved_it(keys, form):
    keys.authorized.write_bytes(SAVED_AS[form](keys.authorized.read_text()))
    assert roles_of(keys, *ROLES) == ROLES


def test_a_line_may_be_repeated_commented_out_or_nameless(keys):
    reader, worker, admin = map(keys.public, ROLES)
    keys.authorized.write_text(
        f"reader {reader}\nworker {worker} a b\nworker {worker} c\n# admin {admin} x\n"
    )
    assert roles_of(keys, *ROLES) == ("reader", "worker", None)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("root {key}", "reader, worker or admin"),
        ("{key} worker", "reader, worker or admin"),
        ("worker", "64 hex digits"),
        ("worker {key}0", "64 hex digits"),
        ("admin {key}", "an earlier line makes this key a reader"),
        ("# caf\xe9", "UTF-8"),
        ("# old\rworker {key}", "bare CR"),
    ],
)
def test_a_bad_line_is_refused_by_its_number(keys, line, complaint):
    keys.authorized.write_bytes(
        f"reader {{key}}\n{line}\n".format(key=keys.public("reader")).encode("latin-1")
    )
    with pytest.raises(ps.InvalidArgument, match=f"authorized_keys:2: .*{complaint}"):
        roles_of(keys)
