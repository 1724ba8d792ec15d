"""Who is let in, what each role may do, and what stays secret."""

import contextlib
import itertools
import logging
import os
import pickle
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support.counts import PATIENCE, await_counts, await_empty
from support.keys import ROLES, Keys
from support.programs import FREE_PORTS, Daemon, http_get, metric, reserved_address, run
from support.proxy import Proxy
from support.waiting import wait_until

import tensorhold as ps

HOUR = 3600  # as a timeout: only a refusal ends the call
ONES = np.ones(4, np.float32)
OWN_NETWORK = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


@pytest.fixture
def keys(psctl, tmp_path):
    return Keys(psctl, tmp_path / "keys")


@pytest.fixture
def other_keys(psctl, tmp_path):
    return Keys(psctl, tmp_path / "other")


@pytest.fixture
def cluster(keys, tmp_path):
    with ps.local_cluster(2, data_dir=tmp_path / "data", args=keys.owner_flags) as started:
        yield started


@pytest.fixture
def daemon(psd, keys):
    with Daemon(psd, *FREE_PORTS, *keys.owner_flags) as started:
        yield started


def hang_up(daemon):
    """Sends SIGHUP, and gives the line with which psd answers."""

    def answers():
        return re.findall(r".*(?:keys are authorized|got SIGHUP).*", daemon.log)

    before = len(answers())
    daemon.process.send_signal(signal.SIGHUP)
    return wait_until(lambda: answers()[before:], PATIENCE)[0]


def is_allowed(action):
    try:
        action()
    except ps.PermissionDenied:
        return False
    return True


# --- A cluster with keys ---


def test_owners_with_keys_call_each_other_and_pass_references(cluster, keys, connect):
    client = connect(cluster.address, key_file=keys["worker"])
    large = np.arange(1 << 20, dtype=np.float32)
    with client.put(large, on="ps-0") as there, client.remote("ps-1", "add", there, large) as total:
        ticket = total.share()
    with connect(cluster.address, key_file=keys["reader"]).adopt(ticket) as adopted:
        np.testing.assert_array_equal(adopted.to_here(), 2 * large)
    await_empty(client)


def test_a_served_function_reaches_its_peer_with_the_owners_key(keys, stack, connect):
    members = {name: stack.enter_context(reserved_address()) for name in ("ps-0", "ps-1")}
    options = {"members": members, "key_file": keys["owner"], "authorized_keys": keys.authorized}
    functions = {"ask": lambda: first.client.remote("ps-1", "identity", "far")}
    first = stack.enter_context(ps.serve("ps-0", listen=members["ps-0"], functions=functions, **options))
    stack.enter_context(ps.serve("ps-1", listen=members["ps-1"], **options))
    ref = connect(first.address, key_file=keys["worker"]).call("ps-0", "ask")
    assert (ref.owner, ref.to_here()) == ("ps-1", "far")


def test_a_clean_restart_with_keys_counts_each_push_once(cluster, keys, connect):
    client = connect(cluster.address, key_file=keys["worker"])
    table = client.table("counts", 4, init=ps.Zeros(), optimizer=ps.Sum())
    ids, ones = np.arange(64), np.ones((64, 4), np.float32)
    for owner in cluster.owners:
        pushes = [table.push_async(ids, ones) for _ in range(20)]
        assert owner.stop() == 0
        pushes += [table.push_async(ids, ones) for _ in range(20)]
        owner.start()
        ps.wait_all(pushes)
    np.testing.assert_array_equal(table.pull(ids), 80 * ones)


def test_pickled_and_forked_clients_keep_their_key(daemon, keys, connect, peer, monkeypatch):
    monkeypatch.chdir(keys.folder)
    model = connect(daemon.address, key_file="worker.key").parameters("model", ONES, optimizer=ps.Sum())
    monkeypatch.chdir("/")
    other = peer(daemon.address, key_file=str(keys["reader"]))
    other.run("import os, pickle; pickle.loads(handle).push(np.ones(4, 'f4'))", handle=pickle.dumps(model))
    assert bytes.fromhex(keys.secret("worker")) not in pickle.dumps(model)
    assert keys.secret("worker").encode() not in pickle.dumps(model)
    status = other.run("""
        if (child := os.fork()) == 0:
            weight = int(client.parameters("model").pull()[0])
            try:
                client.parameters("model").push(np.ones(4, "f4"))
            except ps.PermissionDenied:
                os._exit(weight)
            os._exit(0)
        os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    """)
    assert status == 2


