"""How long a wait without a timeout lasts on a chain of then()."""

import asyncio
import threading
import time

import pytest

import tensorhold as ps

PATIENCE = 0.4  # in place of a minute


@pytest.fixture
def client(serving, monkeypatch):
    monkeypatch.setattr("tensorhold._future.DEFAULT_TIMEOUT", PATIENCE)
    return serving(nap=lambda: time.sleep(3 * PATIENCE) or "woken")


def nap(client):
    return client.call_async("ps-0", "nap")


def passed_on(future):
    return future.then(lambda done: done.result()).then(lambda done: done.result())


CALLBACKS = {
    "gives a request": nap,
    "gives a chain": lambda client: passed_on(nap(client)),
    "makes a call": lambda client: client.call("ps-0", "nap"),
    "waits for a chain": lambda client: passed_on(nap(client)).result(),
}


@pytest.mark.parametrize("callback", CALLBACKS.values(), ids=CALLBACKS)
def test_a_chain_waits_for_a_request_in_its_middle(client, callback):
    def chain():
        return passed_on(client.call_async("ps-0", "identity", 1).then(lambda _: callback(client)))

    async def gathered():
        return await asyncio.gather(chain(), chain())

    awaited = []
    (loop := threading.Thread(target=lambda: awaited.extend(asyncio.run(gathered())))).start()
    assert ps.wait_all([chain(), chain()]) == ["woken"] * 2
    loop.join()
    assert awaited == ["woken"] * 2


def test_a_chain_that_stands_still_in_python_code_times_out(client):
    release = threading.Event()
    first = client.call_async("ps-0", "identity", 1)
    gate = ps.Future()
    circle = gate.then(lambda _: circle.then(id))
    gate.set_result(None)
    for stuck in (first.then(lambda _: release.wait()), first.then(lambda _: gate.then(lambda _: circle))):
        with pytest.raises(ps.Timeout):
            passed_on(stuck).result()
    release.set()
