"""The HTTP port."""

import contextlib
import os
import random
import re
import shutil
import socket
import sys
import urllib.error
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from support.programs import FREE_PORTS, Daemon, http_get, metric, run
from support.scripts import python
from support.waiting import wait_until

import tensorhold as ps

HOSTILE = 'a"} 1\nforged_metric{x="\\'


@pytest.fixture
def daemon(psd):
    with Daemon(psd, *FREE_PORTS, "--leak-after=50ms") as started:
        yield started


@pytest.fixture
def page_of_a_busy_owner(daemon):
    with ps.connect(daemon.address) as client:
        client.parameters(HOSTILE, np.zeros(100, np.float32), optimizer=ps.Sum()).push(
            np.ones(100, np.float32)
        )
        with pytest.raises(ps.NotFound):
            client.call("ps-0", "missing")
        return http_get(daemon.metrics_url)


def exchange(url, request):
    with socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=20) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_promtool_finds_no_fault(page_of_a_busy_owner):
    if shutil.which("promtool") is None:
        pytest.skip("promtool is not installed (Debian's prometheus package)")
    result = run("promtool", "check", "metrics", input=page_of_a_busy_owner, stdin=None)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_docs_list_exactly_the_metrics_that_are_served(page_of_a_busy_owner):
    docs = (Path(__file__).parents[3] / "docs" / "metrics.md").read_text()
    static = docs.partition("## A replicated cluster")[0]
    documented = set(re.findall(r"^\| `(\w+)[^|]*\| (\w+) \|", static, re.MULTILINE))
    assert (
        set(re.findall(r"^# TYPE tensorhold_(\w+) (\w+)$", page_of_a_busy_owner, re.MULTILINE)) == documented
    )


def test_an_object_name_stays_inside_its_label(page_of_a_busy_owner):
    assert r'tensorhold_object_bytes{object="a\"} 1\nforged_metric{x=\"\\"} ' in page_of_a_busy_owner
    assert all(line.startswith(("tensorhold_", "# ")) for line in page_of_a_busy_owner.splitlines())


def test_reference_gauges_follow_a_reference(daemon):
    def gauges():
        names = ("leases", "rref_owned", "rref_forks", "rref_leak_suspects")
        return [metric(daemon.metrics_url, f"tensorhold_{name}") for name in names]

    assert gauges() == [0, 0, 0, 0]
    with ps.connect(daemon.address) as client, client.put(np.zeros(1 << 20, np.uint8)):
        wait_until(lambda: gauges() == [1, 1, 1, 1])
        assert metric(daemon.metrics_url, "tensorhold_rref_owned_bytes") == pytest.approx(1 << 20, rel=0.01)
    wait_until(lambda: gauges() == [0, 0, 0, 0])


def test_requests_are_counted_and_timed(daemon):
    with ps.connect(daemon.address) as client:
        for i in range(5):
            client.call("ps-0", "identity", i)
        with pytest.raises(ps.NotFound):
            client.call("ps-0", "missing")
    url = daemon.metrics_url
    assert metric(url, 'tensorhold_requests_total{method="call",code="OK"}') == 5
    assert metric(url, 'tensorhold_requests_total{method="call",code="NotFound"}') == 1
    assert metric(url, 'tensorhold_request_duration_seconds_count{method="call"}') == 6
    assert metric(url, 'tensorhold_request_duration_seconds_bucket{method="call",le="+Inf"}') == 6
    assert metric(url, 'tensorhold_request_duration_seconds_sum{method="call"}') > 0
    assert metric(url, f'tensorhold_build_info{{owner="ps-0",version="{ps.__version__}"}}') == 1


def samples(page, name):
    return re.findall(rf"(?m)^tensorhold_{name}\{{(.*)\}} (\S+)$", page)


def test_holdings_are_summed_by_program_and_line_over_many_steps(daemon):
    with ps.connect(daemon.address) as client:
        held, line = [client.put(np.zeros(10, np.uint8)) for _ in range(5000)], sys._getframe().f_lineno
        client.flush()
        labels = f'holder="{client.name.removesuffix(f"-{os.getpid()}")}",line="{__file__}:{line}"'
        for name, expected in (("forks", 5000), ("bytes", 50_000), ("suspect_bytes", 50_000)):
            sample = f"tensorhold_rref_held_{name}{{{labels}}}"
            wait_until(
                lambda sample=sample, expected=expected: metric(daemon.metrics_url, sample) == expected
            )
        held.clear()
        wait_until(lambda: not samples(http_get(daemon.metrics_url), "rref_held_forks"))


