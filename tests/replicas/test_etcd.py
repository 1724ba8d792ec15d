"""Owners beside an etcd that the test controls."""

import pytest
from support.counts import PATIENCE
from support.etcd import etcd_on_loopback
from support.partitions import await_dropped, await_ok
from support.programs import FREE_PORTS, Daemon, metric
from support.stored import IDS
from support.waiting import wait_until

import tensorhold as ps
from replicas.counters import counting
from replicas.rig import PARTITIONS

NAMES = ("ps-0", "ps-1")


@pytest.fixture
def etcd(stack, tmp_path):
    return stack.enter_context(etcd_on_loopback(tmp_path))


@pytest.fixture
def join(stack, psd, etcd):
    """join(name) starts an owner on a new port."""
    flags = ("--etcd", etcd.urls, "--cluster", "test", "--partitions", str(PARTITIONS), "--in-memory")
    return lambda name: stack.enter_context(Daemon(psd, *FREE_PORTS, *flags, "--name", name))


def test_training_goes_on_while_etcd_is_down(etcd, join, connect):
    owners = list(map(join, NAMES))
    await_ok(connect(owners[0].address), NAMES)

    def await_store(up):
        for owner in owners:
            wait_until(lambda url=owner.metrics_url: metric(url, "tensorhold_map_store_up") == up, PATIENCE)

    with counting(lambda **options: connect(owners[0].address, **options)) as advance:
        with etcd.killed():
            await_store(up=False)
            advance()
        await_store(up=True)


def test_a_failover_waits_for_etcd(etcd, join, connect):
    survivor, victim = map(join, NAMES)
    client = connect(survivor.address)
    await_ok(client, NAMES)
    with counting(lambda **options: connect(survivor.address, **options)), etcd.killed():
        rows = client.table("rows")
        victim.process.kill()
        victim.process.wait()
        with pytest.raises((ps.Timeout, ps.Unavailable)):
            rows.pull(IDS, timeout=1)


def test_clients_follow_owners_that_return_at_other_addresses(join, connect):
    owners = {name: join(name) for name in NAMES}
    client = connect(owners["ps-1"].address)  # the second to join knows both
    await_ok(client, NAMES)
    with counting(lambda **options: connect(owners["ps-0"].address, **options)) as advance:
        for name in NAMES:
            owners[name].process.kill()
            await_dropped(client, name)
            owners[name] = join(name)
            await_ok(client, NAMES)
            wait_until(lambda name=name: (name, owners[name].address) in client.members(), PATIENCE)
            advance()
