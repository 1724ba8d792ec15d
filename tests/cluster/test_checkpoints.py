"""What a checkpoint keeps, when one is taken, and returning to a tag."""

import math
import shutil
import time

import numpy as np
import pytest
import safetensors.numpy
from support.counts import PATIENCE
from support.stored import (
    WIDE,
    Job,
    assert_alike,
    bits,
    checkpoints_in,
    counter,
    flip_a_bit,
    manifest_of,
    pages_of,
    restart,
)
from support.tables import stored
from support.waiting import wait_until

import tensorhold as ps

IDS = range(40)  # some on each owner


# After a crash only the checkpoints are left.
unjournaled = pytest.mark.parametrize("cluster", ["off"], indirect=True)
pytestmark = pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")


@pytest.fixture
def cluster(request, tmp_path):
    journal = getattr(request, "param", "write")
    with ps.local_cluster(owners=2, data_dir=tmp_path, args=[f"--journal={journal}"]) as started:
        yield started


@pytest.fixture
def twin(stack, connect):
    """A client of a cluster that nothing happens to."""
    return connect(stack.enter_context(ps.local_cluster(owners=2)).address)


@pytest.fixture(params=["stop", "crash", "tag"])
def comes_back(request, cluster, client, connect):
    """Has everything saved and loaded, in one of the three ways, and gives a client to go on with."""

    def save_and_load():
        if request.param == "stop":
            restart(cluster)
        elif request.param == "crash":
            client.checkpoint()
            restart(cluster, "kill")
        else:
            client.checkpoint("tag")
            for each in client.objects():
                client.drop(each.name)
            client.restore("tag")
        return connect(cluster.address)

    return save_and_load


def add(table, amount):
    table.push(IDS, np.full((len(IDS), 1), amount, np.float32))


def count_of(table):
    (count,) = np.unique(table.pull(IDS, create=False))
    return count


# --- What is kept ---


def test_every_object_takes_the_next_step_of_its_twin(client, twin, comes_back):
    Job(client).step(1, 2, 3)
    assert_alike(Job(comes_back(), create=False), Job(twin).step(1, 2, 3))


@pytest.mark.parametrize("comes_back", ["stop"], indirect=True)
def test_objects_that_never_took_a_step_take_the_right_first_one(client, twin, comes_back):
    Job(client)
    assert_alike(Job(comes_back(), create=False), Job(twin))


def test_settings_are_as_last_configured(client, comes_back):
    p = client.parameters("p", 0.0, optimizer=ps.SGD(lr=1), consistency=ps.Sync(3))
    p.configure(lr=0.25, workers=2, min_workers=1, grace=1.5)
    client.parameters("b", 0.0, optimizer=ps.Adam(), consistency=ps.Bounded(1)).configure(staleness=4)
    client.parameters("f", {"w": 0.0, "ice": 0.0}, optimizer=ps.Sum(), frozen=["ice"])
    client.table("t", 1, init=ps.Zeros(), optimizer=ps.SGD(lr=1), admit_after=5).configure(
        lr=0.5, admit_after=1, max_rows=4
    )
    client = comes_back()
    p, t = client.parameters("p"), client.table("t")
    assert (p.optimizer, p.consistency) == (ps.SGD(lr=0.25), ps.Sync(2, min_workers=1, grace=1.5))
    assert client.parameters("b").consistency == ps.Bounded(4)
    assert client.parameters("f").trainable_keys() == ["w"]
    add(t, 1)
    assert list(stored(t).values()) == 4 * [[-0.5]]


def test_rows_are_evicted_in_the_order_of_their_last_use(client, twin, comes_back):
    for each in (client, twin):
        table = each.table("t", 1, init=ps.Zeros(), max_rows=200)
        for ids in np.array_split(np.random.default_rng(0).permutation(60), 5):
            table.pull(ids)
    ours, theirs = comes_back().table("t"), twin.table("t")
    for rows in (40, 20, 6):
        for table in (ours, theirs):
            table.configure(max_rows=rows)
        wait_until(lambda rows=rows: len(ours) == len(theirs) <= rows, PATIENCE)
        assert stored(ours) == stored(theirs) != {}


def test_the_order_of_use_holds_across_pages(tmp_path, stack, connect):
    cluster = stack.enter_context(ps.local_cluster(data_dir=tmp_path))
    table = connect(cluster.address).table("t", 1000, init=ps.Zeros(), max_rows=10_000)
    for ids in (range(6000), range(100, 140), IDS):
        table.pull(ids)
    restart(cluster)
    assert len(pages_of(*checkpoints_in(tmp_path / "ps-0"), "t")) == 2
    table.configure(max_rows=len(IDS))
    wait_until(lambda: len(table) == len(IDS), PATIENCE)
    assert sorted(stored(table)) == list(IDS)


