"""Copies of tables and sets in another cluster."""

import contextlib
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.peer import paused
from support.programs import metric
from support.stored import WIDE, restart
from support.tables import follow, stored
from support.waiting import wait_until

import tensorhold as ps

pytestmark = pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")


@pytest.fixture
def cluster(tmp_path):
    with ps.local_cluster(owners=2, data_dir=tmp_path / "source") as started:
        yield started


@pytest.fixture
def serving_cluster(tmp_path):
    with ps.local_cluster(owners=3, data_dir=tmp_path / "target") as started:
        yield started


@pytest.fixture
def serving(serving_cluster, connect):
    return connect(serving_cluster.address)


def new(client, dim=3, name="t", **options):
    return client.table(name, dim, **{"init": ps.Normal(std=1), "optimizer": ps.Adagrad(lr=0.1)} | options)


def push(table, ids):
    table.push(ids, np.ones((len(ids), table.dim), np.float32))


@pytest.mark.parametrize("seed", range(6))
def test_random_histories_leave_a_mirror_and_every_follower_equal_to_the_source(
    cluster, client, serving_cluster, serving, seed
):
    chance = random.Random(seed)
    dtype, evict = ["float32", "bfloat16", "float16"][seed % 3], ["lru", "lfu"][seed % 2]
    table = new(client, dtype=dtype, evict=evict, max_rows=60)
    client.checkpoint(tag="source")
    mirror = ps.Mirror(client, serving, "t")
    mirror.sync()
    serving.checkpoint(tag="copy")
    followers = [(None, {})]

    def some():
        return chance.sample(range(-50, 100), chance.randint(1, 30))

    def sync():
        mirror.sync()
        assert stored(serving.table("t")) == stored(table)

    def catch_up():
        cursor, rows = chance.choice(followers)
        rows = dict(rows)
        with contextlib.suppress(ps.Expired) if cursor in void else contextlib.nullcontext():
            followers.append((follow(table, rows, cursor)[0], rows))
            assert cursor not in void
            assert rows == stored(table)

    def start_anew():
        nonlocal mirror
        mirror = ps.Mirror(client, serving, "t")

    def restart_one():
        restart(chance.choice([cluster, serving_cluster]), chance.choice(["kill", "stop"]))

    def restore():
        client.restore("source")
        void.update(cursor for cursor, _ in followers if cursor)

    void = set()
    actions = [
        (20, lambda: push(table, some())),
        (6, lambda: table.pull(some())),
        (6, lambda: table.remove(some())),
        (3, lambda: table.assign(ids := some(), np.full((len(ids), 3), chance.random()))),
        (2, lambda: table.configure(max_rows=chance.choice([10, 60, None]))),
        (10, sync),
        (10, catch_up),
        (2, start_anew),
        (2, lambda: chance.choice([client, serving]).checkpoint()),
        (3, restart_one),
        (1, restore),
        (1, lambda: serving.restore("copy")),
    ]
    weights, steps = zip(*actions, strict=True)
    for step in chance.choices(steps, weights, k=150):
        step()
    sync()
    assert np.array_equal(serving.table("t").pull(range(1000, 1100)), table.initial_rows(range(1000, 1100)))


def test_a_new_mirror_goes_on_with_only_the_changes(client, serving, serving_cluster):
    table = new(client)
    push(table, range(100))
    assert ps.Mirror(client, serving, "t").sync()[:3] == (True, 100, 0)
    push(table, [1, 2])
    table.remove([3])
    restart(serving_cluster, "kill")
    assert ps.Mirror(client, serving, "t").sync()[:3] == (False, 2, 1)
    assert (
        0 <= metric(serving_cluster.owners[0].metrics_url, 'tensorhold_mirror_lag_seconds{object="t"}') < 60
    )