def test_the_variable_names_the_key_unless_an_argument_does(daemon, keys, psctl, connect, monkeypatch):
    monkeypatch.setenv("TENSORHOLD_KEY_FILE", str(keys["reader"]))
    by_variable = connect(daemon.address)
    assert connect(daemon.address, key_file=keys["worker"]).call("ps-0", "identity", 1) == 1
    monkeypatch.delenv("TENSORHOLD_KEY_FILE")
    with pickle.loads(pickle.dumps(by_variable)) as copy:
        assert copy.objects() == []
        assert not is_allowed(lambda: copy.call("ps-0", "identity", 1))

    command = (psctl, "--addr", daemon.address, "--timeout", "1h", "ls")
    assert run(*command, variables={"TENSORHOLD_KEY_FILE": str(keys["reader"])}).returncode == 0
    without = run(*command)
    assert without.returncode != 0
    assert "wants a key" in without.stderr


# --- Roles ---


class Scene:
    """One of each kind of object, made by an admin, under names that nobody else uses."""

    _numbers = itertools.count()

    def __init__(self, admin):
        self.set, self.table, self.publication, self.ref, self.tag, self.new = (
            f"{kind}-{next(self._numbers)}" for kind in ("set", "table", "publication", "ref", "tag", "new")
        )
        self._admin = admin
        admin.parameters(self.set, ONES, optimizer=ps.SGD(lr=1))
        admin.table(self.table, 4, init=ps.Zeros(), optimizer=ps.SGD(lr=1)).pull([1, 2])
        admin.publish(self.publication, ONES)
        with admin.put(ONES) as ref:
            admin.bind(self.ref, ref)

    def tagged(self):
        self._admin.checkpoint(self.tag, [self.table])
        return self.tag

    def state(self):
        states = [each.state for each in self._admin.objects()]
        rows = self._admin.table(self.table)
        weights = self._admin.parameters(self.set).pull()
        return states, len(rows), rows.pull([1, 2], create=False).tolist(), weights.sum()

    def remove(self):
        for each in self._admin.objects():
            self._admin.drop(each.name)


LEAST_ROLES = {
    "reader": {
        "members": lambda c, s: c.members(),
        "objects": lambda c, s: c.objects(),
        "debug_info": lambda c, s: c.debug_info("ps-1"),
        "pull a set": lambda c, s: c.parameters(s.set).pull(),
        "ask a set's standing": lambda c, s: c.parameters(s.set).standing(),
        "open a set with an init": lambda c, s: c.parameters(s.set, ONES, optimizer=ps.SGD(lr=1)),
        "peek at rows": lambda c, s: c.table(s.table).pull([1, 9], create=False),
        "peek at many": lambda c, s: c.pull_many({c.table(s.table): [1, 9]}, create=False),
        "count rows": lambda c, s: len(c.table(s.table)),
        "scan": lambda c, s: list(c.table(s.table).scan()),
        "latest": lambda c, s: c.latest(s.publication).pull(),
        "lookup": lambda c, s: c.lookup(s.ref).to_here(),
        "share and adopt": lambda c, s: c.adopt(c.lookup(s.ref).share()).to_here(),
    },
    "worker": {
        "put": lambda c, s: c.put(1).to_here(),
        "call": lambda c, s: c.call("ps-0", "identity", 1),
        "remote": lambda c, s: c.remote("ps-1", "identity", 1).to_here(),
        "barrier": lambda c, s: c.barrier("alone", 1),
        "bind": lambda c, s: c.bind(s.new, c.lookup(s.ref)),
        "drop a reference's name": lambda c, s: c.drop(s.ref),
        "create a set": lambda c, s: c.parameters(s.new, ONES),
        "push to a set": lambda c, s: c.parameters(s.set).push(ONES),
        "push_pull": lambda c, s: c.parameters(s.set).push_pull(ONES),
        "assign to a set": lambda c, s: c.parameters(s.set).assign(2 * ONES),
        "configure a set": lambda c, s: c.parameters(s.set).configure(lr=2),
        "leave": lambda c, s: c.parameters(s.set).leave(),
        "create a table": lambda c, s: c.table(s.new, 4, init=ps.Zeros()),
        "pull rows": lambda c, s: c.table(s.table).pull([9]),
        "push rows": lambda c, s: c.table(s.table).push([1], [ONES]),
        "assign rows": lambda c, s: c.table(s.table).assign([1], [ONES]),
        "remove rows": lambda c, s: c.table(s.table).remove([1]),
        "configure a table": lambda c, s: c.table(s.table).configure(max_rows=100),
        "publish": lambda c, s: c.publish(s.publication, ONES),
        "checkpoint": lambda c, s: c.checkpoint(s.tagged(), [s.table]),
    },
    "admin": {
        "drop a set": lambda c, s: c.drop(s.set),
        "drop a table": lambda c, s: c.drop(s.table),
        "drop a publication": lambda c, s: c.drop(s.publication),
        "restore": lambda c, s: c.restore(s.tagged()),
        "remove a checkpoint": lambda c, s: c.remove_checkpoint(s.tagged()),
    },
}


