"""Workers that shut down, die, join and leave, and how an operator sees them."""

import json
import os
import signal
import threading
import time
import urllib.request

import pytest
from support.programs import run
from support.waiting import wait_until

import tensorhold as ps

from .jobs import job, join, kill, rpc

torch = pytest.importorskip("torch")

HELD = []


def hold(rref):
    HELD.append(rref)


def fetch_held():
    return HELD[-1].to_here()


def make_on(worker):
    return rpc.remote(worker, torch.ones, args=(2,))


def block():
    threading.Event().wait()


def start_a_context_on(worker):
    rpc.autograd.context().__enter__()
    rpc.rpc_sync(worker, torch.neg, args=(torch.ones(2, requires_grad=True),))


def counts(worker):
    return rpc.rpc_sync(worker, own_counts)


def own_counts():
    info = rpc.get_debug_info()
    return info["num_owner_rrefs"], info["num_autograd_contexts"]


def relay(hops, path):
    time.sleep(0.05)
    if hops:
        rpc.rpc_async(hops % 3, relay, args=(hops - 1, path))
    else:
        open(path, "w").close()


def gather(names):
    return rpc.all_gather(rpc.get_worker_info().id, names)


@job(3)
def test_calls_to_a_killed_worker_fail_long_before_their_timeouts_and_it_leaks_nothing():
    rpc.rpc_sync("w2", hold, args=(rpc.remote("w1", torch.ones, args=(2,)),))
    rpc.rpc_sync("w2", start_a_context_on, args=("w1",))
    assert counts("w1") == (1, 1)
    owned, blocked = rpc.remote("w2", torch.ones, args=(2,)), rpc.rpc_async("w2", block, timeout=0)
    kill("w2")
    # Silence alone would be Unavailable, after 10 s.
    for use in (
        blocked.wait,
        owned.to_here,
        lambda: rpc.rpc_sync("w2", block),
        rpc.rpc_async("w2", block).wait,
    ):
        with pytest.raises(ps.OwnerLost, match="w2"):
            use()
    wait_until(lambda: counts("w1") == (0, 0), timeout=60)


@job(3, on=2)
def test_the_survivors_serve_on_and_shut_down_without_rank_0():
    kill("w0")
    with pytest.raises(ps.OwnerLost, match="w0"):
        rpc.barrier()
    assert rpc.rpc_sync("w1", torch.neg, args=(torch.ones(1),)) == -1


@job(3)
def test_a_collective_names_the_worker_that_died():
    other = rpc.rpc_async("w1", gather, args=(["w0", "w1"],))
    assert gather(["w1", "w0"]) == other.wait() == {"w0": 0, "w1": 1}
    other = rpc.rpc_async("w1", gather, args=(None,))
    kill("w2")
    for wait in (rpc.barrier, other.wait):
        with pytest.raises(ps.OwnerLost, match="w2"):
            wait()


@job()
def test_a_paused_worker_is_not_taken_for_dead():
    pid = rpc.rpc_sync("w1", os.getpid)
    os.kill(pid, signal.SIGSTOP)
    asked = rpc.rpc_async("w1", os.getpid)
    threading.Timer(1, os.kill, (pid, signal.SIGCONT)).start()
    assert asked.wait() == pid


@job(3)
def test_shutdown_waits_for_calls_that_calls_have_started():
    store = os.environ["JOB_STORE"]
    rpc.rpc_async("w1", relay, args=(12, f"{store}.arrived"))
    stale = rpc.RRef(1)
    rpc.shutdown()
    assert os.path.exists(f"{store}.arrived")
    with pytest.raises(ps.Closed, match="init_rpc"):
        rpc.rpc_sync("w1", os.getpid)
    join("alone", 0, 1, f"{store}2")
    with pytest.raises(ps.Closed, match="shutdown"):
        rpc.rpc_sync("alone", hold, args=(stale,))


@job(3, is_open=True)
def test_in_an_open_group_references_pass_between_workers_and_one_may_leave_and_return():
    rpc.rpc_sync("w1", hold, args=(rpc.rpc_sync("w1", make_on, args=("w2",)),))
    assert rpc.rpc_sync("w1", fetch_held).tolist() == [1, 1]
    rpc.rpc_sync("w1", hold, args=(rpc.RRef("first"),))
    assert rpc.rpc_sync("w1", fetch_held) == "first"

    rpc.shutdown()
    with pytest.raises(ps.Conflict, match="w1"):
        join("w1", 5, None, os.environ["JOB_STORE"])
    join("w0", 0, None, os.environ["JOB_STORE"])
    with pytest.raises(ps.OwnerLost, match="w0"):
        rpc.rpc_sync("w1", fetch_held)
    rpc.rpc_sync("w1", hold, args=(rpc.RRef("second"),))
    assert rpc.rpc_sync("w1", fetch_held) == "second"

    kill("w2")
    wait_until(lambda: [info.name for info in rpc.get_worker_infos()] == ["w0", "w1"])
    with pytest.raises(ps.OwnerLost, match="w2"):
        rpc.rpc_sync("w2", os.getpid)


@job(metrics_listen="127.0.0.1:0")
def test_psctl_and_the_metrics_show_a_jobs_references_by_the_programs_lines():
    from conftest import BUILD

    held = rpc.remote("w1", torch.ones, args=(1 << 18,))
    held.to_here()
    server = rpc.get_server()
    listed = run(BUILD / "bin" / "psctl", "--addr", server.address, "refs", "-o", "json")
    (row,) = json.loads(listed.stdout)
    assert (row["owner"], row["holders"], row["type"], row["bytes"]) == ("w1", ["w0"], "Tensor", 1 << 20), row
    assert "test_groups.py:" in row["sites"][0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.metrics_url) as page:
        assert b"tensorhold_rref_owned" in page.read()