def test_a_pass_goes_on_when_its_write_meets_a_restart(client, serving, serving_cluster):
    table = new(client)
    mirror = ps.Mirror(client, serving, "t")
    mirror.sync()
    push(table, range(50))
    events = []
    with ps.observe(events.append):
        serving.table("t")
    (home,) = {each.owner for each in events if each.operation == "open"}
    victim = next(each for each in serving_cluster.owners if each.name != home)

    with ThreadPoolExecutor() as pool, ps.observe(events.append), paused(victim.pid):
        synced = pool.submit(mirror.sync)
        wait_until(lambda: any((each.operation, each.owner) == ("import", victim.name) for each in events))
        victim.kill()
        victim.start()
        assert synced.result().rows == 50
    assert "OwnerLost" in {each.error for each in events}
    assert stored(serving.table("t")) == stored(table)


def test_an_owner_of_the_copy_that_lost_its_last_writes_gets_them_again(client, connect, tmp_path):
    table = new(client)
    with ps.local_cluster(owners=2, data_dir=tmp_path / "lossy", args=["--journal=off"]) as lossy:
        serving = connect(lossy.address, on_rollback="warn")
        mirror = ps.Mirror(client, serving, "t")
        for step, owner in enumerate(lossy.owners):
            mirror.sync()
            serving.checkpoint()
            push(table, range(step * 50, step * 50 + 50))
            mirror.sync()
            owner.kill()
            owner.start()
            assert not mirror.sync().whole
            assert stored(serving.table("t")) == stored(table)


@pytest.mark.parametrize("lost", [0, 1])
def test_a_copy_in_memory_is_made_again_after_a_restart(client, connect, lost):
    table = new(client)
    push(table, range(50))
    with ps.local_cluster(owners=2) as forgetful:
        serving = connect(forgetful.address, on_rollback="warn")
        ps.Mirror(client, serving, "t").sync()
        new(client, name="own")
        push(new(serving, name="own"), range(50))
        forgetful.owners[lost].kill()
        forgetful.owners[lost].start()
        assert ps.Mirror(client, serving, "t").sync().whole
        assert stored(serving.table("t")) == stored(table)
        with pytest.raises((ps.OwnerLost, ps.Conflict), match="target"):
            ps.Mirror(client, serving, "own").sync()
        assert "own" in [each.name for each in serving.objects()]


def test_a_whole_copy_needs_no_room_for_old_and_new_rows_together(client, connect):
    with ps.local_cluster(args=["--max-memory=128MiB"]) as small:
        serving = connect(small.address)
        for first in (0, 10**6):
            table = new(client, dim=256, optimizer=None)
            table.pull(np.arange(first, first + 70_000))
            assert ps.Mirror(client, serving, "t").sync()[:2] == (True, 70_000)
            assert len(serving.table("t")) == 70_000
            client.drop("t")


def test_another_clusters_copy_is_replaced_only_on_request(client, serving, connect):
    push(new(client), [1])
    first = ps.Mirror(client, serving, "t", take_over=True)
    first.sync()
    with ps.local_cluster() as other_cluster:
        other = connect(other_cluster.address)
        push(new(other), [2])
        with pytest.raises(ps.Conflict, match="take_over"):
            ps.Mirror(other, serving, "t").sync()
        ps.Mirror(other, serving, "t", take_over=True).sync()
        with pytest.raises(ps.Conflict, match="take_over"):
            first.sync()
    assert list(stored(serving.table("t"))) == [2]


def test_a_torch_model_on_copies_gives_the_outputs_of_its_source(client, serving):
    torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")
    pst = pytest.importorskip("tensorhold.torch")

    def model_on(table, **options):
        model = torch.nn.Sequential(pst.Embedding(table), torch.nn.Linear(3, 1))
        return model, pst.parameter_set(table.client, "p", model, **options)

    model, weights = model_on(new(client, optimizer=ps.FTRL(0.1), dtype="bfloat16"), optimizer=ps.AdamW())
    optimizer = pst.Optimizer(model, weights)
    model(torch.arange(5)).sum().backward()
    optimizer.step()
    for name in "tp":
        ps.Mirror(client, serving, name).sync()
    served, _ = model_on(serving.table("t"))
    assert torch.equal(served(torch.arange(9)), model(torch.arange(9)))


