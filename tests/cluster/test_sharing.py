"""References on their way between holders: arguments, results, contents, tickets and names."""

import inspect
import time

import numpy as np
import pytest
from support.counts import PATIENCE, PENDING, await_counts, await_empty
from support.peer import paused
from support.programs import FREE_PORTS, Daemon, metric, run
from support.proxy import UP
from support.waiting import wait_until

import tensorhold as ps


def test_the_four_ways_to_share_each_outlive_the_sender(serve, connect):
    kept = []

    def keep(ref):
        kept.append(ref)
        return ref.confirmed

    def give(to):
        me = owners["ps-0"].client
        return me.call_async(to, "keep", me.put("owner to holder", on="ps-0"))

    owners = serve(2, keep=keep, give=give)
    with connect(owners["ps-0"].address) as sender:
        assert sender.call("ps-0", "keep", sender.remote("ps-0", "identity", "creator to owner"))
        assert sender.call("ps-0", "keep", sender.adopt(sender.put("holder to owner", on="ps-0").share()))
        assert sender.call("ps-0", "give", "ps-1")
        assert sender.call("ps-1", "keep", sender.put("holder to holder", on="ps-0"))
    client = connect(owners["ps-0"].address)
    await_counts(client, "ps-0", num_owner_rrefs=4, num_forks=4)
    ways = ["creator to owner", "holder to owner", "owner to holder", "holder to holder"]
    assert [ref.to_here() for ref in kept] == ways
    kept.clear()
    await_empty(client)


def test_a_sender_that_lets_go_before_the_fork_lands_frees_nothing(cluster, client, connect, proxy_to):
    proxy = proxy_to(cluster.owners[0])
    receiver = connect(proxy.address)
    box = receiver.adopt(client.put([client.put(7, on="ps-0")], on="ps-1").share())
    proxy.hold()
    fetched = box.to_here_async()
    await_counts(receiver, None, num_pending_users=1)
    del box
    await_counts(client, "ps-1", num_pending_children=1)
    await_counts(client, "ps-0", num_owner_rrefs=1, num_forks=1)
    assert not fetched.done()
    proxy.release()
    with fetched.result()[0] as ref:
        await_counts(client, "ps-1", num_owner_rrefs=0, num_pending_children=0)
        assert ref.to_here() == 7
    await_empty(client)


def test_a_fetch_that_arrives_before_the_create_waits_for_it(cluster, client, connect, proxy_to):
    proxy = proxy_to(cluster.owners[0])
    creator = connect(proxy.address)
    proxy.hold()
    total = creator.call_async("ps-1", "sum", creator.put(np.ones(5), on="ps-0"))
    await_counts(client, "ps-0", num_pending_owners=1)
    assert not total.done()
    proxy.release()
    assert total.result() == 5
    await_empty(creator)


def test_a_delete_that_overtakes_the_create_leaves_nothing(cluster, client, connect, proxy_to):
    proxy = proxy_to(cluster.owners[0])
    creator = connect(proxy.address)
    proxy.hold()
    with creator.put(np.ones(5), on="ps-0") as ref:
        total = creator.call_async("ps-1", "sum", ref, timeout=2)
        await_counts(client, "ps-0", num_pending_owners=1)
        assert isinstance(total.exception(), ps.Timeout)
    await_counts(client, "ps-0", num_pending_owners=0, num_forks=0)  # ps-1 has deleted its fork
    proxy.release()
    creator.flush()
    await_empty(creator)


def test_requests_that_land_again_after_the_delete_revive_nothing(cluster, connect, proxy_to):
    proxy = proxy_to(cluster.owners[0])
    client = connect(proxy.address)
    recorded = []

    def record(direction, message):
        if direction == UP:
            recorded.append(message)
        return [message]

    proxy.tamper = record
    with client.put(7, on="ps-0") as ref, client.call("ps-1", "identity", [ref])[0] as forked:
        assert client.adopt(forked.share()).to_here() == 7
    await_empty(client)
    proxy.tamper = lambda direction, message: [*reversed(recorded), message] if direction == UP else [message]
    info = client.debug_info("ps-0")
    assert (info["num_owner_rrefs"], info["num_forks"], info["num_tickets"]) == (0, 0, 0)
    assert metric(cluster.owners[0].metrics_url, "tensorhold_duplicate_requests_total") >= 4


def test_a_fetch_after_the_delete_fails_without_waiting(cluster, connect, psctl):
    client = connect(cluster.address, name="holder")
    ref = client.put(np.ones(3), on="ps-0")
    client.flush()
    assert run(psctl, "--addr", cluster.address, "leases", "revoke", "holder", "--yes").returncode == 0
    for use in [ref.to_here, ref.to_here, lambda: client.call("ps-1", "sum", ref)]:
        with pytest.raises(ps.Expired):  # a wait would end in Timeout
            use()


