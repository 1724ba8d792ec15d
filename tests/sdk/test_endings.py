"""close() and the interpreter's exit finish the writes that were started, and report what failed."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

import numpy as np
import pytest
from support.programs import run
from support.stored import checkpoints_in, manifest_of
from support.waiting import wait_until

import tensorhold as ps

# Each write is queued behind the one before, so together they outlast any fixed grace.
WRITER = """
    import multiprocessing, os, sys, threading, tensorhold as ps

    def write():
        client = ps.connect(sys.argv[1])
        tally = client.lookup("tally")
        for _ in range(3):
            tally.call_async("add", 0.3)
        return client

    def write_late():
        threading.Thread(target=lambda: (threading.main_thread().join(), write())).start()
        ps.connect(sys.argv[1])

    def in_child(method, target):
        (child := multiprocessing.get_context(method).Process(target=target)).start()
        child.join()
"""

ENDINGS = {
    "exit": "client = write()",
    "dropped": "write()",
    "close": "write().close(); os._exit(0)",
    "exception": "sys.excepthook = lambda *_: None; write(); raise KeyError",
    "fork": "in_child('fork', write)",
    "forkserver": "in_child('forkserver', write)",
    "child's thread": "in_child('fork', write_late)",
}


class Tally:
    def __init__(self):
        self._count = 0

    def add(self, seconds):
        time.sleep(seconds)
        self._count += 1
        return self._count


@contextmanager
def paused(owner):
    os.kill(owner.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, owner.pid, os.WSTOPPED | os.WNOWAIT)
    try:
        yield
    finally:
        os.kill(owner.pid, signal.SIGCONT)


@pytest.fixture
def owner():
    with ps.local_cluster() as cluster:
        yield cluster.owners[0]


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_ending_finishes_the_calls_that_were_started(ending, tmp_path):
    script = tmp_path / "writer.py"
    script.write_text(f"{textwrap.dedent(WRITER)}\nif __name__ == '__main__':\n    {ENDINGS[ending]}\n")
    with ps.serve(functions={"Tally": Tally}) as server, ps.connect(server.address) as client:
        client.bind("tally", tally := client.remote("ps-0", "Tally"))
        finished = run(sys.executable, script, server.address)
        assert (finished.returncode, finished.stderr) == (int(ending == "exception"), "")
        assert tally.call("add", 0) == 4


def test_exit_waits_for_a_slow_owner_to_take_every_kind_of_write(python, owner):
    process = python(
        """
        client = ps.connect(sys.argv[1])
        total = client.parameters("total", np.zeros(1 << 20, np.float32), optimizer=ps.Sum())
        rows = client.table("rows", 1, init=ps.Zeros(), optimizer=ps.Sum())
        input("connected\\n")
        for _ in range(10):
            total.push_async(np.ones(1 << 20, np.float32))
            rows.push_async([7], [[1.0]])
        client.publish_async("latest", np.ones(3))
        print("exiting")
        """,
        owner.address,
    )
    assert process.stdout.readline() == "connected\n"
    with paused(owner):
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "exiting\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1.5)
    assert process.communicate(timeout=60) == ("", "")
    with ps.connect(owner.address) as client:
        assert np.unique(client.parameters("total").pull()).tolist() == [10]
        assert client.table("rows").pull(7) == 10
        assert client.latest("latest").version == 1


PUSHER = """
    client = ps.connect(sys.argv[1])
    total = client.parameters("total", 0.0, optimizer=ps.Sum())
    input("connected\\n")
    for _ in range(3):
        total.push_async(1.0, timeout=float(sys.argv[2]))
    exec(sys.argv[3])
