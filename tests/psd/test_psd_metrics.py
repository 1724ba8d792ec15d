"""The HTTP port."""

import random
import re
import shutil
import socket
import urllib.error
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from support.programs import FREE_PORTS, Daemon, http_get, metric, run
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
    docs = (Path(__file__).parents[2] / "docs" / "psd.md").read_text().partition("## Metrics")[2]
    documented = set(re.findall(r"^\| `(\w+)[^|]*\| (\w+) \|", docs, re.MULTILINE))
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