@pytest.fixture(scope="module")
def shared(psctl, tmp_path_factory):
    """A cluster's address, its keys, and a client for each role."""
    folder = tmp_path_factory.mktemp("roles")
    keys = Keys(psctl, folder / "keys")
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(
            ps.local_cluster(2, data_dir=folder / "data", args=keys.owner_flags)
        ).address
        options = {"timeout": HOUR, "lease_ttl": HOUR}
        clients = {r: stack.enter_context(ps.connect(address, key_file=keys[r], **options)) for r in ROLES}
        yield address, keys, clients


@pytest.mark.parametrize(
    ("least", "operation"), [(role, name) for role, names in LEAST_ROLES.items() for name in names]
)
def test_an_operation_takes_its_role_and_a_denial_changes_nothing(shared, least, operation):
    _, _, clients = shared
    act = LEAST_ROLES[least][operation]
    for role in ROLES:
        scene = Scene(clients["admin"])
        try:
            if ROLES.index(role) >= ROLES.index(least):
                act(clients[role], scene)
                continue
            with pytest.raises(
                ps.PermissionDenied, match=f"role {least}|a reader's key cannot create"
            ) as denied:
                act(clients[role], scene)
            assert denied.value.outcome == "not_run"
            assert scene.state() == (["ready"] * 4, 2, [[0] * 4] * 2, ONES.size)
        finally:
            scene.remove()


def test_a_worker_can_drop_no_part_of_a_set_that_nobody_has_used_yet(shared):
    _, _, clients = shared
    large = np.ones(1 << 20, np.float32)
    model = clients["worker"].parameters("unused", large)
    assert clients["worker"].objects()[0].owners == ("ps-0", "ps-1")
    assert not is_allowed(lambda: clients["worker"].drop("unused"))
    np.testing.assert_array_equal(model.pull(), large)
    clients["admin"].drop("unused")


@pytest.mark.parametrize(
    ("least", "command"),
    [
        *[("reader", words) for words in ("status", "ls", "describe {s.set}", "leases", "refs", "functions")],
        ("reader", "checkpoint list"),
        ("reader", "export {s.table} {path}.safetensors"),
        ("worker", "alter {s.set} lr=2"),
        ("worker", "checkpoint create"),
        ("admin", "rm --yes {s.set}"),
        ("admin", "backup {path}"),
        ("admin", "trace --seconds 0.01 {path}"),
        ("admin", "leases revoke --yes victim"),
    ],
)
def test_a_command_takes_its_role(shared, psctl, tmp_path, connect, least, command):
    address, keys, clients = shared
    scene = Scene(clients["admin"])
    connect(address, name="victim", key_file=keys["reader"]).objects()
    try:
        for role in ROLES[: ROLES.index(least) + 1][-2:]:
            words = [word.format(s=scene, path=tmp_path / role) for word in command.split()]
            result = run(psctl, "--addr", address, "--timeout", "1h", "--key-file", keys[role], *words)
            assert (result.returncode == 0) == (role == least), result.stderr
            assert role == least or f"role {least}" in result.stdout + result.stderr
    finally:
        scene.remove()