@pytest.mark.parametrize("comes_back", ["stop"], indirect=True)
def test_a_row_is_as_old_as_it_was(client, comes_back, tmp_path):
    table = client.table("t", 1, init=ps.Zeros(), ttl=3600)
    table.pull([5])
    used = time.monotonic()
    time.sleep(0.05)  # to grow older, by more than a restart would make up for
    least_age = time.monotonic() - used
    client = comes_back()
    client.checkpoint()
    (page,) = (p for name in ("ps-0", "ps-1") for p in pages_of(checkpoints_in(tmp_path / name)[-1], "t"))
    assert safetensors.numpy.load_file(page)["ages"].item() >= least_age * 1e9
    table = client.table("t")
    table.configure(ttl=least_age)
    assert stored(table) == {}


@pytest.mark.parametrize("comes_back", ["crash"], indirect=True)
def test_pulls_towards_admission_still_count(client, comes_back):
    table = client.table("t", 1, init=ps.Zeros(), admit_after=3)
    table.pull(range(40))
    table.pull(range(20))
    table = comes_back().table("t")
    for admitted in (20, 40, 60):
        table.pull(range(60))
        assert sorted(stored(table)) == list(range(admitted))


@pytest.mark.parametrize("comes_back", ["tag"], indirect=True)
def test_objects_without_elements_and_bare_arrays(client, comes_back):
    client.parameters("hollow", {"e": np.zeros((2, 0), np.float32)}, optimizer=ps.Adam())
    client.parameters("bare", np.array(2, np.float32), optimizer=ps.Sum()).push(1.0)
    client.publish("nothing", {"e": np.zeros(0, np.int8)})
    client.publish("one", np.arange(3))
    counter(client)
    client = comes_back()
    assert bits(client.parameters("hollow").pull()) == [("e", "float32", (2, 0), b"")]
    assert bits({"": client.parameters("bare").pull()}) == bits({"": np.array(3, np.float32)})
    assert bits(client.latest("nothing").pull()) == [("e", "int8", (0,), b"")]
    assert client.latest("one").pull().tolist() == [0, 1, 2]
    assert len(client.table("n")) == 0
    assert client.publish("one", np.arange(3)) == 2


def test_the_widest_settings_and_versions_can_be_kept(cluster, client):
    versions = [0, 2**53 + 1, 2**62]
    for version in versions:
        client.publish(f"v{version}", np.arange(3), version=version)
    client.parameters("s", 0.0, optimizer=ps.Sum(), consistency=ps.Sync(2, 1, grace=math.inf)).push(1.0)
    client.table("t", 1, init=ps.Constant(3e38), ttl=math.inf, max_rows=2**40).pull([1])
    restart(cluster)
    assert stored(client.table("t")) == {1: [np.float32(3e38)]}
    assert client.parameters("s").consistency.workers == 2
    assert [client.latest(f"v{version}").version for version in versions] == versions


def test_objects_of_many_pages(tmp_path, stack, connect):
    cluster = stack.enter_context(ps.local_cluster(data_dir=tmp_path))
    client = connect(cluster.address)
    values = np.arange(4_500_000, dtype=np.float32)
    p = client.parameters("p", values, optimizer=ps.SGD(lr=1, momentum=0.5))
    p.push(values)
    ids = np.arange(4500)
    t = client.table("t", 1000, init=ps.Zeros())
    t.assign(ids, values.reshape(-1, 1000))
    client.publish("v", values)
    restart(cluster)
    (folder,) = checkpoints_in(tmp_path / "ps-0")
    assert [len(pages_of(folder, name)) for name in "ptv"] == [3, 2, 2]
    assert np.array_equal(p.push_pull(0 * values), -values / 2)
    assert np.array_equal(t.pull(ids, create=False).ravel(), values)
    assert np.array_equal(client.latest("v").pull(), values)


def test_what_was_dropped_stays_dropped_and_references_are_not_kept(cluster, client, connect):
    counter(client)
    client.bind("ref", client.put(1))
    client.checkpoint()
    client.drop("n")
    restart(cluster)
    assert connect(cluster.address).objects() == []