def test_a_callee_creates_on_a_third_owner_and_returns_only_the_reference(serve, connect):
    owners = serve(2, delegate=lambda: owners["ps-0"].client.remote("ps-1", "zeros", [1000], "int8"))
    client = connect(owners["ps-0"].address)
    with client.call("ps-0", "delegate") as ref:
        await_counts(client, "ps-1", num_forks=1, num_owner_rrefs=1)
        assert (ref.owner, ref.to_here().shape) == ("ps-1", (1000,))
        assert client.debug_info("ps-0")["num_owner_rrefs"] == 0
    await_empty(client)


def test_a_reference_forwarded_over_eight_hops_reaches_its_value(serve, connect):
    def forward(ref, hop):
        if hop == 8:
            return ref.to_here_async()
        return owners[f"ps-{hop % 3}"].client.call_async(f"ps-{(hop + 1) % 3}", "forward", ref, hop + 1)

    owners = serve(3, forward=forward)
    client = connect(owners["ps-0"].address)
    assert client.call("ps-1", "forward", client.put("far", on="ps-0"), 1) == "far"
    await_empty(client)


def test_a_reference_nested_in_twenty_objects_reaches_its_value(client):
    ref = client.put("core")
    for _ in range(20):
        ref = client.put({"inner": ref})
    client.flush()
    for _ in range(20):
        ref = ref.to_here()["inner"]
    assert ref.to_here() == "core"
    del ref
    await_empty(client)


def test_a_chain_of_a_million_objects_is_freed_on_a_small_stack(psd, connect):
    with Daemon("sh", "-c", 'ulimit -s 256 && exec "$@"', "sh", psd, *FREE_PORTS) as daemon:
        client = connect(daemon.address, timeout=5 * PATIENCE)
        ref = client.put(None)
        for _ in range(999_999):
            ref = client.put([ref])
        client.flush()
        await_counts(client, "ps-0", num_owner_rrefs=1_000_000, num_forks=1_000_000)
        del ref
        await_empty(client)
        client.close()
        assert daemon.stop() == 0


def test_local_value_away_from_the_owner_names_the_owner(serve, connect):
    client = connect(serve(2, peek=lambda ref: ref.local_value())["ps-0"].address)
    ref = client.put(7, on="ps-1")
    assert client.call("ps-1", "peek", ref) == 7
    with pytest.raises(ps.RemoteError, match="local_value.*ps-1"):
        client.call("ps-0", "peek", ref)
    with pytest.raises(ps.InvalidArgument, match="ps-1"):
        ref.local_value()


def test_debug_counts_follow_an_object_and_flush_leaves_nothing_pending(client):
    def counts():
        client.flush()
        mine, owners = client.debug_info(), client.debug_info("ps-0")
        assert not any(info[key] for info in (mine, owners) for key in PENDING)
        return mine["num_forks"], owners["num_owner_rrefs"], owners["num_forks"]

    assert counts() == (0, 0, 0)
    ref = client.put(np.ones(3), on="ps-0")
    assert counts() == (1, 1, 1)
    box = client.put([ref], on="ps-1")
    assert counts() == (2, 1, 2)
    box.release()
    await_counts(client, "ps-0", num_forks=1)
    ref.release()
    assert counts() == (0, 0, 0)


def test_flush_waits_for_all_work_and_raises_an_unseen_error_once(cluster, client, connect):
    total = client.parameters("total", np.zeros(100_000, np.float32), optimizer=ps.Sum())
    client.remote("ps-0", "missing")
    for _ in range(50):
        total.push_async(np.ones(100_000, np.float32))
    with pytest.raises(ps.NotFound, match="'missing'"):
        client.flush()
    np.testing.assert_array_equal(connect(cluster.address).parameters("total").pull(), 50)
    client.flush()


def test_close_releases_and_reports_what_is_still_held(psd, connect):
    with Daemon(psd, *FREE_PORTS) as daemon:
        client = connect(daemon.address)
        refs, line = [client.put(i) for i in range(3)], inspect.currentframe().f_lineno
        model = client.parameters("model", np.ones(2))
        assert client.close(timeout=PATIENCE) == [(f"{__file__}:{line}", 3)]
        for use in [refs[0].to_here, refs[0].share, model.pull, client.flush, lambda: client.put(1)]:
            with pytest.raises(ps.Closed):
                use()
        with connect(daemon.address) as watcher:
            await_empty(watcher)
        assert (
            metric(daemon.metrics_url, 'tensorhold_rref_reclaimed_forks_total{reason="held_at_close"}') == 3
        )
        assert daemon.stop() == 0
        assert " warning " not in daemon.log