def test_admin_actions_are_logged_with_the_key_and_the_holder(psd, psctl, keys, tmp_path, connect):
    keys.add("alice", "admin")
    with Daemon(psd, *FREE_PORTS, *keys.owner_flags, "--data-dir", tmp_path / "data") as daemon:
        worker = connect(daemon.address, name="trainer", key_file=keys["worker"])
        alice = connect(daemon.address, name="laptop", key_file=keys["alice"])
        worker.parameters("model", ONES, optimizer=ps.Sum()).push(ONES)
        worker.checkpoint("monday")
        assert not is_allowed(lambda: worker.drop("model"))
        ctl = (psctl, "--addr", daemon.address, "--key-file", keys["alice"])
        assert run(*ctl, "backup", tmp_path / "backup").returncode == 0
        alice.restore("monday")
        alice.remove_checkpoint("monday")
        assert run(*ctl, "leases", "revoke", "--yes", "trainer").returncode == 0
        alice.drop("model")
        assert run(*ctl, "restore", tmp_path / "backup").returncode == 0
        daemon.stop()
        log = daemon.log
    tagged, denied, *allowed = re.findall(r"admin action.*", log)
    assert re.search("the lease of 'trainer' .* was revoked", log)
    sender = rf"by 'trainer' \(pid {os.getpid()} on \S+, with the key 'worker'\)"
    assert re.fullmatch(rf"admin action: give the tag 'monday' to a new checkpoint {sender}", tagged)
    assert re.fullmatch(rf"admin action denied: drop 'model' {sender}", denied)
    assert all(line.endswith("with the key 'alice')") for line in allowed)
    for action in ("backup", "restore.*'monday'", "remove.*'monday'", "revoke", "drop 'model'"):
        assert any(re.match(f"admin action: .*{action}", line) for line in allowed), (action, allowed)
    assert "from a backup" in allowed[-1]


# --- Wrong keys ---

MISMATCHES = {
    "no key": "wants a key",
    "an unknown key": "does not know this key",
    "another cluster's key": "another cluster",
    "an owner without keys": "runs without keys",
}


def mismatch(case, keys, other_keys):
    """A client's key file, the flags of an owner that takes it, and a function for a stranger's."""

    def strangers_flags():
        if case == "an unknown key":
            keys.authorize(admin="admin")
        return {"another cluster's key": other_keys.owner_flags, "an owner without keys": ()}.get(
            case, keys.owner_flags
        )

    return (
        (None, (), strangers_flags)
        if case == "no key"
        else (keys["worker"], keys.owner_flags, strangers_flags)
    )


@pytest.mark.parametrize("case", MISMATCHES)
def test_a_wrong_key_is_denied_at_connect(psd, keys, other_keys, case):
    key_file, _, strangers_flags = mismatch(case, keys, other_keys)
    with Daemon(psd, *FREE_PORTS, *strangers_flags()) as daemon:
        with pytest.raises(ps.PermissionDenied, match=MISMATCHES[case]) as denied:
            ps.connect(daemon.address, key_file=key_file, timeout=HOUR)
        assert denied.value.outcome == "not_run"
        assert metric(daemon.metrics_url, "tensorhold_leases") == 0
        if case == "an unknown key":
            daemon.await_log(f"turned 127.0.0.1 away.*{keys.public('worker')}")
            assert metric(daemon.metrics_url, "tensorhold_keys_refused_total") >= 1


@pytest.mark.parametrize("case", MISMATCHES)
def test_a_client_is_denied_while_its_restarted_owner_has_other_keys(
    psd, keys, other_keys, stack, connect, case
):
    key_file, friends_flags, strangers_flags = mismatch(case, keys, other_keys)
    command = (psd, "--listen", stack.enter_context(reserved_address()), "--metrics-listen", "off")
    with Daemon(*command, *friends_flags) as daemon:
        client = connect(daemon.address, key_file=key_file, timeout=HOUR)
        assert client.call("ps-0", "identity", 1) == 1
    with Daemon(*command, *strangers_flags()):
        for _ in range(2):
            with pytest.raises(ps.PermissionDenied, match=MISMATCHES[case]):
                client.call("ps-0", "identity", 1)

    keys.authorize(worker="worker")
    with Daemon(*command, *friends_flags):

        def is_served():
            with contextlib.suppress(ps.PermissionDenied, ps.OwnerLost):
                return client.call("ps-0", "identity", True)

        wait_until(is_served, PATIENCE)


