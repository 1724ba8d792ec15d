"""DTensors publish their own block and get their own block, whatever the layout on the other side.

This process plays each rank of a mesh in turn, with torch's fake process group. Torch cuts the shards.
"""

import contextlib

import numpy as np
import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="DTensors need torch")

from torch.distributed.device_mesh import DeviceMesh  # noqa: E402
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor  # noqa: E402
from torch.distributed.tensor.placement_types import _StridedShard  # noqa: E402
from torch.testing._internal.distributed.fake_pg import FakeStore  # noqa: E402

RANKS = 4
MODEL = {
    "even": torch.arange(8 * 12.0).view(8, 12),
    "uneven": torch.arange(5 * 7.0).view(5, 7).bfloat16(),
    "fewer than the ranks": torch.arange(3).view(1, 3),
}
LINE, SQUARE = [0, 1, 2, 3], [[0, 1], [2, 3]]
LAYOUTS = {
    "rows": (LINE, [Shard(0)]),
    "columns": (LINE, [Shard(-1)]),
    "copies": (LINE, [Replicate()]),
    "ranks out of order": ([2, 0, 3, 1], [Shard(0)]),
    "some of the ranks": ([1, 2], [Shard(1)]),
    "hybrid": (SQUARE, [Replicate(), Shard(0)]),
    "tiles": (SQUARE, [Shard(1), Shard(0)]),
    "rows twice": (SQUARE, [Shard(0), Shard(0)]),
    "FSDP2 over tensor parallelism": (SQUARE, [_StridedShard(0, split_factor=2), Shard(0)]),
}


@pytest.fixture
def client(tidied_client):
    return tidied_client


@contextlib.contextmanager
def as_rank(rank, ranks=LINE):
    """Gives the mesh."""
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=RANKS)
    try:
        yield DeviceMesh("cpu", ranks)
    finally:
        torch.distributed.destroy_process_group()


def sharded(model, mesh, placements):
    return {key: distribute_tensor(each, mesh, placements, src_data_rank=None) for key, each in model.items()}


def zeros(model):
    return {key: torch.zeros_like(each) for key, each in model.items()}


def local(state):
    return {key: each.to_local() for key, each in state.items()}


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_ranks_blocks_make_up_the_whole(client, layout):
    ranks, placements = LAYOUTS[layout]
    futures = []
    for rank in range(RANKS):
        with as_rank(rank, ranks) as mesh:
            futures.append(
                client.publish_async("m", sharded(MODEL, mesh, placements), 1, rank=rank, ranks=RANKS)
            )
    ps.wait_all(futures)
    assert_equal(client.latest("m").pull(zeros(MODEL)), MODEL)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_rank_is_filled_with_its_own_block(client, layout):
    ranks, placements = LAYOUTS[layout]
    client.publish("m", MODEL)
    snapshot = client.latest("m")
    for rank in range(RANKS):
        with as_rank(rank, ranks) as mesh:
            out = sharded(zeros(MODEL), mesh, placements)
            assert (snapshot.pull_async(out).result() if rank % 2 else snapshot.pull(out, since=1)) is out
            assert_equal(local(out), local(sharded(MODEL, mesh, placements)))


def test_a_parameter_is_filled_with_its_block_of_a_slice_and_autograd_knows(client):
    client.publish("qkv", MODEL["even"])
    with as_rank(3) as mesh:
        keys = torch.nn.Parameter(distribute_tensor(torch.zeros(8, 4), mesh, [Shard(0)], src_data_rank=None))
        loss = (keys * keys).to_local().sum()
        assert client.latest("qkv").pull(keys, slices=np.s_[:, 4:8]) is keys
        assert_equal(keys.to_local(), MODEL["even"][6:, 4:8])
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_a_local_tensor_that_is_no_block_is_refused_by_name(client):
    client.publish("m", {"w": torch.zeros(8, 12)})
    with as_rank(0) as mesh:

        def from_local(rows, placement):
            return DTensor.from_local(torch.zeros(rows, 12), mesh, [placement], shape=(8, 12), stride=(12, 1))

        for dtensor, reason in [
            (from_local(8, Partial()), "Partial"),
            (from_local(2, _StridedShard(0, split_factor=2)), "one block"),
            (from_local(3, Shard(0)), "shape"),
        ]:
            with pytest.raises(ps.InvalidArgument, match=f"'w'.*{reason}"):
                client.publish("m", {"w": dtensor}, 2, ranks=RANKS)
            with pytest.raises(ps.InvalidArgument, match=f"'w'.*{reason}"):
                client.latest("m").pull({"w": dtensor})


def test_a_modules_extra_state_goes_through_load_state_dict(client):
    class Scaled(torch.nn.Linear):
        recipe = None

        def get_extra_state(self):
            return self.recipe

        def set_extra_state(self, state):
            self.recipe = state

    learner, reader = Scaled(2, 2), Scaled(2, 2)
    learner.recipe = {"scaling": "delayed"}
    client.publish("m", learner.state_dict())
    reader.load_state_dict(client.latest("m").pull(reader.state_dict()))
    assert reader.recipe == learner.recipe
    assert_equal(reader.weight, learner.weight)


def test_everything_arrives_as_torch_when_asked(client):
    weight = MODEL["uneven"]
    version = client.publish("m", {"w": weight, "nested": {"scale": weight}}, meta=[weight])
    with ps.connect(client.members()[0].address, tensors="torch") as reader:
        found = [reader.latest_async("m").result(), reader.snapshot("m", version), next(reader.versions("m"))]
        for snapshot in found:
            assert_equal(snapshot.meta, [weight])
            expected = {"w": weight[1:, 2], "nested": {"scale": weight}}
            slices = {"w": np.s_[1:, 2]}
            assert_equal(snapshot.pull(slices=slices), expected)
            assert_equal(snapshot.pull_async(slices=slices).result(), expected)
            for pull in (snapshot.pull, snapshot.pull_async):
                out = {"w": torch.zeros(4).bfloat16(), "nested": None}
                pull(out, slices=slices)
                reader.flush()
                assert_equal(out, expected)
