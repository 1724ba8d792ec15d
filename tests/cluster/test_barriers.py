"""Barriers, and giving up on an owner that does not answer."""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.waiting import wait_until

import tensorhold as ps

PARTY = """
import sys, time, tensorhold as ps
client = ps.connect(sys.argv[1], name="doomed", lease_ttl=0.5)
client.barrier("step", int(sys.argv[2]))
time.sleep(120)
"""


@pytest.fixture
def party(cluster):
    """party(count) starts a process that comes to the barrier once."""
    started = []

    def start(count):
        started.append(subprocess.Popen([sys.executable, "-c", PARTY, cluster.address, str(count)]))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def await_waiters(client, count):
    wait_until(lambda: client.debug_info("ps-0")["agent.server_active_calls"] == count, timeout=60)


def test_nobody_passes_before_all_have_come(cluster):
    arrivals = []

    def step(_):
        with ps.connect(cluster.address) as client:
            for round_number in range(50):
                arrivals.append(round_number)
                client.barrier("step", 4)
                assert arrivals.count(round_number) == 4

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, range(4)))


def test_a_party_that_gave_up_no_longer_counts(client):
    for _ in range(2):
        with pytest.raises(ps.Timeout, match="step"):
            client.barrier("step", 2, timeout=0.1)
    client.barrier("step", 1)
    for name, parties in (("", 1), ("step", 0), ("step", "2")):
        with pytest.raises(ps.InvalidArgument):
            client.barrier(name, parties)


def test_a_party_that_comes_again_at_once_does_not_meet_itself(cluster, client):
    """The paused owner reads both visits in one go."""
    client.barrier("step", 1)
    owner = cluster.owners[0].pid
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.barrier, "step", 2, timeout=2)
        wait_until(lambda: first.done() or client.debug_info("ps-0")["agent.server_active_calls"] == 1)
        os.kill(owner, signal.SIGSTOP)
        assert isinstance(first.exception(), ps.Timeout | ps.Unavailable)
    threading.Timer(0.2, os.kill, (owner, signal.SIGCONT)).start()
    with pytest.raises(ps.Timeout, match="step"):
        client.barrier("step", 2, timeout=2)


def test_a_party_that_dies_while_it_waits_is_named(client, party):
    doomed = party(3)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(client.barrier, "step", 3)
        await_waiters(client, 2)
        with pytest.raises(ps.Conflict, match="3 parties"):
            client.barrier("step", 2)
        doomed.kill()
        with pytest.raises(ps.Unavailable, match=f"doomed.*{doomed.pid}"):
            waiting.result()


@pytest.mark.parametrize("is_noticed_first", [False, True])
def test_a_party_that_dies_between_rounds_is_named_once(client, party, is_noticed_first):
    doomed = party(2)
    client.barrier("step", 2)
    doomed.kill()
    if is_noticed_first:
        wait_until(lambda: client.debug_info("ps-0")["num_leases"] == 1)
    with pytest.raises(ps.Unavailable, match="doomed"):
        client.barrier("step", 2)
    party(2)
    client.barrier("step", 2)


def test_calls_give_up_on_a_dead_owner_and_work_again_when_it_is_back(cluster):
    with ps.connect(cluster.address, timeout=math.inf, give_up_after=1) as client:
        assert client.call("ps-1", "identity", 1) == 1
        cluster.owners[1].kill()
        for _ in range(2):
            with pytest.raises(ps.Unavailable, match="ps-1"):
                client.call("ps-1", "identity", 1)
        cluster.owners[1].start()
        wait_until(lambda: client.call_async("ps-1", "identity", 1).exception() is None)
    with pytest.raises(ps.InvalidArgument, match="give_up_after"):
        ps.connect(cluster.address, give_up_after=0)


def test_a_slow_function_is_not_given_up_and_a_servers_client_has_its_timeout():
    with ps.serve(functions={"nap": time.sleep}, timeout=0.2, give_up_after=1) as server:
        assert server.client.call("ps-0", "nap", 1.5, timeout=30) is None
        with pytest.raises(ps.Timeout):
            server.client.call("ps-0", "nap", 1)
    with pytest.raises(ps.InvalidArgument, match="timeout"):
        ps.serve(timeout=0)
