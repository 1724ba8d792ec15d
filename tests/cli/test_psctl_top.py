"""psctl top, in a pipe and on a terminal."""

import json
import re
import signal
import threading

import numpy as np
import pytest
from support.terminal import Terminal

LEAVES_THE_SCREEN = b"\x1b[?7h\x1b[?25h\x1b[?1049l"


@pytest.fixture
def load(alice):
    """Calls that carry 4,000 bytes each way to ps-1, and as many that fail there."""
    done = threading.Event()

    def call():
        while not done.is_set():
            alice.call("ps-1", "identity", np.zeros(1000, np.float32))
            with pytest.raises(Exception, match="missing"):
                alice.call("ps-1", "missing")

    caller = threading.Thread(target=call)
    caller.start()
    yield
    done.set()
    caller.join()


def test_rates_agree_with_what_a_client_does(ctl, load):
    quiet, busy = ctl.json("top")
    assert (quiet["name"], quiet["requests_per_second"], quiet["mean_request_seconds"]) == ("ps-0", 0, None)
    calls = busy["requests_per_second"] / 2
    assert calls > 0
    assert busy["errors_per_second"] == pytest.approx(calls, abs=1)
    assert busy["received_bytes_per_second"] == pytest.approx(4000 * calls, abs=4000)
    assert busy["sent_bytes_per_second"] == busy["received_bytes_per_second"]
    assert busy["cpu_percent"] > quiet["cpu_percent"]


def test_count_prints_so_many_tables(ctl):
    assert [len(table) for table in ctl.tables("top", "--count=3", "--interval=10ms")] == [2, 2, 2]
    assert len(json.loads(ctl("top", "--interval=10ms", "--where=name=ps-1", "-ojson").stdout)) == 1


def test_the_live_view_follows_the_cluster_and_the_window(ctl, cluster, alice):
    with Terminal(*ctl.command, "top", "--interval=100ms") as terminal:
        terminal.await_text(lambda text: "2 of 2 owners" in text and "No named objects." in text)
        assert not terminal.echoes
        alice.parameters("evil\x1b[2J", np.zeros(3))
        terminal.await_text(lambda text: r"evil\x1b[2J" in text and "No named objects." not in text)

        cluster.owners[1].kill()
        terminal.await_text(lambda text: re.search(r"no answer from ps-1[\s\S]*ps-1 +down", text))
        assert terminal.look_of("down  ").fg == "red"
        cluster.owners[1].start()
        terminal.await_text(lambda text: re.search(r"ps-1 +up +\d", text) and "no answer" not in text)

        terminal.resize(40, 4)
        terminal.await_text(lambda text: re.fullmatch(r"2 of 2 owners.*\n\nNAME.{35}>\nps-0.{35}>", text))
        terminal.type("q")
        assert terminal.await_end() == 0
        assert terminal.written.endswith(LEAVES_THE_SCREEN)


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "Ctrl-Z"])
def test_the_terminal_is_left_as_it_was(ctl, how):
    with Terminal(*ctl.command, "top", "--interval=1h") as terminal:
        terminal.await_text(lambda text: "ps-1" in text)
        if how == "SIGTERM":
            terminal.process.terminate()
        else:
            terminal.type("\x03" if how == "Ctrl-C" else "\x1a")
        terminal.await_text(lambda _: terminal.written.endswith(LEAVES_THE_SCREEN))
        assert terminal.echoes
        if how == "Ctrl-Z":
            terminal.await_text(lambda _: terminal.process.send_signal(signal.SIGCONT) or not terminal.echoes)
            terminal.type("q")
        assert terminal.await_end() == 0