def test_the_safetensors_package_reads_the_pages(client, tmp_path):
    weights = np.arange(100_000, dtype=np.float32).reshape(100, 1000)
    client.parameters("p", {"a/b": weights}, optimizer=ps.SGD(lr=1, momentum=0.5)).push({"a/b": 3 * weights})
    client.table("t", 2, init=ps.Constant(1), optimizer=ps.Adagrad(lr=1, eps=0)).push(
        IDS, np.full((40, 2), 2.0)
    )
    written = client.checkpoint()
    assert written == sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors"))

    flat = {"weights": np.zeros(weights.size), "moment0": np.zeros(weights.size)}
    rows = {}
    for (folder,) in map(checkpoints_in, (tmp_path / "ps-0", tmp_path / "ps-1")):
        for page in map(safetensors.numpy.load_file, pages_of(folder, "p")):
            for name, tensor in page.items():
                field, first, key = name.split("/", 2)
                assert key == "a/b"
                if field == "steps":
                    assert tensor.tolist() == [1, 1]
                else:
                    flat[field][int(first) :][: tensor.size] = tensor
        for page in map(safetensors.numpy.load_file, pages_of(folder, "t")):
            rows.update(zip(page["ids"], np.hstack([page["weights"], page["state"]]).tolist(), strict=True))
    assert np.array_equal(flat["weights"], -2 * weights.ravel())
    assert np.array_equal(flat["moment0"], 3 * weights.ravel())
    assert rows == {id_: [0, 0, 4, 4] for id_ in IDS}


# --- When one is taken ---


def test_periodic_ones_need_no_request(tmp_path, stack, connect):
    flags = ["--checkpoint-every", "20ms", "--keep-checkpoints", "1", "--journal=off"]
    cluster = stack.enter_context(ps.local_cluster(data_dir=tmp_path, args=flags))
    table = counter(connect(cluster.address))
    add(table, 7)

    def newest():
        return max((int(path.name) for path in checkpoints_in(tmp_path / "ps-0")), default=0)

    before = newest()
    # None is taken unless something has changed, and the next may have begun before the push.
    wait_until(lambda: add(table, 0) or newest() > before + 1, PATIENCE)
    cluster.owners[0].kill()
    assert manifest_of(checkpoints_in(tmp_path / "ps-0")[-1])["cause"] == "periodic"
    cluster.owners[0].start()
    assert count_of(connect(cluster.address, on_rollback="warn").table("n")) == 7


@unjournaled
def test_one_on_request_has_the_pushes_that_were_started_before_it(cluster, client, connect):
    table = counter(client)
    ones = np.ones((len(IDS), 1))
    for _ in range(200):
        table.push_async(IDS, ones)
    client.checkpoint()
    add(table, 1000)
    restart(cluster, "kill")
    assert count_of(connect(cluster.address, on_rollback="warn").table("n")) == 200


def test_the_last_three_are_kept_beside_the_tagged_and_the_partial(cluster, client, tmp_path):
    counter(client)
    client.checkpoint("tag")
    for _ in range(5):
        client.checkpoint()
    for _ in range(5):
        client.checkpoint(names=["n"])
    assert [int(path.name) for path in checkpoints_in(tmp_path / "ps-1")] == [1, 4, 5, 6, 9, 10, 11]
    for _ in range(2):
        client.checkpoint()
    cluster.stop()
    kept = [manifest_of(folder) for folder in checkpoints_in(tmp_path / "ps-1")]
    assert [(each["tag"], each["cause"]) for each in kept] == [
        ("tag", "request"),
        *2 * [("", "request")],
        ("", "stop"),
    ]


@unjournaled
def test_after_a_crash_each_object_is_as_in_the_newest_that_has_it(cluster, client, connect):
    tables = [counter(client, name) for name in "abc"]
    for names in (None, ["a", "b"], ["a"]):
        for table in tables:
            add(table, 1)
        client.checkpoint(names=names)
    restart(cluster, "kill")
    client = connect(cluster.address, on_rollback="warn")
    assert [count_of(client.table(name)) for name in "abc"] == [3, 2, 1]


def test_requests_that_make_no_sense(client, twin):
    counter(client, "users")
    with pytest.raises(ps.NotFound, match="'user'.*'users'"):
        client.checkpoint(names=["user"])
    with pytest.raises(ps.InvalidArgument):
        client.checkpoint(names="users")
    client.checkpoint("epoch-1")
    for action in (client.restore, client.remove_checkpoint):
        with pytest.raises(ps.NotFound, match="'epoch-2'"):
            action("epoch-2")
    with pytest.raises(ps.Conflict, match="--data-dir"):
        twin.checkpoint()


