"""Which versions stay, how they are numbered, and readers that follow them."""

import asyncio
import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import metric
from support.publishing import await_stored, await_versions
from support.stored import restart
from support.waiting import wait_until

import tensorhold as ps


def value(number):
    return np.full(1, number)


@pytest.fixture
def no_collector():
    """What a reference cycle holds then stays."""
    gc.disable()
    yield
    gc.enable()


def await_waiting(reader):
    wait_until(lambda: reader.debug_info()["agent.client_active_calls"] > 0, PATIENCE)


def test_keep_leaves_the_last_versions_to_be_found_by_number(cluster, client, connect):
    for number in (10, 20, 30, 40):
        client.publish("m", value(number), number, keep=3)
    assert [client.snapshot("m", number).pull() for number in (20, 30, 40)] == [20, 30, 40]
    for name, number in [("m", 10), ("m", 25), ("m", 41), ("other", 1)]:
        with pytest.raises(ps.NotFound, match=name):
            client.snapshot(name, number)

    with client.snapshot("m", 20):
        client.publish("m", value(50), 50)
        await_versions(cluster, "m", 2, snapshots=1)
        assert connect(cluster.address).snapshot("m", 20).pull() == 20
    await_versions(cluster, "m", 1, snapshots=0)
    with pytest.raises(ps.NotFound):
        client.snapshot("m", 20)


def test_latest_async_waits_without_blocking(cluster, client, connect):
    reader = connect(cluster.address)
    assert isinstance(reader.latest_async("m").exception(), ps.NotFound)
    assert reader.latest_async("m", newer_than=0, timeout=0).result() is None
    waiting = reader.latest_async("m", newer_than=0)
    pulled = waiting.then(lambda done: done.result().pull_async())
    assert not waiting.done()
    client.publish("m", value(7))
    assert pulled.result() == 7
    assert waiting.result() is waiting.result()


def test_a_loop_gets_the_newest_version_each_time_and_holds_only_that(cluster, client, no_collector):
    client.publish("m", value(0), version=0)
    seen = []
    for snapshot in client.versions("m", timeout=0):
        seen.append(snapshot.pull().item())
        await_versions(cluster, "m", 1, snapshots=1)
        if snapshot.version < 4:
            client.publish("m", value(-1))
            client.publish("m", value(snapshot.version + 2))
    assert seen == [0, 2, 4]


def test_an_async_loop_does_the_same(cluster, client, no_collector):
    async def follow():
        async for snapshot in client.versions("m", newer_than=1):
            yield (await snapshot.pull_async()).item()

    async def main():
        client.publish("m", value(1))
        values = follow()
        for number in range(2, 5):
            step = asyncio.ensure_future(anext(values))
            await client.publish_async("m", value(number))
            assert await step == number
            await asyncio.to_thread(await_versions, cluster, "m", 1, snapshots=1)
        return [snapshot.version async for snapshot in client.versions("m", timeout=0)]

    assert asyncio.run(main()) == [4]


def test_snapshots_that_the_program_keeps_outlast_the_iterator(client):
    versions, kept = client.versions("m"), []
    for number in (1, 2):
        client.publish("m", value(number))
        kept.append(next(versions))
    del versions
    assert [each.pull() for each in kept] == [1, 2]


@pytest.mark.parametrize(
    "step", [next, lambda versions: asyncio.run(anext(versions))], ids=["for", "async for"]
)
def test_a_step_outlasts_the_clients_timeout_but_not_its_own(cluster, client, connect, step):
    reader = connect(cluster.address, timeout=0.5)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(step, reader.versions("m"))
        with pytest.raises(ps.Timeout):
            step(client.versions("m", timeout=1.2))
        assert not waiting.done()
        client.publish("m", value(1))
        assert waiting.result().version == 1
    reader.flush()


def test_a_step_ends_when_the_owners_stay_away_or_the_client_closes(cluster, client, connect):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(next, client.versions("m"))
        await_waiting(client)
        client.close(timeout=0)
        assert isinstance(waiting.exception(), ps.Closed)
    reader = connect(cluster.address, timeout=0.5)
    for owner in cluster.owners:
        owner.kill()
    with pytest.raises(ps.Unavailable):
        next(reader.versions("m"))


