"""psctl up."""

import contextlib
import json
import os
import signal
import subprocess

import pytest
from support.programs import environment, has_ended, reserved_address, run
from support.waiting import wait_until

import tensorhold as ps


@contextlib.contextmanager
def up(psctl, *words):
    """Gives the process, and the owners that it announces."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [psctl, "-o", "json", "up", *words], text=True, env=environment(), **pipes
    ) as process:
        try:
            listing = ""
            while not listing.endswith("]\n"):
                line = process.stdout.readline()
                assert line, process.stderr.read()
                listing += line
            yield process, json.loads(listing)
        finally:
            process.kill()


@pytest.mark.parametrize("request_to_stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_until_a_signal(psctl, request_to_stop):
    with up(psctl, "--owners", "3", "--port", "0", "--", "--threads", "5") as (process, owners):
        assert [owner["name"] for owner in owners] == ["ps-0", "ps-1", "ps-2"]
        with ps.connect(owners[0]["address"]) as client:
            assert client.debug_info("ps-2")["agent.thread_pool_size"] == 5
        process.send_signal(request_to_stop)
        assert process.wait(timeout=30) == 0
        assert all(has_ended(owner["pid"]) for owner in owners)
        assert "export TENSORHOLD_ADDR=" + ",".join(o["address"] for o in owners) in process.stderr.read()


def test_it_takes_the_default_port_if_that_is_free_and_another_if_not(psctl, default_ports):
    with up(psctl) as (_, (first,)):
        if first["address"] != "127.0.0.1:7420":
            pytest.skip("the default port 7420 is in use")
        assert json.loads(run(psctl, "status", "-o", "json").stdout)[0]["pid"] == first["pid"]
        with up(psctl) as (_, (second,)):
            assert second["address"] != first["address"]
    wait_until(lambda: has_ended(first["pid"]) and has_ended(second["pid"]), timeout=30)


def test_it_says_when_an_owner_ends_and_fails_when_none_is_left(psctl):
    with up(psctl, "--owners=2", "--port=0") as (process, owners):
        os.kill(owners[1]["pid"], signal.SIGKILL)
        assert "psctl: ps-1 has ended on signal 9\n" in iter(process.stderr.readline, "")
        with ps.connect(owners[0]["address"]) as client:
            assert client.call("ps-0", "identity", 1) == 1
        os.kill(owners[0]["pid"], signal.SIGKILL)
        assert process.wait(timeout=30) == 1
        assert "no owner is left" in process.stderr.read()


def test_a_port_in_use_and_a_flag_that_psd_refuses_are_named(psctl):
    with reserved_address(listening=True) as address:
        result = run(psctl, "up", "--port", address.split(":")[1])
    assert (result.returncode, result.stdout) == (1, "")
    assert address in result.stderr
    result = run(psctl, "up", "--port=0", "--", "--leak-after", "soon")
    assert (result.returncode, result.stdout) == (1, "")
    assert "'soon' is not a duration" in result.stderr


def test_with_copies_it_has_as_many_owners_and_all_partitions_are_ok(psctl):
    with up(psctl, "--copies=2", "--port=0") as (process, owners):
        assert len(owners) == 2
        assert run(psctl, "--addr", owners[0]["address"], "partitions").returncode == 0
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == 0
    result = run(psctl, "up", "--owners=2", "--copies=3", "--port=0")
    assert (result.returncode, result.stdout) == (2, "")
    assert "3 owners" in result.stderr