def test_an_owner_inside_this_process_keeps_its_objects_too(tmp_path):
    with ps.serve(data_dir=tmp_path, checkpoint_every=None, keep_checkpoints=1) as server:
        table = counter(server.client)
        add(table, 1)
        server.client.checkpoint("one")
        server.client.checkpoint()
        add(table, 1)
        with pytest.raises(ps.Conflict, match="in use"):
            ps.serve(data_dir=tmp_path)
    assert [manifest_of(folder)["cause"] for folder in checkpoints_in(tmp_path)] == ["request", "stop"]
    with ps.serve(data_dir=tmp_path) as server:
        table = server.client.table("n")
        assert count_of(table) == 2
        server.client.restore("one")
        assert count_of(table) == 1


# --- Tags ---


def test_everyones_handles_go_on_from_the_tag(cluster, client, connect, twin):
    job, other = Job(client).step(1, 2), Job(connect(cluster.address), create=False)
    client.checkpoint("epoch")
    other.step(3)
    other.sets["adam"].configure(lr=5)
    other.tables["rows/sgd"].configure(lr=5)
    client.publish("published", np.zeros(1))
    later = counter(client)
    add(later, 1)
    assert client.restore("epoch") == sorted([*job.sets, *job.tables, "published"])
    reference = Job(twin).step(1, 2)
    assert_alike(job, reference)
    assert_alike(other, reference)
    assert count_of(later) == 1


@pytest.mark.parametrize("consistency", [ps.Async(), ps.Sync(1)], ids=repr)
@pytest.mark.parametrize("size", [1, WIDE], ids=["on one owner", "on both"])
def test_a_sets_standing_tells_of_a_restore_for_good(cluster, client, size, consistency):
    ones = np.ones(size, np.float32)
    weights = client.parameters("p", ones, optimizer=ps.Sum(), consistency=consistency)
    client.checkpoint("start")
    weights.push(ones)
    assert (weights.standing(), weights.version) == ((1, None), 0)

    before = time.time()
    client.restore("start")
    version, rolled_back = weights.standing()
    assert version == 0 and before <= rolled_back <= time.time()
    weights.push(ones)
    restart(cluster, "kill")
    assert weights.standing() == (1, rolled_back)


MAKERS = {
    "table": lambda client: counter(client, "x"),
    "parameters": lambda client: client.parameters("x", np.zeros(100_000)),
    "publication": lambda client: client.publish("x", np.zeros(1)),
    "reference": lambda client: client.bind("x", client.put(1)),
}


@pytest.mark.parametrize("kind", ["table", "parameters", "publication"])
def test_an_object_comes_back_in_place_of_whatever_took_its_name(client, kind):
    MAKERS[kind](client)
    (original,) = client.objects()
    client.checkpoint("tag")
    for make in MAKERS.values():
        client.drop("x")
        make(client)
        assert client.restore("tag") == ["x"]
        assert [each[:5] for each in client.objects()] == [original[:5]]


def test_a_handle_on_the_object_that_a_restore_replaced_says_so(client):
    first = counter(client)
    add(first, 1)
    client.checkpoint("tag")
    client.drop("n")
    second = counter(client)
    client.restore("tag")
    assert count_of(first) == 1
    with pytest.raises(ps.NotFound):
        add(second, 1)


def test_a_tag_of_some_objects_restores_only_those(client):
    mine, theirs = counter(client, "mine"), counter(client, "theirs")
    client.checkpoint("tag", names=["mine"])
    add(mine, 1)
    add(theirs, 1)
    assert client.restore("tag") == ["mine"]
    assert (count_of(mine), count_of(theirs)) == (0, 1)


def test_a_tag_given_again_moves_and_lasts_until_it_is_removed(cluster, client, tmp_path):
    tag = "../best é"
    table = counter(client)
    for _ in range(2):
        add(table, 1)
        client.checkpoint(tag)
    assert len(checkpoints_in(tmp_path / "ps-0")) == 1
    add(table, 1)
    restart(cluster)
    client.restore(tag)
    assert count_of(table) == 2
    client.remove_checkpoint(tag)
    with pytest.raises(ps.NotFound):
        client.restore(tag)
    assert [manifest_of(folder)["cause"] for folder in checkpoints_in(tmp_path / "ps-1")] == ["stop"]


