"""Holders and owners that are killed, paused, restarted or busy."""

import time

import numpy as np
import pytest
from support.counts import LEASE, PATIENCE, assert_within, await_counts, await_empty
from support.peer import paused
from support.programs import metric

import tensorhold as ps


def test_what_a_killed_holder_alone_held_is_freed_within_its_lease_and_counted(cluster, client, peer):
    holder = peer(cluster.address)
    holder.run("refs = [client.put(np.zeros(1000, np.uint8), on='ps-0') for _ in range(1000)]")
    shared = client.adopt(holder.run("refs[0].share()"))
    held = client.debug_info("ps-0")
    assert held["num_owner_rrefs"] == 1000
    holder.kill()
    assert_within(LEASE + 1, lambda: client.debug_info("ps-0")["num_owner_rrefs"] == 1)

    url, reason = cluster.owners[0].metrics_url, '{reason="lease_expired"}'
    freed = held["owned_bytes"] - client.debug_info("ps-0")["owned_bytes"]
    assert metric(url, f"tensorhold_rref_reclaimed_forks_total{reason}") == 1000
    assert metric(url, f"tensorhold_rref_reclaimed_bytes_total{reason}") == freed >= 999_000
    assert metric(url, "tensorhold_leases_expired_total") == 1
    assert shared.to_here().shape == (1000,)


def test_an_object_outlives_its_killed_creator_until_the_last_holder_lets_go(cluster, client, peer):
    creator = peer(cluster.address)
    creator.run("ref = client.put('kept', on='ps-0'); box = client.put([ref], on='ps-1'); client.flush()")
    box = client.adopt(creator.run("box.share()"))
    creator.kill()
    await_counts(client, "ps-0", num_reclaimed_forks=1)
    with box.to_here()[0] as ref:
        box.release()
        await_counts(client, "ps-0", num_owner_rrefs=1, num_forks=1)
        assert ref.to_here() == "kept"
    await_empty(client)


@pytest.mark.parametrize("in_time", [True, False], ids=["before its lease ends", "after"])
def test_a_fork_from_a_killed_sender_gives_the_value_or_expired(stack, connect, proxy_to, in_time):
    ttl = PATIENCE if in_time else LEASE
    owner, sender = stack.enter_context(ps.local_cluster(owners=2, args=["--lease-ttl", str(ttl)])).owners
    watcher, proxy = connect(owner.address), proxy_to(owner)
    receiver = connect(proxy.address)
    box = receiver.put([receiver.put("value", on=owner.name)], on=sender.name)
    await_counts(watcher, sender.name, num_owner_rrefs=1)
    receiver.flush()
    proxy.hold()
    fetched = box.to_here_async()
    await_counts(receiver, None, num_pending_users=1)
    sender.kill()

    if not in_time:
        await_counts(watcher, owner.name, num_owner_rrefs=0)
    proxy.release()
    (ref,) = fetched.result()
    if in_time:
        assert ref.to_here() == "value"
    else:
        with pytest.raises(ps.Expired):
            ref.to_here()
        await_counts(watcher, owner.name, num_owner_rrefs=0, num_forks=0, num_pending_owners=0)
    receiver.close(timeout=0)


def test_an_owners_pin_ends_when_the_receiver_is_killed(cluster, client, peer, proxy_to):
    proxy = proxy_to(cluster.owners[0])
    receiver = peer(proxy.address)
    ticket = client.put([client.put("value", on="ps-0")], on="ps-1").share()
    proxy.hold()
    receiver.run("fetched = client.adopt(ticket).to_here_async(timeout=600)", ticket=ticket)
    await_counts(client, "ps-1", num_pending_children=1)
    counts = client.debug_info("ps-1")
    for kind in ("users", "children", "futures", "owners"):
        gauge = metric(cluster.owners[1].metrics_url, f"tensorhold_rref_pending_{kind}")
        assert gauge == counts[f"num_pending_{kind}"]
    assert client.debug_info("ps-0")["num_owner_rrefs"] == 1
    receiver.kill()
    await_empty(client)