@pytest.mark.parametrize("keyed", [True, False])
def test_a_proxy_whose_owner_is_down_is_unavailable_and_denies_nothing(keys, stack, keyed):
    proxy = stack.enter_context(Proxy(stack.enter_context(reserved_address())))
    with pytest.raises(ps.Unavailable):
        ps.connect(proxy.address, key_file=keys["worker"] if keyed else None, timeout=0.5)


def test_calls_through_a_proxy_wait_for_an_owner_that_comes_back(psd, keys, stack, connect, tmp_path):
    address = stack.enter_context(reserved_address())
    proxy = stack.enter_context(Proxy(address))
    command = (psd, "--listen", address, "--metrics-listen", "off", "--data-dir", tmp_path / "data")
    with Daemon(*command, *keys.owner_flags) as daemon:
        model = connect(proxy.address, key_file=keys["worker"]).parameters("model", ONES)
        daemon.stop()
    for _ in range(3):  # nothing that one outage showed may count in the next
        with pytest.raises(ps.Unavailable):
            model.pull(timeout=1)
        pull = model.pull_async()
        with Daemon(*command, *keys.owner_flags) as daemon:
            np.testing.assert_array_equal(pull.result(), ONES)
            daemon.stop()


# --- Reloading ---


def test_sighup_adds_a_key_and_changes_a_connected_clients_role(daemon, keys, connect):
    keys.add("alice", "reader")
    assert not is_allowed(lambda: connect(daemon.address, key_file=keys["alice"]))
    assert "4 keys" in hang_up(daemon)
    alice = connect(daemon.address, key_file=keys["alice"])

    def may_call():
        return is_allowed(lambda: alice.call("ps-0", "identity", 1))

    assert not may_call()
    keys.authorize(alice="worker")
    hang_up(daemon)
    wait_until(may_call, PATIENCE)
    kept = alice.put("kept")
    assert kept.to_here() == "kept"
    keys.authorize(alice="reader")
    hang_up(daemon)
    wait_until(lambda: not may_call(), PATIENCE)
    assert kept.to_here() == "kept"


def test_a_client_keeps_its_key_and_its_role_in_shared_memory(keys, stack, connect):
    (owner,) = stack.enter_context(ps.local_cluster(args=keys.owner_flags)).owners
    reader, worker = (connect(owner.address, key_file=keys[role]) for role in ("reader", "worker"))

    def both_have_moved():
        reader.debug_info("ps-0"), worker.debug_info("ps-0")
        return metric(owner.metrics_url, "tensorhold_shared_leases") == 2

    wait_until(both_have_moved, PATIENCE)
    assert worker.call("ps-0", "identity", 1) == 1
    assert not is_allowed(lambda: reader.call("ps-0", "identity", 1))


def test_sighup_ends_the_leases_of_a_removed_key_and_no_others(daemon, keys, connect):
    worker, admin = (connect(daemon.address, key_file=keys[r], timeout=HOUR) for r in ("worker", "admin"))
    lost, kept = worker.put("lost"), admin.put("kept")
    waiting = worker.parameters("model", ONES, optimizer=ps.Sum(), consistency=ps.Sync(2)).push_pull_async(
        ONES
    )
    worker.debug_info("ps-0")
    await_counts(admin, "ps-0", num_owner_rrefs=2)

    keys.authorize(admin="admin")
    hang_up(daemon)
    await_counts(admin, "ps-0", num_owner_rrefs=1, num_leases=1)
    for attempt in (waiting.result, lost.to_here):
        with pytest.raises((ps.Expired, ps.PermissionDenied)):
            attempt()
    with pytest.raises(ps.PermissionDenied):
        worker.call("ps-0", "identity", 1)
    assert not is_allowed(lambda: connect(daemon.address, key_file=keys["worker"], timeout=HOUR))
    assert kept.to_here() == "kept"

    keys.authorize(admin="admin", worker="worker")
    hang_up(daemon)
    wait_until(lambda: is_allowed(lambda: worker.call("ps-0", "identity", 1)), PATIENCE)