def test_a_tag_does_not_move_to_a_checkpoint_of_fewer_objects(client):
    for name in "az":
        counter(client, name)
    client.checkpoint("tag", names=["a"])
    client.checkpoint("tag")
    with pytest.raises(ps.Conflict, match="more objects"):
        client.checkpoint("tag", names=["a"])
    assert client.restore("tag") == ["a", "z"]


@unjournaled
def test_no_tag_is_given_after_a_rollback_that_only_an_unwatched_future_heard_of(cluster, client):
    model = client.parameters("model", np.zeros(1), optimizer=ps.Sum())
    client.checkpoint()
    restart(cluster, "kill")
    unwatched = model.push_async(np.ones(1))
    wait_until(unwatched.done, PATIENCE)
    with pytest.raises(ps.RolledBack, match="unseen"):
        client.checkpoint("tag")
    with pytest.raises(ps.NotFound):
        client.restore("tag")


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("harm", [shutil.rmtree, lambda folder: flip_a_bit(pages_of(folder, "z")[0])])
def test_a_tag_that_one_owner_cannot_read_changes_nothing(cluster, client, tmp_path, harm, restarted):
    tables = [counter(client, name) for name in "az"]
    for table in tables:
        add(table, 1)
    client.checkpoint("tag")
    for table in tables:
        add(table, 1)
    harm(*checkpoints_in(tmp_path / "ps-1"))
    if restarted:
        restart(cluster)
    with pytest.raises(ps.Conflict, match="ps-1.*Nothing was restored"):
        client.restore("tag")
    assert [count_of(table) for table in tables] == [2, 2]


@unjournaled
def test_a_tag_is_not_moved_to_a_state_with_a_part_lost(cluster, client, connect):
    add(counter(client), 1)
    client.checkpoint("best")
    client.drop("n")
    add(counter(client), 2)
    cluster.owners[0].kill()
    cluster.owners[0].start()
    client = connect(cluster.address, on_rollback="warn")
    with pytest.raises(ps.OwnerLost, match="'n'"):
        client.checkpoint("best")
    assert client.restore("best") == ["n"]
    assert count_of(client.table("n")) == 1


def test_rounds_go_on_from_a_tag(cluster, connect):
    a, b = (
        connect(cluster.address).parameters("p", 0.0, optimizer=ps.Sum(), consistency=ps.Sync(2))
        for _ in range(2)
    )

    def one_round():
        a.push(1.0)
        b.push(3.0)
        return [(each.pull().item(), each.version) for each in (a, b)]

    one_round()
    a.client.checkpoint("tag")
    one_round()
    a.push(100.0)
    waiting = a.pull_async()
    b.client.restore("tag")
    assert waiting.result() == 2
    with pytest.raises(ps.Stale):
        b.push(100.0)
    assert b.pull() == 2
    assert one_round() == 2 * [(4, 2)]


@pytest.mark.parametrize("consistency", [ps.Async(), ps.Bounded(1)], ids=repr)
@pytest.mark.parametrize("operation", ["checkpoint", "restore", "dump", "load", "drop"])
def test_what_reads_or_replaces_a_set_comes_after_its_clients_pushes(client, consistency, operation):
    pushes, size = 12, 1 << 21
    model = client.parameters("w", np.zeros(size, np.float32), optimizer=ps.Adam(), consistency=consistency)
    gradient = client.empty(size)  # not copied, so the pushes pile up on the owner
    gradient[:] = 1
    model.push(gradient)
    client.checkpoint("before")
    pages = list(model.dump())

    pushed = [model.push_async(gradient) for _ in range(pushes)]
    if operation == "checkpoint":
        client.checkpoint("after")
    elif operation == "restore":
        client.restore("before")
    elif operation == "dump":
        pages = list(model.dump())
    elif operation == "load":
        model.load(pages)
    else:
        client.drop("w")
    ps.wait_all(pushed)

    if operation == "checkpoint":
        client.restore("after")
    elif operation == "dump":
        model.load(pages)
    if operation != "drop":
        model.pull()
        assert model.version == (1 if operation in ("restore", "load") else 1 + pushes)


def test_a_pull_that_waits_for_other_workers_holds_up_no_checkpoint_dump_or_drop(client):
    model = client.parameters("w", np.zeros(1 << 21, np.float32), optimizer=ps.Sum(), consistency=ps.Sync(2))
    waiting = model.push_pull_async(model.pull())
    client.checkpoint()
    assert list(model.dump())
    client.drop("w")
    assert isinstance(waiting.exception(), ps.NotFound)
