"""Starting, logging and stopping."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from support.programs import FREE_PORTS, Daemon, environment, reserved_address, run

import tensorhold as ps

# Set aside for documentation, so no machine has it: psd could not bind it even if it failed to refuse.
NOT_LOOPBACK = "192.0.2.1:0"


def test_without_arguments_it_is_a_cluster_of_one_on_loopback(psd, default_ports):
    for port in (7420, 9420):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            pytest.skip(f"the default port {port} is in use")
    with Daemon(psd) as daemon:
        assert "ps-0: " in daemon.log
        assert "a cluster of one, with its data in ./ps-0.psd" in daemon.log
        assert (daemon.address, daemon.metrics_url) == ("127.0.0.1:7420", "http://127.0.0.1:9420/metrics")
        with ps.connect(daemon.address) as client:
            assert client.put("here").to_here() == "here"


@pytest.mark.parametrize("variables", [{}, {"TENSORHOLD_INSECURE": "false"}, {"TENSORHOLD_INSECURE": "0"}])
def test_an_address_beyond_loopback_needs_insecure(psd, variables):
    result = run(psd, "--listen", NOT_LOOPBACK, "--metrics-listen=off", variables=variables)
    assert result.returncode == 2
    assert "192.0.2.1" in result.stderr
    assert "insecure" in result.stderr


def test_a_metrics_address_beyond_loopback_needs_insecure_too(psd):
    result = run(psd, *FREE_PORTS, "--metrics-listen", NOT_LOOPBACK)
    assert result.returncode == 2
    assert "could read the metrics" in result.stderr


def test_insecure_is_a_switch_that_takes_no_value(psd):
    with Daemon(psd, "--insecure", *FREE_PORTS) as daemon:
        assert daemon.address.startswith("127.0.0.1:")


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen"])
def test_a_port_in_use_is_named(psd, flag):
    with reserved_address(listening=True) as address:
        result = run(psd, *FREE_PORTS, flag, address)
    assert result.returncode == 1
    assert address in result.stderr
    assert "in use" in result.stderr


@pytest.mark.parametrize("request_to_stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_while_a_client_holds_references(psd, request_to_stop):
    with Daemon(psd, *FREE_PORTS) as daemon, ps.connect(daemon.address) as client:
        held = client.put(1)
        assert held.to_here() == 1
        daemon.process.send_signal(request_to_stop)
        assert daemon.process.wait(timeout=30) == 0
        assert f"stopping: got {request_to_stop.name}" in daemon.log
        assert daemon.log.endswith("stopped\n")


def test_it_stops_with_the_process_that_it_follows(psd):
    with (
        subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as followed,
        Daemon(psd, *FREE_PORTS, f"--parent-pid={followed.pid}") as daemon,
    ):
        followed.kill()
        assert daemon.process.wait(timeout=30) == 0
        assert f"process {followed.pid} has ended" in daemon.log
    result = run(psd, *FREE_PORTS, f"--parent-pid={followed.pid}")
    assert result.returncode == 1
    assert f"no process {followed.pid}" in result.stderr


def test_it_serves_on_when_nobody_reads_its_log(psd):
    reading, writing = os.pipe()
    os.close(reading)
    with reserved_address() as address:
        command = [psd, *FREE_PORTS, "--listen", address, "--in-memory"]
        with subprocess.Popen(command, stderr=writing, env=environment()) as process:
            os.close(writing)
            try:
                with ps.connect(address) as client:
                    assert client.call("ps-0", "identity", 5) == 5
            finally:
                process.terminate()
        assert process.returncode == 0


HOSTILE = 'a"b\\c\n{"level":"error"}\x1b[2J%v{}'


def log_with_hostile_holder(psd, psctl, log_format):
    with Daemon(
        psd, *FREE_PORTS, "--log-level=debug", "--log-format", log_format, variables={"TZ": "XXX-9"}
    ) as daemon:
        with ps.connect(daemon.address, name=HOSTILE) as client:
            held = client.put(1)
            held.to_here()
            assert run(psctl, "--addr", daemon.address, "leases", "revoke", HOSTILE, "--yes").returncode == 0
        assert daemon.stop() == 0
        return daemon.log


def test_json_logs_are_one_object_a_line_in_utc(psd, psctl):
    before = datetime.now(UTC).replace(microsecond=0)
    events = [json.loads(line) for line in log_with_hostile_holder(psd, psctl, "json").splitlines()]
    for event in events:
        assert list(event) == ["time", "level", "owner", "message"]
        assert event["owner"] == "ps-0"
        assert before <= datetime.fromisoformat(event["time"]) <= datetime.now(UTC)
    assert any('a"b\\c' in event["message"] for event in events)


def test_a_name_cannot_forge_a_text_log_line(psd, psctl):
    log = log_with_hostile_holder(psd, psctl, "text")
    assert r'a"b\c\n{"level":"error"}\x1b[2J%v{}' in log
    assert all(" ps-0: " in line for line in log.splitlines())


def test_a_failure_to_start_is_logged_in_the_chosen_format(psd):
    with reserved_address(listening=True) as address:
        result = run(psd, *FREE_PORTS, "--listen", address, "--log-format=json", "--log-level=error")
    event = json.loads(result.stderr)
    assert event["level"] == "error"
    assert address in event["message"]


def test_members_that_disagree_on_the_list_refuse_each_other(psd):
    with (
        reserved_address() as a,
        reserved_address() as b,
        reserved_address() as c,
        Daemon(psd, *FREE_PORTS, "--name=a", "--listen", a, f"--members=a={a},b={b}"),
        Daemon(psd, *FREE_PORTS, "--name=b", "--listen", b, f"--members=a={a},b={b},c={c}"),
        ps.connect(a) as client,
    ):
        with pytest.raises(ps.Conflict, match="member") as refused:
            client.call("b", "identity", 1)
        assert refused.value.owner == "b"
        assert client.call("a", "identity", 1) == 1


ZMTP_GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00NULL" + bytes(48)
ZMTP_READY = b"\x04\x1c\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER"


def strangers(seed):
    noise = random.Random(seed)
    yield b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
    for size in (1, 11, 64, 1000, 100_000):
        yield noise.randbytes(size)
        yield ZMTP_GREETING + noise.randbytes(size)
    for size in (0, 7, 8, 64, 248):
        yield ZMTP_GREETING + ZMTP_READY + bytes([0, size]) + noise.randbytes(size)


@pytest.mark.parametrize("seed", range(3))
def test_random_bytes_and_http_on_its_port_change_nothing(psd, seed):
    with Daemon(psd, *FREE_PORTS) as daemon, ps.connect(daemon.address) as client:
        held = client.put("kept")
        host, port = daemon.address.split(":")
        for payload in strangers(seed):
            with socket.create_connection((host, int(port)), timeout=20) as stranger:
                try:
                    stranger.sendall(payload)
                    stranger.shutdown(socket.SHUT_WR)
                    while stranger.recv(4096):
                        pass
                except OSError as error:
                    assert not isinstance(error, TimeoutError)  # psd may hang up, but not hang
        assert held.to_here() == "kept"
        with ps.connect(daemon.address) as newcomer:
            assert newcomer.call("ps-0", "identity", 2) == 2
        assert daemon.stop() == 0
