"""The error classes, and arguments of the wrong type."""

import logging
import pickle
import socket

import numpy as np
import pytest

import tensorhold as ps


@pytest.mark.parametrize("cls", ps.Error.__subclasses__(), ids=lambda cls: cls.__name__)
def test_every_error_is_public_and_survives_pickling(cls):
    assert getattr(ps, cls.__name__) is cls
    outcomes = {"ps-0": "ran", "ps-1": "unknown"}
    copy = pickle.loads(
        pickle.dumps(cls("what happened", owner="ps-1", outcome="partial", outcomes=outcomes))
    )
    assert (type(copy), str(copy)) == (cls, "what happened")
    assert (copy.owner, copy.outcome, copy.outcomes) == ("ps-1", "partial", outcomes)


def test_an_owners_error_says_where_it_happened(shared_client):
    with pytest.raises(ps.NotFound, match="nothing\\W") as raised:
        shared_client.call("ps-1", "nothing")
    assert (raised.value.owner, raised.value.outcome) == ("ps-1", "not_run")


def test_no_daemon_is_a_connection_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=address) as raised:
            ps.connect(address, timeout=0.2)
    assert isinstance(raised.value, ps.Unavailable)


def test_a_deadline_is_a_timeout_error(serving):
    never = ps.Future()
    with pytest.raises(TimeoutError) as raised:
        serving(wait=lambda: never).call("ps-0", "wait", timeout=0.1)
    assert isinstance(raised.value, ps.Timeout)
    assert raised.value.outcome == "unknown"


def test_broken_utf8_in_a_message_is_escaped(python):
    process = python("""
        import os
        os.environb[b"TENSORHOLD_ADDR"] = b"caf\\xe9"
        try:
            ps.connect(timeout=1)
        except ps.InvalidArgument as error:
            print(error)
    """)
    out, err = process.communicate(timeout=60)
    assert ("caf\\xe9" in out, err) == (True, "")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda client: ps.connect(7420), "address must be a str, not int"),
        (lambda client: ps.connect(client.members()[0].address, timeout=None), "timeout must be a number"),
        (lambda client: ps.local_cluster("two"), "owners must be"),
        (lambda client: ps.local_cluster(args="--threads 1"), "args must be a list of str"),
        (lambda client: ps.serve(functions=[print]), "functions must be a dict"),
        (lambda client: ps.serve(functions={"f": 1}), "functions must map names to functions"),
        (lambda client: ps.serve(plugins="lib.so"), "plugins must be a list of str"),
        (lambda client: ps.observe(None), "takes a callable"),
        (lambda client: ps.observe(print, sample=2), "sample must be from 0 to 1"),
        (lambda client: ps.Future().then(None), "takes a callable"),
        (lambda client: ps.Future().set_exception(KeyError), "takes an exception"),
        (lambda client: client.call(0, "identity"), "owner must be a str, not int"),
        (lambda client: client.call("ps-0", np.add), "function must be a str"),
        (lambda client: client.call("ps-0", "identity", 1, timeout="1s"), "timeout must be a number"),
        (lambda client: client.put(1, timeout=-1), "-1"),
        (lambda client: client.put(1).share(uses=-1), "uses must be an int"),
        (lambda client: client.adopt(None), "must be a str, not NoneType"),
        (lambda client: client.bind("name", 1), "takes an RRef, not int"),
        (lambda client: client.parameters("p", [1.0], optimizer=ps.SGD), "optimizer must be"),
        (lambda client: client.parameters("p", [1.0], consistency="sync"), "consistency must be"),
        (lambda client: client.parameters("p", {"w": [1.0]}, frozen="w"), "frozen must be a list of str"),
    ],
)
def test_misuse_is_a_value_error_in_the_users_terms(shared_client, misuse, message):
    with pytest.raises(ValueError, match=message) as raised:
        misuse(shared_client)
    assert isinstance(raised.value, ps.InvalidArgument)


def test_close_reports_the_lines_that_made_what_is_still_held(client, caplog):
    def make():
        return client.put(1)

    held = [make(), make(), make()]
    held.pop().release()
    site = f"{__file__}:{make.__code__.co_firstlineno + 1}"
    with caplog.at_level(logging.INFO, "tensorhold"):
        assert client.close() == [ps.HeldAtClose(site, 2)]
    assert [(record.name, record.levelname) for record in caplog.records] == [("tensorhold", "INFO")]
    assert site in caplog.text
    assert (client.closed, client.close()) == (True, [])
    for use in (held[0].to_here, make, client.objects):
        with pytest.raises(ps.Closed):
            use()