def test_a_cancelled_step_loses_no_version_and_holds_up_no_flush(cluster, client, connect):
    reader = connect(cluster.address)

    async def main():
        versions = reader.versions("m")
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(versions), 0.02)
        assert reader.debug_info()["agent.client_active_calls"] <= 1
        reader.flush(timeout=5)
        client.publish("m", value(1))
        return (await anext(versions)).version

    assert asyncio.run(main()) == 1


def test_ctrl_c_ends_a_step_and_the_next_one_goes_on(cluster, client, connect):
    versions = client.versions("m")

    def interrupt():
        await_waiting(client)
        os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(interrupt)
        next(versions)
    client.publish("m", value(1))
    assert next(versions).version == 1


def test_a_reader_is_not_left_behind_when_the_name_is_dropped(cluster, client, connect):
    reader = connect(cluster.address)
    versions = reader.versions("m")
    client.publish("m", value(1), version=100)
    assert next(versions).version == 100

    client.drop("m")
    assert connect(cluster.address).publish("m", value(2), version=5) == 5
    assert next(versions).pull() == 2

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(next, versions)
        await_waiting(reader)
        client.drop("m")
        connect(cluster.address).publish("m", value(3))
        assert waiting.result().pull() == 3


def test_a_reader_is_not_left_behind_when_owners_restart_empty(cluster, client, connect):
    client.publish("m", value(1), version=100)
    versions = connect(cluster.address).versions("m", timeout=PATIENCE)
    assert next(versions).version == 100
    restart(cluster, "kill")
    connect(cluster.address).publish("m", value(2))
    assert next(versions).pull() == 2


def test_no_number_is_used_again_after_a_restore_or_a_kill(tmp_path, connect):
    with ps.local_cluster(owners=2, data_dir=tmp_path) as cluster:
        with connect(cluster.address) as learner:
            learner.publish("m", value(1))
            learner.checkpoint("early")
            highest = [learner.publish("m", value(2)) for _ in range(9)][-1]
            learner.restore("early")
            assert (learner.latest("m").version, learner.latest("m").pull()) == (1, 1)
        for _ in range(2):
            with connect(cluster.address) as learner:
                with pytest.raises(ps.Conflict):
                    learner.publish("m", value(3), version=highest)
                number = learner.publish("m", value(3))
                assert number > highest
                assert learner.latest("m", newer_than=highest).pull() == 3
                learner.restore("early")
            highest = number
            restart(cluster, "kill")


@pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")
def test_no_number_is_used_again_after_a_loss(tmp_path, connect):
    with ps.local_cluster(owners=2, data_dir=tmp_path, args=["--journal=off"]) as cluster:
        with connect(cluster.address) as learner:
            learner.publish("m", value(1))
            learner.checkpoint()
            lost = [learner.publish("m", value(2)) for _ in range(9)][-1]
        restart(cluster, "kill")
        with connect(cluster.address) as learner:
            assert learner.publish("m", value(3)) > lost


def test_an_iterator_follows_new_numbers_that_its_client_has_seen_already(cluster, client, connect):
    client.publish("m", np.zeros(1), version=5)
    following = client.versions("m", timeout=0)
    assert next(following).version == 5
    client.drop("m")
    assert connect(cluster.address).publish("m", np.ones(1)) == 1
    assert client.latest("m").version == 1
    assert [snapshot.version for snapshot in following] == [1]


def test_no_number_is_used_again_after_a_loss_and_no_tag_takes_a_broken_version(tmp_path, connect):
    with ps.local_cluster(2, data_dir=tmp_path, args=["--journal", "off"]) as cluster:
        early, late = (connect(cluster.address, on_rollback="warn") for _ in range(2))
        weights = np.zeros(1 << 20, np.uint8)
        early.publish("m", weights)
        early.checkpoint("good")
        used = [late.publish("m", weights) for _ in range(3)]
        await_stored(cluster, 1.1 * weights.nbytes)
        (home,) = (
            each
            for each in cluster.owners
            if metric(each.metrics_url, 'tensorhold_publication_versions{object="m"}')
        )
        home.kill()
        home.start()
        with pytest.raises(ps.OwnerLost, match="'m'"):
            connect(cluster.address).checkpoint("good")
        with pytest.warns(ps.RollbackWarning):
            assert early.publish("m", weights) > used[-1]
            early.latest("m")