def test_a_round_of_several_imports_and_a_source_that_is_made_anew(client, serving):
    table, ids = new(client, dim=256), np.arange(30_000)
    mirror = ps.Mirror(client, serving, "t")
    mirror.sync()
    push(table, ids)
    assert mirror.sync()[:2] == (False, len(ids))
    assert np.array_equal(serving.table("t").pull(ids), table.pull(ids))

    client.drop("t")
    with pytest.raises(ps.NotFound):
        mirror.sync()
    push(new(client, dim=256), [5, -5])
    assert mirror.sync()[:3] == (True, 2, len(ids) - 1)
    assert stored(serving.table("t")) == stored(client.table("t"))

    client.drop("t")
    new(client, dim=256, dtype="bfloat16")
    with pytest.raises(ps.Conflict, match="drop it there"):
        mirror.sync()


def test_readers_see_whole_rows_that_never_go_back_while_two_mirrors_race(
    client, serving_cluster, serving, connect
):
    table, ids = new(client, dim=512, init=ps.Zeros(), optimizer=ps.Sum()), np.arange(200)
    ps.Mirror(client, serving, "t").sync()
    done = threading.Event()

    def keep_syncing():
        mirror = ps.Mirror(client, connect(serving_cluster.address), "t")
        while not done.is_set():
            with contextlib.suppress(ps.Stale):
                mirror.sync()

    threads = [threading.Thread(target=keep_syncing) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        copy, before = serving.table("t"), np.zeros(len(ids))
        for steps in itertools.count(1):
            push(table, ids)
            rows = copy.pull(ids)
            assert (rows == rows[:, :1]).all()
            assert (rows[:, 0] >= before).all()
            before = rows[:, 0]
            if before.min() >= 200:
                wait_until(lambda steps=steps: (copy.pull(ids) == steps).all())
                break
    finally:
        done.set()
        for thread in threads:
            thread.join()


def test_a_set_follows_pushes_and_assigns_and_is_written_only_when_it_changed(client, serving):
    init = {"w": np.zeros(WIDE, np.float32), "n": np.arange(3), "d": np.ones(2)}
    weights = client.parameters("p", init, optimizer=ps.Sum())
    mirror = ps.Mirror(client, serving, "p")
    for change in (
        lambda: None,
        lambda: weights.push({"w": np.ones(WIDE)}),
        lambda: weights.assign({"n": [7, 8, 9]}),
    ):
        change()
        assert mirror.sync().whole
        assert mirror.sync().bytes == 0
        np.testing.assert_equal(serving.parameters("p").pull(), weights.pull())


def test_a_copy_takes_no_other_writes(client, serving):
    push(new(client), [1])
    client.parameters("p", np.zeros(2))
    for name in "tp":
        ps.Mirror(client, serving, name).sync()
    copy, own = serving.table("t"), serving.table("own", 3, init=ps.Zeros())
    copy.pull([5])
    serving.pull_many({copy: [6], own: [6]})
    assert (len(copy), len(own)) == (1, 1)
    for write in (
        lambda: push(copy, [1]),
        lambda: copy.assign([1], np.ones((1, 3))),
        lambda: copy.remove([1]),
        lambda: copy.configure(max_rows=3),
        lambda: copy.load(copy.dump()),
        lambda: serving.parameters("p").assign(np.ones(2)),
    ):
        with pytest.raises(ps.Conflict, match="mirror"):
            write()


def test_a_mirror_leaves_alone_what_it_has_not_made(client, serving):
    push(new(client), [1])
    push(new(serving), [2])
    client.publish("v", {"w": np.ones(1)})
    for target in (serving, client):
        with pytest.raises(ps.Conflict, match="no mirror has made"):
            ps.Mirror(client, target, "t").sync()
    with pytest.raises(ps.Conflict, match="cannot be mirrored"):
        ps.Mirror(client, serving, "v").sync()
    assert list(stored(serving.table("t"))) == [2]