@pytest.mark.parametrize("fault", ["a bad line", "no list", "another owner.key"])
def test_sighup_with_a_bad_file_changes_nothing(daemon, keys, other_keys, connect, fault):
    ref = connect(daemon.address, key_file=keys["worker"]).put("kept")
    keys.authorize(reader="admin")
    if fault == "a bad line":
        keys.authorized.write_text(keys.authorized.read_text() + "worker 1234\n")
    elif fault == "no list":
        keys.authorized.unlink()
    else:
        shutil.copy(other_keys["owner"], keys["owner"])
    assert "nothing has changed" in hang_up(daemon)
    assert ref.to_here() == "kept"
    assert connect(daemon.address, key_file=keys["worker"]).call("ps-0", "identity", 1) == 1
    assert not is_allowed(
        lambda: connect(daemon.address, key_file=keys["reader"]).call("ps-0", "identity", 1)
    )


def test_sighup_leaves_an_owner_without_keys_serving(psd, connect):
    with Daemon(psd, *FREE_PORTS) as daemon:
        assert "no keys" in hang_up(daemon)
        assert connect(daemon.address).call("ps-0", "identity", 1) == 1


def test_a_served_owner_reloads_its_keys(keys, connect, caplog):
    caplog.set_level(logging.INFO, "tensorhold.owner")
    with ps.serve(key_file=keys["owner"], authorized_keys=keys.authorized) as server:
        worker = connect(server.address, key_file=keys["worker"], timeout=HOUR)
        ref = worker.put(1)
        keys.authorized.write_text("nonsense\n")
        with pytest.raises(ps.InvalidArgument, match="authorized_keys:1"):
            server.reload_keys()
        assert ref.to_here() == 1

        keys.authorize(reader="worker")
        server.reload_keys()
        assert server.client.debug_info("ps-0")["num_owner_rrefs"] == 0
        wait_until(lambda: not is_allowed(lambda: worker.debug_info("ps-0")), PATIENCE)
        assert connect(server.address, key_file=keys["reader"]).call("ps-0", "identity", 1) == 1
        with pickle.loads(pickle.dumps(server.client)) as copy:
            assert copy.objects() == []
    assert "3 keys are authorized" in caplog.text


# --- Secrets ---


@pytest.mark.parametrize("keyed", [True, False])
def test_with_keys_nothing_crosses_the_network_in_the_clear(psd, keys, stack, connect, keyed):
    daemon = stack.enter_context(Daemon(psd, *FREE_PORTS, *(keys.owner_flags if keyed else ())))
    proxy = stack.enter_context(Proxy(daemon.address))
    recorded = []
    proxy.tamper = lambda _, message: recorded.append(message) or [message]
    pattern = b"these are the weights of a model"
    weights = np.frombuffer(pattern * 40_000, np.uint8)
    key_file = keys["worker"] if keyed else None
    client = connect(proxy.address, name="private-holder", key_file=key_file, shared_memory=False)
    model = client.parameters("private-model", {"private-key": weights})
    np.testing.assert_array_equal(model.pull()["private-key"], weights)

    wire = b"".join(recorded)
    assert len(wire) > 2 * weights.size
    for text in (pattern, b"private-holder", b"private-model", b"private-key"):
        assert (text in wire) != keyed, text


def assert_no_secret(secrets, text):
    """Not even a piece of one."""
    assert not [s for s in secrets for start in range(53) if s[start : start + 12] in text.lower()], text


def test_no_secret_is_in_a_running_owners_log_arguments_or_reports(psd, psctl, keys, connect):
    secrets = [keys.secret(name) for name in ("owner", *ROLES)]
    keys.authorize(admin="admin", worker="worker")
    with Daemon(psd, *FREE_PORTS, *keys.owner_flags, "--log-level", "debug") as daemon:
        client = connect(daemon.address, key_file=keys["worker"])
        client.parameters("model", ONES)
        assert not is_allowed(lambda: client.drop("model"))
        assert not is_allowed(lambda: connect(daemon.address, key_file=keys["reader"]))
        shown = [repr(client), http_get(daemon.metrics_url)]
        shown += [Path(f"/proc/{daemon.process.pid}/{name}").read_text() for name in ("cmdline", "environ")]
        for command in ("status", "leases"):
            shown.append(
                run(
                    psctl, "--addr", daemon.address, "--key-file", keys["admin"], command, "-o", "json"
                ).stdout
            )
        shutil.copy(keys["admin"], keys.authorized)
        assert "nothing has changed" in hang_up(daemon)
        daemon.stop()
        assert_no_secret(secrets, "".join(shown) + daemon.log)


