"""Whole messages through shared memory: who gets that link, and what is left when a peer has gone."""

import os
from pathlib import Path

import numpy as np
import pytest
from support.peer import paused
from support.programs import metric
from support.waiting import wait_until

import tensorhold as ps


@pytest.fixture
def owner(stack):
    return stack.enter_context(ps.local_cluster()).owners[0]


def shared_leases(owner):
    return metric(owner.metrics_url, "tensorhold_shared_leases")


def channels_in(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:th-link")


def descriptors_in(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def call_until_moved(owner, call):
    wait_until(lambda: (call(), shared_leases(owner))[1] == 1)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_client_on_the_owners_host_moves_by_itself(owner, connect, host):
    client = connect(owner.address.replace("127.0.0.1", host))
    call_until_moved(owner, lambda: client.call("ps-0", "identity", 1))
    assert channels_in(owner.pid) == 1


@pytest.mark.parametrize("reason", ["the client declines", "the owner declines", "a proxy"])
def test_a_client_stays_on_tcp(stack, connect, proxy_to, reason):
    flags = ["--no-shared-memory"] if reason == "the owner declines" else []
    (owner,) = stack.enter_context(ps.local_cluster(args=flags)).owners
    address = proxy_to(owner).address if reason == "a proxy" else owner.address
    client = connect(address, shared_memory=reason != "the client declines")
    assert [client.call("ps-0", "identity", i) for i in range(100)] == list(range(100))
    assert shared_leases(owner) == channels_in(owner.pid) == 0
    assert metric(owner.metrics_url, "tensorhold_malformed_messages_total") == 0


def test_more_than_the_ring_holds_is_sent_once_and_in_order(owner, connect):
    client = connect(owner.address)
    ones = np.ones(4000, np.float32)
    total = client.parameters("total", 0 * ones, optimizer=ps.Sum())
    call_until_moved(owner, total.pull)
    with paused(owner.pid):
        pulls = [total.push_pull_async(ones) for _ in range(300)]
    assert [set(pull.result()) for pull in pulls] == [{step} for step in range(1, 301)]
    numbers = list(range(100_000))  # all in one header
    assert client.call("ps-0", "identity", numbers) == numbers
    assert metric(owner.metrics_url, "tensorhold_duplicate_requests_total") == 0


def test_a_killed_client_leaves_no_region_and_no_descriptor(owner, peer):
    before = descriptors_in(owner.pid)
    client = peer(owner.address, lease_ttl=600)
    call_until_moved(owner, lambda: client.run("client.call('ps-0', 'identity', 1)"))
    client.kill()
    wait_until(lambda: channels_in(owner.pid) == 0 and descriptors_in(owner.pid) <= before)


def test_a_client_lets_go_of_a_killed_owner_and_moves_again_with_the_next(owner, peer):
    client = peer(owner.address)

    def call():
        assert client.run("int(client.debug_info('ps-0')['num_leases'])") == 1

    call_until_moved(owner, call)
    before = descriptors_in(client.pid)
    for _ in range(3):
        owner.kill()
        wait_until(lambda: channels_in(client.pid) == 0)
        owner.start()
        call_until_moved(owner, call)
    assert (channels_in(client.pid), descriptors_in(client.pid)) == (1, before)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_replies_that_were_left_to_a_pipelined_caller_arrive_when_it_stays_away(
    owner, connect, shared_memory
):
    model = connect(owner.address, shared_memory=shared_memory).parameters("model", np.ones(16, np.float32))
    for _ in range(200):
        pulls = [model.pull_async() for _ in range(100)]
        pulls[20].result()
        wait_until(pulls[-1].done)
    assert metric(owner.metrics_url, "tensorhold_duplicate_requests_total") == 0
