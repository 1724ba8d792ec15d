"""Ctrl-C ends any wait, and the client goes on working."""

import os
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from support.waiting import wait_until

import tensorhold as ps

FOREVER = float("inf")


@contextmanager
def paused(owners):
    def stopped(owner):
        with open(f"/proc/{owner.pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] == "T"

    try:
        for owner in owners:
            os.kill(owner.pid, signal.SIGSTOP)
        wait_until(lambda: all(map(stopped, owners)))
        yield
    finally:
        for owner in owners:
            os.kill(owner.pid, signal.SIGCONT)


@contextmanager
def interrupted():
    """Sends SIGINT to this process a moment into the block, which must end with KeyboardInterrupt."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, previous)


def flood(client, model, ref):
    while True:
        model.push_async(np.zeros(1 << 20, np.float32), timeout=FOREVER)


WAITS = {
    "connect": lambda client, model, ref: ps.connect(client.members()[0].address, timeout=FOREVER),
    "call": lambda client, model, ref: client.call("ps-0", "identity", 1),
    "large put": lambda client, model, ref: client.put(np.zeros(1 << 25)).to_here(),
    "to_here": lambda client, model, ref: ref.to_here(),
    "share": lambda client, model, ref: ref.share(),
    "pull": lambda client, model, ref: model.pull(),
    "push": lambda client, model, ref: model.push(np.zeros(1 << 20, np.float32)),
    "back-pressure": flood,
    "parameters": lambda client, model, ref: client.parameters("other", [1.0]),
    "drop": lambda client, model, ref: client.drop("other"),
    "objects": lambda client, model, ref: client.objects(),
    "flush": lambda client, model, ref: (model.pull_async(), client.flush()),
    "request's future": lambda client, model, ref: model.pull_async().result(),
    "child future": lambda client, model, ref: model.pull_async().then(id).result(),
    "manual future": lambda client, model, ref: ps.Future().result(FOREVER),
    "wait_all": lambda client, model, ref: ps.wait_all([ref.to_here_async()]),
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_that_has_no_deadline(cluster, wait):
    with ps.connect(cluster.address, timeout=FOREVER) as client:
        model = client.parameters("p", np.ones(1 << 20, np.float32), optimizer=ps.Sum())
        ref = client.put("still here")
        client.flush()
        with paused(cluster.owners), interrupted():
            WAITS[wait](client, model, ref)
        assert ref.to_here(timeout=20) == "still here"
        assert (model.pull(timeout=20) == 1).all()


def test_nothing_touches_out_after_ctrl_c(cluster, client):
    model = client.parameters("p", np.ones(1 << 20, np.float32))
    out = np.zeros(1 << 20, np.float32)
    with paused(cluster.owners), interrupted():
        model.pull(out)
    model.pull()  # it comes after the interrupted one on every owner
    assert not out.any()


def test_a_handler_that_does_not_raise_leaves_the_wait_alone(serving):
    answer = ps.Future()

    def later():
        os.kill(os.getpid(), signal.SIGUSR1)
        return answer

    previous = signal.signal(signal.SIGUSR1, lambda *_: answer.set_result("handled"))
    try:
        assert serving(later=later).call("ps-0", "later") == "handled"
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_ctrl_c_in_a_callback_reaches_the_program_and_spares_the_siblings():
    future = ps.Future()
    slow = future.then(lambda _: time.sleep(60))
    sibling = future.then(lambda done: done.result())
    with interrupted():
        future.set_result(1)
    assert isinstance(slow.exception(), KeyboardInterrupt)
    assert sibling.result() == 1
