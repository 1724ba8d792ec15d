"""Programs whose threads gevent has turned into greenlets."""

import textwrap

import pytest
from support.scripts import python

PATCH = "from gevent import monkey; monkey.patch_all()"
IMPORT = "import tensorhold as ps"

PROGRAM = """
    import os, signal, sys, time, gevent

    cluster = ps.local_cluster()
    server = ps.serve(functions={"nap": lambda: time.sleep(0.01) or "woken"})
    client, napper = ps.connect(cluster.address), ps.connect(server.address)
    total = client.parameters("total", 0.0, optimizer=ps.Sum())

    def work():
        total.push(1.0)
        return total.push_async(1.0).then(lambda _: napper.call("ps-0", "nap")).result()

    with ps.observe((events := []).append):
        assert [each.get() for each in [gevent.spawn(work) for _ in range(20)]] == ["woken"] * 20
    assert events and total.pull() == 40

    answer = ps.Future()
    gevent.spawn_later(0.01, answer.set_result, 1)
    assert ps.wait_all([answer.then(lambda done: done.result() + 1)], timeout=30) == [2]
    try:
        ps.Future().result(0.01)
    except ps.Timeout:
        print("timed out")

    cluster.owners[0].kill()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        total.pull(timeout=float("inf"))
    except KeyboardInterrupt:
        print("interrupted")
    napper.call_async("ps-0", "nap")
"""


@pytest.mark.parametrize("start", [(PATCH, IMPORT), (IMPORT, PATCH)], ids=["patched first", "imported first"])
def test_nothing_hangs(start):
    assert python("-c", "\n".join([*start, textwrap.dedent(PROGRAM)])) == "timed out\ninterrupted\n"