def test_series_stay_bounded_whatever_users_make(daemon):
    with ps.connect(daemon.address) as client:
        for size in range(1, 251):
            client.parameters(f"set-{size}", np.zeros(size, np.uint8))
        source = "\n".join(f"held.append(client.put(bytes({size})))" for size in range(1, 51))
        exec(compile(source, "caf\udce9.py", "exec"), scope := {"client": client, "held": []})
        client.flush()
        page = http_get(daemon.metrics_url)
        assert len(scope["held"]) == 50
    assert [int(value) for _, value in samples(page, "object_bytes")] == list(range(250, 50, -1))
    assert metric(daemon.metrics_url, "tensorhold_unlisted_object_bytes") == sum(range(51))
    assert metric(daemon.metrics_url, "tensorhold_objects") == 250
    held = {int(value): "(others)" in labels for labels, value in samples(page, "rref_held_bytes")}
    assert held == {size: size <= 30 for size in range(11, 51)}


def test_a_leak_that_many_holders_share_shows_in_the_sum_of_its_line(daemon):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(ps.connect(daemon.address, name=f"worker-{i}")) for i in range(25)]
        held, line = [client.put(bytes(100)) for client in clients], sys._getframe().f_lineno
        assert all(ref.to_here() for ref in held)
        others = f'tensorhold_rref_held_bytes{{holder="(others)",line="{__file__}:{line}"}}'
        assert metric(daemon.metrics_url, others) == 500


def test_staleness_counts_the_steps_between_a_pull_and_its_push(daemon):
    with ps.connect(daemon.address) as one, ps.connect(daemon.address) as other:
        slow, fast = (client.parameters("w", np.zeros(1), optimizer=ps.Sum()) for client in (one, other))
        slow.pull()
        for _ in range(3):
            fast.pull()
            fast.push(np.ones(1))
        slow.push(np.ones(1))
    assert metric(daemon.metrics_url, "tensorhold_push_staleness_steps_count") == 4
    assert metric(daemon.metrics_url, "tensorhold_push_staleness_steps_sum") == 3


def test_a_client_serves_its_own_context_until_it_closes(daemon):
    with ps.connect(daemon.address, name=HOSTILE) as client:
        url = client.serve_metrics("127.0.0.1:0")
        held, line = [client.put(i) for i in range(3)], sys._getframe().f_lineno
        client.flush()
        assert metric(url, "tensorhold_rref_forks") == client.debug_info()["num_forks"] == len(held)
        assert metric(url, f'tensorhold_rref_held_forks{{line="{__file__}:{line}"}}') == 3
        with pytest.raises(ps.Conflict, match=url):
            client.serve_metrics("127.0.0.1:0")
        with ps.connect(daemon.address) as other, pytest.raises(ps.Unavailable, match="another address"):
            other.serve_metrics(urlsplit(url).netloc)
        page = http_get(url)
    with pytest.raises(urllib.error.URLError, match="refused"):
        http_get(url)
    with pytest.raises(ps.Closed):
        client.serve_metrics("127.0.0.1:0")
    if shutil.which("promtool") is not None:
        result = run("promtool", "check", "metrics", input=page, stdin=None)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_a_forked_child_leaves_its_parents_port_alone(daemon):
    source = """
import gc, os, sys, urllib.request, tensorhold as ps
client = ps.connect(sys.argv[1])
url = client.serve_metrics()
if os.fork() == 0:
    assert client.serve_metrics() != url
    del client
    gc.collect()
    sys.exit()
print(os.wait()[1], urllib.request.urlopen(url).status)
"""
    assert python("-W", "ignore", "-c", source, daemon.address) == "0 200\n"


def test_probes_answer_and_nothing_else_is_served(daemon):
    root = daemon.metrics_url.removesuffix("/metrics")
    assert http_get(f"{root}/healthz") == "ok\n"
    assert http_get(f"{root}/readyz?verbose") == "ready\n"
    with pytest.raises(urllib.error.HTTPError, match="404") as missing:
        http_get(f"{root}/psd.toml")
    missing.value.close()
    assert exchange(root, b"DELETE /metrics HTTP/1.0\r\n\r\n").startswith(b"HTTP/1.1 405")
    head = exchange(root, b"HEAD /metrics HTTP/1.0\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200")
    assert head.endswith(b"\r\n\r\n")


def test_random_bytes_and_a_silent_peer_stop_neither_scrapes_nor_the_stop(daemon):
    url = daemon.metrics_url
    assert b" 200 " not in exchange(url, random.Random(0).randbytes(200))
    with socket.create_connection((urlsplit(url).hostname, urlsplit(url).port)):
        assert metric(url, "tensorhold_leases") == 0
        assert daemon.stop() == 0


def test_an_interrupted_psctl_is_not_counted_as_a_dead_holder(daemon):
    for name in ("psctl", "trainer"):
        source = (
            f"import os, tensorhold as ps; c = ps.connect({daemon.address!r}, name={name!r}, lease_ttl=1)"
        )
        python("-c", source + "; c.call('ps-0', 'identity', 0); os._exit(0)")
    wait_until(lambda: metric(daemon.metrics_url, "tensorhold_leases") == 0)
    assert metric(daemon.metrics_url, "tensorhold_leases_expired_total") == 1