def test_close_needs_no_other_process(cluster, client):
    refs = [client.put(1, on=owner.name) for owner in cluster.owners]
    client.flush()
    cluster.owners[0].kill()
    with paused(cluster.owners[1].pid):
        fetches = [ref.to_here_async(timeout=float("inf")) for ref in refs]
        client.close(timeout=0.1)
        assert [type(fetch.exception(timeout=0)) for fetch in fetches] == [ps.Closed, ps.Closed]


def test_a_ticket_outlives_its_maker_until_its_uses_run_out(cluster, client, peer):
    maker = peer(cluster.address)
    ticket = maker.run("ref = client.put('kept', on='ps-0'); ref.share(ttl=600, uses=2)")
    maker.kill()
    await_counts(client, "ps-0", num_reclaimed_forks=1, num_tickets=1)
    for _ in range(2):
        assert client.adopt(ticket).to_here() == "kept"
    with pytest.raises(ps.Expired, match="ticket"):
        client.adopt(ticket)
    await_empty(client)


def test_a_ticket_ends_with_its_time(cluster, client):
    before = time.monotonic()
    ticket = client.put(1, on="ps-0").share(ttl=1, uses=5)
    await_empty(client)
    assert time.monotonic() - before >= 1
    with pytest.raises(ps.Expired, match="ticket"):
        client.adopt(ticket)
    sample = 'tensorhold_rref_reclaimed_forks_total{reason="ticket_expired"}'
    assert metric(cluster.owners[0].metrics_url, sample) == 1


def test_an_altered_ticket_is_refused_and_spends_nothing(client):
    ticket = client.put("kept").share(ttl=600)
    changed = [ticket[:i] + "01"[ticket[i] == "0"] + ticket[i + 1 :] for i in range(len(ticket))]
    for altered in [*changed, ticket[:-1], ticket + "0", ""]:
        with pytest.raises(ps.InvalidArgument, match="ticket"):
            client.adopt(altered)
    assert client.adopt(ticket + "\r\n").to_here() == "kept"


def test_a_name_holds_a_reference_until_it_is_dropped(cluster, client, connect):
    with connect(cluster.address) as binder:
        for owner in ("ps-0", "ps-1"):
            binder.bind(f"on-{owner}", binder.put(owner, on=owner))
    with pytest.raises(ps.Conflict, match="'on-ps-0' is taken"):
        client.bind("on-ps-0", client.put(0))
    with pytest.raises(ps.Conflict, match="names a reference"):
        client.parameters("on-ps-0", np.ones(1))
    assert {(info.name, info.kind) for info in client.objects()} == {
        (f"on-ps-{i}", "reference") for i in (0, 1)
    }

    for owner in ("ps-0", "ps-1"):
        with client.lookup(f"on-{owner}") as ref:
            client.drop(f"on-{owner}")
            assert ref.to_here() == owner
        with pytest.raises(ps.NotFound):
            client.lookup(f"on-{owner}")
    wait_until(lambda: client.objects() == [], PATIENCE)
    await_empty(client)


def test_a_released_reference_is_closed(client):
    ref = client.put(1)
    ref.release()
    for use in [
        ref.to_here,
        ref.share,
        ref.type,
        lambda: client.put([ref]),
        lambda: client.bind("name", ref),
    ]:
        with pytest.raises(ps.Closed, match="released"):
            use()
    await_empty(client)


def test_another_clusters_reference_and_ticket_are_refused(stack, client, connect):
    foreign = connect(stack.enter_context(ps.local_cluster(owners=2)).address).put(1)
    for use in [
        lambda: client.call("ps-0", "identity", foreign),
        lambda: client.put({"inside": [foreign]}),
        lambda: client.bind("name", foreign),
        lambda: client.adopt(foreign.share()),
    ]:
        with pytest.raises(ps.InvalidArgument, match="another cluster"):
            use()
    await_empty(client)


def test_a_reference_nested_past_64_levels_is_refused_and_not_pinned(client):
    value = client.put(7)
    for _ in range(64):
        value = [value]
    back = client.call("ps-1", "identity", value)
    with pytest.raises(ps.InvalidArgument, match="64"):
        client.call("ps-1", "identity", [value])
    for _ in range(64):
        (back,) = back
    assert back.to_here() == 7
    del value, back
    await_empty(client)
