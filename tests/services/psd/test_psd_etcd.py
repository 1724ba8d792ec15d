"""How psd reaches etcd: its flags, TLS, users, and members that fail."""

import contextlib
import http.server
import threading
import urllib.request

import pytest
from support.counts import PATIENCE
from support.etcd import Certificates, etcd_on_loopback
from support.keys import Keys
from support.programs import FREE_PORTS, Daemon, metric, reserved_address, run
from support.waiting import wait_until

import tensorhold as ps

PASSWORD = "größer als 8"


def joining(urls):
    return (*FREE_PORTS, "--in-memory", "--partitions=2", "--cluster=main", "--etcd", urls)


def failure(psd, status, *flags):
    result = run(psd, *flags)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr


def etcdctl(etcd, *words):
    result = run("etcdctl", "--endpoints", etcd.urls, *words)
    assert result.returncode == 0, result.stderr


def changes_the_map(daemon):
    with ps.connect(daemon.address) as client:
        client.set_copies(1)
        return wait_until(lambda: {each.state for each in client.partitions()} == {"ok"}, PATIENCE)


@contextlib.contextmanager
def http_server(answer):
    """Gives the URL of a server that answers a POST with answer(path, body): a status and a body, or None."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            if reply := answer(self.path, self.rfile.read(int(self.headers["Content-Length"]))):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(reply[1])

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def etcd(tmp_path):
    with etcd_on_loopback(tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """The URL of an etcd with mutual TLS, its certificates, and those of another authority."""
    folder = tmp_path_factory.mktemp("tls")
    ours, theirs = Certificates(folder / "ours"), Certificates(folder / "theirs")
    with etcd_on_loopback(folder, ours) as started:
        yield started.urls, ours, theirs


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--etcd URL", "--cluster"),
        ("--etcd URL --cluster c --members ps-0=ADDRESS", "--members"),
        ("--etcd URL --cluster a/b", "--cluster"),
        ("--etcd URL --cluster c --copies 2 --min-copies 3", "--min-copies"),
        ("--etcd URL --cluster c --partitions 0", "--partitions"),
        ("--etcd URL --cluster c --etcd-user me", "--etcd-password-file"),
        ("--etcd URL --cluster c --etcd-user me --etcd-password-file /dev/null", "/dev/null"),
        ("--etcd URL --cluster c --etcd-key tls.key", "--etcd-cert"),
        ("--etcd URL --cluster c --etcd-ca ca.crt", "https://"),
        ("--etcd https://ADDRESS --cluster c --etcd-ca missing.crt", "missing.crt"),
        ("--etcd URL/v3 --cluster c", "path"),
        ("--etcd ADDRESS --cluster c", "http://"),
        ("--etcd , --cluster c", "empty"),
        ("--etcd http://me:hunter2@ADDRESS --cluster c", "--etcd-user"),
        *((f"--{flag} 2", "--etcd") for flag in ("cluster", "copies", "partitions", "replace-after", "host")),
    ],
)
def test_flags_that_do_not_go_together_are_named(psd, flags, named):
    with reserved_address() as nobody:
        words = flags.replace("URL", "http://ADDRESS").replace("ADDRESS", nobody).split()
        said = failure(psd, 2, *FREE_PORTS, "--in-memory", *words)
    assert named in said
    assert "hunter2" not in said


def test_keys_need_tls_to_an_etcd_beyond_loopback(psd, psctl, etcd, tmp_path):
    keys = Keys(psctl, tmp_path / "keys")
    # The address reaches this test's etcd, but is not one of loopback's.
    beyond = etcd.urls.replace("127.0.0.1", "0.0.0.0")
    assert "https://" in failure(psd, 2, *joining(beyond), *keys.owner_flags)
    with Daemon(psd, *joining(etcd.urls), *keys.owner_flags) as daemon:
        assert daemon.stop() == 0


def test_the_settings_come_from_a_file_and_variables_too(psd, etcd, tmp_path):
    config = tmp_path / "psd.toml"
    config.write_text(f'etcd = ["{etcd.urls}/"]\npartitions = 3\nreplace_after = "1m"\nin_memory = true\n')
    with (
        Daemon(psd, *FREE_PORTS, "--config", config, variables={"TENSORHOLD_CLUSTER": "blue"}) as daemon,
        ps.connect(daemon.address) as client,
    ):
        assert len(client.partitions()) == 3
        daemon.await_log(f"(?s)replicated cluster 'blue'.*/tensorhold/blue/map in etcd at {etcd.urls}")


def test_an_address_without_etcd_is_named(psd):
    with reserved_address() as nobody:
        assert f"{nobody}: nothing accepts connections" in failure(psd, 1, *joining(f"http://{nobody}"))


@pytest.mark.parametrize("reply", [(404, b"not found"), (200, b"<html>"), (200, b"[]")])
def test_another_server_is_not_taken_for_etcd(psd, reply):
    with http_server(lambda *_: reply) as url:
        assert "not the client port of an etcd" in failure(psd, 2, *joining(url))


def test_members_that_are_dead_or_silent_are_passed_over(psd, etcd):
    with (
        reserved_address() as dead,
        reserved_address(listening=True) as silent,
        Daemon(psd, *joining(f"http://{dead},http://{silent},{etcd.urls}")) as daemon,
    ):
        assert changes_the_map(daemon)


def test_a_swap_whose_reply_is_lost_counts_once(psd, etcd):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    swaps = []

    def lose_first_replies(path, body):
        with direct.open(etcd.urls + path, body) as response:
            reply = response.status, response.read()
        if path.endswith("txn") and body not in swaps:
            swaps.append(body)
            return None
        return reply

    with http_server(lose_first_replies) as url, Daemon(psd, *joining(url)) as daemon:
        assert changes_the_map(daemon)
        wait_until(lambda: metric(daemon.metrics_url, "tensorhold_map_version") == len(swaps), PATIENCE)


def test_mutual_tls(psd, tls):
    url, ours, _ = tls
    with Daemon(psd, *joining(url), *ours.psd_flags) as daemon:
        assert changes_the_map(daemon)


def test_a_wrong_certificate_is_named(psd, tls):
    url, ours, theirs = tls
    trust, show = ours.psd_flags[:2], ours.psd_flags[2:]
    assert "--etcd-ca" in failure(psd, 2, *joining(url), *theirs.psd_flags[:2], *show)
    assert "'localhost'" in failure(psd, 2, *joining(url.replace("127.0.0.1", "localhost")), *trust, *show)
    assert str(theirs.key) in failure(psd, 2, *joining(url), *ours.psd_flags, "--etcd-key", theirs.key)
    assert "https://" in failure(psd, 1, *joining(url.replace("https", "http")))
    for shown in ((), theirs.psd_flags[2:]):  # etcd may hang up before psd has read why
        result = run(psd, *joining(url), *trust, *shown)
        assert result.returncode in (1, 2)
        assert "certificate" in result.stderr


def test_a_user_logs_in_and_does_so_again_with_a_new_password(psd, etcd, tmp_path):
    file = tmp_path / "password"
    user = ("--etcd-user=owner", "--etcd-password-file", file)
    etcdctl(etcd, "user", "add", "root:root")
    etcdctl(etcd, "user", "add", f"owner:{PASSWORD}")
    etcdctl(etcd, "role", "add", "owners")
    etcdctl(etcd, "role", "grant-permission", "owners", "readwrite", "/tensorhold/main/map")
    etcdctl(etcd, "user", "grant-role", "owner", "owners")
    etcdctl(etcd, "auth", "enable")

    assert "--etcd-user" in failure(psd, 2, *joining(etcd.urls))
    file.write_text(f"{PASSWORD} \n")
    said = failure(psd, 2, *joining(etcd.urls), *user)
    assert (str(file) in said, "space" in said, PASSWORD in said) == (True, True, False)
    file.write_text(f"{PASSWORD}\r\n\r\n", encoding="utf-16")
    assert "may not read" in failure(psd, 2, *joining(etcd.urls), *user, "--cluster=other")

    with Daemon(psd, *joining(etcd.urls), *user) as daemon:
        file.write_text("renewed")
        change = ("--user=root:root", "user", "passwd", "owner", "--interactive=false")
        assert (
            run("etcdctl", "--endpoints", etcd.urls, *change, stdin=None, input="renewed\n").returncode == 0
        )
        assert changes_the_map(daemon)
