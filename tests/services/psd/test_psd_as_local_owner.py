"""How the processes of a local cluster relate to the one that started them."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.programs import has_ended, http_get
from support.waiting import wait_until

import tensorhold as ps

# It polls, since Python would not notice a signal that came just before a blocking read.
PARENT = """
import select, sys
import tensorhold as ps

with ps.local_cluster(owners=2) as cluster:
    try:
        print(cluster.address, *(owner.pid for owner in cluster.owners), flush=True)
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            pass
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        sys.stdin.read()
"""


@pytest.fixture
def parent():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PARENT], text=True, process_group=0, **pipes) as process:
        yield process


def serves(address):
    with ps.connect(address) as client:
        return all(client.call(member.name, "identity", 1) == 1 for member in client.members())


def test_owners_end_when_their_parent_is_killed(parent):
    _, *pids = parent.stdout.readline().split()
    assert [has_ended(pid) for pid in pids] == [False, False]
    parent.kill()
    wait_until(lambda: all(map(has_ended, pids)), timeout=30)


def test_owners_do_not_see_their_parents_ctrl_c(parent):
    address, *pids = parent.stdout.readline().split()
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.stdout.readline() == "interrupted\n"
    assert all(os.getpgid(int(pid)) != parent.pid for pid in pids)
    assert serves(address)


def test_owners_outlive_the_thread_that_started_them():
    with ThreadPoolExecutor(1) as thread:
        started = thread.submit(ps.local_cluster).result()
    with started as cluster:
        assert serves(cluster.address)


def test_an_owner_keeps_its_ports_while_it_is_down(cluster):
    owner = cluster.owners[1]
    owner.kill()
    with socket.socket() as rival, pytest.raises(OSError, match="in use"):
        rival.bind(("127.0.0.1", int(owner.address.split(":")[1])))
    owner.start()
    assert serves(owner.address)
    assert 'owner="ps-1"' in http_get(owner.metrics_url)


def test_a_paused_owner_still_stops_cleanly(cluster):
    os.kill(cluster.owners[0].pid, signal.SIGSTOP)
    assert cluster.owners[0].stop() == 0


def test_settings_in_the_parents_environment_do_not_reach_owners(monkeypatch):
    monkeypatch.setenv("TENSORHOLD_THREADS", "not a number")
    with ps.local_cluster() as cluster:
        assert serves(cluster.address)


def test_a_failed_start_is_reported_in_psds_words():
    with pytest.raises(ps.Unavailable, match="status 2: unknown flag '--thraeds'; did you mean '--threads'"):
        ps.local_cluster(owners=2, args=["--thraeds", "2"])