def test_a_clients_pin_ends_when_the_receiver_is_killed(cluster, client):
    receiver = cluster.owners[1]
    client.debug_info(receiver.name)
    with paused(receiver.pid):
        with client.put(np.ones(3), on="ps-0") as ref:
            ref.to_here()
            total = client.call_async(receiver.name, "sum", ref, timeout=2)
            assert client.debug_info()["num_pending_children"] == 1
        receiver.kill()
    assert isinstance(total.exception(), ps.Unavailable)
    await_counts(client, None, num_pending_children=0, num_forks=0)
    await_counts(client, "ps-0", num_owner_rrefs=0)


def test_a_holder_paused_past_its_lease_loses_references_but_not_named_objects(cluster, client, peer):
    holder = peer(cluster.address)
    holder.run("""
        ones = np.ones(100_000, np.float32)
        total = client.parameters("total", ones, optimizer=ps.Sum())
        client.bind("name", client.put("bound"))
        refs = [client.put(1, on=owner) for owner in ("ps-0", "ps-1")]
        client.flush()
    """)
    with paused(holder.pid):
        for owner in ("ps-0", "ps-1"):
            await_counts(client, owner, num_reclaimed_forks=1)
    assert holder.run("np.unique(total.push_pull(ones)).tolist()") == [2]
    assert holder.run("[type(ref.to_here_async().exception()).__name__ for ref in refs]") == ["Expired"] * 2
    assert holder.run("client.lookup('name').to_here(), client.put('new').to_here()") == ("bound", "new")


def test_an_owner_paused_past_all_leases_takes_nothing_from_healthy_holders(stack, connect, peer):
    cluster = stack.enter_context(ps.local_cluster(owners=2, args=["--lease-ttl", str(LEASE)]))
    client, dead = connect(cluster.address, lease_ttl=LEASE), peer(cluster.address)
    ref = client.put("a client's", on="ps-0")
    box = client.put([client.put("an owner's", on="ps-0")], on="ps-1")
    client.flush()
    dead.run("ref = client.put(0, on='ps-0'); client.flush()")
    with paused(cluster.owners[0].pid):
        dead.kill()
        with pytest.raises(ps.Unavailable):
            ref.to_here(timeout=2 * LEASE)
    await_counts(client, "ps-0", num_reclaimed_forks=1)
    assert (ref.to_here(), box.to_here()[0].to_here()) == ("a client's", "an owner's")
    assert metric(cluster.owners[0].metrics_url, "tensorhold_leases_expired_total") == 1


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_an_old_reference_never_finds_an_object_of_a_restarted_owner(cluster, client, ending):
    old = client.put(np.ones(1), on="ps-0")
    box, ticket = client.put([old], on="ps-1"), old.share()
    client.flush()
    getattr(cluster.owners[0], ending)()
    cluster.owners[0].start()
    with pytest.raises(ps.OwnerLost, match="ps-0"):
        old.to_here()

    new = [client.put(i, on="ps-0") for i in range(20)]
    for use in [
        old.to_here,
        old.share,
        lambda: client.adopt(ticket),
        box.to_here()[0].to_here,
        lambda: client.call("ps-0", "sum", old),
        lambda: client.call("ps-1", "sum", old),
    ]:
        with pytest.raises(ps.OwnerLost):
            use()
    old.release()
    assert [ref.to_here() for ref in new] == list(range(20))


def test_a_holder_that_keeps_the_gil_keeps_its_lease(cluster, peer):
    holder = peer(cluster.address)
    holder.run("ref = client.put('kept'); client.flush()")
    holder.run("import ctypes; ctypes.PyDLL(None).sleep(seconds)", seconds=3 * LEASE)  # PyDLL keeps the GIL
    assert holder.run("ref.to_here()") == "kept"


def test_a_holder_that_moves_gigabytes_keeps_its_lease(stack, connect):
    (owner,) = stack.enter_context(ps.local_cluster()).owners
    client = connect(owner.address, lease_ttl=LEASE)
    ref = client.put("kept")
    ones, out = np.ones(1 << 24, np.float32), np.empty(1 << 24, np.float32)
    total = client.parameters("total", ones, optimizer=ps.Sum())
    pushes, end = 0, time.monotonic() + 3 * LEASE
    while time.monotonic() < end or 2 * pushes * ones.nbytes < 2 << 30:
        ps.wait_all([total.push_async(ones), total.push_pull_async(ones), total.push_async(ones)])
        pushes += 3
    assert total.pull(out=out).min() == out.max() == 1 + pushes
    assert ref.to_here() == "kept"
    assert metric(owner.metrics_url, "tensorhold_leases_expired_total") == 0
