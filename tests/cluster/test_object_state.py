"""dump(), load() and stamp(): one object's whole state, from one cluster into another of another size."""

import numpy as np
import pytest
import safetensors.numpy

import tensorhold as ps

IDS = np.arange(30_000)


@pytest.fixture(scope="module")
def three_owners():
    with ps.local_cluster(owners=3) as cluster, ps.connect(cluster.address) as client:
        yield client


@pytest.fixture
def elsewhere(three_owners):
    yield three_owners
    for each in three_owners.objects():
        three_owners.drop(each.name)


def through_files(pages):
    return [safetensors.numpy.load(safetensors.numpy.save(page)) for page in pages]


def test_a_set_goes_on_as_if_it_had_not_moved(client, elsewhere):
    rng = np.random.default_rng(0)
    shapes = {"large": (1 << 20) + 3, "small": 5, "empty": 0}

    def draw():
        return {key: rng.standard_normal(size, np.float32) for key, size in shapes.items()}

    source = client.parameters("w", draw() | {"count": np.array(7)}, optimizer=ps.Adam(lr=0.1))
    target = elsewhere.parameters("v", {"count": np.array(0)} | draw(), optimizer=ps.Adam(lr=0.1))
    for _ in range(3):
        source.push(draw())
    target.load(through_files(source.dump()))

    gradients = draw()
    expected, loaded = source.push_pull(gradients), target.push_pull(gradients)
    assert target.version == 4
    for key, value in expected.items():
        np.testing.assert_array_equal(loaded[key], value, strict=True)


def test_a_table_goes_on_as_if_it_had_not_moved(client, elsewhere):
    options = {"init": ps.Normal(1), "optimizer": ps.Adam(lr=0.1), "admit_after": 2}
    source = client.table("t", 32, **options)
    target = elsewhere.table("u", 32, salt=source.salt, **options)
    target.assign([-1], np.ones((1, 32)))
    source.pull(IDS)
    source.push(IDS, source.pull(IDS))
    source.pull([-2])  # half of the way to a row
    target.load(through_files(source.dump()))
    assert target.stamp() == source.stamp()

    ids = np.append(IDS, [-1, -2])
    for table in (source, target):
        table.push(ids, table.pull(ids))
    assert len(target) == len(IDS) + 1
    np.testing.assert_array_equal(target.pull(ids, create=False), source.pull(ids, create=False))


def test_a_stamp_follows_what_the_ids_read_as(client):
    table = client.table("t", 2, init=ps.Uniform(0, 1), optimizer=ps.SGD(lr=1))
    fresh = table.stamp()
    np.testing.assert_array_equal(table.pull(IDS), table.initial_rows(IDS))
    assert table.stamp() == fresh
    table.assign([5], [[1, 2]])
    assigned = table.stamp()
    table.remove([5])
    assert table.stamp() == fresh
    table.assign([6], [[1, 2]])
    assert len({fresh, assigned, table.stamp()}) == 3


@pytest.mark.parametrize(
    ("edit", "named"),
    [({"dim": 3}, "dim"), ({"optimizer": ps.Adagrad()}, "Adagrad"), ({"salt": 2}, "salt=1")],
)
def test_the_state_of_another_kind_of_table_is_refused(client, edit, named):
    options = {"dim": 2, "init": ps.Normal(1), "optimizer": ps.SGD(), "salt": 1}
    with pytest.raises(ps.Conflict, match=named):
        client.table("u", **options | edit).load(client.table("t", **options).dump())


@pytest.mark.parametrize("left_out", [0, 1, -1])
def test_a_load_that_lacks_a_page_changes_nothing(client, left_out):
    table = client.table("t", 1, init=ps.Zeros())
    table.assign(IDS, np.ones((len(IDS), 1)))
    pages = list(table.dump())
    del pages[left_out]
    table.assign(IDS, np.full((len(IDS), 1), 2.0))
    with pytest.raises(ps.InvalidArgument, match="all the pages"):
        table.load(pages)
    assert (table.pull(IDS) == 2).all()


def test_a_load_of_the_current_version_keeps_the_open_round(cluster, client):
    options = {"optimizer": ps.SGD(lr=1), "consistency": ps.Sync(2)}
    with ps.connect(cluster.address) as other:
        early, late = (each.parameters("w", np.zeros(1), **options) for each in (client, other))
        saved = list(late.dump())
        early.push(np.ones(1))
        late.load(saved)
        assert late.push_pull(np.full(1, 3.0)) == early.pull() == -2


def test_weights_that_overflowed_are_not_loaded(client):
    huge = np.full((1, 1), 3e38, np.float32)
    weights = client.parameters("w", huge, optimizer=ps.Sum())
    table = client.table("t", 1, init=ps.Constant(3e38), optimizer=ps.Sum())
    for handle, ids in ((weights, ()), (table, ([5],))):
        handle.push(*ids, huge)
        pages = list(handle.dump())
        handle.assign(*ids, [[1.0]])
        with pytest.raises(ps.InvalidArgument, match="not finite"):
            handle.load(pages)
        assert handle.pull(*ids) == 1


def test_what_is_not_trained_may_be_loaded_with_infinities(client):
    weights = client.parameters("w", {"w": [0.0], "mask": [-np.inf]}, optimizer=ps.Sum(), frozen=["mask"])
    masks = client.table("masks", 1, init=ps.Zeros())
    masks.assign([5], [[-np.inf]])
    for handle in (weights, masks):
        handle.load(list(handle.dump()))
    assert weights.pull()["mask"] == masks.pull(5) == -np.inf
