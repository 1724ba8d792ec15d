from contextlib import ExitStack

import pytest
from support.counts import LEASE, PATIENCE
from support.peer import Peer
from support.programs import reserved_address
from support.proxy import Proxy

import tensorhold as ps


@pytest.fixture
def stack():
    with ExitStack() as entered:
        yield entered


@pytest.fixture
def connect(stack):
    """connect(address) gives a client whose lease no test outlasts."""

    def open_client(address, **options):
        options = {"timeout": PATIENCE, "lease_ttl": 10 * PATIENCE} | options
        return stack.enter_context(ps.connect(address, **options))

    return open_client


@pytest.fixture
def client(cluster, connect):
    return connect(cluster.address)


@pytest.fixture
def proxy_to(stack):
    """proxy_to(owner): its clients reach this owner through it, and the other owners directly."""
    return lambda owner: stack.enter_context(Proxy(owner.address))


@pytest.fixture
def peer(stack):
    """peer(address) starts a process with a `client`, by default on a short lease."""

    def start(address, **options):
        started = stack.enter_context(Peer())
        options = {"timeout": PATIENCE, "lease_ttl": LEASE} | options
        started.run("client = ps.connect(address, **options)", address=address, options=options)
        return started

    return start


@pytest.fixture
def serve(stack):
    """serve(owners, name=function, ...) starts owners with one worker thread each, and gives them by name."""

    def start(owners=1, /, **functions):
        members = {f"ps-{i}": stack.enter_context(reserved_address()) for i in range(owners)}
        options = {"members": members, "functions": functions, "threads": 1, "lease_ttl": 10 * PATIENCE}
        return {
            name: stack.enter_context(ps.serve(name, listen=address, **options))
            for name, address in members.items()
        }

    return start