DAMAGE = {
    "cut short": lambda text, secret: text[: text.index(secret) + 40],
    "only the secret": lambda text, secret: secret,
    "no space": lambda text, secret: text.replace("secret ", "secret"),
    "an equals sign": lambda text, secret: text.replace("secret ", "secret="),
    "wrapped": lambda text, secret: text.replace(secret, f"{secret[:30]}\n{secret[30:]}"),
    "a wrong digit": lambda text, secret: text.replace(secret, secret[:-1] + "g"),
    "twice": lambda text, secret: text + text,
    "words swapped": lambda text, secret: text.replace(f"secret {secret}", f"{secret} secret"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_key_file_is_named_and_never_quoted(psd, psctl, keys, stack, damage):
    secret, broken = keys.secret("owner"), keys.folder / "broken"
    broken.write_text(DAMAGE[damage](keys["owner"].read_text(), secret))
    nobody = stack.enter_context(reserved_address())
    with pytest.raises(ps.InvalidArgument) as refused:
        ps.connect(nobody, key_file=broken)
    results = [
        run(psd, *FREE_PORTS, "--key-file", broken, "--authorized-keys", keys.authorized),
        run(psd, *FREE_PORTS, "--key-file", keys["owner"], "--authorized-keys", broken),
        run(psctl, "--addr", nobody, "--key-file", broken, "ls"),
    ]
    assert all(result.returncode in (1, 2) for result in results)
    for message in [str(refused.value), *(result.stdout + result.stderr for result in results)]:
        assert str(broken) in message
        assert_no_secret([secret], message)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--key-file {authorized} --authorized-keys {owner}", "list of authorized keys"),
        ("--key-file {owner} --authorized-keys {owner}", "this is a key file"),
        ("--key-file {admin} --authorized-keys {authorized}", "a client's key"),
        ("--key-file {owner}", "go together"),
        ("--authorized-keys {authorized}", "go together"),
        ("--key-file {owner} --authorized-keys {authorized} --insecure", "one or the other"),
        ("--config {owner}", "owner.key"),
    ],
)
def test_psd_says_which_file_is_in_the_wrong_place(psd, keys, flags, complaint):
    paths = {"owner": keys["owner"], "admin": keys["admin"], "authorized": keys.authorized}
    result = run(psd, *FREE_PORTS, *(word.format(**paths) for word in flags.split()))
    assert result.returncode == 2
    assert complaint in result.stderr
    assert_no_secret([keys.secret("owner"), keys.secret("admin")], result.stdout + result.stderr)


def test_a_key_files_content_given_as_its_path_is_not_repeated(keys, stack):
    """As when a secret store puts the content into $TENSORHOLD_KEY_FILE."""
    with pytest.raises(ps.InvalidArgument) as refused:
        ps.connect(stack.enter_context(reserved_address()), key_file=keys["worker"].read_text())
    assert_no_secret([keys.secret("worker")], str(refused.value))


def test_psd_warns_of_a_key_that_everyone_can_read(psd, keys):
    keys["owner"].chmod(0o644)
    with Daemon(psd, *FREE_PORTS, *keys.owner_flags) as daemon:
        assert "chmod 600" in daemon.log


def test_listening_beyond_loopback_takes_keys_or_insecure(psd, keys):
    if not shutil.which("unshare") or run(*OWN_NETWORK, "true").returncode != 0:
        pytest.skip("cannot make a network namespace")
    command = (*OWN_NETWORK, psd, "--listen", "0.0.0.0:0", "--metrics-listen", "off")
    refused = run(*command)
    assert refused.returncode != 0
    assert "psctl keygen" in refused.stderr
    for flags in (keys.owner_flags, ["--insecure"]):
        with Daemon(*command, *flags) as daemon:
            assert daemon.stop() == 0
            assert "at every address of this host" in daemon.log