"""


@pytest.mark.parametrize("ending", ["", "client.close()"])
def test_writes_end_at_their_deadlines_and_are_reported(python, owner, ending):
    process = python(PUSHER, owner.address, 0.5, ending)
    assert process.stdout.readline() == "connected\n"
    owner.kill()
    _, errors = process.communicate("\n", timeout=60)
    assert errors.count("3 asynchronous calls") == 1
    assert "Unavailable: push 'total' on ps-0" in errors


@pytest.mark.parametrize("ending", ["", "client.close()"])
def test_ctrl_c_cuts_the_wait_short_and_what_was_left_is_reported(python, owner, ending):
    process = python(PUSHER, owner.address, 3600, f"print('ending'); {ending}")
    assert process.stdout.readline() == "connected\n"
    owner.kill()
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "ending\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert errors.count("3 asynchronous calls") == 1
    assert "Closed: push 'total' on ps-0" in errors


def test_exit_gives_up_a_read_quietly(python, owner):
    process = python(
        """
        client = ps.connect(sys.argv[1], timeout=3600)
        total = client.parameters("total", 0.0, optimizer=ps.Sum(), consistency=ps.Sync(2))
        total.push(1.0)
        waiting = total.pull_async()
        """,
        owner.address,
    )
    assert process.communicate(timeout=60) == ("", "")


def test_exit_reports_a_failure_that_a_callback_only_passed_on(python, owner):
    process = python(
        """
        child = ps.connect(sys.argv[1]).call_async("ps-0", "missing").then(lambda done: done.result())
        while not child.done():
            pass
        """,
        owner.address,
    )
    assert "tensorhold.NotFound" in process.communicate(timeout=60)[1]


def test_a_collected_client_reports_too(owner, caplog):
    ps.connect(owner.address).call_async("ps-0", "missing")
    with ps.connect(owner.address) as other:
        wait_until(lambda: other.debug_info() and "NotFound" in caplog.text)


def test_a_server_finishes_its_own_clients_writes_before_its_last_checkpoint(tmp_path):
    with ps.serve(data_dir=tmp_path) as server:
        total = server.client.parameters("total", np.zeros(1 << 20, np.float32), optimizer=ps.Sum())
        for _ in range(20):
            total.push_async(np.ones(1 << 20, np.float32))
        server.close(timeout=60)
    with ps.serve(data_dir=tmp_path) as server:
        assert server.client.parameters("total").pull()[0] == 20


CHAINS = {
    "behind a read": ("total.pull_async().then(lambda _: (time.sleep(0.5), total.push_async(1.0)))", 1),
    "behind each other": (
        "last = total.push_async(1.0)\nfor _ in range(49): last = last.then(lambda _: total.push_async(1.0))",
        50,
    ),
}


@pytest.mark.parametrize(("chain", "pushes"), CHAINS.values(), ids=CHAINS)
def test_exit_finishes_the_writes_that_wait_in_callbacks(python, owner, chain, pushes):
    with ps.connect(owner.address) as client:
        total = client.parameters("total", 0.0, optimizer=ps.Sum())
        opening = "import time; total = ps.connect(sys.argv[1]).parameters('total')"
        assert python(f"{opening}\n{chain}", owner.address).communicate(timeout=60) == ("", "")
        assert total.pull() == pushes


def test_exit_reports_a_write_behind_a_read_that_it_gave_up(python, owner):
    process = python(
        """
        client = ps.connect(sys.argv[1], timeout=3600)
        total = client.parameters("total", 0.0, optimizer=ps.Sum(), consistency=ps.Sync(2))
        total.push(1.0)
        total.pull_async().then(lambda _: total.push(1.0))
        """,
        owner.address,
    )
    assert "cut off a then() callback" in process.communicate(timeout=60)[1]


def test_a_callback_that_always_adds_another_does_not_hold_up_exit(python, owner):
    process = python(
        """
        total = ps.connect(sys.argv[1]).parameters("total", 0.0, optimizer=ps.Sum())
        def again(_):
            return total.push_async(1.0).then(again)
        again(None)
        """,
        owner.address,
    )
    process.communicate(timeout=60)
    assert process.returncode == 0


def test_exit_stops_every_server_though_one_fails_its_last_checkpoint(python, tmp_path):
    process = python(
        """
        import pathlib, shutil
        folder = pathlib.Path(sys.argv[1])
        for name in "abc":
            ps.serve(name, data_dir=folder / name)
        for name in "ac":
            shutil.rmtree(folder / name)
            (folder / name).touch()
        """,
        tmp_path,
    )
    assert process.communicate(timeout=60)[1].count("did not stop cleanly") == 2
    assert [manifest_of(folder)["cause"] for folder in checkpoints_in(tmp_path / "b")] == ["stop"]
